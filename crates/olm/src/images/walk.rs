//! Visits the strings of an object in which an image may stand, and says what role each has.

use std::fmt::Write;

use ferry_oci::Reference;
use serde_json::Value;

use super::{Place, Role};
use crate::bundle::CRD;
use crate::json::{self, entries, list};

const VARIABLE_PREFIX: &str = "RELATED_IMAGE_";
const WORKLOADS: [&str; 10] = [
    "ClusterServiceVersion",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "DeploymentConfig",
    "Job",
    "Pod",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];
/// Istio's stand-in for the image that its webhook fills in.
pub const INJECTED: &str = "auto";
/// Stale copies and prose.
const SKIPPED_KEYS: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", "description"];
/// A longer name might break these rules of a schema, and with them the CRD.
const CONSTRAINTS: [&str; 4] = ["enum", "pattern", "maxLength", "x-kubernetes-validations"];

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    /// An index, and the item's `name` if it has one.
    Item(usize, Option<&'a str>),
}

pub(super) struct Site<'a> {
    pub text: &'a str,
    pub role: Role,
    /// False where a changed value could make the object invalid.
    pub rewritable: bool,
    object: &'a Value,
    path: &'a [Step<'a>],
}

impl Site<'_> {
    pub fn place(&self, role: Role) -> Place {
        let mut field = String::new();
        for step in self.path {
            let _ = match step {
                Step::Key(key) => write!(field, "{}{key}", if field.is_empty() { "" } else { "." }),
                Step::Item(_, Some(name)) => write!(field, "[{name}]"),
                Step::Item(index, None) => write!(field, "[{index}]"),
            };
        }
        Place { role, object: json::label(self.object), field }
    }

    /// The name and value of the variable or `--flag=value` that this is, if its name speaks of an image.
    pub fn image_setting(&self) -> Option<(&str, &str)> {
        let setting = match self.path {
            [.., Step::Key("env"), Step::Item(_, Some(name)), Step::Key("value")] => (*name, self.text),
            [.., Step::Key("args" | "command"), Step::Item(..)] => self.text.split_once('=')?,
            _ => return None,
        };
        Some(setting).filter(|(name, _)| speaks_of_image(name))
    }

    /// The same for a ConfigMap's key, an annotation, a field or a field's default.
    pub fn image_field(&self) -> Option<(&str, &str)> {
        let ([.., Step::Key(name), Step::Key("default")] | [.., Step::Key(name)]) = self.path else { return None };
        speaks_of_image(name).then_some((name, self.text))
    }

    /// The site as a JSON pointer.
    pub fn pointer(&self) -> String {
        let step = |step: &Step| match step {
            Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
            Step::Item(index, _) => format!("/{index}"),
        };
        self.path.iter().map(step).collect()
    }
}

fn speaks_of_image(name: &str) -> bool {
    !name.contains(' ') && name.to_ascii_lowercase().contains("image")
}

/// Where objects come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Bundle,
    /// Plain manifests or a chart. There an object of any kind may have containers, as oc-mirror takes it.
    Manifests,
}

pub(super) fn strings(object: &Value, origin: Origin, visit: &mut dyn FnMut(Site<'_>)) {
    let is_workload = WORKLOADS.contains(&json::kind(object));
    let triggered = if origin == Origin::Manifests { triggered(object) } else { Vec::new() };
    let mut walk = Walk { object, origin, is_workload, triggered, path: Vec::new(), rewritable: true, visit };
    match json::kind(object) {
        // The rest of a CSV is text for a catalog page.
        "ClusterServiceVersion" => {
            for path in [["spec", "install"], ["spec", "relatedImages"], ["metadata", "annotations"]] {
                walk.path = path.map(Step::Key).to_vec();
                walk.value(&object[path[0]][path[1]]);
            }
        }
        CRD => walk.under(Step::Key("spec"), |walk| walk.schemas(&object["spec"], false)),
        _ => {
            for (key, value) in entries(object).filter(|(key, _)| *key != "status") {
                walk.under(Step::Key(key), |walk| walk.value(value));
            }
        }
    }
}

/// The containers that the ImageChange triggers of a DeploymentConfig name, also in a Template.
fn triggered(object: &Value) -> Vec<&str> {
    let triggers = list(&object["objects"]).iter().chain([object]).flat_map(|it| list(&it["spec"]["triggers"]));
    triggers.flat_map(|it| list(&it["imageChangeParams"]["containerNames"])).filter_map(Value::as_str).collect()
}

struct Walk<'a, 'v> {
    object: &'a Value,
    origin: Origin,
    is_workload: bool,
    triggered: Vec<&'a str>,
    path: Vec<Step<'a>>,
    rewritable: bool,
    visit: &'v mut dyn FnMut(Site<'_>),
}

impl<'a> Walk<'a, '_> {
    fn under(&mut self, step: Step<'a>, walk: impl FnOnce(&mut Self)) {
        self.path.push(step);
        walk(self);
        self.path.pop();
    }

    fn items(&mut self, value: &'a Value, walk: impl Fn(&mut Self, &'a Value)) {
        for (index, item) in list(value).iter().enumerate() {
            let name = item["name"].as_str().filter(|name| !name.is_empty());
            self.under(Step::Item(index, name), |this| walk(this, item));
        }
    }

    fn value(&mut self, value: &'a Value) {
        match value {
            Value::String(text) => {
                let (object, rewritable) = (self.object, self.rewritable);
                let role = self.role(text);
                (self.visit)(Site { text, role, rewritable, object, path: &self.path });
            }
            Value::Array(_) => self.items(value, Self::value),
            Value::Object(map) => {
                let is_annotations = matches!(self.path.last(), Some(Step::Key("annotations")));
                for (key, value) in
                    map.iter().filter(|(key, _)| !(is_annotations && SKIPPED_KEYS.contains(&key.as_str())))
                {
                    self.under(Step::Key(key), |walk| walk.value(value));
                }
            }
            _ => {}
        }
    }

    fn role(&self, text: &str) -> Role {
        use Step::{Item, Key};
        let is_plain = self.origin == Origin::Manifests;
        match self.path[..] {
            _ if is_plain && text == INJECTED => Role::Candidate,
            // OpenShift fills these in from an ImageStream.
            _ if is_plain && text == " " => Role::Candidate,
            [.., Item(_, Some(name)), Key("image")] if self.triggered.contains(&name) => Role::Candidate,
            [
                ..,
                Key("containers" | "initContainers" | "ephemeralContainers" | "steps" | "sidecars"),
                Item(..),
                Key("image"),
            ]
            | [.., Key("container" | "script"), Key("image")]
                if is_plain && !self.is_pattern() && text.trim().parse::<Reference>().is_ok() =>
            {
                Role::Container
            }
            [.., Key("spec"), Key("containers" | "initContainers"), Item(..), Key("image")]
            | [.., Key("spec"), Key("volumes"), Item(..), Key("image"), Key("reference")]
                if self.is_workload =>
            {
                Role::Container
            }
            [Key("spec"), Key("relatedImages"), Item(..), Key("image")] if self.is_workload => Role::RelatedImage,
            [.., Key("env"), Item(_, Some(name)), Key("value")]
                if self.is_workload && name.starts_with(VARIABLE_PREFIX) =>
            {
                Role::Variable
            }
            _ => Role::Candidate,
        }
    }

    /// Whether this only describes containers, as a schema or an admission policy does.
    fn is_pattern(&self) -> bool {
        json::kind(self.object) == CRD
            || self.path.iter().any(|step| matches!(step, Step::Key("validate" | "pattern" | "anyPattern")))
    }

    /// In a CRD only defaults get pulled. In a `properties` map, `default` is a field's name and no keyword.
    fn schemas(&mut self, value: &'a Value, is_properties: bool) {
        self.items(value, |walk, item| walk.schemas(item, false));
        for (key, child) in entries(value) {
            if key == "default" && !is_properties {
                self.rewritable = !is_constrained(value);
                self.under(Step::Key(key), |walk| walk.value(child));
            } else if child.is_object() || child.is_array() {
                self.under(Step::Key(key), |walk| walk.schemas(child, key == "properties" && !is_properties));
            }
        }
    }
}

fn is_constrained(schema: &Value) -> bool {
    CONSTRAINTS.iter().any(|keyword| !schema[keyword].is_null())
        || entries(&schema["properties"]).any(|(_, field)| is_constrained(field))
        || (schema["items"].is_object() && is_constrained(&schema["items"]))
}

/// Cuts a `v1` CRD's schemas down to the paths that lead to defaults, which is all that [`strings`] reads of them.
pub(crate) fn keep_only_defaults(crd: &mut Value) {
    fn prune(schema: &mut Value, is_properties: bool) -> bool {
        let Value::Object(map) = schema else { return false };
        // Nearly everything goes, and removing entries one by one would rebalance the map each time.
        for (key, mut child) in std::mem::take(map) {
            let stays = match key.as_str() {
                "default" if !is_properties => child.is_string() || child.is_object() || child.is_array(),
                key => prune(&mut child, key == "properties" && !is_properties),
            };
            if stays {
                map.insert(key, child);
            }
        }
        !map.is_empty()
    }
    for version in json::items_mut(crd, "/spec/versions") {
        version.pointer_mut("/schema/openAPIV3Schema").map(|schema| prune(schema, false));
    }
}
