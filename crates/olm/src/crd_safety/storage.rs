//! The one rule for a CRD's versions, conversion and storage: no step leaves an object stored in a version that cannot
//! be converted to each version served.
//!
//! An update, a rollback, a removal and a reinstall all go from a `live` CRD to a `next` one. They differ only in how
//! `next` is made.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ResourceCheck, by_age, storage_version, version};
use crate::json::{entries, list, slot, text, texts};

/// Whether a webhook converts between the CRD's versions. Without one, an object is only given another label.
pub fn converts(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

/// The versions in which objects may be stored.
pub fn stored(crd: &Value) -> BTreeSet<&str> {
    storage_version(crd).into_iter().chain(texts(&crd["status"]["storedVersions"])).collect()
}

/// The versions that can be read, the storage version first.
pub fn served(crd: &Value) -> Vec<&str> {
    let mut served = Vec::from_iter(all(crd).iter().filter(|it| it["served"] == true));
    served.sort_by_key(|it| it["storage"] != true);
    served.into_iter().map(|it| text(&it["name"])).collect()
}

/// The versions of `live` that `next` does not list.
pub fn dropped<'a>(live: &'a Value, next: &Value) -> Vec<&'a str> {
    names(live).filter(|name| entry(next, name).is_none()).collect()
}

/// The item of `spec.versions` that has this name.
pub fn entry<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    all(crd).iter().find(|it| it["name"] == name)
}

fn all(crd: &Value) -> &[Value] {
    list(&crd["spec"]["versions"])
}

fn names(crd: &Value) -> impl Iterator<Item = &str> {
    all(crd).iter().map(|it| text(&it["name"]))
}

/// The version that all objects have to be stored in before `live` becomes `next`, unless they can stay as they are.
///
/// It is one that both have. Failing that, it is the one that `next` stores, which no webhook of `live` knows.
pub fn migration<'a>(live: &'a Value, next: &'a Value) -> Option<&'a str> {
    let (stored, loses_converter) = (stored(live), converts(live) && !converts(next));
    if !loses_converter && stored.iter().all(|name| entry(next, name).is_some()) {
        return None;
    }
    let first = if loses_converter { [next, live] } else { [live, next] };
    let mut candidates = first.into_iter().filter_map(storage_version).chain(names(next));
    let shared = candidates.find(|name| entry(live, name).is_some() && entry(next, name).is_some());
    shared.or(storage_version(next)).filter(|into| stored != BTreeSet::from([*into]))
}

/// The `spec.versions` of `live` while its objects are written again in the version `into`.
pub fn while_migrating(live: &Value, next: &Value, into: &str) -> Vec<Value> {
    // With no webhook, an object goes straight under the schema that it was checked against.
    let mut target = entry(live, into).filter(|_| converts(live)).or(entry(next, into)).cloned().unwrap_or_default();
    *slot(&mut target, &["served"]) = true.into();
    let others = all(live).iter().filter(|it| it["name"] != into).cloned();
    storing(others.chain([target]), into)
}

/// The `spec.versions` of `next`, with those that the API server would not let go before the migration.
pub fn before_migrating(live: &Value, next: &Value) -> Vec<Value> {
    let unserved = dropped(live, next).into_iter().filter_map(|name| entry(live, name)).map(|it| {
        let mut it = it.clone();
        *slot(&mut it, &["served"]) = false.into();
        it
    });
    storing(all(next).iter().cloned().chain(unserved), storage_version(next).unwrap_or_default())
}

fn storing(versions: impl Iterator<Item = Value>, storage: &str) -> Vec<Value> {
    let mark = |mut it: Value| {
        *slot(&mut it, &["storage"]) = (it["name"] == storage).into();
        it
    };
    versions.map(mark).collect()
}

/// `live` as it stays when its converter goes: only the version `kept` is served, and objects are stored in it.
pub fn without_converter(live: &Value, kept: &str) -> Value {
    let mut versions = storing(all(live).iter().cloned(), kept);
    for it in &mut versions {
        *slot(it, &["served"]) = it["storage"].clone();
    }
    let mut next = live.clone();
    *slot(&mut next, &["spec", "versions"]) = versions.into();
    *slot(&mut next, &["spec", "conversion"]) = json!({"strategy": "None"});
    next
}

/// The `spec.versions` of `next` with the storage version of `live`, if that is newer and `next` converts to it. An
/// older version may not hold all values, and only a converter that runs could tell.
pub fn keeping_newer_storage(live: &Value, next: &Value) -> Option<Vec<Value>> {
    let (now, wanted) = (storage_version(live)?, storage_version(next)?);
    (converts(next) && served(next).contains(&now) && by_age(now, wanted).is_gt())
        .then(|| storing(all(next).iter().cloned(), now))
}

/// The version that each later write converts a resource to, if that changes and the converter of `live` knows it.
pub fn new_storage<'a>(live: &'a Value, next: &'a Value) -> Option<&'a str> {
    storage_version(next)
        .filter(|name| converts(live) && storage_version(live) != Some(name) && entry(live, name).is_some())
}

/// The `spec.versions` for a return to the operator that ships `older`. Fields that either knows are kept.
pub fn for_rollback(live: &Value, older: &Value) -> Vec<Value> {
    let widened = |mut it: Value, other: Option<&Value>| {
        widen(slot(&mut it, &["schema", "openAPIV3Schema"]), other.unwrap_or(&Value::Null));
        it
    };
    let needs_no_converter = !converts(live) && !converts(older);
    if needs_no_converter && served(older).iter().all(|name| served(live).contains(name)) {
        let written = storage_version(older).and_then(|name| version(older, name));
        let kept = |it: &Value| {
            let it = widened(it.clone(), version(older, text(&it["name"])));
            let stores = it["storage"] == true;
            widened(it, written.filter(|_| stores))
        };
        return all(live).iter().map(kept).collect();
    }
    // The older converter knows no other versions, and with none the newer versions cannot be served.
    let restored = |own: &Value| {
        let name = text(&own["name"]);
        let mut it = entry(live, name).unwrap_or(own).clone();
        for key in ["served", "storage"] {
            *slot(&mut it, &[key]) = own[key].clone();
        }
        widened(it, version(older, name))
    };
    all(older).iter().map(restored).collect()
}

/// Adds the fields that only `other` has, unless `schema` keeps them anyway.
fn widen(schema: &mut Value, other: &Value) {
    if !schema.is_object() || schema["type"] != other["type"] {
        return;
    }
    let keeps_any = schema["x-kubernetes-preserve-unknown-fields"] == true || !schema["additionalProperties"].is_null();
    for (name, field) in entries(&other["properties"]) {
        match schema.get_mut("properties").and_then(|known| known.get_mut(name)) {
            Some(known) => widen(known, field),
            None if keeps_any => {}
            None => *slot(schema, &["properties", name]) = field.clone(),
        }
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(key) {
            widen(inner, &other[key]);
        }
    }
}

/// Judges the resources that are read in one version of `live` by one schema of `next`.
pub struct Reading<'a> {
    /// The version whose schema they meet.
    pub target: &'a str,
    pub check: ResourceCheck<'a>,
    /// What reading them in `target` does to them today, which is no news.
    today: Option<ResourceCheck<'a>>,
}

impl Reading<'_> {
    pub fn faults(&self, resource: &Value) -> Vec<String> {
        let mut faults = self.check.faults(resource);
        if let Some(today) = self.today.as_ref().filter(|_| !faults.is_empty()) {
            let known = today.faults(resource);
            faults.retain(|fault| !known.contains(fault));
        }
        faults
    }
}

/// Each way in which the resources of `live` meet another schema under `next`.
pub fn readings<'a>(live: &'a Value, next: &'a Value) -> Vec<Reading<'a>> {
    let (readable, into) = (served(live), migration(live, next));
    let used = BTreeSet::from_iter(served(next).into_iter().chain(storage_version(next)).chain(into));
    let loses_converter = converts(live) && !converts(next);
    let sources = match into {
        Some(into) if converts(live) => BTreeSet::from([into]),
        _ => stored(live),
    };
    let mut pairs = BTreeSet::new();
    for &target in &used {
        if !loses_converter {
            pairs.insert((target, target));
        }
        if !converts(next) || !converts(live) && into == Some(target) {
            pairs.extend(sources.iter().map(|source| (*source, target)));
        }
    }
    let reading = |(source, target): (&'a str, &'a str)| {
        let between = |new: &'a Value| {
            let check = ResourceCheck::between(source, version(live, source)?, version(new, target)?)?;
            Some(if source == target { check } else { check.across_versions() })
        };
        // What is only read amiss today is lost for good once it is stored in that version.
        let becomes_stored =
            into == Some(target) || storage_version(next) == Some(target) && storage_version(live) != Some(target);
        let is_known = !converts(live) && readable.contains(&target) && !becomes_stored;
        Some(Reading { target, check: between(next)?, today: is_known.then(|| between(live)).flatten() })
    };
    pairs.into_iter().filter(|(source, _)| readable.contains(source)).filter_map(reading).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `v1:name *v2:who` has two versions with one field each, and stores v2. A `!` at the end adds a webhook.
    fn crd(notation: &str, stored: &[&str]) -> Value {
        let version = |word: &str| {
            let (name, fields) = word.trim_start_matches('*').split_once(':').unwrap();
            let fields = Value::from_iter(fields.split(',').map(|field| (field, json!({"type": "string"}))));
            let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
            json!({"name": name, "served": true, "storage": word.starts_with('*'), "schema": {"openAPIV3Schema": schema}})
        };
        let versions = Vec::from_iter(notation.trim_end_matches('!').split(' ').map(version));
        let strategy = if notation.ends_with('!') { "Webhook" } else { "None" };
        json!({"spec": {"versions": versions, "conversion": {"strategy": strategy}}, "status": {"storedVersions": stored}})
    }

    #[test]
    fn objects_move_to_a_version_that_both_sides_know_before_their_own_or_their_converter_goes() {
        for (live, stored, next, into) in [
            ("*v1:name", &["v1"][..], "v1:name *v2:who!", None),
            ("v1:name *v2:who!", &["v1", "v2"], "v1:name v2:who *v3:whom!", None),
            ("v1:name *v2:who!", &["v1", "v2"], "v2:who *v3:whom!", Some("v2")),
            ("v1:name *v2:who!", &["v1", "v2"], "*v2:who", Some("v2")),
            ("v1:name *v2:who!", &["v2"], "*v2:who", None),
            ("v1:name *v2:who!", &["v2"], "*v1:name", Some("v1")),
            ("v1:name *v2:who!", &["v1", "v2"], "v1:name *v2:who", Some("v2")),
            ("v1:name *v2:name", &["v1", "v2"], "*v2:name", Some("v2")),
            ("*v1:name", &["v1"], "*v2:name", Some("v2")),
        ] {
            assert_eq!(migration(&crd(live, stored), &crd(next, &[])), into, "{live} to {next}");
        }
    }

    #[test]
    fn a_version_that_nothing_converts_to_must_hold_each_value() {
        let loses = |live: &str, next: &str| {
            let (live, next) = (crd(live, &[]), crd(next, &[]));
            readings(&live, &next).iter().any(|reading| {
                let field = if reading.check.version == "v1" { "name" } else { "who" };
                !reading.faults(&json!({"spec": {field: "Ada"}})).is_empty()
            })
        };
        assert!(!loses("*v1:name", "v1:name *v2:who!"));
        assert!(!loses("v1:name *v2:who!", "*v1:name"));
        assert!(!loses("v1:name *v2:who!", "*v2:who"));
        assert!(!loses("*v1:name", "*v2:name,age"));
        assert!(!loses("*v1:name v2:who", "*v1:name,age v2:who,age"), "it is read amiss today too");
        assert!(loses("*v1:name v2:who", "v1:name *v2:who"));
        assert!(loses("*v1:name", "*v2:who"));
        assert!(loses("*v1:name", "*v1:name v2:who"));
        assert!(loses("*v1:name", "v2:who *v3:whom!"));
        assert!(loses("v1:name *v2:who!", "v1:name *v2:who"));
    }

    #[test]
    fn storage_stays_in_a_newer_version_that_can_be_converted() {
        let kept = |live, next| keeping_newer_storage(&crd(live, &[]), &crd(next, &[]));
        assert_eq!(kept("*v2:who", "*v1:name v2:who!").unwrap(), all(&crd("v1:name *v2:who", &[])));
        assert_eq!(kept("*v1:name", "v1:name *v2:who!"), None);
        assert_eq!(kept("v1:name *v2:who!", "*v1:name"), None);
    }

    #[test]
    fn a_rollback_serves_what_the_older_operator_uses_and_forgets_no_field() {
        for (live, older, expected) in [
            ("*v1:added", "*v1:removed", "*v1:added,removed"),
            ("v1:name *v2:who", "*v1:name", "v1:name *v2:name,who"),
            ("v1:name,age *v2:who!", "*v1:name", "*v1:name,age"),
            ("*v2:who,age", "v1:name *v2:who!", "v1:name *v2:who,age"),
            ("*v2:who", "*v1:name", "*v1:name"),
        ] {
            assert_eq!(for_rollback(&crd(live, &[]), &crd(older, &[])), all(&crd(expected, &[])), "{live} to {older}");
        }
    }
}
