//! What an admin has allowed for a change to CRDs.

use ferry_olm::range::{names, parse_lenient_version};

use crate::api::{ExtensionSpec, Force, Revision};

/// What the Extension says of a change to its CRDs.
#[derive(Clone, Copy)]
pub struct CrdOptions<'a> {
    /// The version that it goes to. `None` for a removal.
    pub version: Option<&'a str>,
    /// Whether a newer version has had these CRDs.
    pub goes_back: bool,
    pub accepts_harm: bool,
}

impl<'a> CrdOptions<'a> {
    /// What `spec` says of the CRDs of `revision`.
    pub fn of(spec: &ExtensionSpec, revision: &'a Revision) -> Self {
        let version = parse_lenient_version(&revision.version).ok();
        let mut accepted = spec.updates.accept_crd_changes.iter().filter_map(|it| parse_lenient_version(it).ok());
        let is_accepted = version.is_some_and(|version| accepted.any(|it| names(&it, &version)));
        let accepts_harm = is_accepted || spec.force.contains(&Force::CrdSafety);
        Self { version: Some(&revision.version), goes_back: revision.keeps_crds, accepts_harm }
    }

    pub fn way_past(&self) -> String {
        match self.version {
            Some(version) => format!("add {version} to spec.updates.acceptCRDChanges"),
            None => "add CRDSafety to spec.force".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_without_a_build_accepts_every_build() {
        let revision = Revision { version: "3.14.1+0.17.p".to_owned(), ..Revision::default() };
        for (written, expected) in
            [("v3.14.1", true), ("3.14.1+0.17.p", true), ("3.14.1+0.18.p", false), ("3.14", false)]
        {
            let mut spec = ExtensionSpec::default();
            spec.updates.accept_crd_changes.push(written.to_owned());
            assert_eq!(CrdOptions::of(&spec, &revision).accepts_harm, expected, "{written}");
        }
    }
}
