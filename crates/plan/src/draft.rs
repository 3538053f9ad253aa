//! A lock in the making.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_archive::lock::{
    Catalog, Chart, FileSet, Fingerprint, Gap, GapKind, Graph, LOCK_VERSION, Lock, NeededBy, Release, Removal,
};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Finding};
use ferry_verify::KnownFacts;

use crate::continuity::{self, EarlierCatalog};
use crate::faults::Faults;
use crate::gather::{Gathered, Need, Outcome};
use crate::lineage::Lineage;
use crate::placement::{Claim, Placement};
use crate::upstream::Pinned;

#[derive(Default)]
pub struct Draft {
    pub faults: Faults,
    pub placement: Placement,
    pub catalogs: Vec<Catalog>,
    pub releases: Vec<Release>,
    pub graph: Option<Graph>,
    pub charts: Vec<Chart>,
    pub files: Vec<FileSet>,
    pub manifests: Vec<FileSet>,
    pub gaps: BTreeSet<Gap>,
    /// Those of catalogs and of the graph image; the others follow from the placement.
    pub layers: BTreeMap<Digest, u64>,
    /// The blobs of placed images that are metadata blobs, such as those of bundles.
    pub metadata_blobs: HashSet<Digest>,
    /// The catalogs of the transfers that this one continues.
    pub earlier: Vec<EarlierCatalog>,
    /// The images of the bundles that `--only` leaves as they were.
    pub frozen: HashSet<Digest>,
    /// What a receipt has and this transfer has not, with all of its package.
    pub unnamed: BTreeSet<Removal>,
    /// The same for a package that the publisher still has, with what stands for the package's name.
    pub withdrawn: BTreeMap<Removal, Digest>,
    facts: KnownFacts,
}

impl Draft {
    /// Records what `--skip-missing` leaves out, and hands the reason back.
    pub fn skip(&mut self, name: &str, reason: String) -> String {
        self.gaps.insert(Gap { kind: GapKind::Skipped, name: name.to_owned(), reason: reason.clone() });
        reason
    }

    /// For a catalog, or a bundle that is in none.
    pub fn skip_dependencies(&mut self, of: &Reference) {
        let reason = "`skipDependencies` is set".to_owned();
        self.gaps.insert(Gap { kind: GapKind::Dependencies, name: of.to_string(), reason });
    }

    pub fn add_bundle(&mut self, bundle: &Gathered) {
        bundle.own.iter().for_each(|own| self.add_image(own, NeededBy::Operators));
        self.add_contents(bundle);
    }

    /// Adds a bundle whose own image the config has placed already. Its layers may still have failed to come.
    pub fn add_listed_bundle(&mut self, bundle: &Gathered) {
        let failed = bundle.own.iter().filter(|own| own.pinned().is_none());
        failed.for_each(|own| self.add_image(own, NeededBy::AdditionalImages));
        self.add_contents(bundle);
    }

    fn add_contents(&mut self, bundle: &Gathered) {
        // A bundle that has no image fails the plan, which still lists the faults of its other images.
        let user = bundle.digest().map_or(NeededBy::Operators, NeededBy::Bundle);
        bundle.needs.iter().for_each(|need| self.add_image(need, user));
        self.faults.add(Exit::Invalid, bundle.findings.iter().cloned());
        if let (Some(own), Some(facts)) = (bundle.own.as_ref().and_then(Need::pinned), &bundle.facts) {
            let of_bundle = |finding: &Finding| finding.clone().cause(format!("of `{}`", facts.name));
            self.faults.warn(facts.warnings.iter().filter(|finding| finding.code == Code::ImageInvalid).map(of_bundle));
            self.keep_small(own);
            self.facts.insert(own.digest, facts.as_ref().clone());
        }
    }

    pub fn keep_small(&mut self, image: &Pinned) {
        self.metadata_blobs.extend(image.tree.blobs.keys());
    }

    pub fn add_image(&mut self, Need { reference, reason, earlier, keeps_name, outcome, .. }: &Need, user: NeededBy) {
        match outcome {
            Outcome::Pinned(pinned) => {
                let claim = match (earlier, reference.digest()) {
                    (Some(_), _) => Claim::Earlier,
                    (None, Some(_)) => Claim::Decorative,
                    (None, None) if *keeps_name => Claim::Pulled,
                    (None, None) => Claim::Bundle,
                };
                self.placement.add(reference, pinned, claim, (user, reason.clone()));
            }
            Outcome::Gap(gap) => {
                // The catalog of the earlier transfer lists it by digest too.
                let by_digest = earlier.map(|digest| reference.bare().with_digest(digest).to_string());
                self.gaps.extend(by_digest.map(|name| Gap { name, ..gap.clone() }));
                self.gaps.insert(gap.clone());
            }
            Outcome::Unavailable(fault) => self.faults.unavailable(reference, fault, reason.clone()),
        }
    }

    pub fn finish(
        mut self,
        request: serde_json::Value,
        lineage: &Lineage,
        allow_removal: bool,
    ) -> (Lock, KnownFacts, Faults) {
        let built = self.catalogs.iter().map(|catalog| &catalog.mirrored);
        let built = built.chain(self.graph.iter().map(|graph| &graph.mirrored));
        let (images, clashes) = self.placement.settle(built, lineage);
        self.faults.add(Exit::Usage, clashes);
        let trees = self.placement.pinned().map(|pinned| &pinned.tree);
        self.layers.extend(trees.flat_map(|tree| tree.blobs.iter().chain(&tree.attached_layers)));
        self.layers.retain(|digest, _| !self.metadata_blobs.contains(digest));

        self.charts.sort();
        self.files.sort();
        self.manifests.sort();
        let bundles = self.catalogs.iter().flat_map(|catalog| &catalog.bundles);
        let packages: HashSet<_> = bundles.map(|bundle| Fingerprint::hide(&bundle.package)).collect();
        let (versions, whole): (BTreeMap<_, _>, _) =
            self.withdrawn.into_iter().partition(|it| packages.contains(&it.1));
        self.unnamed.extend(whole.into_keys());
        let mut lock = Lock {
            version: LOCK_VERSION,
            stream: lineage.stream.clone(),
            removals: versions.into_keys().collect(),
            request,
            catalogs: self.catalogs,
            releases: self.releases,
            graph: self.graph,
            charts: self.charts,
            files: self.files,
            manifests: self.manifests,
            images,
            layers: self.layers,
            gaps: self.gaps.into_iter().collect(),
            warnings: Default::default(),
            archive: None,
        };
        // A plan with holes would seem to remove all that it could not fetch.
        if !self.faults.has_errors() {
            let findings = continuity::join(&mut lock, lineage, &self.earlier, self.unnamed, allow_removal);
            self.faults.add(Exit::Usage, findings);
        }
        (lock, self.facts, self.faults)
    }
}
