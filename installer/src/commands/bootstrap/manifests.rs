//! The objects that make up the installer.

use serde_json::{Value, json};

use crate::api::{self, ObjectId};
use crate::apply::certificates::{OWN_SECRET, OWN_SERVICE};
use crate::cluster::election::LEASE;
use crate::decide::objects::pull_secret;
use crate::decide::tenants::available;
use crate::registry::push_logins::ALLOW_ANNOTATION;
use crate::registry::settings::{CA_BUNDLE, DEFAULTS, PULL_SECRET, SIGNATURE_POLICY};
use crate::serve::tls;

pub const NAME: &str = "ferry-installer";
/// With [`NAME`] as its value, it marks what `bootstrap` makes, whichever tool applies it.
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
/// The image has no /etc/passwd, so the user is a number.
pub const USER: u32 = 65532;
const READY_PORT: u16 = 8081;
const CATALOG_PORT: u16 = 8443;
const METRICS_SERVICE: &str = "ferry-metrics";
pub const REQUIRE_SERVICE_ACCOUNT: &str = "--require-service-account";
pub const ANONYMOUS_CATALOGS: &str = "--anonymous-catalogs";
/// Left alone, glibc keeps for good, and for each thread, what loading a catalog or a bundle once took.
const MALLOC: [(&str, &str); 2] = [("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "65536")];

#[derive(Default)]
pub struct Setup {
    pub namespace: String,
    /// One that exists, or may exist, is left as it is.
    pub makes_namespace: bool,
    pub image: String,
    /// The one architecture that the image runs on, where that is known.
    pub architecture: Option<String>,
    /// `HOST/PREFIX`.
    pub mirror: String,
    pub insecure: bool,
    pub ca_bundle: Option<String>,
    /// A Docker `config.json`.
    pub pull_secret: Option<Value>,
    pub allow_push_login: bool,
    /// Whether an earlier bootstrap stored a pull secret, which then stays in use.
    pub had_pull_secret: bool,
    pub had_ca_bundle: bool,
    /// A policy with its keys in it.
    pub policy: Option<String>,
    pub replicas: u16,
    /// The version of Kubernetes, if it is known.
    pub kube: Option<ferry_olm::facts::Release>,
    pub require_service_account: bool,
    pub anonymous_catalogs: bool,
}

/// All that `bootstrap` or the installer may make for ferry itself, but for the CRDs and the Namespace.
pub fn own_objects(namespace: &str) -> Vec<ObjectId> {
    let usual = Setup { namespace: namespace.to_owned(), ..Setup::default() }.objects();
    let usual = usual.iter().rev().map(ObjectId::of).filter(|id| !id.is_crd());
    let config_maps = [CA_BUNDLE, SIGNATURE_POLICY, tls::CA_CONFIG_MAP].map(|name| ("v1", "ConfigMap", name));
    let secrets = [PULL_SECRET, OWN_SECRET].map(|name| ("v1", "Secret", name));
    let others = config_maps.into_iter().chain(secrets).chain([("coordination.k8s.io/v1", "Lease", LEASE)]);
    usual.chain(others.map(|(version, kind, name)| ObjectId::new(version, kind, Some(namespace), name))).collect()
}

fn labels() -> Value {
    json!({NAME_LABEL: NAME})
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
        let mut objects = api::crds(self.kube);
        if self.makes_namespace {
            let metadata = json!({"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
            objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        }
        objects.extend([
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
        objects.extend(self.pull_secret.iter().map(|config| {
            let mut secret = pull_secret::secret(namespace, PULL_SECRET, config);
            // `false` too is written, so that a new login does not inherit what was allowed of the last.
            secret["metadata"]["annotations"][ALLOW_ANNOTATION] = json!(self.allow_push_login.to_string());
            secret
        }));
        objects.extend([
            available::view_role(),
            self.service(OWN_SERVICE, "https", 443, CATALOG_PORT),
            self.service(METRICS_SERVICE, "metrics", READY_PORT, READY_PORT),
            json!({
                "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
                "metadata": {"namespace": namespace, "name": NAME},
                "spec": {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels()}},
            }),
            self.deployment(),
        ]);
        for object in objects.iter_mut().filter(|object| !ObjectId::of(object).is_crd()) {
            object["metadata"]["labels"][NAME_LABEL] = json!(NAME);
            ferry_olm::render::fit(object, self.kube);
        }
        objects
    }

    fn service(&self, name: &str, port_name: &str, port: u16, target: u16) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": self.namespace, "name": name},
            "spec": {"selector": labels(), "ports": [{"name": port_name, "port": port, "targetPort": target}]},
        })
    }

    fn args(&self) -> Vec<String> {
        let namespace = &self.namespace;
        // With no host, the ports are open on IPv4 and IPv6 alike.
        let usual = format!(
            "run --namespace {namespace} --leader-elect --ready-address :{READY_PORT} \
             --catalog-address :{CATALOG_PORT} --catalog-url https://{}.{namespace}.svc",
            OWN_SERVICE
        );
        usual
            .split(' ')
            .chain(self.require_service_account.then_some(REQUIRE_SERVICE_ACCOUNT))
            .chain(self.anonymous_catalogs.then_some(ANONYMOUS_CATALOGS))
            .map(str::to_owned)
            .collect()
    }

    fn deployment(&self) -> Value {
        let labels = labels();
        let probe = |path: &str, period: u32, failures: u32| {
            let request = json!({"path": path, "port": READY_PORT});
            json!({"httpGet": request, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5})
        };
        let pod_name = json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
        let malloc = MALLOC.iter().map(|(name, value)| json!({"name": name, "value": value}));
        let mut pod = json!({
            "serviceAccountName": NAME,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            // The user is the image's, or on OpenShift the one that the cluster assigns.
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [{
                "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": labels}, "matchLabelKeys": ["pod-template-hash"],
            }],
            "volumes": [{"name": "catalogs", "emptyDir": {}}],
            "containers": [{
                "name": "installer",
                "image": self.image,
                "args": self.args(),
                "env": Vec::from_iter(malloc.chain([pod_name])),
                "ports": [{"name": "metrics", "containerPort": READY_PORT}, {"name": "https", "containerPort": CATALOG_PORT}],
                "startupProbe": probe("/healthz", 1, 600),
                "readinessProbe": probe("/readyz", 5, 3),
                "livenessProbe": probe("/healthz", 20, 6),
                "volumeMounts": [{"name": "catalogs", "mountPath": "/tmp"}],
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
            "metadata": {"namespace": self.namespace, "name": NAME},
            "spec": {
                "replicas": self.replicas,
                "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        })
    }
}

/// Whether the installer runs with a flag, by its Deployment's spec.
pub fn has_flag(spec: &Value, flag: &str) -> bool {
    ferry_olm::json::list(&spec["template"]["spec"]["containers"][0]["args"]).iter().any(|it| it == flag)
}
