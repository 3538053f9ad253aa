//! Regular expressions in Go's dialect, which is the API server's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use regex::Regex;

/// Rules can make patterns out of a resource's values, so there may be any number of them.
const MAX_KEPT: usize = 256;

/// Compiles each pattern when it is first needed.
#[derive(Default)]
pub(super) struct Patterns(Mutex<HashMap<String, Option<Arc<Regex>>>>);

impl Patterns {
    /// `None` if ferry cannot compile it.
    pub fn get(&self, pattern: &str) -> Option<Arc<Regex>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(regex) = known.get(pattern) {
            return regex.clone();
        }
        if known.len() == MAX_KEPT {
            known.clear();
        }
        let regex = translate(pattern).and_then(|it| Regex::new(&it).ok()).map(Arc::new);
        known.insert(pattern.to_owned(), regex.clone());
        regex
    }

    pub fn has(&self, pattern: &str) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains_key(pattern)
    }
}

/// In Go, `\d`, `\s`, `\w` and `\b` are ASCII, classes do not nest, and a brace that starts no count is literal.
fn translate(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while let Some(next) = take(&mut rest) {
        match next {
            '\\' if skip(&mut rest, "Q") => {
                let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
                out += &regex::escape(quoted);
                rest = after;
            }
            '\\' => out += &escape(&mut rest)?.into_text(),
            '[' => out += &class(&mut rest)?,
            '{' if !starts_with_count(rest) => out += "\\{",
            other => out.push(other),
        }
    }
    Some(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let mut chars = rest.chars();
    let next = chars.next();
    *rest = chars.as_str();
    next
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn starts_with_count(rest: &str) -> bool {
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    rest.starts_with(|c: char| c.is_ascii_digit())
        && after.starts_with('}')
        && rest[..rest.len() - after.len()].matches(',').count() < 2
}

enum Atom {
    Literal(char),
    Other(String),
}

impl Atom {
    fn into_text(self) -> String {
        match self {
            Self::Literal(c) => format!("\\x{{{:x}}}", u32::from(c)),
            Self::Other(text) => text,
        }
    }
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str) -> Option<Atom> {
    let code = |digits: &str, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?).map(Atom::Literal);
    let octal = rest.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count();
    if octal > 0 {
        let digits;
        (digits, *rest) = rest.split_at(octal);
        return code(digits, 8);
    }
    let letter = take(rest)?;
    let mut argument = |length| {
        let argument;
        (argument, *rest) = if skip(rest, "{") { rest.split_once('}')? } else { rest.split_at_checked(length)? };
        Some(argument)
    };
    let not = if letter.is_ascii_uppercase() { "^" } else { "" };
    Some(match letter {
        'd' | 'D' => Atom::Other(format!("[{not}0-9]")),
        's' | 'S' => Atom::Other(format!("[{not}\\t\\n\\f\\r ]")),
        'w' | 'W' => Atom::Other(format!("[{not}0-9A-Za-z_]")),
        'b' | 'B' => Atom::Other(format!("(?-u:\\{letter})")),
        'A' | 'z' => Atom::Other(format!("\\{letter}")),
        'p' | 'P' => {
            let name = argument(1)?;
            let inner = name.strip_prefix('^').map_or(format!("\\p{{{name}}}"), |name| format!("\\P{{{name}}}"));
            Atom::Other(format!("[{not}{inner}]"))
        }
        'x' => code(argument(2)?, 16)?,
        'a' => Atom::Literal('\x07'),
        'f' => Atom::Literal('\x0c'),
        'n' => Atom::Literal('\n'),
        'r' => Atom::Literal('\r'),
        't' => Atom::Literal('\t'),
        'v' => Atom::Literal('\x0b'),
        _ if letter.is_alphanumeric() => return None,
        _ => Atom::Literal(letter),
    })
}

/// Reads what follows an opening bracket.
fn class(rest: &mut &str) -> Option<String> {
    let atom = |rest: &mut &str| match take(rest)? {
        '\\' => escape(rest),
        other => Some(Atom::Literal(other)),
    };
    let mut out = String::from(if skip(rest, "^") { "[^" } else { "[" });
    loop {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|it| it.split_once(":]")) {
            out += &format!("[:{name}:]");
            *rest = after;
        } else {
            let first = atom(rest)?;
            let is_range = matches!(first, Atom::Literal(_)) && !rest.starts_with("-]") && skip(rest, "-");
            out += &first.into_text();
            if is_range {
                out += &format!("-{}", atom(rest)?.into_text());
            }
        }
        if skip(rest, "]") {
            return Some(out + "]");
        }
    }
}
