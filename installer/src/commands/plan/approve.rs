//! `ferry-installer approve`.

use std::collections::BTreeSet;

use ferry_olm::range::{Version, names, parse_lenient_version};
use ferry_report::{Exit, Failure, OrFail, nearest, next, note, print, print_json, shell_word, some_of};
use serde_json::json;

use super::preview;
use super::report::{Operator, Plan, Step};
use crate::api::{Extension, Force, ObjectId, UpdatePolicy};
use crate::commands::survey::Survey;
use crate::decide::snapshot::Snapshot;
use crate::decide::view::View;
use crate::decide::{approval, simulation, spec};
use crate::registry::settings::DEFAULT_NAMESPACE;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ferry-installer approve etcd --dry-run\n  ferry-installer approve etcd 0.9.4")]
pub struct Args {
    /// The name of an Extension with the Manual policy
    name: String,
    /// The highest version to update to [default: the newest that can be reached]
    #[arg(value_parser = |text: &str| parse_lenient_version(text))]
    version: Option<Version>,
    /// Show the plan, and approve nothing
    #[arg(long)]
    dry_run: bool,
    /// The installer's namespace, which holds its pull secrets and CA bundles
    #[arg(long, value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    installer_namespace: String,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let (name, survey) = (&args.name, Survey::take(&args.installer_namespace, &[]).await?);
    let mut snapshot = survey.snapshot.clone();
    let extension = survey.snapshot.extensions.get(name).ok_or_else(|| {
        let meant = nearest(name, snapshot.extensions.keys().map(String::as_str));
        let hint = meant.map_or("`kubectl get extensions` lists them".to_owned(), |it| format!("did you mean `{it}`?"));
        Failure::message(Exit::Usage, format!("the cluster has no Extension `{name}`")).hint(hint)
    })?;
    let view = View::new(&survey.snapshot, name, extension);
    if let Some(installed) = done_before(&view, args.version.as_ref()) {
        note(format_args!("{} is at {installed} already, so there is nothing to approve", shell_word(name)));
        args.json.then(|| print_json(&Plan::default())).transpose()?;
        return Ok(Exit::Done);
    }
    let version = choose(&view, args.version.as_ref())?;
    simulation::edit(&mut snapshot, name, |spec| spec.updates.approved = Some(version.clone()));
    let mut plan = Box::pin(preview::plan(&survey, snapshot.clone())).await;
    if let Some(own) = plan.operators.iter_mut().find(|it| it.extension == *name) {
        Box::pin(look_past_others(&survey, snapshot, own, &version)).await;
    }
    let (mut shown, mut pending) = (BTreeSet::new(), vec![name.clone()]);
    while let Some(name) = pending.pop() {
        if shown.insert(name.clone()) {
            let needed = plan.operators.iter().filter(|it| it.extension == name).flat_map(|it| it.needs.clone());
            let created = plan.operators.iter().filter(|it| it.dependency_of.as_ref() == Some(&name));
            pending.extend(needed.chain(created.map(|it| it.extension.clone())));
        }
    }
    plan.operators.retain(|it| shown.contains(&it.extension));
    // As the resolver sees it, an update that another operator holds is no step.
    let arrives = plan.operators.iter().any(|it| it.extension == *name && it.to.as_ref() == Some(&version));
    if args.json { print_json(&plan) } else { print(&plan) }?;
    let word = shell_word(name);
    if !arrives {
        note(format_args!(
            "{word} cannot reach {version} now. An approval stays, and it goes on once nothing holds it."
        ));
    }
    if args.dry_run {
        next(format_args!("ferry-installer approve {word} {version}"));
    } else {
        store(&survey, extension, &version).await?;
        note(format_args!("approved {word} up to {version}"));
        next(format_args!("ferry-installer status {word}"));
    }
    Ok(if arrives { plan.exit() } else { Exit::Partial })
}

/// The installed version, if the approval asks for no more than an earlier one has brought.
fn done_before(view: &View, asked: Option<&Version>) -> Option<Version> {
    let installed = parse_lenient_version(&view.state.record.installed.as_ref()?.version).ok()?;
    let approved = spec::limits(view.state.spec).ok()?.1?;
    let is_wish = |version: &Version| asked.is_none_or(|asked| names(asked, version));
    let is_done = is_wish(&installed) && spec::approves(&approved, &installed);
    (is_done && !approval::reachable(view).iter().any(|it| is_wish(&it.version))).then_some(installed)
}

/// Adds the steps that other operators hold, with their rights. The approval covers them, and nobody is asked again.
async fn look_past_others(survey: &Survey, mut snapshot: Snapshot, own: &mut Operator, version: &str) {
    if own.path.iter().any(|step| step.version == version) {
        return;
    }
    simulation::edit(&mut snapshot, &own.extension, |spec| spec.force.push(Force::Dependencies));
    let plan = preview::plan(survey, snapshot).await;
    let Some(free) = plan.operators.into_iter().find(|it| it.extension == own.extension) else { return };
    let order = |step: &Step| parse_lenient_version(&step.version).ok();
    let last = own.path.last().and_then(order);
    own.path.extend(free.path.into_iter().filter(|it| order(it) > last).map(|it| Step { is_taken: false, ..it }));
    own.gained.retain(|it| !free.gained.contains(it));
    own.gained.splice(..0, free.gained);
    own.lost = free.lost;
}

fn choose(view: &View, asked: Option<&Version>) -> Result<String, Failure> {
    let (name, own) = (view.name, view.state.spec);
    let refuse = |message: String| Failure::message(Exit::Usage, message);
    if own.updates.policy != UpdatePolicy::Manual {
        return Err(
            refuse(format!("`{name}` takes its updates without an approval")).hint("set spec.updates.policy to Manual")
        );
    }
    if own.paused {
        return Err(refuse(format!("`{name}` is paused, so there is no plan to approve")).hint("remove spec.paused"));
    }
    let reachable = approval::reachable(view);
    let range = spec::limits(own).map_err(|problem| refuse(problem.message))?.0;
    let version = match asked {
        Some(asked) => reachable.iter().map(|it| &it.version).rfind(|it| names(asked, it)),
        None => approval::wanted(view, &reachable).or(reachable.last().map(|it| &it.version)),
    };
    let Some(version) = version else {
        let others = some_of(reachable.iter().rev().map(|it| &it.version), 10);
        return Err(match asked.filter(|_| !reachable.is_empty()) {
            Some(asked) => {
                refuse(format!("no update leads `{name}` to {asked}")).hint(format!("it can reach {others}"))
            }
            None => refuse(format!("`{name}` has no update to approve"))
                .hint(format!("`ferry-installer status {}` says if one is kept away", shell_word(name))),
        });
    };
    if range.is_some_and(|range| !range.contains(version)) {
        return Err(
            refuse(format!("spec.version of `{name}` does not allow {version}")).hint("change or remove spec.version")
        );
    }
    Ok(version.to_string())
}

/// It is written as the installer, so that a dependency stays the installer's.
async fn store(survey: &Survey, extension: &Extension, version: &str) -> Result<(), Failure> {
    let id = ObjectId::ferry("Extension", extension.metadata.name.as_deref().unwrap_or_default());
    let patch = json!({"metadata": {"uid": extension.metadata.uid}, "spec": {"updates": {"approved": version}}});
    survey.cluster.merge_into(&id, None, &patch).await.or_fail(Exit::Failed, format!("cannot change {id}"))
}
