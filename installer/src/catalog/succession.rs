//! Which Catalog stands for a name, given that a Catalog can take the place of others. Nothing here does I/O.

use std::collections::BTreeMap;

use super::Known;

/// `all` without those that are replaced. Their names are then in the `spec.replaces` of the one that stands for them.
///
/// One that has never been loaded replaces none that exists, so that a wrong Catalog ends nobody's updates.
pub fn in_force(mut all: BTreeMap<String, Known>) -> BTreeMap<String, Known> {
    let mut heirs = Vec::from_iter(all.iter().filter(|(_, it)| it.content.is_some()).map(|(name, _)| name.clone()));
    // Of two that name each other, the newer stays.
    heirs.sort_by_key(|name| std::cmp::Reverse(all.get(name).and_then(|known| known.created)));
    for heir in heirs {
        let Some(mut known) = all.remove(&heir) else { continue };
        let mut pending = known.spec.replaces.clone();
        while let Some(name) = pending.pop() {
            let earlier = all.remove(&name).map(|replaced| replaced.spec.replaces).unwrap_or_default();
            known.spec.replaces.extend(earlier.iter().cloned());
            pending.extend(earlier);
        }
        all.insert(heir, known);
    }
    all
}

/// The Catalog of this name among those [`in_force`], or the one that has taken its place.
pub fn find<'a>(catalogs: &'a BTreeMap<String, Known>, name: &str) -> Option<(&'a String, &'a Known)> {
    let heirs = catalogs.iter().filter(|(_, known)| known.spec.replaces.iter().any(|it| it == name));
    catalogs.get_key_value(name).or_else(|| heirs.max_by_key(|(_, known)| (known.content.is_some(), known.created)))
}

/// The name that stands for `name` today.
pub fn current(catalogs: &BTreeMap<String, Known>, name: &str) -> String {
    find(catalogs, name).map_or(name, |(current, _)| current).to_owned()
}

/// Those that an Extension's `spec.catalogs` allows, the most preferred first.
pub fn allowed<'a>(catalogs: &'a BTreeMap<String, Known>, names: &[String]) -> Vec<(&'a String, &'a Known)> {
    let names = Vec::from_iter(names.iter().map(|name| current(catalogs, name)));
    let mut allowed = Vec::from_iter(catalogs.iter().filter(|(name, _)| names.is_empty() || names.contains(name)));
    allowed.sort_by_key(|(_, known)| std::cmp::Reverse(known.spec.priority));
    allowed
}
