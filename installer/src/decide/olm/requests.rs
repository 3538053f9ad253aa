//! The Subscriptions that an operator has created. Each becomes a dependency.

use ferry_olm::catalog::Bundle;
use ferry_olm::json::{list, text};
use ferry_report::some_of;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::subscription::{self, Progress};
use super::{Answer, Deed, Namespace, Seen, sources};
use crate::api::DESCRIBES_LABEL;
use crate::api::{
    Dependencies, Extension, ExtensionSpec, ObjectId, Problem, Reason, SUBSCRIPTION_ANNOTATION, Subscribed, conditions,
    label_of,
};
use crate::decide::dependencies;
use crate::decide::objects::operator_condition::name_of;
use crate::decide::snapshot::Snapshot;
use crate::decide::takeover::is_automatic;
use crate::decide::view::View;

/// Returns the Subscriptions that count as this operator's.
pub fn answer(view: &View, seen: &Seen, answer: &mut Answer) -> Vec<Subscribed> {
    let (record, mut own) = (view.state.record, Vec::new());
    for object in seen.subscriptions.iter().filter(|it| label_of(it, DESCRIBES_LABEL).is_none()) {
        let (id, package) = (ObjectId::of(object), text(&object["spec"]["name"]));
        let namespace = id.namespace.clone().unwrap_or_default();
        if record.newest().is_some_and(|it| it.package == package) {
            continue;
        }
        let is_near =
            namespace == view.state.spec.namespace || record.about.olm.packages.iter().any(|it| it == package);
        if subscription::is_olms(view.snapshot, seen, object) {
            if is_near && record.about.olm.subscribes {
                left_to_olm(object, answer);
            }
            continue;
        }
        let Some(place) = seen.namespaces.get(&namespace) else { continue };
        if author(view.snapshot, place, &namespace, package) != Some(view.name) {
            continue;
        }
        let is_trusted = is_trusted(view.snapshot, place, &namespace, package);
        if !is_trusted && !is_written(view.snapshot, package) {
            let why = match &place.open_binding {
                Some(binding) => format!("{binding} lets others write it too"),
                None => "it is outside the operator's namespace, and the operator's bundle does not name its package"
                    .to_owned(),
            };
            let message =
                format!("{why}, so ferry does not install {package} for it. Write an Extension for that package.");
            let problem = Problem::new(Reason::SubscriptionUnanswered, message).on(id);
            if is_near {
                answer.blockers.push(problem)
            } else {
                answer.notices.push(problem)
            }
            continue;
        }
        if let Err(problem) = provide(view, seen, place, object, answer) {
            // A stranger's Subscription must not make the operator unready.
            if is_trusted { &mut answer.blockers } else { &mut answer.notices }.push(problem.on(&id));
        }
        own.push(Subscribed { namespace, name: id.name, package: package.to_owned() });
    }
    own
}

/// Whether a Subscription can be taken for an operator's word.
///
/// Whoever administers a namespace can write one there and then remove their own right to. So outside an operator's own
/// namespace, its bundle has to name the package too.
pub fn is_trusted(snapshot: &Snapshot, place: &Namespace, namespace: &str, package: &str) -> bool {
    let mut authors =
        place.authors.iter().filter_map(|name| snapshot.extensions.get(name).zip(snapshot.records.get(name)));
    authors.any(|(extension, record)| {
        extension.spec.namespace == namespace
            || place.open_binding.is_none() && record.about.olm.packages.iter().any(|it| it == package)
    })
}

fn is_written(snapshot: &Snapshot, package: &str) -> bool {
    snapshot.extensions.values().any(|it| it.spec.package.as_deref() == Some(package) && !is_automatic(it))
}

fn left_to_olm(object: &Value, answer: &mut Answer) {
    let source = text(&object["spec"]["source"]);
    let problem = |message: String| Problem::new(Reason::LeftToOLM, message).on(ObjectId::of(object));
    match object["status"]["installedCSV"].as_str() {
        Some(csv) => answer.notices.push(problem(format!("OLM has answered it, and runs {csv}."))),
        None => answer.blockers.push(problem(format!(
            "OLM runs in this cluster, so ferry leaves it to OLM, which has not installed it from the CatalogSource `{source}` yet."
        ))),
    }
}

/// The likeliest of those that may have created a Subscription.
fn author<'a>(snapshot: &Snapshot, place: &'a Namespace, namespace: &str, package: &str) -> Option<&'a str> {
    let likelihood = |name: &&String| {
        let (extension, record) = (snapshot.extensions.get(*name)?, snapshot.records.get(*name)?);
        let has_it = record.subscriptions.iter().any(|it| it.namespace == namespace && it.package == package);
        let names_it = record.about.olm.packages.iter().any(|it| it == package);
        let is_itself = record.newest().is_some_and(|it| it.package == package);
        Some((
            !is_itself,
            has_it,
            names_it,
            extension.spec.namespace == namespace,
            record.about.olm.subscribes,
            !is_automatic(extension),
        ))
    };
    place.authors.iter().max_by_key(likelihood).map(String::as_str)
}

/// Whether each operator that may have written a Subscription has the rights that `spec` gives.
pub fn is_within_rights(snapshot: &Snapshot, place: &Namespace, spec: &ExtensionSpec) -> bool {
    let mut accounts =
        place.authors.iter().filter_map(|name| snapshot.extensions.get(name)).map(|it| dependencies::account(&it.spec));
    accounts.all(|account| account.is_none() || account == dependencies::account(spec))
}

/// Succeeds once the package runs.
fn provide(view: &View, seen: &Seen, place: &Namespace, object: &Value, answer: &mut Answer) -> Result<(), Problem> {
    let (snapshot, own, package) = (view.snapshot, view.state.spec, text(&object["spec"]["name"]));
    let namespace = text(&object["metadata"]["namespace"]);
    if let Some((name, provider)) =
        snapshot.extensions.iter().find(|(_, it)| it.spec.package.as_deref() == Some(package))
    {
        return progress(name, provider, namespace);
    }
    if own.dependencies == Dependencies::Require || view.is_deleted() {
        return Err(Problem::new(Reason::DependencyPending, format!("it waits for an Extension for {package}.")));
    }
    let (catalog, first) = first_version(view, object)?;
    let mut spec = ExtensionSpec {
        namespace: namespace.to_owned(),
        version: Some(first.version.to_string()),
        watch_namespaces: watched(own, place, namespace)?,
        ..dependencies::inherited(package, view.name, own)
    };
    let named = sources::name(catalog);
    if [named.as_str(), catalog].contains(&text(&object["spec"]["source"])) {
        spec.catalogs = vec![catalog.to_owned()];
    }
    subscription::follow(object, &mut spec)?;
    if !is_within_rights(snapshot, place, &spec) {
        let message = format!(
            "{package} gets no rights that {} lacks, and an account works only in its own namespace. Write an Extension \
             for {package}, with the serviceAccount that it is to have.",
            some_of(&place.authors, 5)
        );
        return Err(Problem::new(Reason::DependencyNeedsAccount, message));
    }
    if subscription::is_manual(object) && !subscription::is_approved(place, object, &first.name) {
        let progress = Progress { installed: None, next: Some(&first.name), needs_approval: true, is_written: false };
        subscription::report(object, &progress, (seen, place), snapshot.now, answer);
        let plan = subscription::plan_id(object, &first.name);
        return Err(Problem::new(Reason::ApprovalNeeded, format!("{first} is installed once {plan} is approved.")));
    }
    let mut extension = dependencies::named(snapshot, package, spec);
    extension.annotations_mut().insert(SUBSCRIPTION_ANNOTATION.to_owned(), ObjectId::of(object).name);
    answer.deeds.push(Deed::CreateDependency(extension.into()));
    Err(Problem::new(Reason::DependencyPending, format!("{first} is being installed for it.")))
}

fn progress(name: &str, provider: &Extension, namespace: &str) -> Result<(), Problem> {
    if provider.spec.namespace != namespace {
        let message = format!(
            "Extension {name} has its package in the namespace {}, where the operator does not look. Move one of the two.",
            provider.spec.namespace
        );
        return Err(Problem::new(Reason::SubscriptionUnanswered, message));
    }
    let condition = |kind| provider.status.as_ref().and_then(|status| conditions::find(&status.conditions, kind));
    match (condition("Healthy"), condition("Ready"), condition("Progressing")) {
        (Some(healthy), ..) if healthy.status == "True" => Ok(()),
        (_, Some(ready), Some(progressing)) if progressing.status == "False" => Err(Problem::new(
            Reason::SubscriptionUnanswered,
            format!("Extension {name} is not ready: {}", ready.message),
        )),
        _ => Err(Problem::new(Reason::DependencyPending, format!("it waits for Extension {name}."))),
    }
}

/// Its `startingCSV`, or else the head of its channel, with the Catalog that has that.
fn first_version<'a>(view: &View<'a>, object: &Value) -> Result<(&'a str, &'a Bundle), Problem> {
    let [name, channel, starting] = ["name", "channel", "startingCSV"].map(|key| text(&object["spec"][key]));
    let catalogs = sources::of(object, &view.snapshot.catalogs, &view.state.spec.catalogs);
    let found = catalogs.into_iter().find_map(|(catalog, known)| {
        let package = known.content.as_ref()?.catalog.packages.get(name)?;
        let channel = package.channels.get(if channel.is_empty() { &*package.default_channel } else { channel })?;
        let bundle = match starting {
            "" => package.head(channel),
            _ => package.bundles_in(channel).into_iter().find(|it| name_of(&it.name) == name_of(starting)),
        };
        Some((catalog.as_str(), &**bundle?))
    });
    found.ok_or_else(|| {
        let what = if starting.is_empty() { name } else { starting };
        let place = if channel.is_empty() { String::new() } else { format!(" in the channel `{channel}`") };
        Problem::new(
            Reason::SubscriptionUnanswered,
            format!("no Catalog has `{what}`{place}. Add the package `{name}` to the mirror's config."),
        )
    })
}

/// As under OLM, the namespace's OperatorGroup decides. With none, its creator's choice holds for its own namespace.
fn watched(own: &ExtensionSpec, place: &Namespace, namespace: &str) -> Result<Vec<String>, Problem> {
    let Some(group) = &place.operator_group else {
        return Ok(if own.namespace == namespace { own.watch_namespaces.clone() } else { Vec::new() });
    };
    let targets = Vec::from_iter(list(&group["spec"]["targetNamespaces"]).iter().map(|it| text(it).to_owned()));
    let is_set = |key: &str| ![json!(null), json!({}), json!("")].contains(&group["spec"][key]);
    match ["selector", "serviceAccountName"]
        .into_iter()
        .find(|key| is_set(key) && (*key != "selector" || targets.is_empty()))
    {
        Some(key) => {
            let message = format!(
                "ferry does not follow the `{key}` of {}. Write an Extension for the package.",
                ObjectId::of(group)
            );
            Err(Problem::new(Reason::SubscriptionUnanswered, message))
        }
        None => Ok(targets),
    }
}
