//! One request of a selection, and the packages that it has so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::layout::{self, Layout};
use super::wishes::{Wish, wishes};
use super::{BundleId, Reason, Report, Request, earlier};
use crate::catalog::{Bundle, Catalog};
use crate::resolve::{Obstacle, Standing};

/// How many bundles below a head are tried in its place. Each try may cost a round of downloads.
const MOST_FALLBACKS: usize = 5;

/// One request, and what is settled about it.
pub(super) struct Share<'a> {
    pub position: usize,
    pub request: &'a Request<'a>,
    /// From [`earlier::merged`].
    pub catalog: Catalog,
    pub report: Report,
    pub wishes: BTreeMap<String, Wish>,
    pub left_out: BTreeSet<BundleId>,
}

/// A package that crosses.
#[derive(Default)]
pub(super) struct Growing {
    pub wish: Wish,
    /// Dependencies that only an earlier catalog has, by bundle name.
    pub needed: BTreeMap<String, BTreeSet<Reason>>,
    pub layout: Layout,
    /// [`Request::only`] leaves it as it was.
    pub is_frozen: bool,
    pub is_laid_out: bool,
}

impl<'a> Share<'a> {
    pub fn new(position: usize, request: &'a Request<'a>, skip_missing: bool) -> Self {
        let mut report = Report { skip_missing, ..Report::default() };
        let wishes = wishes(position, request, &mut report);
        Self {
            position,
            request,
            catalog: earlier::merged(request),
            report,
            wishes,
            left_out: request.leave_out.clone(),
        }
    }

    pub fn start(&self) -> BTreeMap<String, Growing> {
        self.wishes
            .iter()
            .map(|(name, wish)| (name.clone(), Growing { wish: self.with_fallbacks(name, wish), ..Growing::default() }))
            .collect()
    }

    pub fn with_fallbacks(&self, name: &str, wish: &Wish) -> Wish {
        let mut grown = wish.clone();
        let Some(package) = self.request.catalog.packages.get(name).filter(|_| self.request.falls_back) else {
            return grown;
        };
        let is_left_out = |bundle: &Bundle| self.left_out.contains(&BundleId::of(bundle));
        for (channel, seeds) in wish.seeds.iter().filter_map(|(name, seeds)| Some((package.channels.get(name)?, seeds)))
        {
            let as_head = Reason::Head { channel: channel.name.clone() };
            let is_wished =
                |head: &&Arc<Bundle>| seeds.get(&head.name).is_some_and(|reasons| reasons.contains(&as_head));
            let Some(head) = package.head(channel).filter(is_wished).filter(|head| is_left_out(head)) else { continue };
            let older = package.bundles_in(channel).into_iter().rev().filter(|bundle| bundle.cmp_version(head).is_lt());
            if let Some(bundle) = older.take(MOST_FALLBACKS).find(|bundle| !is_left_out(bundle)) {
                grown.add(&channel.name, &bundle.name, Reason::Fallback { channel: channel.name.clone() });
            }
        }
        grown
    }

    pub fn is_earlier(&self, bundle: &Bundle) -> bool {
        self.request.earlier.iter().any(|catalog| catalog.bundle(&bundle.package, &bundle.name).is_some())
    }

    /// A bundle that crosses anyway is the best dependency, and the configuration's bounds hold for dependencies too.
    pub fn standing(&self, bundle: &Bundle) -> Standing {
        if self.left_out.contains(&BundleId::of(bundle)) {
            let hint = format!("make `{bundle}` available, or choose other versions");
            return Standing::Barred(Obstacle { reason: format!("`{bundle}` is left out"), hint });
        }
        if !self.request.may_change(&bundle.package) && self.is_earlier(bundle) {
            return Standing::Preferred;
        }
        let Some(wish) = self.wishes.get(&bundle.package) else { return Standing::Normal };
        match wish.excluding(bundle) {
            _ if wish.seeds.values().any(|seeds| seeds.contains_key(&bundle.name)) => Standing::Preferred,
            Some(limit) if !self.is_earlier(bundle) => Standing::Barred(Obstacle {
                reason: format!("you limited `{}` to `{}`", bundle.package, limit.range),
                hint: format!("allow `{bundle}`, or choose a version that does not need it"),
            }),
            _ => Standing::Normal,
        }
    }

    /// Lays out the packages that have changed, and gives their bundles.
    pub fn lay_out(&self, packages: &mut BTreeMap<String, Growing>) -> Vec<Arc<Bundle>> {
        let mut bundles = Vec::new();
        for (name, growing) in packages.iter_mut().filter(|(_, growing)| !growing.is_laid_out) {
            let Some(package) = self.catalog.packages.get(name) else { continue };
            let may_change = self.request.may_change(name);
            growing.is_frozen = !may_change && growing.wish.seeds.is_empty();
            growing.layout = match growing.is_frozen {
                true => self.request.earlier_package(name).map(Layout::as_it_was).unwrap_or_default(),
                false => layout::layout(&layout::Input {
                    package,
                    wish: &growing.wish,
                    earlier: self.request.earlier.iter().filter_map(|catalog| catalog.packages.get(name)).collect(),
                    retired: self.request.retired.iter().filter(|it| it.id.package == *name).collect(),
                    keep_versions: self.request.keep_versions,
                    sheds: may_change,
                    needed: &growing.needed,
                    is_left_out: &|bundle| {
                        self.left_out.contains(&BundleId { package: name.clone(), name: bundle.into() })
                    },
                }),
            };
            growing.is_laid_out = true;
            bundles.extend(growing.layout.reasons.keys().filter_map(|name| package.bundles.get(name)).cloned());
        }
        bundles
    }
}
