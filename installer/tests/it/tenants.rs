//! What the users of a namespace see and may do, by impersonation.

use ferry_testkit::{Bundle, Output, condition, eventually};
use serde_json::{Value, json};

use crate::site::{Site, assert_has, object, problems, ready, resource, text};

/// A namespace in which the users `admin`, `edit` and `view` have the roles of their names.
pub fn namespace(site: &Site, name: &str, labels: Value) {
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}));
    let binding = |role| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"namespace": name, "name": role},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": role}],
        })
    };
    site.node.apply(json!({"apiVersion": "v1", "kind": "List", "items": (["admin", "edit", "view"].map(binding))}));
}

fn try_create(site: &Site, user: &str, object: &Value) -> Output {
    site.node.kubectl(format!("create --dry-run=server --as {user} -f -")).stdin(object.to_string()).run()
}

/// Roles and policies take a moment to reach the API server's caches.
#[track_caller]
pub fn creating_says(site: &Site, user: &str, object: &Value, words: &str) {
    eventually(&format!("{user} to be told `{words}`"), || {
        let output = try_create(site, user, object);
        // Before Kubernetes 1.30, with no installer in the cluster, only a webhook's name has the words.
        if output.stdout.contains(words) || output.stderr.replace('-', " ").contains(words) {
            Ok(())
        } else {
            Err(output)
        }
    });
}

#[track_caller]
fn wait_until_shown_in(site: &Site, name: &str, namespaces: &[&str]) {
    site.node.wait_until(&format!("availableextensions -A --field-selector metadata.name={name}"), |list| {
        let shown = list["items"].as_array().unwrap().iter().map(|it| text(&it["metadata"]["namespace"]));
        shown.eq(namespaces.iter().copied())
    });
}

const CREATED: &str = "data created";
pub const UNAVAILABLE: &str = "not available in this namespace";

#[test]
fn follow_labels() {
    let Some(site) = &Site::shared() else { return };
    namespace(site, "red", json!({"team": "red"}));
    namespace(site, "blue", json!({}));
    let (in_red, in_blue) = (resource("Cake", "red"), resource("Cake", "blue"));
    let examples = json!([resource("Cake", "yours")]).to_string();
    let bundle = ready("bakery", "1.0.0").provides_api("Cake");
    site.offer("bakery", [bundle.edit_csv(|csv| csv["metadata"]["annotations"]["alm-examples"] = json!(examples))]);
    site.extension("bakery", json!({"visibleIn": {"matchLabels": {"team": "red"}}}));
    site.wait_for("bakery", "Installed");
    // One etcd counts the writes of all kinds.
    let written = |what| text(&site.node.get(what).unwrap()["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    let role = "clusterrole/cakes.example.com-v1-edit";
    assert!(written("validatingadmissionpolicybinding/ferry-tenants.bakery") < written(role));
    wait_until_shown_in(site, "bakery", &["red"]);
    let shown = "availableextension/bakery -n red --as view";
    let seen = site.node.wait_until(shown, |it| condition(it, "Ready")["status"] == "True");
    assert_eq!(seen["spec"]["providedAPIs"], json!(["cakes.example.com"]));
    assert_eq!((&seen["spec"]["version"], &seen["spec"]["examples"][0]["kind"]), (&json!("1.0.0"), &json!("Cake")));

    for user in ["admin", "edit"] {
        creating_says(site, user, &in_blue, UNAVAILABLE);
        creating_says(site, user, &in_red, CREATED);
    }
    creating_says(site, "view", &in_red, "cannot create");
    creating_says(site, "root --as-group system:masters", &in_blue, CREATED);
    let extension = object("Extension", "mine", json!({"package": "bakery", "namespace": "red"}));
    creating_says(site, "admin", &extension, "cannot create");
    for line in ["label namespace blue team=red -n blue", "delete availableextension bakery -n red"] {
        site.node.kubectl(format!("{line} --as admin")).exits(1).stderr_has("orbidden");
    }

    site.node.apply(&in_red);
    site.node.kubectl("label namespace red team-").succeeds();
    site.node.kubectl("label namespace blue team=red").succeeds();
    wait_until_shown_in(site, "bakery", &["blue"]);
    creating_says(site, "edit", &in_blue, CREATED);
    site.node.kubectl("delete cake data -n red --as edit").succeeds();
    creating_says(site, "edit", &in_red, UNAVAILABLE);

    let binding = "validatingadmissionpolicybinding ferry-tenants.bakery";
    site.node
        .kubectl(format!(r#"patch {binding} --type merge -p {{"spec":{{"validationActions":["Warn"]}}}}"#))
        .succeeds();
    site.node.wait_until(binding, |it| it["spec"]["validationActions"] == json!(["Deny"]));

    let names = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["red", "blue"]});
    let no_team = json!({"key": "team", "operator": "NotIn", "values": ["red"]});
    site.extension("bakery", json!({"visibleIn": {"matchExpressions": [names, no_team]}}));
    wait_until_shown_in(site, "bakery", &["red"]);
    creating_says(site, "edit", &in_blue, UNAVAILABLE);
    creating_says(site, "edit", &in_red, CREATED);

    site.extension("bakery", json!({"visibleIn": {"team": "red"}}));
    assert_has(problems(&site.wait_for("bakery", "InvalidSpec")), &["visibleIn", "matchLabels"]);
    wait_until_shown_in(site, "bakery", &[]);
    creating_says(site, "edit", &in_red, UNAVAILABLE);
    site.remove("bakery");
    site.node.wait_gone("validatingadmissionpolicy/ferry-tenants.bakery");
}

#[test]
fn default_to_the_watched_namespaces() {
    let Some(site) = &Site::shared() else { return };
    namespace(site, "dairy", json!({}));
    namespace(site, "green", json!({}));
    let modest = ready("dairy", "1.0.0").provides_api("Cheese").install_modes(&["OwnNamespace"]);
    site.offer("farm", [modest, ready("mill", "1.0.0").provides_api("Loaf")]);
    site.extension("dairy", json!({}));
    wait_until_shown_in(site, "dairy", &["dairy"]);
    creating_says(site, "edit", &resource("Cheese", "green"), UNAVAILABLE);
    creating_says(site, "edit", &resource("Cheese", "dairy"), CREATED);
    creating_says(site, "root --as-group system:masters", &resource("Cheese", "green"), CREATED);
    let no_team = json!({"key": "team", "operator": "DoesNotExist"});
    site.extension(
        "dairy",
        json!({"visibleIn": {"matchLabels": {"kubernetes.io/metadata.name": "green"}, "matchExpressions": [no_team]}}),
    );
    creating_says(site, "edit", &resource("Cheese", "green"), CREATED);
    creating_says(site, "edit", &resource("Cheese", "dairy"), UNAVAILABLE);
    site.node.kubectl("label namespace green team=green").succeeds();
    creating_says(site, "edit", &resource("Cheese", "green"), UNAVAILABLE);

    site.extension("mill", json!({}));
    site.wait_for("mill", "Installed");
    namespace(site, "later", json!({}));
    site.node.wait_until("availableextension/mill -n later", |_| true);
    creating_says(site, "edit", &resource("Loaf", "later"), CREATED);
    site.remove("mill");
    wait_until_shown_in(site, "mill", &[]);
}

#[test]
fn a_blocked_update_is_not_an_outage() {
    let Some(site) = &Site::shared() else { return };
    site.offer("well", [ready("well", "1.0.0"), Bundle::new("well", "2.0.0")]);
    let seen = |version: &str, status: &str| {
        let shown = |it: &Value| it["spec"]["version"] == version && condition(it, "Ready")["status"] == status;
        site.node.wait_until("availableextension/well -n well", shown);
    };
    site.extension("well", json!({"version": "1.0.0", "visibleIn": {"matchLabels": {"water": "none"}}}));
    site.wait_for("well", "Installed");
    // The copy is first written once the update is blocked.
    site.extension("well", json!({"version": "9.0.0", "visibleIn": {"matchLabels": {"water": "drawn"}}}));
    assert_eq!(condition(&site.wait_for("well", "Unresolvable"), "Healthy")["status"], "True");
    site.node.kubectl("label namespace well water=drawn").succeeds();
    seen("1.0.0", "True");
    site.extension("well", json!({"visibleIn": {"matchLabels": {"water": "drawn"}}}));
    seen("2.0.0", "False");
}

#[test]
fn nothing_opens_without_its_policy() {
    let Some(site) = &mut Site::start() else { return };
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let groups =
        ["", "apps", "ferry.airgap", "apiextensions.k8s.io", "rbac.authorization.k8s.io", "operators.coreos.com"];
    let mut rules = Vec::from(groups.map(|group| rule(group, &["*"], &["*"])));
    rules.push(rule("*", &["*"], &["get", "list", "watch"]));
    let (kind, metadata) = ("ClusterRole", json!({"name": "modest"}));
    site.node.apply(
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, "rules": rules}),
    );
    site.node.kubectl("create clusterrolebinding modest --clusterrole modest --user modest").succeeds();
    let mut config = site.node.kubectl("config view --raw -o json").succeeds().json();
    config["users"][0]["user"]["as"] = json!("modest");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    site.restart_with(site.command("run").env("KUBECONFIG", file.path()));

    site.offer("vault", [ready("vault", "1.0.0").provides_api("Ingot")]);
    site.extension("vault", json!({"visibleIn": {"matchLabels": {"team": "gold"}}}));
    assert_has(problems(&site.wait_for("vault", "TenantsNotSetUp")), &["ferry-tenants.vault", "forbidden"]);
    assert!(!site.has("crd/ingots.example.com") && !site.has("clusterrole/ingots.example.com-v1-edit"));

    site.restart();
    site.wait_for("vault", "Installed");
    assert!(site.has("validatingadmissionpolicybinding/ferry-tenants.vault"));
    site.remove("vault");
}
