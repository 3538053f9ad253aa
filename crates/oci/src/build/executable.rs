//! A layer in which a program of this machine runs with nothing else.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Layer, LayerBuilder};

pub struct ExecutableLayer<W> {
    pub layer: Layer,
    pub out: W,
    /// `NAME=VALUE` entries for the image's `Env`, with which the loader finds the libraries.
    pub env: Vec<String>,
}

/// Packs `program` at `/NAME`, with its loader and libraries unless it is static, and a writable `/tmp`.
/// It asks `ldd`, so `program` must be one that the caller would run.
pub fn executable_layer<W: Write>(program: &Path, name: &str, out: W) -> io::Result<ExecutableLayer<W>> {
    let libraries = libraries(program)?;
    let mut layer = LayerBuilder::new(out);
    layer.folder("tmp", 0o1777)?;
    let at_own_path = libraries.iter().map(|path| (path.as_path(), path.to_string_lossy()));
    for (source, path) in at_own_path.chain([(program, name.into())]) {
        let file = File::open(source)?;
        layer.stream(path.trim_start_matches('/'), 0o755, file.metadata()?.len(), file)?;
    }
    // The image has no ld.so.cache.
    let folders: BTreeSet<_> = libraries.iter().filter_map(|path| path.parent()?.to_str()).collect();
    let search_path = (!folders.is_empty()).then(|| format!("LD_LIBRARY_PATH={}", Vec::from_iter(folders).join(":")));
    let (layer, out) = layer.finish()?;
    Ok(ExecutableLayer { layer, out, env: search_path.into_iter().collect() })
}

fn libraries(program: &Path) -> io::Result<BTreeSet<PathBuf>> {
    if cfg!(target_feature = "crt-static") && std::env::current_exe().is_ok_and(|own| own == program) {
        return Ok(BTreeSet::new());
    }
    let ldd = Command::new("ldd").arg(program).env("LC_ALL", "C").env_remove("LD_PRELOAD").output();
    let ldd =
        ldd.map_err(|error| io::Error::new(error.kind(), format!("cannot run `ldd` to list libraries: {error}")))?;
    let said = String::from_utf8_lossy(&[ldd.stdout, ldd.stderr].concat()).into_owned();
    if said.contains("not a dynamic executable") || said.contains("statically linked") {
        return Ok(BTreeSet::new());
    }
    if !ldd.status.success() || said.contains("not found") {
        return Err(io::Error::other(format!("`ldd` cannot list the program's libraries: {}", said.trim())));
    }
    // Lines are `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`. The loader must be at NAME where that is a path.
    let paths = said.lines().filter_map(|line| {
        let (names, _address) = line.trim().rsplit_once(" (")?;
        names.split(" => ").find(|name| name.starts_with('/'))
    });
    Ok(paths.map(|path| Path::new(path).components().fold(PathBuf::new(), without_dots)).collect())
}

fn without_dots(mut path: PathBuf, component: std::path::Component<'_>) -> PathBuf {
    match component {
        std::path::Component::ParentDir => drop(path.pop()),
        other => path.push(other),
    }
    path
}
