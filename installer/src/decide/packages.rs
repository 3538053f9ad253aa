//! The Package object that shows one package of a Catalog.

use ferry_olm::catalog::{self, Bundle, Channel};
use ferry_olm::json::{entries, list, text};
use serde_json::{Value, json};

use crate::api::{
    API_VERSION, PackageChannel, PackageSpec, PackageVersion, Problem, Reason, conditions, cut, short_hash,
};

const CATALOG_LABEL: &str = "ferry.airgap/catalog";
const PACKAGE_LABEL: &str = "ferry.airgap/package";

/// A third of what etcd takes by default.
const MAX_BYTES: usize = 512 << 10;
const MAX_DESCRIPTION: usize = 16 << 10;
const MAX_TEXT: usize = 1024;
const MAX_LABEL: usize = 63;

pub fn object(name: &str, catalog: &catalog::Catalog, package: &catalog::Package) -> Value {
    let (catalog_label, package_label) = (label_value(name), label_value(&package.name));
    let metadata = json!({
        "name": format!("{}.{catalog_label}", package_label.replace('.', "-")),
        "labels": {CATALOG_LABEL: catalog_label, PACKAGE_LABEL: package_label},
    });
    let faults = catalog.faults.iter().filter(|fault| fault.package.as_ref() == Some(&package.name));
    let problems = conditions::bounded(faults.map(|fault| Problem::new(Reason::CatalogFault, fault.to_string())));
    let spec = fit(PackageSpec { catalog: name.to_owned(), problems, ..describe(package) });
    json!({"apiVersion": API_VERSION, "kind": "Package", "metadata": metadata, "spec": spec})
}

/// `name`, or a stand-in if it cannot be both a label's value and a part of an object's name.
fn label_value(name: &str) -> String {
    let is_plain = |letter: &char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_part = |part: &str| {
        !part.is_empty() && part.trim_matches('-') == part && part.chars().all(|it| is_plain(&it) || it == '-')
    };
    if name.len() <= MAX_LABEL && name.split('.').all(is_part) {
        return name.to_owned();
    }
    String::from_iter(name.chars().filter(is_plain).take(MAX_LABEL / 2)) + &short_hash(&json!(name))
}

fn describe(package: &catalog::Package) -> PackageSpec {
    let head = package.channels.get(&package.default_channel).and_then(|channel| package.head(channel));
    let mut spec = PackageSpec {
        package: package.name.clone(),
        default_channel: cut(&package.default_channel, MAX_TEXT),
        deprecated: notice(package.deprecations.package.as_ref()),
        channels: package.channels_by_preference().map(|it| channel(package, it)).collect(),
        ..head.map(|head| describe_head(head)).unwrap_or_default()
    };
    if spec.description.is_empty() {
        let blob = package.raw.read().ok().and_then(|blob| serde_json::from_str::<Value>(&blob).ok());
        spec.description = cut(text(&blob.unwrap_or_default()["description"]), MAX_DESCRIPTION);
    }
    spec
}

fn describe_head(head: &Bundle) -> PackageSpec {
    // It is missing where the catalog could not be kept on disk, which the Catalog reports.
    let (metadata, summary) = (head.metadata().unwrap_or_default(), &head.summary);
    let annotations = entries(&metadata["annotations"]);
    let annotations = annotations.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
    let link = |link: &Value| json!({"name": text(&link["name"]), "url": text(&link["url"])});
    PackageSpec {
        version: head.version.to_string(),
        display_name: cut(&summary.display_name, MAX_TEXT),
        description: cut(text(&metadata["description"]), MAX_DESCRIPTION),
        provider: cut(&summary.provider, MAX_TEXT),
        keywords: summary.keywords.clone(),
        links: list(&metadata["links"]).iter().map(link).collect(),
        annotations: annotations.filter(|(key, value)| key != "alm-examples" && value.len() <= MAX_TEXT).collect(),
        install_modes: summary.install_modes.clone(),
        min_kube_version: cut(&summary.min_kube_version, MAX_TEXT),
        provided_apis: head.provides.iter().map(|api| format!("{}.{}.{}", api.kind, api.version, api.group)).collect(),
        requires: head.requires.iter().map(ToString::to_string).collect(),
        ..PackageSpec::default()
    }
}

fn channel(package: &catalog::Package, channel: &Channel) -> PackageChannel {
    let version = |bundle: &Bundle| {
        let entry = channel.entry(&bundle.name).cloned().unwrap_or_default();
        PackageVersion {
            version: bundle.version.to_string(),
            bundle: entry.name,
            replaces: entry.replaces,
            skips: entry.skips,
            skip_range: entry.skip_range.map(|range| range.to_string()),
            deprecated: notice(package.deprecations.bundles.get(&bundle.name)),
        }
    };
    PackageChannel {
        name: channel.name.clone(),
        head: package.head(channel).map(|head| head.version.to_string()),
        deprecated: notice(package.deprecations.channels.get(&channel.name)),
        versions: package.bundles_in(channel).into_iter().rev().map(|bundle| version(bundle)).collect(),
    }
}

fn notice(message: Option<&String>) -> Option<String> {
    message.map(|message| cut(message, MAX_TEXT))
}

/// Shortens the longest lists until the whole fits. Old versions go first.
fn fit(mut spec: PackageSpec) -> PackageSpec {
    let mut most = 1 << 12;
    while most > 0 && json!(spec).to_string().len() > MAX_BYTES {
        most /= 2;
        spec.truncated = true;
        spec.channels.truncate(most);
        for channel in &mut spec.channels {
            channel.versions.truncate(most);
            channel.versions.iter_mut().for_each(|version| version.skips.truncate(most));
        }
        for list in [&mut spec.keywords, &mut spec.install_modes, &mut spec.provided_apis, &mut spec.requires] {
            list.truncate(most);
        }
        spec.links.truncate(most);
        spec.annotations = spec.annotations.into_iter().take(most).collect();
    }
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_package_keeps_its_newest_versions() {
        let version = |n: usize| PackageVersion {
            version: format!("{n}.0.0"),
            bundle: format!("huge.v{n}.0.0"),
            replaces: None,
            skips: (0..n).map(|older| format!("huge.v{older}.0.0")).collect(),
            skip_range: None,
            deprecated: None,
        };
        let versions = (0..500).rev().map(version).collect();
        let channels = vec![PackageChannel { name: "stable".into(), head: None, deprecated: None, versions }];
        let spec = fit(PackageSpec { channels, ..PackageSpec::default() });
        assert!(spec.truncated && json!(spec).to_string().len() <= MAX_BYTES);
        assert_eq!(spec.channels[0].versions[0].version, "499.0.0");
    }

    #[test]
    fn odd_names_get_distinct_stand_ins() {
        assert_eq!(label_value("redhat-index-v4.18"), "redhat-index-v4.18");
        let long = "a".repeat(200);
        let values = ["Etcd", "etcd/", "-", &long].map(label_value);
        assert!(values.iter().all(|value| *value == label_value(value)), "{values:?}");
        assert_eq!(std::collections::BTreeSet::from(values).len(), 4);
    }
}
