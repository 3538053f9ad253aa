//! Whether everything in a transfer would install, as far as that can be known without a cluster.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock::{self, GapKind, Lock};
use ferry_oci::{Digest, ImageConfig, Reference, Store};
use ferry_olm::bundle::PACKAGE_ANNOTATION;
use ferry_olm::catalog::{Bundle, Catalog, CatalogImage, Fault, Keep};
use ferry_olm::facts::{BundleFacts, Cluster, Release};
use ferry_olm::resolve::{Resolver, Source};
use ferry_report::{Code, Finding, count, some_of};
use rayon::prelude::*;
use serde::Serialize;

use crate::coexistence::{clashes, incompatible, offered_twice};
use crate::pins::{Lacking, Mirrored};
use crate::releases::{self, ReleaseVerdict};
use crate::upgrades::{no_upgrade_path, unsafe_steps, without_upgrade_path};

/// Each bundle in work holds its largest manifest in memory, so their number does not grow with the machine.
const MAX_BUNDLES_IN_WORK: usize = 4;

/// The codes of warnings that a plain "yes" must not hide, each with what it says of a bundle.
pub const HINDRANCES: &[(Code, &str)] = &[
    (Code::KubeTooOld, "will not install on this version of Kubernetes"),
    (Code::KubeTooNew, "will not install, as this version of Kubernetes has removed an API"),
    (Code::Unresolvable, "will not install without dependencies that the config skips"),
    (Code::ContainerLeftOut, "will not install without containers that the config blocks"),
    (Code::InstallForbidden, "will not install, as the publisher forbids it"),
    (Code::ImageLeftOut, "may need images that the config blocks"),
];

/// Facts that the caller has already, by the digest of the bundle's image.
pub type KnownFacts = HashMap<Digest, BundleFacts>;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Installs {
    /// An error means that something would not install. What only a cluster can decide is a warning.
    pub findings: Vec<Finding>,
    pub bundles: Vec<BundleVerdict>,
    pub releases: Vec<ReleaseVerdict>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BundleVerdict {
    /// The publisher's catalog. A bundle among the additional images has none.
    pub catalog: Option<Reference>,
    pub package: String,
    pub name: String,
    pub version: String,
    pub channels: Vec<String>,
    /// Whether no error concerns it.
    pub installs: bool,
    /// The codes of the findings that concern it.
    pub findings: BTreeSet<Code>,
}

/// Judges a lock and its metadata blobs. Bundles that `known` lacks are read from `store`.
pub fn installs(lock: &Lock, store: &dyn Store, known: &KnownFacts, cluster: &Cluster) -> Installs {
    let mut judge = Judge { cluster, result: Installs::default(), candidates: BTreeMap::new(), crds: BTreeMap::new() };
    let mirrored = Mirrored::new(lock);
    let catalogs: Vec<_> = lock.catalogs.iter().filter_map(|entry| Some((entry, judge.read(entry, store)?))).collect();
    let listed = catalogs.iter().flat_map(|(_, catalog)| catalog.bundles()).filter_map(|b| mirrored.bundle_image(b));
    let mut wanted: BTreeSet<Digest> = listed.collect();
    let in_catalogs: HashSet<_> = lock
        .catalogs
        .iter()
        .flat_map(|c| c.bundles.iter().chain(&c.superseded))
        .filter_map(|b| b.image.digest())
        .collect();
    let is_alone =
        |digest| !wanted.contains(digest) && !in_catalogs.contains(digest) && is_bundle_image(lock, store, digest);
    let alone: Vec<_> = lock.images.iter().filter(|image| is_alone(&image.digest)).collect();
    wanted.extend(alone.iter().map(|image| image.digest));
    let read = read_facts(store, wanted.into_iter().filter(|digest| !known.contains_key(digest)).collect());
    let facts_of = |digest: Digest| known.get(&digest).or_else(|| read.get(&digest));

    let names: Vec<_> = catalogs.iter().map(|(entry, _)| entry.reference.to_string()).collect();
    let resolver =
        Resolver::new(catalogs.iter().zip(&names).map(|((_, catalog), name)| Source { name, catalog, priority: 0 }));
    // A catalog that cannot be read may hold what the others need.
    let unresolved = if catalogs.len() == lock.catalogs.len() { resolver.uninstallable() } else { BTreeMap::new() };

    for (position, (entry, catalog)) in catalogs.iter().enumerate() {
        let is_excused = lock.gaps.iter().any(|gap| gap.kind == GapKind::Dependencies && gap.name == names[position]);
        judge.result.findings.extend(catalog_findings(entry, catalog));
        judge.result.findings.extend(crate::stranded::check(entry, catalog));
        let earlier: HashSet<_> = entry.bundles.iter().filter(|b| b.earlier).map(|b| (&b.package, &b.name)).collect();
        for package in catalog.packages.values() {
            let is_earlier = |bundle: &Bundle| earlier.contains(&(&bundle.package, &bundle.name));
            let stuck = without_upgrade_path(package, is_earlier);
            let unsafe_steps = unsafe_steps(package, is_earlier, |bundle| mirrored.bundle_image(bundle), store);
            for bundle in package.bundles.values() {
                let facts = mirrored.bundle_image(bundle).and_then(facts_of).map(|facts| as_listed(bundle, facts));
                let facts = facts.as_deref();
                let mut findings = Vec::from_iter(facts.and_then(|facts| mislabelled(bundle, facts)));
                findings.extend(bundle.property("olm.deprecated").next().map(|_| forbidden(bundle)));
                let unresolved = unresolved.get(&(position, &bundle.package, &bundle.name)).cloned();
                findings.extend(unresolved.map(|finding| if is_excused { excused(finding) } else { finding }));
                findings.extend(stuck.contains(bundle.name.as_str()).then(|| no_upgrade_path(bundle)));
                findings.extend(unsafe_steps.iter().filter(|(to, _)| *to == bundle.name).map(|(_, step)| step.clone()));
                findings.extend(bundle.image.is_empty().then(|| no_image(bundle)));
                let channels = package.channels.values().filter(|channel| channel.entry(&bundle.name).is_some());
                let verdict = BundleVerdict {
                    catalog: Some(entry.reference.clone()),
                    channels: channels.map(|channel| channel.name.clone()).collect(),
                    ..BundleVerdict::new(&bundle.package, &bundle.name, &bundle.version.to_string())
                };
                judge.bundle(verdict, facts, mirrored.lacking_in_catalog(bundle, facts), findings);
            }
        }
    }
    let obstacles = crate::alone::obstacles(alone.iter().map(|image| image.digest), store, &resolver);
    for (image, facts) in alone.into_iter().filter_map(|image| Some((image, facts_of(image.digest)?))) {
        let package = if facts.package.is_empty() { image.reference.to_string() } else { facts.package.clone() };
        let verdict = BundleVerdict::new(&package, &facts.name, &facts.version);
        let findings = Vec::from_iter(obstacles.get(&image.digest).cloned());
        judge.bundle(verdict, Some(facts), mirrored.lacking_alone(facts), findings);
    }
    for release in &lock.releases {
        let (verdict, findings) = releases::judge(release, lock, &mirrored, store);
        judge.result.releases.push(verdict);
        judge.result.findings.extend(findings);
    }
    judge.result.findings.extend(crate::charts::incomplete(lock));
    judge.result.findings.extend(offered_twice(lock));
    let failing: HashSet<_> = unresolved.keys().map(|(_, package, name)| (*package, *name)).collect();
    let is_resolved = |bundle: &&Arc<Bundle>| !failing.contains(&(&*bundle.package, &*bundle.name));
    judge.result.findings.extend(incompatible(
        &resolver,
        catalogs.iter().flat_map(|(_, catalog)| catalog.bundles()).filter(is_resolved),
    ));
    judge.finish(lock)
}

impl BundleVerdict {
    fn new(package: &str, name: &str, version: &str) -> Self {
        let [package, name, version] = [package, name, version].map(str::to_owned);
        Self { catalog: None, package, name, version, channels: Vec::new(), installs: true, findings: BTreeSet::new() }
    }
}

struct Judge<'a> {
    cluster: &'a Cluster,
    result: Installs,
    /// Undeclared images that are not mirrored, by package.
    candidates: BTreeMap<String, BTreeSet<String>>,
    /// The packages that ship each CRD.
    crds: BTreeMap<String, BTreeSet<String>>,
}

impl Judge<'_> {
    fn read(&mut self, entry: &lock::Catalog, store: &dyn Store) -> Option<Catalog> {
        let read = CatalogImage::read(store, &entry.mirrored.digest, Keep::Nothing).map_err(|error| {
            let message = format!("cannot read the mirrored catalog of {}", entry.reference);
            self.result.findings.push(Finding::error(Code::ContentUnreadable, message).caused_by(&error));
        });
        read.ok().map(|image| image.catalog)
    }

    fn bundle(
        &mut self,
        verdict: BundleVerdict,
        facts: Option<&BundleFacts>,
        lacking: Lacking,
        mut findings: Vec<Finding>,
    ) {
        let label = format!("`{}`", format!("{} {}", verdict.package, verdict.version).trim_end());
        findings.extend(lacking.findings(&label));
        if !lacking.candidates.is_empty() {
            self.candidates.entry(verdict.package.clone()).or_default().extend(lacking.candidates);
        }
        if let Some(facts) = facts {
            findings.extend(unrenderable(&label, facts));
            findings.extend(facts.cautions(self.cluster));
            for crd in &facts.crds {
                self.crds.entry(crd.clone()).or_default().insert(verdict.package.clone());
            }
        }
        let installs = !findings.iter().any(Finding::is_error);
        let codes = findings.iter().map(|finding| finding.code).collect();
        self.result.bundles.push(BundleVerdict { installs, findings: codes, ..verdict });
        self.result.findings.extend(findings);
    }

    fn finish(mut self, lock: &Lock) -> Installs {
        let skipped = lock.gaps.iter().filter(|gap| gap.kind == GapKind::Skipped);
        let causes: Vec<_> = skipped.map(|gap| format!("{}: {}", gap.name, gap.reason)).collect();
        if !causes.is_empty() {
            self.result.findings.push(Finding {
                causes,
                ..Finding::warning(Code::Skipped, "--skip-missing left out part of what was asked for")
            });
        }
        if !self.candidates.is_empty() {
            let message = format!(
                "the settings of {} name images that are not mirrored",
                count(self.candidates.len(), "package")
            );
            let list = |(package, images): (&String, &BTreeSet<String>)| format!("{package}: {}", some_of(images, 2));
            let finding = Finding {
                causes: self.candidates.iter().map(list).collect(),
                ..Finding::warning(Code::CandidatesLeftOut, message)
            };
            let hint = "they install without these, but some features may not work; `additionalImages` adds an image";
            self.result.findings.push(finding.hint(hint));
        }
        self.result.findings.extend(clashes(&self.crds));
        // A bundle that two catalogs hold is reported once.
        let mut seen = HashSet::new();
        self.result.findings.retain(|finding| seen.insert(finding.clone()));
        self.result
    }
}

fn read_facts(store: &dyn Store, digests: Vec<Digest>) -> KnownFacts {
    let read =
        || digests.par_iter().with_max_len(1).map(|digest| (*digest, BundleFacts::read_image(store, digest))).collect();
    let threads = rayon::current_num_threads().min(MAX_BUNDLES_IN_WORK);
    match rayon::ThreadPoolBuilder::new().num_threads(threads).build() {
        Ok(pool) => pool.install(read),
        Err(_) => read(),
    }
}

/// The planner keeps a bundle's layers with the metadata blobs, so no other image needs a closer look.
fn is_bundle_image(lock: &Lock, store: &dyn Store, digest: &Digest) -> bool {
    let image =
        store.image(digest).ok().filter(|image| image.blobs().all(|blob| !lock.layers.contains_key(&blob.digest)));
    let config = image.and_then(|image| ImageConfig::read(store, &image).ok());
    config.is_some_and(|config| config.labels.contains_key(PACKAGE_ANNOTATION))
}

/// A catalog must be valid, and must offer exactly what the lock lists, since that list is what people approve.
fn catalog_findings(entry: &lock::Catalog, catalog: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    let faults: Vec<_> = catalog.faults.iter().filter(|fault| fault.is_error()).map(Fault::to_string).collect();
    if !faults.is_empty() {
        let message = format!("the mirrored catalog of {} is not valid", entry.reference);
        findings.push(Finding { causes: faults, ..Finding::error(Code::CatalogInvalid, message) });
    }
    let digest = |image: &str| image.parse::<Reference>().ok()?.digest();
    let offered: BTreeSet<_> = catalog.bundles().map(|b| (&b.package, &b.name, digest(&b.image))).collect();
    let listed: BTreeSet<_> = entry.bundles.iter().map(|b| (&b.package, &b.name, b.image.digest())).collect();
    if offered != listed {
        let names: BTreeSet<_> = offered.symmetric_difference(&listed).map(|(_, name, _)| name).collect();
        let message = format!("the mirrored catalog of {} and the lock disagree", entry.reference);
        findings.push(
            Finding::error(Code::CatalogDiffers, message)
                .cause(format!("on {}", some_of(names, 20)))
                .hint("plan and mirror again"),
        );
    }
    findings
}

fn excused(unresolved: Finding) -> Finding {
    unresolved.into_warning().hint("`skipDependencies` is set, so the cluster has to get this from elsewhere")
}

/// Publishers set `olm.maxOpenShiftVersion` in the catalog once a bundle is out, and that is where clusters read it.
/// The installer obeys the `minKubeVersion` of both.
fn as_listed<'a>(bundle: &Bundle, facts: &'a BundleFacts) -> Cow<'a, BundleFacts> {
    let mut facts = Cow::Borrowed(facts);
    let limits = Vec::from_iter(bundle.max_openshift_versions().map(str::to_owned));
    if !limits.is_empty() {
        facts.to_mut().max_openshift_versions = limits;
    }
    let listed = &bundle.summary.min_kube_version;
    let own = facts.min_kube_version.as_deref().and_then(|own| own.parse::<Release>().ok());
    if listed.parse().is_ok_and(|listed| own.is_none_or(|own| own.is_below(listed))) {
        facts.to_mut().min_kube_version = Some(listed.to_string());
    }
    facts
}

fn mislabelled(bundle: &Bundle, facts: &BundleFacts) -> Option<Finding> {
    (!facts.name.is_empty() && facts.name != bundle.name).then(|| {
        Finding::warning(Code::BundleDiffers, format!("the image of `{}` holds `{}`", bundle.name, facts.name))
            .cause(format!("that is what an install of `{bundle}` would run"))
            .hint("tell the catalog's publisher")
    })
}

fn forbidden(bundle: &Bundle) -> Finding {
    Finding::warning(Code::InstallForbidden, format!("`{bundle}` will not install"))
        .cause("its publisher has marked it `olm.deprecated`, which only allows upgrades away from it")
        .hint("select another version")
}

fn no_image(bundle: &Bundle) -> Finding {
    Finding::error(Code::ImageMissing, format!("`{bundle}` has no bundle image, only manifests inside the catalog"))
}

fn unrenderable(label: &str, facts: &BundleFacts) -> Option<Finding> {
    let finding = if facts.faults.iter().any(|fault| fault.code == Code::BundleUnreadable) {
        Finding::error(Code::ContentUnreadable, format!("cannot read the bundle {label}"))
    } else {
        Finding::error(Code::BundleInvalid, format!("{label} does not render"))
            .hint("select another version, or ask its publisher for a fix")
    };
    let without_hint = |fault: &Finding| Finding { hint: None, ..fault.clone() }.one_line();
    (!facts.renders()).then(|| Finding { causes: facts.faults.iter().map(without_hint).collect(), ..finding })
}
