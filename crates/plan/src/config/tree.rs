//! YAML or JSON as a tree that remembers lines. Scalars stay text, so an unquoted `4.10` is not read as 4.1.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// Counted after aliases are expanded. A config of 100,000 images has about 300,000.
const MAX_NODES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    /// Unquoted, so a number or a boolean where any type can stand.
    Plain(String),
    List(Vec<Node>),
    /// Keys and values in the order written, repeats included.
    Map(Vec<(Node, Node)>),
}

#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

/// The documents that are not empty.
pub fn parse(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| SyntaxError { line: error.marker().line(), message: error.info() })?;
        let line = span.start.line();
        builder.take(event, line).map_err(|message| SyntaxError { line, message: message.to_owned() })?;
    }
    builder.documents.retain(|document| !matches!(document.value, Value::Null));
    Ok(builder.documents)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
    text_bytes: usize,
}

struct Collection {
    line: usize,
    anchor: usize,
    items: Vec<Node>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), &'static str> {
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open.push(Collection { line, anchor: anchor_id, items: Vec::new() });
                return self.spend(0, 0);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Collection { line, anchor, items } = self.open.pop().ok_or("a list ends that never began")?;
                let is_list = matches!(event, Event::SequenceEnd { .. });
                (Node { line, value: if is_list { Value::List(items) } else { pairs(items) } }, anchor)
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                self.spend(value.len(), 0)?;
                let value = match &*value {
                    _ if !matches!(style, ScalarStyle::Plain { .. }) => Value::Text(value.into_owned()),
                    "" | "~" | "null" | "Null" | "NULL" => Value::Null,
                    _ => Value::Plain(value.into_owned()),
                };
                (Node { line, value }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).ok_or("an alias stands inside its own anchor")?.clone();
                self.spend_on_copy(&node, 0)?;
                (node, 0)
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.spend_on_copy(&node, 0)?;
            self.anchors.insert(anchor, node.clone());
        }
        self.open.last_mut().map_or(&mut self.documents, |parent| &mut parent.items).push(node);
        Ok(())
    }

    fn spend(&mut self, text_bytes: usize, extra_depth: usize) -> Result<(), &'static str> {
        self.nodes += 1;
        self.text_bytes += text_bytes;
        if self.open.len() + extra_depth > MAX_DEPTH {
            return Err("it nests deeper than the limit of 32 levels");
        }
        if self.nodes > MAX_NODES || self.text_bytes > MAX_TEXT_BYTES {
            return Err("it expands to more than the limit of 1,000,000 values or 64 MiB");
        }
        Ok(())
    }

    fn spend_on_copy(&mut self, node: &Node, depth: usize) -> Result<(), &'static str> {
        self.spend(node.text().map_or(0, str::len), depth)?;
        match &node.value {
            Value::Null | Value::Text(_) | Value::Plain(_) => Ok(()),
            Value::List(items) => items.iter().try_for_each(|item| self.spend_on_copy(item, depth + 1)),
            Value::Map(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .try_for_each(|item| self.spend_on_copy(item, depth + 1)),
        }
    }
}

/// Pairs keys with values, and merges `<<` entries under those written out.
fn pairs(items: Vec<Node>) -> Value {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    let mut items = items.into_iter();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        let is_map = |node: &Node| matches!(node.value, Value::Map(_));
        match value.value {
            Value::Map(inner) if key.text() == Some("<<") => merged.extend(inner),
            Value::List(maps) if key.text() == Some("<<") && maps.iter().all(is_map) => {
                merged.extend(
                    maps.into_iter().flat_map(|map| if let Value::Map(inner) = map.value { inner } else { vec![] }),
                );
            }
            _ => entries.push((key, value)),
        }
    }
    let mut taken: std::collections::HashSet<_> =
        entries.iter().map(|(key, _)| key.text().map(str::to_owned)).collect();
    entries.extend(merged.into_iter().filter(|(key, _)| taken.insert(key.text().map(str::to_owned))));
    Value::Map(entries)
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) | Value::Plain(text) = &self.value { Some(text) } else { None }
    }

    /// With scalars typed as helm and kubectl type them.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::Plain(text) => {
                let typed = ferry_olm::yaml::parse_all(text.as_bytes()).ok().and_then(|mut documents| documents.pop());
                typed.filter(|value| value.is_number() || value.is_boolean()).unwrap_or_else(|| text.as_str().into())
            }
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value.to_json())).collect()
            }
        }
    }

    /// Whether it asks for nothing: null, `[]`, `{}`, or a map of such.
    pub fn is_blank(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Text(text) | Value::Plain(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.iter().all(|(_, value)| value.is_blank()),
        }
    }
}
