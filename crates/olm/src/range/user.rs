//! The grammar of the ranges that users ask for, as Masterminds/semver 3.5.0 reads it.

use std::str::FromStr;

use super::{ParseError, Version, as_text, parse_lenient_version, split_suffix};

const MAX_LENGTH: usize = 512;
const MAX_GROUPS: usize = 32;

/// Longer operators come first, so that the first match is the whole operator.
const OPERATORS: [&str; 11] = ["!=", ">=", "=>", "<=", "=<", "~>", "=", ">", "<", "~", "^"];

/// A range written by a user, such as `1.2`, `^1.2.3` or `>=1.2, <2 || 3.x`.
///
/// A version with a suffix (`4.18.3-rhodf`) matches only a group in which some term has a suffix too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserRange {
    text: String,
    any_of: Vec<Vec<Term>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Term {
    operator: &'static str,
    /// Parts that were left out are 0.
    bound: Version,
    /// How many of major, minor and patch were given as numbers.
    given: usize,
}

impl UserRange {
    /// Whether `version` is in the range. Build metadata is ignored.
    pub fn contains(&self, version: &Version) -> bool {
        self.any_of.iter().any(|terms| {
            let admitted = version.pre.is_empty() || terms.iter().any(|term| !term.bound.pre.is_empty());
            admitted && terms.iter().all(|term| term.holds(version))
        })
    }

    /// If the range misses `version` only for its suffix, a way to write the range that takes it in.
    pub fn with_suffixes(&self, version: &Version) -> Option<UserRange> {
        let bare = Version::new(version.major, version.minor, version.patch);
        if self.contains(version) || !self.contains(&bare) {
            return None;
        }
        let group = |terms: &Vec<Term>| {
            let text = terms.iter().map(Term::with_suffixes).collect::<Vec<_>>().join(" ");
            if text.contains('-') { text } else { format!(">=0.0.0-0 {text}") }
        };
        let text = self.any_of.iter().map(group).collect::<Vec<_>>().join(" || ");
        text.parse().ok().filter(|range: &Self| range.contains(version))
    }

    /// Advice for a user whose range misses one of `versions` only for its suffix.
    pub fn suffix_hint<'a>(&self, versions: impl IntoIterator<Item = &'a Version>) -> Option<String> {
        let missed = versions.into_iter().filter_map(|version| Some((version, self.with_suffixes(version)?)));
        let (version, wider) = missed.max_by_key(|(version, _)| *version)?;
        Some(format!("`{self}` misses {version} only for its suffix, which marks a pre-release; write `{wider}`"))
    }
}

as_text!(UserRange);

impl FromStr for UserRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_LENGTH || text.split("||").count() > MAX_GROUPS {
            let reason = format!("the limits are {MAX_LENGTH} characters and {MAX_GROUPS} alternatives");
            return Err(ParseError::range(text, reason));
        }
        let any_of: Result<_, String> = text.split("||").map(group).collect();
        Ok(Self { text: text.into(), any_of: any_of.map_err(|reason| ParseError::range(text, reason))? })
    }
}

fn group(text: &str) -> Result<Vec<Term>, String> {
    let mut terms = Vec::new();
    let mut rest = text.trim_ascii();
    loop {
        let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator)).unwrap_or("");
        let (version, after) = word(&rest[operator.len()..]);
        rest = after;
        match rest.strip_prefix("- ") {
            Some(after) if operator.is_empty() => {
                let (upper, after) = word(after);
                terms.extend([Term::parse(">=", version)?, Term::parse("<=", upper)?]);
                rest = after;
            }
            _ => terms.push(Term::parse(operator, version)?),
        }
        if rest.is_empty() {
            return Ok(terms);
        }
        rest = rest.strip_prefix(',').unwrap_or(rest).trim_ascii_start();
    }
}

/// The next word, and what follows it.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.find(|c: char| c == ',' || c.is_ascii_whitespace()).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

impl Term {
    fn parse(operator: &'static str, text: &str) -> Result<Self, String> {
        let invalid = || match text {
            "" => "a version is missing, as in `>=1.2 <2`".to_owned(),
            _ => format!("`{text}` is not a version such as `1.2.3`, `1.2` or `1.x`"),
        };
        let (core, suffix) = split_suffix(text.strip_prefix('v').unwrap_or(text));
        let mut parts: Vec<&str> = core.split('.').collect();
        let is_wildcard = |part: &str| matches!(part, "x" | "X" | "*");
        if parts.len() > 3 || !parts.iter().all(|part| is_wildcard(part) || super::is_number(part)) {
            return Err(invalid());
        }
        let given = parts.iter().take_while(|part| !is_wildcard(part)).count();
        parts.truncate(given);
        parts.resize(3, "0");
        let bound = parse_lenient_version(&(parts.join(".") + suffix)).map_err(|_| invalid())?;
        Ok(Self { operator, bound, given })
    }

    fn holds(&self, version: &Version) -> bool {
        let Self { bound, given, .. } = self;
        let order = version.cmp_precedence(bound);
        let (parts, bounds) = ([version.major, version.minor, version.patch], [bound.major, bound.minor, bound.patch]);
        let leading = |count: usize| parts[..count].cmp(&bounds[..count]);
        match (self.operator, *given) {
            ("" | "=", 3) => order.is_eq(),
            ("!=", 1) => leading(1).is_ne(),
            ("!=", 2) => leading(2).is_ne() || version.pre != bound.pre,
            ("!=", _) => order.is_ne(),
            (">", 1 | 2) => leading(*given).is_gt(),
            (">", _) => order.is_gt(),
            ("<", _) => order.is_lt(),
            (">=" | "=>", _) => order.is_ge(),
            ("<=" | "=<", 3) => order.is_le(),
            ("<=" | "=<", 1) => leading(1).is_le(),
            ("<=" | "=<", _) => leading(2).is_le(),
            ("^", _) if bound.major > 0 || *given == 1 => order.is_ge() && leading(1).is_eq(),
            ("^", _) if bound.minor > 0 || *given == 2 => order.is_ge() && leading(2).is_eq(),
            ("^", _) => order.is_ge() && leading(3).is_eq(),
            // What remains is `~`, and a partial version with no operator.
            (_, 0 | 3) if bounds == [0, 0, 0] => order.is_ge(),
            (_, 1) => order.is_ge() && leading(1).is_eq(),
            _ => order.is_ge() && leading(2).is_eq(),
        }
    }

    /// The term, written so that it treats `1.2.3-suffix` as it treats `1.2.3`. `-0` is the lowest suffix.
    fn with_suffixes(&self) -> String {
        let Self { operator, bound, given } = self;
        let parts = [bound.major, bound.minor, bound.patch].map(|part| part.to_string());
        let numbers = if *given == 0 { "*".to_owned() } else { parts[..*given].join(".") };
        match (*operator, given) {
            _ if !bound.pre.is_empty() => format!("{operator}{numbers}-{}", bound.pre),
            ("" | "=", 3) => format!(">={numbers}-0 <={numbers}"),
            (">" | "<=" | "=<" | "!=", _) => format!("{operator}{numbers}"),
            (">=" | "=>" | "<", _) => format!("{operator}{}-0", parts.join(".")),
            _ => format!("{operator}{numbers}-0"),
        }
    }
}
