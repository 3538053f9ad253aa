use ferry_olm::range::{parse_lenient_version};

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
        let is_accepted = spec.updates.accept_crd_changes.iter().any(|it| parse_lenient_version(it).ok() == version);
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

