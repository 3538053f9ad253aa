//! Grows the wishes of all requests until every kept bundle has what it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_report::Finding;

use super::share::{Growing, Share};
use super::wishes::Wish;
use super::{BundleId, Reason, Request, Selection, judge};
use crate::catalog::Bundle;
use crate::resolve::{Choice, Obstacle, Resolver, Source, Standing};
use crate::subscriptions::Mention;

/// Selects from all catalogs at once, since a dependency may come from any of them.
///
/// A missing package, channel, version or dependency is an error. With `skip_missing` it is a warning, and what it
/// concerns is left out along with all that depends on it.
///
/// The `listed` bundles cross outside any catalog. What they need is added where the catalogs have it.
pub fn select(requests: &[Request], listed: &[Arc<Bundle>], skip_missing: bool) -> Selection {
    let mut shares: Vec<Share> = requests.iter().enumerate().map(|(at, r)| Share::new(at, r, skip_missing)).collect();
    loop {
        let mut round = Round { shares: &shares, packages: shares.iter().map(Share::start).collect() };
        let failures = round.grow(listed);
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

struct Failure {
    request: usize,
    bundle: Arc<Bundle>,
    finding: Finding,
}

/// One attempt, with a fixed set of bundles left out.
struct Round<'a> {
    shares: &'a [Share<'a>],
    /// For each share, by name.
    packages: Vec<BTreeMap<String, Growing>>,
}

impl Round<'_> {
    fn grow(&mut self, listed: &[Arc<Bundle>]) -> Vec<Failure> {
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
            false => Standing::Barred(Obstacle::default()),
        };
        let frozen_resolver = Resolver::new(sources.iter().map(as_source)).with_standing(&as_before);

        let (mut checked, mut resolved, mut failures) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let homes = Vec::from_iter(sources.iter().map(|(share, ..)| share.position));
        for choices in listed.iter().filter_map(|bundle| resolver.closure_beside(bundle, listed).ok()) {
            resolved.extend(self.add_solution(&choices, &homes, false));
        }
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
                if share.request.filter.skip_dependencies {
                    continue;
                }
                for mention in share.request.mentions.get(&id).copied().unwrap_or_default() {
                    self.add_subscribed(&resolver, share, &bundle, mention);
                }
                if bundle.requires.is_empty() || resolved.contains(&(request, id)) {
                    continue;
                }
                let is_frozen = !share.request.may_change(&bundle.package) && share.is_earlier(&bundle);
                match if is_frozen { &frozen_resolver } else { &resolver }.closure(&bundle, request) {
                    Err(_) if is_frozen => {}
                    Err(finding) => failures.push(Failure { request, bundle, finding }),
                    Ok(choices) => resolved.extend(self.add_solution(&choices, &homes, is_frozen)),
                }
            }
        }
    }

    /// Adds the dependencies among `choices`, and returns them: the same solution serves each, so resolving one alone could
    /// only add more. `homes` has the request of each source.
    fn add_solution(&mut self, choices: &[Choice], homes: &[usize], is_frozen: bool) -> Vec<(usize, BundleId)> {
        let (mut reasons, mut added) = (dependency_reasons(choices), Vec::new());
        for (choice, source) in choices.iter().filter_map(|choice| Some((choice, choice.candidate.source?))) {
            let reasons = reasons.remove(choice.package()).unwrap_or_default();
            let listed = (&*choice.candidate.bundle, choice.candidate.channel.as_deref());
            self.add_dependency(homes[source], source < self.shares.len() && !is_frozen, listed, reasons);
            added.push((homes[source], BundleId::of(&choice.candidate.bundle)));
        }
        added
    }

    /// Adds what `mention` names in the subscriber's catalog, or else in another. An operator may name more than a site
    /// uses, so what cannot be installed stays behind, and `verify` warns of it.
    fn add_subscribed(&mut self, resolver: &Resolver, own: &Share, subscriber: &Bundle, mention: &Mention) {
        let mut shares = [own].into_iter().chain(self.shares);
        let found = shares.find_map(|share| Some((share, share.request.catalog.packages.get(&mention.package)?)));
        let earlier = || Some((own, own.request.earlier_package(&mention.package)?));
        let Some((share, package)) = found.or_else(earlier) else { return };
        let is_frozen =
            !share.request.may_change(&package.name) && share.request.earlier_package(&package.name).is_some();
        if is_frozen && !own.request.may_change(&subscriber.package) {
            return;
        }
        for (channel, bundle) in mention.find_in(package) {
            let is_barred = matches!(share.standing(bundle), Standing::Barred(_));
            if !is_barred && resolver.closure(bundle, share.position).is_ok() {
                let reasons = vec![Reason::Subscribed { of: subscriber.to_string() }];
                self.add_dependency(share.position, found.is_some(), (bundle, Some(channel)), reasons);
            }
        }
    }

    fn add_dependency(
        &mut self,
        request: usize,
        is_published: bool,
        (bundle, channel): (&Bundle, Option<&str>),
        reasons: Vec<Reason>,
    ) {
        let share = &self.shares[request];
        if !share.request.may_change(&bundle.package) && share.is_earlier(bundle) {
            return;
        }
        let unnamed = || Growing { wish: Wish::unnamed(request), ..Growing::default() };
        let growing = self.packages[request].entry(bundle.package.clone()).or_insert_with(unnamed);
        growing.is_laid_out = false;
        // A bundle that is chosen in one channel need not be in the default one as well. A Subscription needs its own.
        let chosen_in = growing.wish.seeds.iter().find(|(_, seeds)| seeds.contains_key(&bundle.name));
        let is_named = reasons.iter().any(|reason| matches!(reason, Reason::Subscribed { .. }));
        let channel = chosen_in.filter(|_| !is_named).map(|(name, _)| name.as_str()).or(channel).map(str::to_owned);
        for reason in reasons {
            match channel.as_ref().filter(|_| is_published) {
                Some(channel) => growing.wish.add(channel, &bundle.name, reason),
                None => _ = growing.needed.entry(bundle.name.clone()).or_default().insert(reason),
            }
        }
    }
}

/// Who needs each package of a solution, and for what.
fn dependency_reasons(choices: &[Choice]) -> BTreeMap<&str, Vec<Reason>> {
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    for dependant in choices {
        for (dependency, provider) in &dependant.needs {
            let (of, requirement) = (dependant.candidate.bundle.to_string(), dependency.to_string().replace('`', ""));
            reasons.entry(provider.as_str()).or_default().push(Reason::Dependency { of, requirement });
        }
    }
    reasons
}
