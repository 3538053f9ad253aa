//! Finds a login in the files of podman and docker, or asks the helper program that they name.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::Deserialize;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    Error, GivenLogin, Result, Settings,
    options::{env_path, helm_config_dir, user_containers_dir},
};

const DOCKER_HUB: &str = "docker.io";
/// The name under which `docker login` gives Docker Hub's login to a helper.
const DOCKER_HUB_URL: &str = "https://index.docker.io/v1/";
/// Long enough to answer a keychain's prompt.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Secret {
    Password {
        user: String,
        password: String,
    },
    /// For the token service.
    IdentityToken(String),
    /// For the registry itself.
    RegistryToken(String),
}

/// Where the login for a repository is.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Login {
    Stored(Secret),
    Helper(String),
    /// A store for all hosts that is not known to have this one. If it fails, public images must still be readable.
    AnyHostHelper(String),
}

pub(crate) struct Credentials {
    /// In order of precedence. A broken file matters only when a login is needed.
    files: Vec<(String, Result<AuthFile>)>,
    run_helpers: bool,
    for_all_hosts: Option<Secret>,
}

impl Credentials {
    pub(crate) fn given(login: &GivenLogin) -> Self {
        let for_all_hosts = match login.clone() {
            GivenLogin::Anonymous => None,
            GivenLogin::Password { user, password } => Some(Secret::Password { user, password }),
            GivenLogin::Token(token) => Some(Secret::RegistryToken(token)),
        };
        Self { files: Vec::new(), run_helpers: false, for_all_hosts }
    }

    /// `helpers` is the `credential-helpers` of `registries.conf`.
    pub(crate) fn load(settings: &Settings, helpers: Option<&[String]>) -> Result<Self> {
        let files = match settings {
            Settings::Explicit { docker_config, .. } => {
                let origin = "the pull secret";
                let file = docker_config.as_deref().map(|bytes| AuthFile::parse(bytes, origin)).transpose()?;
                Vec::from_iter(file.map(|file| (origin.to_owned(), Ok(file))))
            }
            Settings::Machine { authfile: Some(path), .. } => {
                let origin = format!("`{}`", path.display());
                let bytes = std::fs::read(path).map_err(|error| Error::unreadable(path, &error))?;
                vec![(origin.clone(), Ok(AuthFile::parse(&bytes, &origin)?))]
            }
            Settings::Machine { authfile: None, .. } => {
                let source = |name: &String| match name.as_str() {
                    "containers-auth.json" => default_files(),
                    _ => {
                        let file = AuthFile { creds_store: Some(name.clone()), ..AuthFile::default() };
                        vec![(format!("`docker-credential-{name}`"), Ok(file))]
                    }
                };
                helpers.map_or_else(default_files, |helpers| helpers.iter().flat_map(source).collect())
            }
        };
        Ok(Self { files, run_helpers: matches!(settings, Settings::Machine { .. }), for_all_hosts: None })
    }

    /// The logins to try for a repository, best first, each with the file that gives it. Only a helper can turn out
    /// to have none, so the list ends at the first stored one.
    pub(crate) fn find(&self, host: &str, repository: &str) -> Result<Vec<(&str, Login)>> {
        let host = canonical_host(host);
        let given = self.for_all_hosts.clone().map(|secret| ("the command line", Login::Stored(secret)));
        let mut logins = Vec::from_iter(given);
        for (origin, file) in &self.files {
            let file = file.as_ref().map_err(Clone::clone)?;
            let helper = |name: &String| (origin.as_str(), Login::Helper(name.clone()));
            let own = file.cred_helpers.iter().flatten().find(|(key, _)| canonical_key(key) == host);
            logins.extend(own.filter(|_| self.run_helpers).map(|(_, name)| helper(name)));
            if let Some(secret) = file.stored(&host, repository, origin)? {
                logins.push((origin, Login::Stored(secret)));
                break;
            }
            // `docker login` leaves an empty entry for each host that it put in the store.
            let listed = file.auths.iter().flatten().any(|(key, _)| canonical_key(key) == host);
            let store = file.creds_store.clone().filter(|name| self.run_helpers && !name.is_empty());
            let store = store.map(if listed { Login::Helper } else { Login::AnyHostHelper });
            logins.extend(store.map(|store| (origin.as_str(), store)));
        }
        Ok(logins)
    }
}

fn default_files() -> Vec<(String, Result<AuthFile>)> {
    let read = |path: PathBuf| {
        let origin = format!("`{}`", path.display());
        match std::fs::read(&path) {
            Ok(bytes) => Some((origin.clone(), AuthFile::parse(&bytes, &origin))),
            // The folder of another user, as under `sudo`, is as good as none.
            Err(_) if !path.exists() => None,
            Err(error) => Some((origin, Err(Error::unreadable(&path, &error)))),
        }
    };
    default_paths().into_iter().filter_map(read).collect()
}

fn default_paths() -> Vec<PathBuf> {
    if let Some(only) = env_path("REGISTRY_AUTH_FILE") {
        return vec![only];
    }
    let home = env_path("HOME");
    let runtime = PathBuf::from(format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()));
    let docker = env_path("DOCKER_CONFIG").or_else(|| Some(home.as_ref()?.join(".docker")));
    let paths = [
        env_path("XDG_RUNTIME_DIR").map(|dir| dir.join("containers/auth.json")).or(runtime.exists().then_some(runtime)),
        user_containers_dir().map(|dir| dir.join("auth.json")),
        docker.map(|dir| dir.join("config.json")),
        home.map(|dir| dir.join(".dockercfg")),
        env_path("HELM_REGISTRY_CONFIG").or_else(|| Some(helm_config_dir()?.join("registry/config.json"))),
    ];
    paths.into_iter().flatten().collect()
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuthFile {
    auths: Option<BTreeMap<String, Entry>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
}

impl AuthFile {
    fn parse(bytes: &[u8], origin: &str) -> Result<Self> {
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
        // serde's own message can quote a value, which may be a password.
        let mut file: Self = serde_json::from_str(&text).map_err(|error| {
            let fault = if error.is_data() { "a value of the wrong type or a repeated key" } else { "broken JSON" };
            invalid(format!("{fault} at line {}, column {}", error.line(), error.column()))
        })?;
        if file.auths.is_none() {
            if serde_json::from_str::<serde_json::Value>(&text).is_ok_and(|value| value["kind"] == "Secret") {
                let hint = "save the decoded value of its `.dockerconfigjson` key";
                return Err(invalid("it is a Kubernetes Secret".to_owned()).with_hint(hint));
            }
            // The old `.dockercfg` form has no `auths` around its entries.
            file.auths = serde_json::from_str(&text).ok();
        }
        Ok(file)
    }

    /// The entry with the longest key that is the repository, a namespace above it, or its host.
    fn stored(&self, host: &str, repository: &str, origin: &str) -> Result<Option<Secret>> {
        let name = format!("{host}/{repository}/");
        let mut matches: Vec<_> = (self.auths.iter().flatten())
            .map(|(key, entry)| (canonical_key(key), key, entry))
            .filter(|(scope, ..)| name.starts_with(&format!("{scope}/")))
            .collect();
        matches.sort_by_key(|(scope, key, _)| (std::cmp::Reverse(scope.len()), scope != *key));
        let secret = |(_, key, entry): (String, &String, &Entry)| {
            let invalid = || Error::config(format!("the `auth` of `{key}` in {origin} is not USER:PASSWORD in base64"));
            entry.secret().map(|secret| secret.ok_or_else(invalid))
        };
        matches.into_iter().find_map(secret).transpose()
    }
}

impl Entry {
    /// `None` for an empty entry, and `Some(None)` for a broken one.
    fn secret(&self) -> Option<Option<Secret>> {
        let given = |field: &Option<String>| field.clone().filter(|value| !value.is_empty());
        if let Some(token) = given(&self.identitytoken) {
            return Some(Some(Secret::IdentityToken(token)));
        }
        if let Some(auth) = given(&self.auth) {
            return Some(decode_auth(&auth));
        }
        Some(Some(Secret::Password { user: given(&self.username)?, password: given(&self.password)? }))
    }
}

/// `echo USER:PASSWORD | base64` wraps its output and encodes a line break, so both are dropped.
fn decode_auth(auth: &str) -> Option<Secret> {
    let decoded = String::from_utf8(BASE64.decode(auth.split_whitespace().collect::<String>()).ok()?).ok()?;
    let (user, password) = decoded.trim_end_matches(['\r', '\n', '\0']).split_once(':')?;
    Some(Secret::Password { user: user.to_owned(), password: password.to_owned() })
}

fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase() {
        host if ["index.docker.io", "registry-1.docker.io"].contains(&host.as_str()) => DOCKER_HUB.to_owned(),
        host => host,
    }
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

/// Runs `docker-credential-NAME get`.
pub(crate) async fn ask_helper(name: &str, host: &str) -> Result<Option<Secret>> {
    if canonical_host(host) != DOCKER_HUB {
        return run_helper(name, host).await;
    }
    match run_helper(name, DOCKER_HUB_URL).await? {
        None => run_helper(name, DOCKER_HUB).await,
        found => Ok(found),
    }
}

async fn run_helper(name: &str, server: &str) -> Result<Option<Secret>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{name}");
    let failed = |fault: &str| {
        Error::config(format!("the credential helper `{program}` {fault}"))
            .with_hint("repair it, or pass --authfile with a file that holds the login itself")
    };
    if name.contains('/') {
        return Err(failed("is not a program's name"));
    }
    let run = async {
        let mut command = Command::new(&program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A helper that answers without reading closes the pipe, and its answer still counts.
            let _ = stdin.write_all(server.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = (tokio::time::timeout(HELPER_TIMEOUT, run).await)
        .map_err(|_| failed("did not answer"))?
        .map_err(|error| failed(&format!("cannot run: {error}")))?;
    if !output.status.success() {
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if stdout.contains("credentials not found") || stderr.contains("credentials not found") {
            return Ok(None);
        }
        // Its stdout is where secrets go, so only stderr is shown.
        return Err(failed(&format!("failed ({}) {}", output.status, stderr.lines().next().unwrap_or_default())));
    }
    let answer: Answer = serde_json::from_slice(&output.stdout).map_err(|_| failed("gave no Username and Secret"))?;
    Ok(match answer.username.as_str() {
        _ if answer.secret.is_empty() => None,
        "<token>" => Some(Secret::IdentityToken(answer.secret)),
        _ => Some(Secret::Password { user: answer.username, password: answer.secret }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(file: &str, host: &str, repository: &str) -> Option<String> {
        let settings = Settings::Explicit { docker_config: Some(file.into()), ca_pem: None };
        match Credentials::load(&settings, None).unwrap().find(host, repository).unwrap().pop()? {
            (_, Login::Stored(Secret::Password { user, password })) => Some(format!("{user}:{password}")),
            _ => None,
        }
    }

    #[test]
    fn the_longest_key_that_ends_on_a_separator_wins() {
        let file = r#"{"auths": {
            "quay.io": {"username": "host", "password": "p"},
            "quay.io/acme": {"username": "acme", "password": "p"},
            "quay.io/acme/empty": {},
            "https://index.docker.io/v1/": {"auth": "aHViOmE6Ygo="}
        }}"#;
        assert_eq!(user(file, "quay.io", "acme/app").unwrap(), "acme:p");
        assert_eq!(user(file, "quay.io", "acme/empty").unwrap(), "acme:p");
        assert_eq!(user(file, "quay.io", "acme2/app").unwrap(), "host:p");
        assert_eq!(user(file, "docker.io", "library/busybox").unwrap(), "hub:a:b");
        assert_eq!(user(file, "quay.io:8443", "acme/app"), None);
    }

    #[test]
    fn reads_the_old_form_and_a_byte_order_mark() {
        assert_eq!(user("\u{feff}{\"quay.io\": {\"auth\": \"dTpw\"}}\r\n", "quay.io", "app").unwrap(), "u:p");
    }

    #[test]
    fn a_broken_file_is_reported_without_its_content() {
        let error = AuthFile::parse(br#"{"auths": {"quay.io": "hunter2"}}"#, "`auth.json`").err().unwrap();
        assert!(error.to_string().contains("line 1") && !error.to_string().contains("hunter2"), "{error}");
    }
}
