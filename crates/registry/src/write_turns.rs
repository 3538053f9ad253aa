//! On SQLite, Quay locks its database while it stores a blob, and lets its one worker go on with other requests. Each
//! other write then fails, or stalls the whole server for 10 s. So after the first such failure, a blob is stored alone.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferry_http::{Method, Outgoing};
use tokio::sync::RwLock;

#[derive(Default)]
pub(crate) struct WriteTurns {
    are_needed: AtomicBool,
    turn: RwLock<()>,
}

impl WriteTurns {
    /// Takes note of a server's error from Quay.
    pub(crate) fn failed(&self, request: &Outgoing) {
        self.are_needed.fetch_or(stores_blob(request), Relaxed);
    }

    /// Runs `send` when it is the turn of `request`.
    pub(crate) async fn take<T>(&self, request: &Outgoing, send: impl Future<Output = T>) -> T {
        if matches!(request.method, Method::GET | Method::HEAD) {
            return send.await;
        }
        let is_alone = stores_blob(request) && self.are_needed.load(Relaxed);
        let _alone = if is_alone { Some(self.turn.write().await) } else { None };
        let _with_others = if is_alone { None } else { Some(self.turn.read().await) };
        send.await
    }
}

fn stores_blob(request: &Outgoing) -> bool {
    request.method == Method::PUT && request.url.path().contains("/blobs/uploads/")
}
