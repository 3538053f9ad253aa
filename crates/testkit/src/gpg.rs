//! The real gpg, for OpenPGP signatures.

use std::path::PathBuf;

use ferry_oci::Digest;
use serde_json::json;
use tempfile::TempDir;

use crate::{Program, tool};

/// One key pair, in a home of its own.
pub struct Gpg {
    program: PathBuf,
    home: TempDir,
    pub fingerprint: String,
}

impl Gpg {
    /// An RSA key that signs, like Red Hat's.
    pub fn new_key() -> Option<Self> {
        Self::with_key("", "rsa2048 sign never")
    }

    /// `key` is what follows the name in `--quick-generate-key`.
    pub fn with_key(flags: &str, key: &str) -> Option<Self> {
        let (program, home) = (tool("gpg")?.path().to_owned(), TempDir::new().unwrap());
        let mut gpg = Self { program, home, fingerprint: String::new() };
        gpg.run(&format!("{flags} --quick-generate-key publisher@example.com {key}")).succeeds();
        let listing = gpg.run("--with-colons --list-keys").succeeds().stdout;
        let line = listing.lines().find_map(|line| line.strip_prefix("fpr:")).unwrap();
        gpg.fingerprint = line.trim_matches(':').to_owned();
        Some(gpg)
    }

    pub fn home(&self) -> &std::path::Path {
        self.home.path()
    }

    pub fn run(&self, line: &str) -> Program {
        let gpg = Program::new(&self.program).env("GNUPGHOME", self.home());
        gpg.line("--batch --yes --pinentry-mode loopback --passphrase=").line(line)
    }

    /// What gpg writes for `line`, which may be binary.
    pub fn output(&self, line: &str, input: &[u8]) -> Vec<u8> {
        let file = self.home().join("output");
        self.run(&format!("--output {} {line}", file.display())).stdin(input).succeeds();
        std::fs::read(file).unwrap()
    }

    /// The public key, armored.
    pub fn public_key(&self) -> Vec<u8> {
        self.output("--armor --export", b"")
    }

    /// A binary signed message around `payload`.
    pub fn sign(&self, payload: &[u8]) -> Vec<u8> {
        self.output("--sign", payload)
    }

    /// The signature of an image or a release, as in containers-signature(5).
    pub fn sign_image(&self, name: &str, digest: Digest) -> Vec<u8> {
        let critical = json!({
            "type": "atomic container signature",
            "image": {"docker-manifest-digest": digest},
            "identity": {"docker-reference": name},
        });
        self.sign(json!({"critical": critical, "optional": {}}).to_string().as_bytes())
    }
}

impl Drop for Gpg {
    /// gpg starts an agent for this home, which would outlive the test.
    fn drop(&mut self) {
        let gpgconf = self.program.with_file_name("gpgconf");
        Program::new(gpgconf).env("GNUPGHOME", self.home()).line("--kill all").run();
    }
}
