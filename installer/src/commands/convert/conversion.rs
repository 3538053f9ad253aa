//! Converts all objects together: they name each other, and what they become shares the cluster's one scope.

use std::collections::{BTreeMap, HashMap, HashSet};

use ferry_report::{Code, Exit, Failure, Finding, count};
use serde_json::{Value, json};

use super::catalogs::{self, Known};
use super::object::{Kind, Object};
use super::subscription::{self, Group, Surroundings};
use super::{cluster_extension, mirror_sets};
use crate::api::{Catalog, Extension, ExtensionSpec, Mirror};

/// An Extension's name becomes the value of a label.
const MAX_NAME: usize = 63;

#[derive(Default)]
pub struct Conversion {
    pub catalogs: Vec<Value>,
    pub extensions: Vec<Value>,
    /// An error stands for an object that is left out.
    pub findings: Vec<Finding>,
}

impl Conversion {
    /// Fails if nothing comes of it. `namespace` is for objects that name none.
    pub fn of(objects: Vec<Object>, namespace: Option<String>, adopt: bool) -> Result<Self, Failure> {
        let mut done = Self::default();
        let mut objects = done.sorted(objects, namespace);
        let mut take = |kinds: &[Kind]| Vec::from_iter(objects.extract_if(.., |object| kinds.contains(&object.kind)));
        let mut sets = take(&[Kind::DigestMirrorSet, Kind::ContentSourcePolicy, Kind::TagMirrorSet]);
        let mut sources = take(&[Kind::CatalogSource, Kind::ClusterCatalog]);
        let mut operators = take(&[Kind::Subscription, Kind::ClusterExtension]);
        let (mut groups, csvs, others) = (take(&[Kind::OperatorGroup]), take(&[Kind::Csv]), take(&[Kind::Other]));

        let catalogs = done.add_catalogs(&mut sources, &mirror_sets::mirrors(&mut sets));
        for set in sets.iter_mut().filter(|_| done.catalogs.is_empty()) {
            set.fault("its rules go into Catalogs, and the input gives none");
        }
        let is_subscribed = |namespace: &Option<String>| {
            operators.iter().any(|it| it.kind == Kind::Subscription && it.namespace == *namespace)
        };
        let idle = Vec::from_iter(groups.extract_if(.., |group| !is_subscribed(&group.namespace)));
        let is_installed = |csv: &Object| operators.iter().any(|it| *it.peek("/status/installedCSV") == *csv.name);
        let unused = idle.iter().chain(csvs.iter().filter(|csv| !is_installed(csv)));
        done.pass_over("no Subscription of the input uses", unused);
        done.pass_over("there is nothing to convert in", others.iter());

        let manual: Vec<_> = operators.iter().filter(|it| subscription::is_manual(it)).cloned().collect();
        let scopes: Vec<_> = groups.iter_mut().map(Group::of).collect();
        let around = Surroundings { catalogs: &catalogs, groups: &scopes, csvs: &csvs, manual: &manual };
        done.add_extensions(&mut operators, &around, adopt);
        done.findings.extend([sets, sources, groups, operators].into_iter().flatten().flat_map(Object::findings));
        if done.catalogs.is_empty() && done.extensions.is_empty() {
            let hint = "give Subscriptions with their OperatorGroups and CatalogSources, or ClusterExtensions with \
                        their ClusterCatalogs";
            done.findings.push(Finding::error(Code::Usage, "found nothing that converts").hint(hint));
            return Err(Failure { exit: Exit::Usage, findings: done.findings });
        }
        Ok(done)
    }

    /// In an order that does not depend on the input's. Of an object that is given twice, the later counts.
    fn sorted(&mut self, objects: Vec<Object>, namespace: Option<String>) -> Vec<Object> {
        let mut by_name = BTreeMap::new();
        for mut object in objects {
            if [Kind::Subscription, Kind::OperatorGroup, Kind::CatalogSource].contains(&object.kind) {
                object.namespace = object.namespace.or(namespace.clone());
            }
            let (spec, later) = (object.peek("/spec").clone(), object.to_string());
            let earlier = by_name.insert((object.kind, object.title()), object);
            if let Some(earlier) = earlier.filter(|earlier| *earlier.peek("/spec") != spec) {
                self.findings.push(Finding::warning(Code::GivenTwice, format!("{later} replaces {earlier}")));
            }
        }
        by_name.into_values().collect()
    }

    fn pass_over<'a>(&mut self, why: &str, objects: impl Iterator<Item = &'a Object>) {
        let causes: Vec<_> = objects.map(Object::to_string).collect();
        if !causes.is_empty() {
            let finding = Finding::warning(Code::PassedOver, format!("{why} {}", count(causes.len(), "object")));
            self.findings.push(Finding { causes, ..finding });
        }
    }

    fn add_catalogs(&mut self, sources: &mut [Object], mirrors: &[Mirror]) -> Vec<Known> {
        let mut names = Names::new(sources);
        let add = |source: &mut Object| {
            let mut known = Known::of(source);
            let spec = match source.kind {
                Kind::CatalogSource => catalogs::from_catalog_source(source, mirrors),
                _ => catalogs::from_cluster_catalog(source, mirrors),
            };
            if spec.access.mirrors.is_empty() {
                source.note(
                    "the input has no mirror rules, so its bundles and images would be pulled from their publishers; add the \
                     ImageDigestMirrorSets, or fill in `spec.mirrors`",
                );
            }
            source.check_name(&known.name, true);
            if source.is_sound() {
                let name = names.give(source, known.namespace.as_deref().unwrap_or("cluster"), usize::MAX);
                self.catalogs.push(json!(Catalog { metadata: source.metadata(&name), spec, status: None }));
                known.converted = Some(name);
            }
            known
        };
        sources.iter_mut().map(add).collect()
    }

    fn add_extensions(&mut self, operators: &mut [Object], around: &Surroundings, adopt: bool) {
        let (mut names, mut packages) = (Names::new(operators), HashMap::new());
        for object in operators {
            let runs = ["/status/installedCSV", "/status/install"].iter().any(|field| !object.peek(field).is_null());
            let spec = match object.kind {
                Kind::Subscription => subscription::convert(object, around),
                _ => cluster_extension::convert(object, around.catalogs),
            };
            object.check_name(&spec.namespace, false);
            object.check_name(&object.name.clone(), true);
            if !object.is_sound() {
                continue;
            }
            if runs && !adopt {
                object.note("OLM runs this operator, and ferry leaves it alone unless you convert with --adopt");
            }
            if let Some(account) = &spec.service_account {
                object
                    .note(format!("ferry applies it as `{account}`; `ferry-installer permissions` prints the rights"));
            }
            let name = names.give(object, &spec.namespace, MAX_NAME);
            if let Some(other) = packages.insert(spec.package.clone(), name.clone()) {
                let hint = "two cannot share CRDs, so keep one, and join their `watchNamespaces`";
                object.note(format!("the Extension `{other}` has the same package: {hint}"));
            }
            let spec = ExtensionSpec { adopt, ..spec };
            self.extensions.push(json!(Extension { metadata: object.metadata(&name), spec, status: None }));
        }
    }
}

/// Names for one kind. An object keeps its own where that is free and fits.
struct Names {
    own: HashSet<String>,
    given: HashSet<String>,
}

impl Names {
    fn new(objects: &[Object]) -> Self {
        Self { own: objects.iter().map(|object| object.name.clone()).collect(), given: HashSet::new() }
    }

    fn give(&mut self, object: &mut Object, namespace: &str, most: usize) -> String {
        let mut name = object.name.clone();
        let mut attempt = 0;
        while name.len() > most || self.given.contains(&name) || attempt > 0 && self.own.contains(&name) {
            attempt += 1;
            let suffix = if attempt == 1 { String::new() } else { format!("-{attempt}") };
            let stem = format!("{:.room$}", format!("{}-{namespace}", object.name), room = MAX_NAME - suffix.len());
            name = format!("{}{suffix}", stem.trim_end_matches(['-', '.']));
        }
        if attempt > 0 {
            object.note(format!("its name is taken or too long, so it becomes `{name}`"));
        }
        self.given.insert(name.clone());
        name
    }
}
