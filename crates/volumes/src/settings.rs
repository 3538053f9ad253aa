//! From flags and earlier locks to the `archive` section of a lock. Nothing here touches a disk.

use std::collections::BTreeSet;

use ferry_archive::lock::{ArchiveSettings, Fingerprint, LOCK_VERSION, Lock, Place, Stream};
use ferry_archive::{DEFAULT_VOLUME_SIZE, Receipt, Scratch, Transfer};
use ferry_oci::Digest;
use ferry_report::{Size, count};
use ferry_trust::SigningKey;

use crate::tools::Tools;

/// What is not given is as the lock has it, so that a lock and a key alone make the same volumes again.
#[derive(Default)]
pub struct Options {
    pub volume_size: Option<u64>,
    pub delta: Delta,
    /// Whether to carry new layers as patches.
    pub patch: bool,
    /// Where the bases of patches may be found.
    pub earlier: Vec<Transfer>,
    pub key: Option<SigningKey>,
    /// With none, the lock's own tools stay.
    pub tools: Tools,
    /// The volumes to make; all if it is empty.
    pub only: BTreeSet<u32>,
    /// Where planning left the metadata blobs. It is removed before the download, to make room.
    pub scratch: Option<Scratch>,
}

/// Which layers to leave out.
#[derive(Default)]
pub enum Delta {
    #[default]
    AsLocked,
    Full,
    /// Those that all of these locks name.
    Since(Vec<Transfer>),
    /// Those that a registry has.
    Have(Receipt),
}

impl Options {
    pub fn settings(&self, lock: &Lock) -> ArchiveSettings {
        let mut settings = lock.archive.clone().unwrap_or_else(|| ArchiveSettings::new(DEFAULT_VOLUME_SIZE));
        settings.volume_size = self.volume_size.unwrap_or(settings.volume_size);
        settings.signer = self.signer();
        if !self.tools.by_name.is_empty() {
            settings.tools.clone_from(&self.tools.by_name);
        }
        settings.bases = match &self.delta {
            Delta::AsLocked => return settings,
            Delta::Full => BTreeSet::new(),
            Delta::Since(bases) => bases.iter().map(|base| base.lock.content_id()).collect(),
            Delta::Have(receipt) => receipt.contents.clone(),
        };
        settings.omitted = lock.layers.keys().copied().filter(|layer| self.site_has(layer)).collect();
        if lock.archive.as_ref().is_some_and(|locked| !is_same_delta(locked, &settings)) {
            settings.patches.clear();
        }
        // An archive that is made again keeps what it knew of its bases, whichever copy of them is at hand now.
        if lock.archive.as_ref().is_none_or(|locked| locked.bases != settings.bases) {
            let bases = if let Delta::Since(bases) = &self.delta { &bases[..] } else { &[] };
            let bases = bases.iter().filter(|_| lock.version == LOCK_VERSION);
            settings.base_sets = bases.filter_map(|base| Some((base.lock.content_id(), base.set()?))).collect();
        }
        settings
    }

    pub(crate) fn site_has(&self, layer: &Digest) -> bool {
        match &self.delta {
            Delta::AsLocked | Delta::Full => false,
            Delta::Since(bases) => all_of(bases, |base| base.layers.contains_key(layer)),
            Delta::Have(receipt) => receipt.layers.contains(layer),
        }
    }

    fn signer(&self) -> Option<Digest> {
        self.key.as_ref().map(|key| key.public_key().digest())
    }

    /// Whether every site already has every image, under the same tag and with the same signatures. A new key is news
    /// even where no catalog carries its signature, and so are a stream's new name, an allowed removal,
    /// a file that has left, and a replaced catalog.
    pub fn has_nothing_new(&self, lock: &Lock) -> bool {
        let signer = self.signer();
        let has_key = |base: &Lock| signer.is_none() || base.archive.as_ref().is_none_or(|old| old.signer == signer);
        let is_known = |stream: &Stream| stream.id == lock.stream.id;
        match &self.delta {
            // Tools that were asked for always cross.
            _ if !self.tools.by_name.is_empty() => false,
            Delta::AsLocked | Delta::Full => false,
            Delta::Since(bases) => all_of(bases, |base| {
                has_key(base)
                    && is_known(&base.stream)
                    && lock.removals.is_subset(&base.removals)
                    && base.file_sets().all(|old| lock.file_sets().any(|set| set.name == old.name))
                    && replaced(lock).is_subset(&replaced(base))
                    && lock.deliveries().is_subset(&base.deliveries())
            }),
            Delta::Have(Receipt { layers, contents, streams, .. }) => {
                let deliveries = Fingerprint::deliveries(lock);
                let is_same = |it: &Fingerprint| {
                    it.deliveries == deliveries && is_known(&it.stream) && contents.contains(&it.content)
                };
                (contents.contains(&lock.content_id()) || streams.iter().any(is_same))
                    && lock.layers.keys().all(|layer| layers.contains(layer))
            }
        }
    }
}

pub(crate) fn is_same_delta(one: &ArchiveSettings, other: &ArchiveSettings) -> bool {
    (&one.bases, &one.omitted) == (&other.bases, &other.omitted)
}

fn replaced(lock: &Lock) -> BTreeSet<&Place> {
    lock.catalogs.iter().flat_map(|catalog| &catalog.replaces).collect()
}

fn all_of(bases: &[Transfer], holds: impl Fn(&Lock) -> bool) -> bool {
    !bases.is_empty() && bases.iter().all(|base| holds(&base.lock))
}

/// How `asked` differs from `locked`, a sentence for each flag.
pub(crate) fn differences(locked: &ArchiveSettings, asked: &ArchiveSettings) -> Vec<String> {
    let mut sentences = Vec::new();
    if locked.volume_size != asked.volume_size {
        let size = locked.volume_size;
        sentences.push(format!("it was made with `--volume-size {size}` ({})", Size(size)));
    }
    if locked.signer != asked.signer {
        sentences.push(match locked.signer {
            Some(key) => format!("it is signed by the key {}, which `--sign-key` must name", key.fingerprint()),
            None => "it is not signed, so leave out `--sign-key`".to_owned(),
        });
    }
    if !is_same_delta(locked, asked) {
        let omitted = count(locked.omitted.len(), "layer");
        sentences.push(format!("it was made with another `--since`, `--have` or `--full`, and leaves out {omitted}"));
    } else if locked.patches != asked.patches {
        sentences.push(format!("it has other patches: {}", count(locked.patches.len(), "layer")));
    }
    if locked.tools != asked.tools {
        sentences.push("it was made with other executables for `--include-tools`, or without it".to_owned());
    }
    sentences
}
