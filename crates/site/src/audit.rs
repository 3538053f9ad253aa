//! Holds a registry to the locks that were imported into it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_oci::{Digest, Manifest};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, count, some_of};
use ferry_trust::{PublicKey, Verdict};
use futures::FutureExt;
use serde::Serialize;

use crate::inventory::TagName;
use crate::placement::Placed;
use crate::record::{ALLOW_REMOVAL, StoredTransfer};
use crate::retention::{Claim, Reason, Retention};
use crate::{Import, Keep, Key, Ledger, OrExplain, Site, ask_all, survey};

const REPAIR: &str =
    "import the archives that hold it again, in one command; first delete a damaged blob from the registry";

/// A policy's verdict on the images of one transfer.
pub type Judge = Arc<dyn Fn(&Transfer) -> Vec<Verdict> + Send + Sync>;

#[derive(Default)]
pub struct Checks {
    /// Every stored lock must be signed by one of these, if there are any.
    pub keys: Vec<PublicKey>,
    pub judge: Option<Judge>,
    pub keep: Keep,
    pub hashes_blobs: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub ok: bool,
    pub imports: Vec<Audited>,
    pub images: usize,
    pub blobs_hashed: bool,
    pub keys_checked: bool,
    /// The policy's verdict on each image. `None` without a policy.
    pub publishers: Option<Vec<Verdict>>,
    /// What is missing or changed, of all that streams and clusters need.
    pub damage: Vec<Finding>,
    /// What the keys or the policy refuse.
    pub distrust: Vec<Finding>,
    /// What breaks none of the site's rules.
    pub warnings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Audited {
    pub import: u32,
    pub stream: String,
    pub set: Option<String>,
    /// The key, of those given, whose signature on the lock holds.
    pub signer: Option<Digest>,
    pub pruned: bool,
    pub unfinished: bool,
    /// A stream or a cluster needs it.
    pub current: bool,
}

/// What `ferry delete` has taken, each with the number of the newest import at that time.
#[derive(Default)]
pub(crate) struct Deleted(HashMap<Key, u32>);

impl Deleted {
    pub async fn read(ledger: &Ledger) -> Result<Self, Failure> {
        let mut deleted = HashMap::new();
        for (removal, image) in ledger.removals.iter().filter(|(removal, _)| removal.by_name) {
            deleted.extend(removal.images(image, ledger).await?.into_iter().map(|key| (key, removal.after)));
        }
        Ok(Self(deleted))
    }

    pub fn since(&self, import: &Import, key: &Key) -> bool {
        self.0.get(key).is_some_and(|after| *after >= import.number)
    }
}

/// What a cluster would pull from the site in vain, although no record lists it: a restored site has only the newest
/// imports.
async fn absent(site: &Site, keep: &Keep) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    for (name, file) in keep.never_imported(site) {
        let Some(digest) = name.digest() else { continue };
        let what = || format!("cannot look for {name}");
        let repository = site.ledger.client.repository(name).or_explain(what())?;
        if !repository.has_manifest(&digest).await.or_explain(what())? {
            let finding = Finding::error(Code::ImageDamaged, format!("{name} is not in the registry"));
            findings.push(
                finding
                    .cause(format!("`{file}` needs it, and no import here has brought it"))
                    .hint("import the archive that carried it with --allow-removal, and then the newest again"),
            );
        }
    }
    Ok(findings)
}

pub async fn audit(ledger: Ledger, checks: &Checks) -> Result<Audit, Failure> {
    // The stored inventory is not signed, so it is not believed.
    let site = Site::rebuild(ledger).await?;
    let ledger = &site.ledger;
    let mut audit =
        Audit { blobs_hashed: checks.hashes_blobs, keys_checked: !checks.keys.is_empty(), ..Audit::default() };
    audit.damage.extend(gaps(&ledger.imports));
    audit.warnings.extend(checks.keep.strangers(&site));
    audit.damage.extend(absent(&site, &checks.keep).await?);
    let (retention, deleted) = (needs(&site, &checks.keep).await?, Deleted::read(ledger).await?);

    let (mut images, mut verdicts, mut seen) = (BTreeMap::<_, (Placed, bool)>::new(), BTreeMap::new(), HashSet::new());
    for (at, import) in ledger.imports.iter().enumerate().rev() {
        let current = retention.imports.get(&at).is_some_and(|need| need.is_required);
        let stored = match ledger.stored(import).await {
            Err(failure) if failure.exit == Exit::Damaged => {
                // An unreadable record proves nothing, so only an admin's own word lets it go.
                let is_ended = site.is_retired(at) && !retention.imports.contains_key(&at);
                match is_ended {
                    true => audit.warnings.extend(failure.findings.into_iter().map(Finding::into_warning)),
                    false => audit.damage.extend(failure.findings),
                }
                continue;
            }
            stored => stored?,
        };
        let signer = audit.check_record(import, &stored, &checks.keys);
        let Import { number, pruned, unfinished, .. } = *import;
        let (stream, set) = (site.stream_of(at).to_owned(), import.record.origin.set.clone());
        audit.imports.push(Audited { import: number, stream, set, signer, pruned, unfinished, current });
        if unfinished {
            let finding =
                Finding::warning(Code::ImportUnfinished, format!("import {number} is at work, or was stopped"));
            audit.warnings.extend(retention.imports.contains_key(&at).then(|| finding.hint("run it again")));
            continue;
        }
        let mut placed = ledger.placed(import, &stored)?;
        let is_required = |image: &Placed| retention.images.get(&image.key()).is_some_and(|need| need.is_required);
        let all: HashSet<_> = placed.iter().map(Placed::published).collect();
        placed.retain(|image| {
            let is_newest = seen.insert(image.key());
            let is_expected = if is_required(image) { current || is_newest } else { !pruned && !current };
            is_expected && !deleted.since(import, &image.key())
        });
        if let Some(judge) = checks.judge.clone().filter(|_| !placed.is_empty()) {
            ledger.fetch_metadata_blobs(&stored, &placed).await?;
            let expected: HashSet<_> = placed.iter().map(Placed::published).collect();
            for verdict in blocking(move || judge(&stored.content())).await {
                // A later import may bring the signature that an earlier one lacked.
                if expected.contains(&verdict.digest) || !all.contains(&verdict.digest) {
                    verdicts.entry((verdict.image.clone(), verdict.digest)).or_insert(verdict);
                }
            }
        }
        for image in placed {
            let parts = (image.repository.clone(), Vec::from_iter(image.manifests.iter().map(Manifest::digest)));
            let is_required = is_required(&image);
            images.entry(parts).or_insert((image, is_required));
        }
    }
    audit.imports.reverse();
    let (images, required): (Vec<_>, Vec<_>) = images.into_values().unzip();
    audit.images = images.len();
    let faults = check_images(ledger, &images, checks.hashes_blobs).await?;
    audit.damage.extend(
        survey::withheld(ledger, images.iter().zip(&required).filter_map(|(image, it)| it.then_some(image))).await?,
    );
    for (fault, is_required) in faults.into_iter().zip(required).filter_map(|(fault, it)| Some((fault?, it))) {
        match is_required {
            true => audit.damage.push(fault),
            false => audit.warnings.push(fault.into_warning().hint("no stream needs it, and no list of `--keep`")),
        }
    }
    audit.damage.extend(check_tags(&site, &retention, &deleted).await?);
    audit.distrust.extend(verdicts.values().filter_map(Verdict::refusal));
    audit.publishers = checks.judge.as_ref().map(|_| verdicts.into_values().collect());
    audit.ok = audit.exit() == Exit::Done;
    Ok(audit)
}

/// Without lists, the clusters are taken to need what they did at the last `prune`.
pub(crate) async fn needs<'a>(site: &'a Site, keep: &Keep) -> Result<Retention<'a>, Failure> {
    let mut retention = Retention::new(site);
    match retention.keep_all(keep).await {
        // The damaged record is reported in its own right.
        Err(failure) if failure.exit == Exit::Damaged => {}
        kept => kept?,
    }
    let last_prune = site.ledger.removals.iter().rfind(|(removal, _)| !removal.by_name);
    if let Some((removal, image)) = last_prune.filter(|_| keep.is_empty()) {
        let reason = Reason::Listed("the last prune's list".into());
        removal.images(image, &site.ledger).await?.into_iter().for_each(|key| retention.keep(key, &reason, true));
    }
    Ok(retention)
}

/// Imports are numbered without gaps, and ferry deletes none.
fn gaps(imports: &[Import]) -> Option<Finding> {
    let numbers: Vec<_> = [0].into_iter().chain(imports.iter().map(|import| import.number)).collect();
    let gaps = numbers.windows(2).filter(|pair| pair[1] - pair[0] > 1).map(|pair| format!("before import {}", pair[1]));
    let gaps = some_of(gaps, 10);
    (!gaps.is_empty()).then(|| Finding::error(Code::RecordMissing, format!("records have been deleted {gaps}")))
}

impl Audit {
    pub fn exit(&self) -> Exit {
        match (self.damage.is_empty(), self.distrust.is_empty()) {
            (false, _) => Exit::Damaged,
            (_, false) => Exit::Untrusted,
            _ => Exit::Done,
        }
    }

    /// Returns the key that signed its lock.
    fn check_record(&mut self, import: &Import, stored: &StoredTransfer, keys: &[PublicKey]) -> Option<Digest> {
        let (number, record) = (import.number, &import.record);
        let catalogs = stored.lock.catalogs.iter().map(|catalog| catalog.mirrored.digest);
        let signer = stored.signed.signer(keys).map(PublicKey::digest);
        let sets = stored.signed.table.as_deref().map(Digest::of).zip(record.origin.set.as_ref());
        if record.content != stored.lock.content_id()
            || sets.is_some_and(|(proven, recorded)| !proven.hex().starts_with(recorded))
            || !catalogs.eq(record.catalogs.iter().map(|catalog| catalog.digest))
            || signer.zip(record.origin.signer).is_some_and(|(proven, recorded)| proven != recorded)
        {
            let message = format!("the record of import {number} does not match the lock that is stored with it");
            self.damage.push(Finding::error(Code::RecordChanged, message));
        }
        if signer.is_none() && !keys.is_empty() {
            let finding =
                Finding::error(Code::ImportUntrusted, format!("import {number} is not signed by a key that you gave"));
            self.distrust.push(match record.origin.signer {
                Some(key) => {
                    finding.cause(format!("its record says, unproven, that the key was {}", key.fingerprint()))
                }
                None => finding.cause("its record says that no key was checked"),
            });
        }
        signer
    }
}

/// What is wrong with each image.
async fn check_images(ledger: &Ledger, images: &[Placed], hashes: bool) -> Result<Vec<Option<Finding>>, Failure> {
    let missing = survey::missing(ledger, images).await?;
    let unlisted = survey::unlisted(&ledger.client, images).await?;
    let damaged = if hashes { survey::damaged(ledger, images, &missing).await? } else { BTreeSet::new() };
    let untagged = survey::untagged(ledger, images, |image, tag| image.tag.as_deref() != Some(tag)).await?;
    let finding = |(image, untagged): (&Placed, Vec<String>)| {
        let faults = survey::parts(image).filter_map(|part| match part {
            part if missing.contains(&part) => Some(format!("{} is missing", part.1)),
            part if unlisted.contains(&part) => Some(format!("{} is no longer listed as a referrer", part.1)),
            (_, digest) => damaged.contains(&digest).then(|| format!("{digest} has other content")),
        });
        let faults: BTreeSet<_> = faults.chain(untagged).collect();
        let message = format!("`{}` is not whole in `{}`", image.reference, image.repository);
        (!faults.is_empty())
            .then(|| faults.into_iter().fold(Finding::error(Code::ImageDamaged, message), Finding::cause).hint(REPAIR))
    };
    Ok(images.iter().zip(untagged).map(finding).collect())
}

/// Each tag that a stream pulls must be where the newest import that set it left it, and still be of its source.
async fn check_tags(site: &Site, retention: &Retention<'_>, deleted: &Deleted) -> Result<Vec<Finding>, Failure> {
    let imports = &site.ledger.imports;
    let check = async |(name, claims): (&TagName, &Vec<Claim>)| {
        let is_expected =
            |it: &&Claim| !imports[it.import].is_written_off && !deleted.since(&imports[it.import], &it.image);
        let (claims, holders) = (Vec::from_iter(claims.iter().filter(is_expected)), site.holders(name));
        let Some(settled) = holders.first().filter(|_| !claims.is_empty()) else { return Ok(None) };
        let (repository, tag) = name;
        let found = match site.ledger.resolve_tag(repository, tag).await {
            // That is reported for its image.
            Err(error) if error.is_withheld() => return Ok(None),
            found => found?,
        };
        let Some(holder) = holders.iter().rfind(|holder| Some(holder.digest) == found) else {
            let now = found.map_or_else(|| "is gone".to_owned(), |found| format!("now points to {found}"));
            let finding = Finding::error(Code::TagChanged, format!("`{repository}:{tag}` {now}"));
            return Ok(Some(finding.cause(format!("it was imported as {}", settled.digest)).hint(REPAIR)));
        };
        // Imports refuse this, but those of ferry 0.2 did not.
        let is_allowed = |claim: &Claim| {
            let setters = site.inventory.tags[name].iter().flat_map(|target| [target.first, target.last]);
            setters.filter(|at| *at > claim.import).any(|at| imports[at].record.origin.allowed.contains(ALLOW_REMOVAL))
        };
        let robbed = claims.iter().filter(|claim| claim.image.1 != holder.digest && !is_allowed(claim));
        let mut robbed = robbed.filter_map(|claim| Some((claim.import, claim.source.as_ref()?)));
        Ok(robbed.find(|(_, source)| !holder.sources.contains_key(source)).map(|(import, source)| {
            let (stream, theirs) = (site.stream_of(import), some_of(holder.sources.keys(), 3));
            Finding::error(Code::TagTaken, format!("`{repository}:{tag}` is an image of {theirs}"))
                .cause(format!("the stream `{stream}` pulls {source} by this tag"))
                .hint("give one of them a `targetRepo`, or end one stream with `ferry prune --retire`")
        }))
    };
    let step =
        site.ledger.observer.items(format!("reading {}", count(retention.tags.len(), "tag")), retention.tags.len());
    let checked = ask_all(retention.tags.iter().map(|tag| check(tag).inspect(|_| step.advance(1)))).await;
    Ok(checked.or_explain("cannot read the registry's tags")?.into_iter().flatten().collect())
}
