//! What the registry's imports brought, and which images each of those things uses.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ferry_archive::lock::{self, Lock};
use ferry_oci::{Digest, Reference};
use ferry_registry::Result;
use ferry_report::Failure;
use futures::{StreamExt, TryStreamExt, stream};

use crate::plan::Request;
use crate::publish::{AT_ONCE, OrExplain, ledger::Ledger, placement::Placed};

/// An image in the registry: its repository there, and its digest.
pub type Key = (Reference, Digest);

#[derive(Default)]
pub struct Stock {
    /// Each image as every import placed it, newest first.
    pub images: BTreeMap<Key, Vec<Placed>>,
    /// Only those that are still there.
    pub users: Vec<User>,
    /// The images of each content that was imported.
    pub contents: HashMap<Digest, BTreeSet<Key>>,
    /// The original names and the tags of the images that oc-mirror's releases and bundles use.
    pub inherited: BTreeMap<Key, BTreeSet<(Reference, Option<String>)>>,
}

/// Something that was mirrored for its own sake, and that can be named for deletion.
pub struct User {
    pub thing: Thing,
    pub own: Key,
    /// The other images that it needs.
    pub uses: BTreeSet<Key>,
    /// The number of the last import that had it.
    pub import: u32,
}

pub enum Thing {
    Bundle(Offer, lock::Bundle),
    Release(lock::Release),
    Chart(lock::Chart),
    /// Its original name, and its tag here.
    Image(Reference, Option<String>),
    Graph,
    Catalog,
}

/// A mirrored catalog.
#[derive(Clone)]
pub struct Offer {
    pub source: Reference,
    pub path: String,
    pub tag: Option<String>,
    pub image: Key,
    /// No later import has replaced it.
    pub is_current: bool,
}

impl Stock {
    pub async fn read(ledger: &Ledger) -> std::result::Result<Self, Failure> {
        let (mut stock, mut catalogs) = (Self::default(), HashSet::new());
        let mut users = BTreeMap::<_, User>::new();
        for import in ledger.distinct() {
            let papers = ledger.papers(import).await?;
            let placed = ledger.placed(import, &papers)?;
            let keys: Vec<Key> = placed.iter().map(key).collect();
            for user in users_of(&papers.lock, &keys, import.number, &mut catalogs) {
                match users.get_mut(&user.identity()) {
                    Some(newer) => newer.uses.extend(user.uses),
                    None => _ = users.insert(user.identity(), user),
                }
            }
            stock.contents.entry(import.record.content).or_default().extend(keys);
            placed.into_iter().for_each(|image| stock.images.entry(key(&image)).or_default().push(image));
        }
        let present = present(ledger, users.values().flat_map(User::signs_of_life).collect()).await;
        let present = present.or_explain(super::UNREADABLE)?;
        stock.users =
            users.into_values().filter(|user| user.signs_of_life().all(|key| present.contains(key))).collect();
        Ok(stock)
    }

    pub fn has_user(&self, own: &Key) -> bool {
        self.users.iter().any(|user| user.own == *own)
    }

    /// Reads the inherited images among `keys`, so that they can be deleted with all their tags.
    pub async fn adopt_inherited(&mut self, ledger: &Ledger, keys: &BTreeSet<Key>) -> Result<()> {
        let named = self.inherited.iter().filter(|(key, _)| keys.contains(key));
        let named = named.flat_map(|(key, names)| names.iter().map(move |(name, tag)| (name, key, tag.as_deref())));
        let read = stream::iter(named).map(|(name, key, tag)| Self::read_foreign(ledger, name, key, tag));
        for image in read.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
            self.images.entry(key(&image)).or_default().push(image);
        }
        Ok(())
    }

    /// Takes in an image that another tool put there.
    pub async fn adopt(&mut self, ledger: &Ledger, name: &Reference, here: &Key, tag: Option<&str>) -> Result<()> {
        let image = Self::read_foreign(ledger, name, here, tag).await?;
        self.images.entry(here.clone()).or_default().push(image);
        Ok(())
    }

    /// With its platforms and signatures.
    async fn read_foreign(ledger: &Ledger, name: &Reference, here: &Key, tag: Option<&str>) -> Result<Placed> {
        let (repository, digest) = (ledger.repository_of(&here.0)?, here.1);
        let (mut manifests, mut tags, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut pending = vec![digest];
        while let Some(next) = pending.pop() {
            let manifest = match repository.manifest(&next).await {
                Err(error) if error.is_not_found() => continue,
                read => read?,
            };
            let attached = repository.attachments(&next).await?;
            tags.extend(attached.iter().filter_map(|each| Some((each.tag.clone()?, each.manifest.digest()))));
            let children = manifest.children().iter().map(|child| child.digest);
            let related = children.chain(attached.iter().map(|each| each.manifest.digest()));
            pending.extend(related.filter(|digest| seen.insert(*digest)));
            manifests.push(manifest);
        }
        manifests.reverse();
        tags.extend(tag.map(|tag| (tag.to_owned(), digest)));
        let (reference, repository) = (name.clone(), here.0.clone());
        Ok(Placed { reference, repository, digest, manifests, tags, is_catalog: false, is_sparse: false })
    }
}

pub fn key(image: &Placed) -> Key {
    (image.repository.clone(), image.digest)
}

async fn present(ledger: &Ledger, keys: BTreeSet<&Key>) -> Result<HashSet<Key>> {
    let look = async |key: &Key| Ok(ledger.repository_of(&key.0)?.has_manifest(&key.1).await?.then(|| key.clone()));
    let found: Result<Vec<_>> = stream::iter(keys).map(look).buffer_unordered(AT_ONCE).try_collect().await;
    Ok(found?.into_iter().flatten().collect())
}

/// `keys` follows [`Lock::all_images`]. `replaced` has the places of the catalogs of later imports.
fn users_of(lock: &Lock, keys: &[Key], import: u32, replaced: &mut HashSet<(String, Option<String>)>) -> Vec<User> {
    let mut by_digest = HashMap::<_, Vec<_>>::new();
    lock.images.iter().zip(keys).for_each(|(image, key)| by_digest.entry(image.digest).or_default().push((image, key)));
    // A release's images are renamed. Those of bundles and charts never are, so a renamed copy is not theirs.
    let find = |digest: &Digest, is_renamed: bool| {
        let found = by_digest.get(digest).into_iter().flatten();
        let found = found.filter(move |(image, _)| is_renamed == (image.path != image.reference.repository()));
        found.map(|(_, key)| (*key).clone())
    };
    let mut users = Vec::new();
    let mut add = |thing, own: Option<Key>, uses| users.extend(own.map(|own| User { thing, own, uses, import }));
    // Of equal images in several repositories, the one that is spelled is meant. If none is, any may be.
    let spelled = |(spelling, digest): (&String, &Digest)| {
        let name = spelling.parse::<Reference>().ok();
        let found = by_digest.get(digest).into_iter().flatten();
        let mut named = found.filter(|(image, _)| name.as_ref().is_some_and(|name| name.repository() == image.path));
        named.next().map_or_else(|| find(digest, false).collect(), |(_, key)| vec![(*key).clone()])
    };
    let usual = |digests: &BTreeMap<String, Digest>| digests.iter().flat_map(spelled).collect();

    let (graph, catalogs) = keys[lock.images.len()..].split_at(usize::from(lock.graph.is_some()));
    for (catalog, image) in lock.catalogs.iter().zip(catalogs) {
        let (path, tag) = (catalog.mirrored.path.clone(), catalog.mirrored.tag.clone());
        let is_current = replaced.insert((path.clone(), tag.clone()));
        let offer = Offer { source: catalog.reference.clone(), path, tag, image: image.clone(), is_current };
        add(Thing::Catalog, Some(image.clone()), BTreeSet::new());
        for bundle in &catalog.bundles {
            let own = bundle.image.digest().and_then(|digest| find(&digest, false).next());
            add(Thing::Bundle(offer.clone(), bundle.clone()), own, usual(&bundle.images));
        }
    }
    add(Thing::Graph, graph.first().cloned(), BTreeSet::new());
    for release in &lock.releases {
        let components = release.images.iter().flat_map(|digest| find(digest, true));
        let uses = components.chain(graph.iter().cloned()).collect();
        add(Thing::Release(release.clone()), find(&release.digest, true).next(), uses);
    }
    for chart in &lock.charts {
        let own = find(&chart.digest, false).chain(find(&chart.digest, true)).next();
        add(Thing::Chart(chart.clone()), own, usual(&chart.images));
    }

    let listed = Request::of(lock).map(|request| request.config.additional_images).unwrap_or_default();
    let listed: HashSet<_> = listed.iter().map(|image| &image.name.value).collect();
    let claimed: HashSet<_> = users.iter().flat_map(|user| user.uses.iter().chain([&user.own])).cloned().collect();
    // A listed bundle image brings others, whose reasons name it.
    let mut brought = HashMap::<_, BTreeSet<_>>::new();
    for (image, key) in lock.images.iter().zip(keys) {
        for word in image.reasons.iter().flat_map(|reason| reason.split(' ')).filter(|word| word.contains('/')) {
            brought.entry(word).or_default().insert(key.clone());
        }
    }
    for (image, key) in lock.images.iter().zip(keys) {
        if listed.contains(&image.reference) || !claimed.contains(key) {
            let thing = Thing::Image(image.reference.clone(), image.tag.clone());
            let uses = brought.get(image.reference.to_string().as_str()).cloned().unwrap_or_default();
            users.push(User { thing, own: key.clone(), uses, import });
        }
    }
    users
}

impl User {
    fn identity(&self) -> (Key, String) {
        (self.own.clone(), self.to_string())
    }

    /// A bundle is of no use without the catalog that offered it.
    fn signs_of_life(&self) -> impl Iterator<Item = &Key> {
        let catalog = if let Thing::Bundle(offer, _) = &self.thing { Some(&offer.image) } else { None };
        catalog.into_iter().chain([&self.own])
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.thing {
            Thing::Bundle(Offer { path, tag, .. }, bundle) => {
                write!(f, "{} of the catalog {path}", bundle.name)?;
                tag.as_ref().map_or(Ok(()), |tag| write!(f, ":{tag}"))
            }
            Thing::Release(release) => write!(f, "the release {} for {}", release.version, release.architecture),
            Thing::Chart(chart) => write!(f, "the chart {} {}", chart.name, chart.version),
            Thing::Image(name, Some(tag)) if name.tag() != Some(tag) => write!(f, "the image {name} as `{tag}`"),
            Thing::Image(name, _) => write!(f, "the image {name}"),
            Thing::Graph => f.write_str("the graph image"),
            Thing::Catalog => write!(f, "the catalog {}", self.own.0),
        }
    }
}
