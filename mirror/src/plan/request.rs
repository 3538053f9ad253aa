//! All that decides a plan's content, apart from upstream and earlier transfers. The lock records it.

use ferry_archive::lock::Lock;
use ferry_oci::Platform;
use ferry_report::Failure;
use serde_json::{Value, json};

use crate::config::Config;

pub struct Request {
    pub config: Config,
    /// Sorted; empty for all.
    pub platforms: Vec<Platform>,
    pub declared_only: bool,
    pub skip_missing: bool,
}

impl Request {
    pub fn to_json(&self) -> Value {
        json!({
            "mirror": self.config,
            "platforms": self.platforms.iter().map(Platform::to_string).collect::<Vec<_>>(),
            "declaredOnly": self.declared_only,
            "skipMissing": self.skip_missing,
        })
    }

    pub fn of(Lock { request, .. }: &Lock) -> Result<Self, Failure> {
        let config = json!({"kind": "ImageSetConfiguration", "mirror": request["mirror"]});
        let platforms = request["platforms"].as_array().into_iter().flatten();
        Ok(Self {
            config: Config::parse("the lock's request", &config.to_string())?.0,
            platforms: platforms.filter_map(|platform| platform.as_str()?.parse().ok()).collect(),
            declared_only: request["declaredOnly"] == true,
            skip_missing: request["skipMissing"] == true,
        })
    }
}
