//! `ferry audit`: holds a registry to the locks that were imported into it.

use std::{path::PathBuf, sync::Arc};

use ferry_archive::Transfer;
use ferry_report::{Exit, Failure, count, emit, next, print_json, print_lines};
use ferry_site::audit::{Audit, Audited, Checks, Judge, audit};
use ferry_trust::{PublicKey, summarize};
use ferry_verify::PolicyArgs;

use crate::{keep::KeepArgs, options::RegistryArgs, publish};

#[derive(clap::Args)]
#[group(id = "audit")]
#[command(after_help = "Example:\n  ferry audit docker://registry.inside/mirror --key ferry.pub")]
pub struct Args {
    #[command(flatten)]
    site: KeepArgs,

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

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (destination, keep) = (args.site.destination()?, args.site.load().await?);
    let keys = if args.keys.is_empty() { Vec::new() } else { PublicKey::load_all(&args.keys)? };
    let policy = args.policy.load()?;
    emit(policy.iter().flat_map(|policy| policy.warnings()));
    let judge = policy.map(|policy| -> Judge {
        Arc::new(move |content: &Transfer| ferry_verify::publishers(&content.lock, &*content.store, &policy))
    });
    let ledger = publish::ledger(&args.registry.destination()?, &destination)?.open_existing().await?;
    let audit = audit(ledger, &Checks { keys, judge, keep, hashes_blobs: !args.quick }).await?;
    emit(audit.warnings.iter().chain(&audit.damage).chain(&audit.distrust));
    if args.json { print_json(&audit) } else { print_lines(lines(&audit)) }?;
    if audit.ok {
        let prune = format!("ferry prune docker://{destination}{}", args.registry.flags());
        next(match args.site.flags() {
            keep if keep.is_empty() => {
                format!("ferry-installer status --images > running.txt && {prune} --keep running.txt")
            }
            keep => prune + &keep,
        });
    }
    Ok(audit.exit())
}

fn lines(audit: &Audit) -> Vec<String> {
    let import = |import: &Audited| {
        let set = import.set.as_ref().map(|set| format!(", set {set}")).unwrap_or_default();
        let signer = match import.signer {
            Some(key) => format!("signed by {}", key.fingerprint()),
            None if audit.keys_checked => "NOT signed by a key that you gave".to_owned(),
            None => "signature not checked, since no --key was given".to_owned(),
        };
        let state = match import {
            Audited { unfinished: true, .. } => "; unfinished, so its content was not checked",
            Audited { pruned: true, current: false, .. } => "; pruned, so only what is still needed was checked",
            _ => "",
        };
        format!("import {}{set}: {signer}{state}", import.import)
    };
    let depth = if audit.blobs_hashed { "every blob was hashed" } else { "blobs were found but not hashed" };
    let mut lines: Vec<_> = audit.imports.iter().map(import).collect();
    lines.push(format!("{}: {depth}", count(audit.images, "image")));
    lines.extend(summarize(audit.publishers.as_deref()).lines().map(str::to_owned));
    lines.push(match audit.damage.len() + audit.distrust.len() {
        0 => "Passed".to_owned(),
        faults => format!("Failed: {}", count(faults, "fault")),
    });
    lines
}
