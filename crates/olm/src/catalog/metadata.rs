//! What a catalog tells of a bundle's ClusterServiceVersion, in either of the two forms that it may use.

use std::io;

use base64::Engine;
use serde_json::{Map, Value};

use super::Bundle;
use super::json::Object;
use crate::yaml;

/// The few lines about a bundle that stay in memory. [`Bundle::metadata`] has the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub display_name: String,
    pub provider: String,
    pub keywords: Vec<String>,
    /// Those that are supported, such as `AllNamespaces`.
    pub install_modes: Vec<String>,
    /// Empty if there is none.
    pub min_kube_version: String,
}

impl Summary {
    /// Reads `olm.csv.metadata` or a ClusterServiceVersion's `spec`, which name these fields alike.
    pub(super) fn parse(spec: &Object) -> Result<Self, String> {
        let mut install_modes = Vec::new();
        for mode in spec.objects("installModes")? {
            if mode.typed("supported", "true or false")? {
                install_modes.push(mode.text("type")?);
            }
        }
        Ok(Self {
            display_name: spec.text("displayName")?,
            provider: spec.object("provider")?.text("name")?,
            keywords: spec.texts("keywords")?,
            install_modes,
            min_kube_version: spec.text("minKubeVersion")?,
        })
    }
}

/// The manifest in an `olm.bundle.object` value, as JSON, if it is the ClusterServiceVersion.
pub(super) fn inlined_csv(value: &Object) -> Result<Option<String>, String> {
    let bytes = decode_base64(&value.text("data")?).ok_or("`data` is not base64")?;
    let text = yaml::decode(&bytes).map_err(|error| format!("in `data`, {error}"))?;
    let is_csv = |object: Object| object.text("kind").is_ok_and(|kind| kind == "ClusterServiceVersion");
    if let Ok(object) = Object::parse(&text) {
        return Ok(is_csv(object).then(|| text.to_string()));
    }
    let document = yaml::documents(&text).next().transpose().map_err(|error| format!("in `data`, {error}"))?;
    Ok(document.map(|document| document.value.to_string()).filter(|json| Object::parse(json).is_ok_and(is_csv)))
}

/// Go's decoder ignores line breaks.
pub(super) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let engine = base64::engine::general_purpose::STANDARD;
    engine.decode(text).or_else(|_| engine.decode(text.replace(['\n', '\r'], ""))).ok()
}

impl Bundle {
    /// The value of `olm.csv.metadata`: `annotations` (with `alm-examples`), `description`, `crdDescriptions` and so
    /// on. For a bundle with `olm.bundle.object`, the same is made from its ClusterServiceVersion. `Null` if the bundle
    /// has neither. Fails if the blob was not kept.
    pub fn metadata(&self) -> io::Result<Value> {
        metadata(&self.raw.read()?).map_err(io::Error::other)
    }
}

fn metadata(blob: &str) -> Result<Value, String> {
    let parse = |json: &str| serde_json::from_str::<Value>(json).map_err(|error| error.to_string());
    let mut found = Value::Null;
    for property in Object::parse(blob)?.objects("properties")? {
        match (property.text("type")?.as_str(), property.get("value")) {
            ("olm.csv.metadata", Some(value)) => return parse(value.get()),
            ("olm.bundle.object", Some(value)) => {
                if let Some(csv) = inlined_csv(&Object::parse(value.get())?)? {
                    found = csv_metadata(&parse(&csv)?).into();
                }
            }
            _ => {}
        }
    }
    Ok(found)
}

/// The fields of `olm.csv.metadata`, from a ClusterServiceVersion.
pub(crate) fn csv_metadata(csv: &Value) -> Map<String, Value> {
    let (metadata, spec) = (&csv["metadata"], &csv["spec"]);
    let renamed = [
        ("annotations", &metadata["annotations"]),
        ("labels", &metadata["labels"]),
        ("apiServiceDefinitions", &spec["apiservicedefinitions"]),
        ("crdDescriptions", &spec["customresourcedefinitions"]),
    ];
    let same =
        "description displayName installModes keywords links maintainers maturity minKubeVersion nativeAPIs provider";
    let fields = renamed.into_iter().chain(same.split(' ').map(|key| (key, &spec[key])));
    let present = fields.filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| (key.to_owned(), value.clone())).collect()
}
