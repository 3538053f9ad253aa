//! `ferry trust-root`, against a TUF repository on loopback.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};

use ferry_oci::Digest;
use ferry_testkit::{Program, Sigstore, ferry, stub_server};
use ferry_trust::SigningKey;
use serde_json::{Value, json};
use tempfile::TempDir;

const FAR_OFF: &str = "2099-01-01T00:00:00Z";

/// A repository with consistent snapshots, as Sigstore's is, in which one key holds every role.
struct Tuf {
    url: String,
    files: Arc<Mutex<HashMap<String, String>>>,
    work: TempDir,
    key: SigningKey,
}

impl Tuf {
    fn start() -> Self {
        let files = Arc::<Mutex<HashMap<String, String>>>::default();
        let served = Arc::clone(&files);
        let host = stub_server(move |path| {
            match path.strip_prefix("/tuf/").and_then(|name| served.lock().unwrap().get(name).cloned()) {
                Some(content) => ("200 OK".into(), content),
                None => ("404 Not Found".into(), String::new()),
            }
        });
        let (work, key) = (TempDir::new().unwrap(), SigningKey::generate().unwrap());
        let tuf = Self { url: format!("http://{host}/tuf"), files, work, key };
        fs::write(tuf.work.path().join("root.json"), signed(root(1, &tuf.key), &[&tuf.key])).unwrap();
        tuf
    }

    fn put(&self, path: String, content: String) {
        self.files.lock().unwrap().insert(path, content);
    }

    /// Returns the path of the target.
    fn publish(&self, version: u32, trusted_root: &str, key: &SigningKey, expires: &str) -> String {
        let role = |kind: &str, field: &str, content: Value| {
            signed(
                json!({"_type": kind, "spec_version": "1.0", "version": version, "expires": expires, field: content}),
                &[key],
            )
        };
        let hash = Digest::of(trusted_root.as_bytes()).hex();
        let targets = json!({"trusted_root.json": {"length": trusted_root.len(), "hashes": {"sha256": hash}}});
        self.put(format!("{version}.targets.json"), role("targets", "targets", targets));
        self.put(
            format!("{version}.snapshot.json"),
            role("snapshot", "meta", json!({"targets.json": {"version": version}})),
        );
        self.put("timestamp.json".into(), role("timestamp", "meta", json!({"snapshot.json": {"version": version}})));
        let path = format!("targets/{hash}.trusted_root.json");
        self.put(path.clone(), trusted_root.to_owned());
        path
    }

    fn command(&self) -> Program {
        let cache = self.work.path().join("cache");
        ferry().args(["trust-root", "--mirror", &self.url]).dir(&self.work).env("XDG_CACHE_HOME", cache)
    }

    fn fetch(&self) -> Program {
        self.command().line("--root root.json")
    }

    fn fetched(&self) -> Option<String> {
        fs::read_to_string(self.work.path().join("trusted_root.json")).ok()
    }
}

fn root(version: u32, key: &SigningKey) -> Value {
    let (id, public) = (key.public_key().fingerprint(), key.public_key().to_pem());
    let role = json!({"keyids": [id], "threshold": 1});
    json!({
        "_type": "root",
        "spec_version": "1.0",
        "version": version,
        "expires": FAR_OFF,
        "consistent_snapshot": true,
        "keys": {id: {"keytype": "ecdsa", "scheme": "ecdsa-sha2-nistp256", "keyval": {"public": public}}},
        "roles": {"root": role, "targets": role, "snapshot": role, "timestamp": role},
    })
}

fn signed(mut content: Value, keys: &[&SigningKey]) -> String {
    content.sort_all_objects();
    // TUF's canonical JSON leaves newlines in strings as they are.
    let canonical = content.to_string().replace("\\n", "\n");
    let signature = |key: &&SigningKey| {
        let hex: String = key.sign(canonical.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect();
        json!({"keyid": key.public_key().fingerprint(), "sig": hex})
    };
    json!({"signed": content, "signatures": keys.iter().map(signature).collect::<Vec<_>>()}).to_string()
}

fn trusted_root() -> String {
    Sigstore::generate().trusted_root().to_string()
}

#[test]
fn it_follows_a_key_rotation_and_refuses_to_go_back() {
    let (tuf, first, second) = (Tuf::start(), trusted_root(), trusted_root());
    tuf.publish(1, &first, &tuf.key, FAR_OFF);
    tuf.fetch().succeeds().stdout_has("1 certificate authority");
    assert_eq!(tuf.fetched().as_ref(), Some(&first));

    let next = SigningKey::generate().unwrap();
    tuf.put("2.root.json".into(), signed(root(2, &next), &[&tuf.key, &next]));
    tuf.publish(3, &second, &next, FAR_OFF);
    assert_eq!(tuf.fetch().arg("--json").succeeds().json()["rootVersion"], 2);

    tuf.publish(2, &first, &next, FAR_OFF);
    tuf.fetch().exits(11).stderr_has("rollback");
    assert_eq!(tuf.fetched(), Some(second));
}

#[test]
fn what_the_root_does_not_vouch_for_is_never_written() {
    let (genuine, stranger) = (trusted_root(), SigningKey::generate().unwrap());
    type Spoil<'a> = &'a dyn Fn(&Tuf, String);
    let cases: [(Spoil<'_>, i32, &str); 6] = [
        (&|tuf, target| tuf.put(target, genuine.replace("ca.sigstore", "xx.sigstore")), 11, "integrity"),
        (&|tuf, target| tuf.put(target, genuine.repeat(100)), 11, "is longer than"),
        (&|tuf, _| drop(tuf.publish(1, &genuine, &stranger, FAR_OFF)), 11, "threshold not met"),
        (&|tuf, _| tuf.put("2.root.json".into(), signed(root(2, &stranger), &[&stranger])), 11, "threshold not met"),
        (&|tuf, _| drop(tuf.publish(1, &genuine, &tuf.key, "2020-01-01T00:00:00Z")), 11, "clock"),
        (&|tuf, _| drop(tuf.publish(1, "{}", &tuf.key, FAR_OFF)), 12, "mediaType"),
    ];
    for (spoil, code, reason) in cases {
        let tuf = Tuf::start();
        spoil(&tuf, tuf.publish(1, &genuine, &tuf.key, FAR_OFF));
        tuf.fetch().exits(code).stderr_has(reason);
        assert_eq!(tuf.fetched(), None);
    }
}

#[test]
fn without_a_root_file_only_the_public_repository_is_believed() {
    let tuf = Tuf::start();
    tuf.publish(1, &trusted_root(), &tuf.key, FAR_OFF);
    tuf.command().exits(11).stderr_has("cannot fetch a trusted root");
    assert_eq!(tuf.fetched(), None);
}
