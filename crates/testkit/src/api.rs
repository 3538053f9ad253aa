//! An admin's way to the API server for tests that make too many requests to start a kubectl for each.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::{Node, Running, http, tool};

/// A `kubectl proxy` on loopback, which ends on drop.
pub struct Api {
    _proxy: Running,
    address: String,
}

impl Api {
    /// For a node of [`Node::api_only`].
    pub fn of(node: &Node) -> Option<Self> {
        let mut proxy = tool("kubectl")?.env("KUBECONFIG", node.kubeconfig()).line("proxy --port 0").spawn();
        let address = proxy.wait_for("Starting to serve on ").rsplit(' ').next().unwrap().trim().to_owned();
        Some(Self { _proxy: proxy, address })
    }

    /// The answer, or the status and the message of a refusal. A `PATCH` is a merge patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, (u16, String)> {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = http::request(&self.address, method, path, &[("Content-Type", kind)], body.as_bytes());
        let parsed = serde_json::from_slice::<Value>(&answer.body).ok();
        match (answer.status(), parsed) {
            (200..300, Some(object)) => Ok(object),
            (status, parsed) => {
                let message = parsed.and_then(|it| it["message"].as_str().map(str::to_owned));
                Err((status, message.unwrap_or_else(|| String::from_utf8_lossy(&answer.body).into_owned())))
            }
        }
    }

    pub fn get(&self, path: &str) -> Result<Value, (u16, String)> {
        self.call("GET", path, &Value::Null)
    }

    /// The events of a collection after `resource_version`, until the server or the proxy ends the watch.
    pub fn watch(&self, path: &str, resource_version: &str) -> io::Result<impl Iterator<Item = Value> + use<>> {
        let mut stream = TcpStream::connect(&self.address)?;
        let query = format!("watch=true&timeoutSeconds=86400&resourceVersion={resource_version}");
        write!(stream, "GET {path}?{query} HTTP/1.0\r\nHost: {}\r\n\r\n", self.address)?;
        let body = BufReader::new(stream).lines().map_while(Result::ok).skip_while(|line| !line.is_empty()).skip(1);
        Ok(body.map_while(|line| serde_json::from_str::<Value>(&line).ok().filter(|event| event["type"] != "ERROR")))
    }
}
