//! Whom a connection trusts: the system's CAs, `certs.d`, and the exceptions for insecure registries.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Error, Result};

/// Read at the first handshake, so plain HTTP never pays for it. Honours `SSL_CERT_FILE` and `SSL_CERT_DIR`.
static SYSTEM: LazyLock<Roots> = LazyLock::new(|| Roots::new(rustls_native_certs::load_native_certs().certs));

/// Which peers may go without verified TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leniency {
    None,
    Loopback,
    All,
}

impl Leniency {
    /// `name` is a host name or an address, without a port.
    pub fn covers(self, name: &str) -> bool {
        self == Self::All || (self == Self::Loopback && is_loopback(name))
    }
}

pub(crate) fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The certificates configured for one host.
#[derive(Default)]
pub struct Certificates {
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
}

impl Certificates {
    /// `origin` names it in an error.
    pub fn from_ca_pem(pem: &[u8], origin: &str) -> Result<Self> {
        Ok(Self { authorities: parse_certificates(pem, origin)?, identity: None })
    }

    /// `*.crt` are CAs; `NAME.cert` with `NAME.key` is a client certificate.
    pub fn from_dir(dir: &Path) -> Result<Self> {
        let unreadable = |path: &Path, error| Error::config(format!("cannot read `{}`: {error}", path.display()));
        let read = |path: &Path| fs::read(path).map_err(|error| unreadable(path, error));
        let certificates = |path: &Path| parse_certificates(&read(path)?, &format!("`{}`", path.display()));
        let entries = fs::read_dir(dir).map_err(|error| unreadable(dir, error))?;
        let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();

        let mut found = Self::default();
        for path in paths {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("crt") => found.authorities.extend(certificates(&path)?),
                Some("cert") if found.identity.is_none() => {
                    let key_path = path.with_extension("key");
                    let key = read(&key_path).map_err(|error| {
                        error.with_hint("a `.cert` file is a client certificate and needs its key; name a CA `*.crt`")
                    })?;
                    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| {
                        Error::config(format!("`{}` holds no unencrypted private key in PEM", key_path.display()))
                    })?;
                    found.identity = Some((certificates(&path)?, key));
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// `unverified` is set when `leniency` lets a certificate through.
    pub fn into_config(self, leniency: Leniency, unverified: Arc<AtomicBool>) -> Result<ClientConfig> {
        let invalid = |error: rustls::Error| Error::config(format!("cannot set up TLS: {error}"));
        let provider = Arc::new(aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { own: Roots::new(self.authorities), leniency, unverified, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match self.identity {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(invalid),
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

/// Reads PEM, or one certificate in DER as Windows exports it.
fn parse_certificates(bytes: &[u8], origin: &str) -> Result<Vec<CertificateDer<'static>>> {
    let der = CertificateDer::from(bytes);
    if ParsedCertificate::try_from(&der).is_ok() {
        return Ok(vec![der.into_owned()]);
    }
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::config(format!("{origin} holds no readable certificate"))
            .with_hint("it must be PEM, from `-----BEGIN CERTIFICATE-----` to `-----END CERTIFICATE-----`")),
    }
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Roots {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self { store, certificates }
    }
}

#[derive(Debug)]
struct Verifier {
    own: Roots,
    leniency: Leniency,
    unverified: Arc<AtomicBool>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let against = |roots: &Roots| {
            match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, chain, now, self.algorithms.all) {
                // `openssl req -x509` marks a server's self-signed certificate as a CA, and an admin may trust a
                // server's certificate in place of its CA's. Docker and podman accept both when that very
                // certificate is trusted. webpki has checked its dates before it reports either.
                Err(rustls::Error::InvalidCertificate(
                    CertificateError::Other(_) | CertificateError::UnknownIssuer,
                )) if roots.certificates.iter().any(|trusted| trusted == leaf) => Ok(()),
                verdict => verdict,
            }
        };
        against(&self.own).or_else(|_| against(&SYSTEM))?;
        verify_server_name(&parsed, name)
    }
}

/// webpki cannot read a version 1 certificate, which older openssl makes by default. A handshake gets this far with one
/// only if its host may go unverified.
fn unless_unreadable(
    certificate: &CertificateDer<'_>,
    verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    if ParsedCertificate::try_from(certificate).is_ok() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Err(error) = self.verify(leaf, chain, name, now) {
            if !self.leniency.covers(&name.to_str()) {
                return Err(error);
            }
            self.unverified.store(true, Ordering::Relaxed);
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        unless_unreadable(certificate, || verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        unless_unreadable(certificate, || verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
