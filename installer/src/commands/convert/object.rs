//! An object of the input, which loses each field that a converter takes, so that the rest can be named.

use std::collections::BTreeMap;
use std::fmt;

use ferry_olm::render;
use ferry_report::{Code, Finding};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// In the order in which their rules win: operators are pulled by digest.
    DigestMirrorSet,
    ContentSourcePolicy,
    TagMirrorSet,
    CatalogSource,
    ClusterCatalog,
    OperatorGroup,
    Subscription,
    ClusterExtension,
    Csv,
    Other,
}

/// In files, any version of the group is read.
pub const KINDS: [(Kind, &str, &str); 9] = [
    (Kind::DigestMirrorSet, "config.openshift.io/v1", "ImageDigestMirrorSet"),
    (Kind::ContentSourcePolicy, "operator.openshift.io/v1alpha1", "ImageContentSourcePolicy"),
    (Kind::TagMirrorSet, "config.openshift.io/v1", "ImageTagMirrorSet"),
    (Kind::CatalogSource, "operators.coreos.com/v1alpha1", "CatalogSource"),
    (Kind::ClusterCatalog, "olm.operatorframework.io/v1", "ClusterCatalog"),
    (Kind::OperatorGroup, "operators.coreos.com/v1", "OperatorGroup"),
    (Kind::Subscription, "operators.coreos.com/v1alpha1", "Subscription"),
    (Kind::ClusterExtension, "olm.operatorframework.io/v1", "ClusterExtension"),
    (Kind::Csv, "operators.coreos.com/v1alpha1", "ClusterServiceVersion"),
];

/// The label by which selectors name a ClusterCatalog.
pub const NAME_LABEL: &str = "olm.operatorframework.io/metadata.name";
/// What the API server, kubectl, OLM and oc-mirror note on objects. Nobody asked for it, so it is not named.
const SERVER_METADATA: [&str; 7] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "finalizers", "selfLink"];
const BOOKKEEPING: [&str; 9] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "operators.coreos.com/",
    NAME_LABEL,
    "olm.providedAPIs",
    "olm.managed",
    "olm.generated-by",
    "createdAt",
    "createdBy",
    "oc-mirror_version",
];

#[derive(Clone)]
pub struct Object {
    pub kind: Kind,
    pub name: String,
    pub namespace: Option<String>,
    /// `FILE:LINE`; none for the cluster's.
    origin: Option<String>,
    value: Value,
    /// Why it cannot be converted.
    faults: Vec<String>,
    /// Where ferry will behave differently.
    notes: Vec<String>,
}

impl Object {
    pub fn new(value: Value, origin: Option<&str>) -> Self {
        let group = |api_version: &str| api_version.split('/').next().map(str::to_owned);
        let is_it = |api_version, kind| {
            value["kind"] == kind && value["apiVersion"].as_str().and_then(group) == group(api_version)
        };
        let kind = KINDS.iter().find(|(_, version, kind)| is_it(version, *kind)).map_or(Kind::Other, |it| it.0);
        let (name, namespace, faults, notes) = Default::default();
        let mut object = Self { kind, name, namespace, origin: origin.map(str::to_owned), value, faults, notes };
        object.name = object.require("/metadata/name");
        // kubectl ignores the namespace of what has none.
        let namespaced = [Kind::CatalogSource, Kind::OperatorGroup, Kind::Subscription, Kind::Csv, Kind::Other];
        object.namespace = object.text("/metadata/namespace").filter(|_| namespaced.contains(&kind));
        object
    }

    /// Such as `Subscription shop/etcd`.
    pub fn title(&self) -> String {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        format!("{} {namespace}{}", self.value["kind"].as_str().unwrap_or_default(), self.name)
    }

    pub fn peek(&self, pointer: &str) -> &Value {
        self.value.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn take(&mut self, pointer: &str) -> Value {
        self.value.pointer_mut(pointer).map(Value::take).unwrap_or_default()
    }

    pub fn text(&mut self, pointer: &str) -> Option<String> {
        match self.take(pointer) {
            Value::Null => None,
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string()),
            _ => {
                self.fault(format!("`{}` must be text", field(pointer)));
                None
            }
        }
    }

    /// Empty after a fault.
    pub fn require(&mut self, pointer: &str) -> String {
        let faults = self.faults.len();
        let text = self.text(pointer);
        if text.is_none() && faults == self.faults.len() {
            self.fault(format!("it has no `{}`", field(pointer)));
        }
        text.unwrap_or_default()
    }

    /// The pointers to a list's items.
    pub fn items(&mut self, pointer: &str) -> Vec<String> {
        let length = self.peek(pointer).as_array().map(Vec::len);
        if length.is_none() && !self.take(pointer).is_null() {
            self.fault(format!("`{}` must be a list", field(pointer)));
        }
        (0..length.unwrap_or(0)).map(|at| format!("{pointer}/{at}")).collect()
    }

    pub fn texts(&mut self, pointer: &str) -> Vec<String> {
        self.items(pointer).iter().filter_map(|item| self.text(item)).collect()
    }

    pub fn number(&mut self, pointer: &str) -> Option<i32> {
        let number = self.text(pointer)?.parse();
        number.map_err(|_| self.fault(format!("`{}` must be a whole number of 32 bits", field(pointer)))).ok()
    }

    /// Which of `values` a field has. Case does not count.
    pub fn one_of(&mut self, pointer: &str, values: &[&'static str]) -> Option<&'static str> {
        let text = self.text(pointer)?;
        let found = values.iter().copied().find(|value| value.eq_ignore_ascii_case(&text));
        if found.is_none() {
            self.fault(format!("`{}` is `{text}`; ferry converts {}", field(pointer), values.join(" and ")));
        }
        found
    }

    /// Takes a field that says only what ferry does anyway.
    pub fn accept(&mut self, pointer: &str, value: impl Into<Value>) {
        if *self.peek(pointer) == value.into() {
            self.take(pointer);
        }
    }

    /// Takes the keys of a Subscription's `config` that an Extension's has too.
    pub fn config(&mut self, pointer: &str) -> Config {
        let given = self.peek(pointer).as_object().cloned().unwrap_or_default();
        let mut known = serde_json::Map::new();
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let pointer = below(pointer, &key);
            match serde_json::from_value::<Config>(json!({&key: value})) {
                Ok(config) if config == Config::default() => continue,
                Ok(_) => drop(known.insert(key, value)),
                Err(error) => self.fault(format!("`{}` is not valid: {error}", field(&pointer))),
            }
            self.take(&pointer);
        }
        // OLM's API server drops a misspelt field, and the installer refuses it.
        let known = Value::from(known);
        let faults = render::Config::deserialize(&known).map(|config| config.faults()).unwrap_or_default();
        self.notes
            .extend(faults.into_iter().map(|fault| format!("correct the Extension before you apply it: {fault}")));
        serde_json::from_value(known).unwrap_or_default()
    }

    /// The new object's labels and annotations. Those of a live object tie it to the tool that manages it, which would
    /// prune a copy, and those addressed to OLM would do nothing: both stay behind, to be named.
    pub fn metadata(&mut self, name: &str) -> ObjectMeta {
        let is_written = self.peek("/metadata/uid").is_null();
        let mut carry = |pointer: &str| {
            let keys = self.peek(pointer).as_object().into_iter().flat_map(|map| map.keys().cloned());
            let is_for_olm = |key: &str| key.starts_with("olm.") || key.contains("operatorframework.io/");
            let keys: Vec<_> = keys.filter(|key| is_written && !is_bookkeeping(key) && !is_for_olm(key)).collect();
            let entries = keys.into_iter().map(|key| {
                let value = self.take(&below(pointer, &key));
                (key, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            });
            Some(BTreeMap::from_iter(entries)).filter(|entries| !entries.is_empty())
        };
        let (labels, annotations) = (carry("/metadata/labels"), carry("/metadata/annotations"));
        ObjectMeta { name: Some(name.to_owned()), labels, annotations, ..ObjectMeta::default() }
    }

    pub fn fault(&mut self, fault: impl Into<String>) {
        self.faults.push(fault.into());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
    }

    /// Faults what the API server would refuse as the name of a namespace, or with `dots` of an object.
    pub fn check_name(&mut self, name: &str, dots: bool) {
        let is_part = |part: &str| {
            let is_plain = part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            is_plain && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
        };
        let is_valid =
            if dots { name.len() <= 253 && name.split('.').all(is_part) } else { name.len() <= 63 && is_part(name) };
        if !is_valid && !name.is_empty() {
            self.fault(format!("`{name}` is no valid name: use lower-case letters, digits and `-`"));
        }
    }

    /// Why it was left out, what will differ, and each field that nothing took.
    pub fn findings(mut self) -> Vec<Finding> {
        let title = self.to_string();
        let mut unmapped = Vec::new();
        let pointers = ["/apiVersion", "/kind", "/status"].map(str::to_owned);
        for pointer in pointers.into_iter().chain(SERVER_METADATA.map(|key| below("/metadata", key))) {
            self.take(&pointer);
        }
        let is_sound = self.is_sound();
        for pointer in ["/metadata/labels", "/metadata/annotations"] {
            if let Some(Value::Object(entries)) = self.value.pointer_mut(pointer) {
                entries.retain(|key, _| is_sound && !is_bookkeeping(key));
            }
        }
        leftovers(&self.value, "", &mut unmapped);
        if !is_sound {
            // A misspelt field is often the cause of a missing one.
            let unread = (!unmapped.is_empty()).then(|| format!("not mapped: {}", unmapped.join(", ")));
            let causes = self.faults.into_iter().chain(unread).collect();
            return vec![Finding { causes, ..Finding::error(Code::NotConverted, format!("{title} is left out")) }];
        }
        let differs =
            Finding { causes: self.notes, ..Finding::warning(Code::Differs, format!("{title}: check what differs")) };
        let message = format!("{title}: ferry has no counterpart for these fields");
        let unmapped = Finding { causes: unmapped, ..Finding::warning(Code::FieldUnmapped, message) };
        [unmapped, differs].into_iter().filter(|finding| !finding.causes.is_empty()).collect()
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.iter().try_for_each(|origin| write!(f, "{origin}: "))?;
        f.write_str(&self.title())?;
        // Other groups have Subscriptions too.
        let foreign = self.peek("/apiVersion").as_str().filter(|_| self.kind == Kind::Other);
        foreign.iter().try_for_each(|api_version| write!(f, " ({api_version})"))
    }
}

fn is_bookkeeping(key: &str) -> bool {
    BOOKKEEPING.iter().any(|known| key == *known || known.ends_with('/') && key.starts_with(known))
}

/// The names, never the values, of the fields that still say something. A list of plain values counts as one field.
fn leftovers(value: &Value, pointer: &str, names: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, value)| leftovers(value, &below(pointer, key), names)),
        Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_null()) => {
            items.iter().enumerate().for_each(|(at, item)| leftovers(item, &format!("{pointer}/{at}"), names));
        }
        Value::Null => {}
        Value::String(text) if text.is_empty() && !pointer.starts_with("/metadata/labels/") => {}
        _ => names.push(field(pointer)),
    }
}

fn below(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// `/spec/a/0/b` as `spec.a[0].b`.
pub fn field(pointer: &str) -> String {
    let step = |part: &str| match part.parse::<usize>() {
        Ok(at) => format!("[{at}]"),
        Err(_) => format!(".{}", part.replace("~1", "/").replace("~0", "~")),
    };
    String::from_iter(pointer.split('/').skip(1).map(step)).trim_start_matches('.').to_owned()
}
