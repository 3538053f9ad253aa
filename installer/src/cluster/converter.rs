//! Asks a CRD's conversion webhook directly. The API server never shows what a conversion there and back gives.

use axum::http;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::{Cluster, Error};

impl Cluster {
    /// `objects` in `api_version`. `webhook` is the CRD's `spec.conversion.webhook`, which the API server has validated.
    pub async fn convert(&self, webhook: &Value, objects: &[Value], api_version: &str) -> Result<Vec<Value>, Error> {
        let mut offered = webhook["conversionReviewVersions"].as_array().into_iter().flatten();
        let version = offered.find_map(|it| it.as_str().filter(|it| ["v1", "v1beta1"].contains(it))).unwrap_or("v1");
        let review = json!({
            "apiVersion": format!("apiextensions.k8s.io/{version}"), "kind": "ConversionReview",
            "request": {"uid": "ferry", "desiredAPIVersion": api_version, "objects": objects},
        });
        let (server, path) = self.route(&webhook["clientConfig"])?;
        let request = http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json");
        let request = request.body(serde_json::to_vec(&review)?).map_err(failed)?;
        let mut answer: Value = serde_json::from_str(&server.send(request).await?)?;
        match answer.pointer_mut("/response/convertedObjects").map(Value::take) {
            Some(Value::Array(converted)) if converted.len() == objects.len() => Ok(converted),
            _ => Err(Error::Failed(format!("it answers {}", answer["response"]["result"]))),
        }
    }

    /// A Service is reached through the API server, which works from outside the cluster and past network policies.
    fn route(&self, config: &Value) -> Result<(Self, String), Error> {
        let Some(url) = config["url"].as_str() else {
            let service = &config["service"];
            let [namespace, name, path] = ["namespace", "name", "path"].map(|it| service[it].as_str().unwrap_or(""));
            if ![namespace, name].iter().all(|it| super::is_plain_name(it)) {
                return Err(Error::Failed(format!("`{namespace}/{name}` is no Service's name")));
            }
            let port = service["port"].as_u64().unwrap_or(443);
            let path = format!("/api/v1/namespaces/{namespace}/services/https:{name}:{port}/proxy{path}");
            return Ok((self.clone(), path));
        };
        let url: http::Uri = url.parse().map_err(failed)?;
        let root = http::Uri::builder().scheme("https").authority(url.authority().map_or("", |it| it.as_str()));
        let mut direct = kube::Config::new(root.path_and_query("/").build().map_err(failed)?);
        let pem = STANDARD.decode(config["caBundle"].as_str().unwrap_or("")).map_err(failed)?;
        let roots = Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten().map(|it| it.to_vec()));
        direct.root_cert = Some(roots).filter(|roots| !roots.is_empty());
        Ok((Self { client: direct.try_into()?, ..self.clone() }, url.path().to_owned()))
    }
}

fn failed(error: impl ToString) -> Error {
    Error::Failed(error.to_string())
}
