//! `ferry delete`: oc-mirror's two phases, from the locks that the registry keeps and with `prune`'s care.

mod choose;
mod list;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ferry_oci::Reference;
use ferry_plan::config::{AdditionalImage, Config, Operator};
use ferry_report::{Exit, Failure, OrFail, count, emit, next, print, print_json, shell_word, write_line};
use ferry_site::delete::{self, Chosen, Contents, Deletion};
use ferry_site::{Component, Keep, Key, Kind, Site};
use ferry_verify::place_parser;
use serde::Serialize;

use self::list::{Item, List, roles};
use super::foreign::ForeignFlags;
use super::history::WORKING_DIR;
use super::list::RED_HAT_CATALOGS;
use crate::keep::KeepArgs;
use crate::options::{RegistryArgs, without_effect};
use crate::publish;

const EXAMPLES: &str = "\
Examples:
  ferry delete -c delete.yaml --generate --workspace file://w docker://reg.inside/m
  ferry delete --delete-yaml-file w/working-dir/delete/delete-images.yaml docker://reg.inside/m";

#[derive(clap::Args)]
#[group(id = "delete")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    site: KeepArgs,
    /// First phase: delete nothing, and list what the config names in working-dir/delete/
    #[arg(long, requires_all = ["config", "workspace"], conflicts_with = "delete_yaml_file")]
    generate: bool,
    /// The DeleteImageSetConfiguration
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder that has working-dir/
    #[arg(long, value_name = "file://DIR", value_parser = place_parser())]
    workspace: Option<PathBuf>,
    /// Ends the names of the files, to keep several lists apart
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    delete_id: Option<String>,
    /// Second phase: delete the images in this list
    #[arg(long, value_name = "FILE", required_unless_present = "generate")]
    delete_yaml_file: Option<PathBuf>,
    /// An image's signatures always go with it
    #[arg(long, hide = true)]
    delete_signatures: bool,
    #[arg(long, hide = true)]
    policy: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    port: Option<u16>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    foreign: ForeignFlags,
    #[command(flatten)]
    registry: RegistryArgs,
}

fn parse_id(text: &str) -> Result<String, &'static str> {
    if ferry_oci::is_tag(text) { Ok(text.to_owned()) } else { Err("an ID has letters, digits, `_`, `.` and `-`") }
}

#[derive(Serialize)]
struct Outcome {
    deleted: bool,
    images: BTreeSet<Reference>,
    /// Each image that was named but stays, and why.
    spared: BTreeMap<Reference, String>,
    /// What the first phase wrote.
    list: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    args.foreign.report()?;
    emit(args.policy.as_ref().map(|_| without_effect("policy", "deleting checks no signatures")).as_ref());
    emit(args.port.map(|_| without_effect("port", "ferry runs no registry of its own")).as_ref());
    let (destination, keep) = (args.site.destination()?, args.site.load().await?);
    let site = async { publish::site(&args.registry.destination()?, &destination).await };
    let outcome = match (&args.delete_yaml_file, &args.config, &args.workspace) {
        (Some(list), ..) => {
            let list = List::load(list)?;
            let items = list.named(&destination)?;
            let select = async |contents: &mut Contents<'_>| select(contents, &items, list.last_import).await;
            Outcome::of(&delete::carry_out(&mut site.await?, &RED_HAT_CATALOGS, select, &keep).await?, true)
        }
        (None, Some(path), Some(workspace)) => {
            let (config, warnings) = Config::load_deletion(path)?;
            emit(&warnings);
            let (list, outcome) = generate(&site.await?, &config, &keep).await?;
            Outcome { list: Some(save(&args, &list, path, workspace)?), ..outcome }
        }
        _ => return Err(Failure::message(Exit::Usage, "give `--generate` or `--delete-yaml-file`")),
    };
    if args.json { print_json(&outcome) } else { print(&outcome) }?;
    let registry = format!("docker://{destination}{}", args.registry.flags());
    match outcome.list.filter(|_| !outcome.images.is_empty()) {
        Some(list) => {
            let list = shell_word(list.display());
            next(format_args!("ferry delete --delete-yaml-file {list} {registry}{}", args.site.flags()));
        }
        None if outcome.images.is_empty() => next(format_args!("ferry history {registry}")),
        None => next("run the registry's garbage collection, which frees the space"),
    }
    Ok(Exit::Done)
}

async fn generate(site: &Site, config: &Config, keep: &Keep) -> Result<(List, Outcome), Failure> {
    let catalog_paths = Vec::from_iter(config.operators.iter().map(Operator::path).chain(RED_HAT_CATALOGS));
    let mut contents = Contents::read(site, &catalog_paths).await?;
    for image in &config.additional_images {
        if !contents.components.iter().any(|component| choose::is_image(image, &component.kind)) {
            look_for(image, site, &mut contents).await?;
        }
    }
    let streams = BTreeSet::from_iter((0..site.ledger.imports.len()).map(|import| site.stream_of(import)));
    let (mut chosen, warnings) = choose::choose(config, &contents.components, streams.len() < 2);
    emit(&warnings);
    let needed = contents.spare_dependencies(&mut chosen).await?;
    let going = || chosen.iter().map(|at| &contents.components[*at]);
    let used = going().flat_map(|it| it.needs.iter().map(|key| (key.clone(), roles(&it.kind).1)));
    let roles: BTreeMap<_, _> = used.chain(going().map(|it| (it.own.clone(), roles(&it.kind).0))).collect();
    let mut deletion = contents.plan(&chosen, &roles.keys().cloned().collect(), keep).await?;
    deletion.spared.extend(needed);

    let item = |(key, (name, original)): (&Key, &(Reference, Reference))| Item {
        image_reference: match name.tag() {
            Some(tag) => format!("docker://{}:{tag}", name.name()),
            None => format!("docker://{name}"),
        },
        image_name: format!("docker://{original}"),
        role: roles.get(key).copied().unwrap_or_default().to_owned(),
        digest: Some(key.1),
    };
    let list = List::new(deletion.images.iter().map(item).collect(), site.ledger.next_number() - 1);
    Ok((list, Outcome::of(&deletion, false)))
}

/// Writes the list and a copy of its config, and returns the list's path.
fn save(args: &Args, list: &List, config: &Path, workspace: &Path) -> Result<PathBuf, Failure> {
    let id = args.delete_id.as_ref().map(|id| format!("-{id}")).unwrap_or_default();
    let file = |name| workspace.join(WORKING_DIR).join("delete").join(format!("{name}{id}.yaml"));
    let (path, copy) = (file("delete-images"), file("delete-imageset-config"));
    list.save(&path)?;
    let copied = std::fs::read(config).and_then(|bytes| ferry_report::replace_file(&copy, &bytes));
    copied.or_fail(Exit::Failed, format!("cannot write `{}`", copy.display())).map(|()| path)
}

/// Finds an image that no import lists on its own: a bundle's, or one that oc-mirror put there.
async fn look_for(image: &AdditionalImage, site: &Site, contents: &mut Contents<'_>) -> Result<(), Failure> {
    let original = &image.name.value;
    let mut name = site.ledger.laid_out()?.name(image.target_repo.as_deref().unwrap_or(original.repository()))?;
    let tag = image.target_tag.as_deref().or(original.tag());
    name = tag.and_then(|tag| name.with_tag(tag).ok()).unwrap_or(name);
    name = original.digest().map(|digest| name.with_digest(digest)).unwrap_or(name);
    if let Some(own) = contents.find(original, &name).await? {
        let kind = Kind::Image(original.clone(), tag.map(str::to_owned));
        contents.components.push(Component { kind, own, needs: BTreeSet::new(), import: 0 });
    }
    Ok(())
}

/// The list may be old, edited or oc-mirror's own, so what is in use is worked out again.
async fn select(
    contents: &mut Contents<'_>,
    items: &[(&Item, Reference)],
    last_import: Option<u32>,
) -> Result<(Chosen, BTreeSet<Key>), Failure> {
    let mut listed = BTreeMap::<_, Vec<_>>::new();
    for (item, name) in items {
        let key = contents.find(name, name).await?;
        key.into_iter().for_each(|key| listed.entry(key).or_default().push((*item, name)));
    }
    let is_listed = |component: &Component| {
        let names_it = |(item, name): &(&Item, &Reference)| match &component.kind {
            _ if item.is_only_used() => false,
            Kind::Image(_, Some(tag)) if name.digest().is_none() => name.tag() == Some(tag),
            _ => true,
        };
        last_import.is_none_or(|last| component.import <= last)
            && listed.get(&component.own).is_some_and(|items| items.iter().any(names_it))
    };
    let chosen = (0..contents.components.len()).filter(|at| is_listed(&contents.components[*at])).collect();
    Ok((chosen, listed.into_keys().collect()))
}

impl Outcome {
    /// Shows the warnings.
    fn of(deletion: &Deletion, deleted: bool) -> Self {
        emit(&deletion.warnings);
        let images = deletion.images.values().map(|(name, _)| name.clone()).collect();
        Self { deleted, images, spared: deletion.spared.clone(), list: None }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = if self.deleted { "deleted" } else { "would delete" };
        self.images.iter().try_for_each(|image| writeln!(f, "{verb} {image}"))?;
        self.spared.iter().try_for_each(|(image, why)| write_line(f, format_args!("leaving {image}: {why}")))?;
        match self.images.len() {
            0 => write!(f, "nothing to delete"),
            images => write!(f, "{verb} {}", count(images, "image")),
        }
    }
}
