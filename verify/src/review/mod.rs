//! What a transfer changes, for whoever approves it. These types are `--json` output.
//!
//! It is worked out from catalogs, bundles and manifests, each read by its digest. The lock only leads to them.

mod contents;
mod packages;
mod sources;
mod text;

use std::collections::BTreeSet;
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::Lock;
use ferry_oci::{Overlay, Store};
use ferry_olm::catalog::{CatalogImage, Keep};
use ferry_report::some_of;
use ferry_trust::Policy;
use serde::Serialize;

use crate::{delta, stranded};

pub use contents::Contents;
pub use packages::PackageChange;
pub use sources::{Coverage, Sources};

const LATER: &str = "the transfer that was given as earlier is a later one, or this one was made without `--since`; \
    so everything counts as new";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    /// Whether there is no earlier transfer, so that all is new.
    pub is_first: bool,
    /// What needs a decision, outside any one package.
    pub concerns: Vec<String>,
    /// Those that need a decision come first.
    pub packages: Vec<PackageChange>,
    #[serde(flatten)]
    pub sources: Sources,
    #[serde(flatten)]
    pub contents: Contents,
}

/// The two sides of a review, with the blobs of both. A lock that was copied alone has none of its own.
struct Sides<'a> {
    old: &'a [&'a Lock],
    new: &'a Lock,
    store: &'a dyn Store,
}

impl Review {
    /// `earlier` are the transfers that the site has. Only a `policy` can tell who has signed an image.
    pub fn of(earlier: &[Transfer], new: &Transfer, policy: Option<&Policy>) -> Self {
        let store = Overlay([new].into_iter().chain(earlier).map(|it| Arc::clone(&it.store)).collect());
        // Against a later transfer nothing would be new.
        let (later, old): (Vec<_>, Vec<_>) = earlier
            .iter()
            .map(|it| &*it.lock)
            .partition(|lock| lock.stream.includes(new.lock.stream.id) && lock.stream.number > new.lock.stream.number);
        let sides = Sides { old: &old, new: &new.lock, store: &store };
        let images = sources::NewImages::of(&sides);
        let (sources, packages) = (Sources::of(&sides, &images, policy), packages::changes(&sides, &images));
        let listed = |what: &str, all: Vec<String>| (!all.is_empty()).then(|| format!("{what}: {}", some_of(all, 10)));
        let names = |all: &BTreeSet<String>| Vec::from_iter(all.iter().cloned());
        let key = |lock: &Lock| lock.archive.as_ref().map(|settings| settings.signer);
        let has_other_key = key(sides.new).is_some_and(|new| {
            let before = Vec::from_iter(old.iter().filter_map(|lock| key(lock)));
            !before.is_empty() && !before.contains(&new)
        });
        let concerns = [
            (!later.is_empty()).then(|| LATER.to_owned()),
            listed("new source registries", names(&sources.new_registries)),
            listed("new signers", sources.new_signers.as_ref().map(names).unwrap_or_default()),
            listed("signed before, and now with no signature", names(&sources.no_longer_signed)),
            listed("platforms that no longer cross", names(&contents::lost_platforms(&old, sides.new, &store))),
            has_other_key.then(|| "the archive names another signing key than the earlier one".to_owned()),
        ];
        let removals = sides.new.removals.iter().filter(|it| old.iter().all(|lock| !lock.removals.contains(it)));
        let dropped = delta::unrecorded_removals(sides.new, &[&old[..], &later].concat()).into_iter();
        let dropped =
            dropped.map(|it| format!("it does not follow the earlier transfer, and drops {}", it.causes.concat()));
        let concerns = concerns.into_iter().flatten().chain(dropped).chain(removals.map(ToString::to_string));
        let concerns = concerns.chain(listed("no upgrade path leads on from", newly_stranded(&sides))).collect();
        Self {
            is_first: earlier.is_empty(),
            concerns,
            packages,
            sources,
            contents: Contents::between(&old, sides.new, &store),
        }
    }

    /// The packages that need a decision.
    pub fn to_decide(&self) -> impl Iterator<Item = &PackageChange> {
        self.packages.iter().filter(|package| !package.flags.is_empty())
    }
}

fn newly_stranded(sides: &Sides) -> Vec<String> {
    let of = |lock: &Lock| {
        let suspects = lock.catalogs.iter().filter(|it| !it.stranded.is_empty() || !it.retired.is_empty());
        let read = suspects
            .filter_map(|it| Some((it, CatalogImage::read(sides.store, &it.mirrored.digest, Keep::Nothing).ok()?)));
        let versions = read.flat_map(|(entry, image)| stranded::versions(entry, &image.catalog));
        BTreeSet::from_iter(
            versions.flat_map(|(package, all)| all.into_iter().map(move |it| format!("{package} {it}"))),
        )
    };
    Vec::from_iter(sides.old.iter().fold(of(sides.new), |new, old| &new - &of(old)))
}
