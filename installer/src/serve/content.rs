//! Catalog content, in the shape of catalogd's API.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, VARY,
};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ferry_olm::catalog::{Catalog, Query};
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::mpsc;

use crate::controllers::catalog::CatalogStore;

type Shared = State<Arc<CatalogStore>>;
type Refusal = (StatusCode, String);
type Chunks = mpsc::Sender<io::Result<Vec<u8>>>;

pub fn routes() -> Router<Arc<CatalogStore>> {
    Router::new().route("/catalogs/{name}/api/v1/all", get(all)).route("/catalogs/{name}/api/v1/metas", get(metas))
}

async fn all(State(catalogs): Shared, Path(name): Path<String>, headers: HeaderMap) -> Result<Response, Refusal> {
    answer(&catalogs, &name, Query::default(), &headers)
}

async fn metas(
    State(catalogs): Shared,
    Path(name): Path<String>,
    RawQuery(parameters): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let mut query = Query::default();
    for (key, value) in form_urlencoded::parse(parameters.unwrap_or_default().as_bytes()) {
        let field = match &*key {
            "schema" => &mut query.schema,
            "package" => &mut query.package,
            "name" => &mut query.name,
            _ => return Err((StatusCode::BAD_REQUEST, "the parameters are schema, package and name\n".to_owned())),
        };
        *field = field.take().or_else(|| (!value.is_empty()).then(|| value.into_owned()));
    }
    answer(&catalogs, &name, query, &headers)
}

fn answer(catalogs: &CatalogStore, name: &str, query: Query, headers: &HeaderMap) -> Result<Response, Refusal> {
    let known = catalogs.get(name).ok_or((StatusCode::NOT_FOUND, "there is no such Catalog\n".to_owned()))?;
    let Some(content) = known.content.filter(|content| content.unspooled.is_none()) else {
        return Err((
            StatusCode::SERVICE_UNAVAILABLE,
            format!("no content yet; see `kubectl describe catalog {name}`\n"),
        ));
    };
    let header = |name: HeaderName| headers.get(name).and_then(|value| value.to_str().ok());
    let (tag, modified) = (format!("W/\"{}\"", content.digest), SystemTime::from(content.since));
    let is_unchanged = match header(IF_NONE_MATCH) {
        Some(tags) => tags.contains(&content.digest.to_string()),
        None => header(IF_MODIFIED_SINCE).and_then(|it| httpdate::parse_http_date(it).ok()) >= Some(modified),
    };
    let about = [(ETAG, tag), (LAST_MODIFIED, httpdate::fmt_http_date(modified)), (VARY, ACCEPT_ENCODING.to_string())];
    if is_unchanged {
        return Ok((StatusCode::NOT_MODIFIED, about).into_response());
    }
    let gzip = header(ACCEPT_ENCODING).is_some_and(accepts_gzip);
    let (chunks, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        if let Err(error) = send(&content.catalog, &query, gzip, &chunks).await {
            // It breaks the connection, so that the client does not take a part for the whole.
            _ = chunks.send(Err(error)).await;
        }
    });
    let body = Body::from_stream(futures::stream::poll_fn(move |task| receiver.poll_recv(task)));
    let encoding = gzip.then_some([(CONTENT_ENCODING, "gzip")]);
    Ok((about, [(CONTENT_TYPE, "application/jsonl")], encoding, body).into_response())
}

fn accepts_gzip(encodings: &str) -> bool {
    encodings.split(',').any(|encoding| {
        let (name, weight) = encoding.split_once(';').unwrap_or((encoding, ""));
        name.trim().eq_ignore_ascii_case("gzip") && weight.trim().trim_start_matches("q=").parse() != Ok(0.0)
    })
}

/// Holds one blob at a time, however slow the client.
async fn send(catalog: &Catalog, query: &Query, gzip: bool, chunks: &Chunks) -> io::Result<()> {
    let mut encoder = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
    for blob in catalog.query(query) {
        let mut chunk = (blob? + "\n").into_bytes();
        if let Some(encoder) = &mut encoder {
            encoder.write_all(&chunk)?;
            chunk = std::mem::take(encoder.get_mut());
        }
        chunks.send(Ok(chunk)).await.map_err(io::Error::other)?;
    }
    match encoder {
        Some(encoder) => chunks.send(encoder.finish()).await.map_err(io::Error::other),
        None => Ok(()),
    }
}
