//! An `olm.bundle` blob.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{Object, compact};
use super::{Dependency, Gvk, Images, Raw, Summary, metadata};
use crate::facts::MAX_OPENSHIFT_VERSION;
use crate::range::{self, Version};

/// One version of a package, as its catalog describes it.
///
/// It serializes as a small `olm.bundle` blob with the name, package, image and [`Bundle::all_properties`], and
/// deserializes from any `olm.bundle` blob. That is what to store of an installed bundle: the resolver needs no more,
/// even once no catalog has it. Use JSON text or `serde_json::Value`.
#[derive(Debug, Clone)]
pub struct Bundle {
    pub package: String,
    /// Opaque: never read a version from it.
    pub name: String,
    pub version: Version,
    /// Numbers the rebuilds of one version.
    pub release: Option<String>,
    /// Empty only where the manifests are inlined.
    pub image: String,
    pub related_images: Vec<RelatedImage>,
    /// From `olm.gvk`.
    pub provides: Vec<Arc<Gvk>>,
    /// From `olm.package.required`, `olm.gvk.required`, `olm.label.required` and `olm.constraint`.
    pub requires: Vec<Dependency>,
    /// The properties other than `olm.package`, `olm.gvk`, `olm.csv.metadata` and `olm.bundle.object`.
    pub properties: Vec<Property>,
    pub summary: Arc<Summary>,
    /// The bundle's `ferry.images` blob. `None` in a catalog that ferry did not mirror.
    pub images: Option<Images>,
    /// Whether the config gave the package's `operands`, which are then among `images`.
    pub has_operands: bool,
    pub raw: Raw,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BundleId {
    pub package: String,
    pub name: String,
}

impl BundleId {
    pub fn of(bundle: &Bundle) -> Self {
        Self { package: bundle.package.clone(), name: bundle.name.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RelatedImage {
    /// Often empty.
    pub name: String,
    /// Empty in some old bundles.
    pub image: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Property {
    /// Its `type`.
    pub kind: String,
    /// Its `value`, as JSON text.
    pub value: String,
}

impl Bundle {
    /// A bundle that provides and requires nothing.
    pub fn new(package: impl Into<String>, name: impl Into<String>, version: Version) -> Self {
        Self {
            package: package.into(),
            name: name.into(),
            version,
            release: None,
            image: String::new(),
            related_images: Vec::new(),
            provides: Vec::new(),
            requires: Vec::new(),
            properties: Vec::new(),
            summary: Arc::default(),
            images: None,
            has_operands: false,
            raw: Raw::default(),
        }
    }

    /// Orders by version and then release, oldest first.
    pub fn cmp_version(&self, other: &Self) -> Ordering {
        range::compare((&self.version, self.release.as_deref()), (&other.version, other.release.as_deref()))
    }

    /// The bundle's own image, then its related images. Empty references are left out; repeats are not.
    pub fn declared_images(&self) -> impl Iterator<Item = &str> {
        let related = self.related_images.iter().map(|related| related.image.as_str());
        std::iter::once(self.image.as_str()).chain(related).filter(|image| !image.is_empty())
    }

    /// The values of the [`Bundle::properties`] of one type, as JSON text.
    pub fn property(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.properties.iter().filter(move |property| property.kind == kind).map(|property| property.value.as_str())
    }

    /// Whether an entry of the config's `bundles` means it: its name, or its version.
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.version.to_string() == name.trim_start_matches('v')
    }

    /// Whether its publisher has marked it `olm.deprecated`, which allows only upgrades away from it.
    pub fn is_forbidden(&self) -> bool {
        self.property("olm.deprecated").next().is_some()
    }

    /// `olm.maxOpenShiftVersion` as it is spelt, so that `4.10` is not `4.1`.
    pub fn max_openshift_versions(&self) -> impl Iterator<Item = &str> {
        self.property(MAX_OPENSHIFT_VERSION).map(|value| value.trim_matches('"'))
    }

    /// Every property as `{type, value}`, but for `olm.csv.metadata` and `olm.bundle.object`.
    pub fn all_properties(&self) -> Vec<Value> {
        let mut package = json!({"packageName": self.package, "version": self.version});
        if let Some(release) = &self.release {
            package["release"] = release.as_str().into();
        }
        let others = self.properties.iter().map(|Property { kind, value }| match kind.as_str() {
            MAX_OPENSHIFT_VERSION => (kind.as_str(), value.trim_matches('"').into()),
            _ => (kind.as_str(), serde_json::from_str(value).unwrap_or_default()),
        });
        let apis = self.provides.iter().map(|gvk| ("olm.gvk", json!(gvk)));
        let all = [("olm.package", package)].into_iter().chain(apis).chain(others);
        all.map(|(kind, value)| json!({"type": kind, "value": value})).collect()
    }

    /// Reads a blob. What is wrong with it but leaves it usable is added to `problems`.
    pub(super) fn parse(blob: &Object, shared: &Shared, problems: &mut Vec<String>) -> Result<Self, String> {
        let mut bundle = Self::new(blob.text("package")?, blob.text("name")?, Version::new(0, 0, 0));
        bundle.image = blob.text("image")?;
        for related in blob.objects("relatedImages")? {
            bundle.related_images.push(RelatedImage { name: related.text("name")?, image: related.text("image")? });
        }
        let (mut identities, mut has_manifests) = (Vec::new(), false);
        for property in blob.objects("properties")? {
            let kind = property.text("type")?;
            let value = property.get("value").map_or("null", RawValue::get);
            has_manifests |= kind == "olm.bundle.object";
            if kind == "olm.package" {
                identities.push(value);
            } else if let Err(reason) = bundle.add_property(&kind, value, shared) {
                problems.push(format!("property `{kind}`: {reason}"));
            }
        }
        let [identity] = identities[..] else {
            return Err(format!("it needs exactly one `olm.package` property, and has {}", identities.len()));
        };
        bundle.identify(&Object::parse(identity)?, problems)?;
        if bundle.image.is_empty() && !has_manifests {
            problems.push("it has no `image`".into());
        }
        bundle.related_images.shrink_to_fit();
        bundle.provides.shrink_to_fit();
        Ok(bundle)
    }

    fn add_property(&mut self, kind: &str, value: &str, shared: &Shared) -> Result<(), String> {
        let object = || Object::parse(value);
        match kind {
            "olm.gvk" => self.provides.push(share(&shared.apis, Gvk::parse(&object()?)?)),
            "olm.csv.metadata" => self.summary = share(&shared.summaries, Summary::parse(&object()?)?),
            "olm.bundle.object" => {
                // opm does not look into inlined manifests, so an odd one is no fault.
                let summary = |csv: String| Summary::parse(&Object::parse(&csv).ok()?.object("spec").ok()?).ok();
                if let Some(summary) = metadata::inlined_csv(&object()?)?.and_then(summary) {
                    self.summary = share(&shared.summaries, summary);
                }
            }
            _ => {
                let value = compact(value);
                self.requires.extend(match kind {
                    "olm.package.required" => Some(Dependency::package(&object()?)?),
                    "olm.gvk.required" => Some(Dependency::Api(Gvk::parse(&object()?)?)),
                    "olm.constraint" => Some(Dependency::constraint(&value)),
                    "olm.label.required" => Some(
                        object()
                            .and_then(|value| value.text("label"))
                            .map_or_else(Dependency::Invalid, Dependency::Label),
                    ),
                    _ => None,
                });
                self.properties.push(Property { kind: kind.into(), value });
            }
        }
        Ok(())
    }

    fn identify(&mut self, identity: &Object, problems: &mut Vec<String>) -> Result<(), String> {
        self.version = range::parse_version(&identity.text("version")?).map_err(|error| error.to_string())?;
        let package = identity.text("packageName")?;
        if package != self.package {
            problems.push(format!("its `olm.package` property names the package `{package}`, not `{}`", self.package));
        }
        self.release = Some(identity.text("release")?).filter(|release| !release.is_empty());
        let Some(release) = &self.release else { return Ok(()) };
        let name = format!("{}-v{}-{release}", self.package, self.version);
        if range::parse_release(release).is_none() {
            problems.push(format!("the release `{release}` must be up to 20 letters, digits, dots and hyphens"));
        } else if !self.version.build.is_empty() {
            problems.push("it has both a release and build metadata in its version; keep one".into());
        } else if self.name != name {
            problems.push(format!("it has a release, so its name must be `{name}`"));
        }
        Ok(())
    }

    /// Roughly the memory that the bundle takes.
    pub(super) fn weight(&self) -> usize {
        let images = self.related_images.iter().map(|related| related.name.len() + related.image.len());
        let properties = self.properties.iter().map(|property| property.kind.len() + 2 * property.value.len());
        // A shared value counts for the first bundle that has it, when only that one and `Shared` hold it.
        let Summary { display_name, provider, keywords, install_modes, min_kube_version } = &*self.summary;
        let summary = [display_name, provider, min_kube_version].into_iter().chain(keywords).chain(install_modes);
        let summary = summary.filter(|_| Arc::strong_count(&self.summary) <= 2).map(String::len);
        let apis = self.provides.iter().filter(|gvk| Arc::strong_count(gvk) <= 2);
        let apis = apis.map(|gvk| gvk.group.len() + gvk.version.len() + gvk.kind.len());
        let texts = images.chain(properties).chain(summary).chain(apis).chain([self.image.len()]);
        texts.map(|length| length + 64).sum::<usize>() + 8 * self.provides.len()
    }
}

/// `etcd 0.9.4`.
impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.package, self.version)?;
        self.release.iter().try_for_each(|release| write!(f, " release {release}"))
    }
}

impl Serialize for Bundle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { package, name, image, .. } = self;
        let properties = self.all_properties();
        json!({"schema": "olm.bundle", "package": package, "name": name, "image": image, "properties": properties})
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bundle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?.to_string();
        let bundle = Object::parse(&json).and_then(|blob| Self::parse(&blob, &Shared::default(), &mut Vec::new()));
        bundle.map_err(serde::de::Error::custom)
    }
}

/// Values that the versions of a package repeat, held once.
#[derive(Default)]
pub(super) struct Shared {
    apis: Mutex<HashSet<Arc<Gvk>>>,
    summaries: Mutex<HashSet<Arc<Summary>>>,
}

fn share<T: Eq + Hash>(known: &Mutex<HashSet<Arc<T>>>, value: T) -> Arc<T> {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        known.insert(value.clone());
        value
    })
}
