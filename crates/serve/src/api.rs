//! The pull side of the OCI distribution specification.

use std::error::Error;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{ACCEPT_RANGES, ALLOW, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, LINK, RANGE};
use axum::http::request::Parts;
use axum::http::response::Builder;
use axum::http::{Method, Response, StatusCode};
use ferry_oci::{Digest, media_type};
use ferry_report::{Code, Finding, emit};
use serde_json::{Value, json};

use crate::blobs::{Asked, asked};
use crate::site::{Repository, Site};

const JSON: &str = "application/json";

/// A status, with the specification's error code and a message.
struct Refusal(StatusCode, &'static str, &'static str);

type Answer = Result<(Builder, Body), Refusal>;

const NO_ENDPOINT: Refusal = Refusal(StatusCode::NOT_FOUND, "UNSUPPORTED", "there is no such endpoint");
const NO_REPOSITORY: Refusal = Refusal(StatusCode::NOT_FOUND, "NAME_UNKNOWN", "repository name not known to registry");
const NO_MANIFEST: Refusal = Refusal(StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN", "manifest unknown");
const NO_BLOB: Refusal = Refusal(StatusCode::NOT_FOUND, "BLOB_UNKNOWN", "blob unknown to registry");
const BAD_DIGEST: Refusal = Refusal(StatusCode::BAD_REQUEST, "DIGEST_INVALID", "that is not a digest");
const BAD_NUMBER: Refusal = Refusal(StatusCode::BAD_REQUEST, "PAGINATION_NUMBER_INVALID", "`n` must be a number");
const READ_ONLY: Refusal = Refusal(StatusCode::METHOD_NOT_ALLOWED, "UNSUPPORTED", "this registry is read-only");
const DAMAGED: Refusal = Refusal(StatusCode::INTERNAL_SERVER_ERROR, "UNKNOWN", "the stored content is damaged");

pub async fn answer(State(site): State<Arc<Site>>, request: Parts) -> Result<Response<Body>, StatusCode> {
    let (head, body) = route(&site, &request).await.unwrap_or_else(|Refusal(status, code, message)| {
        let (head, body) = document(JSON, &json!({"errors": [{"code": code, "message": message}]}));
        (head.status(status).header(ALLOW, "GET, HEAD"), body)
    });
    head.header("docker-distribution-api-version", "registry/2.0")
        .body(body)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn route(site: &Site, request: &Parts) -> Answer {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Err(READ_ONLY);
    }
    // The colon of a digest is the only character of a valid path that a client may escape.
    let path = request.uri.path().replace("%3A", ":").replace("%3a", ":");
    let rest = match path.as_str() {
        "/v2" | "/v2/" => return Ok(document(JSON, &json!({}))),
        "/v2/_catalog" => return page(request, site.repositories.keys(), |names| json!({"repositories": names})),
        path => path.strip_prefix("/v2/").ok_or(NO_ENDPOINT)?,
    };
    let (rest, last) = rest.rsplit_once('/').ok_or(NO_ENDPOINT)?;
    let (name, kind) = rest.rsplit_once('/').ok_or(NO_ENDPOINT)?;
    let repository = site.repositories.get(name);
    match (kind, last) {
        ("manifests", _) => manifest(site, repository.ok_or(NO_REPOSITORY)?, last).await,
        ("blobs", _) => blob(site, repository.ok_or(NO_REPOSITORY)?, last, request).await,
        ("tags", "list") => {
            page(request, repository.ok_or(NO_REPOSITORY)?.tags.keys(), |tags| json!({"name": name, "tags": tags}))
        }
        ("referrers", _) => referrers(repository, last, request),
        _ => Err(NO_ENDPOINT),
    }
}

async fn manifest(site: &Site, repository: &Repository, selector: &str) -> Answer {
    let digest = repository.tags.get(selector).copied().or_else(|| selector.parse().ok());
    let stored = digest.filter(|digest| repository.manifests.contains(digest)).and_then(|it| site.content.get(&it));
    let stored = stored.ok_or(NO_MANIFEST)?;
    let manifest = stored.clone().manifest().await.map_err(|error| damaged(&stored.digest, &error))?;
    Ok((content(&stored.digest, manifest.media_type(), manifest.size()), manifest.bytes().clone().into()))
}

async fn blob(site: &Site, repository: &Repository, digest: &str, request: &Parts) -> Answer {
    let digest: Digest = digest.parse().map_err(|_| BAD_DIGEST)?;
    let blob = site.content.get(&digest).filter(|_| repository.blobs.contains(&digest)).ok_or(NO_BLOB)?;
    let (size, head) =
        (blob.size, |length| content(&digest, "application/octet-stream", length).header(ACCEPT_RANGES, "bytes"));
    if request.method == Method::HEAD {
        return Ok((head(size), Body::empty()));
    }
    let (head, range) =
        match asked(request.headers.get(RANGE).and_then(|it| it.to_str().ok()).unwrap_or_default(), size) {
            Asked::Whole => (head(size), 0..size),
            Asked::Part(range) => {
                let stated = format!("bytes {}-{}/{size}", range.start, range.end - 1);
                (head(range.end - range.start).status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, stated), range)
            }
            Asked::Beyond => {
                let head =
                    head(0).status(StatusCode::RANGE_NOT_SATISFIABLE).header(CONTENT_RANGE, format!("bytes */{size}"));
                return Ok((head, Body::empty()));
            }
        };
    let body = blob.clone().body(range, move |error| _ = damaged(&digest, error)).await;
    Ok((head, body.map_err(|error| damaged(&digest, &error))?))
}

/// An unknown repository has an empty list too, because 404 would mean that the registry lacks this endpoint.
fn referrers(repository: Option<&Repository>, subject: &str, request: &Parts) -> Answer {
    let subject: Digest = subject.parse().map_err(|_| BAD_DIGEST)?;
    // No media type has a space, so one stands for a `+` that the client left unescaped.
    let wanted = parameter(request, "artifactType").map(|kind| kind.replace(' ', "+"));
    let all =
        repository.and_then(|repository| repository.referrers.get(&subject)).into_iter().flat_map(|all| all.values());
    let manifests: Vec<_> = all.filter(|referrer| wanted.is_none() || referrer.artifact_type == wanted).collect();
    let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": manifests});
    let (head, body) = document(media_type::OCI_INDEX, &index);
    Ok((if wanted.is_some() { head.header("oci-filters-applied", "artifactType") } else { head }, body))
}

/// At most `n` of the sorted `names`, after `last`.
fn page<'a>(request: &Parts, names: impl Iterator<Item = &'a String>, wrap: impl Fn(&[&String]) -> Value) -> Answer {
    let most = parameter(request, "n").map_or(Ok(usize::MAX), |n| n.parse()).map_err(|_| BAD_NUMBER)?;
    let after = parameter(request, "last").unwrap_or_default();
    let mut rest = names.filter(|name| **name > after);
    let shown: Vec<_> = rest.by_ref().take(most).collect();
    let (head, body) = document(JSON, &wrap(&shown));
    let next = shown.last().filter(|_| rest.next().is_some());
    let link = next.map(|last| format!("<{}?n={most}&last={last}>; rel=\"next\"", request.uri.path()));
    Ok((link.into_iter().fold(head, |head, link| head.header(LINK, link)), body))
}

fn parameter(request: &Parts, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri.query()?.as_bytes());
    pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into_owned())
}

fn document(media_type: &str, value: &Value) -> (Builder, Body) {
    let text = value.to_string();
    (Response::builder().header(CONTENT_TYPE, media_type).header(CONTENT_LENGTH, text.len()), text.into())
}

fn content(digest: &Digest, media_type: &str, length: u64) -> Builder {
    Response::builder()
        .header(CONTENT_TYPE, media_type)
        .header(CONTENT_LENGTH, length)
        .header(ETAG, format!("\"{digest}\""))
        .header("docker-content-digest", digest.to_string())
}

/// Tells the admin what the client is not told.
fn damaged(digest: &Digest, error: &dyn Error) -> Refusal {
    let finding = Finding::error(Code::ContentDamaged, format!("cannot serve {digest}")).caused_by(error);
    emit([&finding.hint("`ferry verify` lists all the damage in an archive")]);
    DAMAGED
}
