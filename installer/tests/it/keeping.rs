//! Users' data and edits outlive updates, removals, and the loss of the installer's record.

use ferry_testkit::{Bundle, condition};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, config_map, deployment, object, problems, ready, resource, text};

fn patch(site: &Site, what: &str, patch: Value) {
    site.node.kubectl(format!("patch {what} --type merge -p")).arg(patch.to_string()).succeeds();
}

fn secret(name: &str, password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": password}})
}

#[test]
fn edits_last() {
    let Some(site) = &Site::shared() else { return };
    let bundle = |version, changing: &str| {
        let (mut settings, mut tuned) = (config_map("settings"), resource("Tune", "edited"));
        settings["data"] = json!({"level": "info", "both": changing, "theirs": changing, "gone": "yes"});
        tuned["spec"] = json!({"size": 1, "theirs": changing});
        ready("edited", version).provides_api("Tune").object(settings).object(tuned).object(secret("login", changing))
    };
    site.offer("edited", [bundle("1.0.0", "old"), bundle("2.0.0", "new")]);
    site.extension("edited", json!({"version": "1.0.0"}));
    site.wait_for("edited", "Installed");
    patch(site, "configmap/settings -n edited", json!({"data": {"level": "debug", "both": "mine", "gone": null}}));
    let mut login = secret("login", "mine");
    login["metadata"]["namespace"] = json!("edited");
    site.node.apply(login);
    patch(site, "tune/data -n edited", json!({"spec": {"size": 9}}));
    let shown = ["`data.both`, `data.gone`, `data.level`", "Secret/edited/login", "`spec.size`"];
    site.wait_until("edited", |it| shown.iter().all(|part| problems(it).contains(part)));

    let content = || {
        let [settings, login, tuned] = ["configmap/settings", "secret/login", "tune/data"]
            .map(|it| site.node.get(&format!("{it} -n edited")).unwrap());
        assert_eq!(login["data"]["password"], "bWluZQ==");
        json!([settings["data"], tuned["spec"]])
    };
    let before = json!([{"level": "debug", "both": "mine", "theirs": "old"}, {"size": 9, "theirs": "old"}]);
    site.delete("deployment/edited -n edited");
    site.node.wait_until("deployment/edited -n edited", |it| it["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(content(), before, "a repair");
    site.extension("edited", json!({}));
    site.wait_at("edited", "2.0.0", "Installed");
    assert_eq!(content(), json!([{"level": "debug", "both": "new", "theirs": "new"}, {"size": 9, "theirs": "new"}]));
    assert_has(
        site.events("edited").join("\n"),
        &["EditReplaced: ConfigMap/edited/settings: 2.0.0 changes `data.both`"],
    );
    site.extension("edited", json!({"version": "1.0.0"}));
    site.wait_at("edited", "1.0.0", "Installed");
    assert_eq!(content(), before, "a rollback");

    site.remove("edited");
    assert_eq!(content(), before, "a removal");
    site.extension("edited", json!({"version": "1.0.0", "removal": "DeleteAll"}));
    site.wait_for("edited", "Installed");
    assert_eq!(content(), before, "a reinstall");
    site.remove("edited");
    assert!(!site.has("configmap/settings -n edited") && !site.has("secret/login -n edited"));
}

#[test]
fn shipped_data_outlives_the_operator() {
    let Some(site) = &Site::shared() else { return };
    let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "filled"}});
    let first = ready("attach", "1.0.0").provides_api("Anchor").object(resource("Anchor", "attach")).object(empty);
    site.offer("attach", [first.object(secret("untouched", "a")).object(config_map("untouched"))]);
    site.extension("attach", json!({}));
    site.wait_for("attach", "Installed");
    patch(site, "secret/filled -n attach", json!({"stringData": {"token": "mine"}}));
    let uid = site.node.get("deployment/attach -n attach").unwrap()["metadata"]["uid"].take();
    let mut owned = resource("Anchor", "attach");
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "attach", "uid": uid});
    owned["metadata"] = json!({"namespace": "attach", "name": "owned", "ownerReferences": [owner]});
    site.node.apply(&owned);
    site.node.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": owned["metadata"]}));

    site.remove("attach");
    assert!(site.has("anchor/data -n attach") && site.has("secret/filled -n attach"));
    for kind in ["anchor", "secret"] {
        assert!(site.node.get(&format!("{kind}/owned -n attach")).unwrap()["metadata"]["ownerReferences"].is_null());
    }
    assert!(!site.has("secret/untouched -n attach") && !site.has("configmap/untouched -n attach"));
    assert_has(site.events("attach").join("\n"), &["DataKept", "Anchor/attach/data", "Secret/attach/filled"]);
}

#[test]
fn nothing_goes_before_its_replacement_has_passed() {
    let Some(site) = &Site::shared() else { return };
    let invalid = ready("swap", "2.0.0").object(secret("login", "a")).edit_csv(|csv| {
        deployment(csv)["selector"]["matchLabels"]["generation"] = json!("two");
        deployment(csv)["template"]["metadata"]["labels"]["generation"] = json!("two");
        deployment(csv)["template"]["spec"]["dnsPolicy"] = json!("Guess");
    });
    let mut retyped = secret("login", "a");
    retyped["type"] = json!("kubernetes.io/basic-auth");
    let first = || ready("swap", "1.0.0").object(secret("login", "a"));
    site.offer("swap", [first(), invalid]);
    site.extension("swap", json!({"version": "1.0.0"}));
    site.wait_for("swap", "Installed");
    patch(site, "secret/login -n swap", json!({"stringData": {"username": "mine"}}));
    let uids = || {
        ["deployment/swap", "secret/login"]
            .map(|it| site.node.get(&format!("{it} -n swap")).unwrap()["metadata"]["uid"].take())
    };
    let before = uids();
    site.extension("swap", json!({}));
    assert_has(&site.wait_at("swap", "1.0.0", "ObjectRefused")["status"], &["dnsPolicy", "1.0.0 keeps running"]);
    site.offer("swap", [first(), ready("swap", "2.0.0").object(retyped)]);
    site.wait_until("swap", |it| problems(it).contains("It holds data or edits"));
    assert_eq!(uids(), before);
}

#[test]
fn a_provider_stays_for_its_resources() {
    let Some(site) = &Site::shared() else { return };
    let bundles = [
        ready("lean", "1.0.0").requires_api("Prop"),
        ready("lean", "2.0.0"),
        ready("lean-prop", "1.0.0").provides_api("Prop").requires_package("lean-base", ">=1.0.0"),
        ready("lean-base", "1.0.0"),
    ];
    site.offer("lean", bundles);
    site.extension("lean", json!({"version": "1.0.0"}));
    site.wait_for("lean", "Installed");
    site.node.apply(resource("Prop", "lean"));
    site.extension("lean", json!({}));
    site.wait_at("lean", "2.0.0", "Installed");
    for name in ["lean-prop", "lean-base"] {
        let stays = site.wait_until(name, |it| problems(it).contains("HasResources"));
        assert_has(problems(&stays), &["Prop/lean/data"]);
        assert!(stays["metadata"]["deletionTimestamp"].is_null() && condition(&stays, "Ready")["status"] == "True");
    }
    site.node.kubectl("delete prop data -n lean").succeeds();
    site.node.wait_gone("extension/lean-prop");
    site.node.wait_gone("extension/lean-base");
}

fn versions(name: &str, versions: &[&str]) -> Vec<Bundle> {
    versions.iter().map(|version| ready(name, version).env("VERSION", version)).collect()
}

/// Deletes the record, and returns the Extension once a new one is in force.
fn lose_record(site: &Site, name: &str) -> Value {
    site.delete(&format!("installation/{name}"));
    site.node.kubectl(format!("annotate extension {name} --overwrite look={}", site.events(name).len())).succeeds();
    site.node.wait_until(&format!("installation/{name}"), |it| it["spec"]["inputs"].is_string());
    site.wait_for(name, "Installed")
}

fn runs(site: &Site, name: &str) -> String {
    text(&site.pod(name)["containers"][0]["env"][0]["value"]).to_owned()
}

#[test]
fn a_lost_record_is_read_from_the_objects() {
    let Some(site) = &Site::shared() else { return };
    site.offer("amnesia", versions("amnesia", &["1.0.0", "2.0.0", "3.0.0"]));
    site.extension("amnesia", json!({"version": "1.0.0"}));
    site.wait_for("amnesia", "Installed");
    site.extension("amnesia", json!({"version": "2.0.0"}));
    site.wait_at("amnesia", "2.0.0", "Installed");
    site.extension("amnesia", json!({"updates": {"policy": "Manual"}}));
    let before = site.wait_at("amnesia", "2.0.0", "Installed")["status"].take();
    let after = lose_record(site, "amnesia")["status"].take();
    assert_eq!((&after["installed"], &after["history"]), (&before["installed"], &before["history"]));

    site.offer("amnesia", versions("amnesia", &["1.0.0"]));
    site.extension("amnesia", json!({}));
    assert_eq!(lose_record(site, "amnesia")["status"]["installed"]["version"], "2.0.0", "an older catalog");
    assert_eq!(runs(site, "amnesia"), "2.0.0");
}

#[test]
fn a_dependency_that_is_created_again_stays_manual_while_a_dependant_is() {
    let Some(site) = &Site::shared() else { return };
    let top = || ready("wary", "1.0.0").requires_package("wary-base", ">=1.0.0");
    site.offer("wary", [top(), ready("wary-base", "1.0.0")]);
    site.extension("wary", json!({"updates": {"policy": "Manual"}}));
    site.wait_for("wary", "Installed");
    site.node.wait_until("installation/wary-base", |it| it["spec"]["inheritedManual"] == true);
    // It comes first by name, so the dependency is created again for it.
    let other = ready("unwary", "1.0.0").requires_package("wary-base", ">=1.0.0");
    site.offer("wary", [top(), other, ready("wary-base", "1.0.0"), ready("wary-base", "2.0.0")]);
    site.extension("unwary", json!({"namespace": "wary"}));
    site.wait_for("unwary", "Installed");
    let first = site.wait_at("wary-base", "1.0.0", "Installed")["metadata"]["uid"].take();
    site.node.kubectl("delete extension wary-base --cascade=orphan --wait=false").succeeds();
    let again = site.wait_until("wary-base", |it| {
        it["metadata"]["uid"] != first && it["status"]["availableUpdates"][0]["version"] == "2.0.0"
    });
    assert_eq!(again["spec"]["createdFor"], "unwary");
    assert_eq!(site.wait_at("wary-base", "1.0.0", "Installed")["spec"]["updates"]["policy"], "Manual");

    site.extension("wary", json!({}));
    site.wait_at("wary-base", "2.0.0", "Installed");
    site.node.wait_until("installation/wary-base", |it| it["spec"]["inheritedManual"].is_null());
}

#[test]
fn an_old_record_is_not_believed() {
    let Some(site) = &Site::shared() else { return };
    site.offer("dated", versions("dated", &["1.0.0", "2.0.0"]));
    site.extension("dated", json!({"version": "1.0.0"}));
    site.wait_for("dated", "Installed");
    let mut backup = site.node.get("installation/dated").unwrap()["spec"].take();
    backup["installed"]["begunAt"] = json!("2020-01-01T00:00:00Z");
    site.extension("dated", json!({"version": "2.0.0"}));
    site.wait_at("dated", "2.0.0", "Installed");
    site.extension("dated", json!({"paused": true, "updates": {"policy": "Manual"}}));
    site.wait_until("dated", |it| condition(it, "Progressing")["reason"] == "Paused");
    site.node
        .kubectl("replace -f -")
        .stdin(
            json!({
                "apiVersion": "ferry.airgap/v1", "kind": "Installation", "metadata": {"name": "dated"}, "spec": backup,
            })
            .to_string(),
        )
        .succeeds();
    site.extension("dated", json!({"updates": {"policy": "Manual"}}));
    site.wait_at("dated", "2.0.0", "Installed");
    assert_eq!(runs(site, "dated"), "2.0.0");
}

#[test]
fn a_tenants_copy_of_a_record_is_not_believed() {
    let Some(site) = &Site::shared() else { return };
    let upstream = site.offer("forged", [ready("forged", "1.0.0"), ready("forged-other", "1.0.0")]);
    let installed = json!({
        "package": "forged", "version": "1.0.0", "bundle": "forged.v1.0.0", "catalog": "forged",
        "image": upstream.bundles["forged-other.v1.0.0"],
    });
    let copy = json!({"format": 1, "installed": installed}).to_string();
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "forged"}}));
    site.node.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {
        "namespace": "forged", "name": "bait",
        "labels": {"ferry.airgap/extension": "forged"}, "annotations": {"ferry.airgap/record": copy},
    }}));
    site.extension("forged", json!({}));
    assert_has(problems(&site.wait_for("forged", "RecordLost")), &["bundles/forged-other"]);
    assert!(!site.has("deployment/forged-other -n forged"));
    site.delete("serviceaccount/bait -n forged");
    site.wait_for("forged", "Installed");
}

/// As an earlier installer leaves it.
#[test]
fn an_operator_with_no_copy_is_known_by_its_pods() {
    let Some(site) = &Site::shared() else { return };
    site.offer("bare", versions("bare", &["1.0.0", "2.0.0", "3.0.0"]));
    site.extension("bare", json!({"version": "2.0.0"}));
    site.wait_for("bare", "Installed");
    site.extension("bare", json!({"paused": true, "updates": {"policy": "Manual"}}));
    site.wait_until("bare", |it| condition(it, "Progressing")["reason"] == "Paused");
    let holders = "clusterroles,serviceaccounts -n bare -l ferry.airgap/extension=bare";
    site.node.kubectl(format!("annotate {holders} ferry.airgap/record-")).succeeds();
    site.offer("bare", versions("bare", &["1.0.0"]));
    site.node.wait_until("package/bare.bare", |it| it["spec"]["version"] == "1.0.0");
    site.delete("installation/bare");
    site.extension("bare", json!({"updates": {"policy": "Manual"}}));
    assert_has(problems(&site.wait_for("bare", "RecordLost")), &["bare.v2.0.0"]);
    site.offer("bare", versions("bare", &["1.0.0", "2.0.0", "3.0.0"]));
    site.wait_at("bare", "2.0.0", "Installed");
    assert_eq!(runs(site, "bare"), "2.0.0");
}

#[test]
fn a_paused_certificate_is_reported() {
    let Some(site) = &Site::shared() else { return };
    let webhook = json!({
        "type": "ValidatingAdmissionWebhook", "generateName": "dormant.example.com", "deploymentName": "dormant",
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    site.offer(
        "dormant",
        [ready("dormant", "1.0.0").edit_csv(|csv| csv["spec"]["webhookdefinitions"] = json!([webhook]))],
    );
    site.extension("dormant", json!({}));
    site.wait_for("dormant", "Installed");
    site.extension("dormant", json!({"paused": true}));
    assert_eq!(problems(&site.wait_until("dormant", |it| condition(it, "Progressing")["reason"] == "Paused")), "null");
    let due = "--overwrite ferry.airgap/renew-at=2020-01-01T00:00:00Z";
    site.node.kubectl(format!("annotate secret dormant-service-cert -n dormant {due}")).succeeds();
    let warned = site.wait_until("dormant", |it| problems(it).contains("CertificateDue"));
    assert_has(problems(&warned), &["Secret/dormant/dormant-service-cert", "2020-01-01"]);
    site.extension("dormant", json!({}));
    site.wait_until("dormant", |it| problems(it) == "null");
}

/// An operator with a dependency, a resource, and a line drawn for tenants, that a plain deletion would erase.
fn install_doomed(site: &Site, name: &str, kind: &str) -> Value {
    let base = format!("{name}-base");
    let bundle = ready(name, "1.0.0").provides_api(kind).requires_package(&base, ">=1.0.0");
    site.offer(name, [bundle, ready(&base, "1.0.0"), ready(&format!("{name}-other"), "1.0.0")]);
    let spec = json!({"removal": "DeleteAll", "visibleIn": {"matchLabels": {"team": "a"}}});
    site.extension(name, spec.clone());
    site.wait_for(name, "Installed");
    site.node.apply(resource(kind, name));
    spec
}

fn assert_spared(site: &Site, name: &str, kind: &str) {
    for what in [format!("deployment/{name}"), format!("deployment/{name}-base"), format!("{kind}/data")] {
        assert!(site.has(&format!("{what} -n {name}")), "{what}");
    }
    let binding = site.node.get(&format!("validatingadmissionpolicybinding/ferry-tenants.{name}")).unwrap();
    assert!(binding["metadata"]["ownerReferences"].is_null());
}

#[test]
fn orphaning_spares_the_operator() {
    let Some(site) = &mut Site::start() else { return };
    let spec = install_doomed(site, "waif", "Waif");
    // The garbage collector is done long before the installer looks.
    site.installer = None;
    site.node.kubectl("delete extension waif --cascade=orphan --wait=false").succeeds();
    site.node.wait_until("extension/waif", |it| it["metadata"]["finalizers"] == json!(["ferry.airgap/uninstall"]));
    site.restart();
    site.node.wait_gone("extension/waif");
    site.node.wait_until("extension/waif-base", |it| it["metadata"]["labels"].is_null());
    assert_spared(site, "waif", "waif");

    for (mut slip, why) in [
        (json!({"package": "waif-other"}), "waif still runs"),
        (json!({"namespace": "other"}), "runs in namespace waif"),
    ] {
        slip["removal"] = json!("DeleteAll");
        site.extension("waif", slip);
        assert_has(problems(&site.wait_for("waif", "Clash")), &[why]);
        site.remove("waif");
        assert_spared(site, "waif", "waif");
    }

    site.extension("waif", spec);
    site.wait_for("waif", "Installed");
    site.node.kubectl("delete extension waif --cascade=foreground --timeout 3m").succeeds();
    assert!(!site.has("deployment/waif -n waif") && !site.has("validatingadmissionpolicy/ferry-tenants.waif"));
    site.remove("waif-base");
}

#[test]
fn a_refused_record_is_not_acted_on() {
    let Some(site) = &mut Site::start() else { return };
    site.offer(
        "unsaved",
        [ready("unsaved", "1.0.0").requires_package("unsaved-base", ">=1.0.0"), ready("unsaved-base", "1.0.0")],
    );
    let rule = json!({"apiGroups": ["ferry.airgap"], "apiVersions": ["*"], "operations": ["*"], "resources": ["installations"]});
    let policy = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "unsaved"}, "spec": spec});
    let check = json!({"expression": "!request.name.startsWith('unsaved-base') || !has(object.spec.installed)"});
    site.node.apply(policy(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
    ));
    site.node.apply(policy(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "unsaved", "validationActions": ["Deny"]}),
    ));
    let installed = json!({"package": "a", "version": "1", "bundle": "a", "image": "a"});
    let probe = object("Installation", "unsaved-base-probe", json!({"format": 1, "installed": installed})).to_string();
    ferry_testkit::eventually("the policy", || {
        let tried = site.node.kubectl("create --dry-run=server -f -").stdin(probe.clone()).run();
        if tried.code == Some(0) { Err(tried) } else { Ok(()) }
    });

    site.extension("unsaved", json!({}));
    site.wait_until("unsaved-base", |it| problems(it).contains("Installation/unsaved-base"));
    site.extension("unsaved", json!({"updates": {"timeout": "9m"}}));
    site.wait_for("unsaved", "DependencyPending");
    assert!(!site.has("deployment/unsaved -n unsaved"), "its provider is not on record as installed");
    site.node.kubectl("delete validatingadmissionpolicybinding,validatingadmissionpolicy unsaved").succeeds();
    site.wait_for("unsaved", "Installed");
}

#[test]
fn deleting_the_api_spares_the_operator() {
    let Some(site) = &mut Site::start() else { return };
    install_doomed(site, "apiless", "Apiless");
    site.node.kubectl("delete crd extensions.ferry.airgap --timeout 3m").succeeds();
    assert_spared(site, "apiless", "apiless");
}
