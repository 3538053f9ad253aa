//! `spec.serviceAccount` and `ferry-installer permissions`.

use ferry_testkit::{Bundle, condition};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, config_map, object, problems, ready, resource, text};

const RBAC: &str = "rbac.authorization.k8s.io";

/// An operator with cluster-wide rules of its own, and a binding to a role that it does not ship.
fn powerful(package: &str, version: &str, kind: &str) -> Bundle {
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes", "pods/log"], "verbs": ["get", "list"]},
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]);
    let delegation = json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": format!("{package}-auth")},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "system:auth-delegator"},
        "subjects": [{"kind": "ServiceAccount", "name": package}],
    });
    let permissions = json!([{"serviceAccountName": package, "rules": rules}]);
    let bundle = ready(package, version).provides_api(kind).object(delegation);
    let bundle = bundle.object(config_map(&format!("of-{version}")));
    bundle.edit_csv(|csv| csv["spec"]["install"]["spec"]["clusterPermissions"] = permissions)
}

fn may(site: &Site, namespace: &str, what: &str) -> bool {
    let question = format!("auth can-i {what} --as system:serviceaccount:{namespace}:deployer");
    site.node.kubectl(question).run().stdout.trim() == "yes"
}

fn grant(site: &Site, extension: &str) {
    site.node.apply(site.command(&format!("permissions {extension}")).succeeds().stdout);
}

#[test]
fn printed_rights_install_update_and_remove() {
    let Some(site) = &Site::shared() else { return };
    site.offer("least", ["1.0.0", "1.1.0", "2.0.0"].map(|version| powerful("least", version, "Least")));
    site.node.kubectl("create namespace least-team").succeeds();
    let mut spec = json!({
        "package": "least", "namespace": "least", "version": "1.0.0", "serviceAccount": "deployer",
        "watchNamespaces": ["least-team"], "removal": "DeleteAll",
    });
    let file = object("Extension", "least", spec.clone()).to_string();
    site.command("permissions -f -").stdin(file.clone()).succeeds().stdout_has("of-1.0.0").never_says("of-2.0.0");
    let printed = site.command("permissions -f - --updates").stdin(file).succeeds();
    printed.never_says("escalate").stderr_has("next:");
    site.node.apply(printed.stdout);
    for beyond in ["get secrets -n least", "create deployments -n least", "patch clusterroles/admin", "list pods -A"] {
        assert!(!may(site, "least", beyond), "{beyond}");
    }

    site.extension("least", spec.clone());
    site.wait_at("least", "1.0.0", "Installed");
    site.node.apply(resource("Least", "least-team"));
    site.delete("configmap of-1.0.0 -n least");
    site.node.wait_until("configmap/of-1.0.0 -n least", |_| true);
    spec["version"] = json!("2.0.0");
    site.extension("least", spec);
    site.wait_at("least", "2.0.0", "Installed");
    site.node.wait_gone("configmap/of-1.1.0 -n least");
    site.remove("least");
    let kinds = "deployments,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,crds";
    assert_eq!(site.node.list(&format!("{kinds} -A -l ferry.airgap/extension=least")), [] as [Value; 0]);
    assert!(!site.has("crd/leasts.example.com"));
}

#[test]
fn missing_rights_are_listed_and_may_come_later() {
    let Some(site) = &Site::shared() else { return };
    site.offer("later", [powerful("later", "1.0.0", "Later")]);
    site.extension("later", json!({"serviceAccount": "deployer"}));
    let lacking = [
        "create, get, patch on customresourcedefinitions.apiextensions.k8s.io named laters.example.com",
        "get, list on nodes, pods/log",
        "get on /metrics",
        "bind on clusterroles.rbac.authorization.k8s.io named system:auth-delegator",
    ];
    let listed = problems(&site.wait_for("later", "ServiceAccountMissing"));
    assert_has(&listed, &lacking);
    assert_has(&listed, &["in namespace later: ", "deployments.apps", "ferry-installer permissions later"]);
    assert!(!site.has("namespace/later") && !site.has("crd/laters.example.com"));

    // It can be named as an Extension, as a package or as a bundle image.
    let rights = |line: &str| site.command(&format!("permissions {line} --json")).succeeds().json();
    let (printed, flags) = (rights("later"), "--namespace later --service-account deployer");
    assert_eq!(rights(&format!("--package later {flags}")), printed);
    let own_image = site.mirror.push("own/later:1", &ferry_testkit::Image::made_up("later"));
    let direct = site.offer("later-direct", [powerful("direct", "1.0.0", "Direct").runs(&own_image)]);
    let direct = direct.bundles["direct.v1.0.0"].replace(crate::site::UPSTREAM, site.mirror.host());
    assert_has(rights(&format!("--bundle {direct} {flags}")), &["ferry:extension:direct", "directs.example.com"]);

    // With `escalate` and `bind` the account need not hold the operator's rules.
    let mut wide = printed;
    let role = wide["items"].as_array_mut().unwrap().iter_mut().find(|it| it["kind"] == "ClusterRole").unwrap();
    let rules = role["rules"].as_array_mut().unwrap();
    rules.retain(|rule| !rule.to_string().contains("nodes"));
    site.node.apply(&wide);
    site.wait_until("later", |it| {
        problems(it).contains("lacks 1 RBAC rule,") && condition(it, "Ready")["reason"] == "Forbidden"
    });
    assert!(!site.has("crd/laters.example.com"));
    site.node
        .kubectl(format!("create clusterrole later-wide --verb escalate,bind --resource clusterroles.{RBAC}"))
        .succeeds();
    site.node
        .kubectl("create clusterrolebinding later-wide --clusterrole later-wide --serviceaccount later:deployer")
        .succeeds();
    site.wait_for("later", "Installed");

    site.node.kubectl("delete rolebinding ferry:extension:later -n later").succeeds();
    ferry_testkit::eventually("the right to end", || {
        if may(site, "later", "delete deployments/later -n later") { Err("it is still allowed") } else { Ok(()) }
    });
    site.node.kubectl("delete extension later --wait=false").succeeds();
    assert_has(problems(&site.wait_for("later", "Forbidden")), &["delete on", "deployments.apps"]);
    assert!(site.has("deployment/later -n later") && site.has("clusterrolebinding/later-auth"));
    grant(site, "later");
    site.node.wait_gone("extension/later");
    assert!(!site.has("deployment/later -n later") && site.has("crd/laters.example.com"));
}

#[test]
fn dependencies_get_no_more_rights() {
    let Some(site) = &Site::shared() else { return };
    let user = |name| ready(name, "1.0.0").requires_package("commons", ">=1.0.0");
    site.extension("humble", json!({"serviceAccount": "deployer"}));
    site.extension("mighty", json!({}));
    site.offer("commons", [user("humble"), user("mighty"), ready("commons", "1.0.0").provides_api("Common")]);
    let waiting = site.wait_for("mighty", "DependencyNeedsAccount");
    assert_has(problems(&waiting), &["humble (account humble/deployer)", "mighty (no account)", "Write an Extension"]);
    assert!(!site.has("extension/commons"));

    site.remove("mighty");
    assert_eq!(site.wait_for("commons", "ServiceAccountMissing")["spec"]["serviceAccount"], "deployer");
    grant(site, "humble");
    site.wait_for("humble", "Installed");

    site.extension("humble", json!({"serviceAccount": "weaker"}));
    let followed = site.wait_until("commons", |it| it["spec"]["serviceAccount"] == "weaker");
    assert_eq!(followed["spec"]["createdFor"], "humble");
    grant(site, "humble");
    site.wait_for("commons", "Installed");
    site.remove("humble");
    site.node.wait_gone("extension/commons");
}

#[test]
fn permissions_refuses_bad_input() {
    let Some(site) = &Site::shared() else { return };
    site.command("permissions nobody").exits(2).stderr_has("no Extension `nobody`");
    site.command("permissions --package nothing-has-it --namespace x").exits(12).stderr_has("nothing-has-it");
    site.command("permissions -f -").stdin("kind: [").exits(2).stderr_has("cannot read");
    site.command("permissions -f -").stdin(config_map("x").to_string()).exits(2).stderr_has("no Extension");
    let misspelt =
        object("Extension", "typo", json!({"package": "typo", "namespace": "typo", "watchNamespace": ["a"]}));
    site.command("permissions -f -").stdin(misspelt.to_string()).exits(2).stderr_has("watchNamespace");
    assert!(!site.has("extension/typo"));
}

#[test]
fn an_account_can_be_required() {
    let Some(site) = &mut Site::start() else { return };
    site.restart_with(site.command("run --require-service-account"));
    site.offer("required", [ready("required", "1.0.0")]);
    site.extension("required", json!({}));
    let refused = site.wait_for("required", "ServiceAccountRequired");
    assert_has(text(&condition(&refused, "Ready")["message"]), &["spec.serviceAccount"]);
    assert!(!site.has("namespace/required"));
    site.extension("required", json!({"serviceAccount": "deployer"}));
    grant(site, "required");
    site.wait_for("required", "Installed");

    // Dropping the field is no way to have it removed with the installer's rights.
    site.extension("required", json!({}));
    site.node.kubectl("delete extension required --wait=false").succeeds();
    site.wait_for("required", "ServiceAccountRequired");
    assert!(site.has("deployment/required -n required"));
    site.restart();
    site.node.wait_gone("extension/required");
}

#[test]
fn rights_are_printed_for_someone_who_cannot_read_the_installer() {
    let Some(site) = &Site::shared() else { return };
    site.offer("audited", [ready("audited", "1.0.0")]);
    let groups = ["", "ferry.airgap", "apiextensions.k8s.io", RBAC, "operators.coreos.com"];
    let rules = json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": ["apps"], "resources": ["deployments"], "resourceNames": ["audited"], "verbs": ["get"]},
    ]);
    let metadata = json!({"name": "auditor"});
    site.node.apply(
        json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata, "rules": rules}),
    );
    site.node.kubectl("create clusterrolebinding auditor --clusterrole auditor --user auditor").succeeds();
    let mut config = site.node.kubectl("config view --raw -o json").succeeds().json();
    config["users"][0]["user"]["as"] = json!("auditor");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    let printed = site.command("permissions --package audited --namespace audited").env("KUBECONFIG", file.path());
    printed.succeeds().stdout_has("ferry:extension:audited").stderr_has("assumes that it requires no ServiceAccount");
}
