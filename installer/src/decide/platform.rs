//! What the cluster gives its operators, and what they hold against its next minor update.
use ferry_olm::facts::Release;
use ferry_olm::facts::{MAX_OPENSHIFT_VERSION, limit_reached};
use ferry_olm::json::text;
use serde_json::{Value, json};

use super::objects::egress::Egress;
use super::objects::operator_condition;
use super::objects::owner::Owner;
use crate::api::{About, ExtensionSpec, Problem, Reason, Record, as_written, short_hash};

pub const OPENSHIFT: &str = "config.openshift.io/v1";

#[derive(Debug, Default, PartialEq)]
pub struct Platform {
    pub kube: Option<Release>,
    /// During an update, the version that it goes to.
    pub openshift: Option<Release>,
    pub egress: Egress,
    pub has_operator_conditions: bool,
}

impl Platform {
    /// Changes whenever [`Self::provide`] would add something else.
    pub fn fingerprint(&self) -> String {
        short_hash(&json!([self.egress, self.has_operator_conditions]))
    }

    /// Gives an operator the proxy settings, the trusted CA and its OperatorCondition.
    pub fn provide(&self, objects: &mut Vec<Value>, owner: Owner<'_>, spec: &ExtensionSpec, about: &About) {
        self.egress.provide(objects, owner, &spec.config.env);
        if let Some(csv) = about.csv.as_ref().filter(|_| self.has_operator_conditions) {
            operator_condition::provide(objects, owner.namespace, csv);
        }
    }
}

/// What speaks against an update of the cluster, or of the operator.
pub fn against(platform: &Platform, record: &Record) -> Vec<Problem> {
    let next = platform.kube.map(|kube| kube.minor.saturating_add(1));
    let ending = record.about.ending_apis.iter().filter(|api| Some(api.removed_in_minor.into()) == next);
    let ending = ending.map(|api| {
        let message = format!(
            "it uses {}, which Kubernetes 1.{} removes. Update the operator before the cluster.",
            api.api, api.removed_in_minor
        );
        Problem::new(Reason::RemovedAPI, message)
    });
    let limit = platform.openshift.and_then(|openshift| past_its_limit(record, openshift));
    limit.into_iter().chain(ending).chain(record.hold.clone()).collect()
}

/// Whether the minor release after `openshift` is beyond the installed version's `olm.maxOpenShiftVersion`.
pub fn past_its_limit(record: &Record, openshift: Release) -> Option<Problem> {
    let installed = record.installed.as_ref()?;
    // A catalog can correct what a published bundle says.
    let properties = installed.properties.iter().filter(|it| text(&it["type"]) == MAX_OPENSHIFT_VERSION);
    let of_catalog = Vec::from_iter(properties.map(|it| as_written(&it["value"])));
    let limits = if of_catalog.is_empty() { &record.about.max_open_shift_versions } else { &of_catalog };
    let limit = limit_reached(limits, openshift)?;
    let says = match limit.parse::<Release>() {
        Ok(max) => format!("supports OpenShift up to {}.{}", max.major, max.minor),
        Err(_) => format!("has the unreadable {MAX_OPENSHIFT_VERSION} `{limit}`"),
    };
    let message = format!(
        "{} {} {says}, so the cluster stays on {}.{}. Update or remove the operator first.",
        installed.package, installed.version, openshift.major, openshift.minor
    );
    Some(Problem::new(Reason::MaxOpenShiftVersion, message))
}

#[cfg(test)]
mod tests {
    use ferry_olm::bundle::Bundle;
    use serde_json::json;

    use super::*;
    use crate::api::{About, Revision};

    #[test]
    fn minor_versions_are_compared_as_numbers() {
        let blocks = |max: &str, openshift: &str| {
            let properties = vec![json!({"type": MAX_OPENSHIFT_VERSION, "value": max})];
            let record =
                Record { installed: Some(Revision { properties, ..Revision::default() }), ..Record::default() };
            past_its_limit(&record, openshift.parse().unwrap()).is_some()
        };
        assert!(blocks("4.9", "4.9.22") && blocks("4.9", "4.10.0") && blocks("\"v4.9.0\"", "4.9.0-rc.1"));
        assert!(!blocks("4.10", "4.9.22") && !blocks("4.23", "4.22.0"));
        assert!(blocks("4.23", "5.0.1") && blocks("soon", "4.9.0"));
    }

    #[test]
    fn only_the_next_minor_s_removals_count() {
        let native = json!({"group": "flowcontrol.apiserver.k8s.io", "version": "v1beta3", "kind": "FlowSchema"});
        let bundle = ferry_testkit::Bundle::new("old", "1.0.0").runs("a.invalid/b:1");
        let files = bundle.edit_csv(|csv| csv["spec"]["nativeAPIs"] = json!([native])).files();
        let bundle = Bundle::from_files(files.iter().map(|(path, text)| (path.as_str(), text.as_bytes()))).unwrap();
        let record = Record { about: About::of(&bundle), ..Record::default() };
        let count = |kube: &str| against(&Platform { kube: kube.parse().ok(), ..Platform::default() }, &record).len();
        assert_eq!(["1.30.9", "v1.31.2", "1.32.0"].map(count), [0, 1, 0]);
    }
}
