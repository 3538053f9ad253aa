//! `ferry keygen`: a key pair for signing archives, in cosign's format.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ferry_report::{Code, Exit, Failure, Finding, OrFail, create_file, next, shell_word};
use ferry_trust::{PASSWORD_VARIABLE, SigningKey};
use serde_json::json;

const HELP: &str = "\
The private key is encrypted with the password in COSIGN_PASSWORD.

Example:
  ferry keygen --out keys";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The folder for ferry.key and ferry.pub
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let (private, public) = (args.out.join("ferry.key"), args.out.join("ferry.pub"));
    if let Some(taken) = [&private, &public].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::message(
            Exit::Usage,
            format!("`{}` exists, and a key is never overwritten", taken.display()),
        )
        .hint("give --out another folder"));
    }
    let password = SigningKey::password_from_environment();
    let key = SigningKey::generate()?;
    let encrypted = key.encrypt(password.as_deref().unwrap_or_default())?;
    fs::create_dir_all(&args.out)
        .and_then(|()| write_pair((&private, &encrypted), (&public, &key.public_key().to_pem())))
        .or_fail(Exit::Failed, format_args!("cannot write the keys to `{}`", args.out.display()))?;

    if password.is_none() {
        let message =
            format!("{PASSWORD_VARIABLE} is not set, so anyone who can read the private key can sign with it");
        ferry_report::emit([&Finding::warning(Code::KeyUnprotected, message)]);
    }
    let fingerprint = key.public_key().fingerprint();
    let (private, public) = (private.display().to_string(), public.display().to_string());
    if args.json {
        ferry_report::print_json(&json!({"fingerprint": fingerprint, "privateKey": private, "publicKey": public}))?;
    } else {
        ferry_report::print(format_args!(
            "made key {fingerprint}\n  {private}  stays on this side, for `ferry mirror --sign-key`\n  \
             {public}  goes inside apart from the archives, for `ferry verify --key`"
        ))?;
        if Path::new("imageset.yaml").exists() {
            next(format_args!("ferry mirror -c imageset.yaml --sign-key {} file://DIR", shell_word(private)));
        } else {
            next("ferry init CATALOG PACKAGE");
        }
    }
    Ok(Exit::Done)
}

/// Leaves both files or neither, and replaces nothing.
fn write_pair(private: (&Path, &str), public: (&Path, &str)) -> io::Result<()> {
    create_file(private.0, private.1.as_bytes(), 0o600)?;
    create_file(public.0, public.1.as_bytes(), 0o644).or_else(|error| fs::remove_file(private.0).and(Err(error)))
}
