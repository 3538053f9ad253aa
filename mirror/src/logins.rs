//! skopeo's and oc-mirror's flags for a login. They are hidden, as there: a command line shows in the process list.

use ferry_registry::GivenLogin;
use ferry_report::{Exit, Failure};

/// The values have no parsers, since clap prints a value that it refuses. Nor is it `Debug`.
#[derive(clap::Args, Clone, Default)]
pub struct LoginArgs {
    #[arg(long, hide = true, group = "src-login", allow_hyphen_values = true)]
    src_creds: Option<String>,
    #[arg(long, hide = true, group = "src-login", requires = "src_password")]
    src_username: Option<String>,
    #[arg(long, hide = true, requires = "src_username", allow_hyphen_values = true)]
    src_password: Option<String>,
    #[arg(long, hide = true, group = "src-login", allow_hyphen_values = true)]
    src_registry_token: Option<String>,
    #[arg(long, hide = true, group = "src-login")]
    src_no_creds: bool,
    #[arg(long, hide = true, group = "dest-login", allow_hyphen_values = true)]
    dest_creds: Option<String>,
    #[arg(long, hide = true, group = "dest-login", requires = "dest_password")]
    dest_username: Option<String>,
    #[arg(long, hide = true, requires = "dest_username", allow_hyphen_values = true)]
    dest_password: Option<String>,
    #[arg(long, hide = true, group = "dest-login", allow_hyphen_values = true)]
    dest_registry_token: Option<String>,
    #[arg(long, hide = true, group = "dest-login")]
    dest_no_creds: bool,
}

impl LoginArgs {
    pub fn source(&self) -> Result<Option<GivenLogin>, Failure> {
        let apart = self.src_username.as_deref().zip(self.src_password.as_deref());
        let pair = split("--src-creds", self.src_creds.as_deref())?.or(apart);
        Ok(login(pair, self.src_registry_token.clone(), self.src_no_creds))
    }

    pub fn destination(&self) -> Result<Option<GivenLogin>, Failure> {
        let apart = self.dest_username.as_deref().zip(self.dest_password.as_deref());
        let pair = split("--dest-creds", self.dest_creds.as_deref())?.or(apart);
        Ok(login(pair, self.dest_registry_token.clone(), self.dest_no_creds))
    }
}

fn split<'a>(flag: &str, creds: Option<&'a str>) -> Result<Option<(&'a str, &'a str)>, Failure> {
    let invalid = || Failure::message(Exit::Usage, format!("`{flag}` has no `:`")).hint("write USER:PASSWORD");
    creds.map(|creds| creds.split_once(':').ok_or_else(invalid)).transpose()
}

fn login(pair: Option<(&str, &str)>, token: Option<String>, is_anonymous: bool) -> Option<GivenLogin> {
    let password = pair.map(|(user, password)| GivenLogin::Password { user: user.into(), password: password.into() });
    password.or(token.map(GivenLogin::Token)).or(is_anonymous.then_some(GivenLogin::Anonymous))
}
