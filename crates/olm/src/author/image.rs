//! Bundle and catalog images, built without a container engine. The same input gives the same digest.

use std::io::{self, Write};
use std::path::Path;

use ferry_oci::build::{ImageBuilder, Layer, LayerBuilder};
use ferry_oci::{Digest, DirStore, Platform};
use ferry_report::{Code, Finding};

use crate::bundle::{Bundle, MEDIA_TYPE_ANNOTATION, files, is_labelled};
use crate::catalog::{CONFIGS_LABEL, Catalog};

/// Packs the folder from which `bundle` was read, labelled with its annotations, into `store`.
pub fn bundle_image(folder: &Path, bundle: &Bundle, store: &DirStore) -> Result<Digest, Finding> {
    let mut all = Vec::new();
    files::of_folder(folder, &["manifests", "metadata", "tests"], &mut |path, content| {
        if !path.contains("/.") {
            all.push((path.to_owned(), content.to_vec()));
        }
    })?;
    let labels = bundle.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let plain = (!is_labelled(&bundle.annotations)).then_some((MEDIA_TYPE_ANNOTATION, "plain+v0"));
    build(store, labels.chain(plain), |out| {
        let mut layer = LayerBuilder::new(out);
        all.iter().try_for_each(|(path, content)| layer.file(path, 0o644, content))?;
        Ok(layer.finish()?.0)
    })
}

/// An image of nothing but the catalog, which must have kept its blobs.
pub fn catalog_image(catalog: &Catalog, store: &DirStore) -> Result<Digest, Finding> {
    build(store, [(CONFIGS_LABEL, "/configs")], |out| Ok(catalog.write_layer(out)?.0))
}

fn build<'a>(
    store: &DirStore,
    labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    write_layer: impl FnOnce(&mut dyn Write) -> io::Result<Layer>,
) -> Result<Digest, Finding> {
    let attempt = || -> io::Result<Digest> {
        let mut staged = store.stage()?;
        let layer = write_layer(&mut staged)?;
        store.commit(staged, &layer.descriptor.digest)?;
        // Nothing in these images runs, so the platform is fixed and the digest is the same on every machine.
        let builder = ImageBuilder::new(Platform::new("linux", "amd64")).layer(layer);
        let image = labels
            .into_iter()
            .fold(builder, |builder, (key, value)| builder.label(key, value))
            .build()
            .map_err(io::Error::other)?;
        store.put(&Digest::of(&image.config), &image.config)?;
        store.put(&image.manifest.digest(), image.manifest.bytes())?;
        Ok(image.manifest.digest())
    };
    attempt().map_err(|error| Finding::error(Code::Failed, "cannot build the image").caused_by(&error))
}
