//! What is wrong, and the one word for it.

use std::fmt;
use std::time::Duration;

use ferry_report::Finding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The reason of a condition, a problem or an Event. Each is stored under its name here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    APIError,
    APINotServed,
    AdmissionDenied,
    Adopted,
    ApprovalNeeded,
    AsExpected,
    BundleInvalid,
    CRDChanged,
    CatalogFault,
    CatalogInvalid,
    CatalogNotFollowed,
    CatalogNotReady,
    CertificateDue,
    CertificateFailed,
    Clash,
    Contested,
    CrashLoopBackOff,
    DataKept,
    DependencyCreated,
    DependencyDeleted,
    DependencyNeedsAccount,
    DependencyPending,
    Deprecated,
    DoesNotRender,
    EditReplaced,
    Edited,
    FailedCreate,
    FinalizersLeft,
    Forbidden,
    Forced,
    HasResources,
    ImageNotMirrored,
    ImagePullBackOff,
    IncompatibleOperatorsInstalled,
    Installed,
    Installing,
    InvalidImage,
    InvalidSpec,
    KubernetesTooOld,
    LeftToOLM,
    Loaded,
    MadeForNewerKubernetes,
    MadeForOlderKubernetes,
    MaxOpenShiftVersion,
    MayNeedOLM,
    MoreProblems,
    NamespaceLacksLabels,
    NamespaceMissing,
    NamespacePrivileged,
    NoDiskSpace,
    NoUpdates,
    NoUpgradePath,
    NotDeprecated,
    NotReady,
    NotTrusted,
    ObjectRefused,
    OperandsUnknown,
    PackageNotFound,
    PatchFailed,
    Paused,
    PlatformNotMirrored,
    PullSecretCanPush,
    QuotaExceeded,
    Rebuilt,
    RecordLost,
    RecordTooNew,
    RecordUnreadable,
    Recreated,
    RegistryDenied,
    RegistryError,
    RegistryNotTrusted,
    RemovalBlocked,
    RemovedAPI,
    Repaired,
    RolledBack,
    ServiceAccountMissing,
    ServiceAccountRequired,
    SettingInvalid,
    SettingMissing,
    Skipped,
    StillNeeded,
    StorageMigrated,
    StorageNotMigrated,
    SubscriptionUnanswered,
    TenantsNotSetUp,
    Terminating,
    TimedOut,
    Unresolvable,
    UnsafeCRDChange,
    Unschedulable,
    UpdateHeld,
    Updating,
    Upgradeable,
    WorkloadNotReady,
    /// Kubernetes' own, passed on from a pod or a Job.
    #[serde(untagged)]
    Other(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Other(name) = self { f.write_str(name) } else { write!(f, "{self:?}") }
    }
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The object at fault, as KIND/NAME or KIND/NAMESPACE/NAME.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// One word for scripts, such as ImagePullBackOff.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { object: None, reason, message: message.into() }
    }

    pub fn on(self, object: impl ToString) -> Self {
        Self { object: Some(object.to_string()), ..self }
    }

    /// Whether a step was stopped for the sake of stored resources, and so before it took anything away.
    pub fn is_crd_hold(&self) -> bool {
        matches!(self.reason, Reason::UnsafeCRDChange | Reason::StorageNotMigrated)
    }
}

impl From<Problem> for Vec<Problem> {
    fn from(problem: Problem) -> Self {
        vec![problem]
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "{object}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// Reads a duration field such as `1h30m`.
pub fn duration(field: &str, text: Option<&str>, default: Duration) -> Result<Duration, Problem> {
    let Some(text) = text else { return Ok(default) };
    let parsed = text.parse::<jiff::SignedDuration>().ok().filter(jiff::SignedDuration::is_positive);
    parsed.map(jiff::SignedDuration::unsigned_abs).ok_or_else(|| {
        Problem::new(
            Reason::InvalidSpec,
            format!("{field} is `{text}`. Give a time above zero, such as 30s, 10m or 1h30m."),
        )
    })
}

/// The errors among `findings`.
pub fn problems(reason: &Reason, findings: &[Finding]) -> Vec<Problem> {
    findings
        .iter()
        .filter(|finding| finding.is_error())
        .map(|finding| Problem::new(reason.clone(), finding.one_line()))
        .collect()
}
