//! A bundle stays while one that stays cannot be installed without it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, CatalogImage, Keep};
use ferry_olm::resolve::Resolver;
use ferry_registry::blocking;
use ferry_report::{Exit, Failure, OrFail};

use super::Chosen;
use crate::{Component, Kind, Ledger};

/// Takes such bundles out of `chosen`, and returns each with the bundle that needs it.
pub async fn spare(
    ledger: &Ledger,
    components: &[Component],
    chosen: &mut Chosen,
) -> Result<Vec<(usize, usize)>, Failure> {
    let offered = components.iter().enumerate().filter_map(|(at, component)| match &component.kind {
        Kind::Bundle(offer, bundle) if offer.is_current => Some((at, &offer.image, bundle)),
        _ => None,
    });
    if !offered.clone().any(|(at, ..)| chosen.contains(&at)) {
        return Ok(Vec::new());
    }
    let (mut catalogs, mut bundles) = (BTreeMap::new(), Vec::new());
    for (at, image, bundle) in offered {
        if !catalogs.contains_key(image) {
            let (store, digest) = (ledger.client.store(&image.0), image.1);
            let read = blocking(move || CatalogImage::read(&store, &digest, Keep::Nothing)).await;
            catalogs.insert(image, read.or_fail(Exit::Failed, format!("cannot read the catalog {}", image.0))?.catalog);
        }
        bundles.extend(catalogs[image].bundle(&bundle.package, &bundle.name).map(|bundle| (at, bundle.clone())));
    }
    Ok(needed(&bundles, chosen))
}

fn needed(bundles: &[(usize, Arc<Bundle>)], chosen: &mut Chosen) -> Vec<(usize, usize)> {
    let (resolver, mut spared) = (Resolver::new([]), Vec::new());
    let mut pending: Vec<_> = bundles.iter().filter(|(at, _)| !chosen.contains(at)).collect();
    while let Some((dependant, bundle)) = pending.pop() {
        for requirement in &bundle.requires {
            let providers: Vec<_> = bundles.iter().filter(|(_, other)| resolver.passes(other, requirement)).collect();
            let all_go = providers.iter().all(|(at, _)| chosen.contains(at));
            if let Some(newest) = providers.into_iter().max_by(|a, b| a.1.cmp_version(&b.1)).filter(|_| all_go) {
                chosen.remove(&newest.0);
                spared.push((newest.0, *dependant));
                pending.push(newest);
            }
        }
    }
    spared
}
