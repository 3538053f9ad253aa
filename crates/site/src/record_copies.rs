//! Harbor can withhold each manifest that is unsigned or unscanned, as records are. It still serves blobs and lists
//! tags. So there each record's manifest is stored as a blob too, and a tag names that blob.

use std::collections::BTreeSet;

use ferry_oci::{Descriptor, Digest, MAX_MANIFEST_BYTES, Manifest, build, carrier, media_type};
use ferry_registry::{Error, Repository, Result};
use serde_json::json;

const COPY: &str = "copy.";

/// `copy.TAG.HEX`.
fn copy_tag(tag: &str, digest: &Digest) -> String {
    format!("{COPY}{tag}.{}", digest.hex())
}

/// Stores a copy of the record under `tag`, unless `tags` show one.
pub async fn store(repository: &Repository, tags: &BTreeSet<String>, tag: &str, record: &Manifest) -> Result<()> {
    let tag = copy_tag(tag, &record.digest());
    if tags.contains(&tag) {
        return Ok(());
    }
    let copy = build::manifest(json!({
        "schemaVersion": 2,
        "mediaType": media_type::OCI_MANIFEST,
        "config": Descriptor::of(media_type::OCI_CONFIG, carrier::CONFIG),
        "layers": [Descriptor::new(media_type::OCI_LAYER, record.digest(), record.size())],
    }));
    futures::try_join!(repository.put_blob(carrier::CONFIG.into()), repository.put_blob(record.bytes().clone()))?;
    repository.put_manifest(&copy.map_err(|error| Error::refused(error.to_string()))?, Some(&tag)).await
}

/// The record under `tag`. A run that was stopped may have left the copy of one that it never stored, and a record
/// that is stored is withheld, not absent.
pub async fn read(repository: &Repository, tags: &BTreeSet<String>, tag: &str) -> Result<Option<Manifest>> {
    let start = format!("{COPY}{tag}.");
    let copies = tags.range(start.clone()..).map_while(|copy| copy.strip_prefix(&start));
    for digest in copies.filter_map(|hex| format!("sha256:{hex}").parse::<Digest>().ok()) {
        if repository.has_manifest(&digest).await? {
            let bytes = repository.read_blob(&digest, MAX_MANIFEST_BYTES).await?;
            return Manifest::parse(bytes).map(Some).map_err(|error| Error::refused(error.to_string()));
        }
    }
    Ok(None)
}
