//! A Subscription, with the OperatorGroup of its namespace, becomes an Extension.

use ferry_olm::range::parse_version;

use super::catalogs::Known;
use super::object::{Kind, Object};
use crate::api::{ExtensionSpec, UpdatePolicy};

const APPROVAL: &str = "/spec/installPlanApproval";

/// What an OperatorGroup says of the operators in its namespace.
pub struct Group {
    namespace: Option<String>,
    title: String,
    is_sound: bool,
    /// Empty for all.
    watched: Vec<String>,
    service_account: Option<String>,
}

/// What a Subscription's meaning depends on.
pub struct Surroundings<'a> {
    pub catalogs: &'a [Known],
    pub groups: &'a [Group],
    pub csvs: &'a [Object],
    /// The Subscriptions with manual approval.
    pub manual: &'a [Object],
}

pub fn is_manual(subscription: &Object) -> bool {
    subscription.peek(APPROVAL).as_str().is_some_and(|approval| approval.trim().eq_ignore_ascii_case("Manual"))
}

impl Group {
    pub fn of(group: &mut Object) -> Self {
        let mut watched = group.texts("/spec/targetNamespaces");
        let selector = group.take("/spec/selector");
        let selects = |part: &serde_json::Value| !["null", "{}", "[]"].contains(&&*part.to_string());
        if selector.as_object().map_or(!selector.is_null(), |parts| parts.values().any(selects)) {
            if !watched.is_empty() {
                group.note("`spec.selector` is not mapped: OLM too ignores it beside `targetNamespaces`");
            } else {
                // An empty list would mean all namespaces, which is more than the selector grants.
                let is_all = group.peek("/status/namespaces/0") == "";
                watched = group.texts("/status/namespaces");
                if watched.is_empty() && !is_all {
                    group.fault("no namespace is known to match `spec.selector`; list them under `targetNamespaces`");
                }
                group.note("`spec.selector` becomes the namespaces that it selects now; later labels change nothing");
            }
        }
        watched.iter().for_each(|namespace| group.check_name(namespace, false));
        group.accept("/spec/staticProvidedAPIs", false);
        group.accept("/spec/upgradeStrategy", "Default");
        group.accept("/spec/upgradeStrategy/name", "Default");
        let service_account = group.text("/spec/serviceAccountName");
        Self {
            namespace: group.namespace.clone(),
            title: group.title(),
            is_sound: group.is_sound(),
            watched,
            service_account,
        }
    }
}

pub fn convert(subscription: &mut Object, around: &Surroundings) -> ExtensionSpec {
    let Some(namespace) = subscription.namespace.clone() else {
        subscription.fault("it has no `metadata.namespace`; give one with --namespace");
        return ExtensionSpec::default();
    };
    let mut spec = ExtensionSpec {
        package: Some(subscription.require("/spec/name")),
        namespace,
        channels: Vec::from_iter(subscription.text("/spec/channel")),
        catalogs: vec![catalog(subscription, around.catalogs)],
        config: subscription.config("/spec/config"),
        ..ExtensionSpec::default()
    };
    match Vec::from_iter(around.groups.iter().filter(|group| group.namespace == subscription.namespace))[..] {
        [] => subscription.note(
            "the input has no OperatorGroup of its namespace, so it watches all namespaces, or its own if it must",
        ),
        [group] if group.is_sound => {
            (spec.watch_namespaces, spec.service_account) = (group.watched.clone(), group.service_account.clone());
        }
        [group] => subscription.fault(format!("{} is left out", group.title)),
        [first, second, ..] => {
            subscription.fault(format!("{} and {} both apply, and OLM allows one", first.title, second.title));
        }
    }
    updates(subscription, around, &mut spec);
    spec
}

fn catalog(subscription: &mut Object, catalogs: &[Known]) -> String {
    let (name, namespace) = (subscription.require("/spec/source"), subscription.text("/spec/sourceNamespace"));
    let named = || catalogs.iter().filter(|known| known.kind == Kind::CatalogSource && known.name == name);
    let namespace = namespace.or(subscription.namespace.clone());
    let known = named().find(|known| known.namespace == namespace).or(named().find(|known| known.namespace.is_none()));
    known.and_then(|known| known.converted.clone()).unwrap_or_else(|| {
        let place = namespace.unwrap_or_default();
        subscription.note(format!("CatalogSource {place}/{name} is not converted here; it needs a Catalog `{name}`"));
        name.clone()
    })
}

fn updates(subscription: &mut Object, around: &Surroundings, spec: &mut ExtensionSpec) {
    let is_manual = subscription.one_of(APPROVAL, &["Automatic", "Manual"]) == Some("Manual");
    let neighbour = around.manual.iter().find(|other| other.namespace == subscription.namespace);
    let (installed, starting) = (subscription.text("/status/installedCSV"), subscription.text("/spec/startingCSV"));
    if starting.is_some() && installed.is_some() {
        subscription.note("`spec.startingCSV` is not mapped: the first install is over");
    }
    let Some(neighbour) = neighbour else {
        if starting.is_some() && installed.is_none() {
            subscription
                .note("`spec.startingCSV` is not mapped: a first install takes the newest, unless you set `version`");
        }
        return;
    };
    if !is_manual {
        subscription.note(format!("its updates are Manual, as OLM makes them beside {}", neighbour.title()));
    }
    spec.updates.policy = UpdatePolicy::Manual;
    let Some(csv) = installed.or(starting) else { return };
    let known = around.csvs.iter().find(|it| it.name == csv).and_then(|it| it.peek("/spec/version").as_str());
    spec.updates.approved = known.or(version_in(&csv)).map(str::to_owned);
    if spec.updates.approved.is_none() {
        subscription.note(format!("the name `{csv}` holds no version; set `updates.approved` to its version"));
    }
}

/// By convention a bundle is called `PACKAGE.vVERSION`.
fn version_in(name: &str) -> Option<&str> {
    let ends = name.match_indices(['.', '-']).map(|(at, _)| name[at + 1..].trim_start_matches('v'));
    ends.into_iter().find(|end| parse_version(end).is_ok())
}
