//! Finding blobs by their schema, package and name, as catalogd's `api/v1/metas` does.

use std::io;

use super::json::Object;
use super::{Catalog, IMAGES_SCHEMA, Package, Raw};

/// A blob matches if it has each field that is given. As in catalogd, an `olm.package` blob has no `package`.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub schema: Option<String>,
    pub package: Option<String>,
    pub name: Option<String>,
}

impl Query {
    fn matches(&self, schema: &str, package: &str, name: &str) -> bool {
        let pairs = [(&self.schema, schema), (&self.package, package), (&self.name, name)];
        pairs.iter().all(|(wanted, found)| wanted.as_deref().is_none_or(|wanted| wanted == *found))
    }

    fn in_package<'a>(&'a self, package: &'a Package) -> impl Iterator<Item = io::Result<String>> {
        let has = |schema, name| self.matches(schema, &package.name, name);
        let own = Some(&package.raw).filter(|_| self.matches("olm.package", "", &package.name));
        let channels = package.channels.values().filter(move |channel| has("olm.channel", &channel.name));
        let bundles = package.bundles.values().filter(move |bundle| has("olm.bundle", &bundle.name));
        let raw = own.into_iter().chain(channels.map(|it| &it.raw)).chain(bundles.map(|it| &it.raw));
        let images = package.bundles.values().filter(move |bundle| has(IMAGES_SCHEMA, &bundle.name));
        let deprecations = package.deprecations_blob().filter(|_| has("olm.deprecations", ""));
        let made = images.filter_map(|bundle| bundle.images_blob()).chain(deprecations);
        raw.map(Raw::read).chain(made.map(Ok)).chain(self.among(&package.others))
    }

    /// Blobs of unknown schemas have to be read to be judged.
    fn among<'a>(&'a self, blobs: &'a [Raw]) -> impl Iterator<Item = io::Result<String>> {
        let matches = |blob: Object| {
            let [schema, package, name] = ["schema", "package", "name"].map(|key| blob.text(key).unwrap_or_default());
            self.matches(&schema, &package, &name)
        };
        let blobs = blobs.iter().map(Raw::read);
        blobs.filter(move |blob| blob.as_ref().map_or(true, |text| Object::parse(text).is_ok_and(matches)))
    }
}

impl Catalog {
    /// The matching blobs as they were loaded, each as one line of JSON. They must have been kept.
    pub fn query<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = io::Result<String>> {
        self.packages.values().flat_map(|package| query.in_package(package)).chain(query.among(&self.others))
    }
}
