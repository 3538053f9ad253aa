//! What a release's payload image says of itself.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};

use ferry_oci::layers::{self, LayerError, Wanted};
use ferry_oci::{Digest, Manifest, Platform, Reference, ReferenceError, Store, StoreError};
use serde::Deserialize;

const IMAGE_REFERENCES: &str = "release-manifests/image-references";
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The payload of a release, or the payloads of all its platforms together.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Payload {
    pub version: String,
    /// Each component's name and image.
    pub components: BTreeSet<(String, Reference)>,
    /// One for each platform.
    pub images: Vec<Manifest>,
    /// The layers that it took to find the list of components.
    pub layers: BTreeSet<Digest>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PayloadError {
    #[error(transparent)]
    Layer(#[from] LayerError),
    #[error("it has no file `{0}`")]
    NoFile(String),
    #[error("cannot read its file `{0}`")]
    Unreadable(String, #[source] io::Error),
    #[error("its file `{IMAGE_REFERENCES}` is not an ImageStream")]
    Json(#[from] serde_json::Error),
    #[error("it lists no components")]
    Empty,
    #[error("its component `{0}` has no valid image name")]
    Component(String, #[source] ReferenceError),
}

impl PayloadError {
    /// What the store would need to have for the reading to go on.
    pub fn lacks(&self) -> Option<Digest> {
        if let Self::Layer(LayerError::Store(StoreError::Missing(digest))) = self { Some(*digest) } else { None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageStream {
    metadata: Named,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
    from: Option<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

impl Payload {
    /// Opens no layer below the one that lists the components. `absent` are the children of an index to pass over.
    pub fn read(store: &dyn Store, digest: &Digest, absent: &BTreeSet<Digest>) -> Result<Self, PayloadError> {
        let top = store.manifest(digest).map_err(LayerError::from)?;
        let present = top.children().iter().filter(|child| !absent.contains(&child.digest));
        let real = present.filter(|child| !child.platform.as_ref().is_some_and(Platform::is_unknown));
        let images = real.map(|child| store.image(&child.digest)).chain((!top.is_index()).then(|| Ok(top.clone())));
        let mut payload =
            Self { images: images.collect::<Result<_, _>>().map_err(LayerError::from)?, ..Self::default() };
        let watched = Watched { store, opened: Mutex::default() };
        for image in &payload.images {
            let ImageStream { metadata, spec } =
                serde_json::from_slice(&Self::file(&watched, image, IMAGE_REFERENCES)?)?;
            payload.version = metadata.name;
            for (name, from) in spec.tags.into_iter().filter_map(|tag| Some((tag.name, tag.from?))) {
                let image = from.name.parse().map_err(|error| PayloadError::Component(name.clone(), error))?;
                payload.components.insert((name, Reference::or_latest(image)));
            }
        }
        payload.layers = watched.opened.into_inner().unwrap_or_else(PoisonError::into_inner);
        if payload.components.is_empty() { Err(PayloadError::Empty) } else { Ok(payload) }
    }

    /// One file of one of [`Self::images`].
    pub fn file(store: &dyn Store, image: &Manifest, path: &str) -> Result<Vec<u8>, PayloadError> {
        let wanted =
            Wanted { folders: &[path], beside: &[], max_file_bytes: MAX_FILE_BYTES, max_total_bytes: MAX_FILE_BYTES };
        let mut found = None;
        layers::walk(store, image, wanted, |file| {
            if file.path == path {
                let read = file.content.read_to_end(found.insert(Vec::new()));
                read.map_err(|error| PayloadError::Unreadable(path.to_owned(), error))?;
            }
            Ok::<_, PayloadError>(())
        })?;
        found.ok_or_else(|| PayloadError::NoFile(path.to_owned()))
    }
}

/// Remembers what was opened.
struct Watched<'a> {
    store: &'a dyn Store,
    opened: Mutex<BTreeSet<Digest>>,
}

impl Store for Watched<'_> {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner).insert(*digest);
        self.store.open(digest)
    }
}
