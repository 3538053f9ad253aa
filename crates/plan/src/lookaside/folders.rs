//! Where podman keeps `registries.d` and `policy.json`.

use std::path::{Path, PathBuf};

/// The administrator's files, then those that the system ships.
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/containers", "/usr/share/containers"];

/// What podman would read under `name`, by precedence. The user's own hides the system's.
pub fn podman_paths(name: &str) -> Vec<PathBuf> {
    match ferry_registry::user_containers_path(name) {
        Some(own) => vec![own],
        None => SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).filter(|path| path.exists()).collect(),
    }
}
