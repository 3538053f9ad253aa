//! The objects that make up the installer.

use serde_json::{Value, json};

use crate::api::{self, ObjectId};
use crate::objects::pull_secret;
use crate::settings::{CA_BUNDLE, DEFAULTS, PULL_SECRET, SIGNATURE_POLICY};

pub const NAME: &str = "ferry-installer";
/// The image has no /etc/passwd, so the user is a number.
pub const USER: u32 = 65532;
const READY_PORT: u16 = 8081;

pub struct Setup {
    pub namespace: String,
    pub image: String,
    /// The one architecture that the image runs on, where that is known.
    pub architecture: Option<String>,
    /// `HOST/PREFIX`.
    pub mirror: String,
    pub insecure: bool,
    pub ca_bundle: Option<String>,
    /// A Docker `config.json`.
    pub pull_secret: Option<Value>,
    /// Whether an earlier bootstrap stored a pull secret, which then stays in use.
    pub had_pull_secret: bool,
    /// A policy with its keys in it.
    pub policy: Option<String>,
}

impl Setup {
    pub fn deployment_id(&self) -> ObjectId {
        ObjectId::new("apps/v1", "Deployment", Some(&self.namespace), NAME)
    }

    /// In the order in which they are applied.
    pub fn objects(&self) -> Vec<Value> {
        let namespace = &self.namespace;
        let config_map = |name: &str, data: Value| {
            let metadata = json!({"namespace": namespace, "name": name});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        };
        let mut objects = api::crds();
        objects.extend([
            json!({"apiVersion": "v1", "kind": "Namespace",
                "metadata": {"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": NAME}}),
            // Bundles bring any RBAC, and granting a right takes holding it.
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": NAME},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": NAME}],
            }),
            config_map(DEFAULTS, json!({"mirror": self.mirror, "insecure": self.insecure.to_string()})),
        ]);
        objects.extend(self.ca_bundle.iter().map(|pem| config_map(CA_BUNDLE, json!({"ca.crt": pem}))));
        objects.extend(self.policy.iter().map(|policy| config_map(SIGNATURE_POLICY, json!({"policy.json": policy}))));
        objects.extend(self.pull_secret.iter().map(|config| pull_secret::secret(namespace, PULL_SECRET, config)));
        objects.push(self.deployment());
        objects
    }

    fn deployment(&self) -> Value {
        let labels = json!({"app.kubernetes.io/name": NAME});
        let mut pod = json!({
            "serviceAccountName": NAME,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            // The user is the image's, or on OpenShift the one that the cluster assigns.
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "installer",
                "image": self.image,
                "args": ["run", "--namespace", self.namespace, "--ready-address", format!("0.0.0.0:{READY_PORT}")],
                "readinessProbe": {"tcpSocket": {"port": READY_PORT}, "periodSeconds": 2},
                "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        });
        if let Some(architecture) = &self.architecture {
            pod["nodeSelector"]["kubernetes.io/arch"] = json!(architecture);
        }
        if self.pull_secret.is_some() || self.had_pull_secret {
            pod["imagePullSecrets"] = json!([{"name": PULL_SECRET}]);
        }
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"namespace": self.namespace, "name": NAME, "labels": labels},
            "spec": {
                // There is no leader election, so two must not run at once.
                "replicas": 1,
                "strategy": {"type": "Recreate"},
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        })
    }
}
