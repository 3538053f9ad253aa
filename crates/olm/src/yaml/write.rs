//! Writing YAML that Go's readers and PyYAML read back as the same values, and that is safe to show on a terminal.

use std::borrow::Cow;

use ferry_report::{escape_unprintable, printable};
use serde_json::{Number, Value};

use super::scalar::{self, Numbers};
use super::{Error, MAX_DEPTH};

/// Readers look only 1024 characters ahead for the colon of a key.
const LONGEST_SIMPLE_KEY: usize = 1000;

/// Writes one document in block style. It fails only on nesting that could not be read back.
pub fn to_string(value: &Value) -> Result<String, Error> {
    let mut out = String::new();
    node(&mut out, value, 0)?;
    Ok(out)
}

/// Writes a stream in which `---` opens each document.
pub fn to_stream(values: &[Value]) -> Result<String, Error> {
    values.iter().map(|value| Ok(format!("---\n{}", to_string(value)?))).collect()
}

/// `text` as a scalar of one line, for a key or a value in block style.
pub fn inline(text: &str) -> Cow<'_, str> {
    if is_plain(text) {
        return text.into();
    }
    // YAML has JSON's escapes, but no surrogate pairs.
    let escape = |c: char| match u32::from(c) {
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    escape_unprintable(&Value::from(text).to_string(), escape).into_owned().into()
}

/// Continues the current line, and ends its last one. Further lines are indented `depth` times.
fn node(out: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::new(out.lines().count(), format!("it is nested more than {MAX_DEPTH} deep")));
    }
    let indent = "  ".repeat(depth);
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([if index == 0 { "" } else { &indent }, "- "]);
                node(out, item, depth + 1)?;
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, value)) in fields.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { &indent });
                match inline(key) {
                    key if key.len() > LONGEST_SIMPLE_KEY => out.extend(["? ", &key, "\n", &indent]),
                    key => out.push_str(&key),
                }
                let (before, depth) = match value {
                    Value::Array(items) if !items.is_empty() => (format!(":\n{indent}"), depth),
                    Value::Object(fields) if !fields.is_empty() => (format!(":\n{indent}  "), depth + 1),
                    _ => (": ".to_owned(), depth + 1),
                };
                out.push_str(&before);
                node(out, value, depth)?;
            }
        }
        Value::String(text) if depth > 0 && is_literal(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            text.lines().for_each(|line| out.extend([if line.is_empty() { "" } else { &indent }, line, "\n"]));
        }
        Value::String(text) => out.extend([&inline(text), "\n"]),
        Value::Number(value) => out.extend([&number(value), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
    Ok(())
}

/// To PyYAML, an exponent is text unless it has a sign and follows a point.
fn number(number: &Number) -> String {
    let text = number.to_string();
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    let point = if digits.contains('.') { "" } else { ".0" };
    format!("{digits}{point}e{}{exponent}", if exponent.starts_with(['+', '-']) { "" } else { "+" })
}

fn is_plain(text: &str) -> bool {
    let is_syntax = text.starts_with(|c| "?:,[]{}#&*!|>'\"%@`".contains(c))
        || ["- ", "---", "..."].iter().any(|start| text.starts_with(start))
        || text.ends_with(':')
        || text.contains(": ")
        || text.contains(" #");
    // YAML 1.1 has numbers in base 60, and times. A version such as 1.2.3 is neither.
    let is_like_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && text.chars().all(|c| c.is_ascii_hexdigit() || "+-._:, xXoOtTZ".contains(c))
        && text.matches('.').count() < 2;
    let is_word = ["<<", "=", ".inf", "+.inf", "-.inf", ".nan"].iter().any(|word| word.eq_ignore_ascii_case(text))
        || scalar::resolve(text, Numbers::Go).is_some();
    !(is_syntax || is_like_number || is_word) && text.trim() == text && printable(text) == text
}

/// Whether it is lines that a `|` block keeps with no further indicator.
fn is_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| line.trim_end() == line && printable(line) == line)
}
