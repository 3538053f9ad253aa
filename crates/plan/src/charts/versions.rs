//! Chooses a chart's version as Helm does.

use ferry_olm::range::{UserRange, parse_lenient_version};
use ferry_report::{Failure, some_of};

use super::missing;

/// The position of the very version asked for, or else of the newest in that range. The default is the newest release.
pub fn choose(asked: Option<&str>, offered: &[&str]) -> Result<usize, Failure> {
    if let Some(exact) = offered.iter().position(|version| Some(*version) == asked) {
        return Ok(exact);
    }
    let range = asked.unwrap_or("*").parse::<UserRange>().map_err(|error| missing(error.to_string()))?;
    let mut known: Vec<_> =
        offered.iter().enumerate().filter_map(|(at, text)| Some((parse_lenient_version(text).ok()?, at))).collect();
    known.sort_by(|a, b| b.cmp(a));
    if let Some((_, newest)) = known.iter().find(|(version, _)| range.contains(version)) {
        return Ok(*newest);
    }
    let failure =
        missing(asked.map_or_else(|| "it has no release".to_owned(), |it| format!("it has no version `{it}`")));
    Err(match known.is_empty() {
        true => failure,
        false => {
            failure.hint(format!("set `version` to one of {}", some_of(known.iter().map(|(_, at)| offered[*at]), 8)))
        }
    })
}

/// A tag cannot hold `+`.
pub fn tag_of(version: &str) -> String {
    version.replace('+', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_versions_ranges_and_the_newest_release() {
        let offered = ["1.9.0", "v1.10.2", "1.10.0+a", "1.10.0+b", "2.0.0-rc.1", "nightly"];
        let chosen = |asked| choose(asked, &offered).map(|at| offered[at]).map_err(|failure| failure.to_string());
        assert_eq!(chosen(None), Ok("v1.10.2"));
        assert_eq!(chosen(Some("1.10.2")), Ok("v1.10.2"));
        assert_eq!(chosen(Some("1.10.0+a")), Ok("1.10.0+a"));
        assert_eq!(chosen(Some("<1.10")), Ok("1.9.0"));
        assert_eq!(chosen(Some("2.0.0-rc.1")), Ok("2.0.0-rc.1"));
        assert!(chosen(Some("3")).unwrap_err().contains("one of 2.0.0-rc.1, v1.10.2"));
    }
}
