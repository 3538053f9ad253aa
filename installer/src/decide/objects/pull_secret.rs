//! Gives an operator's pods and accounts the mirror's logins, for nodes that have none.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_olm::json::{entries, list, slot};
use serde_json::{Map, Value, json};

use super::owner::Owner;
use super::pods::{pod_template, put};
use crate::api::ObjectId;

const SECRETS: &str = "imagePullSecrets";

/// Adds a Secret with those logins of the Docker `config` that are for `hosts`, and names it in each pod template.
/// The accounts name it too, for the pods that the operator creates.
pub fn provide(objects: &mut Vec<Value>, owner: Owner<'_>, config: &Value, hosts: &[&str]) {
    let logins = entries(&config["auths"]).filter(|(key, _)| hosts.contains(&host_of(key)));
    let logins: Map<_, _> = logins.map(|(key, login)| (key.clone(), login.clone())).collect();
    if logins.is_empty() {
        return;
    }
    let name = format!("{}-mirror-login", owner.extension);
    for object in objects.iter_mut() {
        let pod = if is_account(object) { Some(object) } else { pod_template(object).map(|it| slot(it, &["spec"])) };
        pod.into_iter().for_each(|pod| put(pod, SECRETS, json!({"name": name})));
    }
    objects.push(secret(owner.namespace, &name, &json!({"auths": logins})));
}

fn is_account(object: &Value) -> bool {
    ObjectId::of(object).is_core("ServiceAccount")
}

pub fn is_account_with_logins(object: &Value) -> bool {
    is_account(object) && object[SECRETS].is_array()
}

/// An apply replaces an account's whole list, to which OpenShift and admins add.
pub fn keep_others(account: &mut Value, live: &Value) {
    let own = std::mem::replace(slot(account, &[SECRETS]), live[SECRETS].clone());
    list(&own).iter().for_each(|secret| put(account, SECRETS, secret.clone()));
}

/// A pull secret that holds the Docker `config`.
pub fn secret(namespace: &str, name: &str, config: &Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/dockerconfigjson",
        "metadata": {"namespace": namespace, "name": name},
        "data": {".dockerconfigjson": STANDARD.encode(config.to_string())},
    })
}

/// A login's key is a host, a repository path or a URL.
fn host_of(key: &str) -> &str {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    key.split_once('/').map_or(key, |(host, _)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_get_the_mirrors_login_and_no_other() {
        let config = json!({"auths": {"https://inside:5000/v2/": {"auth": "a"}, "quay.io": {"auth": "b"}}});
        let mut objects = vec![json!({"apiVersion": "apps/v1", "kind": "Deployment",
            "spec": {"template": {"spec": {"imagePullSecrets": [{"name": "own"}]}}}})];
        provide(
            &mut objects,
            Owner { extension: "op", package: "op", namespace: "ops", applied: &[] },
            &config,
            &["inside:5000"],
        );
        let named = &objects[0]["spec"]["template"]["spec"]["imagePullSecrets"];
        assert_eq!(*named, json!([{"name": "own"}, {"name": "op-mirror-login"}]));
        let kept = json!({"auths": {"https://inside:5000/v2/": {"auth": "a"}}});
        assert_eq!(objects[1], secret("ops", "op-mirror-login", &kept));
    }
}
