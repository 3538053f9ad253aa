//! All that a namespace can hold.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::api::ListParams;
use kube::core::Request;

use super::{Cluster, Error};
use crate::api::ObjectId;

/// The client repeats a request that gets 503, as those for an API whose server is down do, for over a minute.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct NamespacedKinds {
    /// One version of each kind, with no name.
    pub kinds: Vec<ObjectId>,
    /// The API versions that did not say which kinds they have.
    pub unknown: Vec<(String, Error)>,
}

impl Cluster {
    /// The kinds that are deleted with `namespace`. Those that cannot be deleted, such as metrics, are only views.
    pub async fn namespaced_kinds(&self, namespace: &str) -> Result<NamespacedKinds, Error> {
        let groups = self.send(Request::new("/apis").list(&ListParams::default())?).await?;
        let groups = serde_json::from_str::<APIGroupList>(&groups)?.groups;
        // A kind need not be in its group's preferred version.
        let versions = groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
        let (mut found, mut seen) = (NamespacedKinds::default(), BTreeSet::new());
        for version in std::iter::once("v1".to_owned()).chain(versions) {
            let like = ObjectId::new(&version, "", Some(namespace), "");
            let answer = self.send(Request::new(super::api_path(&like)).list(&ListParams::default())?);
            let late = |_| Error::Failed("its server does not answer".to_owned());
            let text = match super::present(tokio::time::timeout(PATIENCE, answer).await.map_err(late).flatten()) {
                Ok(Some(text)) => text,
                Ok(None) => continue,
                Err(error) => {
                    found.unknown.push((version, error));
                    continue;
                }
            };
            for it in serde_json::from_str::<APIResourceList>(&text)?.resources {
                let is_stored = it.namespaced && !it.name.contains('/') && it.verbs.iter().any(|verb| verb == "delete");
                if is_stored && seen.insert((like.group().to_owned(), it.name)) {
                    found.kinds.push(ObjectId { kind: it.kind, ..like.clone() });
                }
            }
        }
        Ok(found)
    }
}
