//! `spec.patches`.

use ferry_testkit::Image;
use serde_json::json;

use crate::site::{Site, UPSTREAM, assert_has, config_map, problems, ready};

#[test]
fn patches_pass_the_preflight_and_must_fit_each_version() {
    let Some(site) = &Site::shared() else { return };
    let first = ready("shaped", "1.0.0").object(config_map("shaped-settings"));
    site.offer("shaped", [first.clone()]);
    let sidecar = format!("{UPSTREAM}/shaped/sidecar:1");
    let containers = json!([{"name": "operator", "args": ["--v=3"]}, {"name": "sidecar", "image": sidecar}]);
    let mut patches = json!([
        {"target": {"kind": "Deployment", "name": "shaped"}, "patch": {"spec": {"template": {"spec": {"containers": containers}}}}},
        {"target": {"kind": "ConfigMap", "name": "shaped-settings"}, "patch": [{"op": "replace", "path": "/data/key", "value": "mine"}]},
        {"target": {"kind": "Deployment"}, "patch": "spec: {minReadySeconds: 7}"},
    ]);
    site.extension("shaped", json!({"patches": patches}));
    assert_has(problems(&site.wait_for("shaped", "ImageNotMirrored")), &[&sidecar]);
    site.mirror.push("shaped/sidecar:1", &Image::made_up("sidecar"));
    site.wait_for("shaped", "Installed");
    let pod = site.pod("shaped");
    assert_eq!(pod["containers"][0]["args"], json!(["--v=3"]));
    assert_has(&pod["containers"][1]["image"], &[site.mirror.host(), "@sha256:"]);
    assert_eq!(site.node.get("configmap/shaped-settings -n shaped").unwrap()["data"]["key"], "mine");
    assert_eq!(site.node.get("deployment/shaped -n shaped").unwrap()["spec"]["minReadySeconds"], 7);

    site.offer("shaped", [first, ready("shaped", "2.0.0")]);
    assert_has(
        problems(&site.wait_at("shaped", "1.0.0", "PatchFailed")),
        &["spec.patches[1]", "2.0.0", "no ConfigMap"],
    );
    patches[1] = json!({"target": {"kind": "Deployment"}, "patch": {"spec": {"replicas": -1}}});
    site.extension("shaped", json!({"patches": patches}));
    site.wait_at("shaped", "1.0.0", "ObjectRefused");
    site.extension("shaped", json!({}));
    site.wait_at("shaped", "2.0.0", "Installed");
    assert_eq!(site.pod("shaped")["containers"].as_array().unwrap().len(), 1);
}
