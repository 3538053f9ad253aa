//! All that decides a plan's content, apart from upstream and earlier transfers. The lock records it.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use ferry_archive::lock::Lock;
use ferry_oci::Platform;
use ferry_report::Failure;
use serde_json::{Value, json};

use crate::config::Config;

#[derive(Clone)]
pub struct Request {
    pub config: Config,
    /// Sorted; empty for all.
    pub platforms: Vec<Platform>,
    pub declared_only: bool,
    pub skip_missing: bool,
    pub keep_versions: Option<NonZeroUsize>,
    /// The packages that may move; empty for all content.
    pub only: BTreeSet<String>,
}

impl Request {
    pub fn to_json(&self) -> Value {
        let mut request = json!({
            "mirror": self.config,
            "platforms": self.platforms.iter().map(Platform::to_string).collect::<Vec<_>>(),
            "declaredOnly": self.declared_only,
            "skipMissing": self.skip_missing,
        });
        self.keep_versions.into_iter().for_each(|most| request["keepVersions"] = most.get().into());
        if !self.only.is_empty() {
            request["only"] = json!(self.only);
        }
        request
    }

    pub fn may_change(&self, package: &str) -> bool {
        self.only.is_empty() || self.only.contains(package)
    }

    /// It has an entry for each of the lock's catalogs, in their order, and no other.
    pub fn of(Lock { request, catalogs, .. }: &Lock) -> Result<Self, Failure> {
        let config = json!({"kind": "ImageSetConfiguration", "mirror": request["mirror"]});
        let (mut config, _) = Config::parse("the lock's request", &config.to_string())?;
        // An export leaves out the catalogs that were retired.
        config.operators.retain(|operator| catalogs.iter().any(|catalog| catalog.place() == operator.place()));
        let platforms = request["platforms"].as_array().into_iter().flatten();
        Ok(Self {
            config,
            platforms: platforms.filter_map(|platform| platform.as_str()?.parse().ok()).collect(),
            declared_only: request["declaredOnly"] == true,
            skip_missing: request["skipMissing"] == true,
            keep_versions: serde_json::from_value(request["keepVersions"].clone()).ok(),
            only: serde_json::from_value(request["only"].clone()).unwrap_or_default(),
        })
    }
}
