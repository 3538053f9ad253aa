//! From a config to a lock: what must cross so that nothing is missing inside, and no more.
//!
//! Planning fetches metadata blobs only. It goes on past every fault, so that one run lists them all, and ends by asking
//! the questions that `verify` will ask.

mod additional;
mod catalogs;
mod charts;
pub mod config;
mod continuity;
mod draft;
mod faults;
mod files;
mod filters;
mod gather;
mod helm;
mod layers;
mod lineage;
mod lookaside;
mod memo;
mod named;
mod only;
mod operators;

mod placement;
mod rebuilt;
mod recall;
mod releases;
mod request;
mod restore;
mod savings;
mod signing;
mod summary;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_archive::lock::Fingerprint;
use ferry_archive::{Scratch, Transfer};
use ferry_oci::{Digest, Overlay, Platform};
use ferry_olm::catalog::BundleId;
use ferry_olm::facts::Cluster;
use ferry_registry::{Client, blocking};
use ferry_report::{Code, Exit, Failure, Finding, Observer, OrFail};
use ferry_trust::{Policy, Verdict};
use ferry_verify::{Installs, KnownFacts};

use self::config::Config;
use self::continuity::EarlierCatalog;
use self::draft::Draft;
use self::faults::Faults;
use self::gather::Gatherer;
use self::lineage::{Earlier, Lineage, Origin};
use self::upstream::Upstream;
use self::upstream::layouts::Layouts;

pub use self::charts::Artifact;
pub use self::files::Downloads;
pub use self::layers::layer_source;
pub use self::lookaside::{Lookaside, podman_paths};
pub use self::releases::updates;
pub use self::request::Request;
pub use self::signing::{sign_catalogs, take_lost_signatures};

pub use self::summary::Summary;

/// How many bundles or images are in hand at once. The client decides how many of their requests are under way.
const AT_ONCE: usize = 256;

/// What a plan is held to, and what it builds on.
#[derive(Clone)]
pub struct Setting {
    pub policy: Option<Arc<Policy>>,
    pub cluster: Cluster,
    /// From `--stream`.
    pub stream: Option<String>,
    /// The transfers that the admin named.
    pub since: Vec<Transfer>,
    /// The newest transfer of each stream, newest first: in the folder that is written again, at the destination, and in a receipt.
    pub in_folder: Vec<Transfer>,
    pub at_site: Vec<Transfer>,
    pub in_receipt: Vec<Fingerprint>,
    pub allow_removal: bool,
    /// Layers that an earlier run could not download, so that the plan looks for them.
    pub lost_layers: BTreeSet<Digest>,
    pub lookaside: Arc<Lookaside>,
    pub downloads: Arc<Downloads>,
    pub observer: &'static dyn Observer,
}

impl Setting {
    fn contents(&self) -> Vec<Transfer> {
        [&self.since[..], &self.in_folder, &self.at_site].concat()
    }

    fn lineage(&self, config: &Config, stream: Option<&str>) -> Result<Lineage, Failure> {
        let origins = [(&self.since, Origin::Since), (&self.in_folder, Origin::Folder), (&self.at_site, Origin::Site)];
        let whole =
            origins.into_iter().flat_map(|(all, origin)| all.iter().map(move |it| Earlier::new(it.clone(), origin)));
        let recalled =
            self.in_receipt.iter().map(|it| Earlier { print: it.clone(), content: None, origin: Origin::Site });
        Lineage::new(config, stream, &whole.chain(recalled).collect::<Vec<_>>())
    }

    /// The request as the lock will record it, and the stream that it continues.
    fn settle(&self, request: &Request) -> Result<(Request, Lineage), Failure> {
        let lineage = self.lineage(&request.config, self.stream.as_deref())?;
        let request = match lineage.contents().next() {
            _ if request.only.is_empty() => request.clone(),
            Some(base) => {
                only::check_base(&base.lock, &lineage)?;
                only::request(&base.lock, request)?
            }
            None => {
                let failure =
                    Failure::message(Exit::Usage, "`--only` needs an earlier transfer of this config's stream");
                return Err(failure.hint("name its lock or its folder with `--since`"));
            }
        };
        Ok((request, lineage))
    }

    /// Whether a plan of `request` could have given this content, had upstream been as it was then.
    pub fn could_give(&self, request: &Request, Transfer { lock, .. }: &Transfer) -> bool {
        self.settle(request).is_ok_and(|(request, lineage)| {
            request.to_json() == lock.request && (lock.stream.id == lineage.stream.id || lock.stream.number == 0)
        })
    }
}

pub struct Planned {
    pub content: Transfer,
    pub summary: Summary,
}

struct Planner<'a> {
    request: &'a Request,
    lineage: &'a Lineage,
    config: &'a Config,
    platforms: &'a [Platform],
    skip_missing: bool,
    policy: Option<&'a Policy>,
    since: &'a [Transfer],
    upstream: &'a Upstream,
    downloads: &'a Downloads,
    gatherer: Gatherer<'a>,
    /// The bundles that `--skip-missing` leaves out because they would not install, each with the reason.
    unfit: BTreeMap<BundleId, String>,
}

/// The content's metadata blobs are in `scratch`, which must outlive it.
pub async fn plan(
    request: &Request,
    setting: &Setting,
    client: &Client,
    scratch: &Scratch,
) -> Result<Planned, Failure> {
    let ((request, lineage), known) = (&setting.settle(request)?, setting.contents());
    let Request { config, platforms, declared_only, skip_missing, .. } = request;
    let mut upstream = Upstream::new(
        client.clone(),
        scratch.store(),
        &known,
        Layouts::of(config),
        setting.lookaside.clone(),
        setting.observer,
    );
    upstream.lost_layers.clone_from(&setting.lost_layers);
    let mut planner = Planner {
        request,
        lineage,
        config,
        platforms,
        skip_missing: *skip_missing,
        policy: setting.policy.as_deref(),
        since: &known,
        upstream: &upstream,
        downloads: &setting.downloads,
        gatherer: Gatherer::new(&upstream, config, platforms, *declared_only),
        unfit: BTreeMap::new(),
    };
    let since = if setting.since.is_empty() { lineage.contents().cloned().collect() } else { setting.since.clone() };
    let setting = Setting { since, ..setting.clone() };
    loop {
        let (lock, facts, mut faults) =
            planner.draft().await?.finish(request.to_json(), lineage, setting.allow_removal);
        let content = Transfer { lock: lock.into(), store: upstream.store() };
        let installs = installs(&content, facts, setting.cluster).await;
        let (before, verdicts) = (planner.unfit.len(), installs.bundles.iter().filter(|_| *skip_missing));
        planner.unfit.extend(verdicts.filter_map(|it| {
            Some((BundleId { package: it.package.clone(), name: it.name.clone() }, it.obstacle.clone()?))
        }));
        if planner.unfit.len() == before {
            faults.warn(savings::unmatched(platforms, &content.lock, &*content.store));
            let mut planned = judge(content, &setting, installs, faults).await?;
            Arc::make_mut(&mut planned.content.lock).warnings = planned.summary.known.of(&planned.summary.warnings);
            return Ok(planned);
        }
    }
}

impl Planner<'_> {
    async fn draft(&self) -> Result<Draft, Failure> {
        let (mut draft, upstream) = (Draft::default(), self.upstream);
        draft.placement.hosts = self.config.keep_source_host;
        draft.earlier = EarlierCatalog::all_of(self.lineage);
        draft.faults.warn(self.lineage.fresh_start());
        if let Some(base) = self.base() {
            draft.faults.warn(only::inherited_bounds(base, self.request));
            helm::restore(upstream, base).await?;
            files::restore(upstream, base, self.downloads).await?;
            restore::metadata_blobs(upstream, base).await?;
            self.operators(&restore::listed_bundles(base, &*upstream.store()), &mut draft).await;
            draft.carry(base, &*upstream.store()).or_fail(Exit::Failed, "cannot read the last transfer")?;
        } else {
            self.releases(&mut draft).await;
            let additional = self.pin_additional_images().await;
            self.operators(&Vec::from_iter(additional.iter().filter_map(|it| it.entry.clone())), &mut draft).await;
            additional.iter().for_each(|image| self.add_additional(image, &mut draft));
            self.charts(&mut draft).await;
            self.files(&mut draft).await;
        }
        Ok(draft)
    }

    /// With `--only`, the transfer that stays as it was.
    fn base(&self) -> Option<&ferry_archive::lock::Lock> {
        self.lineage.contents().next().filter(|_| !self.request.only.is_empty()).map(|base| &*base.lock)
    }
}

/// Makes a lock that is mirrored as it is the next one after the transfers of `setting`, or refuses it.
pub fn adopt(content: &mut Transfer, setting: &Setting) -> Result<Vec<Finding>, Failure> {
    if setting.since.is_empty() && setting.in_receipt.is_empty() {
        return Ok(Vec::new());
    }
    let lineage = setting.lineage(&Request::of(&content.lock)?.config, content.lock.stream.name.as_deref())?;
    continuity::adopt(Arc::make_mut(&mut content.lock), &lineage, setting.allow_removal)
}

/// Takes a lock as it is, whatever upstream's tags say by now, and judges it afresh.
pub async fn replay(
    content: Transfer,
    setting: &Setting,
    client: &Client,
    scratch: &Scratch,
) -> Result<Planned, Failure> {
    let (earlier, layouts) = (std::slice::from_ref(&content), restore::layouts(&content.lock)?);
    let upstream = Upstream::new(client.clone(), scratch.store(), earlier, layouts, Arc::default(), setting.observer);
    helm::restore(&upstream, &content.lock).await?;
    files::restore(&upstream, &content.lock, &setting.downloads).await?;
    restore::metadata_blobs(&upstream, &content.lock).await?;
    let store = Arc::new(Overlay(vec![upstream.store(), content.store]));
    let content = Transfer { lock: content.lock, store };
    let installs = installs(&content, KnownFacts::new(), setting.cluster).await;
    judge(content, setting, installs, Faults::default()).await
}

async fn installs(content: &Transfer, facts: KnownFacts, cluster: Cluster) -> Installs {
    let Transfer { lock, store } = content.clone();
    blocking(move || ferry_verify::installs(&lock, &*store, &facts, &cluster)).await
}

async fn judge(
    content: Transfer,
    setting: &Setting,
    mut installs: Installs,
    mut faults: Faults,
) -> Result<Planned, Failure> {
    let Setting { policy, since, .. } = setting.clone();
    blocking(move || {
        let Transfer { lock, store } = &content;

        if faults.has_errors() {
            // Of a plan with holes, most of what verify says would only repeat what made them.
            installs.findings.retain(|finding| {
                !finding.is_error() || finding.code == Code::BundleInvalid || Installs::is_obstacle(finding)
            });
        }
        // Each thing that was skipped has had a warning of its own.
        faults.add(Exit::Invalid, installs.findings.into_iter().filter(|finding| finding.code != Code::Skipped));
        let verdicts = policy.as_ref().map(|policy| ferry_verify::publishers(lock, &**store, policy));
        faults.add(Exit::Untrusted, verdicts.iter().flatten().filter_map(Verdict::refusal));
        faults.add(Exit::Untrusted, policy.iter().flat_map(|policy| ferry_verify::unseen(lock, &**store, policy)));
        // The plan has checked each release that it chose, unless the admin waived that.
        faults.add(Exit::Untrusted, ferry_verify::release_signatures(lock, true).0);
        let warnings: Vec<Finding> = faults.finish()?;
        let summary = Summary::new(&content, &since, &installs.bundles, verdicts.as_deref(), warnings);
        Ok(Planned { summary: summary.or_fail(Exit::Failed, "cannot add up the plan")?, content })
    })
    .await
}
