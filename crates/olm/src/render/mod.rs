//! Turns a bundle into the objects that install it, under the names that OLM v1 gives them.
//! `docs/bundles.md` lists where the two differ.

mod check;
mod config;
mod crd;
pub(crate) mod fields;
pub(crate) mod kinds;
mod names;
mod patch;
mod ports;
mod rbac;
mod serving;
mod shipped;
mod watch;

use std::collections::BTreeMap;

use ferry_report::Finding;
use serde::Serialize;
use serde_json::{Value, json};

pub use config::Config;
pub(crate) use crd::to_v1 as crd_to_v1;
pub use fields::{NewerField, fit};

pub use names::label_from;
pub(crate) use names::{is_label, is_subdomain};
pub use patch::Patch;

use crate::bundle::{Bundle, Csv, InstallMode};
use crate::json::{self, entries, text};
use watch::Scope;

const TRIAL_NAMESPACE: &str = "operators";
/// Where OLM tells an operator its bundle's properties.
pub const PROPERTIES_ANNOTATION: &str = "operatorframework.io/properties";

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where the operator runs.
    pub namespace: String,
    /// Where it gets its permissions. Empty means all namespaces, or its own where it cannot watch all.
    pub watch: Vec<String>,
    pub config: Config,
    /// Whether to add the ClusterRoles that extend `admin`, `edit` and `view` to the operator's APIs. On by default.
    pub user_roles: bool,
}

impl Options {
    pub fn new(namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), watch: Vec::new(), config: Config::default(), user_roles: true }
    }

    /// Options under which the bundle renders if it renders under any, for judging it away from a cluster.
    pub fn trial(bundle: &Bundle) -> Self {
        bundle.install_modes().first().map_or_else(|| Self::new(TRIAL_NAMESPACE), |mode| Self::in_mode(*mode))
    }

    fn in_mode(mode: InstallMode) -> Self {
        let watch: &[&str] = match mode {
            InstallMode::AllNamespaces => &[],
            InstallMode::OwnNamespace => &[TRIAL_NAMESPACE],
            InstallMode::SingleNamespace => &["watched"],
            InstallMode::MultiNamespace => &["watched", "watched-too"],
        };
        Self { watch: watch.iter().map(|&name| name.to_owned()).collect(), ..Self::new(TRIAL_NAMESPACE) }
    }
}

/// The modes that a bundle supports, less those that its webhooks rule out.
pub fn usable_modes(bundle: &Bundle) -> Vec<InstallMode> {
    let mut modes = bundle.install_modes();
    modes.retain(|mode| Scope::choose(bundle, &Options::in_mode(*mode)).is_ok());
    modes
}

/// A serving certificate that the objects need and do not hold.
///
/// Whoever applies them writes a TLS Secret with `tls.crt` and `tls.key`, and sets `caBundle` in each webhook
/// configuration, CRD conversion and APIService that names the Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Certificate {
    pub namespace: String,
    pub secret: String,
    pub service: String,
    /// The Deployment that mounts the Secret.
    pub deployment: String,
    pub dns_names: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rendered {
    /// Each once, in an order in which they can be applied. Images still have their original names.
    pub objects: Vec<Value>,
    pub certificates: Vec<Certificate>,
    pub mode: InstallMode,
    /// Sorted, and empty for all namespaces.
    pub watched: Vec<String>,
    /// What was changed or left out so that an API server accepts the objects.
    pub warnings: Vec<Finding>,
}

/// The error lists every fault.
pub fn render(bundle: &Bundle, options: &Options) -> Result<Rendered, Vec<Finding>> {
    let mut findings = check::bundle(bundle);
    let scope = match Scope::choose(bundle, options) {
        Ok(scope) => scope,
        Err(fault) => return Err([findings, vec![fault]].concat()),
    };
    let mut objects = Objects::default();
    shipped::add(&mut objects, bundle, &scope, &mut findings);
    let mut lost_ports: Vec<_> = objects.0.values_mut().flat_map(ports::lost_names).collect();
    let mut certificates = Vec::new();
    if let Some(csv) = &bundle.csv {
        rbac::add_permissions(&mut objects, csv, &scope);
        if options.user_roles {
            rbac::add_user_roles(&mut objects, csv);
        }
        for entry in csv.deployments() {
            let mut deployment = deployment(bundle, csv, entry, &scope);
            lost_ports.extend(ports::lost_names(&mut deployment));
            // Before anything is edited, so that a misshapen field is reported and not overwritten.
            fields::conform(&mut deployment, &mut findings);
            objects.insert(deployment);
        }
    }
    objects.0.values_mut().filter(|object| config::applies_to(bundle, object)).for_each(|o| options.config.apply(o));
    if let Some(csv) = &bundle.csv {
        certificates = serving::add(&mut objects, csv, &scope);
    }
    let mut objects: Vec<_> = objects.0.into_values().collect();
    for object in &mut objects {
        ports::follow(object, &lost_ports);
        fields::conform(object, &mut findings);
        findings.extend(check::object(object));
    }
    findings.sort_by(|a, b| b.severity.cmp(&a.severity).then_with(|| a.cmp(b)));
    findings.dedup();
    if findings.iter().any(Finding::is_error) {
        return Err(findings);
    }
    objects.sort_by_key(kinds::apply_rank);
    Ok(Rendered { objects, certificates, mode: scope.mode, watched: scope.watched, warnings: findings })
}

/// Objects by kind, group, namespace and name.
#[derive(Default)]
struct Objects(BTreeMap<[String; 4], Value>);

impl Objects {
    fn key(object: &Value) -> [String; 4] {
        [json::kind(object), json::group(object), text(&object["metadata"]["namespace"]), json::name(object)]
            .map(str::to_owned)
    }

    /// Returns the object that this one replaces.
    fn insert(&mut self, object: Value) -> Option<Value> {
        self.0.insert(Self::key(&object), object)
    }

    /// Adds an object, unless the bundle ships one of its name.
    fn offer(&mut self, object: Value) -> &mut Value {
        self.0.entry(Self::key(&object)).or_insert(object)
    }

    fn get_mut(&mut self, kind: &str, group: &str, namespace: &str, name: &str) -> Option<&mut Value> {
        self.0.get_mut(&[kind, group, namespace, name].map(str::to_owned))
    }
}

fn deployment(bundle: &Bundle, csv: &Csv, entry: &Value, scope: &Scope) -> Value {
    let mut deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": entry["name"], "namespace": scope.namespace, "labels": entry["label"]},
        "spec": entry["spec"],
    });
    *json::slot(&mut deployment, &["spec", "revisionHistoryLimit"]) = 1.into();
    let own = &entry["spec"]["template"]["metadata"]["annotations"];
    let inherited = entries(&csv.value["metadata"]["annotations"]).chain(entries(own));
    let mut annotations: serde_json::Map<_, _> = inherited.map(|(key, value)| (key.clone(), value.clone())).collect();
    // Operators read these through the downward API, so the empty list has to be there too.
    annotations.insert("olm.targetNamespaces".into(), scope.watched.join(",").into());
    annotations.insert("olm.operatorNamespace".into(), scope.namespace.as_str().into());
    let properties = json!({"properties": crate::author::properties(bundle, csv, &mut Vec::new())});
    annotations.insert(PROPERTIES_ANNOTATION.into(), properties.to_string().into());
    drop_largest_while_over_limit(&mut annotations, own);
    *json::slot(&mut deployment, &["spec", "template", "metadata", "annotations"]) = annotations.into();
    deployment
}

/// A CSV's examples alone can exceed what a pod's annotations may hold.
fn drop_largest_while_over_limit(annotations: &mut serde_json::Map<String, Value>, own: &Value) {
    /// Kubernetes' limit, less room for the annotations that controllers add.
    const LIMIT: usize = (256 - 8) << 10;
    let mut sizes: Vec<_> =
        annotations.iter().map(|(key, value)| (key.len() + text(value).len(), key.clone())).collect();
    let mut total: usize = sizes.iter().map(|(size, _)| size).sum();
    sizes.retain(|(_, key)| own[key].is_null());
    sizes.sort();
    while let Some((size, key)) = sizes.pop().filter(|_| total > LIMIT) {
        annotations.remove(&key);
        total -= size;
    }
}
