//! Which manifests of one repository can go without touching what is kept or what others put there.

use std::collections::{BTreeMap, HashMap, HashSet};

use ferry_oci::{Digest, Manifest, Reference};
use ferry_registry::{Repository, Result, earlier_referrer_lists, keep_alive_tag};
use ferry_report::{Failure, count};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use crate::{
    progress::Progress,
    publish::{
        AT_ONCE, OrExplain,
        ledger::{Import, Ledger},
        placement::Placed,
    },
};

/// What ferry has put in one repository, over all imports.
#[derive(Default)]
pub struct Holdings {
    pub kept: Vec<Placed>,
    pub unneeded: Vec<Placed>,
}

#[derive(Default)]
pub struct Sweep<'a> {
    /// In the order of deleting: whatever names a manifest goes before it.
    pub manifests: Vec<Digest>,
    /// The tags on those manifests.
    pub tags: Vec<(String, Digest)>,
    pub deleted: Vec<&'a Placed>,
    /// Unneeded, but under a tag or in an index that is not ferry's.
    pub spared: Vec<&'a Placed>,
}

pub type Sweeps<'a> = Vec<(Repository, Sweep<'a>)>;

/// What can go from each repository that has something unneeded.
pub async fn survey<'a>(
    ledger: &Ledger,
    holdings: &'a BTreeMap<Reference, Holdings>,
) -> std::result::Result<Sweeps<'a>, Failure> {
    let survey = async |(name, holdings)| {
        let repository = ledger.repository_of(name)?;
        let present = Present::read(&repository, holdings).await?;
        Ok((repository, decide(holdings, &present)))
    };
    let affected = holdings.iter().filter(|(_, holdings)| !holdings.unneeded.is_empty()).map(survey);
    let sweeps: Result<Vec<_>> = stream::iter(affected.collect::<Vec<_>>()).buffered(AT_ONCE).try_collect().await;
    sweeps.or_explain("cannot read the registry, so nothing was deleted")
}

/// Marks the imports that are about to lose images, so that an audit after an interruption does not take that for damage.
/// A mark ends the audits of its import, so none is set where the registry would then refuse to delete.
pub async fn mark<'a>(
    ledger: &Ledger,
    sweeps: &Sweeps<'_>,
    imports: impl Iterator<Item = &'a Import>,
) -> std::result::Result<(), Failure> {
    if let Some((repository, _)) = sweeps.iter().find(|(_, sweep)| !sweep.manifests.is_empty()) {
        repository.check_delete().await.or_explain("cannot delete, so nothing was changed")?;
    }
    for import in imports.filter(|import| !import.pruned) {
        ledger.mark_pruned(import).await?;
    }
    Ok(())
}

/// Repositories that lose an image which `goes_first` are done before the others begin.
pub async fn delete(mut sweeps: Sweeps<'_>, goes_first: impl Fn(&Placed) -> bool) -> std::result::Result<(), Failure> {
    let manifests = sweeps.iter().map(|(_, sweep)| sweep.manifests.len()).sum();
    let progress = Progress::items(format!("deleting {}", count(manifests, "manifest")), manifests);
    let first: Vec<_> = sweeps.extract_if(.., |(_, sweep)| sweep.deleted.iter().copied().any(&goes_first)).collect();
    for batch in [first, sweeps] {
        let deletions: Vec<_> =
            batch.iter().map(|(repository, sweep)| sweep.carry_out(repository, &progress)).collect();
        stream::iter(deletions).buffer_unordered(AT_ONCE).try_collect::<()>().await.or_explain("cannot delete")?;
    }
    Ok(())
}

/// The repository as it is now.
#[derive(Default)]
struct Present {
    tags: Vec<(String, Digest)>,
    /// The children of each manifest that exists, of those that are unneeded or that a tag leads to.
    children: HashMap<Digest, Vec<Digest>>,
    /// For each list of unneeded referrers, the lists that it replaced and that still exist.
    replaced: HashMap<Digest, Vec<Digest>>,
}

impl Present {
    async fn read(repository: &Repository, holdings: &Holdings) -> Result<Self> {
        let names = match repository.tags().await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        let digests = try_join_all(names.iter().map(|tag| repository.resolve_tag(tag))).await?;
        let tags: Vec<_> = names.into_iter().zip(digests).filter_map(|(tag, digest)| Some((tag, digest?))).collect();

        let unneeded: HashSet<_> = digests_of(&holdings.unneeded).collect();
        let lists_unneeded = |list: &&Manifest| {
            !unneeded.contains(&list.digest()) && list.children().iter().all(|entry| unneeded.contains(&entry.digest))
        };
        let (mut children, mut replaced, mut asked) = (HashMap::new(), HashMap::new(), HashSet::new());
        let mut pending: Vec<_> = tags.iter().map(|(_, digest)| *digest).chain(unneeded.iter().copied()).collect();
        while !pending.is_empty() {
            pending.retain(|digest| asked.insert(*digest));
            let read = pending.iter().map(async |digest| match repository.manifest(digest).await {
                Err(error) if error.is_not_found() => Ok(None),
                read => read.map(Some),
            });
            let manifests: Vec<Manifest> = try_join_all(read).await?.into_iter().flatten().collect();
            let below = |manifest: &Manifest| Vec::from_iter(manifest.children().iter().map(|child| child.digest));
            pending = manifests.iter().flat_map(below).collect();
            children.extend(manifests.iter().map(|manifest| (manifest.digest(), below(manifest))));
            for list in manifests.iter().filter(|manifest| manifest.is_index()).filter(lists_unneeded) {
                replaced.insert(list.digest(), existing(repository, earlier_referrer_lists(list)).await?);
            }
        }
        Ok(Self { tags, children, replaced })
    }

    fn closure(&self, mut pending: Vec<Digest>) -> HashSet<Digest> {
        let mut reached = HashSet::new();
        while let Some(digest) = pending.pop() {
            if reached.insert(digest) {
                pending.extend(self.children.get(&digest).into_iter().flatten());
            }
        }
        reached
    }
}

async fn existing(repository: &Repository, digests: Vec<Digest>) -> Result<Vec<Digest>> {
    let answers = try_join_all(digests.iter().map(|digest| repository.has_manifest(digest))).await?;
    Ok(digests.into_iter().zip(answers).filter_map(|(digest, exists)| exists.then_some(digest)).collect())
}

fn digests_of<'a>(images: impl IntoIterator<Item = &'a Placed>) -> impl Iterator<Item = Digest> {
    images.into_iter().flat_map(|image| &image.manifests).map(Manifest::digest)
}

/// Deleting a manifest takes every tag on it along, so one that has a stranger's tag must stay.
fn decide<'a>(holdings: &'a Holdings, present: &Present) -> Sweep<'a> {
    let all = || holdings.kept.iter().chain(&holdings.unneeded);
    let own: HashSet<_> = digests_of(all()).collect();
    let own_tags: HashSet<_> = all().flat_map(|image| &image.tags).collect();
    let fallback_tags: HashSet<_> = own.iter().map(Digest::as_tag).collect();
    let strangers = present.tags.iter().filter(|entry @ (tag, digest)| {
        !(own_tags.contains(entry) || (own.contains(digest) && *tag == keep_alive_tag(digest)))
    });
    let (referrer_lists, strangers): (Vec<_>, Vec<_>) =
        strangers.partition(|(tag, digest)| fallback_tags.contains(tag) && !own.contains(digest));

    let mut staying = present.closure(strangers.iter().map(|(_, digest)| *digest).collect());
    let (spared, doomed): (Vec<_>, Vec<_>) =
        holdings.unneeded.iter().partition(|image| staying.contains(&image.digest));
    staying.extend(digests_of(holdings.kept.iter().chain(spared.iter().copied())));

    // A list of referrers goes with its last entry. One that stays must not be left naming a deleted one.
    let mut manifests = Vec::new();
    for (_, list) in referrer_lists {
        let entries = present.children.get(list).map(Vec::as_slice).unwrap_or_default();
        if !entries.is_empty()
            && !staying.contains(list)
            && entries.iter().all(|entry| own.contains(entry) && !staying.contains(entry))
        {
            // These go first, since only the list leads a later run to them.
            manifests.extend(present.replaced.get(list).into_iter().flatten());
            manifests.push(*list);
        } else {
            staying.extend(present.closure(vec![*list]));
        }
    }

    let mut sweep = Sweep { manifests, tags: Vec::new(), deleted: Vec::new(), spared };
    for image in doomed {
        let parents_first = image.manifests.iter().rev().map(Manifest::digest);
        let going: Vec<_> =
            parents_first.filter(|digest| present.children.contains_key(digest) && staying.insert(*digest)).collect();
        sweep.deleted.extend(going.contains(&image.digest).then_some(image));
        sweep.manifests.extend(going);
    }
    let going: HashSet<_> = sweep.manifests.iter().collect();
    sweep.tags = present.tags.iter().filter(|(_, digest)| going.contains(digest)).cloned().collect();
    sweep
}

impl Sweep<'_> {
    async fn carry_out(&self, repository: &Repository, progress: &Progress) -> Result<()> {
        for digest in &self.manifests {
            repository.delete_manifest(digest).await?;
            progress.advance(1);
        }
        // Most registries delete a manifest's tags with it, but Nexus and crane's do not.
        for (tag, digest) in &self.tags {
            if repository.resolve_tag(tag).await? == Some(*digest) {
                repository.delete_tag(tag).await?;
            }
        }
        Ok(())
    }

    /// The image's name in the registry, with its own tag if that still leads to it.
    pub fn name(&self, image: &Placed) -> Reference {
        let own =
            image.tags.last().filter(|entry| self.tags.contains(entry) && entry.0 != keep_alive_tag(&image.digest));
        let tagged = own.and_then(|(tag, _)| image.repository.with_tag(tag).ok());
        tagged.as_ref().unwrap_or(&image.repository).with_digest(image.digest)
    }
}
