//! Answers "is there such a signature tag?" from one list of a repository's tags, in place of four requests a manifest.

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

/// The tags of a repository that are named after a digest.
pub(crate) type DigestTags = Arc<HashSet<String>>;
type Listing = Arc<OnceCell<(Option<DigestTags>, Instant)>>;

#[derive(Default)]
pub(crate) struct TagCache {
    lookups: AtomicUsize,
    listings: Mutex<HashMap<String, Listing>>,
}

impl TagCache {
    /// `None` means that each tag must be asked for.
    pub(crate) async fn digest_tags(&self, repository: &Repository) -> Option<DigestTags> {
        if self.lookups.fetch_add(1, Relaxed) < ASKED_DIRECTLY {
            return None;
        }
        let listing = {
            let mut listings = lock(&self.listings);
            let listing = listings.entry(repository.name.repository().to_owned()).or_default();
            if listing.get().is_some_and(|(_, listed)| listed.elapsed() > LIFETIME) {
                *listing = Listing::default();
            }
            listing.clone()
        };
        let list = || async {
            let named_after_digest = |tag: &String| tag.starts_with("sha256-") || tag.starts_with("sha512-");
            let tags = match repository.tags().await {
                // distribution says this of a repository that has only untagged manifests.
                Err(error) if error.is_not_found() && error.has_code("NAME_UNKNOWN") => Some(Vec::new()),
                listed => listed.ok(),
            };
            (tags.map(|tags| Arc::new(tags.into_iter().filter(named_after_digest).collect())), Instant::now())
        };
        listing.get_or_init(list).await.0.clone()
    }
}
