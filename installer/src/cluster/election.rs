//! Chooses one of the replicas to lead, through a Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::time::{Instant, sleep, timeout_at};

use super::Cluster;

pub const LEASE: &str = "ferry-installer";

/// How long a renewal lasts, and so how long a dead leader holds up the others.
const LEASE_SECONDS: u64 = 15;
/// How long before its end the lease is renewed.
const GRACE_SECONDS: u64 = 10;
const POLL: Duration = Duration::from_secs(2);
/// A leader that has seen no renewal for this long gives up, before another can take over.
const PATIENCE: Duration = Duration::from_secs(LEASE_SECONDS - 1 - POLL.as_secs());

#[derive(Clone)]
pub struct Candidate {
    client: kube::Client,
    namespace: String,
    identity: String,
}

/// The time as leader.
pub struct Term {
    candidate: Candidate,
    manager: LeaseManager,
}

impl Cluster {
    pub fn candidate(&self, namespace: &str, identity: &str) -> Candidate {
        Candidate { client: self.client.clone(), namespace: namespace.to_owned(), identity: identity.to_owned() }
    }
}

impl Candidate {
    pub async fn win(self) -> Term {
        loop {
            // By itself, the manager would not look at another's lease again before that runs out.
            tokio::select! {
                outcome = self.acquire() => match outcome {
                    Ok(manager) => return Term { candidate: self, manager },
                    Err(error) => {
                        tracing::warn!(%error, "cannot take part in the election");
                        sleep(POLL).await;
                    }
                },
                () = self.released_by_another() => {}
            }
        }
    }

    async fn acquire(&self) -> Result<LeaseManager, LeaseManagerError> {
        let builder = LeaseManagerBuilder::new(self.client.clone(), LEASE).with_namespace(&self.namespace);
        let builder = builder.with_identity(&self.identity).with_duration(LEASE_SECONDS).with_grace(GRACE_SECONDS);
        let manager = builder.build().await?;
        // An earlier container of this pod may have left a lease in this name that has run out.
        if self.read().await.is_some_and(|lease| self.holds(&lease)) {
            manager.release().await?;
        }
        while !manager.changed().await? {}
        Ok(manager)
    }

    async fn released_by_another(&self) {
        let mut was_taken = false;
        loop {
            match self.read().await {
                Some(lease) if lease.holder_identity.is_some() => was_taken = !self.holds(&lease),
                Some(_) if was_taken => return,
                _ => {}
            }
            sleep(POLL).await;
        }
    }

    async fn read(&self) -> Option<LeaseSpec> {
        Api::<Lease>::namespaced(self.client.clone(), &self.namespace).get(LEASE).await.ok()?.spec
    }

    fn holds(&self, lease: &LeaseSpec) -> bool {
        lease.holder_identity.as_ref() == Some(&self.identity)
    }
}

impl Term {
    /// Renews the lease, and returns once another replica has it or may soon.
    pub async fn hold(&self) {
        let renew = async {
            while !matches!(self.manager.changed().await, Ok(false)) {
                sleep(POLL / 2).await;
            }
        };
        tokio::select! {
            () = renew => {}
            () = self.unconfirmed() => {}
        }
    }

    /// The manager goes on trying through an outage, and does not tell that its lease has run out meanwhile.
    async fn unconfirmed(&self) {
        let (mut renewed, mut deadline) = (None, Instant::now() + PATIENCE);
        let look = || async {
            sleep(POLL).await;
            self.candidate.read().await
        };
        while let Ok(lease) = timeout_at(deadline, look()).await {
            match lease {
                Some(lease) if !self.candidate.holds(&lease) => return,
                Some(lease) if lease.renew_time != renewed => {
                    (renewed, deadline) = (lease.renew_time, Instant::now() + PATIENCE);
                }
                _ => {}
            }
        }
    }

    /// Lets the next replica take over without waiting.
    pub async fn release(self) {
        if !matches!(tokio::time::timeout(POLL, self.manager.release()).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease, so the next leader waits until it runs out");
        }
    }
}
