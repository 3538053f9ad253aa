//! `--keep`: locks, and lists of images.

use std::{
    collections::HashSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use ferry_archive::lock::{Lock, MAX_LOCK_BYTES};
use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, OrFail, decode_text};
use serde::Deserialize;

use crate::{content::Content, publish::placement::Placed};

/// What `ferry-installer status --images --json` prints. Without `--json`, each line starts with one of these words.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Status {
    installed: Vec<String>,
    rollback: Vec<String>,
}

#[derive(Default)]
pub struct Keep {
    digests: HashSet<Digest>,
    /// Names with a tag and no digest, in the mirror or upstream.
    tagged: HashSet<Reference>,
}

impl Keep {
    pub fn load(paths: &[PathBuf]) -> Result<Self, Failure> {
        let mut keep = Self::default();
        for path in paths {
            if path.is_dir() || path.extension().is_some_and(|extension| extension == "tar") {
                keep.add_lock(&Content::load(path)?.lock);
            } else {
                keep.add_file(path)?;
            }
        }
        Ok(keep)
    }

    /// Reads the file only once, since it may be a pipe.
    fn add_file(&mut self, path: &Path) -> Result<(), Failure> {
        let what = format!("cannot read `{}`", path.display());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_LOCK_BYTES).read_to_end(&mut bytes))
            .or_fail(Exit::Usage, &what)?;
        if bytes.len() as u64 == MAX_LOCK_BYTES {
            return Err(Failure::message(Exit::Usage, format!("{what}: it is too large for a lock or a list")));
        }
        let text = decode_text(&bytes).or_fail(Exit::Usage, &what)?;
        if !text.trim_start().starts_with('{') {
            // This is what a failed `ferry-installer status --images > FILE` leaves.
            if self.add_list(&text, path)? == 0 {
                return Err(Failure::message(Exit::Usage, format!("`{}` lists no image", path.display()))
                    .hint("check the command that wrote it; leave out --keep if nothing is to be kept"));
            }
        } else if let Ok(Status { installed, rollback }) = serde_json::from_str(&text) {
            self.add_list(&[installed, rollback].concat().join("\n"), path)?;
        } else {
            self.add_lock(&Lock::parse(text.as_bytes()).or_fail(Exit::Usage, &what)?);
        }
        Ok(())
    }

    fn add_lock(&mut self, lock: &Lock) {
        self.digests.extend(lock.all_images().map(|image| image.digest));
    }

    /// Returns the number of images. A line that cannot be read is an error: skipping it would delete an image that
    /// someone meant to keep.
    fn add_list(&mut self, text: &str, path: &Path) -> Result<usize, Failure> {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        let mut images = 0;
        for (index, line) in lines.enumerate().filter(|(_, line)| !line.is_empty()) {
            let name = match line.split_once(char::is_whitespace) {
                Some(("installed" | "rollback", name)) => name.trim_start(),
                _ => line,
            };
            let name = name.split_once("://").map_or(name, |(_, name)| name);
            let reference = name.parse::<Reference>().ok();
            match (name.parse().ok().or(reference.as_ref().and_then(Reference::digest)), reference) {
                (Some(digest), _) => self.digests.insert(digest),
                (None, Some(tagged)) if tagged.tag().is_some() && Reference::names_host(name) => {
                    self.tagged.insert(tagged)
                }
                _ => {
                    let message = format!(
                        "{}:{}: `{line}` is no image with a host and a tag or digest",
                        path.display(),
                        index + 1
                    );
                    return Err(Failure::message(Exit::Usage, message).hint("write one image a line"));
                }
            };
            images += 1;
        }
        Ok(images)
    }

    /// Whether `image`, or one of its platforms, is listed.
    pub fn lists(&self, image: &Placed) -> bool {
        let here = image.tags.iter().filter_map(|(tag, _)| image.repository.with_tag(tag).ok());
        let upstream = image.reference.tag().and_then(|tag| image.reference.bare().with_tag(tag).ok());
        image.manifests.iter().any(|manifest| self.digests.contains(&manifest.digest()))
            || here.chain(upstream).any(|name| self.tagged.contains(&name))
    }
}
