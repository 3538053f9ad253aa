//! Catalogs in the test kit's notation, as models.

use ferry_olm::catalog::{Bundle, Catalog, Keep};
pub use ferry_testkit::notation::*;

pub fn parse(text: impl AsRef<[u8]>) -> Catalog {
    Catalog::from_reader("catalog", text.as_ref(), Keep::InMemory).unwrap()
}

pub fn catalog(text: &str) -> Catalog {
    parse(stream(&blobs(text)))
}

pub fn written(catalog: &Catalog) -> String {
    catalog.blobs().map(|blob| blob.unwrap() + "\n").collect()
}

/// The catalog as the next reader finds it, which must be valid.
#[track_caller]
pub fn reread(catalog: &Catalog) -> Catalog {
    let reread = parse(written(catalog));
    assert!(reread.is_valid(), "{:#?}\n{}", reread.faults, written(catalog));
    reread
}

/// `a 1.2`, as a line would give it.
pub fn short(bundle: &Bundle) -> String {
    format!("{} {}", bundle.package, bundle.version.to_string().trim_end_matches(".0"))
}
