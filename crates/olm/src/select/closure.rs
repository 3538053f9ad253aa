//! Grows the wishes of all requests until every kept bundle has what it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_report::Finding;

use super::layout::{self, Layout};
use super::wishes::{Wish, wishes};
use super::{BundleId, Reason, Report, Request, Selection, earlier, judge};
use crate::catalog::{Bundle, Catalog};
use crate::resolve::{Choice, Resolver, Source, Standing};

/// How many bundles below a head are tried in its place. Each try may cost a round of downloads.
const MOST_FALLBACKS: usize = 5;

/// Selects from all catalogs at once, since a dependency may come from any of them.
///
/// A missing package, channel, version or dependency is an error. With `skip_missing` it is a warning, and what it
/// concerns is left out along with all that depends on it.
pub fn select(requests: &[Request], skip_missing: bool) -> Selection {
    let mut shares: Vec<Share> = requests.iter().enumerate().map(|(at, r)| Share::new(at, r, skip_missing)).collect();
    loop {
        let mut round = Round { shares: &shares, packages: shares.iter().map(Share::start).collect() };
        let failures = round.grow();
        let packages = round.packages;
        let mut is_final = true;
        for Failure { request, bundle, finding } in failures {
            let share = &mut shares[request];
            let place = share.wishes.get(&bundle.package).unwrap_or(&Wish::unnamed(request)).place;
            share.report.missing(place, &bundle.name, finding);
            is_final &= !(skip_missing && share.left_out.insert(BundleId::of(&bundle)));
        }
        if is_final {
            return judge::finish(shares, packages);
        }
    }
}

/// One request, and what is settled about it.
pub(super) struct Share<'a> {
    pub position: usize,
    pub request: &'a Request<'a>,
    /// From [`earlier::merged`].
    pub catalog: Catalog,
    pub report: Report,
    wishes: BTreeMap<String, Wish>,
    left_out: BTreeSet<BundleId>,
}

/// A package that crosses.
#[derive(Default)]
pub(super) struct Growing {
    pub wish: Wish,
    /// Dependencies that only an earlier catalog has, by bundle name.
    needed: BTreeMap<String, BTreeSet<Reason>>,
    pub layout: Layout,
    /// [`Request::only`] leaves it as it was.
    pub is_frozen: bool,
    is_laid_out: bool,
}

struct Failure {
    request: usize,
    bundle: Arc<Bundle>,
    finding: Finding,
}

impl<'a> Share<'a> {
    fn new(position: usize, request: &'a Request<'a>, skip_missing: bool) -> Self {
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

    fn start(&self) -> BTreeMap<String, Growing> {
        self.wishes
            .iter()
            .map(|(name, wish)| (name.clone(), Growing { wish: self.with_fallbacks(name, wish), ..Growing::default() }))
            .collect()
    }

    fn with_fallbacks(&self, name: &str, wish: &Wish) -> Wish {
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
    fn standing(&self, bundle: &Bundle) -> Standing {
        if self.left_out.contains(&BundleId::of(bundle)) {
            let hint = format!("make `{bundle}` available, or choose other versions");
            return Standing::Barred { reason: format!("`{bundle}` is left out"), hint };
        }
        if !self.request.may_change(&bundle.package) && self.is_earlier(bundle) {
            return Standing::Preferred;
        }
        let Some(wish) = self.wishes.get(&bundle.package) else { return Standing::Normal };
        match wish.excluding(bundle) {
            _ if wish.seeds.values().any(|seeds| seeds.contains_key(&bundle.name)) => Standing::Preferred,
            Some(limit) if !self.is_earlier(bundle) => Standing::Barred {
                reason: format!("you limited `{}` to `{}`", bundle.package, limit.range),
                hint: format!("allow `{bundle}`, or choose a version that does not need it"),
            },
            _ => Standing::Normal,
        }
    }

    /// Lays out the packages that have changed, and gives their bundles.
    fn lay_out(&self, packages: &mut BTreeMap<String, Growing>) -> Vec<Arc<Bundle>> {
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

/// One attempt, with a fixed set of bundles left out.
struct Round<'a> {
    shares: &'a [Share<'a>],
    /// For each share, by name.
    packages: Vec<BTreeMap<String, Growing>>,
}

impl Round<'_> {
    fn grow(&mut self) -> Vec<Failure> {
        let shares = self.shares;
        // The first sources are the shares' own catalogs. What only an earlier catalog has is a last resort.
        let current = shares.iter().map(|share| (share, &share.catalog, 0));
        let earlier = shares.iter().flat_map(|share| share.request.earlier.iter().map(move |c| (share, *c, -1)));
        let sources: Vec<_> = current.chain(earlier).collect();
        let standing = |source: usize, bundle: &Bundle| sources[source].0.standing(bundle);
        let as_source = |&(share, catalog, priority): &(&'_ Share, _, _)| Source {
            name: &shares[share.position].request.name,
            catalog,
            priority,
        };
        let resolver = Resolver::new(sources.iter().map(as_source)).with_standing(&standing);
        // What `only` leaves as it was goes on with the dependencies that it had.
        let as_before = |source: usize, bundle: &Bundle| match sources[source].0.is_earlier(bundle) {
            true => Standing::Normal,
            false => Standing::Barred { reason: String::new(), hint: String::new() },
        };
        let frozen_resolver = Resolver::new(sources.iter().map(as_source)).with_standing(&as_before);

        let (mut checked, mut resolved, mut failures) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        loop {
            let laid_out = shares
                .iter()
                .zip(&mut self.packages)
                .flat_map(|(share, packages)| share.lay_out(packages).into_iter().map(move |bundle| (share, bundle)));
            let laid_out: Vec<_> = laid_out.collect();
            if laid_out.is_empty() {
                return failures;
            }
            for (share, bundle) in laid_out {
                let (request, id) = (share.position, BundleId::of(&bundle));
                if !checked.insert((request, id.clone())) {
                    continue;
                }
                if let Some(finding) = judge::bundle_fault(share, &bundle) {
                    failures.push(Failure { request, bundle: bundle.clone(), finding });
                }
                if share.request.filter.skip_dependencies
                    || bundle.requires.is_empty()
                    || resolved.contains(&(request, id))
                {
                    continue;
                }
                let is_frozen = !share.request.may_change(&bundle.package) && share.is_earlier(&bundle);
                match if is_frozen { &frozen_resolver } else { &resolver }.closure(&bundle, request) {
                    Err(_) if is_frozen => {}
                    Err(finding) => failures.push(Failure { request, bundle, finding }),
                    Ok(choices) => {
                        for choice in &choices {
                            let Some(source) = choice.candidate.source else { continue };
                            let request = sources[source].0.position;
                            self.add_dependency(request, source < shares.len() && !is_frozen, choice, &choices);
                            // The same solution serves it, so resolving it alone could only add more.
                            resolved.insert((request, BundleId::of(&choice.candidate.bundle)));
                        }
                    }
                }
            }
        }
    }

    fn add_dependency(&mut self, request: usize, is_published: bool, choice: &Choice, all: &[Choice]) {
        let bundle = &choice.candidate.bundle;
        let share = &self.shares[request];
        if !share.request.may_change(&bundle.package) && share.is_earlier(bundle) {
            return;
        }
        let unnamed = || Growing { wish: Wish::unnamed(request), ..Growing::default() };
        let growing = self.packages[request].entry(bundle.package.clone()).or_insert_with(unnamed);
        growing.is_laid_out = false;
        // A bundle that is chosen in one channel need not be in the default one as well.
        let chosen_in = growing.wish.seeds.iter().find(|(_, seeds)| seeds.contains_key(&bundle.name));
        let channel = chosen_in.map(|(name, _)| name).or(choice.candidate.channel.as_ref()).cloned();
        for dependant in all {
            for (dependency, _) in dependant.needs.iter().filter(|(_, provider)| *provider == bundle.package) {
                let requirement = dependency.to_string().replace('`', "");
                let reason = Reason::Dependency { of: dependant.candidate.bundle.to_string(), requirement };
                match channel.as_ref().filter(|_| is_published) {
                    Some(channel) => growing.wish.add(channel, &bundle.name, reason),
                    None => _ = growing.needed.entry(bundle.name.clone()).or_default().insert(reason),
                }
            }
        }
    }
}
