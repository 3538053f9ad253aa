//! Which of the registry's bundles, releases, charts and images a `DeleteImageSetConfiguration` names. No I/O.

use std::collections::BTreeSet;

use ferry_archive::lock;
use ferry_olm::range::{UserRange, parse_lenient_version, parse_version};
use ferry_plan::Artifact;
use ferry_plan::config::{AdditionalImage, Chart, Config, Operator, Package, ReleaseChannel, Releases, Versions};
use ferry_report::{Code, Finding, nearest};
use ferry_site::delete::Chosen;
use ferry_site::{Component, Kind, Offer};

struct Chooser<'a> {
    config: &'a Config,
    components: &'a [Component],
    /// Only then does a catalog's source name it, wherever it was put. Otherwise that may be another team's.
    has_one_stream: bool,
    chosen: Chosen,
    findings: Vec<Finding>,
}

pub fn choose(config: &Config, components: &[Component], has_one_stream: bool) -> (Chosen, Vec<Finding>) {
    let mut chooser = Chooser { config, components, has_one_stream, chosen: Chosen::new(), findings: Vec::new() };
    config.operators.iter().for_each(|operator| chooser.operator(operator));
    config.platform.iter().for_each(|releases| chooser.releases(releases));
    for repository in &config.helm.repositories {
        let is_from = |chart: &lock::Chart| match repository.url.value.strip_prefix("oci://") {
            Some(place) => chart.reference.name().rsplit_once('/').is_some_and(|(parent, _)| parent == place),
            None => is_packed_as(Some(&repository.name.value), chart),
        };
        if repository.charts.is_empty() {
            let is_named = |kind: &Kind| matches!(kind, Kind::Chart(chart) if is_from(chart));
            chooser.take(repository.name.line, &repository.name.value, is_named);
        }
        repository.charts.iter().for_each(|chart| chooser.chart(chart, is_from));
    }
    config.helm.local.iter().for_each(|chart| chooser.chart(chart, |chart| is_packed_as(None, chart)));
    for entry in config.file_entries() {
        let is_named = |kind: &Kind| matches!(kind, Kind::Files(set) if set.name == entry.name.value);
        chooser.take(entry.name.line, &entry.name.value, is_named);
    }
    for image in &config.additional_images {
        chooser.take(image.name.line, &image.name.to_string(), |kind| is_image(image, kind));
    }
    (chooser.chosen, chooser.findings)
}

impl Chooser<'_> {
    /// What is already gone is only a warning, so that a script can run twice.
    fn take(&mut self, line: usize, name: &str, is_named: impl Fn(&Kind) -> bool) -> Option<&mut Finding> {
        let named: Vec<_> = (0..self.components.len()).filter(|at| is_named(&self.components[*at].kind)).collect();
        if !named.is_empty() {
            self.chosen.extend(named);
            return None;
        }
        let message = format!("{}: the registry has nothing that this selects of `{name}`", self.config.place(line));
        self.findings.push(Finding::warning(Code::NothingToDelete, message));
        self.findings.last_mut()
    }

    fn operator(&mut self, operator: &Operator) {
        let is_by_source = self.has_one_stream && operator.target_catalog.is_none() && operator.target_tag.is_none();
        let is_catalog = |offer: &Offer| {
            (offer.place.path.as_str(), offer.place.tag.as_deref()) == (operator.path(), operator.tag())
                || (is_by_source && offer.source == operator.catalog.value)
        };
        if operator.packages.is_empty() {
            let is_named = |kind: &Kind| matches!(kind, Kind::Bundle(offer, _) if is_catalog(offer));
            self.take(operator.catalog.line, &operator.catalog.to_string(), is_named);
        }
        let offered = self.components.iter().filter_map(|component| match &component.kind {
            Kind::Bundle(offer, bundle) if is_catalog(offer) => Some(bundle.package.as_str()),
            _ => None,
        });
        let offered: BTreeSet<_> = offered.collect();
        for package in &operator.packages {
            let name = &package.name.value;
            let is_named = |kind: &Kind| matches!(kind, Kind::Bundle(offer, bundle) if is_catalog(offer) && is_bundle(package, bundle));
            if let Some(nothing) = self.take(package.name.line, name, is_named) {
                nothing.hint = match nearest(name, offered.iter().copied()) {
                    _ if offered.contains(name.as_str()) => {
                        Some("check the versions; a bundle stays while it is in a channel that is not named".into())
                    }
                    _ if offered.is_empty() => {
                        Some("give the catalog the `targetCatalog` and `targetTag` that it was mirrored with".into())
                    }
                    meant => meant.map(|meant| format!("did you mean `{meant}`?")),
                };
            }
        }
    }

    fn releases(&mut self, releases: &Releases) {
        let architectures = releases.architectures();
        let mirrored = || {
            let all = self.components.iter().filter_map(|component| match &component.kind {
                Kind::Release(release) => Some(release),
                _ => None,
            });
            all.filter(|release| architectures.contains(&release.architecture.as_str()))
        };
        let by_channel: Vec<_> = releases.channels.iter().map(|channel| in_channel(channel, mirrored())).collect();
        for (channel, digests) in releases.channels.iter().zip(by_channel) {
            let is_named = |kind: &Kind| matches!(kind, Kind::Release(it) if digests.contains(&it.digest));
            self.take(channel.name.line, &channel.name.value, is_named);
        }
        if let Some(named) = &releases.release {
            let is_it = |release: &lock::Release| match named.value.digest() {
                Some(digest) => digest == release.digest,
                // All payloads land in one repository.
                None => named.value.tag() == release.reference.tag(),
            };
            self.take(named.line, &named.value.to_string(), |kind| matches!(kind, Kind::Release(it) if is_it(it)));
        }
        if releases.graph {
            self.take(releases.line, "graph", |kind| matches!(kind, Kind::Graph));
        }
    }

    fn chart(&mut self, named: &Chart, is_from: impl Fn(&lock::Chart) -> bool) {
        let is_version = |version: &str| {
            named.version.as_ref().is_none_or(|asked| asked.value == version || is_in(&asked.value, version))
        };
        self.take(named.name.line, &named.name.value, |kind| {
            matches!(kind, Kind::Chart(it) if is_from(it) && it.name == named.name.value && is_version(&it.version))
        });
    }
}

fn is_packed_as(repository: Option<&str>, chart: &lock::Chart) -> bool {
    Artifact::name(repository, &chart.name, &chart.version).is_ok_and(|name| name.name() == chart.reference.name())
}

pub fn is_image(named: &AdditionalImage, kind: &Kind) -> bool {
    let Kind::Image(name, tag) = kind else { return false };
    *name == named.name.value && named.target_tag.as_ref().is_none_or(|target| Some(target) == tag.as_ref())
}

/// With no bounds, every version. A bundle that a channel which is not named offers too is in use there.
fn is_bundle(package: &Package, bundle: &lock::Bundle) -> bool {
    let is_selected_in = |name: &String| {
        let named = package.channels.iter().find(|channel| channel.name.value == *name);
        named.is_some_and(|channel| admits(&channel.versions, &bundle.version))
    };
    let is_exact = |name: &str| name == bundle.name || name.trim_start_matches('v') == bundle.version;
    package.name.value == bundle.package
        && admits(&package.versions, &bundle.version)
        && (package.channels.is_empty() || bundle.channels.iter().all(is_selected_in))
        && (package.bundles.is_empty() || package.bundles.iter().any(|exact| is_exact(&exact.name.value)))
}

fn admits(Versions { min_version, max_version, version: range }: &Versions, version: &str) -> bool {
    let bounds = [(">=", min_version), ("<=", max_version)].into_iter();
    let bounds = bounds.filter_map(|(sign, bound)| Some(format!("{sign}{}", bound.as_ref()?.value)));
    let range: Vec<_> = bounds.chain(range.iter().map(|range| range.value.to_string())).collect();
    range.is_empty() || is_in(&range.join(" "), version)
}

fn is_in(range: &str, version: &str) -> bool {
    range.parse::<UserRange>().is_ok_and(|range| parse_lenient_version(version).is_ok_and(|it| range.contains(&it)))
}

/// There is no update service inside. Without bounds, the channel has what it brought and the `X.Y` in its name.
fn in_channel<'a>(
    channel: &ReleaseChannel,
    releases: impl Iterator<Item = &'a lock::Release>,
) -> BTreeSet<ferry_oci::Digest> {
    let series = channel.name.value.rsplit('-').next().and_then(|end| end.split_once('.'));
    let series = series.and_then(|(major, minor)| Some((major.parse::<u64>().ok()?, minor.parse::<u64>().ok()?)));
    let (min, max) = (channel.min_version.as_ref(), channel.max_version.as_ref());
    let versions = releases.filter_map(|release| Some((parse_version(&release.version).ok()?, release)));
    let within = versions.filter(|(version, release)| {
        let own = (version.major, version.minor);
        let is_in = release.channels.contains(&channel.name.value) || series == Some(own);
        (is_in || (min.is_some() && max.is_some()))
            && min.is_none_or(|min| *version >= min.value)
            && max.is_none_or(|max| *version <= max.value)
    });
    let within: Vec<_> = within.collect();
    let newest = within.iter().map(|(version, _)| version).max();
    let takes_all = channel.full || min.is_some() || max.is_some();
    within.iter().filter(|(version, _)| takes_all || Some(version) == newest).map(|(_, it)| it.digest).collect()
}
