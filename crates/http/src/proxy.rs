//! The proxies of the environment, read as podman and Go's other tools read them. reqwest alone would pass over the
//! entries of `NO_PROXY` that have a port or start with `*.`, which are common.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::{Proxy, Url};

use crate::{Error, Result, tls::is_loopback};

/// For any HTTP client of ferry's. Loopback is never asked for through a proxy, which could not reach it.
pub fn proxy_from_env() -> Result<Proxy> {
    let either = variable("ALL_PROXY");
    let address = |name| variable(name).or(either.clone()).map(|(name, text)| parse_address(&name, &text)).transpose();
    let (secure, plain) = (address("HTTPS_PROXY")?, address("HTTP_PROXY")?);
    let exempt = variable("NO_PROXY").map(|(_, list)| list.to_ascii_lowercase()).unwrap_or_default();
    Ok(Proxy::custom(move |url| {
        let proxy = if url.scheme() == "https" { &secure } else { &plain };
        proxy.clone().filter(|_| !is_exempt(&exempt, url))
    }))
}

/// The name under which a variable is set, and its value. An empty one counts as none.
fn variable(name: &str) -> Option<(String, String)> {
    let value = |name: String| std::env::var(&name).ok().map(|value| (name, value.trim().to_owned()));
    [name.to_owned(), name.to_ascii_lowercase()].into_iter().filter_map(value).find(|(_, value)| !value.is_empty())
}

/// The error leaves the value out, since it may hold a password.
fn parse_address(name: &str, text: &str) -> Result<Url> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    Url::parse(&url).map_err(|_| {
        Error::config(format!("{name} is not the address of a proxy"))
            .with_hint("write http://USER:PASSWORD@HOST:PORT, with `/`, `#` and `?` in a password as %2F, %23 and %3F")
    })
}

fn is_exempt(list: &str, url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    let mut entries = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
    is_loopback(host) || entries.any(|entry| covers(entry, host, url.port_or_known_default()))
}

fn covers(entry: &str, host: &str, port: Option<u16>) -> bool {
    if let Ok(network) = entry.parse::<IpNet>() {
        return host.parse::<IpAddr>().is_ok_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err() && !entry.ends_with(']')) {
        Some((_, named)) if named.parse().ok() != port => return false,
        Some((name, _)) => name,
        None => entry,
    };
    let name = name.trim_matches(['[', ']']);
    match host.parse::<IpAddr>() {
        _ if name == "*" => true,
        Ok(address) => name.parse() == Ok(address),
        Err(_) => {
            let domain = name.trim_start_matches('*').trim_matches('.');
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_as_people_write_it() {
        let exempt = |list, host: &str| is_exempt(list, &format!("https://{host}/v2/").parse().unwrap());
        for (list, covered, other) in [
            ("a.test, corp.test", "registry.corp.test:5000", "notcorp.test"),
            (".corp.test", "corp.test", "corp.test.evil"),
            ("*.corp.test", "a.b.corp.test", "test"),
            ("corp.test:5000", "corp.test:5000", "corp.test"),
            ("corp.test:443", "corp.test", "corp.test:5000"),
            ("10.0.0.0/8", "10.200.0.1:5000", "11.0.0.1"),
            ("10.0.0.1:5000,0.2", "10.0.0.1:5000", "10.0.0.2:5000"),
            ("fd00::/8", "[fd12::1]", "10.0.0.1"),
            ("[fd00::1]:5000 fd00::2", "[fd00::1]:5000", "[fd00::1]"),
            ("", "localhost:5000", "corp.test"),
        ] {
            assert!(exempt(list, covered) && !exempt(list, other), "{list}");
        }
        assert!(exempt("*", "10.0.0.1") && exempt("*", "corp.test"));
    }
}
