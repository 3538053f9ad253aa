//! A folder of policy files, and a store of attachments to judge by them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use ferry_oci::{Digest, Manifest, MemoryStore};
use ferry_report::Failure;
use ferry_testkit::Image;
use ferry_trust::{Format, Outcome, Policy, SigningKey, Verdict};
use serde_json::Value;
use tempfile::TempDir;

pub const REPOSITORY: &str = "quay.io/acme/app";
pub const PROVENANCE: &str = "https://slsa.dev/provenance/v1";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// A new key, whose public half is `NAME.pub`.
    pub fn key(&self, name: &str) -> SigningKey {
        let key = SigningKey::generate().unwrap();
        self.write(&format!("{name}.pub"), key.public_key().to_pem());
        key
    }

    pub fn load(&self, policy: impl AsRef<[u8]>) -> Result<Policy, Failure> {
        Policy::load(&self.write("policy", policy), None)
    }

    /// A short-form policy with one rule for [`REPOSITORY`], which has these further fields.
    pub fn rule(&self, fields: &str) -> Policy {
        self.load(format!("rules: [{{images: [quay.io/acme], {fields}}}]")).unwrap()
    }
}

pub fn signed(key: &SigningKey, format: Format, name: &str, image: &Image) -> Image {
    let signature =
        key.sign_image(format, &name.parse().unwrap(), &image.manifest.descriptor(), &BTreeMap::new()).unwrap();
    Image::from_parts(signature.manifest, signature.blobs)
}

pub fn subject(name: &str, image: &Image, attachments: &[Image], store: &MemoryStore) -> ferry_trust::Image {
    for part in attachments.iter().chain([image]) {
        part.add_to(store);
    }
    let attachments = attachments.iter().map(Image::digest).collect();
    ferry_trust::Image { reference: name.parse().unwrap(), digest: image.digest(), attachments }
}

pub fn judge_as(policy: &Policy, name: &str, image: &Image, attachments: &[Image]) -> Verdict {
    let store = MemoryStore::new();
    policy.check(&subject(name, image, attachments, &store), &store)
}

pub fn judge(policy: &Policy, image: &Image, attachments: &[Image]) -> Verdict {
    judge_as(policy, &format!("{REPOSITORY}:1"), image, attachments)
}

/// The attachment with its manifest changed.
pub fn edited(attachment: &Image, edit: impl FnOnce(&mut Value)) -> Image {
    let mut manifest = serde_json::from_slice(attachment.manifest.bytes()).unwrap();
    edit(&mut manifest);
    Image::from_parts(Manifest::parse(manifest.to_string()).unwrap(), attachment.blobs.values().cloned())
}

pub fn layer(attachment: &Image) -> Vec<u8> {
    attachment.blobs[&attachment.manifest.layers()[0].digest].clone()
}

/// The attachment with other bytes in its layer, and a manifest that agrees with them.
pub fn with_layer(attachment: &Image, content: Vec<u8>) -> Image {
    let mut changed = edited(attachment, |manifest| {
        manifest["layers"][0]["digest"] = Digest::of(&content).to_string().into();
        manifest["layers"][0]["size"] = content.len().into();
    });
    changed.blobs.insert(Digest::of(&content), content);
    changed
}

#[track_caller]
pub fn assert_accepted(verdict: &Verdict) {
    assert!(matches!(verdict.outcome, Outcome::Accepted { .. }), "{verdict:#?}");
}

#[track_caller]
pub fn assert_refused(verdict: &Verdict, reason: &str) {
    let said = verdict.refusal().unwrap_or_else(|| panic!("not refused: {verdict:#?}")).to_string();
    assert!(said.contains(reason), "expected `{reason}` in:\n{said}");
}
