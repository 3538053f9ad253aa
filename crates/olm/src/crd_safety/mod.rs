//! Whether replacing a CRD could lose stored data, or make stored objects or their clients invalid.
//!
//! The checks are those of OLM v1, less its refusals of changes that only loosen or annotate a schema.

mod defaults;
mod formats;
mod keywords;
mod path;
mod pattern;
mod pruning;
mod resources;
mod rules;
mod schema;
pub mod storage;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::{Digest, Store};
use ferry_report::{Code, Finding};
use serde_json::Value;

use crate::bundle::{Bundle, CRD, Parser, flatten};
use crate::json::{self, list, text, texts};
use crate::render::crd_to_v1;
use crate::yaml;
pub use pruning::{as_stored, lost_values};
pub use resources::ResourceCheck;

/// A bundle's CRDs as an install would create them, as far as [`check`] looks.
pub fn of_bundle(bundle: &Bundle) -> Vec<Value> {
    bundle.crds().map(|crd| as_installed(bundle, crd.clone())).collect()
}

fn as_installed(bundle: &Bundle, crd: Value) -> Value {
    let mut crd = fresh(crd);
    let webhooks = bundle.csv.iter().flat_map(|csv| csv.webhooks());
    if webhooks.flat_map(|webhook| texts(&webhook["conversionCRDs"])).any(|name| name == json::name(&crd)) {
        *json::slot(&mut crd, &["spec", "conversion", "strategy"]) = "Webhook".into();
    }
    crd
}

/// A bundle whose CRDs wait as text, which takes a fraction of the memory.
pub struct Packed {
    /// Its CRDs have empty schemas.
    pub bundle: Bundle,
    /// Each CRD's spec, by its name.
    specs: BTreeMap<String, String>,
}

impl Packed {
    /// `None` if it cannot be read.
    pub fn read(store: &dyn Store, digest: &Digest) -> Option<Self> {
        const PACKED: &str = "packed";
        fn pack(object: &mut Value) -> Vec<Finding> {
            if object["kind"] == CRD {
                object[PACKED] = object["spec"].to_string().into();
                json::take(&mut object["spec"], "validation");
                for version in json::items_mut(object, "/spec/versions") {
                    *json::slot(version, &["schema"]) = serde_json::json!({"openAPIV3Schema": {"type": "object"}});
                }
            }
            Vec::new()
        }
        let mut bundle = Parser::shrinking(pack).read_image(store, digest).ok()?;
        let crds = bundle.objects.iter_mut().map(|object| &mut object.value).filter(|object| object["kind"] == CRD);
        let specs = crds.map(|crd| (json::name(crd).to_owned(), text(&json::take(crd, PACKED)).to_owned())).collect();
        Some(Self { bundle, specs })
    }

    /// A digest of each CRD's spec, by its name.
    pub fn digests(&self) -> BTreeMap<String, Digest> {
        self.specs.iter().map(|(name, spec)| (name.clone(), Digest::of(spec.as_bytes()))).collect()
    }

    fn crd(&self, name: &str) -> Option<Value> {
        let mut crd = self.bundle.crds().find(|crd| json::name(crd) == name)?.clone();
        crd["spec"] = serde_json::from_str(self.specs.get(name)?).ok()?;
        Some(as_installed(&self.bundle, crd))
    }

    /// [`check`] for each CRD that it shares with `new`. Only one pair is parsed at a time.
    ///
    /// `stored` has, by CRD, the versions that the steps before this one have stored, and gets its own.
    pub fn changes_to(&self, new: &Self, stored: &mut BTreeMap<String, BTreeSet<String>>) -> Vec<Finding> {
        let changed = self.specs.iter().filter(|(name, spec)| new.specs.get(*name).is_some_and(|it| it != *spec));
        let step = |(name, _): (&String, _)| {
            let (mut live, stored) = (self.crd(name)?, stored.entry(name.clone()).or_default());
            stored.extend(storage_version(&live).map(str::to_owned));
            stored.retain(|name| version(&live, name).is_some());
            *json::slot(&mut live, &["status", "storedVersions"]) = stored.iter().cloned().collect();
            Some(check(&live, &new.crd(name)?))
        };
        changed.filter_map(step).flatten().collect()
    }
}

/// The CRDs in a YAML or JSON file. Only those that were exported from a cluster keep their stored versions.
pub fn of_file(text: &str) -> Result<Vec<Value>, yaml::Error> {
    let crds = objects_of_file(text)?.into_iter().filter(|object| object["kind"] == CRD);
    Ok(crds.map(|crd| if crd["metadata"]["uid"].is_string() { crd_to_v1(crd) } else { fresh(crd) }).collect())
}

/// All objects in a YAML or JSON file, with lists taken apart.
pub fn objects_of_file(text: &str) -> Result<Vec<Value>, yaml::Error> {
    Ok(yaml::parse_all(text.as_bytes())?.into_iter().flat_map(flatten).collect())
}

fn fresh(mut crd: Value) -> Value {
    json::take(&mut crd, "status");
    crd_to_v1(crd)
}

/// One finding for each kind of unsafe change, with the fields concerned as its causes. Empty if the change is safe.
///
/// Both CRDs are `v1`. The stored versions are `old`'s storage version and its `status.storedVersions`.
/// The codes are `crd-scope`, `crd-stored-version`, `crd-schema` and `crd-served-versions`.
pub fn check(old: &Value, new: &Value) -> Vec<Finding> {
    let name = json::name(new);
    let mut findings = Vec::new();
    let (old_scope, new_scope) = (text(&old["spec"]["scope"]), text(&new["spec"]["scope"]));
    if old_scope != new_scope {
        let message = format!("the CRD `{name}` changes its scope from {old_scope} to {new_scope}");
        findings.push(
            Finding::error(Code::CrdScope, message)
                .hint("a scope cannot change; the CRD and its objects would have to be deleted"),
        );
    }
    for dropped in storage::stored(old).into_iter().filter(|stored| version(new, stored).is_none()) {
        let message = format!("the CRD `{name}` drops version `{dropped}`, in which objects may be stored");
        findings.push(Finding::error(Code::CrdStoredVersion, message).hint(format!(
            "ferry's installer migrates them by itself. With OLM, first go to a release that has `{dropped}` but \
             stores another version, write every object again \
             (`kubectl get {name} -A -o json | kubectl replace -f -`), and take `{dropped}` out of the CRD's \
             `status.storedVersions` (`kubectl edit crd {name} --subresource status`)"
        )));
    }
    let in_both = versions(old).filter_map(|(name, old)| Some((name, old, version(new, name)?)));
    let changes =
        in_both.flat_map(|(name, old, new)| schema::compare(old, new).into_iter().map(move |c| format!("{name}: {c}")));
    let message = format!("the CRD `{name}` changes in ways that can break stored objects or their clients");
    let within = Finding { causes: changes.collect(), ..Finding::error(Code::CrdSchema, message) };

    let known = between_served(old);
    let changes = between_served(new).into_iter().filter(|change| !known.contains(change));
    let message = format!("the CRD `{name}` serves versions that disagree, with no webhook to convert between them");
    let between = Finding { causes: changes.collect(), ..Finding::error(Code::CrdServedVersions, message) };
    findings.extend([within, between].into_iter().filter(|finding| !finding.causes.is_empty()));
    findings
}

/// Each version's name and schema.
fn versions(crd: &Value) -> impl Iterator<Item = (&str, &Value)> {
    list(&crd["spec"]["versions"]).iter().map(|version| (text(&version["name"]), &version["schema"]["openAPIV3Schema"]))
}

fn version<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    versions(crd).find(|(other, _)| *other == name).map(|(_, schema)| schema)
}

fn storage_version(crd: &Value) -> Option<&str> {
    list(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true)?["name"].as_str()
}

/// Without a webhook, an object written in an older version is read unchanged in each newer one.
fn between_served(crd: &Value) -> Vec<String> {
    if storage::converts(crd) {
        return Vec::new();
    }
    let served = versions(crd).zip(list(&crd["spec"]["versions"])).filter(|(_, version)| version["served"] == true);
    let mut served: Vec<_> = served.map(|(version, _)| version).collect();
    served.sort_by(|a, b| by_age(a.0, b.0));
    let mut changes = Vec::new();
    for (at, (older, older_schema)) in served.iter().enumerate() {
        for (newer, newer_schema) in &served[at + 1..] {
            let narrowed = schema::compare(older_schema, newer_schema).into_iter().filter(|change| !change.is_removal);
            changes.extend(narrowed.map(|change| format!("{older} to {newer}: {change}")));
        }
    }
    changes
}

/// Kubernetes' order: alpha before beta before stable, and then by number.
fn by_age(a: &str, b: &str) -> Ordering {
    let rank = |name: &str| {
        let stage = ["alpha", "beta"].iter().position(|stage| name.contains(stage)).unwrap_or(2);
        (stage, name.split(char::is_alphabetic).filter_map(|number| number.parse().ok()).collect::<Vec<u64>>())
    };
    rank(a).cmp(&rank(b))
}
