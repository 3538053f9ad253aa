//! Real operators, from an upstream registry through `ferry mirror` into a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use ferry_testkit::{Registry, condition, corpus, eventually, ferry};
use serde_json::{Value, json};

use crate::site::{Site, object, problems, text};

#[test]
fn real_operators_are_applied_and_run_only_from_the_mirror() {
    let (Some(corpus), Some(upstream)) = (corpus(), Registry::start()) else { return };
    let Some(site) = Site::start() else { return };
    let (seeded, work) = (corpus.seed(&upstream, ""), tempfile::tempdir().unwrap());
    let content = fs::read_to_string(seeded.catalog_file()).unwrap();
    let blobs = serde_json::Deserializer::from_str(&content).into_iter::<Value>().map(Result::unwrap);
    let offered: BTreeSet<_> =
        blobs.filter(|it| it["schema"] == "olm.package").map(|it| text(&it["name"]).to_owned()).collect();
    let rows = corpus
        .rows("bundles")
        .into_iter()
        .filter(|row| row["newest"] == true && offered.contains(text(&row["package"])));
    let mut waiting: BTreeMap<_, _> = rows.map(|row| (text(&row["package"]).to_owned(), extension(&row))).collect();
    assert!(waiting.len() > 140, "{} operators", waiting.len());
    // The API server needs minutes of CPU to take in the CRDs of all.
    if std::env::var_os("FERRY_EVERY_OPERATOR").is_none() {
        waiting = waiting.into_iter().step_by(6).collect();
        eprintln!("installing {} of the operators; set FERRY_EVERY_OPERATOR for all", waiting.len());
    }
    let packages = Vec::from_iter(waiting.keys().map(|name| json!({"name": name})));
    let imageset = json!({
        "apiVersion": "mirror.openshift.io/v2alpha1", "kind": "ImageSetConfiguration",
        "mirror": {"operators": [{"catalog": seeded.catalog, "packages": packages}]},
    });
    fs::write(work.path().join("imageset.yaml"), imageset.to_string()).unwrap();
    let mirror = format!("{}/mirror", site.mirror.host());
    ferry().line(format!("mirror docker://{mirror} -c imageset.yaml")).dir(work.path()).succeeds();
    drop(upstream);
    site.node.apply(fs::read_to_string(work.path().join("ferry-out/cluster-resources/catalogs.yaml")).unwrap());
    site.node.kubectl("create namespace watched").succeeds();

    // Some ship the same CRD or role as another. Each round removes those that are done, and so makes room.
    site.node.apply(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(waiting.values())}));
    while !waiting.is_empty() {
        let applied = applied_of_a_round(&site);
        assert_eq!(applied.iter().filter(|name| waiting.remove(*name).is_none()).count(), 0);
        assert_runs_from(&site, &mirror, &applied);
        site.node.kubectl("delete extension --wait=false").args(&applied).succeeds();
        eventually("the removal", || match site.node.kubectl("get installations -o name").succeeds().stdout {
            left if applied.iter().any(|name| left.contains(&format!("/{name}\n"))) => Err(left),
            _ => Ok(()),
        });
    }
    let kinds = "deployments,services,secrets,roles,clusterroles,crds,validatingwebhookconfigurations";
    site.node.kubectl(format!("get {kinds} -A -l ferry.airgap/extension")).succeeds().stderr_has("No resources found");
}

fn extension(row: &Value) -> Value {
    let package = text(&row["package"]);
    let mut spec = json!({"package": package, "namespace": package.replace('.', "-")});
    if row["install_mode"] == "SingleNamespace" {
        spec["watchNamespaces"] = json!(["watched"]);
    }
    object("Extension", package, spec)
}

/// Waits until each Extension is applied or clashes with one that is. Returns the first kind.
fn applied_of_a_round(site: &Site) -> Vec<String> {
    let name = |extension: &Value| text(&extension["metadata"]["name"]).to_owned();
    let look = || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let mut all = site.node.list("extensions");
        all.retain(|it| it["metadata"]["deletionTimestamp"].is_null());
        let (applied, others): (Vec<_>, Vec<_>) = all.iter().partition(|it| it["status"]["installed"].is_object());
        let applied: Vec<_> = applied.into_iter().map(name).collect();
        let clashes = |it: &Value| applied.iter().any(|owner| problems(it).contains(&format!("Extension {owner}.")));
        let stuck = others.into_iter().filter(|it| !clashes(it));
        let stuck: Vec<_> = stuck.map(|it| format!("{}: {}", name(it), condition(it, "Ready")["message"])).collect();
        (applied, stuck)
    };
    // A slow machine may take its time, as long as it gets on.
    let (mut applied, mut stuck) = look();
    while !stuck.is_empty() {
        (applied, stuck) = eventually("more operators to be applied", || match look() {
            (_, still) if still.len() >= stuck.len() => Err(still.join("\n")),
            progress => Ok(progress),
        });
    }
    applied
}

fn assert_runs_from(site: &Site, mirror: &str, extensions: &[String]) {
    let workloads = site.node.list("deployments,daemonsets,statefulsets,jobs -A -l ferry.airgap/extension");
    let owners: BTreeSet<_> =
        workloads.iter().map(|it| text(&it["metadata"]["labels"]["ferry.airgap/extension"])).collect();
    assert_eq!(extensions.iter().find(|name| !owners.contains(name.as_str())), None, "it has no workload");
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    for workload in &workloads {
        let pod = &workload["spec"]["template"]["spec"];
        for container in [items(&pod["containers"]), items(&pod["initContainers"])].concat() {
            let related =
                items(&container["env"]).into_iter().filter(|it| text(&it["name"]).starts_with("RELATED_IMAGE_"));
            let related = related.map(|mut it| it["value"].take()).filter(|value| !text(value).is_empty());
            for image in related.chain([container["image"].clone()]) {
                let image = text(&image).rsplit("://").next().unwrap();
                assert!(
                    image.starts_with(mirror) && image.contains("@sha256:"),
                    "{}: {image}",
                    workload["metadata"]["name"]
                );
            }
        }
    }
}
