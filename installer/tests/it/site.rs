//! A cluster with no nodes, a mirror, and the installer running beside them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use ferry_testkit::{Bundle, Catalog, Node, Program, Registry, Running, Upstream, binary, condition, kube_version};
use serde_json::{Value, json};

/// The publishers' registry. It does not exist: all that it names has to come from the mirror.
pub const UPSTREAM: &str = "upstream.invalid";

pub struct Site {
    pub installer: Option<Running>,
    pub node: Node,
    pub mirror: Registry,
}

/// The value that another test is using, else a new one. A cluster is slow to start, and goes down with its last user.
pub fn share<T>(current: &Mutex<Weak<T>>, start: fn() -> Option<T>) -> Option<Arc<T>> {
    let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
    let shared = current.upgrade().or_else(|| start().map(Arc::new))?;
    *current = Arc::downgrade(&shared);
    Some(shared)
}

pub fn crds() -> String {
    installer().line("crds --kube-version").arg(kube_version()).succeeds().stdout
}

pub fn installer() -> Program {
    binary("ferry-installer")
}

impl Site {
    /// For a test that keeps to its own catalog, packages and namespace.
    pub fn shared() -> Option<Arc<Self>> {
        static CURRENT: Mutex<Weak<Site>> = Mutex::new(Weak::new());
        share(&CURRENT, Self::start)
    }

    pub fn start() -> Option<Self> {
        let mut site = Self { installer: None, mirror: Registry::start()?, node: Node::api_only()? };
        site.node.apply(crds());
        site.restart();
        Some(site)
    }

    /// Kills the installer and starts another.
    pub fn restart(&mut self) {
        self.restart_with(self.command("run"));
    }

    /// Kills the installer and starts `run` in its place.
    pub fn restart_with(&mut self, run: Program) {
        self.installer = None;
        let mut running = run.spawn();
        running.wait_for("the installer is running");
        self.installer = Some(running);
    }

    pub fn command(&self, line: &str) -> Program {
        installer().line(line).env("KUBECONFIG", self.node.kubeconfig())
    }

    /// Copies a catalog to the mirror as other tools do, with no `ferry.images`, and applies its Catalog.
    pub fn offer(&self, name: &str, bundles: impl IntoIterator<Item = Bundle>) -> Upstream {
        let upstream = catalog(name, bundles);
        upstream.push(&self.mirror);
        self.catalog(name, catalog_spec(&self.mirror, name));
        upstream
    }

    pub fn catalog(&self, name: &str, spec: Value) {
        self.node.apply(object("Catalog", name, spec));
    }

    /// Applies an Extension. Its package and its namespace have its name, unless `spec` says otherwise.
    pub fn extension(&self, name: &str, mut spec: Value) {
        for key in ["namespace", "package"] {
            if spec[key].is_null() && (key == "namespace" || spec["bundle"].is_null()) {
                spec[key] = json!(name);
            }
        }
        self.node.apply(object("Extension", name, spec));
    }

    /// Waits until the current spec's Ready condition has this reason.
    #[track_caller]
    pub fn wait_for(&self, name: &str, reason: &str) -> Value {
        self.wait_until(name, |extension| condition(extension, "Ready")["reason"] == reason)
    }

    #[track_caller]
    pub fn wait_at(&self, name: &str, version: &str, reason: &str) -> Value {
        self.wait_until(name, |it| {
            it["status"]["installed"]["version"] == version && condition(it, "Ready")["reason"] == reason
        })
    }

    #[track_caller]
    pub fn wait_until(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let is_current = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        self.node.wait_until(&format!("extension/{name}"), |it| is_current(it) && holds(it))
    }

    pub fn remove(&self, name: &str) {
        self.node.kubectl(format!("delete extension {name} --wait=false")).succeeds();
        self.node.wait_gone(&format!("extension/{name}"));
    }

    /// For an object that the installer brings back. If that is quick, kubectl would wait for ever for it to go.
    pub fn delete(&self, what: &str) {
        self.node.kubectl(format!("delete {what} --wait=false --ignore-not-found")).succeeds();
    }

    pub fn has(&self, what: &str) -> bool {
        self.node.get(what).is_some()
    }

    /// The pod spec of the Deployment of a made-up operator, in the namespace of its name.
    pub fn pod(&self, name: &str) -> Value {
        self.node.get(&format!("deployment/{name} -n {name}")).unwrap()["spec"]["template"]["spec"].take()
    }

    /// The messages of an Extension's Events, oldest first.
    pub fn events(&self, name: &str) -> Vec<String> {
        let events = self.node.list(&format!("events -n default --field-selector involvedObject.name={name}"));
        events.iter().map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"]))).collect()
    }
}

pub fn catalog(name: &str, bundles: impl IntoIterator<Item = Bundle>) -> Upstream {
    bundles.into_iter().fold(Catalog::new(), Catalog::bundle).build(UPSTREAM, &format!("catalogs/{name}:v1"))
}

/// Waits until a Catalog's Ready condition has this reason, and returns its message.
pub fn wait_for_catalog(site: &Site, name: &str, reason: &str) -> String {
    let catalog = site.node.wait_until(&format!("catalog/{name}"), |it| condition(it, "Ready")["reason"] == reason);
    condition(&catalog, "Ready")["message"].to_string()
}

pub fn catalog_spec(mirror: &Registry, name: &str) -> Value {
    let (host, digest) = (mirror.host(), mirror.digest(&format!("catalogs/{name}:v1")).unwrap());
    json!({"image": format!("{host}/catalogs/{name}@{digest}"), "mirrors": [{"source": UPSTREAM, "mirror": host}]})
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "ferry.airgap/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// An operator that is ready at once, since it has no pods. A plain [`Bundle`] never is, for want of a node.
pub fn ready(package: &str, version: &str) -> Bundle {
    Bundle::new(package, version).edit_csv(|csv| deployment(csv)["replicas"] = json!(0))
}

pub fn deployment(csv: &mut Value) -> &mut Value {
    &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": "shipped"}})
}

/// A custom resource of [`Bundle::provides_api`].
pub fn resource(kind: &str, namespace: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "data", "namespace": namespace}})
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// All of `status.problems`, as text.
pub fn problems(object: &Value) -> String {
    object["status"]["problems"].to_string()
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in {text}"));
}
