//! The first contact with a host: which scheme it speaks, and how it wants clients to log in.

use std::time::Duration;

use ferry_http::{Method, Outgoing, Retry, Transport, Url, host};
use futures::FutureExt;
use futures::future::{Either, select};
use tokio::time::{sleep, timeout};

use crate::challenge::Challenge;
use crate::{Error, ErrorKind, Result};

const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Everything waits for the first contact, so one connection that hangs must not decide it.
const SECOND_PING_AFTER: Duration = Duration::from_secs(3);

pub(crate) struct Contact {
    /// The URL of `/v2/`.
    pub root: Url,
    pub challenge: Option<Challenge>,
}

/// Tries `secure`, and `plain` if plain HTTP is allowed. No credentials are sent.
pub(crate) async fn discover(transport: &Transport, secure: &Url, plain: Option<&Url>) -> Result<Contact> {
    let secure = Box::pin(ping(transport, secure));
    let (first, second) = match plain {
        None => return secure.await,
        // One port speaks one scheme, so both can be tried at once. With two ports, TLS goes first.
        Some(plain) if plain.port().is_none() => (secure.await, Box::pin(ping(transport, plain))),
        Some(plain) => match select(secure, Box::pin(ping(transport, plain))).await {
            Either::Left(raced) | Either::Right(raced) => raced,
        },
    };
    let Err(first) = first else { return first };
    second.await.map_err(|second| std::cmp::max_by_key(second, first, relevance))
}

/// The error from the scheme that the server speaks is the one that explains. A TLS port answers plain HTTP with 400.
fn relevance(error: &Error) -> u8 {
    match error.status() {
        Some(400) => 1,
        Some(_) => 4,
        None if error.kind() == ErrorKind::Tls => 0,
        None if error.is_unreachable() => 2,
        None => 3,
    }
}

async fn ping(transport: &Transport, root: &Url) -> Result<Contact> {
    let send = || transport.send(Outgoing::new(Method::GET, root.clone()));
    let either = async {
        tokio::select! {
            reply = send() => reply,
            Ok(reply) = sleep(SECOND_PING_AFTER).then(|()| send()) => Ok(reply),
        }
    };
    let Ok(reply) = timeout(PING_TIMEOUT, either).await else {
        return Err(Error::stalled(&host(root), PING_TIMEOUT).with_retry(Retry::Never));
    };
    let reply = reply?;
    match reply.status().as_u16() {
        200 | 401 | 403 => {
            // The login must not go to a token service that only the target of a redirect names.
            let challenge = Challenge::parse(reply.headers()).filter(|_| reply.url().origin() == root.origin());
            // Reading the body keeps the connection for the next request.
            let _ = reply.bytes(1 << 20).await;
            Ok(Contact { root: root.clone(), challenge })
        }
        404 => {
            let hint = format!("{} serves no registry at /v2/; check its name and port", host(root));
            Err(reply.into_error().await.with_kind(ErrorKind::Refused).with_hint(hint))
        }
        _ => Err(reply.into_error().await),
    }
}
