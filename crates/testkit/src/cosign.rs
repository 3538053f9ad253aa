//! The real cosign, kept off the network.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use crate::{PASSWORD, Program, tool};

/// A proxy that lets nothing through and counts who tries.
pub struct DeadProxy {
    url: String,
    attempts: Arc<AtomicUsize>,
}

impl DeadProxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, attempts) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&attempts);
        std::thread::spawn(move || {
            for _connection in listener.incoming() {
                counter.fetch_add(1, Ordering::SeqCst);
            }
        });
        Self { url, attempts }
    }

    /// Sends here whatever the program would send beyond loopback.
    pub fn confine(&self, program: Program) -> Program {
        program.env("HTTPS_PROXY", &self.url).env("HTTP_PROXY", &self.url)
    }

    pub fn attempts(&self) -> usize {
        self.attempts.load(Ordering::SeqCst)
    }
}

/// cosign with a working folder of its own. Its keys have the password [`PASSWORD`].
pub struct Cosign {
    program: PathBuf,
    folder: TempDir,
    proxy: DeadProxy,
}

/// Which of its two formats cosign writes or reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CosignFormat {
    Legacy,
    Bundle,
}

impl CosignFormat {
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Bundle];

    fn flag(self) -> String {
        format!("--new-bundle-format={}", self == Self::Bundle)
    }
}

impl Cosign {
    pub fn find() -> Option<Self> {
        let (program, folder) = (tool("cosign")?.path().to_owned(), TempDir::new().unwrap());
        let empty_root = r#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#;
        std::fs::write(folder.path().join("empty-root.json"), empty_root).unwrap();
        Some(Self { program, folder, proxy: DeadProxy::start() })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, line: impl AsRef<str>) -> Program {
        self.proxy.confine(Program::new(&self.program)).env("COSIGN_PASSWORD", PASSWORD).dir(self.folder()).line(line)
    }

    /// Makes `NAME.key` and `NAME.pub`, and returns the path of the second.
    pub fn generate_key(&self, name: &str) -> PathBuf {
        self.command(format!("generate-key-pair --output-key-prefix {name}")).succeeds();
        self.folder().join(format!("{name}.pub"))
    }

    /// `sign`, `attest` or `sign-blob` with `KEY.key` and no log. The caller adds what to sign.
    pub fn signing(&self, verb: &str, key: &str, format: CosignFormat) -> Program {
        let offline = "--use-signing-config=false --tlog-upload=false";
        self.command(format!("{verb} -y --key {key}.key {offline} {}", format.flag()))
    }

    pub fn sign(&self, key: &str, format: CosignFormat, image: &str) {
        self.signing("sign", key, format).arg(image).succeeds();
    }

    /// Attests an empty predicate of this type.
    pub fn attest(&self, key: &str, format: CosignFormat, predicate_type: &str, image: &str) {
        std::fs::write(self.folder().join("predicate.json"), "{}").unwrap();
        let arguments = ["--predicate", "predicate.json", "--type", predicate_type, image];
        self.signing("attest", key, format).args(arguments).succeeds();
    }

    /// `verify`, `verify-attestation` or `verify-blob` with a public key and no log. The caller adds what to verify.
    pub fn verifying(&self, verb: &str, public_key: &Path, format: CosignFormat) -> Program {
        let root = if format == CosignFormat::Bundle { "--trusted-root empty-root.json" } else { "" };
        self.command(format!("{verb} --insecure-ignore-tlog {root} {} --key", format.flag())).arg(public_key)
    }
}
