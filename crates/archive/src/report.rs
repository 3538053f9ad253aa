//! What a check found, and how it is said.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use ferry_oci::{Digest, Store};
use ferry_report::{Code, Exit, Failure, Finding, count, some_of};
use serde::Serialize;

use crate::label::SetId;
use crate::lock::Lock;
use crate::piece::Flaw;

const PLACES_SHOWN: usize = 10;
const IMAGES_SHOWN: usize = 20;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// One for each volume that is damaged, missing, unfinished, repeated or foreign.
    pub findings: Vec<Finding>,
    /// Every damaged or absent place, in order. The findings shorten long lists; this does not.
    pub damage: Vec<Damage>,
    /// How many bytes of content were hashed.
    pub bytes: u64,
}

impl Report {
    pub fn is_intact(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }

    /// The warnings, if it is intact.
    pub fn into_result(self) -> Result<Vec<Finding>, Failure> {
        Failure::if_errors(Exit::Damaged, self.findings)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    pub set: SetId,
    pub volume: u32,
    /// Where the tar entry starts in the volume.
    pub offset: u64,
    /// Such as `blob sha256:…` or `the closing label`.
    pub what: String,
    pub blob: Option<Digest>,
    #[serde(flatten)]
    pub flaw: Flaw,
    /// The original names of the images that need the blob.
    pub images: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct VolumeName {
    pub set: SetId,
    pub volume: u32,
    pub volumes: u32,
}

impl fmt::Display for VolumeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "volume {} of set {}", self.volume, self.set)
    }
}

impl VolumeName {
    pub fn absent(self, unfinished: Option<&PathBuf>) -> Finding {
        match unfinished {
            Some(path) => Finding::error(Code::VolumeUnfinished, format!("{self} is unfinished"))
                .cause(format!("`{}` is left from a run of `ferry mirror` that did not end", path.display()))
                .hint("run the same `ferry mirror` command again; it continues where it stopped"),
            None => Finding::error(Code::VolumeMissing, format!("{self} is missing"))
                .cause(format!("the set has {}", count(self.volumes as usize, "volume")))
                .hint(format!("name the folder that has it too, or {}", self.remake())),
        }
    }

    pub fn damaged(self, path: &Path, causes: Vec<String>) -> Finding {
        let finding = Finding::error(Code::VolumeDamaged, format!("{self} is damaged: `{}`", path.display()));
        causes.into_iter().fold(finding, Finding::cause).hint(format!("copy it across again, or {}", self.remake()))
    }

    fn remake(self) -> String {
        format!(
            "make it again on the bastion: `ferry mirror --lock DIR/ferry.lock --volume {} file://NEW`, with the same `--sign-key`",
            self.volume
        )
    }

    /// The one finding for all the damage in this volume.
    pub fn finding(self, file: Option<&Path>, unfinished: Option<&PathBuf>, damage: &[Damage]) -> Finding {
        let finding = match file {
            None => self.absent(unfinished),
            Some(path) => {
                let place = |place: &Damage| format!("at byte {}, {} {}", place.offset, place.what, place.flaw);
                let mut causes: Vec<String> = damage.iter().take(PLACES_SHOWN).map(place).collect();
                if damage.len() > PLACES_SHOWN {
                    causes.push(format!("and {}", count(damage.len() - PLACES_SHOWN, "more place")));
                }
                self.damaged(path, causes)
            }
        };
        let images: BTreeSet<&String> = damage.iter().flat_map(|place| &place.images).collect();
        match images.len() {
            0 => finding,
            number => {
                finding.cause(format!("this touches {}: {}", count(number, "image"), some_of(images, IMAGES_SHOWN)))
            }
        }
    }
}

pub fn foreign(path: &Path, volume: u32, set: SetId) -> Finding {
    Finding::error(Code::VolumeForeign, format!("`{}` is foreign: it is volume {volume} of set {set}", path.display()))
}

/// Fills in the images that each damaged blob belongs to, as far as intact manifests tell.
pub fn name_images(damage: &mut [Damage], lock: &Lock, store: &dyn Store) {
    let mut users: HashMap<Digest, BTreeSet<String>> =
        damage.iter().filter_map(|place| Some((place.blob?, BTreeSet::new()))).collect();
    if users.is_empty() {
        return;
    }
    let images = lock.all_images().map(|image| (&image.reference, image.digest, image.attachments.as_slice()));
    let sources = lock.originals().map(|original| (original.reference, original.digest, original.attachments));
    for (reference, digest, attachments) in images.chain(sources) {
        let mut manifests: Vec<Digest> =
            attachments.iter().map(|attachment| attachment.digest).chain([digest]).collect();
        let mut used = HashSet::new();
        while let Some(digest) = manifests.pop() {
            if let Some(manifest) = used.insert(digest).then(|| store.manifest(&digest).ok()).flatten() {
                manifests.extend(manifest.children().iter().map(|child| child.digest));
                used.extend(manifest.blobs().map(|blob| blob.digest));
            }
        }
        for digest in used.iter().map(|it| lock.blob_for(it)) {
            users.entry(digest).and_modify(|names| names.extend([reference.to_string()]));
        }
    }
    for place in damage {
        place.images = place.blob.and_then(|blob| users.get(&blob)).into_iter().flatten().cloned().collect();
    }
}
