//! No operator runs here, and a webhook that nobody answers would refuse every resource.

use std::error::Error;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_testkit::Pki;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{items, manifests_with};

/// Lets requests pass a bundle's admission webhooks, and gives each CRD that had a converter the `conversion` given.
pub fn replace(bundle: &Path, csv_file: &Path, csv: &mut Value, conversion: &Value) {
    let webhooks = csv["spec"]["webhookdefinitions"].clone();
    if let Some(kept) = csv["spec"].get_mut("webhookdefinitions").and_then(Value::as_array_mut) {
        kept.retain(|it| it["type"] != "ConversionWebhook");
        kept.iter_mut().for_each(|it| it["failurePolicy"] = json!("Ignore"));
        fs::write(csv_file, csv.to_string()).unwrap();
    }
    let converted = Vec::from_iter(items(&webhooks).iter().flat_map(|it| items(&it["conversionCRDs"])));
    let word = if converted.is_empty() { "strategy: Webhook" } else { "CustomResourceDefinition" };
    for (file, mut crd) in manifests_with(bundle, word).filter(|(_, it)| it["kind"] == "CustomResourceDefinition") {
        if converted.contains(&&crd["metadata"]["name"]) || crd["spec"]["conversion"]["strategy"] == "Webhook" {
            crd["spec"]["conversion"] = conversion.clone();
            fs::write(file, crd.to_string()).unwrap();
        }
    }
}

/// Starts a converter that changes only `apiVersion`, and returns the `spec.conversion` that leads to it.
pub fn serve_converter() -> Value {
    let (pki, listener) = (Pki::generate(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (certificate, key) = pki.server();
    let (certificate, key) = (CertificateDer::from_pem_file(certificate), PrivateKeyDer::from_pem_file(key));
    let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap());
    let url = format!("https://{}/convert", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (stream, tls) in listener.incoming().flatten().zip(std::iter::repeat(tls)) {
            // The caller sees any failure.
            std::thread::spawn(move || drop(answer(stream, tls)));
        }
    });
    let client = json!({"url": url, "caBundle": STANDARD.encode(fs::read(pki.ca()).unwrap())});
    json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}})
}

fn answer(stream: TcpStream, tls: Arc<ServerConfig>) -> Result<(), Box<dyn Error>> {
    let mut reader = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, stream));
    let mut length = 0;
    for line in reader.by_ref().lines() {
        match line?.to_lowercase().as_str() {
            "" => break,
            line => length = line.strip_prefix("content-length: ").map_or(Ok(length), str::parse)?,
        }
    }
    let mut review: Value = serde_json::from_reader(reader.by_ref().take(length))?;
    let mut request = review["request"].take();
    let mut objects = request["objects"].take();
    objects.as_array_mut().into_iter().flatten().for_each(|it| it["apiVersion"] = request["desiredAPIVersion"].clone());
    review["response"] = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    let (body, head) = (review.to_string(), "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close");
    reader.get_mut().write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    Ok(reader.get_mut().flush()?)
}
