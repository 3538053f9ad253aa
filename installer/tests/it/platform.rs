//! What the cluster gives operators and what they ask of it, with stand-ins for OpenShift's APIs.

use ferry_testkit::{condition, eventually};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, problems, ready, text};

fn upgradeable(site: &Site, name: &str, reason: &str) -> Value {
    site.wait_until(name, |it| condition(it, "Upgradeable")["reason"] == reason)
}

/// As OLM's: two versions, and no field that the schema does not name.
pub fn olm_s_operator_condition_crd() -> Value {
    let list = json!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let part = json!({"type": "object", "properties": {"conditions": list, "overrides": list}});
    let schema = json!({"type": "object", "required": ["metadata"], "properties": {"spec": part, "status": part}});
    let version =
        |name| json!({"name": name, "served": true, "storage": name == "v2", "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "operatorconditions.operators.coreos.com"},
        "spec": {"group": "operators.coreos.com", "scope": "Namespaced", "versions": (["v1", "v2"].map(version)),
            "names": {"kind": "OperatorCondition", "plural": "operatorconditions"}},
    })
}

/// The cluster has no OLM, so the CRD is the installer's.
#[test]
fn an_operator_holds_its_update() {
    let Some(site) = &Site::shared() else { return };
    site.offer("busy", ["1.0.0", "2.0.0", "3.0.0"].map(|version| ready("busy", version)));
    site.extension("busy", json!({"version": "1.0.0"}));
    site.wait_for("busy", "Installed");
    assert_has(site.pod("busy"), &[r#"{"name":"OPERATOR_CONDITION_NAME","value":"busy.v1.0.0"}"#]);
    let say = |version: &str, list: &str, status: &str| {
        let said = json!({"type": "Upgradeable", "status": status, "reason": "Migrating", "message": "half done"});
        let patch = format!("patch operatorcondition busy.v{version} -n busy --as system:serviceaccount:busy:busy");
        site.node.kubectl(patch).line("--type merge -p").arg(json!({"spec": {list: [said]}}).to_string()).succeeds();
    };
    say("1.0.0", "conditions", "False");
    assert_eq!(condition(&upgradeable(site, "busy", "UpdateHeld"), "Upgradeable")["status"], "False");
    site.extension("busy", json!({}));
    assert_has(problems(&site.wait_at("busy", "1.0.0", "Installed")), &["Migrating: half done"]);
    site.extension("busy", json!({"version": "2.0.0"}));
    assert_has(problems(&site.wait_at("busy", "1.0.0", "UpdateHeld")), &["Migrating: half done"]);

    say("1.0.0", "overrides", "True");
    assert_eq!(condition(&site.wait_at("busy", "2.0.0", "Installed"), "Upgradeable")["status"], "True");
    assert_eq!(site.node.list("operatorconditions -n busy").len(), 1);

    say("2.0.0", "conditions", "False");
    upgradeable(site, "busy", "UpdateHeld");
    site.extension("busy", json!({"version": "1.0.0"}));
    site.wait_at("busy", "1.0.0", "Installed");
}

#[test]
fn min_kube_version() {
    let Some(site) = &Site::shared() else { return };
    let needs =
        |version, kube: &str| ready("modern", version).edit_csv(|csv| csv["spec"]["minKubeVersion"] = json!(kube));
    site.offer("modern", [needs("1.0.0", "1.25.0"), needs("2.0.0", "1.99.0")]);
    site.extension("modern", json!({"version": "1.0.0"}));
    site.wait_for("modern", "Installed");
    site.extension("modern", json!({}));
    site.wait_until("modern", |it| it["status"]["installed"]["version"] == "1.0.0" && problems(it).contains("1.99.0"));
}

/// Real catalogs state each bundle's `minKubeVersion`.
#[test]
fn the_newest_that_fits() {
    let Some(site) = &Site::shared() else { return };
    let needs =
        |version, kube: &str| ready("fits", version).property("olm.csv.metadata", json!({"minKubeVersion": kube}));
    site.offer("fits", [needs("1.0.0", "1.25.0"), needs("1.1.0", "1.25.0"), needs("2.0.0", "1.99.0")]);
    site.extension("fits", json!({"version": "2.0.0"}));
    assert_has(problems(&site.wait_for("fits", "KubernetesTooOld")), &["fits.v2.0.0", "1.99.0"]);
    site.extension("fits", json!({"version": "3.0.0"}));
    site.wait_for("fits", "Unresolvable");
    site.extension("fits", json!({}));
    assert_has(problems(&site.wait_at("fits", "1.1.0", "Installed")), &["KubernetesTooOld", "1.99.0"]);
    site.extension("fits", json!({"version": "2.0.0"}));
    let asked = site.wait_at("fits", "1.1.0", "KubernetesTooOld");
    assert_eq!(asked["status"]["problems"].as_array().unwrap().len(), 1, "{}", problems(&asked));
}

fn stand_in(site: &Site, kind: &str, plural: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    site.node.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.config.openshift.io")},
        "spec": {"group": "config.openshift.io", "scope": "Cluster", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]},
    }));
    site.node.wait_until(&format!("{plural}.config.openshift.io"), |_| true);
}

fn configure(site: &Site, kind: &str, name: &str, spec: Value, status: Value) {
    site.node
        .apply(json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}));
    let patch = site.node.kubectl(format!("patch {kind} {name} --subresource status --type merge -p"));
    patch.arg(json!({"status": status}).to_string()).succeeds();
}

#[test]
fn proxy_and_trusted_ca() {
    let Some(site) = &mut Site::start() else { return };
    let authorities = |site: &Site, namespace: &str, name: &str, pem: &str| {
        site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        let metadata = json!({"namespace": namespace, "name": name});
        site.node
            .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": pem}}));
    };
    let pod_with = |site: &Site, parts: &[&str], none: &str| {
        let has = |it: &Value| {
            Some(it["spec"].to_string())
                .is_some_and(|it| parts.iter().all(|part| it.contains(part)) && !it.contains(none))
        };
        site.node.wait_until("deployment/outbound -n outbound", has)["spec"]["template"].take()
    };
    let trusted = |site: &Site, pem: &str| {
        site.node.wait_until("configmap/outbound-trusted-ca -n outbound", |it| it["data"]["ca-bundle.crt"] == pem);
    };
    let pki = ferry_testkit::Pki::generate();
    let own = std::fs::read_to_string(pki.ca()).unwrap();
    authorities(site, "ferry-system", "ferry-ca-bundle", &own);
    site.restart_with(
        site.command("run").env("https_proxy", "http://own.invalid:3128").env("NO_PROXY", "127.0.0.1,localhost"),
    );
    site.offer("outbound", [ready("outbound", "1.0.0")]);
    site.extension("outbound", json!({}));
    pod_with(
        site,
        &[r#""HTTPS_PROXY","value":"http://own.invalid:3128""#, "SSL_CERT_DIR", "outbound-trusted-ca"],
        "HTTP_PROXY",
    );
    trusted(site, &own);

    stand_in(site, "Proxy", "proxies");
    authorities(site, "openshift-config-managed", "trusted-ca-bundle", "first");
    let status = json!({"httpProxy": "http://cluster.invalid", "noProxy": ".svc"});
    configure(site, "Proxy", "cluster", json!({"trustedCA": {"name": "user-ca"}}), status);
    let first = pod_with(site, &["http://cluster.invalid", "\".svc\"", "SSL_CERT_FILE"], "own.invalid");
    trusted(site, "first");
    authorities(site, "openshift-config-managed", "trusted-ca-bundle", "second");
    trusted(site, "second");
    pod_with(site, &[], text(&first["metadata"]["annotations"]["ferry.airgap/trusted-ca"]));

    site.extension("outbound", json!({"config": {"env": [{"name": "NO_PROXY", "value": "*"}]}}));
    pod_with(site, &["NO_PROXY"], "cluster.invalid");
    site.node.kubectl("delete proxy/cluster configmap/ferry-ca-bundle -n ferry-system").succeeds();
    site.restart();
    pod_with(site, &[], "trusted-ca");
    site.node.wait_gone("configmap/outbound-trusted-ca -n outbound");
}

#[test]
fn max_openshift_version() {
    let Some(site) = &mut Site::start() else { return };
    stand_in(site, "ClusterVersion", "clusterversions");
    stand_in(site, "ClusterOperator", "clusteroperators");
    configure(site, "ClusterVersion", "version", json!({}), json!({"desired": {"version": "4.9.21"}}));
    let up_to = |version, max: &str| ready("dated", version).property("olm.maxOpenShiftVersion", json!(max));
    site.offer("dated", [up_to("1.0.0", "4.9"), up_to("2.0.0", "4.10")]);
    site.extension("dated", json!({"version": "1.0.0"}));
    upgradeable(site, "dated", "MaxOpenShiftVersion");
    site.wait_for("dated", "Installed");
    let operator = site.node.get("clusteroperator/ferry").unwrap();
    assert_has(condition(&operator, "Upgradeable"), &["False", "IncompatibleOperatorsInstalled", "dated"]);

    let update = |to: Value| {
        let patch = site.node.kubectl("patch clusterversion version --dry-run=server --type merge -p");
        patch.arg(json!({"spec": {"desiredUpdate": to}}).to_string()).run()
    };
    let wait_for_exit = |code| {
        eventually("the policy to follow", || match update(json!({"version": "4.10.0"})) {
            output if output.code == Some(code) => Ok(output),
            output => Err(output),
        })
    };
    wait_for_exit(1).stderr_has("dated");
    update(json!({"version": "4.9.22"})).exited(0);
    update(json!({"version": "4.10.0", "force": true})).exited(0);
    update(json!({"version": "5.0.0"})).exited(1);

    site.extension("dated", json!({}));
    site.wait_at("dated", "2.0.0", "Installed");
    upgradeable(site, "dated", "Upgradeable");
    wait_for_exit(0);
    assert!(!site.has("clusteroperator/ferry"));
    site.node.kubectl("delete clusterversion version").succeeds();
}

#[test]
fn the_list_for_prune_has_releases_and_workloads() {
    let Some(site) = &Site::start() else { return };
    stand_in(site, "ClusterVersion", "clusterversions");
    let release = |digit: &str| format!("mirror.invalid/release@sha256:{}", digit.repeat(64));
    let history = [("3", "Partial"), ("2", "Completed"), ("1", "Completed")];
    let history = history.map(|(digit, state)| json!({"image": release(digit), "state": state}));
    configure(
        site,
        "ClusterVersion",
        "version",
        json!({"desiredUpdate": {"image": release("4")}}),
        json!({"history": history}),
    );
    site.node.kubectl("create deployment web --replicas 0 --image mirror.invalid/web").succeeds();
    site.node.kubectl("create cronjob backup --schedule @yearly --image mirror.invalid/backup:2").succeeds();

    let list = site.command("status --images --json").succeeds().json();
    assert_eq!(list["releases"], json!(["2", "3", "4"].map(release)));
    assert_eq!(list["workloads"], json!(["mirror.invalid/backup:2", "mirror.invalid/web:latest"]));
    site.command("status --images").succeeds().stdout_has("workload   mirror.invalid/web:latest");
}
