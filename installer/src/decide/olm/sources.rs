//! The Catalogs as an operator that subscribes looks them up: as CatalogSources and PackageManifests.

use std::collections::BTreeSet;

use ferry_olm::catalog::{Channel, Package};
use ferry_olm::json::text;
use serde_json::{Value, json};

use super::apis::{CATALOG_SOURCE, PACKAGE_MANIFEST};
use crate::decide::catalogs::{self, CatalogState, Catalogs};
use crate::decide::objects::operator_condition::name_of;
use crate::decide::view::View;

/// OLM makes a Service of a CatalogSource's name, so none of its own has a dot.
const PREFIX: &str = "ferry.";

pub fn name(catalog: &str) -> String {
    format!("{PREFIX}{catalog}")
}

/// Whether a real OLM could never answer a Subscription.
pub fn is_ferrys(subscription: &Value) -> bool {
    text(&subscription["spec"]["source"]).starts_with(PREFIX)
}

/// The Catalogs that may answer a Subscription, best first: the one that it names, else each that is `allowed`.
pub fn of<'a>(subscription: &Value, all: &'a Catalogs, allowed: &[String]) -> Vec<(&'a String, &'a CatalogState)> {
    let source = text(&subscription["spec"]["source"]);
    let named = catalogs::current(all, source.strip_prefix(PREFIX).unwrap_or(source));
    let mut allowed = catalogs::allowed(all, allowed);
    allowed.sort_by_key(|(name, _)| **name != named);
    allowed
}

/// A CatalogSource for each Catalog, and a PackageManifest for each package, from the first Catalog that has it.
pub fn objects(view: &View) -> Vec<Value> {
    let (spec, own) = (view.state.spec, &view.state.record.about.olm);
    let (catalogs, namespace) = (catalogs::allowed(&view.snapshot.catalogs, &spec.catalogs), &*spec.namespace);
    // ACM looks in all namespaces, and refuses to choose between two of one name.
    let of_others = view.snapshot.records.values().flat_map(|record| &record.about.olm.packages);
    let (mut objects, mut seen) = (Vec::new(), BTreeSet::from_iter(of_others.filter(|it| !own.packages.contains(it))));
    for (catalog, known) in catalogs {
        let Some(content) = &known.content else { continue };
        let mut source = CATALOG_SOURCE.object(namespace, &name(catalog));
        source["spec"] = json!({"sourceType": "grpc", "displayName": catalog, "publisher": "ferry", "priority": known.spec.priority});
        source["status"] = json!({"connectionState": {"lastObservedState": "READY"}});
        objects.push(source);
        let packages =
            content.catalog.packages.values().filter(|it| name_of(&it.name) == it.name && seen.insert(&it.name));
        let is_read = own.kinds.iter().any(|kind| kind == PACKAGE_MANIFEST.kind);
        objects.extend(packages.filter(|_| is_read).map(|package| manifest(package, catalog, namespace)));
    }
    objects
}

fn manifest(package: &Package, catalog: &str, namespace: &str) -> Value {
    let channel = |channel: &Channel| {
        let head = package.head(channel)?;
        let entries = package
            .bundles_in(channel)
            .into_iter()
            .rev()
            .map(|it| json!({"name": name_of(&it.name), "version": it.version}));
        let modes = head.summary.install_modes.iter().map(|mode| json!({"type": mode, "supported": true}));
        let about = json!({"version": head.version, "displayName": head.summary.display_name, "installModes": Vec::from_iter(modes)});
        Some(
            json!({"name": channel.name, "currentCSV": name_of(&head.name), "currentCSVDesc": about, "entries": Vec::from_iter(entries)}),
        )
    };
    let (source, mut manifest) = (name(catalog), PACKAGE_MANIFEST.object(namespace, &package.name));
    if source.len() <= 63 {
        manifest["metadata"]["labels"] = json!({"catalog": source, "catalog-namespace": namespace});
    }
    manifest["status"] = json!({
        "packageName": package.name, "defaultChannel": package.default_channel,
        "catalogSource": source, "catalogSourceNamespace": namespace, "catalogSourceDisplayName": catalog,
        "channels": Vec::from_iter(package.channels.values().filter_map(channel)),
    });
    manifest
}
