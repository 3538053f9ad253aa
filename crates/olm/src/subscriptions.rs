//! What an operator expects of OLM, and the packages that it may subscribe to.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use crate::bundle::{Bundle, scalar_text};
use crate::catalog::{self, Package};
use crate::json::{entries, list, text, texts};
use crate::yaml;

pub const GROUP: &str = "operators.coreos.com";
pub const PACKAGES_GROUP: &str = "packages.operators.coreos.com";

const EXAMPLES: [&str; 2] = ["alm-examples", "operatorframework.io/initialization-resource"];
/// The longest name that Kubernetes allows.
const MAX_NAME: usize = 253;
/// Of the settings in one mapping or container. Published bundles have a few hundred.
const MAX_SETTINGS: usize = 2000;

/// Subscriptions that only an operator's code names: its package and minor version, then the package and channel that
/// it subscribes to. The first row that fits counts, and `*` is the operator's own minor version.
const KNOWN: [[&str; 4]; 10] = [
    ["advanced-cluster-management", "2.9", "multicluster-engine", "stable-2.4"],
    ["advanced-cluster-management", "2.10", "multicluster-engine", "stable-2.5"],
    ["advanced-cluster-management", "2.11", "multicluster-engine", "stable-2.6"],
    ["advanced-cluster-management", "2.12", "multicluster-engine", "stable-2.7"],
    ["advanced-cluster-management", "2.13", "multicluster-engine", "stable-2.8"],
    ["advanced-cluster-management", "2.14", "multicluster-engine", "stable-2.9"],
    ["advanced-cluster-management", "2.15", "multicluster-engine", "stable-2.10"],
    ["advanced-cluster-management", "2.16", "multicluster-engine", "stable-2.11"],
    ["advanced-cluster-management", "*", "multicluster-engine", "stable-*"],
    ["stolostron", "*", "stolostron-engine", ""],
];

/// Whether a bundle's RBAC allows one of `verbs` on a resource of OLM.
pub fn allows(bundle: &Bundle, (group, resource): (&str, &str), verbs: &[&str]) -> bool {
    bundle.rules().any(|rule| rule_allows(rule, group, &[resource], verbs))
}

/// The same, by a rule that is written for OLM's group. One for all groups says nothing of what the operator does.
pub fn asks_for(bundle: &Bundle, (group, resource): (&str, &str), verbs: &[&str]) -> bool {
    let is_for_group = |rule: &&Value| texts(&rule["apiGroups"]).any(|it| it == group);
    bundle.rules().filter(is_for_group).any(|rule| rule_allows(rule, group, &[resource], verbs))
}

pub(crate) fn rule_allows(rule: &Value, group: &str, resources: &[&str], verbs: &[&str]) -> bool {
    let has = |key: &str, wanted: &[&str]| texts(&rule[key]).any(|it| it == "*" || wanted.contains(&it));
    has("verbs", verbs) && has("apiGroups", &[group]) && has("resources", resources)
}

pub fn subscribes(bundle: &Bundle) -> bool {
    asks_for(bundle, (GROUP, "subscriptions"), &["create"])
}

/// A setting that may be the name of a package. Only a catalog can tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub package: String,
    /// Whether the setting is called a package.
    pub is_certain: bool,
    /// The channels among the settings beside it.
    pub channels: BTreeSet<String>,
    /// The bundles' names and the versions among them.
    pub bundles: BTreeSet<String>,
}

impl Mention {
    /// The bundles of `package` that it names, each with its channel. With none named, the heads.
    pub fn find_in<'a>(&self, package: &'a Package) -> Vec<(&'a str, &'a Arc<catalog::Bundle>)> {
        let named = Vec::from_iter(package.channels_by_preference().filter(|it| self.channels.contains(&it.name)));
        let in_channel = |name: &String| {
            let mut channels = named.iter().copied().chain(package.channels_by_preference());
            channels.find_map(|channel| {
                Some((&*channel.name, package.bundles_in(channel).into_iter().rfind(|it| it.is_called(name))?))
            })
        };
        let mut found = Vec::from_iter(self.bundles.iter().filter_map(in_channel));
        let default = package.channels_by_preference().next().filter(|_| named.is_empty() && found.is_empty());
        if found.is_empty() {
            let heads = named.into_iter().chain(default);
            found.extend(heads.filter_map(|channel| Some((&*channel.name, package.head(channel)?))));
        }
        found
    }

    /// What it names of `package`, and that lacks.
    pub fn lacking_in(&self, package: &Package) -> Option<String> {
        let has_bundle = |name: &String| package.bundles.values().any(|bundle| bundle.is_called(name));
        let channel =
            self.channels.first().filter(|_| !self.channels.iter().any(|it| package.channels.contains_key(it)));
        let bundle = self.bundles.first().filter(|_| !self.bundles.iter().any(has_bundle));
        channel
            .map(|it| format!("the channel {it} of {}", self.package))
            .or(bundle.map(|it| format!("{it} of {}", self.package)))
    }
}

/// What a bundle that [`subscribes`] names in its ConfigMaps, variables and examples, and what its code is known to.
pub fn mentions(bundle: &Bundle) -> Vec<Mention> {
    let Some(csv) = &bundle.csv else { return Vec::new() };
    let mut found = BTreeSet::from_iter(known(&bundle.package, csv.version()));
    if subscribes(bundle) {
        let config_maps = bundle.objects.iter().map(|it| &it.value).filter(|it| it["kind"] == "ConfigMap");
        let mut pending = Vec::from_iter(config_maps.map(|it| it["data"].clone()));
        pending.extend(EXAMPLES.iter().filter_map(|key| serde_json::from_str(csv.annotation(key)?).ok()));
        let containers = csv.deployments().iter().flat_map(|it| list(&it["spec"]["template"]["spec"]["containers"]));
        let variables = |container: &Value| {
            Value::from_iter(list(&container["env"]).iter().map(|it| (text(&it["name"]), it["value"].clone())))
        };
        pending.extend(containers.map(variables));
        while let Some(value) = pending.pop() {
            found.extend(in_settings(&settings(value, &mut pending)));
        }
    }
    found.into_iter().filter(|mention| mention.package != bundle.package).collect()
}

fn known(package: &str, version: &str) -> Option<Mention> {
    let minor = Vec::from_iter(version.split('.').take(2)).join(".");
    let [.., asked, channel] = KNOWN.iter().find(|[own, fits, ..]| *own == package && ["*", &minor].contains(fits))?;
    let channels = BTreeSet::from_iter(Some(channel.replace('*', &minor)).filter(|it| !it.is_empty()));
    Some(Mention { package: (*asked).to_owned(), is_certain: true, channels, ..Mention::default() })
}

/// The words that a mapping holds itself, each with its key in lower case. What is nested in it goes to `pending`.
fn settings(value: Value, pending: &mut Vec<Value>) -> Vec<(String, String)> {
    let mut found = Vec::new();
    pending.extend_from_slice(list(&value));
    for (key, value) in entries(&value).filter(|(key, _)| !["metadata", "apiVersion", "kind"].contains(&key.as_str())) {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            if item.is_object() || item.is_array() {
                pending.push(item.clone());
                continue;
            }
            let written = scalar_text(item);
            // A file in a ConfigMap, or JSON in a variable.
            let documents = yaml::documents(&written).keeping_spelling().map_while(|it| Some(it.ok()?.value));
            let nested = Vec::from_iter(documents.filter(|it| it.is_object() || it.is_array()));
            if nested.is_empty() {
                // Only a list of packages is split at spaces, since prose has packages' names too.
                let is_list = ["package", "operators"].iter().any(|it| key.to_lowercase().contains(it));
                let words = written
                    .split(|it| ",;\n".contains(it) || it == ' ' && is_list)
                    .map(str::trim)
                    .filter(|word| !word.is_empty() && word.len() <= MAX_NAME);
                found.extend(
                    words
                        .map(|word| word.split_once('=').unwrap_or((key, word)))
                        .map(|(key, word)| (key.to_lowercase(), word.to_owned())),
                );
            }
            pending.extend(nested.into_iter().map(|it| if it.is_array() { Value::from_iter([(key, it)]) } else { it }));
        }
    }
    found.truncate(MAX_SETTINGS);
    found
}

fn in_settings(settings: &[(String, String)]) -> Vec<Mention> {
    let is_name = |word: &str| {
        word.starts_with(|it: char| it.is_ascii_alphabetic())
            && word.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.+".contains(&it))
    };
    let is_something_else = |key: &str| ["namespace", "image", "channel", "account"].iter().any(|it| key.contains(it));
    let mention = |(key, word): &(String, String)| {
        // By custom a bundle is called PACKAGE.vVERSION.
        let package = word.split_once(".v").map_or(&**word, |(package, _)| package);
        // HELPER_VERSION goes with HELPER_PACKAGE, and `version` with each key of its mapping.
        let beside = |what: &'static str| {
            let goes_with = move |other: &str| other.strip_suffix(what).is_some_and(|stem| key.starts_with(stem));
            settings.iter().filter(move |(other, _)| goes_with(other)).map(|(_, word)| word.clone())
        };
        let is_bundle = |word: &&String| word.strip_prefix(package).is_some_and(|rest| rest.starts_with(".v"));
        let bundles = settings.iter().map(|(_, word)| word).filter(is_bundle).cloned();
        Mention {
            package: package.to_owned(),
            is_certain: package == word
                && ["pkg", "package", "packagename", "package_name"].iter().any(|it| key.ends_with(it)),
            channels: beside("channel").chain(beside("channels")).collect(),
            bundles: bundles.chain(beside("version")).chain(beside("csv")).collect(),
        }
    };
    let mut found =
        Vec::from_iter(settings.iter().filter(|(key, word)| is_name(word) && !is_something_else(key)).map(mention));
    // A package that is named twice is meant as the surest setting has it.
    found.sort_by_key(|it| (it.package.clone(), !it.is_certain, it.channels.is_empty()));
    found.dedup_by(|later, first| later.package == first.package);
    found
}
