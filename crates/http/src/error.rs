//! Failures, sorted by what a caller can do about them.

use std::io;
use std::time::Duration;

use ferry_report::{Code, Finding, Size, printable};
use reqwest::StatusCode;

use crate::error_body::Reported;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ErrorKind {
    /// The registry said that it has no such thing. No other kind proves absence.
    NotFound,
    /// Credentials are missing or wrong, or lack the right.
    Denied,
    /// The host cannot be reached, is failing or is throttling. Trying again later may help.
    Unavailable,
    /// The host's certificate is not trusted, or it does not speak TLS.
    Tls,
    /// Content differs from its digest or size.
    Corrupt,
    /// The registry will not do this, or its answer makes no sense.
    Refused,
    /// A credential file, a certificate or `registries.conf` is wrong.
    Config,
    /// Local storage failed. A copy stops at once when its sink says so.
    Storage,
}

/// What failed and, where it is known, what to do. It holds no secret and is safe to print.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}", .0.subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default(), .0.cause)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    subject: Option<String>,
    cause: String,
    hint: Option<String>,
    status: Option<StatusCode>,
    codes: Vec<String>,
    retry: Retry,
    /// No connection could be made.
    unreachable: bool,
    unrouted: bool,
    too_large: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Never,
    /// After a growing delay, and no sooner than this.
    After(Duration),
    /// At once and without counting, because something has changed that bounds such repeats.
    Now,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl AsRef<str>) -> Self {
        let cause = printable(cause.as_ref()).to_string();
        let (subject, hint, status, codes, unreachable, unrouted, too_large) = Default::default();
        Self(Box::new(Details {
            kind,
            subject,
            cause,
            hint,
            status,
            codes,
            retry: Retry::Never,
            unreachable,
            unrouted,
            too_large,
        }))
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn is_not_found(&self) -> bool {
        self.0.kind == ErrorKind::NotFound
    }

    /// The registry refused a manifest because it lacks a blob or a manifest that this one names.
    pub fn is_missing_reference(&self) -> bool {
        // Quay has one code for every refused manifest, and tells them apart only in words. To a push by digest it says
        // no more than "manifest invalid".
        let quay = ["Unknown blob", "Could not load config", "Could not find child manifest", "manifest invalid)"];
        ["MANIFEST_BLOB_UNKNOWN", "BLOB_UNKNOWN"].iter().any(|code| self.has_code(code))
            || self.has_code("MANIFEST_INVALID") && quay.iter().any(|words| self.0.cause.contains(words))
    }

    /// The registry has the manifest, and its policy keeps it from clients.
    pub fn is_withheld(&self) -> bool {
        self.0.status == Some(StatusCode::PRECONDITION_FAILED)
    }

    /// The failure without the name of what was asked for, so that equal failures can be grouped.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// An error that says `what` failed, with this as its cause and hint.
    pub fn finding(&self, what: impl Into<String>) -> Finding {
        let code = match self.kind() {
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Denied => Code::RegistryDenied,
            ErrorKind::Unavailable => Code::RegistryUnavailable,
            ErrorKind::Tls => Code::RegistryTls,
            ErrorKind::Corrupt => Code::CorruptContent,
            ErrorKind::Refused => Code::RegistryRefused,
            ErrorKind::Config => Code::RegistrySettings,
            ErrorKind::Storage => Code::Storage,
        };
        let finding = Finding::error(code, what.into()).cause(self.to_string());
        match self.hint() {
            Some(hint) => finding.hint(hint),
            None => finding,
        }
    }

    pub fn config(cause: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Config, cause)
    }

    pub fn refused(cause: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Refused, cause)
    }

    /// A failure that is worth another try.
    pub fn passing(kind: ErrorKind, cause: impl AsRef<str>) -> Self {
        Self::new(kind, cause).with_retry(Retry::After(Duration::ZERO))
    }

    /// Reads a reply that is not the wanted one. The status decides: HEAD has no body, and proxies send HTML.
    pub fn from_reply(host: &str, status: StatusCode, body: &[u8]) -> Self {
        let reported = Reported::read(body);
        let mut cause = format!("{host} answered {status}");
        if !reported.words.is_empty() {
            cause += &format!(" ({})", reported.words);
        }
        let mut error = match status.as_u16() {
            404 => Self::new(ErrorKind::NotFound, cause),
            401 | 403 => Self::new(ErrorKind::Denied, cause),
            407 => Self::new(ErrorKind::Denied, cause).with_hint(PROXY_LOGIN),
            429 => Self::passing(ErrorKind::Unavailable, cause)
                .with_hint("the registry limits requests; log in for a larger quota, or run this again later"),
            408 | 500 | 502..=504 | 520..=524 => Self::passing(ErrorKind::Unavailable, cause)
                .with_hint("the registry or a proxy before it is failing; run this again later"),
            _ => Self::refused(cause),
        };
        error.0.status = Some(status);
        error.0.unrouted = status == StatusCode::NOT_FOUND && body.trim_ascii() == b"404 page not found";
        error.0.codes = reported.codes;
        error
    }

    /// Explains a request that got no reply. URLs are left out, since their queries can be signed.
    pub fn from_transport(host: &str, error: &reqwest::Error) -> Self {
        let mut root: &(dyn std::error::Error + 'static) = error;
        loop {
            let wrapped = root.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
            match wrapped.map(|inner| inner as _).or_else(|| root.source()) {
                Some(inner) => root = inner,
                None => break,
            }
        }
        if let Some(tls) = root.downcast_ref::<rustls::Error>().and_then(|tls| Self::from_tls(host, tls)) {
            return tls;
        }
        let root = if root.is::<reqwest::Error>() { "the request failed".to_owned() } else { root.to_string() };
        if error.is_connect() {
            let hint = if root.contains("proxy authorization") {
                PROXY_LOGIN
            } else {
                "check the name and port, and HTTPS_PROXY and NO_PROXY if you need a proxy"
            };
            let mut error = Self::passing(ErrorKind::Unavailable, format!("cannot connect to {host}: {root}"));
            error.0.unreachable = true;
            return error.with_hint(hint);
        }
        Self::passing(ErrorKind::Unavailable, format!("the connection to {host} broke: {root}"))
    }

    fn from_tls(host: &str, error: &rustls::Error) -> Option<Self> {
        use rustls::{AlertDescription as Alert, CertificateError, Error as Tls};
        let dir = format!("~/.config/containers/certs.d/{host}");
        let (cause, hint) = match error {
            Tls::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)) => (
                format!("the certificate of {host} is not signed by a trusted CA"),
                format!("save its CA as `{dir}/ca.crt`, or name it in SSL_CERT_FILE"),
            ),
            Tls::InvalidCertificate(fault) => (
                format!("the certificate of {host} is not valid: {fault}"),
                "check this machine's clock, and that the certificate lists this name as a subjectAltName".to_owned(),
            ),
            Tls::InvalidMessage(_) => (
                format!("{host} does not speak TLS"),
                "to use plain HTTP, pass --src-tls-verify=false or --dest-tls-verify=false".to_owned(),
            ),
            Tls::AlertReceived(Alert::CertificateRequired | Alert::BadCertificate | Alert::UnknownCA) => (
                format!("{host} wants a client certificate that it trusts"),
                format!("save one as `{dir}/client.cert`, with its key as `client.key`"),
            ),
            _ => return None,
        };
        Some(Self::new(ErrorKind::Tls, cause).with_hint(hint))
    }

    pub(crate) fn too_large(host: &str, limit: u64) -> Self {
        let mut error = Self::refused(format!("{host} sent more than the limit of {}", Size(limit)));
        error.0.too_large = true;
        error
    }

    pub fn is_too_large(&self) -> bool {
        self.0.too_large
    }

    pub fn stalled(host: &str, idle: Duration) -> Self {
        Self::passing(ErrorKind::Unavailable, format!("{host} was silent for {} s", idle.as_secs_f32().ceil()))
    }

    /// Names what was asked for, unless that is already known.
    pub fn about(mut self, subject: impl ToString) -> Self {
        self.0.subject.get_or_insert_with(|| subject.to_string());
        self
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn with_retry(mut self, retry: Retry) -> Self {
        self.0.retry = retry;
        self
    }

    pub fn retry(&self) -> Retry {
        self.0.retry
    }

    pub fn is_unreachable(&self) -> bool {
        self.0.unreachable
    }

    /// The reply was the default page of Go's router, and not a registry's own "not found".
    pub fn is_unrouted(&self) -> bool {
        self.0.unrouted
    }

    pub fn has_subject(&self) -> bool {
        self.0.subject.is_some()
    }

    pub fn status(&self) -> Option<u16> {
        self.0.status.map(|status| status.as_u16())
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.0.codes.iter().any(|reported| reported == code)
    }
}

const PROXY_LOGIN: &str = "the proxy wants a login: set HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT";

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::Denied => io::ErrorKind::PermissionDenied,
            ErrorKind::Corrupt => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<io::Error> for Error {
    /// Recovers an error that passed through `io::Error`; any other is one of local storage.
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| {
            let kind = match error.kind() {
                io::ErrorKind::NotFound => ErrorKind::NotFound,
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::Corrupt,
                _ => ErrorKind::Storage,
            };
            Self::new(kind, error.to_string())
        })
    }
}
