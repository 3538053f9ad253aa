//! A throwaway Kubernetes, through scripts/node.

use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::tool::{cache_home, repository_path, tool, unavailable};
use crate::{Program, Registry, Running, eventually, http};

/// The minor release of the tests' clusters.
pub fn kube_version() -> String {
    std::env::var("FERRY_KUBE").unwrap_or_else(|_| "1.34".to_owned())
}

/// A fresh cluster, taken down on drop. Starting one takes about ten seconds, so let one test cover much.
pub struct Node {
    folder: TempDir,
    /// A read-only `kubectl proxy` and its address. Polling with a kubectl each time takes more CPU than the cluster.
    reader: Option<(Running, String)>,
}

impl Node {
    /// The plain-HTTP registry of a full node, as pods and [`Node::inside`] see it. It holds `node/busybox:latest`.
    pub const REGISTRY: &str = "10.244.0.1:5000";

    /// An API server and controller manager on loopback, which run no pods.
    #[must_use]
    pub fn api_only() -> Option<Self> {
        let mut node = Self::start(&["--api-only"])?;
        let proxy = tool("kubectl")?.env("KUBECONFIG", node.kubeconfig());
        let mut proxy = proxy.line("proxy --port 0 --accept-paths ^/apis/ferry.airgap/ --reject-methods ^[^G]").spawn();
        let address = proxy.wait_for("Starting to serve on ").rsplit(' ').next().unwrap().trim().to_owned();
        node.reader = Some((proxy, address));
        Some(node)
    }

    /// A node with real pods, in a network namespace with no way out. It needs root.
    #[must_use]
    pub fn full() -> Option<Self> {
        Self::start(&[])
    }

    fn start(mode: &[&str]) -> Option<Self> {
        let node = Self { folder: tempfile::Builder::new().prefix("ferry-node-").tempdir().unwrap(), reader: None };
        let up = node.script("up").args(mode).env("XDG_CACHE_HOME", cache_home()).env("FERRY_NO_INSTALL", "1").run();
        if up.code == Some(0) { Some(node) } else { unavailable(format!("no cluster starts: {}", up.stderr.trim())) }
    }

    fn script(&self, command: &str) -> Program {
        Program::new(repository_path("scripts/node"))
            .env("FERRY_KUBE", kube_version())
            .arg(command)
            .arg(self.folder.path())
    }

    /// An admin's kubeconfig. That of a full node works only through [`Node::inside`].
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// `program` in the node's network, with `KUBECONFIG` set. On a full node, what is spawned this way lasts until
    /// the node goes down.
    pub fn inside(&self, program: Program) -> Program {
        program.through(self.script("exec"))
    }

    /// Kills one of the node's programs, such as `kube-apiserver` or `docker-registry`, and starts it again with its
    /// data. It returns when the API server answers.
    #[track_caller]
    pub fn restart(&self, program: &str) {
        self.script("restart").arg(program).succeeds();
    }

    /// Runs `lost`, then takes etcd back to a copy from before it.
    #[track_caller]
    pub fn restore_after(&self, lost: impl FnOnce()) {
        self.script("save").succeeds();
        lost();
        self.script("restore").succeeds();
    }

    /// A loopback registry on the storage of a full node's own: what is pushed here appears at [`Node::REGISTRY`].
    pub fn registry(&self) -> Registry {
        Registry::over(&self.folder.path().join("state/registry")).unwrap()
    }

    /// `kubectl` with arguments that are separated by spaces.
    pub fn kubectl(&self, line: impl AsRef<str>) -> Program {
        self.inside(Program::new("kubectl").line(line))
    }

    /// Applies YAML or JSON, on the server side.
    #[track_caller]
    pub fn apply(&self, objects: impl ToString) {
        self.kubectl("apply --server-side --force-conflicts -f -").stdin(objects.to_string()).succeeds();
    }

    /// `kubectl get WHAT` as JSON, such as `deployment/web -n shop`. `None` if there is no such object.
    #[track_caller]
    pub fn get(&self, what: &str) -> Option<Value> {
        if let Some(answer) = self.read_directly(what) {
            return answer;
        }
        let output = self.kubectl("get --ignore-not-found -o json").line(what).succeeds();
        (!output.stdout.trim().is_empty()).then(|| output.json())
    }

    /// What the proxy says of one of ferry's own objects, if it can tell.
    fn read_directly(&self, what: &str) -> Option<Option<Value>> {
        let ((_, address), (kind, name)) = (self.reader.as_ref()?, what.split_once('/')?);
        if !["extension", "catalog", "installation"].contains(&kind) || name.contains(' ') {
            return None;
        }
        let answer = http::request(address, "GET", &format!("/apis/ferry.airgap/v1/{kind}s/{name}"), &[], &[]);
        match answer.status() {
            200 => Some(Some(serde_json::from_slice(&answer.body).ok()?)),
            404 => Some(None),
            _ => None,
        }
    }

    /// The objects of `kubectl get WHAT`, such as `deployments -A`.
    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        serde_json::from_value(self.kubectl("get -o json").line(what).succeeds().json()["items"].take()).unwrap()
    }

    /// Waits until `kubectl get WHAT` gives something that `holds`, and returns it.
    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || {
            match self.read_directly(what) {
                Some(Some(object)) if holds(&object) => return Ok(object),
                Some(other) => return Err(format!("{:#}", other.unwrap_or_default())),
                None => {}
            }
            let output = self.kubectl("get -o json").line(what).run();
            serde_json::from_str(&output.stdout).ok().filter(|object| holds(object)).ok_or(output.to_string())
        })
    }

    /// Waits until a named object no longer exists.
    #[track_caller]
    pub fn wait_gone(&self, what: &str) {
        eventually(&format!("{what} to go"), || self.get(what).map_or(Ok(()), |object| Err(format!("{object:#}"))));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl("get pods,events -A --request-timeout 10s").run());
        }
        let down = self.script("down").run();
        assert!(down.code == Some(0) || std::thread::panicking(), "the node is still up\n{down}");
    }
}

/// The condition of this type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
