//! Where the layers of a planned or replayed transfer come from.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ferry_archive::lock::{FILES_HOST, FileSet, FileSource};
use ferry_archive::{MAX_PACKED_BYTES, Transfer};
use ferry_http::{Web, web};
use ferry_oci::{Digest, Overlay, files};
use ferry_registry::{Blob, ByteStream, Client, Error, ErrorKind, Source, StoreSource, blocking, read_file};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use crate::Setting;
use crate::config::{Config, LAYOUT_HOST, Location};
use crate::files::Downloads;

/// `config` is that of this run, if it has one. Only there does a URL have its login and its query.
pub fn layer_source(content: &Transfer, setting: &Setting, config: &Config, client: &Client) -> Arc<dyn Source> {
    // The files of earlier transfers may be the bases of patches.
    let files = setting.since.iter().chain([content]).flat_map(|transfer| locations(transfer, config)).collect();
    let (local, downloads) = (StoreSource(content.store.clone()), setting.downloads.clone());
    let earlier = StoreSource(Arc::new(Overlay(setting.since.iter().map(|it| it.store.clone()).collect())));
    Arc::new(LayerSource { local, earlier, files, downloads, web: client.options().web(), client: client.clone() })
}

/// Where each file of a transfer was read.
fn locations(Transfer { lock, store }: &Transfer, config: &Config) -> Vec<(Digest, Location)> {
    let of_set = |set: &FileSet| {
        let entries = files::entries(&store.manifest(&set.digest).ok()?, &set.name).ok()?;
        let location = |entry: &files::Entry| match &set.source {
            FileSource::Path(root) => {
                let below = entry.path.split_once('/').map(|(_, below)| Path::new(root).join(below));
                Some(Location::Path(below.unwrap_or_else(|| root.into())))
            }
            FileSource::Url(shown) => {
                let is_it = |it: &&Location| matches!(it, Location::Url(url) if web::shown(url) == *shown);
                let named = config.files.iter().filter(|entry| entry.name.value == set.name);
                named.map(|entry| &entry.location).find(is_it).cloned().or(shown.parse().ok().map(Location::Url))
            }
        };
        Some(Vec::from_iter(entries.iter().filter_map(|entry| Some((entry.digest, location(entry)?)))))
    };
    lock.files.iter().filter_map(of_set).flatten().collect()
}

/// The content's store has the `oci://` folders behind it, and the configs that the planner read to tell a bundle from
/// another image. All other layers but files come from registries.
struct LayerSource {
    local: StoreSource,
    /// Has a file that has gone, if an earlier archive carried it.
    earlier: StoreSource,
    files: HashMap<Digest, Location>,
    downloads: Arc<Downloads>,
    web: Web,
    client: Client,
}

impl LayerSource {
    async fn file(&self, blob: &Blob, offset: u64) -> ferry_registry::Result<ByteStream> {
        let changed =
            |what: &dyn Display| Error::new(ErrorKind::NotFound, format!("{what} has changed or gone since the plan"));
        match (self.downloads.open(&blob.digest), self.files.get(&blob.digest)) {
            (Some(copy), _) => Ok(read_file(copy, offset)),
            (None, Some(Location::Url(url))) => self.web.open(url, offset).await.map_err(|error| {
                error.with_hint("a lock has no login or query of a URL; if it needs one, mirror with `-c`")
            }),
            (None, Some(Location::Path(path))) => match File::open(path) {
                Ok(file) if file.metadata()?.len() == blob.size => Ok(read_file(file, offset)),
                _ => Err(changed(&format_args!("`{}`", path.display()))
                    .with_hint("a relative path starts in the current folder")),
            },
            (None, None) => Err(changed(&blob.digest)),
        }
    }
}

impl Source for LayerSource {
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, ferry_registry::Result<ByteStream>> {
        if blob.sources.iter().any(|source| source.host() == FILES_HOST) {
            return self
                .file(blob, offset)
                .or_else(move |error| self.earlier.open(blob, offset).map_err(|_| error))
                .boxed();
        }
        if blob.sources.iter().any(|source| source.host() == LAYOUT_HOST) {
            return self.local.open(blob, offset);
        }
        async move {
            let (store, digest, size) = (self.local.0.clone(), blob.digest, blob.size);
            if offset == 0
                && size <= MAX_PACKED_BYTES
                && let Ok(content) = blocking(move || store.bytes(&digest, size)).await
            {
                return Ok(stream::iter([Ok(content)]).boxed());
            }
            self.client.open(blob, offset).await
        }
        .boxed()
    }
}
