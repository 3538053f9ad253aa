//! Deleting what an admin names, and nothing that anything else needs.

mod dependencies;
mod inherited;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Failure, Finding, count, some_of};

use crate::inventory::Image;
use crate::lease::Lease;
use crate::removal::Removal;
use crate::retention::{Reason, Retention};
use crate::sweep::{self, UNREADABLE};
use crate::{Component, Keep, Key, Kind, OrExplain, Site, ask_all, graph, survey};

/// Positions in [`Contents::components`].
pub type Chosen = BTreeSet<usize>;

/// What the registry has that can be named.
pub struct Contents<'a> {
    site: &'a Site,
    /// Only those that are still there.
    pub components: Vec<Component>,
    /// The images of each content that was imported.
    imported: HashMap<Digest, BTreeSet<Key>>,
    /// The original names and the tags of the images that another tool put there.
    inherited: BTreeMap<Key, BTreeSet<(Reference, Option<String>)>>,
}

#[derive(Default)]
pub struct Deletion {
    /// Each image that goes, with its name here and its original one.
    pub images: BTreeMap<Key, (Reference, Reference)>,
    /// Each image that was named but stays, and why.
    pub spared: BTreeMap<Reference, String>,
    pub warnings: Vec<Finding>,
}

/// Deletes once no other writer is at work, by what the registry has then. `select` chooses from the contents, and
/// says which images are asked to go.
pub async fn carry_out(
    site: &mut Site,
    catalog_paths: &[&str],
    select: impl AsyncFn(&mut Contents<'_>) -> Result<(Chosen, BTreeSet<Key>), Failure>,
    keep: &Keep,
) -> Result<Deletion, Failure> {
    let run = async |site: &Site, deletes| {
        let mut contents = Contents::read(site, catalog_paths).await?;
        let (chosen, asked) = select(&mut contents).await?;
        contents.run(&chosen, &asked, keep, deletes).await
    };
    let planned = run(site, false).await?;
    let Some((first, _)) = planned.images.keys().next() else { return Ok(planned) };
    sweep::check_delete(&site.ledger, Some(first)).await?;
    let lease = Lease::take(&site.ledger, "delete").await?;
    let work = async {
        site.refresh().await?;
        run(site, true).await
    };
    lease.hold(work).await
}

impl<'a> Contents<'a> {
    /// Registries need not list their repositories, so `catalog_paths` says where oc-mirror may have put catalogs.
    pub async fn read(site: &'a Site, catalog_paths: &[&str]) -> Result<Self, Failure> {
        let (ledger, catalogs) = (&site.ledger, site.catalogs());
        let (mut components, mut imported) = (BTreeMap::<_, Component>::new(), HashMap::<_, BTreeSet<_>>::new());
        for import in ledger.distinct() {
            let (lock, keys) = ledger.lock_and_keys(import).await?;
            for mut component in graph::components(&lock, &keys) {
                component.import = import.number;
                if let Kind::Bundle(offer, _) = &mut component.kind {
                    offer.is_current &=
                        catalogs.values().any(|it| !it.is_retired && it.recorded.digest == offer.image.1);
                }
                match components.get_mut(&component.identity()) {
                    Some(newer) => newer.absorb(component),
                    None => _ = components.insert(component.identity(), component),
                }
            }
            imported.entry(import.record.content).or_default().extend(keys);
        }
        let signs: BTreeSet<_> = components.values().flat_map(signs_of_life).collect();
        let present = survey::present(ledger, signs.into_iter()).await.or_explain(UNREADABLE)?;
        let present: HashSet<_> = present.into_iter().cloned().collect();
        // An import that was stopped may yet bring what it lacks.
        let unfinished: HashSet<_> = ledger.imports.iter().filter(|it| it.unfinished).map(|it| it.number).collect();
        let is_there = |it: &Component| {
            present.contains(&it.own)
                && (unfinished.contains(&it.import) || signs_of_life(it).all(|key| present.contains(key)))
        };
        let components = components.into_values().filter(is_there).collect();
        let mut contents = Self { site, components, imported, inherited: BTreeMap::new() };
        inherited::add_to(&mut contents, catalog_paths).await?;
        Ok(contents)
    }

    fn is_imported(&self, key: &Key) -> bool {
        self.site.inventory.images.contains_key(key)
    }

    /// The image that a name in the registry leads to, which can then be asked to go.
    pub async fn find(&mut self, original: &Reference, name: &Reference) -> Result<Option<Key>, Failure> {
        let digest = match (name.digest(), name.tag()) {
            (None, Some(tag)) => self.site.ledger.resolve_tag(name, tag).await.or_explain(UNREADABLE)?,
            (digest, _) => digest,
        };
        let Some(key) = digest.map(|digest| (name.bare(), digest)) else { return Ok(None) };
        let has_tag = |image: &Image| name.tag().is_none_or(|tag| image.tags.iter().any(|(own, _)| own == tag));
        if !self.site.inventory.images.get(&key).is_some_and(has_tag) {
            self.inherited.entry(key.clone()).or_default().insert((original.clone(), name.tag().map(str::to_owned)));
        }
        Ok(Some(key))
    }

    /// Takes out of `chosen` each bundle that one which stays depends on, and says why.
    pub async fn spare_dependencies(&self, chosen: &mut Chosen) -> Result<BTreeMap<Reference, String>, Failure> {
        let needed = dependencies::spare(&self.site.ledger, &self.components, chosen).await?;
        let why = |(provider, dependant): (usize, usize)| {
            let (repository, digest) = &self.components[provider].own;
            (repository.with_digest(*digest), format!("{} depends on it", self.components[dependant]))
        };
        Ok(needed.into_iter().map(why).collect())
    }

    /// Only reads.
    pub async fn plan(&self, chosen: &Chosen, asked: &BTreeSet<Key>, keep: &Keep) -> Result<Deletion, Failure> {
        self.run(chosen, asked, keep, false).await
    }

    async fn run(
        &self,
        chosen: &Chosen,
        asked: &BTreeSet<Key>,
        keep: &Keep,
        deletes: bool,
    ) -> Result<Deletion, Failure> {
        let (site, ledger) = (self.site, &self.site.ledger);
        let named = self.named_images(asked).await?;
        let mut retention = Retention::new(site);
        for (_, component) in self.components.iter().enumerate().filter(|(at, _)| !chosen.contains(at)) {
            let reason = Reason::UsedBy(component.to_string().into());
            component.images().for_each(|key| retention.keep(key.clone(), &reason, false));
        }
        // A cluster's Catalog offers every bundle, and the admin has named these all the same.
        retention.keep_listed(keep, false).await?;
        for (key, image) in &named {
            let Some((file, _)) = keep.find(key, image) else { continue };
            let needs = self.components.iter().filter(|it| it.own == *key).flat_map(Component::images).chain([key]);
            needs.for_each(|needed| retention.keep(needed.clone(), &Reason::Listed(file.clone()), false));
        }
        retention.claim_streams_tags().await?;
        let staying: HashSet<_> = retention.images.keys().cloned().collect();
        retention.tags.values_mut().for_each(|claims| claims.retain(|claim| staying.contains(&claim.image)));
        retention.tags.retain(|_, claims| !claims.is_empty());
        retention.keep_tags().await?;

        let others = site.inventory.images.iter().filter(|(key, _)| !named.contains_key(key));
        let goes = |key: &Key| asked.contains(key) && !retention.images.contains_key(key);
        let sweeps = sweep::survey(ledger, others.chain(&named), &retention, goes).await?;
        let name = |key: &Key| key.0.with_digest(key.1);
        let in_use = asked.iter().filter_map(|key| Some((name(key), retention.images.get(key)?.reason.to_string())));
        let original = |key: &Key| named.get(key).and_then(|image| image.sources.first()).unwrap_or(&key.0).clone();
        let images: BTreeMap<_, _> = sweeps.deleted().map(|(key, name)| (key.clone(), (name, original(key)))).collect();
        let spared =
            in_use.chain(sweeps.spared().map(|key| (name(key), "another tag leads to it".to_owned()))).collect();
        let warnings = self.still_offered(&images).into_iter().chain(keep.strangers(site)).collect();
        if deletes && sweeps.manifests() > 0 {
            let is_touched =
                |content| self.imported.get(content).is_some_and(|all| images.keys().any(|it| all.contains(it)));
            let touched = ledger.imports.iter().filter(|import| !import.pruned && is_touched(&import.record.content));
            let mut removal = Removal::new(ledger, true);
            removal.pruned = touched.map(|import| import.number).collect();
            removal.store(ledger, images.keys()).await?;
            ledger.observer.warn(&sweeps.carry_out(ledger).await?);
        }
        Ok(Deletion { images, spared, warnings })
    }

    /// The images that are asked to go, with the tags and signatures that another tool gave them.
    async fn named_images(&self, asked: &BTreeSet<Key>) -> Result<BTreeMap<Key, Image>, Failure> {
        let read = async |key: &Key| {
            let mut image = self.site.inventory.images.get(key).cloned().unwrap_or_default();
            for (original, tag) in self.inherited.get(key).into_iter().flatten() {
                let mut found = survey::read_image(&self.site.ledger, original, key, &[]).await?;
                found.tags.extend(tag.clone().map(|tag| (tag, key.1)));
                image.add(&found);
            }
            // oc-mirror's tag for an image that is named only by digest is no stranger's.
            image.tags.insert(0, (key.1.as_tag(), key.1));
            Ok((key.clone(), image))
        };
        let mut named = BTreeMap::from_iter(ask_all(asked.iter().map(read)).await.or_explain(UNREADABLE)?);
        for component in self.components.iter().filter(|component| component.import == 0) {
            named.entry(component.own.clone()).and_modify(|image| image.needs.extend(component.needs.iter().cloned()));
        }
        Ok(named)
    }

    /// As with oc-mirror, deleting a bundle does not change the catalog that lists it.
    fn still_offered<T>(&self, deleted: &BTreeMap<Key, T>) -> Option<Finding> {
        let is_offered = |it: &&Component| matches!(&it.kind, Kind::Bundle(offer, _) if offer.is_current);
        let offered: Vec<_> =
            self.components.iter().filter(is_offered).filter(|it| deleted.contains_key(&it.own)).collect();
        (!offered.is_empty()).then(|| {
            let message =
                format!("catalogs go on offering {} that cannot be installed", count(offered.len(), "bundle"));
            Finding::warning(Code::StillOffered, message)
                .cause(some_of(offered, 10))
                .hint("take them out of the ImageSetConfiguration, or raise its `minVersion`, and mirror again")
        })
    }
}

impl Component {
    /// Takes in the same thing as an older import had it.
    fn absorb(&mut self, older: Self) {
        self.needs.extend(older.needs);
        if let (Kind::Bundle(own, _), Kind::Bundle(theirs, _)) = (&mut self.kind, older.kind)
            && theirs.is_current
            && !own.is_current
        {
            *own = theirs;
        }
    }
}

/// A bundle is of no use without the catalog that offered it.
fn signs_of_life(component: &Component) -> impl Iterator<Item = &Key> {
    let catalog = if let Kind::Bundle(offer, _) = &component.kind { Some(&offer.image) } else { None };
    catalog.into_iter().chain([&component.own])
}
