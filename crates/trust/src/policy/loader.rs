//! What both forms of a policy share while they are read: their files, their trusted root and their faults.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_openpgp::{KeyError, Keyring};
use ferry_report::{Code, Finding, MAX_TEXT_BYTES, decode_text, read_text};

use super::Document;
use crate::{PublicKey, TrustedRoot};

pub(super) struct Loader<'a> {
    /// What messages call the policy.
    name: &'a str,
    /// Where relative paths start. With none, only the files inside the document can be read.
    folder: Option<&'a Path>,
    /// Gains each file that is read, so that it can stand alone afterwards.
    pub document: Document,
    pub findings: Vec<Finding>,
    root: Option<Option<Arc<TrustedRoot>>>,
}

impl<'a> Loader<'a> {
    pub fn new(name: &'a str, folder: Option<&'a Path>, document: Document) -> Self {
        Self { name, folder, document, findings: Vec::new(), root: None }
    }

    /// Records a fault of the policy at `place`. Reading goes on, so that all faults are listed at once.
    pub fn fault(&mut self, place: &str, cause: impl Into<String>) {
        self.findings
            .push(Finding::error(Code::PolicyInvalid, format!("{place} in {} is not valid", self.name)).cause(cause));
    }

    pub fn warn(&mut self, code: Code, message: String, hint: impl Into<String>) {
        self.findings.push(Finding::warning(code, format!("{}: {message}", self.name)).hint(hint));
    }

    pub fn or_fault<T>(&mut self, place: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|cause| self.fault(place, cause)).ok()
    }

    /// The text of a file that the policy names.
    pub fn read(&mut self, path: &str) -> Result<String, String> {
        if let Some(text) = self.document.files.get(path) {
            return Ok(text.clone());
        }
        let full = self.locate(path)?;
        let text = read_text(&full).map_err(|error| format!("cannot read `{}`: {error}", full.display()))?;
        self.document.files.insert(path.to_owned(), text.clone());
        Ok(text)
    }

    /// Why a file that the policy names cannot be opened, if it cannot.
    pub fn absence(&self, path: &str) -> Option<String> {
        if self.document.files.contains_key(path) {
            return None;
        }
        self.locate(path).and_then(|full| File::open(&full).map_err(|error| unreadable(&full, &error))).err()
    }

    fn locate(&self, path: &str) -> Result<PathBuf, String> {
        let folder = self.folder.map(|folder| folder.join(path));
        folder.ok_or_else(|| format!("it names the file `{path}`, and a stored policy must hold its keys itself"))
    }

    /// Such a file may be binary, so the document holds its keys armored.
    pub fn keyring_file(&mut self, path: &str) -> Result<Keyring, String> {
        let unusable = |cause: KeyError| format!("cannot use `{path}`: {cause}");
        if let Some(text) = self.document.files.get(path) {
            return Keyring::parse(text.as_bytes()).map_err(unusable);
        }
        let (full, mut bytes) = (self.locate(path)?, Vec::new());
        let read = File::open(&full).and_then(|file| file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| unreadable(&full, &error))?;
        let keys = match decode_text(&bytes) {
            Ok(text) => Keyring::parse(text.as_bytes()),
            Err(_) => Keyring::parse(&bytes),
        };
        let keys = keys.map_err(unusable)?;
        self.document.files.insert(path.to_owned(), keys.to_armor().map_err(unusable)?);
        Ok(keys)
    }

    pub fn key_file(&mut self, path: &str) -> Result<Vec<PublicKey>, String> {
        let text = self.read(path)?;
        let keys =
            PublicKey::parse_all(&text).map_err(|cause| format!("cannot use `{path}` as a public key: {cause}"))?;
        // Only the keys are kept: what stands around them in the file is not for a cluster to hold.
        self.document.files.insert(path.to_owned(), keys.iter().map(PublicKey::to_pem).collect());
        Ok(keys)
    }

    /// The root for rules of the short form: `--trusted-root`, else the file that the policy names, else the built-in one.
    pub fn trusted_root(&mut self, named: Option<&str>) -> Option<Arc<TrustedRoot>> {
        if self.root.is_none() {
            let root = match (self.document.trusted_root.clone(), named) {
                (Some(json), _) => TrustedRoot::parse(&json),
                (None, Some(path)) => self.read(path).and_then(|json| TrustedRoot::parse(&json)),
                (None, None) => {
                    let message = "no trusted root was given, so the public Sigstore root that is built in is used";
                    self.warn(
                        Code::TrustedRootBuiltIn,
                        message.to_owned(),
                        "give --trusted-root a file from `ferry trust-root`",
                    );
                    TrustedRoot::built_in()
                }
            };
            let what = format!("cannot use the trusted root of {}", self.name);
            self.root =
                Some(root.map(Arc::new).map_err(|cause| self.findings.push(TrustedRoot::fault(what, cause))).ok());
        }
        self.root.clone().flatten()
    }

    pub fn used_trusted_root(&self) -> bool {
        self.root.is_some()
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read `{}`: {}", path.display(), error.kind())
}
