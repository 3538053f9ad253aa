//! What the installer answers over HTTP: probes, metrics, and the catalogs' content.

mod access;
mod content;
pub mod tls;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::controllers::catalog::CatalogStore;
use crate::controllers::manager::Replica;
use crate::controllers::metrics;
use crate::decide::tenants::policy::{REFUSAL_PATH, refusal};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn probes_and_metrics(replica: Replica, listener: TcpListener) {
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape));
    tokio::spawn(axum::serve(listener, routes.with_state(replica)).into_future());
}

pub async fn catalogs(
    cluster: &Cluster,
    namespace: &str,
    catalogs: Arc<CatalogStore>,
    listener: TcpListener,
    to_anyone: bool,
) -> Result<(), rustls::Error> {
    let listener = tls::listen(cluster.clone(), namespace.to_owned(), listener).await?;
    let mut routes = content::routes().with_state(catalogs);
    if !to_anyone {
        let authorizer = Arc::new(access::Authorizer::new(cluster.clone()));
        routes = routes.layer(axum::middleware::from_fn_with_state(authorizer, access::require_token));
    }
    let routes = routes.merge(Router::new().route(&format!("{REFUSAL_PATH}/{{extension}}"), post(refuse)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// The API server asks only about what it is to refuse.
async fn refuse(Path(extension): Path<String>, review: String) -> impl IntoResponse {
    let review: Value = serde_json::from_str(&review).unwrap_or_default();
    let status = json!({"code": 403, "reason": "Forbidden", "message": refusal(&extension)});
    let response = json!({"uid": review["request"]["uid"], "allowed": false, "status": status});
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    ([(CONTENT_TYPE, "application/json")], answer.to_string())
}

/// A replica that stands by is ready too: it serves the catalogs.
async fn ready(State(replica): State<Replica>) -> (StatusCode, &'static str) {
    if replica.is_stopping.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn scrape(State(replica): State<Replica>) -> Response {
    let led = replica.is_leader.load(Ordering::Relaxed).then(|| (replica.catalogs.all(), replica.extensions.state()));
    match metrics::encode(&replica.metrics, led) {
        Ok(text) => ([(CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
