//! Real clients pull from `ferry serve`.

use std::fs;

use ferry_oci::{Digest, Manifest, media_type};
use ferry_testkit::{Image, Pki, Program, Running, eventually, tool, unavailable};
use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::bastion::{Bastion, spoil, top_layer};

struct Server {
    running: Running,
    host: String,
}

impl Server {
    fn start(command: Program) -> Self {
        let mut running = command.line("--listen 127.0.0.1:0").spawn();
        running.wait_for("serving");
        Self { host: running.output().stdout.trim().to_owned(), running }
    }

    async fn ask(&self, method: Method, path: &str, range: Option<&str>) -> Response {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method, format!("http://{}/v2/{path}", self.host));
        range.iter().fold(request, |request, range| request.header("range", *range)).send().await.unwrap()
    }

    async fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.ask(Method::GET, path, None).await.bytes().await.unwrap()).unwrap()
    }

    /// The digest of what skopeo copies, having checked all of it.
    fn pull(&self, skopeo: &Program, flags: &str, name: &str) -> Digest {
        let out = tempfile::tempdir().unwrap();
        let line =
            format!("--insecure-policy copy --all --preserve-digests {flags} docker://{}/{name} dir:.", self.host);
        skopeo.clone().line(line).dir(&out).succeeds();
        Digest::of(&fs::read(out.path().join("manifest.json")).unwrap())
    }
}

const PLAIN: &str = "--src-tls-verify=false";

#[test]
fn skopeo_pulls_from_an_archive_and_its_delta_over_tls() {
    let (old, new) = (Image::made_up("old"), Image::made_up("new"));
    let multi = Image::multi_arch("multi", &["linux/amd64", "linux/arm64"]);
    let (Some(skopeo), Some(bastion)) = (tool("skopeo"), Bastion::with(&[("acme/app:1", &old)])) else { return };
    bastion.ferry("keygen").succeeds();
    bastion.mirror("first").line("--sign-key ferry.key").succeeds();
    bastion.ask_for(&[("acme/app:1", &new), ("multi:1", &multi)]);
    bastion.mirror("second").line("--sign-key ferry.key --since first/ferry.lock --volume-size 16KiB").succeeds();

    bastion.ferry("serve second --listen 127.0.0.1:0 --key ferry.pub").exits(10).stderr_has("is a delta");
    bastion.ferry("keygen --out other").succeeds();
    bastion.ferry("serve first --listen 127.0.0.1:0 --key other/ferry.pub").exits(11);

    let pki = Pki::generate();
    let serve = bastion.ferry("serve second first --key ferry.pub");
    let server = Server::start(serve.arg("--tls-cert").arg(pki.server().0).arg("--tls-key").arg(pki.server().1));
    let _silent = std::net::TcpStream::connect(&server.host).unwrap();
    fs::create_dir(bastion.path("certs")).unwrap();
    fs::copy(pki.ca(), bastion.path("certs/ca.crt")).unwrap();
    let trusting = format!("--src-cert-dir {}", bastion.path("certs").display());
    for (name, image) in [("acme/app:1", &new), ("multi:1", &multi), (&format!("acme/app@{}", old.digest()), &old)] {
        assert_eq!(server.pull(&skopeo, &trusting, name), image.digest(), "{name}");
    }
}

#[test]
fn containerd_pulls_and_unpacks() {
    let image = Image::multi_arch("app", &["linux/amd64", "linux/arm64"]);
    let (Some(containerd), Some(ctr)) = (tool("containerd"), tool("ctr")) else { return };
    if !rustix::process::geteuid().is_root() {
        unavailable::<()>("containerd needs root");
        return;
    }
    let Some(bastion) = Bastion::with(&[("acme/app:1", &image)]) else { return };
    bastion.mirror("out").succeeds();
    let server = Server::start(bastion.ferry("serve out --allow-unsigned"));

    let [root, state, socket, config] = ["root", "state", "sock", "config.toml"].map(|name| bastion.path(name));
    let unwanted = r#"["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]"#;
    let settings = format!("version = 2\nroot = {root:?}\nstate = {state:?}\ndisabled_plugins = {unwanted}\n");
    fs::write(&config, format!("{settings}[grpc]\naddress = {socket:?}\n")).unwrap();
    let _daemon = containerd.arg("--config").arg(config).spawn();
    eventually("containerd's socket", || fs::metadata(&socket));
    let ctr = ctr.arg("--address").arg(socket);
    let pull =
        format!("images pull --plain-http --snapshotter native --platform linux/amd64 {}/acme/app:1", server.host);
    ctr.clone().line(pull).succeeds();
    ctr.line("images list").succeeds().stdout_has(&image.digest().to_string());
}

#[test]
fn a_layout_that_skopeo_wrote_is_served_but_only_as_unsigned() {
    let image = Image::made_up("app");
    let (Some(skopeo), Some(bastion)) = (tool("skopeo"), Bastion::with(&[("acme/app:1", &image)])) else { return };
    for name in ["team/app:1", "quay.io/full/app:2", "v3"] {
        let from = format!("docker://{}/acme/app:1", bastion.upstream.host());
        let to = format!("oci:{}:{name}", bastion.path("images").display());
        skopeo.clone().line("--insecure-policy copy --preserve-digests").args([PLAIN, &from, &to]).succeeds();
    }
    bastion.ferry("keygen").succeeds();
    bastion.ferry("serve images --listen 127.0.0.1:0 --key ferry.pub").exits(11);
    let server = Server::start(bastion.ferry("serve images --allow-unsigned"));
    for name in ["team/app:1", "full/app:2", "images:v3"] {
        assert_eq!(server.pull(&skopeo, PLAIN, name), image.digest(), "{name}");
    }
}

#[test]
fn cosign_finds_both_kinds_of_signature() {
    let image = Image::made_up("app");
    let (Some(cosign), Some(bastion)) = (tool("cosign"), Bastion::with(&[("acme/app:1", &image)])) else { return };
    bastion.ferry("keygen").succeeds();
    let cosign = |line: String| cosign.clone().line(line).env("COSIGN_PASSWORD", "").dir(bastion.path("")).succeeds();
    let (upstream, formats) = (bastion.upstream.host(), ["--new-bundle-format=false", "--new-bundle-format=true"]);
    for format in formats {
        let offline = "--use-signing-config=false --tlog-upload=false";
        cosign(format!("sign -y --key ferry.key {offline} {format} {upstream}/acme/app@{}", image.digest()));
    }
    bastion.mirror("out").succeeds();
    let server = Server::start(bastion.ferry("serve out --allow-unsigned"));
    for format in formats {
        cosign(format!("verify --key ferry.pub --insecure-ignore-tlog {format} {}/acme/app:1", server.host));
    }
}

#[tokio::test]
async fn it_answers_as_the_distribution_specification_says() {
    let big = Image::sized("big", 700_000);
    let Some(bastion) = Bastion::with(&["acme/big:a", "acme/big:b", "acme/big:c"].map(|name| (name, &big))) else {
        return;
    };
    bastion.mirror("out").line("--volume-size 200kB").succeeds();
    let server = Server::start(bastion.ferry("serve out --allow-unsigned"));
    let header = |response: &Response, name: &str| response.headers()[name].to_str().unwrap().to_owned();

    let head = server.ask(Method::HEAD, "acme/big/manifests/a", None).await;
    assert_eq!(
        ["content-type", "content-length", "docker-content-digest"].map(|name| header(&head, name)),
        [media_type::OCI_MANIFEST.to_owned(), big.manifest.size().to_string(), big.digest().to_string()]
    );
    let (digest, bytes) = top_layer(&big);
    let (blob, size) = (format!("acme/big/blobs/{digest}"), bytes.len());
    assert_eq!(header(&server.ask(Method::HEAD, &blob, None).await, "content-length"), size.to_string());
    let part = server.ask(Method::GET, &blob, Some("bytes=150000-650000")).await;
    assert_eq!((part.status().as_u16(), header(&part, "content-range")), (206, format!("bytes 150000-650000/{size}")));
    assert!(part.bytes().await.unwrap() == bytes[150_000..=650_000]);
    assert_eq!(server.ask(Method::GET, &blob, Some(&format!("bytes={size}-"))).await.status(), 416);

    let first = server.ask(Method::GET, "acme/big/tags/list?n=2", None).await;
    assert_eq!(header(&first, "link"), r#"</v2/acme/big/tags/list?n=2&last=b>; rel="next""#);
    assert_eq!(server.json("acme/big/tags/list?n=2&last=b").await, json!({"name": "acme/big", "tags": ["c"]}));
    let referrers = server.json(&format!("acme/big/referrers/{}", big.digest())).await;
    assert!(Manifest::parse(referrers.to_string()).unwrap().is_index());
    for (path, code) in [
        ("acme/big/manifests/z".to_owned(), "MANIFEST_UNKNOWN"),
        (format!("acme/big/manifests/{digest}"), "MANIFEST_UNKNOWN"),
        (format!("acme/big/blobs/{}", Digest::of(b"")), "BLOB_UNKNOWN"),
        ("acme/big/referrers/sha256:0".to_owned(), "DIGEST_INVALID"),
        ("acme/other/tags/list".to_owned(), "NAME_UNKNOWN"),
    ] {
        assert_eq!(server.json(&path).await["errors"][0]["code"], code, "{path}");
    }
    assert_eq!(server.ask(Method::POST, "acme/big/blobs/uploads/", None).await.status(), 405);
}

#[tokio::test]
async fn wrong_bytes_never_arrive_as_a_whole_blob() {
    let (small, big) = (Image::sized("small", 5000), Image::sized("big", 700_000));
    let Some(bastion) = Bastion::with(&[("acme/app:small", &small), ("acme/app:big", &big)]) else { return };
    bastion.mirror("out").succeeds();
    fs::create_dir(bastion.path("layout")).unwrap();
    for image in [&small, &big] {
        spoil(&bastion.files("out", "tar"), &top_layer(image).1[1000..]);
    }
    Program::new("tar").arg("xf").args(bastion.files("out", "tar")).dir(bastion.path("layout")).succeeds();

    for folder in ["out", "layout"] {
        let mut server = Server::start(bastion.ferry(format!("serve {folder} --allow-unsigned")));
        for (image, range) in [(&small, None), (&big, None), (&big, Some("bytes=0-")), (&big, Some("bytes=0-2000"))] {
            let response = server.ask(Method::GET, &format!("acme/app/blobs/{}", top_layer(image).0), range).await;
            assert!(response.status() == 500 || response.bytes().await.is_err(), "{folder} {range:?}");
        }
        server.running.wait_for(&format!("cannot serve {}", top_layer(&big).0));
    }
}
