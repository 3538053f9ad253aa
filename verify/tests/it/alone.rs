//! Bundle images that cross outside any catalog.

use ferry_testkit::{Bundle, Catalog};
use serde_json::json;

use crate::transfer::Transfer;

fn alone(bundles: impl IntoIterator<Item = Bundle>) -> Transfer {
    let mut transfer = Transfer::of(bundles.into_iter().fold(Catalog::new(), Catalog::bundle));
    transfer.lock.catalogs.clear();
    transfer
}

fn verify(transfer: &Transfer) -> ferry_testkit::Program {
    transfer.write("out", None);
    transfer.verify("out --allow-unsigned")
}

#[test]
fn its_dependencies_must_cross_in_a_catalog_or_beside_it() {
    let required = json!([{"name": "databases.example.com", "version": "v1", "kind": "Database"}]);
    let app = || {
        Bundle::new("app", "1.0.0")
            .edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["required"] = required.clone())
    };
    let db = || Bundle::new("db", "1.0.0").provides_api("Database");
    verify(&alone([app()])).exits(12).stderr_has("the API Database");
    verify(&alone([app(), db()])).succeeds().never_says("warning");

    let mut beside_catalog = Transfer::edited(Catalog::new().bundle(app()).bundle(db()), |catalog| {
        catalog.packages.remove("app");
    });
    verify(&beside_catalog).succeeds().never_says("warning").says("2 bundles");
    beside_catalog = Transfer::edited(Catalog::new().bundle(app()).bundle(Bundle::new("db", "1.0.0")), |catalog| {
        catalog.packages.remove("app");
    });
    verify(&beside_catalog).exits(12).stderr_has("the API Database");
}

#[test]
fn metadata_that_the_installer_refuses_is_an_error() {
    let odd =
        Bundle::new("app", "1.0.0").edit_csv(|csv| csv["metadata"]["annotations"]["olm.skipRange"] = json!("old"));
    verify(&alone([odd])).exits(12).stderr_has("`olm.skipRange` is not valid");
}

#[test]
fn an_image_that_it_names_by_tag_must_have_that_tag_in_the_mirror() {
    let landing_on = |path: &str, tag: Option<&str>| {
        let mut transfer = alone([Bundle::new("app", "1.0.0").env("RELATED_IMAGE_DB", "upstream.test/zdb:1")]);
        let mut db = transfer.lock.images.iter().find(|image| image.path.starts_with("operators/")).unwrap().clone();
        (db.reference, db.path, db.tag) = ("upstream.test/zdb:1".parse().unwrap(), path.into(), tag.map(Into::into));
        transfer.lock.images.push(db);
        verify(&transfer).run()
    };
    landing_on("zdb", Some("1")).exited(0);
    landing_on("zdb", None).exited(12).stderr_has("zdb:1, in");
    landing_on("renamed", Some("1")).exited(12);
}
