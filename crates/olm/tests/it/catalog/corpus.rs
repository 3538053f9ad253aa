//! ferry's answers against those recorded from upstream.

use std::collections::BTreeSet;

use ferry_olm::catalog::{Catalog, Keep};
use ferry_olm::range::{CatalogRange, UserRange, parse_lenient_version, parse_version};
use ferry_olm::select::{Filter, Reason, Request, select};
use ferry_testkit::corpus;
use serde_json::{Value, json};

use super::notation::reread;
use super::select::filter;

#[test]
fn both_range_grammars_answer_as_upstream() {
    let Some(corpus) = corpus() else { return };
    let rows = corpus.rows("ranges");
    let mut differences = Vec::new();
    for row in &rows {
        let (range, version) = (row["range"].as_str().unwrap(), row["version"].as_str().unwrap());
        let catalog = range.parse::<CatalogRange>().ok().zip(parse_version(version).ok()).map(|(r, v)| r.contains(&v));
        let user =
            range.parse::<UserRange>().ok().zip(parse_lenient_version(version).ok()).map(|(r, v)| r.contains(&v));
        // Upstream accepts a range with an empty alternative, and panics if it gets that far.
        let is_unsound = range.contains("|| ||");
        for (grammar, answer) in [("blang", catalog), ("masterminds", user)] {
            if answer != row[grammar]["match"].as_bool().filter(|_| !is_unsound) {
                differences.push(format!("{grammar}: {version:?} in {range:?}: {answer:?}, not {}", row[grammar]));
            }
        }
    }
    assert!(rows.len() > 1000 && differences.is_empty(), "{differences:#?}");
}

#[test]
fn heads_and_successors_are_upstreams() {
    let Some(corpus) = corpus() else { return };
    let catalog = Catalog::from_path(&corpus.folder("catalog"), Keep::Nothing).unwrap();
    assert_eq!((catalog.faults.len(), catalog.packages.len(), catalog.bundles().count()), (0, 17, 374));
    for row in corpus.rows("catalog-answers") {
        let package = &catalog.packages[row["package"].as_str().unwrap()];
        let channel = &package.channels[row["channel"].as_str().unwrap()];
        assert_eq!(row["head"], channel.head().unwrap().name);
        assert_eq!(row["default"], package.default_channel == channel.name);
        let graph = package.graph(channel);
        for entry in row["entries"].as_array().unwrap() {
            let bundle = &package.bundles[entry["name"].as_str().unwrap()];
            let successors: Vec<_> = channel.successors(&bundle.name, &bundle.version).map(|e| &e.name).collect();
            assert_eq!(json!(successors), entry["successors"], "{bundle}");

            let mut upgrades: Vec<_> = package.upgrades(channel, bundle).iter().map(|b| &b.name).collect();
            let edges = graph.edges().filter(|(from, ..)| graph.bundles()[*from].name == bundle.name);
            let mut edges: Vec<_> = edges.map(|(_, to, _)| &graph.bundles()[to].name).collect();
            upgrades.sort();
            edges.sort();
            assert_eq!(upgrades, edges, "{bundle}");
            assert_eq!(upgrades, successors, "{bundle}");
        }
    }
}

#[test]
fn odd_catalogs_get_opms_verdict() {
    let Some(corpus) = corpus() else { return };
    for row in corpus.rows("odd-catalogs") {
        let name = row["name"].as_str().unwrap();
        let catalog = Catalog::from_path(&corpus.path(row["path"].as_str().unwrap()), Keep::InMemory).unwrap();
        // opm trips over how these two were saved; their content is sound.
        let is_forgiven = matches!(name, "bom-json" | "yaml-comment-document");
        assert_eq!(catalog.is_valid(), row["verdict"] == "valid" || is_forgiven, "{name}: {:#?}", catalog.faults);
        assert!(
            catalog.faults.iter().all(|fault| !fault.location.file.is_empty() && fault.location.line > 0),
            "{name}"
        );
        if row["verdict"] != "valid" {
            continue;
        }
        let catalog = reread(&catalog);
        let packages = || catalog.packages.values();
        let channels = || packages().flat_map(|p| p.channels.values().map(move |channel| (&p.name, channel)));
        let counts = json!({
            "packages": packages().count(),
            "channels": channels().count(),
            "bundles": catalog.bundles().count(),
            "deprecations": packages().filter(|package| package.deprecations != Default::default()).count(),
            "others": catalog.others.len() + packages().map(|package| package.others.len()).sum::<usize>(),
        });
        assert_eq!(counts, row["counts"], "{name}");
        for (package, channel) in channels() {
            assert_eq!(
                row["heads"][format!("{package}/{}", channel.name)],
                Value::from(&*channel.head().unwrap().name)
            );
        }
    }
}

#[test]
fn the_real_catalog_crosses_as_heads_and_then_in_full() {
    let Some(corpus) = corpus() else { return };
    let source = Catalog::from_path(&corpus.folder("catalog"), Keep::InFile(tempfile::tempfile().unwrap())).unwrap();
    let filter = |full| Filter { full, packages: Vec::new(), skip_dependencies: true };
    let heads = select(&[Request::new("real", &source, filter(false))], &[], false);
    assert!(!heads.has_errors(), "{:#?}", heads.notes);
    let heads = reread(&heads.catalogs[0].catalog);
    assert!(heads.packages.values().flat_map(|p| p.channels.values()).all(|channel| channel.entries.len() == 1));

    let full = select(&[Request { earlier: vec![&heads], ..Request::new("real", &source, filter(true)) }], &[], false);
    assert!(!full.has_errors(), "{:#?}", full.notes);
    for (name, package) in &source.packages {
        let mirrored = &full.catalogs[0].catalog.packages[name];
        assert!(package.channels.keys().eq(mirrored.channels.keys()));
        assert!(package.channels.values().all(|channel| channel.entries == mirrored.channels[&channel.name].entries));
    }
}

#[test]
fn every_real_channel_gives_what_each_row_of_the_filter_table_asks() {
    let Some(corpus) = corpus() else { return };
    let source = Catalog::from_path(&corpus.folder("catalog"), Keep::Nothing).unwrap();
    for row in corpus.rows("catalog-answers") {
        let [package, channel, head] = ["package", "channel", "head"].map(|key| row[key].as_str().unwrap());
        let entries = row["entries"].as_array().unwrap().iter();
        let entries: Vec<_> = entries
            .map(|entry| (parse_version(entry["version"].as_str().unwrap()).unwrap(), entry["name"].as_str().unwrap()))
            .collect();
        let all = entries.iter().map(|(_, name)| *name).collect::<BTreeSet<_>>();
        let mut rows = Vec::new();
        for scope in [package.to_owned(), format!("{package}/{channel}")] {
            rows.extend([(scope.clone(), false, BTreeSet::from([head])), (scope, true, all.clone())]);
        }
        let mut releases: Vec<_> = entries.iter().filter(|(version, _)| version.pre.is_empty()).collect();
        releases.sort();
        if let Some(last) = releases.len().checked_sub(1) {
            let (low, high) = (last / 3, 2 * last / 3);
            let (min, max) = (&releases[low].0, &releases[high].0);
            for (scope, on) in [(package.to_owned(), ""), (format!("{package}/{channel}"), "channel.")] {
                for (bounds, within) in [
                    (format!("{on}min={min}"), low..=last),
                    (format!("{on}max={max}"), 0..=high),
                    (format!("{on}min={min} {on}max={max}"), low..=high),
                ] {
                    rows.push((format!("{scope} {bounds}"), false, releases[within].iter().map(|r| r.1).collect()));
                }
            }
        }
        for (text, full, expected) in rows {
            let filter = Filter { full, skip_dependencies: true, ..filter(&text) };
            let selection = select(&[Request::new("real", &source, filter)], &[], false);
            assert!(!selection.has_errors(), "{text}: {:#?}", selection.notes);
            let is_asked = |reason: &Reason| match reason {
                Reason::Head { channel: own } | Reason::Full { channel: own } => own == channel,
                Reason::InRange { channel: own, .. } => own == channel,
                _ => false,
            };
            let kept = selection.catalogs[0].bundles.iter().filter(|kept| kept.reasons.iter().any(is_asked));
            assert_eq!(kept.map(|kept| kept.bundle.name.as_str()).collect::<BTreeSet<_>>(), expected, "{text}");
        }
    }
}
