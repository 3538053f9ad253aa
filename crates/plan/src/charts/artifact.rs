//! A chart as `helm push` stores it in a registry, less the time of the push.

use bytes::Bytes;
use ferry_oci::build::{canonical_json, manifest};
use ferry_oci::{Descriptor, Manifest, Reference, media_type};
use ferry_report::{Exit, Failure, OrFail};
use serde_json::json;

use super::versions::tag_of;
use super::{Package, invalid};

/// The host in the name of a chart that came from no registry. It never resolves.
const PACKED_HOST: &str = "helm.invalid";
const CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";
const CONTENT: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
/// What Helm before 3.7 called the content.
const LEGACY_CONTENT: &str = "application/tar+gzip";
const PROVENANCE: &str = "application/vnd.cncf.helm.chart.provenance.v1.prov";

pub struct Artifact {
    pub manifest: Manifest,
    /// In the order of [`Manifest::blobs`].
    pub blobs: Vec<Bytes>,
}

impl Artifact {
    pub fn of(Package { bytes, metadata, provenance }: &Package) -> Result<Self, Failure> {
        let config = canonical_json(json!(metadata));
        let layers = [(CONTENT, Some(bytes)), (PROVENANCE, provenance.as_ref())];
        let layers = layers.into_iter().filter_map(|(kind, content)| Some((kind, content?)));
        let manifest = manifest(json!({
            "schemaVersion": 2,
            "mediaType": media_type::OCI_MANIFEST,
            "config": Descriptor::of(CONFIG, &config),
            "layers": Vec::from_iter(layers.clone().map(|(kind, content)| Descriptor::of(kind, content))),
            "annotations": {
                "org.opencontainers.image.title": metadata.name,
                "org.opencontainers.image.version": metadata.version,
            },
        }));
        let blobs = [config].into_iter().chain(layers.map(|(_, content)| content.clone())).collect();
        Ok(Self { manifest: manifest.or_fail(Exit::Invalid, "it has no valid manifest")?, blobs })
    }

    /// Whether ferry made the chart of this name, so that no registry has it.
    pub fn is_packed(name: &Reference) -> bool {
        name.host() == PACKED_HOST
    }

    /// `helm.invalid/charts/[REPOSITORY/]NAME:VERSION`.
    pub fn name(repository: Option<&str>, name: &str, version: &str) -> Result<Reference, Failure> {
        let parts: Vec<_> =
            ["charts"].into_iter().chain(repository).chain([name]).map(ferry_oci::repository_part).collect();
        let reference = Reference::new(PACKED_HOST, &parts.join("/")).and_then(|it| it.with_tag(&tag_of(version)));
        reference.map_err(|error| invalid(format!("its name and version make no name for a registry: {error}")))
    }
}

/// The layer of a chart's manifest that holds its package.
pub fn package_layer(manifest: &Manifest) -> Result<&Descriptor, Failure> {
    let layer = manifest.layers().iter().find(|layer| [CONTENT, LEGACY_CONTENT].contains(&&*layer.media_type));
    layer.ok_or_else(|| invalid("it is not a Helm chart").hint("list images under `additionalImages`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_paths_and_tags() {
        let name = |repository, name| Artifact::name(repository, name, "v1.2.3+up4").map(|it| it.to_string()).ok();
        assert_eq!(
            name(Some("My Charts/../x"), "Web_UI").unwrap(),
            "helm.invalid/charts/my-charts-x/web_ui:v1.2.3_up4"
        );
        assert_eq!(name(None, "web").unwrap(), "helm.invalid/charts/web:v1.2.3_up4");
        assert_eq!(name(None, ".."), None);
    }
}
