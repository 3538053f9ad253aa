//! Where content lands below a destination's prefix, unless the config gives it a place of its own.

use ferry_oci::{Reference, repository_part};
use serde::{Deserialize, Serialize};

use super::Lock;

pub const FILES_HOST: &str = "files.invalid";

/// Whether a host only stands for what came from no registry: a layout, a chart or files. No resolver answers for it.
pub fn is_made_up(host: &str) -> bool {
    host.ends_with(".invalid")
}

/// Whether a path starts with the source's host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeepSourceHost(pub bool);

impl KeepSourceHost {
    pub fn is_off(&self) -> bool {
        !self.0
    }

    /// What stands for a host. A made-up one, as charts and layouts have, is never kept.
    pub fn folder(self, host: &str) -> String {
        if self.0 && !is_made_up(host) { repository_part(&host.replace(':', "-")) } else { String::new() }
    }

    pub fn path(self, image: &Reference) -> String {
        format!("{}/{}", self.folder(image.host()), image.repository()).trim_start_matches('/').to_owned()
    }
}

/// The default is oc-mirror's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleasePaths {
    pub releases: String,
    pub components: String,
    pub graph: String,
}

impl Default for ReleasePaths {
    fn default() -> Self {
        let [releases, components, graph] =
            ["release-images", "release", "graph-image"].map(|it| format!("openshift/{it}"));
        Self { releases, components, graph }
    }
}

impl ReleasePaths {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Lock {
    pub fn keep_source_host(&self) -> KeepSourceHost {
        KeepSourceHost(self.request["mirror"]["keepSourceHost"] == true)
    }

    pub fn release_paths(&self) -> ReleasePaths {
        ReleasePaths::deserialize(&self.request["mirror"]["platform"]["targetRepos"]).unwrap_or_default()
    }
}
