//! The proxy and the certificate authorities with which operators reach what is outside the cluster.

use crate::decide::objects::pods::pods;
use ferry_olm::json::{list, slot, text};
use serde::Serialize;
use serde_json::{Value, json};

use super::owner::Owner;
use super::pods::{containers, pod_template, put};

/// Each with its field in the status of OpenShift's Proxy.
pub const VARIABLES: [(&str, &str); 3] =
    [("HTTP_PROXY", "httpProxy"), ("HTTPS_PROXY", "httpsProxy"), ("NO_PROXY", "noProxy")];

const VOLUME: &str = "ferry-trusted-ca";
const FOLDER: &str = "/etc/ferry/trusted-ca";
const FILE: &str = "ca-bundle.crt";
/// Where images keep their own authorities.
const SYSTEM_FOLDERS: &str = "/etc/ssl/certs:/etc/pki/tls/certs";
/// Programs read their authorities once, so this pod annotation restarts them at a change.
const FINGERPRINT: &str = "ferry.airgap/trusted-ca";

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Egress {
    pub variables: Vec<(&'static str, String)>,
    pub authorities: Option<Authorities>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Authorities {
    #[serde(skip)]
    pub pem: String,
    pub fingerprint: String,
    /// Whether the public authorities are among them, so that they can stand in for an image's own.
    pub are_complete: bool,
}

impl Egress {
    /// As under OLM, an admin who sets any of the proxy variables in `configured` gets none of the cluster's.
    pub fn provide(&self, objects: &mut Vec<Value>, owner: Owner<'_>, configured: &[Value]) {
        let is_proxy = |it: &Value| VARIABLES.iter().any(|(name, _)| text(&it["name"]).eq_ignore_ascii_case(name));
        if !configured.iter().any(is_proxy) {
            for container in pods(objects).flat_map(containers) {
                for (name, value) in &self.variables {
                    put(container, "env", json!({"name": name, "value": value}));
                }
            }
        }
        if let Some(authorities) = &self.authorities {
            authorities.provide(objects, owner);
        }
    }
}

impl Authorities {
    fn provide(&self, objects: &mut Vec<Value>, owner: Owner<'_>) {
        let name = format!("{}-trusted-ca", owner.extension);
        let variable = match self.are_complete {
            true => json!({"name": "SSL_CERT_FILE", "value": format!("{FOLDER}/{FILE}")}),
            false => json!({"name": "SSL_CERT_DIR", "value": format!("{FOLDER}:{SYSTEM_FOLDERS}")}),
        };
        for template in objects.iter_mut().filter_map(pod_template) {
            *slot(template, &["metadata", "annotations", FINGERPRINT]) = json!(self.fingerprint);
            let pod = slot(template, &["spec"]);
            put(pod, "volumes", json!({"name": VOLUME, "configMap": {"name": name}}));
            for container in containers(pod) {
                put(container, "volumeMounts", json!({"name": VOLUME, "mountPath": FOLDER, "readOnly": true}));
                if !list(&container["env"]).iter().any(|own| own["name"] == variable["name"]) {
                    put(container, "env", variable.clone());
                }
            }
        }
        let metadata = json!({"namespace": owner.namespace, "name": name});
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {FILE: self.pem}}));
    }
}
