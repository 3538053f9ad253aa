//! Reading policies, and finding the rule for an image.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_report::Exit;
use ferry_testkit::{Image, Sigstore, repository_path, seeded};
use ferry_trust::{Format, Outcome, Policy, summarize};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

#[test]
fn only_the_most_specific_scope_applies() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let (accept, reject) = (json!([{"type": "insecureAcceptAnything"}]), json!([{"type": "reject"}]));
    let scopes = json!({
        "quay.io": accept,
        "quay.io/acme": reject,
        "quay.io/acme/app": accept,
        "quay.io/acme/app:old": reject,
        "*.example.com": accept,
        "docker.io/library/nginx": accept,
    });
    let policy = folder.load(json!({"default": reject, "transports": {"docker": scopes}}).to_string()).unwrap();
    for (name, rule, refused) in [
        ("quay.io/acmeish/app:1", "quay.io", false),
        ("quay.io/acme/application:1", "quay.io/acme", true),
        ("quay.io/acme/app:1", "quay.io/acme/app", false),
        ("quay.io/acme/app:old", "quay.io/acme/app:old", true),
        ("quay.io:8443/acme/app:1", "default", true),
        ("a.b.example.com:5000/app", "*.example.com", false),
        ("example.com/app", "default", true),
        ("nginx", "docker.io/library/nginx", false),
    ] {
        let verdict = judge_as(&policy, name, &image, &[]);
        assert_eq!((verdict.rule.as_str(), verdict.is_refused()), (rule, refused), "{name}");
    }
}

#[test]
fn all_requirements_of_a_scope_must_hold() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let (first, second) = (folder.key("first"), folder.key("second"));
    let inline = BASE64_STANDARD.encode(second.public_key().to_pem());
    let rules =
        json!([{"type": "sigstoreSigned", "keyPaths": ["first.pub"]}, {"type": "sigstoreSigned", "keyData": inline}]);
    let policy = folder.load(json!({"default": rules}).to_string()).unwrap();
    let signatures = [&first, &second].map(|key| signed(key, Format::Bundle, REPOSITORY, &image));
    assert_eq!(judge(&policy, &image, &signatures).signatures().len(), 2);
    assert_refused(&judge(&policy, &image, &signatures[..1]), &second.public_key().fingerprint());
}

#[test]
fn what_cannot_be_evaluated_refuses_its_own_scope_by_name() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    for (rule, name) in [
        (json!({"type": "signedBy", "keyType": "GPGKeys", "keyPath": "/absent/RPM-GPG-KEY"}), "`signedBy`"),
        (json!({"type": "sigstoreSigned", "pki": {"caRootsPath": "ca", "subjectEmail": "a@b"}}), "`pki`"),
        (json!({"type": "somethingNew"}), "`somethingNew`"),
    ] {
        let file =
            json!({"default": [{"type": "insecureAcceptAnything"}], "transports": {"docker": {"quay.io": [rule]}}});
        let policy = folder.load(file.to_string()).unwrap();
        assert!(policy.warnings()[0].message.contains(name));
        assert_refused(&judge(&policy, &image, &[]), &format!("{name}, which ferry cannot evaluate"));
        let elsewhere = judge_as(&policy, "example.com/app", &image, &[]);
        assert_eq!(elsewhere.outcome, Outcome::Unchecked);
        assert!(summarize(Some(&[elsewhere])).starts_with("no publisher was checked"));
    }
}

#[test]
fn a_missing_sigstore_key_refuses_only_its_scope_unless_nothing_could_pass() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let signature = [signed(&folder.key("acme"), Format::Bundle, REPOSITORY, &image)];
    let fulcio = json!({"caPath": "/absent/ca", "oidcIssuer": "i", "subjectEmail": "e"});
    for mut rule in [
        json!({"keyPath": "/absent/release", "rekorPublicKeyPath": "/absent/rekor"}),
        json!({"keyPaths": ["acme.pub", "/absent/next"]}),
        json!({"keyPath": "acme.pub", "rekorPublicKeyPath": "/absent/rekor"}),
        json!({"fulcio": fulcio, "rekorPublicKeyPath": "acme.pub"}),
    ] {
        rule["type"] = "sigstoreSigned".into();
        let load = |default: &str| {
            let file = json!({"default": [{"type": default}], "transports": {"docker": {"quay.io": [rule]}}});
            folder.load(file.to_string())
        };
        let policy = load("insecureAcceptAnything").unwrap();
        assert!(policy.warnings()[0].to_string().contains("cannot read `/absent/"));
        for policy in [Policy::from_document(&policy.to_document()).unwrap(), policy] {
            assert_refused(&judge(&policy, &image, &signature), "`sigstoreSigned`, which ferry cannot evaluate");
            assert_eq!(judge_as(&policy, "example.com/app", &image, &[]).outcome, Outcome::Unchecked);
        }
        let failure = load("reject").unwrap_err();
        assert!(failure.exit == Exit::Usage && failure.to_string().contains("cannot read `/absent/"), "{failure}");
    }
}

#[test]
fn what_has_no_effect_is_a_warning() {
    let folder = Folder::new();
    let reject = json!([{"type": "reject"}]);
    let file = json!({"default": reject, "transports": {"docker-daemon": {"": reject}, "docker": {"nginx": reject}}});
    let root = folder.write("root.json", Sigstore::generate().trusted_root().to_string());
    let policy = Policy::load(&folder.write("policy.json", file.to_string()), Some(&root)).unwrap();
    let said: Vec<_> = policy.warnings().iter().map(ToString::to_string).collect();
    for (warning, expected) in
        said.iter().zip(["docker.io/library/nginx", "`docker-daemon`", "no rule uses the trusted root"])
    {
        assert!(warning.contains(expected), "{warning}");
    }
    assert_eq!(said.len(), 3);
    assert!(folder.rule("identities: [{subject: a, issuer: b}]").warnings()[0].message.contains("built in"));
    assert_eq!(Policy::from_flags(None, Some(&root)).unwrap_err().exit, Exit::Usage);
}

#[test]
fn a_faulty_policy_is_refused_with_the_cause() {
    let folder = Folder::new();
    folder.key("a");
    let rule = |fields: &str| format!("rules:\n  - images: [quay.io]\n    {fields}\n");
    let requirement = |fields: &str| format!("{{\"default\": [\n{{\"type\": {fields}}}]}}");
    for (text, expected) in [
        (String::new(), &["it is empty"][..]),
        ("{}".into(), &["neither `rules` nor `default`"]),
        ("{\"default\": [\n{\"type\": \"reject\"}".into(), &["line 2"]),
        (requirement(r#""reject" /* all else */"#), &["line 2 has a comment"]),
        ("default:\u{a0}reject\nrules: []".into(), &["line 1 has a no-break space"]),
        (r#"{"transports": {}}"#.into(), &["missing field `default`"]),
        (r#"{"default": []}"#.into(), &["is empty"]),
        (r#"{"default": [], "default": [{"type": "reject"}]}"#.into(), &["duplicate field"]),
        (r#"{"default": [], "transports": {"docker": {"a.io": [], "a.io": []}}}"#.into(), &["`a.io` is given twice"]),
        (requirement(r#""sigstoreSigned", "keypath": "a.pub""#), &["line 2", "did you mean `keyPath`?"]),
        (requirement(r#""sigstoreSigned""#), &["exactly one of"]),
        (requirement(r#""sigstoreSigned", "keyPaths": []"#), &["is empty"]),
        (requirement(r#""sigstoreSigned", "keyPath": "a.pub", "keyData": """#), &["only one of"]),
        (requirement(r#""sigstoreSigned", "keyData": "-----BEGIN""#), &["in base64"]),
        (
            requirement(r#""sigstoreSigned", "fulcio": {"caPath": "c", "oidcIssuer": "i", "subjectEmail": "e"}"#),
            &["needs `rekor"],
        ),
        (requirement(r#""insecureAcceptAnything", "keyPath": "a.pub""#), &["no other field"]),
        (rule("key: [a.pub]"), &["line 3", "did you mean `keys`?"]),
        (rule("action: acept"), &["line 3", "did you mean `accept`?"]),
        (rule("keys: []"), &["needs `keys`"]),
        (rule("keys: [b.pub, c.pub]"), &["b.pub", "c.pub"]),
        (rule("keys: [a.pub]\n    action: accept"), &["decides alone"]),
        (rule("keys: [a.pub]\n    requireSignature: false"), &["neither a signature nor an attestation"]),
        (rule("keys: [a.pub]\n    attestations: [{predicateType: spdx}]"), &["give its URI"]),
        (rule("keys: [a.pub]\n    signedIdentity: {type: matchRepository, prefix: x}"), &["`prefix`"]),
        (rule("identities: [{subject: a}]"), &["`issuer` and `issuerPattern`"]),
        (rule("identities: [{issuer: a, subjectPattern: 'a)|(b'}]"), &["not a regular expression"]),
        (
            "rules: [{images: [quay.io/acme/*, a.io, a.io], action: reject}]".into(),
            &["can match no image", "listed twice"],
        ),
        ("default: reject\n---\ndefault: accept\n".into(), &["document"]),
        (r#"{"ferryPolicyVersion": 2}"#.into(), &["newer ferry"]),
    ] {
        let failure = folder.load(&text).unwrap_err();
        assert_eq!(failure.exit, Exit::Usage);
        assert!(expected.iter().all(|part| failure.to_string().contains(part)), "{text}\ngave {failure}");
    }
}

#[test]
fn a_policy_means_the_same_however_it_is_saved() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let signature = [signed(&folder.key("acme"), Format::Bundle, REPOSITORY, &image)];
    let yaml = "# ours\n---\nrules:\n- images:\n  - quay.io/acme\n  keys: [acme.pub]\n";
    let json = "{\n\t\"default\": [{\"type\": \"sigstoreSigned\", \"keyPath\": \"acme.pub\"}]\n}";
    for saved in [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        json.replace("}]", "},]").into_bytes(),
        br#"{"rules": [{"images": ["quay.io/acme"], "keys": ["acme.pub"]}]}"#.to_vec(),
        b"default:\n- type: sigstoreSigned\n  keyPath: acme.pub\n".to_vec(),
    ] {
        let policy = folder.load(saved).unwrap();
        assert_accepted(&judge(&policy, &image, &signature));
        assert!(judge(&policy, &image, &[]).is_refused());
    }
}

#[test]
fn a_stored_policy_needs_no_file_and_reads_none() {
    let (folder, image) = (Folder::new(), Image::made_up("app"));
    let key = folder.key("acme");
    let path = folder.write("acme.pub", format!("a private remark\n{}", key.public_key().to_pem()));
    let policy = folder.rule("keys: [acme.pub]");
    let by_path = format!("rules: [{{images: ['*'], keys: ['{}']}}]", path.display());
    assert!(Policy::from_document(&by_path).unwrap_err().to_string().contains("must hold its keys itself"));

    folder.key("acme");
    assert_ne!(folder.rule("keys: [acme.pub]").digest(), policy.digest());
    let stored = Policy::from_document(&policy.to_document()).unwrap();
    assert_eq!(stored.digest(), policy.digest());
    assert!(!stored.to_document().contains("remark"));
    assert_accepted(&judge(&stored, &image, &[signed(&key, Format::Legacy, REPOSITORY, &image)]));
}

#[test]
fn a_policy_that_version_1_stored_still_opens() {
    let text = std::fs::read_to_string(repository_path("testdata/formats/policy-v1.json")).unwrap();
    let policy = Policy::from_document(&text).unwrap();
    assert_eq!(policy.to_document(), text);
    assert_refused(&judge(&policy, &Image::made_up("app"), &[]), "a signature by key 5a7a78cca4a0f420");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_mistyped_policy_never_accepts_an_unsigned_image(at: prop::sample::Index, typed in "[ -~\n]{0,2}", as_json: bool) {
        let key = include_str!("../../../../testdata/formats/key-v1/ferry.pub");
        let mut text = match as_json {
            true => json!({"default": [{"type": "sigstoreSigned", "keyData": BASE64_STANDARD.encode(key)}]}).to_string(),
            false => format!("rules:\n- images: [quay.io/acme]\n  keys: [{}]\n", json!(key)),
        };
        let at = at.index(text.len());
        text.replace_range(at..=at, &typed);
        if let Ok(policy) = Policy::from_document(&text) {
            prop_assert!(judge(&policy, &Image::made_up("app"), &[]).is_refused());
        }
    }
}
