//! What planning and verifying need to know of a bundle, from one parse.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use ferry_oci::{Digest, Reference, Store};
use ferry_report::{Code, Finding};
use serde::Serialize;
use serde_json::{Value, json};

use crate::bundle::{Bundle, CRD, InstallMode, Parser, scalar_text};
use crate::catalog;
use crate::claims::{self, Claim};
use crate::images::{self, Found, Role};
use crate::json::{self, list, text};
use crate::render::{self, NewerField, Options, fields, kinds};
use crate::subscriptions::{self, Mention};

/// What the installer only partly stands in for. An operator that uses these may not work without OLM.
const OLM_RESOURCES: [&str; 4] = ["subscriptions", "installplans", "operatorgroups", "catalogsources"];
/// What an operator that may create these can run any image with.
const WORKLOADS: [(&str, &[&str]); 4] = [
    ("", &["pods", "replicationcontrollers"]),
    ("apps", &["deployments", "statefulsets", "daemonsets", "replicasets"]),
    ("batch", &["jobs", "cronjobs"]),
    ("apps.openshift.io", &["deploymentconfigs"]),
];
/// The installer runs on no Kubernetes before 1.N.
const OLDEST_KUBE_MINOR: u64 = 27;
/// OpenShift 4.N is Kubernetes 1.(N + 13).
const OPENSHIFT_TO_KUBE: u64 = 13;

/// A version of Kubernetes or OpenShift: `1.30`, `v1.30.2` or `1.30.2-gke.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub major: u64,
    pub minor: u64,
    pub patch: Option<u64>,
}

impl Release {
    /// An unknown patch version counts as high enough.
    pub fn is_below(self, other: Self) -> bool {
        (self.major, self.minor, self.patch.unwrap_or(u64::MAX)) < (other.major, other.minor, other.patch.unwrap_or(0))
    }

    /// Whether it is a Kubernetes before 1.N.
    pub fn is_before_minor(self, minor: u64) -> bool {
        self.is_below(Self { major: 1, minor, patch: None })
    }

    /// Whether an operator with this `olm.maxOpenShiftVersion` keeps a cluster from the minor release after `openshift`.
    pub fn holds_back(self, openshift: Self) -> bool {
        self.openshift_rank() <= openshift.openshift_rank()
    }

    /// Orders minor releases of OpenShift, of which 4.23 and 5.0 are one.
    fn openshift_rank(self) -> (u64, u64) {
        if (self.major, self.minor) == (4, 23) { (5, 0) } else { (self.major, self.minor) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a version such as 1.30 or 4.18.3")]
pub struct ReleaseError(String);

impl FromStr for Release {
    type Err = ReleaseError;

    fn from_str(text: &str) -> Result<Self, ReleaseError> {
        let numbers =
            text.trim().trim_matches('"').trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        match numbers.split('.').map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok(&[major, minor]) => Ok(Self { major, minor, patch: None }),
            Ok(&[major, minor, patch]) => Ok(Self { major, minor, patch: Some(patch) }),
            _ => Err(ReleaseError(text.to_owned())),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

/// What is known of the cluster that bundles are meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub kube: Option<Release>,
    pub openshift: Option<Release>,
}

impl Cluster {
    /// Whether it is known to have this API group, which Kubernetes itself does not.
    pub fn serves(&self, group: &str) -> bool {
        self.openshift.is_some() && (group.ends_with(".openshift.io") || group == "monitoring.coreos.com")
    }

    fn kube(&self) -> Option<Release> {
        self.kube.or_else(|| {
            let minor = match self.openshift?.openshift_rank() {
                (4, minor) => minor,
                (5, minor) => minor.saturating_add(23),
                _ => return None,
            };
            Some(Release { major: 1, minor: minor.saturating_add(OPENSHIFT_TO_KUBE), patch: None })
        })
    }
}

/// An API version that a bundle ships objects of, and that Kubernetes has dropped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RemovedApi {
    pub api_version: String,
    pub kind: String,
    /// Kubernetes 1.N is the first without it.
    pub removed_in_minor: u64,
    /// Whether rendering converts the objects. The operator's own code may still use the old version.
    pub converted: bool,
}

pub const MAX_OPENSHIFT_VERSION: &str = "olm.maxOpenShiftVersion";

/// The first of a bundle's `limits` that keeps a cluster on the minor release `openshift`. As in OLM, one that is not a
/// version does.
pub fn limit_reached(limits: &[String], openshift: Release) -> Option<&String> {
    limits.iter().find(|limit| limit.parse::<Release>().ok().is_none_or(|max| max.holds_back(openshift)))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleFacts {
    pub package: String,
    /// The CSV's name and version; empty for plain manifests, or if the bundle cannot be read.
    pub name: String,
    pub version: String,
    pub install_modes: Vec<InstallMode>,
    pub images: Vec<Found>,
    /// The names of the CRDs that it ships.
    pub crds: Vec<String>,
    /// Why it does not render. Empty if it does.
    pub faults: Vec<Finding>,
    /// What its author could improve. Those with the code `image-invalid` concern whoever mirrors it too.
    pub warnings: Vec<Finding>,
    /// Resources of OLM that its RBAC names: a sign that it may need OLM itself.
    pub olm_resources: Vec<String>,
    /// As they are written.
    pub min_kube_version: Option<String>,
    pub max_openshift_versions: Vec<String>,
    pub removed_apis: Vec<RemovedApi>,
    /// Whether its RBAC lets it create pods, or what creates them.
    pub creates_workloads: bool,
    /// Those of `install_modes` in which it renders.
    #[serde(skip)]
    pub usable_modes: Vec<InstallMode>,
    #[serde(skip)]
    pub newer_fields: Vec<NewerField>,
    #[serde(skip)]
    pub claims: Vec<Claim>,
    /// The packages that it may subscribe to.
    #[serde(skip)]
    pub mentions: Vec<Mention>,
    /// The group and kind of each CRD that it ships.
    #[serde(skip)]
    pub own_apis: BTreeSet<(String, String)>,
    /// The same of the objects that it cannot do without, and that neither Kubernetes nor its own CRDs define.
    #[serde(skip)]
    pub foreign_apis: BTreeSet<(String, String)>,
}

impl BundleFacts {
    /// Holds one CRD in memory at a time. A bundle that cannot be read has [`Self::faults`] and nothing else.
    pub fn read_image(store: &dyn Store, digest: &Digest) -> Self {
        Self::of_read(Parser::shrinking(shrink).read_image(store, digest))
    }

    /// As [`Self::read_image`].
    pub fn read_folder(folder: &Path) -> Self {
        Self::of_read(Parser::shrinking(shrink).read_folder(folder))
    }

    fn of_read(read: Result<Bundle, Vec<Finding>>) -> Self {
        read.as_ref().map_or_else(|findings| Self::default().with(findings.clone()), Self::of)
    }

    fn with(self, findings: Vec<Finding>) -> Self {
        let (faults, warnings) = findings.into_iter().partition(Finding::is_error);
        Self { faults, warnings, ..self }
    }

    pub fn of(bundle: &Bundle) -> Self {
        let images = images::find(bundle);
        let options = Options::trial(bundle);
        let (mut objects, rendering) = render::render(bundle, &options)
            .map_or_else(|faults| (Vec::new(), faults), |done| (done.objects, done.warnings));
        let newer_fields = objects.iter_mut().flat_map(|object| render::fit(object, None)).collect();
        let api = |spec: &Value| (text(&spec["group"]).to_owned(), text(&spec["names"]["kind"]).to_owned());
        let own_apis = BTreeSet::from_iter(bundle.crds().map(|crd| api(&crd["spec"])));
        let apis = objects.iter().map(|object| (json::group(object).to_owned(), json::kind(object).to_owned()));
        let is_foreign = |api: &(String, String)| {
            !kinds::is_built_in(&api.0) && !claims::is_optional(&api.0) && !own_apis.contains(api)
        };
        let csv = bundle.csv.as_ref();
        let max_openshift = bundle.properties.iter().filter(|property| property.kind == MAX_OPENSHIFT_VERSION);
        let facts = Self {
            package: bundle.package.clone(),
            name: csv.map(|csv| csv.name().to_owned()).unwrap_or_default(),
            version: csv.map(|csv| csv.version().to_owned()).unwrap_or_default(),
            install_modes: bundle.install_modes(),
            images: images.found,
            crds: bundle.crds().map(|crd| json::name(crd).to_owned()).collect(),
            olm_resources: olm_resources(bundle),
            min_kube_version: csv.and_then(|csv| csv.min_kube_version()).map(str::to_owned),
            max_openshift_versions: max_openshift.map(|property| scalar_text(&property.value)).collect(),
            removed_apis: removed_apis(bundle.objects.iter().map(|object| &object.value)),
            creates_workloads: bundle.rules().any(creates_workloads),
            mentions: subscriptions::mentions(bundle),
            usable_modes: render::usable_modes(bundle),
            claims: objects.iter().filter_map(|object| Claim::of(object, &options.namespace)).collect(),
            foreign_apis: apis.filter(is_foreign).collect(),
            own_apis,
            newer_fields,
            ..Self::default()
        };
        facts.with([bundle.warnings.clone(), images.findings, rendering].concat())
    }

    pub fn renders(&self) -> bool {
        self.faults.is_empty()
    }

    /// Whether it may run images that only its code names. `mirrored` are the images that cross with it.
    pub fn hides_operands(&self, mirrored: impl IntoIterator<Item = Reference>) -> bool {
        let mut named = BTreeSet::from_iter(mirrored.into_iter().map(|image| image.name()));
        // An example whose image stays behind settles nothing.
        named.extend(self.images.iter().filter(|it| !it.is_only_shown()).map(|it| it.reference.name()));
        // That annotation names the operator's own image, often in a repository where it once was.
        let is_own = |it: &&Found| {
            it.role == Role::Container || it.places.iter().all(|it| it.field.ends_with(".containerImage"))
        };
        self.images.iter().filter(is_own).for_each(|it| _ = named.remove(&it.reference.name()));
        self.creates_workloads && named.is_empty()
    }

    /// The same for a bundle of a catalog, unless the config has given its operands.
    pub fn hides_operands_in(&self, entry: &catalog::Bundle) -> bool {
        let related = entry.declared_images().filter(|image| *image != entry.image);
        !entry.has_operands && self.hides_operands(related.filter_map(|image| image.parse().ok()))
    }

    /// Warnings for whoever will install it: that it may need OLM or hidden images, and what stands against this
    /// cluster.
    pub fn cautions(&self, cluster: &Cluster) -> Vec<Finding> {
        let name = if self.name.is_empty() { &self.package } else { &self.name };
        let parsed = |version: &Option<String>| version.as_deref().and_then(|text| text.parse::<Release>().ok());
        let assembled = self.warnings.iter().filter(|warning| warning.code == Code::ImageAssembled);
        let named =
            |warning: &Finding| Finding { message: format!("`{name}`: {}", warning.message), ..warning.clone() };
        let mut cautions: Vec<_> = assembled.map(named).collect();
        if !self.olm_resources.is_empty() {
            let cause = format!("it asks for access to OLM's {}", self.olm_resources.join(", "));
            cautions.push(Finding::warning(Code::MayNeedOlm, format!("`{name}` may need OLM itself")).cause(cause));
        }
        if let (Some(kube), Some(min)) = (cluster.kube(), parsed(&self.min_kube_version))
            && kube.is_below(min)
        {
            let message = format!("`{name}` will not install on Kubernetes {kube}");
            cautions.push(Finding::warning(Code::KubeTooOld, message).cause(format!("its minKubeVersion is {min}")));
        }
        let is_lacked = |field: &&NewerField| cluster.kube().is_some_and(|kube| kube.is_before_minor(field.since));
        let lacked = Vec::from_iter(self.newer_fields.iter().filter(is_lacked).map(|field| &field.description));
        if let Some(kube) = cluster.kube().filter(|_| !lacked.is_empty()) {
            let message = format!("`{name}` has fields that Kubernetes {kube} lacks, and they are left out");
            cautions.push(Finding::warning(Code::FieldTooNew, message).some_causes(lacked, 8));
        }
        if let Some(openshift) = cluster.openshift
            && let Some(max) = limit_reached(&self.max_openshift_versions, openshift)
        {
            let message = format!("`{name}` will hold OpenShift {openshift} back from its next minor update");
            cautions.push(
                Finding::warning(Code::BlocksOpenshiftUpdate, message)
                    .cause(format!("its olm.maxOpenShiftVersion is {max}")),
            );
        }
        for api in &self.removed_apis {
            let RemovedApi { api_version, kind, removed_in_minor: minor, converted } = api;
            let message = match (cluster.kube(), converted) {
                (Some(kube), _) if kube.is_before_minor(*minor) => continue,
                (Some(kube), false) => format!("`{name}` will not install on Kubernetes {kube}"),
                (None, false) => format!("`{name}` will not install on Kubernetes 1.{minor} or later"),
                (_, true) => {
                    format!("`{name}` was made for Kubernetes before 1.{minor}, and may not run on later ones")
                }
            };
            let fate = if *converted { "; ferry converts it" } else { "" };
            let cause = format!("it ships a {kind} of {api_version}, which 1.{minor} removed{fate}");
            let is_gone = cluster.kube().is_some() || *minor <= OLDEST_KUBE_MINOR;
            let code = if is_gone && !converted { Code::KubeTooNew } else { Code::RemovedApi };
            match cautions.last_mut().filter(|last| last.message == message) {
                Some(last) => last.causes.push(cause),
                None => cautions.push(Finding::warning(code, message).cause(cause)),
            }
        }
        cautions
    }
}

/// Schemas are most of a bundle. Once a schema is known to render, only its defaults are of further use.
fn shrink(object: &mut Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    if object["kind"] == CRD && object["apiVersion"] == "apiextensions.k8s.io/v1" {
        json::take(object, "status");
        fields::conform(object, &mut findings);
        if findings.extract_if(.., |finding| finding.is_error()).count() == 0 {
            images::keep_only_defaults(object);
        }
    }
    findings
}

fn creates_workloads(rule: &Value) -> bool {
    WORKLOADS.iter().any(|(group, kinds)| subscriptions::rule_allows(rule, group, kinds, &["create"]))
}

fn olm_resources(bundle: &Bundle) -> Vec<String> {
    let verbs = ["get", "list", "watch", "create", "update", "patch"];
    let is_named = |resource: &&str| subscriptions::asks_for(bundle, (subscriptions::GROUP, resource), &verbs);
    OLM_RESOURCES.into_iter().filter(is_named).map(str::to_owned).collect()
}

/// The APIs with a known end that a bundle ships objects of, or names among its CSV's `nativeAPIs`.
pub fn ending_apis(bundle: &Bundle) -> Vec<RemovedApi> {
    let native = bundle.csv.iter().flat_map(|csv| list(&csv.spec()["nativeAPIs"])).map(
        |api| json!({"apiVersion": format!("{}/{}", text(&api["group"]), text(&api["version"])), "kind": api["kind"]}),
    );
    let native: Vec<_> = native.collect();
    removed_apis(bundle.objects.iter().map(|object| &object.value).chain(&native))
}

fn removed_apis<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<RemovedApi> {
    let removed = objects.filter_map(|object| {
        let (removed_in_minor, converted) = kinds::removal(object)?;
        let (api_version, kind) = (text(&object["apiVersion"]).to_owned(), json::kind(object).to_owned());
        Some(RemovedApi { api_version, kind, removed_in_minor, converted })
    });
    removed.collect::<BTreeSet<_>>().into_iter().collect()
}
