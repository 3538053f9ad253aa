//! The flags of every command that talks to a registry.

use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::value_parser;
use ferry_registry::{Client, GivenLogin, Options, Settings};
use ferry_report::{Code, Exit, Failure, Finding, emit, shell_word};

use crate::logins::LoginArgs;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Registries")]
pub struct RegistryArgs {
    /// The credential file to use, in place of podman's and docker's
    #[arg(long, value_name = "FILE")]
    pub authfile: Option<PathBuf>,

    /// The credential file for sources alone
    #[arg(long, value_name = "FILE")]
    pub src_authfile: Option<PathBuf>,

    /// The same for the destination
    #[arg(long, value_name = "FILE")]
    pub dest_authfile: Option<PathBuf>,

    /// `false` allows plain HTTP and unverified TLS for sources; loopback needs no flag
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub src_tls_verify: Option<bool>,

    /// The same for the destination
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub dest_tls_verify: Option<bool>,

    /// CAs (*.crt) and a client certificate (*.cert, *.key) for sources, in place of certs.d
    #[arg(long, value_name = "DIR")]
    pub src_cert_dir: Option<PathBuf>,

    /// The same for the destination
    #[arg(long, value_name = "DIR")]
    pub dest_cert_dir: Option<PathBuf>,

    /// The folder that names the stores of OpenPGP signatures, in place of podman's registries.d
    #[arg(long = "registries.d", value_name = "DIR")]
    pub registries_d: Option<PathBuf>,

    /// How often a failed request is repeated [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1000))]
    pub retry_times: Option<u32>,

    /// The wait before the first repeat, which doubles each time [default: 250ms]
    #[arg(long, value_name = "TIME", value_parser = parse_delay)]
    pub retry_delay: Option<Duration>,

    /// How long a connection may carry nothing before it is given up [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    pub idle_timeout: Option<Duration>,

    /// How many large layers move at once [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=64))]
    pub parallel_layers: Option<u16>,

    /// As in oc-mirror: N times --parallel-layers (then 5 by default) large layers move at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=64))]
    pub parallel_images: Option<u16>,

    /// The most short requests that one registry gets at once [default: 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub parallel_requests: Option<u16>,

    /// The most bytes a second in each direction, such as 10MB
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    pub max_bandwidth: Option<u64>,

    /// Upload in requests of at most this size, for a proxy that limits them [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub chunk_size: Option<u64>,

    #[command(flatten)]
    logins: LoginArgs,
}

impl RegistryArgs {
    /// The client for upstream registries. Make it once, since its clones share connections and limits.
    pub fn source(&self) -> Result<Client, Failure> {
        self.client(self.src_tls_verify, self.src_cert_dir.clone(), self.src_authfile.as_ref(), self.logins.source()?)
    }

    /// The client for the registry that is written to.
    pub fn destination(&self) -> Result<Client, Failure> {
        self.client(
            self.dest_tls_verify,
            self.dest_cert_dir.clone(),
            self.dest_authfile.as_ref(),
            self.logins.destination()?,
        )
    }

    /// What the next command needs to reach the same registries, each flag after a space. No password is among them.
    pub fn flags(&self) -> String {
        let source = side_flags("src", self.src_tls_verify, &self.src_cert_dir, &self.src_authfile);
        let destination = side_flags("dest", self.dest_tls_verify, &self.dest_cert_dir, &self.dest_authfile);
        path_flag("authfile", &self.authfile) + &source + &destination
    }

    /// The same, for a command that reads what this one has pushed.
    pub fn flags_to_read_back(&self) -> String {
        self.dest_login_flag() + &side_flags("src", self.dest_tls_verify, &self.dest_cert_dir, &None)
    }

    /// The same, as `ferry-installer bootstrap` takes them.
    pub fn bootstrap_flags(&self) -> String {
        let tls = if self.dest_tls_verify == Some(false) { " --dest-tls-verify=false" } else { "" };
        tls.to_owned() + &self.dest_login_flag()
    }

    fn dest_login_flag(&self) -> String {
        path_flag("authfile", &self.dest_authfile.clone().or(self.authfile.clone()))
    }

    fn client(
        &self,
        tls_verify: Option<bool>,
        cert_dir: Option<PathBuf>,
        authfile: Option<&PathBuf>,
        login: Option<GivenLogin>,
    ) -> Result<Client, Failure> {
        let of_images = self.parallel_images.map(|images| (images * self.parallel_layers.unwrap_or(5)).min(64));
        let usual = Options::default();
        let options = Options {
            tls_verify,
            settings: Settings::Machine { authfile: authfile.or(self.authfile.as_ref()).cloned(), cert_dir },
            login,
            retries: self.retry_times.unwrap_or(usual.retries),
            retry_delay: self.retry_delay.unwrap_or(usual.retry_delay),
            idle_timeout: self.idle_timeout.unwrap_or(usual.idle_timeout),
            parallel_requests: self.parallel_requests.map_or(usual.parallel_requests, usize::from),
            parallel_blobs: of_images.or(self.parallel_layers).map_or(usual.parallel_blobs, usize::from),
            max_bandwidth: self.max_bandwidth,
            chunk_size: self.chunk_size,
        };
        let client = Client::new(options)
            .map_err(|error| Failure::new(Exit::Usage, error.finding("cannot use the registry settings")))?;
        // The clients of both sides read the same files.
        static WARNED: Once = Once::new();
        WARNED.call_once(|| emit(&client.warnings()));
        Ok(client)
    }
}

pub fn without_effect(flag: &str, why: &str) -> Finding {
    Finding::warning(Code::FlagWithoutEffect, format!("`--{flag}` has no effect: {why}"))
}

fn side_flags(side: &str, tls_verify: Option<bool>, cert_dir: &Option<PathBuf>, authfile: &Option<PathBuf>) -> String {
    let tls = tls_verify.map(|verify| format!(" --{side}-tls-verify={verify}")).unwrap_or_default();
    tls + &path_flag(&format!("{side}-cert-dir"), cert_dir) + &path_flag(&format!("{side}-authfile"), authfile)
}

fn path_flag(name: &str, path: &Option<PathBuf>) -> String {
    path.as_ref().map(|path| format!(" --{name} {}", shell_word(path.display()))).unwrap_or_default()
}

/// `4GB` is decimal; `4GiB`, `4Gi` and `4G` are binary, as in `split` and `dd`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let invalid = || "a size is a number above 0 with a unit, such as 500MB or 4GiB".to_owned();
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim_start().to_ascii_lowercase();
    let power = ['k', 'm', 'g', 't'].iter().position(|prefix| unit.starts_with(*prefix)).map(|index| index as i32 + 1);
    let factor = match (power, &unit[usize::from(power.is_some())..]) {
        (None, "" | "b") => 1.0,
        (Some(power), "b") => 1000f64.powi(power),
        (Some(power), "" | "i" | "ib") => 1024f64.powi(power),
        _ => return Err(invalid()),
    };
    let bytes = (number.parse::<f64>().map_err(|_| invalid())? * factor).round();
    if (1.0..2f64.powi(53)).contains(&bytes) { Ok(bytes as u64) } else { Err(invalid()) }
}

fn parse_rate(text: &str) -> Result<u64, String> {
    match parse_size(text.trim_end_matches("/s")) {
        Ok(rate) if rate >= 1000 => Ok(rate),
        _ => Err("a rate is in bytes a second and at least 1kB, such as 10MB; 100 Mbit/s is 12.5MB".to_owned()),
    }
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    duration
        .filter(|duration| duration.as_secs() <= 86_400)
        .ok_or_else(|| "a time has a unit and is at most a day, such as 500ms, 30s or 2m".to_owned())
}

/// To oc-mirror, a bare 0 means its default.
fn parse_delay(text: &str) -> Result<Duration, String> {
    if text == "0" { Ok(Options::default().retry_delay) } else { parse_duration(text) }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be more than 0".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in
            [("4GB", 4_000_000_000), ("1.5 MiB", 3 << 19), ("2g", 2 << 30), ("512", 512), ("1kb", 1000)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "GB", "-1MB", "1,5GB", "10Mbit", "1é", "99999999TB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
