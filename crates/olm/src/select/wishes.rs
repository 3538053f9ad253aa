//! oc-mirror's filter table: the bundles that a request itself asks for.

use std::collections::{BTreeMap, BTreeSet};

use ferry_report::{Code, Finding, nearest, some_of};

use super::bounds::Limit;
use super::{PackageFilter, Place, Reason, Report, Request};
use crate::catalog::{Bundle, Channel, Package};

/// By channel, then by bundle name.
pub(super) type Seeds = BTreeMap<String, BTreeMap<String, BTreeSet<Reason>>>;

/// What is asked of one package.
#[derive(Debug, Clone, Default)]
pub(super) struct Wish {
    pub place: Place,
    pub default_channel: Option<String>,
    pub seeds: Seeds,
    limit: Option<Limit>,
    /// The channels that were named.
    channels: BTreeMap<String, (Place, Option<Limit>)>,
}

impl Wish {
    pub fn unnamed(request: usize) -> Self {
        Self { place: Place { request, ..Place::default() }, ..Self::default() }
    }

    pub fn limit(&self, channel: &str) -> Option<&Limit> {
        self.channels.get(channel).and_then(|(_, limit)| limit.as_ref()).or(self.limit.as_ref())
    }

    pub fn place_of(&self, channel: &str) -> Place {
        self.channels.get(channel).map_or(self.place, |(place, _)| *place)
    }

    /// The limit that keeps `bundle` out. A named channel with no bounds leaves the whole package unlimited.
    pub fn excluding(&self, bundle: &Bundle) -> Option<&Limit> {
        let limits: Vec<&Limit> = match &self.limit {
            Some(limit) => vec![limit],
            None => self.channels.values().map(|(_, limit)| limit.as_ref()).collect::<Option<_>>()?,
        };
        limits.first().copied().filter(|_| !limits.iter().any(|limit| limit.range.contains(&bundle.version)))
    }

    pub fn add(&mut self, channel: &str, bundle: &str, reason: Reason) {
        self.seeds.entry(channel.to_owned()).or_default().entry(bundle.to_owned()).or_default().insert(reason);
    }
}

/// The wishes of the request at `position`, by package.
pub(super) fn wishes(position: usize, request: &Request, report: &mut Report) -> BTreeMap<String, Wish> {
    let is_whole = request.filter.packages.is_empty();
    let names: BTreeSet<_> = request.earlier.iter().chain([&request.catalog]).flat_map(|c| c.packages.keys()).collect();
    let all =
        names.iter().filter(|_| is_whole).map(|name| PackageFilter { name: name.to_string(), ..Default::default() });
    let all: Vec<PackageFilter> = all.collect();
    if is_whole && all.is_empty() {
        let finding = Finding::error(Code::PackageMissing, format!("`{}` has no packages", request.name));
        report.missing(Place { request: position, ..Place::default() }, &request.name, finding);
    }
    let mut wishes = BTreeMap::new();
    for (at, filter) in request.filter.packages.iter().chain(&all).enumerate() {
        let place = Place { request: position, package: (!is_whole).then_some(at), ..Place::default() };
        if wishes.contains_key(&filter.name) {
            let message = format!("the package `{}` is listed twice", filter.name);
            report.add(place.at("name"), Finding::error(Code::InvalidFilter, message).hint("merge the two entries"));
            continue;
        }
        let wish = read_limits(filter, request.filter.full, place, report);
        if !request.may_change(&filter.name) {
            wishes.extend(wish.map(|wish| (filter.name.clone(), wish)));
        } else if !names.contains(&filter.name) {
            report.missing(place.at("name"), &filter.name, unknown_package(request, &filter.name));
        } else if let Some(mut wish) = wish {
            let earlier = request.earlier.iter().filter_map(|catalog| catalog.packages.get(&filter.name)).collect();
            if let Some(package) = request.catalog.packages.get(&filter.name) {
                Chooser { request, filter, package, earlier, wish: &mut wish, report }.choose();
            }
            wishes.insert(filter.name.clone(), wish);
        }
    }
    let frozen = request.earlier.iter().flat_map(|catalog| catalog.packages.keys());
    for name in frozen.filter(|name| !request.may_change(name)) {
        wishes.entry(name.clone()).or_insert_with(|| Wish::unnamed(position));
    }
    wishes
}

/// `None` if they are wrong, which `report` then says.
fn read_limits(filter: &PackageFilter, full: bool, place: Place, report: &mut Report) -> Option<Wish> {
    let known = report.notes.len();
    let limit = filter.bounds.limit(place, report);
    let mut wish = Wish { place, default_channel: filter.default_channel.clone(), limit, ..Wish::default() };
    let invalid =
        |problem: &str, hint| Finding::error(Code::InvalidFilter, format!("`{}` {problem}", filter.name)).hint(hint);
    for (at, channel) in filter.channels.iter().enumerate() {
        let place = Place { channel: Some(at), ..place };
        let limit = channel.bounds.limit(place, report);
        if let Some(limit) = limit.as_ref().filter(|_| filter.bounds.is_set()) {
            report
                .add(limit.place, invalid("has versions both on the package and on a channel", "keep one of the two"));
        }
        if wish.channels.insert(channel.name.clone(), (place, limit)).is_some() {
            report.add(place.at("name"), invalid(&format!("lists the channel `{}` twice", channel.name), "keep one"));
        }
    }
    let has_bounds = filter.bounds.is_set() || filter.channels.iter().any(|channel| channel.bounds.is_set());
    if full && (has_bounds || !filter.bundles.is_empty()) {
        report.add(place, invalid("has versions or bundles, but `full: true` takes all", "remove one of the two"));
    }
    (report.notes.len() == known).then_some(wish)
}

fn unknown_package(request: &Request, name: &str) -> Finding {
    let mut finding = Finding::error(Code::PackageMissing, format!("`{}` has no package `{name}`", request.name));
    let faults = request.catalog.faults.iter().filter(|fault| fault.package.as_ref().is_none_or(|own| own == name));
    finding.causes.extend(faults.take(3).map(ToString::to_string));
    did_you_mean(finding, name, request.catalog.packages.keys(), "`ferry catalog list` shows its packages".into())
}

pub(super) fn did_you_mean<'a>(
    finding: Finding,
    name: &str,
    known: impl IntoIterator<Item = &'a String>,
    otherwise: String,
) -> Finding {
    let meant = nearest(name, known.into_iter().map(String::as_str));
    finding.hint(meant.map_or(otherwise, |meant| format!("did you mean `{meant}`?")))
}

/// Applies a filter to a package that the publisher has.
struct Chooser<'a> {
    request: &'a Request<'a>,
    filter: &'a PackageFilter,
    package: &'a Package,
    /// What an earlier transfer carried is not missing, even if the publisher has withdrawn it.
    earlier: Vec<&'a Package>,
    wish: &'a mut Wish,
    report: &'a mut Report,
}

impl<'a> Chooser<'a> {
    fn choose(&mut self) {
        let channels = self.channels();
        for channel in &channels {
            match self.wish.limit(&channel.name).cloned() {
                Some(limit) => self.take_range(channel, &limit),
                None if self.request.filter.full => self.take_all(channel),
                None if self.filter.bundles.is_empty() => self.take_head(channel),
                None => {}
            }
        }
        if let Some(limit) = self.wish.limit.clone().filter(|_| !channels.is_empty()) {
            self.check_range(&channels, &limit, self.package.name.clone());
        }
        self.filter.bundles.iter().for_each(|name| self.take_named(&channels, name));
        channels.iter().for_each(|channel| self.check_connected(channel));
        self.look_elsewhere(&channels);
    }

    /// Publishers open a channel for each minor version, and the one in the config then stops moving.
    fn look_elsewhere(&mut self, selected: &[&Channel]) {
        let package = self.package;
        let versions = selected.iter().flat_map(|channel| package.bundles_in(channel));
        let Some(newest) = versions.max_by(|a, b| a.cmp_version(b)) else { return };
        let heads = package.channels.values().filter_map(|channel| Some((&channel.name, package.head(channel)?)));
        let newer = heads.filter(|(_, head)| head.cmp_version(newest).is_gt());
        let mut newer: Vec<_> = newer.filter(|(_, head)| self.wish.excluding(head).is_none()).collect();
        newer.sort_by(|a, b| b.1.cmp_version(a.1));
        if newer.is_empty() || !self.filter.bundles.is_empty() {
            return;
        }
        let message = format!("`{}` has newer versions only in channels that are not selected", package.name);
        let others = some_of(newer.iter().map(|(channel, head)| format!("{} in `{channel}`", head.version)), 6);
        let finding = Finding::warning(Code::NewerChannel, message)
            .cause(format!("the selected channels end at {}; there is {others}", newest.version))
            .hint("add a channel to take its updates, or set `maxVersion` to stay where you are");
        self.report.add(self.wish.place, finding);
    }

    fn channels(&mut self) -> Vec<&'a Channel> {
        let Self { package, filter, .. } = *self;
        if filter.channels.is_empty() {
            if package.channels.is_empty() {
                let finding = Finding::error(Code::ChannelMissing, format!("`{}` has no channels", package.name));
                self.report.missing(self.wish.place, &package.name, finding);
            }
            return package.channels.values().collect();
        }
        let names = filter.channels.iter().map(|channel| &channel.name);
        for name in names.clone().filter(|name| !package.channels.contains_key(*name)) {
            let place = self.wish.place_of(name).at("name");
            let finding = Finding::error(Code::ChannelMissing, format!("`{}` has no channel `{name}`", package.name));
            let known = format!("its channels are {}", some_of(package.channels.keys(), 12));
            if self.earlier.iter().any(|earlier| earlier.channels.contains_key(name)) {
                self.report.add(place, finding.into_warning().cause("the publisher has withdrawn it").hint(known));
            } else {
                let finding = did_you_mean(finding, name, package.channels.keys(), known);
                self.report.missing(place, format!("{}/{name}", package.name), finding);
            }
        }
        names.filter_map(|name| package.channels.get(name)).collect()
    }

    fn take_head(&mut self, channel: &Channel) {
        match self.package.head(channel) {
            Some(head) => self.wish.add(&channel.name, &head.name, Reason::Head { channel: channel.name.clone() }),
            None => self.broken(channel, "has no usable head"),
        }
    }

    fn take_all(&mut self, channel: &Channel) {
        let bundles = self.package.bundles_in(channel);
        if bundles.is_empty() || bundles.len() < channel.entries.len() {
            return self.broken(channel, "lacks bundles");
        }
        for bundle in bundles {
            self.wish.add(&channel.name, &bundle.name, Reason::Full { channel: channel.name.clone() });
        }
    }

    fn take_range(&mut self, channel: &Channel, limit: &Limit) {
        let reason = Reason::InRange { channel: channel.name.clone(), range: limit.range.to_string() };
        for bundle in self.package.bundles_in(channel).iter().filter(|bundle| limit.range.contains(&bundle.version)) {
            self.wish.add(&channel.name, &bundle.name, reason.clone());
        }
        if limit.place.channel.is_some() {
            self.check_range(&[channel], limit, format!("{}/{}", self.package.name, channel.name));
        }
    }

    /// Reports a range that takes nothing from `channels`, or misses versions for their suffix.
    fn check_range(&mut self, channels: &[&Channel], limit: &Limit, name: String) {
        let bundles = channels.iter().flat_map(|channel| self.package.bundles_in(channel));
        let versions: BTreeSet<_> = bundles.map(|bundle| &bundle.version).collect();
        let suffix_hint = limit.suffix_hint(versions.iter().copied());
        let fits_nothing = |name: &str| format!("no version of `{name}` is in the range `{}`", limit.range);
        if versions.iter().any(|version| limit.range.contains(version)) {
            if let Some(hint) = suffix_hint {
                let message = format!("the range for `{name}` leaves out versions that have a suffix");
                self.report.add(limit.place, Finding::warning(Code::VersionSuffix, message).hint(hint));
            }
            let is_empty = |channel: &&&Channel| !self.wish.seeds.contains_key(&channel.name);
            for channel in channels.iter().filter(is_empty).filter(|_| !self.filter.channels.is_empty()) {
                let message = fits_nothing(&format!("{name}/{}", channel.name));
                self.report.add(self.wish.place_of(&channel.name), Finding::warning(Code::VersionMissing, message));
            }
            return;
        }
        let finding = Finding::error(Code::VersionMissing, fits_nothing(&name))
            .cause(format!("it has {}", some_of(versions.iter().rev(), 12)))
            .hint(suffix_hint.unwrap_or_else(|| "widen the range, or choose another channel".into()));
        if self.was_carried(|bundle| limit.range.contains(&bundle.version)) {
            self.report.add(limit.place, finding.into_warning());
        } else {
            self.report.missing(limit.place, name, finding);
        }
    }

    fn take_named(&mut self, channels: &[&Channel], name: &str) {
        let is_named = |bundle: &Bundle| bundle.is_called(name);
        let mut known = BTreeSet::new();
        let mut is_found = self.was_carried(is_named);
        for channel in channels {
            for bundle in self.package.bundles_in(channel) {
                known.insert(&bundle.name);
                if is_named(bundle) {
                    self.wish.add(&channel.name, &bundle.name, Reason::Named);
                    is_found = true;
                }
            }
        }
        if !is_found {
            let scope = if self.filter.channels.is_empty() { "" } else { " in the chosen channels" };
            let finding =
                Finding::error(Code::BundleMissing, format!("`{}` has no bundle `{name}`{scope}", self.package.name));
            let otherwise = format!("it has {}", some_of(known.iter().rev(), 8));
            self.report.missing(self.wish.place.at("bundles"), name, did_you_mean(finding, name, known, otherwise));
        }
    }

    fn was_carried(&self, test: impl Fn(&Bundle) -> bool) -> bool {
        self.earlier.iter().flat_map(|package| package.bundles.values()).any(|bundle| test(bundle))
    }

    fn check_connected(&mut self, channel: &Channel) {
        let Some(seeds) = self.wish.seeds.get(&channel.name).filter(|seeds| seeds.len() > 1) else { return };
        let graph = self.package.graph(channel);
        if graph.summit(&seeds.keys().filter_map(|name| graph.position(name)).collect::<Vec<_>>()).is_none() {
            self.wish.seeds.remove(&channel.name);
            self.broken(channel, "has no bundle that all the chosen ones can be upgraded to");
        }
    }

    fn broken(&mut self, channel: &Channel, problem: &str) {
        let (package, name) = (&self.package.name, &channel.name);
        let mut finding = Finding::error(Code::ChannelBroken, format!("the channel `{name}` of `{package}` {problem}"))
            .hint("choose other channels or versions, and tell the publisher");
        let is_unusable =
            |bundle: &String| channel.entry(bundle).is_some() && !self.package.bundles.contains_key(bundle);
        let faults = self.request.catalog.faults.iter().filter(|fault| {
            fault.package.as_ref() == Some(package)
                && (fault.channel.as_ref() == Some(name) || fault.bundle.as_ref().is_some_and(is_unusable))
        });
        finding.causes.extend(faults.take(3).map(ToString::to_string));
        self.report.missing(self.wish.place_of(name), format!("{package}/{name}"), finding);
    }
}
