//! Turning a blocking reader into a stream.

use std::{
    collections::VecDeque,
    io::{self, Read},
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
/// At this, eight readers weigh about as much as one other thread, so a busy host does not starve them.
#[cfg(target_os = "linux")]
const BACKGROUND_NICENESS: i32 = 10;

/// Streams what a blocking reader gives. `open` runs on a thread of its own, and passes its reader to the function
/// that it is given. Dropping the stream ends the reading.
pub fn read_stream(
    open: impl FnOnce(&mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> + Send + 'static,
) -> ByteStream {
    let (read, stream) = reading(open);
    tokio::task::spawn_blocking(read);
    stream
}

/// As [`read_stream`], for a long read that keeps a core busy, as hashing does. It gives way to the threads that move
/// its bytes on, those of a registry on this host among them.
pub fn read_stream_in_background(
    open: impl FnOnce(&mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> + Send + 'static,
) -> Result<ByteStream> {
    let (read, stream) = reading(open);
    // Not one of the pool's threads, since a priority cannot be raised again.
    std::thread::Builder::new().name("read".to_owned()).spawn(move || {
        // Only Linux has a priority for each thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(BACKGROUND_NICENESS);
        read();
    })?;
    Ok(stream)
}

/// The blocking work, and the stream that it feeds.
fn reading(
    open: impl FnOnce(&mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> + Send + 'static,
) -> (impl FnOnce() + Send + 'static, ByteStream) {
    let (sender, mut receiver) = mpsc::channel(1);
    let read = move || {
        if let Err(error) = open(&mut |reader| pump(reader, &sender)) {
            let _ = sender.blocking_send(Err(error));
        }
    };
    (read, stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures::TryStreamExt;
    use rustix::process::getpriority_process;

    use super::*;

    #[tokio::test]
    async fn a_background_read_lowers_its_own_priority_alone() {
        let niceness = || getpriority_process(None).unwrap();
        let before = niceness();
        let told = read_stream_in_background(move |send| send(&mut &niceness().to_be_bytes()[..])).unwrap();
        assert_eq!(told.try_collect::<Vec<_>>().await.unwrap().concat(), (before + 10).min(19).to_be_bytes());
        assert_eq!(niceness(), before);
    }
}
