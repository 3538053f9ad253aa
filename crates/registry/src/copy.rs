//! The one copy routine. It moves blobs only: whatever lists them is committed by the caller, once all have arrived.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use ferry_http::{Backoff, ByteStream, Retry, lock};
use ferry_oci::{Digest, Hasher, Reference};
use ferry_report::Step;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use crate::download::SMALL_BLOB;
use crate::{Error, ErrorKind, Options, Result};

/// Wrong bytes are fetched again this often. More would repeat a large download for content that is wrong at its source.
const REFETCHES: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    /// Repositories that have it, in the order to try. Only registries use them.
    pub sources: Vec<Reference>,
    /// Repositories that need it. Only a registry uses them.
    pub destinations: Vec<Reference>,
}

pub trait Source: Send + Sync {
    /// The blob's bytes from `offset` on. They need not be checked.
    fn open<'a>(&'a self, blob: &'a Blob, offset: u64) -> BoxFuture<'a, Result<ByteStream>>;

    /// Whether, read from its start, the blob fails rather than give the last bytes of wrong content. It is then not
    /// hashed a second time.
    fn checks(&self, _blob: &Blob) -> bool {
        false
    }
}

/// How much of a blob a sink lacks.
pub enum Need {
    Nothing,
    All,
    /// The bytes from `offset` on. `hasher` has taken in those before, as the sink holds them.
    Rest {
        offset: u64,
        hasher: Box<Hasher>,
    },
}

pub trait Sink: Send + Sync {
    /// Asked before each try at a blob.
    fn need<'a>(&'a self, blob: &'a Blob) -> BoxFuture<'a, Result<Need>>;

    /// Stores `body` at `offset`, and returns any error that it yields.
    ///
    /// The last bytes of `body` arrive only once the whole blob has matched its digest and size. After a mismatch the
    /// next write starts at 0, whatever [`Self::need`] says. An error of kind `Storage` ends the whole copy.
    fn write<'a>(&'a self, blob: &'a Blob, offset: u64, body: ByteStream) -> BoxFuture<'a, Result<()>>;
}

#[derive(Debug, Default)]
#[must_use = "a copy can have failures"]
pub struct Copied {
    /// How many blobs were written, and their size.
    pub blobs: usize,
    pub bytes: u64,
    /// How many the sink did not need.
    pub present: usize,
    /// Every blob that failed, by digest. If the sink's storage failed, later blobs were not tried.
    pub failures: Vec<(Blob, Error)>,
}

/// Copies blobs, starting them in the order given. Each digest should stand once. A blob that fails does not stop the
/// others. Dropping the future stops everything. With `parallel_blobs` of 1, all blobs move one by one.
///
/// `step` counts bytes, among them those that the sink already had. Several copies can share one.
pub async fn copy(
    blobs: Vec<Blob>,
    source: Arc<dyn Source>,
    sink: Arc<dyn Sink>,
    options: &Options,
    step: Option<&Arc<dyn Step>>,
) -> Copied {
    let run = Arc::new(Run { source, sink, backoff: options.backoff(), step: step.map(Arc::downgrade) });
    let parallel = options.parallel_blobs.max(1);
    let mut small = blobs;
    let large: Vec<_> = small.extract_if(.., |blob| parallel == 1 || blob.size > SMALL_BLOB).collect();
    let mut queues = [(small.into_iter(), parallel.saturating_mul(12)), (large.into_iter(), parallel)];
    let mut tasks = JoinSet::new();
    let mut copied = Copied::default();
    loop {
        for (index, (queue, free)) in queues.iter_mut().enumerate() {
            for blob in queue.take(*free) {
                *free -= 1;
                let run = run.clone();
                tasks.spawn(async move { (index, run.copy_blob(&blob).await, blob) });
            }
        }
        let (index, outcome, blob) = match tasks.join_next().await {
            None => break,
            Some(Ok(finished)) => finished,
            Some(Err(failed)) if failed.is_panic() => std::panic::resume_unwind(failed.into_panic()),
            // Only the runtime's shutdown cancels a task, and nothing may look finished then.
            Some(Err(_)) => std::future::pending().await,
        };
        queues[index].1 += 1;
        match outcome {
            Ok(Outcome::Written) => (copied.blobs, copied.bytes) = (copied.blobs + 1, copied.bytes + blob.size),
            Ok(Outcome::Present) => copied.present += 1,
            Err(error) => {
                let fatal = error.kind() == ErrorKind::Storage;
                copied.failures.push((blob, error));
                if fatal {
                    tasks.shutdown().await;
                    break;
                }
            }
        }
    }
    copied.failures.sort_by_key(|(blob, _)| blob.digest);
    copied
}

enum Outcome {
    Written,
    Present,
}

struct Run {
    source: Arc<dyn Source>,
    sink: Arc<dyn Sink>,
    backoff: Backoff,
    /// A task that an interrupt has not yet stopped must not keep the step going.
    step: Option<Weak<dyn Step>>,
}

/// What one try at a blob has seen of its source.
#[derive(Default)]
struct Tally {
    /// The bytes that it has added to the progress.
    counted: u64,
    mismatched: bool,
    /// Kept here because a sink may wrap or drop the errors of its body.
    failure: Option<Error>,
}

impl Run {
    fn report(&self, change: impl FnOnce(&dyn Step)) {
        if let Some(step) = self.step.as_ref().and_then(Weak::upgrade) {
            change(&*step);
        }
    }

    async fn copy_blob(self: &Arc<Self>, blob: &Blob) -> Result<Outcome> {
        let mut backoff = self.backoff.clone();
        let (mut mismatches, mut furthest) = (0, 0);
        loop {
            let tally = Arc::new(Mutex::new(Tally::default()));
            let outcome = self.attempt(blob, mismatches > 0, &tally).await;
            // A body that outlives its try must not count any more.
            let Tally { counted, mismatched, failure } =
                std::mem::replace(&mut *lock(&tally), Tally { mismatched: true, ..Tally::default() });
            let outcome = failure.map_or(outcome, Err);
            self.report(|step| if outcome.is_ok() { step.advance(blob.size - counted) } else { step.go_back(counted) });
            mismatches += u32::from(mismatched);
            // A large blob on a bad link breaks any number of times, and is worth more tries while they get further.
            if counted > furthest + SMALL_BLOB {
                furthest = counted;
                backoff.reset();
            }
            match outcome {
                Err(_) if mismatched && mismatches <= REFETCHES => {}
                Err(error) => backoff.after(error).await?,
                done => return done,
            }
        }
    }

    async fn attempt(self: &Arc<Self>, blob: &Blob, from_start: bool, tally: &Arc<Mutex<Tally>>) -> Result<Outcome> {
        let (offset, hasher) = match self.sink.need(blob).await? {
            Need::Nothing => return Ok(Outcome::Present),
            Need::Rest { offset, hasher } if !from_start && offset <= blob.size => (offset, *hasher),
            _ => (0, Hasher::new(blob.digest.algorithm())),
        };
        let body = if offset == blob.size { stream::empty().boxed() } else { self.source.open(blob, offset).await? };
        lock(tally).counted = offset;
        self.report(|step| step.advance(offset));

        let (run, tally) = (self.clone(), tally.clone());
        let hasher = (offset > 0 || blob.size == 0 || !self.source.checks(blob)).then_some(hasher);
        let body = checked(body, blob, offset, hasher).inspect(move |next| {
            let mut tally = lock(&tally);
            match next {
                Ok(chunk) if !tally.mismatched => {
                    let length = chunk.len() as u64;
                    tally.counted += length;
                    run.report(|step| step.advance(length));
                }
                Ok(_) => {}
                Err(error) => {
                    tally.mismatched = error.kind() == ErrorKind::Corrupt;
                    tally.failure = Some(error.clone().with_retry(Retry::Never));
                }
            }
        });
        self.sink.write(blob, offset, body.boxed()).await?;
        Ok(Outcome::Written)
    }
}

/// Hashes a blob on its way, and holds its last chunk back until all of it has matched. Without a hasher, only the
/// size is checked.
pub(crate) fn checked(body: ByteStream, blob: &Blob, offset: u64, hasher: Option<Hasher>) -> ByteStream {
    let (digest, size) = (blob.digest, blob.size);
    let corrupt = move |fault: String| Error::new(ErrorKind::Corrupt, fault).about(digest);
    let next = move |state: Option<(ByteStream, u64, Option<Hasher>)>| async move {
        let Some((mut body, mut position, mut hasher)) = state else { return Ok(None) };
        let next = body.try_next().await?;
        let ended = next.is_none();
        let chunk = next.unwrap_or_default();
        position += chunk.len() as u64;
        hasher.iter_mut().for_each(|hasher| hasher.update(&chunk));
        if position < size && !ended {
            return Ok(Some((chunk, Some((body, position, hasher)))));
        }
        if position < size {
            return Err(corrupt(format!("it ends after {position} of {size} bytes")));
        }
        if position > size || (!ended && !crate::download::take(&mut body, 1).await?.iter().all(Bytes::is_empty)) {
            return Err(corrupt(format!("it is longer than its {size} bytes")));
        }
        if hasher.is_some_and(|hasher| hasher.finish() != digest) {
            return Err(corrupt("its content does not match its digest".to_owned()));
        }
        Ok(Some((chunk, None)))
    };
    stream::try_unfold(Some((body, offset, hasher)), next).boxed()
}
