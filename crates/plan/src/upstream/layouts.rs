//! The OCI layouts on disk that the config names with `oci://`.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_archive::annotation;
use ferry_oci::{Descriptor, Digest, DirStore, MAX_MANIFEST_BYTES, Manifest, Overlay, Store};
use ferry_registry::{Error, ErrorKind};
use ferry_report::some_of;

use super::{Fetched, Unavailable};
use crate::config::{Config, Layout};

#[derive(Default)]
pub struct Layouts(Vec<DirStore>);

impl Layouts {
    pub fn of(config: &Config) -> Self {
        let catalogs = config.operators.iter().map(|operator| &operator.catalog);
        let sources = catalogs.chain(config.additional_images.iter().map(|image| &image.name));
        let folders: BTreeSet<_> = sources.filter_map(|it| Some(config.locate(&it.layout.as_ref()?.dir))).collect();
        Self(folders.into_iter().map(DirStore::new).collect())
    }

    pub fn store(&self) -> Overlay {
        Overlay(self.0.iter().map(|layout| Arc::new(layout.clone()) as Arc<dyn Store>).collect())
    }

    pub fn absent_folders(&self) -> Vec<PathBuf> {
        self.0.iter().map(|layout| layout.root().to_owned()).filter(|folder| !folder.is_dir()).collect()
    }

    pub fn manifest(&self, digest: &Digest) -> Fetched<Manifest> {
        self.store().manifest(digest).map_err(|error| lacking(format!("in its layout, {error}")))
    }

    /// A layout may leave out any blob, and a copy that was cut short leaves a part of one.
    pub fn check(&self, blob: &Descriptor) -> Fetched<()> {
        match self.0.iter().find_map(|layout| layout.path(&blob.digest).metadata().ok()) {
            Some(file) if file.len() == blob.size => Ok(()),
            Some(file) => {
                Err(lacking(format!("its layout has {} of the {} bytes of {}", file.len(), blob.size, blob.digest)))
            }
            None => Err(lacking(format!("its layout lacks {}", blob.digest))),
        }
    }
}

fn lacking(cause: String) -> Unavailable {
    Error::new(ErrorKind::NotFound, cause).with_hint("make the layout again, as with `skopeo copy --all`").into()
}

/// The image that the config means by a layout.
pub fn resolve(config: &Config, layout: &Layout) -> Fetched<Digest> {
    let folder = config.locate(&layout.dir);
    let refuse = |cause: String, hint: &str| Unavailable::from(Error::new(ErrorKind::NotFound, cause).with_hint(hint));
    let index = index(&folder).map_err(|cause| {
        let hint = "name a folder that `skopeo copy --all docker://IMAGE oci:FOLDER` or the like has written";
        refuse(format!("`{}` is not an OCI layout: {cause}", folder.display()), hint)
    })?;
    if let Some(digest) = layout.digest {
        return Ok(digest);
    }
    let name = |entry: &Descriptor| entry.annotations.get(annotation::REF_NAME).cloned();
    let has_tag = |name: String, tag: &str| name.rsplit(':').next() == Some(tag);
    let is_meant =
        |entry: &&Descriptor| layout.tag.as_ref().is_none_or(|tag| name(entry).is_some_and(|it| has_tag(it, tag)));
    let meant: BTreeSet<_> = index.children().iter().filter(is_meant).map(|entry| entry.digest).collect();
    let names = index.children().iter().map(|entry| name(entry).unwrap_or_else(|| entry.digest.to_string()));
    let hint = "choose one with `oci://FOLDER:TAG` or `oci://FOLDER@DIGEST`";
    match (meant.first(), meant.len()) {
        (Some(only), 1) => Ok(*only),
        _ if index.children().is_empty() => Err(lacking(format!("`{}` holds no image", folder.display()))),
        (None, _) => Err(refuse(format!("`{}` has no such tag, only {}", folder.display(), some_of(names, 8)), hint)),
        _ => Err(refuse(format!("`{}` holds several images: {}", folder.display(), some_of(names, 8)), hint)),
    }
}

fn index(folder: &Path) -> Result<Manifest, String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(folder.join("index.json"));
    let read = file.and_then(|file| file.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read its index.json: {error}"))?;
    Manifest::parse(bytes).map_err(|error| format!("its index.json: {error}"))
}
