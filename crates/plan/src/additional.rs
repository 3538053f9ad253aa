//! The `additionalImages` section. A bundle image among them brings its own images.

use std::collections::{BTreeMap, HashSet};

use ferry_archive::lock::NeededBy;
use ferry_oci::{ImageConfig, media_type};
use ferry_olm::bundle::PACKAGE_ANNOTATION;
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

impl Planner<'_> {
    pub(super) async fn additional_images(&self, draft: &mut Draft) {
        let images = &self.config.additional_images;
        if images.is_empty() {
            return;
        }
        let progress =
            self.upstream.observer.items(format!("pinning {}", count(images.len(), "additional image")), images.len());
        let mut pinned = stream::iter(images).map(|image| self.additional_image(image)).buffered(AT_ONCE);
        while let Some((image, need, bundle)) = pinned.next().await {
            progress.advance(1);
            self.add(image, &need, bundle.as_ref(), draft);
        }
    }

    async fn additional_image<'a>(&self, image: &'a AdditionalImage) -> (&'a AdditionalImage, Need, Option<Gathered>) {
        let (name, reference) = (image.name.value.to_string(), image.name.value.clone());
        let (gatherer, reason) = (self.gatherer.on(&image.platforms), "listed in additionalImages".to_owned());
        let pins = match image.name.layout.as_ref().map(|layout| layouts::resolve(self.config, layout)).transpose() {
            Ok(digest) => BTreeMap::from_iter(digest.map(|digest| (name.clone(), digest))),
            Err(fault) => {
                let outcome = Outcome::Unavailable(fault);
                return (image, Need { spelling: name, reference, reason, earlier: None, outcome }, None);
            }
        };
        let mut need = gatherer.need(&name, &reference, &pins, reason).await;
        match self.is_bundle(&need).await {
            Ok(false) => {}
            Ok(true) => {
                let subject = Subject { name: name.clone(), image: name, related: Vec::new(), pins };
                let mut bundle = gatherer.bundle(&subject, &HashSet::new()).await;
                // Without --skip-missing, the verdict at the end of the plan reports this.
                if let Some(digest) = need.pinned().map(|pinned| pinned.digest).filter(|_| self.skip_missing) {
                    let store = self.upstream.store();
                    let entry = blocking(move || ferry_verify::own_entry(&*store, &digest)).await;
                    bundle.findings.extend(entry.and_then(Result::err));
                }
                return (image, need, Some(bundle));
            }
            Err(fault) => need.outcome = Outcome::Unavailable(fault),
        }
        (image, need, None)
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
        Ok(ImageConfig::read(&*store, &image).is_ok_and(|config| config.labels.contains_key(PACKAGE_ANNOTATION)))
    }

    fn add(&self, image: &AdditionalImage, need: &Need, bundle: Option<&Gathered>, draft: &mut Draft) {
        let (name, place) = (&image.name.value, self.config.place(image.name.line));
        let obstacle = match &need.outcome {
            Outcome::Unavailable(fault) if fault.is_lasting() => Some(fault.cause()),
            _ => bundle.and_then(Gathered::obstacle),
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
                bundle.into_iter().for_each(|bundle| draft.add_listed_bundle(bundle));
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
