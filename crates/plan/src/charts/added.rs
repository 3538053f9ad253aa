//! What `helm repo add` has stored: a repository's login and its CA.

use std::path::PathBuf;

use ferry_http::Url;
use ferry_report::{Exit, Failure, OrFail};
use serde::Deserialize;

use super::read_yaml;

#[derive(Deserialize)]
struct File {
    repositories: Option<Vec<Added>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Added {
    url: String,
    username: String,
    password: String,
    ca_file: String,
}

impl Added {
    /// The entry with the same address, whatever its name is; empty if there is none.
    pub fn at(url: &Url) -> Result<Self, Failure> {
        let named = std::env::var_os("HELM_REPOSITORY_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = named.or_else(|| Some(ferry_registry::helm_config_dir()?.join("repositories.yaml")));
        let Some(path) = path.filter(|path| path.is_file()) else { return Ok(Self::default()) };
        let what = format!("cannot read Helm's repositories in {}", path.display());
        // The parser's message could quote a password.
        let file: Option<File> = read_yaml(&std::fs::read(&path).or_fail(Exit::Usage, &what)?)
            .map_err(|_| Failure::message(Exit::Usage, what).hint("`helm repo list` says what is wrong with it"))?;
        let is_same =
            |added: &Self| added.url.parse().is_ok_and(|it| ferry_http::web::shown(&it) == ferry_http::web::shown(url));
        Ok(file.and_then(|file| file.repositories).into_iter().flatten().find(is_same).unwrap_or_default())
    }

    /// A login in `url` comes first.
    pub fn log_in(&self, url: &mut Url) {
        if url.username().is_empty() && !self.username.is_empty() {
            // The setters escape all but `%`, and fail only for an address without a host.
            let [user, password] = [&self.username, &self.password].map(|text| text.replace('%', "%25"));
            let _ = (url.set_username(&user), url.set_password(Some(&password)));
        }
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        (!self.ca_file.is_empty()).then(|| PathBuf::from(&self.ca_file))
    }
}
