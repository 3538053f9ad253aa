//! Finds the logins in a pull secret that can push. Tenants can read the copies that operators' pods get.

use std::collections::BTreeSet;

use ferry_oci::Reference;
use ferry_olm::json::entries;
use ferry_registry::{Client, Error, ErrorKind};
use serde_json::{Value, json};

use crate::sync::each;

/// On a pull secret, `true` says that the registry has no login that can only pull.
pub const ALLOW_ANNOTATION: &str = "ferry.airgap/allow-push-login";

/// An entry may hold one login of each kind. A client picks one, but a reader gets them all.
const KINDS: [&[&str]; 4] = [&["auth"], &["username", "password"], &["identitytoken"], &["registrytoken"]];

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("its login for {key} can push to {repository}")]
    CanPush { key: String, repository: Reference },
    #[error("cannot tell whether its login for {key} can push")]
    Unknown { key: String, error: Error },
}

pub fn is_allowed(secret: &Value) -> bool {
    secret["metadata"]["annotations"][ALLOW_ANNOTATION] == "true"
}

/// Tries each login of the Docker `config` on those of `images` that are on its host. No other host is contacted.
///
/// `client` gives a client for a repository, with no logins but those of the config that it is given.
pub async fn check(
    config: &Value,
    images: &[Reference],
    client: impl Fn(&Reference, &Value) -> Result<Client, Error>,
) -> Result<(), Refusal> {
    let can_push = async |client: &Client, repository: &Reference| {
        match client.repository(repository)?.check_push().await {
            // A proxy that wants a login of its own says nothing of the registry.
            Err(error) if error.kind() == ErrorKind::Denied && error.status() != Some(407) => Ok(false),
            // It is read-only, or a cache of another.
            Err(error) if error.status() == Some(405) => Ok(false),
            opened => opened.map(|()| true),
        }
    };
    for (key, entry) in entries(&config["auths"]) {
        let repositories = repositories(key, images);
        let Some(first) = repositories.first() else { continue };
        let unknown = |error| Refusal::Unknown { key: key.clone(), error };
        let anonymous = client(first, &json!({"auths": {}})).map_err(unknown)?;
        for login in logins(entry) {
            let client = client(first, &json!({"auths": {first.host(): login}})).map_err(unknown)?;
            let answers = each(repositories.iter().map(|it| can_push(&client, it)).collect()).await;
            for (repository, answer) in repositories.iter().zip(answers) {
                // Where anyone may push, the login gives nothing away.
                if answer.map_err(unknown)? && !can_push(&anonymous, repository).await.unwrap_or(false) {
                    return Err(Refusal::CanPush { key: key.clone(), repository: repository.clone() });
                }
            }
        }
    }
    Ok(())
}

/// Each login in an entry of `auths`. Go's readers ignore the case of its keys.
fn logins(entry: &Value) -> Vec<Value> {
    let fields = || entry.as_object().into_iter().flatten().map(|(key, value)| (key.to_lowercase(), value.clone()));
    let of_kind =
        |kind: &[&str]| Value::from_iter(fields().filter(|(key, value)| kind.contains(&&**key) && value != ""));
    KINDS.into_iter().map(of_kind).filter(|login| *login != json!({})).collect()
}

/// Where to try the login under `key`, which is a host, a repository path or a URL.
fn repositories(key: &str, images: &[Reference]) -> Vec<Reference> {
    let url = key.split_once("://").map(|(_, rest)| rest);
    let scope = url.unwrap_or(key).trim_end_matches('/');
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let on_host = images.iter().filter(|image| image.host().eq_ignore_ascii_case(host));
    let mut found = BTreeSet::from_iter(on_host.map(Reference::bare));
    let is_below = |it: &Reference| format!("{}/", it.repository()).starts_with(&format!("{path}/"));
    if url.is_none() && !path.is_empty() && !found.is_empty() && !found.iter().any(is_below) {
        found.extend(format!("{scope}/ferry/installer").parse());
    }
    found.into_iter().collect()
}
