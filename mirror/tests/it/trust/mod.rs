//! Signatures from the publisher to the inside registry, through the real commands.

mod crossing;
mod deltas;
mod refusals;

use std::fs;
use std::path::PathBuf;

use ferry_oci::{Manifest, media_type};
use ferry_testkit::{CosignFormat, Image, PASSWORD, Program, Registry, SigstoreSigner, ferry};
use serde_json::json;
use tempfile::TempDir;

/// An upstream registry, and a folder with a key pair of ferry's.
pub struct Site {
    pub upstream: Registry,
    work: TempDir,
}

impl Site {
    pub fn new() -> Option<Self> {
        let site = Self { upstream: Registry::start()?, work: TempDir::new().unwrap() };
        site.ferry("keygen").succeeds();
        Some(site)
    }

    pub fn ferry(&self, line: impl AsRef<str>) -> Program {
        ferry().line(line).dir(&self.work).env("COSIGN_PASSWORD", PASSWORD)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn select(&self, images: impl IntoIterator<Item = impl AsRef<str>>) {
        let images: Vec<_> = images.into_iter().map(|name| json!({"name": name.as_ref()})).collect();
        let config = json!({
            "apiVersion": "mirror.openshift.io/v2alpha1",
            "kind": "ImageSetConfiguration",
            "mirror": {"additionalImages": images},
        });
        self.write("imageset.yaml", config.to_string());
    }

    fn require(&self, rule: &str) {
        self.write("policy.yaml", format!("rules: [{{images: ['{}'], {rule}}}]", self.upstream.host()));
    }

    pub fn mirror(&self, folder: &str) -> Program {
        self.ferry(format!("mirror -c imageset.yaml file://{folder} --sign-key ferry.key"))
    }

    fn verify(&self, folder: &str) -> Program {
        self.ferry(format!("verify {folder} --key ferry.pub --policy policy.yaml"))
    }

    fn import(&self, folder: &str, inside: &Registry) -> Program {
        self.ferry(format!("import {folder} docker://{}/mirror --key ferry.pub --policy policy.yaml", inside.host()))
    }

    /// Stores an attachment as cosign does in a registry with no referrers API.
    pub fn attach(&self, repository: &str, subject: &Image, attachment: &Image) {
        let tag = format!("{repository}:{}", subject.digest().as_tag());
        if attachment.manifest.subject().is_none() {
            self.upstream.push(&format!("{tag}.sig"), attachment);
            return;
        }
        self.upstream.push(repository, attachment);
        let mut listed = self.upstream.manifest(&tag).map_or(Vec::new(), |index| index.children().to_vec());
        listed.push(attachment.manifest.referrer_descriptor());
        let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": listed});
        self.upstream.push(&tag, &Image::from_parts(Manifest::parse(index.to_string()).unwrap(), []));
    }

    pub fn sign(&self, signer: &SigstoreSigner<'_>, format: CosignFormat, repository: &str, image: &Image) -> Image {
        let signature = signer.sign(format, &format!("{}/{repository}", self.upstream.host()), image);
        self.attach(repository, image, &signature);
        signature
    }
}
