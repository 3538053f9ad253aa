//! The cluster that the seeds share, its installer, and what watches have seen of each seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_testkit::{Api, Image, Node, Program, Registry, Running, binary, eventually};
use serde_json::Value;

use super::kubelet;
use crate::site::{UPSTREAM, text};

/// One for all seeds, since the installer tells each namespace of each operator.
pub const NAMESPACE: &str = "greeters";
pub const FERRY: &str = "/apis/ferry.airgap/v1";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// How often to look at what the watches have seen. It takes no request.
pub const POLL: Duration = Duration::from_millis(25);
/// An installer lives for so many changes a seed, or with all seeds asking for kills it would get nothing done.
const SHORTEST_LIFE: usize = 15;

/// What there is of one seed.
#[derive(Clone, Default)]
pub struct Seen {
    pub extension: Arc<Value>,
    pub crd: Arc<Value>,
    pub pods: BTreeMap<String, Arc<Value>>,
    /// Each release that the Deployment has had in turn. Null is no Deployment.
    pub releases: Vec<Value>,
    /// Grows with each change to these objects or to the record.
    pub changes: usize,
    /// Whether the record has a change that is checked and not yet made.
    pub is_announced: bool,
}

/// What the watches and the kubelet work with.
pub struct Shared {
    pub api: Api,
    seen: Mutex<BTreeMap<String, Seen>>,
    /// The seeds and releases whose pods cannot run.
    down: Mutex<BTreeSet<(String, String)>>,
    changed: Mutex<Instant>,
    has_ended: AtomicBool,
}

struct Installer {
    process: Option<Running>,
    /// The cluster's changes when it started.
    started_at: usize,
    /// That of the processes before.
    log: String,
}

pub struct Cluster {
    pub shared: Arc<Shared>,
    /// What every release runs.
    pub image: String,
    pub mirror: Registry,
    installer: Mutex<Installer>,
    threads: Vec<std::thread::JoinHandle<()>>,
    node: Option<Node>,
}

impl Cluster {
    pub fn start() -> Option<Self> {
        let (mirror, node, image) = (Registry::start()?, Node::api_only()?, Image::made_up("greeter"));
        mirror.push("greeter", &image);
        let (seen, down, has_ended) = Default::default();
        let shared = Arc::new(Shared { api: Api::of(&node)?, seen, down, changed: Instant::now().into(), has_ended });
        let spawn = |work: Box<dyn FnOnce(&Shared) + Send>| {
            let shared = shared.clone();
            std::thread::spawn(move || work(&shared))
        };
        let watched = [
            format!("{FERRY}/extensions"),
            format!("{FERRY}/installations"),
            CRDS.to_owned(),
            "/apis/apps/v1/deployments".to_owned(),
            "/api/v1/pods".to_owned(),
        ];
        let mut threads = Vec::from(watched.map(|path| spawn(Box::new(move |shared| shared.follow(&path)))));
        threads.push(spawn(Box::new(kubelet::run)));
        let installer = Mutex::new(Installer { process: None, started_at: 0, log: String::new() });
        let image = format!("{UPSTREAM}/greeter@{}", image.digest());
        let cluster = Self { shared, image, mirror, installer, threads, node: Some(node) };
        cluster.install_ferry();
        Some(cluster)
    }

    fn node(&self) -> &Node {
        self.node.as_ref().unwrap()
    }

    fn command(&self, line: &str) -> Program {
        binary("ferry-installer").line(line).env("KUBECONFIG", self.node().kubeconfig())
    }

    fn install_ferry(&self) {
        self.node().apply(self.command("crds").succeeds().stdout);
        let mut installer = self.installer.lock().unwrap();
        installer.replace(Some(self.command("run")));
        installer.process.as_mut().unwrap().wait_for("the installer is running");
    }

    /// Takes away every Catalog, Extension and record, and starts afresh.
    pub fn reinstall_ferry(&self, by_hand: bool) {
        if by_hand {
            eprintln!("the CRD of Extensions is deleted while the installer runs");
            let path = format!("{CRDS}/extensions.ferry.airgap");
            self.shared.api.call("DELETE", &path, &Value::Null).unwrap();
            eventually("the CRD to go", || match self.shared.api.get(&path) {
                Err((404, _)) => Ok(()),
                other => Err(format!("{other:?}")),
            });
        }
        // `uninstall` begins by deleting the installer's Deployment.
        self.installer.lock().unwrap().replace(None);
        self.command("uninstall").succeeds();
        self.install_ferry();
    }

    /// Sends SIGKILL and starts another installer, unless this one has only just started.
    pub fn kill(&self) -> bool {
        let mut installer = self.installer.lock().unwrap();
        let (changes, seeds) = self.shared.changes();
        let is_due = changes > installer.started_at + SHORTEST_LIFE * seeds;
        if is_due {
            installer.started_at = changes;
            installer.replace(Some(self.command("run")));
        }
        is_due
    }

    /// The last lines of the installer's log that are about this seed, or about a panic.
    pub fn log(&self, name: &str) -> String {
        let (installer, name) = (self.installer.lock().unwrap(), format!("\"{name}\""));
        let log = installer.log.clone() + &installer.process.as_ref().map(|it| it.output().stderr).unwrap_or_default();
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(&name) || line.contains("panicked")));
        lines[lines.len().saturating_sub(12)..].join("\n")
    }
}

impl Installer {
    fn replace(&mut self, next: Option<Program>) {
        self.log.extend(self.process.take().map(|process| process.output().stderr));
        self.process = next.map(|next| next.spawn());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Ordering::Relaxed);
        // That ends the watches.
        self.node = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    pub fn is_up(&self) -> bool {
        !self.has_ended.load(Ordering::Relaxed)
    }

    pub fn seen(&self, name: &str) -> Seen {
        self.seen.lock().unwrap().get(name).cloned().unwrap_or_default()
    }

    /// The changes of all seeds, and the number of seeds.
    fn changes(&self) -> (usize, usize) {
        let all = self.seen.lock().unwrap();
        (all.values().map(|seen| seen.changes).sum(), all.keys().filter(|name| name.starts_with("seed-")).count())
    }

    /// For how long nothing has changed for any seed.
    pub fn quiet_for(&self) -> Duration {
        self.changed.lock().unwrap().elapsed()
    }

    pub fn pods(&self) -> Vec<Arc<Value>> {
        self.seen.lock().unwrap().values().flat_map(|seen| seen.pods.values().cloned()).collect()
    }

    pub fn is_down(&self, name: &str, release: &str) -> bool {
        self.down.lock().unwrap().contains(&(name.to_owned(), release.to_owned()))
    }

    pub fn set_down(&self, name: &str, release: &str, is_down: bool) {
        let (mut down, key) = (self.down.lock().unwrap(), (name.to_owned(), release.to_owned()));
        _ = if is_down { down.insert(key) } else { down.remove(&key) };
    }

    /// A watch ends when its CRD is deleted. It has then told of each object's end.
    fn follow(&self, path: &str) {
        let plural = path.rsplit('/').next().unwrap();
        while self.is_up() {
            if let Ok(list) = self.api.get(path) {
                items(&list["items"]).for_each(|object| self.note(plural, object.clone(), false));
                let events = self.api.watch(path, text(&list["metadata"]["resourceVersion"]));
                for mut event in events.into_iter().flatten() {
                    self.note(plural, event["object"].take(), event["type"] == "DELETED");
                }
            }
            std::thread::sleep(POLL * 10);
        }
    }

    fn note(&self, plural: &str, object: Value, is_gone: bool) {
        let name = text(&object["metadata"]["name"]).to_owned();
        let owner = object["metadata"]["labels"]["app"].as_str().or(name.split('.').nth(1)).unwrap_or(&name).to_owned();
        let object = Arc::new(if is_gone { Value::Null } else { object });
        let mut all = self.seen.lock().unwrap();
        let seen = all.entry(owner).or_default();
        seen.changes += 1;
        *self.changed.lock().unwrap() = Instant::now();
        match plural {
            "installations" => seen.is_announced = object["spec"]["target"].is_object(),
            "extensions" => seen.extension = object,
            "customresourcedefinitions" => seen.crd = object,
            "pods" if is_gone => drop(seen.pods.remove(&name)),
            "pods" => drop(seen.pods.insert(name, object)),
            "deployments" => {
                seen.releases.push(variable(&object["spec"]["template"], "RELEASE").clone());
                seen.releases.dedup();
            }
            _ => {}
        }
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn variable<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let found = items(&pod["spec"]["containers"][0]["env"]).find(|variable| variable["name"] == name);
    found.map_or(&Value::Null, |variable| &variable["value"])
}
