//! A chart's `.tgz`.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::Bytes;
use ferry_oci::build::LayerBuilder;
use ferry_olm::range::parse_lenient_version;
use ferry_report::{Failure, Size};
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::{invalid, read_yaml};

/// Packed or unpacked. Helm refuses a larger chart.
pub const MAX_PACKAGE_BYTES: u64 = 100 << 20;

#[derive(Clone)]
pub struct Package {
    pub bytes: Bytes,
    pub metadata: Metadata,
    /// The publisher's `.prov` file, which `helm install --verify` checks.
    pub provenance: Option<Bytes>,
}

/// The part of `Chart.yaml` that registries show. Helm reads all else from the package.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    app_version: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
}

impl Package {
    pub fn open(bytes: impl Into<Bytes>) -> Result<Self, Failure> {
        let bytes = bytes.into();
        let files = files(&bytes)?;
        let is_own = |path: &str| path.split_once('/').is_some_and(|(_, rest)| rest == "Chart.yaml");
        let (_, chart) = files.iter().find(|(path, _)| is_own(path)).ok_or_else(|| invalid("it has no Chart.yaml"))?;
        let metadata: Metadata =
            read_yaml(chart).map_err(|error| invalid(format!("its Chart.yaml is not valid: {error}")))?;
        parse_lenient_version(&metadata.version).map_err(|error| invalid(format!("in its Chart.yaml: {error}")))?;
        Ok(Self { bytes, metadata, provenance: None })
    }

    /// The same files with no times, owners or compression, so that equal folders give equal bytes.
    pub fn normalised(packed: &[u8]) -> Result<Self, Failure> {
        let files = files(packed)?;
        let pack = || {
            let mut layer = LayerBuilder::new(Vec::new());
            files.iter().try_for_each(|(path, content)| layer.file(path, 0o644, content))?;
            layer.finish()
        };
        let (_, bytes) = pack().map_err(|error| invalid(format!("it cannot be packed: {error}")))?;
        Self::open(bytes)
    }

    /// Some servers answer any path with a page, which is no signature.
    pub fn with_provenance(self, file: Option<Vec<u8>>) -> Self {
        let provenance = file.filter(|file| file.starts_with(b"-----BEGIN PGP SIGNED MESSAGE-----")).map(Bytes::from);
        Self { provenance, ..self }
    }

    /// Such a chart only lends templates to others, and cannot be rendered.
    pub fn is_library(&self) -> bool {
        self.metadata.kind.as_deref() == Some("library")
    }
}

/// The regular files of a package, by path. Nothing is written to disk.
pub fn files(packed: &[u8]) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(packed).take(MAX_PACKAGE_BYTES));
    let mut read = || -> io::Result<_> {
        let mut files = BTreeMap::new();
        for entry in archive.entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                files.insert(String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/"), content);
            }
        }
        Ok(files)
    };
    let files = read();
    if archive.into_inner().limit() == 0 {
        return Err(invalid(format!("it unpacks to more than the limit of {}", Size(MAX_PACKAGE_BYTES))));
    }
    files.map_err(|error| invalid(format!("it is not a chart's .tgz: {}", error.kind())))
}
