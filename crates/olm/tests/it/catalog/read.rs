//! Reading catalogs as people save them, and refusing what is no catalog.

use std::io::Read;

use base64::Engine;
use ferry_olm::catalog::{Bundle, Catalog, FaultKind, Keep, LoadError};
use ferry_olm::range::{UserRange, compare, parse_version};
use serde_json::json;

use super::notation::{add_property, blobs, catalog, parse, stream, written};

const TWO: &str = "a 1; a 2 replaces=1 api=A needs=b:>=1.0.0; b 1";

fn faults(catalog: &Catalog) -> String {
    catalog.faults.iter().map(|fault| format!("{fault}\n")).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_catalog() {
    let blobs = blobs(TWO);
    let yaml = ferry_olm::yaml::to_stream(&blobs).unwrap();
    let pretty: String = blobs.iter().rev().map(|blob| format!("{blob:#}")).collect();
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}\r\n{}", pretty.replace('\n', "\r\n")).into(),
        format!("\u{feff}# saved by hand\r\n{}---", yaml.replace('\n', "\r\n")).into(),
        blobs.iter().map(|blob| format!("{blob}\n---\n")).collect::<String>().into(),
        blobs.iter().map(|blob| format!("\u{feff}{blob}")).collect::<String>().into(),
        utf16(&pretty),
        utf16(&yaml),
        yaml.into(),
    ];
    for (at, variant) in variants.iter().enumerate() {
        let read = parse(variant);
        assert_eq!((faults(&read), written(&read)), (String::new(), written(&catalog(TWO))), "variant {at}");
    }
}

#[test]
fn blobs_that_straddle_reads_are_whole_and_keep_their_lines() {
    let mut blobs = blobs(TWO);
    blobs.extend(
        (0..3).map(|at| json!({"schema": "x", "name": at.to_string(), "text": "é".repeat(400_001), "n": -1.5})),
    );
    blobs.push(json!({"name": "no schema"}));
    for text in [stream(&blobs), ferry_olm::yaml::to_stream(&blobs).unwrap()] {
        let read = parse(&text);
        assert_eq!((read.bundles().count(), read.others.len(), read.faults.len()), (3, 3, 1));
        assert_eq!(read.faults[0].location.line, text.lines().count());
    }
    // A read ends between the sign and the digits of a number.
    let head = r#"{"schema":"x","pad":"PAD","n":-"#;
    let text = head.replace("PAD", &"x".repeat((1 << 20) - head.len() + 3)) + "1}";
    assert_eq!(faults(&parse(text)), "");
}

#[test]
fn a_broken_package_spoils_no_other_and_all_faults_are_listed() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("good.json", stream(&blobs("good 1")));
    write("heads.json", stream(&blobs("heads 1; heads 2 range=^1.0.0")));
    write("cut.json", stream(&blobs("cut 1")) + "{\n\"schema\": olm");
    write("number.yaml", "schema: olm.channel\npackage: good\nname: 4.10\n".into());
    let read = Catalog::from_path(folder.path(), Keep::Nothing).unwrap();
    let expected = [
        "cut.json:5: package `cut`: not valid JSON",
        "heads.json:4: package `heads`, channel `stable`, bundle `heads.v2.0.0`: `skipRange`: `^1.0.0` is not a",
        "heads.json:4: package `heads`, channel `stable`: it has 2 heads",
        "number.yaml:1: package `good`: `name` must be text, but reads as `4.1`; put it in quotes",
    ];
    assert_eq!(read.faults.len(), expected.len(), "{}", faults(&read));
    assert!(
        read.faults.iter().zip(expected).all(|(fault, start)| fault.to_string().starts_with(start)),
        "{}",
        faults(&read)
    );
    assert!(read.packages["good"].channels["stable"].head().is_some());
}

#[test]
fn the_openshift_version_keeps_its_spelling() {
    let mut blobs = blobs("a 1");
    add_property(&mut blobs, "a.v1.0.0", "olm.maxOpenShiftVersion", json!(4.25));
    for text in [stream(&blobs), ferry_olm::yaml::to_stream(&blobs).unwrap()] {
        let read = parse(written(&parse(text.replace("4.25", "4.20"))));
        let stored = serde_json::to_value(read.bundles().next().unwrap()).unwrap();
        assert_eq!(serde_json::from_value::<Bundle>(stored).unwrap().max_openshift_versions().next(), Some("4.20"));
    }
}

#[test]
fn a_stored_bundle_has_what_the_resolver_needs() {
    let source = catalog(TWO);
    let bundle = source.bundle("a", "a.v2.0.0").unwrap();
    let stored: Bundle = serde_json::from_str(&serde_json::to_string(bundle).unwrap()).unwrap();
    assert_eq!((&stored.name, &stored.version, &stored.image), (&bundle.name, &bundle.version, &bundle.image));
    assert_eq!((&stored.provides, &stored.requires), (&bundle.provides, &bundle.requires));
    assert_eq!((stored.provides.len(), stored.requires.len()), (1, 1));
}

#[test]
fn both_forms_of_metadata_read_alike() {
    let modes = json!([{"type": "OwnNamespace", "supported": true}, {"type": "AllNamespaces", "supported": false}]);
    let spec = json!({"displayName": "A", "keywords": ["db"], "installModes": modes});
    let csv = json!({"kind": "ClusterServiceVersion", "spec": spec});
    let inline = |text: String| json!({"data": base64::engine::general_purpose::STANDARD.encode(text)});
    let mut blobs = blobs("a 1; b 1; c 1; d 1");
    add_property(&mut blobs, "a.v1.0.0", "olm.csv.metadata", spec.clone());
    add_property(&mut blobs, "b.v1.0.0", "olm.bundle.object", inline(csv.to_string()));
    add_property(&mut blobs, "c.v1.0.0", "olm.bundle.object", inline(ferry_olm::yaml::to_string(&csv).unwrap()));
    add_property(&mut blobs, "d.v1.0.0", "olm.bundle.object", json!({"data": "not base64"}));
    let read = parse(stream(&blobs));
    for bundle in read.bundles().take(3) {
        assert_eq!(
            (bundle.metadata().unwrap(), &bundle.summary.install_modes[..]),
            (spec.clone(), &["OwnNamespace".into()][..])
        );
    }
    assert_eq!(
        faults(&read),
        "catalog:4: package `d`, bundle `d.v1.0.0`: property `olm.bundle.object`: `data` is not base64\n"
    );
}

#[test]
fn bombs_are_refused() {
    let mut aliases = "schema: x\nl0: &l0 [lol, lol]\n".to_owned();
    (1..40).for_each(|at| aliases += &format!("l{at}: &l{at} [*l{0}, *l{0}, *l{0}]\n", at - 1));
    let nested = format!("schema: x\nvalue: {}", "[".repeat(100_000));
    let values = format!(r#"{{"schema": "olm.channel", "entries": [{}{{}}]}}"#, "{},".repeat(300_000));
    let keys = format!(r#"{{{}"schema": "x"}}"#, r#""k":0,"#.repeat(20_000));
    for bomb in [aliases, nested, values, keys] {
        assert_eq!(parse(bomb).faults[0].kind, FaultKind::Syntax);
    }
    let endless = b"{\"schema\": \"".chain(std::io::repeat(b'x'));
    let read = Catalog::from_reader("endless", endless, Keep::Nothing).unwrap();
    assert_eq!(faults(&read), "endless:1: a blob is larger than 64 MiB\n");
    assert!(faults(&parse("{}".repeat(20_000))).contains("too many faults"));
}

#[test]
fn a_sqlite_file_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"SQLite format 3\0\x10\0").unwrap();
    assert!(matches!(Catalog::from_path(file.path(), Keep::Nothing), Err(LoadError::Sqlite)));
}

#[test]
fn rebuilds_sort_after_their_version() {
    let ascending =
        [("1.0.0-rc.1", None), ("1.0.0", None), ("1.0.0+2", None), ("1.0.0", Some("3")), ("1.0.0+10", None)];
    for [(a, a_release), (b, b_release)] in ascending.array_windows() {
        let order = compare((&parse_version(a).unwrap(), *a_release), (&parse_version(b).unwrap(), *b_release));
        assert!(order.is_lt(), "{a} {b}");
    }
}

#[test]
fn a_range_that_misses_a_suffix_says_how_to_write_it() {
    let version = parse_version("4.18.3-rhodf").unwrap();
    let advice =
        |range: &str| range.parse::<UserRange>().unwrap().with_suffixes(&version).map(|range| range.to_string());
    for (range, wider) in [
        (">=4.18, <4.19", ">=4.18.0-0 <4.19.0-0"),
        ("4.18.3", ">=4.18.3-0 <=4.18.3"),
        ("4.18.x", "4.18-0"),
        ("^4.1.0", "^4.1.0-0"),
        ("<=4.18.3", ">=0.0.0-0 <=4.18.3"),
        ("*", "*-0"),
    ] {
        assert_eq!(advice(range).as_deref(), Some(wider));
    }
    assert_eq!((advice(">=4.19"), advice(">=4.18.0-0")), (None, None));
}

#[test]
fn the_stored_sample_of_a_mirrored_catalog_opens_and_is_written_alike() {
    let sample = std::fs::read_to_string(ferry_testkit::repository_path("testdata/formats/catalog-v1.json")).unwrap();
    let read = parse(&sample);
    assert_eq!((faults(&read), written(&read)), (String::new(), sample));
    assert_eq!(read.bundles().next().unwrap().images.as_ref().unwrap()["example.com/db:1"].hex(), "b".repeat(64));
}
