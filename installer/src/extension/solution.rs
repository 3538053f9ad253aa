//! All Extensions, resolved together. Nothing here does I/O, and the order in which they came plays no part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, Catalog};
use ferry_olm::range::{UserRange, Version, parse_lenient_version};
use ferry_olm::resolve::{self, Choice, Installed, Member, Movement, Resolution, Resolver, Source};
use ferry_report::Finding;
use serde_json::json;

use super::step::{self, Facts};
use crate::api::{Dependencies, Extension, ExtensionSpec, Force, Problem, Record, Revision, UpdatePolicy};
use crate::catalog::Known;
use crate::objects::short_hash;

/// The cluster at one moment.
#[derive(Clone)]
pub struct World {
    pub extensions: BTreeMap<String, Arc<Extension>>,
    pub records: BTreeMap<String, Arc<Record>>,
    pub catalogs: BTreeMap<String, Known>,
}

/// The next state of every Extension.
pub struct Solution {
    /// The Extension of each member that was resolved.
    names: Vec<String>,
    /// The Catalog of each source.
    catalogs: Vec<String>,
    pub resolution: Resolution,
    /// For each Extension, those that its installed version needs.
    pub uses: BTreeMap<String, BTreeSet<String>>,
    /// For each Extension that is to go back to an earlier version, those that this would break.
    pub rollback_breaks: BTreeMap<String, BTreeSet<String>>,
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

impl World {
    pub fn facts<'a>(&'a self, name: &str, extension: &'a Extension) -> Facts<'a> {
        static NOTHING: std::sync::LazyLock<Record> = std::sync::LazyLock::new(Record::default);
        let record = self.records.get(name).map_or(&*NOTHING, Arc::as_ref);
        let home = record.newest().and_then(|revision| self.catalogs.get(revision.catalog.as_ref()?));
        Facts {
            spec: &extension.spec,
            record,
            catalog_digest: home.and_then(|home| Some(home.content.as_ref()?.digest)),
        }
    }

    /// Equal for two worlds that have the same solution.
    pub fn fingerprint(&self) -> String {
        let catalogs = self
            .catalogs
            .iter()
            .map(|(name, it)| json!([name, it.spec.priority, it.content.as_ref().map(|it| it.digest)]));
        let extensions = self.extensions.iter().map(|(name, extension)| {
            let (facts, metadata) = (self.facts(name, extension), &extension.metadata);
            let (installed, failed) = (facts.standing().map(|it| &it.image), facts.failed().map(|it| &it.version));
            json!([name, metadata.uid, metadata.generation, facts.may_move(), installed, failed])
        });
        short_hash(&catalogs.chain(extensions).collect())
    }

    pub fn solve(&self) -> Solution {
        // A catalog that cannot be loaded is an empty one, so that an outage never makes anyone switch to another.
        let empty = Catalog::default();
        let resolver = Resolver::new(self.catalogs.iter().map(|(name, known)| Source {
            name,
            catalog: known.content.as_ref().map_or(&empty, |content| &content.catalog),
            priority: known.spec.priority,
        }));
        let members = self.extensions.iter().filter_map(|(name, it)| Some((name.clone(), self.member(name, it)?)));
        let (names, members): (Vec<_>, Vec<_>) = members.unzip();

        let installed =
            names.iter().zip(&members).filter_map(|(name, it)| Some((name, &*it.installed.as_ref()?.bundle)));
        let installed: Vec<_> = installed.collect();
        let (mut uses, mut rollback_breaks) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (user, need) in
            installed.iter().flat_map(|(name, bundle)| bundle.requires.iter().map(move |need| (*name, need)))
        {
            for (provider, _) in
                installed.iter().filter(|(name, bundle)| *name != user && resolver.passes(bundle, need))
            {
                uses.entry(user.clone()).or_default().insert((*provider).clone());
                let earlier = self
                    .extensions
                    .get(*provider)
                    .and_then(|it| self.facts(provider, it).wanted_from_history()?.catalog_entry());
                if earlier.is_some_and(|earlier| !resolver.passes(&earlier, need)) {
                    rollback_breaks.entry((*provider).clone()).or_default().insert(user.clone());
                }
            }
        }
        let (resolution, catalogs) = (resolver.resolve(&members), self.catalogs.keys().cloned().collect());
        Solution { names, catalogs, resolution, uses, rollback_breaks }
    }

    fn member(&self, name: &str, extension: &Extension) -> Option<Member> {
        let (facts, spec) = (self.facts(name, extension), &extension.spec);
        let (standing, is_leaving) = (facts.standing(), extension.metadata.deletion_timestamp.is_some());
        let bundle = standing.and_then(Revision::catalog_entry).map(Arc::new);
        let dependencies = match spec.dependencies {
            _ if is_leaving || spec.force.contains(&Force::Dependencies) => resolve::Dependencies::Ignore,
            Dependencies::Install => resolve::Dependencies::Install,
            Dependencies::Require => resolve::Dependencies::Require,
        };
        let chooses = !is_leaving && facts.wanted_from_history().is_none();
        let (Some(package), Ok((version, approved)), true) = (&spec.package, limits(spec), chooses) else {
            return bundle.map(|bundle| Member { dependencies, ..Member::fixed(bundle) });
        };

        let offered = self.catalogs.values().filter_map(|known| known.content.as_ref()?.catalog.packages.get(package));
        let is_barred = |bundle: &&Arc<Bundle>| {
            approved.as_ref().is_some_and(|approved| bundle.version.cmp_precedence(approved).is_gt())
                || facts.failed().is_some_and(|failed| failed.version == bundle.version.to_string())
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
        Some(Member {
            package: package.clone(),
            version,
            channels: followed_channels(spec, standing),
            catalogs: spec.catalogs.clone(),
            installed: bundle.map(|bundle| Installed { bundle, catalog: standing.and_then(|it| it.catalog.clone()) }),
            movement,
            dependencies,
            avoid,
        })
    }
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

    /// `None` for a dependency that has no Extension yet.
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
        next.chain(self.uses.get(extension).into_iter().flatten().map(String::as_str)).collect()
    }
}
