//! The image of a mirrored catalog: the publisher's opm, with new content on top.

use std::collections::{BTreeMap, HashMap};

use ferry_oci::build::{self, ImageBuilder, Layer};
use ferry_oci::{Descriptor, Digest, ImageConfig, Manifest, Platform, QUAY_EXPIRY_LABEL, Store, layers};
use serde_json::Value;

use super::image::wanted;
use super::write::CONFIGS;
use super::{CONFIGS_LABEL, CatalogImage, LoadError};

/// On the top manifest of a mirrored catalog: the digest of the publisher's image or index.
pub const SOURCE_DIGEST_ANNOTATION: &str = "ferry.airgap/source-digest";

/// A mirrored catalog's image. Its parts are `documents`, `source_layers` and the layer that it was built with.
#[derive(Debug, Clone)]
pub struct MirroredImage {
    /// An index if the source is one.
    pub manifest: Manifest,
    /// Every new manifest, `manifest` included, and every new config.
    pub documents: BTreeMap<Digest, Vec<u8>>,
    /// The size of each layer that is still to be taken from the publisher's repository.
    pub source_layers: BTreeMap<Digest, u64>,
}

impl CatalogImage {
    /// Builds an image like this one whose catalog is `content`, a layer from [`super::Catalog::write_layer`].
    ///
    /// Each platform that one of `platforms` accepts (all, if it is empty) keeps its runtime settings and layers, so
    /// that OLM v0 can run it. Layers that hold only the old catalog or opm's cache of it are dropped, and so is
    /// `--cache-dir`, with which opm would refuse the new content. The same input gives the same digest.
    ///
    /// `store` is the source's. Besides manifests and configs, the layers of other platforms are read from it that
    /// stand where the first platform has a layer to drop.
    ///
    /// The label that makes Quay remove an image is dropped, unless it `keeps_expiry` to get the digest of an old lock.
    pub fn rebuild(
        &self,
        store: &dyn Store,
        content: &Layer,
        platforms: &[Platform],
        keeps_expiry: bool,
    ) -> Result<MirroredImage, LoadError> {
        let mut rebuild = Rebuild {
            keeps_expiry,
            source: self,
            store,
            content,
            is_stale: self.layers.iter().copied().collect(),
            documents: BTreeMap::new(),
            source_layers: BTreeMap::new(),
        };
        let source = store.manifest(&self.digest)?;
        let manifest = if source.is_index() { rebuild.index(&source, platforms)? } else { rebuild.image(&source)? };
        Ok(MirroredImage { manifest, documents: rebuild.documents, source_layers: rebuild.source_layers })
    }
}

struct Rebuild<'a> {
    source: &'a CatalogImage,
    store: &'a dyn Store,
    content: &'a Layer,
    keeps_expiry: bool,
    /// Whether a layer holds only the old catalog or its cache.
    is_stale: HashMap<Digest, bool>,
    documents: BTreeMap<Digest, Vec<u8>>,
    source_layers: BTreeMap<Digest, u64>,
}

impl Rebuild<'_> {
    fn index(&mut self, source: &Manifest, platforms: &[Platform]) -> Result<Manifest, LoadError> {
        // What stands under `unknown/unknown` attests to the source's images, not to these.
        let is_wanted = |offered: &Platform| {
            !offered.is_unknown() && (platforms.is_empty() || platforms.iter().any(|asked| asked.accepts(offered)))
        };
        let mut children = Vec::new();
        for child in source.children().iter().filter(|child| child.platform.as_ref().is_none_or(is_wanted)) {
            let image = self.image(&self.store.image(&child.digest)?)?;
            children.push(Descriptor { platform: child.platform.clone(), ..image.descriptor() });
        }
        if children.is_empty() {
            return Err(LoadError::NoPlatform);
        }
        let annotations = [(SOURCE_DIGEST_ANNOTATION.to_owned(), self.source.digest.to_string())].into();
        let index = build::index(&children, &annotations)?;
        self.documents.insert(index.digest(), index.bytes().to_vec());
        Ok(index)
    }

    fn image(&mut self, source: &Manifest) -> Result<Manifest, LoadError> {
        let config = ImageConfig::read(self.store, source)?;
        if config.diff_ids.len() != source.layers().len() {
            return Err(ferry_oci::ManifestError::Shape("its config does not list its layers").into());
        }
        let mut image = ImageBuilder::new(config.platform);
        for (field, value) in config.json["config"].as_object().into_iter().flatten() {
            let is_command = matches!(field.as_str(), "Entrypoint" | "Cmd");
            image = image.set(field, if is_command { command(value, &self.source.folder) } else { value.clone() });
        }
        for (at, (descriptor, diff_id)) in source.layers().iter().zip(config.diff_ids).enumerate() {
            let layer = Layer { descriptor: descriptor.clone(), diff_id };
            if !self.is_stale(&layer, source.layers().len() - 1 - at)? {
                self.source_layers.insert(descriptor.digest, descriptor.size);
                image = image.layer(layer);
            }
        }
        let image = if self.keeps_expiry { image } else { image.without_label(QUAY_EXPIRY_LABEL) };
        let image = image
            .layer(self.content.clone())
            .label(CONFIGS_LABEL, &format!("/{CONFIGS}"))
            .annotation(SOURCE_DIGEST_ANNOTATION, &self.source.digest.to_string())
            .build()?;
        self.documents.insert(Digest::of(&image.config), image.config.to_vec());
        self.documents.insert(image.manifest.digest(), image.manifest.bytes().to_vec());
        Ok(image.manifest)
    }

    /// `depth` counts from the top layer. Layers that are unlikely to be stale are kept unread.
    fn is_stale(&mut self, layer: &Layer, depth: usize) -> Result<bool, LoadError> {
        let digest = layer.descriptor.digest;
        if !self.is_stale.contains_key(&digest) && matches!(self.source.layers.get(depth), Some((_, true))) {
            let alone = ImageBuilder::new(Platform::default()).layer(layer.clone()).build()?.manifest;
            let confined =
                layers::walk(self.store, &alone, wanted(&[&self.source.folder]), |_| Ok::<_, LoadError>(()))?;
            self.is_stale.insert(digest, !confined.is_empty());
        }
        Ok(self.is_stale.get(&digest) == Some(&true))
    }
}

/// The command with no cache, serving the new folder. An argument may be a whole line for a shell.
fn command(source: &Value, folder: &str) -> Value {
    let Some(arguments) = source.as_array() else { return source.clone() };
    let mut is_cache_value = false;
    let mut rewrite = |word: &str| {
        let follows_flag = std::mem::replace(&mut is_cache_value, word == "--cache-dir");
        if follows_flag || word.starts_with("--cache-dir") || word.starts_with("--cache-enforce-integrity") {
            return None;
        }
        let is_folder = word.starts_with('/') && word.trim_matches('/') == folder;
        Some(if is_folder { format!("/{CONFIGS}") } else { word.to_owned() })
    };
    let rewritten = arguments.iter().filter_map(Value::as_str).filter_map(|argument| {
        let words: Vec<String> = argument.split(' ').filter_map(&mut rewrite).collect();
        (!words.is_empty()).then(|| words.join(" "))
    });
    rewritten.collect()
}
