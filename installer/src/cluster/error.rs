//! Why a request failed.
use crate::api::{ObjectId, Problem, Reason};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster does not serve {kind} in {api_version}")]
    NoSuchApi { api_version: String, kind: String },
    #[error("{message}")]
    Refused {
        code: u16,
        message: String,
        /// The fields at fault, such as `spec.volumes[0].secret`.
        fields: Vec<String>,
    },
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self, Self::NoSuchApi { .. } | Self::Refused { code: 404, .. })
    }

    /// This error as a problem with `object`.
    pub fn on(self, object: &ObjectId) -> Problem {
        Problem::from(self).on(object)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let fields = status.details.into_iter().flat_map(|details| details.causes).map(|cause| cause.field);
                Self::Refused { code: status.code, message: status.message, fields: fields.collect() }
            }
            other => Self::Failed(format!("cannot reach the API server: {}", root_cause(&other))),
        }
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("cannot read the API server's answer: {error}"))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let reason = match &error {
            Error::NoSuchApi { .. } => Reason::APINotServed,
            Error::Refused { code: 401 | 403, .. } => Reason::Forbidden,
            Error::Refused { code: 400 | 422, .. } => Reason::ObjectRefused,
            _ => Reason::APIError,
        };
        Problem::new(reason, error.to_string())
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
