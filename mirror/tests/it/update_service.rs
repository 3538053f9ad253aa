//! A publisher of releases: payloads in a real registry, signed by gpg, behind a Cincinnati update service.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use ferry_oci::build::ImageBuilder;
use ferry_oci::{Digest, Platform};
use ferry_testkit::{Gpg, Image, Program};
use serde_json::{Value, json};

use crate::bastion::Bastion;

pub const PAYLOADS: &str = "openshift-release-dev/ocp-release";
pub const COMPONENTS: &str = "openshift-release-dev/ocp-v4.0-art-dev";

#[derive(Default)]
struct Served {
    /// By channel and architecture.
    graphs: HashMap<(String, String), Value>,
    files: HashMap<String, Vec<u8>>,
}

pub struct Publisher {
    pub bastion: Bastion,
    pub gpg: Gpg,
    /// By version and architecture.
    payloads: BTreeMap<(String, String), String>,
    pushed: HashSet<Digest>,
    served: Arc<Mutex<Served>>,
    url: String,
    _server: tokio::runtime::Runtime,
}

async fn answer(State(served): State<Arc<Mutex<Served>>>, request: Request) -> (StatusCode, Vec<u8>) {
    let served = served.lock().unwrap();
    if request.uri().path() != "/api/upgrades_info/v1/graph" {
        let file = served.files.get(request.uri().path());
        return file.map_or((StatusCode::NOT_FOUND, Vec::new()), |file| (StatusCode::OK, file.clone()));
    }
    if request.headers().get(header::ACCEPT).is_none_or(|accept| accept != "application/json") {
        return (StatusCode::NOT_ACCEPTABLE, br#"{"kind": "invalid_content_type"}"#.into());
    }
    let mut query: HashMap<String, String> =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
    let Some(channel) = query.remove("channel") else {
        return (StatusCode::BAD_REQUEST, br#"{"kind": "missing_params"}"#.into());
    };
    let graph = served.graphs.get(&(channel, query.remove("arch").unwrap_or("amd64".into())));
    (StatusCode::OK, graph.unwrap_or(&json!({"version": 1, "nodes": [], "edges": []})).to_string().into())
}

impl Publisher {
    pub fn start() -> Option<Self> {
        let (bastion, gpg, served) = (Bastion::with(&[])?, Gpg::new_key()?, Arc::<Mutex<Served>>::default());
        std::fs::write(bastion.path("release.asc"), gpg.public_key()).unwrap();
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        server.spawn(
            axum::serve(listener, axum::Router::new().fallback(answer).with_state(served.clone())).into_future(),
        );
        Some(Self { bastion, gpg, payloads: BTreeMap::new(), pushed: HashSet::new(), served, url, _server: server })
    }

    /// ferry, with every service and the key pointed here.
    pub fn ferry(&self, line: impl AsRef<str>) -> Program {
        self.bastion
            .ferry(line)
            .env("UPDATE_URL_OVERRIDE", format!("{}/api/upgrades_info/v1/graph", self.url))
            .env("OCP_SIGNATURE_URL", format!("{}/signatures/", self.url))
            .env("OCP_SIGNATURE_VERIFICATION_PK", "release.asc")
            .env("FERRY_GRAPH_BASE_IMAGE", format!("{}/ubi9/ubi:latest", self.bastion.host()))
    }

    fn component(&mut self, image: &Image) -> String {
        if self.pushed.insert(image.digest()) {
            self.bastion.upstream.push(COMPONENTS, image);
        }
        format!("{}/{COMPONENTS}@{}", self.bastion.host(), image.digest())
    }

    /// Publishes and signs a release whose components are `part-0` and so on. Only `part-0` is new in each version.
    pub fn release(&mut self, version: &str, architecture: &str, components: usize) -> Image {
        let make = |seed: String| match architecture {
            "multi" => Image::multi_arch(&seed, &["linux/amd64", "linux/arm64"]),
            _ => Image::for_platform(&seed, &format!("linux/{architecture}")),
        };
        let tags: Vec<_> = (0..components)
            .map(|number| {
                let image = make(if number == 0 { version.to_owned() } else { number.to_string() });
                json!({"name": format!("part-{number}"), "from": {"kind": "DockerImage", "name": self.component(&image)}})
            })
            .collect();
        let references = json!({"kind": "ImageStream", "metadata": {"name": version}, "spec": {"tags": tags}});
        let mut boot = |name| json!({"images": {"kubevirt": {"digest-ref": self.component(&Image::made_up(name))}}});
        let stream = json!({"architectures": {"x86_64": boot("x86_64"), "s390x": boot("s390x"), "aarch64": {}}});
        let payload = |architecture| {
            let manifests = vec![
                ("release-manifests/image-references", references.to_string()),
                (
                    "release-manifests/0000_50_installer_coreos-bootimages.yaml",
                    format!("kind: ConfigMap\ndata:\n  stream: |-\n    {stream}\n"),
                ),
            ];
            let base = vec![("usr/bin/cluster-version-operator", format!("for {architecture}"))];
            Image::build(ImageBuilder::new(Platform::new("linux", architecture)), [base, manifests])
        };
        let image = match architecture {
            "multi" => Image::index([("linux/amd64", payload("amd64")), ("linux/arm64", payload("arm64"))]),
            _ => payload(architecture),
        };
        let name =
            format!("{PAYLOADS}:{version}-{}", architecture.replace("amd64", "x86_64").replace("arm64", "aarch64"));
        self.payloads.insert((version.into(), architecture.into()), self.bastion.upstream.push(&name, &image));
        let signature = self.gpg.sign_image(&format!("{}/{name}", self.bastion.host()), image.digest());
        self.signature(&image, 1, Some(signature));
        image
    }

    fn signature_path(payload: &Image, number: u32) -> String {
        format!("/signatures/sha256={}/signature-{number}", payload.digest().hex())
    }

    /// Replaces or removes a signature, and gives the one that was there.
    pub fn signature(&self, payload: &Image, number: u32, signature: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let (files, path) = (&mut self.served.lock().unwrap().files, Self::signature_path(payload, number));
        match signature {
            Some(signature) => files.insert(path, signature),
            None => files.remove(&path),
        }
    }

    pub fn channel(&self, name: &str, architecture: &str, versions: &[&str], edges: &[(usize, usize)]) {
        let node = |version: &&str| {
            let payload = &self.payloads[&(version.to_string(), architecture.to_owned())];
            json!({"version": version, "payload": payload, "metadata": {"io.openshift.upgrades.graph.release.channels": name}})
        };
        let graph = json!({"version": 1, "nodes": versions.iter().map(node).collect::<Value>(), "edges": edges});
        self.served.lock().unwrap().graphs.insert((name.into(), architecture.into()), graph);
    }

    /// Publishes the graph's data, made at `time`, and the image that it is to go on.
    pub fn graph_data(&self, content: &str, time: u64) {
        self.bastion.upstream.push("ubi9/ubi:latest", &Image::multi_arch("ubi", &["linux/amd64", "linux/s390x"]));
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mtime(time);
        header.set_mode(0o600);
        tar.append_data(&mut header, "channels/stable-4.18.yaml", content.as_bytes()).unwrap();
        let tarball = tar.into_inner().unwrap().finish().unwrap();
        self.served.lock().unwrap().files.insert("/api/upgrades_info/graph-data".into(), tarball);
    }
}
