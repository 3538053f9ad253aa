//! Reasons to refuse an import before anything is written.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferry_archive::lock::{BundleName, Catalog, Image, Lock};
use ferry_oci::{Descriptor, Digest, Reference, build, media_type};
use ferry_olm::catalog::{CatalogImage, Keep};
use ferry_registry::{Blob, ErrorKind, Repository};
use ferry_report::{Exit, Failure, Finding, OrFail, Size, count, some_of};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    AT_ONCE, OrExplain,
    ledger::{Import, Ledger},
    placement::{self, Placed},
};
use crate::blocking;

/// Tells each blob where `import` put it, so that it is mounted from there and not sent again.
pub async fn add_earlier_places(ledger: &Ledger, import: &Import, blobs: &mut [Blob]) -> Result<(), Failure> {
    /// More than one, in case someone has deleted a repository.
    const PLACES: usize = 3;
    let papers = ledger.papers(import).await?;
    let earlier = placement::blobs(&ledger.placed(import, &papers)?);
    let mut earlier: HashMap<_, _> = earlier.into_iter().map(|blob| (blob.digest, blob.destinations)).collect();
    for blob in blobs {
        let places = earlier.remove(&blob.digest).unwrap_or_default().into_iter();
        let new = places.filter(|place| !blob.destinations.contains(place) && !blob.sources.contains(place));
        blob.sources.extend(new.take(PLACES).collect::<Vec<_>>());
    }
    Ok(())
}

/// oc-mirror puts `docker.io/nginx` at `nginx`, though nodes ask for `library/nginx`. Its layers are mounted from there.
pub fn add_oc_mirror_places(destination: &super::Destination, blobs: &mut [Blob]) {
    for blob in blobs {
        let from_hub = blob.sources.iter().filter(|source| source.host() == "docker.io");
        let short = from_hub.filter_map(|source| destination.name(source.repository().strip_prefix("library/")?).ok());
        blob.sources.extend(short.collect::<Vec<_>>());
    }
}

/// Finds each layer that a delta leaves out, going back through the imports for as long as some are not found.
pub async fn check_base(
    ledger: &Ledger,
    lock: &Lock,
    blobs: &mut [Blob],
    placed: &[Placed],
) -> Result<Option<Finding>, Failure> {
    let Some(archive) = &lock.archive else { return Ok(None) };
    let mut missing = absent(ledger, blobs, &archive.omitted).await?;
    for import in ledger.distinct() {
        if missing.is_empty() {
            break;
        }
        add_earlier_places(ledger, import, blobs).await?;
        missing = absent(ledger, blobs, &missing).await?;
    }
    if missing.is_empty() {
        return Ok(None);
    }

    let needs =
        |image: &&Placed| image.manifests.iter().flat_map(|m| m.blobs()).any(|blob| missing.contains(&blob.digest));
    let images: BTreeSet<_> = placed.iter().filter(needs).map(|image| &image.reference).collect();
    let bytes = Size(missing.iter().filter_map(|digest| lock.layers.get(digest)).sum());
    let seen = |base: &&Digest| ledger.imports.iter().any(|import| import.record.content == **base);
    let skipped: Vec<_> = archive.bases.iter().filter(|base| !seen(base)).map(Digest::short).collect();
    let destination = &ledger.destination;
    let mut finding =
        Finding::error("base-missing", format!("this archive is a delta, and `{destination}` lacks its base"))
            .cause(format!("missing: {} of {bytes}: {}", count(missing.len(), "layer"), some_of(&missing, 10)))
            .cause(format!("needed by {}: {}", count(images.len(), "image"), some_of(&images, 20)));
    if !skipped.is_empty() {
        finding =
            finding.cause(format!("it follows the transfer {}, which was never imported here", skipped.join(" or ")));
    }
    Ok(Some(finding.hint(format!(
        "import the earlier archive first; or make a new one with `ferry mirror --full`, or with `--have` and the output of \
         `ferry receipt docker://{destination}`"
    ))))
}

/// Those of `wanted` that no known repository of the destination has.
async fn absent(ledger: &Ledger, blobs: &[Blob], wanted: &BTreeSet<Digest>) -> Result<BTreeSet<Digest>, Failure> {
    let look = async |blob: &Blob| {
        let earlier = blob.sources.iter().filter(|source| ledger.destination.holds(source));
        for name in earlier.chain(&blob.destinations) {
            if ledger.repository_of(name)?.has_blob(&blob.digest).await? {
                return Ok(None);
            }
        }
        Ok(Some(blob.digest))
    };
    let looks = blobs.iter().filter(|blob| wanted.contains(&blob.digest)).map(look);
    let absent: ferry_registry::Result<Vec<_>> = stream::iter(looks).buffer_unordered(AT_ONCE).try_collect().await;
    Ok(absent.or_explain("cannot look for the base of this delta")?.into_iter().flatten().collect())
}

/// The bundles that would leave the catalog that the registry now has under the same tag, without the lock saying so.
pub async fn check_removals(ledger: &Ledger, catalog: &Catalog) -> Result<Option<Finding>, Failure> {
    let Image { path, tag, .. } = &catalog.mirrored;
    let name = ledger.destination.name(path)?;
    let shown = tag.as_ref().map_or_else(|| name.to_string(), |tag| format!("{name}:{tag}"));
    let current = match tag {
        Some(tag) => async { ledger.repository_of(&name)?.resolve_tag(tag).await }
            .await
            .or_explain(format!("cannot read the catalog `{shown}`"))?,
        // No tag moves, but its Catalog object replaces that of the last one without a tag.
        None => {
            let mut recorded = ledger.imports.iter().rev().flat_map(|import| &import.record.catalogs);
            recorded.find(|old| old.tag.is_none() && old.path == ledger.destination.path(path)).map(|old| old.digest)
        }
    };
    let Some(current) = current.filter(|current| *current != catalog.mirrored.digest) else { return Ok(None) };

    let hint = "make the archive with `--since` the lock of the last import and a config that keeps these, or pass \
                --allow-removal; their images stay either way";
    let mut leaving = match bundles_of(ledger, &name, current).await {
        Ok(bundles) => bundles,
        Err(failure) => {
            let finding = Finding::error("catalog-removal", format!("cannot tell what would leave `{shown}`"));
            let finding = failure.findings.iter().map(Finding::one_line).fold(finding, Finding::cause);
            return Ok(Some(finding.hint("pass --allow-removal to replace it anyway")));
        }
    };
    for staying in bundle_names(catalog).chain(catalog.removed.iter().cloned()) {
        leaving.remove(&staying);
    }
    if leaving.is_empty() {
        return Ok(None);
    }
    let mut packages = BTreeMap::<_, Vec<_>>::new();
    leaving.iter().for_each(|bundle| packages.entry(&bundle.package).or_default().push(bundle.name.as_str()));
    let message = format!("this would remove {} from the catalog `{shown}`", count(leaving.len(), "bundle"));
    let lines = packages.into_iter().map(|(package, bundles)| format!("{package}: {}", bundles.join(", ")));
    Ok(Some(lines.fold(Finding::error("catalog-removal", message), Finding::cause).hint(hint)))
}

fn bundle_names(catalog: &Catalog) -> impl Iterator<Item = BundleName> {
    catalog.bundles.iter().map(|bundle| BundleName { package: bundle.package.clone(), name: bundle.name.clone() })
}

/// From the stored lock, or from the image itself if another tool put it there.
async fn bundles_of(ledger: &Ledger, name: &Reference, digest: Digest) -> Result<BTreeSet<BundleName>, Failure> {
    if let Some(import) = ledger.distinct().find(|import| import.record.catalogs.iter().any(|c| c.digest == digest)) {
        let lock = ledger.papers(import).await?.lock;
        return Ok(lock
            .catalogs
            .iter()
            .filter(|catalog| catalog.mirrored.digest == digest)
            .flat_map(bundle_names)
            .collect());
    }
    let store = ledger.client.store(name);
    let image = blocking(move || CatalogImage::read(&store, &digest, Keep::Nothing)).await;
    let image =
        image.or_fail(Exit::Failed, "it holds an image that ferry did not import and cannot read as a catalog")?;
    Ok(image
        .catalog
        .bundles()
        .map(|bundle| BundleName { package: bundle.package.clone(), name: bundle.name.clone() })
        .collect())
}

/// Proves that the registry takes what is coming, before hours go into the upload.
pub async fn check_registry(ledger: &Ledger, placed: &[Placed]) -> Result<(), Failure> {
    let deepest = placed.iter().map(|image| &image.repository).max_by_key(|name| name.repository().split('/').count());
    let deep = async {
        let Some(name) = deepest else { return Ok(()) };
        ledger.repository_of(name)?.check_push().await
    };
    let docker = async {
        let mut manifests = placed.iter().flat_map(|image| &image.manifests);
        match manifests.any(|manifest| manifest.media_type() == media_type::DOCKER_MANIFEST) {
            true => ledger.repository.check_media_type(media_type::DOCKER_MANIFEST).await,
            false => Ok(()),
        }
    };
    let (shallow, deep, docker) = futures::join!(ledger.repository.check_push(), deep, docker);
    shallow.or_explain(format!("cannot push to `{}`", ledger.destination))?;
    deep.or_explain(format!("cannot push to every repository below `{}`", ledger.destination)).map_err(|failure| {
        failure
            .hint("if the registry limits the depth of paths, pass --max-nested-paths; `ferry check` finds the limit")
    })?;
    docker.or_explain(format!("`{}` refuses the Docker images of this transfer", ledger.destination.host()))?;

    let sparse: Vec<_> = placed.iter().filter(|image| image.is_sparse).map(|image| &image.reference).collect();
    if sparse.is_empty() || takes_sparse_indexes(&ledger.repository).await.or_explain("cannot probe the registry")? {
        return Ok(());
    }
    let finding = Finding::error(
        "sparse-refused",
        format!("`{}` refuses an index that lacks some platforms", ledger.destination.host()),
    )
    .cause(format!("`--platform` left some out of {}", some_of(sparse, 10)))
    .hint(SPARSE_HINT);
    Err(Failure::new(Exit::Failed, finding))
}

pub const SPARSE_HINT: &str = "mirror without --platform, or allow sparse indexes: in distribution 3 set \
                               validation.manifests.indexes.platforms to none, in Quay set FEATURE_SPARSE_INDEX";

/// Pushes an untagged index whose child does not exist, and deletes it again if the registry allows.
pub async fn takes_sparse_indexes(repository: &Repository) -> ferry_registry::Result<bool> {
    let child = Descriptor {
        platform: Some(ferry_oci::Platform::new("linux", "s390x")),
        ..Descriptor::of(media_type::OCI_MANIFEST, b"a manifest that no registry has")
    };
    let index = build::index(&[child], &BTreeMap::new())
        .map_err(|error| ferry_registry::Error::new(ErrorKind::Refused, error.to_string()))?;
    match repository.put_manifest(&index, None).await {
        Ok(()) => {
            let _ = repository.delete_manifest(&index.digest()).await;
            Ok(true)
        }
        Err(error) if error.kind() == ErrorKind::Refused => Ok(false),
        Err(error) => Err(error),
    }
}
