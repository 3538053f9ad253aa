//! The releases and bundles that oc-mirror put in the registry. No lock lists them, but their tags and catalogs do.

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::{self, Place, ReleasePaths};
use ferry_oci::{Digest, Platform, Reference};
use ferry_olm::catalog::{Bundle, Catalog, CatalogImage, Keep, LoadError};
use ferry_registry::{ErrorKind, blocking, keep_alive_tag};
use ferry_report::{Exit, Failure, OrFail};
use futures::{StreamExt, TryStreamExt, stream};

use super::Contents;
use crate::sweep::UNREADABLE;
use crate::{AT_ONCE, Component, Destination, Key, Kind, Ledger, Offer, OrExplain};

/// An image that is in the registry.
struct Found {
    key: Key,
    original: Reference,
    tag: Option<String>,
}

struct Finder<'a> {
    ledger: &'a Ledger,
    destination: Destination,
}

pub async fn add_to(contents: &mut Contents<'_>, catalog_paths: &[&str]) -> Result<(), Failure> {
    let ledger = &contents.site.ledger;
    let finder = Finder { ledger, destination: ledger.laid_out()? };
    finder.releases(contents).await?;
    let imported = ledger.imports.iter().flat_map(|import| &import.record.catalogs).map(|it| it.path.as_str());
    let paths = catalog_paths.iter().copied().chain(imported);
    let mut seen = BTreeSet::new();
    for path in paths.filter(|path| seen.insert(finder.destination.path(path))).collect::<Vec<_>>() {
        finder.catalogs(contents, path).await?;
    }
    Ok(())
}

impl Finder<'_> {
    /// A component's tag starts with its payload's.
    async fn releases(&self, contents: &mut Contents<'_>) -> Result<(), Failure> {
        let paths = ReleasePaths::default();
        let payloads = self.tagged(&paths.releases, |tag| !tag.starts_with("sha256-")).await?;
        let graph = self.tagged(&paths.graph, |tag| tag == "latest").await?.pop();
        let graph = graph.filter(|graph| !contents.is_imported(&graph.key)).map(|graph| inherit(contents, graph));
        let theirs: Vec<_> =
            payloads.into_iter().filter(|payload| contents.components.iter().all(|it| it.own != payload.key)).collect();
        let owner = |tag: &str| {
            let prefixes = theirs.iter().enumerate().filter_map(|(at, payload)| Some((payload.tag.as_ref()?, at)));
            prefixes.filter(|(own, _)| tag.strip_prefix(*own).is_some_and(|rest| rest.starts_with('-'))).max()
        };
        let mut needs = vec![BTreeSet::new(); theirs.len()];
        if !theirs.is_empty() {
            for component in self.tagged(&paths.components, |tag| owner(tag).is_some()).await? {
                if let Some((_, at)) = component.tag.as_deref().and_then(owner) {
                    needs[at].insert(inherit(contents, component));
                }
            }
        }
        for (payload, needs) in theirs.into_iter().zip(needs) {
            let kind = Kind::Release(release(&payload));
            let own = inherit(contents, payload);
            contents.components.push(Component { kind, own, needs, import: 0 });
        }
        if let Some(own) = graph {
            let releases = contents.components.iter_mut().filter(|it| matches!(it.kind, Kind::Release(_)));
            releases.for_each(|release| _ = release.needs.insert(own.clone()));
            contents.components.push(Component { kind: Kind::Graph, own, needs: BTreeSet::new(), import: 0 });
        }
        Ok(())
    }

    /// A catalog that an import replaced is still there, under a keep-alive tag.
    async fn catalogs(&self, contents: &mut Contents<'_>, path: &str) -> Result<(), Failure> {
        let here = self.destination.path(path);
        let imported = self.ledger.imports.iter().flat_map(|import| &import.record.catalogs);
        let imported: BTreeSet<_> = imported.filter(|it| it.path == here).filter_map(|it| it.tag.clone()).collect();
        let all = self.tagged(path, |tag| !tag.starts_with("sha256-") || tag.ends_with(".keep")).await?;
        let theirs: Vec<_> = all.into_iter().filter(|found| !contents.is_imported(&found.key)).collect();
        for Found { key, original, tag } in theirs {
            let Some(catalog) = self.read(&key).await? else { continue };
            let is_current = tag != Some(keep_alive_tag(&key.1));
            // If imports have set several tags, no config can say which of them it had, and its bundles stay.
            let tag = if !is_current && imported.len() == 1 { imported.first().cloned() } else { tag };
            let offer = Offer { source: original, place: Place { path: path.to_owned(), tag }, image: key, is_current };
            let bundles = stream::iter(catalog.bundles()).map(|bundle| self.bundle(&catalog, bundle));
            let bundles: Vec<_> = bundles.buffered(AT_ONCE).try_collect().await?;
            for (bundle, own, related) in bundles.into_iter().flatten() {
                let (kind, own) = (Kind::Bundle(offer.clone(), bundle), inherit(contents, own));
                let needs = related.into_iter().map(|image| inherit(contents, image)).collect();
                contents.components.push(Component { kind, own, needs, import: 0 });
            }
        }
        Ok(())
    }

    /// `None` for an image that is no file-based catalog.
    async fn read(&self, (repository, digest): &Key) -> Result<Option<Catalog>, Failure> {
        let (store, digest) = (self.ledger.client.store(repository), *digest);
        match blocking(move || CatalogImage::read(&store, &digest, Keep::Nothing)).await {
            Err(LoadError::Sqlite | LoadError::OrdinaryImage | LoadError::BundleImage(_)) => Ok(None),
            read => {
                let what = format!("cannot read the catalog {repository}@{digest}, so nothing was deleted");
                read.map(|image| Some(image.catalog)).or_fail(Exit::Failed, what)
            }
        }
    }

    /// With its own image and its related ones, if it is there.
    async fn bundle(
        &self,
        catalog: &Catalog,
        bundle: &Bundle,
    ) -> Result<Option<(lock::Bundle, Found, Vec<Found>)>, Failure> {
        let Some(own) = self.image(&bundle.image).await? else { return Ok(None) };
        let mut related = Vec::new();
        for image in bundle.related_images.iter().filter(|related| related.image != bundle.image) {
            related.extend(self.image(&image.image).await?);
        }
        let channels = catalog.packages.get(&bundle.package).into_iter().flat_map(|it| it.channels.values());
        let entry = lock::Bundle {
            package: bundle.package.clone(),
            name: bundle.name.clone(),
            version: bundle.version.to_string(),
            channels: channels.filter(|it| it.entry(&bundle.name).is_some()).map(|it| it.name.clone()).collect(),
            image: own.original.clone(),
            images: BTreeMap::new(),
            reasons: Vec::new(),
            earlier: false,
        };
        Ok(Some((entry, own, related)))
    }

    async fn image(&self, name: &str) -> Result<Option<Found>, Failure> {
        let Ok(original) = name.parse().map(Reference::or_latest) else { return Ok(None) };
        let (here, tag) = (self.destination.name(original.repository())?, original.tag().map(str::to_owned));
        let look = async {
            let repository = self.ledger.repository_of(&here)?;
            match (original.digest(), &tag) {
                (Some(digest), _) => Ok(repository.has_manifest(&digest).await?.then_some(digest)),
                (None, Some(tag)) => repository.resolve_tag(tag).await,
                (None, None) => Ok(None),
            }
        };
        let digest: Option<Digest> = or_absent(look.await)?;
        Ok(digest.map(|digest| Found { key: (here, digest), original, tag }))
    }

    async fn tagged(&self, path: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Found>, Failure> {
        let here = self.destination.name(path)?;
        let repository = self.ledger.repository_of(&here).or_explain(UNREADABLE)?;
        let tags = or_absent(repository.tags().await)?.into_iter().filter(|tag| is_wanted(tag));
        let resolve = async |tag: String| {
            let digest = repository.resolve_tag(&tag).await.or_explain(UNREADABLE)?;
            let original = here.with_tag(&tag).or_fail(Exit::Failed, UNREADABLE)?;
            Ok::<_, Failure>(digest.map(|digest| Found { key: (here.clone(), digest), original, tag: Some(tag) }))
        };
        let found: Vec<_> = stream::iter(tags).map(resolve).buffered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// Quay and Harbor deny what is asked of a namespace that does not exist.
fn or_absent<T: Default>(answer: ferry_registry::Result<T>) -> Result<T, Failure> {
    match answer {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => Ok(T::default()),
        answer => answer.or_explain(UNREADABLE),
    }
}

fn inherit(contents: &mut Contents<'_>, Found { key, original, tag }: Found) -> Key {
    contents.inherited.entry(key.clone()).or_default().insert((original, tag));
    key
}

/// Its tag is such as `4.18.1-x86_64`.
fn release(Found { key, original, tag }: &Found) -> lock::Release {
    let tag = tag.as_deref().unwrap_or_default();
    let (version, architecture) = tag.rsplit_once('-').unwrap_or((tag, "an unknown architecture"));
    lock::Release {
        version: version.to_owned(),
        architecture: Platform::new("linux", architecture).architecture,
        reference: original.clone(),
        digest: key.1,
        signatures: Vec::new(),
        images: BTreeSet::new(),
        channels: BTreeSet::new(),
        reasons: Vec::new(),
    }
}
