//! Builds a JSON value from the events of the general YAML parser.

use std::collections::HashMap;

use base64::Engine;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, StrInput, Tag};

use super::scalar::{self, Numbers};
use super::{Error, MAPPING_WEIGHT, MAX_DEPTH, MAX_WEIGHT, NODE_WEIGHT};

/// The value and weight of text that holds at most one document. What anchors and aliases copy is charged to
/// `alias_budget`.
pub(super) fn parse(text: &str, numbers: Numbers, alias_budget: &mut usize) -> Result<(Value, usize), Error> {
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true, emit_comments: false };
    let parser = Parser::new_from_str_with_options(text, options);
    let mut builder = Builder { parser, numbers, alias_budget, anchors: HashMap::new(), weight: 0, line: 1 };
    let mut document = None;
    loop {
        match builder.next()? {
            Event::StreamEnd { .. } => return Ok((document.unwrap_or_default(), builder.weight)),
            event if !event.is_node() => {}
            _ if document.is_some() => return Err(builder.fault("another document starts here; put `---` before it")),
            event => document = Some(builder.node(event, 0)?),
        }
    }
}

struct Anchored {
    value: Value,
    weight: usize,
    height: usize,
}

struct Builder<'a, 'b> {
    parser: Parser<'a, StrInput<'a>>,
    numbers: Numbers,
    alias_budget: &'b mut usize,
    anchors: HashMap<usize, Anchored>,
    weight: usize,
    line: usize,
}

impl<'a> Builder<'a, '_> {
    fn fault(&self, message: impl Into<String>) -> Error {
        Error::new(self.line, message)
    }

    fn too_deep(&self) -> Error {
        self.fault(format!("the document is nested more than {MAX_DEPTH} levels deep"))
    }

    fn next(&mut self) -> Result<Event<'a>, Error> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => Err(Error::new(error.marker().line(), format!("not valid YAML: {}", error.info()))),
            None => Err(self.fault("the document ends early")),
        }
    }

    fn charge_copy(&mut self, weight: usize) -> Result<(), Error> {
        *self.alias_budget = (self.alias_budget.checked_sub(weight))
            .ok_or_else(|| self.fault("anchors and aliases expand to far more than the file holds"))?;
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value, Error> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        if self.weight > MAX_WEIGHT {
            return Err(Error::too_large(self.line));
        }
        let (anchor, weight_before) = (event.anchor_id(), self.weight);
        self.weight += NODE_WEIGHT;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.weight += value.len();
                self.scalar(value.into_owned(), style, tag.as_deref())
            }
            Event::SequenceStart { .. } => self.sequence(depth)?,
            Event::MappingStart { .. } => self.mapping(depth)?,
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth),
            _ => return Err(self.fault("a value is missing")),
        };
        if let Some(id) = anchor {
            let weight = self.weight - weight_before;
            self.charge_copy(weight)?;
            self.anchors.insert(id, Anchored { value: value.clone(), weight, height: height(&value) });
        }
        Ok(value)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Value, Error> {
        let anchored = self.anchors.get(&id).ok_or_else(|| self.fault("an alias stands inside its own anchor"))?;
        if depth + anchored.height > MAX_DEPTH {
            return Err(self.too_deep());
        }
        let (value, weight) = (anchored.value.clone(), anchored.weight);
        self.weight += weight;
        self.charge_copy(weight)?;
        Ok(value)
    }

    fn scalar(&self, text: String, style: ScalarStyle, tag: Option<&Tag>) -> Value {
        let typed = match tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_deref() {
            Some("int" | "float" | "bool" | "null") => scalar::resolve(&text, self.numbers),
            Some("binary") => {
                let bytes = base64::prelude::BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
                bytes.ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
            }
            _ if tag.is_none() && matches!(style, ScalarStyle::Plain { .. }) => scalar::resolve(&text, self.numbers),
            _ => None,
        };
        typed.unwrap_or(Value::String(text))
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(Value::Array(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Error> {
        self.weight += MAPPING_WEIGHT;
        let mut map = Map::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(Value::Object(map));
            }
            let merges = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = scalar::key(self.node(event, depth + 1)?);
            let key =
                key.ok_or_else(|| self.fault("a key is a list or a mapping; is this an unfilled `{{ template }}`?"))?;
            let event = self.next()?;
            let value = self.node(event, depth + 1)?;
            if merges {
                self.merge(&mut map, value)?;
            } else {
                map.insert(key, value);
            }
        }
    }

    /// As in go-yaml v2, merged keys overwrite earlier ones, and the first mapping of a list has the last word.
    fn merge(&self, map: &mut Map<String, Value>, value: Value) -> Result<(), Error> {
        let sources = match value {
            Value::Array(sources) => sources,
            single => vec![single],
        };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err(self.fault("`<<` takes a mapping or a list of mappings"));
            };
            map.extend(source);
        }
        Ok(())
    }
}

fn height(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| 1 + height(item)).max().unwrap_or(0),
        Value::Object(map) => map.values().map(|item| 1 + height(item)).max().unwrap_or(0),
        _ => 0,
    }
}
