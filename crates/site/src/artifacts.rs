//! Artifacts of types that a registry refuses. A referrer is then stored in a [`carrier`]; no other can be.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::{Manifest, carrier, media_type};
use ferry_registry::{Repository, Result};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, some_of};
use serde::{Deserialize, Serialize};

use crate::ask_all;
use crate::placement::Placed;

/// The media types of a config and of one layer. Registries allow such pairs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Form {
    pub config: String,
    pub layer: String,
}

pub type Forms = BTreeSet<Form>;

/// Those that no ordinary image has.
fn forms(manifest: &Manifest) -> impl Iterator<Item = Form> {
    let config = manifest.config().filter(|_| manifest.media_type() == media_type::OCI_MANIFEST);
    let layers = manifest.layers().iter().map(|layer| layer.media_type.as_str());
    let layers = layers.chain(manifest.layers().is_empty().then_some(media_type::OCI_LAYER));
    layers.filter_map(move |layer| {
        let config = &config?.media_type;
        let is_ordinary = config == media_type::OCI_CONFIG && layer.starts_with("application/vnd.oci.image.layer.");
        (!is_ordinary).then(|| Form { config: config.clone(), layer: layer.to_owned() })
    })
}

pub fn forms_in(images: &[Placed]) -> Forms {
    images.iter().flat_map(|image| &image.manifests).flat_map(forms).collect()
}

pub async fn refused(repository: &Repository, forms: Forms) -> Result<Forms> {
    let ask = async |form: Form| Ok(repository.refuses_types(&form.config, &form.layer).await?.then_some(form));
    Ok(ask_all(forms.into_iter().map(ask)).await?.into_iter().flatten().collect())
}

fn is_refused(manifest: &Manifest, refused: &Forms) -> bool {
    forms(manifest).any(|form| refused.contains(&form))
}

/// Whatever a tag or an index leads to must keep its digest.
fn can_be_carried(manifest: &Manifest, image: &Placed) -> bool {
    let digest = manifest.digest();
    manifest.subject().is_some()
        && image.tags.iter().all(|(_, tagged)| *tagged != digest)
        && image.manifests.iter().flat_map(Manifest::children).all(|child| child.digest != digest)
}

/// Puts each refused referrer into a carrier.
pub fn carry(images: &mut [Placed], refused: &Forms) -> Result<(), Failure> {
    for image in images.iter_mut().filter(|_| !refused.is_empty()) {
        let stored = |manifest: &Manifest| match is_refused(manifest, refused) && can_be_carried(manifest, image) {
            true => carrier::wrap(manifest),
            false => Ok(manifest.clone()),
        };
        let what = format!("cannot store what is attached to `{}`", image.reference);
        image.manifests = image.manifests.iter().map(stored).collect::<Result<_, _>>().or_fail(Exit::Failed, what)?;
    }
    Ok(())
}

/// An error for what cannot be stored, and a warning for the publishers' referrers that other tools will not find.
/// Unless it `may_carry`, no refused manifest can be stored.
pub fn judge(images: &[Placed], refused: &Forms, may_carry: bool) -> Vec<Finding> {
    let (mut lost, mut carried) = <((BTreeSet<_>, Forms), (BTreeSet<_>, Forms))>::default();
    for image in images.iter().filter(|_| !refused.is_empty()) {
        for manifest in image.manifests.iter().filter(|manifest| is_refused(manifest, refused)) {
            let is_own = image.is_catalog || ferry_trust::openpgp_layers(manifest).next().is_some();
            let (names, kinds) = match may_carry && can_be_carried(manifest, image) {
                false => &mut lost,
                true if is_own => continue,
                true => &mut carried,
            };
            names.insert(&image.reference);
            kinds.extend(forms(manifest).filter(|form| refused.contains(form)));
        }
    }
    let error = (!lost.0.is_empty()).then(|| {
        let message = format!("the registry refuses the media types of {}", count(lost.0.len(), "image"));
        Finding::error(Code::ArtifactRefused, message).cause(some_of(&lost.0, 20)).hint(cure(&lost.1))
    });
    let warning = (!carried.0.is_empty()).then(|| {
        let images = count(carried.0.len(), "image");
        Finding::warning(Code::ArtifactRefused, format!("the registry refuses some of what is attached to {images}"))
            .cause(some_of(&carried.0, 5))
            .cause("ferry stores that inside ordinary images, and still checks the signatures; cosign will not find it")
            .hint(cure(&carried.1))
    });
    error.into_iter().chain(warning).collect()
}

pub fn cure(refused: &Forms) -> String {
    let mut by_config = BTreeMap::<_, Vec<_>>::new();
    refused.iter().for_each(|form| by_config.entry(&form.config).or_default().push(form.layer.as_str()));
    let entries = by_config.iter().map(|(config, layers)| format!("\n  {config}: [{}]", layers.join(", ")));
    let entries = String::from_iter(entries);
    format!(
        "allow these types; in Quay's config.yaml, add them to the defaults of ALLOWED_OCI_ARTIFACT_TYPES:{entries}"
    )
}
