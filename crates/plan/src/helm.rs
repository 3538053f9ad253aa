//! The `helm` section. Each chart is an image of the lock whose blobs are all metadata blobs.

use std::collections::BTreeMap;

use ferry_archive::lock::{self, Lock, NeededBy};
use ferry_http::{Web, web};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count};
use futures::{StreamExt, stream};

use crate::Planner;
use crate::charts::{self, Artifact, ChartSource, Download, Helm, Package, Rendering, Wanted};
use crate::config::Chart;
use crate::draft::Draft;
use crate::gather::Need;
use crate::named::{self, omissions};
use crate::placement::Claim;
use crate::upstream::{Pinned, Unavailable, Upstream};

/// Each may have a `helm` running.
const CHARTS_AT_ONCE: usize = 4;

/// A chart with its metadata blobs in the scratch folder.
struct Stored {
    entry: lock::Chart,
    pinned: Pinned,
    package: Package,
}

struct Gathered {
    entry: lock::Chart,
    pinned: Pinned,
    needs: Vec<Need>,
    findings: Vec<Finding>,
}

impl Planner<'_> {
    pub(super) async fn charts(&self, draft: &mut Draft) {
        if self.config.helm.is_empty() {
            return;
        }
        let helm = match Helm::find().await {
            Ok(helm) => helm,
            Err(failure) => return draft.faults.add(failure.exit, failure.findings),
        };
        let wanted = charts::locate(self.config, &self.upstream.client).await;
        let progress =
            self.upstream.observer.items(format!("rendering {}", count(wanted.len(), "chart")), wanted.len());
        let gathered = stream::iter(&wanted).map(async |wanted| (wanted, self.gather_chart(&helm, wanted).await));
        let mut gathered = std::pin::pin!(gathered.buffered(CHARTS_AT_ONCE));
        while let Some((Wanted { line, title, .. }, chart)) = gathered.next().await {
            progress.advance(1);
            let place = self.config.place(*line);
            match (obstacle(&chart).filter(|_| self.skip_missing), chart) {
                (Some(reason), _) => {
                    let warning = Finding::warning(Code::ChartLeftOut, format!("{place}: {title} is left out"));
                    let reason = draft.skip(title, reason);
                    draft.faults.warn([warning.cause(reason)]);
                }
                (None, Ok(chart)) => add(chart, &place, draft),
                (None, Err(Failure { exit, findings })) => {
                    let heading = format!("{place}: cannot mirror {title}");
                    draft.faults.add(exit, findings.into_iter().map(|finding| finding.under(&heading)));
                }
            }
        }
    }

    async fn gather_chart(&self, helm: &Helm, wanted: &Wanted<'_>) -> Result<Gathered, Failure> {
        let source = wanted.source.as_ref().map_err(Failure::clone)?;
        let rendering = wanted.settings.map(|chart| Rendering::of(self.config, chart)).transpose()?.unwrap_or_default();
        let Stored { mut entry, pinned, package } = self.store_chart(helm, source, wanted.settings).await?;
        let objects = if package.is_library() { Vec::new() } else { helm.render(&package, &rendering).await? };
        let images = charts::find_images(&objects, &rendering.image_paths);

        let name = format!("chart {} {}", entry.name, entry.version);
        let gatherer = self.gatherer.on(wanted.settings.map_or(&[], |chart| &chart.platforms));
        let needs = gatherer.named_by(name, &images).await;
        entry.images = named::pins(&needs);

        let mut findings = [images.findings, omissions(&needs)].concat();
        if images.declared.is_empty() && entry.images.is_empty() && !package.is_library() {
            let hint = "if it runs any, switch them on with `values`, or point to them with `imagePaths`";
            findings.push(Finding::warning(Code::ChartNoImages, "it renders to no images").hint(hint));
        }
        if matches!(source, ChartSource::Web { download: Download { digest: None, .. }, .. }) {
            findings.push(Finding::warning(Code::ChartUnchecked, "the index gives no digest to check it against"));
        }
        Ok(Gathered { entry, pinned, needs, findings })
    }

    async fn store_chart(
        &self,
        helm: &Helm,
        source: &ChartSource<'_>,
        settings: Option<&Chart>,
    ) -> Result<Stored, Failure> {
        let (package, reference, url) = match source {
            ChartSource::Registry(reference) => return pull(self.upstream, reference).await,
            ChartSource::Web { repository, name, download } => {
                let reference = Artifact::name(Some(repository), name, &download.version)?;
                (download.fetch().await?, reference, Some(web::shown(&download.url)))
            }
            ChartSource::Local(path) => {
                let version = settings.and_then(|chart| chart.version.as_ref()).map(|version| &*version.value);
                let package = charts::read_local(helm, path, version).await?;
                let reference = Artifact::name(None, &package.metadata.name, &package.metadata.version)?;
                (package, reference, None)
            }
        };
        let pinned = keep(self.upstream, &Artifact::of(&package)?)?;
        Ok(Stored { entry: entry(&package, reference, pinned.digest, url), pinned, package })
    }
}

fn entry(package: &Package, reference: Reference, digest: Digest, url: Option<String>) -> lock::Chart {
    let (name, version) = (package.metadata.name.clone(), package.metadata.version.clone());
    lock::Chart { name, version, reference, digest, url, images: BTreeMap::new() }
}

/// A registry's chart crosses byte for byte, with its signatures.
async fn pull(upstream: &Upstream, reference: &Reference) -> Result<Stored, Failure> {
    let unavailable = |fault: Unavailable| match fault.error.is_not_found() {
        true => charts::missing(format!("there is no {reference}")).hint("check its `name` and `version`"),
        false => Failure::new(Exit::Failed, fault.finding(format!("cannot pull {reference}"))),
    };
    let (pinned, store) = (upstream.pin(reference, &[]).await.map_err(unavailable)?, upstream.store());
    let manifest = store.image(&pinned.digest).or_fail(Exit::Failed, "cannot read its manifest")?;
    let layer = charts::package_layer(&manifest)?;
    upstream.small_image(reference, &pinned).await.map_err(unavailable)?;
    let bytes = store.bytes(&layer.digest, charts::MAX_PACKAGE_BYTES).or_fail(Exit::Failed, "cannot read it")?;
    let package = ferry_registry::blocking(move || Package::open(bytes)).await?;
    Ok(Stored { entry: entry(&package, reference.clone(), pinned.digest, None), pinned, package })
}

fn keep(upstream: &Upstream, Artifact { manifest, blobs }: &Artifact) -> Result<Pinned, Failure> {
    let contents = manifest.blobs().map(|blob| blob.digest).zip(blobs).chain([(manifest.digest(), manifest.bytes())]);
    for (digest, content) in contents {
        upstream.write(&digest, content).map_err(|fault| Failure::message(Exit::Failed, fault.cause()))?;
    }
    Ok(Pinned::of(manifest))
}

/// Why a chart cannot be installed from this transfer, however often that is tried.
fn obstacle(chart: &Result<Gathered, Failure>) -> Option<String> {
    match chart {
        Ok(chart) => named::obstacle(&chart.needs, &chart.findings),
        Err(failure) => failure.findings.first().filter(|_| charts::is_lasting(failure)).map(Finding::one_line),
    }
}

fn add(Gathered { entry, pinned, needs, findings }: Gathered, place: &str, draft: &mut Draft) {
    let name = format!("chart {} {}", entry.name, entry.version);
    let named = |finding: Finding| Finding { message: format!("{place}: {name}: {}", finding.message), ..finding };
    draft.faults.add(Exit::Invalid, findings.into_iter().map(named));
    needs.iter().for_each(|need| draft.add_image(need, NeededBy::Chart(entry.digest)));
    draft.placement.add(&entry.reference, &pinned, Claim::Config, (NeededBy::Helm, name));
    draft.keep_small(&pinned);
    // One chart may be listed once for each set of values.
    match draft.charts.iter_mut().find(|known| (&known.reference, known.digest) == (&entry.reference, entry.digest)) {
        Some(known) => known.images.extend(entry.images),
        None => draft.charts.push(entry),
    }
}

/// Makes again the artifacts that ferry packed and the lock's folder lacks. It needs no `helm`.
pub async fn restore(upstream: &Upstream, lock: &Lock) -> Result<(), Failure> {
    let (store, mut findings) = (upstream.store(), Vec::new());
    let web = charts::repository_web(&upstream.client, Default::default());
    let is_whole = |chart: &lock::Chart| {
        store.manifest(&chart.digest).is_ok_and(|it| it.blobs().all(|blob| store.open(&blob.digest).is_ok()))
    };
    for chart in lock.charts.iter().filter(|chart| Artifact::is_packed(&chart.reference) && !is_whole(chart)) {
        if let Err(failure) = pack_again(upstream, chart, &web).await {
            let heading = format!("the lock alone does not give the chart {} {} again", chart.name, chart.version);
            let hint = "copy the `.d` folder that stands beside the lock too, or plan again";
            let incomplete =
                |finding: Finding| Finding { code: Code::LockIncomplete, ..finding.under(&heading).hint(hint) };
            findings.extend(failure.findings.into_iter().map(incomplete));
        }
    }
    Failure::if_errors(Exit::Failed, findings).map(drop)
}

async fn pack_again(upstream: &Upstream, chart: &lock::Chart, web: &Web) -> Result<(), Failure> {
    let url = chart.url.as_ref().ok_or_else(|| Failure::message(Exit::Failed, "it came from a local file"))?;
    let url = url.parse().or_fail(Exit::Failed, "its address is not valid")?;
    let package = Download { web: web.clone(), url, version: chart.version.clone(), digest: None }.fetch().await?;
    // The publisher may have signed it since.
    for package in [package.clone(), package.with_provenance(None)] {
        let artifact = Artifact::of(&package)?;
        if artifact.manifest.digest() == chart.digest {
            return keep(upstream, &artifact).map(drop);
        }
    }
    Err(Failure::message(Exit::Failed, "the repository now has other content under that version"))
}
