//! The operator of one seed: its releases, their bundles, and its converter.
//!
//! A Greeting has a name, in a field that each API version calls differently. `mood` is not in v1, and `note` is
//! not in every release.

use std::sync::atomic::{AtomicBool, Ordering};

use ferry_testkit::Bundle;
use serde_json::{Value, json};

use super::random::Random;
use crate::site::config_map;

/// Where a careful converter keeps what v1 has no field for.
pub const MOOD: &str = "example.com/mood";

/// A release's CRD. With more than one served version it has a conversion webhook.
#[derive(Clone, Copy)]
pub struct Shape {
    pub served: &'static [&'static str],
    pub storage: &'static str,
    /// A version that is still listed, but not served.
    retired: Option<&'static str>,
}

const fn shape(served: &'static [&'static str], storage: &'static str) -> Shape {
    Shape { served, storage, retired: None }
}

const V1: Shape = shape(&["v1"], "v1");
const V2_PREVIEW: Shape = shape(&["v1", "v2"], "v1");
const V1_V2: Shape = shape(&["v1", "v2"], "v2");
const V1_RETIRED: Shape = Shape { retired: Some("v1"), ..V2 };
const V2: Shape = shape(&["v2"], "v2");
const V1_V2_V3: Shape = shape(&["v1", "v2", "v3"], "v3");
const V2_V3: Shape = shape(&["v2", "v3"], "v3");
const V3: Shape = shape(&["v3"], "v3");

const LINES: [&[Shape]; 6] = [
    &[V1, V1_V2, V2, V2_V3, V3],
    &[V1, V1, V1_V2, V1_RETIRED, V2],
    &[V1, V1_V2, V1_V2_V3, V2_V3, V3],
    &[V1, V2_PREVIEW, V1_V2, V2, V2],
    &[V1, V1_V2, V1_V2, V2_V3, V3],
    &[V1, V2_PREVIEW, V2, V2_V3, V2_V3],
];

pub struct Release {
    pub version: String,
    pub shape: Shape,
    pub has_note: bool,
    /// Its pods never become ready.
    is_broken: bool,
    /// Whether it also updates from the release before the one that it replaces.
    skips: bool,
}

impl Release {
    pub fn converts(&self) -> bool {
        self.shape.served.len() > 1
    }
}

/// A release is known by its place in `releases`.
pub struct Operator {
    /// Also that of its Catalog, Extension, Deployment and ConfigMap.
    pub name: String,
    pub releases: Vec<Release>,
    /// Whether its converter keeps `mood` in an annotation of v1, or drops it.
    pub keeps_mood: bool,
    /// Whether the old pod goes before the new one is ready.
    recreates: bool,
    /// Whether the admin has given the broken releases what they lacked.
    pub is_mended: AtomicBool,
}

impl Operator {
    pub fn new(seed: u64, random: &mut Random) -> Self {
        let (line, mut releases) = (random.pick(&LINES).unwrap(), Vec::new());
        let drops_note = random.percent(30);
        for (index, &shape) in line.iter().enumerate() {
            let has_note = index > 0 && !(drops_note && index == line.len() - 1);
            let release = |patch, is_broken, skips| {
                let version = format!("{}.0.{patch}", index + 1);
                Release { version, shape, has_note, is_broken, skips }
            };
            if index > 0 && random.percent(35) {
                releases.extend([release(0, true, false), release(1, false, random.percent(40))]);
            } else {
                releases.push(release(0, false, index > 1 && random.percent(10)));
            }
        }
        let (keeps_mood, recreates) = (random.percent(40), random.percent(30));
        Self { name: format!("seed-{seed}"), releases, keeps_mood, recreates, is_mended: AtomicBool::new(false) }
    }

    pub fn is_broken(&self, release: usize) -> bool {
        self.releases[release].is_broken && !self.is_mended.load(Ordering::Relaxed)
    }

    pub fn find(&self, version: &Value) -> Option<usize> {
        self.releases.iter().position(|release| *version == release.version)
    }

    pub fn has_edge(&self, from: usize, to: usize) -> bool {
        to == from + 1 || to == from + 2 && self.releases[to].skips
    }

    pub fn group(&self) -> String {
        format!("{}.example.com", self.name)
    }

    pub fn crd_name(&self) -> String {
        format!("greetings.{}", self.group())
    }

    pub fn bundle(&self, index: usize, image: &str) -> Bundle {
        let release = &self.releases[index];
        let mut bundle = Bundle::new(&self.name, &release.version)
            .runs(image)
            .crd(self.crd(release))
            .object(config_map(&self.name))
            .env("RELEASE", &release.version)
            .env("KNOWS", &release.shape.served.join(","))
            .env("KEEPS_MOOD", &self.keeps_mood.to_string());
        if release.skips {
            bundle = bundle.skip_range(&format!(">={} <{}", self.releases[index - 2].version, release.version));
        }
        bundle.edit_csv(|csv| {
            // Roles would take most of the installer's requests, and it makes four for each owned version.
            csv["spec"]["install"]["spec"]["permissions"] = json!([]);
            csv["spec"]["customresourcedefinitions"]["owned"].as_array_mut().unwrap().truncate(1);
            let deployment = &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"];
            deployment["strategy"] = json!({"type": if self.recreates { "Recreate" } else { "RollingUpdate" }});
            deployment["template"]["spec"]["nodeName"] = json!(super::kubelet::NODE);
            deployment["template"]["spec"]["terminationGracePeriodSeconds"] = json!(0);
            if release.converts() {
                csv["spec"]["webhookdefinitions"] = json!([{
                    "type": "ConversionWebhook", "generateName": "convert.example.com", "deploymentName": self.name,
                    "containerPort": 443, "targetPort": super::kubelet::PORT, "webhookPath": "/convert",
                    "sideEffects": "None", "admissionReviewVersions": ["v1"], "conversionCRDs": [self.crd_name()],
                }]);
            }
        })
    }

    fn crd(&self, release: &Release) -> Value {
        let Shape { served, storage, retired } = release.shape;
        let version = |name: &str| {
            let fields = [Some(name_field(name)), (name != "v1").then_some("mood"), release.has_note.then_some("note")];
            let fields = Value::from_iter(fields.into_iter().flatten().map(|it| (it, json!({"type": "string"}))));
            let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
            json!({"name": name, "served": served.contains(&name), "storage": name == storage,
                "schema": {"openAPIV3Schema": schema}})
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": self.crd_name()},
            "spec": {"group": self.group(), "scope": "Namespaced", "names": {"kind": "Greeting", "plural": "greetings"},
                "versions": Value::from_iter(retired.iter().chain(served).map(|name| version(name)))},
        })
    }
}

impl std::fmt::Display for Operator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "converter keeps mood in v1: {}; strategy Recreate: {}", self.keeps_mood, self.recreates)?;
        for Release { version, shape, has_note, is_broken, skips } in &self.releases {
            let traits = [
                (shape.retired.is_some(), ", lists v1"),
                (!has_note, ", no note"),
                (*is_broken, ", broken"),
                (*skips, ", skips one"),
            ];
            let traits = String::from_iter(traits.iter().filter(|it| it.0).map(|it| it.1));
            writeln!(f, "  {version} serves {}, stores {}{traits}", shape.served.join("+"), shape.storage)?;
        }
        Ok(())
    }
}

pub fn name_field(api_version: &str) -> &'static str {
    match api_version {
        "v1" => "name",
        "v2" => "who",
        _ => "person",
    }
}

/// The conversion of one release.
pub struct Converter {
    pub knows: Vec<String>,
    pub keeps_mood: bool,
}

impl Converter {
    pub fn answer(&self, mut review: Value) -> Value {
        let request = review["request"].take();
        let objects = request["objects"].as_array().into_iter().flatten();
        let converted = objects.map(|object| self.convert(object.clone(), &request["desiredAPIVersion"]));
        review["response"] = match converted.collect::<Result<Value, String>>() {
            Ok(objects) => json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects}),
            Err(message) => json!({"uid": request["uid"], "result": {"status": "Failure", "message": message}}),
        };
        review
    }

    fn convert(&self, mut object: Value, api_version: &Value) -> Result<Value, String> {
        let known = |it: &Value| {
            let version = it.as_str().and_then(|it| it.rsplit('/').next());
            self.knows.iter().find(|known| Some(known.as_str()) == version).ok_or(format!("{it} is unknown"))
        };
        let (from, to) = (known(&object["apiVersion"])?, known(api_version)?);
        let take = |map: &mut Value, key: &str| map.as_object_mut().and_then(|map| map.remove(key));
        if let Some(name) = take(&mut object["spec"], name_field(from)) {
            object["spec"][name_field(to)] = name;
        }
        let annotated = object["metadata"].get_mut("annotations").and_then(|annotations| take(annotations, MOOD));
        match take(&mut object["spec"], "mood").or(annotated) {
            Some(mood) if to != "v1" => object["spec"]["mood"] = mood,
            Some(mood) if self.keeps_mood => object["metadata"]["annotations"][MOOD] = mood,
            _ => {}
        }
        object["apiVersion"] = api_version.clone();
        Ok(object)
    }
}
