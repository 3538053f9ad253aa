//! Finds the resources that a change to their CRD would harm.

use ferry_olm::crd_safety::storage::{self, Reading};
use ferry_olm::crd_safety::{as_stored, lost_values};
use ferry_report::some_of;
use serde_json::Value;

use super::options::CrdOptions;
use crate::api::{ObjectId, Problem, Reason};
use crate::cluster::{Cluster, Error};
use crate::decide::objects::edits;
use crate::observe::resources;

const MOST_RESOURCES: usize = 10;
const MOST_FIELDS: usize = 3;

/// The first resources that would lose a value, stop validating or get another default.
///
/// Those that cannot be read count only if the change `narrows` a schema: the next version may be their repair.
pub async fn of_schemas(
    cluster: &Cluster,
    live: &Value,
    next: &Value,
    narrows: bool,
    options: CrdOptions<'_>,
) -> Vec<Problem> {
    if resources::any(cluster, live, |_| true).await.is_ok_and(|any| any.is_none()) {
        return Vec::new();
    }
    let mut harms = Vec::new();
    for reading in storage::readings(live, next) {
        let (source, target) = (reading.check.version, reading.target);
        let what = match source == target {
            true => "it does not fit the new schema of its CRD".to_owned(),
            false => format!("nothing converts it from {source} to {target}, whose schema it does not fit"),
        };
        match harmed(cluster, &resources::kind_in(live, source), Judge::Schema(&reading), &what, options).await {
            Ok(found) => harms.extend(found),
            Err(Failed::Reading(error) | Failed::Judging(error)) if narrows || source != target => {
                let why = format!("its resources cannot be read in {source} to check them against the new schema");
                harms.push(unchecked(live, &why, &error, options));
            }
            Err(_) => {}
        }
    }
    harms.truncate(MOST_RESOURCES);
    harms
}

/// The first resources that would lose a value on their way into the version `into`, as the converter shows.
pub async fn of_conversion(cluster: &Cluster, live: &Value, into: &str, options: CrdOptions<'_>) -> Vec<Problem> {
    let (stored, mut sources, mut harms) = (storage::stored(live), storage::served(live), Vec::new());
    sources.retain(|source| storage::converts(live) && *source != into && stored.contains(source));
    for source in sources {
        let what = format!("it has to be stored in {into}, and the operator cannot convert all of it from {source}");
        match harmed(
            cluster,
            &resources::kind_in(live, source),
            Judge::RoundTrip { crd: live, source, into },
            &what,
            options,
        )
        .await
        {
            Ok(found) => harms.extend(found),
            // Going forward, each write of the running operator makes the same conversion.
            Err(_) if !options.goes_back => {}
            // With the converter down, those that can be read in `into` are stored in it already.
            Err(Failed::Reading(error)) if is_of_webhook(&error) && can_read(cluster, live, into).await => {}
            Err(Failed::Reading(error) | Failed::Judging(error)) => {
                let why = format!("its conversion webhook cannot be asked whether {into} holds all that {source} does");
                harms.push(unchecked(live, &why, &error, options));
            }
        }
    }
    harms
}

/// The API server has no code of its own for this. While it cannot fill its cache, it answers 429.
fn is_of_webhook(error: &Error) -> bool {
    error.to_string().contains("conversion webhook for") || error.code() == Some(429)
}

async fn can_read(cluster: &Cluster, crd: &Value, version: &str) -> bool {
    resources::first(cluster, &resources::kind_in(crd, version), |_| false).await.is_ok()
}

enum Failed {
    Reading(Error),
    Judging(Error),
}

#[derive(Clone, Copy)]
enum Judge<'a> {
    Schema(&'a Reading<'a>),
    RoundTrip { crd: &'a Value, source: &'a str, into: &'a str },
}

impl Judge<'_> {
    /// The faults of each resource of a page.
    async fn faults(self, cluster: &Cluster, page: &[Value]) -> Result<Vec<Vec<String>>, Error> {
        match self {
            Self::Schema(reading) => Ok(page.iter().map(|resource| reading.faults(resource)).collect()),
            Self::RoundTrip { crd, source, into } => {
                let back = converted(cluster, crd, &converted(cluster, crd, page, into).await?, source).await?;
                let lost = page.iter().zip(&back).map(|(before, after)| lost_values(before, after));
                Ok(lost.map(|paths| paths.iter().map(|path| format!("`{path}` would be lost")).collect()).collect())
            }
        }
    }
}

/// `resources` as they would be stored in `version`.
async fn converted(cluster: &Cluster, crd: &Value, resources: &[Value], version: &str) -> Result<Vec<Value>, Error> {
    let api_version = resources::kind_in(crd, version).api_version;
    let converted = cluster.convert(&crd["spec"]["conversion"]["webhook"], resources, &api_version).await?;
    let schema = storage::entry(crd, version).map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"]);
    Ok(converted.iter().map(|resource| as_stored(schema, resource)).collect())
}

async fn harmed(
    cluster: &Cluster,
    kind: &ObjectId,
    judge: Judge<'_>,
    what: &str,
    options: CrdOptions<'_>,
) -> Result<Vec<Problem>, Failed> {
    let (mut pages, mut harms) = (cluster.pages(kind), Vec::new());
    while harms.len() < MOST_RESOURCES {
        let Some(page) = pages.next().await.map_err(Failed::Reading)? else { break };
        if page.is_empty() {
            continue;
        }
        for (resource, faults) in page.iter().zip(judge.faults(cluster, &page).await.map_err(Failed::Judging)?) {
            // What the bundle ships, it brings up to date by itself.
            if !faults.is_empty() && (!edits::may_have_edits(resource) || edits::is_filled_in(resource)) {
                let (faults, way_past) = (some_of(faults, MOST_FIELDS), options.way_past());
                let message = format!("{what}: {faults}. Edit or delete it, or {way_past}.");
                harms.push(Problem::new(Reason::UnsafeCRDChange, message).on(ObjectId::of(resource)));
            }
        }
    }
    harms.truncate(MOST_RESOURCES);
    Ok(harms)
}

fn unchecked(crd: &Value, why: &str, error: &Error, options: CrdOptions<'_>) -> Problem {
    let message = format!("{why}: {error}. To go on without knowing, {}.", options.way_past());
    Problem::new(Reason::UnsafeCRDChange, message).on(ObjectId::of(crd))
}
