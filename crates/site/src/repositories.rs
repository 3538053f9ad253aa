//! The repositories that a registry will not let ferry push to.

use std::collections::BTreeSet;

use ferry_oci::Reference;
use ferry_registry::{Error, ErrorKind, Result};
use ferry_report::{Finding, count};

use crate::{Ledger, ask_all};

/// Below the prefix: where `ferry-installer bootstrap` puts its image.
pub const INSTALLER_PATH: &str = "ferry/installer";

/// The registry says no. A failure to answer is something else.
pub fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Refused | ErrorKind::Denied)
}

/// Each of `names` that refuses a push, with why.
pub async fn refusing(ledger: &Ledger, names: BTreeSet<Reference>) -> Result<Vec<(Reference, Error)>> {
    let ask = async |name: Reference| match ledger.repository_of(&name)?.check_push().await {
        Err(error) if is_refusal(&error) => Ok(Some((name, error))),
        pushed => pushed.map(|()| None),
    };
    Ok(ask_all(names.into_iter().map(ask)).await?.into_iter().flatten().collect())
}

/// Whether a push fails to make a repository, as in ECR. It tries one that is no deeper than the ledger's.
pub async fn must_exist_first(ledger: &Ledger) -> Result<bool> {
    let beside = format!("{}-probe", ledger.repository.name()).parse();
    let beside = beside.map_err(|error: ferry_oci::ReferenceError| Error::refused(error.to_string()))?;
    Ok(!refusing(ledger, [beside].into()).await?.is_empty())
}

/// Lists every one, so that an admin can create them all at once.
pub async fn explain(ledger: &Ledger, refused: &[(Reference, Error)]) -> Result<Option<Finding>> {
    let Some((_, error)) = refused.first() else { return Ok(None) };
    let depth = |name: &Reference| name.repository().split('/').count();
    let own_depth = depth(ledger.repository.name());
    let hint = if must_exist_first(ledger).await? {
        "this registry, or this login, does not create repositories: create these first"
    } else if refused.iter().all(|(name, _)| depth(name) < own_depth) {
        "this registry takes no name of one part: give the destination a prefix, or set `keepSourceHost` in the config"
    } else if ledger.destination.prefix().is_empty() {
        "create the projects that these names start with, or give the destination a prefix; if the registry limits \
         the depth of paths, pass --max-nested-paths"
    } else {
        "if the registry limits the depth of paths, pass --max-nested-paths; `ferry check` finds the limit"
    };
    let many = count(refused.len(), "repository");
    let finding = error.finding(format!("cannot push to {many} below `{}`", ledger.destination));
    Ok(Some(finding.some_causes(refused.iter().map(|(name, _)| name.repository()), usize::MAX).hint(hint)))
}
