//! From what is to go to the images that can, and why the others stay. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::Reference;
use ferry_report::{Finding, count, some_of};

use super::choose::Chosen;
use super::list::roles;
use super::stock::{Key, Stock, Thing, User};
use crate::commands::prune::sweep::Holdings;

pub struct Verdict {
    /// Every image of each repository that loses one.
    pub holdings: BTreeMap<Reference, Holdings>,
    /// What was asked for but is in use, with something that uses it.
    pub spared: BTreeMap<Key, String>,
}

/// The images of the chosen users, each with its `type` in a list.
pub fn images_of(users: &[User], chosen: &Chosen) -> BTreeMap<Key, &'static str> {
    let going = || chosen.iter().map(|at| &users[*at]);
    let used = going().flat_map(|user| user.uses.iter().map(|key| (key.clone(), roles(&user.thing).1)));
    used.chain(going().map(|user| (user.own.clone(), roles(&user.thing).0))).collect()
}

/// Takes the images out of `stock`.
pub fn decide(stock: &mut Stock, chosen: &Chosen, asked: &BTreeSet<Key>) -> Verdict {
    let mut spared = BTreeMap::new();
    for (_, user) in stock.users.iter().enumerate().filter(|(at, _)| !chosen.contains(at)) {
        for key in user.uses.iter().chain([&user.own]).filter(|key| asked.contains(key)) {
            spared.entry(key.clone()).or_insert_with(|| user.to_string());
        }
    }
    let mut holdings = BTreeMap::<_, Holdings>::new();
    for (key, placings) in std::mem::take(&mut stock.images) {
        let Holdings { kept, unneeded } = holdings.entry(key.0.clone()).or_default();
        if !asked.contains(&key) || spared.contains_key(&key) {
            kept.extend(placings);
            continue;
        }
        for mut image in placings {
            // oc-mirror's tag for an image that is named only by digest is no stranger's.
            image.tags.insert(0, (image.digest.as_tag(), image.digest));
            unneeded.push(image);
        }
    }
    holdings.retain(|_, holdings| !holdings.unneeded.is_empty());
    Verdict { holdings, spared }
}

/// As with oc-mirror, deleting a bundle does not change the catalog that lists it.
pub fn still_offered(users: &[User], deleted: &BTreeSet<Key>) -> Option<Finding> {
    let is_offered = |user: &&User| matches!(&user.thing, Thing::Bundle(offer, _) if offer.is_current);
    let offered: Vec<_> = users.iter().filter(is_offered).filter(|user| deleted.contains(&user.own)).collect();
    (!offered.is_empty()).then(|| {
        let message = format!("catalogs go on offering {} that cannot be installed", count(offered.len(), "bundle"));
        Finding::warning("still-offered", message)
            .cause(some_of(offered, 10))
            .hint("take them out of the ImageSetConfiguration, or raise its `minVersion`, and mirror again")
    })
}
