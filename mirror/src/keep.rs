//! The registry argument and `--keep`, for the commands that ask what clusters need.

use std::path::{Path, PathBuf};

use ferry_archive::Transfer;
use ferry_registry::blocking;
use ferry_report::{Exit, Failure, shell_word};
use ferry_site::{Destination, Keep};

#[derive(clap::Args)]
#[group(id = "keeping")]
pub struct KeepArgs {
    /// The registry and prefix that were imported into
    #[arg(value_name = "docker://HOST/PREFIX", required_unless_present = "keep")]
    destination: Option<Destination>,

    /// What clusters need: a list from `ferry-installer status --images` for each, or a lock or an archive's folder
    #[arg(long, value_name = "LIST", num_args = 1..)]
    keep: Vec<PathBuf>,
}

fn as_registry(word: &Path) -> Option<&str> {
    word.to_str().filter(|word| word.starts_with("docker://"))
}

impl KeepArgs {
    /// clap takes a registry that follows `--keep` for one more list.
    pub fn destination(&self) -> Result<Destination, Failure> {
        let given = self
            .destination
            .iter()
            .cloned()
            .map(Ok)
            .chain(self.keep.iter().filter_map(|word| as_registry(word)).map(str::parse));
        match <[_; 1]>::try_from(given.collect::<Vec<_>>()) {
            Ok([destination]) => destination.map_err(|fault| Failure::message(Exit::Usage, fault)),
            Err(_) => Err(Failure::message(Exit::Usage, "give one registry, as `docker://HOST/PREFIX`")),
        }
    }

    fn lists(&self) -> impl Iterator<Item = &PathBuf> {
        self.keep.iter().filter(|word| as_registry(word).is_none())
    }

    pub async fn load(&self) -> Result<Keep, Failure> {
        let paths: Vec<_> = self.lists().cloned().collect();
        if paths.is_empty() && !self.keep.is_empty() {
            return Err(Failure::message(Exit::Usage, "--keep names no list"));
        }
        let load = move || {
            let mut keep = Keep::default();
            for path in &paths {
                if Transfer::is_named_by(path) {
                    keep.add_lock(&Transfer::open_earlier(path)?.lock, path);
                } else {
                    keep.add_file(path)?;
                }
            }
            Ok(keep)
        };
        blocking(load).await
    }

    /// The flag again, after a space.
    pub fn flags(&self) -> String {
        self.lists().map(|path| format!(" --keep {}", shell_word(path.display()))).collect()
    }
}
