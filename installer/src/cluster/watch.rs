//! Watches that reconnect by themselves.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::Api;
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Event};

use super::{Cluster, Error, PAGE, label};
use crate::api::{DEPENDENCY_LABEL, Extension, ObjectId};

pub type Metadata = PartialObjectMeta<DynamicObject>;

/// How often a missing API is looked for.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

impl Cluster {
    /// Watches the metadata of the objects of the kind of `like`, in its namespace or in all.
    pub async fn watch_metadata(
        &self,
        like: &ObjectId,
        labels: Option<&str>,
    ) -> Result<BoxStream<'static, Event<Metadata>>, Error> {
        let (client, resource) = (self.client.clone(), self.resource(like).await?);
        let api: Api<Metadata> = match &like.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let config = Config { label_selector: labels.map(str::to_owned), ..Config::default().page_size(PAGE) };
        Ok(logging_errors(like.kind.clone(), watcher::watcher(api, config).default_backoff().boxed()))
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

    pub fn watch_extensions(&self) -> BoxStream<'static, Event<Extension>> {
        let events = watcher::watcher(Api::all(self.client.clone()), Config::default().page_size(PAGE / 4));
        let events = events.modify(trim);
        logging_errors("Extension".to_owned(), events.default_backoff().boxed())
    }
}

/// Who wrote which field takes much memory, and matters only for telling whether a dependency was taken over.
fn trim(extension: &mut Extension) {
    let is_dependency = label(&extension.metadata, DEPENDENCY_LABEL).is_some();
    let writers = extension.metadata.managed_fields.take().filter(|_| is_dependency);
    extension.metadata.managed_fields =
        writers.map(|all| all.into_iter().filter(|writer| writer.subresource.is_none()).collect());
}

fn logging_errors<T: Send + 'static>(
    kind: String,
    events: BoxStream<'static, watcher::Result<T>>,
) -> BoxStream<'static, T> {
    let logged = move |event: watcher::Result<T>| {
        std::future::ready(event.inspect_err(|error| tracing::warn!(kind, %error, "a watch was interrupted")).ok())
    };
    events.filter_map(logged).boxed()
}
