//! All that is wrong with a plan, collected so that one run reports it all.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::Reference;
use ferry_registry::ErrorKind;
use ferry_report::{Code, Exit, Failure, Finding, count, some_of};

use crate::upstream::Unavailable;

/// Where faults are of several kinds, the first of these is the exit code: what the admin should fix first.
const PRECEDENCE: [Exit; 4] = [Exit::Usage, Exit::Untrusted, Exit::Failed, Exit::Invalid];
pub const COPY_THE_FOLDER: &str = "put the lock's `.d` folder beside it, or name its archive's folder instead";
const MOST_LISTED: usize = 5;

#[derive(Default)]
pub struct Faults {
    findings: Vec<Finding>,
    exits: Vec<Exit>,
    unavailable: BTreeMap<Reference, (Unavailable, BTreeSet<String>)>,
}

impl Faults {
    /// `exit` counts only if a finding is an error.
    pub fn add(&mut self, exit: Exit, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if finding.is_error() && !self.exits.contains(&exit) {
                self.exits.push(exit);
            }
            self.findings.push(finding);
        }
    }

    pub fn warn(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings.into_iter().map(Finding::into_warning));
    }

    pub fn unavailable(&mut self, image: &Reference, fault: &Unavailable, reason: String) {
        self.unavailable.entry(image.clone()).or_insert_with(|| (fault.clone(), BTreeSet::new())).1.insert(reason);
    }

    pub fn has_errors(&self) -> bool {
        !self.exits.is_empty() || !self.unavailable.is_empty()
    }

    /// The warnings, if there is nothing worse.
    pub fn finish(mut self) -> Result<Vec<Finding>, Failure> {
        // A host that is down or wants a password fails every image in the same words.
        let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let unavailable = std::mem::take(&mut self.unavailable);
        for (image, (fault, reasons)) in &unavailable {
            if fault.error.kind() == ErrorKind::Storage {
                let finding =
                    Finding::error(Code::ImageUnavailable, "cannot keep the plan's files").cause(fault.error.cause());
                self.add(Exit::Failed, [finding.hint("make room in that folder, or write to another")]);
                continue;
            }
            let alone = matches!(fault.error.kind(), ErrorKind::NotFound | ErrorKind::Refused).then_some(image);
            by_cause.entry((image.host(), alone, fault.error.cause())).or_default().push((image, fault, reasons));
        }
        for ((host, ..), images) in by_cause {
            match images[..] {
                [(image, fault, reasons)] => self.add(fault.exit(), [one_image(image, fault, reasons)]),
                [(_, fault, _), ..] => {
                    let names: Vec<_> = images.iter().map(|(image, ..)| *image).collect();
                    self.add(fault.exit(), [many_images(host, &names, fault)]);
                }
                [] => {}
            }
        }
        let mut seen = BTreeSet::new();
        self.findings.retain(|finding| seen.insert(finding.clone()));
        match PRECEDENCE.into_iter().find(|exit| self.exits.contains(exit)).or(self.exits.first().copied()) {
            Some(exit) => {
                // Errors come last, where a long list of warnings cannot push them off the screen.
                self.findings.sort_by_key(Finding::is_error);
                Err(Failure { exit, findings: self.findings })
            }
            None => Ok(self.findings),
        }
    }
}

impl Unavailable {
    fn exit(&self) -> Exit {
        match self.error.kind() {
            ErrorKind::NotFound => Exit::Invalid,
            ErrorKind::Config => Exit::Usage,
            _ => Exit::Failed,
        }
    }

    pub fn cause(&self) -> String {
        match &self.part {
            Some(part) => format!("{part}: {}", self.error.cause()),
            None => self.error.cause().to_owned(),
        }
    }

    pub fn finding(&self, message: String) -> Finding {
        let code = if self.error.is_not_found() { Code::ImageMissing } else { Code::ImageUnavailable };
        Finding { hint: self.error.hint().map(str::to_owned), ..Finding::error(code, message).cause(self.cause()) }
    }

    /// For an image that the config names and the registry does not have.
    pub fn misnamed(&self, message: String) -> Finding {
        self.finding(message).hint(self.error.hint().unwrap_or("check its name and its tag"))
    }
}

fn one_image(image: &Reference, fault: &Unavailable, reasons: &BTreeSet<String>) -> Finding {
    let mut finding = fault.finding(format!("cannot mirror {image}")).some_causes(reasons, MOST_LISTED);
    if fault.is_lasting() {
        let skip = "`--skip-missing` goes on without what needs it";
        finding.hint = Some(finding.hint.map_or_else(|| skip.to_owned(), |hint| format!("{hint}; or {skip}")));
    }
    finding
}

fn many_images(host: &str, images: &[&Reference], fault: &Unavailable) -> Finding {
    let message = format!("cannot mirror {} from {host}", count(images.len(), "image"));
    let mut finding = Unavailable { part: None, ..fault.clone() }.finding(message);
    // A password can be right for some repositories and not for others, so all of those are named.
    let most = if fault.is_lasting() { usize::MAX } else { MOST_LISTED };
    let repositories: BTreeSet<_> = images.iter().map(|image| image.repository()).collect();
    finding.causes.push(format!("in {}", some_of(repositories, most)));
    finding
}

#[cfg(test)]
mod tests {
    use ferry_registry::Error;

    use super::*;

    #[test]
    fn a_full_disk_is_reported_once_and_blames_no_host() {
        let (mut faults, full) = (Faults::default(), Error::new(ErrorKind::Storage, "cannot write in out").into());
        for image in ["a.example/app:1", "b.example/app:1"] {
            faults.unavailable(&image.parse().unwrap(), &full, String::new());
        }
        let failure = faults.finish().unwrap_err();
        assert_eq!((failure.exit, failure.findings.len()), (Exit::Failed, 1));
        assert!(failure.to_string().contains("make room") && !failure.to_string().contains(".example"), "{failure}");
    }
}
