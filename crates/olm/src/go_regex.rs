//! Regular expressions in Go's dialect, which the API server and oc-mirror read.

use std::fmt;
use std::str::FromStr;

use regex::Regex;

/// It is shown as it was written.
#[derive(Clone, Debug)]
pub struct GoRegex {
    written: String,
    compiled: Regex,
}

impl GoRegex {
    pub fn is_match(&self, text: &str) -> bool {
        self.compiled.is_match(text)
    }
}

impl FromStr for GoRegex {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        Ok(Self { written: written.to_owned(), compiled: compile(written)? })
    }
}

impl fmt::Display for GoRegex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    let translated = translate(pattern).ok_or("it has an unknown escape, or a `[` with no `]`")?;
    // The other lines quote the translation.
    Regex::new(&translated)
        .map_err(|error| error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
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
