//! The `additionalImages` section. A bundle image among them brings its own images.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock::NeededBy;
use ferry_oci::{ImageConfig, media_type};
use ferry_olm::bundle::is_labelled;
use ferry_olm::catalog::{Bundle, BundleId};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Finding, count};
use futures::{StreamExt, stream};

use crate::config::AdditionalImage;
use crate::draft::Draft;
use crate::gather::{Gathered, Need, Outcome, Subject};
use crate::placement::Claim;
use crate::upstream::{Fetched, layouts};
use crate::{AT_ONCE, Planner};

/// No bundle is larger, so the config of a larger image need not be read.
const MAX_BUNDLE_BYTES: u64 = 64 << 20;

/// An entry of the config, pinned.
pub struct Additional<'a> {
    image: &'a AdditionalImage,
    need: Need,
    bundle: Option<Gathered>,
    /// What a bundle with a CSV provides and needs.
    pub entry: Option<Arc<Bundle>>,
}

/// As selection takes it.
pub fn listed(mut entry: Bundle, skips_dependencies: bool) -> Arc<Bundle> {
    entry.requires.retain(|_| !skips_dependencies);
    Arc::new(entry)
}

impl<'a> Planner<'a> {
    pub(super) async fn pin_additional_images(&self) -> Vec<Additional<'a>> {
        let images = &self.config.additional_images;
        if images.is_empty() {
            return Vec::new();
        }
        let progress =
            self.upstream.observer.items(format!("pinning {}", count(images.len(), "additional image")), images.len());
        let pinned = stream::iter(images).map(|image| self.additional_image(image)).buffered(AT_ONCE);
        pinned.inspect(|_| progress.advance(1)).collect().await
    }

    async fn additional_image(&self, image: &'a AdditionalImage) -> Additional<'a> {
        let (name, reference) = (image.name.value.to_string(), image.name.value.clone());
        let (gatherer, reason) = (self.gatherer.on(&image.platforms), "listed in additionalImages".to_owned());
        let plain = |need| Additional { image, need, bundle: None, entry: None };
        let pins = match image.name.layout.as_ref().map(|layout| layouts::resolve(self.config, layout)).transpose() {
            Ok(digest) => BTreeMap::from_iter(digest.map(|digest| (name.clone(), digest))),
            Err(fault) => {
                let outcome = Outcome::Unavailable(fault);
                return plain(Need { spelling: name, reference, reason, earlier: None, keeps_name: true, outcome });
            }
        };
        let need = gatherer.need(&name, &reference, &pins, reason).await;
        let digest = match (self.is_bundle(&need).await, need.pinned()) {
            (Ok(true), Some(pinned)) => pinned.digest,
            (Ok(_), _) => return plain(need),
            (Err(fault), _) => return plain(Need { outcome: Outcome::Unavailable(fault), ..need }),
        };
        let operands = image.operands.clone().unwrap_or_default();
        let subject = Subject { name: name.clone(), image: name, related: Vec::new(), pins, operands };
        let mut bundle = gatherer.bundle(&subject, &HashSet::new()).await;
        let store = self.upstream.store();
        let entry = blocking(move || ferry_verify::own_entry(&*store, &digest)).await;
        // Without --skip-missing, the verdict at the end of the plan reports this.
        bundle.findings.extend(entry.clone().and_then(Result::err).filter(|_| self.skip_missing));
        let is_left_out = self.skip_missing && self.obstacle(&need, &bundle).is_some();
        let entry = entry.and_then(Result::ok).filter(|_| !is_left_out).map(|it| listed(it, image.skip_dependencies));
        Additional { image, need, bundle: Some(bundle), entry }
    }

    fn obstacle(&self, own: &Need, bundle: &Gathered) -> Option<String> {
        let facts = bundle.facts.as_ref();
        let package =
            facts.map(|it| if it.package.is_empty() { own.reference.to_string() } else { it.package.clone() });
        let id = package.zip(facts).map(|(package, facts)| BundleId { package, name: facts.name.clone() });
        bundle.obstacle().or_else(|| self.unfit.get(&id?).cloned())
    }

    async fn is_bundle(&self, need: &Need) -> Fetched<bool> {
        let store = self.upstream.store();
        let Some(image) = need.pinned().and_then(|pinned| store.image(&pinned.digest).ok()) else { return Ok(false) };
        let is_small = image.blobs().map(|blob| blob.size).sum::<u64>() <= MAX_BUNDLE_BYTES;
        let is_image = |kind: &str| [media_type::OCI_CONFIG, media_type::DOCKER_CONFIG].contains(&kind);
        let Some(config) = image.config().filter(|config| is_small && is_image(&config.media_type)) else {
            return Ok(false);
        };
        self.upstream.metadata_blob(&need.reference, config).await?;
        Ok(ImageConfig::read(&*store, &image).is_ok_and(|config| is_labelled(&config.labels)))
    }

    pub(super) fn add_additional(&self, Additional { image, need, bundle, .. }: &Additional, draft: &mut Draft) {
        let (name, place) = (&image.name.value, self.config.place(image.name.line));
        let obstacle = match &need.outcome {
            Outcome::Unavailable(fault) if fault.is_lasting() => Some(fault.cause()),
            _ => bundle.as_ref().and_then(|bundle| self.obstacle(need, bundle)),
        };
        if let Some(reason) = obstacle.filter(|_| self.skip_missing) {
            let warning = Finding::warning(Code::ImageLeftOut, format!("{place}: {name} is left out"));
            let reason = draft.skip(&name.to_string(), reason);
            return draft.faults.warn([warning.cause(reason)]);
        }
        match &need.outcome {
            Outcome::Pinned(pinned) => {
                let path = image.target_repo.as_deref().unwrap_or(name.repository());
                let tag = image.target_tag.as_deref().or(name.tag());
                let why = (NeededBy::AdditionalImages, need.reason.clone());
                draft.placement.add_at(name, pinned, (path, tag), Claim::Config, why);
                bundle.iter().for_each(|bundle| draft.add_listed_bundle(bundle));
                if bundle.is_none() && (image.operands.is_some() || image.skip_dependencies) {
                    let message =
                        format!("{place}: `operands` and `skipDependencies` are for a bundle, and {name} is none");
                    draft.faults.add(Exit::Usage, [Finding::error(Code::Config, message).hint("remove the key")]);
                } else if image.skip_dependencies {
                    draft.skip_dependencies(&need.reference);
                }
            }
            Outcome::Gap(gap) => {
                draft.faults.warn([
                    Finding::warning(Code::ImageLeftOut, format!("{place}: {name} is left out")).cause(&gap.reason)
                ]);
                draft.gaps.insert(gap.clone());
            }
            Outcome::Unavailable(fault) if fault.error.is_not_found() => {
                draft.faults.add(Exit::Usage, [fault.misnamed(format!("{place}: cannot mirror {}", image.name))]);
            }
            Outcome::Unavailable(fault) => draft.faults.unavailable(name, fault, format!("{} ({place})", need.reason)),
        }
    }
}
