//! The `platform` section: releases with their signatures and components.

mod boot;
mod choice;
pub mod graph;
mod open;
mod services;
mod updates;

use ferry_archive::lock::{NeededBy, ReleasePaths};
use ferry_oci::is_tag;
use ferry_report::{Code, Exit, Finding, count};
use ferry_verify::ReleaseKeys;
use futures::{StreamExt, stream};

use self::choice::Chosen;
use self::open::{Opened, Unopened};
use super::Planner;
use super::draft::Draft;
use super::placement::Claim;
use crate::config::Releases;

pub use self::services::updates;

/// Each has about two hundred components, which are pinned together.
const RELEASES_AT_ONCE: usize = 3;

impl Planner<'_> {
    pub(super) async fn releases(&self, draft: &mut Draft) {
        let Some(section) = &self.config.platform else { return };
        let chosen = self.choose_releases(section, &mut draft.faults).await;
        match ReleaseKeys::load() {
            _ if chosen.is_empty() => {}
            Ok(keys) => self.add_releases(section, &chosen, &keys, draft).await,
            Err(failure) => draft.faults.add(failure.exit, failure.findings),
        }
        if section.graph {
            match graph::build(self.upstream, section).await {
                Ok((graph, layers)) => {
                    draft.graph = Some(graph);
                    draft.layers.extend(layers);
                }
                Err(failure) => draft.faults.add(failure.exit, failure.findings),
            }
        }
    }

    async fn add_releases(&self, section: &Releases, chosen: &[Chosen], keys: &ReleaseKeys, draft: &mut Draft) {
        let progress = self
            .upstream
            .observer
            .items(format!("pinning the images of {}", count(chosen.len(), "release")), chosen.len());
        let gatherer = &self.gatherer.on(&section.platforms);
        let open = |chosen| async move { (chosen, self.open_release(section, chosen, keys, gatherer).await) };
        let mut opened = stream::iter(chosen).map(open).buffered(RELEASES_AT_ONCE);
        while let Some((chosen, opened)) = opened.next().await {
            progress.advance(1);
            let (title, place) = (chosen.title(), self.config.place(chosen.line));
            let left_out = Finding::warning(Code::ReleaseLeftOut, format!("{place}: {title} is left out"));
            match (obstacle(&opened).filter(|_| self.skip_missing), opened) {
                (Some(reason), _) => {
                    let reason = draft.skip(&title, reason);
                    draft.faults.warn([left_out.cause(reason)]);
                }
                (None, Ok(opened)) => add(opened, &section.target_repos, draft),
                (None, Err(Unopened::Blocked(gap))) => {
                    draft.faults.warn([left_out.cause(&gap.reason)]);
                    draft.gaps.insert(gap);
                }
                (None, Err(Unopened::Unavailable(fault))) if chosen.listed.is_none() && fault.error.is_not_found() => {
                    draft.faults.add(Exit::Usage, [fault.misnamed(format!("{place}: cannot mirror {title}"))]);
                }
                (None, Err(Unopened::Unavailable(fault))) => {
                    draft.faults.unavailable(&chosen.payload, &fault, format!("the payload of {title}"));
                }
                (None, Err(Unopened::Failed(failure))) => draft.faults.add(failure.exit, failure.findings),
            }
        }
    }
}

/// The processors that the section asks for; none if it takes them all.
fn asked_architectures(section: &Releases) -> Vec<String> {
    match section.architectures() {
        named if named.contains(&"multi") => section.platforms.iter().map(|it| it.architecture.clone()).collect(),
        named => named.into_iter().map(str::to_owned).collect(),
    }
}

/// Why a release cannot be installed from this transfer, however often that is tried.
fn obstacle(opened: &Result<Opened, Unopened>) -> Option<String> {
    match opened {
        Ok(opened) => opened.components.iter().find_map(|(_, need)| need.obstacle()),
        Err(Unopened::Unavailable(fault)) if fault.is_lasting() => Some(fault.cause()),
        Err(_) => None,
    }
}

fn add(
    Opened { release, payload, tag, listing, components, warning }: Opened,
    paths: &ReleasePaths,
    draft: &mut Draft,
) {
    let reason = format!("payload of release {} ({})", release.version, release.architecture);
    let (why, user) = ((NeededBy::Platform, reason), NeededBy::Release(release.digest));
    draft.placement.add_at(&release.reference, &payload, (&paths.releases, Some(&tag)), Claim::Decorative, why);
    for (tag, need) in &components {
        let place = (paths.components.as_str(), Some(tag.as_str()).filter(|tag| is_tag(tag)));
        match need.pinned() {
            Some(pinned) => {
                draft.placement.add_at(&need.reference, pinned, place, Claim::Decorative, (user, need.reason.clone()))
            }
            None => draft.add_image(need, user),
        }
    }
    draft.metadata_blobs.extend(listing);
    draft.faults.warn(warning);
    draft.releases.push(release);
}
