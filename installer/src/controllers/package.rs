//! The Package controller: one read-only object for each package of each Catalog.
use std::sync::Arc;

use super::catalog::CatalogStore;
use super::runner::{Controller, Requeue};
use crate::api::Reason;
use crate::apply::derived::{Derived, Parent, Template};
use crate::cluster::Cluster;
use crate::decide::catalogs::{CatalogState, Content};
use crate::decide::packages;

pub struct PackageController {
    pub cluster: Cluster,
    pub catalogs: Arc<CatalogStore>,
    pub packages: Arc<Derived>,
}

impl Controller for PackageController {
    const NAME: &str = "package";

    async fn reconcile(&self, name: &str) -> Requeue {
        let outcome = match self.catalogs.get(name) {
            Some(CatalogState { uid, content: Some(Content { catalog, .. }), .. }) => {
                let objects = catalog.packages.values().map(|package| packages::object(name, &catalog, package));
                let parent = Parent { kind: "Catalog", name, uid: &uid };
                self.packages.sync(&self.cluster, &parent, objects.map(Template::in_cluster)).await
            }
            // Through an outage they go on showing the last good content.
            Some(known) if known.problem.as_ref().is_none_or(|problem| problem.reason != Reason::NotTrusted) => Ok(()),
            _ => self.packages.clear(&self.cluster, name).await,
        };
        Requeue::unless(
            outcome.inspect_err(|error| tracing::warn!(catalog = name, %error, "cannot write its Packages")),
        )
    }
}
