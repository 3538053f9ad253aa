//! A read-only registry over archives and OCI image layouts.

mod api;
mod blobs;
mod layout;
mod site;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::serve::ListenerExt;
use ferry_http::listener::{TlsAcceptor, TlsListener};
use tokio::net::TcpListener;

pub use layout::is_layout;
pub use site::Site;

/// Answers until it is dropped.
pub async fn run(site: Site, listener: TcpListener, tls: Option<TlsAcceptor>) -> io::Result<()> {
    let router = Router::new().fallback(api::answer).with_state(Arc::new(site));
    // Headers and body are written apart, and must not wait for each other's acknowledgement.
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    match tls {
        Some(acceptor) => axum::serve(TlsListener::new(listener, acceptor), router).await,
        None => axum::serve(listener, router).await,
    }
}
