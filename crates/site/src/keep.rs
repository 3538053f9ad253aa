//! `--keep`: locks, and lists of images.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use ferry_archive::{lock::Lock, lock_file};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use serde::Deserialize;

use crate::{Key, Site, inventory::Image};

/// What `ferry-installer status --images --json` prints. Without `--json`, each line starts with one of these words.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Status {
    installed: Vec<String>,
    rollback: Vec<String>,
    #[serde(default)]
    catalogs: Vec<String>,
    #[serde(default)]
    releases: Vec<String>,
    #[serde(default)]
    workloads: Vec<String>,
}

/// Each entry comes with the name of its file.
#[derive(Default)]
pub struct Keep {
    digests: HashMap<Digest, Arc<str>>,
    /// The repository and tag of names with no digest. Clusters may know the registry under any host name.
    tagged: HashMap<(String, String), Arc<str>>,
    /// The lists' entries that have a repository.
    named: BTreeMap<Reference, Arc<str>>,
    /// Those of `digests` that a list has, and not only a lock.
    listed: HashSet<Digest>,
    is_given: bool,
}

impl Keep {
    pub fn is_empty(&self) -> bool {
        !self.is_given
    }

    /// Reads the file only once, since it may be a pipe.
    pub fn add_file(&mut self, path: &Path) -> Result<(), Failure> {
        self.is_given = true;
        let what = format!("cannot read `{}`", path.display());
        let text = lock_file::read(path, &what)?;
        if !text.trim_start().starts_with('{') {
            // This is what a failed `ferry-installer status --images > FILE` leaves.
            if self.add_list(&text, path)? == 0 {
                return Err(Failure::message(Exit::Usage, format!("`{}` lists no image", path.display()))
                    .hint("check the command that wrote it; if no cluster runs anything from this registry, pass --no-clusters"));
            }
        } else if let Ok(Status { installed, rollback, catalogs, releases, workloads }) = serde_json::from_str(&text) {
            self.add_list(&[installed, rollback, catalogs, releases, workloads].concat().join("\n"), path)?;
        } else {
            self.add_lock(&Lock::parse(text.as_bytes()).or_fail(Exit::Usage, &what)?, path);
        }
        Ok(())
    }

    pub fn add_lock(&mut self, lock: &Lock, path: &Path) {
        let file = Arc::<str>::from(path.display().to_string());
        self.digests.extend(lock.all_images().map(|image| (image.digest, file.clone())));
        self.is_given = true;
    }

    /// Returns the number of images. A line that cannot be read is an error: skipping it would delete an image that
    /// someone meant to keep.
    fn add_list(&mut self, text: &str, path: &Path) -> Result<usize, Failure> {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        let (mut images, file) = (0, Arc::<str>::from(path.display().to_string()));
        for (index, line) in lines.enumerate().filter(|(_, line)| !line.is_empty()) {
            let name = match line.split_once(char::is_whitespace) {
                Some(("installed" | "rollback" | "catalog" | "release" | "workload", name)) => name.trim_start(),
                _ => line,
            };
            let name = name.split_once("://").map_or(name, |(_, name)| name);
            let reference = name.parse::<Reference>().ok();
            self.named.extend(reference.clone().map(|reference| (reference, file.clone())));
            match (name.parse().ok().or(reference.as_ref().and_then(Reference::digest)), reference) {
                (Some(digest), _) => {
                    self.listed.insert(digest);
                    self.digests.insert(digest, file.clone())
                }
                (None, Some(tagged)) if tagged.tag().is_some() && Reference::names_host(name) => self.tagged.insert(
                    (tagged.repository().to_owned(), tagged.tag().unwrap_or_default().to_owned()),
                    file.clone(),
                ),
                _ => {
                    let message = format!(
                        "{}:{}: `{line}` is no image with a host and a tag or digest",
                        path.display(),
                        index + 1
                    );
                    return Err(Failure::message(Exit::Usage, message).hint("write one image a line"));
                }
            };
            images += 1;
        }
        Ok(images)
    }

    /// The file that lists an image or one of its platforms, and the tag if it does so by that alone.
    pub(crate) fn find<'a>(&self, key: &Key, image: &'a Image) -> Option<(Arc<str>, Option<&'a str>)> {
        if let Some(file) = image.digests().find_map(|digest| self.digests.get(digest)) {
            return Some((file.clone(), None));
        }
        if self.tagged.is_empty() {
            return None;
        }
        let here = image.tags.iter().map(|(tag, _)| (key.0.repository(), tag.as_str()));
        let upstream = image.sources.iter().filter_map(|source| Some((source.repository(), source.tag()?)));
        here.chain(upstream).find_map(|(repository, tag)| {
            Some((self.tagged.get(&(repository.to_owned(), tag.to_owned()))?.clone(), Some(tag)))
        })
    }

    /// Whether a list has this very digest.
    pub(crate) fn pulls(&self, digest: &Digest) -> bool {
        self.listed.contains(digest)
    }

    /// Whether a list names this image in this very repository.
    pub(crate) fn names_place(&self) -> impl Fn(&Key, &Image) -> bool {
        let places: HashSet<_> = self.named.keys().filter_map(|it| Some((it.repository(), it.digest()?))).collect();
        move |key, image| image.digests().any(|digest| places.contains(&(key.0.repository(), *digest)))
    }

    /// What the lists name below the site's own host and prefix, and no import has brought there.
    pub(crate) fn never_imported<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (&'a Reference, &'a Arc<str>)> {
        let images = site.inventory.images.iter().filter(|_| !self.named.is_empty());
        let known: HashSet<_> =
            images.flat_map(|(key, image)| image.digests().map(|it| (key.0.repository(), *it))).collect();
        self.named.iter().filter(move |(name, _)| {
            site.ledger.destination.holds(name)
                && name.digest().is_some_and(|it| !known.contains(&(name.repository(), it)))
        })
    }

    /// A warning if the lists name images, and none of them is this site's.
    pub(crate) fn strangers(&self, site: &Site) -> Vec<Finding> {
        let has_entries = !self.digests.is_empty() || !self.tagged.is_empty();
        let is_strange =
            has_entries && site.inventory.images.iter().all(|(key, image)| self.find(key, image).is_none());
        let message = format!("--keep names no image that ferry imported into `{}`", site.ledger.destination);
        let finding =
            Finding::warning(Code::KeepUnknown, message).hint("check that the list is from the right cluster");
        Vec::from_iter(is_strange.then_some(finding))
    }
}
