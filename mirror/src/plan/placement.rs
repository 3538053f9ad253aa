//! Where each image lands. Sources lose their host at the destination, so two of them can want one tag.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_archive::lock::{Image, NeededBy};
use ferry_oci::{Digest, Reference};
use ferry_report::Finding;

use super::upstream::Pinned;

/// How much an image depends on having its tag. The strongest claim gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// The tag pointed here at an earlier transfer.
    Earlier,
    /// Named by digest too, so nothing pulls it by this tag.
    Decorative,
    /// A bundle names it by this tag alone.
    Bundle,
    /// The config names it.
    Config,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    reference: Reference,
    digest: Digest,
    path: String,
    tag: Option<String>,
}

/// Why an image crosses, and the same as a phrase for people.
pub type Why = (NeededBy, String);

#[derive(Default)]
pub struct Placement(BTreeMap<Key, (Pinned, Claim, BTreeSet<Why>)>);

impl Placement {
    /// Adds an image at its own path and tag.
    pub fn add(&mut self, reference: &Reference, pinned: &Pinned, claim: Claim, why: Why) {
        self.add_at(reference, pinned, (reference.repository(), reference.tag()), claim, why);
    }

    pub fn add_at(
        &mut self,
        reference: &Reference,
        pinned: &Pinned,
        (path, tag): (&str, Option<&str>),
        claim: Claim,
        why: Why,
    ) {
        let key = Key {
            reference: reference.clone(),
            digest: pinned.digest,
            path: path.to_owned(),
            tag: tag.map(str::to_owned),
        };
        let (held, strongest, reasons) = self.0.entry(key).or_insert_with(|| (pinned.clone(), claim, BTreeSet::new()));
        // Entries of the config that ask for different platforms get them all.
        if held.tree.absent != pinned.tree.absent {
            Arc::make_mut(&mut held.tree).merge(&pinned.tree);
        }
        *strongest = claim.max(*strongest);
        reasons.insert(why);
    }

    pub fn pinned(&self) -> impl Iterator<Item = &Pinned> {
        self.0.values().map(|(pinned, ..)| pinned)
    }

    /// The lock's images, with every contested tag reported. The tags of `catalogs` are taken already.
    pub fn settle<'a>(&self, catalogs: impl Iterator<Item = &'a Image>) -> (Vec<Image>, Vec<Finding>) {
        let mut holders: BTreeMap<(&str, &str), (&Reference, Digest, Claim)> = catalogs
            .filter_map(|image| {
                Some(((&*image.path, image.tag.as_deref()?), (&image.reference, image.digest, Claim::Config)))
            })
            .collect();
        let mut by_strength: Vec<_> = self.0.iter().collect();
        by_strength.sort_by_key(|(_, (_, claim, _))| std::cmp::Reverse(*claim));

        let (mut images, mut findings) = (Vec::new(), Vec::new());
        for (key, (pinned, claim, reasons)) in by_strength {
            let own = (&key.reference, key.digest, *claim);
            let holder = key.tag.as_deref().map_or(own, |tag| *holders.entry((&key.path, tag)).or_insert(own));
            let keeps_tag = holder.1 == key.digest;
            if !keeps_tag {
                findings.extend(contested(key, *claim, holder.0));
            }
            images.push(Image {
                reference: key.reference.clone(),
                digest: key.digest,
                size: pinned.tree.size(),
                reasons: Vec::from_iter(BTreeSet::from_iter(reasons.iter().map(|(_, reason)| reason.clone()))),
                needed_by: reasons.iter().map(|(user, _)| *user).collect(),
                path: key.path.clone(),
                tag: key.tag.clone().filter(|_| keeps_tag),
                absent: pinned.tree.absent.clone(),
                attachments: pinned.tree.attachments.iter().cloned().collect(),
            });
        }
        images
            .sort_by(|a, b| (&a.reference, a.digest, &a.path, &a.tag).cmp(&(&b.reference, b.digest, &b.path, &b.tag)));
        findings.extend(contested_signatures(&images));
        (images, findings)
    }
}

/// A tag that has only moved since an earlier transfer is no contest.
fn contested(loser: &Key, claim: Claim, holder: &Reference) -> Option<Finding> {
    if claim == Claim::Earlier && holder.name() == loser.reference.name() {
        return None;
    }
    let place = format!("{}:{}", loser.path, loser.tag.as_deref()?);
    let message = format!("{holder} and {} are different images that would both land on `{place}`", loser.reference);
    Some(match claim {
        Claim::Config => Finding::error("tag-clash", message).hint("give one of them a `targetRepo` or a `targetTag`"),
        _ => Finding::warning("tag-clash", message)
            .cause("the first gets the tag; the second crosses by its digest, which is how ferry-installer pulls it")
            .hint("if nodes must pull the second by this tag, mirror it under another prefix"),
    })
}

/// One image on two hosts can have different signatures under cosign's one tag.
fn contested_signatures(images: &[Image]) -> Vec<Finding> {
    let (mut holders, mut findings) = (BTreeMap::new(), BTreeSet::new());
    for image in images {
        for (tag, digest) in image.attachments.iter().filter_map(|each| Some((each.tag.as_ref()?, each.digest))) {
            let (first, held) = *holders.entry((&image.path, tag)).or_insert((&image.reference, digest));
            if held != digest {
                let message = format!("{first} and {} have different signatures under one tag", image.reference);
                let cause = format!("the archive has both, but `{}:{tag}` in a registry can hold only one", image.path);
                findings.insert(Finding::warning("tag-clash", message).cause(cause));
            }
        }
    }
    findings.into_iter().collect()
}
