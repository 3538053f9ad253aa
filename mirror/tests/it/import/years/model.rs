//! The six rules, in terms of what the admins did. It reads locks and the registry, and none of ferry's records.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ferry_archive::lock::{Catalog, Lock};
use ferry_oci::{Descriptor, Digest};
use ferry_testkit::Registry;
use serde_json::Value;

use super::steps::TEAMS;

/// A path below the prefix, and a digest.
pub type Name = (String, Digest);
/// A path below the prefix, and a tag.
pub type Tag = (String, String);

#[derive(Clone)]
pub struct Head {
    /// Its position among the team's archives.
    pub archive: usize,
    pub stream: String,
    pub lock: Arc<Lock>,
    /// What an admin has deleted or retired since.
    pub given_up: BTreeSet<Name>,
}

/// An image that a moving tag has had upstream.
#[derive(Clone)]
pub struct Build {
    pub source: String,
    pub generation: u32,
    pub is_dated: bool,
}

#[derive(Default)]
pub struct Model {
    pub heads: [Option<Head>; TEAMS],
    /// What the cluster runs, pins or could roll back to.
    pub cluster: BTreeSet<Name>,
    /// The `Catalog` that the cluster has of each team.
    pub applied: [Option<String>; TEAMS],
    pub builds: BTreeMap<Digest, Build>,
    /// The packages of each mirrored catalog.
    pub packages: BTreeMap<Digest, BTreeSet<String>>,
    /// The entries of each image's `.sig` tag, from upstream and from the inside.
    pub signatures: BTreeMap<Name, Vec<Descriptor>>,
    /// What each tag has been seen to have, oldest first.
    pub seen: BTreeMap<Tag, Vec<Digest>>,
}

pub fn bundle_images(lock: &Lock, catalog: &Catalog, is_meant: impl Fn(&str, &str) -> bool) -> BTreeSet<Name> {
    let bundles = catalog.bundles.iter().filter(|bundle| is_meant(&bundle.package, &bundle.name));
    let digests: BTreeSet<_> = bundles.flat_map(|it| it.images.values().copied().chain(it.image.digest())).collect();
    let images = lock.images.iter().filter(|image| digests.contains(&image.digest));
    images.map(|image| (image.path.clone(), image.digest)).collect()
}

pub fn is_whole(inside: &Registry, path: &str, selector: &str) -> Option<Digest> {
    let manifest = inside.manifest(&format!("mirror/{path}{selector}"))?;
    manifest.blobs().all(|blob| inside.blob_path(&blob.digest).is_file()).then(|| manifest.digest())
}

impl Head {
    fn images(&self) -> impl Iterator<Item = &ferry_archive::lock::Image> {
        self.lock.all_images().filter(|image| !self.given_up.contains(&(image.path.clone(), image.digest)))
    }
}

impl Model {
    pub fn live(&self) -> impl Iterator<Item = &Head> {
        self.heads.iter().flatten()
    }

    /// What rules 1 and 2 ask for by digest.
    pub fn needed(&self) -> BTreeSet<Name> {
        let images = self.live().flat_map(Head::images).map(|image| (image.path.clone(), image.digest));
        images.chain(self.cluster.iter().cloned()).collect()
    }

    /// Rules 1 and 2.
    pub fn check_content(&self, inside: &Registry) -> Result<(), String> {
        let has_signatures = |name @ (path, digest): &Name| {
            self.signatures.get(name).is_none_or(|entries| {
                let list = inside.manifest(&format!("mirror/{path}:{}.sig", digest.as_tag()));
                list.is_some_and(|list| entries.iter().all(|entry| list.layers().contains(entry)))
            })
        };
        for name @ (path, digest) in &self.needed() {
            let rule = if self.cluster.contains(name) { "rule 2" } else { "rule 1" };
            if is_whole(inside, path, &format!("@{digest}")).is_none() || !has_signatures(name) {
                return Err(format!("{rule}: {path}@{digest} does not pull with its signatures"));
            }
        }
        let tags = self.live().flat_map(Head::images).filter_map(|image| Some((&image.path, image.tag.as_ref()?)));
        for (path, tag) in BTreeSet::from_iter(tags) {
            if !is_whole(inside, path, &format!(":{tag}")).is_some_and(|now| has_signatures(&(path.clone(), now))) {
                return Err(format!("rule 1: {path}:{tag} does not pull with its signatures"));
            }
        }
        Ok(())
    }

    /// Rule 3, for the step that has just been taken. `before` are the heads as they were.
    pub fn check_moves(&mut self, inside: &Registry, before: &[Head], is_allowed: bool) -> Result<(), String> {
        for (name @ (path, tag), seen) in &mut self.seen {
            let Some(now) = inside.digest(&format!("mirror/{path}:{tag}")) else { continue };
            let was = seen.last().copied().filter(|was| *was != now);
            let had_it = seen
                .iter()
                .position(|it| *it == now)
                .is_some_and(|at| Some(at) < seen.iter().position(|it| Some(*it) == was));
            seen.extend((seen.last() != Some(&now)).then_some(now));
            let is_in_use = |source: Option<&str>| {
                let mut images = before.iter().flat_map(Head::images);
                images.any(|it| {
                    (&it.path, it.tag.as_ref()) == (path, Some(tag))
                        && source.is_none_or(|source| it.reference.repository() == source)
                })
            };
            let Some(was) = was.filter(|_| !is_allowed && is_in_use(None)) else { continue };
            let fault = match (self.builds.get(&was), self.builds.get(&now)) {
                (Some(was), Some(now)) if was.source != now.source => {
                    is_in_use(Some(&was.source)).then_some("went to another source")
                }
                // Nothing tells the order of two undated images that two streams bring.
                (Some(was), Some(now)) => {
                    (now.generation < was.generation && (now.is_dated || had_it)).then_some("went back in time")
                }
                _ => (!self.packages[&was].is_subset(&self.packages[&now])).then_some("lost a package"),
            };
            if let Some(fault) = fault {
                return Err(format!("rule 3: {name:?} {fault}, from {was} to {now}"));
            }
        }
        Ok(())
    }

    /// Rule 5, as far as the files go: the team's catalog is there, and the cluster's Catalog leads to it.
    pub fn check_catalogs(&self, objects: &[Value], has_own_place: impl Fn(usize) -> bool) -> Result<(), String> {
        for (team, head) in self.heads.iter().enumerate().filter(|(team, _)| has_own_place(*team)) {
            let Some(head) = head else { continue };
            for catalog in &head.lock.catalogs {
                let object =
                    catalog_object(objects, catalog).ok_or(format!("rule 5: no Catalog has {}", catalog.place()))?;
                let is_it = |name: &String| {
                    object["metadata"]["name"] == **name
                        || object["spec"]["replaces"].as_array().is_some_and(|old| old.contains(&name.as_str().into()))
                };
                if let Some(applied) = self.applied[team].as_ref().filter(|applied| !is_it(applied)) {
                    return Err(format!("rule 5: nothing follows the Catalog {applied} in {objects:?}"));
                }
            }
        }
        Ok(())
    }
}

pub fn catalog_object<'a>(objects: &'a [Value], catalog: &Catalog) -> Option<&'a Value> {
    let image = format!("/mirror/{}@{}", catalog.mirrored.path, catalog.mirrored.digest);
    let tag = format!("-{}", catalog.mirrored.tag.as_ref()?);
    objects.iter().find(|object| {
        object["spec"]["image"].as_str().unwrap().ends_with(&image)
            && object["metadata"]["name"].as_str().unwrap().ends_with(&tag)
    })
}

/// For rule 4: the bundles that crossed, whose package stays, and that have no way to its head in these channels.
pub fn stranded(crossed: &Lock, catalog: &ferry_olm::catalog::Catalog) -> Vec<String> {
    let bundles = crossed.catalogs.iter().flat_map(|catalog| &catalog.bundles);
    let is_stranded = |package: &str, name: &str| {
        let channels = catalog.packages.get(package).into_iter().flat_map(|package| package.channels.values());
        let entries: Vec<_> = channels.flat_map(|channel| &channel.entries).collect();
        // Each package has one channel, whose entries lead to its one head.
        let leads_on = |entry: &&ferry_olm::catalog::Entry| {
            entry.name == name || entry.replaces.as_deref() == Some(name) || entry.skips.iter().any(|it| it == name)
        };
        !entries.is_empty() && !entries.iter().any(leads_on)
    };
    bundles.filter(|bundle| is_stranded(&bundle.package, &bundle.name)).map(|bundle| bundle.version.clone()).collect()
}
