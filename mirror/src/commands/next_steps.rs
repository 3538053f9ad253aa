//! The command to name after an archive was written or a registry was loaded.

use std::path::{Path, PathBuf};

use ferry_report::{next, shell_word};
use ferry_site::resources::Audience;
use ferry_volumes::Summary;

use crate::options::RegistryArgs;
use crate::publish::{Published, Publishing};

/// The command that mirrors a lock.
pub fn mirror_lock(lock: &Path, flags: &str) -> String {
    let key = if Path::new("ferry.key").is_file() { "ferry.key" } else { "KEY" };
    format!("ferry mirror --lock {}{flags} --sign-key {key} file://DIR", shell_word(lock.display()))
}

pub fn after_archive(archive: &Summary, folder: &Path, sign_key: Option<&Path>, since: &[PathBuf]) {
    let folder = shell_word(folder.display());
    // `ferry keygen` and cosign put the public half beside the key.
    let public = sign_key.map(|key| key.with_extension("pub")).filter(|public| public.is_file());
    let mut flags = match archive.signer {
        Some(_) => format!("--key {}", shell_word(public.as_deref().unwrap_or(Path::new("ferry.pub")).display())),
        None => "--allow-unsigned".to_owned(),
    };
    if archive.omitted_layers + archive.patched_layers > 0 {
        flags.extend(since.iter().map(|base| format!(" --base {}", shell_word(base.display()))));
    }
    if archive.volumes.len() < archive.volume_count as usize {
        next(format_args!("carry it across, then ferry verify OTHER_VOLUMES {folder} {flags}"));
    } else {
        next(format_args!("ferry verify {folder} {flags}"));
    }
}

pub fn after_import(published: &Published, args: &Publishing, registries: &RegistryArgs) {
    let destination = format!("docker://{}", published.imported.destination);
    // A cluster refuses a Catalog until it has the installer.
    let first = &published.earlier.first().unwrap_or(published).imported;
    if first.import == 1 && !first.catalogs.is_empty() && matches!(args.audience, Audience::Any) {
        let remark = "once for each cluster; a private CA needs --ca-file, and a login --pull-secret";
        next(format_args!("ferry-installer bootstrap {destination}{}  # {remark}", registries.bootstrap_flags()));
    }
    published.next.iter().for_each(next);
    if published.next.is_empty() {
        next(format_args!("ferry history {destination}{}", registries.flags()));
    }
}
