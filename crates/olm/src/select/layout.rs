//! Lays one package's chosen and earlier bundles out in channels, adding the upgrade steps between them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use ferry_report::{Code, Finding, some_of};

use super::wishes::Wish;
use super::{Reason, Retired, earlier, repair};
use crate::catalog::{Bundle, Channel, Entry, Graph, Package};

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub channels: BTreeMap<String, Channel>,
    /// By bundle name: every bundle in `channels`.
    pub reasons: BTreeMap<String, BTreeSet<Reason>>,
    /// Earlier bundles in `channels` from which no upgrade leads to what is chosen now.
    pub stranded: BTreeSet<String>,
    /// What has crossed and is too old for `keep_versions` in each of its channels.
    pub aged: BTreeSet<String>,
    pub warnings: Vec<Finding>,
}

pub(super) struct Input<'a> {
    /// From [`earlier::merged`].
    pub package: &'a Package,
    pub wish: &'a Wish,
    pub earlier: Vec<&'a Package>,
    pub retired: Vec<&'a Retired>,
    pub keep_versions: Option<NonZeroUsize>,
    /// Whether `minVersion` and `keep_versions` take earlier bundles out.
    pub sheds: bool,
    /// Earlier bundles that stay even below `minVersion`, because something depends on them.
    pub needed: &'a BTreeMap<String, BTreeSet<Reason>>,
    pub is_left_out: &'a dyn Fn(&str) -> bool,
}

/// A channel as the publisher has it, less what is left out, plus all that has crossed in it.
struct Whole<'a> {
    channel: Channel,
    graph: Graph<'a>,
    seeds: Vec<usize>,
    /// The earlier bundles that stay.
    earlier: Vec<usize>,
    /// What has crossed and does not stay, but needs a way to the head. Oldest first.
    leaving: Vec<usize>,
}

/// Entries of a [`Whole`] that all lead to one head.
struct Part<'a> {
    whole: &'a Whole<'a>,
    head: usize,
    kept: BTreeSet<usize>,
    /// It has the bundles that were chosen now.
    is_current: bool,
    /// It cannot have its channel's name, which another part has.
    is_aside: bool,
}

pub(super) fn layout(input: &Input) -> Layout {
    let (package, mut layout) = (&*input.with_retired(), Layout::default());
    let earlier_channels = input.earlier.iter().flat_map(|package| package.channels.keys());
    let earlier_channels = earlier_channels.chain(input.retired.iter().flat_map(|retired| &retired.channels));
    let mut names: Vec<&String> =
        input.wish.seeds.keys().chain(earlier_channels).collect::<BTreeSet<_>>().into_iter().collect();
    names.sort_by_key(|name| **name != package.default_channel);
    let wholes: Vec<Whole> = names.into_iter().map(|name| input.whole(package, name, &mut layout)).collect();
    for whole in &wholes {
        whole.leaving.iter().for_each(|at| _ = layout.aged.remove(&whole.graph.bundles()[*at].name));
    }

    let mut parts: Vec<Part> = wholes.iter().filter_map(|whole| layout.main_part(package, whole)).collect();
    for whole in &wholes {
        let is_placed = |parts: &[Part], at: usize| parts.iter().any(|part| part.has(&whole.graph.bundles()[at].name));
        let mut loose: Vec<usize> = [&whole.seeds[..], &whole.earlier].concat();
        loose.retain(|at| !is_placed(&parts, *at));
        while let Some(head) = whole.top(&loose) {
            parts.push(Part { is_aside: true, ..layout.gather(whole, head, &loose) });
            loose.retain(|at| !is_placed(&parts, *at));
        }
    }

    let (mut current, former): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.is_current);
    let mut former: Vec<_> = former.into_iter().map(|part| (part, false)).collect();
    for (part, is_bridged) in &mut former {
        let is_carried = part.kept.iter().any(|at| part.whole.earlier.contains(at));
        *is_bridged = current.is_empty() || (is_carried && layout.bridge(package, part, &mut current));
    }
    for whole in &wholes {
        whole.leaving.iter().rev().for_each(|at| layout.lead_on(package, (whole, *at), &mut former, &mut current));
    }
    for (part, is_bridged) in &former {
        let name = layout.add(package, part, &current);
        if !is_bridged {
            let leads_on = || current.iter().chain(former.iter().filter(|it| it.1).map(|it| &it.0));
            let carried = part.kept.iter().filter(|at| part.whole.earlier.contains(at));
            let carried = carried.map(|at| &part.whole.graph.bundles()[*at].name);
            layout.stranded.extend(carried.filter(|name| !leads_on().any(|part| part.has(name))).cloned());
            let versions = some_of(part.kept.iter().rev().map(|at| &part.whole.graph.bundles()[*at].version), 6);
            let heads = some_of(current.iter().map(|part| &part.head().version).collect::<BTreeSet<_>>(), 4);
            let message = format!("no upgrade path leads from `{} {versions}` to {heads}", package.name);
            let cause = format!("it stays installable, in the channel `{name}`");
            layout.warnings.push(Finding::warning(Code::NoUpgradePath, message).cause(cause));
        }
    }
    current.iter().for_each(|part| _ = layout.add(package, part, &[]));
    layout
}

impl<'a> Input<'a> {
    /// The package, with a stand-in for each retired bundle that the publisher no longer has.
    fn with_retired(&self) -> Cow<'a, Package> {
        let mut package = Cow::Borrowed(self.package);
        for Retired { id, version, .. } in self.retired.iter().filter(|it| !self.is_real(&it.id.name)) {
            let stand_in = Bundle::new(&id.package, &id.name, version.clone());
            package.to_mut().bundles.insert(id.name.clone(), stand_in.into());
        }
        package
    }

    fn is_real(&self, bundle: &str) -> bool {
        self.package.bundles.contains_key(bundle)
    }

    /// The channel as each earlier transfer had it, with what had left it by then. No edge leads to a bundle that
    /// cannot cross, so it is never a step.
    fn crossed(&self, name: &str) -> Vec<Channel> {
        let bare = |name: &String| Entry { name: name.clone(), ..Entry::default() };
        let mut crossed: Vec<Channel> = self.earlier.iter().filter_map(|it| it.channels.get(name)).cloned().collect();
        for entry in crossed.iter_mut().flat_map(|channel| &mut channel.entries) {
            if (self.is_left_out)(&entry.name) {
                *entry = bare(&entry.name);
            }
        }
        let is_new = |it: &&&Retired| crossed.iter().all(|channel| channel.entry(&it.id.name).is_none());
        let retired = self.retired.iter().filter(|retired| retired.channels.contains(name)).filter(is_new);
        let retired: Vec<Entry> = retired.map(|retired| bare(&retired.id.name)).collect();
        if crossed.is_empty() {
            crossed.push(Channel::default());
        }
        crossed[0].entries.extend(retired);
        crossed[0].entries.sort_by(|a, b| a.name.cmp(&b.name));
        crossed[0].entries.dedup_by(|a, b| a.name == b.name);
        crossed
    }

    /// The names that are new enough for `keep_versions`, if that applies. A channel that is no longer chosen competes
    /// with the whole package, or its last versions would never go.
    fn recent<'p>(&self, package: &'p Package, name: &str, crossed: &[Channel]) -> Option<BTreeSet<&'p String>> {
        let most = self.keep_versions.filter(|_| self.sheds)?;
        let names: BTreeSet<&String> = match self.wish.seeds.get(name) {
            Some(seeds) => seeds.keys().chain(crossed.iter().flat_map(|it| &it.entries).map(|it| &it.name)).collect(),
            None => {
                let earlier = self.earlier.iter().flat_map(|package| package.bundles.keys());
                self.wish.seeds.values().flat_map(BTreeMap::keys).chain(earlier).collect()
            }
        };
        let mut bundles: Vec<_> = names.into_iter().filter_map(|name| package.bundles.get(name)).collect();
        bundles.sort_by(|a, b| b.cmp_version(a));
        Some(bundles.into_iter().take(most.get()).map(|bundle| &bundle.name).collect())
    }

    fn whole<'p>(&self, package: &'p Package, name: &str, layout: &mut Layout) -> Whole<'p> {
        let crossed = self.crossed(name);
        let empty = || Channel { name: name.into(), entries: vec![], raw: crossed[0].raw.clone() };
        let mut channel = package.channels.get(name).cloned().unwrap_or_else(empty);
        channel.entries.retain(|entry| !(self.is_left_out)(&entry.name));
        crossed.iter().for_each(|earlier| earlier::restore(&mut channel, earlier, package));
        let graph = package.graph(&channel);

        let mut note = |at: usize, reasons: &mut dyn Iterator<Item = Reason>| {
            layout.reasons.entry(graph.bundles()[at].name.clone()).or_default().extend(reasons);
            at
        };
        let seeds = self.wish.seeds.get(name).into_iter().flatten();
        let seeds = seeds.filter_map(|(name, why)| Some(note(graph.position(name)?, &mut why.iter().cloned())));
        let seeds: Vec<usize> = seeds.collect();

        let recent = self.recent(package, name, &crossed);
        let floor = self.wish.limit(name).filter(|_| self.sheds);
        let entries = crossed.iter().flat_map(|channel| &channel.entries);
        let (mut earlier, mut leaving) = (Vec::new(), Vec::new());
        for at in entries.filter_map(|entry| graph.position(&entry.name)).collect::<BTreeSet<_>>() {
            let bundle = graph.bundles()[at];
            let is_here =
                |earlier: &&Package| earlier.channels.get(name).is_some_and(|it| it.entry(&bundle.name).is_some());
            let can_stay = self.earlier.iter().any(is_here) && !(self.is_left_out)(&bundle.name);
            let needs = self.needed.get(&bundle.name);
            let is_aged = recent.as_ref().is_some_and(|recent| !recent.contains(&bundle.name)) && !seeds.contains(&at);
            let was_aged = !can_stay && self.retired.iter().any(|it| it.is_aged && it.id.name == bundle.name);
            let is_shed = is_aged || floor.is_some_and(|limit| limit.retires(&bundle.version));
            if can_stay && (!is_shed || needs.is_some()) {
                earlier.push(note(at, &mut needs.into_iter().flatten().cloned().chain([Reason::Earlier])));
            } else if is_aged || was_aged {
                layout.aged.insert(bundle.name.clone());
            } else {
                leaving.push(at);
            }
        }
        Whole { channel, graph, seeds, earlier, leaving }
    }
}

impl Whole<'_> {
    /// The one of `members` that most of them can be upgraded to.
    fn top(&self, members: &[usize]) -> Option<usize> {
        let own_summit = self.graph.summit(members).filter(|summit| members.contains(summit));
        own_summit.or_else(|| {
            let followers = |at: usize| {
                let reaches = self.graph.reaches(at);
                members.iter().filter(|member| reaches[**member]).count()
            };
            members.iter().copied().max_by_key(|at| (followers(*at), *at))
        })
    }
}

impl Part<'_> {
    fn head(&self) -> &Bundle {
        self.whole.graph.bundles()[self.head]
    }

    fn has(&self, bundle: &str) -> bool {
        self.whole.graph.position(bundle).is_some_and(|at| self.kept.contains(&at))
    }

    /// The fewest bundles to add for `start` to reach the head, `start` among them unless it is kept.
    fn path(&self, start: usize) -> Option<Vec<usize>> {
        let routes = self.whole.graph.routes(self.head, |at| Some(usize::from(!self.kept.contains(&at))));
        routes[start]?;
        let stops = std::iter::successors(Some(start), |at| routes[*at].filter(|next| next != at));
        Some(stops.filter(|at| !self.kept.contains(at)).collect())
    }
}

impl Layout {
    pub fn as_it_was(earlier: &Package) -> Self {
        let reasons = earlier.bundles.keys().map(|name| (name.clone(), [Reason::Earlier].into())).collect();
        Self { channels: earlier.channels.clone(), reasons, ..Self::default() }
    }

    /// The part that keeps the channel's name. What is chosen now decides its head, so a withdrawn bundle is never
    /// offered as an upgrade from a chosen one.
    fn main_part<'a>(&mut self, package: &Package, whole: &'a Whole<'a>) -> Option<Part<'a>> {
        let is_published = |at: &usize| {
            let name = &whole.graph.bundles()[*at].name;
            package.channels.get(&whole.channel.name).is_some_and(|channel| channel.entry(name).is_some())
        };
        let head = match whole.seeds[..] {
            [] => whole.top(&whole.earlier)?,
            _ => whole.graph.summit(&whole.seeds).filter(is_published).or_else(|| whole.top(&whole.seeds))?,
        };
        let part = self.gather(whole, head, &[&whole.seeds[..], &whole.earlier].concat());
        Some(Part { is_current: !whole.seeds.is_empty(), ..part })
    }

    /// `head`, those of `members` that can reach it, and the steps that they need.
    fn gather<'a>(&mut self, whole: &'a Whole<'a>, head: usize, members: &[usize]) -> Part<'a> {
        let reaches = whole.graph.reaches(head);
        let members: BTreeSet<usize> = members.iter().copied().filter(|member| reaches[*member]).collect();
        let mut part = Part { whole, head, kept: members.clone(), is_current: false, is_aside: false };
        if let Some(newest) = members.last().filter(|_| !members.contains(&head)) {
            self.add_steps(&mut part, vec![head], whole.graph.bundles()[*newest]);
        }
        let is_connected = whole.graph.routes(head, |at| part.kept.contains(&at).then_some(0));
        for &member in members.iter().rev().filter(|member| is_connected[**member].is_none()) {
            let path = part.path(member).unwrap_or_default();
            self.add_steps(&mut part, path, whole.graph.bundles()[member]);
        }
        part
    }

    fn add_steps(&mut self, part: &mut Part, steps: Vec<usize>, from: &Bundle) {
        let reason = Reason::UpgradeStep { channel: part.whole.channel.name.clone(), from: from.version.to_string() };
        for step in steps.into_iter().filter(|step| part.kept.insert(*step)) {
            self.reasons.entry(part.whole.graph.bundles()[step].name.clone()).or_default().insert(reason.clone());
        }
    }

    /// Adds what it takes to go on from the head of `former` to the head of a current part, if that is possible: say
    /// from `stable-4.18` to `stable-4.19`. The way may lead through newer bundles of the former channel.
    fn bridge(&mut self, package: &Package, former: &mut Part, current: &mut [Part]) -> bool {
        let graph = &former.whole.graph;
        let from = graph.bundles()[former.head];
        if current.iter().any(|part| part.has(&from.name)) {
            return true;
        }
        let exits = (former.head..graph.bundles().len()).filter(|exit| *exit == former.head || !former.is_aside);
        let mut ways = Vec::new();
        for exit in exits {
            let trial = Part { head: exit, kept: former.kept.clone(), ..*former };
            let Some(before) = trial.path(former.head) else { continue };
            for (target, part) in current.iter().enumerate() {
                let bundle = graph.bundles()[exit];
                let entries = package.upgrades(&part.whole.channel, bundle).into_iter().chain([bundle]);
                let paths = entries.filter_map(|entry| part.path(part.whole.graph.position(&entry.name)?));
                ways.extend(paths.min_by_key(Vec::len).map(|after| (exit, before.clone(), target, after)));
            }
        }
        let Some((exit, before, target, after)) = ways.into_iter().min_by_key(|way| way.1.len() + way.3.len()) else {
            return false;
        };
        former.head = exit;
        self.add_steps(former, before, from);
        self.add_steps(&mut current[target], after, from);
        true
    }

    /// Adds the steps that take a bundle which does not stay to the head of a current part, if there are any.
    fn lead_on<'a>(
        &mut self,
        package: &Package,
        (whole, at): (&'a Whole<'a>, usize),
        former: &mut Vec<(Part<'a>, bool)>,
        current: &mut [Part<'a>],
    ) {
        let bridged = former.iter_mut().filter(|(_, is_bridged)| *is_bridged).map(|(part, _)| part);
        let own = current.iter_mut().chain(bridged).filter(|part| std::ptr::eq(part.whole, whole));
        if let Some((mut steps, part)) = own.filter_map(|part| Some((part.path(at)?, part))).next() {
            steps.retain(|step| *step != at);
            return self.add_steps(part, steps, whole.graph.bundles()[at]);
        }
        let is_aside = current.iter().chain(former.iter().map(|it| &it.0)).any(|part| std::ptr::eq(part.whole, whole));
        let mut part = Part { whole, head: at, kept: [at].into(), is_current: false, is_aside };
        if self.bridge(package, &mut part, current) && part.head != at {
            part.kept.remove(&at);
            former.push((part, true));
        }
    }

    /// Writes a part as a channel, and gives its name.
    fn add(&mut self, package: &Package, part: &Part, to_come: &[Part]) -> String {
        let Whole { channel, graph, .. } = part.whole;
        let mut name = channel.name.clone();
        let is_taken = |name: &String| {
            self.channels.contains_key(name)
                || package.channels.contains_key(name)
                || to_come.iter().any(|part| part.whole.channel.name == *name)
        };
        while part.is_aside && (name == channel.name || is_taken(&name)) {
            name = format!("{name}-{}", part.head().version);
        }
        self.channels.insert(name.clone(), repair::excerpt(&name, channel, graph, &part.kept, part.head));
        name
    }
}
