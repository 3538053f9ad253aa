//! From catalogs and a configuration to the bundles that cross, in channels that are valid. No I/O.
//!
//! To what the filters ask for, [`select`] adds dependencies, the bundles of earlier transfers, and the upgrade steps
//! that connect them all. Only the selection is judged: faults elsewhere in a catalog are warnings.

mod bounds;
mod closure;
mod earlier;
mod judge;
mod layout;
mod repair;
mod share;
mod wishes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use ferry_report::Finding;

pub use closure::select;

use crate::subscriptions::Mention;

pub use crate::catalog::BundleId;
use crate::catalog::{Bundle, Catalog, Package};
use crate::range::Version;

/// One entry of a configuration's `operators`.
#[derive(Debug, Clone)]
pub struct Request<'a> {
    /// What messages call the catalog. Where several catalogs could provide a dependency, the dependant's own comes
    /// first and the others follow by this name.
    pub name: String,
    pub catalog: &'a Catalog,
    pub filter: Filter,
    /// The mirrored catalogs of earlier transfers from the same repository. Their bundles stay as they are there,
    /// unless their package is no longer selected, or they are below `minVersion` or too old for `keep_versions`. If
    /// two have a bundle, the first counts.
    pub earlier: Vec<&'a Catalog>,
    /// What left those catalogs before.
    pub retired: Vec<Retired>,
    /// An earlier bundle stays only if it is among this many newest of its channel.
    pub keep_versions: Option<NonZeroUsize>,
    /// The packages that may change. Any other is as in `earlier`, unless these need another version of it.
    pub only: Option<BTreeSet<String>>,
    /// Bundles that cannot cross, such as for a missing image. What depends on them is left out too.
    pub leave_out: BTreeSet<BundleId>,
    /// Whether a channel whose head is left out gives the newest bundle that is not.
    pub falls_back: bool,
    /// The packages that bundles may subscribe to, as far as those have been opened.
    pub mentions: BTreeMap<BundleId, &'a [Mention]>,
}

/// oc-mirror's filter. With no packages it takes every package.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Every bundle of a channel, rather than its head.
    pub full: bool,
    pub packages: Vec<PackageFilter>,
    pub skip_dependencies: bool,
}

#[derive(Debug, Clone, Default)]
pub struct PackageFilter {
    pub name: String,
    pub default_channel: Option<String>,
    /// Empty means all.
    pub channels: Vec<ChannelFilter>,
    pub bounds: Bounds,
    /// Exact bundles, by name or by version. They take the place of the heads, and add to what bounds select.
    pub bundles: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct ChannelFilter {
    pub name: String,
    pub bounds: Bounds,
}

/// As the user wrote them; [`select`] reports what cannot be read. They also limit what dependencies may bring.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min_version: Option<String>,
    pub max_version: Option<String>,
    /// A [`crate::range::UserRange`].
    pub version: Option<String>,
}

/// A bundle that crossed and has left the catalog. A cluster may still run it, so the steps from it to the head stay.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retired {
    pub id: BundleId,
    pub version: Version,
    pub channels: BTreeSet<String>,
    /// `keep_versions` has given it up, so no step stays for it.
    pub is_aged: bool,
}

#[derive(Debug, Clone)]
pub struct Selection {
    /// One for each request. Where a note is an error, it holds what could be selected regardless.
    pub catalogs: Vec<Selected>,
    /// Every error and warning, deprecations included, in the order of the configuration.
    pub notes: Vec<Note>,
}

#[derive(Debug, Clone, Default)]
pub struct Selected {
    /// The kept bundles in valid channels, ready for [`Catalog::pin`] and [`Catalog::write_layer`].
    pub catalog: Catalog,
    /// By package, then oldest first.
    pub bundles: Vec<Kept>,
    /// What was asked for but left out because of `skip_missing`. The bundles of `leave_out` are not repeated.
    pub skipped: Vec<Skipped>,
    /// Bundles of `earlier` that do not stay.
    pub removed: Vec<BundleId>,
    /// Those and the request's `retired`, as far as their packages stay. By package, then name.
    pub retired: Vec<Retired>,
    /// Earlier bundles that stay, with no upgrade path to what is chosen now.
    pub stranded: Vec<BundleId>,
    /// The packages that `only` has left as they were.
    pub frozen: BTreeSet<String>,
}

#[derive(Debug, Clone)]
pub struct Kept {
    pub bundle: Arc<Bundle>,
    pub channels: Vec<String>,
    pub reasons: Vec<Reason>,
    /// The bundle comes from an earlier catalog, so it is pinned already and has its `images`.
    pub earlier: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Skipped {
    /// A package, `PACKAGE/CHANNEL`, or a bundle's name.
    pub name: String,
    pub reason: String,
}

/// Why a bundle crosses. It displays as a phrase for the lock.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Head {
        channel: String,
    },
    Full {
        channel: String,
    },
    InRange {
        channel: String,
        range: String,
    },
    Named,
    /// `of` is the dependant, as `PACKAGE VERSION`.
    Dependency {
        of: String,
        requirement: String,
    },
    /// The operator `of` may create a Subscription for it.
    Subscribed {
        of: String,
    },
    Earlier,
    /// It lies on the way from the version `from` to the head of `channel`.
    UpgradeStep {
        channel: String,
        from: String,
    },
    /// It stands in for the head of `channel`, which is left out.
    Fallback {
        channel: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub place: Place,
    pub finding: Finding,
}

/// The part of the configuration that a note concerns, by position.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub request: usize,
    /// In [`Filter::packages`]. `None` for a package that the filter does not name.
    pub package: Option<usize>,
    /// In [`PackageFilter::channels`].
    pub channel: Option<usize>,
    /// The key at fault, as the configuration spells it, such as `minVersion`.
    pub key: Option<&'static str>,
}

impl<'a> Request<'a> {
    pub fn new(name: impl Into<String>, catalog: &'a Catalog, filter: Filter) -> Self {
        let (earlier, retired, keep_versions, only, leave_out, falls_back, mentions) = Default::default();
        Self {
            name: name.into(),
            catalog,
            filter,
            earlier,
            retired,
            keep_versions,
            only,
            leave_out,
            falls_back,
            mentions,
        }
    }

    fn may_change(&self, package: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(package))
    }

    fn earlier_package(&self, name: &str) -> Option<&'a Package> {
        self.earlier.iter().find_map(|catalog| catalog.packages.get(name))
    }
}

impl Selection {
    pub fn has_errors(&self) -> bool {
        self.notes.iter().any(|note| note.finding.is_error())
    }
}

impl Place {
    fn at(self, key: &'static str) -> Self {
        Self { key: Some(key), ..self }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head { channel } => write!(f, "head of channel {channel}"),
            Self::Full { channel } => write!(f, "in channel {channel}, which is taken in full"),
            Self::InRange { channel, range } => write!(f, "in range {range} of channel {channel}"),
            Self::Named => f.write_str("named in the config"),
            Self::Dependency { of, requirement } => write!(f, "dependency of {of}, which requires {requirement}"),
            Self::Subscribed { of } => write!(f, "dependency of {of}, which may subscribe to it"),
            Self::Earlier => f.write_str("carried by an earlier transfer"),
            Self::UpgradeStep { channel, from } => write!(f, "upgrade step from {from} in channel {channel}"),
            Self::Fallback { channel } => write!(f, "newest whole bundle of channel {channel}"),
        }
    }
}

/// What selecting from one catalog has to say.
#[derive(Debug, Clone, Default)]
struct Report {
    skip_missing: bool,
    notes: Vec<Note>,
    skipped: Vec<Skipped>,
}

impl Report {
    fn add(&mut self, place: Place, finding: Finding) {
        self.notes.push(Note { place, finding });
    }

    /// An error, or with `skip_missing` a warning that `name` is left out.
    fn missing(&mut self, place: Place, name: impl Into<String>, finding: Finding) {
        if !self.skip_missing {
            return self.add(place, finding);
        }
        let name = name.into();
        let reason = Finding { hint: None, ..finding.clone() }.one_line();
        self.add(place, finding.into_warning().cause(format!("so `{name}` is left out")));
        self.skipped.push(Skipped { name, reason });
    }
}
