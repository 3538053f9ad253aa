//! A shortcut for the plain block style that generators write, which is nearly every byte of a bundle or catalog.
//!
//! It works a line at a time and is several times faster than the general parser. It never reports an error: on
//! anything unusual or wrong it gives up, and the general parser decides. Tests hold the two to the same answers.

use serde_json::{Map, Value};

use super::scalar::{self, Numbers};
use super::{MAPPING_WEIGHT, MAX_DEPTH, MAX_WEIGHT, NODE_WEIGHT};

/// The longest key that the general parser takes without `?`, less a margin.
const MAX_KEY: usize = 1000;

/// The document's value and weight, or `None` if it is not in the subset.
pub(super) fn parse(text: &str, numbers: Numbers) -> Option<(Value, usize)> {
    let unix;
    let text = if memchr::memchr(b'\r', text.as_bytes()).is_some() {
        unix = text.replace("\r\n", "\n");
        &unix
    } else {
        text
    };
    if has_odd_characters(text) {
        return None;
    }
    let mut reader = Reader { text: text.strip_prefix("---\n").unwrap_or(text), line: None, numbers, weight: 0 };
    reader.advance();
    let Some(first) = reader.content() else { return Some((Value::Null, 0)) };
    let value = reader.collection(first, 0)?;
    reader.content().is_none().then_some((value, reader.weight + text.len()))
}

/// Control characters, byte order marks and document end markers each have rules of their own.
fn has_odd_characters(text: &str) -> bool {
    const BLOCK: usize = 256;
    let is_odd = |character: char| match character {
        '\t' | '\n' => false,
        '\u{feff}' | '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    };
    let is_usual = |byte: u8| matches!(byte, b' '..=b'~' | b'\n');
    let has_odd = |(index, block): (usize, &[u8])| {
        // With no early exit the compiler tests many bytes at once, and few blocks need the closer look.
        let starts = (index * BLOCK..).take(block.len());
        !block.iter().fold(true, |all, byte| all & is_usual(*byte))
            && starts.filter_map(|at| text.get(at..)?.chars().next()).any(is_odd)
    };
    text.starts_with("...")
        || memchr::memmem::find(text.as_bytes(), b"\n...").is_some()
        || text.as_bytes().chunks(BLOCK).enumerate().any(has_odd)
}

#[derive(Clone, Copy)]
struct Line<'a> {
    /// The whole line, without its line break.
    whole: &'a str,
    /// The column at which `text` starts.
    indent: usize,
    text: &'a str,
    /// False for a last line with no line break.
    ended: bool,
}

impl Line<'_> {
    fn is_item(&self) -> bool {
        matches!(self.text.as_bytes(), [b'-'] | [b'-', b' ', ..])
    }
}

struct Reader<'a> {
    /// What follows `line`.
    text: &'a str,
    line: Option<Line<'a>>,
    numbers: Numbers,
    weight: usize,
}

impl<'a> Reader<'a> {
    fn advance(&mut self) {
        let (whole, rest, ended) = match memchr::memchr(b'\n', self.text.as_bytes()) {
            Some(end) => (&self.text[..end], &self.text[end + 1..], true),
            None if self.text.is_empty() => return self.line = None,
            None => (self.text, "", false),
        };
        let indent = spaces(whole);
        self.line = Some(Line { whole, indent, text: &whole[indent..], ended });
        self.text = rest;
    }

    /// Moves to the next line that is neither blank nor a comment.
    fn content(&mut self) -> Option<Line<'a>> {
        while matches!(self.line?.text.as_bytes(), [] | [b'#', ..]) {
            self.advance();
        }
        self.line
    }

    fn collection(&mut self, first: Line<'a>, depth: usize) -> Option<Value> {
        if depth >= MAX_DEPTH {
            None
        } else if first.is_item() {
            self.sequence(first.indent, depth)
        } else {
            self.mapping(first.indent, depth)
        }
    }

    fn charge(&mut self, weight: usize) -> Option<()> {
        self.weight += weight;
        (self.weight <= MAX_WEIGHT).then_some(())
    }

    fn mapping(&mut self, indent: usize, depth: usize) -> Option<Value> {
        self.charge(MAPPING_WEIGHT)?;
        let mut map = Map::new();
        while let Some(line) = self.content() {
            if line.indent < indent {
                break;
            }
            let (key, rest) = self.key(line.text).filter(|_| line.indent == indent)?;
            self.charge(2 * NODE_WEIGHT)?;
            let value = match rest.as_bytes() {
                [] | [b'#', ..] => self.below(indent, true, depth)?,
                _ => self.scalar(rest, indent)?,
            };
            map.insert(key, value);
        }
        Some(Value::Object(map))
    }

    fn sequence(&mut self, indent: usize, depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        while let Some(line) = self.content().filter(|line| line.indent == indent && line.is_item()) {
            self.charge(NODE_WEIGHT)?;
            let offset = 1 + spaces(&line.text[1..]);
            let item = Line { indent: indent + offset, text: &line.text[offset..], ..line };
            items.push(match item.text.as_bytes() {
                [] | [b'#', ..] => self.below(indent, false, depth)?,
                _ => self.node(item, indent, depth)?,
            });
        }
        Some(Value::Array(items))
    }

    /// The value on the lines after a key or a dash at column `parent`.
    fn below(&mut self, parent: usize, after_key: bool, depth: usize) -> Option<Value> {
        self.advance();
        match self.content() {
            Some(line) if line.indent > parent => self.node(line, parent, depth),
            Some(line) if line.indent == parent && after_key && line.is_item() => self.collection(line, depth + 1),
            _ => Some(Value::Null),
        }
    }

    fn node(&mut self, line: Line<'a>, parent: usize, depth: usize) -> Option<Value> {
        if line.is_item() || self.key(line.text).is_some() {
            self.line = Some(line);
            self.collection(line, depth + 1)
        } else {
            self.scalar(line.text, parent)
        }
    }

    /// Splits `key: rest`.
    fn key(&self, text: &'a str) -> Option<(String, &'a str)> {
        let (key, colon) = if let [quote @ (b'"' | b'\''), inner @ ..] = text.as_bytes() {
            let length = memchr::memchr2(*quote, b'\\', inner).filter(|&at| inner[at] == *quote)?;
            (text[1..=length].to_owned(), length + 2)
        } else {
            let Stop::Colon(colon) = plain_stop(text).filter(|_| starts_plain(text))? else { return None };
            let key = &text[..colon];
            if let b"<<" | [.., b' '] = key.as_bytes() {
                return None;
            }
            (scalar::resolve(key, self.numbers).map_or_else(|| Some(key.to_owned()), scalar::key)?, colon)
        };
        let rest = &text[colon..];
        let separated = matches!(rest.as_bytes(), [b':'] | [b':', b' ', ..]);
        (separated && colon < MAX_KEY).then(|| (key, &rest[1 + spaces(&rest[1..])..]))
    }

    /// Reads the scalar that starts with `first` on the current line, and moves past its last line.
    fn scalar(&mut self, first: &'a str, parent: usize) -> Option<Value> {
        let value = match first.as_bytes() {
            [b'|' | b'>', ..] => return self.block(first, parent).map(Value::String),
            [quote @ (b'"' | b'\''), ..] => Value::String(self.quoted(*quote, &first[1..], parent)?),
            [b'{', b'}', ..] if ends_line(&first[2..]) => Value::Object(Map::new()),
            [b'[', b']', ..] if ends_line(&first[2..]) => Value::Array(Vec::new()),
            _ if starts_plain(first) => return self.plain(first, parent),
            _ => return None,
        };
        self.advance();
        Some(value)
    }

    /// Moves to the next line that is not blank, and returns how many were.
    fn skip_blank(&mut self) -> usize {
        let mut blank = 0;
        self.advance();
        while matches!(self.line, Some(line) if line.text.is_empty()) {
            blank += 1;
            self.advance();
        }
        blank
    }

    fn plain(&mut self, mut part: &'a str, parent: usize) -> Option<Value> {
        let mut text = String::new();
        loop {
            let (end, commented) = match plain_stop(part)? {
                Stop::Colon(_) => return None,
                Stop::Comment(at) => (at, true),
                Stop::End => (part.len(), false),
            };
            text.push_str(part[..end].trim_ascii_end());
            let blank = self.skip_blank();
            match self.line {
                Some(line) if !commented && line.indent > parent && line.text.as_bytes()[0] != b'#' => part = line.text,
                _ => return Some(scalar::resolve(&text, self.numbers).unwrap_or(Value::String(text))),
            }
            fold(&mut text, blank);
        }
    }

    fn quoted(&mut self, quote: u8, mut part: &'a str, parent: usize) -> Option<String> {
        let escape = if quote == b'"' { b'\\' } else { quote };
        let mut text = String::new();
        loop {
            let mut joined = false;
            while let Some(at) = memchr::memchr2(quote, escape, part.as_bytes()) {
                text.push_str(&part[..at]);
                let (mark, after) = (part.as_bytes()[at], &part[at + 1..]);
                part = match (mark, after.as_bytes()) {
                    (b'\'', [b'\'', ..]) => {
                        text.push('\'');
                        &after[1..]
                    }
                    (b'\\', []) => {
                        joined = true;
                        after
                    }
                    (b'\\', _) => unescape(after, &mut text)?,
                    _ => return ends_line(after).then_some(text),
                };
            }
            text.push_str(part.trim_ascii_end());
            let blank = self.skip_blank();
            part = self.line.filter(|line| line.indent > parent && !line.text.starts_with('\t'))?.text;
            if !joined || blank > 0 {
                fold(&mut text, blank);
            }
        }
    }

    /// A literal or folded scalar whose indentation is that of its first line.
    fn block(&mut self, header: &str, parent: usize) -> Option<String> {
        let (folded, strip) = match header.trim_ascii_end() {
            "|" => (false, false),
            "|-" => (false, true),
            ">" => (true, false),
            ">-" => (true, true),
            _ => return None,
        };
        self.advance();
        let first =
            self.line.filter(|line| line.indent > parent && !matches!(line.text.as_bytes(), [] | [b'\t', ..]))?;
        let (mut text, mut breaks, mut previous_folds, mut ended) = (String::new(), 0, false, true);
        while let Some(line) = self.line {
            if line.text.is_empty() && line.indent <= first.indent {
                breaks += 1;
            } else if line.indent < first.indent {
                break;
            } else {
                let part = &line.whole[first.indent..];
                let folds = folded && !matches!(part.as_bytes(), [b' ' | b'\t', ..]);
                if folds && previous_folds {
                    fold(&mut text, breaks - 1);
                } else {
                    push_breaks(&mut text, breaks);
                }
                text.push_str(part);
                (breaks, previous_folds, ended) = (1, folds, line.ended);
            }
            self.advance();
        }
        if !strip && ended {
            text.push('\n');
        }
        Some(text)
    }
}

/// What ends a plain scalar on its line.
enum Stop {
    Colon(usize),
    Comment(usize),
    End,
}

/// `None` for a line with a tab, which may or may not separate.
fn plain_stop(text: &str) -> Option<Stop> {
    let bytes = text.as_bytes();
    let mut from = 0;
    while let Some(offset) = memchr::memchr3(b':', b'#', b'\t', &bytes[from..]) {
        let at = from + offset;
        match bytes[at] {
            b'\t' => return None,
            b':' if at + 1 == bytes.len() || bytes[at + 1] == b' ' => return Some(Stop::Colon(at)),
            b'#' if at > 0 && bytes[at - 1] == b' ' => return Some(Stop::Comment(at)),
            _ => from = at + 1,
        }
    }
    Some(Stop::End)
}

fn starts_plain(text: &str) -> bool {
    match text.as_bytes() {
        [] | [b'-'] | [b'-', b' ', ..] | b"---" | [b'-', b'-', b'-', b' ', ..] => false,
        [first, ..] => !matches!(
            first,
            b'?' | b':'
                | b','
                | b'['
                | b']'
                | b'{'
                | b'}'
                | b'#'
                | b'&'
                | b'*'
                | b'!'
                | b'|'
                | b'>'
                | b'\''
                | b'"'
                | b'%'
                | b'@'
                | b'`'
        ),
    }
}

/// Whether nothing but spaces and a comment is left.
fn ends_line(rest: &str) -> bool {
    let gap = spaces(rest);
    gap == rest.len() || (gap > 0 && rest.as_bytes()[gap] == b'#')
}

/// Counts leading spaces, eight at a time: indentation is half of a CRD's bytes.
fn spaces(text: &str) -> usize {
    let mut rest = text.as_bytes();
    while let [b' ', b' ', b' ', b' ', b' ', b' ', b' ', b' ', tail @ ..] = rest {
        rest = tail;
    }
    while let [b' ', tail @ ..] = rest {
        rest = tail;
    }
    text.len() - rest.len()
}

/// A line break becomes a space, unless blank lines follow it.
fn fold(text: &mut String, blank: usize) {
    if blank == 0 { text.push(' ') } else { push_breaks(text, blank) }
}

fn push_breaks(text: &mut String, count: usize) {
    for _ in 0..count {
        text.push('\n');
    }
}

/// Appends the character that follows a backslash, and returns the rest.
fn unescape<'a>(after: &'a str, text: &mut String) -> Option<&'a str> {
    let code = |digits: usize| {
        let hex = after.get(1..=digits).filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, 1 + digits))
    };
    let (character, length) = match *after.as_bytes().first()? {
        b'n' => ('\n', 1),
        b't' => ('\t', 1),
        b'r' => ('\r', 1),
        literal @ (b'"' | b'\\' | b' ' | b'/') => (char::from(literal), 1),
        b'x' => code(2)?,
        b'u' => code(4)?,
        b'U' => code(8)?,
        _ => return None,
    };
    text.push(character);
    Some(&after[length..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_characters_are_found_wherever_a_block_ends() {
        let odd = ["\0", "\x08", "\x0b", "\r", "\x1f", "\x7f", "\u{85}", "\u{9f}", "\u{feff}", "\u{ffff}", "\n..."];
        let usual = ["", "\t", "\n", "~", "\u{a0}", "é", "\u{fffd}", "🚢", "\n..", " ..."];
        for (before, after) in (250..260).flat_map(|before| [(before, 0), (before, 300)]) {
            let has = |middle| has_odd_characters(&format!("{}{middle}{}", "a".repeat(before), "a".repeat(after)));
            assert_eq!(odd.map(has), odd.map(|_| true), "after {before} bytes");
            assert_eq!(usual.map(has), usual.map(|_| false), "after {before} bytes");
        }
    }
}
