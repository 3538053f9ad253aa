//! `WWW-Authenticate`, as registries write it. That is not always as RFC 9110 says, and podman accepts it.

use ferry_http::header::{self, HeaderMap};

use crate::token::Service;

const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Challenge {
    Basic,
    Bearer { service: Service, scope: Option<String> },
}

impl Challenge {
    /// Bearer is preferred where both are offered.
    pub(crate) fn parse(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(header::WWW_AUTHENTICATE).into_iter();
        let mut found = None;
        for (scheme, params) in values.flat_map(|value| split(&String::from_utf8_lossy(value.as_bytes()))) {
            let param = |name: &str| params.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
            match (scheme.as_str(), param("realm")) {
                ("bearer", Some(realm)) => {
                    let service = Service { realm, name: param("service") };
                    return Some(Self::Bearer { service, scope: param("scope") });
                }
                ("basic", _) => found = Some(Self::Basic),
                _ => {}
            }
        }
        found
    }
}

/// Each scheme with its parameters. Names are in lower case.
fn split(mut rest: &str) -> Vec<(String, Vec<(String, String)>)> {
    let mut challenges: Vec<(_, Vec<_>)> = Vec::new();
    while !rest.is_empty() {
        let name = word(&mut rest, |letter| letter == '=' || SEPARATORS.contains(&letter)).to_ascii_lowercase();
        match rest.trim_start().strip_prefix('=') {
            Some(after) => {
                rest = after.trim_start();
                let value = value(&mut rest);
                if let Some((_, params)) = challenges.last_mut() {
                    params.push((name, value));
                }
            }
            None => challenges.push((name, Vec::new())),
        }
        rest = rest.trim_start_matches(SEPARATORS);
    }
    challenges
}

fn word<'a>(rest: &mut &'a str, is_end: impl Fn(char) -> bool) -> &'a str {
    let word;
    (word, *rest) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
    word
}

fn value(rest: &mut &str) -> String {
    let Some(quoted) = rest.strip_prefix('"') else {
        return word(rest, |letter| SEPARATORS.contains(&letter)).to_owned();
    };
    let (mut letters, mut value) = (quoted.chars(), String::new());
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    *rest = letters.as_str();
    value
}

#[cfg(test)]
mod tests {
    use ferry_http::header::HeaderValue;

    use super::*;

    fn parse(value: &[u8]) -> Option<Challenge> {
        Challenge::parse(&HeaderMap::from_iter([(header::WWW_AUTHENTICATE, HeaderValue::from_bytes(value).unwrap())]))
    }

    #[test]
    fn finds_bearer_however_it_is_written() {
        let service = Service { realm: "https://t/x".into(), name: Some("s:5000".into()) };
        let bearer = Challenge::Bearer { service, scope: Some("repository:a:pull,push".to_owned()) };
        for value in [
            r#"Basic realm="a,\"b", Bearer realm="https://t/x",service="s:5000",scope="repository:a:pull,push""#,
            r#"bearer Realm="https://t/x" service="s:5000" scope="repository:a:pull,push";"#,
            r#"Bearer realm=https://t/x,service=s:5000,scope="repository:a:pull,push",error="#,
            r#"Negotiate YQ==, Bearer realm = "https://t/x",note="größe",service="s:5000",scope="repository:a:pull,push"#,
        ] {
            assert_eq!(parse(value.as_bytes()).as_ref(), Some(&bearer), "{value}");
        }
        assert_eq!(parse(b"BASIC realm=Gr\xf6\xdfe Registry"), Some(Challenge::Basic));
    }

    #[test]
    fn noise_is_no_challenge() {
        let alphabet = b"ab =,;\"\\\t\xc3\xa0";
        for seed in 0..2000 {
            let dice = ferry_testkit::noise(&seed.to_string(), 12);
            let value = Vec::from_iter(dice.iter().map(|roll| alphabet[usize::from(*roll) % alphabet.len()]));
            assert_eq!(parse(&value), None);
        }
    }
}
