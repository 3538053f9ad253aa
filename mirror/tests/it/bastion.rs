//! An upstream registry and a working folder, for tests that make archives of plain images.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ferry_archive::Archive;
use ferry_oci::Digest;
use ferry_testkit::{Image, Program, Registry, ferry};
use tempfile::TempDir;

pub struct Bastion {
    pub upstream: Registry,
    work: TempDir,
}

impl Bastion {
    /// Pushes these images, and asks for them in `imageset.yaml`.
    pub fn with(images: &[(&str, &Image)]) -> Option<Self> {
        let bastion = Self { upstream: Registry::start()?, work: tempfile::tempdir().unwrap() };
        bastion.ask_for(images);
        Some(bastion)
    }

    pub fn ask_for(&self, images: &[(&str, &Image)]) {
        let mut config = "kind: ImageSetConfiguration\napiVersion: mirror.openshift.io/v2alpha1\n".to_owned();
        config += "mirror:\n  additionalImages:\n";
        for (name, image) in images {
            self.upstream.push(name, image);
            config += &format!("  - name: {}/{name}\n", self.upstream.host());
        }
        fs::write(self.path("imageset.yaml"), config).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    pub fn ferry(&self, line: impl AsRef<str>) -> Program {
        ferry().line(line).dir(&self.work)
    }

    /// `ferry mirror` from the config into the folder `name`.
    pub fn mirror(&self, name: &str) -> Program {
        self.ferry(format!("mirror -c imageset.yaml file://{name}"))
    }

    pub fn archive(&self, name: &str) -> Archive {
        Archive::open(&[self.path(name)]).unwrap()
    }

    /// The files of a folder whose names end in `.{extension}`, sorted.
    pub fn files(&self, name: &str, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(name)).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
        paths.sort();
        paths
    }

    /// The digest of every file below a folder.
    pub fn snapshot(&self, name: &str) -> BTreeMap<PathBuf, Digest> {
        let (root, mut files) = (self.path(name), BTreeMap::new());
        let mut pending = vec![root.clone()];
        while let Some(path) = pending.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => {
                    _ = files
                        .insert(path.strip_prefix(&root).unwrap().to_owned(), Digest::of(&fs::read(&path).unwrap()))
                }
            }
        }
        files
    }
}

/// The last layer of an image.
pub fn top_layer(image: &Image) -> (Digest, &[u8]) {
    let digest = image.manifest.layers().last().unwrap().digest;
    (digest, &image.blobs[&digest])
}

/// Where a file has the first 32 of these bytes.
pub fn position(path: &Path, bytes: &[u8]) -> Option<usize> {
    memchr::memmem::find(&fs::read(path).ok()?, &bytes[..32])
}

/// Flips a bit where one of the files has these bytes, and gives that file's index.
pub fn spoil(files: &[PathBuf], bytes: &[u8]) -> usize {
    let (index, at) = files.iter().enumerate().find_map(|(index, path)| Some((index, position(path, bytes)?))).unwrap();
    let mut content = fs::read(&files[index]).unwrap();
    content[at] ^= 1;
    fs::write(&files[index], content).unwrap();
    index
}
