//! Answers "is there such a tag?" from one list of a repository's tags.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_http::lock;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::Repository;

/// For the first manifests, asking for each tag is quicker: it needs no second round trip.
const ASKED_DIRECTLY: usize = 16;
/// A long-lived client must come to see a new signature.
const LIFETIME: Duration = Duration::from_secs(10);

pub(crate) type Tags = Arc<HashSet<String>>;
type Listing = Arc<OnceCell<(Option<Tags>, Instant)>>;

#[derive(Default)]
pub(crate) struct TagCache {
    lookups: AtomicUsize,
    listings: Mutex<HashMap<String, Listing>>,
}

impl TagCache {
    /// In place of four requests for the signatures of each manifest. `None` means that each tag must be asked for.
    pub(crate) async fn for_signatures(&self, repository: &Repository) -> Option<Tags> {
        if self.lookups.fetch_add(1, Relaxed) < ASKED_DIRECTLY { None } else { self.tags(repository).await }
    }

    /// Whether the login may list the repository, and `tag` is not in it.
    pub(crate) async fn lacks(&self, repository: &Repository, tag: &str) -> bool {
        if self.tags(repository).await.is_some_and(|tags| tags.contains(tag)) {
            // It may have been deleted since.
            lock(&self.listings).remove(repository.name.repository());
        }
        self.tags(repository).await.is_some_and(|tags| !tags.contains(tag))
    }

    async fn tags(&self, repository: &Repository) -> Option<Tags> {
        let listing = {
            let mut listings = lock(&self.listings);
            let listing = listings.entry(repository.name.repository().to_owned()).or_default();
            if listing.get().is_some_and(|(_, listed)| listed.elapsed() > LIFETIME) {
                *listing = Listing::default();
            }
            listing.clone()
        };
        let list = || async {
            let tags = match repository.tags().await {
                // distribution says this of a repository that has only untagged manifests.
                Err(error) if error.is_not_found() && error.has_code("NAME_UNKNOWN") => Some(Vec::new()),
                listed => listed.ok(),
            };
            (tags.map(|tags| Arc::new(tags.into_iter().collect())), Instant::now())
        };
        listing.get_or_init(list).await.0.clone()
    }
}
