//! `ferry audit`: holds a registry to the locks that were imported into it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, Finding, count, emit, next, print, print_json, some_of};
use ferry_trust::{Policy, PublicKey, Verdict, summarize};
use ferry_verify::PolicyArgs;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::{
    blocking,
    options::RegistryArgs,
    publish::{
        AT_ONCE, Destination, OrExplain,
        ledger::{Import, Ledger},
        placement::Placed,
        record::Papers,
        survey,
    },
};

const REPAIR: &str = "import a full archive that holds it again; first delete a damaged blob from the registry";

#[derive(clap::Args)]
#[group(id = "audit")]
#[command(after_help = "Example:\n  ferry audit docker://registry.inside/mirror --key ferry.pub")]
pub struct Args {
    /// The registry and prefix that were imported into
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// Every stored lock must be signed by one of these public keys; can be repeated
    #[arg(long = "key", value_name = "PUB")]
    keys: Vec<PathBuf>,

    #[command(flatten)]
    policy: PolicyArgs,

    /// Ask whether each blob is there, without downloading and hashing it
    #[arg(long)]
    quick: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Audit {
    ok: bool,
    imports: Vec<Audited>,
    images: usize,
    blobs_hashed: bool,
    keys_checked: bool,
    /// The policy's verdict on each image. `None` without a policy.
    publishers: Option<Vec<Verdict>>,
    /// What is missing or changed.
    damage: Vec<Finding>,
    /// What the keys or the policy refuse.
    distrust: Vec<Finding>,
}

#[derive(Serialize)]
struct Audited {
    import: u32,
    set: Option<String>,
    /// The key, of those given, whose signature on the lock holds.
    signer: Option<Digest>,
    pruned: bool,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let keys = if args.keys.is_empty() { Vec::new() } else { PublicKey::load_all(&args.keys)? };
    let policy = args.policy.load()?.map(std::sync::Arc::new);
    emit(policy.iter().flat_map(|policy| policy.warnings()));
    let ledger = Ledger::read(&args.registry.destination()?, &args.destination).await?;
    let mut audit = Audit { blobs_hashed: !args.quick, keys_checked: !keys.is_empty(), ..Audit::default() };
    audit.damage.extend(gaps(&ledger.imports));

    let mut images = BTreeMap::new();
    let mut tags = BTreeMap::new();
    let mut verdicts = BTreeMap::new();
    for import in &ledger.imports {
        let papers = match ledger.papers(import).await {
            Err(failure) if failure.exit == Exit::Damaged => {
                audit.damage.extend(failure.findings);
                continue;
            }
            papers => papers?,
        };
        audit.check_record(import, &papers, &keys);
        let placed = ledger.placed(import, &papers)?;
        for image in &placed {
            let set = |(tag, digest): &(String, Digest)| {
                ((image.repository.clone(), tag.clone()), (!import.pruned).then_some(*digest))
            };
            tags.extend(image.tags.iter().map(set));
        }
        if import.pruned {
            continue;
        }
        if let Some(policy) = &policy {
            // A later import may bring the signature that an earlier one lacked.
            let judged = judge_publishers(&ledger, papers, &placed, policy.clone()).await?;
            verdicts.extend(judged.into_iter().map(|verdict| ((verdict.image.clone(), verdict.digest), verdict)));
        }
        let key = |image: &Placed| {
            (image.repository.clone(), Vec::from_iter(image.manifests.iter().map(|part| part.digest())))
        };
        images.extend(placed.into_iter().map(|image| (key(&image), image)));
    }
    let images: Vec<_> = images.into_values().collect();
    audit.images = images.len();
    audit.damage.extend(check_content(&ledger, &images, args.quick).await?);
    audit.damage.extend(check_tags(&ledger, tags).await?);
    audit.distrust.extend(verdicts.values().filter_map(Verdict::refusal));
    audit.publishers = policy.map(|_| verdicts.into_values().collect());

    let exit = match (audit.damage.is_empty(), audit.distrust.is_empty()) {
        (false, _) => Exit::Damaged,
        (_, false) => Exit::Untrusted,
        _ => Exit::Done,
    };
    audit.ok = exit == Exit::Done;
    emit(audit.damage.iter().chain(&audit.distrust));
    if args.json { print_json(&audit) } else { print(&audit) }?;
    if audit.ok {
        next(format_args!("ferry prune docker://{}{}", args.destination, args.registry.flags()));
    }
    Ok(exit)
}

/// Imports are numbered without gaps, and ferry deletes none.
fn gaps(imports: &[Import]) -> Option<Finding> {
    let numbers: Vec<_> = [0].into_iter().chain(imports.iter().map(|import| import.number)).collect();
    let gaps = numbers.windows(2).filter(|pair| pair[1] - pair[0] > 1).map(|pair| format!("before import {}", pair[1]));
    let gaps = some_of(gaps, 10);
    (!gaps.is_empty()).then(|| Finding::error("record-missing", format!("records have been deleted {gaps}")))
}

impl Audit {
    fn check_record(&mut self, import: &Import, papers: &Papers, keys: &[PublicKey]) {
        let (number, record) = (import.number, &import.record);
        let catalogs = papers.lock.catalogs.iter().map(|catalog| catalog.mirrored.digest);
        let signer = papers.signed.signer(keys).map(PublicKey::digest);
        let sets = papers.signed.table.as_deref().map(Digest::of).zip(record.origin.set.as_ref());
        if record.content != papers.lock.content_id()
            || sets.is_some_and(|(proven, recorded)| !proven.hex().starts_with(recorded))
            || !catalogs.eq(record.catalogs.iter().map(|catalog| catalog.digest))
            || signer.zip(record.origin.signer).is_some_and(|(proven, recorded)| proven != recorded)
        {
            let message = format!("the record of import {number} does not match the lock that is stored with it");
            self.damage.push(Finding::error("record-changed", message));
        }
        if signer.is_none() && !keys.is_empty() {
            let finding =
                Finding::error("import-untrusted", format!("import {number} is not signed by a key that you gave"));
            self.distrust.push(match record.origin.signer {
                Some(key) => {
                    finding.cause(format!("its record says, unproven, that the key was {}", key.fingerprint()))
                }
                None => finding.cause("its record says that no key was checked"),
            });
        }
        self.imports.push(Audited { import: number, set: record.origin.set.clone(), signer, pruned: import.pruned });
    }
}

async fn judge_publishers(
    ledger: &Ledger,
    papers: Papers,
    placed: &[Placed],
    policy: std::sync::Arc<Policy>,
) -> Result<Vec<Verdict>, Failure> {
    ledger.fetch_small_things(&papers, placed).await?;
    Ok(blocking(move || ferry_verify::publishers(&papers.lock, &*papers.store, &policy)).await)
}

async fn check_content(ledger: &Ledger, images: &[Placed], quick: bool) -> Result<Vec<Finding>, Failure> {
    let missing = survey::missing(&ledger.client, images).await?;
    let unlisted = survey::unlisted(&ledger.client, images).await?;
    let damaged = if quick { BTreeSet::new() } else { survey::damaged(&ledger.client, images, &missing).await? };
    let finding = |image: &Placed| {
        let faults = survey::parts(image).filter_map(|part| match part {
            part if missing.contains(&part) => Some(format!("{} is missing", part.1)),
            part if unlisted.contains(&part) => Some(format!("{} is no longer listed as a referrer", part.1)),
            (_, digest) => damaged.contains(&digest).then(|| format!("{digest} has other content")),
        });
        let faults: BTreeSet<_> = faults.collect();
        let message = format!("`{}` is not whole in `{}`", image.reference, image.repository);
        (!faults.is_empty())
            .then(|| faults.into_iter().fold(Finding::error("image-damaged", message), Finding::cause).hint(REPAIR))
    };
    Ok(images.iter().filter_map(finding).collect())
}

/// Each tag must be where the newest import that set it left it, unless that import has been pruned.
async fn check_tags(
    ledger: &Ledger,
    tags: BTreeMap<(Reference, String), Option<Digest>>,
) -> Result<Vec<Finding>, Failure> {
    let check = async |((name, tag), expected): ((Reference, String), Digest)| {
        let now = match ledger.repository_of(&name)?.resolve_tag(&tag).await? {
            Some(found) if found == expected => return Ok(None),
            Some(found) => format!("now points to {found}"),
            None => "is gone".to_owned(),
        };
        let finding = Finding::error("tag-changed", format!("`{name}:{tag}` {now}"));
        Ok(Some(finding.cause(format!("it was imported as {expected}"))))
    };
    let expected = tags.into_iter().filter_map(|(tag, digest)| Some((tag, digest?)));
    let checked: ferry_registry::Result<Vec<_>> =
        stream::iter(expected).map(check).buffered(AT_ONCE).try_collect().await;
    Ok(checked.or_explain("cannot read the registry's tags")?.into_iter().flatten().collect())
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for import in &self.imports {
            let set = import.set.as_ref().map(|set| format!(", set {set}")).unwrap_or_default();
            let signer = match import.signer {
                Some(key) => format!("signed by {}", key.fingerprint()),
                None if self.keys_checked => "NOT signed by a key that you gave".to_owned(),
                None => "signature not checked, since no --key was given".to_owned(),
            };
            let pruned = if import.pruned { "; pruned, so its content was not checked" } else { "" };
            writeln!(f, "import {}{set}: {signer}{pruned}", import.import)?;
        }
        let depth = if self.blobs_hashed { "every blob was hashed" } else { "blobs were found but not hashed" };
        writeln!(f, "{}: {depth}\n{}", count(self.images, "image"), summarize(self.publishers.as_deref()))?;
        match self.damage.len() + self.distrust.len() {
            0 => write!(f, "Passed"),
            faults => write!(f, "Failed: {}", count(faults, "fault")),
        }
    }
}
