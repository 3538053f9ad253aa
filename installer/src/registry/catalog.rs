//! Loads a catalog, as a model in memory and as blobs on disk, or else keeps its last good content.

use std::sync::Arc;
use std::time::Duration;

use ferry_oci::{Digest, Reference};
use ferry_olm::catalog::{CatalogImage, Keep, LoadError};
use ferry_registry::RemoteStore;
use ferry_report::{Code, Finding};
use ferry_trust::Policy;
use jiff::Timestamp;

use super::settings::{Registries, Settings};
use super::signatures::{self, Subject};
use crate::api::{self, Access, Catalog, Mirror, Problem, Reason};
use crate::cluster::Cluster;
use crate::decide::catalogs::{CatalogState, Content, TrustInputs};
use crate::decide::mirrors;
use crate::sync::blocking;

const POLL_INTERVAL: Duration = Duration::from_secs(300);

/// Loads what the leader has in use, so that this replica serves the same and can take over at once.
pub async fn follow_leader(
    cluster: &Cluster,
    namespace: &str,
    catalog: &Catalog,
    had: Option<Content>,
) -> Option<CatalogState> {
    let (status, (image, digest)) = catalog.status.as_ref().zip(in_status(catalog))?;
    let refusal =
        status.conditions.iter().find(|it| it.reason == Reason::NotTrusted.to_string() && status.packages.is_none());
    let access = &catalog.spec.access;
    let (content, outcome) = match (refusal, Settings::read(cluster, namespace, access).await) {
        (Some(refusal), _) => (None, Err(Problem::new(Reason::NotTrusted, refusal.message.clone()))),
        (None, Err(problem)) => (without_settings(had, access), Err(problem)),
        (None, Ok(settings)) => match load(&settings, access, &image, digest, had.as_ref()).await {
            Ok(content) => (Some(dated(content, catalog)), Ok(())),
            Err(problem) => {
                let kept = had.as_ref().map(|had| (had.accepted.image.clone(), had.digest));
                (last_good(&settings, catalog, kept, had.as_ref()).await, Err(problem))
            }
        },
    };
    Some(CatalogState::of(catalog, content, outcome.err()))
}

/// The content to use, and when to look again or why it is not the wanted one.
pub async fn refresh(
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
        let digest = match image.digest() {
            Some(digest) => digest,
            None => settings.registries()?.resolve(&image).await?,
        };
        wanted_digest = Some(digest);
        Ok::<_, Problem>((load(&settings, access, &image, digest, had.as_ref()).await?, interval))
    };
    let problem = match wanted.await {
        Ok((content, interval)) => return (Some(dated(content, catalog)), Ok(interval)),
        Err(problem) => problem,
    };
    // After a restart only the status knows the last good content.
    let last = had.as_ref().map(|had| (had.accepted.image.clone(), had.digest)).or_else(|| in_status(catalog));
    // What has just been refused does not stay in use under an earlier name.
    let last = last.filter(|(_, digest)| problem.reason != Reason::NotTrusted || Some(*digest) != wanted_digest);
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
    let grounds = TrustInputs {
        image: image.clone(),
        digest,
        policy: policy.as_ref().map(|it| it.digest()),
        names: names.clone(),
    };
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
        let subjects =
            names.into_iter().map(|original| Subject { original, mirrored: image.clone(), digest, stand_in: None });
        judge(policy, &registries, subjects.collect()).await?;
    }
    if let Some(had) = had {
        return Ok(content(had.catalog.clone(), had.unspooled.clone()));
    }
    let store = registries.store(&image.with_digest(digest)).await?;
    let read = blocking(move || read(&store, &digest)).await;
    let (catalog, unspooled) = read.map_err(|error| unusable(image, &error))?;
    match catalog.faults.iter().find(|fault| fault.is_error()) {
        Some(fault) if catalog.packages.is_empty() => {
            Err(Problem::new(Reason::CatalogInvalid, format!("{image}: {fault}")))
        }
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
    if let Some(failure) = refusals.iter().find(|problem| problem.reason != Reason::NotTrusted) {
        return Err(failure.clone());
    }
    let refusals = Vec::from_iter(refusals.iter().map(Problem::to_string)).join(". ");
    let advice =
        "A catalog that ferry mirrored is signed with `ferry mirror --sign-key`, so its rule needs that public key.";
    Err(Problem::new(Reason::NotTrusted, format!("{refusals}. {advice}")))
}

fn unusable(image: &Reference, error: &LoadError) -> Problem {
    let unread = matches!(error, LoadError::Store(_) | LoadError::Layer(_) | LoadError::Unreadable(..));
    let finding = Finding::error(Code::CatalogUnusable, format!("cannot load {image}")).caused_by(error);
    Problem::new(if unread { Reason::RegistryError } else { Reason::CatalogInvalid }, finding.one_line())
}
