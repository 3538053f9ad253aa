//! A proxy before a real registry, to inject faults.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Registry;
use crate::http::Message;

/// In place of a status.
const UNANSWERED: u16 = 0;

/// Speaks plain HTTP on a free loopback port, and also serves as `HTTP_PROXY`, whatever host is asked for.
pub struct Proxy {
    host: String,
    seen: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
    body_limit: Arc<AtomicU64>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Arc<[u8]>,
    /// How many requests had this method and path before, whatever their query.
    pub repeat: usize,
    upstream: String,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    /// After how many bytes of the body the connection breaks, and whether it first hangs until the client gives up.
    breaks: Option<(usize, bool)>,
}

impl Proxy {
    /// `handle` answers each request, usually with [`Request::forward`]. The registry must speak plain HTTP.
    pub fn start(registry: &Registry, handle: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::before(registry.host(), handle)
    }

    /// As [`Self::start`], for any server.
    pub fn before(host: &str, handle: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            host: listener.local_addr().unwrap().to_string(),
            seen: Arc::default(),
            stopped: Arc::default(),
            body_limit: Arc::new(u64::MAX.into()),
        };
        let shared = Arc::new((host.to_owned(), proxy.seen.clone(), handle, proxy.body_limit.clone()));
        let stopped = proxy.stopped.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stopped.load(Relaxed)) {
                let shared = shared.clone();
                thread::spawn(move || serve(stream, &shared.0, &shared.1, &shared.2, shared.3.load(Relaxed)));
            }
        });
        proxy
    }

    /// From now on it answers a larger request with 413 and hangs up, without reading the body.
    pub fn limit_bodies(&self, bytes: u64) {
        self.body_limit.store(bytes, Relaxed);
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The requests so far with this method and with `part` in their path.
    pub fn requests(&self, method: &str, part: &str) -> Vec<Request> {
        self.seen.lock().unwrap().iter().filter(|request| request.is(method, part)).cloned().collect()
    }

    /// Forgets the requests so far.
    pub fn reset(&self) {
        self.seen.lock().unwrap().clear();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
        let _ = TcpStream::connect(&self.host);
    }
}

fn serve(
    mut stream: TcpStream,
    upstream: &str,
    seen: &Mutex<Vec<Request>>,
    handle: &impl Fn(&Request) -> Response,
    body_limit: u64,
) -> io::Result<()> {
    let mut start = [0; 4096];
    if stream.peek(&mut start)? == 0 || !start[0].is_ascii_uppercase() {
        return Ok(()); // TLS
    }
    let start = String::from_utf8_lossy(&start);
    if start.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()) > Some(body_limit) {
        return stream.write_all(b"HTTP/1.1 413 -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    }
    let Message { first_line, headers, body } = Message::read(&stream, false)?;
    let mut words = first_line.split(' ').map(str::to_owned);
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let path = target.strip_prefix("http://").and_then(|url| url.get(url.find('/')?..)).unwrap_or(&target).to_owned();
    let mut request = Request { method, path, headers, body: body.into(), repeat: 0, upstream: upstream.to_owned() };
    {
        let mut seen = seen.lock().unwrap();
        let same = |other: &&Request| other.method == request.method && other.bare_path() == request.bare_path();
        request.repeat = seen.iter().filter(same).count();
        seen.push(request.clone());
    }

    let mut response = if request.method == "CONNECT" { Response::new(502) } else { handle(&request) };
    if request.method != "HEAD" {
        response.headers.insert("content-length".to_owned(), response.body.len().to_string());
    }
    response.headers.insert("connection".to_owned(), "close".to_owned());
    let headers: String = response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let (length, hangs) = response.breaks.unwrap_or((usize::MAX, false));
    let body = if request.method == "HEAD" { &[] } else { &response.body[..length.min(response.body.len())] };
    if response.status != UNANSWERED {
        stream.write_all(&[format!("HTTP/1.1 {} -\r\n{headers}\r\n", response.status).as_bytes(), body].concat())?;
    }
    if hangs {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

impl Request {
    /// Whether it has this method, and `part` in its path.
    pub fn is(&self, method: &str, part: &str) -> bool {
        self.method == method && self.path.contains(part)
    }

    fn bare_path(&self) -> &str {
        self.path.split('?').next().unwrap_or_default()
    }

    /// The registry's own answer.
    pub fn forward(&self) -> Response {
        let exchange = || {
            let mut stream = TcpStream::connect(&self.upstream)?;
            let mut headers = self.headers.clone();
            headers.insert("content-length".to_owned(), self.body.len().to_string());
            let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            let head = format!("{} {} HTTP/1.0\r\n{headers}\r\n", self.method, self.path);
            // A registry that refuses may answer and close before it has read the body.
            let _ = stream.write_all(&[head.as_bytes(), &self.body].concat());
            Message::read(&stream, true)
        };
        exchange().map_or(Response::new(502), |reply| Response {
            status: reply.status(),
            headers: reply.headers,
            body: reply.body,
            breaks: None,
        })
    }

    #[must_use]
    pub fn without_header(&self, name: &str) -> Self {
        let mut request = self.clone();
        request.headers.remove(name);
        request
    }

    #[must_use]
    pub fn with_path(&self, path: &str) -> Self {
        let mut request = self.clone();
        path.clone_into(&mut request.path);
        request
    }
}

impl Response {
    pub fn new(status: u16) -> Self {
        Self { status, headers: BTreeMap::new(), body: Vec::new(), breaks: None }
    }

    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// No answer at all, until the client gives up.
    pub fn silence() -> Self {
        Self::new(UNANSWERED).stall_after(0)
    }

    /// Closes the connection in place of sending this.
    #[must_use]
    pub fn lost(self) -> Self {
        Self { status: UNANSWERED, ..self }
    }

    /// Closes the connection after this many bytes of the body.
    #[must_use]
    pub fn cut_after(self, bytes: usize) -> Self {
        Self { breaks: Some((bytes, false)), ..self }
    }

    /// Falls silent after this many bytes of the body.
    #[must_use]
    pub fn stall_after(self, bytes: usize) -> Self {
        Self { breaks: Some((bytes, true)), ..self }
    }

    /// Changes the last byte of the body.
    #[must_use]
    pub fn corrupted(mut self) -> Self {
        self.body.last_mut().into_iter().for_each(|byte| *byte ^= 1);
        self
    }
}
