//! Where an image of the config comes from: a registry, or an OCI layout on disk.

use std::fmt;
use std::path::PathBuf;

use ferry_oci::{Digest, Reference};
use serde::{Serialize, Serializer};

use super::fields::Fields;

/// The host in the name of an image from a layout. No resolver answers for `.invalid`.
pub const LAYOUT_HOST: &str = "oci.invalid";

/// It prints and serialises as the config spells it.
#[derive(Clone, Debug)]
pub struct ImageSource {
    /// For a layout, a name on [`LAYOUT_HOST`] that is made from its path.
    pub value: Reference,
    pub line: usize,
    pub layout: Option<Layout>,
}

/// `oci://DIR[:TAG][@DIGEST]`. With neither tag nor digest, it means the layout's only image.
#[derive(Clone, Debug)]
pub struct Layout {
    /// As written; [`super::Config::locate`] finds it.
    pub dir: PathBuf,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl ImageSource {
    pub(super) fn read(fields: &Fields, key: &str) -> Option<Self> {
        let read = fields.parsed(key, |text| match text.strip_prefix("oci:") {
            Some(rest) => layout(rest.strip_prefix("//").unwrap_or(rest)).map(|(name, layout)| (name, Some(layout))),
            None => reference(text).map(|name| (name, None)),
        })?;
        let (value, layout) = read.value;
        Some(Self { value, line: read.line, layout })
    }
}

/// A name with neither tag nor digest means `latest`.
pub(super) fn reference(text: &str) -> Result<Reference, String> {
    let reference = text.strip_prefix("docker://").unwrap_or(text).parse::<Reference>();
    reference.map(Reference::or_latest).map_err(|error| error.to_string())
}

fn layout(text: &str) -> Result<(Reference, Layout), String> {
    let (text, digest) = match text.rsplit_once('@').filter(|(_, digest)| digest.starts_with("sha256:")) {
        Some((text, digest)) => (text, Some(digest.parse::<Digest>().map_err(|error| error.to_string())?)),
        None => (text, None),
    };
    let (dir, tag) = match text.rsplit_once(':').filter(|(_, tag)| ferry_oci::is_tag(tag)) {
        Some((dir, tag)) => (dir, Some(tag)),
        None => (text, None),
    };
    let components: Vec<String> =
        dir.split('/').map(ferry_oci::repository_part).filter(|name| !name.is_empty()).collect();
    let name = Reference::new(LAYOUT_HOST, &components.join("/"))
        .and_then(|name| name.with_tag(tag.unwrap_or("latest")))
        .map_err(|_| "name the layout's folder in at most 255 characters, as in `oci:///srv/catalog`".to_owned())?;
    Ok((name, Layout { dir: dir.into(), tag: tag.map(str::to_owned), digest }))
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Layout { dir, tag, digest }) = &self.layout else { return self.value.fmt(f) };
        write!(f, "oci://{}", dir.display())?;
        tag.as_ref().map_or(Ok(()), |tag| write!(f, ":{tag}"))?;
        digest.map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

impl Serialize for ImageSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
