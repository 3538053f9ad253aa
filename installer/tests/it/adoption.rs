//! Operators that OLM or Helm has installed. OLM's objects are made here as OLM leaves them; no OLM runs.

use std::fs;

use ferry_testkit::{eventually, tool};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, assert_has, problems, ready, resource};

const V0: &str = "operators.coreos.com/v1alpha1";

pub fn crd(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    })
}

/// Creates an object as soon as its CRD is served, and returns a reference to it as an owner.
fn create(site: &Site, object: &Value) -> Value {
    let created = eventually("the API", || {
        let output = site.node.kubectl("create -o json -f -").stdin(object.to_string()).run();
        if output.code == Some(0) { Ok(output.json()) } else { Err(output) }
    });
    let metadata = &created["metadata"];
    json!({"apiVersion": created["apiVersion"], "kind": created["kind"], "name": metadata["name"], "uid": metadata["uid"]})
}

fn deployment(name: &str, app: &str, image: &str) -> Value {
    let pod = json!({
        "containers": [{"name": "operator", "image": image, "env": [{"name": "FROM_BEFORE", "value": "1"}]}],
        "volumes": [{"name": "apiservice-cert", "secret": {"secretName": "from-before"}}],
    });
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": pod});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": app},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"app": app}}, "template": template},
    })
}

fn marked(mut object: Value, labels: &Value, owner: Option<&Value>) -> Value {
    object["metadata"]["labels"] = labels.clone();
    object["metadata"]["ownerReferences"] = json!(Vec::from_iter(owner));
    object
}

fn uid(site: &Site, what: &str) -> Value {
    site.node.get(what).unwrap()["metadata"]["uid"].take()
}

#[test]
fn provides_and_is_adopted_from_olm_v0() {
    let Some(site) = &Site::shared() else { return };
    for kind in ["ClusterServiceVersion", "Subscription"] {
        site.node.apply(crd("operators.coreos.com", "v1alpha1", kind, "Namespaced"));
    }
    site.node.kubectl("create namespace vault").succeeds();
    let operator = json!({"operators.coreos.com/vault.vault": ""});
    let owned = json!([{"name": "safes.example.com", "version": "v1", "kind": "Safe"}]);
    let csv = create(
        site,
        &json!({
            "apiVersion": V0, "kind": "ClusterServiceVersion",
            "metadata": {"name": "vault.v1.0.0", "namespace": "vault", "labels": operator},
            "spec": {"version": "1.0.0", "customresourcedefinitions": {"owned": owned}}, "status": {"phase": "Succeeded"},
        }),
    );
    let metadata = json!({"name": "any-name", "namespace": "vault"});
    create(site, &json!({"apiVersion": V0, "kind": "Subscription", "metadata": metadata, "spec": {"name": "vault"}}));
    let labels =
        json!({"olm.owner": "vault.v1.0.0", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": "vault"});
    create(site, &marked(crd("example.com", "v1", "Safe", "Namespaced"), &operator, None));
    create(site, &marked(deployment("vault", "vault", "old.invalid/vault:1"), &labels, Some(&csv)));
    let role =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "vault-x7"}});
    create(site, &marked(role, &labels, None));
    let unlabelled = [
        "rolebinding/vault-service-auth-reader -n kube-system",
        "rolebinding/vault-service-cert -n vault",
        "role/vault-service-cert -n vault",
    ];
    for line in [
        "role vault-service-cert -n vault --verb get --resource secrets --resource-name vault-service-cert",
        "rolebinding vault-service-cert -n vault --role vault-service-cert --serviceaccount vault:vault",
        "rolebinding vault-service-auth-reader -n kube-system --role extension-apiserver-authentication-reader --serviceaccount vault:vault",
    ] {
        site.node.kubectl(format!("create {line}")).succeeds();
    }
    let data = create(site, &resource("Safe", "vault"));
    let running = uid(site, "deployment/vault -n vault");

    let vaults = ["1.0.0", "1.1.0", "1.2.0"].map(|version| ready("vault", version).provides_api("Safe"));
    site.offer("vault", vaults.into_iter().chain([ready("bank", "1.0.0").requires_api("Safe")]));
    site.extension("bank", json!({}));
    site.wait_for("bank", "Installed");
    assert!(!site.has("extension/vault"), "OLM's operator provides the API");

    site.extension("vault", json!({}));
    assert_has(problems(&site.wait_for("vault", "Clash")), &["ClusterServiceVersion/vault/vault.v1.0.0", "spec.adopt"]);
    assert!(site.has("clusterserviceversion/vault.v1.0.0 -n vault"));

    site.extension("vault", json!({"adopt": true, "serviceAccount": "mover"}));
    site.node.apply(site.command("permissions vault").succeeds().stdout);
    let adopted = site.wait_at("vault", "1.2.0", "Installed");
    assert_eq!(adopted["status"]["history"][1]["version"], "1.0.0", "it starts with the version that runs");
    for gone in ["clusterserviceversion/vault.v1.0.0", "subscription/any-name", "clusterrole/vault-x7"] {
        site.node.wait_gone(&format!("{gone} -n vault"));
    }
    assert_eq!(
        (uid(site, "safe/data -n vault"), uid(site, "deployment/vault -n vault")),
        (data["uid"].clone(), running)
    );
    let deployment = site.node.get("deployment/vault -n vault").unwrap().to_string();
    assert!(
        !["olm.owner", "FROM_BEFORE", "from-before", "ownerRef"].iter().any(|it| deployment.contains(it)),
        "{deployment}"
    );
    unlabelled.iter().for_each(|it| site.node.wait_gone(it));
    assert_has(site.events("vault").join("\n"), &["Adopted: Took over 6 objects"]);
    assert_eq!(
        site.wait_until("bank", |it| it["status"]["dependencies"].is_array())["status"]["dependencies"],
        json!(["vault"])
    );
}

#[test]
fn from_olm_v1() {
    let Some(site) = &Site::shared() else { return };
    site.node.apply(crd("olm.operatorframework.io", "v1", "ClusterExtension", "Cluster"));
    site.node.kubectl("create namespace queue").succeeds();
    let owner = create(
        site,
        &json!({
            "apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterExtension", "metadata": {"name": "old-queue"},
            "spec": {"namespace": "queue", "source": {"catalog": {"packageName": "queue"}}},
            "status": {"install": {"bundle": {"name": "queue.v1.0.0", "version": "1.0.0"}}},
        }),
    );
    let labels = json!({"olm.operatorframework.io/owner-name": "old-queue"});
    create(site, &marked(crd("example.com", "v1", "Topic", "Namespaced"), &labels, Some(&owner)));
    create(site, &marked(deployment("queue", "queue", "old.invalid/queue:1"), &labels, Some(&owner)));
    let data = create(site, &resource("Topic", "queue"));

    // The mirror has only the next version. Another package ships the same CRD.
    let next = ready("queue", "2.0.0").replaces(Some("1.0.0")).provides_api("Topic");
    site.offer("queue", [next, ready("not-queue", "1.0.0").provides_api("Topic")]);
    site.extension("not-queue", json!({"namespace": "queue", "adopt": true}));
    assert_has(problems(&site.wait_for("not-queue", "Clash")), &["OLM's ClusterExtension old-queue"]);
    site.remove("not-queue");
    site.extension("queue", json!({"adopt": true, "updates": {"policy": "Manual"}}));
    assert_has(problems(&site.wait_for("queue", "Unresolvable")), &["OLM runs queue 1.0.0"]);
    assert!(site.has("clusterextension/old-queue"));

    site.extension("queue", json!({"adopt": true}));
    site.wait_at("queue", "2.0.0", "Installed");
    site.node.wait_gone("clusterextension/old-queue");
    assert!(site.node.get("crd/topics.example.com").unwrap()["metadata"]["ownerReferences"].is_null());
    assert_eq!(uid(site, "topic/data -n queue"), data["uid"]);
}

#[test]
fn from_helm() {
    let Some(site) = &Site::shared() else { return };
    let (Some(helm), chart) = (tool("helm"), tempfile::tempdir().unwrap()) else { return };
    let files = [
        ("Chart.yaml", json!({"apiVersion": "v2", "name": "cache", "version": "1.0.0"})),
        ("crds/crd.yaml", crd("example.com", "v1", "Shard", "Namespaced")),
        ("templates/operator.yaml", deployment("chart-operator", "cache", &format!("{UPSTREAM}/operators/cache:1"))),
        ("templates/other.yaml", deployment("dashboard", "cache", &format!("{UPSTREAM}/acme/dashboard:1"))),
    ];
    for (path, content) in files {
        let path = chart.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{content:#}")).unwrap();
    }
    let helm = helm.env("KUBECONFIG", site.node.kubeconfig()).env("HOME", chart.path()).line("--namespace cache");
    helm.clone().line("install charted --create-namespace").arg(chart.path()).succeeds();
    let data = create(site, &resource("Shard", "cache"));

    site.offer("cache", [ready("cache", "1.0.0").provides_api("Shard")]);
    site.extension("cache", json!({}));
    assert_has(problems(&site.wait_for("cache", "Clash")), &["shards.example.com", "helm"]);
    site.extension("cache", json!({"adopt": true}));
    site.wait_for("cache", "Installed");
    site.node.wait_gone("deployment/chart-operator -n cache");
    assert!(site.has("deployment/dashboard -n cache"), "it is no part of the operator");
    assert_eq!(uid(site, "shard/data -n cache"), data["uid"]);
    helm.line("list").succeeds().never_says("charted");
}
