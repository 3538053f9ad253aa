//! The sections `files` and `manifests`. Each entry is an image of the lock.
//!
//! A file is a layer. A manifest is a metadata blob, so that `verify` can find its images again.

mod download;
mod local;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::lock::{FileSet, FileSource, Lock, NeededBy};
use ferry_http::web;
use ferry_oci::files::{self, Entry};
use ferry_oci::{Digest, Manifest, carrier};
use ferry_olm::yaml;
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size, some_of};
use futures::{StreamExt, stream};
use serde_json::Value;

pub use self::download::Downloads;
use self::local::{PACK_IT, invalid};
use crate::config::{Config, FileEntry, Location};
use crate::draft::Draft;
use crate::faults::COPY_THE_FOLDER;
use crate::gather::Need;
use crate::named::omissions;
use crate::placement::Claim;
use crate::upstream::{Pinned, Tree, Upstream};
use crate::{Planner, Request, charts};

const AT_ONCE: usize = 4;
/// For the manifests of one entry together, as they are held in memory.
const MAX_MANIFESTS_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Files,
    Manifests,
}

/// An entry that has been read.
struct Packed {
    artifact: Manifest,
    source: FileSource,
    /// Those of manifests.
    documents: Vec<Value>,
    findings: Vec<Finding>,
}

struct Packer<'a> {
    upstream: &'a Upstream,
    downloads: &'a Downloads,
    earlier: &'a [ferry_archive::Transfer],
}

fn sections(config: &Config) -> impl Iterator<Item = (Section, &FileEntry)> {
    let files = config.files.iter().map(|entry| (Section::Files, entry));
    files.chain(config.manifests.iter().map(|entry| (Section::Manifests, entry)))
}

impl Planner<'_> {
    pub(super) async fn files(&self, draft: &mut Draft) {
        let packer = Packer { upstream: self.upstream, downloads: self.downloads, earlier: self.since };
        let gather = async |(section, entry): (Section, &FileEntry)| {
            let mut packed = packer.pack(section, entry, self.config.located(entry)).await?;
            let mut images = charts::find_images(&std::mem::take(&mut packed.documents), &[]);
            let needs = self.gatherer.named_by(format!("the manifests {}", entry.name.value), &images).await;
            packed.findings.extend(std::mem::take(&mut images.findings).into_iter().chain(omissions(&needs)));
            Ok::<_, Failure>((packed, needs))
        };
        let gathered: Vec<_> = stream::iter(sections(self.config)).map(gather).buffered(AT_ONCE).collect().await;
        for ((section, entry), gathered) in sections(self.config).zip(gathered) {
            let (name, place) = (&entry.name.value, self.config.place(entry.name.line));
            let obstacle = match &gathered {
                Ok((_, needs)) => needs.iter().find_map(Need::obstacle),
                Err(failure) => failure.findings.iter().find(|it| it.code == Code::FileMissing).map(Finding::one_line),
            };
            if let Some(reason) = obstacle.filter(|_| self.skip_missing) {
                let warning = Finding::warning(Code::FileLeftOut, format!("{place}: {name} is left out"));
                let reason = draft.skip(name, reason);
                draft.faults.warn([warning.cause(reason)]);
            } else if let Err(failure) =
                gathered.and_then(|(packed, needs)| add(section, entry, packed, &needs, &place, draft))
            {
                let heading = format!("{place}: cannot mirror {name}");
                draft.faults.add(failure.exit, failure.findings.into_iter().map(|finding| finding.under(&heading)));
            }
        }
    }
}

fn add(
    section: Section,
    entry: &FileEntry,
    packed: Packed,
    needs: &[Need],
    place: &str,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let (Packed { artifact, source, findings, .. }, name) = (packed, entry.name.value.clone());
    let key = if section == Section::Files { "files" } else { "manifests" };
    let (reference, digest) = (entry.reference(key).or_fail(Exit::Usage, "its name is not valid")?, artifact.digest());
    let blobs = artifact.blobs().map(|blob| (blob.digest, blob.size)).collect();
    let tree = Tree { manifests: [(digest, artifact.size())].into(), blobs, ..Tree::default() };
    let pinned = Pinned { digest, tree: Arc::new(tree) };
    draft.placement.add(&reference, &pinned, Claim::Config, (NeededBy::Files, format!("listed in {key}")));
    draft.metadata_blobs.insert(Digest::of(carrier::CONFIG));

    let named = |finding: Finding| Finding { message: format!("{place}: {name}: {}", finding.message), ..finding };
    draft.faults.add(Exit::Invalid, findings.into_iter().map(named));
    needs.iter().for_each(|need| draft.add_image(need, NeededBy::Manifests(digest)));
    let images: BTreeMap<_, _> =
        needs.iter().filter_map(|it| Some((it.spelling.clone(), it.pinned()?.digest))).collect();
    let set = FileSet { name, reference, digest, source, images };
    match section {
        Section::Files => draft.files.push(set),
        Section::Manifests => {
            draft.keep_small(&pinned);
            draft.manifests.push(set);
        }
    }
    Ok(())
}

impl Config {
    /// With a path as it is found from here.
    pub(crate) fn located(&self, entry: &FileEntry) -> Location {
        match &entry.location {
            Location::Path(path) => Location::Path(self.locate(path)),
            url @ Location::Url(_) => url.clone(),
        }
    }
}

impl Packer<'_> {
    /// Puts its metadata blobs into the scratch folder.
    async fn pack(&self, section: Section, entry: &FileEntry, location: Location) -> Result<Packed, Failure> {
        let (name, mut documents, mut findings) = (entry.name.value.clone(), Vec::new(), Vec::new());
        let (source, entries) = match location {
            Location::Url(url) => {
                let is_open = url.scheme() == "http" && entry.sha256.is_none();
                let warning = Finding::warning(Code::FileUnchecked, "it comes without TLS, and has no checksum");
                findings.extend(is_open.then(|| warning.hint("give its `sha256`")));
                let (digest, size) = match self.pinned_before(entry) {
                    Some(known) => known,
                    None => self.downloads.pin(self.upstream, &url, entry.sha256.is_some()).await?,
                };
                (FileSource::Url(web::shown(&url)), vec![Entry { path: name, digest, size, is_executable: false }])
            }
            Location::Path(path) => {
                let (source, observer) = (FileSource::Path(path.display().to_string()), self.upstream.observer);
                if section == Section::Files {
                    (source, blocking(move || hash_files(&path, &name, observer)).await?)
                } else {
                    let read = blocking(move || read_manifests(&path, &name)).await?;
                    read.contents.iter().try_for_each(|content| self.keep(content))?;
                    (documents, findings) = (read.documents, Vec::from_iter(read.left_out));
                    (source, read.entries)
                }
            }
        };
        check(entry, &entries, &source)?;
        let artifact =
            files::artifact(&entries).map_err(|_| invalid("its paths are too many or too long".into(), PACK_IT))?;
        [carrier::CONFIG, artifact.bytes()].into_iter().try_for_each(|content| self.keep(content))?;
        Ok(Packed { artifact, source, documents, findings })
    }

    /// A file that has crossed with this checksum is not fetched again, and may be gone from its server.
    fn pinned_before(&self, entry: &FileEntry) -> Option<(Digest, u64)> {
        let digest = entry.sha256?;
        self.earlier.iter().find_map(|earlier| Some((digest, *earlier.lock.layers.get(&digest)?)))
    }

    fn keep(&self, content: &[u8]) -> Result<(), Failure> {
        self.upstream
            .write(&Digest::of(content), content)
            .map_err(|fault| Failure::message(Exit::Failed, fault.cause()))
    }
}

fn check(entry: &FileEntry, entries: &[Entry], source: &FileSource) -> Result<(), Failure> {
    match (entry.sha256, entries) {
        (_, []) => Err(invalid(format!("`{source}` has no file to carry"), "check its `path`")),
        (None, _) => Ok(()),
        (Some(wanted), [only]) if only.path == entry.name.value && only.digest != wanted => {
            let finding =
                Finding::error(Code::FileCorrupt, format!("{source} does not have the checksum of the config"))
                    .cause(format!("its SHA-256 is {}, and `sha256` says {}", only.digest.hex(), wanted.hex()))
                    .hint("take the checksum from its publisher again; if that is the same, do not use the file");
            Err(Failure::new(Exit::Failed, finding))
        }
        (Some(_), [only]) if only.path == entry.name.value => Ok(()),
        (Some(_), _) => Err(invalid(format!("`{source}` is a folder, which has no checksum"), "remove `sha256`")),
    }
}

fn hash_files(root: &Path, name: &str, observer: &dyn ferry_report::Observer) -> Result<Vec<Entry>, Failure> {
    let listed = local::list(root, name, |_, _| true)?;
    let step = observer.bytes(format!("reading {name}"), listed.iter().map(|file| file.size).sum());
    listed.iter().map(|file| file.entry(file.open()?).inspect(|entry| step.advance(entry.size))).collect()
}

#[derive(Default)]
struct Manifests {
    entries: Vec<Entry>,
    contents: Vec<Vec<u8>>,
    documents: Vec<Value>,
    left_out: Option<Finding>,
}

/// Of a folder, the YAML and JSON files. Hidden ones, such as `.git`, are no part of it.
fn read_manifests(root: &Path, name: &str) -> Result<Manifests, Failure> {
    let mut others = Vec::<PathBuf>::new();
    let listed = local::list(root, name, |path, is_folder| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_manifest =
            path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end)));
        others.extend((!is_hidden && !is_folder && !is_manifest).then(|| path.to_owned()));
        !is_hidden && (is_folder || is_manifest)
    })?;
    if listed.iter().map(|file| file.size).sum::<u64>() > MAX_MANIFESTS_BYTES {
        let message = format!("its manifests have more than the limit of {}", Size(MAX_MANIFESTS_BYTES));
        return Err(invalid(message, "list its folders as entries of their own"));
    }
    let (mut read, mut faults) = (Manifests::default(), Vec::new());
    for file in listed {
        let mut content = Vec::new();
        file.open()?
            .take(file.size)
            .read_to_end(&mut content)
            .map_err(|error| local::unreadable(&file.path, &error))?;
        match yaml::parse_all(&content) {
            Ok(documents) => read.documents.extend(documents),
            Err(error) => faults.push(
                Finding::error(Code::FileInvalid, format!("`{}`, {error}", file.path.display()))
                    .hint("list a chart under `helm`, and what is no manifest under `files`"),
            ),
        }
        read.entries.push(file.entry(&content[..])?);
        read.contents.push(content);
    }
    Failure::if_errors(Exit::Usage, faults)?;
    others.sort();
    let message =
        format!("only YAML and JSON files cross, and not {}", some_of(others.iter().map(|it| it.display()), 5));
    let warning = Finding::warning(Code::FileLeftOut, message).hint("list any that you need under `files`");
    Ok(Manifests { left_out: (!others.is_empty()).then_some(warning), ..read })
}

/// Packs again the entries whose metadata blobs the lock's folder lacks.
pub async fn restore(upstream: &Upstream, lock: &Lock, downloads: &Downloads) -> Result<(), Failure> {
    let store = upstream.store();
    let is_whole = |set: &&FileSet| {
        let has =
            |blob: &ferry_oci::Descriptor| lock.layers.contains_key(&blob.digest) || store.open(&blob.digest).is_ok();
        store.manifest(&set.digest).is_ok_and(|artifact| artifact.blobs().all(has))
    };
    let lacking = Vec::from_iter(lock.file_sets().filter(|set| !is_whole(set)));
    if lacking.is_empty() {
        return Ok(());
    }
    let (config, mut findings) = (&Request::of(lock)?.config, Vec::new());
    let packer = Packer { upstream, downloads, earlier: &[] };
    for (section, entry) in sections(config) {
        let Some(set) = lacking.iter().find(|set| set.name == entry.name.value) else { continue };
        let location =
            if let FileSource::Path(path) = &set.source { Location::Path(path.into()) } else { entry.location.clone() };
        let causes = match packer.pack(section, entry, location).await {
            Ok(packed) if packed.artifact.digest() == set.digest => continue,
            Ok(_) => vec![format!("{} has changed", set.source)],
            Err(failure) => failure.findings.iter().map(Finding::one_line).collect(),
        };
        let finding = Finding::error(Code::LockIncomplete, format!("the lock alone does not give {} again", set.name));
        findings.push(finding.some_causes(causes, 5).hint(COPY_THE_FOLDER));
    }
    Failure::if_errors(Exit::Failed, findings).map(drop)
}
