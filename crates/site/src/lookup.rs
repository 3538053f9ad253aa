//! Where the mirror has an image that a manifest names.

use std::collections::HashMap;

use ferry_oci::Reference;
use ferry_report::Failure;

use crate::inventory::Image;
use crate::{Key, OrExplain, Site, ask_all};

/// For each name, the image in the mirror by its digest, if it is there. A name may be the original one, or the one
/// here.
pub async fn pin(site: &Site, names: &[&Reference]) -> Result<Vec<Option<Reference>>, Failure> {
    let mut by_repository = HashMap::<_, Vec<_>>::new();
    for entry @ (key, image) in &site.inventory.images {
        let names = image.sources.iter().map(Reference::bare).chain([key.0.clone()]);
        names.for_each(|name| by_repository.entry(name).or_default().push(entry));
    }
    let look = async |name: &&Reference| {
        let name = (*name).clone().or_latest();
        if site.ledger.destination.holds(&name) && name.digest().is_none() {
            // It may be one that the site has pushed itself.
            let tagged = site.ledger.resolve_tag(&name.bare(), name.tag().unwrap_or_default()).await?;
            return Ok(tagged.map(|digest| name.with_digest(digest)));
        }
        let known = by_repository.get(&name.bare()).map(Vec::as_slice).unwrap_or_default();
        let own = site.ledger.destination.holds(&name).then(|| name.clone());
        for candidate in candidates(site, &name, known).into_iter().chain(own) {
            let Some(digest) = candidate.digest() else { continue };
            if site.ledger.repository_of(&candidate)?.has_manifest(&digest).await? {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    };
    ask_all(names.iter().map(look)).await.or_explain("cannot read the registry")
}

/// What `name` has meant here, the newest first. `prune` may have deleted some.
fn candidates(site: &Site, name: &Reference, known: &[(&Key, &Image)]) -> Vec<Reference> {
    let has_tag = |(here, digest): &Key, image: &Image| {
        let holds = |tag: &String| site.holders(&(here.clone(), tag.clone())).iter().any(|it| it.digest == *digest);
        image.tags.iter().any(|(tag, _)| holds(tag))
    };
    let meant = known.iter().filter_map(|(key, image)| {
        let digest = match name.digest() {
            Some(digest) if image.stands_for.contains(&digest) => key.1,
            Some(digest) => image.manifests.contains(&digest).then_some(digest)?,
            None => image.sources.contains(name).then_some(key.1)?,
        };
        let tagged = name.tag().and_then(|tag| key.0.with_tag(tag).ok());
        // An index has more platforms than its stand-ins.
        Some((
            (name.digest() == Some(digest), has_tag(key, image), image.last),
            tagged.as_ref().unwrap_or(&key.0).with_digest(digest),
        ))
    });
    let mut meant = Vec::from_iter(meant);
    meant.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
    meant.into_iter().map(|(_, here)| here).collect()
}
