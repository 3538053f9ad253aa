//! Splits a file of any size into blobs, holding little more than the largest of them.

use std::io::{self, Read};

use memchr::memmem;
use serde_json::Value;

use super::LoadError;
use super::json::Object;
use crate::facts::MAX_OPENSHIFT_VERSION;
use crate::yaml;

const CHUNK: usize = 1 << 20;
/// The largest real blobs, with every manifest of a bundle inlined, take about a quarter of this.
const MAX_BLOB: usize = 64 << 20;

/// Why a file was not read to its end.
pub(super) enum Stop {
    Io(io::Error),
    Syntax { line: usize, message: String },
    Fatal(LoadError),
}

/// Takes the line, the JSON text and the fields of a blob.
type Visit<'a> = dyn FnMut(usize, &str, &Object) -> Result<(), Stop> + 'a;

/// Visits each blob of a JSON or YAML stream.
pub(super) fn blobs(reader: &mut dyn Read, visit: &mut Visit) -> Result<(), Stop> {
    let mut splitter = Splitter { visit, line: 1, in_json: false };
    let mut buffer = Vec::new();
    loop {
        // Reading as much again as is held keeps the time spent on a long blob linear.
        let wanted = buffer.len().min(MAX_BLOB.saturating_sub(buffer.len())).max(CHUNK);
        buffer.reserve_exact(wanted);
        let ended = reader.take(wanted as u64).read_to_end(&mut buffer).map_err(Stop::Io)? < wanted;
        let is_utf16 = matches!(buffer[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        if is_utf16 && ended {
            buffer = yaml::decode(&buffer).map_err(|error| splitter.yaml_error(error))?.into_owned().into_bytes();
        }
        let used = if is_utf16 && !ended { 0 } else { splitter.split(&buffer, ended)? };
        if ended {
            return Ok(());
        }
        buffer.drain(..used);
        if buffer.len() >= MAX_BLOB {
            return Err(splitter.error(1, format!("a blob is larger than {} MiB", MAX_BLOB >> 20)));
        }
    }
}

struct Splitter<'a> {
    visit: &'a mut Visit<'a>,
    /// The line at which the unread text starts.
    line: usize,
    in_json: bool,
}

impl Splitter<'_> {
    /// Visits the complete blobs at the start of `buffer`, and says how many bytes they took.
    fn split(&mut self, buffer: &[u8], ended: bool) -> Result<usize, Stop> {
        let mut rest = buffer;
        loop {
            rest = rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(rest);
            let blank = rest.len() - rest.trim_ascii_start().len();
            let used = match rest.get(blank) {
                None if self.in_json => blank,
                Some(b'{') if blank > 0 => blank,
                Some(b'{') => self.json(rest, ended)?,
                _ => self.yaml(rest, ended)?,
            };
            if used == 0 {
                return Ok(buffer.len() - rest.len());
            }
            self.line += memchr::memchr_iter(b'\n', &rest[..used]).count();
            rest = &rest[used..];
        }
    }

    fn json(&mut self, bytes: &[u8], ended: bool) -> Result<usize, Stop> {
        let mut objects = serde_json::Deserializer::from_slice(bytes).into_iter::<Object>();
        match objects.next() {
            Some(Ok(object)) => {
                self.in_json = true;
                let text = std::str::from_utf8(&bytes[..objects.byte_offset()]);
                let text = text.map_err(|_| self.error(1, "the text is not UTF-8; save the file as UTF-8".into()))?;
                (self.visit)(self.line, text, &object)?;
                Ok(text.len())
            }
            // A number that is cut short reads as invalid, not as unfinished.
            Some(Err(error)) if !ended && (error.is_eof() || is_at_end(bytes, &error)) => Ok(0),
            Some(Err(error)) if self.in_json || bytes[1..].trim_ascii_start().starts_with(b"\"") => {
                let reason = error.to_string();
                let reason = reason.split(" at line ").next().unwrap_or_default();
                Err(self.error(error.line(), format!("not valid JSON: {reason}")))
            }
            // `{` also opens a YAML flow mapping.
            _ => self.yaml(bytes, ended),
        }
    }

    fn yaml(&mut self, bytes: &[u8], ended: bool) -> Result<usize, Stop> {
        let is_marker = |at: &usize| bytes.get(at + 4).is_some_and(u8::is_ascii_whitespace);
        let last_marker = || memmem::rfind_iter(bytes, b"\n---").find(is_marker).map_or(0, |at| at + 1);
        let length = if ended { bytes.len() } else { last_marker() };
        let text = yaml::decode(&bytes[..length]).map_err(|error| self.yaml_error(error))?;
        let mut spelled = text.contains(MAX_OPENSHIFT_VERSION).then(|| yaml::documents(&text).keeping_spelling());
        for document in yaml::documents(&text) {
            let yaml::Document { line, mut value, .. } = document.map_err(|error| self.yaml_error(error))?;
            if let Some(Ok(spelled)) = spelled.as_mut().and_then(Iterator::next) {
                restore_version(&mut value, &spelled.value);
            }
            let json = serde_json::to_string(&value).map_err(|error| self.error(line, error.to_string()))?;
            let advice = match value {
                Value::Array(_) => "write the blobs one after another, with no list around them",
                _ => "if this file is not part of the catalog, name it in `.indexignore`",
            };
            let object = Object::parse(&json).map_err(|reason| self.error(line, format!("{reason}; {advice}")))?;
            (self.visit)(self.line + line - 1, &json, &object)?;
        }
        Ok(length)
    }

    fn error(&self, line: usize, message: String) -> Stop {
        Stop::Syntax { line: self.line + line.saturating_sub(1), message }
    }

    fn yaml_error(&self, error: yaml::Error) -> Stop {
        self.error(error.line, error.message)
    }
}

fn is_at_end(bytes: &[u8], error: &serde_json::Error) -> bool {
    let last_line = bytes.len() - memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
    error.column() >= last_line && error.line() > memchr::memchr_iter(b'\n', bytes).count()
}

/// As a YAML number, OpenShift 4.20 would become 4.2.
fn restore_version(blob: &mut Value, spelled: &Value) {
    let Some(Value::Array(properties)) = blob.get_mut("properties") else { return };
    for (at, property) in properties.iter_mut().enumerate() {
        if property["type"] == MAX_OPENSHIFT_VERSION && property["value"].is_number() {
            property["value"] = spelled["properties"][at]["value"].clone();
        }
    }
}
