//! What an operator may do to a cluster, in a form in which two versions can be compared.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use crate::bundle::Bundle;
use crate::json::{self, entries, list, text, texts};
use crate::render::{self, Options, kinds};
use crate::rights::{self, RBAC, Right, RightSet};

/// Published bundles have up to about 10,000, counting each verb on each resource.
const MAX_RIGHTS: usize = 200_000;
/// Each right is compared with each of these.
const MAX_WILDCARDS: usize = 2_000;

const AGGREGATE_TO: &str = "rbac.authorization.k8s.io/aggregate-to-";

/// Why a power needs a closer look, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Danger {
    /// It could not be worked out.
    Unknown,
    Secrets,
    Escalate,
    Bind,
    Impersonate,
    Wildcard,
    /// It can act inside others' pods, or as their accounts.
    Takeover,
    /// It can change who may do what, or what the API server admits.
    Policy,
    Privileged,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// An RBAC rule for the operator's own accounts.
    Right,
    /// A role of the cluster's, whose rules the bundle does not show.
    Role,
    /// A binding for someone else.
    Grant,
    Webhook,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Power {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub danger: Option<Danger>,
    pub kind: Kind,
    pub text: String,
    /// For a right: its rule, and the namespace that it holds in unless that is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl Power {
    /// The dangerous come first, and of those the ones for the whole cluster.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.danger.is_none(), self.danger, self.kind, self.namespace.is_some(), self.text.clone())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Powers {
    /// Of all of its accounts together, since its pods can use each other's.
    pub rights: BTreeSet<Right>,
    others: BTreeSet<(Kind, String, Option<Danger>)>,
    /// The namespace that it was rendered for, if that is only a stand-in.
    stand_in: Option<String>,
}

impl Powers {
    /// As an install with no settings has them.
    pub fn of_bundle(bundle: &Bundle) -> Self {
        let options = Options::trial(bundle);
        match render::render(bundle, &options) {
            Ok(rendered) => {
                Self { stand_in: Some(options.namespace.clone()), ..Self::of(&rendered.objects, &options.namespace) }
            }
            Err(_) => Self::unknown("the bundle does not render, so what it asks for is not known"),
        }
    }

    pub fn unknown(why: &str) -> Self {
        Self { others: [(Kind::Role, why.to_owned(), Some(Danger::Unknown))].into(), ..Self::default() }
    }

    fn too_many() -> Self {
        Self::unknown(&format!(
            "its RBAC has more than {MAX_RIGHTS} rights or {MAX_WILDCARDS} wildcards, so they are not listed"
        ))
    }

    pub fn is_unknown(&self) -> bool {
        self.others.iter().any(|(.., danger)| *danger == Some(Danger::Unknown))
    }

    /// Of rendered objects, for an operator in `namespace`.
    pub fn of(objects: &[Value], namespace: &str) -> Self {
        let mut powers = Self::default();
        let of_rbac = objects.iter().filter(|object| json::group(object) == RBAC);
        let (roles, bindings): (Vec<_>, Vec<_>) = of_rbac.partition(|object| json::kind(object).ends_with("Role"));
        let by_name: HashMap<_, _> =
            roles.iter().map(|it| ((json::kind(it), place_of(it), json::name(it)), *it)).collect();
        let (mut room, mut wildcards) = (MAX_RIGHTS, 0);
        for binding in bindings {
            let (kind, name, place) =
                (text(&binding["roleRef"]["kind"]), text(&binding["roleRef"]["name"]), place_of(binding));
            let role = by_name.get(&(kind, place.filter(|_| kind == "Role"), name));
            let rules = role.map(|role| rules_of(role, &roles)).or_else(|| built_in(name));
            let Some(left) = room
                .checked_sub(rules.as_ref().map_or(0, size).saturating_mul(list(&binding["subjects"]).len().max(1)))
            else {
                return Self::too_many();
            };
            room = left;
            let is_open = rules.is_none() || role.is_some_and(|role| role["aggregationRule"].is_object());
            let granted = Right::all_of(&rules.unwrap_or_default(), place).into_iter();
            // A RoleBinding gives no URL.
            let granted = BTreeSet::from_iter(granted.filter(|right| place.is_none() || right.group.is_some()));
            wildcards += granted.iter().filter(|right| right.resource.contains('*')).count();
            if wildcards > MAX_WILDCARDS {
                return Self::too_many();
            }
            let scope = if place.is_none() { "cluster-wide" } else { "in a namespace" };
            for subject in list(&binding["subjects"]) {
                let (is_own, is_only_own) = includes_operator(subject, place, namespace);
                if is_own {
                    powers.rights.extend(granted.iter().cloned());
                }
                if is_only_own && !is_open {
                    continue;
                }
                let danger = granted
                    .iter()
                    .filter_map(danger)
                    .min()
                    .or(["admin", "edit"].contains(&name).then_some(Danger::Secrets));
                let who = [text(&subject["kind"]), text(&subject["namespace"]), text(&subject["name"])];
                let who = Vec::from_iter(who.into_iter().filter(|part| !part.is_empty())).join(" ");
                if is_open {
                    let (kind, whose) =
                        if is_only_own { (Kind::Role, String::new()) } else { (Kind::Grant, format!(", for {who}")) };
                    powers.others.insert((
                        kind,
                        format!("all that the cluster puts into the role {name}, {scope}{whose}"),
                        danger,
                    ));
                }
                if !is_only_own {
                    let grant = |(danger, rule)| (Kind::Grant, format!("{rule}, {scope}, for {who}"), danger);
                    powers.others.extend(graded(granted.clone()).into_iter().map(grant));
                }
            }
        }
        let own_groups = BTreeSet::from_iter(
            objects
                .iter()
                .filter(|it| [crate::bundle::CRD, "APIService"].contains(&json::kind(it)))
                .map(|it| text(&it["spec"]["group"])),
        );
        for role in roles.iter().filter(|role| json::kind(role) == "ClusterRole") {
            let labels = entries(&role["metadata"]["labels"]).filter(|(_, value)| *value == "true");
            for holders in labels.filter_map(|(key, _)| key.strip_prefix(AGGREGATE_TO)) {
                let Some(left) = room.checked_sub(size(&role["rules"])) else { return Self::too_many() };
                room = left;
                // Every operator opens its own kinds to the cluster's roles.
                let is_own = |right: &Right| {
                    right.group.as_deref().is_some_and(|group| own_groups.contains(group))
                        || right.resource == "customresourcedefinitions" && right.name.is_some() && right.verb == "get"
                };
                let granted = Right::all_of(&role["rules"], None).into_iter().filter(|right| !is_own(right));
                let grant =
                    |(danger, rule)| (Kind::Grant, format!("{rule}, for all who have the role {holders}"), danger);
                powers.others.extend(graded(granted.collect()).into_iter().map(grant));
            }
        }
        for object in objects {
            powers
                .others
                .extend(webhooks(object, &own_groups).into_iter().map(|(text, danger)| (Kind::Webhook, text, danger)));
            powers.others.extend(pod_access(object).into_iter().map(|(text, danger)| (Kind::Pod, text, Some(danger))));
        }
        powers
    }

    /// Adds those of `other`.
    pub fn absorb(&mut self, other: Self) {
        self.rights.extend(other.rights);
        self.others.extend(other.others);
        self.stand_in = self.stand_in.take().or(other.stand_in);
    }

    /// What it may do and `other` may not, in the order of [`Power::rank`].
    pub fn beyond(&self, other: &Self) -> Vec<Power> {
        let mut held = RightSet::default();
        held.add(other.rights.iter().cloned());
        let right = |(danger, rule): (_, rights::Rule)| {
            let scope = match &rule.namespace {
                None => "cluster-wide".to_owned(),
                own if *own == self.stand_in => "in its own namespace".to_owned(),
                Some(namespace) => format!("in the namespace {namespace}"),
            };
            Power {
                danger,
                kind: Kind::Right,
                text: format!("{rule}, {scope}"),
                rule: Some(rule.to_json()),
                namespace: rule.namespace,
            }
        };
        let rights =
            graded(self.rights.iter().filter(|right| !held.has(right)).cloned().collect()).into_iter().map(right);
        // What is unknown stays so.
        let others = self.others.iter().filter(|it| !other.others.contains(it) || it.2 == Some(Danger::Unknown));
        let others = others.map(|(kind, text, danger)| Power {
            danger: *danger,
            kind: *kind,
            text: text.clone(),
            rule: None,
            namespace: None,
        });
        let mut all = Vec::from_iter(rights.chain(others));
        all.sort_by_cached_key(Power::rank);
        all
    }
}

fn place_of(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str()
}

/// Whether a subject is or includes the operator's accounts, and whether it includes nobody else.
fn includes_operator(subject: &Value, binding_in: Option<&str>, namespace: &str) -> (bool, bool) {
    let name = text(&subject["name"]);
    let is_only_own = match text(&subject["kind"]) {
        "ServiceAccount" => subject["namespace"].as_str().or(binding_in) == Some(namespace),
        "User" => name.starts_with(&format!("system:serviceaccount:{namespace}:")),
        _ => name == format!("system:serviceaccounts:{namespace}"),
    };
    (
        is_only_own || subject["kind"] == "Group" && ["system:authenticated", "system:serviceaccounts"].contains(&name),
        is_only_own,
    )
}

/// An aggregated role has the rules of those that it selects, of which only the bundle's own are known.
fn rules_of(role: &Value, roles: &[&Value]) -> Value {
    if !role["aggregationRule"].is_object() {
        return role["rules"].clone();
    }
    let selects = |selector: &Value, other: &Value| {
        let labels = &other["metadata"]["labels"];
        let passes = |test: &Value| {
            let value = &labels[text(&test["key"])];
            match text(&test["operator"]) {
                "In" => list(&test["values"]).contains(value),
                "NotIn" => !list(&test["values"]).contains(value),
                operator => (operator == "Exists") != value.is_null(),
            }
        };
        entries(&selector["matchLabels"]).all(|(key, value)| labels[key] == *value)
            && list(&selector["matchExpressions"]).iter().all(passes)
    };
    let is_selected = |other: &&&Value| {
        other["kind"] == "ClusterRole"
            && list(&role["aggregationRule"]["clusterRoleSelectors"]).iter().any(|it| selects(it, other))
    };
    roles.iter().filter(is_selected).flat_map(|other| list(&other["rules"])).cloned().collect()
}

/// The roles of Kubernetes whose rules are the same in every cluster.
fn built_in(name: &str) -> Option<Value> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    Some(match name {
        "cluster-admin" => json!([rule("*", "*", &["*"]), {"nonResourceURLs": ["*"], "verbs": ["*"]}]),
        "system:auth-delegator" => json!([
            rule("authentication.k8s.io", "tokenreviews", &["create"]),
            rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        ]),
        "extension-apiserver-authentication-reader" => {
            let mut rule = rule("", "configmaps", &["get", "list", "watch"]);
            rule["resourceNames"] = json!(["extension-apiserver-authentication"]);
            json!([rule])
        }
        _ => return None,
    })
}

/// How many rights `rules` spell out, at most.
fn size(rules: &Value) -> usize {
    let keys = ["apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs"];
    let product =
        |rule: &Value| keys.iter().fold(1, |all: usize, key| all.saturating_mul(list(&rule[key]).len().max(1)));
    list(rules).iter().map(product).fold(0, usize::saturating_add)
}

/// A few rules for `rights`, none of which mixes two dangers.
fn graded(rights: BTreeSet<Right>) -> Vec<(Option<Danger>, rights::Rule)> {
    let mut by_danger = BTreeMap::<_, BTreeSet<_>>::new();
    rights::widest(&rights).for_each(|right| _ = by_danger.entry(danger(right)).or_default().insert(right.clone()));
    by_danger
        .into_iter()
        .flat_map(|(danger, rights)| rights::rules(rights).into_iter().map(move |rule| (danger, rule)))
        .collect()
}

fn danger(right: &Right) -> Option<Danger> {
    const READ: &[&str] = &["get", "list", "watch"];
    const WRITE: &[&str] = &["create", "update", "patch"];
    const ROLES: &[&str] = &["roles", "clusterroles"];
    const ADMISSION: &[&str] = &[
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
        "mutatingadmissionpolicies",
        "mutatingadmissionpolicybindings",
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ];
    let table: [(Danger, &str, &[&str], &[&str]); 11] = [
        (Danger::Secrets, "", &["secrets"], &[READ, WRITE].concat()),
        (Danger::Escalate, RBAC, ROLES, &["escalate"]),
        (Danger::Bind, RBAC, ROLES, &["bind"]),
        (Danger::Impersonate, "", &["users", "groups", "serviceaccounts"], &["impersonate"]),
        (Danger::Takeover, "", &["pods/exec", "pods/attach", "nodes/proxy"], &["get", "create"]),
        (Danger::Takeover, "", &["serviceaccounts/token", "pods/ephemeralcontainers"], WRITE),
        (Danger::Policy, RBAC, &["clusterroles", "clusterrolebindings"], WRITE),
        (Danger::Policy, "admissionregistration.k8s.io", ADMISSION, &[WRITE, &["delete", "deletecollection"]].concat()),
        (Danger::Host, "", &["persistentvolumes"], &["create"]),
        (Danger::Policy, "certificates.k8s.io", &["signers"], &["approve", "sign"]),
        (
            Danger::Privileged,
            "security.openshift.io",
            &["securitycontextconstraints"],
            &["use", "create", "update", "patch"],
        ),
    ];
    let fits = |held: &str, any: &[&str]| held == "*" || any.contains(&held);
    let is_meant = |(_, group, resources, verbs): &&(_, &str, &[&str], &[&str])| {
        right.group.as_deref().is_some_and(|it| fits(it, &[group]))
            && fits(&right.resource, resources)
            && fits(&right.verb, verbs)
    };
    let is_wild = right.verb == "*" || right.resource.contains('*') || right.group.as_deref() == Some("*");
    table.iter().filter(is_meant).map(|row| row.0).chain(is_wild.then_some(Danger::Wildcard)).min()
}

/// What of the API server's work an object sends to the operator. Its own kinds are its own affair.
fn webhooks(object: &Value, own_groups: &BTreeSet<&str>) -> Vec<(String, Option<Danger>)> {
    let does = match json::kind(object) {
        "MutatingWebhookConfiguration" => "changes",
        "ValidatingWebhookConfiguration" => "checks",
        "APIService" => return vec![(format!("it serves the API {}", json::name(object)), None)],
        crate::bundle::CRD if object["spec"]["conversion"]["strategy"] == "Webhook" => {
            return vec![(format!("a webhook converts {}", json::name(object)), None)];
        }
        _ => return Vec::new(),
    };
    let mut found = Vec::new();
    let rules =
        list(&object["webhooks"]).iter().flat_map(|hook| list(&hook["rules"]).iter().map(move |rule| (hook, rule)));
    for (hook, rule) in rules {
        let selects = |key: &&str| entries(&hook[*key]).any(|(_, part)| *part != json!({}) && *part != json!([]));
        let only = ["namespaceSelector", "objectSelector"].into_iter().filter(selects);
        let mut terms = String::from_iter(only.map(|key| format!(", with the {key} {}", hook[key])));
        terms.extend((hook["failurePolicy"] == "Ignore").then_some(", unless it is down"));
        let operations = Vec::from_iter(BTreeSet::from_iter(texts(&rule["operations"]))).join(", ").to_lowercase();
        let resources = Vec::from_iter(BTreeSet::from_iter(texts(&rule["resources"]))).join(", ");
        for group in texts(&rule["apiGroups"]) {
            let of = if group.is_empty() { String::new() } else { format!(" of {group}") };
            found.push((
                format!("a webhook {does} {resources}{of} on {operations}{terms}"),
                (!own_groups.contains(group)).then_some(Danger::Policy),
            ));
        }
    }
    found
}

/// What the pods of an object get of their node.
fn pod_access(object: &Value) -> Vec<(String, Danger)> {
    let template = kinds::pod_template(object).and_then(|at| object.pointer(at));
    let Some(pod) = template.or((object["kind"] == "Pod").then_some(object)).map(|it| &it["spec"]) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for (key, what) in [("hostNetwork", "network"), ("hostPID", "processes"), ("hostIPC", "IPC")] {
        found.extend((pod[key] == true).then(|| (format!("shares the node's {what}"), Danger::Host)));
    }
    let containers = || kinds::containers(pod);
    for volume in list(&pod["volumes"]) {
        let Some(path) = volume["hostPath"]["path"].as_str() else { continue };
        let mut mounts =
            containers().flat_map(|it| list(&it["volumeMounts"])).filter(|it| it["name"] == volume["name"]);
        let how = if mounts.any(|it| it["readOnly"] != true) { ", and can write to it" } else { "" };
        found.push((format!("mounts the node's {path}{how}"), Danger::Host));
    }
    for container in containers() {
        let (name, context) = (text(&container["name"]), &container["securityContext"]);
        found.extend((context["privileged"] == true).then(|| (format!("runs {name} privileged"), Danger::Privileged)));
        for (at, value) in [
            ("/runAsUser", json!(0)),
            ("/allowPrivilegeEscalation", json!(true)),
            ("/procMount", json!("Unmasked")),
            ("/seLinuxOptions/type", json!("spc_t")),
            ("/seccompProfile/type", json!("Unconfined")),
        ] {
            let is_set = context.pointer(at).or(pod["securityContext"].pointer(at)) == Some(&value);
            found.extend(is_set.then(|| (format!("runs {name} with {} {value}", &at[1..]), Danger::Privileged)));
        }
        // Kubernetes' restricted profile allows this one.
        let added = texts(&context["capabilities"]["add"]).filter(|it| *it != "NET_BIND_SERVICE");
        found.extend(added.map(|capability| (format!("gives {name} the capability {capability}"), Danger::Privileged)));
        let ports = list(&container["ports"]).iter().filter_map(|port| port["hostPort"].as_i64().filter(|it| *it > 0));
        found.extend(ports.map(|port| (format!("takes the node's port {port}"), Danger::Host)));
    }
    found.into_iter().map(|(what, danger)| (format!("{} {what}", json::label(object)), danger)).collect()
}

impl fmt::Display for Danger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// `[secrets] get on secrets, cluster-wide`.
impl fmt::Display for Power {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.danger.iter().try_for_each(|danger| write!(f, "[{danger}] "))?;
        f.write_str(&self.text)
    }
}
