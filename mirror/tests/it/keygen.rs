//! `ferry keygen`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferry_testkit::ferry;
use ferry_trust::SigningKey;
use tempfile::TempDir;

#[test]
fn the_pair_belongs_together_and_only_its_owner_reads_the_private_key() {
    let work = TempDir::new().unwrap();
    let made = ferry().line("keygen --out new/keys --json").dir(&work).env("COSIGN_PASSWORD", "pw").succeeds();
    let private = work.path().join("new/keys/ferry.key");
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let key = SigningKey::decrypt(&fs::read_to_string(&private).unwrap(), b"pw").unwrap();
    assert_eq!(fs::read_to_string(private.with_extension("pub")).unwrap(), key.public_key().to_pem());
    assert_eq!((&made.json()["fingerprint"], made.stderr.as_str()), (&key.public_key().fingerprint().into(), ""));
}

#[test]
fn a_missing_password_is_pointed_out() {
    ferry().arg("keygen").succeeds().stderr_has("COSIGN_PASSWORD is not set");
}

#[test]
fn neither_half_of_a_pair_is_overwritten() {
    for name in ["ferry.key", "ferry.pub"] {
        let work = TempDir::new().unwrap();
        fs::write(work.path().join(name), "precious").unwrap();
        ferry().arg("keygen").dir(&work).exits(2).stderr_has(name);
        assert_eq!(fs::read_to_string(work.path().join(name)).unwrap(), "precious");
        assert_eq!(fs::read_dir(&work).unwrap().count(), 1);
    }
}
