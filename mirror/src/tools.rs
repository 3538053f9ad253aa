//! ferry's own executables, for `--include-tools`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ferry_archive::lock::Tool;
use ferry_oci::{Digest, Hasher, Store, StoreError};
use ferry_report::{Exit, Failure, Finding, OrFail, emit};

const COMPANIONS: [&str; 2] = ["ferry-verify", "ferry-installer"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Executables on this machine. The default is none.
#[derive(Clone, Default)]
pub struct Tools {
    pub by_name: BTreeMap<String, Tool>,
    paths: HashMap<Digest, PathBuf>,
}

impl Tools {
    /// The running `ferry`, and its companions of the same version from its folder or else from `PATH`.
    pub fn find() -> Result<Self, Failure> {
        let own = std::env::current_exe().or_fail(Exit::Failed, "cannot find ferry's own executable")?;
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&search_path).filter(|folder| folder.is_absolute());
        let folders: Vec<_> = own.parent().map(Path::to_owned).into_iter().chain(on_path).collect();
        let (mut found, mut faults) = (vec![("ferry", own)], Vec::new());
        for name in COMPANIONS {
            match companion(name, &folders) {
                Ok(path) => found.push((name, path)),
                Err(fault) => faults.push(fault),
            }
        }
        Failure::if_errors(Exit::Usage, faults)?;
        if !cfg!(target_feature = "crt-static") {
            let message =
                "these tools are not static, so they need a C library inside that is as new as this machine's";
            emit([&Finding::warning("tools-dynamic", message).hint("those of the release tarball run on any Linux")]);
        }
        let mut tools = Self::default();
        for (name, path) in found {
            let mut hasher = Hasher::default();
            let size = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut hasher));
            let size = size.or_fail(Exit::Failed, format_args!("cannot read `{}`", path.display()))?;
            let digest = hasher.finish();
            tools.by_name.insert(name.to_owned(), Tool { digest, size });
            tools.paths.insert(digest, path);
        }
        Ok(tools)
    }
}

fn companion(name: &str, folders: &[PathBuf]) -> Result<PathBuf, Finding> {
    let wanted = format!("{name} {VERSION}");
    let mut fault =
        Finding::error("tool-missing", format!("--include-tools finds no {wanted} beside ferry or on PATH"));
    for path in folders.iter().map(|folder| folder.join(name)).filter(|path| path.is_file()) {
        let answer = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
        fault = match answer.map(|answer| String::from_utf8_lossy(&answer.stdout).trim().to_owned()) {
            Ok(version) if version == wanted => return Ok(path),
            Ok(version) => fault.cause(format!("`{}` says that it is `{version:.80}`", path.display())),
            Err(error) => fault.cause(format!("`{}` does not run: {error}", path.display())),
        };
    }
    Err(fault.hint("put all three executables of one release into one folder"))
}

impl Store for Tools {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        let file = File::open(self.paths.get(digest).ok_or(StoreError::Missing(*digest))?);
        Ok(Box::new(file.map_err(|error| StoreError::Unreadable(*digest, error))?))
    }
}
