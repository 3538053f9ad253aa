//! What is known of Kubernetes' kinds without asking a cluster.

use serde_json::Value;

use crate::json::{self, text};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const CONSOLE: &str = "console.openshift.io/v1";
const MONITORING: &str = "monitoring.coreos.com/v1";

pub(crate) struct Kind {
    pub name: &'static str,
    /// The version that clusters serve today.
    pub api_version: &'static str,
    pub namespaced: bool,
    /// Whether OLM accepts it in a bundle.
    pub in_olm: bool,
}

const fn kind(name: &'static str, api_version: &'static str, namespaced: bool, in_olm: bool) -> Kind {
    Kind { name, api_version, namespaced, in_olm }
}

/// In the order of applying. Unknown kinds come after workloads, and before what sends requests to them.
const KINDS: &[Kind] = &[
    kind("Namespace", "v1", false, false),
    kind("NetworkPolicy", "networking.k8s.io/v1", true, true),
    kind("PodDisruptionBudget", "policy/v1", true, true),
    kind("PriorityClass", "scheduling.k8s.io/v1", false, true),
    kind("RuntimeClass", "node.k8s.io/v1", false, false),
    kind("IngressClass", "networking.k8s.io/v1", false, false),
    kind("DeviceClass", "resource.k8s.io/v1", false, false),
    kind("FlowSchema", "flowcontrol.apiserver.k8s.io/v1", false, false),
    kind("PriorityLevelConfiguration", "flowcontrol.apiserver.k8s.io/v1", false, false),
    kind("SecurityContextConstraints", "security.openshift.io/v1", false, false),
    kind("ServiceAccount", "v1", true, true),
    kind("Secret", "v1", true, true),
    kind("ConfigMap", "v1", true, true),
    kind("StorageClass", "storage.k8s.io/v1", false, false),
    kind("CSIDriver", "storage.k8s.io/v1", false, false),
    kind("VolumeAttributesClass", "storage.k8s.io/v1", false, false),
    kind("VolumeSnapshotClass", "snapshot.storage.k8s.io/v1", false, false),
    kind("PersistentVolume", "v1", false, false),
    kind("PersistentVolumeClaim", "v1", true, false),
    kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", false, true),
    kind("ClusterRole", RBAC, false, true),
    kind("Role", RBAC, true, true),
    kind("ClusterRoleBinding", RBAC, false, true),
    kind("RoleBinding", RBAC, true, true),
    kind("Service", "v1", true, true),
    kind("ClusterIssuer", "cert-manager.io/v1", false, false),
    kind("Deployment", "apps/v1", true, false),
    kind("DaemonSet", "apps/v1", true, false),
    kind("StatefulSet", "apps/v1", true, false),
    kind("Job", "batch/v1", true, false),
    kind("CronJob", "batch/v1", true, false),
    kind("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", true, true),
    kind("PrometheusRule", MONITORING, true, true),
    kind("ServiceMonitor", MONITORING, true, true),
    kind("PodMonitor", MONITORING, true, true),
    kind("ConsoleCLIDownload", CONSOLE, false, true),
    kind("ConsoleExternalLogLink", CONSOLE, false, false),
    kind("ConsoleLink", CONSOLE, false, true),
    kind("ConsoleNotification", CONSOLE, false, false),
    kind("ConsolePlugin", CONSOLE, false, true),
    kind("ConsoleQuickStart", CONSOLE, false, true),
    kind("ConsoleSample", CONSOLE, false, false),
    kind("ConsoleYAMLSample", CONSOLE, false, true),
    kind("APIService", "apiregistration.k8s.io/v1", false, false),
    kind("ValidatingAdmissionPolicy", ADMISSION, false, false),
    kind("ValidatingAdmissionPolicyBinding", ADMISSION, false, false),
    kind("MutatingAdmissionPolicy", ADMISSION, false, false),
    kind("MutatingAdmissionPolicyBinding", ADMISSION, false, false),
    kind("MutatingWebhookConfiguration", ADMISSION, false, false),
    kind("ValidatingWebhookConfiguration", ADMISSION, false, false),
];

/// API versions that Kubernetes 1.N no longer serves: the version, the kinds (all, if none), N, and whether the
/// renderer converts them. N is what `APILifecycleRemoved` returns in `k8s.io/api`, for future releases too.
const REMOVED: &[(&str, &[&str], u64, bool)] = &[
    ("extensions/v1beta1", &["Ingress"], 22, false),
    ("extensions/v1beta1", &[], 16, false),
    ("apps/v1beta1", &[], 16, false),
    ("apps/v1beta2", &[], 16, false),
    ("apiextensions.k8s.io/v1beta1", &[], 22, true),
    ("rbac.authorization.k8s.io/v1beta1", &[], 22, true),
    ("scheduling.k8s.io/v1beta1", &[], 22, true),
    ("apiregistration.k8s.io/v1beta1", &[], 22, true),
    (
        "admissionregistration.k8s.io/v1beta1",
        &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
        22,
        false,
    ),
    ("networking.k8s.io/v1beta1", &["Ingress", "IngressClass"], 22, false),
    ("storage.k8s.io/v1beta1", &["CSIDriver", "StorageClass"], 22, true),
    ("batch/v1beta1", &[], 25, true),
    ("policy/v1beta1", &["PodDisruptionBudget"], 25, true),
    ("policy/v1beta1", &[], 25, false),
    ("node.k8s.io/v1beta1", &[], 25, true),
    ("autoscaling/v2beta1", &[], 25, false),
    ("autoscaling/v2beta2", &[], 26, false),
    ("flowcontrol.apiserver.k8s.io/v1beta1", &[], 26, false),
    ("flowcontrol.apiserver.k8s.io/v1beta2", &[], 29, false),
    ("flowcontrol.apiserver.k8s.io/v1beta3", &[], 32, false),
    ("discovery.k8s.io/v1beta1", &[], 25, false),
    ("events.k8s.io/v1beta1", &[], 25, false),
    ("storage.k8s.io/v1beta1", &["CSIStorageCapacity"], 27, false),
    ("storage.k8s.io/v1beta1", &["VolumeAttributesClass"], 37, false),
    ("networking.k8s.io/v1beta1", &["IPAddress", "ServiceCIDR"], 37, false),
];

/// The kind that has this name, whatever the group.
pub(crate) fn named(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == name)
}

pub(crate) fn of(object: &Value) -> Option<&'static Kind> {
    let in_group =
        |kind: &&Kind| kind.api_version.rsplit_once('/').map_or("", |(group, _)| group) == json::group(object);
    named(json::kind(object)).filter(in_group)
}

/// The lists of a pod's spec that hold its containers.
pub(crate) const CONTAINERS: [&str; 2] = ["containers", "initContainers"];

pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    CONTAINERS.iter().flat_map(|key| json::list(&pod[key]))
}

/// Where a workload has its pod template, as a JSON pointer.
pub(crate) fn pod_template(object: &Value) -> Option<&'static str> {
    match of(object)?.name {
        "Deployment" | "DaemonSet" | "StatefulSet" | "Job" => Some("/spec/template"),
        "CronJob" => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

/// The minor version of Kubernetes that dropped the object's API version, and whether the renderer converts it.
pub(crate) fn removal(object: &Value) -> Option<(u64, bool)> {
    let (api_version, kind) = (text(&object["apiVersion"]), json::kind(object));
    let row = REMOVED.iter().find(|row| row.0 == api_version && (row.1.is_empty() || row.1.contains(&kind)))?;
    Some((row.2, row.3))
}

pub(super) fn apply_rank(object: &Value) -> usize {
    let name = of(object).map_or("VerticalPodAutoscaler", |kind| kind.name);
    KINDS.iter().take_while(|kind| kind.name != name).count()
}

/// Whether the API server itself serves the group, rather than a CRD.
pub(crate) fn is_built_in(group: &str) -> bool {
    const ADD_ONS: [&str; 4] = ["autoscaling", "gateway.networking", "policy.networking", "snapshot.storage"];
    !group.contains('.')
        || group.strip_suffix(".k8s.io").is_some_and(|name| !ADD_ONS.iter().any(|it| name.ends_with(it)))
}
