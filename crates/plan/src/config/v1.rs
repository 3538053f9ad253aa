//! The keys that only `v1alpha2` has, each turned into what replaced it.

use ferry_olm::range::parse_version;
use ferry_report::{Code, Finding};

use super::fields::{Fields, Reader};
use super::source::reference;
use super::{At, Operator};

pub const API_VERSION: &str = "mirror.openshift.io/v1alpha2";

pub fn differences() -> Finding {
    Finding::warning(Code::Config, format!("`{API_VERSION}` is read as `mirror.openshift.io/v2alpha1`"))
        .cause("a package with no `channels` gives every channel, not only its default")
        .cause("nothing is deleted from the registry until you run `ferry delete` or `ferry prune`")
        .cause("clusters get an ImageDigestMirrorSet, not an ImageContentSourcePolicy")
}

/// `originalRef` is the name that a layout's catalog came from, and `targetName` replaces the last part of the path.
pub fn rename_catalog(reader: &Reader, fields: &Fields, operator: &mut Operator) {
    let has_target = operator.target_catalog.is_some();
    let original = fields.parsed("originalRef", reference);
    let name = fields.parsed("targetName", |text| match ferry_oci::is_repository(text) {
        true => Ok(text.to_owned()),
        false => Err("write a name in lower case, with no tag".to_owned()),
    });
    if has_target {
        for key in ["originalRef", "targetName"] {
            fields.without_effect(key, "`targetCatalog` gives the whole path", "remove it");
        }
        return;
    }
    if let Some(At { value: original, line }) = original {
        operator.target_catalog = Some(original.repository().to_owned());
        operator.target_tag = operator.target_tag.take().or(original.tag().map(str::to_owned));
        reader.report(line, read_as("originalRef", "targetCatalog", original.repository()));
    }
    if let Some(At { value: name, line }) = name {
        let path = operator.path().rsplit_once('/').map_or(name.clone(), |(parent, _)| format!("{parent}/{name}"));
        reader.report(line, read_as("targetName", "targetCatalog", &path));
        operator.target_catalog = Some(path);
    }
}

/// The lower bound, from `minVersion` or from the version in the name that `minBundle` gives.
pub fn min_bundle(reader: &Reader, fields: &Fields, min_version: Option<At<String>>) -> Option<At<String>> {
    let from_name = fields.parsed("minBundle", |name| {
        let tails = name.match_indices(['.', '-']).map(|(at, _)| &name[at + 1..]);
        let mut versions = std::iter::once(name).chain(tails).map(|tail| tail.strip_prefix('v').unwrap_or(tail));
        match versions.find(|version| parse_version(version).is_ok()) {
            _ if min_version.is_some() => Err("`minVersion` is given too; remove one of the two".to_owned()),
            Some(version) => Ok(version.to_owned()),
            None => Err("its name has no version; give the bundle's version as `minVersion`".to_owned()),
        }
    });
    if let Some(At { value, line }) = &from_name {
        reader.report(*line, read_as("minBundle", "minVersion", value));
    }
    min_version.or(from_name)
}

fn read_as(old: &str, new: &str, value: &str) -> Finding {
    Finding::warning(Code::Config, format!("`{old}` is read as `{new}: {value}`")).hint("write that in its place")
}
