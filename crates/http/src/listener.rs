//! Answering over TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use ferry_report::{Exit, Failure, OrFail, read_text};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ResolvesServerCert;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::task::JoinSet;
use tokio_rustls::server::TlsStream;

pub use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 256;

/// An acceptor for a certificate that may change.
pub fn acceptor(certificates: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, rustls::Error> {
    let config =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_no_client_auth().with_cert_resolver(certificates)).into())
}

pub fn acceptor_from_files(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Failure> {
    let chain = read_pem(certificate, "certificate", |pem| {
        CertificateDer::from_pem_slice(pem)?;
        CertificateDer::pem_slice_iter(pem).collect()
    })?;
    let private = read_pem(key, "unencrypted private key", PrivateKeyDer::from_pem_slice)?;
    let pair = CertifiedKey::from_der(chain, private, &default_provider());
    let what = format!("cannot use `{}` with `{}`", certificate.display(), key.display());
    pair.and_then(|pair| acceptor(Arc::new(SingleCertAndKey::from(pair)))).or_fail(Exit::Usage, what)
}

fn read_pem<T>(path: &Path, what: &str, parse: impl Fn(&[u8]) -> Result<T, pem::Error>) -> Result<T, Failure> {
    let text = read_text(path).or_fail(Exit::Usage, format!("cannot read `{}`", path.display()))?;
    // The parser's own error can quote a line of the key.
    parse(text.as_bytes())
        .map_err(|_| Failure::message(Exit::Usage, format!("`{}` has no {what} in PEM", path.display())))
}

type Connection<L> = (TlsStream<<L as Listener>::Io>, <L as Listener>::Addr);

/// Shakes hands with many clients at once, so that a silent one holds up no other.
pub struct TlsListener<L: Listener> {
    plain: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<Connection<L>>>,
}

impl<L: Listener> TlsListener<L> {
    pub fn new(plain: L, acceptor: TlsAcceptor) -> Self {
        Self { plain, acceptor, handshakes: JoinSet::new() }
    }
}

impl<L: Listener<Addr: 'static>> Listener for TlsListener<L> {
    type Io = TlsStream<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = self.plain.accept(), if self.handshakes.len() < MOST_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.plain.local_addr()
    }
}
