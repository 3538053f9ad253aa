//! A ClusterExtension becomes an Extension.

use ferry_olm::range::UserRange;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::json;

use super::catalogs::Known;
use super::object::{Kind, NAME_LABEL, Object};
use crate::api::{ExtensionSpec, Force};

const SELECTOR: &str = "/spec/source/catalog/selector";

pub fn convert(extension: &mut Object, catalogs: &[Known]) -> ExtensionSpec {
    extension.one_of("/spec/source/sourceType", &["Catalog"]);
    extension.one_of("/spec/config/configType", &["Inline"]);
    let mut spec = ExtensionSpec {
        package: Some(extension.require("/spec/source/catalog/packageName")),
        namespace: extension.require("/spec/namespace"),
        version: extension.text("/spec/source/catalog/version"),
        channels: extension.texts("/spec/source/catalog/channels"),
        catalogs: selected(extension, catalogs),
        service_account: extension.text("/spec/serviceAccount/name"),
        watch_namespaces: Vec::from_iter(extension.text("/spec/config/inline/watchNamespace")),
        config: extension.config("/spec/config/inline/deploymentConfig"),
        ..ExtensionSpec::default()
    };
    spec.watch_namespaces.iter().for_each(|namespace| extension.check_name(namespace, false));
    if let Some(Err(error)) = spec.version.as_ref().map(|version| version.parse::<UserRange>()) {
        extension.fault(format!("in `spec.source.catalog.version`: {error}"));
    }
    if spec.channels.is_empty() {
        extension.note("it names no channel: OLM follows all, and ferry the default one unless you list `channels`");
    }
    let edges = extension.one_of("/spec/source/catalog/upgradeConstraintPolicy", &["CatalogProvided", "SelfCertified"]);
    let safety = extension.one_of("/spec/install/preflight/crdUpgradeSafety/enforcement", &["Strict", "None"]);
    spec.force.extend((edges == Some("SelfCertified")).then_some(Force::UpgradeGraph));
    spec.force.extend((safety == Some("None")).then_some(Force::CrdSafety));
    let deadline = extension.number("/spec/progressDeadlineMinutes").filter(|minutes| *minutes > 0);
    spec.updates.timeout = deadline.map(|minutes| format!("{minutes}m"));
    spec
}

/// The Catalogs that the selector picks. Empty, which means all, only if it picks all.
fn selected(extension: &mut Object, catalogs: &[Known]) -> Vec<String> {
    let mut part = |key| extension.take(&format!("{SELECTOR}/{key}"));
    let given = json!({"matchLabels": part("matchLabels"), "matchExpressions": part("matchExpressions")});
    let parsed = serde_json::from_value::<LabelSelector>(given.clone()).map_err(|error| error.to_string());
    let selector = match parsed.and_then(|selector| Selector::try_from(selector).map_err(|error| error.to_string())) {
        Ok(selector) if selector.selects_all() => return Vec::new(),
        Ok(selector) => selector,
        Err(error) => {
            extension.fault(format!("`spec.source.catalog.selector` is not valid: {error}"));
            return Vec::new();
        }
    };
    let offered = || catalogs.iter().filter(|known| known.kind == Kind::ClusterCatalog);
    let matching = offered().filter(|known| selector.matches(&known.labels));
    let mut names: Vec<_> = matching.filter_map(|known| known.converted.clone()).collect();

    // A selector that asks by name needs no ClusterCatalog to be understood.
    let expressions = given["matchExpressions"].as_array().into_iter().flatten();
    let listed = expressions.filter(|it| it["key"] == NAME_LABEL).filter_map(|it| it["values"].as_array()).flatten();
    let asked = listed.chain([&given["matchLabels"][NAME_LABEL]]).filter_map(|name| name.as_str());
    let asked: Vec<_> = asked.filter(|name| selector.matches(&[(NAME_LABEL.into(), (*name).into())].into())).collect();
    for name in asked.iter().filter(|name| !offered().any(|known| known.name == **name)) {
        extension.note(format!("ClusterCatalog {name} is not converted here; it needs a Catalog `{name}`"));
        names.push((*name).to_owned());
    }
    if names.is_empty() {
        extension
            .fault("`spec.source.catalog.selector` matches no ClusterCatalog that converts; add those to the input");
    } else if asked.is_empty() {
        extension.note("`spec.source.catalog.selector` becomes the catalogs that it selects now");
    }
    names
}
