//! From a config to a lock: what must cross so that nothing is missing inside, and no more.
//!
//! Planning fetches small things only. It goes on past every fault, so that one run lists them all, and ends by asking
//! the questions that `verify` will ask.

mod additional;
mod catalogs;
mod charts;
mod draft;
mod faults;
mod filters;
mod gather;
mod memo;
mod operators;
mod pack;
mod placement;
mod releases;
mod request;
mod restore;
mod scratch;
mod summary;
mod upstream;

use std::sync::Arc;

use ferry_oci::{Overlay, Platform};
use ferry_olm::facts::Cluster;
use ferry_registry::Client;
use ferry_report::{Exit, Failure, Finding, OrFail};
use ferry_trust::{Policy, Verdict};
use ferry_verify::KnownFacts;

use self::draft::Draft;
use self::faults::Faults;
use self::gather::Gatherer;
pub use self::pack::MAX_PACKED_BYTES;
pub use self::releases::{COMPONENT_PATH, GRAPH_PATH, PAYLOAD_PATH, updates};
pub use self::request::Request;
pub use self::restore::COPY_THE_FOLDER;
pub use self::scratch::Scratch;
pub use self::summary::Summary;
use self::upstream::Upstream;
use self::upstream::layouts::Layouts;
use crate::blocking;
use crate::config::Config;
use crate::content::Content;
use crate::lookaside::Lookaside;

/// How many bundles or images are in hand at once. The client decides how many of their requests are under way.
const AT_ONCE: usize = 256;

/// What a plan is held to, and what it builds on.
#[derive(Clone, Default)]
pub struct Setting {
    pub policy: Option<Arc<Policy>>,
    pub cluster: Cluster,
    pub since: Vec<Content>,
    pub lookaside: Arc<Lookaside>,
}

pub struct Planned {
    pub content: Content,
    pub summary: Summary,
}

struct Planner<'a> {
    config: &'a Config,
    platforms: &'a [Platform],
    skip_missing: bool,
    policy: Option<&'a Policy>,
    since: &'a [Content],
    upstream: &'a Upstream,
    gatherer: Gatherer<'a>,
}

/// The content's small things are in `scratch`, which must outlive it.
pub async fn plan(
    request: &Request,
    setting: &Setting,
    client: &Client,
    scratch: &Scratch,
) -> Result<Planned, Failure> {
    let Request { config, platforms, declared_only, skip_missing } = request;
    let upstream =
        Upstream::new(client.clone(), scratch.store(), &setting.since, Layouts::of(config), setting.lookaside.clone());
    let planner = Planner {
        config,
        platforms,
        skip_missing: *skip_missing,
        policy: setting.policy.as_deref(),
        since: &setting.since,
        upstream: &upstream,
        gatherer: Gatherer::new(&upstream, config, platforms, *declared_only),
    };
    let mut draft = Draft::default();
    planner.releases(&mut draft).await;
    planner.operators(&mut draft).await;
    planner.additional_images(&mut draft).await;
    planner.charts(&mut draft).await;
    let (lock, facts, faults) = draft.finish(request.to_json());
    judge(Content { lock: lock.into(), store: upstream.store() }, setting, facts, faults).await
}

/// Takes a lock as it is, whatever upstream's tags say by now, and judges it afresh.
pub async fn replay(
    content: Content,
    setting: &Setting,
    client: &Client,
    scratch: &Scratch,
) -> Result<Planned, Failure> {
    let (earlier, layouts) = (std::slice::from_ref(&content), restore::layouts(&content.lock)?);
    let upstream = Upstream::new(client.clone(), scratch.store(), earlier, layouts, Arc::default());
    charts::restore(&upstream, &content.lock).await?;
    restore::small_things(&upstream, &content.lock).await?;
    let store = Arc::new(Overlay(vec![upstream.store(), content.store]));
    judge(Content { lock: content.lock, store }, setting, KnownFacts::new(), Faults::default()).await
}

async fn judge(content: Content, setting: &Setting, facts: KnownFacts, mut faults: Faults) -> Result<Planned, Failure> {
    let Setting { policy, cluster, since, .. } = setting.clone();
    blocking(move || {
        let Content { lock, store } = &content;
        let mut installs = ferry_verify::installs(lock, &**store, &facts, &cluster);
        if faults.has_errors() {
            // Of a plan with holes, most of what verify says would only repeat what made them.
            installs.findings.retain(|finding| !finding.is_error() || finding.code == "bundle-invalid");
        }
        // Each thing that was skipped has had a warning of its own.
        faults.add(Exit::Invalid, installs.findings.into_iter().filter(|finding| finding.code != "skipped"));
        let verdicts = policy.map(|policy| ferry_verify::publishers(lock, &**store, &policy));
        faults.add(Exit::Untrusted, verdicts.iter().flatten().filter_map(Verdict::refusal));
        faults.add(Exit::Untrusted, ferry_verify::unnamed_indexes(lock, verdicts.as_deref().unwrap_or_default()));
        faults.add(Exit::Untrusted, ferry_verify::release_signatures(lock).0);
        let warnings: Vec<Finding> = faults.finish()?;
        let summary = Summary::new(&content, &since, &installs.bundles, verdicts.as_deref(), warnings);
        Ok(Planned { summary: summary.or_fail(Exit::Failed, "cannot add up the plan")?, content })
    })
    .await
}
