//! Judges a ferry archive with no network: is it intact, is it trusted, and does it install?
//!
//! [`judge`] answers all three. [`installs`] and [`publishers`] need only a lock and its metadata blobs, so the planner
//! asks the same questions before anything crosses.

mod alone;
#[cfg(feature = "cli")]
mod args;
mod asked;
mod attached;
mod bundle;
mod charts;
mod coexistence;
mod delta;
mod files;
#[cfg(feature = "cli")]
mod html;
mod installs;
mod limits;
mod names;
mod patches;
mod pins;
mod releases;
mod report;
pub mod review;
mod stranded;
mod subscriptions;
mod trust;
mod upgrades;

use std::sync::Arc;

use ferry_archive::{Archive, OnBytes, Transfer};
use ferry_olm::facts::Cluster;

pub use alone::{bundles_alone, own_entry, skips_dependencies};
#[cfg(feature = "cli")]
pub use args::{Args, ClusterArgs, PolicyArgs, TrustArgs, place_parser, run};
pub use attached::{Attached, attached, has_software};
pub use bundle::BundleVerdict;
pub use delta::Delta;
pub use installs::{Installs, KnownFacts, installs};
pub use limits::{Hindrance, hindrances};
pub use patches::Patches;
pub use releases::{Payload, PayloadError, ReleaseKeys, ReleaseVerdict, WrongSignature, release_signatures};
pub use report::{Answer, Contents, ImageRow, Question, Report};
pub use review::Review;
pub use trust::{Signer, Trust, publishers, unseen};

/// How much of an archive is read.
#[derive(Clone, Copy)]
pub enum Depth<'a> {
    /// Every byte, with a callback for progress.
    Everything(OnBytes<'a>),
    /// All but the content of layers, for a caller that hashes those as it reads them.
    AllButLayers,
}

/// What an archive is held to.
#[non_exhaustive]
pub struct Checks {
    pub trust: Trust,
    pub cluster: Cluster,
    /// The transfers that a delta is to be imported on top of.
    pub bases: Vec<Transfer>,
    /// Whether to ask if it installs, which parses every bundle. On by default.
    pub installs: bool,
}

impl Checks {
    pub fn new(trust: Trust) -> Self {
        Self { trust, cluster: Cluster::default(), bases: Vec::new(), installs: true }
    }
}

/// Finds every fault at once. Layers are hashed while bundles are judged.
pub fn judge(archive: &Arc<Archive>, checks: &Checks, depth: Depth<'_>) -> Report {
    let lock = archive.lock();
    let bytes = || match depth {
        Depth::Everything(on_bytes) => archive.check(on_bytes),
        Depth::AllButLayers => archive.check_all_but_layers(),
    };
    let content = || {
        let verdicts = checks.trust.policy().map(|policy| publishers(lock, &**archive, policy));
        (verdicts, checks.installs.then(|| installs(lock, &**archive, &KnownFacts::new(), &checks.cluster)))
    };
    let (bytes, (verdicts, installs)) = std::thread::scope(|scope| {
        let hashing = scope.spawn(bytes);
        let content = content();
        (hashing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), content)
    });
    let layers_read = matches!(depth, Depth::Everything(_));
    let patches = patches::check(&archive.clone().into(), &checks.bases, layers_read);
    Report::new(archive, checks, report::Evidence { bytes, layers_read, patches, verdicts, installs })
}
