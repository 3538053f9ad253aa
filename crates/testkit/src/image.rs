//! Small made-up images, in memory.

use std::collections::BTreeMap;

use ferry_oci::build::{self, ImageBuilder, LayerBuilder};
use ferry_oci::{Descriptor, Digest, Manifest, MemoryStore, Platform, media_type};
use serde_json::json;

/// An image or an index with everything below it. The same arguments give the same digest.
#[derive(Clone, Debug)]
pub struct Image {
    pub manifest: Manifest,
    /// The images of an index.
    pub children: Vec<Image>,
    /// The config and layers of an image.
    pub blobs: BTreeMap<Digest, Vec<u8>>,
}

impl Image {
    /// A linux/amd64 image of two small layers: one that all such images share, and one made from `seed`.
    pub fn made_up(seed: &str) -> Self {
        Self::for_platform(seed, "linux/amd64")
    }

    pub fn for_platform(seed: &str, platform: &str) -> Self {
        let layers = [[("base", noise(platform, 2048))], [("own", noise(&format!("{seed} {platform}"), 512))]];
        Self::build(ImageBuilder::new(platform.parse().unwrap()), layers)
    }

    /// An image whose one layer is a little over `bytes` long.
    pub fn sized(seed: &str, bytes: usize) -> Self {
        Self::build(amd64(), [[("payload", noise(seed, bytes))]])
    }

    /// An image of one layer with these files, and with these labels.
    pub fn with_files(
        files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        let labelled =
            labels.into_iter().fold(amd64(), |image, (key, value)| image.label(key.as_ref(), value.as_ref()));
        Self::build(labelled, [files])
    }

    /// Adds layers to `image`, each a list of paths with their content.
    pub fn build(
        mut image: ImageBuilder,
        layers: impl IntoIterator<Item = impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>>,
    ) -> Self {
        let mut blobs = Vec::new();
        for files in layers {
            let mut layer = LayerBuilder::new(Vec::new());
            for (path, content) in files {
                layer.file(path.as_ref(), 0o644, content.as_ref()).unwrap();
            }
            let (layer, bytes) = layer.finish().unwrap();
            image = image.layer(layer);
            blobs.push(bytes);
        }
        let image = image.build().unwrap();
        Self::from_parts(image.manifest, blobs.into_iter().chain([image.config.to_vec()]))
    }

    /// Any manifest, such as a signature's or a Docker one, with its blobs.
    pub fn from_parts(manifest: Manifest, blobs: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Self {
            manifest,
            children: Vec::new(),
            blobs: blobs.into_iter().map(|blob| (Digest::of(&blob), blob)).collect(),
        }
    }

    /// An index of made-up images for platforms such as `linux/arm64/v8`.
    pub fn multi_arch(seed: &str, platforms: &[&str]) -> Self {
        Self::index(platforms.iter().map(|&platform| (platform, Self::for_platform(seed, platform))))
    }

    /// An index of these platforms and images.
    pub fn index<'a>(images: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let entry = |(platform, image): (&str, Self)| {
            (Descriptor { platform: Some(platform.parse().unwrap()), ..image.manifest.descriptor() }, image)
        };
        let (entries, children): (Vec<_>, Vec<_>) = images.into_iter().map(entry).unzip();
        Self { manifest: build::index(&entries, &BTreeMap::new()).unwrap(), children, blobs: BTreeMap::new() }
    }

    /// An artifact of the media type `kind` whose `subject` is that image.
    pub fn referrer_of(subject: &Self, kind: &str, content: &str) -> Self {
        let manifest = build::manifest(json!({
            "schemaVersion": 2,
            "mediaType": media_type::OCI_MANIFEST,
            "artifactType": kind,
            "config": Descriptor::of(media_type::OCI_EMPTY, b"{}"),
            "layers": [Descriptor::of(kind, content.as_bytes())],
            "subject": subject.manifest.descriptor(),
        }));
        Self::from_parts(manifest.unwrap(), [b"{}".to_vec(), content.into()])
    }

    pub fn digest(&self) -> Digest {
        self.manifest.digest()
    }

    /// Adds every manifest and blob.
    pub fn add_to(&self, store: &MemoryStore) {
        self.children.iter().for_each(|child| child.add_to(store));
        self.blobs.iter().for_each(|(digest, blob)| store.insert(*digest, blob.clone().into()));
        store.insert(self.digest(), self.manifest.bytes().clone());
    }
}

fn amd64() -> ImageBuilder {
    ImageBuilder::new(Platform::new("linux", "amd64"))
}

/// Bytes that look random and follow from `seed`.
pub fn noise(seed: &str, length: usize) -> Vec<u8> {
    use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};

    // A key stream, because a generator in Rust is slow without optimisation.
    let key = EncryptingKey::ctr(UnboundCipherKey::new(&AES_256, Digest::of(seed.as_bytes()).as_bytes()).unwrap());
    let mut bytes = vec![0; length];
    key.unwrap().less_safe_encrypt(&mut bytes, EncryptionContext::Iv128([0; 16].into())).unwrap();
    bytes
}
