//! A catalog in an image.

use std::collections::BTreeMap;

use ferry_oci::layers::{self, Wanted};
use ferry_oci::{Digest, ImageConfig, Store};

use super::load::{Ignored, Loader, Parsed};
use super::{Catalog, Keep, LoadError};
use crate::bundle::PACKAGE_ANNOTATION;

/// The label that names the catalog's folder in its image.
pub const CONFIGS_LABEL: &str = "operators.operatorframework.io.index.configs.v1";
const DATABASE_LABEL: &str = "operators.operatorframework.io.index.database.v1";

/// Where opm's images keep the lookup store that they build from the catalog.
const CACHE_FOLDER: &str = "tmp/cache";
const MAX_CATALOG_BYTES: u64 = 16 << 30;

/// A catalog, and what [`CatalogImage::rebuild`] needs to know of the image that it came from.
#[derive(Debug, Clone)]
pub struct CatalogImage {
    pub catalog: Catalog,
    pub(super) digest: Digest,
    /// The catalog's folder, with no leading `/`.
    pub(super) folder: String,
    /// The layers of the platform that was read, top first, and whether each holds only the catalog or its cache.
    pub(super) layers: Vec<(Digest, bool)>,
}

impl CatalogImage {
    /// Reads the catalog in the image or index `digest`. Layers stream from `store`, those of one platform only.
    pub fn read(store: &dyn Store, digest: &Digest, keep: Keep) -> Result<Self, LoadError> {
        let image = store.image(digest)?;
        let folder = configs_folder(&ImageConfig::read(store, &image)?.labels)?;
        let loader = Loader::new(keep);
        let (mut files, mut ignored) = (BTreeMap::new(), Ignored::default());
        let confined = layers::walk(store, &image, wanted(&[&folder]), |file| {
            let name = file.path[folder.len()..].trim_start_matches('/');
            if Ignored::is_rules(name) {
                return ignored.add_rules(name, file.content);
            }
            // Every file is read, as the rules that exclude it or take it back may come after it.
            files.insert(name.to_owned(), loader.file(name, file.content)?);
            Ok(())
        })?;
        let kept = files.into_iter().filter(|(name, _)| !ignored.ignores(name));
        let catalog = Parsed::into_catalog(kept.map(|(_, parsed)| parsed));
        let layers = image.layers().iter().rev().map(|layer| layer.digest);
        let layers = layers.map(|layer| (layer, confined.contains(&layer))).collect();
        Ok(Self { catalog, digest: *digest, folder, layers })
    }
}

pub(super) fn wanted<'a>(folders: &'a [&'a str]) -> Wanted<'a> {
    Wanted { folders, beside: &[CACHE_FOLDER], max_file_bytes: MAX_CATALOG_BYTES, max_total_bytes: MAX_CATALOG_BYTES }
}

fn configs_folder(labels: &BTreeMap<String, String>) -> Result<String, LoadError> {
    match (labels.get(CONFIGS_LABEL), labels.get(PACKAGE_ANNOTATION)) {
        (Some(folder), _) => {
            Ok(folder.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/"))
        }
        _ if labels.contains_key(DATABASE_LABEL) => Err(LoadError::Sqlite),
        (_, Some(package)) => Err(LoadError::BundleImage(package.clone())),
        _ => Err(LoadError::OrdinaryImage),
    }
}
