//! YAML and JSON document streams, read as Kubernetes' Go tools read them.
//!
//! That means YAML 1.1 scalars (`yes` is true, `0644` is octal, dates stay text), merge keys, and the last of two
//! equal keys. Nesting, the size of a document and the expansion of aliases are limited.

mod edit;
mod events;
mod scalar;
mod write;

use std::borrow::Cow;

use ferry_report::TextError;
use scalar::Numbers;
use serde_json::Value;
use serde_json::value::RawValue;

pub use edit::{Edit, edit};
pub use write::{inline, to_stream, to_string};

/// Deepest nesting of a document. It is below `serde_json`'s limit, so what is read can be written and read again.
const MAX_DEPTH: usize = 120;
/// Most memory that one document may take once parsed. The largest published CRDs take about 10 MiB.
const MAX_WEIGHT: usize = 256 << 20;
/// Most memory that anchors and aliases may add to a stream, beyond a multiple of its length.
const MAX_ALIAS_WEIGHT: usize = 16 << 20;
/// Roughly the bytes that a parsed mapping, and any other node, takes.
const MAPPING_WEIGHT: usize = 640;
const NODE_WEIGHT: usize = 64;

/// Why a stream could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    /// The line of the fault, from 1.
    pub line: usize,
    pub message: String,
}

impl Error {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    fn too_large(line: usize) -> Self {
        Self::new(line, format!("the document would take more than {} MiB of memory", MAX_WEIGHT >> 20))
    }
}

/// One document of a stream.
#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    /// The line on which it starts, from 1.
    pub line: usize,
    pub value: Value,
    /// Roughly the memory that it takes.
    pub(crate) weight: usize,
}

/// Turns a file's bytes into text.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    ferry_report::decode(bytes).map_err(|error| {
        let line = if let TextError::NotUtf8 { line } = error { line } else { 1 };
        Error::new(line, "the text is not UTF-8; save the file as UTF-8")
    })
}

/// The documents of a YAML stream or of concatenated JSON objects, parsed one at a time.
/// Empty and null documents are left out, and the first error ends the stream.
pub fn documents(text: &str) -> Documents<'_> {
    Documents {
        rest: text,
        line: 1,
        in_json: false,
        numbers: Numbers::Go,
        alias_budget: MAX_ALIAS_WEIGHT.saturating_add(text.len().saturating_mul(8)),
    }
}

/// Whether kubectl would read this file of a folder.
pub fn is_file_name(path: impl AsRef<std::path::Path>) -> bool {
    path.as_ref().extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end)))
}

/// Every document of a file.
pub fn parse_all(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    documents(&decode(bytes)?).map(|document| Ok(document?.value)).collect()
}

/// See [`documents`].
#[derive(Debug)]
pub struct Documents<'a> {
    rest: &'a str,
    line: usize,
    in_json: bool,
    numbers: Numbers,
    alias_budget: usize,
}

impl<'a> Documents<'a> {
    /// Keeps as text each number whose spelling would be lost, such as the version `4.10`.
    /// JSON is then read as YAML, so documents need `---` between them.
    pub fn keeping_spelling(mut self) -> Self {
        self.numbers = Numbers::AsWritten;
        self
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += memchr::memchr_iter(b'\n', taken.as_bytes()).count();
        self.rest = rest;
        taken
    }

    /// The next JSON object, or `None` where the text has to be read as YAML.
    fn next_json(&mut self) -> Option<Result<Document, Error>> {
        let trimmed = self.rest.trim_ascii_start();
        if self.numbers != Numbers::Go || !trimmed.starts_with('{') {
            return None;
        }
        self.advance(self.rest.len() - trimmed.len());
        let line = self.line;
        let fault = |error: serde_json::Error| {
            let text = error.to_string();
            let message = text.split(" at line ").next().unwrap_or_default();
            Error::new(line + error.line().saturating_sub(1), format!("not valid JSON: {message}"))
        };
        let raw = match serde_json::Deserializer::from_str(trimmed).into_iter::<&RawValue>().next()? {
            Ok(raw) => raw.get(),
            // A first `{` may also open a YAML flow mapping.
            Err(error) => return self.in_json.then(|| Err(fault(error))),
        };
        self.in_json = true;
        self.advance(raw.len());
        let count = |byte| memchr::memchr_iter(byte, raw.as_bytes()).count();
        let weight = raw.len() + count(b'{') * MAPPING_WEIGHT + (count(b',') + count(b'[')) * NODE_WEIGHT;
        if weight > MAX_WEIGHT {
            return Some(Err(Error::too_large(line)));
        }
        Some(serde_json::from_str(raw).map(|value| Document { line, value, weight }).map_err(fault))
    }

    fn next_yaml(&mut self) -> Result<Document, Error> {
        self.in_json = false;
        let first_line = self.line;
        let text = self.advance(document_length(self.rest));
        // Starting a parser costs far more than an empty document's four bytes.
        if matches!(text.trim_ascii_end(), "" | "---") {
            return Ok(Document { line: first_line, value: Value::Null, weight: 0 });
        }
        let (value, weight) = events::parse(text, self.numbers, &mut self.alias_budget)
            .map_err(|error| Error { line: first_line + error.line.saturating_sub(1), ..error })?;
        let is_preamble = |line: &&str| matches!(line.trim().as_bytes(), [] | [b'#' | b'%', ..] | b"---");
        Ok(Document { line: first_line + text.lines().take_while(is_preamble).count(), value, weight })
    }
}

impl Iterator for Documents<'_> {
    type Item = Result<Document, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.rest = self.rest.trim_start_matches('\u{feff}');
            if self.rest.is_empty() {
                return None;
            }
            match self.next_json().unwrap_or_else(|| self.next_yaml()) {
                Ok(document) if document.value.is_null() => {}
                Ok(document) => return Some(Ok(document)),
                Err(error) => {
                    self.rest = "";
                    return Some(Err(error));
                }
            }
        }
    }
}

/// The length of the first document: up to the next line that starts with the marker `---`.
fn document_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    // A directive such as `%YAML 1.1` belongs to the document that the next marker opens.
    let first = text.lines().find(|line| !matches!(line.trim_ascii_start().as_bytes(), [] | [b'#', ..]));
    let directive = first.is_some_and(|line| line.starts_with('%'));
    memchr::memmem::find_iter(bytes, b"\n---")
        .filter(|at| bytes.get(at + 4).is_none_or(u8::is_ascii_whitespace))
        .nth(usize::from(directive))
        .map_or(text.len(), |at| at + 1)
}
