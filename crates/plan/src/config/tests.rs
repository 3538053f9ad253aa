use serde_json::json;

use super::Config;

const HEAD: &str = "kind: ImageSetConfiguration\napiVersion: mirror.openshift.io/v2alpha1\n";

fn read(body: &str) -> serde_json::Value {
    let (config, warnings) = Config::parse("c.yaml", &format!("{HEAD}{body}")).unwrap();
    assert_eq!(warnings, []);
    json!(config)
}

fn faults(body: &str) -> Vec<String> {
    let failure = Config::parse("c.yaml", &format!("{HEAD}{body}")).unwrap_err();
    assert_eq!(failure.exit.code(), 2);
    failure.findings.iter().map(|finding| finding.one_line()).collect()
}

#[test]
fn unquoted_numbers_keep_their_digits() {
    let config = read(
        "mirror:\n  operators:\n  - catalog: a.io/c:4.20\n    packages:\n    - name: p\n      channels:\n      - {name: 4.10, minVersion: 4.10}\n",
    );
    assert_eq!(config["operators"][0]["packages"][0]["channels"], json!([{"name": "4.10", "minVersion": "4.10"}]));
}

#[test]
fn anchors_empty_sections_and_json_give_what_plain_yaml_gives() {
    let plain = read(
        "mirror:\n  additionalImages:\n  - {name: 'a.io/x:latest', targetTag: t}\n  - {name: 'a.io/y:1', targetTag: t}\n",
    );
    let fancy = read(
        "mirror:\n  helm: {}\n  platform: {channels: []}\n  operators:\n  additionalImages:\n  - &first {name: a.io/x, targetTag: t} # note\n  - <<: *first\n    name: docker://a.io/y:1\n---\n",
    );
    assert_eq!(fancy, plain);
    let as_json = json!({"kind": "ImageSetConfiguration", "mirror": plain}).to_string();
    assert_eq!(json!(Config::parse("c.json", &as_json).unwrap().0), plain);
}

#[test]
fn every_fault_is_listed_with_its_line() {
    let body = "\
mirror:
  platform:
    channels: [{name: stable-4.18, maxVersion: 4.18}]
  operators:
  - catalog: a.io/c:1
    full: maybe
    packages:
    - nmae: p
    - name: q
      minVerison: 1.0.0
      maxVersion: '>=2'
    - name: q
  additionalImages:
  - a.io/x:1
";
    assert_eq!(
        faults(body),
        [
            "c.yaml:5: `maxVersion` cannot be `4.18`; write a release's whole version, such as `4.18.1`",
            "c.yaml:8: `full` cannot be `maybe`; write `true` or `false`",
            "c.yaml:10: `nmae` is not a key of a package; did you mean `name`?",
            "c.yaml:12: `minVerison` is not a key of a package; did you mean `minVersion`?",
            "c.yaml:13: `maxVersion` cannot be `>=2`; for a range, write `version: \">=2\"`",
            "c.yaml:14: the package `q` is already listed on line 11; join the two entries",
            "c.yaml:16: an entry of `additionalImages` must have keys and values; write `name: a.io/x:1`",
        ]
    );
}

#[test]
fn a_forgotten_dash_loses_no_package() {
    let faults = faults("mirror:\n  operators:\n  - catalog: a.io/c:1\n    packages:\n    - name: p\n      name: q\n");
    assert!(faults[0].starts_with("c.yaml:8: `name` is given twice, first on line 7"), "{faults:?}");
}

#[test]
fn limits_that_contradict_each_other_are_refused() {
    for (package, expected) in [
        ("{name: p, minVersion: 1, channels: [{name: s, maxVersion: 2}]}", "and for the whole package"),
        ("{name: p, minVersion: 1, version: '<2'}", "cannot stand beside"),
        ("{name: p, minVersion: 1, bundles: [{name: p.v1}]}", "names exact versions"),
        ("{name: p, minVersion: 1}], full: true, targetCatalog: [", "together with `full: true`"),
    ] {
        let faults = faults(&format!("mirror: {{operators: [{{catalog: 'a.io/c:1', packages: [{package}]}}]}}"));
        assert!(faults.iter().any(|fault| fault.contains(expected)), "{faults:?}");
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..12).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9)));
    let faults = faults(&format!("l0: &l0 x\n{}", levels.collect::<String>()));
    assert!(faults[0].contains("more than the limit"), "{faults:?}");
}

#[test]
fn an_invisible_cause_of_a_syntax_error_is_named() {
    let faults = faults("mirror:\n  operators:\n  - catalog:\u{a0}a.io/c\n    full: true\n");
    assert!(faults[0].ends_with("line 5 has a no-break space; type an ordinary one"), "{faults:?}");
}

#[test]
fn v1_keys_become_what_replaced_them() {
    let text = "\
kind: ImageSetConfiguration
apiVersion: mirror.openshift.io/v1alpha2
storageConfig: {registry: {imageURL: 'a.io/meta', skipTLS: true}}
mirror:
  operators:
  - {catalog: 'a.io/team/index:1', targetName: mine, packages: [{name: p, minBundle: p-operator.v1.2.3-4}]}
  - {catalog: 'oci:///srv/Index', originalRef: 'b.io/redhat/index:v4.12'}
";
    let (config, warnings) = Config::parse("c.yaml", text).unwrap();
    let expected = json!([
        {"catalog": "a.io/team/index:1", "targetCatalog": "team/mine", "packages": [{"name": "p", "minVersion": "1.2.3-4"}]},
        {"catalog": "oci:///srv/Index", "targetCatalog": "redhat/index", "targetTag": "v4.12"},
    ]);
    assert_eq!(json!(config.operators), expected);
    assert_eq!(warnings.len(), 5, "{warnings:?}");
    assert!(warnings[0].one_line().contains("gives every channel"));
}

#[test]
fn layouts_land_where_oc_mirror_puts_them() {
    let body = "mirror: {operators: [{catalog: 'oci:///srv/my index/'}], additionalImages: [{name: 'oci://./a/b:v1'}]}";
    let (config, _) = Config::parse("c.yaml", &format!("{HEAD}{body}")).unwrap();
    assert_eq!((config.operators[0].path(), config.operators[0].tag()), ("my-index", Some("latest")));
    assert_eq!(config.additional_images[0].name.value.to_string(), "oci.invalid/a/b:v1");
}

#[test]
fn chart_values_are_typed_and_no_secret_is_serialised() {
    let body = "mirror: {helm: {repositories: [{name: r, url: 'https://me:hunter2@a.io/r?t=hunter2', charts: \
                [{name: c, values: {replicas: 2, tag: '2', tls: {enabled: true}, password: hunter2}}]}]}}";
    let (config, _) = Config::parse("c.yaml", &format!("{HEAD}{body}")).unwrap();
    let values = json!({"replicas": 2, "tag": "2", "tls": {"enabled": true}, "password": "hunter2"});
    assert_eq!(json!(config.helm.repositories[0].charts[0].values), values);
    let serialised = json!({"repositories": [{"name": "r", "url": "https://a.io/r", "charts": [{"name": "c"}]}]});
    assert_eq!(json!(config.helm), serialised);
}

#[test]
fn a_list_of_packages_that_is_commented_out_warns_that_all_are_taken() {
    let text = format!("{HEAD}mirror:\n  operators:\n  - catalog: a.io/c:1\n    packages:\n    # - name: p\n");
    let (_, warnings) = Config::parse("c.yaml", &text).unwrap();
    let messages: Vec<_> = warnings.iter().map(|warning| warning.message.as_str()).collect();
    assert_eq!(messages, ["c.yaml:6: `packages` is empty, so every package of the catalog is taken"]);
}
