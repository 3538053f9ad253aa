//! The Catalog controller: keeps each catalog's last good content in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_oci::{Digest, Reference};
use ferry_olm::catalog::{CatalogImage, Fault, Keep, LoadError};
use ferry_report::Finding;
use jiff::Timestamp;
use serde_json::json;

use crate::api::{self, Catalog, CatalogSpec, CatalogStatus, ObjectId, Problem};
use crate::conditions::{self, Conditions};
use crate::controller::Context;
use crate::queue::Again;
use crate::settings::{Settings, registry_problem};
use crate::signatures::{self, Subject};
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
        spec.access.mirrors.iter().try_for_each(api::Mirror::check)?;
        Ok((load(&settings, &spec.image, had.as_ref()).await?, interval))
    };
    let problem = match wanted.await {
        Ok((content, interval)) => return (Some(content), Ok(interval)),
        Err(problem) => problem,
    };
    // After a restart only the status knows the last good content. Either way it must meet today's policy.
    let last_good = had.as_ref().map(|had| had.image.to_string()).or_else(|| catalog.status.as_ref()?.image.clone());
    match last_good {
        Some(image) => (load(&settings, &image, had.as_ref()).await.ok(), Err(problem)),
        None => (None, Err(problem)),
    }
}

/// Fetches and judges `image`, as far as `had` does not spare that.
async fn load(settings: &Settings, image: &str, had: Option<&Content>) -> Result<Content, Problem> {
    let (image, policy) = (mirrors::parse(image)?, settings.policy()?);
    let digest = match image.digest() {
        Some(digest) => digest,
        None => {
            settings.registries()?.client(&image).resolve(&image).await.map_err(|e| registry_problem(&image, &e))?
        }
    };
    let (had, policy_digest) = (had.filter(|had| had.digest == digest), policy.as_ref().map(|policy| policy.digest()));
    let content = |catalog| Content { image: image.bare().with_digest(digest), digest, catalog, policy: policy_digest };
    if let Some(had) = had.filter(|had| had.policy == policy_digest) {
        return Ok(content(had.catalog.clone()));
    }
    let registries = settings.registries()?;
    if let Some(policy) = policy {
        let subject = Subject { original: image.clone(), mirrored: image.clone(), digest };
        signatures::check(policy, &registries, &[subject]).await.map_err(|mut problems| problems.swap_remove(0))?;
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
        (None, _) => builder.set(
            "Ready",
            true,
            "Loaded",
            &format!("It offers {}.", ferry_report::count(packages.unwrap_or(0), "package")),
        ),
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
