//! Which manifests of one repository can go without touching what is kept or what others put there.

use std::collections::{BTreeMap, HashMap, HashSet};

use ferry_oci::{Digest, Manifest, Reference};
use ferry_registry::{Repository, Result, earlier_referrer_lists, keep_alive_tag};
use ferry_report::{Code, Exit, Failure, Finding, Step, count, some_of};

use futures::{StreamExt, TryStreamExt, stream};

use crate::inventory::Image;
use crate::retention::Retention;
use crate::{Key, Ledger, OrExplain, ask_all, survey};

pub const UNREADABLE: &str = "cannot read the registry, so nothing was deleted";
/// So many repositories are in hand at once, and so many manifests of each.
const AT_ONCE: usize = 32;

type Entry<'a> = (&'a Key, &'a Image);

/// What ferry has put in one repository, over all imports.
#[derive(Default)]
struct Holdings<'a> {
    kept: Vec<Entry<'a>>,
    unneeded: Vec<Entry<'a>>,
    /// The tags that streams pull.
    claimed: HashSet<&'a str>,
}

#[derive(Default)]
struct Sweep<'a> {
    /// In the order of deleting: whatever names a manifest goes before it.
    manifests: Vec<Digest>,
    /// Those of them that have a subject.
    referrers: Vec<Digest>,
    /// The tags on those manifests.
    tags: HashSet<(String, Digest)>,
    /// The tags on all others.
    other_tags: Vec<String>,
    deleted: Vec<Entry<'a>>,
    /// Unneeded, but under a tag or in an index that is not ferry's.
    spared: Vec<Entry<'a>>,
}

/// What can go from each repository that has something unneeded.
pub struct Sweeps<'a>(Vec<(Repository, Sweep<'a>)>);

pub async fn survey<'a>(
    ledger: &Ledger,
    images: impl Iterator<Item = Entry<'a>>,
    retention: &'a Retention<'_>,
    goes: impl Fn(&Key) -> bool,
) -> Result<Sweeps<'a>, Failure> {
    let mut all = BTreeMap::<_, Holdings<'_>>::new();
    for entry @ (key, _) in images {
        let Holdings { kept, unneeded, .. } = all.entry(&key.0).or_default();
        if goes(key) { unneeded } else { kept }.push(entry);
    }
    all.retain(|_, holdings| !holdings.unneeded.is_empty());
    for (name, tag) in retention.tags.keys() {
        all.entry(name).and_modify(|holdings| _ = holdings.claimed.insert(tag));
    }
    let survey = async |(name, holdings): (&Reference, Holdings<'a>)| {
        let repository = ledger.repository_of(name)?;
        let present = Present::read(&repository, &holdings).await?;
        Ok((repository, decide(&holdings, &present)))
    };
    let sweeps: Result<Vec<_>> = stream::iter(all).map(survey).buffered(AT_ONCE).try_collect().await;
    sweeps.map(Sweeps).or_explain(UNREADABLE)
}

/// Asked before anything is written down as removed.
pub async fn check_delete(ledger: &Ledger, repository: Option<&Reference>) -> Result<(), Failure> {
    let Some(name) = repository else { return Ok(()) };
    async { ledger.repository_of(name)?.check_delete().await }.await.or_explain("cannot delete, so nothing was changed")
}

impl<'a> Sweeps<'a> {
    /// Each with its name in the registry, which has its own tag if that still leads to it.
    pub fn deleted(&self) -> impl Iterator<Item = (&'a Key, Reference)> {
        self.0.iter().flat_map(|(_, sweep)| {
            sweep.deleted.iter().map(|(key @ (repository, digest), image)| {
                let is_own = |entry: &&(String, Digest)| entry.1 == *digest && !entry.0.starts_with(&digest.as_tag());
                let own = image.tags.iter().filter(is_own).rfind(|entry| sweep.tags.contains(entry));
                let tagged = own.and_then(|(tag, _)| repository.with_tag(tag).ok());
                (*key, tagged.as_ref().unwrap_or(repository).with_digest(*digest))
            })
        })
    }

    pub fn spared(&self) -> impl Iterator<Item = &'a Key> {
        self.0.iter().flat_map(|(_, sweep)| sweep.spared.iter().map(|(key, _)| *key))
    }

    pub fn manifests(&self) -> usize {
        self.0.iter().map(|(_, sweep)| sweep.manifests.len()).sum()
    }

    /// Catalogs go first and then bundles, releases and charts, so that none is left whose images have gone.
    /// Returns warnings.
    pub async fn carry_out(&self, ledger: &Ledger) -> Result<Vec<Finding>, Failure> {
        if self.manifests() == 0 {
            return Ok(Vec::new());
        }
        let step = ledger.observer.items(format!("deleting {}", count(self.manifests(), "manifest")), self.manifests());
        let rank = |(_, image): &Entry<'_>| match image {
            Image { is_catalog: true, .. } => 0,
            Image { needs, .. } if !needs.is_empty() => 1,
            _ => 2,
        };
        let mut findings = Vec::new();
        for turn in 0..3 {
            let due = self.0.iter().filter(|(_, sweep)| !sweep.manifests.is_empty());
            let due = due.filter(|(_, sweep)| sweep.deleted.iter().map(rank).min().unwrap_or(2) == turn);
            let done = stream::iter(due).map(|(repository, sweep)| sweep.carry_out(repository, &*step));
            let done: Result<Vec<_>> = done.buffer_unordered(crate::AT_ONCE).try_concat().await;
            findings.extend(done.or_explain("cannot delete")?);
        }
        Failure::if_errors(Exit::Failed, findings)
    }
}

/// The repository as it is now.
#[derive(Default)]
struct Present {
    tags: Vec<(String, Digest)>,
    /// The children of each manifest that exists, of those that are unneeded or that a tag leads to.
    children: HashMap<Digest, Vec<Digest>>,
    /// For each list of unneeded referrers, the lists that it replaced and that still exist.
    replaced: HashMap<Digest, Vec<Digest>>,
    /// Each with its subject.
    referrers: HashMap<Digest, Digest>,
}

impl Present {
    async fn read(repository: &Repository, holdings: &Holdings<'_>) -> Result<Self> {
        let resolve = async |tag: String| Ok(repository.resolve_tag(&tag).await?.map(|digest| (tag, digest)));
        let names = stream::iter(survey::tags(repository).await?);
        let tags: Result<Vec<_>> = names.map(resolve).buffered(AT_ONCE).try_collect().await;
        let tags: Vec<_> = tags?.into_iter().flatten().collect();

        let unneeded: HashSet<_> = digests_of(&holdings.unneeded).collect();
        let lists_unneeded = |list: &&Manifest| {
            !unneeded.contains(&list.digest()) && list.children().iter().all(|entry| unneeded.contains(&entry.digest))
        };
        let (mut children, mut replaced, mut referrers) = (HashMap::new(), HashMap::new(), HashMap::new());
        // What is kept stays with all below it, so it need not be read.
        let mut asked: HashSet<_> = digests_of(&holdings.kept).collect();
        // Nor need an image that a tag shows to be there: whoever reaches it keeps all its manifests.
        let tops: HashSet<_> = holdings.unneeded.iter().map(|(key, _)| key.1).collect();
        for (_, digest) in tags.iter().filter(|(_, digest)| tops.contains(digest) && asked.insert(*digest)) {
            children.insert(*digest, Vec::new());
        }
        let mut pending: Vec<_> = tags.iter().map(|(_, digest)| *digest).chain(unneeded.iter().copied()).collect();
        while !pending.is_empty() {
            pending.retain(|digest| asked.insert(*digest));
            let read = stream::iter(&pending).map(async |digest| match repository.manifest(digest).await {
                Err(error) if error.is_not_found() => Ok(None),
                read => read.map(Some),
            });
            let read = read.buffered(AT_ONCE).try_filter_map(async |manifest| Ok(manifest));
            let manifests: Vec<Manifest> = read.try_collect().await?;
            let below = |manifest: &Manifest| Vec::from_iter(manifest.children().iter().map(|child| child.digest));
            pending = manifests.iter().flat_map(below).collect();
            children.extend(manifests.iter().map(|manifest| (manifest.digest(), below(manifest))));
            referrers
                .extend(manifests.iter().filter_map(|manifest| Some((manifest.digest(), manifest.subject()?.digest))));
            for list in manifests.iter().filter(|manifest| manifest.is_index()).filter(lists_unneeded) {
                replaced.insert(list.digest(), existing(repository, earlier_referrer_lists(list)).await?);
            }
        }
        Ok(Self { tags, children, replaced, referrers })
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
    let answers = ask_all(digests.iter().map(|digest| repository.has_manifest(digest))).await?;
    Ok(digests.into_iter().zip(answers).filter_map(|(digest, exists)| exists.then_some(digest)).collect())
}

fn digests_of<'a>(images: impl IntoIterator<Item = &'a Entry<'a>>) -> impl Iterator<Item = Digest> {
    images.into_iter().flat_map(|(_, image)| &image.manifests).copied()
}

/// Deleting a manifest takes every tag on it along, so one that has a stranger's tag must stay.
fn decide<'a>(holdings: &Holdings<'a>, present: &Present) -> Sweep<'a> {
    let all = || holdings.kept.iter().chain(&holdings.unneeded);
    let own: HashSet<_> = digests_of(all()).collect();
    let own_tags: HashSet<_> = all().flat_map(|(_, image)| &image.tags).collect();
    // A subject that is stored in a carrier has another digest here.
    let subjects = present.referrers.iter().filter(|(referrer, _)| own.contains(referrer));
    let subjects = subjects.map(|(referrer, subject)| (subject.as_tag(), *referrer));
    let fallback_tags: HashMap<_, _> = subjects.chain(own.iter().map(|digest| (digest.as_tag(), *digest))).collect();
    let strangers = present.tags.iter().filter(|entry @ (tag, digest)| {
        holdings.claimed.contains(tag.as_str())
            || !(own_tags.contains(entry) || (own.contains(digest) && *tag == keep_alive_tag(digest)))
    });
    let (referrer_lists, strangers): (Vec<_>, Vec<_>) =
        strangers.partition(|(tag, digest)| fallback_tags.contains_key(tag) && !own.contains(digest));
    // Signatures that were merged, or made on the inside, go with their image.
    let signed = |tag: &str| {
        let stem = [".sig", ".att", ".sbom"].iter().find_map(|suffix| tag.strip_suffix(suffix))?;
        fallback_tags.get(stem)
    };
    let (signatures, strangers): (Vec<_>, Vec<_>) = strangers.into_iter().partition(|(tag, _)| signed(tag).is_some());

    let mut staying = present.closure(strangers.iter().map(|(_, digest)| *digest).collect());
    let (spared, doomed): (Vec<_>, Vec<_>) =
        holdings.unneeded.iter().copied().partition(|(key, _)| staying.contains(&key.1));
    staying.extend(digests_of(holdings.kept.iter().chain(&spared)));
    let (kept, signatures): (Vec<_>, Vec<_>) =
        signatures.into_iter().partition(|(tag, _)| signed(tag).is_some_and(|image| staying.contains(image)));
    staying.extend(present.closure(kept.iter().map(|(_, digest)| *digest).collect()));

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

    manifests.extend(signatures.iter().map(|(_, digest)| *digest).filter(|digest| staying.insert(*digest)));

    let mut sweep = Sweep { manifests, spared, ..Sweep::default() };
    for entry @ (key, image) in doomed {
        let parents_first = image.manifests.iter().rev().copied();
        let going: Vec<_> =
            parents_first.filter(|digest| present.children.contains_key(digest) && staying.insert(*digest)).collect();
        sweep.deleted.extend(going.contains(&key.1).then_some(entry));
        sweep.manifests.extend(going);
    }
    sweep.referrers = sweep.manifests.iter().copied().filter(|it| present.referrers.contains_key(it)).collect();
    let going: HashSet<_> = sweep.manifests.iter().collect();
    let (tags, others): (Vec<_>, Vec<_>) = present.tags.iter().cloned().partition(|(_, digest)| going.contains(digest));
    (sweep.tags, sweep.other_tags) = (tags.into_iter().collect(), others.into_iter().map(|(tag, _)| tag).collect());
    sweep
}

impl Sweep<'_> {
    /// Returns what is not as it should be afterwards.
    async fn carry_out(&self, repository: &Repository, progress: &dyn Step) -> Result<Vec<Finding>> {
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

        let (name, mut findings) = (repository.name(), Vec::new());
        let images = existing(repository, self.deleted.iter().map(|(key, _)| key.1).collect()).await?;
        if !images.is_empty() {
            let message = format!("the registry still has {name}@{}", some_of(&images, 3));
            findings.push(match repository.deletes_late().await? {
                true => {
                    Finding::warning(Code::NotDeleted, message).cause("Quay keeps an image for an hour after its push")
                }
                false => Finding::error(Code::NotDeleted, message),
            });
        }
        let referrers = existing(repository, self.referrers.clone()).await?;
        if !referrers.is_empty() {
            let message = format!(
                "`{name}` keeps {} for good, with the images that they refer to",
                count(referrers.len(), "referrer")
            );
            findings.push(Finding::warning(Code::NotDeleted, message).cause(some_of(&referrers, 3)).hint(
                "Quay does so with a referrer that was first pushed by digest. To free the space, delete the repository \
                 in Quay, and import its archives again",
            ));
        }
        let left: HashSet<_> = survey::tags(repository).await?.into_iter().collect();
        let lost = self.other_tags.iter().filter(|tag| !left.contains(*tag));
        let lost = lost.map(|tag| Finding::error(Code::TagChanged, format!("`{name}:{tag}` was to stay, and is gone")));
        findings.extend(lost.map(|finding| finding.hint("`ferry audit` says whether anything needs it")));
        Ok(findings)
    }
}
