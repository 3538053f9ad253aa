//! Lays one package's chosen and earlier bundles out in channels, adding the upgrade steps between them.

use std::collections::{BTreeMap, BTreeSet};

use ferry_report::{Finding, some_of};

use super::wishes::Wish;
use super::{Reason, earlier, repair};
use crate::catalog::{Bundle, Channel, Graph, Package};

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub channels: BTreeMap<String, Channel>,
    /// By bundle name: every bundle in `channels`.
    pub reasons: BTreeMap<String, BTreeSet<Reason>>,
    pub warnings: Vec<Finding>,
}

pub(super) struct Input<'a> {
    /// From [`earlier::merged`].
    pub package: &'a Package,
    pub wish: &'a Wish,
    pub earlier: Vec<&'a Package>,
    /// Earlier bundles that stay even below `minVersion`, because something depends on them.
    pub needed: &'a BTreeMap<String, BTreeSet<Reason>>,
    pub is_left_out: &'a dyn Fn(&str) -> bool,
}

/// A channel as the publisher has it, less what is left out, plus the earlier entries that stay.
struct Whole<'a> {
    channel: Channel,
    graph: Graph<'a>,
    seeds: Vec<usize>,
    earlier: Vec<usize>,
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
    let Input { package, wish, .. } = *input;
    let mut layout = Layout::default();
    let earlier_channels = input.earlier.iter().flat_map(|package| package.channels.keys());
    let mut names: Vec<&String> =
        wish.seeds.keys().chain(earlier_channels).collect::<BTreeSet<_>>().into_iter().collect();
    names.sort_by_key(|name| **name != package.default_channel);
    let wholes: Vec<Whole> = names.into_iter().map(|name| input.whole(name, &mut layout)).collect();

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
    for mut part in former {
        let is_carried = part.kept.iter().any(|at| part.whole.earlier.contains(at));
        let is_bridged = current.is_empty() || (is_carried && layout.bridge(package, &mut part, &mut current));
        let name = layout.add(package, &part, &current);
        if !is_bridged {
            let versions = some_of(part.kept.iter().rev().map(|at| &part.whole.graph.bundles()[*at].version), 6);
            let heads = some_of(current.iter().map(|part| &part.head().version).collect::<BTreeSet<_>>(), 4);
            let message = format!("no upgrade path leads from `{} {versions}` to {heads}", package.name);
            let cause = format!("it stays installable, in the channel `{name}`");
            layout.warnings.push(Finding::warning("no-upgrade-path", message).cause(cause));
        }
    }
    current.iter().for_each(|part| _ = layout.add(package, part, &[]));
    layout
}

impl<'a> Input<'a> {
    fn whole(&self, name: &str, layout: &mut Layout) -> Whole<'a> {
        let package = self.package;
        let earlier = || self.earlier.iter().filter_map(|package| package.channels.get(name));
        let is_retired = |bundle: &Bundle| self.wish.limit(name).is_some_and(|limit| limit.retires(&bundle.version));
        let stays = |name: &str| {
            let is_wanted = package.bundles.get(name).is_some_and(|b| !is_retired(b) || self.needed.contains_key(name));
            is_wanted && !(self.is_left_out)(name)
        };
        let raw = earlier().next().map(|channel| channel.raw.clone()).unwrap_or_default();
        let mut channel =
            package.channels.get(name).cloned().unwrap_or(Channel { name: name.into(), entries: vec![], raw });
        channel.entries.retain(|entry| !(self.is_left_out)(&entry.name));
        earlier().for_each(|earlier| earlier::restore(&mut channel, earlier, package, stays));

        let graph = package.graph(&channel);
        let mut note = |name: &str, reasons: &mut dyn Iterator<Item = Reason>| {
            let at = graph.position(name)?;
            layout.reasons.entry(name.to_owned()).or_default().extend(reasons);
            Some(at)
        };
        let seeds = self.wish.seeds.get(name).into_iter().flatten();
        let seeds = seeds.filter_map(|(name, reasons)| note(name, &mut reasons.iter().cloned())).collect();
        let staying = earlier().flat_map(|channel| &channel.entries).filter(|entry| stays(&entry.name));
        let needs = |name: &str| self.needed.get(name).into_iter().flatten().cloned();
        let earlier = staying.filter_map(|e| note(&e.name, &mut needs(&e.name).chain([Reason::Earlier]))).collect();
        Whole { channel, graph, seeds, earlier }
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
