//! The API server, for objects of any kind as JSON.

mod converter;
mod discovery;
pub mod election;
mod error;
pub mod watch;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_oci::Digest;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{DeleteParams, GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::{ListMeta, Request};
use kube::runtime::events::{Event, Recorder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{MANAGER, ObjectId};
use crate::sync::{each, locked};

pub use error::Error;

/// A little above the API server's own limit, so that only a dead connection runs into it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

/// How many objects are listed at once. It bounds the memory that a listing takes.
const PAGE: u32 = 100;

/// How the cluster serves a kind.
#[derive(Clone, Debug, Deserialize)]
pub struct Served {
    #[serde(rename = "name")]
    pub plural: String,
    kind: String,
    pub namespaced: bool,
    #[serde(default, rename = "storageVersionHash")]
    storage_version_hash: String,
}

#[derive(Deserialize)]
struct Metadata {
    metadata: ObjectMeta,
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(alias = "resources")]
    items: Option<Vec<T>>,
    #[serde(default)]
    metadata: ListMeta,
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    /// By API version. Only hits are trusted, since a missing API may appear at any time.
    served: Arc<Mutex<HashMap<String, Vec<Served>>>>,
    /// The user that writes impersonate.
    acts_as: Option<String>,
}

impl Cluster {
    /// Connects by KUBECONFIG, `~/.kube/config` or the pod's service account.
    pub async fn connect() -> Result<Self, kube::Error> {
        let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
        // As with kubectl, the environment's proxy does not apply to a loopback address. A kubeconfig's own does.
        let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
            let from_environment = ["HTTPS_PROXY", "https_proxy"].map(|name| std::env::var(name).ok()?.parse().ok());
            if from_environment.contains(&config.proxy_url) {
                config.proxy_url = None;
            }
        }
        Ok(Self { client: config.try_into()?, served: Arc::default(), acts_as: None })
    }

    /// The same cluster, written to with only a ServiceAccount's rights. Reads and watches keep the installer's own.
    pub fn acting_as(&self, namespace: &str, name: &str) -> Self {
        Self { acts_as: Some(format!("system:serviceaccount:{namespace}:{name}")), ..self.clone() }
    }

    /// The same cluster, written to with the installer's own rights.
    pub fn as_installer(&self) -> Self {
        Self { acts_as: None, ..self.clone() }
    }

    /// The API server's version, or the one that it emulates. `None` if that is no version.
    pub async fn version(&self) -> Result<Option<ferry_olm::facts::Release>, Error> {
        let text = self.send(Request::new("").get("version", &GetParams::default())?).await?;
        let info: Value = serde_json::from_str(&text)?;
        let built = info["gitVersion"].as_str().unwrap_or_default();
        Ok(match (info["emulationMajor"].as_str(), info["emulationMinor"].as_str()) {
            (Some(major), Some(minor)) if !minor.is_empty() && built.split('.').nth(1) != Some(minor) => {
                format!("v{major}.{minor}").parse().ok()
            }
            _ => built.parse().ok(),
        })
    }

    /// How the kind of `id` is served, if it is.
    pub async fn served(&self, id: &ObjectId) -> Result<Option<Served>, Error> {
        let known = || locked(&self.served).get(&id.api_version)?.iter().find(|found| found.kind == id.kind).cloned();
        if let Some(found) = known() {
            return Ok(Some(found));
        }
        if !id.api_version.splitn(2, '/').all(is_plain_name) {
            return Ok(None);
        }
        let request = Request::new(api_path(id)).list(&ListParams::default())?;
        let Some(text) = present(self.send(request).await)? else { return Ok(None) };
        let mut kinds = serde_json::from_str::<List<Served>>(&text)?.items.unwrap_or_default();
        kinds.retain(|found| !found.plural.contains('/'));
        locked(&self.served).insert(id.api_version.clone(), kinds);
        Ok(known())
    }

    /// Whether the API server says by now that it stores the kind of `like` in that version.
    pub async fn stores(&self, like: &ObjectId) -> Result<bool, Error> {
        locked(&self.served).remove(&like.api_version);
        let name = format!("{}/{}", like.api_version, like.kind);
        let hash = STANDARD.encode(&Digest::of(name.as_bytes()).as_bytes()[..8]);
        Ok(self
            .served(like)
            .await?
            .is_some_and(|it| it.storage_version_hash.is_empty() || it.storage_version_hash == hash))
    }

    /// Like [`Self::served`], but fails if it is not.
    pub async fn require(&self, id: &ObjectId) -> Result<Served, Error> {
        let missing = || Error::NoSuchApi { api_version: id.api_version.clone(), kind: id.kind.clone() };
        self.served(id).await?.ok_or_else(missing)
    }

    /// The collection that holds `id`.
    async fn collection(&self, id: &ObjectId) -> Result<Request, Error> {
        let plural = self.require(id).await?.plural;
        let scope = match id.namespace.as_deref() {
            None => String::new(),
            Some(namespace) if is_plain_name(namespace) => format!("/namespaces/{namespace}"),
            Some(namespace) => return Err(Error::Failed(format!("`{namespace}` is not a valid namespace"))),
        };
        Ok(Request::new(format!("{}{scope}/{plural}", api_path(id))))
    }

    async fn write(&self, mut request: http::Request<Vec<u8>>) -> Result<String, Error> {
        *request.body_mut() = as_yaml_reads_it(std::mem::take(request.body_mut()));
        if let Some(user) = &self.acts_as {
            let invalid = |_| Error::Failed(format!("`{user}` is not a valid user name"));
            request.headers_mut().insert("Impersonate-User", user.parse().map_err(invalid)?);
        }
        self.send(request).await
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String, Error> {
        in_time(self.client.request_text(request)).await
    }

    async fn get_text(&self, id: &ObjectId, whole: bool) -> Result<String, Error> {
        let (collection, params) = (self.collection(id).await?, GetParams::default());
        let request =
            if whole { collection.get(&id.name, &params) } else { collection.get_metadata(&id.name, &params) };
        self.send(request?).await
    }

    pub async fn get<T: DeserializeOwned>(&self, id: &ObjectId) -> Result<Option<T>, Error> {
        Ok(present(self.get_text(id, true).await)?.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    pub async fn metadata(&self, id: &ObjectId) -> Result<Option<ObjectMeta>, Error> {
        present(self.get_text(id, false).await)?.map(|text| metadata_of(&text)).transpose()
    }

    /// The metadata of each object that exists.
    pub async fn look_up(&self, ids: &[&ObjectId]) -> Result<Vec<Option<ObjectMeta>>, Error> {
        each(ids.iter().map(|id| self.metadata(id)).collect()).await.into_iter().collect()
    }

    /// Lists the objects of the kind of `like`, in its namespace or in all.
    pub async fn list<T: DeserializeOwned>(&self, like: &ObjectId, params: &ListParams) -> Result<Vec<T>, Error> {
        let request = self.collection(like).await?.list(params)?;
        let text = self.send(request).await?;
        Ok(serde_json::from_str::<List<T>>(&text)?.items.unwrap_or_default())
    }

    /// Like [`Self::list`], a page at a time.
    pub fn pages<'a>(&'a self, like: &'a ObjectId) -> Pages<'a> {
        Pages { cluster: self, like, next: Some(ListParams::default().limit(PAGE)) }
    }

    /// Like [`Self::list`], for their metadata alone.
    pub async fn list_metadata(&self, like: &ObjectId, params: &ListParams) -> Result<Vec<ObjectMeta>, Error> {
        let request = self.collection(like).await?.list_metadata(params)?;
        let text = self.send(request).await?;
        let items = serde_json::from_str::<List<Metadata>>(&text)?.items;
        Ok(items.into_iter().flatten().map(|item| item.metadata).collect())
    }

    /// The objects of the kind of `like` that match a label selector. There are none if the kind is not served.
    pub async fn labelled(&self, like: &ObjectId, selector: &str) -> Result<Vec<(ObjectId, ObjectMeta)>, Error> {
        let found = present(self.list_metadata(like, &ListParams::default().labels(selector)).await)?;
        Ok(found.into_iter().flatten().map(|live| (like.named(&live), live)).collect())
    }

    async fn patch(&self, id: &ObjectId, params: &PatchParams, patch: Patch<&Value>) -> Result<ObjectMeta, Error> {
        let request = self.collection(id).await?.patch_metadata(&id.name, params, &patch)?;
        let answer = self.write(request).await;
        if answer.as_ref().is_err_and(Error::is_absent) {
            locked(&self.served).remove(&id.api_version);
        }
        metadata_of(&answer?)
    }

    /// Applies `object` on the server, taking over the fields that it sets.
    pub async fn apply(&self, object: &Value) -> Result<ObjectMeta, Error> {
        self.patch(&ObjectId::of(object), &applying(), Patch::Apply(object)).await
    }

    /// Asks whether [`Self::apply`] would succeed.
    pub async fn dry_run(&self, object: &Value) -> Result<ObjectMeta, Error> {
        self.patch(&ObjectId::of(object), &applying().dry_run(), Patch::Apply(object)).await
    }

    /// Sends a JSON merge patch. An object that is gone needs none.
    pub async fn merge(&self, id: &ObjectId, patch: &Value) -> Result<(), Error> {
        present(self.merge_into(id, None, patch).await).map(drop)
    }

    /// Sends a JSON merge patch to an object or one of its subresources, and fails if that is not there.
    pub async fn merge_into(&self, id: &ObjectId, subresource: Option<&str>, patch: &Value) -> Result<(), Error> {
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        let Some(subresource) = subresource else {
            return self.patch(id, &params, Patch::Merge(patch)).await.map(drop);
        };
        let request =
            self.collection(id).await?.patch_subresource(subresource, &id.name, &params, &Patch::Merge(patch))?;
        self.write(request).await.map(drop)
    }

    /// Creates `object`, and fails if its name is taken.
    pub async fn create(&self, object: &Value) -> Result<ObjectMeta, Error> {
        metadata_of(&self.post(object, false).await?)
    }

    /// Asks whether [`Self::create`] would succeed if the name were free.
    pub async fn dry_run_create(&self, object: &Value) -> Result<(), Error> {
        // The name is found taken only after validation and admission.
        match self.post(object, true).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Posts an access review, and returns the whole answer.
    pub async fn review(&self, object: &Value) -> Result<Value, Error> {
        Ok(serde_json::from_str(&self.post(object, false).await?)?)
    }

    async fn post(&self, object: &Value, dry_run: bool) -> Result<String, Error> {
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), dry_run };
        let request = self.collection(&ObjectId::of(object)).await?.create(&params, serde_json::to_vec(object)?)?;
        self.write(request).await
    }

    /// Replaces `object`, and fails if it has changed since its `resourceVersion`.
    pub async fn replace(&self, object: &Value) -> Result<ObjectMeta, Error> {
        let (id, body) = (ObjectId::of(object), serde_json::to_vec(object)?);
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        let request = self.collection(&id).await?.replace(&id.name, &params, body)?;
        metadata_of(&self.write(request).await?)
    }

    pub async fn apply_status(&self, id: &ObjectId, status: Value) -> Result<(), Error> {
        let body = json!({"apiVersion": id.api_version, "kind": id.kind, "status": status});
        let (params, patch) = (applying(), Patch::Apply(&body));
        let request = self.collection(id).await?.patch_subresource("status", &id.name, &params, &patch)?;
        present(self.write(request).await).map(drop)
    }

    pub async fn publish(&self, event: &Event, about: &ObjectReference) -> Result<(), Error> {
        // A Recorder that is kept folds Events of one reason into the first, and drops their messages.
        in_time(Recorder::new(self.client.clone(), "ferry-installer".into()).publish(event, about)).await
    }

    /// Asks for the deletion of an object. One that is gone needs none.
    pub async fn delete(&self, id: &ObjectId, params: &DeleteParams) -> Result<(), Error> {
        let Some(collection) = present(self.collection(id).await)? else { return Ok(()) };
        let request = collection.delete(&id.name, params)?;
        present(self.write(request).await).map(drop)
    }
}

/// A listing that is under way.
pub struct Pages<'a> {
    cluster: &'a Cluster,
    like: &'a ObjectId,
    next: Option<ListParams>,
}

impl Pages<'_> {
    /// `None` after the last page, or after an error.
    pub async fn next(&mut self) -> Result<Option<Vec<Value>>, Error> {
        self.fetch(Request::list).await
    }

    /// Like [`Self::next`], for their metadata alone.
    pub async fn next_metadata(&mut self) -> Result<Option<Vec<(ObjectId, ObjectMeta)>>, Error> {
        let (like, page) = (self.like, self.fetch::<Metadata>(Request::list_metadata).await?);
        Ok(page.map(|page| page.into_iter().map(|it| (like.named(&it.metadata), it.metadata)).collect()))
    }

    async fn fetch<T: DeserializeOwned>(&mut self, request: Listing) -> Result<Option<Vec<T>>, Error> {
        let Some(params) = self.next.take() else { return Ok(None) };
        let request = request(&self.cluster.collection(self.like).await?, &params)?;
        let list: List<T> = serde_json::from_str(&self.cluster.send(request).await?)?;
        self.next =
            list.metadata.continue_.filter(|token| !token.is_empty()).map(|token| params.continue_token(&token));
        Ok(Some(list.items.unwrap_or_default()))
    }
}

type Listing = fn(&Request, &ListParams) -> Result<http::Request<Vec<u8>>, kube::core::request::Error>;

async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let late = |_| Error::Failed("the API server did not answer in time".to_owned());
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(request)).await.map_err(late)??)
}

/// The API server parses the JSON of an apply as YAML, which refuses or changes these characters unless they are escaped.
fn as_yaml_reads_it(json: Vec<u8>) -> Vec<u8> {
    let is_special =
        |it| matches!(it, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let Some(text) = str::from_utf8(&json).ok().filter(|text| text.contains(is_special)) else { return json };
    let escaped = text.chars().map(|it| if is_special(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() });
    String::from_iter(escaped).into_bytes()
}

/// An apply refuses unknown fields in any case. Field validation would only parse the body again, for repeated keys.
fn applying() -> PatchParams {
    PatchParams::apply(MANAGER).force().validation_ignore()
}

/// Whether `name` is safe as a part of a path.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric) && name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it))
}

fn api_path(id: &ObjectId) -> String {
    format!("/{}/{}", if id.group().is_empty() { "api" } else { "apis" }, id.api_version)
}

fn metadata_of(text: &str) -> Result<ObjectMeta, Error> {
    Ok(serde_json::from_str::<Metadata>(text)?.metadata)
}

/// `None` if the object or its kind does not exist.
pub fn present<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.is_absent() => Ok(None),
        answer => answer.map(Some),
    }
}
