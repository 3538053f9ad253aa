//! Which signatures each image needs. Two forms of file compile to the one model here.

mod containers;
mod loader;
mod name;
pub(crate) mod scope;
mod short;
mod signers;
mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ferry_oci::{Digest, Reference};
use ferry_openpgp::Keyring;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, read_text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use loader::Loader;
pub(crate) use name::{NameRule, fix_for_name};
use signers::Signers;

use crate::TrustedRoot;

const DOCUMENT_VERSION: u32 = 1;

/// A policy with all its keys and its trusted root. Once loaded, it reads no file.
pub struct Policy {
    rules: Rules,
    document: Document,
    warnings: Vec<Finding>,
}

struct Rules {
    scopes: HashMap<String, Arc<[Requirement]>>,
    default: Vec<Requirement>,
}

/// All the requirements of the most specific scope must hold.
pub(crate) enum Requirement {
    Accept,
    Reject,
    /// What ferry cannot evaluate, by name. It refuses.
    Unsupported(String),
    Signed(Box<Demand>),
    /// An OpenPGP signature by one of the keys.
    SignedBy {
        keys: Keyring,
        name: Option<NameRule>,
    },
    /// A type of requirement whose keys could not be read, and why. It refuses.
    KeysMissing {
        kind: &'static str,
        cause: String,
    },
}

/// A signature, or an attestation of one type.
pub(crate) struct Demand {
    pub predicate_type: String,
    pub signers: Signers,
    pub name: Option<NameRule>,
}

/// The stored form: the policy as it was written, with every file that it names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    ferry_policy_version: u32,
    policy: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trusted_root: Option<String>,
}

impl Policy {
    /// What `--policy` and `--trusted-root` mean together. Callers show the [`Self::warnings`].
    pub fn from_flags(policy: Option<&Path>, trusted_root: Option<&Path>) -> Result<Option<Self>, Failure> {
        match (policy, trusted_root) {
            (Some(policy), _) => Self::load(policy, trusted_root).map(Some),
            (None, None) => Ok(None),
            (None, Some(_)) => Err(Failure::message(Exit::Usage, "--trusted-root has no effect without --policy")
                .hint("add a --policy that says whose signatures to require")),
        }
    }

    /// Reads containers' `policy.json`, the short form or a stored document. Paths in it start at its own folder.
    pub fn load(path: &Path, trusted_root: Option<&Path>) -> Result<Self, Failure> {
        let name = format!("the policy `{}`", path.display());
        let text = read_text(path).or_fail(Exit::Usage, format_args!("cannot read {name}"))?;
        let trusted_root = trusted_root.map(TrustedRoot::read).transpose()?;
        Self::compile(&name, &text, path.parent(), trusted_root.map(|(_, json)| json))
    }

    /// Reads what [`Self::to_document`] wrote, or a policy of either form that names no file.
    pub fn from_document(text: &str) -> Result<Self, Failure> {
        let text = ferry_report::decode_text(text.as_bytes()).or_fail(Exit::Usage, "cannot read the policy")?;
        Self::compile("the policy", &text, None, None)
    }

    /// One JSON text that needs no other file, for storing in a cluster. It holds only public material.
    pub fn to_document(&self) -> String {
        let mut document = json!(self.document);
        document.sort_all_objects();
        format!("{document:#}\n")
    }

    /// Names the policy together with its keys and its trusted root, for records and caches.
    pub fn digest(&self) -> Digest {
        Digest::of(self.to_document().as_bytes())
    }

    /// What the policy says that has no effect, or that ferry cannot evaluate.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    fn compile(name: &str, text: &str, folder: Option<&Path>, trusted_root: Option<String>) -> Result<Self, Failure> {
        let invalid = |cause: String| {
            Failure::new(Exit::Usage, Finding::error(Code::PolicyInvalid, format!("{name} is not valid")).cause(cause))
        };
        let (mut document, folder) = match Document::parse(text).map_err(invalid)? {
            Some(stored) => (stored, None),
            None => (Document::of(text), folder),
        };
        document.trusted_root = trusted_root.or(document.trusted_root);
        let text = document.policy.clone();
        let mut loader = Loader::new(name, folder, document);
        let top = top_level(&text).map_err(invalid)?;
        let rules = if top.contains_key("transports") || top.get("default").is_some_and(Value::is_array) {
            syntax::parse::<containers::File>(&text).map_err(invalid)?.compile(&mut loader)
        } else {
            syntax::parse::<short::File>(&text).map_err(invalid)?.compile(&mut loader)
        };
        if !loader.used_trusted_root() && loader.document.trusted_root.take().is_some() {
            let hint =
                "it serves `identities` and `requireLog` in the short form; policy.json names its own CA and log keys";
            loader.warn(Code::PolicyUnused, "no rule uses the trusted root".to_owned(), hint);
        }
        let warnings = Failure::if_errors(Exit::Usage, loader.findings)?;
        Ok(Self { rules, document: loader.document, warnings })
    }

    /// The name and the requirements of the one rule that applies.
    pub(crate) fn rule_for(&self, image: &Reference, digest: Digest) -> (String, &[Requirement]) {
        let mut scopes = scope::covering(image, digest).into_iter();
        match scopes.find_map(|scope| self.rules.scopes.get_key_value(&scope)) {
            Some((scope, requirements)) if scope == scope::EVERYTHING => ("*".to_owned(), requirements),
            Some((scope, requirements)) => (scope.clone(), requirements),
            None => ("default".to_owned(), &self.rules.default),
        }
    }

    pub(crate) fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.rules.scopes.values().flat_map(|requirements| requirements.iter()).chain(&self.rules.default)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({})", self.digest().short())
    }
}

impl Requirement {
    pub fn demand(&self) -> Option<&Demand> {
        match self {
            Self::Signed(demand) => Some(demand),
            _ => None,
        }
    }

    fn can_be_met(&self) -> bool {
        matches!(self, Self::Accept | Self::Signed(_) | Self::SignedBy { .. })
    }

    pub fn is_openpgp(&self) -> bool {
        matches!(self, Self::SignedBy { .. })
    }
}

impl Document {
    fn of(policy: &str) -> Self {
        Self {
            ferry_policy_version: DOCUMENT_VERSION,
            policy: policy.to_owned(),
            files: BTreeMap::new(),
            trusted_root: None,
        }
    }

    /// `None` if the text is a policy as people write it.
    fn parse(text: &str) -> Result<Option<Self>, String> {
        match top_level(text)?.get("ferryPolicyVersion") {
            None => Ok(None),
            Some(version) if *version == DOCUMENT_VERSION => syntax::parse(text).map(Some),
            Some(version) => Err(format!(
                "it is stored in version {version}, and this ferry reads {DOCUMENT_VERSION}; use a newer ferry"
            )),
        }
    }
}

fn top_level(text: &str) -> Result<serde_json::Map<String, Value>, String> {
    match syntax::parse(text)? {
        Value::Object(fields) => Ok(fields),
        Value::Null => Err("it is empty".to_owned()),
        _ => Err("it is neither a policy.json with `default` nor a YAML policy with `rules`".to_owned()),
    }
}
