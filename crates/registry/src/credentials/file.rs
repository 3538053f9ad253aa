//! Reads one credential file: podman's `auth.json`, Docker's `config.json` or a pull secret.

use std::collections::BTreeMap;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Login, Secret, canonical_host};
use crate::{Error, Result};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Default, Deserialize)]
pub(super) struct AuthFile {
    auths: Option<BTreeMap<String, AuthEntry>>,
    #[serde(rename = "credhelpers")]
    cred_helpers: Option<BTreeMap<String, String>>,
    #[serde(rename = "credsstore")]
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct AuthEntry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

impl AuthFile {
    /// Stands for a helper that is asked about every host.
    pub(super) fn with_store(helper: &str) -> Self {
        Self { creds_store: Some(helper.to_owned()), ..Self::default() }
    }

    pub(super) fn parse(bytes: &[u8], origin: &str) -> Result<Self> {
        let hint = r#"it must be JSON like {"auths": {"HOST": {"auth": "BASE64 OF USER:PASSWORD"}}}"#;
        let invalid =
            |fault: String| Error::config(format!("{origin} is not a credential file: {fault}")).with_hint(hint);
        let text = ferry_report::decode_text(bytes).map_err(|error| invalid(error.to_string()))?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        if !text.trim_start().starts_with('{') {
            return Err(invalid("it does not start with `{`".to_owned()));
        }
        // serde's own messages can quote a value, which may be a password.
        let mut json = serde_json::Deserializer::from_str(&text);
        let whole = serde::Deserializer::deserialize_map(&mut json, Sections)
            .and_then(|whole| json.end().map(|()| as_go_reads(whole)))
            .map_err(|error| invalid(format!("broken JSON at line {}, column {}", error.line(), error.column())))?;
        let mut file = Self::deserialize(&whole).map_err(|_| {
            let is_wrong = |key: &&str| {
                let key = key.to_ascii_lowercase();
                Self::deserialize(serde_json::json!({&key: whole[&key]})).is_err()
            };
            let key = ["auths", "credHelpers", "credsStore"].into_iter().find(is_wrong).unwrap_or_default();
            invalid(format!("`{key}` has a value of the wrong type"))
        })?;
        if file.auths.is_none() {
            if whole["kind"] == "Secret" {
                let hint = "save the decoded value of its `.dockerconfigjson` key";
                return Err(invalid("it is a Kubernetes Secret".to_owned()).with_hint(hint));
            }
            // The old `.dockercfg` form has no `auths` around its entries.
            file.auths = serde_json::from_value(whole).ok();
        }
        Ok(file)
    }

    /// What `credHelpers` says of a host. An empty name exempts the host from `credsStore`.
    fn helper_name(&self, host: &str) -> Option<&String> {
        self.cred_helpers.iter().flatten().find(|(key, _)| canonical_key(key) == host).map(|(_, name)| name)
    }

    pub(super) fn own_helper(&self, host: &str) -> Option<Login> {
        self.helper_name(host).filter(|name| !name.is_empty()).cloned().map(Login::Helper)
    }

    pub(super) fn store(&self, host: &str) -> Option<Login> {
        let is_exempt = self.helper_name(host).is_some_and(String::is_empty);
        let name = self.creds_store.clone().filter(|name| !name.is_empty() && !is_exempt)?;
        // `docker login` leaves an empty entry for each host that it put in the store.
        let is_listed = self.auths.iter().flatten().any(|(key, _)| canonical_key(key) == host);
        Some(if is_listed { Login::Helper(name) } else { Login::AnyHostHelper(name) })
    }

    /// The entry with the longest key that is the repository, a namespace above it, or its host.
    pub(super) fn stored(&self, host: &str, repository: &str, origin: &str) -> Result<Option<Secret>> {
        let name = format!("{host}/{repository}/");
        let mut matches: Vec<_> = (self.auths.iter().flatten())
            .map(|(key, entry)| (canonical_key(key), key, entry))
            .filter(|(scope, ..)| name.starts_with(&format!("{scope}/")))
            .collect();
        matches.sort_by_key(|(scope, key, _)| (std::cmp::Reverse(scope.len()), scope != *key));
        let secret = |(_, key, entry): (String, &String, &AuthEntry)| {
            let invalid = || Error::config(format!("the `auth` of `{key}` in {origin} is not USER:PASSWORD in base64"));
            entry.secret().map(|secret| secret.ok_or_else(invalid))
        };
        matches.into_iter().find_map(secret).transpose()
    }
}

impl AuthEntry {
    /// `None` for an empty entry, and `Some(None)` for a broken one.
    fn secret(&self) -> Option<Option<Secret>> {
        let given = |field: &Option<String>| field.clone().filter(|value| !value.is_empty());
        if let Some(token) = given(&self.registrytoken) {
            return Some(Some(Secret::RegistryToken(token)));
        }
        if let Some(token) = given(&self.identitytoken) {
            return Some(Some(Secret::IdentityToken(token)));
        }
        if let Some(auth) = given(&self.auth) {
            return Some(decode_auth(&auth));
        }
        Some(Some(Secret::Password { user: given(&self.username)?, password: given(&self.password)? }))
    }
}

/// Reads the top of a file. podman and Docker join a section that stands twice, as in files that were merged by hand.
struct Sections;

impl<'de> serde::de::Visitor<'de> for Sections {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> std::result::Result<Value, A::Error> {
        let mut all = serde_json::Map::new();
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            match (all.entry(key).or_insert(Value::Null), value) {
                (Value::Object(first), Value::Object(more)) => first.extend(more),
                (place, value) => *place = value,
            }
        }
        Ok(all.into())
    }
}

/// For podman and Docker, the case of a field's name does not matter, and `null` is nothing.
fn as_go_reads(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.to_ascii_lowercase(), as_go_reads(value))).collect()
}

/// `echo USER:PASSWORD | base64` wraps its output and encodes a line break, so both are dropped.
fn decode_auth(auth: &str) -> Option<Secret> {
    let decoded = String::from_utf8(BASE64.decode(auth.split_whitespace().collect::<String>()).ok()?).ok()?;
    let (user, password) = decoded.trim_end_matches(['\r', '\n', '\0']).split_once(':')?;
    Some(Secret::Password { user: user.to_owned(), password: password.to_owned() })
}

/// A key written as a URL stands for its whole host.
fn canonical_key(key: &str) -> String {
    let url = key.strip_prefix("https://").or_else(|| key.strip_prefix("http://"));
    match url.unwrap_or(key).trim_end_matches('/').split_once('/') {
        Some((host, path)) if url.is_none() => format!("{}/{path}", canonical_host(host)),
        Some((host, _)) => canonical_host(host),
        None => canonical_host(url.unwrap_or(key).trim_end_matches('/')),
    }
}
