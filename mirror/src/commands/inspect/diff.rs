//! `ferry diff`: the review of a transfer, for whoever approves it.

use std::path::PathBuf;

use ferry_archive::Transfer;
use ferry_report::{Exit, Failure, emit, shell_word};
use ferry_verify::{PolicyArgs, Review, place_parser};

use crate::commands::next_steps;

#[derive(clap::Args)]
#[command(allow_missing_positional = true, after_help = "Example:\n  ferry diff march april")]
pub struct Args {
    /// The earlier lock, or its archive's folder. Leave it out to review a first transfer
    #[arg(value_parser = place_parser())]
    old: Option<PathBuf>,
    /// The later one
    #[arg(value_parser = place_parser())]
    new: PathBuf,
    #[command(flatten)]
    policy: PolicyArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Exit, Failure> {
    let (earlier, policy) = (args.old.as_deref().map(Transfer::open_earlier).transpose()?, args.policy.load()?);
    emit(policy.iter().flat_map(|policy| policy.warnings()));
    let later = Transfer::open(&args.new)?;
    let review = Review::of(earlier.as_slice(), &later, policy.as_ref());
    let follows = earlier.is_none_or(|it| later.lock.stream.follows.contains(&it.lock.content_id()));
    let old =
        |flag: &str| args.old.as_ref().map(|old| format!(" {flag} {}", shell_word(old.display()))).unwrap_or_default();
    let new = shell_word(args.new.display());
    let next = match args.new.is_dir() {
        true => format!("ferry verify {new}{} --key ferry.pub", old("--base")),
        false if follows => next_steps::mirror_lock(&args.new, &old("--since")),
        false => format!("ferry plan{}", old("--since")),
    };
    super::show(args.json, &review, &next)
}
