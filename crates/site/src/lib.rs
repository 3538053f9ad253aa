//! A site: one destination prefix, and the streams of transfers that share it. `docs/site.md` has its rules.
//!
//! The [`Ledger`] is what ferry has written down in the registry. A [`Site`] adds the inventory that follows from it,
//! and knows the streams. One retention graph says what must stay, for [`prune`], [`delete`] and [`audit`].

mod artifacts;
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
mod lineage;
pub mod lookup;
mod marks;
mod mirror_rules;
pub mod placement;
pub mod probe;
pub mod prune;
pub mod queries;
mod record;
mod record_copies;
mod releases;
mod removal;
mod repositories;
pub mod resources;
mod retention;
mod stand_ins;
mod streams;
mod survey;
mod sweep;

use ferry_registry::Result;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::{
    destination::Destination,
    explain::{OrExplain, grouped, is_absent_or_damaged},
    graph::{Component, Key, Kind, Offer},
    keep::Keep,
    ledger::{Import, Ledger},
    record::{Origin, Record, SignedLock},
    repositories::INSTALLER_PATH,
    streams::Site,
};

/// How many things are in hand at once. The client decides how many of their requests are under way.
const AT_ONCE: usize = 128;

/// The answers in the order of the questions, or the first error.
async fn ask_all<T>(questions: impl IntoIterator<Item: Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(questions).buffered(AT_ONCE).try_collect().await
}
