//! Sparse indexes in a registry that refuses them. Each gets a [`stand_in`], by whose digest the site then knows it.

use std::collections::{BTreeSet, HashMap, HashSet};

use ferry_archive::lock::{Lock, NeededBy};
use ferry_oci::{Digest, Manifest, carrier, stand_in};
use ferry_registry::keep_alive_tag;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, some_of};

use crate::placement::Placed;

pub const SPARSE_HINT: &str = "mirror without --platform, or allow sparse indexes: in distribution 3 set \
    validation.manifests.indexes.platforms to none, in Quay set FEATURE_SPARSE_INDEX";

/// Puts stand-ins and carriers in the place of sparse indexes.
pub fn replace_sparse(images: &mut [Placed]) -> Result<(), Failure> {
    images.iter_mut().filter(|image| image.is_sparse).try_for_each(replace)
}

fn replace(image: &mut Placed) -> Result<(), Failure> {
    let (what, own) = (format!("cannot store `{}` without its index", image.reference), image.digest);
    let known: HashMap<_, _> = image.manifests.iter().map(|manifest| (manifest.digest(), manifest.clone())).collect();
    let stand_in =
        known.get(&own).and_then(|it| stand_in::of(it, &stand_in::children(it, |it| known.get(it).cloned())));
    let stand_in = stand_in.ok_or_else(|| Failure::message(Exit::Invalid, format!("{what}: it has no image")))?;
    let digest = stand_in.digest();

    // Children come before their parents.
    let (mut sparse, mut manifests, mut tags) = (HashSet::new(), Vec::new(), Vec::new());
    for manifest in std::mem::take(&mut image.manifests) {
        if manifest.children().iter().all(|it| known.contains_key(&it.digest) && !sparse.contains(&it.digest)) {
            manifests.push(manifest);
            continue;
        }
        let carrier = carrier::wrap(&manifest).or_fail(Exit::Failed, &what)?;
        let names = [manifest.digest()].into_iter().chain((manifest.digest() == own).then_some(digest));
        tags.extend(names.map(|name| (stand_in::carrier_tag(&name), carrier.digest())));
        sparse.insert(manifest.digest());
        manifests.extend((manifest.digest() == own && stand_in.is_index()).then(|| stand_in.clone()));
        manifests.push(carrier);
    }
    // Such as a build's attestations, which only the index kept from the registry's collector.
    let named: HashSet<_> = manifests.iter().flat_map(Manifest::children).map(|child| child.digest).collect();
    let loose = sparse.iter().flat_map(|index| known[index].children()).map(|child| child.digest);
    let loose =
        loose.filter(|it| known.contains_key(it) && !sparse.contains(it) && !named.contains(it) && *it != digest);
    tags.extend(BTreeSet::from_iter(loose).into_iter().map(|child| (keep_alive_tag(&child), child)));

    tags.extend(image.tags.drain(..).map(|(tag, target)| match target == own {
        true if tag == keep_alive_tag(&own) => (keep_alive_tag(&digest), digest),
        true => (tag, digest),
        false => (tag, target),
    }));
    *image = Placed { digest, manifests, tags, stands_for: Some(own), is_sparse: false, ..image.clone() };
    Ok(())
}

pub fn refusal(host: &str) -> String {
    format!("`{host}` refuses an index that lacks some platforms")
}

/// A warning of what will not work with stand-ins. It is an error for releases, and for a site that has only OLM.
pub fn judge(lock: &Lock, placed: &[Placed], is_for_olm: bool, host: &str) -> Option<Finding> {
    let replaced = Vec::from_iter(lock.images.iter().zip(placed).filter(|(_, it)| it.stands_for.is_some()));
    let needs_index = |user: &NeededBy| match user {
        NeededBy::Platform | NeededBy::Release(_) => true,
        NeededBy::Operators | NeededBy::Bundle(_) => is_for_olm,
        _ => false,
    };
    let names = |counts: &dyn Fn(&BTreeSet<NeededBy>) -> bool| {
        BTreeSet::from_iter(replaced.iter().filter(|(it, _)| counts(&it.needed_by)).map(|(it, _)| &it.reference))
    };
    let (all, lost) = (names(&|_| true), names(&|users| users.iter().any(needs_index)));
    let message = refusal(host);
    if !lost.is_empty() {
        let cause = format!("OpenShift and OLM pull these by the index's own digest: {}", some_of(lost, 10));
        return Some(Finding::error(Code::SparseRefused, message).cause(cause).hint(SPARSE_HINT));
    }
    let finding = Finding::warning(
        Code::SparseRefused,
        format!("{message}, so the digest changes for {}", count(all.len(), "image")),
    )
    .cause(some_of(&all, 5))
    .cause("their tags, ferry-installer and `ferry rewrite` lead to the platforms that crossed")
    .cause(
        "their own digests cannot be pulled, so no file for OLM offers them, and mirror rules work only for their tags",
    );
    (!all.is_empty()).then(|| finding.hint(format!("if you need OLM or those digests, {SPARSE_HINT}")))
}

/// The digests, as the lock has them, of the images that have stand-ins.
pub fn replaced(placed: &[Placed]) -> HashSet<Digest> {
    placed.iter().filter_map(|image| image.stands_for).collect()
}
