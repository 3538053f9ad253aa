//! From a registry's errors to findings and exit codes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ferry_registry::{Error, ErrorKind};
use ferry_report::{Exit, Failure, count, some_of};

/// One finding for each cause, with the images that it touches.
pub fn grouped(what: &str, failures: impl IntoIterator<Item = (String, Error)>, next_step: &str) -> Failure {
    let mut groups = BTreeMap::<_, (Error, BTreeSet<String>)>::new();
    for (image, error) in failures {
        groups.entry((error.kind(), error.cause().to_owned())).or_insert((error, BTreeSet::new())).1.insert(image);
    }
    let exit = if groups.keys().any(|(kind, _)| *kind == ErrorKind::Corrupt) { Exit::Damaged } else { Exit::Failed };
    let findings = groups.into_values().map(|(error, images)| {
        let finding = error.finding(format!("{what} {}: {}", count(images.len(), "image"), some_of(images, 50)));
        finding.hint(error.hint().map_or_else(|| next_step.to_owned(), |hint| format!("{hint}\n{next_step}")))
    });
    Failure { exit, findings: findings.collect() }
}

/// The registry answered, and what it has is gone or wrong.
pub fn is_absent_or_damaged(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt)
}

/// As `OrFail`, keeping the hint of a registry's error.
pub trait OrExplain<T> {
    fn or_explain(self, what: impl fmt::Display) -> Result<T, Failure>;
}

impl<T> OrExplain<T> for ferry_registry::Result<T> {
    fn or_explain(self, what: impl fmt::Display) -> Result<T, Failure> {
        self.map_err(|error| {
            let exit = match error.kind() {
                ErrorKind::Config => Exit::Usage,
                ErrorKind::Corrupt => Exit::Damaged,
                _ => Exit::Failed,
            };
            Failure::new(exit, error.finding(what.to_string()))
        })
    }
}
