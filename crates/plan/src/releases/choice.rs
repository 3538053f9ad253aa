//! Asks the update service which releases the config's channels come to.

use std::collections::{BTreeMap, BTreeSet};

use ferry_http::Web;
use ferry_oci::Reference;
use ferry_report::{Code, Exit, Failure, Finding};
use futures::future::{join_all, try_join_all};
use semver::Version;

use super::services;
use super::updates::Updates;
use crate::Planner;
use crate::config::{Product, Releases};
use crate::faults::Faults;

/// The most minor versions whose channels are searched for a path between two of the config's.
const MOST_MINORS: usize = 32;

/// A release to mirror.
pub struct Chosen {
    /// The version and the architecture, as the update service gives them. `platform.release` has neither.
    pub listed: Option<(Version, String)>,
    pub payload: Reference,
    pub product: Product,
    pub line: usize,
    pub channels: BTreeSet<String>,
    pub reasons: Vec<String>,
}

/// The releases of one product for one architecture.
#[derive(Default)]
struct Choice {
    chosen: BTreeMap<Version, Chosen>,
    /// Of every channel that was asked for.
    updates: Updates,
}

impl Planner<'_> {
    pub(super) async fn choose_releases(&self, section: &Releases, faults: &mut Faults) -> Vec<Chosen> {
        if let Some(release) = &section.release {
            let (payload, reasons) = (release.value.clone(), vec!["named in platform.release".to_owned()]);
            let (product, channels) = (Product::Ocp, BTreeSet::new());
            return vec![Chosen { listed: None, payload, product, line: release.line, channels, reasons }];
        }
        let mut chosen = Vec::new();
        for architecture in section.architectures() {
            for product in [Product::Ocp, Product::Okd] {
                let mut choice = self.in_channels(section, product, architecture, faults).await;
                if product == Product::Ocp && !faults.has_errors() {
                    match choice.join_channels(&self.upstream.web, architecture).await {
                        Ok(warning) => faults.warn(warning),
                        Err(failure) => faults.add(failure.exit, failure.findings),
                    }
                }
                faults.warn(self.newest_across(architecture).and_then(|earlier| choice.strands(&earlier)));
                chosen.extend(choice.chosen.into_values());
            }
        }
        chosen.sort_by(|a, b| a.listed.cmp(&b.listed));
        chosen
    }

    async fn in_channels(
        &self,
        section: &Releases,
        product: Product,
        architecture: &str,
        faults: &mut Faults,
    ) -> Choice {
        let channels: Vec<_> = section.channels.iter().filter(|channel| channel.product == product).collect();
        let answers = channels
            .iter()
            .map(|channel| services::updates(&self.upstream.web, product, &channel.name.value, architecture));
        let mut choice = Choice::default();
        for (channel, answer) in channels.iter().zip(join_all(answers).await) {
            let updates = match answer {
                Ok(updates) => updates,
                Err(failure) => {
                    faults.add(failure.exit, failure.findings);
                    continue;
                }
            };
            let (name, line) = (&channel.name.value, channel.name.line);
            let located = |finding: Finding| Finding {
                message: format!("{}: {} ({architecture})", self.config.place(line), finding.message),
                ..finding
            };
            let selected = updates.select(channel);
            choice.updates.merge(updates);
            match selected {
                Ok(selected) => {
                    faults.warn(selected.warning.map(located));
                    choice.add(selected.versions, (product, architecture), (name, line), &selected.reason);
                }
                Err(finding) => faults.add(Exit::Usage, [located(*finding)]),
            }
        }
        choice
    }

    /// The newest release that earlier transfers carried.
    fn newest_across(&self, architecture: &str) -> Option<Version> {
        let releases = self.since.iter().flat_map(|earlier| &earlier.lock.releases);
        releases.filter(|it| it.architecture == architecture).filter_map(|it| it.version.parse().ok()).max()
    }
}

impl Choice {
    fn add(
        &mut self,
        versions: Vec<Version>,
        (product, architecture): (Product, &str),
        (channel, line): (&str, usize),
        reason: &str,
    ) {
        for version in versions {
            let Some(payload) = self.updates.payloads.get(&version).cloned() else { continue };
            let listed = Some((version.clone(), architecture.to_owned()));
            let new = || Chosen { listed, payload, product, line, channels: BTreeSet::new(), reasons: Vec::new() };
            let chosen = self.chosen.entry(version).or_insert_with(new);
            chosen.channels.insert(channel.to_owned());
            chosen.reasons.push(reason.to_owned());
        }
    }

    /// Adds the releases that lead from the lowest of several channels to the highest.
    async fn join_channels(&mut self, web: &Web, architecture: &str) -> Result<Option<Finding>, Failure> {
        let channels: BTreeSet<_> = self.chosen.values().flat_map(|chosen| chosen.channels.clone()).collect();
        let (Some((from, _)), Some((to, last))) = (self.chosen.first_key_value(), self.chosen.last_key_value()) else {
            return Ok(None);
        };
        let Some(channel) = last.channels.first().filter(|_| channels.len() > 1).cloned() else { return Ok(None) };
        let (from, to, line) = (from.clone(), to.clone(), last.line);
        let between = channels_between(&channel, &from, &to).into_iter().filter(|name| !channels.contains(name));
        let answers = between.map(async |name| services::updates(web, Product::Ocp, &name, architecture).await);
        try_join_all(answers).await?.into_iter().for_each(|updates| self.updates.merge(updates));

        let Some(mut route) = self.updates.route(&from, &to, |_| true) else {
            let message =
                format!("no update leads from {from} to {to} ({architecture}), the ends of the config's channels");
            let hint = "both cross, but a cluster cannot move from one to the other; change the bounds if it must";
            return Ok(Some(Finding::warning(Code::NoUpdatePath, message).hint(hint)));
        };
        let warning = route.warning();
        route.versions.retain(|version| !self.chosen.contains_key(version));
        let reason = format!("on the shortest path from {from} to {to}, between channels");
        self.add(route.versions, (Product::Ocp, architecture), (&channel, line), &reason);
        Ok(warning)
    }

    /// A warning if a cluster that runs `earlier` could not reach the newest release with what crosses.
    fn strands(&self, earlier: &Version) -> Option<Finding> {
        let newest = self.chosen.keys().next_back().filter(|newest| *newest > earlier)?;
        if self.updates.route(earlier, newest, |version| self.chosen.contains_key(version)).is_some() {
            return None;
        }
        let message =
            format!("a cluster on {earlier}, which crossed earlier, cannot update to {newest} with this transfer");
        let finding = Finding::warning(Code::NoUpdatePath, message);
        Some(match self.updates.route(earlier, newest, |_| true) {
            Some(route) => finding
                .cause(format!("it would need {route}"))
                .hint(format!("give the channel `minVersion: {earlier}` and `shortestPath: true`")),
            None => finding.hint(format!("add a channel that has {earlier}, with that as its `minVersion`")),
        })
    }
}

/// `stable-4.16` and `stable-4.17`, for `stable-4.18` and the way from 4.15.2 to 4.18.1.
fn channels_between(last: &str, from: &Version, to: &Version) -> Vec<String> {
    let Some((stream, _)) = last.rsplit_once('-').filter(|_| from.major == to.major) else { return Vec::new() };
    (from.minor..to.minor).skip(1).take(MOST_MINORS).map(|minor| format!("{stream}-{}.{minor}", to.major)).collect()
}
