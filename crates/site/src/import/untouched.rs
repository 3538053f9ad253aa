//! A shortcut for a large first import. A repository that does not exist has no blob and no tag, so one question
//! about it replaces about four, and with small images the number of requests is what takes the time.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use ferry_oci::{Digest, Reference};
use ferry_registry::{Blob, ByteStream, Client, Need, Result, Sink};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::{sync::OnceCell, task::JoinSet};

use crate::{AT_ONCE, Ledger, placement::Placed};

/// Below this, the extra round trips cost more than they save.
const FEWEST_IMAGES: usize = 32;
/// So many repositories are asked about while the archive is being judged. For more, tokens might expire unused.
const ASKED_AHEAD: usize = 512;
/// An interrupted import leaves blobs in repositories that still look absent. This blob tells the next run so.
const BEGUN: &[u8] = b"ferry has begun an import here\n";

/// The destination, as a sink that asks for no blob in a repository that did not exist.
pub struct Untouched {
    answers: Arc<Answers>,
    /// Dropping it ends the asking.
    _ahead: JoinSet<()>,
}

struct Answers {
    client: Client,
    /// Each is asked about before its first write. Empty where the shortcut does not apply.
    was_absent: HashMap<Reference, OnceCell<bool>>,
}

impl Untouched {
    /// Only reads, and goes on asking in the background. [`Self::begin`] must come before the first upload.
    pub async fn new(ledger: &Ledger, omitted: &BTreeSet<Digest>, placed: &[Placed]) -> Self {
        let images = if may_take_shortcut(ledger, omitted, placed).await { placed } else { &[] };
        let was_absent = images.iter().map(|image| (image.repository.clone(), OnceCell::new())).collect();
        let answers = Arc::new(Answers { client: ledger.client.clone(), was_absent });
        let mut ahead = JoinSet::new();
        ahead.spawn(answers.clone().ask_ahead());
        Self { answers, _ahead: ahead }
    }

    pub fn none(ledger: &Ledger) -> Self {
        let answers = Arc::new(Answers { client: ledger.client.clone(), was_absent: HashMap::new() });
        Self { answers, _ahead: JoinSet::new() }
    }

    /// Leaves the mark that a later run looks for. Without it, the shortcut is not taken.
    pub async fn begin(&mut self, ledger: &Ledger) {
        if !self.answers.was_absent.is_empty() && ledger.repository.put_blob(Bytes::from_static(BEGUN)).await.is_err() {
            *self = Self::none(ledger);
        }
    }

    /// Whether the repository is known to have held nothing before this import. Any doubt counts as no.
    pub async fn includes(&self, name: &Reference) -> bool {
        self.answers.about(name).await
    }
}

impl Answers {
    async fn ask_ahead(self: Arc<Self>) {
        // With more than the host gets at once, the probe would stand in line behind these.
        let at_once = self.client.options().parallel_requests.max(1);
        let names = stream::iter(self.was_absent.keys().take(ASKED_AHEAD));
        names.for_each_concurrent(at_once, |name| self.about(name).map(drop)).await;
    }

    async fn about(&self, name: &Reference) -> bool {
        let Some(answer) = self.was_absent.get(name) else { return false };
        let ask = async || match self.client.repository(name) {
            Ok(repository) => repository.for_push().tags().await.is_err_and(|error| error.is_not_found()),
            Err(_) => false,
        };
        *answer.get_or_init(|| Box::pin(ask())).await
    }
}

async fn may_take_shortcut(ledger: &Ledger, omitted: &BTreeSet<Digest>, placed: &[Placed]) -> bool {
    if !ledger.imports.is_empty() || placed.len() < FEWEST_IMAGES || !omitted.is_empty() {
        return false;
    }
    !ledger.repository.has_blob(&Digest::of(BEGUN)).await.unwrap_or(true)
}

impl Sink for Untouched {
    fn need<'a>(&'a self, blob: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        async move {
            let answers = stream::iter(0..blob.destinations.len()).map(|at| self.includes(&blob.destinations[at]));
            // All are waited for, since a write makes some registries create the repository.
            let is_new = answers.buffer_unordered(AT_ONCE).fold(true, async |all, absent| all && absent).await;
            let is_beside = |source: &Reference| blob.destinations.first().is_some_and(|to| to.host() == source.host());
            if is_new && !blob.sources.iter().any(is_beside) {
                Ok(Need::All)
            } else {
                self.answers.client.need(blob).await
            }
        }
        .boxed()
    }

    fn write<'a>(&'a self, blob: &'a Blob, offset: u64, body: ByteStream) -> BoxFuture<'a, Result<()>> {
        self.answers.client.write(blob, offset, body)
    }
}
