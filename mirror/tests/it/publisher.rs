//! What tests of planning add to a [`Bastion`]: catalogs upstream, configs that select from them, and the lock.

use std::fs;

use ferry_archive::lock::{Image, Lock};
use ferry_archive::lock_file;
use ferry_testkit::{Catalog, Upstream};

use crate::bastion::Bastion;

impl Bastion {
    pub fn host(&self) -> &str {
        self.upstream.host()
    }

    /// Publishes `catalogs/main:v1`, and selects these packages from it, as the items of a YAML flow list.
    pub fn select(&self, catalog: &Catalog, packages: &str) -> Upstream {
        let upstream = catalog.publish(&self.upstream, "catalogs/main:v1");
        self.configure(&format!("operators:\n  - catalog: {}\n    packages: [{packages}]", upstream.catalog));
        upstream
    }

    /// Writes a config whose `mirror` section, on line 3, is `section`. `HOST` stands for the upstream registry.
    pub fn configure(&self, section: &str) {
        let section = section.replace("HOST", self.host());
        fs::write(self.path("imageset.yaml"), format!("kind: ImageSetConfiguration\nmirror:\n  {section}\n")).unwrap();
    }

    pub fn lock(&self, path: &str) -> Lock {
        lock_file::load(&self.path(path)).unwrap()
    }

    /// The lock of a plan with these further flags.
    pub fn planned(&self, flags: &str) -> Lock {
        self.ferry(format!("plan -c imageset.yaml {flags}")).succeeds();
        self.lock("ferry.lock")
    }
}

pub fn bundle_names(lock: &Lock) -> Vec<&str> {
    lock.catalogs.iter().flat_map(|catalog| &catalog.bundles).map(|bundle| bundle.name.as_str()).collect()
}

/// The images whose reference ends so.
pub fn images<'a>(lock: &'a Lock, ending: &str) -> Vec<&'a Image> {
    lock.images.iter().filter(|image| image.reference.to_string().ends_with(ending)).collect()
}
