//! Just enough HTTP for loopback, so that tests need no async runtime and do not judge ferry's client by itself.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// A request or a response.
pub(crate) struct Message {
    pub first_line: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Message {
    /// `to_end` says that a message without a length lasts until the connection closes, as responses do.
    pub fn read(stream: &TcpStream, to_end: bool) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines();
        let first_line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut headers = BTreeMap::new();
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            let joined: &mut String = headers.entry(name.to_lowercase()).or_default();
            joined.extend([if joined.is_empty() { "" } else { ", " }, value.trim()]);
        }
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = Vec::new();
        if headers.contains_key("transfer-encoding") {
            while read_chunk(&mut reader, &mut body)? > 0 {}
        } else {
            reader.take(length.unwrap_or(if to_end { u64::MAX } else { 0 })).read_to_end(&mut body)?;
        }
        Ok(Self { first_line, headers, body })
    }

    /// A response's status.
    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or(0)
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert!(self.status() == status, "expected {status}: {} {}", self.first_line, self.body.escape_ascii());
        self
    }
}

fn read_chunk(reader: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<u64> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
    reader.take(size).read_to_end(body)?;
    reader.read_line(&mut line)?;
    Ok(size)
}

pub(crate) fn request(host: &str, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Message {
    let exchange = || {
        let mut stream = TcpStream::connect(host)?;
        stream.set_nodelay(true)?;
        let mut head = format!("{method} {path} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {}\r\n", body.len());
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        stream.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
        Message::read(&stream, true)
    };
    exchange().unwrap_or_else(|error| panic!("{method} http://{host}{path}: {error}"))
}
