//! The type of an unquoted scalar, as go-yaml v2 resolves it and `sigs.k8s.io/yaml` writes it as JSON.

use serde_json::{Number, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbers {
    Go,
    /// A number that would print differently from how it is written stays text.
    AsWritten,
}

/// The value of a plain scalar, or `None` if it is text.
pub(super) fn resolve(text: &str, numbers: Numbers) -> Option<Value> {
    match text.as_bytes() {
        [b'0'..=b'9' | b'+' | b'-' | b'.', ..] => {
            number(text).filter(|number| numbers == Numbers::Go || number.to_string() == text).map(Value::Number)
        }
        b"" | b"~" | b"null" | b"Null" | b"NULL" => Some(Value::Null),
        b"y" | b"Y" | b"yes" | b"Yes" | b"YES" | b"true" | b"True" | b"TRUE" | b"on" | b"On" | b"ON" => {
            Some(Value::Bool(true))
        }
        b"n" | b"N" | b"no" | b"No" | b"NO" | b"false" | b"False" | b"FALSE" | b"off" | b"Off" | b"OFF" => {
            Some(Value::Bool(false))
        }
        _ => None,
    }
}

/// The JSON key for a scalar; collections have none.
pub(super) fn key(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string()),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.bytes().all(|byte| byte.is_ascii_hexdigit() || b"+-._xXoO".contains(&byte)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| {
        let float: f64 = text.parse().ok()?;
        // Go writes 1.0 as `1`, which the API server then accepts as an integer.
        if float.fract() == 0.0 && float.abs() < 9e15 { Some((float as i64).into()) } else { Number::from_f64(float) }
    })
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(magnitude).map(Number::from) } else { Some(magnitude.into()) }
}
