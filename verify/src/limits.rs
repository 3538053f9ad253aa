//! What a pass does not prove. `plan` and `verify` end with it.

use std::collections::BTreeSet;

use ferry_archive::lock::{GapKind, Lock};
use ferry_report::{Code, Finding, count, some_of};
use serde::Serialize;

use crate::BundleVerdict;

/// The warnings about a chosen bundle that a plain "yes" must not hide, each with whether the config asked for it.
const OF_BUNDLES: [(Code, &str, bool); 9] = [
    (Code::Unresolvable, "dependencies skipped", true),
    (Code::OperandsUnknown, "operands unknown", false),
    (Code::CandidatesLeftOut, "some named images not mirrored", false),
    (Code::ImageAssembled, "image names put together at run time", false),
    (Code::NeedsApi, "needs APIs from elsewhere", false),
    (Code::RemovedApi, "made for an older Kubernetes", false),
    (Code::InstallMode, "an update loses an install mode", false),
    (Code::SubscriptionUnmet, "may subscribe to what is not mirrored", false),
    (Code::MayNeedOlm, "may need OLM itself", false),
];

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hindrance {
    pub code: Code,
    pub effect: &'static str,
    /// Whether it is a gap that the config or a flag asked for.
    pub asked_for: bool,
    /// As `PACKAGE VERSION`, or what is left out.
    pub bundles: BTreeSet<String>,
}

impl Hindrance {
    pub fn line(&self, most: usize) -> String {
        format!("{}: {}", self.effect, some_of(&self.bundles, most))
    }
}

pub fn hindrances(lock: &Lock, bundles: &[BundleVerdict]) -> Vec<Hindrance> {
    let gaps = [(GapKind::Skipped, Code::Skipped, "left out"), (GapKind::Blocked, Code::ImageLeftOut, "blocked")];
    let gaps = gaps.map(|(kind, code, effect)| {
        let names = lock.gaps.iter().filter(|gap| gap.kind == kind).map(|gap| gap.name.clone());
        Hindrance { code, effect, asked_for: true, bundles: names.collect() }
    });
    let titles = |counts: &dyn Fn(&BundleVerdict) -> bool| {
        bundles.iter().filter(|it| counts(it)).map(BundleVerdict::title).collect()
    };
    let of_bundles = OF_BUNDLES.map(|(code, effect, asked_for)| {
        let bundles = titles(&|it| (it.chosen || asked_for) && it.installs && it.findings.contains(&code));
        Hindrance { code, effect, asked_for, bundles }
    });
    let (code, effect) = (Code::NotInstalled, "history that would not install or update");
    let bundles = titles(&|it| if it.installs { it.findings.contains(&Code::UpdateClash) } else { !it.chosen });
    let history = Hindrance { code, effect, asked_for: false, bundles };
    let (code, effect) = (Code::SparseIndex, "for OLM and node rules, the registry must accept sparse indexes");
    let sparse = Hindrance { code, effect, asked_for: false, bundles: sparse(lock) };
    gaps.into_iter().chain(of_bundles).chain([history, sparse]).filter(|it| !it.bundles.is_empty()).collect()
}

fn sparse(lock: &Lock) -> BTreeSet<String> {
    lock.images.iter().filter(|image| !image.absent.is_empty()).map(|image| image.reference.to_string()).collect()
}

pub(crate) fn sparse_indexes(lock: &Lock) -> Option<Finding> {
    let sparse = Some(sparse(lock)).filter(|sparse| !sparse.is_empty())?;
    let message = format!("platforms are left out of {}, which makes each sparse", count(sparse.len(), "index"));
    let finding = Finding::warning(Code::SparseIndex, message)
        .cause(some_of(sparse, 3))
        .cause("on any registry they work with ferry-installer, with `ferry rewrite`, and by their tags")
        .cause("stock OLM, releases and node rules need the index's own digest, which most registries then refuse");
    Some(finding.hint("for those, see whether `ferry check` says yes to sparse indexes, or take all platforms"))
}
