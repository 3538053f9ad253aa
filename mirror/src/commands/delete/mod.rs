//! `ferry delete`: oc-mirror's two phases, from the locks that the registry keeps and with `prune`'s care.

mod choose;
mod dependencies;
mod inherited;
mod list;
mod stock;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, OrFail, count, emit, next, print, print_json, shell_word};
use ferry_verify::place_parser;
use serde::Serialize;

use self::choose::Chosen;
use self::list::{Item, List};
use self::stock::{Key, Stock, Thing, User, key};
use super::prune::sweep;
use crate::config::{AdditionalImage, Config};
use crate::oc_mirror::{ForeignFlags, WORKING_DIR, without_effect};
use crate::options::RegistryArgs;
use crate::publish::{Destination, OrExplain, ledger::Ledger};

const UNREADABLE: &str = "cannot read the registry, so nothing was deleted";
const EXAMPLES: &str = "\
Examples:
  ferry delete -c delete.yaml --generate --workspace file://w docker://reg.inside/m
  ferry delete --delete-yaml-file w/working-dir/delete/delete-images.yaml docker://reg.inside/m";

#[derive(clap::Args)]
#[group(id = "delete")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The registry and prefix that were mirrored to
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,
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
    let outcome = match (&args.delete_yaml_file, &args.config, &args.workspace) {
        (Some(list), ..) => delete(&args, &List::load(list)?).await?,
        (None, Some(config), Some(workspace)) => generate(&args, config, workspace).await?,
        _ => return Err(Failure::message(Exit::Usage, "give `--generate` or `--delete-yaml-file`")),
    };
    if args.json { print_json(&outcome) } else { print(&outcome) }?;
    match outcome.list.filter(|_| !outcome.images.is_empty()) {
        Some(list) => {
            let list = shell_word(list.display());
            let flags = args.registry.flags();
            next(format_args!("ferry delete --delete-yaml-file {list} docker://{}{flags}", args.destination));
        }
        None if outcome.images.is_empty() => {
            next(format_args!("ferry history docker://{}{}", args.destination, args.registry.flags()));
        }
        None => next("run the registry's garbage collection, which frees the space"),
    }
    Ok(Exit::Done)
}

async fn generate(args: &Args, path: &Path, workspace: &Path) -> Result<Outcome, Failure> {
    let (config, warnings) = Config::load_deletion(path)?;
    emit(&warnings);
    let ledger = Ledger::open(&args.registry.destination()?, &args.destination, false).await?;
    let mut stock = Stock::read(&ledger).await?;
    inherited::add_to(&mut stock, &ledger, &config.operators).await?;
    for image in &config.additional_images {
        if !stock.users.iter().any(|user| choose::is_image(image, &user.thing)) {
            look_for(image, &ledger, &mut stock).await?;
        }
    }
    let (mut chosen, warnings) = choose::choose(&config, &stock.users);
    emit(&warnings);
    let needed = dependencies::spare(&ledger, &stock.users, &mut chosen).await?;
    let roles = verdict::images_of(&stock.users, &chosen);
    let (mut outcome, going) = carry_out(&ledger, &mut stock, &chosen, &roles.keys().cloned().collect(), false).await?;
    for (provider, dependant) in needed {
        let (repository, digest) = &stock.users[provider].own;
        outcome.spared.insert(repository.with_digest(*digest), format!("{} depends on it", stock.users[dependant]));
    }

    let item = |(key, (name, original)): (Key, (Reference, Reference))| Item {
        image_reference: match name.tag() {
            Some(tag) => format!("docker://{}:{tag}", name.name()),
            None => format!("docker://{name}"),
        },
        image_name: format!("docker://{original}"),
        role: roles.get(&key).copied().unwrap_or_default().to_owned(),
        digest: Some(key.1),
    };
    let id = args.delete_id.as_ref().map(|id| format!("-{id}")).unwrap_or_default();
    let file = |name| workspace.join(WORKING_DIR).join("delete").join(format!("{name}{id}.yaml"));
    let (list, copy) = (file("delete-images"), file("delete-imageset-config"));
    List::new(going.into_iter().map(item).collect(), ledger.next_number() - 1).save(&list)?;
    let copied = std::fs::read(path).and_then(|bytes| std::fs::write(&copy, bytes));
    copied.or_fail(Exit::Failed, format!("cannot write `{}`", copy.display()))?;
    Ok(Outcome { list: Some(list), ..outcome })
}

/// Finds an image that no import lists on its own: a bundle's, or one that oc-mirror put there.
async fn look_for(image: &AdditionalImage, ledger: &Ledger, stock: &mut Stock) -> Result<(), Failure> {
    let (name, destination) = (&image.name.value, ledger.laid_out()?);
    let repository = destination.name(image.target_repo.as_deref().unwrap_or(name.repository()))?;
    let tag = image.target_tag.as_deref().or(name.tag());
    if let Some(own) = find(ledger, stock, name, (repository, tag, name.digest())).await? {
        let thing = Thing::Image(name.clone(), tag.map(str::to_owned));
        stock.users.push(User { thing, own, uses: BTreeSet::new(), import: 0 });
    }
    Ok(())
}

/// The image that a name in the registry leads to, which is then in `stock`.
async fn find(
    ledger: &Ledger,
    stock: &mut Stock,
    original: &Reference,
    (repository, tag, digest): (Reference, Option<&str>, Option<Digest>),
) -> Result<Option<Key>, Failure> {
    let found = async {
        let digest = match (digest, tag) {
            (None, Some(tag)) => ledger.repository_of(&repository)?.resolve_tag(tag).await?,
            _ => digest,
        };
        let Some(key) = digest.map(|digest| (repository, digest)) else { return Ok(None) };
        let placings = stock.images.get(&key).into_iter().flatten();
        if !placings.into_iter().any(|image| tag.is_none_or(|tag| image.tags.iter().any(|(own, _)| own == tag))) {
            stock.adopt(ledger, original, &key, tag).await?;
        }
        Ok(Some(key))
    };
    found.await.or_explain(UNREADABLE)
}

/// The list may be old, edited or oc-mirror's own, so what is in use is worked out again.
async fn delete(args: &Args, list: &List) -> Result<Outcome, Failure> {
    let items = list.named(&args.destination)?;
    let ledger = Ledger::open(&args.registry.destination()?, &args.destination, false).await?;
    let mut stock = Stock::read(&ledger).await?;
    inherited::add_to(&mut stock, &ledger, &[]).await?;
    let mut listed = BTreeMap::<_, Vec<_>>::new();
    for (item, name) in &items {
        let key = find(&ledger, &mut stock, name, (name.bare(), name.tag(), name.digest())).await?;
        key.into_iter().for_each(|key| listed.entry(key).or_default().push((*item, name)));
    }
    let is_listed = |user: &User| {
        let names_it = |(item, name): &(&Item, &Reference)| match &user.thing {
            _ if item.is_only_used() => false,
            Thing::Image(_, Some(tag)) if name.digest().is_none() => name.tag() == Some(tag),
            _ => true,
        };
        list.last_import.is_none_or(|last| user.import <= last)
            && listed.get(&user.own).is_some_and(|items| items.iter().any(names_it))
    };
    let chosen = (0..stock.users.len()).filter(|at| is_listed(&stock.users[*at])).collect();
    Ok(carry_out(&ledger, &mut stock, &chosen, &listed.into_keys().collect(), true).await?.0)
}

/// Also gives each image that goes, with its name here and its original one.
async fn carry_out(
    ledger: &Ledger,
    stock: &mut Stock,
    chosen: &Chosen,
    asked: &BTreeSet<Key>,
    for_real: bool,
) -> Result<(Outcome, BTreeMap<Key, (Reference, Reference)>), Failure> {
    stock.adopt_inherited(ledger, asked).await.or_explain(UNREADABLE)?;
    let verdict = verdict::decide(stock, chosen, asked);
    let sweeps = sweep::survey(ledger, &verdict.holdings).await?;
    let in_use = verdict.spared.iter().map(|(key, user)| (key.0.with_digest(key.1), format!("{user} uses it")));
    let mut spared: BTreeMap<_, _> = in_use.collect();
    let mut going = BTreeMap::new();
    for (_, sweep) in &sweeps {
        going.extend(sweep.deleted.iter().map(|image| (key(image), (sweep.name(image), image.reference.clone()))));
        let strangers = sweep.spared.iter().map(|image| image.repository.with_digest(image.digest));
        spared.extend(strangers.map(|name| (name, "another tag leads to it".to_owned())));
    }
    let keys: BTreeSet<_> = going.keys().cloned().collect();
    emit(verdict::still_offered(&stock.users, &keys).as_ref());
    if for_real {
        let is_touched = |content| stock.contents.get(content).is_some_and(|images| !images.is_disjoint(&keys));
        sweep::mark(ledger, &sweeps, ledger.imports.iter().filter(|import| is_touched(&import.record.content))).await?;
        // No bundle, release or chart is left whose images have gone.
        let own: BTreeSet<_> = chosen.iter().map(|at| &stock.users[*at].own).collect();
        sweep::delete(sweeps, |image| own.contains(&key(image))).await?;
    }
    let images = going.values().map(|(name, _)| name.clone()).collect();
    Ok((Outcome { deleted: for_real, images, spared, list: None }, going))
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = if self.deleted { "deleted" } else { "would delete" };
        self.images.iter().try_for_each(|image| writeln!(f, "{verb} {image}"))?;
        self.spared.iter().try_for_each(|(image, why)| writeln!(f, "leaving {image}: {why}"))?;
        match self.images.len() {
            0 => write!(f, "nothing to delete"),
            images => write!(f, "{verb} {}", count(images, "image")),
        }
    }
}
