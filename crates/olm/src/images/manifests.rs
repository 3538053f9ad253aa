//! The images in plain manifests, such as a chart renders to.

use std::collections::HashMap;

use ferry_oci::Reference;
use serde_json::Value;

use super::walk::Origin;
use super::{Images, Role, find_from, rewrite};
use crate::bundle::is_list;
use crate::json;
use crate::yaml::{self, Edit};

pub use super::walk::INJECTED;

/// For the manifests that are held in memory together.
pub const MAX_BYTES: u64 = 64 << 20;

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
        for (above, object) in located(String::new(), document) {
            let edits = rewrite::edits(object, Origin::Manifests, |hit, site| {
                targets.get(&site.text[hit.span.clone()]).cloned()
            });
            all.extend(edits.into_iter().map(|(_, edit)| Edit { pointer: format!("{above}{}", edit.pointer), ..edit }));
        }
        all
    })
}

/// The items of a list, or else the document itself.
pub fn objects(document: &Value) -> impl Iterator<Item = &Value> {
    located(String::new(), document).into_iter().map(|(_, object)| object)
}

/// Each with its JSON pointer.
fn located(pointer: String, document: &Value) -> Vec<(String, &Value)> {
    let (pointer, items) = match document {
        Value::Array(_) => (pointer, document),
        _ if is_list(document) => (format!("{pointer}/items"), &document["items"]),
        _ => return vec![(pointer, document)],
    };
    json::list(items).iter().enumerate().flat_map(|(at, item)| located(format!("{pointer}/{at}"), item)).collect()
}

fn is_test(object: &Value) -> bool {
    let events = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    events.is_some_and(|events| events.split(',').all(|event| event.trim().starts_with("test")))
}
