//! OpenPGP signatures from a lookaside store cross, and podman's library accepts them inside.

use std::fs;

use ferry_testkit::{Gpg, Image, Registry, stub_server, tool};
use serde_json::json;

use crate::bastion::Bastion;

#[test]
fn what_skopeo_signed_outside_it_accepts_inside() {
    let (Some(gpg), Some(skopeo), Some(inside)) = (Gpg::new_key(), tool("skopeo"), Registry::start()) else { return };
    let image = Image::multi_arch("app", &["linux/amd64", "linux/arm64"]);
    let Some(bastion) = Bastion::with(&[("acme/app:1", &image)]) else { return };
    let (upstream, name) = (bastion.upstream.host(), format!("{}/acme/app:1", bastion.upstream.host()));
    let name_store = |folder: &str, scope: &str, address: String| {
        fs::create_dir_all(bastion.path(folder)).unwrap();
        fs::write(bastion.path(folder).join("a.yaml"), format!("docker:\n  {scope}:\n    lookaside: {address}\n"))
            .unwrap();
    };
    let folder = |name: &str| format!("file://{}", bastion.path(name).display());
    let skopeo = |line: String| skopeo.clone().env("GNUPGHOME", gpg.home()).dir(bastion.path(".")).line(line);
    let rule = json!({"type": "signedBy", "keyType": "GPGKeys", "keyPath": bastion.path("key.asc")});
    fs::write(bastion.path("key.asc"), gpg.public_key()).unwrap();
    fs::write(bastion.path("policy.json"), json!({"default": [rule]}).to_string()).unwrap();
    let mirror = |stores: &str| bastion.mirror("out").line(format!("--policy policy.json --registries.d {stores}"));

    name_store("outside.d", upstream, folder("store"));
    mirror("outside.d").exits(11).says("found no signature").says("`lookaside`");
    let broken = stub_server(|_| ("401 Unauthorized".to_owned(), String::new()));
    name_store("broken.d", upstream, format!("http://me:hunter2@{broken}/"));
    mirror("broken.d").exits(11).says("answered 401").never_says("hunter2");

    let plain = "--src-tls-verify=false --dest-tls-verify=false --preserve-digests --all";
    let sign = format!("copy {plain} --sign-by {} docker://{name} docker://{name}", gpg.fingerprint);
    skopeo(format!("--insecure-policy --registries.d outside.d {sign}")).succeeds();
    name_store("settings/containers/registries.d", upstream, folder("store"));
    bastion.mirror("out").line("--policy policy.json").env("XDG_CONFIG_HOME", bastion.path("settings")).succeeds();
    fs::remove_dir_all(bastion.path("store")).unwrap();
    bastion.ferry("verify out --allow-unsigned --policy policy.json").succeeds().says(&gpg.fingerprint);

    let import =
        bastion.ferry(format!("import out docker://{}/m --allow-unsigned --policy policy.json", inside.host()));
    import.succeeds();
    let exported = bastion.snapshot("ferry-out/lookaside");
    import.succeeds();
    assert_eq!(bastion.snapshot("ferry-out/lookaside"), exported);

    // Only the mirror can answer now, through the generated registries.conf.
    bastion.upstream.delete(&format!("acme/app@{}", image.digest()));
    let pull = |stores: &str| {
        let copy = format!("copy --src-tls-verify=false --all docker://{name} dir:pulled");
        let rules = "--registries-conf ferry-out/cluster-resources/registries.conf";
        skopeo(format!("--policy policy.json --registries.d {stores} {rules} {copy}")).run()
    };
    pull("outside.d").exited(1).says("no signature exists");
    name_store("inside.d", inside.host(), folder("ferry-out/lookaside"));
    pull("inside.d").exited(0);
}
