//! The images of a release, in memory.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use ferry_oci::build::{ImageBuilder, Layer, LayerBuilder, executable_layer};
use ferry_oci::{Manifest, MemoryStore, Platform, Reference};
use ferry_trust::{Format, SigningKey};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;

/// Each replaces the one before it, and has a folder in `bundles/`.
pub const VERSIONS: [&str; 3] = ["1.0.0", "1.1.0", "1.2.0"];
/// The registry that the bundle folders name.
const PLACEHOLDER_HOST: &str = "registry.example.com";
const BUNDLE_FILES: [&str; 3] =
    ["manifests/greeter.clusterserviceversion.yaml", "manifests/greeters.crd.yaml", ANNOTATIONS_FILE];
const ANNOTATIONS_FILE: &str = "metadata/annotations.yaml";

pub struct Release {
    pub store: Arc<MemoryStore>,
    /// Images and signatures by tag, with the catalog after all that it names.
    pub images: Vec<(Reference, Manifest)>,
    host: String,
    key: Option<SigningKey>,
}

#[derive(Deserialize)]
struct Annotations {
    annotations: BTreeMap<String, String>,
}

impl Release {
    pub fn build(host: &str, newest: &str, key: Option<SigningKey>) -> Result<Self> {
        let mut release = Self { store: Arc::default(), images: Vec::new(), host: host.to_owned(), key };
        let (operator, operand) = (release.program("greeter-operator")?, release.program("greeter")?);
        let (mut entries, mut catalog) = (Vec::<Value>::new(), Vec::new());
        for version in VERSIONS {
            // Versions share the large layer with the program, so a delta between them is small.
            let stamp = release.layer([("VERSION", version.to_owned())])?;
            release.add("greeter", version, operand.clone().layer(stamp.clone()))?;
            let operator = release.add("operator", version, operator.clone().layer(stamp))?;
            let bundle = release.add("bundle", version, release.bundle(version)?)?;
            let name = format!("greeter.v{version}");
            catalog.push(json!({
                "schema": "olm.bundle", "package": "greeter", "name": name, "image": bundle,
                "properties": [
                    {"type": "olm.package", "value": {"packageName": "greeter", "version": version}},
                    {"type": "olm.gvk", "value": {"group": "greeter.example.com", "kind": "Greeter", "version": "v1"}},
                ],
                "relatedImages": [{"name": "", "image": bundle}, {"name": "", "image": operator}],
            }));
            entries.push(match entries.last() {
                Some(previous) => json!({"name": name, "replaces": previous["name"]}),
                None => json!({"name": name}),
            });
            if version == newest {
                break;
            }
        }
        catalog.push(json!({"schema": "olm.package", "name": "greeter", "defaultChannel": "stable"}));
        catalog.push(json!({"schema": "olm.channel", "package": "greeter", "name": "stable", "entries": entries}));
        let text = catalog.iter().map(|blob| format!("{blob}\n")).collect();
        let image = ImageBuilder::new(Platform::host())
            .label("operators.operatorframework.io.index.configs.v1", "/configs")
            .layer(release.layer([("configs/greeter/catalog.json", text)])?);
        release.add("catalog", "v1", image)?;
        Ok(release)
    }

    /// An image that runs the program of this name, which is built beside this one.
    fn program(&self, name: &str) -> Result<ImageBuilder> {
        let built = env::current_exe()?.with_file_name(name);
        let scratch = tempfile::tempdir()?;
        let stripped = scratch.path().join(name);
        let strip = Command::new("strip").arg("-o").args([&stripped, &built]).output();
        let program = if strip.is_ok_and(|strip| strip.status.success()) { &stripped } else { &built };
        let packed = executable_layer(program, name, Vec::new())
            .map_err(|error| format!("cannot pack {}: {error}", built.display()))?;
        self.store.insert(packed.layer.descriptor.digest, packed.out.into());
        let image = ImageBuilder::new(Platform::host()).layer(packed.layer);
        Ok(image.set("Entrypoint", vec![format!("/{name}")]).set("Env", packed.env).set("User", "65532"))
    }

    fn bundle(&self, version: &str) -> Result<ImageBuilder> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("bundles").join(version);
        let mut files = BTreeMap::new();
        for path in BUNDLE_FILES {
            files.insert(path, fs::read_to_string(folder.join(path))?.replace(PLACEHOLDER_HOST, &self.host));
        }
        let Annotations { annotations } = serde_saphyr::from_str(&files[ANNOTATIONS_FILE])?;
        Ok(ImageBuilder::new(Platform::host()).set("Labels", json!(annotations)).layer(self.layer(files)?))
    }

    fn layer<'a>(&self, files: impl IntoIterator<Item = (&'a str, String)>) -> Result<Layer> {
        let mut layer = LayerBuilder::new(Vec::new());
        for (path, text) in files {
            layer.file(path, 0o644, text.as_bytes())?;
        }
        let (layer, bytes) = layer.finish()?;
        self.store.add(bytes);
        Ok(layer)
    }

    /// Adds an image and its signature, and returns its name.
    fn add(&mut self, repository: &str, tag: &str, image: ImageBuilder) -> Result<Reference> {
        let name = Reference::new(&self.host, &format!("greeter/{repository}"))?.with_tag(tag)?;
        let image = image.build()?;
        self.store.add(image.config);
        self.store.add(image.manifest.bytes().clone());
        if let Some(key) = &self.key {
            let signature =
                key.sign_image(Format::Legacy, &name.bare(), &image.manifest.descriptor(), &BTreeMap::new())?;
            signature.add_to(&self.store);
            self.images.push((name.with_tag(&signature.tag.ok_or("the signature has no tag")?)?, signature.manifest));
        }
        self.images.push((name.clone(), image.manifest));
        Ok(name)
    }
}
