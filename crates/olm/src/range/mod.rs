//! Versions, and the two range grammars of OLM.
//!
//! Catalogs write [`CatalogRange`]s (`skipRange`, dependencies) and users write [`UserRange`]s. The grammars look
//! alike but differ in what they accept and in how they treat pre-releases, so they are two types.

mod catalog;
mod user;

use std::cmp::Ordering;

pub use catalog::CatalogRange;
use semver::Prerelease;
pub use semver::Version;
pub use user::UserRange;

/// A text that is not a version or not a range.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a {what}: {reason}")]
pub struct ParseError {
    text: String,
    what: &'static str,
    reason: String,
}

impl ParseError {
    fn range(text: &str, reason: impl Into<String>) -> Self {
        Self { text: text.chars().take(200).collect(), what: "version range", reason: reason.into() }
    }

    fn version(text: &str, reason: impl Into<String>) -> Self {
        Self { what: "version", ..Self::range(text, reason) }
    }
}

/// Reads a version as catalogs must write it: three parts, no `v`, no leading zeros.
pub fn parse_version(text: &str) -> Result<Version, ParseError> {
    let version = Version::parse(text).map_err(|error| match parse_lenient_version(text) {
        Ok(meant) => ParseError::version(text, format!("write it as `{meant}`")),
        Err(_) => ParseError::version(text, error.to_string()),
    })?;
    let overflows = |part: &str| is_number(part) && part.parse::<u64>().is_err();
    if version.pre.split('.').any(overflows) {
        return Err(ParseError::version(text, "a number in its suffix exceeds 64 bits"));
    }
    Ok(version)
}

/// Reads a version as people write it: `v1.2` is 1.2.0.
pub fn parse_lenient_version(text: &str) -> Result<Version, ParseError> {
    let (core, suffix) = split_suffix(text.strip_prefix('v').unwrap_or(text));
    let numbers: Option<Vec<u64>> = core.split('.').map(|part| part.parse().ok()).collect();
    let Some(mut numbers) = numbers.filter(|numbers| numbers.len() <= 3) else {
        return Err(ParseError::version(text, "expected up to three numbers, as in `1.2.3`"));
    };
    numbers.resize(3, 0);
    Version::parse(&format!("{}.{}.{}{suffix}", numbers[0], numbers[1], numbers[2]))
        .map_err(|error| ParseError::version(text, error.to_string()))
}

/// Whether a version that someone has written means `version`. Without a build part, it means every build.
pub fn names(written: &Version, version: &Version) -> bool {
    written == version || written.build.is_empty() && written.cmp_precedence(version).is_eq()
}

/// Orders two bundles of a package, each given by its version and its release, oldest first.
///
/// A release numbers the rebuilds of one version, and having none sorts lowest. Build metadata that reads as a
/// release counts as one (1.0.0 < 1.0.0+2 < 1.0.0+10); any other is ignored.
pub fn compare(a: (&Version, Option<&str>), b: (&Version, Option<&str>)) -> Ordering {
    let release = |(version, release): (&Version, Option<&str>)| parse_release(release.unwrap_or(&version.build));
    a.0.cmp_precedence(b.0).then_with(|| release(a).cmp(&release(b)))
}

pub(crate) fn parse_release(text: &str) -> Option<Prerelease> {
    (1..=20).contains(&text.len()).then(|| Prerelease::new(text).ok()).flatten()
}

/// Splits `1.2.3-rc+1` into `1.2.3` and `-rc+1`.
fn split_suffix(text: &str) -> (&str, &str) {
    text.split_at(text.find(['-', '+']).unwrap_or(text.len()))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A range is shown and stored as the text that it was read from.
macro_rules! as_text {
    ($range:ty) => {
        impl std::fmt::Display for $range {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.text)
            }
        }

        impl serde::Serialize for $range {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.text)
            }
        }
    };
}
use as_text;
