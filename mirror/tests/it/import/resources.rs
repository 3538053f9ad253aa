//! `cluster-resources/`, and the tools that read it.

use std::fs;

use ferry_testkit::{Catalog, Image, eventually, tool};
use serde_json::json;

use super::{CATALOG, Site};

#[test]
fn catalogs_are_pinned_and_rules_cover_earlier_imports() {
    let Some(site) = Site::with(&[("tools/cli:1", &Image::made_up("cli"))]) else { return };
    let config = fs::read_to_string(site.path("imageset.yaml")).unwrap();
    fs::write(site.path("imageset.yaml"), config + "    targetRepo: renamed/cli\n").unwrap();
    site.cross("a");
    site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.cross("b");

    let (source, mirror) = (site.upstream.host(), format!("{}/mirror", site.proxy.host()));
    let image = format!("{mirror}/catalogs/community@{}", site.inside.digest(&format!("mirror/{CATALOG}")).unwrap());
    let renamed = (format!("{source}/tools/cli"), format!("{mirror}/renamed/cli"));
    let catalog = json!({
        "apiVersion": "ferry.airgap/v1", "kind": "Catalog", "metadata": {"name": "community-v1"},
        "spec": {"image": image, "insecure": true, "mirrors": [
            {"source": source, "mirror": mirror}, {"source": renamed.0, "mirror": renamed.1},
        ]},
    });
    assert_eq!(site.resources("catalogs.yaml"), [catalog]);
    let rule = |path: &str| json!({"source": format!("{source}{path}"), "mirrors": [format!("{mirror}{path}")]});
    let rules = json!([rule(""), rule("/bundles"), rule("/operators"), {"source": renamed.0, "mirrors": [renamed.1]}]);
    assert_eq!(site.resources("idms-oc-mirror.yaml")[0]["spec"]["imageDigestMirrors"], rules);
    assert_eq!(site.resources("itms-oc-mirror.yaml")[0]["spec"]["imageTagMirrors"], rules);
    assert_eq!(site.resources("cs-community-v1.yaml")[0]["spec"]["image"], image);
    assert_eq!(site.resources("cc-community-v1.yaml")[0]["spec"]["source"]["image"]["ref"], image);
}

#[test]
fn skopeo_and_containerd_pull_by_the_original_name() {
    let image = Image::made_up("app");
    let (Some(skopeo), Some(containerd), Some(ctr)) = (tool("skopeo"), tool("containerd"), tool("ctr")) else { return };
    let Some(site) = Site::with(&[("team/app:1", &image)]) else { return };
    site.cross("a");
    site.upstream.delete("team/app:1");
    let (original, resources) =
        (format!("{}/team/app:1", site.upstream.host()), site.path("ferry-out/cluster-resources"));

    let skopeo = skopeo.arg("--registries-conf").arg(resources.join("registries.conf"));
    assert_eq!(
        skopeo.line(format!("inspect --raw docker://{original}")).succeeds().stdout.as_bytes(),
        image.manifest.bytes()
    );

    let state = tempfile::tempdir().unwrap();
    let (at, user, group) =
        (state.path().display(), rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let config = format!(
        "version = 2\nroot = '{at}/root'\nstate = '{at}/state'\n\
         disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n\
         [grpc]\naddress = '{at}/socket'\nuid = {user}\ngid = {group}\n\
         [ttrpc]\naddress = '{at}/ttrpc'\nuid = {user}\ngid = {group}\n"
    );
    fs::write(site.path("containerd.toml"), config).unwrap();
    let _daemon = containerd.arg("--config").arg(site.path("containerd.toml")).spawn();
    eventually("containerd's socket", || fs::metadata(state.path().join("socket")));
    let ctr = ctr.line(format!("--address {at}/socket"));
    ctr.clone().line("content fetch --hosts-dir").arg(resources.join("containerd")).arg(&original).succeeds();
    ctr.line("images list").succeeds().stdout_has(&image.digest().to_string());
}
