//! CatalogSources and ClusterCatalogs become Catalogs.

use std::collections::BTreeMap;

use ferry_oci::Reference;
use jiff::SignedDuration;

use super::object::{Kind, NAME_LABEL, Object};
use crate::api::{Access, CatalogSpec, Mirror};
use crate::decide::mirrors;

/// Where OLM v0 keeps the catalogs that all namespaces see: on OpenShift, and upstream.
const GLOBAL_NAMESPACES: [&str; 2] = ["openshift-marketplace", "olm"];

/// A catalog of the input, as Subscriptions and selectors find it.
pub struct Known {
    pub kind: Kind,
    pub name: String,
    pub namespace: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The Catalog that stands for it, unless it was left out.
    pub converted: Option<String>,
}

impl Known {
    pub fn of(object: &Object) -> Self {
        let labels = object.peek("/metadata/labels").as_object().into_iter().flatten();
        let labels =
            labels.map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        let labels = labels.chain([(NAME_LABEL.to_owned(), object.name.clone())]).collect();
        Self {
            kind: object.kind,
            name: object.name.clone(),
            namespace: object.namespace.clone(),
            labels,
            converted: None,
        }
    }
}

pub fn from_catalog_source(source: &mut Object, mirrors: &[Mirror]) -> CatalogSpec {
    source.one_of("/spec/sourceType", &["grpc"]);
    if source.peek("/spec/image").is_null() {
        source.fault("only a catalog image converts; `ferry catalog build` makes one");
    }
    let interval = source.text("/spec/updateStrategy/registryPoll/interval").and_then(|text| {
        let interval = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
        if interval.is_none() {
            source.note(format!("`spec.updateStrategy.registryPoll.interval` is not mapped: `{text}` is no duration"));
        }
        interval
    });
    let mut spec = spec(source, "/spec/image", interval, mirrors);
    if let Some((first, others)) = source.texts("/spec/secrets").split_first() {
        source.check_name(first, true);
        source.note(format!("`spec.secrets`: copy the Secret `{first}` into the installer's namespace"));
        if !others.is_empty() {
            source.note(format!("a Catalog has one pull secret: add the logins of {} to it", others.join(", ")));
        }
        spec.access.pull_secret = Some(first.clone());
    }
    if let Some(namespace) = source.namespace.clone().filter(|namespace| !GLOBAL_NAMESPACES.contains(&&**namespace)) {
        source.note(format!("OLM offers it only in `{namespace}`, and a Catalog serves the whole cluster"));
    }
    spec
}

pub fn from_cluster_catalog(catalog: &mut Object, mirrors: &[Mirror]) -> CatalogSpec {
    catalog.one_of("/spec/source/type", &["Image"]);
    if catalog.one_of("/spec/availabilityMode", &["Available", "Unavailable"]) == Some("Unavailable") {
        catalog.fault("`spec.availabilityMode` is Unavailable, and a Catalog cannot be switched off");
    }
    let minutes = catalog.number("/spec/source/image/pollIntervalMinutes").filter(|minutes| *minutes > 0);
    spec(catalog, "/spec/source/image/ref", minutes.map(|it| SignedDuration::from_mins(it.into())), mirrors)
}

fn spec(object: &mut Object, pointer: &str, interval: Option<SignedDuration>, mirrors: &[Mirror]) -> CatalogSpec {
    let mut image = object.require(pointer);
    match image.parse::<Reference>() {
        Ok(reference) => {
            if reference.digest().is_none() && interval.is_none() {
                object.note("OLM does not poll its tag, and ferry does; name the image by digest to keep it still");
            }
            // Nodes apply the rules to the catalog's own image too. The installer takes that name as it stands.
            match mirrors::locate(mirrors, &reference) {
                Some(mirrored) if mirrored != reference => {
                    object.note(format!("the mirror rules put its image at {mirrored}, which the Catalog names"));
                    image = mirrored.to_string();
                }
                Some(_) => {}
                None => object.note("no mirror rule covers its image, and ferry installs only images that one covers"),
            }
        }
        Err(error) if !image.is_empty() => object.fault(format!("`{image}` is no image name: {error}")),
        Err(_) => {}
    }
    CatalogSpec {
        replaces: Vec::new(),
        image,
        poll_interval: interval.map(duration_text),
        priority: object.number("/spec/priority").unwrap_or(0),
        access: Access { mirrors: mirrors.to_vec(), ..Access::default() },
    }
}

/// Go allows fractions and units below a second, which ferry's API does not.
fn duration_text(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(1);
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    parts.iter().filter(|(number, _)| *number > 0).map(|(number, unit)| format!("{number}{unit}")).collect()
}
