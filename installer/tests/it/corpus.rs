//! Real operators go into a cluster and out again, and leave nothing behind.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use ferry_olm::facts::BundleFacts;
use ferry_testkit::{
    Corpus, DeadProxy, Image, Program, Registry, condition, corpus, eventually, ferry, repository_path,
};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, object, problems, text};

/// How many operators the cluster holds at once.
const WAVE: usize = 40;
const SMALL: usize = 1 << 20;

/// A package's newest bundle comes through `ferry mirror` and a catalog, and any other through `spec.bundle`.
#[test]
fn real_operators_are_applied_and_run_only_from_the_mirror() {
    let (Some(corpus), Some(upstream)) = (corpus(), Registry::start()) else { return };
    let Some(site) = Site::start() else { return };
    let (rows, work) = (chosen(&corpus), tempfile::tempdir().unwrap());
    let (catalog, offered) = seed(&corpus, &rows, &upstream, work.path());
    let is_offered = |row: &Value| row["newest"] == true && offered.contains(text(&row["package"]));
    let (newest, mut others): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_offered);
    assert!(newest.len() > 2 * others.len(), "the catalog offers only {} operators", newest.len());
    let is_valid = |row: &Value| BundleFacts::read_folder(&corpus.path(text(&row["path"]))).renders();
    others.extend(corpus.rows("odd-bundles").into_iter().filter(is_valid));

    let packages = Vec::from_iter(newest.iter().map(|row| json!({"name": row["package"]})));
    let imageset = json!({
        "apiVersion": "mirror.openshift.io/v2alpha1", "kind": "ImageSetConfiguration",
        "mirror": {"operators": [{"catalog": catalog, "packages": packages}]},
    });
    fs::write(work.path().join("imageset.yaml"), imageset.to_string()).unwrap();
    let mirror = format!("{}/mirror", site.mirror.host());
    // Their settings name real registries too.
    DeadProxy::start()
        .confine(ferry())
        .line(format!("mirror docker://{mirror} -c imageset.yaml"))
        .dir(work.path())
        .succeeds();
    drop(upstream);
    for namespace in ["watched", "watched-too", "ferry-system"] {
        site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    }
    // With this, every name that a bundle has is looked for in the mirror and nowhere else.
    site.node
        .kubectl(format!("create configmap ferry-defaults -n ferry-system --from-literal mirror={mirror}"))
        .succeeds();

    let before = listing(&site);
    site.node.apply(fs::read_to_string(work.path().join("ferry-out/cluster-resources/catalogs.yaml")).unwrap());
    let of_catalog = |row: &Value| extension(text(&row["package"]), row, json!({"package": row["package"]}));
    let mut waves = Vec::<BTreeMap<_, _>>::new();
    for (name, extension) in newest.iter().map(of_catalog).chain(others.iter().map(|row| direct(&site, &corpus, row))) {
        // A package is installed once at a time.
        match waves.iter_mut().find(|wave| wave.len() < WAVE && !wave.contains_key(&name)) {
            Some(wave) => drop(wave.insert(name, extension)),
            None => waves.push(BTreeMap::from([(name, extension)])),
        }
    }
    waves.into_iter().for_each(|wave| apply_and_remove(&site, &mirror, wave));
    site.node.kubectl("delete catalogs.ferry.airgap --all").succeeds();
    eventually("the cluster to be as before", || match listing(&site) {
        after if after == before => Ok(()),
        after => Err(Vec::from_iter(after.symmetric_difference(&before).cloned()).join("\n")),
    });
    eprintln!("applied and removed {} bundles; set FERRY_EVERY_OPERATOR for all", newest.len() + others.len());
}

/// All bundles, or every tenth of the smaller ones: the API server needs minutes of CPU to take in the CRDs of all.
fn chosen(corpus: &Corpus) -> Vec<Value> {
    let rows = corpus.rows("bundles");
    assert!(rows.len() > 140, "{} bundles", rows.len());
    if std::env::var_os("FERRY_EVERY_OPERATOR").is_some() {
        return rows;
    }
    let size = |row: &Value| files_of(&corpus.path(text(&row["path"]))).values().map(String::len).sum::<usize>();
    rows.into_iter().filter(|row| size(row) < SMALL).step_by(10).collect()
}

/// Makes a catalog of the newest among `rows`, and returns its image and its packages.
fn seed(corpus: &Corpus, rows: &[Value], upstream: &Registry, work: &Path) -> (String, BTreeSet<String>) {
    let bundles = work.join("bundles");
    fs::create_dir(&bundles).unwrap();
    for row in rows.iter().filter(|row| row["newest"] == true) {
        let (from, to) = (corpus.path(text(&row["path"])), bundles.join(text(&row["package"])));
        Program::new("cp").arg("-r").arg(from).arg(to).succeeds();
    }
    let flags = format!("bundles --registry {} --image-kib 1 --out seeded", upstream.host());
    Program::new(repository_path("scripts/seed-registry")).line(flags).dir(work).succeeds();
    let content = fs::read_to_string(work.join("seeded/catalog.json")).unwrap();
    let blobs = serde_json::Deserializer::from_str(&content).into_iter::<Value>().map(Result::unwrap);
    let packages = blobs.filter(|it| it["schema"] == "olm.package").map(|it| text(&it["name"]).to_owned());
    (format!("{}/catalogs/community:v1", upstream.host()), packages.collect())
}

fn extension(package: &str, row: &Value, mut spec: Value) -> (String, Value) {
    spec["namespace"] = json!(package.replace('.', "-"));
    spec["removal"] = json!("DeleteAll");
    // Or each operator would get an AvailableExtension in the namespace of every other.
    spec["visibleIn"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "watched"}});
    if row["install_mode"] == "SingleNamespace" {
        spec["watchNamespaces"] = json!(["watched"]);
    } else if row["install_modes"] == json!(["MultiNamespace"]) {
        spec["watchNamespaces"] = json!(["watched", "watched-too"]);
    }
    (package.to_owned(), object("Extension", package, spec))
}

/// Pushes a bundle, and one stand-in under the name of each of its images.
fn direct(site: &Site, corpus: &Corpus, row: &Value) -> (String, Value) {
    let (folder, stand_in) = (corpus.path(text(&row["path"])), Image::made_up("stand-in"));
    let (facts, digest, mut files) =
        (BundleFacts::read_folder(&folder), stand_in.digest().to_string(), files_of(&folder));
    for image in facts.images.iter().filter(|image| image.role.is_declared()).map(|image| &image.reference) {
        site.mirror.push(&format!("mirror/{}:{}", image.repository(), image.tag().unwrap_or("latest")), &stand_in);
        if let Some(real) = image.digest() {
            files.values_mut().for_each(|content| *content = content.replace(&real.to_string(), &digest));
        }
    }
    let bundle = Image::with_files(files, [("a", "b"); 0]);
    site.mirror.push(&format!("mirror/direct@{}", bundle.digest()), &bundle);
    let spec = json!({"bundle": format!("{UPSTREAM}/direct@{}", bundle.digest()), "force": ["Dependencies"]});
    extension(&facts.package, row, spec)
}

fn files_of(bundle: &Path) -> BTreeMap<String, String> {
    let paths = ["manifests", "metadata"].into_iter().flat_map(|folder| fs::read_dir(bundle.join(folder)).unwrap());
    let files = paths.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    files
        .map(|path| (path.strip_prefix(bundle).unwrap().display().to_string(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Some ship the same CRD or role as another. Each round removes those that are done, and so makes room.
fn apply_and_remove(site: &Site, mirror: &str, mut waiting: BTreeMap<String, Value>) {
    // To validate a List, kubectl would have the API server build the OpenAPI document of all CRDs.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(waiting.values())});
    site.node.kubectl("create --validate=false -f -").stdin(list.to_string()).succeeds();
    while !waiting.is_empty() {
        let (started, applied) = (Instant::now(), applied_of_a_round(site));
        assert_eq!(applied.iter().filter(|name| waiting.remove(*name).is_none()).count(), 0);
        assert_runs_from(site, mirror, &applied);
        let (applying, started) = (started.elapsed(), Instant::now());
        remove(site, &applied);
        eprintln!("applied in {applying:.0?} and removed in {:.0?}: {}", started.elapsed(), applied.join(" "));
    }
}

fn remove(site: &Site, extensions: &[String]) {
    site.node.kubectl("delete extension --wait=false").args(extensions).succeeds();
    let mut left = extensions.len();
    while left > 0 {
        left = eventually("more operators to go", || {
            let mut all = look(site);
            all.retain(|it| !it["metadata"]["deletionTimestamp"].is_null());
            if all.len() < left { Ok(all.len()) } else { Err(String::from_iter(all.iter().map(problems))) }
        });
    }
}

/// Lists the Extensions after a pause and with no discovery, since kubectl takes its CPU from the API server.
fn look(site: &Site) -> Vec<Value> {
    std::thread::sleep(Duration::from_millis(500));
    let all = site.node.kubectl("get --raw /apis/ferry.airgap/v1/extensions").succeeds().json();
    all["items"].as_array().unwrap().clone()
}

/// Every object of every kind, but for Events, and for namespaces with what each has by itself.
fn listing(site: &Site) -> BTreeSet<String> {
    let kinds = site.node.kubectl("api-resources --verbs list -o name").run().stdout;
    let kinds = kinds.lines().filter(|kind| !["events", "events.events.k8s.io", "namespaces"].contains(kind));
    let get = format!("get {} -A --no-headers -o", Vec::from_iter(kinds).join(","));
    let all = site.node.kubectl(get).arg("custom-columns=K:.kind,N:.metadata.name,S:.metadata.namespace").succeeds();
    let lines = all.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    lines
        .filter(|it| !it.starts_with("ServiceAccount default ") && !it.starts_with("ConfigMap kube-root-ca.crt "))
        .collect()
}

/// Waits until each Extension is applied or clashes with one that is. Returns the first kind.
fn applied_of_a_round(site: &Site) -> Vec<String> {
    let name = |extension: &Value| text(&extension["metadata"]["name"]).to_owned();
    let sorted = || {
        let all = look(site);
        let (applied, others): (Vec<_>, Vec<_>) = all.iter().partition(|it| it["status"]["installed"].is_object());
        let applied: Vec<_> = applied.into_iter().map(name).collect();
        let clashes = |it: &Value| applied.iter().any(|owner| problems(it).contains(&format!("Extension {owner}.")));
        let stuck = others.into_iter().filter(|it| !clashes(it));
        let stuck: Vec<_> = stuck.map(|it| format!("{}: {}", name(it), condition(it, "Ready")["message"])).collect();
        (applied, stuck)
    };
    // A slow machine may take its time, as long as it gets on.
    let (mut applied, mut stuck) = sorted();
    while !stuck.is_empty() {
        (applied, stuck) = eventually("more operators to be applied", || match sorted() {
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
