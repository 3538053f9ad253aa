//! Runs the operators' pods as threads, since containers would take most of the CPU.
//!
//! The rest is real: the Deployment controller makes the pods, and the API server reaches a converter through its
//! Service and endpoints, with the certificate that the installer issued. So it answers only while a pod has it.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::cluster::{POLL, Shared, items, variable};
use super::operator::Converter;
use crate::site::text;

pub const NODE: &str = "threads";
pub const NETWORK: Ipv4Addr = Ipv4Addr::new(10, 245, 0, 1);
pub const PORT: u16 = 9443;
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

struct Webhook {
    tls: Arc<ServerConfig>,
    converter: Converter,
}

/// Those of the running pods, by address.
static WEBHOOKS: Mutex<BTreeMap<IpAddr, Arc<Webhook>>> = Mutex::new(BTreeMap::new());

pub fn serve_webhooks() {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The caller sees any failure.
            std::thread::spawn(move || drop(answer(stream)));
        }
    });
}

/// Answers one request and hangs up, so that no connection outlives its pod.
fn answer(stream: TcpStream) -> Result<(), Box<dyn Error>> {
    let webhook = WEBHOOKS.lock().unwrap().get(&stream.local_addr()?.ip()).cloned().ok_or("no such pod")?;
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(StreamOwned::new(ServerConnection::new(webhook.tls.clone())?, stream));
    let mut length = 0;
    for line in reader.by_ref().lines() {
        match line?.to_lowercase().as_str() {
            "" => break,
            line => length = line.strip_prefix("content-length: ").map_or(Ok(length), str::parse)?,
        }
    }
    let mut request = vec![0; length];
    reader.read_exact(&mut request)?;
    let body = webhook.converter.answer(serde_json::from_slice(&request)?).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    reader.get_mut().write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    Ok(reader.get_mut().flush()?)
}

/// Keeps the node alive and its pods running, until the cluster ends.
pub fn run(shared: &Shared) {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    shared.api.call("POST", "/api/v1/nodes", &json!({"metadata": {"name": NODE}, "status": status})).unwrap();
    shared.api.call("POST", LEASES, &json!({"metadata": {"name": NODE}})).unwrap();
    let (mut renewed, mut last_address) = (Instant::now(), NETWORK.to_bits());
    // By UID, the address of each pod and whether it runs.
    let mut known = BTreeMap::<String, (IpAddr, bool)>::new();
    while shared.is_up() {
        if renewed.elapsed() > Duration::from_secs(5) {
            let lease = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
            _ = shared.api.call("PATCH", &format!("{LEASES}/{NODE}"), &lease);
            renewed = Instant::now();
        }
        let pods = shared.pods();
        for (_, (address, _)) in known.extract_if(.., |uid, _| !pods.iter().any(|it| it["metadata"]["uid"] == **uid)) {
            WEBHOOKS.lock().unwrap().remove(&address);
        }
        for pod in &pods {
            let (address, runs) = known.entry(text(&pod["metadata"]["uid"]).to_owned()).or_insert_with(|| {
                last_address += 1;
                (Ipv4Addr::from_bits(last_address).into(), false)
            });
            if shared.is_down(text(&pod["metadata"]["labels"]["app"]), text(variable(pod, "RELEASE"))) {
                WEBHOOKS.lock().unwrap().remove(address);
                *runs = false;
            } else if !*runs {
                *runs = start(shared, pod, *address).is_some();
            }
            if *runs != is_ready(pod) {
                report(shared, pod, *address, *runs);
            }
        }
        std::thread::sleep(POLL);
    }
    WEBHOOKS.lock().unwrap().clear();
}

pub fn is_ready(pod: &Value) -> bool {
    ferry_testkit::condition(pod, "Ready")["status"] == "True"
}

/// A pod reads its certificate once, and does not start without it.
fn start(shared: &Shared, pod: &Value, address: IpAddr) -> Option<()> {
    let knows = Vec::from_iter(text(variable(pod, "KNOWS")).split(',').map(str::to_owned));
    if knows.len() == 1 {
        return Some(());
    }
    let secret = items(&pod["spec"]["volumes"]).find_map(|volume| volume["secret"]["secretName"].as_str())?;
    let secret = format!("/api/v1/namespaces/{}/secrets/{secret}", text(&pod["metadata"]["namespace"]));
    let secret = shared.api.get(&secret).ok()?;
    let [certificate, key] = ["tls.crt", "tls.key"].map(|key| STANDARD.decode(text(&secret["data"][key])).unwrap());
    let (certificate, key) = (CertificateDer::from_pem_slice(&certificate), PrivateKeyDer::from_pem_slice(&key));
    let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap());
    let converter = Converter { knows, keeps_mood: variable(pod, "KEEPS_MOOD") == "true" };
    WEBHOOKS.lock().unwrap().insert(address, Arc::new(Webhook { tls, converter }));
    Some(())
}

/// The pod has no container statuses, so the installer does not wait for it to stay up.
fn report(shared: &Shared, pod: &Value, address: IpAddr, runs: bool) {
    let (metadata, address) = (&pod["metadata"], address.to_string());
    let ready = json!({"type": "Ready", "status": if runs { "True" } else { "False" }});
    let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [ready]});
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", text(&metadata["namespace"]), text(&metadata["name"]));
    // It may be gone. Otherwise the next round tries again.
    _ = shared.api.call("PATCH", &path, &json!({"status": status}));
}
