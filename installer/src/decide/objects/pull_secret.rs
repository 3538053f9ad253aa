//! Gives an operator's pods the mirror's logins, for nodes that have none.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_olm::json::{entries, list, slot};
use serde_json::{Map, Value, json};

use super::owner::Owner;
use super::pods::pod_template;

/// Adds a Secret with those logins of the Docker `config` that are for `hosts`, and names it in each pod template.
pub fn provide(objects: &mut Vec<Value>, owner: Owner<'_>, config: &Value, hosts: &[&str]) {
    let logins = entries(&config["auths"]).filter(|(key, _)| hosts.contains(&host_of(key)));
    let logins: Map<_, _> = logins.map(|(key, login)| (key.clone(), login.clone())).collect();
    if logins.is_empty() {
        return;
    }
    let name = format!("{}-mirror-login", owner.extension);
    for template in objects.iter_mut().filter_map(pod_template) {
        let secrets = slot(template, &["spec", "imagePullSecrets"]);
        *secrets = list(secrets).iter().cloned().chain([json!({"name": name})]).collect();
    }
    objects.push(secret(owner.namespace, &name, &json!({"auths": logins})));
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
