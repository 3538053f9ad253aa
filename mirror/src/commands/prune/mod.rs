//! `ferry prune`: deletes what ferry imported and nothing needs any more.

mod keep;
pub mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt,
    path::PathBuf,
};

use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, Size, count, next, print, print_json, shell_word};
use serde::Serialize;

use self::{
    keep::Keep,
    sweep::{Holdings, Sweep},
};
use crate::{
    blocking,
    options::RegistryArgs,
    publish::{
        Destination, OrExplain,
        ledger::{Import, Ledger},
        placement::Placed,
    },
};

#[derive(clap::Args)]
#[group(id = "prune")]
#[command(after_help = "Example:\n  ferry prune docker://registry.inside/mirror --keep running.txt --yes")]
pub struct Args {
    /// The registry and prefix that were imported into
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// Also keep the images of this lock, archive folder or list from `ferry-installer status --images`; can be repeated
    #[arg(long, value_name = "FILE")]
    keep: Vec<PathBuf>,

    /// Delete; without this, only show what would go
    #[arg(long)]
    yes: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pruned {
    deleted: bool,
    kept_imports: Vec<u32>,
    images: BTreeSet<Reference>,
    /// With the children of indexes, and signatures.
    manifests: usize,
    /// Of the blobs that no image which stays has.
    bytes: u64,
    /// Unneeded images that stay because something else in the registry names them.
    spared: BTreeSet<Reference>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let paths = args.keep.clone();
    let keep = blocking(move || Keep::load(&paths)).await?;
    let ledger = Ledger::read(&args.registry.destination()?, &args.destination).await?;
    let (holdings, kept) = sort_images(&ledger, &keep).await?;

    let sweeps = sweep::survey(&ledger, &holdings).await?;
    let mut pruned = summarize(&holdings, sweeps.iter().map(|(_, sweep)| sweep));

    if args.yes && pruned.manifests > 0 {
        let touched = ledger.imports.iter().filter(|import| !kept.contains(&import.record.content));
        sweep::mark(&ledger, &sweeps, touched).await?;
        // No catalog is left offering an image that has gone.
        sweep::delete(sweeps, |image| image.is_catalog).await?;
    }
    pruned.deleted = args.yes;
    pruned.kept_imports =
        ledger.imports.iter().filter(|i| kept.contains(&i.record.content)).map(|i| i.number).collect();
    if args.json { print_json(&pruned) } else { print(&pruned) }?;
    next(next_step(&args, &pruned));
    Ok(Exit::Done)
}

fn next_step(args: &Args, pruned: &Pruned) -> String {
    let registry = format!("docker://{}{}", args.destination, args.registry.flags());
    let keep: String = args.keep.iter().map(|path| format!(" --keep {}", shell_word(path.display()))).collect();
    match () {
        () if pruned.manifests == 0 => format!("ferry history {registry}"),
        () if args.yes => "run the registry's garbage collection, which frees the space".to_owned(),
        () if keep.is_empty() => {
            format!("ferry-installer status --images > running.txt && ferry prune {registry} --keep running.txt")
        }
        () => format!("ferry prune {registry}{keep} --yes"),
    }
}

/// Sorts every image that was ever imported into its repository, and says which transfers are kept whole.
async fn sort_images(
    ledger: &Ledger,
    keep: &Keep,
) -> Result<(BTreeMap<Reference, Holdings>, HashSet<Digest>), Failure> {
    let offered = offered_catalogs(ledger).await?;
    let mut whole: HashSet<_> = ledger.current().iter().map(|import| import.record.content).collect();
    let mut holdings = BTreeMap::<_, Holdings>::new();
    let mut claimed = HashSet::new();
    for import in ledger.distinct() {
        let papers = ledger.papers(import).await?;
        let placed = ledger.placed(import, &papers)?;
        // A catalog that stays must go on offering all its bundles; the newest import that has it sees to that.
        let staying =
            placed.iter().filter(|image| image.is_catalog && (offered.contains(&image.digest) || keep.lists(image)));
        if staying.filter(|catalog| claimed.insert(catalog.digest)).count() > 0
            || placed.iter().all(|image| keep.lists(image))
        {
            whole.insert(import.record.content);
        }
        let listed: HashSet<_> = placed.iter().filter(|image| keep.lists(image)).map(|image| image.digest).collect();
        let bundles = papers.lock.catalogs.iter().flat_map(|catalog| &catalog.bundles);
        let bundles = bundles.filter(|bundle| bundle.image.digest().is_some_and(|digest| listed.contains(&digest)));
        let needed: HashSet<_> = bundles.flat_map(|bundle| bundle.images.values()).chain(&listed).collect();
        for image in placed {
            let Holdings { kept, unneeded } = holdings.entry(image.repository.clone()).or_default();
            let stays = whole.contains(&import.record.content) || needed.contains(&image.digest);
            if stays { kept } else { unneeded }.push(image);
        }
    }
    Ok((holdings, whole))
}

/// What each catalog's tag points to now, which an interrupted import leaves at an older one.
async fn offered_catalogs(ledger: &Ledger) -> Result<HashSet<Digest>, Failure> {
    let recorded = |import: &'_ Import| import.record.catalogs.clone();
    let known: HashSet<_> = ledger.imports.iter().flat_map(recorded).map(|catalog| catalog.digest).collect();
    let mut offered = HashSet::new();
    for catalog in ledger.current().into_iter().flat_map(recorded) {
        let Some(tag) = &catalog.tag else { continue };
        let repository = ledger.destination.open(&ledger.client, &catalog.path)?;
        match repository.resolve_tag(tag).await.or_explain("cannot read a catalog's tag")? {
            Some(digest) if !known.contains(&digest) => {
                let message = format!(
                    "`{}:{tag}` is a catalog that ferry did not import, so what it needs is unknown",
                    repository.name()
                );
                return Err(
                    Failure::message(Exit::Failed, message).hint("import the current archive again, then prune")
                );
            }
            digest => offered.extend(digest),
        }
    }
    Ok(offered)
}

fn summarize<'a>(
    holdings: &'a BTreeMap<Reference, Holdings>,
    sweeps: impl Iterator<Item = &'a Sweep<'a>> + Clone,
) -> Pruned {
    let blobs = |image: &'a Placed| {
        image.manifests.iter().flat_map(|manifest| manifest.blobs()).map(|blob| (blob.digest, blob.size))
    };
    let (deleted, spared) =
        (sweeps.clone().flat_map(|sweep| &sweep.deleted), sweeps.clone().flat_map(|sweep| &sweep.spared));
    let mut freed: BTreeMap<_, _> = deleted.copied().flat_map(blobs).collect();
    for (digest, _) in
        holdings.values().flat_map(|holdings| &holdings.kept).chain(spared.clone().copied()).flat_map(blobs)
    {
        freed.remove(&digest);
    }
    Pruned {
        deleted: false,
        kept_imports: Vec::new(),
        images: sweeps.clone().flat_map(|sweep| sweep.deleted.iter().map(|image| sweep.name(image))).collect(),
        manifests: sweeps.map(|sweep| sweep.manifests.len()).sum(),
        bytes: freed.values().sum(),
        spared: spared.map(|image| image.repository.with_digest(image.digest)).collect(),
    }
}

impl fmt::Display for Pruned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.deleted { "deleted" } else { "would delete" };
        self.images.iter().try_for_each(|image| writeln!(f, "{verb} {image}"))?;
        self.spared
            .iter()
            .try_for_each(|image| writeln!(f, "leaving {image}: a tag that is not ferry's leads to it"))?;
        writeln!(f, "imports kept whole: {}", ferry_report::some_of(&self.kept_imports, 50))?;
        if self.manifests == 0 {
            return write!(f, "nothing to prune");
        }
        let (images, manifests) = (count(self.images.len(), "image"), count(self.manifests, "manifest"));
        write!(f, "{verb} {images} ({manifests}); the registry's garbage collection can then free {}", Size(self.bytes))
    }
}
