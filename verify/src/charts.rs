//! Whether each chart crosses with the images that it was found to render to.

use std::collections::HashSet;

use ferry_archive::lock::{Chart, Lock};
use ferry_olm::catalog::without_scheme;
use ferry_report::{Code, Finding};

use crate::pins::Mirrored;

pub(crate) fn incomplete(lock: &Lock, served: &Mirrored) -> Vec<Finding> {
    let mirrored: HashSet<_> = lock.images.iter().map(|image| image.digest).collect();
    let check = |Chart { name, version, reference, digest, images, .. }: &Chart| {
        let needed = images.iter().map(|(spelling, digest)| (spelling.clone(), digest));
        let lacking = needed.chain([(reference.to_string(), digest)]).filter(|(_, digest)| !mirrored.contains(digest));
        let mut causes: Vec<_> = lacking.map(|(image, _)| image).collect();
        // ferry does not edit charts, so nodes pull these names as they are.
        let crossed = images.iter().filter(|(_, digest)| mirrored.contains(digest));
        causes.extend(crossed.filter_map(|(name, _)| {
            Some(format!("{name}, {}", served.misleads(&without_scheme(name).parse().ok()?)?))
        }));
        let finding =
            Finding::error(Code::ImageMissing, format!("chart `{name} {version}` needs images that are not mirrored"));
        (!causes.is_empty()).then(|| Finding { causes, ..finding.hint("plan and mirror again") })
    };
    lock.charts.iter().filter_map(check).collect()
}
