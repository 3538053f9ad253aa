//! The real distribution registry, on a free loopback port.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_oci::{Digest, Manifest, media_type};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::{self, Message};
use crate::token::{READER, SERVICE, TokenRequest, TokenServer};
use crate::{Image, PASSWORD, Pki, Program, Running, USER, tool};

/// [`PASSWORD`] under bcrypt at its lowest cost.
const PASSWORD_HASH: &str = "$2b$04$vFPSRw9OpMczKBtZnnDsR.VpDrZz5KHjUiBWeIvgzJFSHobgcGdQO";
const USER_AGENT: &str = "ferry-testkit";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tls {
    #[default]
    Off,
    /// Under the CA of [`Registry::pki`].
    PrivateCa,
    /// It also demands the client certificate of [`Registry::pki`].
    Mutual,
}

/// The login is [`USER`] and [`PASSWORD`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Auth {
    #[default]
    Open,
    Basic,
    /// Bearer tokens, from a plain-HTTP server on another loopback port. crane refuses such a server; skopeo does not.
    Token,
    /// As `Token`, but anyone gets a token to pull.
    TokenPublicPull,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RegistryOptions {
    pub tls: Tls,
    pub auth: Auth,
}

/// A running `docker-registry`, ended on drop. Its methods need no login, whatever it asks of others.
/// They take names without the host: `REPOSITORY:TAG`, `REPOSITORY@DIGEST` or both.
pub struct Registry {
    public: Server,
    /// Where the public server has TLS or a login, an open one on the same storage.
    open: Option<Server>,
    tokens: Option<TokenServer>,
    pki: Option<Pki>,
    storage: PathBuf,
    folder: TempDir,
}

struct Server {
    host: String,
    process: Running,
}

impl Server {
    fn start(program: Program, file: &Path, config: &Value) -> Self {
        fs::write(file, config.to_string()).unwrap();
        let mut process = program.arg("serve").arg(file).spawn();
        let line = process.wait_for("listening on 127.0.0.1:");
        let port = line.split("listening on 127.0.0.1:").last().unwrap().chars().take_while(char::is_ascii_digit);
        Self { host: format!("127.0.0.1:{}", String::from_iter(port)), process }
    }
}

impl Registry {
    /// An empty registry with plain HTTP and no login.
    #[must_use]
    pub fn start() -> Option<Self> {
        Self::with(RegistryOptions::default())
    }

    #[must_use]
    pub fn with(options: RegistryOptions) -> Option<Self> {
        Self::launch(options, None)
    }

    pub(crate) fn over(storage: &Path) -> Option<Self> {
        Self::launch(RegistryOptions::default(), Some(storage))
    }

    fn launch(RegistryOptions { tls, auth }: RegistryOptions, storage: Option<&Path>) -> Option<Self> {
        let program = tool("docker-registry")?;
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        let storage = storage.map_or_else(|| at("storage"), Path::to_owned);
        let plain = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": storage}, "delete": {"enabled": true}},
            "http": {"addr": "127.0.0.1:0", "secret": "test"},
            "validation": {"disabled": true}, // or it refuses foreign layers
        });
        let mut config = plain.clone();

        let pki = (tls != Tls::Off).then(Pki::generate);
        if let Some(pki) = &pki {
            let (certificate, key) = pki.server();
            let client_cas = Vec::from_iter((tls == Tls::Mutual).then(|| pki.ca()));
            config["http"]["tls"] = json!({"certificate": certificate, "key": key, "clientcas": client_cas});
        }
        let tokens =
            matches!(auth, Auth::Token | Auth::TokenPublicPull).then(|| TokenServer::start(auth != Auth::Token));
        if let Some(tokens) = &tokens {
            fs::write(at("token.crt"), tokens.certificate_pem()).unwrap();
            config["auth"]["token"] = json!({
                "realm": format!("http://{}/token", tokens.address),
                "service": SERVICE, "issuer": SERVICE, "rootcertbundle": at("token.crt"),
            });
        } else if auth == Auth::Basic {
            fs::write(at("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
            config["auth"]["htpasswd"] = json!({"realm": SERVICE, "path": at("htpasswd")});
        }

        let public = Server::start(program.clone(), &at("public.yaml"), &config);
        let open = (config != plain).then(|| Server::start(program, &at("open.yaml"), &plain));
        Some(Self { public, open, tokens, pki, storage, folder })
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> &str {
        &self.public.host
    }

    pub(crate) fn open_host(&self) -> &str {
        &self.open.as_ref().unwrap_or(&self.public).host
    }

    pub fn pki(&self) -> &Pki {
        self.pki.as_ref().expect("this registry has no TLS")
    }

    /// A file with the login, for `REGISTRY_AUTH_FILE`. Its folder serves as `DOCKER_CONFIG`.
    pub fn auth_file(&self) -> PathBuf {
        write_login(self.folder.path().join("config.json"), self.host(), USER)
    }

    /// Like [`Self::auth_file`], with a login that may only pull. Only a registry with tokens knows it.
    pub fn pull_auth_file(&self) -> PathBuf {
        write_login(self.folder.path().join("pull.json"), self.host(), READER)
    }

    /// The file in which it keeps a blob or manifest, for tests that damage or remove one.
    pub fn blob_path(&self, digest: &Digest) -> PathBuf {
        let (algorithm, hex) = (digest.algorithm().name(), digest.hex());
        self.storage.join(format!("docker/registry/v2/blobs/{algorithm}/{}/{hex}/data", &hex[..2]))
    }

    /// The requests of others so far, as `METHOD PATH STATUS`. Each is logged just after it is answered.
    pub fn requests(&self) -> Vec<String> {
        let log = self.public.process.output().stdout;
        let parse = |line: &str| {
            let mut quoted = line.split('"').skip(1);
            let (request, outcome) = (quoted.next()?.rsplit_once(' ')?.0, quoted.next()?);
            Some(format!("{request} {}", outcome.split_whitespace().next()?))
        };
        log.lines().filter(|line| !line.contains(USER_AGENT)).filter_map(parse).collect()
    }

    pub fn token_requests(&self) -> Vec<TokenRequest> {
        self.tokens.as_ref().expect("this registry has no token server").requests()
    }

    fn call(&self, method: &str, path: &str, content_type: &str, body: &[u8]) -> Message {
        let accept = media_type::MANIFESTS.join(", ");
        let headers = [("User-Agent", USER_AGENT), ("Accept", &accept), ("Content-Type", content_type)];
        http::request(self.open_host(), method, path, &headers, body)
    }

    fn get(&self, path: &str) -> Option<Message> {
        let reply = self.call("GET", path, "", b"");
        (reply.status() != 404).then(|| reply.expect(200))
    }

    /// Pushes `image`, untagged if `name` is a bare repository. Returns `HOST/REPOSITORY@DIGEST`.
    pub fn push(&self, name: &str, image: &Image) -> String {
        let (repository, selector) = split(name);
        for child in &image.children {
            self.push(repository, child);
        }
        for (digest, blob) in &image.blobs {
            let upload = self.call("POST", &format!("/v2/{repository}/blobs/uploads/"), "", b"").expect(202);
            let location = &upload.headers["location"];
            let path = &location[location.find("/v2/").unwrap()..];
            self.call("PUT", &format!("{path}&digest={digest}"), "application/octet-stream", blob).expect(201);
        }
        let digest = image.digest().to_string();
        let path = format!("/v2/{repository}/manifests/{}", selector.unwrap_or(&digest));
        self.call("PUT", &path, image.manifest.media_type(), image.manifest.bytes()).expect(201);
        format!("{}/{repository}@{digest}", self.host())
    }

    pub fn manifest(&self, name: &str) -> Option<Manifest> {
        let (repository, selector) = split(name);
        let reply = self.get(&format!("/v2/{repository}/manifests/{}", selector.unwrap_or("latest")))?;
        Some(Manifest::parse(reply.body).unwrap())
    }

    pub fn digest(&self, name: &str) -> Option<Digest> {
        self.manifest(name).map(|manifest| manifest.digest())
    }

    pub fn blob(&self, repository: &str, digest: &Digest) -> Option<Vec<u8>> {
        self.get(&format!("/v2/{repository}/blobs/{digest}")).map(|reply| reply.body)
    }

    /// An image with everything below it, checked against its digests. `None` if any part is missing.
    pub fn pull(&self, name: &str) -> Option<Image> {
        let (manifest, repository) = (self.manifest(name)?, split(name).0);
        let children = manifest.children().iter().map(|child| self.pull(&format!("{repository}@{}", child.digest)));
        let blobs = manifest.blobs().map(|blob| {
            Some((blob.digest, self.blob(repository, &blob.digest).filter(|content| blob.digest.matches(content))?))
        });
        let (children, blobs) = (children.collect::<Option<_>>()?, blobs.collect::<Option<_>>()?);
        Some(Image { manifest, children, blobs })
    }

    /// Withdraws a manifest, with its tags.
    pub fn delete(&self, name: &str) {
        let digest = self.digest(name).unwrap_or_else(|| panic!("the registry has no {name}"));
        self.call("DELETE", &format!("/v2/{}/manifests/{digest}", split(name).0), "", b"").expect(202);
    }

    pub fn tags(&self, repository: &str) -> Vec<String> {
        self.names(&format!("/v2/{repository}/tags/list"), "tags")
    }

    pub fn repositories(&self) -> Vec<String> {
        self.names("/v2/_catalog?n=1000", "repositories")
    }

    fn names(&self, path: &str, key: &str) -> Vec<String> {
        let json = self.get(path).map_or(Value::Null, |reply| serde_json::from_slice(&reply.body).unwrap());
        let mut names = serde_json::from_value::<Option<Vec<String>>>(json[key].clone()).unwrap().unwrap_or_default();
        names.sort();
        names
    }
}

/// The repository, and the digest or else the tag.
fn split(name: &str) -> (&str, Option<&str>) {
    let selector = name.split_once('@').or(name.split_once(':')).map(|(_, selector)| selector);
    (name.split([':', '@']).next().unwrap(), selector)
}

pub(crate) fn write_login(path: PathBuf, host: &str, user: &str) -> PathBuf {
    let auth = BASE64_STANDARD.encode(format!("{user}:{PASSWORD}"));
    fs::write(&path, json!({"auths": {host: {"auth": auth}}}).to_string()).unwrap();
    path
}
