//! OLM's kinds, and the CRDs that the installer brings where a cluster has none.

use std::collections::BTreeSet;

use ferry_olm::bundle::Bundle;
use ferry_olm::subscriptions::{self, GROUP, PACKAGES_GROUP};
use serde_json::{Value, json};

use crate::api::{ObjectId, OlmUse};
use crate::decide::objects::operator_condition::name_of;

/// Of those that a record lists.
const MOST_PACKAGES: usize = 200;

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "ferry-installer");

#[derive(Clone, Copy, PartialEq)]
pub struct Api {
    pub kind: &'static str,
    group: &'static str,
    version: &'static str,
    short_name: &'static str,
    /// The fields that `kubectl get` shows.
    columns: &'static [&'static str],
}

const fn api(
    kind: &'static str,
    version: &'static str,
    short_name: &'static str,
    columns: &'static [&'static str],
) -> Api {
    Api { kind, group: GROUP, version, short_name, columns }
}

pub const CONDITION: Api = api("OperatorCondition", "v2", "condition", &[]);
pub const CSV: Api = api("ClusterServiceVersion", "v1alpha1", "csv", &[".spec.version", ".status.phase"]);
pub const SUBSCRIPTION: Api =
    api("Subscription", "v1alpha1", "sub", &[".spec.channel", ".status.installedCSV", ".status.state"]);
pub const INSTALL_PLAN: Api =
    api("InstallPlan", "v1alpha1", "ip", &[".spec.clusterServiceVersionNames", ".spec.approved", ".status.phase"]);
pub const OPERATOR_GROUP: Api = api("OperatorGroup", "v1", "og", &[]);
pub const CATALOG_SOURCE: Api = api("CatalogSource", "v1alpha1", "catsrc", &[]);
pub const PACKAGE_MANIFEST: Api =
    Api { group: PACKAGES_GROUP, ..api("PackageManifest", "v1", "pm", &[".status.catalogSource"]) };
/// Only a real OLM has this one.
pub const OLM_CONFIG: Api = api("OLMConfig", "v1", "", &[]);

/// Those that come with the first operator that uses them.
pub const ON_DEMAND: [Api; 6] = [CSV, SUBSCRIPTION, INSTALL_PLAN, OPERATOR_GROUP, CATALOG_SOURCE, PACKAGE_MANIFEST];

impl Api {
    pub fn id(self, namespace: Option<&str>, name: &str) -> ObjectId {
        ObjectId::new(&format!("{}/{}", self.group, self.version), self.kind, namespace, name)
    }

    /// Stands for all objects of the kind.
    pub fn any(self) -> ObjectId {
        self.id(None, "")
    }

    pub fn is_kind_of(self, id: &ObjectId) -> bool {
        id.group() == self.group && id.kind == self.kind
    }

    /// An object with only a name.
    pub fn object(self, namespace: &str, name: &str) -> Value {
        json!({"apiVersion": self.any().api_version, "kind": self.kind, "metadata": {"namespace": namespace, "name": name}})
    }

    /// As RBAC names it.
    pub fn resource(self) -> (&'static str, String) {
        (self.group, format!("{}s", self.kind.to_lowercase()))
    }

    pub fn crd_id(self) -> ObjectId {
        ObjectId::crd(&format!("{}.{}", self.resource().1, self.group))
    }

    pub fn crd(self) -> Value {
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let mut schema = json!({
            "type": "object", "properties": {"spec": open, "status": open},
            "description": "A kind of OLM's, which ferry brings for the operators that expect it.",
        });
        schema["properties"]["spec"]["default"] = json!({});
        let column = |path: &&str| json!({"name": path.rsplit('.').next(), "type": "string", "jsonPath": path});
        let mut version = json!({
            "name": self.version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema},
            "additionalPrinterColumns": Vec::from_iter(self.columns.iter().map(column)),
        });
        // These two are written whole.
        if ![CATALOG_SOURCE, PACKAGE_MANIFEST].contains(&self) {
            version["subresources"] = json!({"status": {}});
        }
        let id = self.crd_id();
        json!({
            "apiVersion": id.api_version, "kind": id.kind,
            "metadata": {"name": id.name, "labels": {MANAGED_BY.0: MANAGED_BY.1}},
            "spec": {
                "group": self.group, "scope": "Namespaced", "versions": [version],
                "names": {"kind": self.kind, "plural": self.resource().1, "shortNames": [self.short_name]},
            },
        })
    }
}

/// Whether the installer has brought a CRD.
pub fn is_ferrys(crd: &kube::api::ObjectMeta) -> bool {
    crate::api::label(crd, MANAGED_BY.0) == Some(MANAGED_BY.1)
}

pub fn used_by(bundle: &Bundle) -> OlmUse {
    const READ: [&str; 3] = ["get", "list", "watch"];
    let allows = |api: Api, verbs: &[&str]| subscriptions::allows(bundle, (api.group, &api.resource().1), verbs);
    let subscribes = subscriptions::subscribes(bundle);
    let is_used = |api: &Api| {
        subscribes && [CSV, SUBSCRIPTION, INSTALL_PLAN, CATALOG_SOURCE].contains(api)
            || subscriptions::asks_for(bundle, (api.group, &api.resource().1), &[&READ[..], &["create"]].concat())
    };
    let packages = subscriptions::mentions(bundle).into_iter().filter(|it| it.is_certain).map(|it| it.package);
    OlmUse {
        reads_csvs: bundle.csv.is_some() && allows(CSV, &READ),
        may_subscribe: allows(SUBSCRIPTION, &["create"]),
        subscribes,
        kinds: ON_DEMAND.into_iter().filter(is_used).map(|api| api.kind.to_owned()).collect(),
        packages: BTreeSet::from_iter(packages).into_iter().take(MOST_PACKAGES).collect(),
    }
}

/// The label by which OLM marks an operator's objects, cut as OLM cuts it.
pub fn operator_label(package: &str, namespace: &str) -> String {
    let name = format!("{:.63}", format!("{}.{namespace}", name_of(package)));
    format!("{GROUP}/{}", name.trim_matches(['.', '-']))
}
