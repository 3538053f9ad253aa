//! Finds where the login for a repository is: in the files of podman and docker, or with a helper that they name.

mod file;
mod helper;

use std::path::{Path, PathBuf};

use self::file::AuthFile;
use crate::options::{env_path, helm_config_dir, user_config_dir};
use crate::{Error, GivenLogin, Result, Settings};

pub(crate) use self::helper::ask_helper;

const DOCKER_HUB: &str = "docker.io";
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
                let (origin, file) = read_file(path);
                vec![(origin, Ok(file?))]
            }
            Settings::Machine { authfile: None, .. } => {
                let source = |name: &String| match name.as_str() {
                    "containers-auth.json" => default_files(),
                    _ => vec![(format!("`docker-credential-{name}`"), Ok(AuthFile::with_store(name)))],
                };
                let helpers = helpers.filter(|helpers| !helpers.is_empty());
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
            let runnable = |helper: Option<Login>| Some((origin.as_str(), helper.filter(|_| self.run_helpers)?));
            logins.extend(runnable(file.own_helper(&host)));
            if let Some(secret) = file.stored(&host, repository, origin)? {
                logins.push((origin, Login::Stored(secret)));
                break;
            }
            logins.extend(runnable(file.store(&host)));
        }
        Ok(logins)
    }
}

fn read_file(path: &Path) -> (String, Result<AuthFile>) {
    let origin = format!("`{}`", path.display());
    let text = ferry_report::read_text(path).map_err(|error| Error::config(format!("cannot read {origin}: {error}")));
    let file = text.and_then(|text| AuthFile::parse(text.as_bytes(), &origin));
    (origin, file)
}

fn default_files() -> Vec<(String, Result<AuthFile>)> {
    // The folder of another user, as under `sudo`, is as good as none.
    default_paths().iter().filter(|path| path.exists()).map(|path| read_file(path)).collect()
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
        user_config_dir().map(|dir| dir.join("containers/auth.json")),
        docker.map(|dir| dir.join("config.json")),
        home.map(|dir| dir.join(".dockercfg")),
        env_path("HELM_REGISTRY_CONFIG").or_else(|| Some(helm_config_dir()?.join("registry/config.json"))),
    ];
    paths.into_iter().flatten().collect()
}

fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase() {
        host if ["index.docker.io", "registry-1.docker.io"].contains(&host.as_str()) => DOCKER_HUB.to_owned(),
        host => host,
    }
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
    fn an_empty_helper_exempts_its_host_and_a_registry_token_is_a_login() {
        let file = br#"{"credsStore": "desktop", "credHelpers": {"a.test": "", "b.test": ""},
            "auths": {"b.test": {"registrytoken": "t"}}}"#;
        let files = vec![(String::new(), AuthFile::parse(file, ""))];
        let credentials = Credentials { files, run_helpers: true, for_all_hosts: None };
        let logins = |host| Vec::from_iter(credentials.find(host, "app").unwrap().into_iter().map(|(_, login)| login));
        assert!(logins("a.test").is_empty());
        assert!(logins("b.test") == [Login::Stored(Secret::RegistryToken("t".into()))]);
        assert!(logins("c.test") == [Login::AnyHostHelper("desktop".into())]);
    }

    #[test]
    fn a_broken_file_is_reported_without_its_content() {
        let error = AuthFile::parse(br#"{"auths": {"quay.io": "hunter2"}}"#, "`auth.json`").err().unwrap();
        assert!(error.to_string().contains("`auths` has") && !error.to_string().contains("hunter2"), "{error}");
    }
}
