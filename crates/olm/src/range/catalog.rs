//! The grammar of `skipRange` and `versionRange`, as blang/semver 4.0.0 reads it, quirks included.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::str::FromStr;

use super::{ParseError, Version, as_text, parse_version};

const MAX_LENGTH: usize = 4096;

/// A range written in a catalog, such as `>=1.2.x <2.0.0 || 3.0.0`. Pre-releases match like any other version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogRange {
    text: Box<str>,
    any_of: Box<[Box<[Term]>]>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Term {
    /// How a matching version may compare with `bound`.
    accepts: &'static [Ordering],
    bound: Version,
}

const BELOW: &[Ordering] = &[Less];
const AT_LEAST: &[Ordering] = &[Equal, Greater];

impl CatalogRange {
    /// Whether `version` is in the range. Build metadata is ignored.
    pub fn contains(&self, version: &Version) -> bool {
        let holds = |term: &Term| term.accepts.contains(&version.cmp_precedence(&term.bound));
        self.any_of.iter().any(|terms| terms.iter().all(holds))
    }
}

as_text!(CatalogRange);

impl FromStr for CatalogRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_LENGTH {
            return Err(ParseError::range(text, format!("it is longer than {MAX_LENGTH} characters")));
        }
        let any_of: Result<_, String> = words(text).split(|word| word == "||").map(group).collect();
        Ok(Self { text: text.into(), any_of: any_of.map_err(|reason| ParseError::range(text, reason))? })
    }
}

/// Splits at spaces that follow no operator. Upstream drops words of one character.
fn words(text: &str) -> Vec<String> {
    let mut after_operator = false;
    let ends_word = |c: char| {
        if c != ' ' {
            after_operator = matches!(c, '<' | '>' | '=');
        }
        c == ' ' && !after_operator
    };
    text.split(ends_word).filter(|word| word.len() > 1).map(|word| word.replace(' ', "")).collect()
}

fn group(words: &[String]) -> Result<Box<[Term]>, String> {
    if words.is_empty() {
        return Err("expected a comparison such as `>=1.2.3`".into());
    }
    let mut terms = Vec::new();
    for word in words {
        let start = word.find(|c: char| c.is_ascii_digit()).ok_or_else(|| format!("`{word}` has no version"))?;
        let (operator, version) = (word[..start].trim(), &word[start..]);
        if word.contains('x') {
            terms.extend(wildcard(operator, version)?);
            continue;
        }
        let accepts: &[Ordering] = match operator {
            "" | "=" | "==" => &[Equal],
            "!" | "!=" => &[Less, Greater],
            "<" => BELOW,
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => AT_LEAST,
            _ => return Err(format!("catalogs know the operators <, <=, >, >=, = and !=, but not `{operator}`")),
        };
        terms.push(Term { accepts, bound: bound(version)? });
    }
    Ok(terms.into())
}

/// Upstream takes any word with an `x` in it for a wildcard, and reads `1.x.x` as `1.0.x`.
fn wildcard(operator: &str, version: &str) -> Result<Vec<Term>, String> {
    let mut floor = version.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
    if floor.split('.').count() == 2 {
        floor.push_str(".0");
    }
    let floor = bound(&floor)?;
    let ceiling = match version.split('.').collect::<Vec<_>>()[..] {
        [_, "x"] => floor.major.checked_add(1).map(|major| Version { major, ..floor.clone() }),
        [_, _, "x"] => floor.minor.checked_add(1).map(|minor| Version { minor, ..floor.clone() }),
        _ => None,
    };
    let ceiling = ceiling.ok_or_else(|| format!("the `x` in `{version}` is taken for a wildcard; use `>=` or `<`"));
    let term = |accepts, bound| Term { accepts, bound };
    Ok(match operator {
        ">=" => vec![term(AT_LEAST, floor)],
        "<" => vec![term(BELOW, floor)],
        ">" => vec![term(AT_LEAST, ceiling?)],
        "<=" => vec![term(BELOW, ceiling?)],
        "" | "=" | "==" => vec![term(AT_LEAST, floor), term(BELOW, ceiling?)],
        // Both must hold, so this matches nothing.
        "!" | "!=" => vec![term(BELOW, floor), term(AT_LEAST, ceiling?)],
        _ => vec![term(&[Equal], floor)],
    })
}

fn bound(text: &str) -> Result<Version, String> {
    parse_version(text).map_err(|error| error.to_string())
}
