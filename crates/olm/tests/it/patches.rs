//! An admin's patches to rendered objects.

use ferry_olm::render::Patch;
use serde_json::{Value, json};

fn patched(patch: Value) -> Result<Value, String> {
    let container = json!({
        "name": "manager", "image": "a.invalid/m:1", "args": ["--a", "--b"],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
        "ports": [{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}],
    });
    let pod =
        json!({"containers": [container, {"name": "proxy", "image": "a.invalid/p:1"}], "priorityClassName": "high"});
    let mut objects = [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": {"template": {"spec": pod}}}),
    ];
    let patch: Patch =
        serde_json::from_value(json!({"target": {"kind": "Deployment", "name": "d"}, "patch": patch})).unwrap();
    patch.apply(&mut objects).map(|()| objects[0]["spec"]["template"]["spec"].take())
}

fn of_pod(pod: Value) -> Result<Value, String> {
    patched(json!({"spec": {"template": {"spec": pod}}}))
}

#[test]
fn lists_merge_by_their_keys() {
    let manager = json!({
        "name": "manager", "args": ["--c"], "ports": [{"containerPort": 53, "protocol": "UDP", "name": "dns"}],
        "env": [{"name": "B", "value": 3}, {"name": "A", "$patch": "delete"}, {"name": "C", "value": "4"}],
    });
    let pod = of_pod(json!({"containers": [manager], "priorityClassName": null})).unwrap();
    let manager = json!({
        "name": "manager", "image": "a.invalid/m:1", "args": ["--c"],
        "env": [{"name": "B", "value": "3"}, {"name": "C", "value": "4"}],
        "ports": [{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP", "name": "dns"}],
    });
    assert_eq!(pod, json!({"containers": [manager, {"name": "proxy", "image": "a.invalid/p:1"}]}));
    let only = json!({"name": "only", "image": "a.invalid/o:1"});
    assert_eq!(of_pod(json!({"containers": [{"$patch": "replace"}, only]})).unwrap()["containers"], json!([only]));
    let append = "- {op: add, path: /spec/template/spec/containers/0/args/-, value: --c}";
    assert_eq!(patched(json!(append)).unwrap()["containers"][0]["args"], json!(["--a", "--b", "--c"]));
}

#[test]
fn what_would_do_nothing_or_harm_is_refused() {
    for (outcome, says) in [
        (of_pod(json!({"containers": [{"name": "manger", "args": []}]})), "no container `manger`, only manager"),
        (of_pod(json!({"containers": [{"args": []}]})), "lacks its `name`"),
        (of_pod(json!({"containers": [{"name": "gone", "$patch": "delete"}]})), "no item to delete"),
        (patched(json!({"spec": {"replica": 2}})), "is it `replicas`?"),
        (patched(json!({"spec": {"replicas": "two"}})), "a whole number"),
        (patched(json!({"metadata": {"name": "other"}})), "cannot change"),
        (patched(json!({"metadata": {"finalizers": ["a/b"]}})), "`metadata.finalizers` cannot"),
        (
            patched(json!([{"op": "add", "path": "/metadata/finalizers", "value": ["a/b"]}])),
            "`metadata.finalizers` cannot",
        ),
        (patched(json!([{"op": "remove", "path": "/spec/paused"}])), "/spec/paused"),
        (patched(json!([{"op": "replace", "path": "", "value": 1}])), "cannot change"),
        (patched(json!([{"op": "copy", "from": "/spec", "path": "/spec/more"}])), "`copy` is not"),
        (of_pod(json!({"afinity": null})), "no field `afinity`"),
        (patched(json!("replicas")), "a patch is a mapping"),
    ] {
        assert!(outcome.as_ref().is_err_and(|fault| fault.contains(says)), "{says}: {outcome:?}");
    }
}
