//! Answers Subscriptions.

use serde_json::{Value, json};

use crate::api::{DESCRIBES_LABEL, MADE_ANNOTATION, ObjectId, Problem, annotation, short_hash};
use crate::apply::executor::Executor;
use crate::apply::guard::{self, Cause};
use crate::cluster::{Cluster, Error, present};
use crate::decide::olm::Deed;
use crate::decide::olm::apis::{CATALOG_SOURCE, PACKAGE_MANIFEST};

/// A conflict is no failure: the change behind it calls for another pass.
pub async fn carry_out(executor: &Executor<'_>, deed: Deed) -> Result<(), Problem> {
    let cluster = executor.planner.cluster;
    let (id, outcome) = match deed {
        Deed::CreateDependency(extension) => return executor.create_dependency(&extension).await,
        Deed::Create(object) => (ObjectId::of(&object), cluster.create(&object).await.map(drop)),
        Deed::Replace(object) => (ObjectId::of(&object), cluster.replace(&object).await.map(drop)),
        Deed::SetStatus(id, status) => {
            let outcome = present(cluster.merge_into(&id, Some("status"), &json!({"status": status})).await);
            (id, outcome.map(drop))
        }
        Deed::Delete(id) => {
            let outcome = guard::delete(cluster, &id, Cause::Own).await;
            (id, outcome.map(drop))
        }
    };
    outcome.or_else(|error| if error.code() == Some(409) { Ok(()) } else { Err(error.on(&id)) })
}

/// Makes `wanted` the CatalogSources and PackageManifests of `extension`, but for those that another has put there.
pub async fn offer(cluster: &Cluster, namespace: &str, extension: &str, wanted: &[Value]) -> Result<(), Error> {
    for api in [CATALOG_SOURCE, PACKAGE_MANIFEST] {
        if cluster.metadata(&api.crd_id()).await?.is_none() {
            continue;
        }
        let mut own = super::describing(cluster, api, namespace, extension).await?;
        let others = cluster.labelled(&api.id(Some(namespace), ""), &format!("{DESCRIBES_LABEL}!={extension}")).await?;
        for object in wanted.iter().filter(|it| it["kind"] == api.kind) {
            let (id, hash) = (ObjectId::of(object), short_hash(object));
            let live = own.iter().position(|(it, _)| *it == id).map(|at| own.swap_remove(at).1);
            if live.is_none_or(|it| annotation(&it, MADE_ANNOTATION) != Some(&hash))
                && others.iter().all(|(it, _)| *it != id)
            {
                let mut object = object.clone();
                object["metadata"]["labels"][DESCRIBES_LABEL] = json!(extension);
                object["metadata"]["annotations"] = json!({MADE_ANNOTATION: hash});
                cluster.apply(&object).await?;
            }
        }
        for (id, _) in own {
            guard::delete(cluster, &id, Cause::Own).await?;
        }
    }
    Ok(())
}
