//! Pinning a catalog's images, and writing it as blobs, as a folder or as a layer.
//!
//! A blob is written as its publisher wrote it, unknown fields and all, with the fields that the model may have changed
//! put in. The same model always gives the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, Read, Write};
use std::iter::once;
use std::sync::Arc;

use ferry_oci::Digest;
use ferry_oci::build::{Layer, LayerBuilder};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::json::Object;
use super::{Bundle, Catalog, Deprecations, IMAGES_SCHEMA, Package, Raw, RelatedImage};
use crate::render::is_label;

/// The digest of each image of a bundle, by its reference as the bundle or the catalog spells it.
pub type Images = BTreeMap<String, Digest>;

/// The catalog's folder in the images that ferry builds.
pub const CONFIGS: &str = "configs";

type Blobs<'a> = Box<dyn Iterator<Item = io::Result<String>> + 'a>;

impl Bundle {
    /// Makes `images` the bundle's `ferry.images`. Its own image and its related images become `NAME@DIGEST` where
    /// `images` has them, and the others in `images` are added to its related images.
    pub fn pin(&mut self, images: Images) {
        // An operand's tag may have moved since the bundle was last pinned.
        let moved = self.images.iter().flatten().filter(|(name, old)| images.get(*name).is_some_and(|new| new != *old));
        let moved = BTreeSet::from_iter(moved.map(|(name, old)| pinned(name, old)));
        self.related_images.retain(|related| !moved.contains(&related.image));
        let declared = self.related_images.iter_mut().map(|related| &mut related.image);
        for image in once(&mut self.image).chain(declared) {
            if let Some(digest) = images.get(image) {
                *image = pinned(image, digest);
            }
        }
        let mut listed: BTreeSet<String> = self.related_images.iter().map(|related| related.image.clone()).collect();
        let found = images.iter().map(|(reference, digest)| pinned(reference, digest));
        let unlisted = found.filter(|image| listed.insert(image.clone()));
        self.related_images.extend(unlisted.map(|image| RelatedImage { name: String::new(), image }));
        self.images = Some(images);
    }

    fn blobs(&self) -> impl Iterator<Item = io::Result<String>> {
        let changes = json!({"image": self.image, "relatedImages": self.related_images});
        once(edit(&self.raw, &changes)).chain(self.images_blob().map(Ok))
    }

    pub(super) fn images_blob(&self) -> Option<String> {
        let (package, name, images) = (&self.package, &self.name, self.images.as_ref()?);
        let mut blob = json!({"schema": IMAGES_SCHEMA, "package": package, "name": name, "images": images});
        if self.has_operands {
            blob["hasOperands"] = true.into();
        }
        Some(blob.to_string())
    }
}

/// An image as a catalog spells it, less a scheme such as `oci://`.
pub fn without_scheme(spelling: &str) -> &str {
    spelling.split_once("://").map_or(spelling, |(_, name)| name).trim()
}

/// The tag goes, since some runtimes refuse a reference that has both.
fn pinned(reference: &str, digest: &Digest) -> String {
    let name = without_scheme(reference);
    let name = name.split_once('@').map_or(name, |(name, _)| name);
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
    format!("{name}@{digest}")
}

impl Package {
    /// Its blobs, each as one line of JSON: the package, channels, bundles with their `ferry.images`, deprecations
    /// and others. They are read back one at a time, so they must have been kept.
    pub fn blobs(&self) -> impl Iterator<Item = io::Result<String>> {
        let package = edit(&self.raw, &json!({"defaultChannel": self.default_channel}));
        let channels = self.channels.values().map(|channel| {
            let blob = json!({"schema": "olm.channel", "package": self.name, "name": channel.name, "entries": channel.entries});
            if channel.raw.is_kept() { edit(&channel.raw, &blob) } else { Ok(blob.to_string()) }
        });
        let bundles = self.bundles.values().flat_map(|bundle| bundle.blobs());
        once(package).chain(channels).chain(bundles).chain(self.deprecations_blob().map(Ok)).chain(sorted(&self.others))
    }

    pub(super) fn deprecations_blob(&self) -> Option<String> {
        let Deprecations { package, channels, bundles } = &self.deprecations;
        let package = package.iter().map(|message| (json!({"schema": "olm.package"}), message));
        let channels = channels.iter().filter(|(name, _)| self.channels.contains_key(*name));
        let channels = channels.map(|(name, message)| (json!({"schema": "olm.channel", "name": name}), message));
        let bundles = bundles.iter().filter(|(name, _)| self.bundles.contains_key(*name));
        let bundles = bundles.map(|(name, message)| (json!({"schema": "olm.bundle", "name": name}), message));
        let entry = |(reference, message)| json!({"reference": reference, "message": message});
        let entries: Vec<Value> = package.chain(channels).chain(bundles).map(entry).collect();
        let blob = json!({"schema": "olm.deprecations", "package": self.name, "entries": entries});
        (!entries.is_empty()).then(|| blob.to_string())
    }
}

impl Catalog {
    /// Calls [`Bundle::pin`] on each bundle for which `images` has an answer.
    pub fn pin(&mut self, mut images: impl FnMut(&Bundle) -> Option<Images>) {
        for bundle in self.packages.values_mut().flat_map(|package| package.bundles.values_mut()) {
            if let Some(images) = images(bundle) {
                Arc::make_mut(bundle).pin(images);
            }
        }
    }

    /// Every blob, as [`Package::blobs`] gives them. With a line break after each, this is catalogd's `api/v1/all`.
    pub fn blobs(&self) -> impl Iterator<Item = io::Result<String>> {
        self.packages.values().flat_map(Package::blobs).chain(sorted(&self.others))
    }

    /// Gives `write` the path, size and content of each file: `PACKAGE/catalog.json`, and `others.json` for blobs of
    /// no package. It holds one blob in memory at a time.
    pub fn write_files(&self, mut write: impl FnMut(&str, u64, &mut dyn Read) -> io::Result<()>) -> io::Result<()> {
        let mut file = |path: &str, measured: Blobs, blobs: Blobs| {
            let size = measured.map(|blob| Ok(blob?.len() as u64 + 1)).sum::<io::Result<u64>>()?;
            write(path, size, &mut Lines { blobs, current: Cursor::default() })
        };
        for (name, package) in &self.packages {
            // Such a name is safe in a path.
            if !is_label(name) {
                return Err(io::Error::other(format!("`{name}` is not a valid package name")));
            }
            file(&format!("{name}/catalog.json"), Box::new(package.blobs()), Box::new(package.blobs()))?;
        }
        if self.others.is_empty() {
            return Ok(());
        }
        file("others.json", Box::new(sorted(&self.others)), Box::new(sorted(&self.others)))
    }

    /// Writes a layer that has the catalog in `/configs` and hides whatever lower layers have there.
    pub fn write_layer<W: Write>(&self, out: W) -> io::Result<(Layer, W)> {
        let mut layer = LayerBuilder::new(out);
        layer.file(&format!("{CONFIGS}/.wh..wh..opq"), 0o644, b"")?;
        self.write_files(|path, size, content| layer.stream(&format!("{CONFIGS}/{path}"), 0o644, size, content))?;
        // `opm serve` builds its cache here, and the layer that had the folder may have gone with the old cache.
        layer.folder("tmp", 0o1777)?;
        layer.finish()
    }
}

/// The blob with the fields of `changes` put in, and its keys sorted.
fn edit(raw: &Raw, changes: &Value) -> io::Result<String> {
    let text = raw.read()?;
    let (object, changes) = (Object::parse(&text).map_err(io::Error::other)?, to_raw_value(changes)?);
    let changes = Object::parse(changes.get()).map_err(io::Error::other)?;
    let unchanged = object.fields().filter(|(key, _)| changes.get(key).is_none());
    let fields: BTreeMap<_, _> = unchanged.chain(changes.fields()).collect();
    Ok(serde_json::to_string(&fields)?)
}

/// Blobs of unknown schemas have no order but that of their text. A failed read comes first.
fn sorted(blobs: &[Raw]) -> impl Iterator<Item = io::Result<String>> {
    let mut order: Vec<&Raw> = blobs.iter().collect();
    order.sort_by_cached_key(|raw| raw.read().ok().map(|text| Digest::of(text.as_bytes())));
    order.into_iter().map(Raw::read)
}

/// Blobs as a stream, one a line.
struct Lines<'a> {
    blobs: Blobs<'a>,
    current: Cursor<String>,
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(blob) = self.blobs.next()
        {
            self.current = Cursor::new(blob? + "\n");
        }
        self.current.read(buffer)
    }
}
