//! The versions that a catalog says need a newer Kubernetes, and that the resolver therefore passes over. Nothing here
//! does I/O.

use std::collections::BTreeMap;

use ferry_olm::catalog::Bundle;
use ferry_olm::facts::Release;
use ferry_olm::range::Version;

use super::offer::View;
use super::solution::{World, followed_channels, limits};
use crate::api::{Problem, Revision};

impl World {
    pub(super) fn too_old_for(&self, bundle: &Bundle) -> Option<Problem> {
        let (kube, least) = (self.kube?, bundle.summary.min_kube_version.parse::<Release>().ok()?);
        kube.is_below(least).then(|| {
            let message = format!(
                "`{}` will not install on Kubernetes {kube}: its minKubeVersion is {least}. Update the cluster to get it.",
                bundle.name
            );
            Problem::new("KubernetesTooOld", message)
        })
    }
}

impl View<'_> {
    /// Why the first such version on the Extension's way is passed over.
    pub(super) fn passed_over(&self) -> Option<Problem> {
        let (spec, standing) = (self.facts.spec, self.facts.standing());
        let (range, installed) = (limits(spec).ok()?.0, standing.and_then(Revision::catalog_entry));
        let (channels, mut later) = (followed_channels(spec, standing), BTreeMap::new());
        for content in self.catalogs().into_iter().filter_map(|(_, known)| known.content.as_ref()) {
            let Some(package) = content.catalog.packages.get(spec.package.as_ref()?) else { continue };
            let names = if channels.is_empty() { std::slice::from_ref(&package.default_channel) } else { &channels };
            let offered = names.iter().filter_map(|it| package.channels.get(it)).flat_map(|it| package.bundles_in(it));
            let offered = offered.filter(|it| installed.as_ref().is_none_or(|own| it.version > own.version));
            later.extend(offered.map(|it| (&it.version, it)));
        }
        let is_wanted = |version| range.as_ref().is_none_or(|range| range.contains(version));
        let goal = *later.keys().rfind(|version| is_wanted(version))?;
        // An update may have to pass through versions outside the range.
        let mut on_the_way =
            later.range::<&Version, _>(..=goal).filter(|(version, _)| installed.is_some() || is_wanted(version));
        on_the_way.find_map(|(_, bundle)| self.world.too_old_for(bundle))
    }
}
