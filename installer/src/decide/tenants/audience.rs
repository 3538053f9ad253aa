//! The namespaces that an Extension is visible in.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{ExtensionSpec, Problem, Reason};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Stricter than Kubernetes' own type, which would take a misspelt selector for one that selects everything.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(default)]
    values: BTreeSet<String>,
}

pub struct Audience(Selector);

impl Audience {
    /// `watched` are the namespaces that the operator is known to watch.
    pub fn of(spec: &ExtensionSpec, watched: &[String]) -> Self {
        match (&spec.visible_in, if watched.is_empty() { &spec.watch_namespaces } else { watched }) {
            (Some(selector), _) => Self::selected(selector).unwrap_or_else(|_| Self::named(&[])),
            (None, []) => Self(Selector::default()),
            (None, watched) => Self::named(watched),
        }
    }

    pub fn selected(visible_in: &Value) -> Result<Self, Problem> {
        let invalid = |why: String| {
            let advice = "Write a label selector, such as {matchLabels: {team: a}}.";
            Problem::new(Reason::InvalidSpec, format!("spec.visibleIn: {why}. {advice}"))
        };
        let written = Written::deserialize(visible_in).map_err(|error| invalid(error.to_string()))?;
        let expression = |Requirement { key, operator, values }| match (operator.as_str(), values.is_empty()) {
            ("In", false) => Ok(Expression::In(key, values)),
            ("NotIn", false) => Ok(Expression::NotIn(key, values)),
            ("Exists", true) => Ok(Expression::Exists(key)),
            ("DoesNotExist", true) => Ok(Expression::DoesNotExist(key)),
            _ => Err(invalid(format!("`{key}` needs In or NotIn with values, or Exists or DoesNotExist with none"))),
        };
        let labels = written.match_labels.into_iter().flatten().map(|(key, value)| Ok(Expression::Equal(key, value)));
        let expressions = written.match_expressions.into_iter().flatten().map(expression);
        labels.chain(expressions).collect::<Result<_, _>>().map(Self)
    }

    fn named(namespaces: &[String]) -> Self {
        Self(Expression::In(NAME_LABEL.to_owned(), namespaces.iter().cloned().collect()).into())
    }

    pub fn is_everyone(&self) -> bool {
        self.0.selects_all()
    }

    pub fn includes(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }

    /// Label selectors, of which one or more match each namespace that it does not include.
    pub fn complement(&self) -> Vec<Value> {
        let opposite = |expression| match expression {
            Expression::In(_, values) if values.is_empty() => None,
            Expression::Equal(key, value) => Some(Expression::NotIn(key, [value].into())),
            Expression::In(key, values) => Some(Expression::NotIn(key, values)),
            Expression::NotEqual(key, value) => Some(Expression::In(key, [value].into())),
            Expression::NotIn(key, values) => Some(Expression::In(key, values)),
            Expression::Exists(key) => Some(Expression::DoesNotExist(key)),
            Expression::DoesNotExist(key) => Some(Expression::Exists(key)),
        };
        let selector = |expression| json!(LabelSelector::from(Selector::from_iter(opposite(expression))));
        self.0.clone().into_iter().map(selector).collect()
    }

    /// [`Self::includes`] in CEL, over the map `labels`. JSON's strings and lists are CEL's too.
    pub fn as_cel(&self, labels: &str) -> String {
        let has = |key: &str| format!("{} in {labels}", json!(key));
        let is_among = |key: &str, values: Value| format!("{} && {labels}[{}] in {values}", has(key), json!(key));
        let test = |expression| match expression {
            Expression::Equal(key, value) => is_among(&key, json!([value])),
            Expression::In(key, values) => is_among(&key, json!(values)),
            Expression::NotEqual(key, value) => format!("!({})", is_among(&key, json!([value]))),
            Expression::NotIn(key, values) => format!("!({})", is_among(&key, json!(values))),
            Expression::Exists(key) => has(&key),
            Expression::DoesNotExist(key) => format!("!({})", has(&key)),
        };
        Vec::from_iter(self.0.clone().into_iter().map(test)).join(" && ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_selector_is_refused_and_an_empty_one_selects_all() {
        assert!(Audience::selected(&json!({})).unwrap().is_everyone());
        let expression =
            |operator, values| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
        for wrong in [json!({"team": "a"}), expression("In", vec![]), expression("in", vec!["b"])] {
            assert_eq!(Audience::selected(&wrong).err().unwrap().reason, Reason::InvalidSpec, "{wrong}");
        }
    }
}
