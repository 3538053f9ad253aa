//! Carries on from a receipt. It names nothing, so its digests are matched against what the publisher has today.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferry_archive::lock::{self, CatalogPrint, Fingerprint, Place, Removal};
use ferry_oci::Digest;
use ferry_olm::catalog::{Bundle, Catalog};
use ferry_report::{Code, Finding, count};

use crate::Planner;
use crate::config::Operator;
use crate::continuity::{EarlierCatalog, Route};
use crate::draft::Draft;
use crate::gather::parse;
use crate::lineage::{has_place, is_related};

/// For the digest of a bundle's image: [`lock::BundlePrint::pins`].
pub type RecalledPins = HashMap<Digest, BTreeMap<Digest, Digest>>;

impl Planner<'_> {
    /// Adds to the draft the earlier catalogs that only a receipt tells of.
    pub(super) async fn recall(&self, today: &[(&Operator, &Catalog)], draft: &mut Draft) -> RecalledPins {
        let is_at_hand =
            |content| self.lineage.own.iter().any(|it| it.content.is_some() && it.print.content == content);
        let prints = self.lineage.own.iter().map(|it| &it.print).filter(|print| !is_at_hand(print.content));
        let mut pins = RecalledPins::new();
        for print in prints.flat_map(|print| &print.catalogs) {
            pins.extend(print.bundles.iter().map(|bundle| (bundle.image, bundle.pins.clone())));
            let entry = today.iter().find(|(operator, _)| has_place(print, operator));
            let Some((operator, catalog)) = entry.or(today.iter().find(|(operator, _)| is_related(print, operator)))
            else {
                draft.unnamed.extend(print.bundles.iter().map(|bundle| Removal::Withdrawn { image: bundle.image }));
                continue;
            };
            let place = self.place_of(print, operator).await.unwrap_or_else(|| {
                let message = format!("the receipt does not tell under which name the site has {}", operator.catalog);
                let hint = "list the earlier tag in the config too, for this one transfer";
                let finding =
                    Finding::warning(Code::CatalogUnknown, message).cause("so clusters will not follow to the new one");
                draft.faults.warn([finding.hint(hint)]);
                operator.place()
            });
            let earlier = named(print, Route { place, ..Route::of_entry(operator) }, catalog);
            withdrawn(print, &earlier, catalog, draft);
            draft.earlier.push(earlier);
        }
        pins
    }

    async fn place_of(&self, print: &CatalogPrint, operator: &Operator) -> Option<Place> {
        if has_place(print, operator) {
            return Some(operator.place());
        }
        let source = &operator.catalog.value;
        let path = [operator.path(), source.repository()].into_iter().find(|it| Fingerprint::hide(it) == print.path)?;
        let Some(hidden) = print.tag else { return Some(Place { path: path.to_owned(), tag: None }) };
        let mut tags = Vec::from_iter(operator.tag().map(str::to_owned));
        if operator.catalog.layout.is_none() {
            tags.extend(self.upstream.client.repository(source).ok()?.tags().await.unwrap_or_default());
        }
        let tag = tags.into_iter().find(|tag| Fingerprint::hide(tag) == hidden)?;
        Some(Place { path: path.to_owned(), tag: Some(tag) })
    }
}

/// As much of the print as the publisher's catalog gives names to.
fn named(print: &CatalogPrint, route: Route, today: &Catalog) -> EarlierCatalog {
    let by_name: HashMap<_, _> = print.bundles.iter().map(|bundle| ((bundle.package, bundle.name), bundle)).collect();
    let channels = |bundle: &Bundle| {
        let all = today.packages.get(&bundle.package).into_iter().flat_map(|package| package.channels.values());
        all.filter(|channel| channel.entry(&bundle.name).is_some()).map(|it| it.name.clone()).collect::<Vec<_>>()
    };
    let (mut bundles, mut retired) = (Vec::new(), Vec::new());
    for bundle in today.bundles() {
        let (package, name, version) = (bundle.package.clone(), bundle.name.clone(), bundle.version.to_string());
        let aged = print.aged.contains(&Fingerprint::hide(&name));
        let print_of = by_name.get(&(Fingerprint::hide(&package), Fingerprint::hide(&name)));
        if let Some((print, image)) = print_of.zip(parse(&bundle.image).ok()) {
            let mut channels = channels(bundle);
            let was_in = |channel: &String| print.channels.contains(&Fingerprint::hide(channel));
            if channels.iter().any(was_in) {
                channels.retain(was_in);
            }
            let (image, images, reasons) = (image.with_digest(print.image), BTreeMap::new(), Vec::new());
            bundles.push(lock::Bundle { package, name, version, channels, image, images, reasons, earlier: true });
        } else if aged || print.retired.contains(&Fingerprint::hide(&name)) {
            let channels = channels(bundle).into_iter().collect();
            retired.push(lock::Retired { package, name, version, channels, aged });
        }
    }
    EarlierCatalog { route, mirrored: None, bundles, superseded: Vec::new(), retired, replaces: BTreeSet::new() }
}

/// What the publisher has withdrawn cannot stay without its metadata blobs. Only the loss of a package needs consent.
fn withdrawn(print: &CatalogPrint, named: &EarlierCatalog, today: &Catalog, draft: &mut Draft) {
    let known = draft.earlier.iter().chain([named]).flat_map(|catalog| &catalog.bundles);
    let (names, mut packages): (BTreeSet<_>, BTreeSet<_>) =
        known.map(|bundle| (Fingerprint::hide(&bundle.name), Fingerprint::hide(&bundle.package))).unzip();
    let gone: Vec<_> = print.bundles.iter().filter(|bundle| !names.contains(&bundle.name)).collect();
    packages.extend(today.packages.keys().map(|name| Fingerprint::hide(name)));
    for bundle in &gone {
        let removal = Removal::Withdrawn { image: bundle.image };
        match packages.contains(&bundle.package) {
            true => _ = draft.withdrawn.insert(removal, bundle.package),
            false => _ = draft.unnamed.insert(removal),
        }
    }
    if !gone.is_empty() {
        let message = format!("the site has {} that the publisher has withdrawn", count(gone.len(), "bundle"));
        let finding = Finding::warning(Code::Withdrawn, message)
            .cause("a receipt cannot bring them back, so they leave the catalog");
        draft.faults.warn([finding.hint("to keep them, add `--since` with any volume set that carried them")]);
    }
}
