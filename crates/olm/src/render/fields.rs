//! Makes objects of built-in kinds acceptable to server-side apply.
//!
//! OLM reads manifests into Go types, which silently drops unknown fields, and it creates objects in a way that lets
//! repeated list keys pass. Published bundles rely on both, and server-side apply refuses both.

use std::collections::{HashMap, HashSet};
use std::str::Split;
use std::sync::LazyLock;

use ferry_report::{Code, Finding};
use serde_json::Value;

use crate::bundle::scalar_text;
use crate::facts::Release;
use crate::json::{self, text};

enum Shape {
    Any,
    String,
    Integer,
    Boolean,
    /// Items, and the fields that tell them apart; `.` is the whole item.
    List(Box<Shape>, Vec<&'static str>),
    Map(Box<Shape>),
    Struct {
        name: &'static str,
        or_other: bool,
    },
}

impl Shape {
    fn parse(text: &'static str) -> Self {
        let inside = |open, close| text.strip_prefix(open).and_then(|rest: &'static str| rest.strip_suffix(close));
        if let Some(list) = inside('[', ']') {
            let mut parts = list.split('|');
            return Self::List(Box::new(Self::parse(parts.next().unwrap_or_default())), parts.collect());
        }
        match (inside('{', '}'), text) {
            (Some(values), _) => Self::Map(Box::new(Self::parse(values))),
            (_, "any") => Self::Any,
            (_, "string") => Self::String,
            (_, "integer") => Self::Integer,
            (_, "boolean") => Self::Boolean,
            _ => Self::Struct { name: text.trim_end_matches('?'), or_other: text.ends_with('?') },
        }
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Any | Self::String => "a string",
            Self::Integer => "a whole number",
            Self::Boolean => "true or false",
            Self::List(..) => "a list",
            Self::Map(_) | Self::Struct { .. } => "a mapping",
        }
    }
}

struct Field {
    shape: Shape,
    /// Kubernetes 1.N is the first that has it. 0 for one that all have.
    since: u64,
}

fn table(text: &'static str) -> impl Iterator<Item = (&'static str, Split<'static, char>)> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(' ').or(Some((line, "")))).map(|(first, rest)| (first, rest.split(' ')))
}

static TYPES: LazyLock<HashMap<&str, HashMap<&str, Field>>> = LazyLock::new(|| {
    let newer = table(include_str!("newer_fields.txt"));
    let newer =
        newer.flat_map(|(minor, fields)| fields.filter_map(|it| Some((it.rsplit_once('.')?, minor.parse().ok()?))));
    let newer: HashMap<_, u64> = newer.collect();
    let of_type = |(name, fields): (&'static str, Split<'static, char>)| {
        let field = |(key, shape)| {
            (key, Field { shape: Shape::parse(shape), since: newer.get(&(name, key)).copied().unwrap_or(0) })
        };
        (name, fields.filter_map(|field| field.split_once(':')).map(field).collect())
    };
    table(include_str!("fields.txt")).map(of_type).collect()
});

/// What the table says of a place in an object.
#[derive(Clone, Copy)]
pub(super) struct Type {
    name: &'static str,
    shape: Option<&'static Shape>,
}

impl Type {
    pub fn of(object: &Value) -> Self {
        let known = TYPES.get_key_value(format!("{}/{}", text(&object["apiVersion"]), json::kind(object)).as_str());
        Self { name: known.map_or("", |(name, _)| name), shape: None }
    }

    fn with(shape: Option<&'static Shape>) -> Self {
        Self { name: if let Some(Shape::Struct { name, .. }) = shape { name } else { "" }, shape }
    }

    pub fn field(self, key: &str) -> Self {
        Self::with(match self.shape {
            Some(Shape::Map(values)) => Some(values),
            _ => TYPES.get(self.name).and_then(|fields| Some(&fields.get(key)?.shape)),
        })
    }

    /// Whether it is a struct of Kubernetes' that has no such field.
    pub fn lacks(self, key: &str) -> bool {
        TYPES.get(self.name).is_some_and(|fields| !fields.contains_key(key))
    }

    /// The type of a list's items, and the fields that tell them apart.
    pub fn items(self) -> (Self, &'static [&'static str]) {
        match self.shape {
            Some(Shape::List(items, keys)) => (Self::with(Some(items)), keys),
            _ => (Self::with(None), &[]),
        }
    }
}

/// A field of an object that old versions of Kubernetes lack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewerField {
    /// Kubernetes 1.N is the first that has it.
    pub since: u64,
    /// Names the object and the field.
    pub description: String,
}

/// Lists the fields that some Kubernetes lacks, and drops those that `kube` does.
pub fn fit(object: &mut Value, kube: Option<Release>) -> Vec<NewerField> {
    let (label, mut pass) = (json::label(object), Pass { kube, ..Pass::default() });
    pass.object(object);
    let newer = |note: Note| match note.kind {
        Kind::Newer(since) => Some(NewerField { since, description: format!("{label}: {}", note.line()) }),
        _ => None,
    };
    pass.notes.into_iter().filter_map(newer).collect()
}

/// Drops nulls, unknown fields and repeated list keys, and quotes what should be a string.
/// Of other kinds than the table's, only the metadata is looked at.
pub(crate) fn conform(object: &mut Value, findings: &mut Vec<Finding>) {
    let label = json::label(object);
    let mut pass = Pass::default();
    pass.object(object);
    let (mut wrong, mut dropped) = (Vec::new(), Vec::new());
    for note in pass.notes {
        match note.kind {
            Kind::Wrong => wrong.push(note.line()),
            Kind::Dropped => dropped.push(note.line()),
            Kind::Newer(_) => {}
        }
    }
    let wrong = (Finding::error(Code::ObjectInvalid, format!("{label} is not valid")), wrong);
    let dropped = (Finding::warning(Code::FieldDropped, format!("{label} has fields that are left out")), dropped);
    for (finding, causes) in [wrong, dropped].into_iter().filter(|(_, causes)| !causes.is_empty()) {
        findings.push(finding.some_causes(causes, MAX_CAUSES));
    }
}

/// What [`conform`] would refuse or drop in `value`, which stands at `path`. `shape` is spelled as in the table.
pub(super) fn misfits(path: &str, mut value: Value, shape: &'static str) -> Vec<String> {
    let mut pass = Pass::default();
    pass.field(path, &mut value, &Shape::parse(shape));
    pass.notes.into_iter().filter(|note| !matches!(note.kind, Kind::Newer(_))).map(Note::line).collect()
}

const MAX_CAUSES: usize = 8;

struct Note {
    /// Innermost step first. It is built on the way back up, so a clean object costs no path.
    path: Vec<String>,
    what: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Wrong,
    Dropped,
    Newer(u64),
}

impl Note {
    fn line(mut self) -> String {
        self.path.reverse();
        format!("`{}` {}", self.path.concat().trim_start_matches('.'), self.what)
    }
}

#[derive(Default)]
struct Pass {
    notes: Vec<Note>,
    /// What it lacks is dropped.
    kube: Option<Release>,
}

impl Pass {
    fn object(&mut self, object: &mut Value) {
        match Type::of(object).name {
            "" => self.field("metadata", json::slot(object, &["metadata"]), &Shape::parse("meta.ObjectMeta")),
            name => self.value(object, &Shape::Struct { name, or_other: false }),
        }
    }

    fn note(&mut self, step: Option<String>, what: String, kind: Kind) {
        self.notes.push(Note { path: step.into_iter().collect(), what, kind });
    }

    fn below(&mut self, step: impl Fn() -> String, value: &mut Value, shape: &Shape) {
        let before = self.notes.len();
        self.value(value, shape);
        for note in &mut self.notes[before..] {
            note.path.push(step());
        }
    }

    fn field(&mut self, key: &str, value: &mut Value, shape: &Shape) {
        self.below(|| format!(".{key}"), value, shape);
    }

    fn value(&mut self, value: &mut Value, shape: &Shape) {
        match (shape, &mut *value) {
            (Shape::Any, _) | (Shape::String, Value::String(_)) | (Shape::Boolean, Value::Bool(_)) => {}
            (Shape::Integer, Value::Number(number)) if number.is_i64() => {}
            (Shape::String, Value::Number(_) | Value::Bool(_) | Value::Null) => *value = scalar_text(value).into(),
            (Shape::Struct { .. }, Value::Null) => *value = Value::Object(serde_json::Map::new()),
            (Shape::Map(shape), Value::Object(map)) => {
                map.iter_mut().for_each(|(key, value)| self.field(key, value, shape))
            }
            (Shape::List(shape, keys), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.below(|| format!("[{index}]"), item, shape);
                }
                self.drop_repeats(items, keys);
            }
            (Shape::Struct { name, .. }, Value::Object(map)) => {
                let Some(fields) = TYPES.get(name) else { return };
                map.retain(|key, value| match fields.get(key.as_str()) {
                    _ if value.is_null() => false,
                    Some(Field { shape, since }) => {
                        if *since > 0 {
                            self.note(Some(format!(".{key}")), format!("came with 1.{since}"), Kind::Newer(*since));
                        }
                        self.field(key, value, shape);
                        self.kube.is_none_or(|kube| !kube.is_before_minor(*since))
                    }
                    None => {
                        let near = ferry_report::nearest(key, fields.keys().copied());
                        let hint = near.map(|near| format!(" (is it `{near}`?)")).unwrap_or_default();
                        self.note(
                            Some(format!(".{key}")),
                            format!("is not a field that Kubernetes knows{hint}"),
                            Kind::Dropped,
                        );
                        false
                    }
                });
            }
            (Shape::Struct { or_other: true, .. }, _) => {}
            _ => self.note(None, format!("must be {}", shape.noun()), Kind::Wrong),
        }
    }

    /// The last of two variables with one name is the one that a container sees, so the last is kept.
    fn drop_repeats(&mut self, items: &mut Vec<Value>, keys: &[&str]) {
        if keys.is_empty() || items.len() < 2 {
            return;
        }
        let part = |item: &Value, key: &str| match key {
            "." => scalar_text(item),
            "protocol" if text(&item[key]).is_empty() => "TCP".to_owned(),
            _ => scalar_text(&item[key]),
        };
        let mut seen = HashSet::new();
        items.reverse();
        items.retain(|item| {
            let identity = keys.iter().map(|key| part(item, key)).collect::<Vec<_>>().join("/");
            let is_new = seen.insert(identity.clone());
            if !is_new {
                self.note(None, format!("has `{identity}` twice, and the last one counts"), Kind::Dropped);
            }
            is_new
        });
        items.reverse();
    }
}
