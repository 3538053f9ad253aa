//! Changes strings in the text of a stream, so that its comments, order and quoting stay.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{Error, documents, to_string};

/// New text for parts of one string.
pub struct Edit {
    /// The string, as a JSON pointer.
    pub pointer: String,
    /// In order, and apart from each other.
    pub parts: Vec<(Range<usize>, String)>,
}

impl Edit {
    pub fn apply(&self, old: &str) -> String {
        splice(old, self.parts.iter().map(|(span, new)| (span.clone(), new.as_str())))
    }
}

fn splice<'a>(old: &str, parts: impl Iterator<Item = (Range<usize>, &'a str)>) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for (span, new) in parts {
        text.extend([old.get(copied..span.start).unwrap_or_default(), new]);
        copied = span.end;
    }
    text + old.get(copied..).unwrap_or_default()
}

/// Makes the edits that `edits_of` gives for each document.
///
/// Each result is read again. Where that shows another value, as when an edited anchor also stands for something that
/// must stay, that document alone is written anew and loses its comments.
pub fn edit(text: &str, edits_of: impl Fn(&Value) -> Vec<Edit>) -> Result<String, Error> {
    let (mut reader, mut out, mut start) = (documents(text), String::with_capacity(text.len()), 0);
    while let Some(document) = reader.next() {
        let (document, end) = (document?, text.len() - reader.rest.len());
        let (source, edits) = (&text[start..end], edits_of(&document.value));
        start = end;
        if edits.is_empty() {
            out += source;
            continue;
        }
        let mut wanted = document.value.clone();
        for edit in &edits {
            if let Some(Value::String(old)) = wanted.pointer_mut(&edit.pointer) {
                *old = edit.apply(old);
            }
        }
        let gives_wanted =
            |new: &String| documents(new).map(|it| it.ok().map(|it| it.value)).eq([Some(wanted.clone())]);
        out += &match in_place(source, &document.value, &edits).filter(gives_wanted) {
            Some(new) => new,
            None if reader.in_json => format!("\n{wanted:#}"),
            None => {
                format!("---\n{}", to_string(&wanted).map_err(|error| Error::new(document.line, error.to_string()))?)
            }
        };
    }
    Ok(out + &text[start..])
}

fn in_place(source: &str, value: &Value, edits: &[Edit]) -> Option<String> {
    let (tree, mut parts, mut aliases) = (Tree::of(source)?, BTreeMap::new(), Vec::new());
    for edit in edits {
        let old = value.pointer(&edit.pointer)?.as_str()?;
        match &tree.nodes[tree.find(&edit.pointer)?] {
            Node::Scalar(_, span) => {
                for (part, new) in &edit.parts {
                    let word = old.get(part.clone())?;
                    let (at, _) =
                        source.get(span.clone())?.match_indices(word).nth(old[..part.start].matches(word).count())?;
                    parts.insert(span.start + at, (word.len(), new.clone()));
                }
            }
            Node::Alias(anchor, span) => aliases.push((*anchor, span, edit.apply(old))),
            Node::List(_) | Node::Map(_) => return None,
        }
    }
    for (anchor, span, new) in aliases {
        let follows = matches!(&tree.nodes[anchor], Node::Scalar(_, own) if parts.range(own.clone()).next().is_some());
        parts.extend((!follows).then(|| (span.start, (span.len(), Value::from(new).to_string()))));
    }
    Some(splice(source, parts.iter().map(|(at, (length, new))| (*at..at + length, new.as_str()))))
}

/// Nodes name each other by their positions in [`Tree::nodes`].
enum Node {
    Scalar(String, Range<usize>),
    Alias(usize, Range<usize>),
    List(Vec<usize>),
    /// Keys and values in turn.
    Map(Vec<usize>),
}

/// The last document of a text that has been read once, and so is within the limits.
struct Tree {
    nodes: Vec<Node>,
    root: usize,
}

impl Tree {
    fn of(source: &str) -> Option<Self> {
        let (mut tree, mut open, mut anchors) = (Self { nodes: Vec::new(), root: 0 }, Vec::new(), HashMap::new());
        for event in Parser::new_from_str(source) {
            let (event, span) = event.ok()?;
            let (at, anchor) = (tree.nodes.len(), event.anchor_id());
            let node = match event {
                Event::Scalar { value, .. } => Node::Scalar(value.into_owned(), span.byte_range().unwrap_or_default()),
                Event::Alias { anchor_id, .. } => Node::Alias(*anchors.get(&anchor_id)?, span.byte_range()?),
                Event::SequenceStart { .. } => Node::List(Vec::new()),
                Event::MappingStart { .. } => Node::Map(Vec::new()),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            match open.last().map(|parent: &usize| &mut tree.nodes[*parent]) {
                Some(Node::List(items) | Node::Map(items)) => items.push(at),
                _ => tree.root = at,
            }
            anchors.extend(anchor.filter(|_| !matches!(node, Node::Alias(..))).map(|id| (id, at)));
            open.extend(matches!(node, Node::List(_) | Node::Map(_)).then_some(at));
            tree.nodes.push(node);
        }
        Some(tree)
    }

    fn find(&self, pointer: &str) -> Option<usize> {
        let mut steps = pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        steps.try_fold(self.root, |at, step| match self.node(at) {
            Node::List(items) => items.get(step.parse::<usize>().ok()?).copied(),
            _ => self.value(at, &step),
        })
    }

    fn node(&self, at: usize) -> &Node {
        if let Node::Alias(anchor, _) = self.nodes[at] { &self.nodes[anchor] } else { &self.nodes[at] }
    }

    /// The value of a key in a mapping, or in the mappings that `<<` merges.
    fn value(&self, at: usize, key: &str) -> Option<usize> {
        match self.node(at) {
            Node::Map(items) => items.as_chunks().0.iter().rev().find_map(|[name, value]| match self.node(*name) {
                Node::Scalar(name, _) if name == key => Some(*value),
                Node::Scalar(name, _) if name == "<<" => self.value(*value, key),
                _ => None,
            }),
            Node::List(merged) => merged.iter().find_map(|map| self.value(*map, key)),
            Node::Scalar(..) | Node::Alias(..) => None,
        }
    }
}
