//! Whether the patches of an archive give its layers, as far as that can be proved with the bases at hand.

use std::io::{self, ErrorKind};

use ferry_archive::{Chain, Transfer};
use ferry_oci::Digest;
use ferry_patch::PatchError;
use ferry_report::{Code, Finding, Size, count};
use rayon::prelude::*;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Patches {
    pub layers: usize,
    pub layer_bytes: u64,
    pub patch_bytes: u64,
    /// How many were rebuilt, and had their digests.
    pub proven: usize,
}

impl Patches {
    pub(crate) fn line(&self) -> String {
        let proof = match self.layers - self.proven {
            0 => "each was rebuilt, and has its digest".to_owned(),
            unproven => format!("{unproven} could not be rebuilt without their bases"),
        };
        let (layers, whole) = (count(self.layers, "layer"), Size(self.layer_bytes));
        format!("{} of patches stand for {layers} ({whole}); {proof}", Size(self.patch_bytes))
    }
}

/// `None` for an archive with no patches. Unless it `reads`, nothing is proved.
pub(crate) fn check(content: &Transfer, bases: &[Transfer], reads: bool) -> Option<(Patches, Vec<Finding>)> {
    let all = Vec::from_iter(content.lock.patches().map(|(layer, patch)| (layer, content.lock.layers[layer], patch)));
    all.first()?;
    let chain = Chain::new([std::slice::from_ref(content), bases].concat(), &std::env::temp_dir());
    // Damage to the volumes, or to a base, is no fault of the patch.
    let prove = |&(layer, size, patch): &(&Digest, u64, &ferry_archive::lock::Patch)| {
        let Ok(reader) = content.store.open(&patch.digest) else { return Ok(false) };
        match ferry_patch::inspect(reader, size) {
            Err(PatchError::Io(_)) => return Ok(false),
            Err(error) => return Err(format!("{layer}: {error}")),
            Ok(summary) if summary.base_sizes.len() != patch.bases.len() => {
                return Err(format!("{layer}: its patch has other bases than the lock says"));
            }
            Ok(_) => {}
        }
        match chain.rebuild_with((content, patch), layer, size, &mut io::sink()) {
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(format!("{layer}: {error}")),
            rebuilt => Ok(rebuilt.is_ok()),
        }
    };
    let results: Vec<_> = all.par_iter().with_max_len(1).filter(|_| reads).map(prove).collect();
    let patches = Patches {
        layers: all.len(),
        layer_bytes: all.iter().fold(0, |sum, (_, size, _)| size.saturating_add(sum)),
        patch_bytes: all.iter().fold(0, |sum, (.., patch)| patch.size.saturating_add(sum)),
        proven: results.iter().filter(|result| **result == Ok(true)).count(),
    };
    let faults = Vec::from_iter(results.into_iter().filter_map(Result::err));
    let finding = if !faults.is_empty() {
        let finding = Finding::error(Code::PatchInvalid, format!("{} cannot be rebuilt", count(faults.len(), "layer")));
        Some(finding.some_causes(faults, 10).hint("make the archive again, without --patch"))
    } else {
        let message =
            format!("{} crossed as patches, and were not rebuilt", count(patches.layers - patches.proven, "layer"));
        let finding = Finding::warning(Code::PatchesUnchecked, message)
            .cause(
                "that they give the layers' digests is not proved; `ferry import` checks each before it changes a tag",
            )
            .hint("to prove it now, give --base the folders whose volumes have the bases, and have room in TMPDIR");
        (patches.proven < patches.layers).then_some(finding)
    };
    Some((patches, Vec::from_iter(finding)))
}
