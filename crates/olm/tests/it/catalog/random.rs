//! Properties of selection and resolution over random catalogs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, Catalog, Package};
use ferry_olm::resolve::{Installed, Member, Resolver};
use ferry_olm::select::{Filter, Request, select};
use ferry_testkit::seeded;
use proptest::collection::vec;
use proptest::prelude::*;

use super::notation::{blobs, catalog, parse, reread, stream, written};
use super::resolve::resolver;
use super::select::filter;

const PACKAGES: [&str; 4] = ["a", "b", "c", "d"];

/// What a bundle says besides its place in the graph.
fn properties() -> impl Strategy<Value = String> {
    let needs = (0..4usize, prop::sample::select(vec![">=", "<=", "="]), 1..4)
        .prop_map(|(package, operator, version)| format!("needs={}:{operator}{version}.0.0 ", PACKAGES[package]));
    let api = (prop::sample::select(vec!["api", "wants"]), 0..3).prop_map(|(verb, kind)| format!("{verb}=K{kind} "));
    vec(prop_oneof![4 => Just(String::new()), 2 => needs, 2 => api], 2).prop_map(|words| words.concat())
}

/// For each package, its lines from version 1 up. Every bundle can be upgraded to the next, by any kind of edge, and
/// the channel `fast` has the versions from 3.
fn history(most: usize) -> impl Strategy<Value = Vec<Vec<String>>> {
    vec(vec((0..6, 1..4usize, properties()), 1..=most), 4).prop_map(|packages| {
        let lines = |(package, bundles): (&str, Vec<(i32, usize, String)>)| {
            let line = |(previous, (edge, reach, properties)): (usize, (i32, usize, String))| {
                let (version, far) = (previous + 1, previous.saturating_sub(reach));
                let edge = match edge {
                    0 => format!("range=>={far}.0.0_<{version}.0.0"),
                    1 => format!("replaces={previous} range=>={far}.0.0_<{version}.0.0"),
                    2 => format!("replaces={far} skips={previous}"),
                    3 => format!("replaces={previous} skips={far}"),
                    _ => format!("replaces={previous}"),
                };
                format!("{package} {version} in=stable{} {edge} {properties}", if version > 2 { ",fast" } else { "" })
            };
            bundles.into_iter().enumerate().map(line).collect()
        };
        PACKAGES.into_iter().zip(packages).map(lines).collect()
    })
}

fn filters() -> impl Strategy<Value = Filter> {
    let forms =
        ["", "/stable", "/fast", " min=2", " max=3", " version=1.x||4.x", " bundle=2.0.0", "/stable version=!=2"];
    vec(prop::option::of(prop::sample::select(forms.to_vec())), 4).prop_map(|forms| {
        filter(
            &PACKAGES
                .iter()
                .zip(forms)
                .filter_map(|(name, form)| Some(format!("{name}{};", form?)))
                .collect::<String>(),
        )
    })
}

/// Every upgrade that a catalog allows, in whichever channel.
fn edges(catalog: &Catalog) -> BTreeSet<(&String, &String)> {
    let mut edges = BTreeSet::new();
    for package in catalog.packages.values() {
        for (channel, from) in package.channels.values().flat_map(|c| package.bundles.values().map(move |b| (c, b))) {
            edges.extend(channel.successors(&from.name, &from.version).map(|to| (&from.name, &to.name)));
        }
    }
    edges
}

/// Follows the resolver's steps in a channel until it stays, as the installer would.
fn walk(catalog: &Catalog, package: &Package, channel: &str, mut bundle: Arc<Bundle>) -> String {
    let resolver = resolver(catalog);
    for _ in 0..package.bundles.len() {
        let installed = Some(Installed { bundle: bundle.clone(), catalog: None });
        let member = Member { installed, channels: vec![channel.into()], ..Member::new(&package.name) };
        bundle = resolver.candidates(&member).first().map_or(bundle, |next| next.bundle.clone());
    }
    bundle.name.clone()
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_selection_is_valid_closed_and_upgradable(
        history in history(7),
        (first_filter, second_filter) in (filters(), filters()),
        (known, withdrawn) in (1..6usize, 0..3usize),
    ) {
        let text = |skip: usize, take| {
            let lines = history.iter().flat_map(|lines| lines.iter().take(take).skip(skip.min(lines.len() - 1)));
            lines.cloned().collect::<Vec<_>>().join("\n")
        };
        let (whole, old, new) = (catalog(&text(0, 9)), catalog(&text(0, known)), catalog(&text(withdrawn, 9)));
        let first = select(&[Request::new("main", &old, first_filter)], &[], true);
        let earlier = reread(&first.catalogs[0].catalog);
        let request = Request { earlier: vec![&earlier], ..Request::new("main", &new, second_filter.clone()) };
        let second = select(std::slice::from_ref(&request), &[], true);
        prop_assert!(!first.has_errors() && !second.has_errors(), "{:#?} {:#?}", first.notes, second.notes);
        let mirrored = reread(&second.catalogs[0].catalog);

        for (catalog, bundle) in [&earlier, &mirrored].into_iter().flat_map(|c| c.bundles().map(move |b| (c, b))) {
            prop_assert!(resolver(catalog).closure(bundle, 0).is_ok(), "{bundle} does not resolve");
        }
        prop_assert!(edges(&mirrored).is_subset(&edges(&whole)));
        for package in mirrored.packages.values() {
            for channel in package.channels.values() {
                for bundle in package.bundles_in(channel) {
                    prop_assert_eq!(&walk(&mirrored, package, &channel.name, bundle.clone()), &channel.head().unwrap().name);
                }
            }
            // With nothing in its way, an earlier bundle stays in its channel, and so reaches the new head.
            let filter = second_filter.packages.iter().find(|filter| filter.name == package.name);
            let is_plain = filter.is_some_and(|f| f.bounds == Default::default() && f.bundles.is_empty() && f.channels.is_empty());
            if let Some(before) = earlier.packages.get(&package.name).and_then(|p| p.channels.get("stable"))
                && is_plain && withdrawn == 0 && second.catalogs[0].skipped.is_empty()
            {
                let (now, published) = (&package.channels["stable"], &new.packages[&package.name]);
                prop_assert!(before.entries.iter().all(|entry| now.entry(&entry.name).is_some()));
                prop_assert_eq!(&now.head().unwrap().name, &published.head(&published.channels["stable"]).unwrap().name);
            }
        }

        let mut reversed = blobs(&text(withdrawn, 9));
        reversed.reverse();
        let again = select(&[Request { catalog: &parse(stream(&reversed)), ..request }], &[], true);
        prop_assert_eq!(written(&again.catalogs[0].catalog), written(&second.catalogs[0].catalog));
    }

    #[test]
    fn what_crossed_keeps_its_way_to_the_head_unless_it_is_aged(
        history in history(7),
        months in vec((1..3usize, 0..4usize, 0..4usize), 2..5),
    ) {
        let (mut known, mut earlier, mut retired, mut crossed) = (0, Catalog::default(), Vec::new(), Vec::new());
        for (published, floor, keep_versions) in months {
            known = history[0].len().min(known + published);
            let graph_only = |line: &String| line.split(" needs").next().unwrap().split(" wants").next().unwrap().to_owned();
            let source = catalog(&Vec::from_iter(history[0][..known].iter().map(graph_only)).join("\n"));
            let text = if floor == 0 { "a/stable".to_owned() } else { format!("a/stable min={}", known.saturating_sub(floor - 1)) };
            let request = Request::new("main", &source, filter(&text));
            let request = Request { earlier: vec![&earlier], retired, keep_versions: keep_versions.try_into().ok(), ..request };
            let selected = select(&[request], &[], false).catalogs.remove(0);
            (earlier, retired) = (reread(&selected.catalog), selected.retired);
            crossed.extend(earlier.bundles().cloned());
            for bundle in &crossed {
                let is_aged = retired.iter().any(|retired| retired.id.name == bundle.name && retired.is_aged);
                let end = walk(&earlier, &earlier.packages["a"], "stable", bundle.clone());
                prop_assert!(is_aged || end == format!("a.v{known}.0.0"), "{bundle} ends at {end}");
            }
        }
    }

    #[test]
    fn the_resolver_agrees_with_brute_force(history in history(3), wanted in vec(prop::option::of(0..4u64), 4)) {
        let catalog = catalog(&history.concat().join("\n"));
        let resolver = resolver(&catalog);
        let member = |(package, most): (&&str, &Option<u64>)| {
            let version = most.filter(|most| *most > 0).map(|most| format!("<={most}").parse().unwrap());
            most.map(|_| Member { version, ..Member::new(*package) })
        };
        let mut members: Vec<Member> = PACKAGES.iter().zip(&wanted).filter_map(member).collect();
        let resolution = resolver.resolve(&members);
        let chosen: State = resolution.choices.iter().map(|c| (c.package(), &c.candidate.bundle)).collect();

        // Members are admitted by name, each if some state holds it beside those before it.
        let mut states = sound_states(&catalog, &resolver, &members);
        prop_assert!(states.iter().any(|state| names(state) == names(&chosen)), "{:?} is not sound", names(&chosen));
        for (at, member) in members.iter().enumerate() {
            let has_it = |state: &State| state.contains_key(member.package.as_str());
            let conflict = resolution.conflicts.iter().find(|(position, _)| *position == at);
            prop_assert_eq!((conflict.is_none(), has_it(&chosen)), (states.iter().any(has_it), conflict.is_none()));
            match conflict {
                Some((_, finding)) => prop_assert!(!finding.causes.is_empty() && finding.hint.is_some()),
                None => states.retain(has_it),
            }
        }
        // No state is better for one member and as good for all others.
        let versions = |state: &State| -> Vec<u64> {
            members.iter().filter(|m| chosen.contains_key(&*m.package)).map(|m| state[&*m.package].version.major).collect()
        };
        let is_better = |other: Vec<u64>| other != versions(&chosen) && other.iter().zip(versions(&chosen)).all(|(a, b)| *a >= b);
        prop_assert!(!states.iter().map(versions).any(is_better));

        members.reverse();
        let again = resolver.resolve(&members);
        prop_assert!(again.choices.iter().map(|choice| &choice.candidate.bundle.name).eq(names(&chosen)));
    }
}

type State<'a> = BTreeMap<&'a str, &'a Arc<Bundle>>;

fn names<'a>(state: &State<'a>) -> Vec<&'a String> {
    state.values().map(|bundle| &bundle.name).collect()
}

/// Every set of at most one bundle a package in which all ranges and dependencies hold and nothing added shares an API.
fn sound_states<'a>(catalog: &'a Catalog, resolver: &Resolver, members: &[Member]) -> Vec<State<'a>> {
    let mut states = vec![State::new()];
    for package in catalog.packages.values() {
        let range = members.iter().find(|member| member.package == package.name).and_then(|m| m.version.as_ref());
        let without = states.clone();
        for bundle in package.bundles.values().filter(|b| range.is_none_or(|range| range.contains(&b.version))) {
            states.extend(
                without.iter().map(|state| state.clone().into_iter().chain([(&*package.name, bundle)]).collect()),
            );
        }
    }
    states.retain(|state| {
        state.values().all(|bundle| {
            let is_added = members.iter().all(|member| member.package != bundle.package);
            let others = || state.values().filter(|other| is_added && other.package != bundle.package);
            bundle.requires.iter().all(|test| state.values().any(|any| resolver.passes(any, test)))
                && bundle.provides.iter().all(|api| others().all(|other| !other.provides.contains(api)))
        })
    });
    states
}
