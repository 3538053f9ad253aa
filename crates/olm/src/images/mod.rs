//! Finds the images that a bundle names, and rewrites them to a mirror. Both go by one walk, so they agree.

pub mod manifests;
mod rewrite;
mod scan;
mod walk;

use std::collections::BTreeMap;
use std::fmt;

use ferry_oci::Reference;
use ferry_report::{Code, Finding, some_of};
use serde::Serialize;
use serde_json::Value;

pub use rewrite::{Mirror, Rewriter, Rewritten, mirrored};
pub(crate) use walk::keep_only_defaults;

use self::walk::Origin;
use crate::bundle::Bundle;

/// Each candidate may cost a request to a registry. Published bundles name up to a few hundred.
const MAX_IMAGES: usize = 10_000;

/// How a bundle names an image, from the most binding way to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// A container, or an image volume, of a workload.
    Container,
    /// The CSV's `relatedImages`.
    RelatedImage,
    /// The value of a `RELATED_IMAGE_*` variable.
    Variable,
    /// Any other string with a host and a tag or digest. It may be no more than an example.
    Candidate,
}

impl Role {
    /// Whether the operator cannot do without the image.
    pub fn is_declared(self) -> bool {
        self != Self::Candidate
    }
}

/// Where a reference stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    pub role: Role,
    /// `Kind/name`.
    pub object: String,
    /// Such as `spec.template.spec.containers[manager].env[RELATED_IMAGE_DB].value`.
    pub field: String,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.field)
    }
}

/// One spelling of an image, with everywhere that it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// As it is written, less a scheme such as `oci://`, which rewriting leaves in place.
    pub spelling: String,
    pub reference: Reference,
    /// The most binding role among its places.
    pub role: Role,
    /// Never empty; the most binding come first.
    pub places: Vec<Place>,
}

impl Found {
    /// Whether only an object's own annotations, such as the CSV's examples, name it. The operator is not given such an
    /// image to run, as it is one in its pods' annotations.
    pub fn is_only_shown(&self) -> bool {
        self.places.iter().all(|place| place.field.starts_with("metadata.annotations."))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Images {
    /// Sorted by spelling.
    pub found: Vec<Found>,
    /// What should be an image and is not: an error for a container, otherwise a warning.
    pub findings: Vec<Finding>,
}

/// The images in a bundle's CSV and other manifests.
pub fn find(bundle: &Bundle) -> Images {
    find_in(bundle.csv.iter().map(|csv| &csv.value).chain(bundle.objects.iter().map(|object| &object.value)))
}

/// The images in any objects, such as rendered ones.
pub fn find_in<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Images {
    find_from(objects, Origin::Bundle)
}

fn find_from<'a>(objects: impl IntoIterator<Item = &'a Value>, origin: Origin) -> Images {
    let mut found = Collector::default();
    let (mut findings, mut parts) = (Vec::new(), Vec::new());
    for object in objects {
        walk::strings(object, origin, &mut |site| {
            let hits = scan::references(site.text, site.role);
            if site.role.is_declared() && !hits.iter().any(|hit| hit.role == site.role) {
                findings.push(not_an_image(site.text, &site.place(site.role)));
            }
            let setting = site.image_setting().filter(|_| !site.role.is_declared());
            if let Some((name, value)) = setting.filter(|&(name, value)| hits.is_empty() && is_name_part(name, value)) {
                parts.push(format!("{name}={}", value.chars().take(200).collect::<String>()));
            }
            // Where a setting is called an image, `name:tag` is one, though it names no host.
            let is_short_name = |spelling: &str| {
                let setting = setting.or_else(|| site.image_field());
                setting
                    .is_some_and(|(name, value)| value == spelling && (value.contains('/') || !is_address(name, value)))
            };
            let counts = |hit: &scan::Hit| {
                hit.role.is_declared() || hit.is_candidate || is_short_name(&site.text[hit.span.clone()])
            };
            for hit in hits.into_iter().filter(counts) {
                found.add(&site.text[hit.span], hit.reference, site.place(hit.role));
            }
        });
    }
    if found.0.len() > MAX_IMAGES {
        findings.push(Finding::error(
            Code::BundleInvalid,
            format!("the bundle names more than the limit of {MAX_IMAGES} images"),
        ));
    }
    if !parts.is_empty() {
        let finding =
            Finding::warning(Code::ImageAssembled, "the operator seems to put image names together as it runs");
        let hint = "those cannot be found or rewritten; list them as its `operands`, and give nodes the mirror rules";
        findings.push(finding.cause(format!("it is given {}", some_of(parts, 4))).hint(hint));
    }
    Images { found: found.sorted(), findings }
}

fn is_name_part(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !value.is_empty()
        && ["registry", "repository", "repo", "prefix", "tag", "version"].iter().any(|end| name.ends_with(end))
}

/// Tells `IMAGE_REGISTRY=mirror:5000` and `--image-server=localhost:80` from `REDIS_IMAGE=redis:7`.
fn is_address(name: &str, value: &str) -> bool {
    let (lower, (host, port)) = (name.to_ascii_lowercase(), value.split_once(':').unwrap_or_default());
    let is_server = ["addr", "address", "endpoint", "host", "port", "server", "service", "url"]
        .iter()
        .any(|end| lower.ends_with(end));
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    is_name_part(name, value)
        || is_number(host)
        || is_number(port) && (is_server || host == "localhost" || host.contains('.'))
}

/// Groups places by spelling.
#[derive(Default)]
struct Collector(BTreeMap<String, Found>);

impl Collector {
    fn add(&mut self, spelling: &str, reference: Reference, place: Place) {
        if self.0.len() > MAX_IMAGES {
            return;
        }
        let new = || Found { spelling: spelling.to_owned(), reference, role: place.role, places: Vec::new() };
        let image = self.0.entry(spelling.to_owned()).or_insert_with(new);
        image.role = image.role.min(place.role);
        if image.places.last() != Some(&place) {
            image.places.push(place);
        }
    }

    fn sorted(mut self) -> Vec<Found> {
        self.0.values_mut().for_each(|image| image.places.sort_by_key(|place| place.role));
        self.0.into_values().collect()
    }
}

fn not_an_image(text: &str, place: &Place) -> Finding {
    let shown: String = text.chars().take(200).collect();
    let finding = match text.trim().parse::<Reference>() {
        Err(error) if !text.is_empty() => Finding::error(Code::ImageInvalid, format!("`{shown}` is not an image name"))
            .cause(format!("in {place}"))
            .caused_by(&error),
        _ => Finding::error(Code::ImageInvalid, "an image name is empty").cause(format!("in {place}")),
    };
    if place.role == Role::Container { finding } else { finding.into_warning() }
}
