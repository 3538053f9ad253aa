//! What an earlier release stored on the bastion and in the registry.

use std::fs;
use std::path::PathBuf;

use ferry_oci::{Digest, Manifest};
use ferry_testkit::{Image, Program, ferry, repository_path};
use serde_json::Value;

use crate::bastion::Bastion;

const APP: &str = "sha256:ce2a40d16eee10e5d4a28a758f928875d0cf7c2a03fdef257db059cd7a879d95";
const PUBLISHER: &str = "1975B1A292BE032020BF77590F32A1625479859B";

fn sample(name: &str) -> PathBuf {
    repository_path("testdata/formats").join(name)
}

fn on_registry(bastion: &Bastion, line: &str) -> Program {
    bastion.ferry(line).arg(format!("docker://{}/mirror", bastion.upstream.host()))
}

fn checked(program: Program) -> Program {
    program.arg("--key").arg(sample("openpgp-v1/ferry.pub")).arg("--policy").arg(sample("openpgp-v1/policy.json"))
}

/// Its registry has imported the archive from which all these samples were made.
fn loaded() -> Option<Bastion> {
    let bastion = Bastion::with(&[])?;
    let destination = format!("docker://{}/mirror", bastion.upstream.host());
    checked(bastion.ferry("import").arg(sample("openpgp-v1")).arg(destination)).succeeds().says(PUBLISHER);
    Some(bastion)
}

#[test]
fn a_wrapped_openpgp_signature_is_checked_and_unwrapped() {
    let Some(bastion) = loaded() else { return };
    let exported = format!("ferry-out/lookaside/mirror/acme/app@{}/signature-1", APP.replace(':', "="));
    assert_eq!(fs::read(bastion.path(&exported)).unwrap(), fs::read(sample("openpgp-v1/signature-1")).unwrap());
}

#[test]
fn a_full_import_record_is_shown_whole_and_audited() {
    let Some(bastion) = loaded() else { return };
    let registry = &bastion.upstream;
    for tag in registry.tags("mirror/ferry-imports") {
        registry.delete(&format!("mirror/ferry-imports:{tag}"));
    }
    let part = |name: &str| fs::read(sample("import-record-v1-full").join(name)).unwrap();
    let manifest = Manifest::parse(part("manifest.json")).unwrap();
    let stored: Value = serde_json::from_str(&manifest.annotations()["airgap.ferry.import"]).unwrap();
    let record = Image::from_parts(manifest, ["config.json", "layer.tar.gz"].map(part));
    registry.push("mirror/ferry-imports:000001-5c69059df735", &record);

    let history = on_registry(&bastion, &format!("history --json --image {APP}")).succeeds().json();
    for (field, value) in stored.as_object().unwrap() {
        assert_eq!(history[0][field], *value, "{field}");
    }
    checked(on_registry(&bastion, "audit")).succeeds().stdout_has(": signed by").says(PUBLISHER);
}

#[test]
fn a_record_with_an_inventory_and_a_removal_still_say_what_must_stay() {
    let Some(bastion) = loaded() else { return };
    let registry = &bastion.upstream;
    registry.delete("mirror/ferry-imports:000001-5c69059df735");
    for (tag, folder) in [("000001-5c69059df735", "import-record-v2"), ("removal.000001", "removal-v1")] {
        let parts = fs::read_dir(sample(folder)).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
        let manifest = Manifest::parse(fs::read(sample(folder).join("manifest.json")).unwrap()).unwrap();
        registry.push(&format!("mirror/ferry-imports:{tag}"), &Image::from_parts(manifest, parts));
    }
    on_registry(&bastion, "history").succeeds().stdout_has("stream   4f75dc77cd25, its newest");
    on_registry(&bastion, "prune --no-clusters")
        .succeeds()
        .stdout_has("would delete 2 images")
        .stdout_has("catalog:v1@");
    checked(on_registry(&bastion, "audit")).succeeds().stdout_has(": signed by");
}

#[test]
fn a_script_goes_on_from_its_history() {
    let Some(bastion) = loaded() else { return };
    let history = bastion.path("out/working-dir/.history");
    fs::create_dir_all(history.parent().unwrap()).unwrap();
    Program::new("cp").arg("-r").arg(sample("history-v1")).arg(&history).succeeds();
    let locks = bastion.files("out/working-dir/.history", "lock");
    let listings = Vec::from_iter(locks.iter().map(|lock| bastion.ferry("list").arg(lock).succeeds()));
    listings[0].stdout_has("acme/app:1").never_says("plain");
    listings[1].stdout_has("acme/app:1").stdout_has("plain");

    let config = fs::read_to_string(bastion.path("imageset.yaml")).unwrap();
    let config = format!("{config}  - name: {}/mirror/acme/app:1\n", bastion.upstream.host());
    fs::write(bastion.path("imageset.yaml"), config).unwrap();
    // This config has no catalog, and the history has one.
    let script = bastion.ferry("--v2 -c imageset.yaml file://out");
    script.exits(2).says("`acme/catalog:v1`: plain");
    script.env("FERRY_ALLOW_REMOVAL", "true").succeeds();
    let layer = bastion.upstream.manifest("mirror/acme/app:1").unwrap().layers()[0].digest;
    assert_eq!(bastion.archive("out").size_of(&layer), None, "it has crossed before");
    let after = bastion.files("out/working-dir/.history", "lock");
    assert_eq!((after.len(), &after[..2]), (3, &locks[..]));
}

#[test]
fn files_come_out_of_an_archive_and_its_patched_delta() {
    let out = tempfile::tempdir().unwrap();
    let run = |line: &str| ferry().line(line).line("--key ferry.pub").dir(sample("archive-v3-files"));
    run("verify patched --base full").succeeds();
    run("extract full patched").arg("--out").arg(out.path()).succeeds();
    let read = |name: &str| fs::read(out.path().join(name)).unwrap();
    assert_eq!(
        Digest::of(&read("tools/data")).hex(),
        "91957d1e2b4878943435acd02973d7f7ed0272ee9b07ad2c828bce002f2f7f9e"
    );
    assert!(read("app/namespace.yaml").ends_with(b"name: shop\n"));
    assert_eq!(Program::new(out.path().join("tools/hello")).succeeds().stdout, "hello\n");
}
