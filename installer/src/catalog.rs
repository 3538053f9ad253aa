//! The Catalog controller: keeps each catalog's last good content in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_oci::{Digest, Reference};
use ferry_olm::catalog::{CatalogImage, Fault, Keep, LoadError};
use ferry_report::Finding;
use ferry_trust::Policy;
use jiff::Timestamp;
use serde_json::json;

use crate::api::{self, Catalog, CatalogSpec, CatalogStatus, Mirror, ObjectId, Problem};
use crate::conditions::{self, Conditions};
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
    /// The policy that it has met.
    policy: Option<Digest>,
    /// Whether that policy asked for its signature.
    is_signed: bool,
}

/// A Catalog that exists.
#[derive(Clone, Default)]
pub struct Known {
    pub spec: CatalogSpec,
    pub content: Option<Content>,
    /// Why the content is not what the spec asks for.
    pub problem: Option<Problem>,
    /// When it was first seen, until its first load has ended.
    announced: Option<Instant>,
}

impl Known {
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

    pub fn all(&self) -> BTreeMap<String, Known> {
        locked(&self.0).clone()
    }

    /// Says whether anything changed that Extensions see.
    fn set(&self, name: &str, known: Option<Known>) -> bool {
        let seen = |it: &Known| {
            (it.spec.clone(), it.content.as_ref().map(|content| content.digest), it.problem.clone(), it.announced)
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
                context.wake_extensions();
            }
            return Again::Never;
        }
        Err(error) => {
            tracing::warn!(catalog = name, %error, "cannot read it");
            return Again::Retry;
        }
    };
    let had = locked(&context.catalogs.0).get(name).and_then(|known| known.content.clone());
    let (content, outcome) = refresh(context, &catalog, had).await;
    let known = Known { spec: catalog.spec.clone(), content, problem: outcome.clone().err(), announced: None };
    let status = status(&catalog, &known);
    if context.catalogs.set(name, Some(known)) {
        context.wake_extensions();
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

/// The content to use, and when to look again or why it is not the wanted one.
async fn refresh(
    context: &Context,
    catalog: &Catalog,
    had: Option<Content>,
) -> (Option<Content>, Result<Duration, Problem>) {
    let spec = &catalog.spec;
    let settings = match Settings::read(&context.cluster, &context.namespace, &spec.access).await {
        Ok(settings) => settings,
        Err(problem) => return (had, Err(problem)),
    };
    let wanted = async {
        let interval = api::duration("spec.pollInterval", spec.poll_interval.as_deref(), POLL_INTERVAL)?;
        spec.access.mirrors.iter().try_for_each(Mirror::check)?;
        Ok((load(&settings, &spec.image, &spec.access.mirrors, had.as_ref()).await?, interval))
    };
    let problem = match wanted.await {
        Ok((content, interval)) => return (Some(content), Ok(interval)),
        Err(problem) => problem,
    };
    // After a restart only the status knows the last good content. Either way it must meet today's policy.
    let last_good = had.as_ref().map(|had| had.image.to_string()).or_else(|| catalog.status.as_ref()?.image.clone());
    match last_good {
        Some(image) => (load(&settings, &image, &spec.access.mirrors, had.as_ref()).await.ok(), Err(problem)),
        None => (None, Err(problem)),
    }
}

/// Fetches and judges `image`, as far as `had` does not spare that.
async fn load(settings: &Settings, image: &str, rules: &[Mirror], had: Option<&Content>) -> Result<Content, Problem> {
    let (image, policy) = (mirrors::parse(image)?, settings.policy()?);
    let digest = match image.digest() {
        Some(digest) => digest,
        None => {
            settings.registries()?.client(&image).resolve(&image).await.map_err(|e| registry_problem(&image, &e))?
        }
    };
    let (had, policy_digest) = (had.filter(|had| had.digest == digest), policy.as_ref().map(|policy| policy.digest()));
    let names =
        policy.as_ref().map(|policy| signatures::catalog_names(policy, &image, digest, rules)).unwrap_or_default();
    let is_signed = policy.as_ref().is_some_and(|it| names.iter().all(|name| it.needs_attachments(name, digest)));
    let content = |catalog| Content {
        image: image.bare().with_digest(digest),
        digest,
        catalog,
        policy: policy_digest,
        is_signed,
    };
    if let Some(had) = had.filter(|had| had.policy == policy_digest) {
        return Ok(content(had.catalog.clone()));
    }
    let registries = settings.registries()?;
    if let Some(policy) = policy {
        let subjects = names.into_iter().map(|original| Subject { original, mirrored: image.clone(), digest });
        judge(policy, &registries, subjects.collect()).await?;
    }
    if let Some(had) = had {
        return Ok(content(had.catalog.clone()));
    }
    let store = registries.store(&image.with_digest(digest)).await?;
    let read = crate::blocking(move || CatalogImage::read(&store, &digest, Keep::Minimum)).await;
    let catalog = read.map_err(|error| unusable(&image, &error))?.catalog;
    match catalog.faults.iter().find(|fault| fault.is_error()) {
        Some(fault) if catalog.packages.is_empty() => Err(Problem::new("CatalogInvalid", format!("{image}: {fault}"))),
        _ => Ok(content(Arc::new(catalog))),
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

fn status(catalog: &Catalog, known: &Known) -> CatalogStatus {
    let before = catalog.status.clone().unwrap_or_default();
    let builder =
        Conditions { before: &before.conditions, generation: catalog.metadata.generation, now: Timestamp::now() };
    let packages = known.content.as_ref().map(|content| content.catalog.packages.len());
    let ready = match (&known.problem, packages) {
        (None, _) => {
            let trust = match known.content.as_ref().filter(|content| content.policy.is_some()) {
                None => "No signature policy applies.",
                Some(content) if content.is_signed => "Its signature meets the policy.",
                Some(_) => "The signature policy accepts it unchecked.",
            };
            let offers = ferry_report::count(packages.unwrap_or(0), "package");
            builder.set("Ready", true, "Loaded", &format!("It offers {offers}. {trust}"))
        }
        (Some(problem), None) => builder.set("Ready", false, &problem.reason, &problem.to_string()),
        (Some(problem), Some(_)) => {
            builder.set("Ready", false, &problem.reason, &format!("{problem} The last good content stays in use."))
        }
    };
    let faults = known.content.iter().flat_map(|content| &content.catalog.faults);
    let fault = |fault: &Fault| Problem {
        object: fault.package.as_ref().map(|package| format!("Package/{package}")),
        ..Problem::new("CatalogFault", fault.to_string())
    };
    CatalogStatus {
        conditions: vec![ready],
        observed_generation: catalog.metadata.generation,
        image: known.content.as_ref().map(|content| content.image.to_string()).or(before.image),
        packages: packages.and_then(|packages| packages.try_into().ok()),
        problems: conditions::bounded(faults.map(fault)),
    }
}
