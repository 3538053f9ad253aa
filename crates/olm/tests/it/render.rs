//! What the renderer does that the corpus does not show.

use ferry_olm::bundle::{Bundle, InstallMode};
use ferry_olm::facts::BundleFacts;
use ferry_olm::render::{Options, Rendered, render};
use ferry_testkit::{Node, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::made_up::{bundle, csv, pod, read, said};

fn watching(watch: &[&str]) -> Options {
    let mut options = Options::new("operators");
    options.watch = watch.iter().map(|&name| name.to_owned()).collect();
    options
}

fn of_kind<'a>(rendered: &'a Rendered, kind: &str) -> Vec<&'a Value> {
    rendered.objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
fn each_install_mode_grants_permissions_where_it_watches() {
    let cases: [(&[&str], _, &[&str]); 4] = [
        (&[], InstallMode::AllNamespaces, &[]),
        (&["operators"], InstallMode::OwnNamespace, &["operators"]),
        (&["a"], InstallMode::SingleNamespace, &["a", "operators"]),
        (&["b", "a", "b"], InstallMode::MultiNamespace, &["a", "b", "operators"]),
    ];
    for (watch, mode, granted) in cases {
        let rendered = render(&bundle(&csv(), ""), &watching(watch)).unwrap();
        assert_eq!(rendered.mode, mode);
        assert_eq!(
            of_kind(&rendered, "RoleBinding").iter().map(|o| &o["metadata"]["namespace"]).collect::<Vec<_>>(),
            granted
        );
        assert_eq!(of_kind(&rendered, "ClusterRoleBinding").len(), usize::from(watch.is_empty()));
        let annotations = &of_kind(&rendered, "Deployment")[0]["spec"]["template"]["metadata"]["annotations"];
        assert_eq!(annotations["olm.targetNamespaces"], rendered.watched.join(","));
    }
}

#[test]
fn an_unsupported_mode_says_what_would_work() {
    let mut csv = csv();
    csv["spec"]["installModes"] =
        json!([{"type": "OwnNamespace", "supported": true}, {"type": "AllNamespaces", "supported": false}]);
    assert_eq!(render(&bundle(&csv, ""), &watching(&[])).unwrap().mode, InstallMode::OwnNamespace);
    let refusal = said(&render(&bundle(&csv, ""), &watching(&["a"])).unwrap_err());
    assert!(
        refusal.contains("SingleNamespace\n  hint: it can watch its own namespace (watch `operators`)"),
        "{refusal}"
    );
}

#[test]
fn config_reaches_the_containers_as_in_a_subscription() {
    let mut csv = csv();
    pod(&mut csv)["containers"][0]["env"] = json!([{"name": "A", "value": "old"}, {"name": "B", "value": "kept"}]);
    pod(&mut csv)["initContainers"] = json!([{"name": "init", "image": "quay.io/acme/init:1"}]);
    pod(&mut csv)["affinity"] = json!({"nodeAffinity": {}, "podAffinity": {}});
    let mut options = watching(&[]);
    options.config = serde_json::from_value(json!({
        "env": [{"name": "C", "value": "added"}, {"name": "A", "value": "new"}],
        "volumes": [{"name": "ca", "emptyDir": {}}],
        "volumeMounts": [{"name": "ca", "mountPath": "/a"}, {"name": "ca", "mountPath": "/b"}],
        "nodeSelector": {"role": "infra"},
        "affinity": {"podAffinity": {}},
    }))
    .unwrap();
    assert_eq!(options.config.faults(), [""; 0]);
    let rendered = render(&bundle(&csv, ""), &options).unwrap();
    let pod = &of_kind(&rendered, "Deployment")[0]["spec"]["template"]["spec"];
    let values: Vec<_> =
        pod["containers"][0]["env"].as_array().unwrap().iter().map(|variable| &variable["value"]).collect();
    assert_eq!(values, ["new", "kept", "added"]);
    assert_eq!(pod["containers"][0]["volumeMounts"].as_array().unwrap().len(), 2);
    assert_eq!(pod["initContainers"][0]["env"], Value::Null);
    assert_eq!((&pod["nodeSelector"], &pod["affinity"]), (&json!({"role": "infra"}), &json!({"nodeAffinity": {}})));
}

#[test]
fn a_wrong_type_is_an_error_with_its_path() {
    let mut csv = csv();
    pod(&mut csv)["containers"][0]["ports"] = json!([{"containerPort": "http"}]);
    let refusal = said(&render(&bundle(&csv, ""), &watching(&[])).unwrap_err());
    assert!(
        refusal.contains("`spec.template.spec.containers[0].ports[0].containerPort` must be a whole number"),
        "{refusal}"
    );
}

/// Everything here installs under OLM v0, and server-side apply would refuse it as it is.
fn sloppy() -> Bundle {
    let mut csv = csv();
    let container = &mut pod(&mut csv)["containers"][0];
    container["env"] = json!([{"name": "A", "value": "1"}, {"name": "A", "value": 2}]);
    container["ports"] = json!([{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}]);
    container["imagePullPolice"] = json!("Always");
    container["volumeMounts"] = json!([{"name": "cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs/"}]);
    pod(&mut csv)["volumes"] = json!([{"name": "cert", "secret": {"secretName": "from-cert-manager"}}]);
    csv["metadata"]["annotations"] = json!({"certified": false, "alm-examples": " ".repeat(300_000)});
    csv["spec"]["webhookdefinitions"] = json!([{
        "type": "ValidatingAdmissionWebhook", "generateName": "check-", "deploymentName": "demo", "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "targetPort": "9443",
    }]);
    csv["spec"]["apiservicedefinitions"] = json!({"owned": [
        {"name": "widgets", "group": "api.example.com", "version": "v1", "kind": "Widget", "deploymentName": "demo", "containerPort": "8443"},
    ]});
    bundle(&csv, include_str!("sloppy.yaml"))
}

#[test]
fn webhooks_and_api_services_share_a_service_and_a_certificate() {
    let rendered = render(&sloppy(), &watching(&[])).unwrap();
    let [certificate] = &rendered.certificates[..] else { panic!("{:?}", rendered.certificates) };
    assert_eq!([&certificate.secret, &certificate.dns_names[1]], ["demo-service-cert", "demo-service.operators.svc"]);
    assert_eq!(
        of_kind(&rendered, "Service")[0]["spec"]["ports"],
        json!([{"name": "8080", "port": 8080}, {"name": "443", "port": 443, "targetPort": 9443}, {"name": "8443", "port": 8443, "targetPort": 8443}]),
    );
    assert_eq!(
        of_kind(&rendered, "APIService")[0]["spec"]["service"],
        json!({"name": "demo-service", "namespace": "operators", "port": 8443})
    );
    let pod = &of_kind(&rendered, "Deployment")[0]["spec"]["template"]["spec"];
    assert!(!pod.to_string().contains("from-cert-manager"));
    assert_eq!(pod["containers"][0]["env"], json!([{"name": "A", "value": "2"}]));
    assert!(
        said(&rendered.warnings)
            .contains("imagePullPolice` is not a field that Kubernetes knows (is it `imagePullPolicy`?)")
    );
}

#[test]
fn an_api_server_takes_a_sloppy_bundle_and_keeps_what_its_old_crd_kept() {
    let Some(node) = Node::api_only() else { return };
    node.kubectl("create namespace operators").succeeds();
    let mut objects = render(&sloppy(), &watching(&[])).unwrap().objects;
    let apply = |flags: &str, objects: &[Value]| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        node.kubectl(format!("apply --server-side {flags} -f -")).stdin(list).succeeds();
    };
    apply("--dry-run=server", &objects);
    objects.retain(|object| object["kind"] == "CustomResourceDefinition");
    apply("--dry-run=none", &objects);
    node.kubectl("wait --for=condition=Established crd --all").succeeds();
    let spec = json!({"port": "http", "tags": [1, "a"], "free": {"x": 1}, "undeclared": true, "nested": {"other": 2}});
    let old = json!({"apiVersion": "example.com/v1", "kind": "Old", "metadata": {"name": "a", "namespace": "operators"}, "spec": spec});
    let open = json!({"apiVersion": "app.k8s.io/v1", "kind": "Application", "metadata": old["metadata"], "spec": spec});
    apply("--dry-run=none", &[old, open]);
    for resource in ["olds.example.com", "applications.app.k8s.io"] {
        assert_eq!(node.get(&format!("{resource} a -n operators")).unwrap()["spec"], spec);
    }
}

#[test]
fn a_crd_in_a_group_of_kubernetes_needs_its_annotation() {
    let renders = |group: &str, approval: &str| {
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("apps.{group}"), "annotations": {"api-approved.kubernetes.io": approval}},
            "spec": {
                "group": group, "scope": "Cluster", "names": {"kind": "App", "plural": "apps"},
                "versions": [{"name": "v1", "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
            },
        });
        render(&bundle(&csv(), &crd.to_string()), &watching(&[])).is_ok()
    };
    assert!(!renders("app.k8s.io", "") && !renders("kubernetes.io", "soon"));
    assert!(
        renders("app.k8s.io", "https://example.com/1") && renders("k8s.io", "unapproved") && renders("x-k8s.io", "")
    );
}

#[test]
fn a_converted_budget_with_an_empty_selector_still_guards_no_pod() {
    for (version, selector) in [("v1beta1", Value::Null), ("v1", json!({}))] {
        let budget = format!(
            "{{apiVersion: policy/{version}, kind: PodDisruptionBudget, metadata: {{name: a}}, spec: {{selector: {{}}}}}}"
        );
        let rendered = render(&bundle(&csv(), &budget), &watching(&[])).unwrap();
        assert_eq!(of_kind(&rendered, "PodDisruptionBudget")[0]["spec"]["selector"], selector);
    }
}

#[test]
fn what_names_a_repeated_port_gets_its_number() {
    let mut csv = csv();
    let container = &mut pod(&mut csv)["containers"][0];
    container["ports"] = json!([{"name": "http", "containerPort": 80}, {"name": "metrics", "containerPort": 80}]);
    container["readinessProbe"] = json!({"httpGet": {"port": "http"}});
    container["livenessProbe"] = json!({"tcpSocket": {"port": "metrics"}});
    let service = |app: &str| {
        let spec = json!({"selector": {"app": app}, "ports": [{"port": 1, "targetPort": "http"}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec})
    };
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "a"},
        "spec": {"podSelector": {}, "ingress": [{"ports": [{"port": "http"}]}]},
    });
    let monitor = |kind: &str, spec: Value| json!({"apiVersion": "monitoring.coreos.com/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
    let of_pods = monitor(
        "PodMonitor",
        json!({"selector": {"matchLabels": {"app": "demo"}}, "podMetricsEndpoints": [{"port": "http"}]}),
    );
    let of_services = monitor("ServiceMonitor", json!({"endpoints": [{"targetPort": "http"}, {"port": "http"}]}));
    let manifests = json!({"kind": "List", "items": [service("demo"), service("other"), policy, of_pods, of_services]});
    let rendered = render(&bundle(&csv, &manifests.to_string()), &watching(&[])).unwrap();
    let container = &of_kind(&rendered, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["readinessProbe"]["httpGet"]["port"], 80);
    assert_eq!(container["livenessProbe"]["tcpSocket"]["port"], "metrics");
    let targets: Vec<_> = of_kind(&rendered, "Service").iter().map(|o| &o["spec"]["ports"][0]["targetPort"]).collect();
    assert_eq!(targets, [&json!(80), &json!("http")]);
    assert_eq!(of_kind(&rendered, "NetworkPolicy")[0]["spec"]["ingress"][0]["ports"][0]["port"], 80);
    assert_eq!(of_kind(&rendered, "PodMonitor")[0]["spec"]["podMetricsEndpoints"], json!([{"port": "metrics"}]));
    assert_eq!(
        of_kind(&rendered, "ServiceMonitor")[0]["spec"]["endpoints"],
        json!([{"targetPort": 80}, {"port": "http"}])
    );
}

#[test]
fn a_pod_may_name_its_account_in_the_deprecated_field() {
    let mut csv = csv();
    pod(&mut csv)["serviceAccountName"] = Value::Null;
    pod(&mut csv)["serviceAccount"] = json!("old");
    csv["spec"]["apiservicedefinitions"] =
        json!({"owned": [{"name": "widgets", "group": "api.example.com", "version": "v1", "deploymentName": "demo"}]});
    let rendered = render(&bundle(&csv, ""), &watching(&[])).unwrap();
    assert!(of_kind(&rendered, "ServiceAccount").iter().any(|account| account["metadata"]["name"] == "old"));
    assert_eq!(of_kind(&rendered, "RoleBinding")[0]["subjects"][0]["name"], "old");
}

#[test]
fn the_default_account_moves_with_the_workload_that_runs_as_it() {
    let manifests = "{apiVersion: batch/v1, kind: Job, metadata: {name: a, namespace: old}, \
        spec: {template: {spec: {containers: [{name: a, image: quay.io/acme/a:1}]}}}}\n---\n\
        {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}, subjects: \
        [{kind: ServiceAccount, name: default, namespace: old}, {kind: ServiceAccount, name: default, namespace: other}]}";
    let bundle = Bundle::from_files([("manifests/all.yaml", manifests.as_bytes())]).unwrap();
    let subjects = &render(&bundle, &watching(&[])).unwrap().objects[0]["subjects"];
    assert_eq!([&subjects[0]["namespace"], &subjects[1]["namespace"]], ["operators", "other"]);
}

#[test]
fn plain_manifests_move_to_the_namespace() {
    let manifests = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: old}}\n---\n\
        {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}, subjects: \
        [{kind: ServiceAccount, name: a, namespace: old}, {kind: ServiceAccount, name: prometheus, namespace: monitoring}]}";
    let bundle = Bundle::from_files([("manifests/all.yaml", manifests.as_bytes())]).unwrap();
    let objects = render(&bundle, &watching(&[])).unwrap().objects;
    let namespaces =
        [&objects[0]["metadata"], &objects[1]["subjects"][0], &objects[1]["subjects"][1]].map(|o| &o["namespace"]);
    assert_eq!(namespaces, ["operators", "operators", "monitoring"]);
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, child)| pointers(child, format!("{at}/{}", key.replace('/', "~1")), all))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| pointers(item, format!("{at}/{index}"), all))
        }
        _ => {}
    }
    all.push(at);
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_value_of_the_wrong_shape_anywhere_gives_a_verdict(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..7usize), 1..4),
    ) {
        static DOCUMENTS: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| {
            let bundle = sloppy();
            let mut csv = bundle.csv.unwrap().value;
            csv["metadata"]["annotations"]["alm-examples"] = json!("[]");
            bundle.objects.into_iter().map(|object| object.value).chain([csv]).collect()
        });
        let mut documents = DOCUMENTS.clone();
        for (place, shape) in edits {
            let mut all = Vec::new();
            pointers(&documents, String::new(), &mut all);
            let wrong = [json!(null), json!(1), json!("é".repeat(40)), json!([]), json!([1]), json!({}), json!(true)];
            *documents.pointer_mut(&all[place.index(all.len())]).unwrap() = wrong[shape].clone();
        }
        if let Ok(bundle) = read(&[("manifests/all.json", &json!({"kind": "List", "items": documents}).to_string())]) {
            let renders = render(&bundle, &Options::trial(&bundle)).is_ok();
            prop_assert!(renders || !BundleFacts::of(&bundle).renders());
            let is_valid = !ferry_olm::author::validate(&bundle, &Default::default()).iter().any(|finding| finding.is_error());
            prop_assert!(renders || !is_valid);
        }
    }
}

#[test]
fn a_webhooks_service_needs_a_name_of_its_own_that_a_cluster_takes() {
    let refusal = |deployments: &[&str]| {
        let mut csv = csv();
        let template = csv["spec"]["install"]["spec"]["deployments"][0]["spec"].clone();
        let webhook = |name| {
            json!({
                "type": "ValidatingAdmissionWebhook", "generateName": format!("{name}.example.com"),
                "deploymentName": name, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            })
        };
        csv["spec"]["webhookdefinitions"] = deployments.iter().map(webhook).collect();
        csv["spec"]["install"]["spec"]["deployments"] =
            deployments.iter().map(|name| json!({"name": name, "spec": template})).collect();
        render(&bundle(&csv, ""), &watching(&[])).err().map(|findings| said(&findings))
    };
    assert_eq!(refusal(&["a.b", "a-c"]), None);
    assert!(refusal(&["a.b", "a-b"]).unwrap().contains("would share the Service `a-b-service`"));
    assert!(refusal(&["3scale"]).unwrap().contains("starts with a letter"));
}
