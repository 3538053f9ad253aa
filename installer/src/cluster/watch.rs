//! Watches that reconnect by themselves.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::{Cluster, Error};
use crate::api::ObjectId;

pub type Metadata = PartialObjectMeta<DynamicObject>;

pub trait Watched: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watched for K {}

/// How often a missing API is looked for.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

impl Cluster {
    /// Watches the metadata of the objects of the kind of `like`, in its namespace or in all.
    pub async fn watch_metadata(
        &self,
        like: &ObjectId,
        labels: Option<&str>,
    ) -> Result<BoxStream<'static, Event<Metadata>>, Error> {
        let version = like.api_version.rsplit('/').next().unwrap_or_default();
        let kind = GroupVersionKind::gvk(like.group(), version, &like.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &self.require(like).await?.plural);
        let api: Api<Metadata> = match &like.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        let config = Config { label_selector: labels.map(str::to_owned), ..Config::default().page_size(super::PAGE) };
        Ok(events(api, config))
    }

    /// Like [`Self::watch_metadata`], for a kind that may be served only later.
    pub fn watch_when_served(
        &self,
        like: ObjectId,
        labels: Option<&'static str>,
    ) -> BoxStream<'static, Event<Metadata>> {
        let cluster = self.clone();
        let events = async move {
            loop {
                match cluster.watch_metadata(&like, labels).await {
                    Ok(events) => return events,
                    Err(_) => tokio::time::sleep(LOOK_AGAIN).await,
                }
            }
        };
        events.flatten_stream().boxed()
    }

    /// Watches the objects of a kind that match a field selector.
    pub fn watch_fields<K: Watched<DynamicType = ()>>(&self, fields: &str) -> BoxStream<'static, Event<K>> {
        events(Api::all(self.client.clone()), Config::default().fields(fields).page_size(super::PAGE))
    }

    /// Watches all objects of a kind. Their pages are short, since a status can be large.
    pub fn watch<K: Watched<DynamicType = ()>>(&self) -> BoxStream<'static, Event<K>> {
        events(Api::all(self.client.clone()), Config::default().page_size(super::PAGE / 4))
    }
}

/// Lists anew after each failure. kube would resume at the last resource version. After etcd is restored from a
/// snapshot, that lies in the future, and the API server sends nothing until it gets there.
fn events<K: Watched>(api: Api<K>, config: Config) -> BoxStream<'static, Event<K>> {
    let path = api.resource_url().to_owned();
    let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
    let restarting = stream::unfold((start(), start), |(mut events, start)| async move {
        let event = events.next().await?;
        let events = if event.is_ok() { events } else { start() };
        Some((event, (events, start)))
    });
    let logged = move |event: watcher::Result<Event<K>>| {
        std::future::ready(event.inspect_err(|error| tracing::warn!(path, %error, "a watch was interrupted")).ok())
    };
    restarting.default_backoff().filter_map(logged).boxed()
}
