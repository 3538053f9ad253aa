//! The command line that `ferry verify` and `ferry-verify` share, and the flags that other commands borrow.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{PathBufValueParser, TypedValueParser};
use ferry_archive::{Archive, Transfer};
use ferry_olm::facts::{Cluster, Release};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, emit, local_path, next, print, print_json, shell_word};
use ferry_trust::{Policy, PublicKey};

use crate::{Checks, Depth, Report, Review, Trust, html, judge};

const EXAMPLES: &str = "\
Examples:
  ferry verify /media/march --key ferry.pub
  ferry verify /media/april --key ferry.pub --base /media/march --report april.html";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "verify")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Folders that hold the volumes of one archive, or the volumes themselves
    #[arg(value_name = "DIR", required = true, value_parser = place_parser())]
    places: Vec<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
    /// The lock, or the archive's folder, of an earlier transfer that a delta builds on; can be repeated
    #[arg(long, value_name = "LOCK", value_parser = place_parser())]
    base: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Also write the result, and a review of what changes since --base, as one self-contained web page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

/// Whose archives, and whose images, are trusted.
#[derive(Clone, Debug, clap::Args)]
#[command(group(clap::ArgGroup::new("signer").args(["keys", "allow_unsigned"]).required(true)))]
pub struct TrustArgs {
    /// A public key that may have signed the archive; can be repeated
    #[arg(long = "key", value_name = "PUB")]
    keys: Vec<PathBuf>,
    /// Do not check who made the archive
    #[arg(long)]
    pub allow_unsigned: bool,
    /// Accept a release that no trusted key has signed
    #[arg(long)]
    ignore_release_signature: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PolicyArgs {
    /// Check publishers' signatures against this policy: containers' policy.json, or ferry's YAML form
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Sigstore's trusted_root.json, for the policy's keyless signatures
    #[arg(long, value_name = "FILE")]
    trusted_root: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct ClusterArgs {
    /// Check that bundles fit this version of Kubernetes, such as 1.31
    #[arg(long, value_name = "VERSION", value_parser = kube_version)]
    kube_version: Option<Release>,
    /// Check that bundles fit this version of OpenShift, such as 4.18
    #[arg(long, value_name = "VERSION")]
    openshift_version: Option<Release>,
}

/// Reads a path, which people also write as they did for `ferry mirror`: `file://DIR`.
pub fn place_parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(local_path)
}

impl TrustArgs {
    /// With no key, any archive is trusted.
    pub fn new(keys: Vec<PathBuf>, policy: PolicyArgs, ignore_release_signature: bool) -> Self {
        Self { allow_unsigned: keys.is_empty(), keys, policy, ignore_release_signature }
    }

    pub fn load(&self) -> Result<Trust, Failure> {
        let policy = self.policy.load()?;
        let mut trust = match self.allow_unsigned {
            true => Trust::any_archive(policy),
            false => Trust::signed_by(PublicKey::load_all(&self.keys)?, policy),
        };
        trust.waives_releases = self.ignore_release_signature;
        Ok(trust)
    }

    /// As they were given, for the next command.
    fn flags(&self) -> String {
        let PolicyArgs { policy, trusted_root } = &self.policy;
        let files = self.keys.iter().map(|key| ("--key", key));
        let files = files.chain(policy.iter().map(|file| ("--policy", file)));
        let files = files.chain(trusted_root.iter().map(|file| ("--trusted-root", file)));
        let waivers =
            [(self.allow_unsigned, "--allow-unsigned"), (self.ignore_release_signature, "--ignore-release-signature")];
        let waivers = waivers.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag.to_owned());
        let flags = files.map(|(flag, file)| format!("{flag} {}", shell_word(file.display())));
        waivers.chain(flags).collect::<Vec<_>>().join(" ")
    }
}

impl PolicyArgs {
    /// [`judge`] reports the policy's warnings; any other caller shows [`Policy::warnings`] itself.
    pub fn load(&self) -> Result<Option<Policy>, Failure> {
        Policy::from_flags(self.policy.as_deref(), self.trusted_root.as_deref())
    }
}

fn kube_version(text: &str) -> Result<Release, String> {
    match text.parse::<Release>().map_err(|error| error.to_string())? {
        release @ Release { major: 1, .. } => Ok(release),
        _ => Err("versions of Kubernetes start with `1.`; for OpenShift, use --openshift-version".to_owned()),
    }
}

impl ClusterArgs {
    pub fn cluster(&self) -> Cluster {
        Cluster { kube: self.kube_version, openshift: self.openshift_version }
    }
}

/// Runs the command. `progress` is called once the archive is open, and what it returns hears of bytes as they are read.
pub fn run<F: Fn(u64) + Sync>(args: &Args, progress: impl FnOnce(&Archive) -> F) -> Result<Exit, Failure> {
    let earlier: Vec<_> = args.base.iter().map(|path| Transfer::open_earlier(path)).collect::<Result<_, _>>()?;
    let bases = earlier.clone();
    let checks = Checks { cluster: args.cluster.cluster(), bases, ..Checks::new(args.trust.load()?) };
    let report = match Archive::open(&args.places).map(Arc::new) {
        Ok(archive) => {
            let mut report = judge(&archive, &checks, Depth::Everything(&progress(&archive)));
            report.intact.findings.extend(args.places.iter().filter_map(|place| other_lock(place, &archive)));
            if args.report.is_some() && report.damage.is_empty() {
                // A glob over all transfers has this one too, against which nothing would be new.
                let new = Transfer::from(archive);
                let own = new.lock.content_id();
                let earlier = Vec::from_iter(earlier.into_iter().filter(|it| it.lock.content_id() != own));
                report.review = Some(Review::of(&earlier, &new, checks.trust.policy()));
            }
            report
        }
        Err(failure) if failure.exit == Exit::Damaged => Report::unopened(failure.findings),
        Err(failure) => return Err(failure),
    };
    let mut findings = report.known.abridge(report.findings().cloned());
    findings.sort_by_key(|finding| finding.severity);
    emit(&findings);
    if args.json { print_json(&report) } else { print(&report) }?;
    if let Some(path) = &args.report {
        let written = ferry_report::write_output(path, html::page(&report).as_bytes());
        // The verdict on the archive matters more to a script than the page does.
        let exit = if report.exit() == Exit::Done { Exit::Failed } else { report.exit() };
        written.or_fail(exit, format_args!("cannot write the report `{}`", path.display()))?;
    }
    if report.ok {
        let places = args.places.iter().map(|place| shell_word(place.display())).collect::<Vec<_>>().join(" ");
        next(format_args!("ferry import {places} docker://HOST/PREFIX {}", args.trust.flags()));
    }
    Ok(report.exit())
}

/// No signature covers the lock beside the volumes, yet people read it and give it as a base.
fn other_lock(folder: &Path, archive: &Archive) -> Option<Finding> {
    let path = folder.join(ferry_archive::lock_file::NAME);
    let size = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.len();
    let own = archive.lock_bytes().ok()?;
    let is_same = size == own.len() as u64 && fs::read(&path).is_ok_and(|beside| beside == own);
    let message = format!("`{}` is not the lock of set {}", path.display(), archive.set());
    let hint = "do not rely on that file; the lock that was checked is `ferry/lock.json`, inside the volumes";
    (!is_same).then(|| Finding::warning(Code::LockDiffers, message).hint(hint))
}
