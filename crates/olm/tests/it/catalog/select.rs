//! Selection on small named cases.

use ferry_olm::catalog::Catalog;
use ferry_olm::select::{Bounds, BundleId, ChannelFilter, Filter, PackageFilter, Request, Selection, select};
use serde_json::json;

use super::notation::{blobs, catalog, parse, reread, short, stream, written};

/// Packages split by `;`, each `NAME[/CHANNEL,..]` and any of `min=`, `max=`, `version=`, `bundle=` and `default=`.
/// A key that starts with `channel.` is for the first channel.
pub fn filter(text: &str) -> Filter {
    let package = |line: &str| {
        let mut words = line.split_whitespace();
        let mut names = words.next().unwrap().split(['/', ',']).map(str::to_owned);
        let mut filter = PackageFilter { name: names.next().unwrap(), ..PackageFilter::default() };
        filter.channels = names.map(|name| ChannelFilter { name, bounds: Bounds::default() }).collect();
        for (key, value) in words.map(|word| word.split_once('=').unwrap()) {
            let bounds = if key.starts_with("channel.") { &mut filter.channels[0].bounds } else { &mut filter.bounds };
            match key.trim_start_matches("channel.") {
                "min" => bounds.min_version = Some(value.into()),
                "max" => bounds.max_version = Some(value.into()),
                "version" => bounds.version = Some(value.into()),
                "bundle" => filter.bundles.push(value.into()),
                _ => filter.default_channel = Some(value.into()),
            }
        }
        filter
    };
    Filter { packages: text.split_terminator(';').map(package).collect(), ..Filter::default() }
}

fn full(text: &str) -> Filter {
    Filter { full: true, ..filter(text) }
}

fn run(source: &Catalog, filter: Filter, earlier: &[&Catalog]) -> Selection {
    select(&[Request { earlier: earlier.to_vec(), ..Request::new("main", source, filter) }], &[], false)
}

#[track_caller]
fn mirrored(selection: &Selection) -> Catalog {
    assert!(!selection.has_errors(), "{}", notes(selection));
    reread(&selection.catalogs[0].catalog)
}

/// `a/stable*: 1 2; a/fast: 3`, with a star on the default channel.
#[track_caller]
fn channels(selection: &Selection) -> String {
    let mut lines = Vec::new();
    for package in mirrored(selection).packages.values() {
        for channel in package.channels_by_preference() {
            let versions: String =
                package.bundles_in(channel).iter().map(|b| short(b).split_off(b.package.len())).collect();
            let star = if channel.name == package.default_channel { "*" } else { "" };
            lines.push(format!("{}/{}{star}:{versions}", package.name, channel.name));
        }
    }
    lines.join("; ")
}

fn notes(selection: &Selection) -> String {
    selection.notes.iter().map(|note| format!("{}\n", note.finding)).collect()
}

fn codes(selection: &Selection) -> Vec<&str> {
    selection.notes.iter().map(|note| note.finding.code.as_ref()).collect()
}

const TABLE: &str = "a 1 in=stable,fast; a 2 replaces=1 in=stable,fast; a 3 replaces=2 in=fast; b 1; b 2 replaces=1";

#[test]
fn the_filter_table() {
    let source = catalog(TABLE);
    for (filter, expected) in [
        (filter(""), "a/stable*: 2; a/fast: 3; b/stable*: 2"),
        (full(""), "a/stable*: 1 2; a/fast: 1 2 3; b/stable*: 1 2"),
        (filter("a"), "a/stable*: 2; a/fast: 3"),
        (full("a"), "a/stable*: 1 2; a/fast: 1 2 3"),
        (filter("a/stable"), "a/stable*: 2"),
        (full("a/fast"), "a/fast*: 1 2 3"),
        (filter("a min=2.0.0"), "a/stable*: 2; a/fast: 2 3"),
        (filter("a min=3"), "a/fast*: 3"),
        (filter("a/fast max=2.0"), "a/fast*: 1 2"),
        (filter("a/fast,stable channel.max=1"), "a/stable*: 2; a/fast: 1"),
        (filter("a default=fast"), "a/fast*: 3; a/stable: 2"),
        (filter("a/fast version=1.x||3.x"), "a/fast*: 1 2 3"),
        (filter("a bundle=a.v1.0.0; b bundle=1.0.0"), "a/stable*: 1; a/fast: 1; b/stable*: 1"),
    ] {
        assert_eq!(channels(&run(&source, filter.clone(), &[])), expected, "{filter:?}");
    }
}

#[test]
fn every_mistake_is_reported_at_once_with_its_place() {
    let source = catalog("etcd 1; a 1; b 1; c 1; d 1; e 1; f 1; odf 4.18.3-rhodf");
    let text = "etdc; a/stable,stabel; b min=one; c/stable min=1 channel.max=2; d default=fast; e min=9; f bundle=f.v1.0.1; odf min=4.18; a";
    let selection = run(&source, filter(text), &[]);
    let places: Vec<_> =
        selection.notes.iter().map(|n| (n.place.package.unwrap(), n.place.channel, n.place.key.unwrap())).collect();
    let expected = [
        (0, None, "name"),
        (1, Some(1), "name"),
        (2, None, "minVersion"),
        (3, Some(0), "maxVersion"),
        (4, None, "defaultChannel"),
        (5, None, "minVersion"),
        (6, None, "bundles"),
        (7, None, "minVersion"),
        (8, None, "name"),
    ];
    assert_eq!(places, expected, "{}", notes(&selection));
    assert!(selection.notes.iter().all(|note| note.finding.is_error()));
    for advice in ["mean `etcd`", "mean `stable`", "mean `f.v1.0.0`", "write `minVersion: 4.18.0-0`"] {
        assert!(notes(&selection).contains(advice), "{}", notes(&selection));
    }
    assert_eq!(channels(&run(&source, filter("odf min=4.18.0-0"), &[])), "odf/stable*: 4.18.3-rhodf");
    assert_eq!(codes(&run(&source, full("a min=1"), &[])), ["invalid-filter"]);
}

#[test]
fn a_lost_default_channel_is_replaced_and_reported() {
    let selection = run(&catalog("a 1.8 in=v1.8; a 1.7 in=v1.7"), filter("a/v1.7"), &[]);
    assert_eq!(
        (channels(&selection), codes(&selection)),
        ("a/v1.7*: 1.7".into(), vec!["default-channel", "newer-channel"])
    );
}

#[test]
fn dependencies_are_added_with_reasons_unless_skipped() {
    let source = catalog("a 1 needs=b; b 1 wants=C; b 2 in=beta; c 1 api=C; c 2 replaces=1; d 1");
    let selection = run(&source, filter("a"), &[]);
    assert_eq!(channels(&selection), "a/stable*: 1; b/stable*: 1; c/stable*: 1");
    let reasons: Vec<_> = selection.catalogs[0].bundles.iter().map(|kept| kept.reasons[0].to_string()).collect();
    assert_eq!(reasons[1], "dependency of a 1.0.0, which requires b >=0.0.0");
    assert_eq!(reasons[2], "dependency of b 1.0.0, which requires the API C (example.com/v1)");

    let skipped = run(&source, Filter { skip_dependencies: true, ..filter("a") }, &[]);
    assert_eq!((channels(&skipped), codes(&skipped)), ("a/stable*: 1".into(), vec![]));
}

#[test]
fn a_dependency_uses_what_is_selected_and_respects_its_bounds() {
    let source = catalog("a 1 needs=b; z 1 needs=b:>=2.0.0; b 1; b 2 replaces=1");
    assert_eq!(channels(&run(&source, filter("a; b bundle=1.0.0"), &[])), "a/stable*: 1; b/stable*: 1");
    let refused = run(&source, filter("z; b max=1.5"), &[]);
    assert!(notes(&refused).contains("`z 1.0.0` requires `b >=2.0.0`, but you limited `b` to `<=1.5`"));
    assert!(refused.has_errors());
}

#[test]
fn a_dependency_may_come_from_another_catalog() {
    let (one, two) = (catalog("a 1 needs=b"), catalog("b 1; c 1; d 1"));
    let selection =
        select(&[Request::new("one", &one, filter("a")), Request::new("two", &two, filter("c"))], &[], false);
    assert!(!selection.has_errors());
    assert!(reread(&selection.catalogs[1].catalog).packages.keys().eq(["b", "c"]));
}

#[test]
fn only_the_selection_is_judged() {
    let source = catalog("a 1; a 2 in=fast; a 3 in=fast; b 1; b 2");
    let selection = run(&source, filter("a/stable"), &[]);
    assert_eq!(
        (channels(&selection), codes(&selection)),
        ("a/stable*: 1".into(), vec!["catalog-faults", "catalog-graph"])
    );
    assert!(
        notes(&run(&source, filter("a/fast"), &[])).contains("error: the channel `fast` of `a` has no usable head")
    );

    let mut blobs = blobs("a 1; a 2 replaces=1");
    blobs[0]["relatedImages"] = json!([{"image": "Not An Image"}]);
    let source = parse(stream(&blobs));
    assert_eq!(channels(&run(&source, filter("a"), &[])), "a/stable*: 2");
    assert_eq!(codes(&run(&source, full("a"), &[])), ["bundle-invalid"]);
}

#[test]
fn a_skip_range_is_followed_and_spelt_out() {
    let source = catalog("a 1.0.1; a 1.0.2 range=<1.0.2");
    assert_eq!(channels(&run(&source, filter("a"), &[])), "a/stable*: 1.0.2");
    let both = mirrored(&run(&source, filter("a min=1.0.1"), &[]));
    assert_eq!(both.packages["a"].channels["stable"].head().unwrap().replaces.as_deref(), Some("a.v1.0.1"));
}

#[test]
fn earlier_bundles_stay_and_get_the_shortest_path() {
    let first = mirrored(&run(&catalog("a 1; b 1"), filter(""), &[]));
    let source =
        catalog("a 1; a 2 replaces=1; a 3 replaces=2 range=<3.0.0; a 4 replaces=3; a 5 replaces=4 skips=3; b 1");
    let second = run(&source, filter("a"), &[&first]);
    assert_eq!(channels(&second), "a/stable*: 1 3 5");
    let reasons: Vec<_> = second.catalogs[0].bundles.iter().map(|kept| kept.reasons[0].to_string()).collect();
    assert_eq!(reasons[..2], ["carried by an earlier transfer", "upgrade step from 1.0.0 in channel stable"]);
    assert_eq!(second.catalogs[0].removed, [BundleId { package: "b".into(), name: "b.v1.0.0".into() }]);

    let second = mirrored(&second);
    assert_eq!(written(&mirrored(&run(&source, filter("a"), &[&second]))), written(&second));
    assert_eq!(channels(&run(&source, filter("a min=5"), &[&second])), "a/stable*: 3 5");
}

#[test]
fn what_the_publisher_withdraws_stays() {
    let first = catalog("a 1; a 2 replaces=1");
    for (source, filter_text, expected, expected_codes) in [
        ("a 2; a 3 replaces=2", "a", "a/stable*: 1 2 3", &["withdrawn"][..]),
        ("a 3 range=<3.0.0", "a", "a/stable*: 1 2 3", &["withdrawn"]),
        ("a 3", "a", "a/stable*: 3; a/stable-2.0.0: 1 2", &["no-upgrade-path", "withdrawn"]),
        ("a 1", "a", "a/stable*: 1; a/stable-2.0.0: 2", &["no-upgrade-path", "withdrawn"]),
        ("b 1", "a", "a/stable*: 1 2", &["withdrawn"]),
        ("a 2", "a version=1.0.0", "a/stable*: 1 2", &["withdrawn", "version-missing"]),
    ] {
        let selection = run(&catalog(source), filter(filter_text), &[&first]);
        assert_eq!((channels(&selection).as_str(), &codes(&selection)[..]), (expected, expected_codes), "{source}");
    }
    let first = catalog("a 1 needs=b; b 1");
    assert_eq!(channels(&run(&catalog("a 2 replaces=1"), filter("a"), &[&first])), "a/stable*: 1 2; b/stable*: 1");
}

#[test]
fn a_path_may_lead_through_an_old_channel_into_a_new_one() {
    let first = catalog("a 1 in=v1");
    let source = catalog(
        "a 2 in=v2 replaces=1.1; a 2.1 in=v2 replaces=2; a 1 in=v1; a 1.1 in=v1 replaces=1; a 1.2 in=v1 replaces=1.1",
    );
    assert_eq!(channels(&run(&source, filter("a/v2"), &[&first])), "a/v2*: 2 2.1; a/v1: 1 1.1");
}

#[test]
fn what_is_left_out_takes_its_dependants_along() {
    let source = catalog("a 1 needs=b; b 1 needs=c; c 1; d 1; d 2 replaces=1; d 3 replaces=2; e 1 needs=gone");
    let id = |package: &str, version| BundleId { package: package.into(), name: format!("{package}.v{version}.0.0") };
    let request =
        Request { leave_out: [id("c", 1), id("d", 2)].into(), ..Request::new("main", &source, full("a; d; e; f")) };
    assert!(select(std::slice::from_ref(&request), &[], false).has_errors());
    let selection = select(&[request], &[], true);
    assert_eq!(channels(&selection), "d/stable*: 3; d/stable-1.0.0: 1");
    let skipped: Vec<_> = selection.catalogs[0].skipped.iter().map(|skipped| skipped.name.as_str()).collect();
    assert_eq!(skipped, ["a.v1.0.0", "e.v1.0.0", "f"]);
}

#[test]
fn deprecations_and_unknown_content_follow_what_they_belong_to() {
    let mut blobs = blobs(TABLE);
    blobs[1]["note"] = json!("kept field");
    let entry =
        |name: &str| json!({"reference": {"schema": "olm.bundle", "name": name}, "message": format!("not {name}")});
    blobs
        .push(json!({"schema": "olm.deprecations", "package": "a", "entries": [entry("a.v1.0.0"), entry("a.v2.0.0")]}));
    blobs.extend([
        json!({"schema": "of-a", "package": "a"}),
        json!({"schema": "of-b", "package": "b"}),
        json!({"schema": "of-all"}),
    ]);
    let selection = run(&parse(stream(&blobs)), filter("a/stable bundle=2.0.0"), &[]);
    assert_eq!(notes(&selection), "warning: `a 2.0.0` is deprecated\n  not a.v2.0.0\n");
    let text = written(&mirrored(&selection));
    let found =
        ["kept field", "not a.v2.0.0", "of-a\"", "of-all", "not a.v1.0.0", "of-b"].map(|part| text.contains(part));
    assert_eq!(found, [true, true, true, true, false, false]);
}

/// Selects for the next transfer, which remembers what has left.
fn next(source: &Catalog, text: &str, last: &Selection, keep_versions: usize) -> Selection {
    let earlier = mirrored(last);
    let (retired, keep_versions) = (last.catalogs[0].retired.clone(), keep_versions.try_into().ok());
    select(
        &[Request { earlier: vec![&earlier], retired, keep_versions, ..Request::new("main", source, filter(text)) }],
        &[],
        false,
    )
}

#[test]
fn a_version_below_the_minimum_keeps_its_steps_for_good() {
    let first = run(&catalog("a 1 in=v1"), filter("a"), &[]);
    for (source, text, expected) in [
        ("a 1 in=v1; a 2 in=v1 replaces=1; a 3 in=v1 replaces=2", "a min=3", "a/v1*: 2 3"),
        ("a 2 in=v1 replaces=1; a 3 in=v1 replaces=2", "a min=3", "a/v1*: 2 3"),
        ("a 2 in=v1 replaces=1; a 3 in=v1 replaces=2 range=<3.0.0", "a min=3", "a/v1*: 3"),
        ("a 3 in=v2 replaces=2; a 1 in=v1; a 2 in=v1 replaces=1", "a/v2 min=3", "a/v2*: 3; a/v1: 2"),
        ("a 3 in=v1", "a min=3", "a/v1*: 3"),
    ] {
        let source = catalog(source);
        let second = next(&source, text, &first, 0);
        assert_eq!((channels(&second), channels(&next(&source, text, &second, 0))), (expected.into(), expected.into()));
    }
    // The publisher forgets the old version and its edge. The site does not.
    let second = next(&catalog("a 2 in=v1 replaces=1"), "a min=2", &first, 0);
    let third = mirrored(&next(&catalog("a 2 in=v1; a 3 in=v1 replaces=2"), "a min=3", &second, 0));
    assert_eq!(third.packages["a"].channels["v1"].entries[0].replaces.as_deref(), Some("a.v1.0.0"));
}

#[test]
fn old_versions_age_out_but_for_steps_and_dependencies() {
    let chain = "a 1; a 2 replaces=1; a 3 replaces=2; a 4 replaces=3; a 5 replaces=4";
    let first = run(&catalog(chain), filter("a max=2"), &[]);
    assert_eq!(channels(&next(&catalog(chain), "a", &first, 2)), "a/stable*: 2 3 4 5");
    assert_eq!(channels(&next(&catalog(chain), "a", &first, 1)), "a/stable*: 5");
    assert_eq!(channels(&next(&catalog(chain), "a min=1", &first, 1)), "a/stable*: 1 2 3 4 5");
    let needing = catalog(&format!("{chain}; b 1 needs=a:<2.0.0"));
    assert_eq!(channels(&next(&needing, "a; b", &first, 1)), "a/stable*: 1 2 3 4 5; b/stable*: 1");
    let moved = catalog("a 3 in=next replaces=2; a 4 in=next replaces=3");
    assert_eq!(channels(&next(&moved, "a", &first, 2)), "a/next*: 3 4; a/stable: 2");
    assert_eq!(channels(&next(&moved, "a", &first, 1)), "a/next*: 4");
    // An edge from an aged version costs nothing, so it stays even if the publisher forgets it.
    let aged = next(&catalog("a 2; a 3 replaces=2"), "a", &run(&catalog(chain), filter("a min=2 max=3"), &[]), 1);
    let later = mirrored(&next(&catalog("a 3"), "a", &aged, 0));
    assert_eq!(later.packages["a"].channels["stable"].entries[0].replaces.as_deref(), Some("a.v2.0.0"));
}

#[test]
fn newer_versions_in_other_channels_are_pointed_out() {
    let source = catalog(TABLE);
    assert!(notes(&run(&source, filter("a/stable"), &[])).contains("end at 2.0.0; there is 3.0.0 in `fast`"));
    for quiet in ["a", "a/fast", "a/stable max=2", "a/stable,fast"] {
        assert!(!codes(&run(&source, filter(quiet), &[])).contains(&"newer-channel"), "{quiet}");
    }
}
