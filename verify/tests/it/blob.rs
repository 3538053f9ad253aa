//! `ferry-verify blob`.

use std::fs;

use ferry_oci::Digest;
use ferry_testkit::{Cosign, CosignFormat, Program, corpus};
use serde_json::Value;

const IDENTITY: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon\
                        /.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";
const ISSUER: &str = "https://token.actions.githubusercontent.com";

fn blob() -> Program {
    Program::new(env!("CARGO_BIN_EXE_ferry-verify")).arg("blob")
}

#[test]
fn every_conformance_case_gets_its_verdict_from_bytes_and_from_a_digest() {
    let Some(corpus) = corpus() else { return };
    let suite = corpus.folder("sigstore-conformance");
    let cases = fs::read_dir(suite.join("bundle-verify")).unwrap().map(|entry| entry.unwrap().path());
    let (mut accepted, mut refused) = (0, 0);
    for case in cases.filter(|case| case.is_dir()) {
        let own = |name: &str| Some(case.join(name)).filter(|path| path.exists());
        let text = |name, default: &str| {
            own(name).map_or(default.into(), |path| fs::read_to_string(path).unwrap().trim().to_owned())
        };
        let artifact = own("artifact").unwrap_or(suite.join("bundle-verify/a.txt"));
        let expected = if case.to_string_lossy().ends_with("_fail") { 11 } else { 0 };
        for subject in [artifact.display().to_string(), Digest::of(&fs::read(&artifact).unwrap()).to_string()] {
            let root = own("trusted_root.json").unwrap_or(suite.join("public-good-trusted_root.json"));
            let command = blob()
                .arg(subject)
                .arg("--bundle")
                .arg(case.join("bundle.sigstore.json"))
                .arg("--trusted-root")
                .arg(root);
            match own("key.pub") {
                Some(key) => command.arg("--key").arg(key),
                None => command
                    .args(["--certificate-identity", &text("identity", IDENTITY)])
                    .args(["--certificate-oidc-issuer", &text("issuer", ISSUER)]),
            }
            .exits(expected);
        }
        *(if expected == 0 { &mut accepted } else { &mut refused }) += 1;
    }
    assert_eq!((accepted, refused), (17, 37));
}

#[test]
fn the_public_root_is_built_in_and_the_identity_must_be_exact() {
    let Some(corpus) = corpus() else { return };
    let by = |identity: &str, issuer: &str| {
        blob()
            .dir(corpus.folder("sigstore-conformance").join("bundle-verify"))
            .line("a.txt --bundle happy-path-v0.2/bundle.sigstore.json")
            .args(["--certificate-identity", identity, "--certificate-oidc-issuer", issuer])
    };
    by(IDENTITY, ISSUER).succeeds().stdout_has("built-in public Sigstore root").stderr_has("next: ");
    by(IDENTITY.trim_end_matches("main"), ISSUER).exits(11).stderr_has(IDENTITY);
    by(IDENTITY, "https://accounts.google.com").exits(11).stderr_has(ISSUER);
}

#[test]
fn a_bundle_with_no_log_passes_only_where_no_log_is_asked_for() {
    let Some(cosign) = Cosign::find() else { return };
    cosign.generate_key("acme");
    fs::write(cosign.folder().join("file"), "signed").unwrap();
    fs::write(cosign.folder().join("other"), "not signed").unwrap();
    cosign.signing("sign-blob", "acme", CosignFormat::Bundle).line("--bundle signed.json file").succeeds();
    let attest = "--bundle attested.json --predicate empty-root.json --type https://example.com/note file";
    cosign.signing("attest-blob", "acme", CosignFormat::Bundle).line(attest).succeeds();

    for (bundle, predicate_type) in [("signed.json", Value::Null), ("attested.json", "https://example.com/note".into())]
    {
        let check = |line: &str| blob().dir(cosign.folder()).line(format!("--key acme.pub --bundle {bundle} {line}"));
        check("file").succeeds().stdout_has("no transparency log was checked");
        assert_eq!(check("file --json").succeeds().json()["signature"]["predicateType"], predicate_type);
        check(&Digest::of(b"signed").to_string()).succeeds();
        assert_eq!(check("other --json").exits(11).json()["trusted"], false);
        check("file --trusted-root empty-root.json").exits(11).stderr_has("no transparency log entry");
        check("absent").exits(2).stderr_has("cannot read `absent`");
    }
    blob().dir(cosign.folder()).line("file --bundle signed.json").exits(2).stderr_has("--key");
}
