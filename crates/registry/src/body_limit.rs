//! What is known of the upload requests that a host takes.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use ferry_http::lock;
use ferry_oci::Digest;

use crate::Error;

/// A larger blob goes in chunks even where it need not, since many servers keep nothing of a request that broke.
const CHECKPOINT_BYTES: u64 = 64 << 20;
/// After a 413, each of these is tried in turn. They fit the usual limits of Cloudflare, ECR, GHCR and nginx.
const CHUNK_SIZES: [u64; 6] = [CHECKPOINT_BYTES, 8 << 20, 4 << 20, 1_000_000, 250_000, 60_000];
/// How long a request waits between its headers and its body when it may be refused for its size.
const HESITATION: Duration = Duration::from_millis(500);
/// An upload that fails this often from the same byte on does not fail by chance.
const STRIKES: u32 = 3;

pub(crate) struct BodyLimit {
    /// The largest that may be sent.
    limit: AtomicU64,
    /// The largest that has passed.
    proven: AtomicU64,
    /// An upload has failed. A proxy that refuses a body may hang up at once, and its 413 is lost if we are writing.
    wary: AtomicBool,
    refuses_checkpoints: AtomicBool,
    /// By blob, and the byte from which it was sent.
    strikes: Mutex<HashMap<(Digest, u64), u32>>,
}

/// How one blob is cut into requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    /// The length of each request but the last.
    pub length: u64,
    /// One request would have been allowed.
    by_choice: bool,
}

impl BodyLimit {
    pub(crate) fn new(limit: Option<u64>) -> Self {
        let (proven, wary, refuses_checkpoints, strikes) = Default::default();
        Self { limit: limit.unwrap_or(u64::MAX).max(1).into(), proven, wary, refuses_checkpoints, strikes }
    }

    pub(crate) fn cut(&self, size: u64, min_chunk: u64) -> Cut {
        let limit = self.limit.load(Relaxed);
        let by_choice = limit == u64::MAX && size > CHECKPOINT_BYTES && !self.refuses_checkpoints.load(Relaxed);
        Cut { length: if by_choice { CHECKPOINT_BYTES } else { limit }.max(min_chunk).min(size), by_choice }
    }

    /// Learns from the status that ended an upload. Returns whether the next try will be cut differently.
    pub(crate) fn adapt(&self, cut: Cut, status: Option<u16>) -> bool {
        match (status, CHUNK_SIZES.into_iter().find(|smaller| *smaller < cut.length)) {
            (Some(400 | 405 | 416 | 501), _) if cut.by_choice => self.refuses_checkpoints.store(true, Relaxed),
            (Some(413 | 416), Some(smaller)) => _ = self.limit.fetch_min(smaller, Relaxed),
            _ => return false,
        }
        true
    }

    /// A registry that cannot take a second chunk may lose the upload or fail, where it should refuse. Counts such a
    /// failure, and returns whether blobs go whole from now on.
    pub(crate) fn gives_up_checkpoints(&self, cut: Cut, start: (Digest, u64)) -> bool {
        if !cut.by_choice {
            return false;
        }
        let mut all = lock(&self.strikes);
        let strikes = all.entry(start).or_default();
        *strikes += 1;
        let gives_up = *strikes >= STRIKES;
        self.refuses_checkpoints.fetch_or(gives_up, Relaxed);
        gives_up
    }

    pub(crate) fn hesitation(&self, length: u64) -> Option<Duration> {
        (self.wary.load(Relaxed) && length > self.proven.load(Relaxed)).then_some(HESITATION)
    }

    /// Takes note of how a request of `length` bytes ended.
    pub(crate) fn note(&self, length: u64, failure: Option<&Error>) {
        match failure {
            None => _ = self.proven.fetch_max(length, Relaxed),
            Some(error) => {
                self.wary.fetch_or(!error.has_subject() && matches!(error.status(), None | Some(413)), Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_large_blob_goes_whole_where_chunks_are_refused_and_in_smaller_ones_where_bodies_are_capped() {
        const LARGE: u64 = 1 << 30;

        for (status, next) in [(502, CHECKPOINT_BYTES), (405, LARGE), (416, LARGE), (413, 8 << 20)] {
            let limit = BodyLimit::new(None);
            assert_eq!(limit.cut(1000, 0).length, 1000);
            assert_eq!(limit.adapt(limit.cut(LARGE, 0), Some(status)), status != 502);
            assert_eq!(limit.cut(LARGE, 0).length, next, "{status}");
        }
    }
}
