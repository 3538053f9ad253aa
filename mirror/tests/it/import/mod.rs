//! Loading a registry, and the commands that look after one.

mod crossing;
mod delete;
mod faults;
mod large;
mod oc_mirror;
mod prune;
mod records;
mod refusals;
mod resources;
mod settings;

use std::{fs, ops::Deref};

use ferry_testkit::{Catalog, Image, Program, Proxy, Registry, Request, Response, Upstream};
use serde_json::Value;

use crate::bastion::Bastion;

const CATALOG: &str = "catalogs/community:v1";

/// A bastion, and an inside registry that ferry reaches through a proxy.
struct Site {
    bastion: Bastion,
    inside: Registry,
    proxy: Proxy,
}

impl Deref for Site {
    type Target = Bastion;

    fn deref(&self) -> &Bastion {
        &self.bastion
    }
}

impl Site {
    fn with(images: &[(&str, &Image)]) -> Option<Self> {
        Self::behind(images, Request::forward)
    }

    fn behind(images: &[(&str, &Image)], fault: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Option<Self> {
        let (bastion, inside) = (Bastion::with(images)?, Registry::start()?);
        Some(Self { proxy: Proxy::start(&inside, fault), bastion, inside })
    }

    fn destination(&self) -> String {
        format!("docker://{}/mirror", self.proxy.host())
    }

    /// A command that takes the destination as its argument.
    fn on_registry(&self, line: &str) -> Program {
        self.ferry(line).arg(self.destination())
    }

    fn import(&self, archive: &str) -> Program {
        self.on_registry(&format!("import --allow-unsigned --retry-delay 2ms {archive}"))
    }

    /// Mirrors the config into a new archive, and imports that.
    fn cross(&self, archive: &str) {
        self.mirror(archive).succeeds();
        self.import(archive).succeeds();
    }

    /// Publishes a catalog upstream, and asks for all of it.
    fn offer(&self, catalog: Catalog) -> Upstream {
        let upstream = catalog.publish(&self.upstream, CATALOG);
        fs::write(self.path("imageset.yaml"), upstream.imageset(&[])).unwrap();
        upstream
    }

    /// Whether the image with this upstream reference is whole on the inside.
    fn has(&self, reference: &str) -> bool {
        self.inside.pull(&format!("mirror/{}", reference.split_once('/').unwrap().1)).is_some()
    }

    fn writes(&self) -> usize {
        ["POST", "PUT", "PATCH", "DELETE"].iter().map(|method| self.proxy.requests(method, "").len()).sum()
    }

    fn resources(&self, file: &str) -> Vec<Value> {
        ferry_olm::yaml::parse_all(&fs::read(self.path("ferry-out/cluster-resources").join(file)).unwrap()).unwrap()
    }
}
