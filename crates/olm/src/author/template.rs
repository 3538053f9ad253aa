//! opm's basic and semver catalog templates.

use std::collections::{BTreeMap, BTreeSet};

use ferry_report::{Code, Finding, nearest, some_of};
use serde_json::{Value, json};

use super::Entry;
use crate::catalog::Bundle;
use crate::json::{entries, list, text};
use crate::yaml;

/// From the least stable to the most.
const TIERS: [&str; 3] = ["candidate", "fast", "stable"];
const SEMVER_KEYS: [&str; 7] = [
    "schema",
    "candidate",
    "fast",
    "stable",
    "generateMajorChannels",
    "generateMinorChannels",
    "defaultChannelTypePreference",
];

#[derive(Clone, Debug)]
pub enum Template {
    /// Blobs, of which the bundles give only their image.
    Basic(Vec<Value>),
    Semver {
        tiers: [Vec<String>; 3],
        major: bool,
        minor: bool,
        prefers_major: bool,
    },
}

fn invalid(message: impl Into<String>) -> Finding {
    Finding::error(Code::TemplateInvalid, message)
}

/// opm ignores the case of keys, and its own examples capitalise them.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    entries(object).find(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

fn only_keys(object: &Value, known: &[&str]) -> Result<(), Finding> {
    let Some((key, _)) = entries(object).find(|(key, _)| !known.iter().any(|name| name.eq_ignore_ascii_case(key)))
    else {
        return Ok(());
    };
    let hint = nearest(key, known.iter().copied())
        .map_or_else(|| format!("the keys are {}", some_of(known, 10)), |near| format!("did you mean `{near}`?"));
    Err(invalid(format!("`{key}` is not a key that belongs here")).hint(hint))
}

fn items<'a>(object: &'a Value, key: &str) -> Result<&'a [Value], Finding> {
    match field(object, key) {
        value @ (Value::Null | Value::Array(_)) if object.is_object() || object.is_null() => Ok(list(value)),
        _ => Err(invalid(format!("a list is expected under `{key}`"))),
    }
}

fn image_of(bundle: &Value, known: &[&str]) -> Result<String, Finding> {
    only_keys(bundle, known)?;
    field(bundle, "image").as_str().map(str::to_owned).ok_or_else(|| invalid("a bundle has no `image`"))
}

fn is_bundle(blob: &Value) -> bool {
    field(blob, "schema") == "olm.bundle"
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, Finding> {
        let documents = yaml::parse_all(text.as_bytes()).map_err(|error| invalid(error.to_string()))?;
        let schema = documents.first().map_or("", |first| crate::json::text(field(first, "schema")));
        let template = match (&documents[..], schema) {
            ([only], "olm.semver") => semver(only)?,
            ([only], "olm.template.basic") => {
                only_keys(only, &["schema", "entries"])?;
                Self::Basic(items(only, "entries")?.to_vec())
            }
            // The basic template's earlier form, a plain stream of blobs.
            (_, "olm.package" | "olm.channel" | "olm.bundle") => Self::Basic(documents),
            _ => return Err(invalid("it is not one document with the schema `olm.template.basic` or `olm.semver`")),
        };
        if let Self::Basic(blobs) = &template {
            blobs
                .iter()
                .filter(|blob| is_bundle(blob))
                .try_for_each(|blob| image_of(blob, &["schema", "image", "name"]).map(drop))?;
        }
        Ok(template)
    }

    /// The bundle images that [`Self::expand`] needs, as they are written.
    pub fn images(&self) -> BTreeSet<&str> {
        match self {
            Self::Basic(blobs) => {
                blobs.iter().filter(|blob| is_bundle(blob)).map(|blob| text(field(blob, "image"))).collect()
            }
            Self::Semver { tiers, .. } => tiers.iter().flatten().map(String::as_str).collect(),
        }
    }

    /// The catalog's blobs, given the entry for each of [`Self::images`].
    pub fn expand(&self, entries: &BTreeMap<String, Entry>) -> Result<Vec<Value>, Finding> {
        let entry =
            |image: &str| entries.get(image).ok_or_else(|| invalid(format!("the bundle `{image}` was not read")));
        let (tiers, major, minor, prefers_major) = match self {
            Self::Semver { tiers, major, minor, prefers_major } => (tiers, *major, *minor, *prefers_major),
            Self::Basic(blobs) => {
                let expand = |blob: &Value| {
                    Ok(if is_bundle(blob) { &entry(text(field(blob, "image")))?.blob } else { blob }.clone())
                };
                return blobs.iter().map(expand).collect();
            }
        };
        let all = self.images().into_iter().map(entry).collect::<Result<Vec<_>, _>>()?;
        let packages: BTreeSet<_> = all.iter().map(|entry| &entry.bundle.package).collect();
        let Some(package) = packages.first().filter(|_| packages.len() == 1) else {
            return Err(invalid(format!("a semver template holds one package, and this has {}", packages.len())));
        };
        let (mut channels, mut default) = (BTreeMap::<String, Vec<Value>>::new(), String::new());
        for (tier, images) in TIERS.iter().zip(tiers) {
            let bundles = images.iter().map(|image| Ok(&entry(image)?.bundle)).collect::<Result<_, Finding>>()?;
            for (bundle, edges) in link(bundles)? {
                let by_major = format!("{tier}-v{}", bundle.version.major);
                let by_minor = format!("{by_major}.{}", bundle.version.minor);
                default.clone_from(if prefers_major { &by_major } else { &by_minor });
                for name in [major.then_some(by_major), minor.then_some(by_minor)].into_iter().flatten() {
                    channels.entry(name).or_default().push(edges.clone());
                }
            }
        }
        let channel =
            |(name, entries)| json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries});
        let package = json!({"schema": "olm.package", "name": package, "defaultChannel": default});
        Ok([package]
            .into_iter()
            .chain(channels.into_iter().map(channel))
            .chain(all.iter().map(|entry| entry.blob.clone()))
            .collect())
    }
}

fn semver(template: &Value) -> Result<Template, Finding> {
    only_keys(template, &SEMVER_KEYS)?;
    let mut tiers: [Vec<String>; 3] = Default::default();
    for (images, name) in tiers.iter_mut().zip(TIERS) {
        only_keys(field(template, name), &["bundles"])?;
        *images = items(field(template, name), "bundles")?
            .iter()
            .map(|bundle| image_of(bundle, &["image"]))
            .collect::<Result<_, _>>()?;
    }
    let flag = |key| match field(template, key) {
        Value::Null => Ok(false),
        value => value.as_bool().ok_or_else(|| invalid(format!("`{key}` must be true or false"))),
    };
    let major = flag("generateMajorChannels")?;
    let minor = flag("generateMinorChannels")? || !major;
    let prefers_major = match field(template, "defaultChannelTypePreference") {
        Value::Null => !minor,
        preference if preference == "major" && major => true,
        preference if preference == "minor" && minor => false,
        preference => {
            return Err(invalid(format!(
                "`defaultChannelTypePreference` is {preference}, and no such channels are generated"
            )));
        }
    };
    Ok(Template::Semver { tiers, major, minor, prefers_major })
}

/// Channel entries, oldest first. The top patch of a minor version replaces that of the minor before, and skips all
/// else below it in the same major version.
fn link(mut bundles: Vec<&Bundle>) -> Result<Vec<(&Bundle, Value)>, Finding> {
    bundles.sort_by(|a, b| a.cmp_version(b));
    let same = |pair: &&[&Bundle]| {
        pair[0].version.cmp_precedence(&pair[1].version).is_eq() && pair[0].release == pair[1].release
    };
    if let Some(pair) = bundles.windows(2).find(same) {
        return Err(invalid(format!(
            "`{}` and `{}` have the same version, so they cannot be ordered",
            pair[0].name, pair[1].name
        )));
    }
    let mut linked = Vec::new();
    for major in bundles.chunk_by(|a, b| a.version.major == b.version.major) {
        let mut previous_top = None;
        for (at, bundle) in major.iter().enumerate() {
            let mut entry = crate::catalog::Entry { name: bundle.name.clone(), ..Default::default() };
            if major.get(at + 1).is_none_or(|next| next.version.minor != bundle.version.minor) {
                entry.replaces = previous_top.replace(bundle.name.clone());
                entry.skips = major[..at]
                    .iter()
                    .map(|b| b.name.clone())
                    .filter(|name| Some(name) != entry.replaces.as_ref())
                    .collect();
            }
            linked.push((*bundle, json!(entry)));
        }
    }
    Ok(linked)
}
