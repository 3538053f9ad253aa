//! What `ferry-installer uninstall` takes, and what it leaves.

use ferry_testkit::Image;
use serde_json::{Value, json};

use crate::site::{Site, assert_has, ready, resource};
use crate::tenants::{UNAVAILABLE, creating_says, namespace};

fn apply_installer(site: &Site) {
    let line = format!("bootstrap docker://{}/mirror --print --image a.invalid/b", site.mirror.host());
    let printed = site.command(&line).succeeds().stdout;
    site.node.kubectl("apply --server-side --force-conflicts -f -").stdin(printed).succeeds();
    site.node.wait_until("pods -n ferry-system", |pods| pods["items"][0].is_object());
}

/// The installer keeps running beside the cluster meanwhile, which is the harder case.
#[test]
fn uninstall_leaves_operators_running() {
    let Some(site) = &mut Site::start() else { return };
    let image = site.mirror.push("mirror/acme/stays:1", &Image::made_up("stays"));
    site.offer("stays", [ready("stays", "1.0.0").provides_api("Stay").runs(&image)]);
    site.extension("stays", json!({"removal": "DeleteAll", "visibleIn": {"matchLabels": {"team": "stays"}}}));
    site.wait_for("stays", "Installed");
    site.node.apply(resource("Stay", "stays"));
    namespace(site, "outsiders", json!({}));
    creating_says(site, "edit", &resource("Stay", "outsiders"), UNAVAILABLE);
    apply_installer(site);
    let uid = |site: &Site| site.node.get("deployment/stays -n stays").unwrap()["metadata"]["uid"].take();
    let before = uid(site);

    site.command("uninstall --dry-run").succeeds().stdout_has("would remove Deployment/ferry-system/ferry-installer");
    assert!(site.has("extension/stays"));
    let policies = "validatingadmissionpolicybinding,validatingadmissionpolicy ferry-tenants.stays";
    site.command("uninstall").succeeds().stderr_has("left running").stderr_has(&format!("kubectl delete {policies}"));
    site.installer = None;
    let kinds = "crds,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings,namespaces";
    let left = site.node.kubectl(format!("get {kinds} -o name")).succeeds().stdout;
    // Other scenarios have applied what `permissions` prints, which is the admin's to remove.
    let is_ours = |name: &&str| name.contains("ferry") && !name.contains("/ferry:extension:");
    assert_eq!(Vec::from_iter(left.lines().filter(is_ours).filter(|it| !it.contains("/ferry-tenants."))), [""; 0]);
    assert_eq!(site.node.list(policies).len(), 2);
    creating_says(site, "edit", &resource("Stay", "outsiders"), UNAVAILABLE);
    assert!(site.has("stay/data -n stays") && site.has("operatorcondition/stays.v1.0.0 -n stays"));
    site.command("uninstall").succeeds().stdout_has("not in this cluster");

    site.node.apply(site.command("crds").succeeds().stdout);
    site.restart();
    site.offer("stays", [ready("stays", "1.0.0").provides_api("Stay").runs(&image)]);
    site.extension("stays", json!({}));
    site.wait_for("stays", "Installed");
    assert_eq!(uid(site), before, "a new installer adopts it");
}

#[test]
fn uninstall_leaves_what_is_not_ferrys() {
    let Some(site) = &mut Site::start() else { return };
    site.offer("gated", [ready("gated", "1.0.0").provides_api("Gate")]);
    site.extension("gated", json!({"visibleIn": {"matchLabels": {"team": "gated"}}}));
    let uid = site.wait_for("gated", "Installed")["metadata"]["uid"].take();
    site.installer = None;
    // An older installer made the Extension their owner.
    let policies = "validatingadmissionpolicybinding,validatingadmissionpolicy ferry-tenants.gated";
    let owner = json!({"apiVersion": "ferry.airgap/v1", "kind": "Extension", "name": "gated", "uid": uid});
    let owned = json!({"metadata": {"ownerReferences": [owner]}});
    site.node.kubectl(format!("patch {policies} --type merge -p {owned}")).succeeds();
    apply_installer(site);
    let object = |version: &str, kind: &str, name: &str, mut rest: Value| {
        (rest["apiVersion"], rest["kind"]) = (json!(version), json!(kind));
        (rest["metadata"]["namespace"], rest["metadata"]["name"]) = (json!("ferry-system"), json!(name));
        rest
    };
    let list = |items: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    site.node.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "notes.admin.example"},
        "spec": {"group": "admin.example", "scope": "Namespaced", "names": {"kind": "Note", "plural": "notes"}, "versions": [version]},
    }));
    site.node.kubectl("wait --for condition=Established crd/notes.admin.example").succeeds();
    let of_builder = json!({"metadata": {"annotations": {"kubernetes.io/service-account.name": "builder"}}});
    let from_openshift = [
        object("v1", "ServiceAccount", "builder", json!({})),
        object("v1", "Secret", "builder-dockercfg-x7k2p", of_builder),
        object("v1", "ConfigMap", "openshift-service-ca.crt", json!({})),
    ];
    site.node.apply(list(&from_openshift));
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let admins = [
        object("v1", "PersistentVolumeClaim", "data", claim),
        object("v1", "Secret", "ferry-pull-secret", json!({})),
        object("admin.example/v1", "Note", "mine", json!({})),
    ];
    site.node.apply(list(&admins));
    let kept_by = |flags: &str| {
        let mut found = site.command(&format!("uninstall --json {flags}")).succeeds().json()["namespaceKeptBy"].take();
        found.as_array_mut().unwrap().sort_by_key(Value::to_string);
        found
    };
    let named = json!(["Note/mine", "PersistentVolumeClaim/data", "Secret/ferry-pull-secret"]);
    assert_eq!(kept_by("--dry-run"), named);
    site.command("uninstall")
        .succeeds()
        .stderr_has("Secret/ferry-system/ferry-pull-secret stays")
        .stderr_has("Namespace/ferry-system stays")
        .stderr_has("PersistentVolumeClaim/data");
    assert!(!site.has("deployment/ferry-installer -n ferry-system"));
    assert_eq!(kept_by(""), named);
    let owners = site.node.list(policies).into_iter().map(|mut it| it["metadata"]["ownerReferences"].take());
    assert_eq!(Vec::from_iter(owners), [Value::Null, Value::Null]);
    site.node.kubectl("delete -f -").stdin(list(&admins)).succeeds();

    // An API whose server is missing may hold anything.
    site.node.apply(json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.down.example"},
        "spec": {"group": "down.example", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "service": {"namespace": "default", "name": "missing"}},
    }));
    site.node.kubectl("wait --for condition=Available=False apiservice/v1.down.example").succeeds();
    assert_has(kept_by(""), &["down.example/v1, which cannot be listed"]);
    site.node.kubectl("delete apiservice v1.down.example").succeeds();
    site.command("uninstall").succeeds().stdout_has("removed Namespace/ferry-system");
    site.node.apply(site.command("crds").succeeds().stdout);
    site.restart();
}
