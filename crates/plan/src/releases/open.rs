//! One release: checks its signature, reads its payload, and pins its components.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_archive::lock::{Gap, GapKind, Release};
use ferry_http::Web;
use ferry_oci::{Descriptor, Digest, ImageConfig, Reference, Store};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, error_line};
use ferry_verify::{Payload, PayloadError, ReleaseKeys};
use futures::future::join_all;

use super::choice::Chosen;
use super::{asked_architectures, boot, services};
use crate::Planner;
use crate::config::Releases;
use crate::gather::{Gatherer, Need, Outcome};
use crate::upstream::{Pinned, Unavailable};

/// A release whose signature holds and whose payload could be read.
pub struct Opened {
    pub release: Release,
    pub payload: Pinned,
    pub tag: String,
    /// The layers that hold the list of components. As metadata blobs, they let `verify` judge a delta too.
    pub listing: BTreeSet<Digest>,
    /// Each with its tag at the destination.
    pub components: Vec<(String, Need)>,
    pub warning: Option<Finding>,
}

pub enum Unopened {
    Blocked(Gap),
    Unavailable(Unavailable),
    Failed(Failure),
}

impl From<Unavailable> for Unopened {
    fn from(fault: Unavailable) -> Self {
        Self::Unavailable(fault)
    }
}

impl From<Failure> for Unopened {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Chosen {
    pub fn title(&self) -> String {
        match &self.listed {
            Some((version, architecture)) => format!("release {version} ({architecture})"),
            None => format!("release {}", self.payload),
        }
    }

    fn unreadable(&self, cause: &str) -> Failure {
        let finding = Finding::error(Code::ReleaseInvalid, format!("cannot read {}", self.title())).cause(cause);
        Failure::new(if self.listed.is_some() { Exit::Invalid } else { Exit::Usage }, finding)
    }
}

impl Planner<'_> {
    pub(super) async fn open_release(
        &self,
        section: &Releases,
        chosen: &Chosen,
        keys: &ReleaseKeys,
        gatherer: &Gatherer<'_>,
    ) -> Result<Opened, Unopened> {
        let own = gatherer.need(&chosen.payload.to_string(), &chosen.payload, &BTreeMap::new(), String::new()).await;
        let mut pinned = match own.outcome {
            Outcome::Pinned(pinned) => pinned,
            Outcome::Gap(gap) => return Err(Unopened::Blocked(gap)),
            Outcome::Unavailable(fault) => return Err(fault.into()),
        };
        // A payload is not opened before it is trusted, so it cannot send ferry to the hosts that it names.
        let (signatures, signed_name) = match section.ignore_signature && chosen.listed.is_none() {
            true => (Vec::new(), None),
            false => signatures(&self.upstream.web, chosen, pinned.digest, keys).await?,
        };
        let named = signed_name.as_ref().and_then(Reference::tag).or(chosen.payload.tag());
        let tag = named.map_or_else(|| pinned.digest.hex(), str::to_owned);
        let reference =
            named.and_then(|tag| chosen.payload.with_tag(tag).ok()).unwrap_or_else(|| chosen.payload.clone());
        let reference = reference.with_digest(pinned.digest);
        if let Some(gap) = self.blocked(&reference, &section.target_repos.releases, &tag) {
            return Err(Unopened::Blocked(gap));
        }

        if section.graph {
            // The update service reads the last child of each payload, and drops a release whose child is absent.
            let index = self.upstream.manifest(&chosen.payload, pinned.digest).await?;
            if let Some(last) = index.children().last().filter(|last| pinned.tree.absent.contains(&last.digest)) {
                let last = self.upstream.pin(&chosen.payload.with_digest(last.digest), &[]).await?;
                Arc::make_mut(&mut pinned.tree).merge(&last.tree);
            }
        }
        let (digest, absent) = (pinned.digest, pinned.tree.absent.clone());
        let payload = self.read_payload(chosen, &pinned, move |store| Payload::read(store, &digest, &absent)).await?;
        let (version, architecture) = match &chosen.listed {
            Some((version, architecture)) => (version.to_string(), architecture.clone()),
            None => {
                let version = if payload.version.is_empty() { tag.clone() } else { payload.version.clone() };
                (version, self.architecture(chosen, digest).await?)
            }
        };
        let mut components = payload.components;
        if let Some(image) = payload.images.first().filter(|_| section.kube_virt_container).cloned() {
            let file =
                self.read_payload(chosen, &pinned, move |store| Payload::file(store, &image, boot::FILE)).await?;
            let asked = match chosen.listed {
                None if architecture != "multi" => vec![architecture.clone()],
                None if section.platforms.is_empty() => Vec::new(),
                _ => asked_architectures(section),
            };
            let hint = "leave out `kubeVirtContainer`";
            components.extend(boot::images(&file, &asked).map_err(|cause| chosen.unreadable(&cause).hint(hint))?);
        }
        let title = &format!("release {version} ({architecture})");
        let pin = |(name, image): (String, Reference)| {
            self.component(
                gatherer,
                (&section.target_repos.components, format!("{tag}-{name}")),
                image,
                format!("component {name} of {title}"),
            )
        };
        let components = join_all(components.into_iter().map(pin)).await;

        let differs = !payload.version.is_empty() && payload.version != version;
        let warning = differs.then(|| {
            Finding::warning(
                Code::ReleaseDiffers,
                format!("the payload of {title} says that it is {}", payload.version),
            )
            .hint("a cluster refuses such an update; tell whoever runs the update service")
        });
        let images = components.iter().filter_map(|(_, need)| Some(need.pinned()?.digest)).collect();
        let (channels, reasons) = (chosen.channels.clone(), chosen.reasons.clone());
        let release = Release { version, architecture, reference, digest, signatures, images, channels, reasons };
        Ok(Opened { release, payload: pinned, tag, listing: payload.layers, components, warning })
    }

    async fn component(
        &self,
        gatherer: &Gatherer<'_>,
        (path, tag): (&str, String),
        reference: Reference,
        reason: String,
    ) -> (String, Need) {
        let spelling = reference.to_string();
        let need = match self.blocked(&reference, path, &tag) {
            Some(gap) => {
                Need { spelling, reference, reason, earlier: None, keeps_name: false, outcome: Outcome::Gap(gap) }
            }
            None => gatherer.need(&spelling, &reference, &BTreeMap::new(), reason).await,
        };
        (tag, need)
    }

    /// All components share one repository, so only the place where one lands tells a pattern which it is.
    fn blocked(&self, image: &Reference, path: &str, tag: &str) -> Option<Gap> {
        let names = [image.to_string(), format!("/{path}:{tag}")];
        let mut patterns = self.config.blocked_images.iter().map(|blocked| &blocked.name.value);
        let pattern = patterns.find(|pattern| names.iter().any(|name| pattern.is_match(name)))?;
        Some(Gap {
            kind: GapKind::Blocked,
            name: image.to_string(),
            reason: format!("`blockedImages` has `{pattern}`"),
        })
    }

    /// Fetches the layers that `read` asks for, and no others.
    async fn read_payload<T: Send + 'static>(
        &self,
        chosen: &Chosen,
        pinned: &Pinned,
        read: impl Fn(&dyn Store) -> Result<T, PayloadError> + Send + Sync + 'static,
    ) -> Result<T, Unopened> {
        let (read, mut unfetched) = (Arc::new(read), pinned.tree.blobs.clone());
        loop {
            let (read, store) = (read.clone(), self.upstream.store());
            let error = match blocking(move || read(&*store)).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let Some((layer, size)) = error.lacks().and_then(|layer| unfetched.remove_entry(&layer)) else {
                return Err(chosen.unreadable(&error_line(&error)).into());
            };
            self.upstream.metadata_blob(&chosen.payload, &Descriptor::new("", layer, size)).await?;
        }
    }

    async fn architecture(&self, chosen: &Chosen, payload: Digest) -> Result<String, Unopened> {
        let manifest = self.upstream.manifest(&chosen.payload, payload).await?;
        let Some(config) = manifest.config() else { return Ok("multi".to_owned()) };
        self.upstream.metadata_blob(&chosen.payload, config).await?;
        let config = ImageConfig::read(&*self.upstream.store(), &manifest);
        Ok(config.map_err(|error| chosen.unreadable(&error.to_string()))?.platform.architecture)
    }
}

/// The valid signatures of a payload in base64, and the name that the first gives it.
async fn signatures(
    web: &Web,
    chosen: &Chosen,
    digest: Digest,
    keys: &ReleaseKeys,
) -> Result<(Vec<String>, Option<Reference>), Failure> {
    let (found, folder) = services::signatures(web, chosen.product, digest).await?;
    if found.is_empty() {
        let other_way = if chosen.listed.is_none() { ", or go without by `--ignore-release-signature`" } else { "" };
        let finding = Finding::error(Code::ReleaseUntrusted, format!("{} has no signature", chosen.title()))
            .cause(format!("there is no {folder}/signature-1"))
            .hint(format!("name the store that has it in OCP_SIGNATURE_URL{other_way}"));
        return Err(Failure::new(Exit::Untrusted, finding));
    }
    let (mut valid, mut names, mut wrong) = (Vec::new(), Vec::new(), Vec::new());
    for signature in found {
        match keys.check(&signature, digest) {
            Ok(name) => {
                names.extend(name.parse::<Reference>());
                valid.push(STANDARD.encode(signature));
            }
            Err(why) => wrong.push(why),
        }
    }
    match valid.is_empty() {
        true => Err(Failure::new(Exit::Untrusted, keys.refusal(&chosen.title(), &wrong))),
        false => Ok((valid, names.into_iter().next())),
    }
}
