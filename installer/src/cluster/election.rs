//! Chooses one of the replicas to lead, through a Lease.
//!
//! As in client-go, a lease has run out once it has been seen unchanged for its duration. The times in it are never
//! compared with a clock, since nodes behind an air gap often disagree on the time of day.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Cluster, Error};
use crate::api::ObjectId;

pub const LEASE: &str = "ferry-installer";

/// How long a renewal lasts, and so how long a dead leader holds up the others.
const LEASE_SECONDS: i32 = 15;
const RENEW_AFTER: Duration = Duration::from_secs(5);
/// A leader gives up this long after it began its last renewal that succeeded, before another can take over.
const PATIENCE: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_secs(2);

/// One replica's time as leader.
pub struct Term {
    cluster: Cluster,
    id: ObjectId,
    identity: String,
    began: Instant,
}

/// A lease that was found, and since when it has been so.
struct Observed(LeaseSpec, Instant);

impl Term {
    /// Returns once the replica `identity` leads.
    pub async fn win(cluster: Cluster, namespace: &str, identity: String) -> Self {
        let id = ObjectId::new("coordination.k8s.io/v1", "Lease", Some(namespace), LEASE);
        let mut term = Self { cluster, id, identity, began: Instant::now() };
        let mut observed = Observed(LeaseSpec::default(), Instant::now());
        loop {
            term.began = Instant::now();
            match timeout(PATIENCE - RENEW_AFTER, term.take(&mut observed)).await {
                Ok(Ok(true)) => return term,
                Ok(Ok(false) | Err(Error::Refused { code: 409, .. })) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot take part in the election"),
                Err(_) => tracing::warn!("cannot take part in the election: the API server is too slow"),
            }
            sleep(POLL).await;
        }
    }

    /// Takes the lease if it is free. Of two that try at once, the API server refuses the second.
    async fn take(&self, observed: &mut Observed) -> Result<bool, Error> {
        let found = self.cluster.get::<Lease>(&self.id).await?;
        // The holder of a deleted lease leads until it notices, so that one has to run out too.
        if let Some(spec) = found.as_ref().and_then(|it| it.spec.as_ref()).filter(|spec| **spec != observed.0) {
            *observed = Observed(spec.clone(), Instant::now());
        }
        let Observed(last, since) = observed;
        // A lease in this name is that of an earlier container of this pod.
        let is_anothers = last.holder_identity.as_ref().is_some_and(|it| !it.is_empty() && *it != self.identity);
        let lasts = Duration::from_secs(last.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs().into());
        if is_anothers && since.elapsed() < lasts {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            lease_transitions: Some(last.lease_transitions.map_or(0, |before| before.saturating_add(1))),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        });
        let metadata =
            ObjectMeta { namespace: self.id.namespace.clone(), name: Some(LEASE.into()), ..Default::default() };
        match found {
            Some(lease) => self.cluster.replace(&json!(Lease { spec, ..lease })).await?,
            None => self.cluster.create(&json!(Lease { metadata, spec })).await?,
        };
        Ok(true)
    }

    /// Changes the lease if this replica holds it, and says whether it does.
    async fn update(&self, change: impl FnOnce(&mut LeaseSpec)) -> Result<bool, Error> {
        let mut lease = self.cluster.get::<Lease>(&self.id).await?.unwrap_or_default();
        let is_ours = |spec: &&mut LeaseSpec| spec.holder_identity.as_ref() == Some(&self.identity);
        let Some(spec) = lease.spec.as_mut().filter(is_ours) else { return Ok(false) };
        change(spec);
        self.cluster.replace(&json!(lease)).await.map(|_| true)
    }

    /// Renews the lease, and returns once another replica has it or may soon.
    pub async fn hold(&self) {
        let mut renewed = self.began;
        while let Ok(Some(again)) = timeout_at(renewed + PATIENCE, self.renew(renewed + RENEW_AFTER)).await {
            renewed = again;
        }
    }

    /// Returns when the attempt that succeeded began, or `None` if the lease is lost.
    async fn renew(&self, due: Instant) -> Option<Instant> {
        sleep_until(due).await;
        loop {
            let began = Instant::now();
            match self.update(|spec| spec.renew_time = Some(MicroTime(Timestamp::now()))).await {
                Ok(is_held) => return is_held.then_some(began),
                Err(error) => tracing::warn!(%error, "cannot renew the lease"),
            }
            sleep(POLL / 2).await;
        }
    }

    /// Lets the next replica take over without waiting.
    pub async fn release(self) {
        if !matches!(timeout(POLL, self.update(|spec| spec.holder_identity = None)).await, Ok(Ok(_))) {
            tracing::warn!("cannot release the lease, so the next leader waits until it runs out");
        }
    }
}
