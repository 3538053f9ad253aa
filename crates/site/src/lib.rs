//! A site: one destination prefix, and the streams of transfers that share it. `docs/site.md` has its rules.
//!
//! The [`Ledger`] is what ferry has written down in the registry. A [`Site`] adds the inventory that follows from it,
//! and knows the streams. One retention graph says what must stay, for [`prune`], [`delete`] and [`audit`].

pub mod audit;
pub mod delete;
mod destination;
mod explain;
pub mod export;
mod graph;
pub mod import;
mod inventory;
mod keep;
mod lease;
mod ledger;
mod marks;
mod observer;
pub mod placement;
pub mod prune;
pub mod queries;
mod record;
mod removal;
pub mod resources;
mod retention;
mod streams;
mod survey;
mod sweep;

use ferry_archive::Transfer;

pub use self::{
    destination::Destination,
    explain::{OrExplain, grouped, is_absent_or_damaged},
    graph::{Component, Key, Kind, Offer},
    keep::Keep,
    ledger::{Import, LEDGER_PATH, Ledger},
    observer::{Observer, Step},
    record::{Origin, Record, SignedLock},
    streams::Site,
};

/// How many things are in hand at once. The client decides how many of their requests are under way.
const AT_ONCE: usize = 128;

/// Runs synchronous work without holding up transfers, a lease's renewal or an interrupt.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down, and drops this future next.
        Err(_) => std::future::pending().await,
    }
}
