//! Made-up operator bundles.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(crate) const LABEL: &str = "operators.operatorframework.io";

/// One version of a made-up operator, named `PACKAGE.vVERSION`: a CSV with one Deployment named after the package.
///
/// Unless told otherwise it is in channel `stable`, replaces the bundle that was added to that channel before it,
/// supports every install mode, owns no CRD, and runs a made-up image that the catalog publishes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bundle {
    pub(crate) package: String,
    pub(crate) version: String,
    pub(crate) channels: Vec<String>,
    /// Fields of its channel entries.
    pub(crate) entry: Value,
    pub(crate) properties: Vec<Value>,
    csv: Value,
    objects: Vec<Value>,
}

const CONTAINER: &str = "/spec/install/spec/deployments/0/spec/template/spec/containers/0";

const RULES: &str = "/spec/install/spec/permissions/0/rules";

impl Bundle {
    pub fn new(package: &str, version: &str) -> Self {
        let name = format!("{package}.v{version}");
        let labels = json!({"app": package});
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
        let pod = json!({"serviceAccountName": package, "containers": [{"name": "operator", "env": []}]});
        let csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1",
            "kind": "ClusterServiceVersion",
            "metadata": {"name": name},
            "spec": {
                "version": version,
                "displayName": package,
                "customresourcedefinitions": {"owned": []},
                "relatedImages": [],
                "install": {"strategy": "deployment", "spec": {
                    "permissions": [{"serviceAccountName": package, "rules": rules}],
                    "deployments": [{"name": package, "spec": {
                        "selector": {"matchLabels": labels},
                        "template": {"metadata": {"labels": labels}, "spec": pod},
                    }}],
                }},
            },
        });
        let bundle = Self {
            package: package.into(),
            version: version.into(),
            channels: vec!["stable".into()],
            entry: json!({"name": name}),
            properties: vec![json!({"type": "olm.package", "value": {"packageName": package, "version": version}})],
            csv,
            objects: Vec::new(),
        };
        bundle.install_modes(&INSTALL_MODES)
    }

    pub fn name(&self) -> String {
        self.name_of(&self.version)
    }

    fn name_of(&self, version: &str) -> String {
        format!("{}.v{version}", self.package)
    }

    pub fn channels(mut self, channels: &[&str]) -> Self {
        self.channels = channels.iter().map(|&channel| channel.into()).collect();
        self
    }

    /// The version that it replaces, or `None` for no such edge.
    pub fn replaces(mut self, version: Option<&str>) -> Self {
        self.entry["replaces"] = json!(version.map(|version| self.name_of(version)));
        self
    }

    pub fn skips(mut self, versions: &[&str]) -> Self {
        self.entry["skips"] = versions.iter().map(|version| self.name_of(version)).collect();
        self
    }

    pub fn skip_range(mut self, range: &str) -> Self {
        self.entry["skipRange"] = range.into();
        self
    }

    /// Owns a CRD of this kind in `example.com/v1`, which takes any fields.
    pub fn provides_api(self, kind: &str) -> Self {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        self.crd(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.example.com")},
            "spec": {
                "group": "example.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }))
    }

    /// Ships and owns this CRD.
    pub fn crd(mut self, crd: Value) -> Self {
        let (name, group, kind) = (&crd["metadata"]["name"], &crd["spec"]["group"], &crd["spec"]["names"]["kind"]);
        for version in crd["spec"]["versions"].as_array().unwrap().iter().map(|version| &version["name"]) {
            self = self
                .push("/spec/customresourcedefinitions/owned", json!({"name": name, "kind": kind, "version": version}))
                .property("olm.gvk", json!({"group": group, "kind": kind, "version": version}));
        }
        self.object(crd)
    }

    /// Depends, in the catalog, on an API of [`Bundle::provides_api`].
    pub fn requires_api(self, kind: &str) -> Self {
        self.property("olm.gvk.required", json!({"group": "example.com", "kind": kind, "version": "v1"}))
    }

    /// Depends, in the catalog, on a package.
    pub fn requires_package(self, package: &str, range: &str) -> Self {
        self.property("olm.package.required", json!({"packageName": package, "versionRange": range}))
    }

    /// Any other property in the catalog.
    pub fn property(mut self, kind: &str, value: Value) -> Self {
        self.properties.push(json!({"type": kind, "value": value}));
        self
    }

    /// The image that the operator runs, which the test pushes itself.
    pub fn runs(self, image: &str) -> Self {
        self.edit_container(|container| container["image"] = image.into())
    }

    /// Declares an image in `relatedImages`. The test pushes it itself.
    pub fn related_image(self, image: &str) -> Self {
        let name = format!("related-{}", self.csv["spec"]["relatedImages"].as_array().unwrap().len());
        self.push("/spec/relatedImages", json!({"name": name, "image": image}))
    }

    /// A variable of the operator's container, such as `RELATED_IMAGE_DB`. It declares nothing.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.push(&format!("{CONTAINER}/env"), json!({"name": name, "value": value}))
    }

    /// The modes that it supports, such as `OwnNamespace`.
    pub fn install_modes(self, supported: &[&str]) -> Self {
        let modes = INSTALL_MODES.map(|mode| json!({"type": mode, "supported": supported.contains(&mode)}));
        self.edit_csv(|csv| csv["spec"]["installModes"] = json!(modes))
    }

    /// Like OpenShift Virtualization, it may read and edit ClusterServiceVersions.
    pub fn reads_csvs(self) -> Self {
        self.may_use_olm(json!(["clusterserviceversions"]))
    }

    /// Like ODF and ACM, it may install other operators through OLM.
    pub fn subscribes(self) -> Self {
        self.may_use_olm(json!(["clusterserviceversions", "subscriptions", "installplans"]))
            .push(RULES, json!({"apiGroups": ["packages.operators.coreos.com"], "resources": ["packagemanifests"], "verbs": ["list"]}))
    }

    fn may_use_olm(self, resources: Value) -> Self {
        self.push(RULES, json!({"apiGroups": ["operators.coreos.com"], "resources": resources, "verbs": ["*"]}))
    }

    /// One more file in `manifests/`.
    pub fn object(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    pub fn edit_csv(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.csv);
        self
    }

    pub fn edit_container(self, edit: impl FnOnce(&mut Value)) -> Self {
        self.edit_csv(|csv| edit(csv.pointer_mut(CONTAINER).unwrap()))
    }

    fn push(self, list: &str, item: Value) -> Self {
        self.edit_csv(|csv| csv.pointer_mut(list).and_then(Value::as_array_mut).unwrap().push(item))
    }

    pub(crate) fn operator_image(&self) -> Option<&str> {
        self.csv.pointer(CONTAINER)?["image"].as_str()
    }

    /// What opm would list as its related images.
    pub(crate) fn declared_images(&self) -> impl Iterator<Item = &str> {
        let related = self.csv["spec"]["relatedImages"].as_array().into_iter().flatten();
        related.filter_map(|item| item["image"].as_str()).chain(self.operator_image())
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let channels = self.channels.join(",");
        let labels = [
            ("mediatype", "registry+v1"),
            ("manifests", "manifests/"),
            ("metadata", "metadata/"),
            ("package", &self.package),
            ("channels", &channels),
        ];
        labels.map(|(name, value)| (format!("{LABEL}.bundle.{name}.v1"), value.to_owned())).into()
    }

    /// The bundle's folder, as paths and text. Outside a catalog, call [`Bundle::runs`] first.
    pub fn files(&self) -> BTreeMap<String, String> {
        let objects = self.objects.iter().enumerate().map(|(n, object)| (format!("manifests/object-{n}.yaml"), object));
        let annotations = json!({"annotations": self.labels()});
        objects
            .chain([("manifests/csv.yaml".into(), &self.csv), ("metadata/annotations.yaml".into(), &annotations)])
            .map(|(path, value)| (path, format!("{value:#}\n")))
            .collect()
    }
}

const INSTALL_MODES: [&str; 4] = ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"];
