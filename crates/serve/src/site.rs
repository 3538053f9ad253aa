//! What is served: repositories with their tags, and where each piece of content lies.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::{Archive, Chain, Scratch, Transfer};
use ferry_oci::{Descriptor, Digest, Manifest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, some_of};
use ferry_site::placement;

use crate::blobs::{Blob, Holder};

#[derive(Default)]
pub struct Site {
    pub(crate) repositories: BTreeMap<String, Repository>,
    pub(crate) content: HashMap<Digest, Arc<Blob>>,
    rebuilt: Option<Scratch>,
}

#[derive(Default)]
pub(crate) struct Repository {
    pub tags: BTreeMap<String, Digest>,
    pub manifests: HashSet<Digest>,
    pub blobs: HashSet<Digest>,
    /// By subject, then by the referrer's own digest.
    pub referrers: HashMap<Digest, BTreeMap<Digest, Descriptor>>,
}

impl Site {
    pub fn repository_count(&self) -> usize {
        self.repositories.len()
    }

    /// Serves what importing these archives would give. It refuses a delta whose base is not among them.
    pub fn add_archives(&mut self, archives: Vec<Arc<Archive>>) -> Result<(), Failure> {
        // A later archive's tags win.
        let archives = ferry_site::import::in_order(archives, |archive| archive.lock());
        for archive in &archives {
            let holder = Holder::Archive(archive.clone());
            for image in archive.lock().all_images() {
                let what = format!("cannot read {} from set {}", image.reference, archive.set());
                for manifest in image.manifests(&**archive).or_fail(Exit::Damaged, what)? {
                    self.add_manifest(&image.path, &manifest, &holder);
                }
            }
            for (path, tag, digest) in placement::tags(archive.lock()) {
                self.add_tag(path, &tag, digest);
            }
        }
        self.add_patched(&archives)?;
        let lacking = archives.iter().filter_map(|archive| self.lacking_base(archive));
        Failure::if_errors(Exit::Damaged, lacking.collect()).map(drop)
    }

    fn add_patched(&mut self, archives: &[Arc<Archive>]) -> Result<(), Failure> {
        let locks = archives.iter().map(|archive| archive.lock());
        let patched = locks.flat_map(|lock| lock.patches().filter_map(|(it, _)| Some((*it, *lock.layers.get(it)?))));
        let patched = Vec::from_iter(patched.filter(|(layer, _)| !self.content.contains_key(layer)));
        if patched.is_empty() {
            return Ok(());
        }
        let store = self.rebuilt.insert(Scratch::near(&std::env::temp_dir())?).store().files;
        let chain = Chain::new(archives.iter().cloned().map(Transfer::from).collect(), store.root());
        let holder = Holder::Patches(Arc::new(chain), store);
        let whole = patched.into_iter().filter(|(layer, _)| holder.has(layer));
        self.content.extend(whole.map(|(layer, size)| (layer, Arc::new(Blob::new(layer, size, holder.clone())))));
        Ok(())
    }

    pub(crate) fn add_manifest(&mut self, path: &str, manifest: &Manifest, holder: &Holder) {
        let repository = self.repositories.entry(path.to_owned()).or_default();
        repository.manifests.insert(manifest.digest());
        repository.blobs.extend(manifest.blobs().map(|blob| blob.digest));
        if let Some(subject) = manifest.subject() {
            let referrers = repository.referrers.entry(subject.digest).or_default();
            referrers.insert(manifest.digest(), manifest.referrer_descriptor());
        }
        for Descriptor { digest, size, .. } in manifest.blobs().chain([&manifest.descriptor()]) {
            if !self.content.contains_key(digest) && holder.has(digest) {
                self.content.insert(*digest, Arc::new(Blob::new(*digest, *size, holder.clone())));
            }
        }
    }

    pub(crate) fn add_tag(&mut self, path: &str, tag: &str, digest: Digest) {
        self.repositories.entry(path.to_owned()).or_default().tags.insert(tag.to_owned(), digest);
    }

    fn lacking_base(&self, archive: &Archive) -> Option<Finding> {
        let settings = archive.lock().archive.as_ref()?;
        let lacking: HashSet<_> = settings.not_whole().filter(|layer| !self.content.contains_key(layer)).collect();
        if lacking.is_empty() {
            return None;
        }
        let touched = archive.lock().all_images().filter(|image| {
            let manifests = image.manifests(archive).unwrap_or_default();
            manifests.iter().flat_map(Manifest::blobs).any(|blob| lacking.contains(&blob.digest))
        });
        let images: BTreeSet<&Reference> = touched.map(|image| &image.reference).collect();
        let message = format!(
            "set {} is a delta, and no other folder has {} of it",
            archive.set(),
            count(lacking.len(), "layer")
        );
        let finding = Finding::error(Code::BaseIncomplete, message)
            .cause(format!("these images need them: {}", some_of(images, 20)));
        let bases = settings.bases.iter().map(|base| format!("it was made against {}", settings.describe_base(base)));
        Some(
            bases
                .fold(finding, Finding::cause)
                .hint("name the folders of the earlier transfers too, back to the last full one"),
        )
    }
}
