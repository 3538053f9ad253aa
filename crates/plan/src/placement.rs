//! Where each image lands. Sources usually lose their host at the destination, so two of them can want one tag.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_archive::lock::{Image, KeepSourceHost, NeededBy, Place};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Finding};

use crate::continuity::tag_holders;
use crate::lineage::Lineage;
use crate::upstream::Pinned;

/// How much an image depends on having its tag. The strongest claim gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// The tag pointed here at an earlier transfer.
    Earlier,
    /// Named by digest too, so nothing pulls it by this tag.
    Decorative,
    /// A bundle names it by this tag alone.
    Bundle,
    /// Nodes pull it by this tag, for a chart or as an operand.
    Pulled,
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
pub struct Placement {
    pub hosts: KeepSourceHost,
    images: BTreeMap<Key, (Pinned, Claim, BTreeSet<Why>)>,
}

impl Placement {
    /// Adds an image at its own path and tag.
    pub fn add(&mut self, reference: &Reference, pinned: &Pinned, claim: Claim, why: Why) {
        self.add_at(reference, pinned, (&self.hosts.path(reference), reference.tag()), claim, why);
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
        let (held, strongest, reasons) =
            self.images.entry(key).or_insert_with(|| (pinned.clone(), claim, BTreeSet::new()));
        // Entries of the config that ask for different platforms get them all.
        if held.tree.absent != pinned.tree.absent {
            Arc::make_mut(&mut held.tree).merge(&pinned.tree);
        }
        *strongest = claim.max(*strongest);
        reasons.insert(why);
    }

    /// Adds an image of an earlier lock at the place that it had there.
    pub fn carry(&mut self, image: &Image, needed_by: BTreeSet<NeededBy>, pinned: &Pinned) {
        let is_listed = needed_by.contains(&NeededBy::AdditionalImages) || needed_by.contains(&NeededBy::Helm);
        let claim = if is_listed && image.tag.is_some() { Claim::Config } else { Claim::Earlier };
        let wanted = image.reference.tag().filter(|_| image.path == self.hosts.path(&image.reference));
        let place = (&*image.path, image.tag.as_deref().or(wanted));
        // Every user and every phrase, each at least once.
        let phrases = image.reasons.iter().cloned().cycle().chain(std::iter::repeat(String::new()));
        let whys = needed_by.iter().copied().cycle().zip(phrases).take(needed_by.len().max(image.reasons.len()));
        whys.for_each(|why| self.add_at(&image.reference, pinned, place, claim, why));
    }

    pub fn pinned(&self) -> impl Iterator<Item = &Pinned> {
        self.images.values().map(|(pinned, ..)| pinned)
    }

    /// The lock's images, with every contested tag reported. The tags of `catalogs` are taken already.
    pub fn settle<'a>(
        &self,
        catalogs: impl Iterator<Item = &'a Image>,
        lineage: &Lineage,
    ) -> (Vec<Image>, Vec<Finding>) {
        let mut holders: BTreeMap<(&str, &str), (&Reference, Digest, Claim)> = catalogs
            .filter_map(|image| {
                Some(((&*image.path, image.tag.as_deref()?), (&image.reference, image.digest, Claim::Config)))
            })
            .collect();
        let mut by_strength: Vec<_> = self.images.iter().collect();
        by_strength.sort_by_key(|(_, (_, claim, _))| std::cmp::Reverse(*claim));

        let at_site = tag_holders(lineage);
        // A tag that has moved on never goes back, and none changes its source for an image that does not need it.
        let yields = |key: &Key, claim: Claim, whys: &BTreeSet<Why>| {
            let holder = at_site.get(&Place { path: key.path.clone(), tag: key.tag.clone() });
            let is_of_release = whys.iter().any(|(user, _)| matches!(user, NeededBy::Platform | NeededBy::Release(_)));
            match (claim, holder) {
                (_, Some(holder)) if holder.digest == key.digest => false,
                (Claim::Earlier, None) => lineage.own.iter().any(|it| it.print.untagged.contains(&key.digest)),
                (Claim::Earlier, Some(_)) => true,
                (Claim::Decorative, Some(holder)) => !is_of_release && holder.reference.name() != key.reference.name(),
                _ => false,
            }
        };

        let (mut images, mut findings) = (Vec::new(), Vec::new());
        for (key, (pinned, claim, reasons)) in by_strength {
            let own = (&key.reference, key.digest, *claim);
            let tag = key.tag.as_deref().filter(|_| !yields(key, *claim, reasons));
            let holder = tag.map_or(own, |tag| *holders.entry((&key.path, tag)).or_insert(own));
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
                tag: tag.map(str::to_owned).filter(|_| keeps_tag),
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
        Claim::Config => Finding::error(Code::TagClash, message)
            .hint("give one of them a `targetRepo` or a `targetTag`, or set `keepSourceHost`"),
        Claim::Pulled => Finding::error(Code::TagClash, message)
            .cause("nodes pull the second by that tag, and would get the first")
            .hint("name one of them by digest or by another tag, or set `keepSourceHost`"),
        _ => Finding::warning(Code::TagClash, message)
            .cause("the first gets the tag; the second crosses by its digest, which is how ferry-installer pulls it")
            .hint("if nodes must pull the second by this tag, set `keepSourceHost`"),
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
                findings.insert(Finding::warning(Code::TagClash, message).cause(cause));
            }
        }
    }
    findings.into_iter().collect()
}
