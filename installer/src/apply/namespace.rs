//! An operator's own namespace. It gets no owner, and is never deleted.

use serde_json::json;

use crate::api::{CREATED_ANNOTATION, NamespaceMarks, ObjectId, Problem, Reason, annotation};
use crate::cluster::{Cluster, Error};
use crate::decide::objects::namespace;

fn id(name: &str) -> ObjectId {
    ObjectId::new("v1", "Namespace", None, name)
}

/// Creates it if it is missing. One that the installer has created gets what a first install has `asked` for: a
/// dependency may have come first.
pub async fn ensure(cluster: &Cluster, name: &str, asked: Option<&NamespaceMarks>) -> Result<(), Problem> {
    let id = id(name);
    let live = cluster.metadata(&id).await.map_err(|error| error.on(&id))?;
    let marks =
        asked.map(|asked| namespace::to_add(asked, name, &live.clone().unwrap_or_default())).unwrap_or_default();
    let mut metadata = json!({"name": name, "labels": marks.labels, "annotations": marks.annotations});
    let outcome = match live {
        Some(live) if live.deletion_timestamp.is_some() => {
            return Err(Problem::new(
                Reason::Terminating,
                "it is being deleted, and is created again once it is gone.",
            )
            .on(id));
        }
        Some(live) if annotation(&live, CREATED_ANNOTATION).is_none() || marks == NamespaceMarks::default() => Ok(()),
        Some(_) => cluster.merge(&id, &json!({"metadata": metadata})).await,
        None => {
            metadata["annotations"][CREATED_ANNOTATION] = json!("true");
            match cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await {
                Err(error) if error.code() == Some(409) => return Box::pin(ensure(cluster, name, asked)).await,
                created => created.map(drop),
            }
        }
    };
    outcome.map_err(|error| error.on(&id))
}

pub async fn notices(cluster: &Cluster, name: &str, asked: &NamespaceMarks) -> Result<Vec<Problem>, Error> {
    if namespace::to_add(asked, name, &Default::default()).labels.is_empty() {
        return Ok(Vec::new());
    }
    let live = cluster.metadata(&id(name)).await?.unwrap_or_default();
    Ok(namespace::notices(asked, &id(name), &live, annotation(&live, CREATED_ANNOTATION).is_some()))
}
