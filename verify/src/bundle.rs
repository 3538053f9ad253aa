//! What stands against one bundle, whatever else is installed.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ferry_oci::Reference;
use ferry_olm::catalog::Bundle;
use ferry_olm::facts::{BundleFacts, Cluster, Release};
use ferry_report::{Code, Finding};
use serde::Serialize;

use crate::pins::Lacking;

/// With one of these the installer does not apply a bundle. It is an error only in a bundle that an admin would get.
pub(crate) const OBSTACLES: [Code; 6] = [
    Code::ContainerLeftOut,
    Code::InstallForbidden,
    Code::KubeTooNew,
    Code::KubeTooOld,
    Code::NameClash,
    Code::UpdateClash,
];

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BundleVerdict {
    /// The publisher's catalog. A bundle among the additional images has none.
    pub catalog: Option<Reference>,
    pub package: String,
    pub name: String,
    pub version: String,
    pub channels: Vec<String>,
    /// Whether the installer applies it, with its dependencies.
    pub installs: bool,
    /// Whether an install or an update would choose it. Any other is history.
    pub chosen: bool,
    /// The codes of the findings that concern it.
    pub findings: BTreeSet<Code>,
    /// The bundles of other packages that one cluster cannot have beside it, whatever their namespaces.
    pub alternatives: BTreeSet<String>,
    /// Whether an earlier transfer has it.
    #[serde(skip)]
    pub has_crossed: bool,
    /// Why it is an error only now that the whole transfer is known.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

/// A bundle while it is judged.
#[derive(Default)]
pub(crate) struct Judged<'a> {
    pub verdict: BundleVerdict,
    pub facts: Option<Cow<'a, BundleFacts>>,
    pub findings: Vec<Finding>,
    /// The positions of the bundles that it needs directly.
    pub providers: Vec<usize>,
    pub skips_dependencies: bool,
    pub hides_operands: bool,
    /// The undeclared images that it is given, and that are not mirrored.
    pub candidates: BTreeSet<String>,
}

impl<'a> Judged<'a> {
    pub fn new(
        verdict: BundleVerdict,
        facts: Option<Cow<'a, BundleFacts>>,
        lacking: Lacking,
        cluster: &Cluster,
    ) -> Self {
        let mut judged = Self { verdict, ..Self::default() };
        judged.findings = lacking.findings(&judged.label());
        if let Some(facts) = &facts {
            judged.findings.extend(unrenderable(&judged.label(), facts));
            judged.findings.extend(facts.cautions(cluster));
        }
        Self { facts, candidates: lacking.candidates, ..judged }
    }

    pub fn of_catalog(
        bundle: &Bundle,
        verdict: BundleVerdict,
        facts: Option<&'a BundleFacts>,
        lacking: Lacking,
        cluster: &Cluster,
    ) -> Self {
        let mut judged = Self::new(verdict, facts.map(|facts| as_listed(bundle, facts)), lacking, cluster);
        judged.findings.extend(facts.and_then(|facts| mislabelled(bundle, facts)));
        judged.findings.extend(bundle.is_forbidden().then(|| forbidden(bundle)));
        judged.findings.extend(bundle.image.is_empty().then(|| no_image(bundle)));
        judged.hides_operands = facts.is_some_and(|facts| facts.hides_operands_in(bundle));
        if bundle.has_operands {
            judged.settle_operands();
        }
        judged
    }

    /// The config has given its `operands`.
    pub fn settle_operands(&mut self) {
        self.hides_operands = false;
        self.findings.retain(|finding| finding.code != Code::ImageAssembled);
    }

    pub fn label(&self) -> String {
        format!("`{}`", self.verdict.title())
    }

    pub fn unresolved(&mut self, finding: Finding) {
        let hint = "`skipDependencies` is set, so the cluster has to get this from elsewhere";
        self.findings.push(if self.skips_dependencies { finding.into_warning().hint(hint) } else { finding });
    }

    /// Settles what is an error, once it is known whether the bundle is chosen.
    pub fn settle(&mut self) {
        let (verdict, mut is_blocked) = (&mut self.verdict, false);
        for finding in self.findings.iter_mut().filter(|finding| OBSTACLES.contains(&finding.code)) {
            is_blocked |= finding.code != Code::UpdateClash;
            if finding.is_error() || verdict.chosen && finding.code != Code::UpdateClash {
                verdict.obstacle.get_or_insert_with(|| Finding { hint: None, ..finding.clone() }.one_line());
                let way = finding.hint.take().unwrap_or("select another version".to_owned());
                let skip = match verdict.has_crossed {
                    true => "`--skip-missing` keeps this bundle only for the clusters that have it",
                    false => "`--skip-missing` leaves this bundle out",
                };
                *finding = finding.clone().into_error().hint(format!("{way}; {skip}"));
            }
        }
        verdict.installs = !is_blocked && !self.findings.iter().any(Finding::is_error);
        verdict.findings.extend(self.findings.iter().map(|finding| finding.code));
    }
}

impl BundleVerdict {
    /// `PACKAGE VERSION`.
    pub fn title(&self) -> String {
        format!("{} {}", self.package, self.version).trim_end().to_owned()
    }
}

/// The positions of `roots` and of all that they need, however indirectly.
pub(crate) fn closure(all: &[Judged], roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    reach(roots, |at| &all[at].providers)
}

/// The positions of `bundles` and of all that need one of them, however indirectly.
pub(crate) fn dependants(all: &[Judged], bundles: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    let mut users = vec![Vec::new(); all.len()];
    all.iter().enumerate().for_each(|(at, it)| it.providers.iter().for_each(|provider| users[*provider].push(at)));
    reach(bundles, |at| &users[at])
}

fn reach<'e>(starts: impl IntoIterator<Item = usize>, edges: impl Fn(usize) -> &'e [usize]) -> BTreeSet<usize> {
    let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(starts));
    while let Some(at) = pending.pop() {
        if found.insert(at) {
            pending.extend(edges(at));
        }
    }
    found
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
