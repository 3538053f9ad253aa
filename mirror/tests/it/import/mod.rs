//! Loading a registry, and the commands that look after one.

mod crossing;
mod delete;
mod faults;
mod files;
mod large;
mod manifests;
mod oc_mirror;
mod patches;
mod platforms;
mod prune;
mod records;
mod recovery;
mod refusals;
mod resources;
mod settings;
mod streams;
mod writers;
mod years;

use std::{
    fs,
    ops::Deref,
    sync::{
        Arc, RwLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use ferry_testkit::{Catalog, Image, Output, Program, Proxy, Registry, Request, Response, Upstream, tool};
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

    /// Writes a file in the working folder, with its folders.
    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// `section` is the content of `mirror`, in which `HOST` stands for the upstream registry.
    fn ask(&self, section: &str) {
        let section = section.replace("HOST", self.upstream.host());
        self.write("imageset.yaml", format!("kind: ImageSetConfiguration\nmirror: {{{section}}}\n"));
    }

    fn writes(&self) -> usize {
        ["POST", "PUT", "PATCH", "DELETE"].iter().map(|method| self.proxy.requests(method, "").len()).sum()
    }

    fn resources(&self, file: &str) -> Vec<Value> {
        ferry_olm::yaml::parse_all(&fs::read(self.path("ferry-out/cluster-resources").join(file)).unwrap()).unwrap()
    }
}

/// Runs a command on the host that it is given, and kills it once it has put or deleted one more manifest than
/// `writes`. Gives its output if it ends before that.
fn kill_after_writes(host: &str, writes: usize, command: impl FnOnce(&str) -> Program) -> Option<Output> {
    // Each request holds the lock, so that none is still on its way when this returns.
    let state = Arc::new((AtomicUsize::new(0), RwLock::new(true)));
    let shared = state.clone();
    let proxy = Proxy::before(host, move |request| {
        let (count, is_open) = (&shared.0, shared.1.read().unwrap());
        let is_write = request.is("PUT", "/manifests/") || request.is("DELETE", "/manifests/");
        match count.fetch_add(is_write.into(), SeqCst) <= writes && *is_open {
            true => request.forward(),
            false => Response::silence(),
        }
    });
    let mut running = command(proxy.host()).spawn();
    while !running.has_ended() && state.0.load(SeqCst) <= writes {
        thread::sleep(Duration::from_millis(5));
    }
    let output = running.has_ended().then(|| running.wait());
    *state.1.write().unwrap() = false;
    output
}

/// The registry's own collector, on the storage that it is serving.
fn collect_garbage(registry: &Registry) {
    let blob = registry.blob_path(&ferry_oci::Digest::of(b""));
    let storage = blob.ancestors().find(|folder| folder.ends_with("docker")).unwrap().parent().unwrap();
    if storage.join("docker/registry/v2/blobs").exists() {
        let config = serde_json::json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": storage}}});
        fs::write(storage.join("collector.yaml"), config.to_string()).unwrap();
        tool("docker-registry").unwrap().arg("garbage-collect").arg(storage.join("collector.yaml")).succeeds();
    }
}
