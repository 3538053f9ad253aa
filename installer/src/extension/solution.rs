//! All Extensions, resolved together. Nothing here does I/O, and the order in which they came plays no part.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, Catalog};
use ferry_olm::facts::Release;
use ferry_olm::range::{UserRange, Version, parse_lenient_version};
use ferry_olm::resolve::{self, Choice, Installed, Member, Movement, Resolution, Resolver, Source};
use ferry_report::Finding;
use serde_json::json;

use super::dependencies::is_automatic;
use super::joint::Joint;
use super::step::{self, Facts};
use super::ties::{Seat, Ties};
use crate::api::{Dependencies, Extension, ExtensionSpec, Force, Problem, Record, Revision, UpdatePolicy};
use crate::catalog::{Known, succession};
use crate::objects::olm::Operator;

/// The cluster at one moment.
#[derive(Clone, Default)]
pub struct World {
    pub extensions: BTreeMap<String, Arc<Extension>>,
    pub records: BTreeMap<String, Arc<Record>>,
    /// Those that are [`succession::in_force`].
    pub catalogs: BTreeMap<String, Known>,
    pub olm: Arc<[Operator]>,
    pub kube: Option<Release>,
    /// Whether an Extension must name a `serviceAccount`.
    pub requires_account: bool,
    /// Follows from the rest: see [`World::with_joints`].
    pub joints: BTreeMap<String, Joint>,
}

/// The next state of every Extension.
pub struct Solution {
    /// The Extension of each member that was resolved. The members after these are OLM's.
    names: Vec<String>,
    /// The Catalog of each source.
    catalogs: Vec<String>,
    pub resolution: Resolution,
    pub ties: Ties,
    /// The dependencies whose place a written Extension of another name can take.
    pub superseded: BTreeSet<String>,
}

impl Revision {
    pub fn catalog_entry(&self) -> Option<Bundle> {
        let Self { package, bundle, image, properties, .. } = self;
        serde_json::from_value(json!({"package": package, "name": bundle, "image": image, "properties": properties}))
            .ok()
    }
}

/// The range of `spec.version`, and with the Manual policy the version that is approved.
pub fn limits(spec: &ExtensionSpec) -> Result<(Option<UserRange>, Option<Version>), Problem> {
    let invalid = |field: &str, error| Problem::new("InvalidSpec", format!("spec.{field}: {error}"));
    let range = spec.version.as_deref().map(str::parse).transpose().map_err(|error| invalid("version", error))?;
    let approved = spec.updates.approved.as_deref().map(parse_lenient_version).transpose();
    let approved = approved.map_err(|error| invalid("updates.approved", error))?;
    // Naming one version is an approval of it.
    Ok((range, approved.max(step::exact_version(spec)).filter(|_| spec.updates.policy == UpdatePolicy::Manual)))
}

/// Why an installer that `requires_account` does nothing for this spec.
pub fn refusal(spec: &ExtensionSpec, requires_account: bool) -> Option<Problem> {
    let message = "this installer changes nothing for an Extension without spec.serviceAccount. Set it; \
                   `ferry-installer permissions` prints an account with the rights that it needs.";
    (requires_account && spec.service_account.is_none()).then(|| Problem::new("ServiceAccountRequired", message))
}

impl World {
    pub fn with_joints(self) -> Self {
        Self { joints: self.find_joints(), ..self }
    }

    pub fn refusal(&self, spec: &ExtensionSpec) -> Option<Problem> {
        refusal(spec, self.requires_account)
    }

    pub fn facts<'a>(&'a self, name: &str, extension: &'a Extension) -> Facts<'a> {
        static NOTHING: std::sync::LazyLock<Record> = std::sync::LazyLock::new(Record::default);
        let record = self.records.get(name).map_or(&*NOTHING, Arc::as_ref);
        let home =
            record.newest().and_then(|it| succession::find(&self.catalogs, it.catalog.as_ref()?)?.1.content.as_ref());
        Facts {
            spec: &extension.spec,
            record,
            catalog_digest: home.map(|home| home.digest),
            offered: home.zip(record.newest()).and_then(|(home, it)| home.catalog.packages.get(&it.package)),
            joint: self.joints.get(name),
        }
    }

    /// The operator that OLM runs in place of this Extension, which has installed nothing yet.
    pub fn rival(&self, facts: &Facts) -> Option<&Operator> {
        let package = facts.spec.package.as_ref().filter(|_| facts.standing().is_none())?;
        let same = self.olm.iter().filter(|operator| operator.bundle.package == *package);
        same.max_by_key(|operator| operator.namespace == facts.spec.namespace)
    }

    /// Equal for two worlds that have the same solution.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.kube.map(|kube| (kube.major, kube.minor, kube.patch)).hash(&mut hasher);
        for (name, known) in &self.catalogs {
            (name, known.spec.priority, &known.spec.replaces, known.content.as_ref().map(|it| it.digest))
                .hash(&mut hasher);
        }
        for (name, extension) in &self.extensions {
            let (facts, metadata) = (self.facts(name, extension), &extension.metadata);
            let (installed, failed) = (facts.standing().map(|it| &it.image), facts.failed().map(|it| &it.version));
            (name, &metadata.uid, metadata.generation, is_automatic(extension), installed, failed).hash(&mut hasher);
            (facts.may_move(), facts.is_on_trial(), facts.record.target.is_some()).hash(&mut hasher);
        }
        for Operator { namespace, bundle, .. } in self.olm.iter() {
            (namespace, &bundle.name, &bundle.version, bundle.provides.len()).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn solve(&self) -> Solution {
        // A catalog that cannot be loaded is an empty one, so that an outage never makes anyone switch to another.
        let empty = Catalog::default();
        let resolver = Resolver::new(self.catalogs.iter().map(|(name, known)| Source {
            name,
            catalog: known.content.as_ref().map_or(&empty, |content| &content.catalog),
            priority: known.spec.priority,
        }));
        let mut solution = self.resolve(&resolver, None);
        let written = self.extensions.iter().filter(|(_, it)| it.metadata.deletion_timestamp.is_none());
        let written = BTreeMap::from_iter(
            written
                .filter(|(_, it)| !is_automatic(it))
                .filter_map(|(name, it)| Some((it.spec.package.as_ref()?, name))),
        );
        for (name, extension) in self.extensions.iter().filter(|(_, it)| is_automatic(it)) {
            let Some(heir) = extension.spec.package.as_ref().and_then(|package| written.get(package)) else { continue };
            let without = self.resolve(&resolver, Some(name));
            let suits_users = solution.ties.users(name).all(|user| without.conflicts(user).next().is_none());
            if without.choice(heir).is_some() && suits_users {
                solution.superseded.insert(name.clone());
            }
        }
        solution
    }

    fn resolve(&self, resolver: &Resolver, without: Option<&String>) -> Solution {
        let (mut names, mut facts, mut members) = (Vec::new(), Vec::new(), Vec::new());
        for (name, extension) in self.extensions.iter().filter(|(name, _)| Some(*name) != without) {
            if let Some(member) = self.member(resolver, name, extension) {
                names.push(name.clone());
                facts.push(self.facts(name, extension));
                members.push(member);
            }
        }
        let adopted = Vec::from_iter(facts.iter().filter(|it| it.spec.adopt).filter_map(|it| it.spec.package.as_ref()));
        let foreign = self.olm.iter().filter(|it| !adopted.contains(&&it.bundle.package));
        members.extend(
            foreign
                .map(|it| Member { dependencies: resolve::Dependencies::Require, ..Member::fixed(it.bundle.clone()) }),
        );
        let forced = facts.iter().zip(&members).filter(|(facts, _)| facts.spec.force.contains(&Force::Dependencies));
        let forced = Vec::from_iter(forced.filter_map(|(_, member)| Some(&*member.installed.as_ref()?.bundle)));
        let resolution = resolver.resolve(&Vec::from_iter(members.iter().map(|it| released(resolver, it, &forced))));

        let choices: BTreeMap<_, _> = resolution.choices.iter().filter_map(|it| Some((it.member?, it))).collect();
        let seats = facts.into_iter().enumerate().map(|(at, facts)| Seat {
            name: &names[at],
            facts,
            member: &members[at],
            choice: choices.get(&at).copied(),
        });
        let ties = Ties::of(resolver, &Vec::from_iter(seats));
        let catalogs = self.catalogs.keys().cloned().collect();
        Solution { names, catalogs, resolution, ties, superseded: BTreeSet::new() }
    }

    fn member(&self, resolver: &Resolver, name: &str, extension: &Extension) -> Option<Member> {
        let (facts, spec) = (self.facts(name, extension), &extension.spec);
        let (standing, is_leaving) = (facts.standing(), extension.metadata.deletion_timestamp.is_some());
        let bundle = standing.and_then(Revision::catalog_entry).map(Arc::new);
        let dependencies = match spec.dependencies {
            _ if spec.force.contains(&Force::Dependencies) => resolve::Dependencies::Ignore,
            // It runs until it has gone, which can take long.
            _ if is_leaving => resolve::Dependencies::Require,
            Dependencies::Install => resolve::Dependencies::Install,
            Dependencies::Require => resolve::Dependencies::Require,
        };
        let chooses = !is_leaving && facts.wanted_from_history().is_none() && self.refusal(spec).is_none();
        let (Some(package), Ok((version, approved)), true) = (&spec.package, limits(spec), chooses) else {
            return bundle.map(|bundle| Member { dependencies, ..Member::fixed(bundle) });
        };

        let (offered, failed) = (self.catalogs.values().filter_map(|it| it.content.as_ref()), facts.failed());
        let offered = offered.filter_map(|content| content.catalog.packages.get(package));
        let is_barred = |bundle: &&Arc<Bundle>| {
            approved.as_ref().is_some_and(|approved| bundle.version.cmp_precedence(approved).is_gt())
                || failed.is_some_and(|failed| failed.covers(&bundle.version.to_string()))
                || self.too_old_for(bundle).is_some()
        };
        let avoid =
            offered.flat_map(|package| package.bundles.values()).filter(is_barred).map(|it| it.name.clone()).collect();
        let movement = if !facts.may_move() || spec.updates.policy == UpdatePolicy::Manual && approved.is_none() {
            Movement::Stay
        } else if spec.force.contains(&Force::UpgradeGraph) {
            Movement::Anywhere
        } else {
            Movement::OneEdge
        };
        let home = standing.and_then(|it| Some(succession::current(&self.catalogs, it.catalog.as_ref()?)));
        let member = Member {
            package: package.clone(),
            version,
            channels: followed_channels(spec, standing),
            catalogs: spec.catalogs.iter().map(|name| succession::current(&self.catalogs, name)).collect(),
            installed: bundle.map(|bundle| Installed { bundle, catalog: home }),
            movement,
            dependencies,
            avoid,
        };
        Some(match self.rival(&facts).filter(|_| spec.adopt) {
            Some(operator) => adopting(resolver, member, &operator.bundle),
            None => member,
        })
    }
}

/// An adoption starts with the version that runs. If the catalogs lack that, it starts with an update of it.
fn adopting(resolver: &Resolver, member: Member, running: &Arc<Bundle>) -> Member {
    let same = Member { version: running.version.to_string().parse().ok(), avoid: Vec::new(), ..member.clone() };
    match resolver.candidates(&same).is_empty() {
        false => same,
        true => Member { installed: Some(Installed { bundle: running.clone(), catalog: None }), ..member },
    }
}

/// `member` without those needs of its installed version that one of `forced` meets, which therefore hold nothing.
fn released(resolver: &Resolver, member: &Member, forced: &[&Bundle]) -> Member {
    let mut member = member.clone();
    let is_forced = |need: &_| forced.iter().any(|provider| resolver.passes(provider, need));
    if let Some(installed) = member.installed.as_mut().filter(|it| it.bundle.requires.iter().any(is_forced)) {
        Arc::make_mut(&mut installed.bundle).requires.retain(|need| !is_forced(need));
    }
    member
}

/// Empty stands for today's default channel.
pub fn followed_channels(spec: &ExtensionSpec, installed: Option<&Revision>) -> Vec<String> {
    match spec.channels.is_empty() {
        true => Vec::from_iter(installed.and_then(|installed| installed.default_channel.clone())),
        false => spec.channels.clone(),
    }
}

impl Solution {
    pub fn choice(&self, extension: &str) -> Option<&Choice> {
        self.resolution.choices.iter().find(|choice| self.extension_of(choice) == Some(extension))
    }

    /// `None` for a dependency that has no Extension yet, or that OLM runs.
    pub fn extension_of(&self, choice: &Choice) -> Option<&str> {
        self.names.get(choice.member?).map(String::as_str)
    }

    pub fn catalog_of(&self, choice: &Choice) -> Option<&str> {
        self.catalogs.get(choice.candidate.source?).map(String::as_str)
    }

    pub fn conflicts(&self, extension: &str) -> impl Iterator<Item = &Finding> {
        let own = move |(at, _): &&(usize, Finding)| self.names.get(*at).is_some_and(|name| name == extension);
        self.resolution.conflicts.iter().filter(own).map(|(_, finding)| finding)
    }

    /// What the next version of `extension` needs.
    pub fn providers(&self, extension: &str) -> impl Iterator<Item = &Choice> {
        let needs = self.choice(extension).into_iter().flat_map(|choice| &choice.needs);
        let packages: BTreeSet<_> = needs.map(|(_, package)| package).collect();
        packages.into_iter().filter_map(|package| self.resolution.choice(package))
    }

    /// The Extensions that the installed or the next version of `extension` needs.
    pub fn dependencies(&self, extension: &str) -> BTreeSet<&str> {
        let next = self.providers(extension).filter_map(|provider| self.extension_of(provider));
        next.chain(self.ties.uses.get(extension).into_iter().flatten().map(String::as_str)).collect()
    }
}
