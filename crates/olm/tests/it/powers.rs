//! What the review says of rights, against a real API server's authorizer.
//!
//! `FERRY_EVERY_OPERATOR=1` takes all histories of the corpus.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ferry_olm::bundle::Bundle;
use ferry_olm::json::{list, text};
use ferry_olm::powers::{Danger, Kind, Power, Powers};
use ferry_olm::range::parse_lenient_version;
use ferry_olm::render::{Options, render};
use ferry_olm::rights::{RBAC, Right, RightSet};
use ferry_testkit::{Api, Node, corpus, eventually};
use serde_json::{Value, json};

use crate::made_up::{bundle, csv, pod};

const SAMPLE: [&str; 3] = ["kuadrant-operator", "grafana-operator", "limitador-operator"];

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// One version's RBAC in the cluster, under names of its own.
struct Installed {
    users: BTreeSet<String>,
    /// Each right that a rule of its roles spells out, in each place where that role is bound.
    spelt: BTreeSet<Right>,
    powers: Powers,
}

fn install(api: &Api, bundle: &Bundle, tag: &str) -> Installed {
    let objects = render(bundle, &Options::trial(bundle)).unwrap().objects;
    let mut objects = Vec::from_iter(objects.into_iter().filter(|it| text(&it["apiVersion"]).starts_with(RBAC)));
    let path = |kind: &str, namespace: Option<&str>| {
        format!(
            "/apis/{RBAC}/v1{}/{}s",
            namespace.map(|it| format!("/namespaces/{it}")).unwrap_or_default(),
            kind.to_lowercase()
        )
    };
    let tagged = |name: &Value| json!(format!("{}-{tag}", text(name)));
    let own = Vec::from_iter(objects.iter().map(|it| (it["kind"].clone(), it["metadata"]["name"].clone())));
    let (mut users, mut spelt) = (BTreeSet::new(), BTreeSet::new());
    objects.sort_by_key(|it| text(&it["kind"]).ends_with("Binding"));
    for mut object in objects {
        let namespace = object["metadata"]["namespace"].as_str().map(str::to_owned);
        // With no labels, so that no role of the cluster's takes its rules in.
        object["metadata"] = json!({"name": tagged(&object["metadata"]["name"])});
        if object["roleRef"].is_object() {
            if own.contains(&(object["roleRef"]["kind"].clone(), object["roleRef"]["name"].clone())) {
                object["roleRef"]["name"] = tagged(&object["roleRef"]["name"]);
            } else if !["cluster-admin", "system:auth-delegator", "extension-apiserver-authentication-reader"]
                .contains(&text(&object["roleRef"]["name"]))
            {
                // The review names such a role, and not its rules.
                continue;
            }
            let accounts =
                list(&object["subjects"]).iter().filter(|it| it["namespace"] == "operators" || it["kind"] == "Group");
            let names = Vec::from_iter(accounts.map(|it| text(&tagged(&it["name"])).to_owned()));
            object["subjects"] = names.iter().map(|name| json!({"kind": "User", "name": name})).collect();
            users.extend(names);
            let kind = text(&object["roleRef"]["kind"]);
            let role = api.get(&format!(
                "{}/{}",
                path(kind, namespace.as_deref().filter(|_| kind == "Role")),
                text(&object["roleRef"]["name"])
            ));
            spelt.extend(Right::all_of(&role.unwrap()["rules"], namespace.as_deref()));
        }
        api.call("POST", &path(text(&object["kind"]), namespace.as_deref()), &object).unwrap();
    }
    Installed { users, spelt, powers: Powers::of_bundle(bundle) }
}

fn is_allowed(api: &Api, installed: &Installed, right: &Right) -> bool {
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((&right.resource, ""));
    let mut spec = match &right.group {
        None => json!({"nonResourceAttributes": {"path": right.resource, "verb": right.verb}}),
        Some(group) => json!({"resourceAttributes": {
            "namespace": right.namespace, "group": group, "resource": resource, "subresource": subresource,
            "name": right.name, "verb": right.verb,
        }}),
    };
    installed.users.iter().any(|user| {
        spec["user"] = json!(user);
        let answer = api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec}));
        answer.unwrap()["status"]["allowed"] == true
    })
}

fn rights_in(powers: &[Power]) -> Vec<Right> {
    powers
        .iter()
        .flat_map(|power| Right::all_of(&json!(Vec::from_iter(&power.rule)), power.namespace.as_deref()))
        .collect()
}

#[test]
fn rights_gained_and_lost_are_those_that_the_authorizer_shows() {
    let Some(corpus) = corpus() else { return };
    let Some(node) = Node::api_only() else { return };
    let Some(api) = Api::of(&node) else { return };
    ["operators", "watched", "watched-too"]
        .iter()
        .for_each(|it| drop(node.kubectl(format!("create namespace {it}")).succeeds()));
    let mut packages = children(&corpus.folder("histories"));
    packages.retain(|it| {
        std::env::var_os("FERRY_EVERY_OPERATOR").is_some() || SAMPLE.iter().any(|name| it.ends_with(name))
    });
    let (mut updates, mut asked, mut differing) = (0, 0, 0);
    for (number, package) in packages.iter().enumerate() {
        let mut bundles = Vec::from_iter(children(package).iter().map(|folder| Bundle::read_folder(folder).unwrap()));
        bundles.sort_by_key(|it| parse_lenient_version(it.csv.as_ref().unwrap().version()).unwrap());
        let all =
            Vec::from_iter(bundles.iter().enumerate().map(|(at, it)| install(&api, it, &format!("{number}-{at}"))));
        for (at, pair) in all.windows(2).enumerate() {
            updates += 1;
            for (from, to) in [(&pair[0], &pair[1]), (&pair[1], &pair[0])] {
                let (listed, mut reported) = (rights_in(&to.powers.beyond(&from.powers)), RightSet::default());
                reported.add(listed.iter().cloned());
                for right in BTreeSet::from_iter(to.spelt.difference(&from.spelt).chain(&listed)) {
                    // The authorizer learns of a binding a moment after it is stored.
                    let is_gained = eventually(&format!("{}: {right:?}", bundles[at + 1].name()), || {
                        let is_gained = is_allowed(&api, to, right) && !is_allowed(&api, from, right);
                        if is_gained == reported.has(right) {
                            Ok(is_gained)
                        } else {
                            Err(format!("the authorizer says {is_gained}"))
                        }
                    });
                    (asked, differing) = (asked + 1, differing + usize::from(is_gained));
                }
            }
        }
    }
    println!("{updates} updates of {} packages: {asked} rights asked for, {differing} gained or lost", packages.len());
    assert!(differing > 20 && asked > differing, "{asked} {differing}");
}

#[test]
fn the_dangerous_come_first_and_what_was_covered_is_no_news() {
    let with = |rules: Value, edit: &dyn Fn(&mut Value), more: &str| {
        let mut csv = csv();
        csv["spec"]["install"]["spec"]["clusterPermissions"] = json!([{"serviceAccountName": "demo", "rules": rules}]);
        edit(pod(&mut csv));
        Powers::of_bundle(&bundle(&csv, more))
    };
    let rule = |group: &str, resources: Value, verbs: Value| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let old = with(
        json!([rule("apps", json!(["*"]), json!(["get"])), rule("", json!(["nodes"]), json!(["list"]))]),
        &|_| (),
        "",
    );
    let rules = json!([
        rule("apps", json!(["deployments"]), json!(["get", "patch"])),
        rule("", json!(["services", "secrets"]), json!(["list"])),
        rule("acme.io", json!(["disks"]), json!(["*"])),
        rule(RBAC, json!(["roles"]), json!(["bind", "escalate"])),
    ]);
    let host = |pod: &mut Value| {
        pod["volumes"] = json!([{"name": "root", "hostPath": {"path": "/"}}]);
        pod["containers"][0]["securityContext"] = json!({"privileged": true});
    };
    let binding = |role: &str, subject: &str| {
        format!(
            "---\n{{apiVersion: {RBAC}/v1, kind: ClusterRoleBinding, metadata: {{name: {role}}}, subjects: [{subject}], roleRef: {{apiGroup: {RBAC}, kind: ClusterRole, name: {role}}}}}\n"
        )
    };
    let more = binding("view", "{kind: ServiceAccount, name: demo}") + &binding("edit", "{kind: User, name: mallory}");
    let new = with(rules, &host, &more);
    let gained = new.beyond(&old);
    let dangers = Vec::from_iter(gained.iter().map_while(|power| power.danger));
    use Danger::{Bind, Escalate, Host, Privileged, Secrets, Wildcard};
    assert_eq!(dangers, [Secrets, Secrets, Escalate, Bind, Wildcard, Privileged, Host], "{gained:#?}");
    assert!(gained[0].text == "list on secrets, cluster-wide" && gained[1].text.ends_with("for User mallory"));
    let plain = Vec::from_iter(gained[7..].iter().map(|power| (power.kind, &*power.text)));
    let view = (Kind::Role, "all that the cluster puts into the role view, cluster-wide");
    assert_eq!(
        plain,
        [
            (Kind::Right, "list on services, cluster-wide"),
            (Kind::Right, "patch on deployments.apps, cluster-wide"),
            view
        ]
    );
    let lost = Vec::from_iter(old.beyond(&new).into_iter().map(|power| power.text));
    assert_eq!(lost, ["get on *.apps, cluster-wide", "list on nodes, cluster-wide"]);
}

#[test]
fn what_a_role_adds_to_the_clusters_own_is_a_grant() {
    let role = json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole",
        "metadata": {"name": "peek", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
        "rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}],
    });
    let [old, new] = [String::new(), role.to_string()].map(|more| Powers::of_bundle(&bundle(&csv(), &more)));
    let gained = Vec::from_iter(new.beyond(&old).iter().map(Power::to_string));
    assert_eq!(gained, ["[secrets] get on secrets, for all who have the role view"]);
    assert!(old.beyond(&Powers::default()).iter().all(|power| power.kind != Kind::Grant));
}

#[test]
fn wider_access_to_the_node_is_a_gain() {
    let with = |is_wide: bool| {
        let mut csv = csv();
        let pod = pod(&mut csv);
        pod["volumes"] = json!([{"name": "etc", "hostPath": {"path": "/etc"}}]);
        pod["securityContext"] = json!({"runAsUser": u8::from(!is_wide)});
        pod["containers"][0]["name"] = json!("main");
        pod["containers"][0]["volumeMounts"] = json!([{"name": "etc", "mountPath": "/host", "readOnly": !is_wide}]);
        Powers::of_bundle(&bundle(&csv, ""))
    };
    let gained = with(true).beyond(&with(false));
    assert!(gained[0].text.ends_with("runs main with runAsUser 0"), "{gained:?}");
    assert!(gained[1].text.ends_with("mounts the node's /etc, and can write to it") && gained.len() == 2, "{gained:?}");
}
