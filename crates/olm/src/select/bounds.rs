//! `minVersion`, `maxVersion` and `version`, as one range.

use ferry_report::{Code, Finding};

use super::{Bounds, Place, Report};
use crate::range::{UserRange, Version, parse_lenient_version};

#[derive(Debug, Clone)]
pub(super) struct Limit {
    pub range: UserRange,
    /// `minVersion`, below which earlier bundles do not stay.
    pub floor: Option<Version>,
    /// The first key that sets the limit.
    pub place: Place,
}

impl Bounds {
    pub(super) fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// `None` if there are no bounds, or if they are wrong, which `report` then says.
    pub(super) fn limit(&self, place: Place, report: &mut Report) -> Option<Limit> {
        let mut refuse = |key, message: String| report.add(place.at(key), Finding::error(Code::InvalidFilter, message));
        let mut bound = |key, text: &Option<String>| {
            let version = text.as_deref().map(|text| parse_lenient_version(text.trim())).transpose();
            version.map_err(|error| refuse(key, format!("`{key}`: {error}"))).ok()
        };
        let (floor, ceiling) = (bound("minVersion", &self.min_version), bound("maxVersion", &self.max_version));
        let (floor, _) = (floor?, ceiling?);
        let (key, text) = match (&self.version, &self.min_version, &self.max_version) {
            (None, None, None) => return None,
            (Some(range), None, None) => ("version", range.clone()),
            (Some(_), ..) => {
                refuse("version", "give either `version` or `minVersion` and `maxVersion`, not both".into());
                return None;
            }
            (None, Some(min), Some(max)) => ("minVersion", format!(">={min} <={max}")),
            (None, Some(min), None) => ("minVersion", format!(">={min}")),
            (None, None, Some(max)) => ("maxVersion", format!("<={max}")),
        };
        let range = text.parse().map_err(|error| refuse(key, format!("`{key}`: {error}"))).ok()?;
        Some(Limit { range, floor, place: place.at(key) })
    }
}

impl Limit {
    /// Advice, in the configuration's own terms, if one of `versions` is missed only for its suffix.
    pub fn suffix_hint<'a>(&self, versions: impl IntoIterator<Item = &'a Version>) -> Option<String> {
        if self.place.key == Some("version") {
            return self.range.suffix_hint(versions);
        }
        let missed = versions.into_iter().filter(|version| self.range.with_suffixes(version).is_some()).max()?;
        let Version { major, minor, patch, .. } = self.floor.clone().unwrap_or(Version::new(0, 0, 0));
        Some(format!(
            "`{}` misses {missed} only for its suffix, which marks a pre-release; write `minVersion: {major}.{minor}.{patch}-0`",
            self.range
        ))
    }

    /// Whether `version` is below `minVersion`. A suffix does not put 4.18.0-rhodf below 4.18.0.
    pub fn retires(&self, version: &Version) -> bool {
        self.floor.as_ref().is_some_and(|floor| match floor.pre.is_empty() {
            true => (version.major, version.minor, version.patch) < (floor.major, floor.minor, floor.patch),
            false => version.cmp_precedence(floor).is_lt(),
        })
    }
}
