//! An admission and conversion webhook. It reads its certificate once, as many real ones do.
//!
//! It refuses a resource whose `spec.name` is `nobody`, and converts between v1's `spec.name` and v2's `spec.who`.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

const FOLDER: &str = "/tmp/k8s-webhook-server/serving-certs";

fn main() -> Result<(), Box<dyn Error>> {
    let certificate = CertificateDer::from_pem_file(format!("{FOLDER}/tls.crt"))?;
    let key = PrivateKeyDer::from_pem_file(format!("{FOLDER}/tls.key"))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = Arc::new(
        builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?,
    );
    for stream in TcpListener::bind("0.0.0.0:9443")?.incoming() {
        let (stream, config) = (stream?, config.clone());
        std::thread::spawn(move || {
            if let Err(error) = serve(stream, config) {
                eprintln!("{error}");
            }
        });
    }
    Ok(())
}

/// Answers one request and hangs up, so that each meets the certificate anew.
fn serve(stream: TcpStream, config: Arc<ServerConfig>) -> Result<(), Box<dyn Error>> {
    let mut reader = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
    let mut length = 0;
    for line in reader.by_ref().lines() {
        match line?.to_lowercase().split_once(": ") {
            Some(("content-length", value)) => length = value.parse()?,
            None if length > 0 => break,
            _ => {}
        }
    }
    let body = answer(serde_json::from_reader(reader.by_ref().take(length))?).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(reader.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    Ok(reader.get_mut().flush()?)
}

fn answer(mut review: Value) -> Value {
    let request = review["request"].take();
    review["response"] = match request["objects"].as_array() {
        Some(objects) => {
            let converted = Vec::from_iter(objects.iter().map(|it| convert(it.clone(), &request["desiredAPIVersion"])));
            json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": converted})
        }
        None => {
            let allowed = request["object"]["spec"]["name"] != "nobody";
            json!({"uid": request["uid"], "allowed": allowed, "status": {"message": "nobody cannot be greeted"}})
        }
    };
    review
}

fn convert(mut object: Value, api_version: &Value) -> Value {
    let name = object["spec"].get("name").or(object["spec"].get("who")).cloned();
    let field = if api_version.as_str().is_some_and(|it| it.ends_with("/v2")) { "who" } else { "name" };
    object["spec"] = json!({field: name});
    object["apiVersion"] = api_version.clone();
    object
}
