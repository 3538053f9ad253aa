//! `ferry-verify blob`: checks one file against a sigstore bundle.

use std::path::PathBuf;

use ferry_oci::Digest;
use ferry_report::{Exit, Failure};
use ferry_trust::{Blob, BlobSigner, PublicKey, Signature, verify_blob};
use serde_json::json;

#[derive(clap::Args)]
#[group(id = "blob")]
#[command(after_help = "Example:\n  ferry-verify blob app.tar --bundle app.sigstore.json --key acme.pub")]
pub struct Args {
    /// The signed file, or its digest as sha256:HEX
    file: PathBuf,
    /// The sigstore bundle, as `cosign sign-blob --bundle` writes it
    #[arg(long, value_name = "FILE")]
    bundle: PathBuf,
    /// A public key that may have signed it. With --trusted-root the signature must be in a transparency log too
    #[arg(long, value_name = "PUB", required_unless_present = "certificate_identity")]
    #[arg(conflicts_with_all = ["certificate_identity", "certificate_oidc_issuer"])]
    key: Vec<PathBuf>,
    /// The e-mail address or URI that must have signed it, exactly
    #[arg(long, value_name = "IDENTITY", requires = "certificate_oidc_issuer")]
    certificate_identity: Option<String>,
    /// The issuer that must vouch for that identity, exactly
    #[arg(long, value_name = "URL", requires = "certificate_identity")]
    certificate_oidc_issuer: Option<String>,
    /// Sigstore's trusted_root.json [default for an identity: the public root that is built in]
    #[arg(long, value_name = "FILE")]
    trusted_root: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    fn digest(&self) -> Option<Digest> {
        self.file.to_str()?.parse().ok().filter(|_| !self.file.exists())
    }
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    match check(args).map_err(|failure| Failure { exit: exit_code(args, failure.exit), ..failure }) {
        Ok(signature) if args.json => ferry_report::print_json(&json!({"trusted": true, "signature": signature}))?,
        Ok(signature) => {
            ferry_report::print(describe(args, &signature))?;
            ferry_report::next("use the file; to check an archive, ferry-verify DIR --key ferry.pub");
        }
        Err(failure) => {
            if args.json && failure.exit == Exit::Untrusted {
                ferry_report::print_json(&json!({"trusted": false, "findings": failure.findings}))?;
            }
            return Err(failure);
        }
    }
    Ok(Exit::Done)
}

/// Only a wrong path is wrong usage. A key or root that is there but proves nothing leaves the file untrusted.
fn exit_code(args: &Args, exit: Exit) -> Exit {
    let mut paths = args.key.iter().chain(&args.trusted_root).chain([&args.bundle]);
    let has_subject = args.file.is_file() || args.digest().is_some();
    if has_subject && paths.all(|path| path.is_file()) { Exit::Untrusted } else { exit }
}

fn check(args: &Args) -> Result<Signature, Failure> {
    let keys = PublicKey::load_all(&args.key)?;
    let signer = match (&args.certificate_identity, &args.certificate_oidc_issuer, &args.trusted_root) {
        (Some(subject), Some(issuer), _) => BlobSigner::Identity { subject, issuer },
        (_, _, Some(_)) => BlobSigner::LoggedKeys(&keys),
        (_, _, None) => BlobSigner::Keys(&keys),
    };
    let blob = args.digest().map_or(Blob::File(&args.file), Blob::Digest);
    verify_blob(blob, &args.bundle, signer, args.trusted_root.as_deref())
}

fn describe(args: &Args, signature: &Signature) -> String {
    let mut lines = vec![format!("{} is signed by {}", args.file.display(), signature.signer)];
    lines.extend(signature.signed_at.iter().map(|time| format!("at {time}")));
    lines.extend(signature.predicate_type.iter().map(|kind| format!("in a statement of the type {kind}")));
    lines.push(match (signature.logged, &args.trusted_root) {
        (true, Some(root)) => format!("and is in a transparency log of {}", root.display()),
        (true, None) => "and is in a transparency log of the built-in public Sigstore root".to_owned(),
        (false, _) => "no transparency log was checked; --trusted-root requires one".to_owned(),
    });
    Vec::from_iter(lines.iter().map(|line| ferry_report::printable(line))).join("\n  ")
}
