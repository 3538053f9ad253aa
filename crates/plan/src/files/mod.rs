//! The sections `files` and `manifests`. Each entry is an image of the lock.
//!
//! A file is a layer. A manifest is a metadata blob, so that `verify` can find its images again.

mod download;
mod local;

use std::io::Read;
use std::path::{Path, PathBuf};

use ferry_archive::Transfer;
use ferry_archive::lock::{FileSet, FileSource, Image, Lock, NeededBy};
use ferry_http::{Url, web};
use ferry_oci::files::{self, Entry};
use ferry_oci::{Digest, Manifest, carrier};
use ferry_olm::images::manifests;
use ferry_olm::yaml;
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, Size, some_of};
use ferry_trust::SigningKey;
use futures::{StreamExt, stream};
use serde_json::Value;

pub use self::download::Downloads;
use self::local::{Listed, PACK_IT, invalid};
use crate::config::{Config, FileEntry, Location};
use crate::draft::Draft;
use crate::faults::COPY_THE_FOLDER;
use crate::gather::Need;
use crate::named::{self, omissions};
use crate::placement::Claim;
use crate::upstream::{Pinned, Upstream};
use crate::{Planner, Request, charts};

const AT_ONCE: usize = 4;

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
    earlier: &'a [Transfer],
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
                Ok((packed, needs)) => named::obstacle(needs, &packed.findings),
                Err(failure) => failure.findings.iter().find(|it| it.code == Code::FileMissing).map(Finding::one_line),
            };
            if let Some(reason) = obstacle.filter(|_| self.skip_missing) {
                let fate =
                    if self.keep_earlier(section, name, draft) { "stays as it crossed before" } else { "is left out" };
                let warning = Finding::warning(Code::FileLeftOut, format!("{place}: {name} {fate}"));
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

    /// Otherwise `prune` would delete it.
    fn keep_earlier(&self, section: Section, name: &str, draft: &mut Draft) -> bool {
        let Some(Transfer { lock, .. }) = self.lineage.contents().next() else { return false };
        let sets = if section == Section::Files { &lock.files } else { &lock.manifests };
        let Some(set) = sets.iter().find(|set| set.name == name) else { return false };
        let stays = |image: &Image, user: &NeededBy| match user {
            NeededBy::Files => image.reference == set.reference,
            user => *user == NeededBy::Manifests(set.digest),
        };
        let is_blocked = |image: &Image| {
            image.needed_by.iter().any(|user| stays(image, user)) && self.config.blocker(&image.reference).is_some()
        };
        let is_carried =
            !lock.images.iter().any(is_blocked) && draft.carry_images(lock, &*self.upstream.store(), stays).is_ok();
        let sets = if section == Section::Files { &mut draft.files } else { &mut draft.manifests };
        sets.extend(is_carried.then(|| set.clone()));
        is_carried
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
    let pinned = Pinned::of(&artifact);
    draft.placement.add(&reference, &pinned, Claim::Config, (NeededBy::Files, format!("listed in {key}")));
    draft.metadata_blobs.insert(Digest::of(carrier::CONFIG));

    let named = |finding: Finding| Finding { message: format!("{place}: {name}: {}", finding.message), ..finding };
    draft.faults.add(Exit::Invalid, findings.into_iter().map(named));
    needs.iter().for_each(|need| draft.add_image(need, NeededBy::Manifests(digest)));
    let set = FileSet { name, reference, digest, source, images: named::pins(needs) };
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
    fn located(&self, entry: &FileEntry) -> Location {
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
                let (digest, size) = match self.pinned_before(entry, &url) {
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

    /// A file that has crossed from this URL with this checksum is not fetched again, and may be gone from its server.
    fn pinned_before(&self, entry: &FileEntry, url: &Url) -> Option<(Digest, u64)> {
        let (digest, source) = (entry.sha256?, FileSource::Url(web::shown(url)));
        self.earlier.iter().find_map(|Transfer { lock, store }| {
            let same =
                lock.files.iter().filter(|set| set.source == source).filter_map(|it| store.manifest(&it.digest).ok());
            same.flat_map(|it| it.layers().to_vec()).find(|it| it.digest == digest).map(|it| (digest, it.size))
        })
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
    let is_key = |file: &&Listed| file.title != name && file.size < 4096 && SigningKey::is_at(&file.path);
    if let Some(key) = listed.iter().find(is_key) {
        let hint = "move it out of the folder; if it is meant to cross, list it as an entry of its own";
        return Err(invalid(format!("`{}` is a private signing key", key.path.display()), hint));
    }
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
        let is_manifest = yaml::is_file_name(path);
        others.extend((!is_hidden && !is_folder && !is_manifest).then(|| path.to_owned()));
        !is_hidden && (is_folder || is_manifest)
    })?;
    if listed.iter().map(|file| file.size).sum::<u64>() > manifests::MAX_BYTES {
        let message = format!("its manifests have more than the limit of {}", Size(manifests::MAX_BYTES));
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
            Ok(documents) if changes_images(&file.path, &documents) => faults.push(
                Finding::error(
                    Code::FileInvalid,
                    format!("`{}` may change the images, and ferry does not run kustomize", file.path.display()),
                )
                .hint("list the output of `kustomize build` instead"),
            ),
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

/// Whether it is a kustomization that does more than list and label the files beside it.
fn changes_images(path: &Path, documents: &[Value]) -> bool {
    const HARMLESS: &str =
        "apiVersion kind metadata resources namespace labels commonLabels commonAnnotations namePrefix nameSuffix";
    let mut keys = documents.iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let mut resources =
        documents.iter().filter_map(|it| it["resources"].as_array()).flatten().filter_map(Value::as_str);
    path.file_stem().is_some_and(|stem| stem == "kustomization")
        && (keys.any(|key| HARMLESS.split(' ').all(|it| it != key))
            || resources.any(|it| it.contains("..") || !path.with_file_name(it).exists()))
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
