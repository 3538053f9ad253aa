//! What the installer answers over HTTP: probes, metrics, and the catalogs' content.

mod access;
mod content;
pub mod tls;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::controller::Context;
use crate::metrics;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn probes_and_metrics(context: &Arc<Context>, listener: TcpListener) {
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape));
    tokio::spawn(axum::serve(listener, routes.with_state(context.clone())).into_future());
}

pub async fn catalogs(context: &Arc<Context>, listener: TcpListener, to_anyone: bool) -> Result<(), rustls::Error> {
    let listener = tls::listen(context, listener).await?;
    let mut routes = content::routes().with_state(context.clone());
    if !to_anyone {
        let authorizer = Arc::new(access::Authorizer::new(context.cluster.clone()));
        routes = routes.layer(axum::middleware::from_fn_with_state(authorizer, access::require_token));
    }
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// A replica that stands by is ready too: it serves the catalogs.
async fn ready(State(context): State<Arc<Context>>) -> (StatusCode, &'static str) {
    if context.is_stopping() { (StatusCode::SERVICE_UNAVAILABLE, "stopping\n") } else { (StatusCode::OK, "ok\n") }
}

async fn scrape(State(context): State<Arc<Context>>) -> Response {
    match metrics::encode(&context) {
        Ok(text) => ([(CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
