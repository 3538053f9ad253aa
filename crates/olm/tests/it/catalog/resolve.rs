//! The resolver on small named cases.

use ferry_olm::catalog::{Catalog, FaultKind};
use ferry_olm::resolve::{Dependencies, Installed, Member, Movement, Resolution, Resolver, Source};
use serde_json::{Value, json};

use super::notation::{add_property, blobs, catalog, parse, short, stream};

pub fn resolver(catalog: &Catalog) -> Resolver<'_> {
    Resolver::new([Source { name: "main", catalog, priority: 0 }])
}

/// `PACKAGE [RANGE]`.
fn new(request: &str) -> Member {
    let (package, range) = request.split_once(' ').map_or((request, None), |(package, range)| (package, Some(range)));
    Member { version: range.map(|range| range.parse().unwrap()), ..Member::new(package) }
}

/// A member that has the bundle of one catalog line installed.
fn installed(line: &str) -> Member {
    let bundle = catalog(line).bundles().next().unwrap().clone();
    Member {
        package: bundle.package.clone(),
        installed: Some(Installed { bundle, catalog: None }),
        ..Member::default()
    }
}

fn within(range: &str, member: Member) -> Member {
    Member { version: Some(range.parse().unwrap()), ..member }
}

fn solve(text: &str, members: &[Member]) -> Resolution {
    resolver(&catalog(text)).resolve(members)
}

fn state(resolution: &Resolution) -> String {
    resolution.choices.iter().map(|choice| short(&choice.candidate.bundle)).collect::<Vec<_>>().join(", ")
}

fn batches(resolution: &Resolution) -> Vec<String> {
    resolution.batches().iter().map(|batch| batch.iter().map(|choice| choice.package()).collect()).collect()
}

fn conflict(resolution: &Resolution) -> String {
    assert_eq!(resolution.conflicts.len(), 1, "{:#?}", resolution.conflicts);
    resolution.conflicts[0].1.to_string()
}

#[test]
fn dependencies_come_first_and_cycles_together() {
    let chain = solve("a 1 needs=b; b 1 wants=C; c 1 api=C; d 1", &[new("a")]);
    assert_eq!((state(&chain), batches(&chain)), ("a 1, b 1, c 1".into(), vec!["c".into(), "b".into(), "a".into()]));
    let cycle = solve("a 1 needs=b; b 1 needs=c; c 1 needs=a needs=d; d 1", &[new("a")]);
    assert_eq!(batches(&cycle), ["d", "abc"]);
}

#[test]
fn an_older_version_is_taken_when_the_newest_cannot_work() {
    let text = "a 1 needs=c:<2.0.0; a 2 replaces=1 needs=gone; c 1; c 1.5 replaces=1; c 2 replaces=1.5";
    assert_eq!(state(&solve(text, &[new("a")])), "a 1, c 1.5");
}

#[test]
fn the_default_channel_wins_in_any_order_of_blobs() {
    let mut blobs = blobs("a 1 needs=b; b 1 in=stable; b 2 in=beta; b 3 in=alpha");
    for _ in 0..blobs.len() {
        blobs.rotate_left(1);
        assert_eq!(state(&resolver(&parse(stream(&blobs))).resolve(&[new("a")])), "a 1, b 1");
    }
}

#[test]
fn catalogs_count_by_priority_then_the_dependants_own() {
    let (one, two) = (catalog("b 1"), catalog("a 1 needs=b; b 2; b 3 replaces=2"));
    let with = |priority, member: Member| {
        let sources =
            [Source { name: "two", catalog: &two, priority: 0 }, Source { name: "one", catalog: &one, priority }];
        state(&Resolver::new(sources).resolve(&[member]))
    };
    assert_eq!(with(0, new("a")), "a 1, b 3");
    assert_eq!(with(1, new("a")), "a 1, b 1");
    assert_eq!(with(1, Member { catalogs: vec!["two".into()], ..new("a") }), "a 1, b 3");
    let mut from_one = installed("b 2");
    from_one.installed.as_mut().unwrap().catalog = Some("one".into());
    assert_eq!(with(-1, from_one), "b 2");
}

#[test]
fn upgrades_take_one_edge_towards_the_range() {
    let text = "a 1; a 1.1 replaces=1; a 1.2 replaces=1.1; a 1.3 replaces=1.2; a 2 replaces=1.3 range=>=1.1.0_<2.0.0";
    let next = |member| state(&solve(text, &[member]));
    assert_eq!(next(installed("a 1")), "a 1.1");
    assert_eq!(next(installed("a 1.1")), "a 2");
    assert_eq!(next(within("1.3.0", installed("a 1.1"))), "a 1.2");
    assert_eq!(next(within("!=1.1.0", installed("a 1"))), "a 1");
    assert_eq!(next(installed("a 1.1.7")), "a 2", "the installed bundle is in no catalog");
    assert_eq!(next(Member { avoid: vec!["a.v2.0.0".into()], ..installed("a 1.1") }), "a 1.2");
    assert_eq!(next(Member { movement: Movement::Stay, ..installed("a 1") }), "a 1");
    assert_eq!(next(Member { movement: Movement::Anywhere, ..within("1.0.0", installed("a 2")) }), "a 1");
    let backwards = solve(text, &[within("1.0.0", installed("a 2"))]);
    assert!(
        state(&backwards) == "a 2"
            && conflict(&backwards).contains("no upgrade path leads from `a 2.0.0` to `a 1.0.0`")
    );
}

#[test]
fn a_deadlock_moves_as_one_batch() {
    let text = "a 1 needs=b:1.x; a 2 replaces=1 needs=b:2.x; b 1 needs=a:1.x; b 2 replaces=1 needs=a:2.x";
    let resolution = solve(text, &[installed("b 1 needs=a:1.x"), installed("a 1 needs=b:1.x")]);
    assert_eq!((state(&resolution), batches(&resolution)), ("a 2, b 2".into(), vec!["ab".into()]));
}

#[test]
fn a_held_update_names_both_sides() {
    let resolution =
        solve("a 1; a 1.2 replaces=1; b 1; b 2 replaces=1 needs=a:<1.2.0", &[installed("a 1.2"), installed("b 1")]);
    assert_eq!(state(&resolution), "a 1.2, b 1");
    assert_eq!(
        resolution.choice("b").unwrap().held.as_ref().unwrap().to_string(),
        "warning: `b` cannot move to 2.0.0
  `b 2.0.0` requires `a <1.2.0`, but `a 1.2.0` is installed, and is never downgraded
  hint: wait for a version that accepts `a 1.2.0`, or ask for `a 1.0.0` and force the upgrade graph"
    );
    let resolution = solve("a 1; a 2 replaces=1", &[installed("a 1"), installed("b 1 needs=a:<2.0.0")]);
    let held = resolution.choice("a").unwrap().held.as_ref().unwrap();
    assert_eq!(held.causes, ["`b 1.0.0` is installed", "`b 1.0.0` requires `a <2.0.0`"]);
}

#[test]
fn a_failure_is_a_chain_that_ends_in_what_to_change() {
    let text = "billing 2.3 needs=postgres:4.x; billing 2.4 replaces=2.3 needs=ledger
        ledger 1 needs=postgres:>=5.0.0; postgres 4; postgres 5 replaces=4";
    let resolution = solve(text, &[new("postgres <5"), new("billing >=2.4")]);
    assert_eq!(state(&resolution), "postgres 4");
    assert_eq!(
        conflict(&resolution),
        "error: `billing >=2.4` cannot be installed
  `billing 2.4.0` requires `ledger >=0.0.0`
  `ledger 1.0.0` requires `postgres >=5.0.0`, but `postgres` is limited to `<5`
  hint: allow `postgres 5.0.0`, or ask for `billing 2.3.0`, which fits"
    );
}

#[test]
fn what_cannot_be_found_gets_the_nearest_thing() {
    let text = "etcd 1; etcd 2 in=beta; odf 4.18.3-rhodf";
    for (member, advice) in [
        (new("etdc"), "did you mean `etcd`?"),
        (Member { channels: vec!["stabel".into()], ..new("etcd") }, "did you mean `stable`?"),
        (new("etcd 2"), "follow the channel `beta`"),
        (new("odf >=4.18"), "write `>=4.18.0-0`"),
    ] {
        let conflict = conflict(&solve(text, &[member]));
        assert!(conflict.contains(advice), "{conflict}");
    }
}

#[test]
fn an_added_package_shares_no_api() {
    let text = "a 1 wants=X needs=z; y 1 api=X; z 1 api=X";
    assert_eq!(state(&solve(text, &[new("a")])), "a 1, z 1");
    let resolution = solve(text, &[new("a"), installed("y 1 api=X")]);
    assert!(conflict(&resolution).contains("only one of `y`, `z` can be installed"));
    assert_eq!(state(&solve(text, &[new("y"), new("z")])), "y 1, z 1");
}

#[test]
fn a_stuck_member_holds_up_no_other() {
    let text = "a 1 needs=gone; b 1; b 2 replaces=1; c 1; d 1 needs=c";
    let waits = Member { dependencies: Dependencies::Require, ..new("d") };
    let resolution = solve(text, &[waits.clone(), installed("e 1 needs=gone"), installed("b 1"), new("a"), new("b")]);
    assert_eq!(state(&resolution), "b 2, e 1");
    assert_eq!(resolution.conflicts.iter().map(|(member, _)| *member).collect::<Vec<_>>(), [3, 4, 0, 1]);
    let ignores = Member { dependencies: Dependencies::Ignore, ..new("a") };
    assert_eq!(state(&solve(text, &[waits, new("c"), ignores])), "a 1, c 1, d 1");
}

fn constrained(constraint: Value) -> Catalog {
    let mut blobs = blobs("a 1; b 1 api=X; b 2 replaces=1; c 1 api=Y; d 1");
    add_property(&mut blobs, "a.v1.0.0", "olm.constraint", constraint);
    add_property(&mut blobs, "d.v1.0.0", "tier", json!("gold"));
    parse(stream(&blobs))
}

#[test]
fn constraints_test_one_bundle() {
    let package = |name| json!({"package": {"packageName": name, "versionRange": ">=1.0.0"}});
    let api = |kind| json!({"gvk": {"group": "example.com", "version": "v1", "kind": kind}});
    let of = |kind: &str, constraints: &[Value]| json!({kind: {"constraints": constraints}});
    let cel = |rule| json!({"cel": {"rule": rule}});
    for (constraint, expected) in [
        (of("all", &[package("b"), api("X")]), "a 1, b 1"),
        (of("all", &[package("b"), of("not", &[api("X")])]), "a 1, b 2"),
        (of("all", &[package("b"), package("c")]), ""),
        (of("any", &[package("gone"), api("Y")]), "a 1, c 1"),
        (of("not", &[package("b")]), "a 1"),
        (json!({"cel": {"rule": "1 + ".repeat(30) + "1 == 31"}}), "a 1"),
        (cel(r#"properties.exists(p, p.type == "tier" && p.value == "gold")"#), "a 1, d 1"),
        (
            cel("properties.exists(p, p.type == 'olm.package' && semver_compare(p.value.version, 'v1.5') > 0)"),
            "a 1, b 2",
        ),
    ] {
        assert_eq!(state(&resolver(&constrained(constraint.clone())).resolve(&[new("a")])), expected, "{constraint}");
    }
    let explained = constrained(json!({"failureMessage": "a needs storage", "gvk": {"kind": "Disk"}}));
    assert!(conflict(&resolver(&explained).resolve(&[new("a")])).contains("a needs storage"));
}

#[test]
fn constraints_that_are_unreadable_or_too_costly_are_never_met() {
    let loops = "properties.all(a, ".repeat(6) + "true" + &")".repeat(6);
    let doubling = "['x']".to_owned() + &".map(s, s + s)".repeat(28) + " == []";
    let rules = [
        loops,
        doubling,
        "1 +".into(),
        "(".repeat(250) + "true" + &")".repeat(250),
        "1+".repeat(250) + "1",
        "1+".repeat(1000) + "1",
    ];
    for constraint in rules.iter().map(|rule| json!({"cel": {"rule": rule}})).chain([json!({}), json!({"gkv": {}})]) {
        let catalog = constrained(constraint.clone());
        assert!(catalog.is_valid() && catalog.faults[0].kind == FaultKind::Dependency, "{constraint}");
        assert!(conflict(&resolver(&catalog).resolve(&[new("a")])).contains("cannot be read"));
    }
}

/// Each pigeon needs a package of its own from one fewer. A solver that only learns clauses takes hours to refute it.
#[test]
fn a_hopeless_search_is_given_up_and_holds_up_no_other_group() {
    let pigeons = |count: usize| {
        let needs = String::from_iter((1..=count).map(|pigeon| format!(" needs=p{pigeon}")));
        let mut text = format!("free 1; all 1{needs}");
        for (pigeon, hole) in (1..=count).flat_map(|pigeon| (1..=14).map(move |hole| (pigeon, hole))) {
            text += &format!("; p{pigeon} {hole} range=<{hole}.0.0 replaces={} needs=h{hole}:{pigeon}.0.0", hole - 1);
            text += &format!("; h{hole} {pigeon} replaces={}", pigeon - 1);
        }
        solve(&text, &[new("all"), new("free")])
    };
    let crowded = pigeons(15);
    assert_eq!(state(&crowded), "free 1");
    assert!(conflict(&crowded).contains("the search for versions that fit was given up"), "{}", conflict(&crowded));
    assert_eq!(pigeons(14).conflicts.len(), 0);
}

#[test]
fn a_long_chain_installs_or_names_its_broken_end() {
    let links = String::from_iter((0..1000).map(|link| format!("p{link} 1 needs=p{};", link + 1)));
    assert!(resolver(&catalog(&format!("{links} p1000 1"))).needs_of_each().values().all(Result::is_ok));
    let broken = solve(&links, &[new("p0")]);
    assert!(conflict(&broken).contains("p1000"), "{}", conflict(&broken));
}

#[test]
fn a_path_through_a_failed_version_is_not_called_missing() {
    let member = Member { avoid: vec!["a.v2.0.0".into()], ..within("3.0.0", installed("a 1")) };
    let said = conflict(&solve("a 1; a 2 replaces=1; a 3 replaces=2", &[member]));
    assert!(said.contains("begins with `a 2.0.0`") && !said.contains("mirror the steps"), "{said}");
}
