//! Turns what a pass has found into the Extension's status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::health::Health;
use super::spec::{self, followed_channels};
use super::step;
use super::updates::UpdateStatus;
use crate::api::{
    Conditions, EntryState, Extension, ExtensionSpec, ExtensionStatus, Installed, Problem, Reason, Record, Revision,
    conditions,
};

/// What a pass has found.
#[derive(Default)]
pub struct Findings {
    /// Why the spec is not met. The first is the reason of Ready.
    pub blockers: Vec<Problem>,
    /// What is left to do, though the spec is met.
    pub warnings: Vec<Problem>,
    /// What an admin should know, and that takes no retry.
    pub notices: Vec<Problem>,
    pub health: Health,
    /// Whether `health` was looked at.
    pub is_observed: bool,
    /// Whether the operator's objects are being removed.
    pub is_removing: bool,
    /// The version that follows as soon as the installed one is ready.
    pub next_version: Option<String>,
    pub updates: UpdateStatus,
    pub dependencies: Vec<String>,
    /// What speaks against an update of the operator or the cluster. `None` while nothing is installed.
    pub upgradeable: Option<Vec<Problem>>,
}

/// Whether a problem can end with nobody acting. All are retried; this only tells the admin whether to wait.
fn may_pass(problem: &Problem) -> bool {
    matches!(
        problem.reason,
        Reason::APIError
            | Reason::RegistryError
            | Reason::CatalogNotReady
            | Reason::Terminating
            | Reason::DependencyPending
            | Reason::RemovalBlocked
    )
}

/// The Event for a new verdict: whether it is a warning, and the Ready condition that it repeats.
pub fn news<'a>(before: Option<&ExtensionStatus>, now: &'a ExtensionStatus) -> Option<(bool, &'a Condition)> {
    let [ready, progressing, ..] = &now.conditions[..] else { return None };
    // Other messages can change with each retry.
    let names_version = [Reason::Installed, Reason::Updating].iter().any(|it| it.to_string() == ready.reason);
    let is_same = |it: &Condition| it.reason == ready.reason && (!names_version || it.message == ready.message);
    let is_known = before.and_then(|before| before.conditions.first()).is_some_and(is_same);
    (!is_known).then_some((ready.status != "True" && progressing.status != "True", ready))
}

struct Verdict {
    ready: bool,
    progressing: bool,
    reason: Reason,
    message: String,
}

fn verdict(extension: &Extension, record: &Record, found: &Findings, is_overdue: bool) -> Verdict {
    let name = |revision: &Revision| format!("{} {}", revision.package, revision.version);
    let not_ready = |progressing, reason, message| Verdict { ready: false, progressing, reason, message };
    let paused = extension.spec.paused;
    if let Some(first) = found.blockers.first() {
        let more = match found.blockers.len() - 1 {
            0 => String::new(),
            more => format!(" See status.problems for {more} more."),
        };
        let running = record.installed.as_ref().filter(|_| found.health.is_ready() && record.target.is_none());
        let running = running.filter(|_| extension.metadata.deletion_timestamp.is_none());
        let running = running.map(|installed| format!(" {} keeps running.", name(installed))).unwrap_or_default();
        let stop = if first.message.ends_with(['.', '?']) { "" } else { "." };
        return not_ready(
            found.blockers.iter().all(may_pass),
            first.reason.clone(),
            format!("{first}{stop}{more}{running}"),
        );
    }
    let installed = match (&record.installed, &record.target) {
        (_, Some(_)) | (None, None) if paused => {
            return not_ready(false, Reason::Paused, "spec.paused is set.".to_owned());
        }
        (Some(_), Some(target)) => {
            return not_ready(true, Reason::Updating, format!("{} is being applied.", name(target)));
        }
        (None, Some(target)) => {
            return not_ready(true, Reason::Installing, format!("{} is being applied.", name(target)));
        }
        (None, None) => return not_ready(true, Reason::Installing, "No version has been chosen yet.".to_owned()),
        (Some(installed), None) => installed,
    };
    if let Some(cause) = found.health.problems.first().or(found.health.unready.first()) {
        let last_ready = record.last_ready();
        let (reason, advice) = match (is_overdue, last_ready) {
            (false, _) => (Reason::WorkloadNotReady, String::new()),
            (true, None) => (Reason::TimedOut, String::new()),
            (true, Some(earlier)) => {
                let onward = way_on(&extension.spec, installed, found).unwrap_or_default();
                (Reason::TimedOut, format!(" To go back, set spec.version to {}.{onward}", earlier.version))
            }
        };
        let message = format!("{} is applied but not ready. {cause}{advice}", name(installed));
        return not_ready(!is_overdue && !paused, reason, message);
    }
    if !record.objects(EntryState::Waiting).is_empty() {
        return not_ready(
            !paused,
            Reason::Installing,
            format!("The webhooks of {} are being applied.", name(installed)),
        );
    }
    if let Some(next) = &found.next_version {
        return not_ready(true, Reason::Updating, format!("{} is ready, and {next} is next.", name(installed)));
    }
    let message = format!("{} is ready.", name(installed));
    Verdict { ready: true, progressing: false, reason: Reason::Installed, message }
}

/// How to get past a version that does not become ready. Any change to the spec's choice lifts the wait.
fn way_on(spec: &ExtensionSpec, installed: &Revision, found: &Findings) -> Option<String> {
    let followed = followed_channels(spec, Some(installed));
    let next = &found.updates.available.iter().find(|it| it.channels.iter().any(|it| followed.contains(it)))?.version;
    let field = spec.field_to_ask_anew(next)?;
    Some(format!(" To go on without waiting for it, set spec.{field} to {next}."))
}

/// Whether the installed version runs, whatever keeps it from the version that the spec asks for.
fn healthy(builder: &Conditions, record: &Record, found: &Findings, is_overdue: bool) -> Option<Condition> {
    record.installed.as_ref()?;
    let set = |value, reason, message| Some(builder.set("Healthy", value, &reason, message));
    if found.is_removing {
        set(false, Reason::Terminating, "It is being removed.")
    } else if !found.is_observed {
        conditions::find(builder.before, "Healthy").cloned()
    } else if !found.health.is_ready() {
        set(false, if is_overdue { Reason::TimedOut } else { Reason::WorkloadNotReady }, "See status.problems.")
    } else if !record.objects(EntryState::Waiting).is_empty() {
        set(false, Reason::Installing, "Its webhooks are being applied.")
    } else {
        set(true, Reason::Installed, "")
    }
}

pub fn status(extension: &Extension, record: &Record, found: &Findings, now: Timestamp) -> ExtensionStatus {
    let before = extension.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default();
    let builder = Conditions { before, generation: extension.metadata.generation, now };
    let timed = record.installed.as_ref().zip(spec::timeout(&extension.spec).ok());
    let is_overdue = timed.is_some_and(|(installed, timeout)| step::is_overdue(installed, timeout, now));
    let Verdict { ready, progressing, reason, message } = verdict(extension, record, found, is_overdue);
    let mut conditions = vec![
        builder.set("Ready", ready, &reason, &message),
        match extension.spec.paused {
            true => builder.set("Progressing", false, &Reason::Paused, "spec.paused is set, so nothing is changed."),
            false => builder.set("Progressing", progressing, &reason, &message),
        },
    ];
    conditions.extend(found.updates.deprecations.as_ref().map(|messages| match messages.is_empty() {
        true => builder.set("Deprecated", false, &Reason::NotDeprecated, ""),
        false => builder.set("Deprecated", true, &Reason::Deprecated, &messages.join("\n")),
    }));
    conditions.extend(found.upgradeable.as_deref().map(|against| builder.upgradeable(against)));
    conditions.extend(healthy(&builder, record, found, is_overdue));

    let skipped = record.objects(EntryState::Skipped).into_iter().map(|id| {
        Problem::new(Reason::Skipped, format!("it is optional, and the cluster does not serve {}.", id.api_version))
            .on(id)
    });
    let forced = (!extension.spec.force.is_empty()).then(|| {
        let message = "spec.force switches checks off. Remove it once it has done its job.";
        Problem::new(Reason::Forced, message).on(format!("Extension/{}", extension.name_any()))
    });
    let is_open = |it: &&Problem| it.reason != Reason::OperandsUnknown || !found.updates.has_operands;
    let seen = [
        &found.blockers,
        &found.health.problems,
        &found.health.unready,
        &found.warnings,
        &found.updates.warnings,
        &found.notices,
        &record.warnings,
    ];
    let crds = record.objects(EntryState::Applied).into_iter().filter(|id| id.is_crd());
    ExtensionStatus {
        conditions,
        observed_generation: extension.metadata.generation,
        installed: record.installed.as_ref().map(summary),
        available_updates: found.updates.available.clone(),
        update: found.updates.newest.clone(),
        problems: conditions::bounded(seen.into_iter().flatten().filter(is_open).cloned().chain(forced).chain(skipped)),
        provided_apis: crds.map(|id| id.name.clone()).collect(),
        presentation: record.about.presentation.clone(),
        dependencies: found.dependencies.clone(),
        history: record.history.iter().map(summary).collect(),
    }
}

fn summary(revision: &Revision) -> Installed {
    Installed {
        version: revision.version.clone(),
        bundle: revision.bundle.clone(),
        image: revision.mirrored_bundle().map_or_else(|_| revision.image.clone(), |image| image.to_string()),
        catalog: revision.catalog.clone(),
        catalog_digest: revision.catalog_digest.clone(),
        applied_at: revision.applied_at.clone(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    /// Ready and Progressing, with the reason and message of Ready.
    fn judge(found: &Findings, now: Timestamp) -> String {
        let applied_at = Some(Time(START));
        let installed = Revision { package: "db".into(), version: "1.0.0".into(), applied_at, ..Revision::default() };
        let record = Record { installed: Some(installed), ..Record::default() };
        let status = status(&Extension::new("db", ExtensionSpec::default()), &record, found, now);
        let [ready, progressing] = &status.conditions[..] else { panic!("{status:?}") };
        format!("{} {} {}: {}", ready.status, progressing.status, ready.reason, ready.message)
    }

    #[test]
    fn the_conditions_say_whether_to_wait_or_to_act() {
        let blocked = |reason| Findings { blockers: vec![Problem::new(reason, "why")], ..Findings::default() };
        assert_eq!(judge(&Findings::default(), START), "True False Installed: db 1.0.0 is ready.");
        assert_eq!(
            judge(&blocked(Reason::RegistryError), START),
            "False True RegistryError: why. db 1.0.0 keeps running."
        );
        assert_eq!(judge(&blocked(Reason::Clash), START), "False False Clash: why. db 1.0.0 keeps running.");

        let health = Health { unready: vec![Problem::new(Reason::NotReady, "no pods.")], ..Health::default() };
        let starting = Findings { health, ..Findings::default() };
        assert!(judge(&starting, START).starts_with("False True WorkloadNotReady"));
        assert!(judge(&starting, Timestamp::MAX).starts_with("False False TimedOut"));
    }
}
