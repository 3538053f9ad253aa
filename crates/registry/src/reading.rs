//! Blocking work among futures.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::{ByteStream, Result};

/// Most blobs are tiny, so a reader gets a large buffer only once it has filled a small one.
const FIRST_READ: usize = 32 << 10;
const READ_SIZE: usize = 256 << 10;
/// More chunks than one connection holds at a time.
const BUFFERS: usize = 8;
/// Runs synchronous work without holding up transfers, a lease's renewal or an interrupt.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down, and drops this future next.
        Err(_) => std::future::pending().await,
    }
}

/// Streams what a blocking reader gives. `open` runs on a thread of its own, and passes its reader to the function
/// that it is given. Dropping the stream ends the reading.
pub fn read_stream(
    open: impl FnOnce(&mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> + Send + 'static,
) -> ByteStream {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        if let Err(error) = open(&mut |reader| pump(reader, &sender)) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

/// Streams a file from `offset` on.
pub fn read_file(mut file: File, offset: u64) -> ByteStream {
    read_stream(move |send| {
        file.seek(SeekFrom::Start(offset))?;
        send(&mut file)
    })
}

/// Buffers are used again once the receiver has dropped them, since fresh ones cost a page fault for every 4 KiB.
fn pump(reader: &mut dyn Read, sender: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
    let (mut size, mut lent) = (FIRST_READ, VecDeque::<Bytes>::new());
    loop {
        let is_due = lent.len() >= BUFFERS || lent.front().is_some_and(Bytes::is_unique);
        let returned = if is_due { lent.pop_front().and_then(|buffer| buffer.try_into_mut().ok()) } else { None };
        let mut buffer = returned.filter(|buffer| buffer.len() == size).unwrap_or_else(|| BytesMut::zeroed(size));
        let length = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        let buffer = buffer.freeze();
        if length == 0 || sender.blocking_send(Ok(buffer.slice(..length))).is_err() {
            return Ok(());
        }
        lent.push_back(buffer);
        if length == size {
            size = READ_SIZE;
        }
    }
}
