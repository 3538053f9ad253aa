//! Finding volumes in folders, by their labels.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ferry_report::{Code, Exit, Failure, Finding, OrFail};

use crate::entry::BLOCK;
use crate::label::{CLOSING_BYTES, Edition, FORMAT_VERSION, LABEL_BYTES, Label, SetId, Unusable};
use crate::piece::read_at;

/// Ends the name of a volume that is being written.
pub const UNFINISHED: &str = "partial";

pub struct Found {
    pub path: PathBuf,
    pub label: Label,
}

/// Starts the name of each set's folder, where there are several.
pub const SET_FOLDER: &str = "import-";

pub fn is_unfinished(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == UNFINISHED)
}

#[derive(Default)]
pub struct Media {
    pub sets: BTreeMap<SetId, Vec<Found>>,
    /// Files that could have been volumes, each as a sentence that says why it is none.
    pub others: Vec<String>,
}

impl Media {
    /// Each place is a folder, or one file. Of its sub-folders, only those of an export are searched.
    pub fn scan(places: &[PathBuf]) -> Result<Self, Failure> {
        let (mut media, mut seen) = (Self::default(), HashSet::new());
        let entries = places.iter().filter_map(|place| place.read_dir().ok()).flatten().flatten();
        let is_set = |name: &str| name.strip_prefix(SET_FOLDER).is_some_and(|number| number.parse::<u32>().is_ok());
        let sets = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_set));
        for place in places.iter().chain(&BTreeSet::from_iter(sets.map(|entry| entry.path()))) {
            for path in files(place).or_fail(Exit::Usage, format!("cannot read `{}`", place.display()))? {
                // Opening a pipe or a device could hang.
                let Some(metadata) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { continue };
                if seen.insert((metadata.dev(), metadata.ino(), path.file_name().map(ToOwned::to_owned))) {
                    media.add(path, metadata.len())?;
                }
            }
        }
        Ok(media)
    }

    fn add(&mut self, path: PathBuf, length: u64) -> Result<(), Failure> {
        // macOS keeps a file's attributes in `._NAME`.
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let named_like_one = name.contains(".tar") && !name.starts_with("._");
        match File::open(&path).map(|file| read_label(&file, length)) {
            Ok(Ok(label)) => self.sets.entry(label.set).or_default().push(Found { path, label }),
            Ok(Err(Unusable::TooNew(edition))) => return Err(too_new(&path, &edition)),
            Ok(Err(Unusable::NoLabel)) if named_like_one => {
                self.others.push(format!("`{}` is not a ferry volume, or has lost both its labels", path.display()));
            }
            Ok(Err(Unusable::NoLabel)) => {}
            Err(error) => self.others.push(format!("`{}` cannot be read: {error}", path.display())),
        }
        Ok(())
    }
}

fn files(place: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(place)?.is_dir() {
        return Ok(vec![place.to_owned()]);
    }
    let mut paths = fs::read_dir(place)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn read_label(file: &File, length: u64) -> Result<Label, Unusable> {
    let at = |entry: u64| Label::parse(&read_at(file, entry + BLOCK, LABEL_BYTES).map_err(|_| Unusable::NoLabel)?);
    match at(0) {
        Err(Unusable::NoLabel) => at(length.saturating_sub(CLOSING_BYTES)),
        opening => opening,
    }
}

fn too_new(path: &Path, Edition { version, needs, .. }: &Edition) -> Failure {
    let finding = Finding::error(Code::ArchiveTooNew, format!("`{}` needs ferry {needs} or later", path.display()))
        .cause(format!("its archive format is version {version}, and this ferry reads up to version {FORMAT_VERSION}"))
        .hint("use a newer ferry; an archive that carries its tools has one under `tools/`, which `tar` extracts");
    Failure::new(Exit::Failed, finding)
}
