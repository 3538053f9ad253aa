//! A token server as the distribution project specifies it, signing real JWTs.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::http::Message;
use crate::{IDENTITY_TOKEN, PASSWORD, USER};

/// The name of both the service and the issuer.
pub(crate) const SERVICE: &str = "ferry-test";
/// An account that may only pull. It has the same password.
pub(crate) const READER: &str = "reader";
const LIFETIME_SECONDS: u64 = 300;

/// A request that the token server answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenRequest {
    pub method: String,
    pub scopes: Vec<String>,
    pub logged_in: bool,
}

pub(crate) struct TokenServer {
    pub address: SocketAddr,
    issuer: Arc<Issuer>,
}

struct Issuer {
    certificate: rcgen::Certificate,
    key: EcdsaKeyPair,
    anonymous_pull: bool,
    requests: Mutex<Vec<TokenRequest>>,
    stopped: AtomicBool,
}

impl TokenServer {
    pub fn start(anonymous_pull: bool) -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let issuer = Arc::new(Issuer {
            certificate: rcgen::CertificateParams::default().self_signed(&key).unwrap(),
            key: EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key.serialize_der()).unwrap(),
            anonymous_pull,
            requests: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), issuer: issuer.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !issuer.stopped.load(Ordering::SeqCst)) {
                let issuer = issuer.clone();
                std::thread::spawn(move || issuer.answer(stream));
            }
        });
        server
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.certificate.pem()
    }

    pub fn requests(&self) -> Vec<TokenRequest> {
        self.issuer.requests.lock().unwrap().clone()
    }
}

impl Drop for TokenServer {
    fn drop(&mut self) {
        self.issuer.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address); // wakes the listener
    }
}

impl Issuer {
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let request = Message::read(&stream, false)?;
        let mut words = request.first_line.split(' ');
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let fields = match method {
            "POST" => form(&String::from_utf8_lossy(&request.body)),
            _ => form(target.split_once('?').unwrap_or_default().1),
        };
        let field = |name: &str| fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let basic = |user| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{PASSWORD}")));
        let is_reader = request.headers.get("authorization") == Some(&basic(READER));
        let login = match field("grant_type") {
            Some("refresh_token") => Some(field("refresh_token") == Some(IDENTITY_TOKEN)),
            Some(_) => Some((field("username"), field("password")) == (Some(USER), Some(PASSWORD))),
            None => request.headers.get("authorization").map(|given| is_reader || *given == basic(USER)),
        };
        let scopes = fields.iter().filter(|(key, _)| key == "scope").flat_map(|(_, value)| value.split_whitespace());
        let asked = TokenRequest {
            method: method.to_owned(),
            scopes: scopes.map(str::to_owned).collect(),
            logged_in: login == Some(true),
        };
        let (status, body) = if login == Some(false) || field("service") != Some(SERVICE) {
            ("401 Unauthorized", json!({"errors": [{"code": "UNAUTHORIZED", "message": "wrong login or service"}]}))
        } else {
            let name = if method == "POST" { "access_token" } else { "token" };
            ("200 OK", json!({name: self.token(&asked, is_reader), "expires_in": LIFETIME_SECONDS}))
        };
        self.requests.lock().unwrap().push(asked);
        let body = body.to_string();
        write!(stream, "HTTP/1.0 {status}\r\nContent-Type: application/json\r\n")?;
        write!(stream, "Content-Length: {}\r\n\r\n{body}", body.len())
    }

    /// As real servers do, it grants what it may of what was asked, and leaves the refusal to the registry.
    fn token(&self, asked: &TokenRequest, is_reader: bool) -> String {
        let grant = |scope: &String| {
            let (kind, rest) = scope.split_once(':')?;
            let (name, actions) = rest.rsplit_once(':')?;
            let allowed = |action: &&str| match *action {
                "pull" => asked.logged_in || self.anonymous_pull,
                _ => asked.logged_in && !is_reader,
            };
            Some(json!({"type": kind, "name": name, "actions": actions.split(',').filter(allowed).collect::<Vec<_>>()}))
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64_STANDARD.encode(self.certificate.der())]});
        let claims = json!({
            "iss": SERVICE, "aud": SERVICE, "sub": if asked.logged_in { USER } else { "" },
            "iat": now, "nbf": now, "exp": now + LIFETIME_SECONDS,
            "access": asked.scopes.iter().filter_map(grant).collect::<Vec<_>>(),
        });
        let signed = [header, claims].map(|part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}

fn form(text: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into();
    text.split('&').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (decode(key), decode(value))).collect()
}
