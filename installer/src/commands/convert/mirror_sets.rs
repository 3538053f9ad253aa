//! ImageDigestMirrorSets, ImageTagMirrorSets and ImageContentSourcePolicies become the `mirrors` of every Catalog.

use std::collections::BTreeMap;

use super::object::{Kind, Object, field};
use crate::api::Mirror;

/// The mirror for each source. A Catalog has one, for tags and digests alike, so the first that is given wins.
pub fn mirrors(sets: &mut [Object]) -> Vec<Mirror> {
    let mut by_source = BTreeMap::new();
    for set in sets {
        let list = match set.kind {
            Kind::DigestMirrorSet => "/spec/imageDigestMirrors",
            Kind::TagMirrorSet => "/spec/imageTagMirrors",
            _ => "/spec/repositoryDigestMirrors",
        };
        let rules: Vec<_> = set.items(list).iter().filter_map(|item| Some((field(item), rule(set, item)?))).collect();
        if !set.is_sound() {
            continue;
        }
        for (item, Mirror { source, mirror }) in rules {
            let chosen = by_source.entry(source.clone()).or_insert_with(|| mirror.clone());
            if *chosen != mirror {
                set.note(format!(
                    "`{item}` is not mapped: an earlier rule sends {source} to {chosen}, not to {mirror}"
                ));
            }
        }
    }
    by_source.into_iter().map(|(source, mirror)| Mirror { source, mirror }).collect()
}

fn rule(set: &mut Object, item: &str) -> Option<Mirror> {
    let (source, mirrors) = (set.require(&format!("{item}/source")), set.texts(&format!("{item}/mirrors")));
    set.accept(&format!("{item}/mirrorSourcePolicy"), "NeverContactSource");
    let Some((first, others)) = mirrors.split_first() else {
        set.note(format!("`{}` is not mapped: it gives {source} no mirror", field(item)));
        return None;
    };
    let rule = Mirror { source: source.trim_end_matches('/').into(), mirror: first.trim_end_matches('/').into() };
    if source.contains('*') || rule.check().is_err() {
        let why = "a rule needs HOST or HOST/PATH on both sides, with no wildcard";
        set.note(format!("`{}`, from {source} to {first}, is not mapped: {why}", field(item)));
        return None;
    }
    if !others.is_empty() {
        set.note(format!("of `{}.mirrors` only the first is used, and not {}", field(item), others.join(", ")));
    }
    Some(rule)
}
