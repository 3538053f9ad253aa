//! What a member could be next, before dependencies are considered.

use std::collections::HashSet;
use std::sync::Arc;

use ferry_report::{Code, Finding, nearest, some_of};

use super::offers::{Offer, ranked};
use super::{Candidate, Member, Movement, Resolver};
use crate::catalog::{Bundle, Channel, Package};

/// A channel that a member follows.
struct Followed<'a> {
    source: usize,
    package: &'a Package,
    channel: &'a Channel,
}

impl Member {
    pub(super) fn admits(&self, bundle: &Bundle) -> bool {
        self.version.as_ref().is_none_or(|range| range.contains(&bundle.version))
    }

    pub(super) fn allows_catalog(&self, name: &str) -> bool {
        self.catalogs.is_empty() || self.catalogs.iter().any(|allowed| allowed == name)
    }

    /// `etcd >=0.9`.
    pub(super) fn request(&self) -> String {
        self.version.as_ref().map_or(self.package.clone(), |range| format!("{} {range}", self.package))
    }
}

impl<'a> Resolver<'a> {
    /// What the member could install or move to, best first, whatever the dependencies and even if it must stay.
    pub fn candidates(&self, member: &Member) -> Vec<Candidate> {
        self.options(member).iter().map(Offer::candidate).collect()
    }

    pub(super) fn options(&self, member: &Member) -> Vec<Offer<'a>> {
        let followed = self.followed(member);
        let mut targets: Vec<Offer> = followed.iter().flat_map(|f| ranked(f.source, f.package, f.channel)).collect();
        targets.retain(|offer| member.admits(offer.bundle) && !member.avoid.contains(&offer.bundle.name));
        if member.channels.len() > 1 {
            // Channels that were asked for together are equals.
            let key = |offer: &Offer| {
                let from = followed.iter().position(|followed| Some(followed.source) == offer.source);
                (
                    from,
                    from.is_some_and(|at| followed[at].package.deprecations.bundles.contains_key(&offer.bundle.name)),
                )
            };
            targets.sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| b.bundle.cmp_version(a.bundle)));
        }
        let mut options = match &member.installed {
            None => targets,
            Some(installed) if member.movement == Movement::Anywhere => {
                let is_in_range = member.admits(&installed.bundle);
                targets.retain(|offer| !is_in_range || offer.bundle.cmp_version(&installed.bundle).is_gt());
                targets
            }
            Some(installed) => steps(member, &installed.bundle, &followed, &targets),
        };
        let mut seen = HashSet::new();
        options.retain(|offer| seen.insert((offer.source, offer.bundle.name.as_str())));
        options
    }

    /// The step that the member would take if it had none to avoid.
    fn avoided_step(&self, member: &Member) -> Option<&'a Arc<Bundle>> {
        self.options(&Member { avoid: Vec::new(), ..member.clone() }).first().map(|offer| offer.bundle)
    }

    /// The package in each catalog that the member may use, best first.
    fn packages(&self, member: &Member) -> Vec<(usize, &'a Package)> {
        let mut allowed = self.order.clone();
        allowed.retain(|at| member.allows_catalog(self.sources[*at].name));
        let home = member.installed.as_ref().and_then(|installed| installed.catalog.as_deref());
        if let Some(&home) = allowed.iter().find(|at| Some(self.sources[**at].name) == home) {
            allowed = vec![home];
        }
        allowed
            .into_iter()
            .filter_map(|at| Some((at, self.sources[at].catalog.packages.get(&member.package)?)))
            .collect()
    }

    fn followed(&self, member: &Member) -> Vec<Followed<'a>> {
        let mut followed = Vec::new();
        for (source, package) in self.packages(member) {
            let channels = package.channels_by_preference().filter(|channel| match member.channels[..] {
                [] => channel.name == package.default_channel,
                _ => member.channels.contains(&channel.name),
            });
            followed.extend(channels.map(|channel| Followed { source, package, channel }));
        }
        followed
    }

    /// Why a member has no options.
    pub(super) fn dead_end(&self, member: &Member) -> Finding {
        let (name, packages, followed) = (&member.package, self.packages(member), self.followed(member));
        if packages.is_empty() {
            return self.unknown_package(member);
        }
        let all_channels = || packages.iter().flat_map(|(_, p)| p.channels.values().map(move |channel| (*p, channel)));
        if followed.is_empty() {
            let known: Vec<_> = all_channels().map(|(_, channel)| channel.name.as_str()).collect();
            let asked = member.channels.first().unwrap_or(&packages[0].1.default_channel);
            let hint = nearest(asked, known.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
            return Finding::error(Code::ChannelMissing, format!("`{name}` has no channel `{asked}`"))
                .hint(hint.unwrap_or_else(|| format!("choose among its channels: {}", some_of(known, 8))));
        }
        let channels = some_of(followed.iter().map(|followed| format!("`{}`", followed.channel.name)), 4);
        let offered: Vec<_> = followed.iter().flat_map(|f| f.package.bundles_in(f.channel).into_iter().rev()).collect();
        let fitting = offered.iter().find(|bundle| member.admits(bundle));
        if let (Some(installed), Some(target)) = (&member.installed, fitting) {
            let message = format!("no upgrade path leads from `{}` to `{}`", installed.bundle, member.request());
            if let Some(step) = self.avoided_step(member) {
                return Finding::error(Code::NoUpgradePath, message)
.cause(format!("the path begins with `{step}`, but a version on it has failed, is not approved or does not fit the cluster"))
.hint("mirror a version that skips that one, or force the upgrade graph");
            }
            let cause = match target.cmp_version(&installed.bundle).is_lt() {
                true => format!("`{target}` is older, and upgrades only lead forward"),
                false => format!("channel {channels} has `{target}`, but not the steps that lead to it"),
            };
            return Finding::error(Code::NoUpgradePath, message)
                .cause(cause)
                .hint("ask for a version that can be reached, mirror the steps between, or force the upgrade graph");
        }
        let finding =
            Finding::error(Code::VersionMissing, format!("no version of `{name}` fits `{}`", member.request()))
                .cause(format!("channel {channels} has {}", some_of(offered.iter().map(|bundle| &bundle.version), 8)));
        if let Some(bundle) = fitting {
            return finding.cause(format!("`{bundle}` is ruled out: it has failed, or is marked `olm.deprecated`"));
        }
        let elsewhere = all_channels().find_map(|(package, channel)| {
            let bundle = package.bundles_in(channel).into_iter().rfind(|bundle| member.admits(bundle))?;
            Some(format!("follow the channel `{}`, which has {}", channel.name, bundle.version))
        });
        let suffix = member.version.as_ref().and_then(|range| range.suffix_hint(offered.iter().map(|b| &b.version)));
        finding.hint(suffix.or(elsewhere).unwrap_or_else(|| "ask for one of these, or mirror that version".into()))
    }

    fn unknown_package(&self, member: &Member) -> Finding {
        let name = &member.package;
        let sources = || self.order.iter().map(|at| &self.sources[*at]);
        if let Some(source) = sources().find(|source| source.catalog.packages.contains_key(name)) {
            return Finding::error(
                Code::PackageMissing,
                format!("the package `{name}` is not in the catalogs that it may use"),
            )
            .hint(format!("use the catalog `{}`, which has it", source.name));
        }
        let known = sources().flat_map(|source| source.catalog.packages.keys()).map(String::as_str);
        let hint = nearest(name, known).map(|meant| format!("did you mean `{meant}`?"));
        Finding::error(Code::PackageMissing, format!("no catalog has the package `{name}`"))
            .hint(hint.unwrap_or_else(|| "add a catalog that has it".into()))
    }
}

/// The upgrades of `installed` that lead to one of `targets`: first those towards the best target, the newest first.
fn steps<'a>(member: &Member, installed: &Bundle, followed: &[Followed<'a>], targets: &[Offer<'a>]) -> Vec<Offer<'a>> {
    // A bundle that is in range never leaves it, not even on the way to a better one.
    let may_stop_at =
        |bundle: &Bundle| !member.avoid.contains(&bundle.name) && (member.admits(bundle) || !member.admits(installed));
    let mut steps = Vec::new();
    for Followed { source, package, channel } in followed {
        let mut upgrades = package.upgrades(channel, installed);
        upgrades.retain(|bundle| may_stop_at(bundle) && !bundle.is_forbidden());
        if upgrades.is_empty() {
            continue;
        }
        let graph = package.graph(channel);
        for (rank, target) in targets.iter().enumerate().filter(|(_, target)| target.source == Some(*source)) {
            let Some(target) = graph.position(&target.bundle.name).filter(|_| !upgrades.is_empty()) else { continue };
            let routes = graph.routes(target, |at| may_stop_at(graph.bundles()[at]).then_some(0));
            let leading = upgrades.extract_if(.., |b| graph.position(&b.name).is_some_and(|at| routes[at].is_some()));
            steps.extend(
                leading.map(|bundle| (rank, Offer { bundle, source: Some(*source), channel: Some(&channel.name) })),
            );
        }
    }
    steps.sort_by(|(a_rank, a), (b_rank, b)| a_rank.cmp(b_rank).then_with(|| b.bundle.cmp_version(a.bundle)));
    steps.into_iter().map(|(_, offer)| offer).collect()
}
