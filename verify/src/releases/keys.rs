//! Whether a release's OpenPGP signatures are its publisher's, and are for this release.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferry_archive::lock::{Lock, Release};
use ferry_oci::Digest;
use ferry_openpgp::Keyring;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, some_of};
use ferry_trust::OpenPgpClaim;

/// The name that oc-mirror gives it.
const KEY_VARIABLE: &str = "OCP_SIGNATURE_VERIFICATION_PK";
const RED_HAT_KEYS: &[u8] = include_bytes!("red-hat.asc");
const MAX_KEY_FILE_BYTES: u64 = 4 << 20;

/// The keys that may sign releases.
pub struct ReleaseKeys {
    keyring: Keyring,
    /// `None` for the built-in keys.
    file: Option<PathBuf>,
}

/// Why a signature does not count.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WrongSignature {
    #[error("{0}")]
    Unproven(String),
    #[error("it is valid, but for another image: {0} ({1})")]
    OtherImage(Digest, String),
}

impl ReleaseKeys {
    /// Those in the file that `OCP_SIGNATURE_VERIFICATION_PK` names, or else Red Hat's.
    pub fn load() -> Result<Self, Failure> {
        let Some(path) = std::env::var_os(KEY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from) else {
            let keyring =
                Keyring::parse(RED_HAT_KEYS).or_fail(Exit::Failed, "cannot read the built-in release keys")?;
            return Ok(Self { keyring, file: None });
        };
        let what = format!("cannot read the key file `{}`, which {KEY_VARIABLE} names", path.display());
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| file.take(MAX_KEY_FILE_BYTES).read_to_end(&mut bytes));
        read.or_fail(Exit::Usage, &what)?;
        Ok(Self { keyring: Keyring::parse(&bytes).or_fail(Exit::Usage, &what)?, file: Some(path) })
    }

    /// The name under which `signature` vouches for `digest`.
    pub fn check(&self, signature: &[u8], digest: Digest) -> Result<String, WrongSignature> {
        let claim = OpenPgpClaim::open(&self.keyring, signature).map_err(WrongSignature::Unproven)?;
        if claim.digest == digest { Ok(claim.name) } else { Err(WrongSignature::OtherImage(claim.digest, claim.name)) }
    }

    /// For a release none of whose signatures counts.
    pub fn refusal(&self, release: &str, wrong: &[WrongSignature]) -> Finding {
        let message = format!("{release} has no valid signature");
        let causes = wrong.iter().zip(1..).map(|(wrong, number)| format!("signature {number}: {wrong}")).collect();
        let finding = Finding { causes, ..Finding::error(Code::ReleaseUntrusted, message) };
        if wrong.iter().any(WrongSignature::is_for_another) {
            return finding.hint("the release or its signature was swapped on the way; do not use it");
        }
        let source = self.file.as_ref().map_or_else(|| "Red Hat's".to_owned(), |file| format!("in {}", file.display()));
        finding
            .cause(format!("the trusted keys are {source}: {}", some_of(self.keyring.fingerprints(), 8)))
            .hint(format!("if another key signs these releases, as for OKD, name its file in {KEY_VARIABLE}"))
    }

    /// A warning is for what `--ignore-release-signature` can waive.
    fn judge(&self, release: &Release) -> Option<Finding> {
        let name = super::name(release);
        if release.signatures.is_empty() {
            let finding = Finding::warning(Code::ReleaseUnsigned, format!("{name} crosses without a signature"));
            return Some(finding.hint("a cluster updates to it only with `oc adm upgrade --force`"));
        }
        let check = |signature: &String| {
            let bytes = STANDARD.decode(signature).map_err(|_| WrongSignature::Unproven("it is not base64".into()))?;
            self.check(&bytes, release.digest)
        };
        let wrong: Vec<_> = release.signatures.iter().map(|signature| check(signature).err()).collect::<Option<_>>()?;
        let refusal = self.refusal(&name, &wrong);
        if self.file.is_some() || wrong.iter().any(WrongSignature::is_for_another) {
            return Some(refusal);
        }

        let message = format!("{name} is not signed by Red Hat, and no other key was given to check it");
        Some(Finding { hint: refusal.hint, ..Finding::warning(Code::ReleaseUnchecked, message) })
    }
}

impl WrongSignature {
    fn is_for_another(&self) -> bool {
        matches!(self, Self::OtherImage(..))
    }
}

/// What is wrong with the signatures of a lock's releases, and a line that says how many are proven.
pub fn release_signatures(lock: &Lock, is_waived: bool) -> (Vec<Finding>, Option<String>) {
    if lock.releases.is_empty() {
        return (Vec::new(), None);
    }
    let keys = match ReleaseKeys::load() {
        Ok(keys) => keys,
        Err(failure) => return (failure.findings, None),
    };
    let weigh = |finding: Finding| {
        let hint = finding.hint.clone().unwrap_or_default();
        match finding.is_error() || is_waived {
            true => finding,
            false => finding.into_error().hint(format!("{hint}; `--ignore-release-signature` accepts it unproven")),
        }
    };
    let findings: Vec<_> = lock.releases.iter().filter_map(|release| keys.judge(release)).map(weigh).collect();
    let (proven, all) = (lock.releases.len() - findings.len(), lock.releases.len());
    (findings, Some(format!("releases with a proven signature: {proven} of {all}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_keys_have_red_hats_published_fingerprints() {
        assert_eq!(
            Keyring::parse(RED_HAT_KEYS).unwrap().fingerprints(),
            ["567E347AD0044ADE55BA8A5F199E2F91FD431D51", "B08B659EE86AF623BC90E8DB938A80CAF21541EB"]
        );
    }
}
