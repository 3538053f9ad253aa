//! The images in plain manifests, such as a chart renders to.

use std::collections::HashMap;

use ferry_oci::Reference;
use serde_json::Value;

use super::walk::Origin;
use super::{Images, Role, find_from, rewrite};
use crate::yaml::{self, Edit};

/// The images of `helm test` are only candidates, since an install does not run them.
pub fn find(documents: &[Value]) -> Images {
    let (tests, installed): (Vec<_>, Vec<_>) = documents.iter().flat_map(objects).partition(|object| is_test(object));
    let mut images = find_from(installed, Origin::Manifests);
    let mut of_tests = find_from(tests, Origin::Manifests).found;
    of_tests.retain(|new| images.found.binary_search_by_key(&&new.spelling, |it| &it.spelling).is_err());
    of_tests.iter_mut().for_each(|found| found.role = Role::Candidate);
    images.found.extend(of_tests);
    images.found.sort_by(|one, other| one.spelling.cmp(&other.spelling));
    images
}

/// Gives each spelling in `targets` its new name, and leaves all other text as it is.
pub fn rewrite(text: &str, targets: &HashMap<String, Reference>) -> Result<String, yaml::Error> {
    yaml::edit(text, |document| {
        let mut all = Vec::new();
        for (at, object) in objects(document).iter().enumerate() {
            let above = if std::ptr::eq(object, document) { String::new() } else { format!("/items/{at}") };
            let edits = rewrite::edits(object, Origin::Manifests, |hit, site| {
                targets.get(&site.text[hit.span.clone()]).cloned()
            });
            all.extend(edits.into_iter().map(|(_, edit)| Edit { pointer: format!("{above}{}", edit.pointer), ..edit }));
        }
        all
    })
}

/// The items of a list, or else the document itself.
pub fn objects(document: &Value) -> &[Value] {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    document["items"].as_array().filter(|_| is_list).map_or(std::slice::from_ref(document), Vec::as_slice)
}

fn is_test(object: &Value) -> bool {
    let events = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    events.is_some_and(|events| events.split(',').all(|event| event.trim().starts_with("test")))
}
