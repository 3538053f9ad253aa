//! Whether each file can be extracted, and each manifest has its images. The bytes say that, and not the lock.

use std::collections::HashSet;

use ferry_archive::lock::{FileSet, Lock};
use ferry_oci::{Store, files};
use ferry_olm::images::manifests;
use ferry_olm::yaml;
use ferry_report::{Code, Finding, error_line};

use crate::pins::Mirrored;

pub(crate) fn incomplete(lock: &Lock, served: &Mirrored, store: &dyn Store) -> Vec<Finding> {
    let mirrored: HashSet<_> = lock.images.iter().map(|image| image.digest).collect();
    let unreadable = |set: &FileSet, cause: String| {
        Finding::error(Code::ContentUnreadable, format!("cannot read `{}`", set.name)).cause(cause)
    };
    let entries = |set: &FileSet| match mirrored.contains(&set.digest) {
        true => files::entries(&store.manifest(&set.digest).map_err(|error| error_line(&error))?, &set.name),
        false => Err("it is not among the lock's images".to_owned()),
    };
    let mut findings = Vec::from_iter(lock.files.iter().filter_map(|set| Some(unreadable(set, entries(set).err()?))));
    for set in &lock.manifests {
        let documents = |entry: &files::Entry| {
            let content = store.bytes(&entry.digest, manifests::MAX_BYTES).map_err(|error| error_line(&error))?;
            yaml::parse_all(&content).map_err(|error| format!("`{}`, {error}", entry.path))
        };
        let images = match entries(set).and_then(|all| all.iter().map(documents).collect::<Result<Vec<_>, _>>()) {
            Ok(documents) => manifests::find(&documents.concat()),
            Err(cause) => {
                findings.push(unreadable(set, cause));
                continue;
            }
        };
        let needed = images.found.iter().filter(|it| it.role.is_declared() || set.images.contains_key(&it.spelling));
        let needed = needed.filter(|image| served.blocked(&image.reference).is_none());
        let causes = Vec::from_iter(
            needed.filter_map(|it| Some(format!("{}, {}", it.spelling, served.misleads(&it.reference)?))),
        );
        let finding = Finding::error(
            Code::ImageMissing,
            format!("the manifests `{}` need images that are not mirrored", set.name),
        );
        findings.extend((!causes.is_empty()).then(|| Finding { causes, ..finding.hint("plan and mirror again") }));
    }
    findings
}
