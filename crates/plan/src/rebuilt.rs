//! A bundle that the publisher has built again under its name: the new build crosses, and the old one's images stay.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock;
use ferry_oci::Digest;
use ferry_olm::catalog::{Bundle, Catalog};
use ferry_olm::select::BundleId;
use ferry_report::{Code, Finding};
use futures::future::join_all;
use futures::{StreamExt, stream};

use crate::config::Operator;
use crate::continuity::EarlierCatalog;
use crate::draft::Draft;
use crate::gather::{Subject, parse};
use crate::{AT_ONCE, Planner};

/// Puts `bundle` in the place of each bundle of its name.
pub fn replace(catalogs: &mut [Catalog], bundle: &Arc<Bundle>) {
    let packages = catalogs.iter_mut().filter_map(|catalog| catalog.packages.get_mut(&bundle.package));
    packages.filter_map(|package| package.bundles.get_mut(&bundle.name)).for_each(|held| *held = bundle.clone());
}

impl Planner<'_> {
    /// Gives `earlier` today's build of each bundle that has a new one, and returns the old builds.
    pub(super) async fn take_rebuilds(
        &self,
        today: &Catalog,
        earlier: &mut [Catalog],
        draft: &mut Draft,
    ) -> HashMap<BundleId, Arc<Bundle>> {
        let crossed =
            earlier.iter().rev().flat_map(Catalog::bundles).filter(|old| self.request.may_change(&old.package));
        let crossed: BTreeMap<_, _> = crossed.map(|old| (BundleId::of(old), old.clone())).collect();
        let pairs = crossed.into_values().filter_map(|old| {
            let new = today.bundle(&old.package, &old.name)?;
            let image = parse(&new.image).ok()?.or_latest();
            let digest = parse(&old.image).ok()?.digest().filter(|_| self.config.blocker(&image).is_none())?;
            Some(async move { (self.upstream.resolve(&image).await.map(|now| now != digest), image, old, new) })
        });
        let mut replaced = HashMap::new();
        for (differs, image, old, new) in stream::iter(pairs).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match differs {
                Ok(true) => {
                    replace(earlier, new);
                    replaced.insert(BundleId::of(&old), old);
                }
                // A passing failure must not decide what a transfer holds.
                Err(fault) if !fault.is_lasting() => {
                    draft.faults.unavailable(&image, &fault, format!("bundle {}", old.name));
                }
                Ok(false) | Err(_) => {}
            }
        }
        replaced
    }

    /// The other builds of `bundles` that have crossed, newest first. Their images are added to the draft.
    pub(super) async fn keep_superseded(
        &self,
        operator: &Operator,
        bundles: &[lock::Bundle],
        earlier: &[EarlierCatalog],
        draft: &mut Draft,
    ) -> Vec<lock::Bundle> {
        let mut builds: HashMap<_, Vec<Option<Digest>>> =
            bundles.iter().map(|it| ((&it.package, &it.name), vec![it.image.digest()])).collect();
        let most = self.request.keep_versions.map_or(usize::MAX, |most| most.get().max(2));
        let mut superseded = Vec::new();
        for old in earlier.iter().flat_map(|it| &it.bundles).chain(earlier.iter().flat_map(|it| &it.superseded)) {
            let Some(builds) = builds.get_mut(&(&old.package, &old.name)) else { continue };
            if !builds.contains(&old.image.digest()) && (builds.len() < most || !self.request.may_change(&old.package))
            {
                builds.push(old.image.digest());
                superseded.push(old);
            }
        }
        let (gatherer, hosts) = (self.gatherer.on(&operator.platforms), HashSet::new());
        let gather = async |old: &lock::Bundle| {
            let image = old.image.to_string();
            let pins = old.images.clone().into_iter().chain(old.image.digest().map(|it| (image.clone(), it))).collect();
            gatherer.bundle(&Subject { name: old.name.clone(), image, pins, ..Subject::default() }, &hosts).await
        };
        let (frozen, open): (Vec<_>, Vec<_>) =
            superseded.into_iter().partition(|old| !self.request.may_change(&old.package));
        draft.frozen.extend(frozen.iter().filter_map(|old| old.image.digest()));
        let mut kept: Vec<lock::Bundle> = frozen.into_iter().cloned().collect();
        for (old, gathered) in open.iter().zip(join_all(open.iter().map(|old| gather(old))).await) {
            let title = format!("`{} {}`", old.package, old.version);
            if let Some(cause) = gathered.obstacle() {
                let message = format!("the earlier build of {title} cannot stay for a rollback");
                draft.faults.warn([Finding::warning(Code::BundleRebuilt, message).cause(cause)]);
                continue;
            }
            if !earlier.iter().any(|catalog| catalog.superseded.contains(old)) {
                let finding = Finding::warning(Code::BundleRebuilt, format!("the publisher has rebuilt {title}"));
                draft.faults.warn([finding.cause("the new build takes its place, and the old one's images stay")]);
            }
            draft.add_bundle(&gathered);
            let mut images = gathered.pins();
            images.remove(&old.image.to_string());
            kept.push(lock::Bundle { images, ..(*old).clone() });
        }
        kept.sort_by(|a, b| (&a.package, &a.name).cmp(&(&b.package, &b.name)));
        kept
    }
}
