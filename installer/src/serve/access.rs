//! Who may read the catalogs: whoever may list Packages, which show the same.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ferry_oci::Digest;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::cluster::{Cluster, Error};
use crate::sync::locked;

/// How long a verdict lasts, and so how long a right outlasts its removal.
const KEPT_FOR: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 1024;
const MOST_TOKEN_BYTES: usize = 32 << 10;
/// Anyone can ask, and that must not flood the API server.
const PARALLEL_REVIEWS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Allowed,
    Forbidden,
    Unauthenticated,
}

/// By the digest of the token.
#[derive(Default)]
struct Verdicts(HashMap<Digest, (Verdict, Instant)>);

impl Verdicts {
    fn get(&self, token: &Digest, now: Instant) -> Option<Verdict> {
        self.0.get(token).filter(|(_, since)| now < *since + KEPT_FOR).map(|(verdict, _)| *verdict)
    }

    fn insert(&mut self, token: Digest, verdict: Verdict, now: Instant) {
        if self.0.len() >= MOST_KEPT {
            // Made-up tokens do not push out good ones.
            self.0.retain(|_, (verdict, since)| *verdict == Verdict::Allowed && now < *since + KEPT_FOR);
        }
        if self.0.len() < MOST_KEPT {
            self.0.insert(token, (verdict, now));
        }
    }
}

pub struct Authorizer {
    cluster: Cluster,
    verdicts: Mutex<Verdicts>,
    reviews: Semaphore,
}

impl Authorizer {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, verdicts: Mutex::default(), reviews: Semaphore::new(PARALLEL_REVIEWS) }
    }

    async fn verdict(&self, token: &str) -> Result<Verdict, Error> {
        let key = Digest::of(token.as_bytes());
        if let Some(verdict) = locked(&self.verdicts).get(&key, Instant::now()) {
            return Ok(verdict);
        }
        let _turn = self.reviews.acquire().await;
        let (asked, verdict) = (Instant::now(), self.review(token).await?);
        locked(&self.verdicts).insert(key, verdict, asked);
        Ok(verdict)
    }

    async fn review(&self, token: &str) -> Result<Verdict, Error> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let status = self.cluster.review(&review).await?["status"].take();
        if status["authenticated"] != true {
            return Ok(Verdict::Unauthenticated);
        }
        let user = &status["user"];
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "resourceAttributes": {"group": "ferry.airgap", "resource": "packages", "verb": "list"},
        }});
        let is_allowed = self.cluster.review(&review).await?["status"]["allowed"] == true;
        Ok(if is_allowed { Verdict::Allowed } else { Verdict::Forbidden })
    }
}

/// Runs before all else, so that a stranger does not even learn which Catalogs exist.
pub async fn require_token(State(authorizer): State<Arc<Authorizer>>, request: Request, next: Next) -> Response {
    let verdict = match bearer_token(request.headers()) {
        Some(token) => tokio::time::timeout(PATIENCE, authorizer.verdict(token)).await,
        None => Ok(Ok(Verdict::Unauthenticated)),
    };
    match verdict {
        Ok(Ok(Verdict::Allowed)) => next.run(request).await,
        Ok(Ok(Verdict::Forbidden)) => {
            (StatusCode::FORBIDDEN, "this token may not list packages.ferry.airgap\n").into_response()
        }
        Ok(Ok(Verdict::Unauthenticated)) => {
            let advice = "send a valid bearer token that may list packages.ferry.airgap\n";
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response()
        }
        failed => {
            // An error's text could quote the token.
            let code = failed.ok().and_then(|answer| answer.err()?.code());
            tracing::warn!(code, "the API server did not review a token for the catalogs");
            (StatusCode::SERVICE_UNAVAILABLE, "the API server did not review the token; try again\n").into_response()
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|it| scheme.eq_ignore_ascii_case("bearer") && (1..=MOST_TOKEN_BYTES).contains(&it.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_expire_and_stay_few() {
        let (mut verdicts, now, good) = (Verdicts::default(), Instant::now(), Digest::of(b"good"));
        verdicts.insert(good, Verdict::Allowed, now);
        for verdict in [Verdict::Unauthenticated, Verdict::Allowed] {
            for number in 0..3 * MOST_KEPT {
                verdicts.insert(Digest::of(&number.to_be_bytes()), verdict, now);
                assert!(verdicts.0.len() <= MOST_KEPT);
            }
        }
        assert_eq!(verdicts.get(&good, now), Some(Verdict::Allowed));
        assert_eq!(verdicts.get(&good, now + KEPT_FOR), None);
    }
}
