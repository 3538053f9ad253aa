//! Reading bundles, and the facts about them.

use ferry_oci::MemoryStore;
use ferry_olm::author;
use ferry_olm::bundle::Bundle;
use ferry_olm::facts::{BundleFacts, Cluster};
use ferry_testkit::Image;
use serde_json::json;

use crate::made_up::{bundle, csv, read, said};

fn cluster(kube: Option<&str>, openshift: Option<&str>) -> Cluster {
    Cluster { kube: kube.map(|text| text.parse().unwrap()), openshift: openshift.map(|text| text.parse().unwrap()) }
}

fn cautions(bundle: &Bundle, cluster: Cluster) -> Vec<String> {
    BundleFacts::of(bundle).cautions(&cluster).into_iter().map(|finding| finding.code.to_string()).collect()
}

#[test]
fn the_oddities_of_published_bundles_are_read() {
    let list =
        "kind: List\nitems:\n- {kind: ConfigMap, metadata: {name: a}}\n---\n---\nkind: Secret\nmetadata: {name: b}\n";
    let bundle = read(&[
        ("manifests/csv.json", &csv().to_string()),
        ("manifests/list.yml", list),
        ("manifests/.gitkeep", "{{"),
        ("manifests/README.md", "# Demo\n\nSome words."),
        (
            "metadata/dependency.yaml",
            "dependencies:\n- {type: olm.package, value: {packageName: db, version: '>1.0.0'}}\n",
        ),
        ("metadata/properties.yaml", "properties:\n- {type: olm.maxOpenShiftVersion, value: 4.10}\n"),
        ("metadata/created-at", "noon: or: so"),
    ])
    .unwrap();
    assert_eq!(bundle.objects.iter().map(|object| &object.value["kind"]).collect::<Vec<_>>(), ["ConfigMap", "Secret"]);
    assert_eq!(bundle.dependencies[0].value["packageName"], "db");
    assert_eq!(BundleFacts::of(&bundle).max_openshift_versions, ["4.10"]);
    assert_eq!(said(&bundle.warnings), "warning: `manifests/README.md` is ignored\n  it holds no Kubernetes object\n");
}

#[test]
fn every_broken_file_is_reported_with_its_line() {
    let files = [
        ("manifests/csv.yaml", &*csv().to_string()),
        ("manifests/a.yaml", "a: 1\n  b: 2\n"),
        ("manifests/b.yaml", "---\nkind: X\n"),
    ];
    let said = said(&read(&files).unwrap_err());
    assert!(said.contains("`manifests/a.yaml` is not a valid manifest\n  line 2: not valid YAML"), "{said}");
    assert!(
        said.contains("`manifests/b.yaml` is not a valid manifest\n  line 2: the document has no `metadata.name`"),
        "{said}"
    );
}

#[test]
fn a_misshapen_list_is_not_taken_for_an_empty_one() {
    let mut csv = csv();
    csv["spec"]["install"]["spec"]["permissions"] = json!({"serviceAccountName": "demo"});
    assert!(
        said(&read(&[("manifests/csv.yaml", &csv.to_string())]).unwrap_err())
            .contains("`spec.install.spec.permissions`")
    );
}

#[test]
fn a_bundle_past_the_limits_is_refused() {
    let objects = "---\nkind: Secret\nmetadata:\n  name: a\n".repeat(5000);
    let refusal = read(&[("manifests/csv.yaml", &csv().to_string()), ("manifests/a.yaml", &objects)]).unwrap_err();
    assert!(said(&refusal).contains("over the limit of 5000"));

    let images: String = (0..10_001).map(|tag| format!("quay.io/a/b:{tag} ")).collect();
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"all": images}});
    assert!(said(&BundleFacts::of(&bundle(&csv(), &config.to_string())).faults).contains("limit of 10000 images"));
}

#[test]
fn an_image_s_labels_stand_in_for_its_annotations() {
    let store = MemoryStore::new();
    let image = Image::with_files(
        [("manifests/csv.yaml", csv().to_string())],
        [(ferry_olm::bundle::PACKAGE_ANNOTATION, "labelled")],
    );
    image.add_to(&store);
    assert_eq!(Bundle::read_image(&store, &image.digest()).unwrap().package, "labelled");

    let ordinary = Image::made_up("app");
    ordinary.add_to(&store);
    assert!(said(&BundleFacts::read_image(&store, &ordinary.digest()).faults).contains("not an operator bundle"));
}

#[test]
fn facts_judge_the_schemas_that_they_do_not_keep() {
    let schema = json!({"type": "object", "properties": {"size": {"type": "string", "required": true}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]);
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": {"plural": "jars", "kind": "Jar"}, "versions": versions});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "jars.example.com"}, "spec": spec});
    let (image, store) =
        (Image::with_files([("manifests/crd.yaml", crd.to_string())], [("a", "b")]), MemoryStore::new());
    image.add_to(&store);
    assert!(said(&BundleFacts::read_image(&store, &image.digest()).faults).contains("size.required` must be a list"));
}

#[test]
fn an_unquoted_minimum_version_keeps_its_zero() {
    let mut csv = csv();
    csv["spec"]["minKubeVersion"] = json!("HERE");
    let bundle = read(&[("manifests/csv.yaml", &csv.to_string().replace("\"HERE\"", "1.30"))]).unwrap();
    assert_eq!(cautions(&bundle, cluster(Some("v1.29.9-gke.1"), None)), ["kube-too-old"]);
    assert_eq!(cautions(&bundle, cluster(None, Some("4.16"))), ["kube-too-old"]);
    assert_eq!(cautions(&bundle, cluster(None, Some("4.17"))), [""; 0]);
    assert_eq!(cautions(&bundle, cluster(Some("1.30"), None)), [""; 0]);
}

#[test]
fn a_maximum_openshift_version_holds_back_from_that_minor_on() {
    let mut csv = csv();
    csv["metadata"]["annotations"] =
        json!({"olm.properties": r#"[{"type": "olm.maxOpenShiftVersion", "value": 4.10}]"#});
    let blocks = |version| !cautions(&bundle(&csv, ""), cluster(None, Some(version))).is_empty();
    assert_eq!(["4.9.22", "4.10.0", "4.11"].map(blocks), [false, true, true]);
}

#[test]
fn removed_apis_and_a_need_for_olm_are_cautions() {
    let mut csv = csv();
    let rule = json!({"apiGroups": ["operators.coreos.com"], "resources": ["subscriptions"], "verbs": ["get"]});
    csv["spec"]["install"]["spec"]["clusterPermissions"] = json!([{"serviceAccountName": "demo", "rules": [rule]}]);
    let bundle = bundle(&csv, "{apiVersion: autoscaling/v2beta2, kind: HorizontalPodAutoscaler, metadata: {name: a}}");
    assert_eq!(cautions(&bundle, cluster(Some("1.25"), None)), ["may-need-olm"]);
    assert_eq!(cautions(&bundle, cluster(Some("1.26"), None)), ["may-need-olm", "kube-too-new"]);
}

#[test]
fn validation_lists_errors_and_lint_together() {
    let mut csv = csv();
    csv["spec"]["version"] = json!("v1.0");
    csv["metadata"]["annotations"] = json!({"alm-examples": "[{]"});
    csv["spec"]["customresourcedefinitions"] =
        json!({"owned": [{"name": "things.example.com", "version": "v1", "kind": "Thing"}]});
    let said = said(&author::validate(&bundle(&csv, ""), &Cluster::default()));
    for expected in
        ["error: the CSV owns the CRD `things.example.com`", "error: `spec.version`", "warning: `alm-examples`"]
    {
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_field_that_the_cluster_lacks_is_a_caution() {
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: s}\nspec: {trafficDistribution: PreferClose, ports: [{port: 80}]}";
    let bundle = bundle(&csv(), service);
    assert_eq!(cautions(&bundle, cluster(Some("1.29"), None)), ["field-too-new"]);
    assert_eq!(cautions(&bundle, cluster(Some("1.30"), None)), [""; 0]);
}
