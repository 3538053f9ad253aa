//! What a bundle says of its operator.

use std::collections::BTreeMap;

use ferry_olm::bundle::Bundle;
use ferry_olm::facts;
use ferry_olm::facts::MAX_OPENSHIFT_VERSION;
use ferry_olm::json::{list, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cut;
use super::schema::{any_objects, is_default};

// A status is written whole with each change, and copied for tenants.
const MAX_DESCRIPTION: usize = 16 << 10;
const MAX_EXAMPLES: usize = 96 << 10;
const MAX_WORD: usize = 256;
const MAX_WORDS: usize = 32;

const EXAMPLES: &str = "alm-examples";
const FEATURE: &str = "features.operators.openshift.io/";

/// What the installed bundle says of its operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct About {
    /// The name of its ClusterServiceVersion. Plain manifests have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csv: Option<String>,
    /// What the Extension's status shows of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub presentation: Presentation,
    /// The values of its olm.maxOpenShiftVersion properties.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub max_open_shift_versions: Vec<String>,
    /// The APIs that it uses and that Kubernetes removes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ending_apis: Vec<EndingApi>,
    /// What it expects of OLM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub olm: OlmUse,
    /// What it asks of its namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: NamespaceMarks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OlmUse {
    /// Whether its RBAC lets it read ClusterServiceVersions.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_csvs: bool,
    /// Whether its RBAC lets it create Subscriptions.
    #[serde(skip_serializing_if = "is_default")]
    pub may_subscribe: bool,
    /// Whether a rule for OLM's own API group does so.
    #[serde(skip_serializing_if = "is_default")]
    pub subscribes: bool,
    /// The kinds of OLM that it needs to be served.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<String>,
    /// The packages that it is known to subscribe to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamespaceMarks {
    /// Its labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Presentation {
    /// The operator's name for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    /// What the operator does, in Markdown. It is cut at 16 KiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Custom resources to start from, with mirrored images under the mirror's names. As many as fit in 96 KiB.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub examples: Vec<Value>,
    /// What its publisher says that it supports, such as disconnected, proxy-aware or fips-compliant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub infrastructure_features: Vec<String>,
    /// The subscriptions that entitle to its use, according to its publisher.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub valid_subscriptions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndingApi {
    /// The kind and its API version.
    pub api: String,
    /// Kubernetes 1.N is the first without it.
    pub removed_in_minor: u32,
}

impl About {
    /// `objects` are the bundle's, rendered and with their images rewritten.
    pub fn with_mirrored_examples(mut self, objects: &[Value]) -> Self {
        // Pods inherit the CSV's annotations.
        let of_pods =
            |object: &Value| object["spec"]["template"]["metadata"]["annotations"][EXAMPLES].as_str().map(examples);
        if let Some(mirrored) = objects.iter().find_map(of_pods) {
            self.presentation.examples = mirrored;
        }
        self
    }

    pub fn of(bundle: &Bundle) -> Self {
        let ending = facts::ending_apis(bundle).into_iter().map(|api| EndingApi {
            api: cut(&format!("{} of {}", api.kind, api.api_version), MAX_WORD),
            removed_in_minor: api.removed_in_minor.try_into().unwrap_or(u32::MAX),
        });
        let limits = bundle.properties.iter().filter(|property| property.kind == MAX_OPENSHIFT_VERSION);
        Self {
            csv: bundle.csv.as_ref().map(|csv| csv.name().to_owned()),
            presentation: bundle.csv.as_ref().map(|csv| Presentation::of(&csv.value)).unwrap_or_default(),
            max_open_shift_versions: words(limits.map(|property| as_written(&property.value))),
            ending_apis: ending.take(MAX_WORDS).collect(),
            ..Self::default()
        }
    }
}

impl Presentation {
    fn of(csv: &Value) -> Self {
        let (spec, annotations) = (&csv["spec"], &csv["metadata"]["annotations"]);
        let said = |value: &Value, limit| Some(cut(text(value).trim(), limit)).filter(|text| !text.is_empty());
        let flags = annotations.as_object().into_iter().flatten().filter(|(_, value)| as_written(value) == "true");
        let features = flags.filter_map(|(key, _)| Some(key.strip_prefix(FEATURE)?.to_owned()));
        let older = listed(&annotations["operators.openshift.io/infrastructure-features"]);
        // The newer annotation decides where there are both.
        let older =
            older.iter().map(|it| it.to_lowercase()).filter(|it| annotations[format!("{FEATURE}{it}")].is_null());
        Self {
            display_name: said(&spec["displayName"], MAX_WORD),
            description: said(&spec["description"], MAX_DESCRIPTION)
                .or_else(|| said(&annotations["description"], MAX_DESCRIPTION)),
            examples: examples(text(&annotations[EXAMPLES])),
            infrastructure_features: words(features.chain(older)),
            valid_subscriptions: words(listed(&annotations["operators.openshift.io/valid-subscription"]).into_iter()),
        }
    }
}

/// A scalar's text, without quotes.
pub fn as_written(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned).trim().trim_matches('"').to_owned()
}

fn words(words: impl Iterator<Item = String>) -> Vec<String> {
    words.take(MAX_WORDS).map(|word| cut(&word, MAX_WORD)).collect()
}

/// An annotation that should be a JSON list of names. Some publishers write a plain name.
fn listed(annotation: &Value) -> Vec<String> {
    let plain = || Vec::from_iter(Some(text(annotation).trim().to_owned()).filter(|name| !name.is_empty()));
    serde_json::from_str(text(annotation)).unwrap_or_else(|_| plain())
}

fn examples(annotation: &str) -> Vec<Value> {
    let (all, mut room) = (serde_json::from_str(annotation).unwrap_or_default(), MAX_EXAMPLES);
    let fits = |example: &Value| room.checked_sub(example.to_string().len()).map(|left| room = left).is_some();
    list(&all).iter().filter(|example| example.is_object()).cloned().map(as_stored).filter(fits).collect()
}

/// Drops nulls and writes 1.0 as 1, as the API server does. Otherwise a status would never equal what is stored.
fn as_stored(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, as_stored(it))).collect()
        }
        Value::Array(all) => all.into_iter().map(as_stored).collect(),
        Value::Number(number) if number.is_f64() => {
            number.to_string().strip_suffix(".0").and_then(|whole| whole.parse().ok()).unwrap_or(number).into()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn annotations_are_read_in_their_old_and_new_forms() {
        let examples = json!([{"kind": "Huge", "spec": "x".repeat(MAX_EXAMPLES)}, 7, {"a": null, "b": [1.0, 1.5]}]);
        let shown = Presentation::of(&json!({"metadata": {"annotations": {
            "description": "Short.",
            EXAMPLES: examples.to_string(),
            "features.operators.openshift.io/disconnected": "true",
            "features.operators.openshift.io/proxy-aware": "false",
            "operators.openshift.io/infrastructure-features": r#"["Disconnected", "Proxy-aware", "CSI"]"#,
            "operators.openshift.io/valid-subscription": "Acme Gold",
        }}}));
        let expected = json!({
            "description": "Short.", "examples": [{"b": [1, 1.5]}],
            "infrastructureFeatures": ["disconnected", "csi"], "validSubscriptions": ["Acme Gold"],
        });
        assert_eq!(json!(shown), expected);
    }
}
