//! What an import reports. This is its `--json` output.

use std::{fmt, path::PathBuf};

use ferry_oci::{Digest, Reference};
use ferry_report::{Finding, Size, count};
use serde::Serialize;

use super::Origin;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    pub destination: String,
    /// Its number in `ferry history`.
    pub import: u32,
    pub content: Digest,
    #[serde(flatten)]
    pub origin: Origin,
    pub images: usize,
    pub catalogs: Vec<Reference>,
    pub blobs_uploaded: usize,
    pub bytes_uploaded: u64,
    pub blobs_present: usize,
    pub cluster_resources: PathBuf,
    pub warnings: Vec<Finding>,
    /// The commands that put the import to use.
    #[serde(skip)]
    pub next: Vec<String>,
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (images, catalogs) = (count(self.images, "image"), count(self.catalogs.len(), "catalog"));
        writeln!(f, "imported {images} and {catalogs} into {} (import {})", self.destination, self.import)?;
        let (blobs, bytes) = (count(self.blobs_uploaded, "blob"), Size(self.bytes_uploaded));
        writeln!(f, "uploaded {blobs} ({bytes}); the registry already had {}", self.blobs_present)?;
        self.catalogs.iter().try_for_each(|catalog| writeln!(f, "catalog {catalog}"))?;
        write!(f, "cluster resources are in {}", self.cluster_resources.display())
    }
}
