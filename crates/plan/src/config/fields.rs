//! Takes typed values out of the tree, noting every fault with its line instead of stopping at the first.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use ferry_oci::Platform;
use ferry_report::{Code, Finding, nearest};

use super::At;
use super::tree::{Node, Value};

pub struct Reader<'a> {
    pub file: &'a str,
    findings: RefCell<Vec<(usize, Finding)>>,
}

/// The entries of one map, each under its proper spelling.
pub struct Fields<'a> {
    reader: &'a Reader<'a>,
    what: &'static str,
    line: usize,
    entries: Vec<(&'static str, usize, &'a Node)>,
    /// The keys that unknown ones were taken to mean, which are then not reported as absent too.
    misspelt: Vec<&'static str>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a str) -> Self {
        Self { file, findings: RefCell::default() }
    }

    pub fn file(&self) -> &str {
        self.file
    }

    pub fn report(&self, line: usize, mut finding: Finding) {
        finding.message = format!("{}:{line}: {}", self.file, finding.message);
        self.findings.borrow_mut().push((line, finding));
    }

    pub fn fault(&self, line: usize, message: impl Into<String>, hint: impl Into<String>) {
        self.report(line, Finding::error(Code::Config, message).hint(hint));
    }

    pub fn has_errors(&self) -> bool {
        self.findings.borrow().iter().any(|(_, finding)| finding.is_error())
    }

    /// In the order of their lines.
    pub fn findings(self) -> Vec<Finding> {
        let mut findings = self.findings.into_inner();
        findings.sort();
        findings.dedup();
        findings.into_iter().map(|(_, finding)| finding).collect()
    }

    /// `what` names the map in messages, such as "a package". The first of `keys` is its most typical one.
    pub fn fields(&'a self, node: &'a Node, what: &'static str, keys: &[&'static str]) -> Option<Fields<'a>> {
        let Value::Map(entries) = &node.value else {
            let example = format!("{}: {}", keys.first().unwrap_or(&"key"), node.text().unwrap_or("..."));
            self.fault(node.line, format!("{what} must have keys and values"), format!("write `{example}`"));
            return None;
        };
        let mut fields = Fields { reader: self, what, line: node.line, entries: Vec::new(), misspelt: Vec::new() };
        for (key, value) in entries {
            fields.add(key, value, keys);
        }
        Some(fields)
    }
}

impl<'a> Fields<'a> {
    fn add(&mut self, key: &Node, value: &'a Node, keys: &[&'static str]) {
        let written = key.text().unwrap_or_default();
        // oc-mirror ignores the case of keys.
        let Some(&known) = keys.iter().find(|known| known.eq_ignore_ascii_case(written)) else {
            let meant = nearest(written, keys.iter().copied());
            self.misspelt.extend(meant);
            let hint = meant.map_or_else(
                || format!("check the indentation; the keys here are {}", keys.join(", ")),
                |meant| format!("did you mean `{meant}`?"),
            );
            return self.reader.fault(key.line, format!("`{written}` is not a key of {}", self.what), hint);
        };
        if let Some(first) = self.entry(known) {
            let message = format!("`{written}` is given twice, first on line {}", first.line);
            return self.reader.fault(key.line, message, "join the two, or start a new list item with `-`");
        }
        if known != written {
            self.reader.report(key.line, Finding::warning(Code::Config, format!("`{written}` is read as `{known}`")));
        }
        self.entries.push((known, key.line, value));
    }

    /// The value with its key's line. A null value is no value.
    pub fn entry(&self, key: &str) -> Option<At<&'a Node>> {
        let (_, line, value) = self.entries.iter().find(|(known, ..)| *known == key)?;
        (!matches!(value.value, Value::Null)).then_some(At { value, line: *line })
    }

    /// The line of a key that is written with nothing below it.
    pub fn line_if_blank(&self, key: &str) -> Option<usize> {
        self.entries.iter().find(|(known, _, value)| *known == key && value.is_blank()).map(|(_, line, _)| *line)
    }

    /// Reports a key's absence, unless a misspelling of it was reported already.
    pub fn require(&self, key: &str) {
        if self.entry(key).is_none_or(|entry| entry.value.text().is_some_and(|text| text.trim().is_empty()))
            && !self.misspelt.contains(&key)
        {
            self.reader.fault(self.line, format!("{} has no `{key}`", self.what), format!("add `{key}: ...`"));
        }
    }

    pub fn text(&self, key: &str) -> Option<At<String>> {
        let At { value, line } = self.entry(key)?;
        if value.text().is_none() {
            self.reader.fault(line, format!("`{key}` must be one value"), "quote it if it starts with `[` or `{`");
        }
        value.text().map(str::trim).filter(|text| !text.is_empty()).map(|text| At { value: text.to_owned(), line })
    }

    /// A value that `parse` accepts; its error becomes the hint.
    pub fn parsed<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<At<T>> {
        let At { value: text, line } = self.text(key)?;
        let parsed = parse(&text).map_err(|hint| self.reader.fault(line, format!("`{key}` cannot be `{text}`"), hint));
        parsed.ok().map(|value| At { value, line })
    }

    pub fn flag(&self, key: &str) -> bool {
        let flag = self.parsed(key, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => Ok(true),
            "false" | "no" | "off" | "n" => Ok(false),
            _ => Err("write `true` or `false`".to_owned()),
        });
        flag.is_some_and(|flag| flag.value)
    }

    /// The items of a list that `read` makes something of.
    pub fn list<T>(&self, key: &str, read: impl Fn(&'a Reader<'a>, &'a Node) -> Option<T>) -> Vec<T> {
        let Some(At { value, line }) = self.entry(key) else { return Vec::new() };
        let Value::List(items) = &value.value else {
            self.reader.fault(line, format!("`{key}` must be a list"), "start each item with `- `");
            return Vec::new();
        };
        items.iter().filter_map(|item| read(self.reader, item)).collect()
    }

    /// A list of plain values.
    pub fn texts(&self, key: &str) -> Vec<At<String>> {
        self.list(key, |reader, item| {
            let text = item.text().map(str::trim).filter(|text| !text.is_empty());
            if text.is_none() {
                let message = format!("each item of `{key}` must be one value");
                reader.fault(item.line, message, "write it with no key, and quote it if it starts with `[` or `{`");
            }
            Some(At { value: text?.to_owned(), line: item.line })
        })
    }

    /// A map with keys of the user's own.
    pub fn object(&self, key: &str) -> serde_json::Map<String, serde_json::Value> {
        match self.entry(key).map(|entry| (entry.value.to_json(), entry.line)) {
            Some((serde_json::Value::Object(object), _)) => return object,
            Some((_, line)) => {
                self.reader.fault(line, format!("`{key}` must have keys and values"), "write `key: value` below it");
            }
            None => {}
        }
        serde_json::Map::new()
    }

    /// Warns of a key that is accepted but does nothing, unless its value asks for nothing.
    pub fn without_effect(&self, key: &str, why: &str, hint: &str) {
        if let Some(At { line, .. }) = self.entry(key).filter(|entry| !entry.value.is_blank()) {
            self.reader
                .report(line, Finding::warning(Code::Config, format!("`{key}` has no effect: {why}")).hint(hint));
        }
    }
}

/// Sorted; empty for all.
pub fn platforms(fields: &Fields) -> Vec<Platform> {
    let mut platforms = fields.list("platforms", |reader, node| {
        let fields = reader.fields(node, "a platform", &["architecture", "os", "variant"])?;
        fields.require("os");
        fields.require("architecture");
        let word = |key| {
            let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
            checked(&fields, key, is_word, "write one word, as in `os: linux` and `architecture: amd64`")
                .map(|word| word.to_ascii_lowercase())
        };
        let (os, architecture, variant) = (word("os"), word("architecture"), word("variant"));
        Some(Platform { variant, ..Platform::new(&os?, &architecture?) })
    });
    platforms.sort();
    platforms.dedup();
    platforms
}

pub fn unique<N: Eq + Hash + std::fmt::Display>(
    reader: &Reader,
    what: &str,
    names: impl Iterator<Item = (N, usize)>,
    hint: &str,
) {
    let mut first_lines = HashMap::new();
    for (name, line) in names {
        match first_lines.get(&name) {
            Some(first) => reader.fault(line, format!("{what} `{name}` is already listed on line {first}"), hint),
            None => drop(first_lines.insert(name, line)),
        }
    }
}

pub fn checked(fields: &Fields, key: &str, valid: fn(&str) -> bool, hint: &str) -> Option<String> {
    fields.parsed(key, |text| if valid(text) { Ok(text.to_owned()) } else { Err(hint.to_owned()) }).map(|at| at.value)
}
