//! How other registries differ from distribution, as proxies before it.
//!
//! Quay's habits were seen on 3.11.13 and 3.18.0. The others are from their makers' source and documentation.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, RwLock};

use ferry_oci::{Descriptor, Digest, Manifest, QUAY_EXPIRY_LABEL, media_type};
use serde_json::{Value, json};

use crate::{Proxy, Registry, Request, Response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Every Quay caches lists of tags, and removes those of an image with the label `quay.expires-after`.
    ///
    /// Up to 3.11, it takes only the media types that it lists, and has no referrers API.
    OldQuay,
    /// From 3.12. A referrer that first comes by digest can never be deleted.
    Quay,
    /// With `FEATURE_EXTENDED_REPOSITORY_NAMES` off, a path has two parts.
    FlatQuay,
    /// Its one worker fails with over four requests at once. Its SQLite fails a write while a blob is stored.
    BusyQuay,
    /// A name needs a project. It withholds what is unsigned, which here is only ferry's own.
    Harbor,
    /// As `Harbor`, where nothing is signed.
    StrictHarbor,
    /// Repositories must be created first, by [`Emulated::create`].
    Ecr,
    /// It answers 403 for a tag that does not exist.
    Artifactory,
}

/// A registry with a profile.
pub struct Emulated {
    pub proxy: Proxy,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    repositories: Mutex<BTreeSet<String>>,
    /// By repository and subject.
    referrers: Mutex<BTreeMap<(String, Digest), Vec<Descriptor>>>,
    /// The referrers that have a hidden tag.
    pinned: Mutex<BTreeSet<(String, Digest)>>,
    /// The last lists of tags, by their path and query. They expire only as others come.
    lists: Mutex<VecDeque<(String, Response)>>,
    at_once: AtomicUsize,
    database: RwLock<()>,
}

const QUAY_TYPES: [&str; 6] = [
    "application/vnd.oci.image.",
    "application/vnd.dev.cosign.simplesigning.",
    "application/vnd.dsse.envelope.",
    "application/vnd.in-toto+json",
    "application/vnd.cncf.helm.config.",
    "application/vnd.cncf.helm.chart.content.",
];

impl Emulated {
    pub fn start(registry: &Registry, profile: Profile) -> Self {
        let state = Arc::new(State::default());
        let shared = state.clone();
        Self { proxy: Proxy::start(registry, move |request| shared.answer(profile, request)), state }
    }

    pub fn host(&self) -> &str {
        self.proxy.host()
    }

    pub fn create(&self, repository: &str) {
        self.state.repositories.lock().unwrap().insert(repository.to_owned());
    }
}

fn refusal(status: u16, code: &str, message: &str, detail: &str) -> Response {
    let error = json!({"code": code, "message": message, "detail": {"message": detail}});
    Response::new(status).body(json!({"errors": [error]}).to_string())
}

/// A request's repository, what in it is asked for, and the tag or digest.
fn route(request: &Request) -> Option<(&str, &str, &str)> {
    let path = request.path.strip_prefix("/v2/")?.split('?').next()?;
    let split = |kind| path.rsplit_once(&format!("/{kind}/")).map(|(name, selector)| (name, kind, selector));
    ["manifests", "blobs", "tags", "referrers"].into_iter().find_map(split)
}

fn get(like: &Request, name: &str, kind: &str, selector: impl std::fmt::Display) -> Option<Vec<u8>> {
    let mut request = like.with_path(&format!("/v2/{name}/{kind}/{selector}"));
    (request.method, request.body) = ("GET".to_owned(), Arc::default());
    request.headers.insert("accept".to_owned(), media_type::MANIFESTS.join(", "));
    Some(request.forward()).filter(|reply| reply.status == 200).map(|reply| reply.body)
}

impl State {
    fn answer(&self, profile: Profile, request: &Request) -> Response {
        let is_read = request.method == "GET" || request.method == "HEAD";
        match (profile, route(request)) {
            (Profile::BusyQuay, _) => {
                let is_crowded = self.at_once.fetch_add(1, SeqCst) >= 4;
                let answer = || self.answer(Profile::Quay, request);
                let reply = match () {
                    () if is_crowded => None,
                    () if is_read => Some(answer()),
                    () if request.is("PUT", "/blobs/") => self.database.try_write().ok().map(|_held| answer()),
                    () => self.database.try_read().ok().map(|_held| answer()),
                };
                self.at_once.fetch_sub(1, SeqCst);
                reply.unwrap_or(Response::new(502))
            }
            (Profile::FlatQuay, Some((name, ..))) if name.matches('/').count() > 1 => {
                refusal(400, "NAME_INVALID", "Nested repositories are not supported.", "")
            }
            (Profile::OldQuay | Profile::Quay | Profile::FlatQuay, _) => self.quay(profile, request),
            (Profile::Harbor | Profile::StrictHarbor, Some((name, ..))) if !name.contains('/') => {
                refusal(400, "BAD_REQUEST", &format!("bad request: invalid repository name: {name}"), "")
            }
            (Profile::Harbor | Profile::StrictHarbor, Some((name, "manifests", _)))
                if is_read && (profile == Profile::StrictHarbor || name.ends_with("imports")) =>
            {
                match request.forward() {
                    reply if reply.status == 200 => {
                        refusal(412, "PROJECTPOLICYVIOLATION", "The image is not signed.", "")
                    }
                    reply => reply,
                }
            }
            (Profile::Ecr, Some((name, ..))) if !self.repositories.lock().unwrap().contains(name) => {
                refusal(404, "NAME_UNKNOWN", &format!("The repository with name '{name}' does not exist"), "")
            }
            (Profile::Artifactory, Some((_, "manifests", tag))) if is_read && !tag.contains(':') => {
                match request.forward() {
                    reply if reply.status == 404 => Response::new(403),
                    reply => reply,
                }
            }
            _ => request.forward(),
        }
    }

    fn quay(&self, profile: Profile, request: &Request) -> Response {
        if request.path.starts_with("/v2/auth") {
            return Response::new(200).body(r#"{"token": "quay", "expires_in": 3600}"#);
        }
        if !request.headers.contains_key("authorization") {
            let challenge = format!(r#"Bearer realm="http://{0}/v2/auth",service="{0}""#, request.headers["host"]);
            return Response::new(401).header("www-authenticate", &challenge);
        }
        let Some((name, kind, selector)) = route(request) else { return request.forward() };
        let key = selector.parse().ok().map(|digest: Digest| (name.to_owned(), digest));
        match (request.method.as_str(), kind, key) {
            ("PUT", "manifests", _) => self.put_into_quay(profile, request, name, selector),
            ("DELETE", "manifests", Some(key)) if self.pinned.lock().unwrap().contains(&key) => {
                // Only its tags go.
                let (mut again, kept) = (request.clone(), get(request, name, kind, selector).unwrap_or_default());
                (again.method, again.body) = ("PUT".to_owned(), kept.into());
                again.headers.insert("content-type".to_owned(), media_type::OCI_MANIFEST.to_owned());
                request.forward();
                again.forward();
                Response::new(404)
            }
            ("GET", "referrers", Some(key)) if profile != Profile::OldQuay => {
                let mut listed = self.referrers.lock().unwrap().get(&key).cloned().unwrap_or_default();
                listed.retain(|entry| get(request, name, "manifests", entry.digest).is_some());
                Response::new(200).body(json!({"schemaVersion": 2, "manifests": listed}).to_string())
            }
            ("GET", "tags", _) if name.ends_with("imports") => {
                let mut lists = self.lists.lock().unwrap();
                let cached = lists.iter().find(|(path, _)| *path == request.path).map(|(_, list)| list.clone());
                cached.unwrap_or_else(|| {
                    // Quay makes a repository when a token is asked for.
                    let list = Some(request.forward())
                        .filter(|list| list.status == 200)
                        .unwrap_or(Response::new(200).body("{}"));
                    lists.truncate(20);
                    lists.push_front((request.path.clone(), list.clone()));
                    list
                })
            }
            ("GET", "blobs", None) => {
                let reply = request.forward();
                let last = reply.headers.get("range").and_then(|range| range.strip_prefix("0-")?.parse::<u64>().ok());
                last.into_iter().fold(reply, |reply, last| reply.header("range", &format!("bytes=0-{}", last + 1)))
            }
            _ => request.forward(),
        }
    }

    fn put_into_quay(&self, profile: Profile, request: &Request, name: &str, selector: &str) -> Response {
        let invalid = |why: &str| refusal(400, "MANIFEST_INVALID", "manifest invalid", why);
        let Ok(manifest) = Manifest::parse(request.body.to_vec()) else { return invalid("failed to parse manifest") };
        let config_of = |image: &Manifest| {
            serde_json::from_slice::<Value>(&get(request, name, "blobs", image.config()?.digest)?).ok()
        };
        let is_listed = |blob: &&Descriptor| QUAY_TYPES.iter().any(|start| blob.media_type.starts_with(start));
        if profile == Profile::OldQuay && manifest.media_type() != media_type::DOCKER_MANIFEST {
            if let Some(blob) = manifest.blobs().find(|blob| !is_listed(blob)) {
                return invalid(&format!("manifest data does not match schema: '{}' is not one of", blob.media_type));
            }
            if manifest.children().iter().any(|child| child.platform.is_none()) {
                return invalid("'platform' is a required property");
            }
        }
        if manifest.media_type() == media_type::DOCKER_MANIFEST
            && config_of(&manifest).is_some_and(|it| it["history"].is_null())
        {
            return invalid("'history' is a required property");
        }

        let (is_new, by_digest) =
            (get(request, name, "manifests", manifest.digest()).is_none(), selector.contains(':'));
        let has_label =
            |image: &Manifest| config_of(image).is_some_and(|it| it["config"]["Labels"][QUAY_EXPIRY_LABEL].is_string());
        let child_has_label = |child: &Descriptor| {
            get(request, name, "manifests", child.digest).is_some_and(|it| has_label(&Manifest::parse(it).unwrap()))
        };
        let expires =
            has_label(&manifest) || (manifest.is_index() && is_new && manifest.children().iter().all(child_has_label));
        // The tag's time has passed at once.
        let selector = if expires { manifest.digest().to_string() } else { selector.to_owned() };
        let reply = request.with_path(&format!("/v2/{name}/manifests/{selector}")).forward();
        if String::from_utf8_lossy(&reply.body).contains("BLOB_UNKNOWN") {
            return invalid(if by_digest { "" } else { "Unknown blob" });
        }
        if let Some(subject) =
            manifest.subject().filter(|_| reply.status == 201 && is_new && profile != Profile::OldQuay)
        {
            let mut referrers = self.referrers.lock().unwrap();
            referrers.entry((name.to_owned(), subject.digest)).or_default().push(manifest.referrer_descriptor());
            self.pinned.lock().unwrap().extend(by_digest.then(|| (name.to_owned(), manifest.digest())));
        }
        reply
    }
}
