//! Finds a version's images in the mirror, and points the rendered objects at them.

use std::collections::BTreeMap;

use ferry_oci::{Digest, Reference};
use ferry_olm::images::{self, Found, Rewriter, Role};
use serde_json::Value;

use super::settings::Registries;
use super::signatures::Subject;
use crate::api::{Problem, Reason, Revision};
use crate::decide::mirrors;
use crate::decide::nodes::{Node, Offered};
use crate::sync::each;

/// Makes sure that the mirror has each of `found`, and adds to `revision.images` the digests that the catalog did not
/// give. Only a container's image must be there and fit the `nodes`; for the others the result has warnings.
pub async fn pin(
    registries: &Registries,
    revision: &mut Revision,
    found: &[Found],
    nodes: impl Future<Output = Result<Vec<Node>, Problem>>,
) -> Result<Vec<Problem>, Vec<Problem>> {
    // A string that only looks like an image is looked up in a mirror, but not on the host that it names.
    let may_ask = |image: &&Found| image.role.is_declared() || !revision.access.mirrors.is_empty();
    let found: Vec<_> = found.iter().filter(may_ask).collect();
    let answers = each(found.iter().map(|image| look_up(registries, revision, image)).collect()).await;
    let nodes = if answers.iter().flatten().all(Offered::is_whole) { Vec::new() } else { nodes.await? };
    let (mut problems, mut warnings) = (Vec::new(), Vec::new());
    revision.stand_ins.clear();
    for (image, answer) in found.into_iter().zip(answers) {
        let was_pinned = revision.images.contains_key(&image.spelling);
        let mut problem = match answer {
            Ok(offered) => {
                revision.images.insert(image.spelling.clone(), offered.digest.to_string());
                let chosen = offered.choose(if offered.is_whole() { &[] } else { &nodes });
                let pulled = chosen.clone().or_else(|why| offered.choose(&[]).map_err(|_| why)).ok();
                let stand_in = pulled.filter(|pulled| *pulled != offered.digest);
                revision.stand_ins.extend(stand_in.map(|it| (offered.digest.to_string(), it.to_string())));
                let found = chosen.err().map(|why| unfit(revision, image, &why));
                if image.role == Role::Container { &mut problems } else { &mut warnings }.extend(found);
                continue;
            }
            // Some registries answer "denied" for a repository that does not exist.
            Err(problem) if image.role == Role::Candidate && !was_pinned && problem.reason != Reason::RegistryError => {
                continue;
            }
            Err(problem) => problem,
        };
        if problem.reason != Reason::ImageNotMirrored {
            problems.push(problem);
            continue;
        }
        let verb = if image.role == Role::Container { "runs" } else { "names" };
        let Revision { package, version, .. } = &revision;
        problem.message = format!(
            "{package} {version} {verb} {}, which the mirror lacks. Import an archive that has it.",
            image.spelling
        );
        match image.role {
            Role::Container => problems.push(problem),
            _ => warnings.push(problem),
        }
    }
    if problems.is_empty() { Ok(warnings) } else { Err(problems) }
}

fn unfit(Revision { package, version, .. }: &Revision, image: &Found, why: &str) -> Problem {
    let advice = "Mirror it with their --platform too, or keep the operator off them with spec.config.nodeSelector.";
    Problem::new(Reason::PlatformNotMirrored, format!("{package} {version} needs {}, {why}. {advice}", image.spelling))
}

async fn look_up(registries: &Registries, revision: &Revision, image: &Found) -> Result<Offered, Problem> {
    let mirrored = mirrors::require(&revision.access.mirrors, &image.reference)?;
    let pinned = revision.images.get(&image.spelling).and_then(|digest| digest.parse().ok());
    let mirrored = pinned.map_or_else(|| mirrored.clone(), |digest| mirrored.with_digest(digest));
    registries.offered(&mirrored).await
}

/// The bundle and each image that is pinned for it.
pub fn subjects(revision: &Revision) -> Result<Vec<Subject>, Problem> {
    let bundle = mirrors::parse(&revision.image)?;
    let bundle = bundle.digest().map(|digest| (bundle, digest));
    let mut pinned: Vec<_> = pins(revision).into_iter().map(|(_, name, digest)| (name, digest)).chain(bundle).collect();
    pinned.sort_by_key(|(name, digest)| (name.to_string(), *digest));
    pinned.dedup();
    let subject = |(original, digest): (Reference, Digest)| {
        let stand_in = revision.stand_ins.get(&digest.to_string()).and_then(|it| it.parse().ok());
        Ok(Subject { mirrored: mirrors::require(&revision.access.mirrors, &original)?, original, digest, stand_in })
    };
    pinned.into_iter().map(subject).collect()
}

fn pins(revision: &Revision) -> Vec<(&String, Reference, Digest)> {
    let parsed =
        revision.images.iter().map(|(spelling, digest)| Some((spelling, spelling.parse().ok()?, digest.parse().ok()?)));
    parsed.flatten().collect()
}

/// Replaces each pinned reference. It fails if a container would still run anything else.
pub fn rewrite(revision: &Revision, objects: &mut [Value]) -> Result<(), Vec<Problem>> {
    let pins = pins(revision);
    let rules = pins.iter().filter_map(|(_, name, _)| {
        Some(images::Mirror { source: name.name(), mirror: mirrors::locate(&revision.access.mirrors, name)?.name() })
    });
    let pulled = |digest: &Digest| revision.pulled(&digest.to_string()).parse().unwrap_or(*digest);
    let digests: BTreeMap<_, _> = pins.iter().map(|(spelling, _, digest)| (*spelling, pulled(digest))).collect();
    let digests = digests.iter().map(|(spelling, digest)| (*spelling, digest));
    let unmapped = Rewriter::new(&Vec::from_iter(rules), digests).rewrite(objects).unmapped;
    let lacking = |image: Found| {
        Problem::new(
            Reason::ImageNotMirrored,
            format!("the mirror lacks {}. Import an archive that has it.", image.spelling),
        )
    };
    let problems: Vec<_> = unmapped.into_iter().filter(|image| image.role == Role::Container).map(lacking).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
