//! The Catalog kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Problem;
use super::schema::{DNS_NAME, DURATION, is_default};

/// Where the catalog is, and where the images that it names are mirrored.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ferry.airgap",
    version = "v1",
    kind = "Catalog",
    category = "ferry",
    status = "CatalogStatus",
    doc = "A catalog of operators that Extensions install from. `ferry import` writes it to catalogs.yaml.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Packages", type_ = "integer", json_path = ".status.packages"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn = r#"{"name": "Image", "type": "string", "priority": 1, "jsonPath": ".status.image"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct CatalogSpec {
    /// The catalog image. A digest pins its content; a tag is polled.
    #[schemars(length(min = 1, max = 1000))]
    pub image: String,
    /// How often a tag is looked up again, such as 30s or 1h. Default: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION))]
    pub poll_interval: Option<String>,
    /// Among catalogs that offer a package, the highest priority wins. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// The Catalogs that this one takes the place of, such as that of an earlier tag. Their Extensions follow it, and
    /// nothing is installed from them any more. They need not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(max = 253), regex(pattern = DNS_NAME)))]
    pub replaces: Vec<String>,
    #[serde(flatten)]
    pub access: Access,
}

/// How images are found and judged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// Where the images that the catalog names are found. The longest matching source wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Mirror>,
    /// Allows plain HTTP and unverified TLS. Default: true only for a registry that `bootstrap` reached that way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub insecure: Option<bool>,
    /// A Secret of type kubernetes.io/dockerconfigjson in the installer's namespace. The operators' pods get a copy of
    /// its logins for the mirror. Default: the one that `bootstrap` stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_NAME))]
    pub pull_secret: Option<String>,
    /// A ConfigMap in the installer's namespace whose values are PEM certificates to trust. Default: the one that
    /// `bootstrap` stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_NAME))]
    pub ca_bundle: Option<String>,
    /// A ConfigMap in the installer's namespace with the signature policy that the catalog, each bundle and each image
    /// must meet. Default: the one that `bootstrap` stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_NAME))]
    pub signature_policy: Option<String>,
}

/// Images whose name starts with `source` are found under `mirror`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mirror {
    /// A registry host, with or without a repository path, such as quay.io.
    #[schemars(length(min = 1))]
    pub source: String,
    /// What takes its place, such as registry.inside/mirror.
    #[schemars(length(min = 1))]
    pub mirror: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogUrls {
    /// Add /api/v1/all, or /api/v1/metas with the parameters schema, package and name.
    pub base: String,
}

/// What the installer has loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogStatus {
    /// Ready is true when the content in use is what the spec asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The content in use, by digest. While Ready is false it is the last that could be loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// When that content was first loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_unpacked: Option<Time>,
    /// Where the content is served in the shape of catalogd's API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urls: Option<CatalogUrls>,
    /// How many packages the content in use offers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<i64>,
    /// Faults in the content, each of which affects only its own package.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
}
