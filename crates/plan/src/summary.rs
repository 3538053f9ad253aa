//! What a plan comes to, by package.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use ferry_archive::Transfer;
use ferry_archive::lock::{Bundle, Gap, GapKind, Lock, Warnings};
use ferry_oci::{Digest, Reference, StoreError};
use ferry_report::{Code, Finding, Size, Table, count, printable, write_line};
use ferry_trust::Verdict;
use ferry_verify::{BundleVerdict, Hindrance, hindrances};
use serde::Serialize;

/// Every size counts a blob once, however many images share it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    catalogs: Vec<CatalogSummary>,
    releases: Vec<ReleaseSummary>,
    /// The digest of the graph image.
    graph: Option<Digest>,
    charts: Vec<ChartSummary>,
    /// The entries of `files` and of `manifests`.
    files: Vec<FileSummary>,
    images: usize,
    attachments: usize,
    bytes: u64,
    /// Less the layers that all `--since` locks have.
    delta_bytes: u64,
    /// The bytes that `--platform` would save with each platform.
    platform_savings: BTreeMap<String, u64>,
    publishers: String,
    gaps: Vec<Gap>,
    hindrances: Vec<Hindrance>,
    pub warnings: Vec<Finding>,
    #[serde(skip)]
    pub(crate) known: Warnings,
}

#[derive(Serialize)]
struct CatalogSummary {
    reference: Reference,
    digest: Digest,
    packages: Vec<PackageSummary>,
}

#[derive(Serialize)]
struct ReleaseSummary {
    version: String,
    architecture: String,
    digest: Digest,
    /// With its payload.
    images: usize,
    bytes: u64,
    reasons: Vec<String>,
}

#[derive(Serialize)]
struct ChartSummary {
    name: String,
    version: String,
    images: usize,
    bytes: u64,
}

#[derive(Serialize)]
struct FileSummary {
    name: String,
    source: String,
    images: usize,
    bytes: u64,
}

/// The digests and sizes of all that each image is made of.
type Parts = HashMap<Digest, Vec<(Digest, u64)>>;

#[derive(Serialize)]
struct PackageSummary {
    name: String,
    versions: Vec<String>,
    images: usize,
    bytes: u64,
    /// The codes of the warnings about its bundles.
    warnings: BTreeSet<Code>,
}

impl Summary {
    pub fn new(
        Transfer { lock, store }: &Transfer,
        since: &[Transfer],
        bundles: &[BundleVerdict],
        publishers: Option<&[Verdict]>,
        warnings: Vec<Finding>,
    ) -> Result<Self, StoreError> {
        let mut parts: Parts = HashMap::new();
        for image in &lock.images {
            for manifest in image.manifests(&**store)? {
                let blobs = manifest.blobs().map(|blob| (blob.digest, blob.size));
                parts.entry(image.digest).or_default().extend(blobs.chain([(manifest.digest(), manifest.size())]));
            }
        }
        let mut codes: HashMap<_, BTreeSet<Code>> = HashMap::new();
        for verdict in bundles {
            codes
                .entry((verdict.catalog.as_ref(), &verdict.package))
                .or_default()
                .extend(verdict.findings.iter().copied());
        }
        let catalogs = lock.catalogs.iter().map(|catalog| {
            let packages = catalog.bundles.chunk_by(|a, b| a.package == b.package).map(|bundles| {
                let warnings = codes.get(&(Some(&catalog.reference), &bundles[0].package)).cloned().unwrap_or_default();
                PackageSummary::new(bundles, &parts, warnings)
            });
            CatalogSummary {
                reference: catalog.reference.clone(),
                digest: catalog.digest,
                packages: packages.collect(),
            }
        });
        let releases = lock.releases.iter().map(|release| ReleaseSummary {
            version: release.version.clone(),
            architecture: release.architecture.clone(),
            digest: release.digest,
            images: release.images.len() + 1,
            bytes: size_of(release.images.iter().chain([&release.digest]), &parts),
            reasons: release.reasons.clone(),
        });
        let charts = lock.charts.iter().map(|chart| ChartSummary {
            name: chart.name.clone(),
            version: chart.version.clone(),
            images: BTreeSet::from_iter(chart.images.values()).len(),
            bytes: size_of(chart.images.values().chain([&chart.digest]), &parts),
        });
        let files = lock.file_sets().map(|set| FileSummary {
            name: set.name.clone(),
            source: set.source.to_string(),
            images: BTreeSet::from_iter(set.images.values()).len(),
            bytes: size_of(set.images.values().chain([&set.digest]), &parts),
        });
        let bytes = total(lock.metadata_blobs(&**store)?.values().chain(lock.layers.values()));
        Ok(Self {
            catalogs: catalogs.collect(),
            releases: releases.collect(),
            graph: lock.graph.as_ref().map(|graph| graph.mirrored.digest),
            charts: charts.collect(),
            files: files.collect(),
            images: lock.published_images().count(),
            attachments: lock.images.iter().map(|image| image.attachments.len()).sum(),
            bytes,
            delta_bytes: bytes - already_across(lock, since),
            platform_savings: crate::savings::by_platform(lock, &**store)?,
            publishers: ferry_trust::summarize(publishers),
            gaps: lock.gaps.clone(),
            hindrances: hindrances(lock, bundles),
            known: if since.is_empty() {
                lock.warnings.clone()
            } else {
                Warnings::after(since.iter().map(|it| &*it.lock))
            },
            warnings,
        })
    }

    /// The warnings for a terminal: what is new since the last transfer in full, and the rest in brief.
    pub fn news(&self) -> Vec<Finding> {
        self.known.abridge(self.warnings.iter().cloned())
    }

    /// Whether `--skip-missing` left anything out.
    pub fn is_partial(&self) -> bool {
        self.gaps.iter().any(|gap| gap.kind == GapKind::Skipped)
    }

    /// The last lines of the whole summary.
    pub fn totals(&self) -> String {
        let bundles = self.catalogs.iter().flat_map(|catalog| &catalog.packages).map(|package| package.versions.len());
        let counts = [
            (self.releases.len(), "release"),
            (usize::from(self.graph.is_some()), "graph image"),
            (self.catalogs.len(), "catalog"),
            (bundles.sum(), "bundle"),
            (self.charts.len(), "chart"),
            (self.files.len(), "file set"),
            (self.images, "image"),
            (self.attachments, "attachment"),
        ];
        let counts: Vec<_> =
            counts.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)).collect();
        let mut text = format!("{}: {} ({} bytes)", counts.join(", "), Size(self.bytes), self.bytes);
        if self.delta_bytes < self.bytes {
            text += &format!(", of which {} of layers crossed earlier", Size(self.bytes - self.delta_bytes));
        }
        let lines =
            self.hindrances.iter().map(|each| each.line(if each.code == Code::Skipped { usize::MAX } else { 12 }));
        lines.fold(format!("{text}\n{}", self.publishers), |text, line| format!("{text}\n{}", printable(&line)))
    }
}

fn total<'a>(sizes: impl Iterator<Item = &'a u64>) -> u64 {
    sizes.fold(0, |sum, size| size.saturating_add(sum))
}

fn size_of<'a>(images: impl IntoIterator<Item = &'a Digest>, parts: &Parts) -> u64 {
    let sizes: BTreeMap<Digest, u64> =
        images.into_iter().filter_map(|image| parts.get(image)).flatten().copied().collect();
    total(sizes.values())
}

fn already_across(lock: &Lock, since: &[Transfer]) -> u64 {
    let is_across = |layer| !since.is_empty() && since.iter().all(|earlier| earlier.lock.layers.contains_key(layer));
    total(lock.layers.iter().filter(|(layer, _)| is_across(*layer)).map(|(_, size)| size))
}

impl PackageSummary {
    /// `bundles` are those of one package, and not none.
    fn new(bundles: &[Bundle], parts: &Parts, warnings: BTreeSet<Code>) -> Self {
        let images = bundles.iter().flat_map(|bundle| bundle.images.values().copied().chain(bundle.image.digest()));
        let images: BTreeSet<Digest> = images.collect();
        Self {
            name: bundles[0].package.clone(),
            versions: bundles.iter().map(|bundle| bundle.version.clone()).collect(),
            images: images.len(),
            bytes: size_of(&images, parts),
            warnings,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.releases.is_empty() {
            let mut table = Table::new(["RELEASE", "ARCHITECTURE", "IMAGES", "SIZE", "BYTES", "WHY"]);
            for ReleaseSummary { version, architecture, images, bytes, reasons, .. } in &self.releases {
                table.row([version, architecture, images, &Size(*bytes), bytes, &reasons.join("; ")]);
            }
            writeln!(f, "{table}")?;
        }
        for CatalogSummary { reference, digest, packages } in &self.catalogs {
            let mut table = Table::new(["PACKAGE", "VERSIONS", "IMAGES", "SIZE", "BYTES", "WARNINGS"]);
            for PackageSummary { name, versions, images, bytes, warnings } in packages {
                let versions = match &versions[..] {
                    [first, _, _, _, .., last] => format!("{first} to {last} ({})", versions.len()),
                    few => few.join(", "),
                };
                let warnings = Vec::from_iter(warnings.iter().map(Code::to_string)).join(", ");
                table.row([name, &versions, images, &Size(*bytes), bytes, &warnings]);
            }
            writeln!(f, "catalog {reference} ({})\n{table}", digest.short())?;
        }
        if !self.charts.is_empty() {
            let mut table = Table::new(["CHART", "VERSION", "IMAGES", "SIZE", "BYTES"]);
            for ChartSummary { name, version, images, bytes } in &self.charts {
                table.row([name, version, images, &Size(*bytes), bytes]);
            }
            writeln!(f, "{table}")?;
        }
        if !self.files.is_empty() {
            let mut table = Table::new(["FILES", "IMAGES", "SIZE", "BYTES", "FROM"]);
            for FileSummary { name, source, images, bytes } in &self.files {
                table.row([name, images, &Size(*bytes), bytes, source]);
            }
            writeln!(f, "{table}")?;
        }
        for (platform, saved) in &self.platform_savings {
            let (rest, saved) = (Size(self.bytes.saturating_sub(*saved)), Size(*saved));
            write_line(f, format_args!("--platform {platform} would save {saved}, and carry {rest}"))?;
        }
        f.write_str(&self.totals())
    }
}
