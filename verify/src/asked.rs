//! What the config says of each package, as the lock records it.

use std::collections::{BTreeSet, HashMap};

use ferry_archive::lock::Lock;
use ferry_oci::Reference;
use ferry_olm::json::{list, text};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Asked<'a> {
    pub channels: BTreeSet<&'a str>,
    /// By name or by version.
    pub bundles: BTreeSet<&'a str>,
    /// Whether a range of versions is given, and so a cluster may start at its lower end.
    pub has_range: bool,
    pub operands: Vec<Reference>,
}

/// By package. Several catalogs' entries for one package are joined.
pub(crate) fn packages(lock: &Lock) -> HashMap<&str, Asked<'_>> {
    let mut all = HashMap::<_, Asked>::new();
    for entry in list(&lock.request["mirror"]["operators"])
        .iter()
        .flat_map(|operator| list(&operator["packages"]).iter().chain(list(&operator["packageOperands"])))
    {
        let (asked, channels) = (all.entry(text(&entry["name"])).or_default(), list(&entry["channels"]));
        asked.channels.extend(channels.iter().map(|channel| text(&channel["name"])));
        asked.bundles.extend(list(&entry["bundles"]).iter().map(|bundle| text(&bundle["name"])));
        asked.has_range |= channels
            .iter()
            .chain([entry])
            .any(|it| ["minVersion", "maxVersion", "version"].iter().any(|key| !it[key].is_null()));
        asked.operands.extend(operands(entry).into_iter().flatten());
    }
    all
}

/// The `operands` of an entry of `additionalImages`, if it has the key.
pub(crate) fn operands_of_image(lock: &Lock, image: &Reference) -> Option<Vec<Reference>> {
    let is_its = |entry: &&Value| text(&entry["name"]).parse().is_ok_and(|name: Reference| name.or_latest() == *image);
    list(&lock.request["mirror"]["additionalImages"]).iter().filter(is_its).find_map(operands)
}

fn operands(entry: &Value) -> Option<Vec<Reference>> {
    Some(entry["operands"].as_array()?.iter().filter_map(|name| text(name).parse().ok()).collect())
}
