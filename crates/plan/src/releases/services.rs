//! The publisher's web services: the update service, the store of signatures, and the graph's data.

use ferry_http::{Url, Web, web};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding};

use super::updates::Updates;
use crate::config::Product;

const UPDATE_VARIABLE: &str = "UPDATE_URL_OVERRIDE";
const SIGNATURE_VARIABLE: &str = "OCP_SIGNATURE_URL";
const GRAPH_DATA_VARIABLE: &str = "FERRY_GRAPH_DATA_URL";
const GRAPH_BASE_VARIABLE: &str = "FERRY_GRAPH_BASE_IMAGE";

const OCP_UPDATES: &str = "https://api.openshift.com/api/upgrades_info/v1/graph";
const OKD_UPDATES: &str = "https://origin-release.ci.openshift.org/graph";
const OCP_SIGNATURES: &str = "https://mirror.openshift.com/pub/openshift-v4/signatures/openshift/release/";
const OKD_SIGNATURES: &str =
    "https://storage.googleapis.com/openshift-ci-release/releases/signatures/openshift/release/";
const GRAPH_BASE: &str = "registry.access.redhat.com/ubi9/ubi:latest";

const MAX_ANSWER_BYTES: u64 = 64 << 20;
/// All signatures of a transfer share one ConfigMap, which holds 1 MiB.
const MAX_SIGNATURE_BYTES: u64 = 64 << 10;
const MOST_SIGNATURES: usize = 16;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn address(name: &str, usual: &str) -> Result<Url, Failure> {
    let url = Url::parse(variable(name).as_deref().unwrap_or(usual)).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Failure::message(Exit::Usage, format!("{name} is not a web address")).hint(format!("write it like {usual}"))
    })
}

fn unreachable(message: String, cause: impl ToString, name: &str) -> Failure {
    let hint = match variable(name) {
        Some(_) => format!("check {name}, and the proxy settings"),
        None => format!("check the network and HTTPS_PROXY, or name another address in {name}"),
    };
    Failure::new(Exit::Failed, Finding::error(Code::ServiceUnavailable, message).cause(cause.to_string()).hint(hint))
}

/// A channel that the service does not know has no releases.
pub async fn updates(web: &Web, product: Product, channel: &str, architecture: &str) -> Result<Updates, Failure> {
    let mut url = address(UPDATE_VARIABLE, if product == Product::Okd { OKD_UPDATES } else { OCP_UPDATES })?;
    url.query_pairs_mut().append_pair("arch", architecture).append_pair("channel", channel);
    let failed =
        |cause| unreachable(format!("cannot use the update service at {}", web::shown(&url)), cause, UPDATE_VARIABLE);
    match web.get(&url, "application/json", MAX_ANSWER_BYTES).await {
        Ok(answer) => Updates::parse(&answer).map_err(failed),
        // How it answers a name that no channel could have.
        Err(error) if error.status() == Some(400) => Ok(Updates::default()),
        Err(error) if error.is_not_found() => {
            Err(failed(format!("{error} for the channel `{channel}`: the address or the channel is wrong")))
        }
        Err(error) => Err(failed(error.to_string())),
    }
}

/// The files `signature-1`, `signature-2` and so on of a payload, unchecked, and where they were looked for.
pub async fn signatures(web: &Web, product: Product, payload: Digest) -> Result<(Vec<Vec<u8>>, String), Failure> {
    let store = address(SIGNATURE_VARIABLE, if product == Product::Okd { OKD_SIGNATURES } else { OCP_SIGNATURES })?;
    let folder = web::below(&store, &format!("{}={}", payload.algorithm().name(), payload.hex()));
    let mut found = Vec::new();
    for number in 1..=MOST_SIGNATURES {
        match web.get(&web::below(&folder, &format!("signature-{number}")), "*/*", MAX_SIGNATURE_BYTES).await {
            Ok(signature) if !found.contains(&signature) => found.push(signature),
            Err(error) if !web::is_absent(&error) => {
                let message = format!("cannot get release signatures from {}", web::shown(&store));
                return Err(unreachable(message, error, SIGNATURE_VARIABLE));
            }
            _ => break,
        }
    }
    Ok((found, web::shown(&folder)))
}

/// A `.tar.gz`, which an update service offers beside its graph.
pub async fn graph_data(web: &Web) -> Result<Vec<u8>, Failure> {
    let mut beside = address(UPDATE_VARIABLE, OCP_UPDATES)?;
    let graph = beside.path().trim_end_matches('/').to_owned();
    let folder = graph.strip_suffix("/v1/graph").or(graph.strip_suffix("/graph")).unwrap_or("/api/upgrades_info");
    beside.set_path(&format!("{folder}/graph-data"));
    let url = match variable(GRAPH_DATA_VARIABLE) {
        Some(_) => address(GRAPH_DATA_VARIABLE, &web::shown(&beside))?,
        None => beside,
    };
    let message = format!("cannot get the graph's data from {}", web::shown(&url));
    web.get(&url, "*/*", MAX_ANSWER_BYTES).await.map_err(|error| unreachable(message, error, GRAPH_DATA_VARIABLE))
}

pub fn graph_base() -> Result<Reference, Failure> {
    let name = variable(GRAPH_BASE_VARIABLE).unwrap_or_else(|| GRAPH_BASE.to_owned());
    let invalid = |error| Failure::message(Exit::Usage, format!("{GRAPH_BASE_VARIABLE} is not an image name: {error}"));
    name.trim_start_matches("docker://").parse().map(Reference::or_latest).map_err(invalid)
}
