//! The certificate of the catalogs' Service, which the replicas share through a Secret.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_http::listener::{TlsListener, acceptor};
use ferry_olm::json::text;
use jiff::Timestamp;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::api::{ObjectId, Problem, Reason};
use crate::apply::certificates::{OWN_SECRET, OWN_SERVICE, ServingCert};
use crate::cluster::Cluster;
use crate::sync::locked;

/// Holds the authority alone, for clients that may not read the Secret.
pub const CA_CONFIG_MAP: &str = "ferry-catalogs-ca";

const LOOK_AGAIN: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
struct Certificate(Mutex<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        locked(&self.0).clone()
    }
}

impl Certificate {
    /// Returns when to do it again.
    async fn refresh(&self, cluster: &Cluster, namespace: &str) -> Duration {
        let outcome = self.try_refresh(cluster, namespace).await;
        outcome
            .inspect_err(|error| tracing::warn!(%error, "cannot share the catalogs' certificate"))
            .map_or(RETRY, |()| LOOK_AGAIN)
    }

    /// Of two replicas that issue one at once, the second fails to store it, and reads the first's next time.
    async fn try_refresh(&self, cluster: &Cluster, namespace: &str) -> Result<(), Problem> {
        let wanted = ServingCert { namespace, service: OWN_SERVICE, secret: OWN_SECRET };
        let (live, mut made) = (cluster.get::<Value>(&wanted.secret_id()).await?, Vec::new());
        wanted.provide(&mut made, live.as_ref(), Timestamp::now())?;
        let mut secret = made.pop().unwrap_or_default();
        let decoded = |key: &str| STANDARD.decode(text(&secret["data"][key])).unwrap_or_default();
        let (key, authority) = (certified(&decoded("tls.crt"), &decoded("tls.key")), decoded("ca.crt"));
        *locked(&self.0) = Some(key.ok_or_else(|| unusable(&wanted))?);
        match live {
            Some(live) if live["data"] == secret["data"] => {}
            Some(live) => {
                secret["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
                cluster.replace(&secret).await?;
            }
            None => drop(cluster.create(&secret).await?),
        }
        let published = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": CA_CONFIG_MAP},
            "data": {"ca.crt": String::from_utf8_lossy(&authority)},
        });
        if cluster.get::<Value>(&ObjectId::of(&published)).await?.is_none_or(|it| it["data"] != published["data"]) {
            cluster.apply(&published).await?;
        }
        Ok(())
    }
}

fn certified(certificate: &[u8], key: &[u8]) -> Option<Arc<CertifiedKey>> {
    let (certificate, key) =
        (CertificateDer::from_pem_slice(certificate).ok()?, PrivateKeyDer::from_pem_slice(key).ok()?);
    CertifiedKey::from_der(vec![certificate], key, &default_provider()).ok().map(Arc::new)
}

fn unusable(wanted: &ServingCert) -> Problem {
    Problem::new(Reason::SettingInvalid, "its key does not fit its certificate. Delete it for a new one.")
        .on(wanted.secret_id())
}

pub async fn listen(
    cluster: Cluster,
    namespace: String,
    plain: TcpListener,
) -> Result<TlsListener<TcpListener>, rustls::Error> {
    let certificate = Arc::new(Certificate::default());
    let acceptor = acceptor(certificate.clone())?;
    let mut wait = certificate.refresh(&cluster, &namespace).await;
    if wait == RETRY {
        // The other replica was faster.
        wait = certificate.refresh(&cluster, &namespace).await;
    }
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(wait).await;
            wait = certificate.refresh(&cluster, &namespace).await;
        }
    });
    Ok(TlsListener::new(plain, acceptor))
}
