//! Whether earlier transfers hold what a delta leaves out.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_archive::lock::{Catalog, Lock};
use ferry_oci::{Digest, Store};
use ferry_report::{Code, Finding, Size, count, some_of};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Delta {
    /// The content ids of the locks that it was made against. One made against a receipt has none.
    pub bases: BTreeSet<Digest>,
    pub omitted_layers: usize,
    pub omitted_bytes: u64,
    /// Whether locks were given to check it against.
    pub base_checked: bool,
}

/// `None` for an archive that leaves nothing out.
pub(crate) fn check(lock: &Lock, store: &dyn Store, bases: &[&Lock]) -> Option<(Delta, Option<Finding>)> {
    let settings = lock.archive.as_ref().filter(|settings| settings.is_delta())?;
    let of_patches = settings.patches.values().flat_map(|patch| &patch.bases).map(|base| (base.digest, base.size));
    let omitted = settings.omitted.iter().map(|layer| (*layer, lock.layers.get(layer).copied().unwrap_or_default()));
    let needed = BTreeMap::from_iter(omitted.chain(of_patches));
    let delta = Delta {
        bases: settings.bases.clone(),
        omitted_layers: settings.omitted.len(),
        omitted_bytes: settings
            .omitted
            .iter()
            .filter_map(|layer| lock.layers.get(layer))
            .fold(0, |a, b| a.saturating_add(*b)),
        base_checked: !bases.is_empty(),
    };
    let made_against = if delta.bases.is_empty() {
        "it was made against a registry's receipt".to_owned()
    } else {
        format!("it was made against {}", some_of(delta.bases.iter().map(|base| settings.describe_base(base)), 10))
    };
    if bases.is_empty() {
        let (layers, size) = (count(needed.len(), "layer"), Size(needed.values().fold(0, |a, b| b.saturating_add(a))));
        let finding =
            Finding::warning(Code::BaseUnchecked, format!("this delta needs {layers} ({size}) that it does not carry"))
                .cause(made_against)
                .hint("check that with --base and the earlier folder; `ferry import` checks the registry itself");
        return Some((delta, Some(finding)));
    }
    let in_a_base = |layer: &&Digest| bases.iter().any(|base| base.layers.contains_key(layer));
    let lacking: HashSet<_> = needed.keys().filter(|layer| !in_a_base(layer)).collect();
    let is_lost = |layer: &Digest| {
        let bases = settings.patches.get(layer).into_iter().flat_map(|patch| &patch.bases);
        bases.map(|base| &base.digest).chain([layer]).any(|it| lacking.contains(it))
    };
    let finding = (!lacking.is_empty()).then(|| {
        let touched = lock.all_images().filter(|image| {
            let manifests = image.manifests(store).unwrap_or_default();
            manifests.iter().flat_map(|manifest| manifest.blobs()).any(|blob| is_lost(&blob.digest))
        });
        Finding::error(
            Code::BaseIncomplete,
            format!("neither this delta nor its --base has {}", count(lacking.len(), "layer")),
        )
        .cause(made_against)
        .cause(format!("you gave the content id {}", some_of(bases.iter().map(|base| base.content_id().short()), 10)))
        .cause(format!("these images need them: {}", some_of(touched.map(|image| &image.reference), 20)))
        .hint("give the lock of that transfer, or make the archive again with `ferry mirror --full`")
    });
    Some((delta, finding))
}

/// Bundles of earlier transfers that this one's catalogs lack without saying so, which `import` refuses.
pub(crate) fn unrecorded_removals(lock: &Lock, bases: &[&Lock]) -> Vec<Finding> {
    let check = |catalog: &Catalog| {
        let kept: HashSet<_> = catalog.bundles.iter().map(|bundle| (&bundle.package, &bundle.name)).collect();
        // A lock from before streams does not say which catalog it replaces.
        let is_unlisted = |old: &Catalog| lock.catalogs.iter().all(|it| !it.continues(&old.place()));
        let earlier = bases.iter().flat_map(|base| &base.catalogs).filter(|old| {
            catalog.continues(&old.place()) || (is_unlisted(old) && old.reference.name() == catalog.reference.name())
        });
        let gone = earlier.flat_map(|old| &old.bundles).filter(|bundle| {
            !kept.contains(&(&bundle.package, &bundle.name))
                && !catalog.lets_go(&lock.removals, (&bundle.package, &bundle.name), bundle.image.digest())
        });
        let gone: BTreeSet<_> = gone.map(|bundle| format!("{} {}", bundle.package, bundle.version)).collect();
        (!gone.is_empty()).then(|| {
            Finding::warning(
                Code::BundlesDropped,
                format!("catalog {} lacks bundles that its --base has", catalog.reference),
            )
            .cause(some_of(&gone, 20))
            .hint("mirror again with --since and that transfer; `ferry import` refuses this one, unless it has a higher version of each")
        })
    };
    lock.catalogs.iter().filter_map(check).collect()
}
