//! The Catalog controller: keeps each catalog's last good content, as a model in memory and as blobs on disk.

mod status;
pub mod succession;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_oci::{Digest, Reference};
use ferry_olm::catalog::{CatalogImage, Keep, LoadError};
use ferry_registry::RemoteStore;
use ferry_report::Finding;
use ferry_trust::Policy;
use jiff::Timestamp;
use serde_json::json;

use crate::api::{self, Access, Catalog, CatalogSpec, Mirror, ObjectId, Problem};
use crate::cluster::Cluster;
use crate::controller::Context;
use crate::queue::Again;
use crate::settings::{Registries, Settings, registry_problem};
use crate::signatures::{self, NOT_TRUSTED, Subject};
use crate::{locked, mirrors};

const POLL_INTERVAL: Duration = Duration::from_secs(300);
/// How long a first load holds up the choice between catalogs. After that it counts as an outage.
const FIRST_LOAD: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Content {
    /// By digest.
    pub image: Reference,
    pub digest: Digest,
    pub catalog: Arc<ferry_olm::catalog::Catalog>,
    /// When it was first loaded.
    pub since: Timestamp,
    /// Why the blobs are not on disk. The model is enough to install.
    pub unspooled: Option<String>,
    accepted: Grounds,
    /// Whether the policy asked for its signature.
    is_signed: bool,
    /// The Catalog's `signaturePolicy` when it was accepted.
    policy_name: Option<String>,
}

/// All that the verdict on a catalog depends on, but for the signatures in the registry.
#[derive(Clone, PartialEq)]
struct Grounds {
    /// As the spec had it, with its tag. Its signatures are read from here.
    image: Reference,
    digest: Digest,
    policy: Option<Digest>,
    /// What the policy knows it by, which follows from the mirrors.
    names: Vec<Reference>,
}

/// A Catalog that exists.
#[derive(Clone, Default)]
pub struct Known {
    pub uid: String,
    pub created: Option<Timestamp>,
    pub spec: CatalogSpec,
    pub content: Option<Content>,
    /// Why the content is not what the spec asks for.
    pub problem: Option<Problem>,
    /// When it was first seen, until its first load has ended.
    announced: Option<Instant>,
}

impl Known {
    fn of(catalog: &Catalog, content: Option<Content>, problem: Option<Problem>) -> Self {
        let uid = catalog.metadata.uid.clone().unwrap_or_default();
        let created = catalog.metadata.creation_timestamp.as_ref().map(|time| time.0);
        Self { uid, created, spec: catalog.spec.clone(), content, problem, announced: None }
    }

    pub fn is_loading(&self) -> bool {
        self.announced.is_some_and(|since| since.elapsed() < FIRST_LOAD)
    }
}

#[derive(Default)]
pub struct Catalogs(Mutex<BTreeMap<String, Known>>);

impl Catalogs {
    pub fn announce(&self, name: &str) {
        locked(&self.0).entry(name.to_owned()).or_insert(Known { announced: Some(Instant::now()), ..Known::default() });
    }

    /// Gives each that has never been loaded the time for a first load again.
    pub fn announce_anew(&self) {
        locked(&self.0).values_mut().filter_map(|known| known.announced.as_mut()).for_each(|at| *at = Instant::now());
    }

    pub fn get(&self, name: &str) -> Option<Known> {
        locked(&self.0).get(name).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, Known> {
        locked(&self.0).clone()
    }

    /// Says whether anything changed that Extensions see.
    fn set(&self, name: &str, known: Option<Known>) -> bool {
        let seen = |it: &Known| {
            let content = it.content.as_ref().map(|content| Arc::as_ptr(&content.catalog));
            (it.uid.clone(), it.spec.clone(), content, it.problem.clone(), it.announced)
        };
        let mut all = locked(&self.0);
        let changed = all.get(name).map(seen) != known.as_ref().map(seen);
        match known {
            Some(known) => all.insert(name.to_owned(), known),
            None => all.remove(name),
        };
        changed
    }
}

pub async fn reconcile(context: &Context, name: &str) -> Again {
    let id = ObjectId::ferry("Catalog", name);
    let catalog = match context.cluster.get::<Catalog>(&id).await {
        Ok(Some(catalog)) => catalog,
        Ok(None) => {
            if context.catalogs.set(name, None) {
                context.catalog_changed(name);
            }
            return Again::Never;
        }
        Err(error) => {
            tracing::warn!(catalog = name, %error, "cannot read it");
            return Again::Retry;
        }
    };
    let known = context.catalogs.get(name).filter(|known| Some(&known.uid) == catalog.metadata.uid.as_ref());
    let had = known.and_then(|known| known.content);
    if !context.is_leader() {
        return follow_leader(context, name, catalog, had).await;
    }
    let (content, outcome) = refresh(&context.cluster, &context.namespace, &catalog, had).await;
    let known = Known::of(&catalog, content, outcome.clone().err());
    let status = status::status(&catalog, &known, context.catalog_url.as_deref());
    if context.catalogs.set(name, Some(known)) {
        context.catalog_changed(name);
    }
    if catalog.status.as_ref() != Some(&status) {
        tracing::info!(catalog = name, "{}", status.conditions[0].message);
        if let Err(error) = context.cluster.apply_status(&id, json!(status)).await {
            tracing::warn!(catalog = name, %error, "cannot write the status");
            return Again::Retry;
        }
    }
    outcome.map_or(Again::Retry, Again::After)
}

/// Loads what the leader has in use, so that this replica serves the same and can take over at once.
async fn follow_leader(context: &Context, name: &str, catalog: Catalog, had: Option<Content>) -> Again {
    let (Some(status), Some((image, digest))) = (&catalog.status, in_status(&catalog)) else { return Again::Never };
    let refusal = status.conditions.iter().find(|it| it.reason == NOT_TRUSTED && status.packages.is_none());
    let access = &catalog.spec.access;
    let (content, outcome) = match (refusal, Settings::read(&context.cluster, &context.namespace, access).await) {
        (Some(refusal), _) => (None, Err(Problem::new(NOT_TRUSTED, refusal.message.clone()))),
        (None, Err(problem)) => (without_settings(had, access), Err(problem)),
        (None, Ok(settings)) => match load(&settings, access, &image, digest, had.as_ref()).await {
            Ok(content) => (Some(dated(content, &catalog)), Ok(())),
            Err(problem) => {
                let kept = had.as_ref().map(|had| (had.accepted.image.clone(), had.digest));
                (last_good(&settings, &catalog, kept, had.as_ref()).await, Err(problem))
            }
        },
    };
    if context.catalogs.set(name, Some(Known::of(&catalog, content, outcome.clone().err()))) {
        context.catalog_changed(name);
    }
    Again::unless(outcome)
}

/// Loads one Catalog as the controller would, and writes nothing.
pub async fn content_of(cluster: &Cluster, namespace: &str, catalog: &Catalog) -> Known {
    let (content, outcome) = refresh(cluster, namespace, catalog, None).await;
    Known::of(catalog, content, outcome.err())
}

/// The content to use, and when to look again or why it is not the wanted one.
async fn refresh(
    cluster: &Cluster,
    namespace: &str,
    catalog: &Catalog,
    had: Option<Content>,
) -> (Option<Content>, Result<Duration, Problem>) {
    let (spec, access) = (&catalog.spec, &catalog.spec.access);
    let settings = match Settings::read(cluster, namespace, access).await {
        Ok(settings) => settings,
        Err(problem) => return (without_settings(had, access), Err(problem)),
    };
    let mut wanted_digest = None;
    let wanted = async {
        let interval = api::duration("spec.pollInterval", spec.poll_interval.as_deref(), POLL_INTERVAL)?;
        access.mirrors.iter().try_for_each(Mirror::check)?;
        let image = mirrors::parse(&spec.image)?;
        let digest = *wanted_digest.insert(resolve(&settings, &image).await?);
        Ok::<_, Problem>((load(&settings, access, &image, digest, had.as_ref()).await?, interval))
    };
    let problem = match wanted.await {
        Ok((content, interval)) => return (Some(dated(content, catalog)), Ok(interval)),
        Err(problem) => problem,
    };
    // After a restart only the status knows the last good content.
    let last = had.as_ref().map(|had| (had.accepted.image.clone(), had.digest)).or_else(|| in_status(catalog));
    // What has just been refused does not stay in use under an earlier name.
    let last = last.filter(|(_, digest)| problem.reason != NOT_TRUSTED || Some(*digest) != wanted_digest);
    (last_good(&settings, catalog, last, had.as_ref()).await, Err(problem))
}

/// While the settings cannot be read, content stays in use unless the Catalog now names another policy.
fn without_settings(had: Option<Content>, access: &Access) -> Option<Content> {
    had.filter(|had| had.policy_name == access.signature_policy)
}

/// The content that was `last` in use, if it meets today's policy.
async fn last_good(
    settings: &Settings,
    catalog: &Catalog,
    last: Option<(Reference, Digest)>,
    had: Option<&Content>,
) -> Option<Content> {
    let (image, digest) = last?;
    Some(dated(load(settings, &catalog.spec.access, &image, digest, had).await.ok()?, catalog))
}

/// The content that the status names. A rule may be about a tag, which only the spec has.
fn in_status(catalog: &Catalog) -> Option<(Reference, Digest)> {
    let last = mirrors::parse(catalog.status.as_ref()?.image.as_ref()?).ok()?;
    let digest = last.digest()?;
    let is_same = |it: &Reference| it.bare() == last.bare() && it.digest().is_none_or(|named| named == digest);
    Some((mirrors::parse(&catalog.spec.image).ok().filter(is_same).unwrap_or(last), digest))
}

async fn resolve(settings: &Settings, image: &Reference) -> Result<Digest, Problem> {
    match image.digest() {
        Some(digest) => Ok(digest),
        None => settings.registries()?.client(image).resolve(image).await.map_err(|e| registry_problem(image, &e)),
    }
}

/// Content that the status knows keeps its time, in every replica and after a restart.
fn dated(content: Content, catalog: &Catalog) -> Content {
    let status = catalog.status.as_ref().filter(|status| status.image == Some(content.image.to_string()));
    let since = status.and_then(|status| status.last_unpacked.as_ref()).map_or(content.since, |time| time.0);
    Content { since, ..content }
}

/// Fetches and judges `image`, as far as `had` does not spare that.
async fn load(
    settings: &Settings,
    access: &Access,
    image: &Reference,
    digest: Digest,
    had: Option<&Content>,
) -> Result<Content, Problem> {
    let (had, policy) = (had.filter(|had| had.digest == digest), settings.policy()?);
    let names = policy.as_ref().map(|it| signatures::catalog_names(it, image, digest, &access.mirrors));
    let names = names.unwrap_or_default();
    let grounds =
        Grounds { image: image.clone(), digest, policy: policy.as_ref().map(|it| it.digest()), names: names.clone() };
    let is_signed = policy.as_ref().is_some_and(|it| names.iter().all(|name| it.needs_attachments(name, digest)));
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    let content = |catalog, unspooled| Content {
        image: image.bare().with_digest(digest),
        digest,
        catalog,
        since: had.map_or(now, |had| had.since),
        unspooled,
        accepted: grounds.clone(),
        is_signed,
        policy_name: access.signature_policy.clone(),
    };
    if let Some(had) = had.filter(|had| had.accepted == grounds) {
        return Ok(content(had.catalog.clone(), had.unspooled.clone()));
    }
    let registries = settings.registries()?;
    if let Some(policy) = policy {
        let subjects = names.into_iter().map(|original| Subject { original, mirrored: image.clone(), digest });
        judge(policy, &registries, subjects.collect()).await?;
    }
    if let Some(had) = had {
        return Ok(content(had.catalog.clone(), had.unspooled.clone()));
    }
    let store = registries.store(&image.with_digest(digest)).await?;
    let read = crate::blocking(move || read(&store, &digest)).await;
    let (catalog, unspooled) = read.map_err(|error| unusable(image, &error))?;
    match catalog.faults.iter().find(|fault| fault.is_error()) {
        Some(fault) if catalog.packages.is_empty() => Err(Problem::new("CatalogInvalid", format!("{image}: {fault}"))),
        _ => Ok(content(Arc::new(catalog), unspooled)),
    }
}

/// A disk that is full or read-only must not stop installs. Then it also returns why the blobs were not kept.
fn read(store: &RemoteStore, digest: &Digest) -> Result<(ferry_olm::catalog::Catalog, Option<String>), LoadError> {
    let file = tempfile::tempfile().map_err(LoadError::Spool);
    match file.and_then(|file| CatalogImage::read(store, digest, Keep::MinimumInFile(file))) {
        Err(LoadError::Spool(error)) => {
            Ok((CatalogImage::read(store, digest, Keep::Minimum)?.catalog, Some(error.to_string())))
        }
        read => Ok((read?.catalog, None)),
    }
}

/// Passes if the catalog does under one of its names.
async fn judge(policy: Arc<Policy>, registries: &Registries, names: Vec<Subject>) -> Result<(), Problem> {
    let mut refusals = Vec::new();
    for subject in names {
        match signatures::check(policy.clone(), registries, &[subject]).await {
            Ok(()) => return Ok(()),
            Err(problems) => refusals.extend(problems),
        }
    }
    if let Some(failure) = refusals.iter().find(|problem| problem.reason != NOT_TRUSTED) {
        return Err(failure.clone());
    }
    let refusals = Vec::from_iter(refusals.iter().map(Problem::to_string)).join(". ");
    let advice =
        "A catalog that ferry mirrored is signed with `ferry mirror --sign-key`, so its rule needs that public key.";
    Err(Problem::new(NOT_TRUSTED, format!("{refusals}. {advice}")))
}

fn unusable(image: &Reference, error: &LoadError) -> Problem {
    let unread = matches!(error, LoadError::Store(_) | LoadError::Layer(_) | LoadError::Unreadable(..));
    let finding = Finding::error("catalog-unusable", format!("cannot load {image}")).caused_by(error);
    Problem::new(if unread { "RegistryError" } else { "CatalogInvalid" }, finding.one_line())
}
