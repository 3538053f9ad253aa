//! Operators that expect OLM. The tests make an operator's requests with its account.

use ferry_testkit::{Bundle, condition};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, problems, ready};

const V0: &str = "operators.coreos.com/v1alpha1";

fn as_operator(site: &Site, name: &str, line: &str) -> ferry_testkit::Program {
    site.node.kubectl(format!("{line} --as system:serviceaccount:{name}:{name}"))
}

fn subscribe(site: &Site, operator: &str, namespace: &str, spec: Value) {
    let metadata = json!({"name": spec["name"], "namespace": namespace});
    let object = json!({"apiVersion": V0, "kind": "Subscription", "metadata": metadata, "spec": spec});
    as_operator(site, operator, "apply -f -").stdin(object.to_string()).succeeds();
}

fn owner(site: &Site, deployment: &str) -> Value {
    site.node.get(deployment).unwrap()["metadata"]["ownerReferences"][0].take()
}

#[test]
fn a_reader_has_a_csv_through_edits_deletion_and_updates() {
    let Some(site) = &Site::start() else { return };
    let reader = |version| ready("virt", version).reads_csvs();
    site.offer("virt", [reader("1.0.0"), ready("plain", "1.0.0")]);
    site.extension("plain", json!({}));
    site.wait_for("plain", "Installed");
    assert!(!site.has("crd/clusterserviceversions.operators.coreos.com"));

    site.extension("virt", json!({}));
    site.wait_for("virt", "Installed");
    let (name, operator) = ("csv/virt.v1.0.0 -n virt", "deployment/virt -n virt");
    let csv = site.node.wait_until(name, |it| it["status"]["phase"] == "Succeeded");
    let described = &csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
    assert_eq!(described["containers"][0]["image"], site.pod("virt")["containers"][0]["image"]);
    assert_has(&described["containers"][0]["image"], &[site.mirror.host()]);
    assert_eq!((&owner(site, operator)["uid"], &csv["spec"]["version"]), (&csv["metadata"]["uid"], &json!("1.0.0")));

    as_operator(site, "virt", &format!("annotate {name} seen=yes")).succeeds();
    let scale = json!([{"op": "replace", "path": "/spec/install/spec/deployments/0/spec/replicas", "value": 2}]);
    as_operator(site, "virt", &format!("patch {name} --type json -p {scale}")).succeeds();
    site.node.wait_until(operator, |it| it["spec"]["replicas"] == 2);
    site.node.wait_until(name, |it| it["status"]["phase"] == "Installing");
    site.extension("virt", json!({"config": {"env": [{"name": "LEVEL", "value": "3"}]}}));
    let csv = site.node.wait_until(name, |it| it["spec"].to_string().contains("LEVEL"));
    assert_eq!(csv["metadata"]["annotations"]["seen"], "yes");
    let running = site.node.wait_until(operator, |it| it["spec"].to_string().contains("LEVEL"));
    assert_eq!(running["spec"]["replicas"], 2);

    site.delete(&format!("{name} --cascade=foreground"));
    let again = site.node.wait_until(name, |it| it["metadata"]["uid"] != csv["metadata"]["uid"]);
    let kept =
        site.node.wait_until(operator, |it| it["metadata"]["ownerReferences"][0]["uid"] == again["metadata"]["uid"]);
    assert_eq!(kept["metadata"]["uid"], running["metadata"]["uid"]);

    site.offer("virt", [reader("1.0.0"), reader("1.1.0")]);
    let next = site.node.wait_until("csv/virt.v1.1.0 -n virt", |it| it["status"]["phase"] == "Succeeded");
    assert_eq!(
        (&next["spec"]["replaces"], &owner(site, operator)["name"]),
        (&json!("virt.v1.0.0"), &json!("virt.v1.1.0"))
    );
    site.node.wait_gone(name);
    site.remove("virt");
    assert_eq!(site.node.list("csv -A"), [""; 0]);
}

#[test]
fn a_subscription_becomes_a_dependency_that_follows_it() {
    let Some(site) = &Site::start() else { return };
    let deps = |version: &str, channel| ready("deps", version).channels(&[channel]).requires_package("ceph", version);
    let mut bundles =
        vec![ready("odf", "1.0.0").subscribes(), deps("1.0.0", "one"), ready("ceph", "1.0.0").channels(&["one"])];
    site.offer("odf", bundles.clone());
    site.extension("odf", json!({"updates": {"policy": "Manual"}}));
    site.wait_for("odf", "Installed");
    let own = site.node.wait_until("subscription/odf -n odf", |it| it["status"]["installedCSV"] == "odf.v1.0.0");
    assert_eq!(own["spec"]["installPlanApproval"], "Manual");
    let offered = site.node.wait_until("packagemanifest/deps -n odf", |_| true)["status"].take();
    assert_eq!(
        (&offered["catalogSource"], &offered["channels"][0]["currentCSV"]),
        (&own["spec"]["source"], &json!("deps.v1.0.0"))
    );

    let config = json!({"tolerations": [{"key": "storage", "operator": "Exists"}]});
    let mut spec = json!({"name": "deps", "channel": "one", "source": own["spec"]["source"], "installPlanApproval": "Manual", "config": config});
    subscribe(site, "odf", "odf", spec.clone());
    let approve = |package: &str, csv: &str| {
        let waiting =
            site.node.wait_until(&format!("subscription/{package} -n odf"), |it| it["status"]["currentCSV"] == csv);
        let plan = format!("installplan/{} -n odf", waiting["status"]["installPlanRef"]["name"].as_str().unwrap());
        let pending = site.node.wait_until(&plan, |it| it["status"]["phase"] == "RequiresApproval");
        assert_eq!(pending["spec"]["clusterServiceVersionNames"], json!([csv]));
        assert!(!site.has(&format!("csv/{csv} -n odf")));
        as_operator(site, "odf", &format!(r#"patch {plan} --type merge -p {{"spec":{{"approved":true}}}}"#)).succeeds();
        plan
    };
    site.wait_for("odf", "ApprovalNeeded");
    let plan = approve("deps", "deps.v1.0.0");
    site.node.wait_until(&plan, |it| it["status"]["phase"] == "Complete");
    site.node.wait_until("csv/ceph.v1.0.0 -n odf", |it| it["status"]["reason"] == "InstallSucceeded");
    assert_eq!(site.wait_for("odf", "Installed")["status"]["dependencies"], json!(["deps"]));
    assert_eq!(
        site.node.get("deployment/deps -n odf").unwrap()["spec"]["template"]["spec"]["tolerations"],
        config["tolerations"]
    );

    // As ODF updates: it moves each Subscription to the next channel, and approves the plans.
    bundles.extend([
        deps("2.0.0", "two").skip_range("<2.0.0"),
        ready("ceph", "2.0.0").channels(&["two"]).skip_range("<2.0.0"),
    ]);
    site.offer("odf", bundles);
    spec["channel"] = json!("two");
    subscribe(site, "odf", "odf", spec);
    site.node.wait_until("subscription/ceph -n odf", |_| true);
    as_operator(site, "odf", r#"patch subscription/ceph -n odf --type merge -p {"spec":{"channel":"two"}}"#).succeeds();
    // As under OLM, one approval covers what the version needs.
    approve("deps", "deps.v2.0.0");
    for package in ["deps", "ceph"] {
        let csv = format!("{package}.v2.0.0");
        site.node.wait_until(&format!("subscription/{package} -n odf"), |it| it["status"]["installedCSV"] == *csv);
    }

    subscribe(site, "odf", "odf", json!({"name": "absent", "source": "redhat-operators"}));
    assert_has(
        problems(&site.wait_for("odf", "SubscriptionUnanswered")),
        &["Subscription/odf/absent", "no Catalog has"],
    );
    as_operator(site, "odf", "delete subscription absent deps -n odf").succeeds();
    site.wait_for("odf", "Installed");
    site.node.wait_gone("extension/deps");
    site.node.wait_gone("extension/ceph");
    site.remove("odf");
    assert_eq!(site.node.list("csv,subscriptions,packagemanifests,catalogsources -A"), [""; 0]);
}

#[test]
fn a_subscription_gets_no_rights_that_its_author_may_lack() {
    let Some(site) = &Site::start() else { return };
    let others = ["engine", "loot", "helper"].map(|name| ready(name, "1.0.0"));
    let hub = ready("hub", "1.0.0").subscribes().edit_csv(|csv| {
        let pod = &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
        pod["containers"][0]["env"] = json!([{"name": "ENGINE_PACKAGE", "value": "engine"}]);
    });
    site.offer("hub", [hub].into_iter().chain(others));
    site.extension("hub", json!({}));
    site.wait_for("hub", "Installed");
    for line in [
        "create namespace engine",
        "create namespace tenant",
        "create role subscriber -n tenant --verb patch --resource subscriptions.operators.coreos.com",
        "create rolebinding subscriber -n tenant --role subscriber --user tenant",
    ] {
        site.node.kubectl(line).succeeds();
    }
    subscribe(site, "hub", "engine", json!({"name": "engine"}));
    subscribe(site, "hub", "tenant", json!({"name": "loot"}));
    site.node.wait_until("subscription/engine -n engine", |it| it["status"]["state"] == "AtLatestKnown");
    let hub = site.wait_until("hub", |it| {
        problems(it).contains("RoleBinding/tenant/subscriber") && condition(it, "Ready")["status"] == "True"
    });
    assert_eq!(hub["status"]["dependencies"], json!(["engine"]));
    // A namespace's admin can take their own right away afterwards.
    site.delete("rolebinding/subscriber -n tenant");
    subscribe(site, "hub", "tenant", json!({"name": "loot", "channel": "stable"}));
    site.wait_until("hub", |it| problems(it).contains("does not name its package"));
    assert!(!site.has("extension/loot"));
    site.remove("hub");
    site.node.wait_gone("extension/engine");
    site.node.kubectl("delete namespace tenant --wait=false").succeeds();

    site.extension("hub", json!({"serviceAccount": "deployer"}));
    site.node.apply(site.command("permissions hub").succeeds().stdout);
    site.wait_for("hub", "Installed");
    subscribe(site, "hub", "engine", json!({"name": "engine"}));
    site.wait_for("hub", "DependencyNeedsAccount");
    subscribe(site, "hub", "hub", json!({"name": "helper"}));
    assert_eq!(site.wait_for("helper", "Forbidden")["spec"]["serviceAccount"], "deployer");
    assert!(!site.has("extension/engine"));
}

#[test]
fn what_a_real_olm_would_answer_is_left_to_it() {
    let Some(site) = &Site::start() else { return };
    site.node.apply(crate::adoption::crd("operators.coreos.com", "v1", "OLMConfig", "Cluster"));
    let bundles = [ready("hub", "1.0.0").subscribes(), ready("engine", "1.0.0"), ready("helper", "1.0.0")];
    site.offer("hub", bundles);
    site.extension("hub", json!({}));
    let own = site.node.wait_until("extension/hub", |it| condition(it, "Ready")["status"] == "True");
    assert_eq!(own["status"]["installed"]["version"], "1.0.0");
    // This makes it a copy to OLM, and the label would make it one that OLM deletes.
    let csv = site.node.get("csv/hub.v1.0.0 -n hub").unwrap()["metadata"].take();
    assert!(csv["annotations"]["olm.operatorNamespace"] == "ferry.airgap" && csv["labels"]["olm.copiedFrom"].is_null());

    subscribe(site, "hub", "hub", json!({"name": "engine", "source": "redhat-operators"}));
    assert_has(problems(&site.wait_for("hub", "LeftToOLM")), &["redhat-operators"]);
    subscribe(site, "hub", "hub", json!({"name": "helper", "source": "ferry.hub"}));
    site.wait_for("helper", "Installed");
    // OLM would never stop writing to a CSV that this names.
    let answered = site.node.wait_until("subscription/helper -n hub", |it| it["status"]["state"] == "AtLatestKnown");
    assert!(answered["status"]["installedCSV"].is_null() && answered["status"]["currentCSV"] == "helper.v1.0.0");
    assert!(!site.has("extension/engine") && !site.has("crd/packagemanifests.packages.operators.coreos.com"));
}

#[test]
fn only_a_namespace_that_ferry_creates_gets_privileges() {
    let Some(site) = &Site::shared() else { return };
    let enforce = "pod-security.kubernetes.io/enforce";
    let asking = |name: &str| -> Bundle {
        let template =
            json!({"metadata": {"labels": {enforce: "privileged"}, "annotations": {"openshift.io/node-selector": ""}}});
        ready(name, "1.0.0").edit_csv(|csv| {
            csv["metadata"]["annotations"] = json!({
                "operatorframework.io/suggested-namespace-template": template.to_string(),
                "operatorframework.io/cluster-monitoring": "true",
            });
        })
    };
    let first = ready("bpf-first", "1.0.0");
    site.offer("bpf", [asking("bpf").requires_package("bpf-first", ">=1.0.0"), first, asking("slurm")]);
    site.node.kubectl("create namespace slurm").succeeds();
    site.extension("bpf", json!({"namespace": "openshift-bpf"}));
    site.extension("slurm", json!({}));

    assert_has(problems(&site.wait_for("bpf", "Installed")), &["NamespacePrivileged", "enforce=privileged"]);
    let made = site.node.get("namespace/openshift-bpf").unwrap()["metadata"].take();
    let labels = [enforce, "openshift.io/cluster-monitoring", "security.openshift.io/scc.podSecurityLabelSync"];
    assert_eq!(labels.map(|key| made["labels"][key].clone()), ["privileged", "true", "true"]);
    assert_eq!(made["annotations"]["openshift.io/node-selector"], "");
    assert_has(problems(&site.wait_for("slurm", "Installed")), &["NamespaceLacksLabels", "kubectl label"]);
    assert!(site.node.get("namespace/slurm").unwrap()["metadata"]["labels"][enforce].is_null());
}
