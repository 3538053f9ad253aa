//! What is wrong with a catalog, and where.

use std::fmt;
use std::sync::Arc;

use ferry_report::{Code, Finding};

/// The start of a blob, or the place of a syntax error.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// From the catalog's folder.
    pub file: Arc<str>,
    pub line: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    /// A file cannot be parsed from some point on, so blobs may be missing.
    Syntax,
    /// A blob breaks the rules of its schema, or clashes with another.
    Blob,
    /// The default channel is not set or does not exist.
    DefaultChannel,
    /// A channel is empty, or has several heads, a cycle or a stranded entry.
    Graph,
    Deprecation,
    /// A dependency cannot be read, so its bundle cannot be installed. opm does not check this; it is a warning.
    Dependency,
}

/// One fault. `package`, `channel` and `bundle` say what it concerns, as far as that is known.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub location: Location,
    pub kind: FaultKind,
    pub package: Option<String>,
    pub channel: Option<String>,
    pub bundle: Option<String>,
    pub message: String,
}

impl Fault {
    pub(super) fn new(kind: FaultKind, location: &Location, package: &str, message: impl Into<String>) -> Self {
        let (location, message) = (location.clone(), message.into());
        Self { location, kind, package: named(package), channel: None, bundle: None, message }
    }

    pub(super) fn in_channel(self, channel: &str) -> Self {
        Self { channel: named(channel), ..self }
    }

    pub(super) fn in_bundle(self, bundle: &str) -> Self {
        Self { bundle: named(bundle), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.kind != FaultKind::Dependency
    }

    pub fn finding(&self) -> Finding {
        let code = match self.kind {
            FaultKind::Syntax => Code::CatalogSyntax,
            FaultKind::Blob => Code::CatalogBlob,
            FaultKind::DefaultChannel => Code::CatalogDefaultChannel,
            FaultKind::Graph => Code::CatalogGraph,
            FaultKind::Deprecation => Code::CatalogDeprecation,
            FaultKind::Dependency => Code::CatalogDependency,
        };
        let finding = Finding::error(code, self.to_string());
        if self.is_error() { finding } else { finding.into_warning() }
    }
}

fn named(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| name.to_owned())
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.location)?;
        let subjects = [("package", &self.package), ("channel", &self.channel), ("bundle", &self.bundle)];
        let subjects = subjects.iter().filter_map(|(noun, name)| Some(format!("{noun} `{}`", name.as_ref()?)));
        match subjects.collect::<Vec<_>>().join(", ") {
            subjects if subjects.is_empty() => f.write_str(&self.message),
            subjects => write!(f, "{subjects}: {}", self.message),
        }
    }
}
