//! A web server whose answers a test makes up, for what no real server here will say.

use std::io::Write;
use std::net::TcpListener;

use crate::http::Message;

/// Serves on loopback until the test process ends, and returns `127.0.0.1:PORT`.
///
/// `answer` is given a request's path, and gives the status with any header lines after it, and the body.
pub fn stub_server(answer: impl Fn(&str) -> (String, String) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let Ok(request) = Message::read(&connection, false) else { continue };
            let (head, body) = answer(request.first_line.split(' ').nth(1).unwrap_or_default());
            // A client may hang up on an answer that it does not like.
            let _ = write!(connection, "HTTP/1.0 {head}\r\n\r\n{body}");
        }
    });
    host
}
