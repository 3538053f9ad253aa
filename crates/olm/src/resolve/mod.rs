//! The one resolver behind `plan`, `verify` and the installer.
//!
//! A solution has at most one bundle of each package and meets every dependency, and no package that it adds shares an
//! API with another. Among solutions it prefers catalogs by priority (then the dependant's own, then by name), the
//! default channel, bundles that are not deprecated, the channel's head and then newer versions. The order of the
//! input never matters.

mod closure;
mod explain;
mod member;
mod offers;
mod problem;
mod resolution;
mod rule;
mod solver;

use std::sync::Arc;

use ferry_report::Finding;

pub use closure::Listed;
pub use offers::Resolver;
pub(crate) use offers::{Obstacle, Standing};
pub(crate) use rule::Rule;

use crate::catalog::{Bundle, Catalog, Dependency};
use crate::range::UserRange;

/// A catalog to resolve from.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub catalog: &'a Catalog,
    /// The higher one wins.
    pub priority: i32,
}

/// A package that someone asked for or has installed. Its limits hold too where another bundle depends on it.
#[derive(Debug, Clone, Default)]
pub struct Member {
    pub package: String,
    /// An installed bundle outside the range moves towards it, through whatever lies between.
    pub version: Option<UserRange>,
    /// Empty means the default channel.
    pub channels: Vec<String>,
    /// Names of [`Source`]s, for the package and for what it needs directly. Empty means all.
    pub catalogs: Vec<String>,
    pub installed: Option<Installed>,
    pub movement: Movement,
    pub dependencies: Dependencies,
    /// Names of bundles not to install or move to, such as one that has failed.
    pub avoid: Vec<String>,
    /// It is there only because others need it, so they choose their versions first.
    pub is_dependency: bool,
}

#[derive(Debug, Clone)]
pub struct Installed {
    /// It need not be in any catalog. [`Bundle`] says how to store it.
    pub bundle: Arc<Bundle>,
    /// While a source has this name, and the member allows it, updates come from there alone.
    pub catalog: Option<String>,
}

/// What an installed member may do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Movement {
    /// Stay, or take one of [`crate::catalog::Package::upgrades`].
    #[default]
    OneEdge,
    Stay,
    /// Go straight to the best bundle in range, whatever the graph says; down too, if the range demands it.
    Anywhere,
}

/// What is done about a member's own dependencies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dependencies {
    /// Packages are added to meet them.
    #[default]
    Install,
    /// Other members must meet them.
    Require,
    Ignore,
}

/// A bundle, and where it is on offer.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub bundle: Arc<Bundle>,
    /// Its position in the resolver's sources. `None` for an installed bundle that stays.
    pub source: Option<usize>,
    /// The most preferred channel that has it. `None` for an installed bundle that stays.
    pub channel: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    New,
    Stay,
    Move,
}

/// The next state of one package.
#[derive(Debug, Clone)]
pub struct Choice {
    pub candidate: Candidate,
    /// Its position in the members. `None` for a package that is added as a dependency.
    pub member: Option<usize>,
    pub change: Change,
    /// Each of its dependencies that another package meets, with that package.
    pub needs: Vec<(Dependency, String)>,
    /// The packages whose change must not come later than this one's.
    pub after: Vec<String>,
    /// For an installed member that does not take its best step, why.
    pub held: Option<Finding>,
}

/// The next state of all members. One that cannot be satisfied holds up no other.
#[derive(Debug, Clone, Default)]
pub struct Resolution {
    /// By package. Every installed member is here, if only to stay.
    pub choices: Vec<Choice>,
    /// By package, the position of each member that cannot have what it asks for, with the reasons and what to change.
    ///
    /// The codes are `package-missing`, `channel-missing`, `version-missing`, `no-upgrade-path`, `duplicate-package`
    /// and `unresolvable`.
    pub conflicts: Vec<(usize, Finding)>,
    /// The members of each group in which a search ran out of its budget.
    pub given_up: Vec<usize>,
}

impl Member {
    pub fn new(package: impl Into<String>) -> Self {
        Self { package: package.into(), ..Self::default() }
    }

    /// A bundle that is there and does not move: one that OLM installed, or one given by its image.
    pub fn fixed(bundle: Arc<Bundle>) -> Self {
        let package = bundle.package.clone();
        Self { installed: Some(Installed { bundle, catalog: None }), movement: Movement::Stay, ..Self::new(package) }
    }
}

impl Choice {
    pub fn package(&self) -> &str {
        &self.candidate.bundle.package
    }
}
