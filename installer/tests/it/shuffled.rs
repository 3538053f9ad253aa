//! The corpus's operators that have dependencies, created in several orders.

use std::collections::BTreeMap;

use ferry_oci::Digest;
use ferry_testkit::{Bundle, Program, corpus, eventually, repository_path};
use serde_json::{Value, json};

use crate::site::{Site, catalog, catalog_spec, object, ready, text};

/// The one provider that the corpus has.
const LIMITADOR: &str = "limitador-operator";

/// Stand-ins for the other providers.
fn providers() -> Vec<Bundle> {
    let with_apis = |package, group: &str, version: &str, kinds: &[&str]| {
        let api = |kind| json!({"group": group, "version": version, "kind": kind});
        kinds.iter().fold(ready(package, "1.0.0"), |bundle, kind| bundle.property("olm.gvk", api(kind)))
    };
    vec![
        with_apis("cert-manager", "cert-manager.io", "v1", &["Certificate", "Issuer", "ClusterIssuer"]),
        with_apis("buckets", "objectbucket.io", "v1alpha1", &["ObjectBucket", "ObjectBucketClaim"]),
        with_apis("nfd", "nfd.openshift.io", "v1", &["NodeFeatureDiscovery"]),
        ready("devworkspace-operator", "0.30.0"),
        ready("authorino-operator", "0.13.0"),
        ready("authorino-operator", "0.14.0"),
        ready("dns-operator", "0.6.0"),
        ready("knative-operator", "1.17.0"),
        ready("sailoperator", "1.0.0"),
    ]
}

#[test]
fn any_order_gives_the_same_cluster() {
    let Some(site) = &mut Site::start() else { return };
    let (Some(corpus), work) = (corpus(), tempfile::tempdir().unwrap()) else { return };
    let mut rows = corpus.rows("bundles");
    rows.retain(|row| row["newest"] == true && (row["has_dependencies"] == true || row["package"] == LIMITADOR));
    assert_eq!(rows.len(), 8);
    // The API server spends most of the time on the CRDs of these.
    if std::env::var_os("FERRY_EVERY_OPERATOR").is_none() {
        rows.retain(|row| {
            !["alloydb-omni-operator", "eclipse-che", "kubedb-installer"].contains(&text(&row["package"]))
        });
    }
    let packages = Vec::from_iter(rows.iter().map(|row| text(&row["package"])));
    for (row, package) in rows.iter().zip(&packages) {
        Program::new("cp").arg("-r").arg(corpus.path(text(&row["path"]))).arg(work.path().join(package)).succeeds();
    }
    // The seeding passes over an image with a scheme, and reads dependencies only from a file of the usual name.
    let adapt = "sed -i s,oci://,, kuadrant-operator/manifests/*clusterserviceversion* \
                 && cd ndmspc-operator/metadata && mv dependency.yaml dependencies.yaml";
    Program::new("sh").arg("-c").arg(adapt).dir(work.path()).succeeds();
    let (host, seed) = (site.mirror.host(), Program::new(repository_path("scripts/seed-registry")).arg(work.path()));
    seed.line(format!("--registry {host} --image-kib 1 --dependencies --out")).arg(work.path().join("out")).succeeds();
    catalog("providers", providers()).push(&site.mirror);

    // With this rule, a name that the seeding has left as it was is looked up nowhere.
    let real = json!({"image": format!("{host}/catalogs/community:v1"), "mirrors": [{"source": host, "mirror": host}]});
    let written = packages.iter().copied().chain(["cert-manager"]);
    let mut objects = Vec::from_iter(written.map(|name| object("Extension", name, json!({}))));
    objects.push(object("Catalog", "real", real));
    objects.push(object("Catalog", "providers", catalog_spec(&site.mirror, "providers")));
    for object in &mut objects {
        object["metadata"]["labels"] = json!({"round": "shuffled"});
    }
    let mut all = Vec::from_iter(packages.iter().copied().chain([
        "cert-manager",
        "buckets",
        "nfd",
        "authorino-operator",
        "dns-operator",
        "knative-operator",
        "sailoperator",
    ]));
    all.extend(packages.contains(&"eclipse-che").then_some("devworkspace-operator"));
    let late =
        Vec::from_iter(packages.contains(&"kubedb-installer").then_some("cert-manager").into_iter().chain([LIMITADOR]));

    let mut outcomes = Vec::new();
    for round in 0..3 {
        objects.sort_by_key(|it| Digest::of(format!("{round}{}", it["metadata"]["name"]).as_bytes()));
        // The second round has only the rights that `permissions` prints.
        for extension in objects.iter_mut().filter(|it| it["kind"] == "Extension") {
            let name = text(&extension["metadata"]["name"]);
            extension["spec"] = match round {
                1 => json!({"package": name, "namespace": name, "serviceAccount": "deployer"}),
                _ => json!({"package": name, "namespace": name}),
            };
        }
        if round == 1 {
            let file = json!({"apiVersion": "v1", "kind": "List", "items": objects});
            site.node.apply(site.command("permissions -f -").stdin(file.to_string()).succeeds().stdout);
        }
        // In the last round the providers are written only once the installer has created them.
        let is_late = |it: &&Value| round == 2 && late.contains(&text(&it["metadata"]["name"]));
        objects.iter().filter(|it| !is_late(it)).for_each(|object| site.node.apply(object));
        installed(site, &all);
        objects.iter().filter(is_late).for_each(|object| site.node.apply(object));
        outcomes.push(eventually("the same cluster", || match (installed(site, &all), outcomes.first()) {
            (now, Some(first)) if now != *first => Err(format!("{now:#?} is not {first:#?}")),
            (now, _) => Ok(now),
        }));
        site.node.kubectl("delete extensions,catalogs -l round=shuffled --wait=false").succeeds();
        all.iter().for_each(|name| site.node.wait_gone(&format!("extension/{name}")));
    }
    assert!(outcomes[0]["authorino-operator"].starts_with("0.13.0 in kuadrant-operator"), "{outcomes:#?}");
}

/// Waits until all are applied, and returns the version, the namespace and the objects of each.
fn installed(site: &Site, names: &[&str]) -> BTreeMap<String, String> {
    let describe = |name: &&str, records: &[Value], extensions: &[Value]| {
        let [record, extension] =
            [records, extensions].map(|all| all.iter().find(|it| it["metadata"]["name"] == *name));
        let extension = extension.ok_or(format!("{name} does not exist"))?;
        let record = record.map(|it| &it["spec"]).filter(|it| it["inputs"].is_string());
        let record = record.ok_or(format!("{name}: {}", extension["status"]["problems"]))?;
        let objects = record["inventory"].as_array().unwrap().iter();
        let objects =
            objects.map(|it| format!("{}/{}/{}", text(&it["kind"]), text(&it["namespace"]), text(&it["name"])));
        let (version, namespace) = (text(&record["installed"]["version"]), text(&extension["spec"]["namespace"]));
        Ok::<_, String>((
            (*name).to_owned(),
            format!("{version} in {namespace}: {}", Vec::from_iter(objects).join(" ")),
        ))
    };
    eventually("all to be applied", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let (records, extensions) = (site.node.list("installations"), site.node.list("extensions"));
        names.iter().map(|name| describe(name, &records, &extensions)).collect()
    })
}
