//! Helm charts: where they come from, the images that they render to, and the OCI artifact that each crosses as.
//!
//! ferry fetches charts itself. The `helm` program only renders them and packs folders.

mod added;
mod artifact;
mod helm;
mod images;
mod json_path;
mod missing_value;
mod package;
mod repository;
mod sources;
mod versions;

use ferry_report::{Code, Exit, Failure, Finding};

pub use self::artifact::{Artifact, package_layer};
pub use self::helm::{Helm, Rendering};
pub use self::images::{ChartImages, find_images};
pub use self::package::{MAX_PACKAGE_BYTES, Package};
pub use self::repository::Download;
pub use self::sources::{ChartSource, Wanted, locate, read_local, repository_web};

/// Whether a later run would fail in the same way, so that `--skip-missing` may leave the chart out.
pub fn is_lasting(failure: &Failure) -> bool {
    failure
        .findings
        .iter()
        .all(|finding| [Code::ChartMissing, Code::ChartInvalid, Code::ChartUnrendered].contains(&finding.code))
}

pub fn missing(message: impl Into<String>) -> Failure {
    Failure::new(Exit::Usage, Finding::error(Code::ChartMissing, message))
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Exit::Invalid, Finding::error(Code::ChartInvalid, message))
}

/// Reads the fields that `T` has of a file of Helm's. Unlike a tree, this keeps a large index small.
fn read_yaml<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = ferry_report::decode_text(bytes).map_err(|error| error.to_string())?;
    let most = text.len().saturating_mul(4).max(1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: most, max_nodes: most, max_total_scalar_bytes: most },
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| error.to_string())
}
