//! Made-up catalogs, as a publisher would hold them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::bundle::LABEL;
use crate::{Bundle, Image, Registry};

/// A file-based catalog of made-up operators. The same calls give the same digests.
///
/// ```ignore
/// let upstream = Catalog::new()
///     .versions("db", &["1.0.0", "1.1.0"])
///     .bundle(Bundle::new("shop", "2.0.0").requires_package("db", ">=1.0.0"))
///     .publish(&registry, "catalogs/test:v1");
/// fs::write("imageset.yaml", upstream.imageset(&["shop"]))?;
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Catalog {
    bundles: Vec<Bundle>,
    default_channels: BTreeMap<String, String>,
    other_blobs: Vec<Value>,
}

/// A catalog with all its images.
#[derive(Clone, Debug, Default)]
pub struct Upstream {
    /// The catalog image, as `HOST/REPOSITORY:TAG`.
    pub catalog: String,
    /// The catalog's content.
    pub blobs: Vec<Value>,
    /// Each bundle's image by bundle name, as `HOST/bundles/PACKAGE@DIGEST`.
    pub bundles: BTreeMap<String, String>,
    /// The image that each bundle runs by bundle name; made-up ones are `HOST/operators/PACKAGE@DIGEST`.
    pub operators: BTreeMap<String, String>,
    /// The catalog, the bundles and the made-up operator images, by reference.
    pub images: BTreeMap<String, Image>,
}

impl Catalog {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn bundle(mut self, bundle: Bundle) -> Self {
        self.bundles.push(bundle);
        self
    }

    /// Plain bundles of a package, each replacing the one before.
    pub fn versions(self, package: &str, versions: &[&str]) -> Self {
        versions.iter().fold(self, |catalog, version| catalog.bundle(Bundle::new(package, version)))
    }

    /// Without this, it is the first channel of the package's first bundle.
    pub fn default_channel(mut self, package: &str, channel: &str) -> Self {
        self.default_channels.insert(package.into(), channel.into());
        self
    }

    /// Any other blob, such as `olm.deprecations`.
    pub fn blob(mut self, blob: Value) -> Self {
        self.other_blobs.push(blob);
        self
    }

    /// Builds it and pushes it as `name`, which is `REPOSITORY:TAG`.
    pub fn publish(&self, registry: &Registry, name: &str) -> Upstream {
        let upstream = self.build(registry.host(), name);
        upstream.push(registry);
        upstream
    }

    /// Builds it in memory, with references to `host`.
    pub fn build(&self, host: &str, name: &str) -> Upstream {
        let mut upstream = Upstream { catalog: format!("{host}/{name}"), ..Upstream::default() };
        upstream.blobs = self.packages_and_channels();
        self.bundles.iter().for_each(|bundle| upstream.add_bundle(host, bundle.clone()));
        upstream.blobs.extend(self.other_blobs.iter().cloned());
        let mut files = BTreeMap::<String, String>::new();
        for blob in &upstream.blobs {
            let package = blob["package"].as_str().or(blob["name"].as_str()).unwrap_or("other");
            *files.entry(format!("configs/{package}/catalog.json")).or_default() += &format!("{blob}\n");
        }
        let image = Image::with_files(files, [(format!("{LABEL}.index.configs.v1"), "/configs")]);
        upstream.images.insert(upstream.catalog.clone(), image);
        upstream
    }

    fn packages_and_channels(&self) -> Vec<Value> {
        let mut defaults = self.default_channels.clone();
        let mut channels = BTreeMap::<(&str, &str), Vec<Value>>::new();
        for bundle in &self.bundles {
            for channel in &bundle.channels {
                defaults.entry(bundle.package.clone()).or_insert_with(|| channel.clone());
                let entries = channels.entry((&bundle.package, channel)).or_default();
                let mut entry = bundle.entry.as_object().unwrap().clone();
                entry.entry("replaces").or_insert_with(|| json!(entries.last().map(|last| &last["name"])));
                entry.retain(|_, value| !value.is_null());
                entries.push(entry.into());
            }
        }
        let packages = defaults
            .iter()
            .map(|(package, channel)| json!({"schema": "olm.package", "name": package, "defaultChannel": channel}));
        let channels = channels.iter().map(|((package, name), entries)| {
            json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries})
        });
        packages.chain(channels).collect()
    }
}

impl Upstream {
    fn add_bundle(&mut self, host: &str, mut bundle: Bundle) {
        let (package, name) = (bundle.package.clone(), bundle.name());
        let mut add = |folder: &str, image: Image| {
            let reference = format!("{host}/{folder}/{package}@{}", image.digest());
            self.images.insert(reference.clone(), image);
            reference
        };
        let operator = bundle.operator_image().map_or_else(|| add("operators", Image::made_up(&name)), str::to_owned);
        bundle = bundle.runs(&operator);
        let image = add("bundles", Image::with_files(bundle.files(), bundle.labels()));
        let related: BTreeSet<&str> = bundle.declared_images().chain([image.as_str()]).collect();
        self.blobs.push(json!({
            "schema": "olm.bundle", "package": package, "name": name, "image": image, "properties": bundle.properties,
            "relatedImages": related.iter().map(|image| json!({"name": "", "image": image})).collect::<Value>(),
        }));
        self.operators.insert(name.clone(), operator);
        self.bundles.insert(name, image);
    }

    /// Pushes every image under its repository path, whatever host it was built for.
    pub fn push(&self, registry: &Registry) {
        for (reference, image) in &self.images {
            registry.push(reference.split_once('/').unwrap().1, image);
        }
    }

    /// An ImageSetConfiguration for the heads of these packages, or, with none, for every bundle of the catalog.
    pub fn imageset(&self, packages: &[&str]) -> String {
        let selection = match packages {
            [] => "      full: true\n".to_owned(),
            _ => {
                packages.iter().fold("      packages:\n".into(), |text, name| format!("{text}        - name: {name}\n"))
            }
        };
        let head = "apiVersion: mirror.openshift.io/v2alpha1\nkind: ImageSetConfiguration\nmirror:\n  operators:";
        format!("{head}\n    - catalog: {}\n{selection}", self.catalog)
    }
}
