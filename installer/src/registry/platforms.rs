//! Which platforms of an image the mirror has, and what it has in the place of a sparse index.

use std::collections::HashMap;

use ferry_oci::{Digest, MAX_INDEX_DEPTH, Manifest, Reference, carrier, stand_in};
use ferry_registry::{ErrorKind, Result};

use super::settings::{Registries, registry_problem};
use crate::api::Problem;
use crate::decide::nodes::Offered;
use crate::sync::each;

/// A manifest as its publisher made it.
pub struct Published {
    pub manifest: Manifest,
    /// The registry has refused it, so no node can pull it.
    pub is_carried: bool,
}

impl Registries {
    /// The manifest that `image` names. A tag that leads to a stand-in means the index.
    pub async fn published(&self, image: &Reference) -> Result<Published> {
        let carried = |manifest| Published { manifest, is_carried: true };
        match (self.client(image).manifest(image).await, image.digest()) {
            (Err(error), Some(digest)) if error.is_not_found() => {
                self.carried(image, &digest).await?.filter(|index| index.digest() == digest).map(carried).ok_or(error)
            }
            (Ok(tagged), None) => {
                let index = self.carried(image, &tagged.digest()).await?.filter(|it| it.digest() != tagged.digest());
                Ok(index.map_or(Published { manifest: tagged, is_carried: false }, carried))
            }
            (read, _) => read.map(|manifest| Published { manifest, is_carried: false }),
        }
    }

    async fn carried(&self, image: &Reference, digest: &Digest) -> Result<Option<Manifest>> {
        let Ok(name) = image.bare().with_tag(&stand_in::carrier_tag(digest)) else { return Ok(None) };
        match self.client(image).manifest(&name).await {
            Err(error) if error.kind() != ErrorKind::Unavailable => Ok(None),
            read => Ok(carrier::open(&read?)),
        }
    }

    pub async fn offered(&self, image: &Reference) -> Result<Offered, Problem> {
        let failed = |error| registry_problem(image, &error);
        let Published { manifest: top, is_carried } = self.published(image).await.map_err(failed)?;
        let (mut present, mut parents) = (HashMap::new(), vec![top.clone()]);
        for _ in 0..MAX_INDEX_DEPTH {
            let below = parents.iter().flat_map(Manifest::children).filter(|it| !present.contains_key(&it.digest));
            let below = Vec::from_iter(below.map(|child| image.bare().with_digest(child.digest)));
            parents.clear();
            for read in each(below.iter().map(|child| self.published(child)).collect()).await {
                match read {
                    Ok(Published { manifest, .. }) => parents.push(manifest),
                    Err(error) if error.is_not_found() => {}
                    // Its policy asks for a signature on each manifest, while clients may only ask for the index's.
                    Err(error) if error.is_withheld() && !is_carried => return Ok(Offered::whole(top.digest())),
                    Err(error) => return Err(failed(error)),
                }
            }
            present.extend(parents.iter().map(|manifest| (manifest.digest(), manifest.clone())));
        }
        let children = stand_in::children(&top, |digest| present.get(digest).cloned());
        // Two streams may have brought a platform each, and then no index has both.
        let for_all = match stand_in::of(&top, &children).filter(|_| is_carried) {
            Some(index) if index.is_index() => {
                match self.client(image).resolve(&image.bare().with_digest(index.digest())).await {
                    Err(error) if error.is_not_found() => None,
                    found => Some(found.map_err(failed)?),
                }
            }
            Some(only) => Some(only.digest()),
            None => (!is_carried).then(|| top.digest()),
        };
        let platforms = children
            .into_iter()
            .filter_map(|child| Some((child.descriptor.platform?, child.manifest.map(|manifest| manifest.digest()))));
        Ok(Offered { digest: top.digest(), for_all, platforms: platforms.collect() })
    }
}
