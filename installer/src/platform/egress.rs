//! The proxy and the certificate authorities with which operators reach what is outside the cluster.

use serde::Serialize;
use serde_json::{Value, json};

use super::{OPENSHIFT, containers, pods, put};
use crate::api::ObjectId;
use crate::cluster::{Cluster, Error};
use crate::objects::{Owner, items, pod_template, short_hash, slot, text};
use crate::settings::CA_BUNDLE;

/// Each with its field in the status of OpenShift's Proxy.
const VARIABLES: [(&str, &str); 3] =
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
    variables: Vec<(&'static str, String)>,
    authorities: Option<Authorities>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Authorities {
    #[serde(skip)]
    pem: String,
    fingerprint: String,
    /// Whether the public authorities are among them, so that they can stand in for an image's own.
    are_complete: bool,
}

impl Egress {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self, Error> {
        let proxy = cluster.get::<Value>(&ObjectId::new(OPENSHIFT, "Proxy", None, "cluster")).await?;
        let value = |(name, field): (&'static str, &str)| {
            let value = match &proxy {
                // Unlike the spec, the status is validated and exempts the cluster's own networks.
                Some(proxy) => text(&proxy["status"][field]).to_owned(),
                None => std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok()?,
            };
            (!value.is_empty()).then_some((name, value))
        };
        let mut sources = vec![(namespace, CA_BUNDLE, false)];
        if let Some(name) = proxy.as_ref().map(|it| text(&it["spec"]["trustedCA"]["name"])).filter(|it| !it.is_empty())
        {
            sources.splice(
                ..0,
                [("openshift-config-managed", "trusted-ca-bundle", true), ("openshift-config", name, false)],
            );
        }
        Ok(Self {
            variables: VARIABLES.into_iter().filter_map(value).collect(),
            authorities: first_of(cluster, &sources).await?,
        })
    }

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

/// The certificates of the first ConfigMap that has any.
async fn first_of(cluster: &Cluster, sources: &[(&str, &str, bool)]) -> Result<Option<Authorities>, Error> {
    for &(namespace, name, are_complete) in sources {
        let found = cluster.get::<Value>(&ObjectId::new("v1", "ConfigMap", Some(namespace), name)).await?;
        let files = found.iter().filter_map(|found| found["data"].as_object()).flat_map(|data| data.values());
        let pem = Vec::from_iter(files.map(text)).join("\n");
        if !pem.trim().is_empty() {
            return Ok(Some(Authorities { fingerprint: short_hash(&json!(pem)), pem, are_complete }));
        }
    }
    Ok(None)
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
                if !items(&container["env"]).any(|own| own["name"] == variable["name"]) {
                    put(container, "env", variable.clone());
                }
            }
        }
        let metadata = json!({"namespace": owner.namespace, "name": name});
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {FILE: self.pem}}));
    }
}
