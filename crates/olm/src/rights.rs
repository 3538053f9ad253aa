//! RBAC as single rights, which can be compared, and put back into a few rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use crate::json::{list, text};
use serde_json::{Value, json};

pub const RBAC: &str = "rbac.authorization.k8s.io";

/// One verb on one thing. All but `namespace` and `name` may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// `None` is the whole cluster.
    pub namespace: Option<String>,
    /// `None` for a URL, which `resource` then holds.
    pub group: Option<String>,
    pub resource: String,
    /// `None` is every object.
    pub name: Option<String>,
    pub verb: String,
}

impl Right {
    /// All that RBAC `rules` grant in `namespace`.
    pub fn all_of(rules: &Value, namespace: Option<&str>) -> Vec<Self> {
        let mut rights = Vec::new();
        for rule in list(rules) {
            let list = |key: &str| list(&rule[key]).iter().map(|it| text(it).to_owned());
            let mut names = Vec::from_iter(list("resourceNames").map(Some));
            if names.is_empty() {
                names.push(None);
            }
            let resources = list("apiGroups").flat_map(|group| list("resources").map(move |it| (group.clone(), it)));
            let resources = resources
                .flat_map(|(group, it)| names.iter().map(move |name| (Some(group.clone()), it.clone(), name.clone())));
            for (group, resource, name) in resources.chain(list("nonResourceURLs").map(|url| (None, url, None))) {
                // Only a ClusterRole can hold a URL.
                let namespace = namespace.filter(|_| group.is_some()).map(str::to_owned);
                let right = Self { namespace, group, resource, name, verb: String::new() };
                rights.extend(list("verbs").map(|verb| Self { verb, ..right.clone() }));
            }
        }
        rights
    }

    /// Whether holding this right implies holding `other`, as the API server judges it.
    pub fn covers(&self, other: &Self) -> bool {
        let fits = |held: &str, wanted: &str| held == "*" || held == wanted;
        let subresource = || other.resource.split_once('/').map(|(_, subresource)| subresource);
        let has_target = match (&self.group, &other.group) {
            (Some(held), Some(wanted)) => {
                fits(held, wanted)
                    && (fits(&self.resource, &other.resource)
                        || self.resource.strip_prefix("*/").is_some_and(|held| Some(held) == subresource()))
            }
            (None, None) if self.resource.ends_with('*') => {
                other.resource.starts_with(self.resource.trim_end_matches('*'))
            }
            (None, None) => self.resource == other.resource,
            _ => false,
        };
        has_target
            && fits(&self.verb, &other.verb)
            && (self.name.is_none() || self.name == other.name)
            && (self.namespace.is_none() || self.namespace == other.namespace)
    }
}

/// A set of rights that is quick to search.
#[derive(Default)]
pub struct RightSet {
    by_resource: HashMap<String, BTreeSet<Right>>,
    wildcards: BTreeSet<Right>,
}

impl RightSet {
    pub fn add(&mut self, rights: impl IntoIterator<Item = Right>) {
        for right in rights {
            match right.resource.contains('*') {
                true => self.wildcards.insert(right),
                false => self.by_resource.entry(right.resource.clone()).or_default().insert(right),
            };
        }
    }

    fn covering<'a>(&'a self, wanted: &'a Right) -> impl Iterator<Item = &'a Right> {
        let same_resource = self.by_resource.get(&wanted.resource).into_iter().flatten();
        self.wildcards.iter().chain(same_resource).filter(|held| held.covers(wanted))
    }

    pub fn has(&self, wanted: &Right) -> bool {
        self.covering(wanted).next().is_some()
    }
}

/// A rule of a Role in `namespace`, or of a ClusterRole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub namespace: Option<String>,
    group: Option<String>,
    resources: BTreeSet<String>,
    names: BTreeSet<String>,
    verbs: BTreeSet<String>,
}

/// Short enough that a rule fits in a status message.
const MOST_NAMES: usize = 12;

/// `rights` without those that others of them cover. Of two that cover each other, such as `/a*` and `/a**`, both stay.
pub(crate) fn widest(rights: &BTreeSet<Right>) -> impl Iterator<Item = &Right> {
    let mut all = RightSet::default();
    all.add(rights.iter().cloned());
    rights.iter().filter(move |right| all.covering(right).all(|other| right.covers(other)))
}

/// A few rules that grant exactly `rights`.
pub fn rules(rights: BTreeSet<Right>) -> Vec<Rule> {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for right in widest(&rights) {
        verbs.entry((&right.namespace, &right.group, &right.resource, &right.name)).or_default().insert(&right.verb);
    }
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for ((namespace, group, resource, name), verbs) in verbs {
        names.entry((namespace, group, resource, verbs, name.is_some())).or_default().push(name);
    }
    let mut resources = BTreeMap::<_, BTreeSet<_>>::new();
    for ((namespace, group, resource, verbs, _), names) in names {
        for names in names.chunks(MOST_NAMES) {
            let names: BTreeSet<String> = names.iter().copied().flatten().cloned().collect();
            resources.entry((namespace, group, names, verbs.clone())).or_default().insert(resource.clone());
        }
    }
    let rules = resources.into_iter().map(|((namespace, group, names, verbs), resources)| Rule {
        namespace: namespace.clone(),
        group: group.clone(),
        resources,
        names,
        verbs: verbs.into_iter().cloned().collect(),
    });
    BTreeSet::from_iter(rules).into_iter().collect()
}

impl Rule {
    pub fn to_json(&self) -> Value {
        let mut rule = match &self.group {
            Some(group) => json!({"apiGroups": [group], "resources": self.resources, "verbs": self.verbs}),
            None => json!({"nonResourceURLs": self.resources, "verbs": self.verbs}),
        };
        if !self.names.is_empty() {
            rule["resourceNames"] = json!(self.names);
        }
        rule
    }
}

/// `create, patch on deployments.apps named db`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |words: &BTreeSet<String>, suffix: &str| {
            Vec::from_iter(words.iter().map(|word| format!("{word}{suffix}"))).join(", ")
        };
        let group = self.group.as_ref().filter(|group| !group.is_empty()).map(|group| format!(".{group}"));
        write!(f, "{} on {}", list(&self.verbs, ""), list(&self.resources, &group.unwrap_or_default()))?;
        if self.names.is_empty() { Ok(()) } else { write!(f, " named {}", list(&self.names, "")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(resource: &str, verb: &str) -> Value {
        json!({"apiGroups": ["apps"], "resources": [resource], "verbs": [verb]})
    }

    fn covers(held: (Value, Option<&str>), wanted: (Value, Option<&str>)) -> bool {
        let mut all = RightSet::default();
        all.add(Right::all_of(&json!([held.0]), held.1));
        Right::all_of(&json!([wanted.0]), wanted.1).iter().all(|right| all.has(right))
    }

    #[test]
    fn a_right_covers_only_what_is_narrower() {
        let named = json!({"apiGroups": ["apps"], "resources": ["a"], "resourceNames": ["one"], "verbs": ["get"]});
        let url = |url| json!({"nonResourceURLs": [url], "verbs": ["get"]});
        for (wide, narrow) in [
            ((on("a", "*"), None), (on("a", "get"), None)),
            ((on("*", "get"), None), (on("a/scale", "get"), None)),
            ((on("*/scale", "get"), None), (on("a/scale", "get"), None)),
            ((on("a", "get"), None), (on("a", "get"), Some("ops"))),
            ((on("a", "get"), None), (named, None)),
            ((url("/metrics*"), None), (url("/metrics/slis"), None)),
        ] {
            assert!(covers(wide.clone(), narrow.clone()) && !covers(narrow.clone(), wide), "{narrow:?}");
        }
        assert!(!covers((on("a", "get"), None), (on("a/scale", "get"), None)));
        assert!(!covers((on("*", "*"), None), (url("/metrics"), None)));
    }

    #[test]
    fn rules_say_nothing_twice() {
        let cluster = Right::all_of(&json!([on("a", "*"), on("a", "get"), on("b", "get"), on("c", "get")]), None);
        let local = Right::all_of(&json!([on("b", "get"), on("b", "list")]), Some("ops"));
        let rules = rules(cluster.into_iter().chain(local).collect());
        assert_eq!(
            Vec::from_iter(rules.iter().map(Rule::to_string)),
            ["* on a.apps", "get on b.apps, c.apps", "list on b.apps"]
        );
    }
}
