//! What can be known of an import by reading the registry. Nothing here writes to it, so it need not wait for a verdict.

use std::sync::Arc;

use ferry_archive::lock::Lock;
use ferry_registry::Blob;
use ferry_report::{Exit, Failure, Finding};

use super::{
    Args,
    ledger::Ledger,
    placement::{self, Placed},
    preflight,
    untouched::Untouched,
};
use crate::{blocking, cluster_resources, content::Content};

pub struct Outlook {
    pub(super) ledger: Ledger,
    pub(super) args: Args,
    pub(super) content: Arc<Content>,
    pub(super) placed: Vec<Placed>,
    pub(super) blobs: Vec<Blob>,
    pub(super) untouched: Untouched,
    /// Warnings, or the reasons for which the import must not begin.
    pub objections: Result<Vec<Finding>, Failure>,
}

impl Outlook {
    pub async fn new(mut ledger: Ledger, args: &Args, content: Content) -> Result<Self, Failure> {
        // A layout that earlier imports chose holds until it is changed, with 0 for none.
        let depth = args.max_nested_paths.or(ledger.imports.last().and_then(|last| last.record.max_nested_paths));
        ledger.destination = ledger.destination.with_max_depth(depth.filter(|depth| *depth > 0))?;
        let content = Arc::new(content);
        let (copy, destination) = (content.clone(), ledger.destination.clone());
        let placed = blocking(move || placement::place(&copy, &destination)).await?;
        let mut blobs = placement::blobs(&placed);
        preflight::add_oc_mirror_places(&ledger.destination, &mut blobs);

        let (no_base, removals, untouched) = futures::join!(
            preflight::check_base(&ledger, &content.lock, &mut blobs, &placed),
            removals(&ledger, args, &content.lock),
            Untouched::new(&ledger, &content.lock, &placed),
        );
        let no_base = no_base?;
        let exit = if no_base.is_some() { Exit::Damaged } else { Exit::Failed };
        let unwritable = cluster_resources::check_writable(&args.out).err().into_iter().flat_map(|out| out.findings);
        let objections = Failure::if_errors(exit, no_base.into_iter().chain(removals?).chain(unwritable).collect());
        Ok(Self { ledger, args: args.clone(), content, placed, blobs, untouched, objections })
    }
}

async fn removals(ledger: &Ledger, args: &Args, lock: &Lock) -> Result<Vec<Finding>, Failure> {
    let allowed = |finding: Finding| Finding { hint: None, ..finding.into_warning() };
    let mut removals = Vec::new();
    for catalog in &lock.catalogs {
        // An oc-mirror script has always replaced the catalog that its last run left.
        let path = ledger.destination.path(&catalog.mirrored.path);
        let mut recorded = ledger.imports.iter().flat_map(|import| &import.record.catalogs);
        let takes_over =
            args.oc_mirror.is_some() && !recorded.any(|old| old.path == path && old.tag == catalog.mirrored.tag);
        let removal = preflight::check_removals(ledger, catalog).await?;
        removals.extend(removal.map(|found| if args.allow_removal || takes_over { allowed(found) } else { found }));
    }
    Ok(removals)
}
