//! What a bundle provides and requires.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::json::Object;
use crate::range::CatalogRange;

/// OLM's limit on an `olm.constraint`.
const MAX_CONSTRAINT_BYTES: usize = 128 << 10;
const MAX_CONSTRAINT_DEPTH: usize = 32;

/// A Kubernetes API.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Gvk {
    pub group: String,
    pub version: String,
    pub kind: String,
}

/// A test on one bundle. As a bundle's dependency it means that some installed bundle must pass.
///
/// So `All` of two different packages can never be met, and `Not` forbids nothing. This is OLM's meaning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dependency {
    Package {
        name: String,
        range: CatalogRange,
    },
    Api(Gvk),
    /// The bundle has this `olm.label`.
    Label(String),
    /// A CEL rule over the bundle's `properties`.
    Cel(String),
    All(Vec<Dependency>),
    Any(Vec<Dependency>),
    /// The bundle passes none of these.
    Not(Vec<Dependency>),
    /// A constraint with its author's `failureMessage`.
    Explained {
        message: String,
        test: Box<Dependency>,
    },
    /// A dependency that cannot be read, and why. Nothing meets it.
    Invalid(String),
}

impl Gvk {
    pub(super) fn parse(object: &Object) -> Result<Self, String> {
        Ok(Self { group: object.text("group")?, version: object.text("version")?, kind: object.text("kind")? })
    }
}

impl Dependency {
    /// Reads the value of `olm.package.required`. opm checks its types, but not its range.
    pub(super) fn package(object: &Object) -> Result<Self, String> {
        let name = object.text("packageName")?;
        Ok(match object.text("versionRange")?.parse() {
            Ok(range) => Self::Package { name, range },
            Err(error) => Self::Invalid(format!("package `{name}`: {error}")),
        })
    }

    /// Reads the value of `olm.constraint`.
    pub(super) fn constraint(json: &str) -> Self {
        if json.len() > MAX_CONSTRAINT_BYTES {
            return Self::Invalid(format!("a constraint is larger than {MAX_CONSTRAINT_BYTES} bytes"));
        }
        Object::parse(json).and_then(|object| Self::nested(&object, 0)).unwrap_or_else(Self::Invalid)
    }

    fn nested(object: &Object, depth: usize) -> Result<Self, String> {
        const KINDS: [&str; 6] = ["gvk", "package", "all", "any", "not", "cel"];
        if depth > MAX_CONSTRAINT_DEPTH {
            return Err(format!("constraints are nested more than {MAX_CONSTRAINT_DEPTH} deep"));
        }
        let is_known = |key: &str| KINDS.iter().chain(&["failureMessage"]).any(|known| known.eq_ignore_ascii_case(key));
        if let Some((key, _)) = object.fields().find(|(key, _)| !is_known(key)) {
            return Err(format!("a constraint has the unknown key `{key}`"));
        }
        let kind = KINDS.into_iter().find(|kind| object.get(kind).is_some());
        let kind = kind.ok_or_else(|| format!("a constraint needs one of {}", KINDS.join(", ")))?;
        let body = object.object(kind)?;
        let children = || -> Result<Vec<Self>, String> {
            body.objects("constraints")?.iter().map(|child| Self::nested(child, depth + 1)).collect()
        };
        let test = match kind {
            "gvk" => Self::Api(Gvk::parse(&body)?),
            "package" => Self::package(&body)?,
            "all" => Self::All(children()?),
            "any" => Self::Any(children()?),
            "not" => Self::Not(children()?),
            _ => {
                let rule = body.text("rule")?;
                crate::resolve::Rule::compile(&rule)?;
                Self::Cel(rule)
            }
        };
        match (test, object.text("failureMessage")?) {
            (Self::Invalid(reason), _) => Err(reason),
            (test, message) if message.is_empty() => Ok(test),
            (test, message) => Ok(Self::Explained { message, test: Box::new(test) }),
        }
    }
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, version, kind } = self;
        write!(f, "{kind} ({group}{}{version})", if group.is_empty() { "" } else { "/" })
    }
}

/// Reads as the object of "requires".
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |tests: &[Self]| tests.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Package { name, range } => write!(f, "`{name} {range}`"),
            Self::Api(gvk) => write!(f, "the API {gvk}"),
            Self::Label(label) => write!(f, "a bundle labelled `{label}`"),
            Self::Cel(rule) => write!(f, "a bundle for which `{rule}` holds"),
            Self::All(tests) => write!(f, "all of [{}] in one bundle", list(tests)),
            Self::Any(tests) => write!(f, "any of [{}]", list(tests)),
            Self::Not(tests) => write!(f, "a bundle with none of [{}]", list(tests)),
            Self::Explained { message, test } => write!(f, "{test} ({message})"),
            Self::Invalid(reason) => write!(f, "something that cannot be read ({reason})"),
        }
    }
}
