//! What an Extension's spec asks for.
use std::time::Duration;

use ferry_olm::range::{UserRange, Version, parse_lenient_version};
use serde_json::json;

use crate::api::{self, ExtensionSpec, Problem, Reason, Revision, UpdatePolicy, short_hash};

const TIMEOUT: Duration = Duration::from_secs(600);

/// A hash of the fields that choose a version. An admin who changes one has asked anew.
pub fn choice(spec: &ExtensionSpec) -> String {
    short_hash(&json!([spec.bundle, spec.version, spec.channels, spec.catalogs, spec.updates.approved, spec.force]))
}

/// The fields that change an operator's objects, rather than its version.
pub fn settings(spec: &ExtensionSpec) -> serde_json::Value {
    json!([spec.namespace, spec.watch_namespaces, spec.config, spec.service_account, spec.patches])
}

impl ExtensionSpec {
    /// A field that changes the [`choice`] if it is set to `version`.
    pub fn field_to_ask_anew(&self, version: &str) -> Option<&'static str> {
        let mut fields = [("version", &self.version), ("updates.approved", &self.updates.approved)];
        if self.updates.policy == UpdatePolicy::Manual {
            fields.reverse();
        }
        fields.into_iter().find(|(_, value)| value.as_deref() != Some(version)).map(|(field, _)| field)
    }
}

/// An approval holds for every build of its version, and for the steps below it.
pub fn approves(approved: &Version, version: &Version) -> bool {
    version.cmp_precedence(approved).is_le()
}

/// The one version that `spec.version` allows, if it names one.
pub fn exact_version(spec: &ExtensionSpec) -> Option<Version> {
    spec.version.as_deref()?.trim().trim_start_matches(['=', 'v', ' ']).parse().ok()
}

/// The range of `spec.version`, and with the Manual policy the version that is approved.
pub fn limits(spec: &ExtensionSpec) -> Result<(Option<UserRange>, Option<Version>), Problem> {
    let invalid = |field: &str, error| Problem::new(Reason::InvalidSpec, format!("spec.{field}: {error}"));
    let range = spec.version.as_deref().map(str::parse).transpose().map_err(|error| invalid("version", error))?;
    let approved = spec.updates.approved.as_deref().map(parse_lenient_version).transpose();
    let approved = approved.map_err(|error| invalid("updates.approved", error))?;
    // Naming one version is an approval of it.
    Ok((range, approved.max(exact_version(spec)).filter(|_| spec.updates.policy == UpdatePolicy::Manual)))
}

/// Empty stands for today's default channel.
pub fn followed_channels(spec: &ExtensionSpec, installed: Option<&Revision>) -> Vec<String> {
    match spec.channels.is_empty() {
        true => Vec::from_iter(installed.and_then(|installed| installed.default_channel.clone())),
        false => spec.channels.clone(),
    }
}

/// Why an installer that `requires_account` does nothing for this spec.
pub fn refusal(spec: &ExtensionSpec, requires_account: bool) -> Option<Problem> {
    let message = "this installer changes nothing for an Extension without spec.serviceAccount. Set it; \
                   `ferry-installer permissions` prints an account with the rights that it needs.";
    (requires_account && spec.service_account.is_none()).then(|| Problem::new(Reason::ServiceAccountRequired, message))
}

/// How long a version may take to become ready.
pub fn timeout(spec: &ExtensionSpec) -> Result<Duration, Problem> {
    api::duration("spec.updates.timeout", spec.updates.timeout.as_deref(), TIMEOUT)
}
