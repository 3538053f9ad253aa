//! `ferry trust-root`: fetches Sigstore's `trusted_root.json` through TUF, to be carried inside.

mod repository;

use std::path::PathBuf;
use std::time::SystemTime;

use ferry_http::{Url, web};
use ferry_oci::Digest;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, next, read_text, shell_word};
use ferry_trust::TrustedRoot;
use repository::HttpRepository;
use serde_json::json;
use sigstore_tuf::{Error, FileStore, Updater};

const PUBLIC_REPOSITORY: &str = "https://tuf-repo-cdn.sigstore.dev";
/// Version 16 of the public repository's `root.json`, as the Sigstore project publishes it (Apache-2.0). Every later
/// version is signed by the one before, so it serves after it has expired.
const PUBLIC_ROOT: &str = include_str!("sigstore-root.json");
const TARGET: &str = "trusted_root.json";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry trust-root --out trusted_root.json")]
pub struct Args {
    /// The file to write
    #[arg(long, value_name = "FILE", default_value = TARGET)]
    out: PathBuf,
    /// Another TUF repository than the public one
    #[arg(long, value_name = "URL")]
    mirror: Option<Url>,
    /// The root.json that starts trust in that repository, unless it is a copy of the public one
    #[arg(long, value_name = "FILE", requires = "mirror")]
    root: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let url = args.mirror.map_or_else(|| PUBLIC_REPOSITORY.parse(), Ok).or_fail(Exit::Failed, "no valid repository")?;
    let name = web::shown(&url);
    let repository = HttpRepository::new(url)?;
    let unusable_root = "cannot use --root as a TUF root.json";
    let first_root =
        args.root.as_deref().map_or(Ok(PUBLIC_ROOT.to_owned()), read_text).or_fail(Exit::Usage, unusable_root)?;
    let mut updater = Updater::new(repository, first_root.as_bytes()).or_fail(Exit::Usage, unusable_root)?;
    // Only what was seen before can show that a repository has been set back.
    if let Some(cache) = cache_folder() {
        updater = updater
            .with_store(FileStore::new(cache.join(Digest::of(format!("{name}\n{first_root}").as_bytes()).hex())));
    }

    let now = SystemTime::now().try_into().or_fail(Exit::Failed, "this machine's clock is out of range")?;
    updater.refresh(now).await.map_err(|error| refused(&name, &error))?;
    let bytes = updater.get_target(TARGET, now).await.map_err(|error| refused(&name, &error))?;
    let root = TrustedRoot::parse(&String::from_utf8_lossy(&bytes)).map_err(|cause| {
        let finding = Finding::error(Code::TrustedRootInvalid, format!("ferry cannot use the {TARGET} of {name}"));
        Failure::new(Exit::Invalid, finding.cause(cause))
    })?;
    let out = args.out.display().to_string();
    ferry_report::replace_file(&args.out, &bytes).or_fail(Exit::Failed, format_args!("cannot write `{out}`"))?;

    let digest = Digest::of(&bytes);
    if args.json {
        let version = updater.trusted().root().version;
        ferry_report::print_json(&json!({"path": out, "digest": digest, "repository": name, "rootVersion": version}))?;
    } else {
        ferry_report::print(format_args!("wrote {out} with {root}\n  {digest}"))?;
    }
    next(format_args!("ferry verify DIR --key ferry.pub --policy POLICY --trusted-root {}", shell_word(out)));
    Ok(Exit::Done)
}

fn cache_folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("ferry/tuf"))
}

fn refused(repository: &str, error: &Error) -> Failure {
    let (exit, hint) = match error {
        Error::Transport { .. } | Error::Io { .. } => {
            (Exit::Failed, "check the address, and HTTPS_PROXY if you need a proxy")
        }
        Error::TargetNotFound(_) => (Exit::Failed, "give --mirror the TUF repository of a Sigstore service"),
        Error::Expired { .. } => {
            (Exit::Untrusted, "check this machine's clock; if it is right, the repository is stale")
        }
        Error::Rollback { .. } => {
            (Exit::Untrusted, "the repository is older than it was on an earlier run; ask its keeper")
        }
        _ => (Exit::Untrusted, "a repository of your own needs its root.json as --root; otherwise it has been altered"),
    };
    let finding = Finding::error(Code::TrustRootRefused, format!("cannot fetch a trusted root from {repository}"));
    Failure::new(exit, finding.caused_by(error).hint(hint))
}
