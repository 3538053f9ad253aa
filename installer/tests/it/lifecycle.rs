//! What an admin sees of an operator, and what guards its data.

use ferry_olm::facts::Release;
use ferry_testkit::{Bundle, Image, condition, kube_version};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, assert_has, deployment, problems, ready, resource};

#[test]
fn presents_the_operator() {
    let Some(site) = &Site::shared() else { return };
    let operand = format!("{UPSTREAM}/acme/shown:1");
    site.mirror.push("acme/shown:1", &Image::made_up("shown"));
    let example = json!({"apiVersion": "example.com/v1", "kind": "Show", "spec": {"image": operand, "size": null}});
    let bundle = ready("shown", "1.0.0").provides_api("Show").related_image(&operand).edit_csv(|csv| {
        csv["spec"]["description"] = json!("Puts on shows.");
        csv["metadata"]["annotations"] = json!({
            "alm-examples": json!([example]).to_string(),
            "features.operators.openshift.io/disconnected": "true",
            "operators.openshift.io/valid-subscription": r#"["Acme Gold"]"#,
        });
    });
    site.offer("shown", [bundle]);
    site.extension("shown", json!({}));
    site.node.kubectl("wait extension/shown --for condition=Ready --timeout 3m").succeeds();
    let shown = site.wait_for("shown", "Installed");
    let status = &shown["status"];
    assert_eq!(status["description"], "Puts on shows.");
    assert_eq!(
        json!([status["infrastructureFeatures"], status["validSubscriptions"]]),
        json!([["disconnected"], ["Acme Gold"]])
    );
    assert_has(&status["examples"][0]["spec"]["image"], &[site.mirror.host(), "@sha256:"]);
    for kind in ["Ready", "Progressing", "Deprecated", "Upgradeable"] {
        assert_eq!(condition(&shown, kind)["observedGeneration"], 1, "{kind}");
    }
    assert_has(site.command("status").succeeds().stdout, &["provides: shows.example.com", "subscriptions: Acme Gold"]);
}

#[test]
fn refused_pods() {
    let Some(site) = &Site::shared() else { return };
    site.node.kubectl("create namespace cramped").succeeds();
    site.node.kubectl("create quota none -n cramped --hard pods=0").succeeds();
    site.node.wait_until("quota/none -n cramped", |it| it["status"]["used"].is_object());
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}}));
    let strict = ready("strict", "1.0.0").object(workload(site, "StatefulSet"));
    site.offer("cramped", [Bundle::new("cramped", "1.0.0"), strict]);
    for (name, parts) in
        [("cramped", ["QuotaExceeded", "ResourceQuota"]), ("strict", ["AdmissionDenied", "StatefulSet/strict"])]
    {
        site.extension(name, json!({}));
        site.wait_until(name, |it| parts.iter().all(|part| problems(it).contains(part)));
        site.remove(name);
    }
}

fn workload(site: &Site, kind: &str) -> Value {
    let (image, labels) = (site.mirror.push("acme/worker:1", &Image::made_up("worker")), json!({"kind": kind}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": image}]}});
    let mut object =
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "worker"}, "spec": {"template": pod}});
    if kind == "Job" {
        object["apiVersion"] = json!("batch/v1");
        object["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    } else {
        object["spec"]["selector"] = json!({"matchLabels": labels});
    }
    object
}

#[test]
fn any_workload_and_plain_manifests() {
    let Some(site) = &Site::shared() else { return };
    let kinds = ["DaemonSet", "StatefulSet", "Job"];
    let files = kinds.map(|kind| (format!("manifests/{kind}.yaml"), workload(site, kind).to_string()));
    let bundle = site.mirror.push("bundles/plain:1", &Image::with_files(files, [("a", "b"); 0]));
    site.extension("plain", json!({"bundle": bundle}));
    assert_has(
        problems(&site.wait_for("plain", "WorkloadNotReady")),
        &["StatefulSet/plain/worker", "Job/plain/worker"],
    );
    assert!(site.has("daemonset/worker -n plain"));
    site.remove("plain");
    site.node.wait_until("daemonsets,statefulsets,jobs,pods -n plain", |all| all["items"] == json!([]));
}

#[test]
fn validates_resources() {
    let Some(site) = &Site::shared() else { return };
    let version = |version, spec: Value| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        ready("typed", version).crd(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "crates.example.com"},
            "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Crate", "plural": "crates"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
        }))
    };
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut atomic = open.clone();
    atomic["x-kubernetes-map-type"] = json!("atomic");
    // A new optional field passes the comparison of schemas. Only the resource shows that it does not fit.
    let mut typed = atomic.clone();
    typed["properties"] = json!({"size": {"type": "integer"}});
    let removed = atomic.clone();
    site.offer(
        "typed",
        [("1.0.0", open), ("2.0.0", atomic), ("3.0.0", typed), ("4.0.0", removed)].map(|(at, it)| version(at, it)),
    );
    site.extension("typed", json!({"version": "1.0.0"}));
    site.wait_for("typed", "Installed");
    let mut data = resource("Crate", "typed");
    data["spec"] = json!({"size": "large"});
    site.node.apply(data);
    site.extension("typed", json!({}));
    assert_has(problems(&site.wait_at("typed", "2.0.0", "UnsafeCRDChange")), &["Crate/typed/data", ".spec.size"]);

    site.node.kubectl("delete crate data -n typed").succeeds();
    site.wait_at("typed", "4.0.0", "Installed");
    assert_has(site.events("typed").join("\n"), &["CRDChanged", "`.spec.size` is removed"]);
}

#[test]
fn pins() {
    let Some(site) = &Site::shared() else { return };
    let (top, base) = (
        |version| ready("pin-top", version).requires_package("pin-base", ">=1.0.0"),
        |version| ready("pin-base", version),
    );
    site.offer("pins", [top("1.0.0"), base("1.0.0")]);
    site.extension("pin-top", json!({}));
    site.wait_for("pin-top", "Installed");
    site.wait_for("pin-base", "Installed");
    site.node.kubectl("delete extension pin-base --wait=false").succeeds();
    site.wait_for("pin-base", "StillNeeded");
    let printed = site.command("status --pin").succeeds().stdout;
    let pinned = Vec::from_iter(printed.split("---\n").filter(|document| document.contains("name: pin-")));
    assert!(pinned.len() == 2 && !printed.contains("createdFor"), "{printed}");

    site.remove("pin-top");
    site.node.wait_gone("extension/pin-base");
    site.offer("pins", [top("1.0.0"), top("2.0.0"), base("1.0.0"), base("2.0.0")]);
    site.node.wait_until("catalog/pins", |it| condition(it, "Ready")["observedGeneration"] == 2);
    // However long before its provider the dependant comes.
    site.node.apply(pinned[1]);
    site.wait_until("pin-top", |it| problems(it).contains("nothing that is installed or asked for provides it"));
    site.node.apply(pinned[0]);
    for name in ["pin-top", "pin-base"] {
        assert_eq!(site.wait_at(name, "1.0.0", "Installed")["status"]["availableUpdates"][0]["version"], "2.0.0");
    }
}

#[test]
fn kept_finalizers() {
    let Some(site) = &Site::shared() else { return };
    site.offer("attic", [ready("attic", "1.0.0").provides_api("Trunk")]);
    site.extension("attic", json!({}));
    site.wait_for("attic", "Installed");
    // They fill the first page of the listing.
    let plain = (0..100).map(|n| {
        let mut trunk = resource("Trunk", "attic");
        trunk["metadata"]["name"] = json!(format!("empty-{n}"));
        trunk
    });
    site.node.apply(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(plain)}));
    for name in ["kept", "leaving"] {
        let mut trunk = resource("Trunk", "attic");
        trunk["metadata"] = json!({"namespace": "attic", "name": name, "finalizers": ["example.com/dust"]});
        site.node.apply(trunk);
    }
    site.node.kubectl("delete trunk/leaving extension/attic -n attic --wait=false").succeeds();
    assert_has(problems(&site.wait_for("attic", "RemovalBlocked")), &["Trunk/attic/leaving", "30s"]);
    assert!(site.has("deployment/attic -n attic"));
    let finalize = r#"--type merge -p {"metadata":{"finalizers":null}}"#;
    site.node.kubectl(format!("patch trunk leaving -n attic {finalize}")).succeeds();
    site.node.wait_gone("extension/attic");

    let warning = site.events("attic").into_iter().find(|event| event.starts_with("FinalizersLeft")).unwrap();
    assert_has(&warning, &["Trunk/attic/kept", "example.com/dust"]);
    site.node.kubectl("delete trunk kept -n attic --wait=false").succeeds();
    site.node.kubectl(warning.split_once("kubectl ").unwrap().1.replace('\'', "")).succeeds();
    site.node.wait_gone("trunk/kept -n attic");
}

#[test]
fn leaves_out_fields_that_the_cluster_lacks() {
    let Some(site) = &Site::shared() else { return };
    let profile = json!({"appArmorProfile": {"type": "RuntimeDefault"}, "runAsUser": 7});
    site.offer(
        "armored",
        [ready("armored", "1.0.0")
            .edit_csv(|csv| deployment(csv)["template"]["spec"]["securityContext"] = profile.clone())],
    );
    site.extension("armored", json!({}));
    let (extension, kept) = (site.wait_for("armored", "Installed"), site.pod("armored")["securityContext"].take());
    if kube_version().parse::<Release>().unwrap().is_before_minor(30) {
        assert_eq!(kept, json!({"runAsUser": 7}));
        assert_has(&extension["status"], &["MadeForNewerKubernetes", "securityContext.appArmorProfile"]);
    } else {
        assert_eq!(kept, profile);
    }
}
