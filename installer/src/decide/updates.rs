//! What an Extension's status says of the versions to come.

use std::collections::{BTreeMap, BTreeSet};

use ferry_olm::range::Version;

use super::catalogs::CatalogState;
use super::solution::Solution;
use super::spec::followed_channels;
use super::view::{View, catalog_problem};
use super::{approval, offer};
use crate::api::{Access, AvailableUpdate, NewestUpdate, ObjectId, Problem, Reason, Revision};

#[derive(Default)]
pub struct UpdateStatus {
    pub available: Vec<AvailableUpdate>,
    pub newest: Option<NewestUpdate>,
    /// What keeps updates away.
    pub warnings: Vec<Problem>,
    /// The catalog's deprecation messages. `None` if there is no catalog to ask.
    pub deprecations: Option<Vec<String>>,
    /// Whether the config of its catalog has given its operands.
    pub has_operands: bool,
}

impl UpdateStatus {
    pub fn of(view: &View, solution: &Solution) -> Self {
        Self {
            available: available_updates(view),
            newest: approval::newest_update(view, solution.carried.get(view.name)),
            warnings: warnings(view, solution),
            deprecations: deprecations(view),
            has_operands: view.package().is_some_and(|it| it.bundles.values().any(|bundle| bundle.has_operands)),
        }
    }
}

/// The head that the installed version has no way to, unless it has a way to another that it follows.
fn stranded(view: &View, installed: &Revision, channels: &[String]) -> Option<Problem> {
    let (package, own) = (view.package()?, installed.catalog_entry()?);
    let mut unreachable = None;
    for channel in channels.iter().filter_map(|name| package.channels.get(name)) {
        let Some(head) = package.head(channel).filter(|head| head.cmp_version(&own).is_gt()) else { continue };
        let graph = package.graph(channel);
        let reaches = graph.reaches(graph.position(&head.name)?);
        if package.upgrades(channel, &own).iter().any(|it| graph.position(&it.name).is_some_and(|at| reaches[at])) {
            return None;
        }
        unreachable = Some((&channel.name, &head.version));
    }
    let ((channel, head), version) = (unreachable?, &installed.version);
    let advice = "Mirror the versions between, or add UpgradeGraph to spec.force";
    let message = format!("no upgrade path leads from {version} to {head}, the head of channel {channel}. {advice}.");
    Some(Problem::new(Reason::NoUpgradePath, message))
}

/// Why it does not follow a Catalog that looks like its own one's successor.
fn left_behind(view: &View, installed: &Revision) -> Option<Problem> {
    let ((name, source), own) = (view.source()?, installed.catalog_entry()?);
    let has_update = |known: &CatalogState| {
        view.package_in(known)
            .is_some_and(|it| it.channels.values().any(|channel| !it.upgrades(channel, &own).is_empty()))
    };
    let hosts = |access: &Access| BTreeSet::from_iter(access.mirrors.iter().map(|it| it.host().to_owned()));
    let old = installed.catalog.as_ref()?;
    let (why, heir) = if view.home().is_none() && hosts(&installed.access) != hosts(&source.spec.access) {
        (format!("Catalog {old} is gone, so its images still come from that one's registry"), name)
    } else {
        let mut others = view.snapshot.catalogs.iter().filter(|_| !has_update(source));
        let (other, _) = others.find(|(_, known)| has_update(known))?;
        (format!("Catalog {other} has an update, but it stays with Catalog {name}"), other)
    };
    let advice = format!("If {heir} takes the place of {old}, add that to its spec.replaces");
    Some(Problem::new(Reason::CatalogNotFollowed, format!("{why}. {advice}.")))
}

/// The Extensions that it needs, and that someone has deleted.
fn leaving_providers(view: &View, solution: &Solution) -> Vec<Problem> {
    let is_deleted =
        |name: &&String| view.snapshot.extensions.get(*name).is_some_and(|it| it.metadata.deletion_timestamp.is_some());
    let message = "it was deleted, and runs only for as long as it is needed.";
    let used = solution.relations.uses.get(view.name).into_iter().flatten().filter(is_deleted);
    used.map(|name| Problem::new(Reason::DependencyDeleted, message).on(ObjectId::ferry("Extension", name))).collect()
}

/// What keeps updates away, or is about to go.
fn warnings(view: &View, solution: &Solution) -> Vec<Problem> {
    let Some(installed) = view.state.standing().filter(|_| view.state.spec.package.is_some()) else {
        return Vec::new();
    };
    let lost = |what: String| Some(Problem::new(Reason::NoUpdates, format!("{what}, so no updates come.")));
    let channels = followed_channels(view.state.spec, Some(installed));
    let source = match (view.source(), view.package()) {
        (Some(home), _) if home.1.problem.is_some() => Some(catalog_problem(home)),
        (Some((name, _)), None) => lost(format!("Catalog {name} no longer has the package")),
        (Some((name, _)), Some(package)) => channels
            .iter()
            .find(|channel| !package.channels.contains_key(*channel))
            .and_then(|channel| lost(format!("Catalog {name} has no channel {channel} to follow"))),
        (None, _) => lost("no Catalog has the package".to_owned()),
    };
    let against = [offer::held(view, solution), view.passed_over(), source];
    let missed = [stranded(view, installed, &channels), left_behind(view, installed), offer::awaited_rebuild(view)];
    against.into_iter().chain(missed).flatten().chain(leaving_providers(view, solution)).collect()
}

fn available_updates(view: &View) -> Vec<AvailableUpdate> {
    let installed = view.state.record.installed.as_ref().and_then(Revision::catalog_entry);
    let (Some(package), Some(installed)) = (view.package(), installed) else { return Vec::new() };
    let mut versions = BTreeMap::<&Version, Vec<String>>::new();
    for channel in package.channels.values() {
        for bundle in approval::steps_in(view, channel, &installed) {
            versions.entry(&bundle.version).or_default().push(channel.name.clone());
        }
    }
    versions
        .into_iter()
        .rev()
        .map(|(version, channels)| AvailableUpdate { version: version.to_string(), channels })
        .collect()
}

fn deprecations(view: &View) -> Option<Vec<String>> {
    let (notices, installed) = (&view.package()?.deprecations, view.state.record.installed.as_ref()?);
    let channels = followed_channels(view.state.spec, Some(installed));
    let of_channels = channels.iter().filter_map(|channel| notices.channels.get(channel));
    Some(notices.package.iter().chain(of_channels).chain(notices.bundles.get(&installed.bundle)).cloned().collect())
}
