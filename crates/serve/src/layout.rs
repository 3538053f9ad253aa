//! Plain OCI image layouts, such as skopeo, crane or an untarred archive gives.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use ferry_archive::annotation;
use ferry_oci::{Descriptor, Digest, DirStore, Reference, Store, StoreError, is_repository, is_tag};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, some_of};
use serde::Deserialize;

use crate::Site;
use crate::blobs::Holder;

const MAX_INDEX_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Index {
    manifests: Option<Vec<Descriptor>>,
}

/// A repository and a tag, each if an entry of `index.json` names one.
type Place = (Option<String>, Option<String>);

pub fn is_layout(dir: &Path) -> bool {
    dir.join("oci-layout").is_file() && dir.join("index.json").is_file()
}

impl Site {
    /// An entry that names no repository goes where its subject is, or else to one named after the folder.
    /// Gives a warning if content is missing, as it is where not all platforms were copied.
    pub fn add_layout(&mut self, dir: &Path) -> Result<Option<Finding>, Failure> {
        let what = format!("cannot read the OCI layout `{}`", dir.display());
        let file = File::open(dir.join("index.json")).or_fail(Exit::Failed, &what)?;
        let index: Index =
            serde_json::from_reader(BufReader::new(file.take(MAX_INDEX_BYTES))).or_fail(Exit::Damaged, &what)?;
        let mut entries = Vec::new();
        for entry in index.manifests.unwrap_or_default() {
            let unusable = |name| Failure::message(Exit::Invalid, format!("{what}: `{name}` is no image name or tag"));
            entries.push((place(&entry).map_err(unusable)?, entry.digest));
        }
        entries.sort_by_key(|((path, _), _)| path.is_none());

        let (store, mut missing) = (DirStore::new(dir), HashSet::new());
        for ((path, tag), digest) in entries {
            let manifest = store.manifest(&digest).or_fail(Exit::Damaged, &what)?;
            let subject = manifest.subject().map(|subject| subject.digest);
            for path in path.map_or_else(|| self.homes(subject, dir), |path| vec![path]) {
                self.add_tree(&path, digest, &store, &mut missing).or_fail(Exit::Damaged, &what)?;
                tag.iter().for_each(|tag| self.add_tag(&path, tag, digest));
            }
        }
        let mut missing = Vec::from_iter(missing);
        missing.sort();
        let message = format!("`{}` lacks {} that its images name", dir.display(), count(missing.len(), "blob"));
        Ok((!missing.is_empty()).then(|| Finding::warning(Code::LayoutIncomplete, message).cause(some_of(missing, 5))))
    }

    fn homes(&self, subject: Option<Digest>, dir: &Path) -> Vec<String> {
        let has_subject =
            self.repositories.iter().filter(|(_, at)| subject.is_some_and(|it| at.manifests.contains(&it)));
        let homes: Vec<String> = has_subject.map(|(path, _)| path.clone()).collect();
        if !homes.is_empty() {
            return homes;
        }
        let folder = dir.canonicalize().ok().and_then(|dir| Some(dir.file_name()?.to_str()?.to_lowercase()));
        vec![folder.filter(|name| is_repository(name)).unwrap_or_else(|| "layout".to_owned())]
    }

    fn add_tree(
        &mut self,
        path: &str,
        root: Digest,
        store: &DirStore,
        missing: &mut HashSet<Digest>,
    ) -> Result<(), StoreError> {
        let (holder, mut pending, mut seen) = (Holder::Layout(store.clone()), vec![root], HashSet::new());
        while let Some(digest) = pending.pop() {
            if !store.contains(&digest) {
                missing.insert(digest);
            } else if seen.insert(digest) {
                let manifest = store.manifest(&digest)?;
                self.add_manifest(path, &manifest, &holder);
                missing
                    .extend(manifest.blobs().map(|blob| blob.digest).filter(|blob| !self.content.contains_key(blob)));
                pending.extend(manifest.children().iter().map(|child| child.digest));
            }
        }
        Ok(())
    }
}

/// The error is the name that cannot be used.
fn place(entry: &Descriptor) -> Result<Place, String> {
    let get = |key| entry.annotations.get(key).cloned();
    let (path, tag) = match (get(annotation::PATH), get(annotation::IMAGE_NAME).or(get(annotation::REF_NAME))) {
        (Some(path), _) => (Some(path), get(annotation::TAG)),
        (None, Some(name)) => split_name(&name).ok_or(name)?,
        (None, None) => (None, None),
    };
    let bad = path.iter().find(|path| !is_repository(path)).or(tag.iter().find(|tag| !is_tag(tag))).cloned();
    bad.map_or(Ok((path, tag)), Err)
}

/// `TAG`, `DIGEST`, or `[HOST/]PATH[:TAG][@DIGEST]`.
fn split_name(name: &str) -> Option<Place> {
    if is_tag(name) {
        return Some((None, Some(name.to_owned())));
    }
    if name.parse::<Digest>().is_ok() {
        return Some((None, None));
    }
    // A path without a host is served as it stands, and not as Docker Hub would name it.
    let host = if Reference::names_host(name) { "" } else { "localhost/" };
    let reference: Reference = format!("{host}{name}").parse().ok()?;
    let tag = reference.tag().or(reference.digest().is_none().then_some("latest"));
    Some((Some(reference.repository().to_owned()), tag.map(str::to_owned)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_in_a_layout_give_a_repository_and_a_tag() {
        let digest = Digest::of(b"");
        for (name, path, tag) in [
            ("v1.2".to_owned(), None, Some("v1.2")),
            ("app:1".to_owned(), Some("app"), Some("1")),
            ("team/app".to_owned(), Some("team/app"), Some("latest")),
            ("quay.io:443/team/app:1".to_owned(), Some("team/app"), Some("1")),
            ("docker.io/nginx:1".to_owned(), Some("library/nginx"), Some("1")),
            (format!("team/app@{digest}"), Some("team/app"), None),
            (digest.to_string(), None, None),
        ] {
            assert_eq!(split_name(&name), Some((path.map(str::to_owned), tag.map(str::to_owned))), "{name}");
        }
        assert_eq!(split_name("team/../app:1"), None);
    }
}
