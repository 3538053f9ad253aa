//! A bundle as a catalog lists it.

use std::collections::BTreeSet;

use ferry_report::{Code, Finding};
use serde_json::{Value, json};

use crate::bundle::{Bundle, Csv, Typed, scalar_text};
use crate::catalog::{self, Dependency};
use crate::images::{self, Role};
use crate::json::{list, text, texts};
use crate::range::{self, CatalogRange};

pub(super) const CHANNELS_ANNOTATION: &str = "operators.operatorframework.io.bundle.channels.v1";
const DEFAULT_CHANNEL_ANNOTATION: &str = "operators.operatorframework.io.bundle.channel.default.v1";

/// An `olm.bundle` blob, with what the bundle says of its place in the package.
#[derive(Clone, Debug)]
pub struct Entry {
    /// From the bundle's annotations, else `stable`.
    pub channels: Vec<String>,
    pub(super) default_channel: Option<String>,
    pub bundle: catalog::Bundle,
    pub(super) blob: Value,
    pub(super) edges: catalog::Entry,
    pub(super) icon: Value,
}

fn invalid(message: impl Into<String>) -> Finding {
    Finding::error(Code::BundleInvalid, message)
}

impl Entry {
    /// The blob is the one that `opm render` makes, and lists the images of `RELATED_IMAGE_*` variables too.
    pub fn of(bundle: &Bundle, image: &str) -> Result<Self, Vec<Finding>> {
        let csv = bundle
            .csv
            .as_ref()
            .ok_or_else(|| vec![invalid("plain manifests have no version, so no catalog can list them")])?;
        if let Err(error) = range::parse_version(csv.version()) {
            return Err(vec![invalid(format!("`spec.version` in `{}` is not valid", csv.file)).caused_by(&error)]);
        }
        let mut faults = Vec::new();
        let mut properties = properties(bundle, csv, &mut faults);
        properties.push(Typed { kind: "olm.csv.metadata".to_owned(), value: display(csv) });
        let blob = json!({
            "schema": "olm.bundle",
            "package": bundle.package,
            "name": csv.name(),
            "image": image,
            "properties": properties,
            "relatedImages": related_images(bundle, csv, image),
        });
        let listed: catalog::Bundle =
            serde_json::from_value(blob.clone()).map_err(|error| vec![invalid(error.to_string())])?;
        for dependency in &listed.requires {
            if let Dependency::Invalid(why) = dependency {
                faults.push(invalid("a dependency cannot be read").cause(why.to_string()));
            }
        }
        let skip_range =
            csv.annotation("olm.skipRange").filter(|range| !range.trim().is_empty()).map(str::parse::<CatalogRange>);
        let skip_range = skip_range.transpose().unwrap_or_else(|error| {
            faults.push(invalid("the annotation `olm.skipRange` is not valid").caused_by(&error));
            None
        });
        if !faults.is_empty() {
            return Err(faults);
        }
        let annotation = |key| bundle.annotations.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
        let channels = annotation(CHANNELS_ANNOTATION).unwrap_or("stable").split(',').map(str::trim);
        Ok(Self {
            channels: channels.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
            default_channel: annotation(DEFAULT_CHANNEL_ANNOTATION).map(str::to_owned),
            bundle: listed,
            blob,
            edges: catalog::Entry {
                name: csv.name().to_owned(),
                replaces: csv.spec()["replaces"].as_str().filter(|name| !name.is_empty()).map(str::to_owned),
                skips: texts(&csv.spec()["skips"]).filter(|name| !name.is_empty()).map(str::to_owned).collect(),
                skip_range,
            },
            icon: csv.spec()["icon"][0].clone(),
        })
    }
}

/// What a bundle provides and requires.
pub(crate) fn properties(bundle: &Bundle, csv: &Csv, faults: &mut Vec<Finding>) -> Vec<Typed> {
    let typed = |kind: &str, value| Typed { kind: kind.to_owned(), value };
    let gvk = |group: &str, version: &Value, kind: &Value| json!({"group": group, "kind": kind, "version": version});
    let of_service = |api: &Value| gvk(text(&api["group"]), &api["version"], &api["kind"]);
    let mut all = Vec::new();
    for spec in bundle.crds().map(|crd| &crd["spec"]) {
        let versions = list(&spec["versions"]).iter().map(|version| &version["name"]).chain(spec.get("version"));
        all.extend(
            versions.map(|version| typed("olm.gvk", gvk(text(&spec["group"]), version, &spec["names"]["kind"]))),
        );
    }
    all.extend(csv.owned_api_services().iter().map(|api| typed("olm.gvk", of_service(api))));
    for crd in csv.required_crds() {
        let group = text(&crd["name"]).split_once('.').map_or("", |(_, group)| group);
        all.push(typed("olm.gvk.required", gvk(group, &crd["version"], &crd["kind"])));
    }
    all.extend(csv.required_api_services().iter().map(|api| typed("olm.gvk.required", of_service(api))));
    for Typed { kind, value } in &bundle.dependencies {
        match kind.as_str() {
            "olm.gvk" => all.push(typed("olm.gvk.required", of_service(value))),
            "olm.package" => {
                let required =
                    json!({"packageName": value["packageName"], "versionRange": scalar_text(&value["version"])});
                all.push(typed("olm.package.required", required));
            }
            "olm.label" => all.push(typed("olm.label.required", value.clone())),
            "olm.constraint" => all.push(typed(kind, value.clone())),
            _ => faults.push(
                invalid(format!("`{kind}` is not a type of dependency"))
                    .hint("use olm.package, olm.gvk or olm.constraint"),
            ),
        }
    }
    let mut package = json!({"packageName": bundle.package, "version": csv.version()});
    if let Some(release) = csv.spec().get("release").map(scalar_text).filter(|release| !release.is_empty()) {
        package["release"] = release.into();
    }
    all.push(typed("olm.package", package));
    all.extend(bundle.properties.iter().filter(|property| property.kind != "olm.package").cloned());
    all.sort_by_cached_key(|property| (property.kind.clone(), property.value.to_string()));
    all.dedup();
    all
}

/// As opm does, this gives annotations and labels as text.
fn display(csv: &Csv) -> Value {
    let mut fields = catalog::csv_metadata(&csv.value);
    fields.retain(|field, value| value.is_object() || !matches!(field.as_str(), "annotations" | "labels"));
    for field in ["annotations", "labels"] {
        let values = fields.get_mut(field).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
        values.for_each(|value| *value = scalar_text(value).into());
    }
    fields.into()
}

fn related_images(bundle: &Bundle, csv: &Csv, image: &str) -> Vec<Value> {
    let declared = images::find(bundle).found.into_iter().filter(|found| found.role != Role::Candidate);
    let spellings: BTreeSet<_> = declared.map(|found| found.spelling).chain([image.to_owned()]).collect();
    let name = |image: &str| {
        list(&csv.spec()["relatedImages"]).iter().find(|r| r["image"] == image).map_or("", |r| text(&r["name"]))
    };
    spellings.iter().map(|image| json!({"name": name(image), "image": image})).collect()
}
