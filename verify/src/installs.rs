//! Whether everything in a transfer would install, as far as that can be known without a cluster.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock::{self, GapKind, Lock};
use ferry_oci::{Digest, Reference, Store};
use ferry_olm::catalog::{Bundle, BundleId, Catalog, CatalogImage, Fault, Keep};
use ferry_olm::facts::{BundleFacts, Cluster};
use ferry_olm::resolve::{Listed, Resolver, Source};
use ferry_report::{Code, Finding, some_of};
use rayon::prelude::*;

use crate::alone::{bundles_alone, own_entry, skips_dependencies};
use crate::asked::{self, Asked};
use crate::bundle::{BundleVerdict, Judged, OBSTACLES, closure, dependants};
use crate::coexistence::{incompatible, offered_twice};
use crate::names::Names;
use crate::pins::Mirrored;
use crate::releases::{self, ReleaseVerdict};
use crate::upgrades::{self, Paths};

/// Each bundle in work holds its largest manifest in memory, so their number does not grow with the machine.
const MAX_BUNDLES_IN_WORK: usize = 4;

/// Facts that the caller has already, by the digest of the bundle's image.
pub type KnownFacts = HashMap<Digest, BundleFacts>;

#[derive(Clone, Debug, Default)]
pub struct Installs {
    /// An error means that something which an admin would get does not install.
    pub findings: Vec<Finding>,
    pub bundles: Vec<BundleVerdict>,
    pub releases: Vec<ReleaseVerdict>,
}

impl Installs {
    /// Whether a finding is the bundle's own fault or the cluster's, whatever else the transfer lacks.
    pub fn is_obstacle(finding: &Finding) -> bool {
        OBSTACLES.contains(&finding.code)
    }
}

/// Judges a lock and its metadata blobs. Bundles that `known` lacks are read from `store`.
pub fn installs(lock: &Lock, store: &dyn Store, known: &KnownFacts, cluster: &Cluster) -> Installs {
    let (mirrored, mut findings) = (Mirrored::new(lock), Vec::new());
    let read = |entry| Some((entry, read_catalog(entry, store).map_err(|fault| findings.push(*fault)).ok()?));
    let catalogs: Vec<_> = lock.catalogs.iter().filter_map(read).collect();
    let listed = catalogs.iter().flat_map(|(_, catalog)| catalog.bundles()).filter_map(|b| mirrored.bundle_image(b));
    let mut wanted: BTreeSet<Digest> = listed.collect();
    let mut alone = bundles_alone(lock, store);
    alone.retain(|image| !wanted.contains(&image.digest));
    wanted.extend(alone.iter().map(|image| image.digest));
    let read = read_facts(store, wanted.into_iter().filter(|digest| !known.contains_key(digest)).collect());

    let names: Vec<_> = catalogs.iter().map(|(entry, _)| entry.reference.to_string()).collect();
    let resolver =
        Resolver::new(catalogs.iter().zip(&names).map(|((_, catalog), name)| Source { name, catalog, priority: 0 }));
    let (asked, facts) = (asked::packages(lock), [known, &read]);
    let (bundles, positions, steps) = Default::default();
    let mut judge = Judge {
        lock,
        store,
        cluster,
        mirrored: &mirrored,
        resolver: &resolver,
        asked,
        facts,
        bundles,
        positions,
        steps,
    };
    for (source, (entry, catalog)) in catalogs.iter().enumerate() {
        findings.extend(catalog_findings(entry, catalog));
        findings.extend(crate::stranded::check(entry, catalog));
        judge.add_catalog(source, entry, catalog);
    }
    // A catalog that cannot be read may hold what the others need.
    if catalogs.len() == lock.catalogs.len() {
        judge.resolve();
    }
    let is_resolved = |(source, bundle): &(usize, &Arc<Bundle>)| {
        let findings = &judge.bundles[judge.positions[&(*source, BundleId::of(bundle))]].findings;
        findings.iter().all(|finding| finding.code != Code::Unresolvable)
    };
    let listed = catalogs.iter().enumerate().flat_map(|(at, (_, it))| it.bundles().map(move |bundle| (at, bundle)));
    let together = incompatible(&resolver, listed.filter(is_resolved).map(|(_, bundle)| bundle));
    judge.add_alone(&alone);
    crate::subscriptions::check(&mut judge.bundles, &Vec::from_iter(catalogs.iter().map(|(_, catalog)| catalog)));

    let mut result = judge.finish();
    for release in &lock.releases {
        let (verdict, findings) = releases::judge(release, lock, &mirrored, store);
        result.releases.push(verdict);
        result.findings.extend(findings);
    }
    findings.append(&mut result.findings);
    findings.extend(crate::charts::incomplete(lock, &mirrored));
    findings.extend(crate::files::incomplete(lock, &mirrored, store));
    findings.extend(offered_twice(lock).into_iter().chain(together).chain(skipped(lock)));
    findings.extend(crate::limits::sparse_indexes(lock));
    // A bundle that two catalogs hold is reported once.
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.clone()));
    Installs { findings, ..result }
}

struct Judge<'a> {
    lock: &'a Lock,
    store: &'a dyn Store,
    cluster: &'a Cluster,
    mirrored: &'a Mirrored<'a>,
    resolver: &'a Resolver<'a>,
    asked: HashMap<&'a str, Asked<'a>>,
    facts: [&'a KnownFacts; 2],
    bundles: Vec<Judged<'a>>,
    /// Where `bundles` has those of the catalogs.
    positions: HashMap<Listed, usize>,
    /// From one of `bundles` to another, and whether a cluster would take that step.
    steps: BTreeMap<(usize, usize), bool>,
}

impl<'a> Judge<'a> {
    fn facts(&self, digest: Digest) -> Option<&'a BundleFacts> {
        self.facts.iter().find_map(|facts| facts.get(&digest))
    }

    fn add_catalog(&mut self, source: usize, entry: &lock::Catalog, catalog: &Catalog) {
        let earlier: HashSet<_> = entry.bundles.iter().filter(|b| b.earlier).map(|b| (&b.package, &b.name)).collect();
        let is_earlier = |bundle: &Bundle| earlier.contains(&(&bundle.package, &bundle.name));
        let (name, skips_dependencies) = (entry.reference.to_string(), skips_dependencies(self.lock, &entry.reference));
        for package in catalog.packages.values() {
            let (unnamed, first) = (Asked::default(), self.bundles.len());
            let asked = self.asked.get(&*package.name).unwrap_or(&unnamed);
            let paths = Paths::of(self.resolver, &name, package, asked, is_earlier);
            let mut of_steps = paths.crd_changes(|bundle| self.mirrored.bundle_image(bundle), self.store);
            let stuck = upgrades::without_upgrade_path(package, is_earlier);
            for bundle in package.bundles.values() {
                let facts = self.mirrored.bundle_image(bundle).and_then(|digest| self.facts(digest));
                let channels = package.channels.values().filter(|channel| channel.entry(&bundle.name).is_some());
                let verdict = BundleVerdict {
                    catalog: Some(entry.reference.clone()),
                    package: bundle.package.clone(),
                    name: bundle.name.clone(),
                    version: bundle.version.to_string(),
                    channels: channels.map(|channel| channel.name.clone()).collect(),
                    chosen: paths.chosen.contains(&*bundle.name),
                    has_crossed: is_earlier(bundle),
                    ..BundleVerdict::default()
                };
                let mut lacking = self.mirrored.lacking_in_catalog(bundle, facts);
                if verdict.chosen && bundle.has_operands {
                    self.mirrored.add_operands(&mut lacking, &asked.operands);
                }
                let mut judged = Judged::of_catalog(bundle, verdict, facts, lacking, self.cluster);
                judged.findings.extend(stuck.contains(&*bundle.name).then(|| upgrades::no_upgrade_path(bundle)));
                judged.findings.extend(of_steps.extract_if(.., |(to, _)| *to == bundle.name).map(|(_, it)| it));
                self.positions.insert((source, BundleId::of(bundle)), self.bundles.len());
                self.bundles.push(Judged { skips_dependencies, ..judged });
            }
            let at: HashMap<_, _> = package.bundles.keys().map(String::as_str).zip(first..).collect();
            self.steps.extend(paths.steps.iter().map(|((from, to), is_taken)| ((at[from], at[to]), *is_taken)));
        }
    }

    fn resolve(&mut self) {
        for (listed, providers) in self.resolver.needs_of_each() {
            let Some(bundle) = self.positions.get(&listed).map(|at| &mut self.bundles[*at]) else { continue };
            match providers {
                Ok(all) => bundle.providers = all.iter().filter_map(|it| self.positions.get(it).copied()).collect(),
                Err(finding) => bundle.unresolved(finding),
            }
        }
    }

    /// Their dependencies may come from the catalogs, or be others of the list.
    fn add_alone(&mut self, images: &[&lock::Image]) {
        let images = Vec::from_iter(images.iter().filter_map(|image| Some((*image, self.facts(image.digest)?))));
        let entries = Vec::from_iter(images.iter().map(|(image, _)| own_entry(self.store, &image.digest)));
        let peers =
            entries.iter().zip(self.bundles.len()..).filter_map(|(it, at)| Some((at, Arc::new(it.clone()?.ok()?))));
        let (peer_positions, peers): (Vec<_>, Vec<_>) = peers.unzip();
        for ((image, facts), entry) in images.into_iter().zip(entries) {
            let package = if facts.package.is_empty() { image.reference.to_string() } else { facts.package.clone() };
            let (name, version) = (facts.name.clone(), facts.version.clone());
            let verdict = BundleVerdict { package, name, version, chosen: true, ..BundleVerdict::default() };
            let (operands, mut lacking) =
                (asked::operands_of_image(self.lock, &image.reference), self.mirrored.lacking_alone(facts));
            self.mirrored.add_operands(&mut lacking, operands.as_deref().unwrap_or_default());
            let mut judged = Judged::new(verdict, Some(Cow::Borrowed(facts)), lacking, self.cluster);
            judged.skips_dependencies = skips_dependencies(self.lock, &image.reference);
            let named = facts.images.iter().map(|it| it.reference.clone());
            judged.hides_operands = facts.hides_operands(named.filter(|it| self.mirrored.serves(it)));
            if operands.is_some() {
                judged.settle_operands();
            }
            match entry.map(|entry| entry.map(|entry| (self.resolver.closure_beside(&entry, &peers), entry))) {
                Some(Ok((Ok(choices), entry))) => {
                    let listed = choices.iter().filter_map(|it| Some((it.candidate.source?, BundleId::of(&it.candidate.bundle))));
                    judged.providers.extend(listed.filter_map(|it| self.positions.get(&it)));
                    let is_needed = |peer: &Bundle| peer.package != entry.package && entry.requires.iter().any(|need| self.resolver.passes(peer, need));
                    judged.providers.extend(peers.iter().zip(&peer_positions).filter(|(it, _)| is_needed(it)).map(|(_, at)| at));
                }
                Some(Ok((Err(finding), _))) => judged.unresolved(finding.hint(
                    "name a catalog that has it under `operators`, list its bundle image too, or set `skipDependencies` on this image",
                )),
                Some(Err(refusal)) => judged.findings.push(refusal),
                None => {}
            }
            self.bundles.push(judged);
        }
    }

    fn finish(self) -> Installs {
        let Self { mut bundles, steps, cluster, lock, .. } = self;
        let chosen = bundles.iter().enumerate().filter(|(_, it)| it.verdict.chosen).map(|(at, _)| at);
        for at in closure(&bundles, chosen) {
            bundles[at].verdict.chosen = true;
        }
        for at in dependants(&bundles, (0..bundles.len()).filter(|at| is_given_up(lock, &bundles[*at].verdict))) {
            bundles[at].verdict.chosen = false;
        }
        let names = Names::new(&bundles, cluster);
        let mut findings = names.alternatives(&mut bundles);
        for at in 0..bundles.len() {
            let found = [names.within_install(&bundles, at), foreign_apis(&bundles, at, cluster)];
            bundles[at].findings.extend(found.into_iter().flatten());
        }
        for (&(from, to), &is_taken) in &steps {
            let is_taken = is_taken && bundles[to].verdict.chosen;
            let jam = names.within_step(&bundles, from, to).map(|it| if is_taken { it } else { it.into_warning() });
            let modes = upgrades::lost_modes(&bundles[from], &bundles[to]).filter(|_| is_taken);
            bundles[to].findings.extend(jam.into_iter().chain(modes));
        }
        findings.extend(unknown_images(&mut bundles));
        bundles.iter_mut().for_each(Judged::settle);
        let failing = bundles.iter().enumerate().filter(|(_, it)| !it.verdict.installs).map(|(at, _)| at);
        for at in dependants(&bundles, failing) {
            bundles[at].verdict.installs = false;
        }
        let (verdicts, own): (_, Vec<_>) = bundles.into_iter().map(|it| (it.verdict, it.findings)).unzip();
        Installs {
            findings: own.into_iter().flatten().chain(findings).collect(),
            bundles: verdicts,
            releases: Vec::new(),
        }
    }
}

/// `--skip-missing` cannot take out a bundle that has crossed, so it makes that history.
fn is_given_up(lock: &Lock, bundle: &BundleVerdict) -> bool {
    let name = lock::Gap::new_installs_of(&bundle.name);
    bundle.has_crossed && lock.gaps.iter().any(|gap| gap.kind == GapKind::Skipped && gap.name == name)
}

/// The installer waits for each API of a bundle's objects that is not optional.
fn foreign_apis(all: &[Judged], at: usize, cluster: &Cluster) -> Option<Finding> {
    let needed = all[at].facts.as_ref().map(|facts| &facts.foreign_apis).filter(|apis| !apis.is_empty())?;
    let given = closure(all, [at]).into_iter().filter_map(|at| all[at].facts.as_ref()).flat_map(|it| &it.own_apis);
    let given = BTreeSet::from_iter(given);
    let lacking = needed.iter().filter(|api| !given.contains(api) && !cluster.serves(&api.0));
    let lacking = Vec::from_iter(lacking.map(|(group, kind)| format!("{kind} of {group}")));
    (!lacking.is_empty()).then(|| {
        Finding::warning(Code::NeedsApi, format!("{} installs only on a cluster that has more APIs", all[at].label()))
            .cause(format!("it ships {}, which none of its dependencies brings", some_of(lacking, 6)))
            .hint("mirror and install what provides those first")
    })
}

/// One warning for the images that operators are given and the mirror lacks, and one for those that nobody can see.
fn unknown_images(bundles: &mut [Judged]) -> Vec<Finding> {
    let (mut candidates, mut hiding) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
    for Judged { verdict, candidates: own, hides_operands, .. } in bundles {
        if !own.is_empty() {
            verdict.findings.insert(Code::CandidatesLeftOut);
            candidates.entry(verdict.package.clone()).or_default().append(own);
        }
        if *hides_operands {
            verdict.findings.insert(Code::OperandsUnknown);
            hiding.insert(verdict.package.clone());
        }
    }
    let candidates = Finding {
        causes: candidates.iter().map(|(package, images)| format!("{package}: {}", some_of(images, 4))).collect(),
        ..Finding::warning(Code::CandidatesLeftOut, "some operators' settings name images that are not mirrored").hint(
            "they install without these, but what uses one will not run; the lock's `gaps` say why each is absent",
        )
    };
    let hiding = Finding {
        causes: hiding.into_iter().collect(),
        ..Finding::warning(
            Code::OperandsUnknown,
            "operands unknown: some operators may create workloads, and name no image for them",
        )
        .hint(
            "give each its `operands` (or `[]`) under `packages`, or under `packageOperands` to keep the selection as it \
             is; `ferry-installer rehearse PACKAGE` finds them",
        )
    };
    [candidates, hiding].into_iter().filter(|finding| !finding.causes.is_empty()).collect()
}

fn skipped(lock: &Lock) -> Option<Finding> {
    let skipped = lock.gaps.iter().filter(|gap| gap.kind == GapKind::Skipped);
    let causes: Vec<_> = skipped.map(|gap| format!("{}: {}", gap.name, gap.reason)).collect();
    let finding = Finding::warning(Code::Skipped, "--skip-missing left out part of what was asked for");
    (!causes.is_empty()).then_some(Finding { causes, ..finding })
}

fn read_catalog(entry: &lock::Catalog, store: &dyn Store) -> Result<Catalog, Box<Finding>> {
    let message = format!("cannot read the mirrored catalog of {}", entry.reference);
    let read = CatalogImage::read(store, &entry.mirrored.digest, Keep::Nothing);
    Ok(read.map_err(|error| Finding::error(Code::ContentUnreadable, message).caused_by(&error))?.catalog)
}

fn read_facts(store: &dyn Store, digests: Vec<Digest>) -> KnownFacts {
    with_few_threads(|| {
        digests.par_iter().with_max_len(1).map(|digest| (*digest, BundleFacts::read_image(store, digest))).collect()
    })
}

/// Runs parallel work on bundles.
pub(crate) fn with_few_threads<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let threads = rayon::current_num_threads().min(MAX_BUNDLES_IN_WORK);
    match rayon::ThreadPoolBuilder::new().num_threads(threads).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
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
