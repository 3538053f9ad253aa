//! Whether each platform release is whole: its own payload, not the lock, says what it needs.

mod keys;
mod payload;

use std::collections::BTreeSet;

use ferry_archive::lock::{Lock, Release};
use ferry_oci::{Digest, Store};
use ferry_report::{Code, Finding, count};
use serde::Serialize;

pub use self::keys::{ReleaseKeys, WrongSignature, release_signatures};
pub use self::payload::{Payload, PayloadError};
use crate::pins::Mirrored;

const MOST_LISTED: usize = 20;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReleaseVerdict {
    pub version: String,
    pub architecture: String,
    pub digest: Digest,
    /// How many its payload lists.
    pub components: usize,
    /// Whether every one of them crosses.
    pub whole: bool,
}

fn name(release: &Release) -> String {
    format!("release {} ({})", release.version, release.architecture)
}

pub(crate) fn judge(
    release: &Release,
    lock: &Lock,
    mirrored: &Mirrored<'_>,
    store: &dyn Store,
) -> (ReleaseVerdict, Vec<Finding>) {
    let (components, findings) = match read(release, lock, store) {
        Ok(payload) => (payload.components.len(), lacking(release, &payload, lock, mirrored)),
        Err(finding) => (0, vec![*finding]),
    };
    let Release { version, architecture, digest, .. } = release.clone();
    (ReleaseVerdict { version, architecture, digest, components, whole: findings.is_empty() }, findings)
}

fn read(release: &Release, lock: &Lock, store: &dyn Store) -> Result<Payload, Box<Finding>> {
    let name = name(release);
    let is_payload = |reference: &ferry_oci::Reference| reference.name() == release.reference.name();
    let image = lock.images.iter().find(|image| image.digest == release.digest && is_payload(&image.reference));
    let image =
        image.ok_or_else(|| Finding::error(Code::ImageMissing, format!("the payload of {name} is not mirrored")))?;
    let unreadable = |error| Finding::error(Code::ContentUnreadable, format!("cannot read {name}")).caused_by(&error);
    Ok(Payload::read(store, &image.digest, &image.absent).map_err(unreadable)?)
}

fn lacking(release: &Release, payload: &Payload, lock: &Lock, mirrored: &Mirrored<'_>) -> Vec<Finding> {
    let (mut missing, mut blocked) = (Vec::new(), Vec::new());
    for (component, image) in payload.components.iter().filter(|(_, image)| !mirrored.serves(image)) {
        match mirrored.blocked(image) {
            Some(gap) => blocked.push(format!("{component}: {}", gap.reason)),
            None => missing.push(format!("{component}: {image}")),
        }
    }
    let listed = payload.components.iter().filter_map(|(_, image)| image.digest());
    let known: BTreeSet<_> = lock.images.iter().map(|image| image.digest).chain(listed).collect();
    missing.extend(release.images.difference(&known).map(Digest::to_string));

    let name = name(release);
    let missing_finding = Finding::error(Code::ImageMissing, format!("{name} lacks {}", count(missing.len(), "image")))
        .hint("plan and mirror again");
    let blocked_finding = Finding::warning(
        Code::ReleaseBlocked,
        format!("{name} lacks {} on purpose", count(blocked.len(), "component")),
    )
    .hint("a cluster that runs one of these can neither install this release nor update to it");
    let both = [(missing_finding, missing), (blocked_finding, blocked)].into_iter();
    both.filter(|(_, causes)| !causes.is_empty())
        .map(|(finding, causes)| finding.some_causes(causes, MOST_LISTED))
        .collect()
}
