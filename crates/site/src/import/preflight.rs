//! Reasons to refuse an import before anything is written.

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::Lock;
use ferry_oci::{Descriptor, Digest, build, media_type};
use ferry_registry::{Blob, ErrorKind, Repository};
use ferry_report::{Code, Exit, Failure, Finding, Size, count, some_of};
use futures::{StreamExt, TryStreamExt, stream};

use crate::artifacts::{self, Forms};
use crate::inventory::Inventory;
use crate::{AT_ONCE, Destination, Ledger, OrExplain, Site, placement::Placed, repositories};

/// Tells blobs where imports put them, the newest first, so that they are mounted from there and not sent again.
fn add_earlier_places(site: &Site, blobs: &mut [Blob], is_wanted: impl Fn(&Digest) -> bool, most: usize) {
    let mut images: Vec<_> = site.inventory.images.iter().collect();
    images.sort_by_key(|(_, image)| std::cmp::Reverse(image.last));
    let mut added = vec![0; blobs.len()];
    for ((name, _), image) in images {
        for (digest, _) in image.blobs.iter().filter(|(digest, _)| is_wanted(digest)) {
            let Ok(at) = blobs.binary_search_by_key(digest, |blob| blob.digest) else { continue };
            let blob = &mut blobs[at];
            if added[at] < most && blob.destinations.binary_search(name).is_err() && !blob.sources.contains(name) {
                blob.sources.push(name.clone());
                added[at] += 1;
            }
        }
    }
}

/// oc-mirror puts `docker.io/nginx` at `nginx`, though nodes ask for `library/nginx`. Its layers are mounted from there.
pub(super) fn add_oc_mirror_places(destination: &Destination, blobs: &mut [Blob]) {
    for blob in blobs {
        let from_hub = blob.sources.iter().filter(|source| source.host() == "docker.io");
        let short = from_hub.filter_map(|source| destination.name(source.repository().strip_prefix("library/")?).ok());
        blob.sources.extend(short.collect::<Vec<_>>());
    }
}

/// Finds each layer that a delta leaves out, wherever an import put it.
pub(super) async fn check_base(
    site: &Site,
    lock: &Lock,
    omitted: &BTreeSet<Digest>,
    blobs: &mut [Blob],
    placed: &[Placed],
) -> Result<Option<Finding>, Failure> {
    /// More than one, in case someone has deleted a repository.
    const LIKELIEST: usize = 3;
    let ledger = &site.ledger;
    add_earlier_places(site, blobs, |_| true, LIKELIEST);
    let mut missing = absent(ledger, blobs, omitted).await?;
    if !missing.is_empty() {
        add_earlier_places(site, blobs, |digest| missing.contains(digest), usize::MAX);
        missing = absent(ledger, blobs, &missing).await?;
    }
    let Some(archive) = lock.archive.as_ref().filter(|_| !missing.is_empty()) else { return Ok(None) };

    let needs =
        |image: &&Placed| image.manifests.iter().flat_map(|m| m.blobs()).any(|blob| missing.contains(&blob.digest));
    let images: BTreeSet<_> = placed.iter().filter(needs).map(|image| &image.reference).collect();
    let bytes = Size(missing.iter().filter_map(|digest| lock.layers.get(digest)).sum());
    let import_of = |base: &Digest| ledger.imports.iter().rfind(|import| import.record.content == *base);
    let bases = archive.bases.iter().filter_map(|base| match import_of(base) {
        None => Some(format!("it follows {}, which was never imported here", archive.describe_base(base))),
        Some(import) => {
            let set = import.record.origin.set.as_ref().map(|set| format!(" of set {set}")).unwrap_or_default();
            import.pruned.then(|| format!("it follows import {}{set}, which has been pruned", import.number))
        }
    });
    let destination = &ledger.destination;
    let finding =
        Finding::error(Code::BaseMissing, format!("this archive is a delta, and `{destination}` lacks its base"))
            .cause(format!("missing: {} of {bytes}: {}", count(missing.len(), "layer"), some_of(&missing, 10)))
            .cause(format!("needed by {}: {}", count(images.len(), "image"), some_of(&images, 20)));
    let patched = missing.iter().filter_map(|layer| archive.patches.get(layer)).flat_map(|patch| &patch.bases);
    let patched = BTreeSet::from_iter(patched.map(|base| base.digest));
    let patched = (!patched.is_empty()).then(|| format!("its patches for those build on {}", some_of(patched, 10)));
    let finding = finding.some_causes(patched, 1).some_causes(bases, 10);
    Ok(Some(finding.hint(format!(
        "give the earlier archive too; or make a new one with `ferry mirror --full`, or with `--have` and the output of \
         `ferry receipt docker://{destination}`"
    ))))
}

/// Those of `wanted` that no known repository of the destination has.
async fn absent(ledger: &Ledger, blobs: &[Blob], wanted: &BTreeSet<Digest>) -> Result<BTreeSet<Digest>, Failure> {
    let look = async |blob: &Blob| {
        let earlier = blob.sources.iter().filter(|source| ledger.destination.holds(source));
        for name in blob.destinations.iter().take(1).chain(earlier).chain(blob.destinations.iter().skip(1)) {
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

/// Proves that the registry takes what is coming, before hours go into the upload. Returns the forms of artifacts that
/// it refuses. The repositories of `known` images have taken pushes before.
pub(crate) async fn check_registry(ledger: &Ledger, known: &Inventory, placed: &[Placed]) -> Result<Forms, Failure> {
    let own = ledger.repository.name();
    let old: BTreeSet<_> = known.images.keys().map(|(name, _)| name).collect();
    let new = placed.iter().map(|image| &image.repository).filter(|name| !old.contains(name) && *name != own);
    let mut names: BTreeSet<_> = new.cloned().collect();
    let cannot_push = format!("cannot push to `{}`", ledger.destination);
    match ledger.repository.check_push().await {
        Err(error) if error.has_code("NAME_UNKNOWN") => _ = names.insert(own.clone()),
        pushed => pushed.or_explain(&cannot_push)?,
    }
    let docker = async {
        let mut manifests = placed.iter().flat_map(|image| &image.manifests);
        match manifests.any(|manifest| manifest.media_type() == media_type::DOCKER_MANIFEST) {
            true => ledger.repository.check_media_type(media_type::DOCKER_MANIFEST).await,
            false => Ok(()),
        }
    };
    let forms = artifacts::refused(&ledger.repository, artifacts::forms_in(placed));
    let (refusing, docker, forms) = futures::join!(repositories::refusing(ledger, names), docker, forms);
    let refusal = async { repositories::explain(ledger, &refusing?).await }.await.or_explain(cannot_push)?;
    Failure::if_errors(Exit::Failed, Vec::from_iter(refusal))?;
    let forms = forms.or_explain("cannot probe the registry")?;
    docker.or_explain(format!("`{}` refuses the Docker images of this transfer", ledger.destination.host()))?;

    Ok(forms)
}

/// Whether there is a sparse index among `placed`, and the registry would not take it.
pub(crate) async fn refuses_sparse(ledger: &Ledger, placed: &[Placed]) -> Result<bool, Failure> {
    if !placed.iter().any(|image| image.is_sparse) {
        return Ok(false);
    }
    let taken = takes_sparse_indexes(&ledger.repository.clone().for_push()).await;
    Ok(!taken.or_explain(format!("cannot push to `{}`", ledger.destination))?)
}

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
