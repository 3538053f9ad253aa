//! ferry's own executables, for `--include-tools`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ferry_report::{Code, Exit, Failure, Finding, OrFail, emit};
use ferry_volumes::Tools;

const COMPANIONS: [&str; 2] = ["ferry-verify", "ferry-installer"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The running `ferry`, and its companions of the same version from its folder or else from `PATH`.
pub fn find() -> Result<Tools, Failure> {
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
        let message = "these tools are not static, so they need a C library inside that is as new as this machine's";
        emit([&Finding::warning(Code::ToolsDynamic, message).hint("those of the release tarball run on any Linux")]);
    }
    Tools::of(found)
}

fn companion(name: &str, folders: &[PathBuf]) -> Result<PathBuf, Finding> {
    let wanted = format!("{name} {VERSION}");
    let mut fault =
        Finding::error(Code::ToolMissing, format!("--include-tools finds no {wanted} beside ferry or on PATH"));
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
