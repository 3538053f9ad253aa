//! The command to name after an archive was written or a registry was loaded.

use std::path::Path;

use ferry_report::{next, shell_word};

use crate::options::RegistryArgs;
use crate::publish::{self, Published};
use crate::volumes::Summary;

pub fn after_archive(archive: &Summary, folder: &Path, is_signed: bool) {
    let folder = shell_word(folder.display());
    let trust = if is_signed { "--key ferry.pub" } else { "--allow-unsigned" };
    if archive.volumes.len() < archive.volume_count as usize {
        next(format_args!("carry it across, then ferry verify OTHER_VOLUMES {folder} {trust}"));
    } else {
        next(format_args!("ferry verify {folder} {trust}"));
    }
}

pub fn after_nothing_new(is_from_lock: bool) {
    next(if is_from_lock {
        "a lock never changes, so look for updates with `-c imageset.yaml` in place of `--lock`"
    } else {
        "run this again when upstream has changed"
    });
}

pub fn after_import(published: &Published, args: &publish::Args, registries: &RegistryArgs) {
    let destination = format!("docker://{}{}", published.destination, registries.dest_tls_flag());
    // A cluster refuses a Catalog until it has the installer.
    if published.import == 1 && !published.catalogs.is_empty() && args.oc_mirror.is_none() {
        next(format_args!("ferry-installer bootstrap {destination}  # once for each cluster"));
    }
    published.next.iter().for_each(next);
    if published.next.is_empty() {
        next(format_args!("ferry history {destination}"));
    }
}
