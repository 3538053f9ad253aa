//! An upstream registry full of the corpus's real bundles, through scripts/seed-registry.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Corpus, Program, Registry, repository_path};

/// What was pushed. The bundles are real; the images that they name are stand-ins.
pub struct Seeded {
    folder: TempDir,
    /// The catalog image, as `HOST/REPOSITORY:TAG`.
    pub catalog: String,
    /// The bundle images and what the catalog lists as related images.
    pub declared: Vec<String>,
    /// The images that only a `RELATED_IMAGE_` variable names.
    pub undeclared: Vec<String>,
}

impl Corpus {
    /// Fills `registry`. `flags` are those of scripts/seed-registry, such as `--limit 10 --dependencies`.
    pub fn seed(&self, registry: &Registry, flags: &str) -> Seeded {
        let folder = tempfile::tempdir().unwrap();
        Program::new(repository_path("scripts/seed-registry"))
            .arg(self.folder("bundles"))
            .line(format!("--registry {} --name {} --image-kib 1 {flags}", registry.open_host(), registry.host()))
            .arg("--out")
            .arg(folder.path())
            .succeeds();
        let lines = |name| fs::read_to_string(folder.path().join(name)).unwrap().lines().map(str::to_owned).collect();
        Seeded {
            catalog: format!("{}/catalogs/community:v1", registry.host()),
            declared: lines("declared.txt"),
            undeclared: lines("undeclared.txt"),
            folder,
        }
    }
}

impl Seeded {
    /// An ImageSetConfiguration for the whole catalog.
    pub fn imageset(&self) -> PathBuf {
        self.folder.path().join("imageset.yaml")
    }

    /// The catalog's content, as a JSON stream.
    pub fn catalog_file(&self) -> PathBuf {
        self.folder.path().join("catalog.json")
    }
}
