//! Catalogs made from bundles and from templates.

use std::collections::BTreeMap;

use ferry_olm::author::{Entry, Template, extend};
use ferry_olm::catalog::Catalog;
use serde_json::{Value, json};

use crate::made_up::{bundle, csv, said};

fn entry_with(version: &str, edit: impl FnOnce(&mut Value)) -> Entry {
    let mut csv = csv();
    csv["metadata"]["name"] = json!(format!("demo.v{version}"));
    csv["spec"]["version"] = json!(version);
    edit(&mut csv);
    Entry::of(&bundle(&csv, ""), &format!("example.com/demo:{version}")).unwrap()
}

fn entry(version: &str) -> Entry {
    entry_with(version, |_| ())
}

fn edges(catalog: &Catalog, channel: &str) -> Value {
    json!(catalog.packages["demo"].channels[channel].entries)
}

fn from_template(text: &str) -> Catalog {
    let template = Template::parse(text).unwrap();
    let read = |image: &str| (image.to_owned(), entry(image.rsplit(':').next().unwrap()));
    let entries: BTreeMap<_, _> = template.images().into_iter().map(read).collect();
    extend(Catalog::default(), &template.expand(&entries).unwrap(), Vec::new()).unwrap()
}

#[test]
fn bundles_with_no_edges_follow_each_other_by_version() {
    let catalog = extend(Catalog::default(), &[], vec![entry("1.10.0"), entry("1.2.0")]).unwrap();
    let catalog = extend(catalog, &[], vec![entry("2.0.0"), entry("1.10.0")]).unwrap();
    let expected = json!([
        {"name": "demo.v1.10.0", "replaces": "demo.v1.2.0"},
        {"name": "demo.v1.2.0"},
        {"name": "demo.v2.0.0", "replaces": "demo.v1.10.0"},
    ]);
    assert_eq!(edges(&catalog, "stable"), expected);
}

#[test]
fn a_csv_s_own_edges_are_kept_and_none_is_invented_against_them() {
    let orphan = |range: Option<&str>| {
        entry_with("2.0.0", |csv| {
            csv["spec"]["replaces"] = json!("demo.v1.5.0");
            csv["metadata"]["annotations"] = json!({"olm.skipRange": range});
        })
    };
    let refusal = said(&extend(Catalog::default(), &[], vec![entry("1.0.0"), orphan(None)]).unwrap_err());
    assert!(refusal.contains("head"), "{refusal}");
    let catalog = extend(Catalog::default(), &[], vec![entry("1.0.0"), orphan(Some("<2.0.0"))]).unwrap();
    assert_eq!(edges(&catalog, "stable")[1]["skips"], json!(["demo.v1.0.0"]));
}

#[test]
fn required_crds_become_dependencies() {
    let needy = entry_with("1.0.0", |csv| {
        csv["spec"]["customresourcedefinitions"] =
            json!({"required": [{"name": "dbs.example.com", "version": "v1", "kind": "Db"}]});
    });
    let catalog = extend(Catalog::default(), &[], vec![needy]).unwrap();
    let required: Vec<_> = catalog.bundles().flat_map(|bundle| bundle.property("olm.gvk.required")).collect();
    assert_eq!(required, [r#"{"group":"example.com","kind":"Db","version":"v1"}"#]);
}

#[test]
fn a_semver_template_links_the_top_patches() {
    let bundles = |versions: &[&str]| json!({"Bundles": versions.iter().map(|v| json!({"Image": format!("example.com/demo:{v}")})).collect::<Vec<_>>()});
    let template = json!({
        "Schema": "olm.semver",
        "GenerateMajorChannels": true,
        "GenerateMinorChannels": true,
        "Candidate": bundles(&["1.1.1", "1.0.0", "1.0.1", "1.1.0", "2.0.0"]),
        "Stable": bundles(&["1.0.1"]),
    });
    let catalog = from_template(&template.to_string());
    let package = &catalog.packages["demo"];
    let channels = [
        "candidate-v1",
        "candidate-v1.0",
        "candidate-v1.1",
        "candidate-v2",
        "candidate-v2.0",
        "stable-v1",
        "stable-v1.0",
    ];
    assert_eq!(package.channels.keys().collect::<Vec<_>>(), channels);
    assert_eq!(package.default_channel, "stable-v1.0");
    let top = json!({"name": "demo.v1.1.1", "replaces": "demo.v1.0.1", "skips": ["demo.v1.0.0", "demo.v1.1.0"]});
    assert_eq!(edges(&catalog, "candidate-v1.1"), json!([{"name": "demo.v1.1.0"}, top]));
    assert_eq!(edges(&catalog, "candidate-v2"), json!([{"name": "demo.v2.0.0"}]));
}

#[test]
fn a_basic_template_passes_all_but_its_bundles_through() {
    let catalog = from_template(
        "schema: olm.template.basic\nentries:\n- {schema: olm.package, name: demo, defaultChannel: fast}\n\
         - {schema: olm.channel, package: demo, name: fast, entries: [{name: demo.v1.0.0}]}\n\
         - {schema: olm.bundle, image: 'example.com/demo:1.0.0'}\n",
    );
    assert_eq!(catalog.packages["demo"].bundles["demo.v1.0.0"].declared_images().last(), Some("quay.io/acme/demo:1"));
}

#[test]
fn a_misspelt_template_key_is_refused() {
    let refusal = Template::parse("schema: olm.semver\nstabel: {bundles: []}\n").unwrap_err();
    assert_eq!(refusal.hint.as_deref(), Some("did you mean `stable`?"));
}
