//! Real operators go through their last six versions, and only harm to a resource holds them.
//!
//! `FERRY_EVERY_OPERATOR=1` takes all packages, and `FERRY_PACKAGES=a,b` those named.

mod webhooks;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs};

use ferry_olm::crd_safety::objects_of_file;
use ferry_testkit::{Api, Program, condition, corpus, eventually, repository_path};
use serde_json::{Value, json};

use crate::site::{Site, UPSTREAM, catalog_spec, object, problems, text};

const SAMPLE: &str = "eginnovations-operator,fqdn-egress-operator,limitador-operator";
const AT_ONCE: usize = 3;
const EXTENSIONS: &str = "/apis/ferry.airgap/v1/extensions";
const WATCHED: &str = "watched";
/// For a failure that passes by itself, as when a CRD is not served yet. The installer tries again within 20 s.
const RETRIES: Duration = Duration::from_secs(45);
const PATIENCE: Duration = Duration::from_secs(420);

#[test]
fn each_hold_of_a_real_update_names_a_resource_and_a_field() {
    let Some(counts) = run() else { return };
    let is_sample = env::var_os("FERRY_PACKAGES").is_none();
    assert!(!is_sample || counts.contains_key("updates held"), "{counts:?}");
}

struct Run {
    api: Api,
    counts: Mutex<BTreeMap<&'static str, usize>>,
    failures: Mutex<Vec<String>>,
}

/// A bundle, by its CSV.
struct Release {
    version: String,
    csv: Value,
}

fn run() -> Option<BTreeMap<&'static str, usize>> {
    let (corpus, work) = (corpus()?, tempfile::tempdir().unwrap());
    let (site, bundles) = (Site::start()?, work.path().join("bundles"));
    fs::create_dir(&bundles).unwrap();
    Program::new("cp").arg("-r").args(chosen(&corpus.folder("histories"))).arg(&bundles).succeeds();
    let folders = Vec::from_iter(children(&bundles).iter().flat_map(|package| children(package)));
    let mut csvs = Vec::from_iter(folders.iter().map(|folder| csv_of(folder)));
    let converter = webhooks::serve_converter();
    folders.iter().zip(&mut csvs).for_each(|(folder, (file, csv))| webhooks::replace(folder, file, csv, &converter));
    let histories = seed(&site, work.path(), &csvs);
    assert_eq!(histories.values().map(Vec::len).sum::<usize>(), folders.len(), "the catalog lacks some bundles");

    let run = Run { api: Api::of(&site.node)?, counts: Mutex::default(), failures: Mutex::default() };
    run.api.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": WATCHED}})).unwrap();
    let waiting = Mutex::new(histories.iter());
    let next = || waiting.lock().unwrap().next();
    let work = || std::iter::from_fn(next).for_each(|(package, releases)| run.follow(package, releases));
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let (counts, failures) = (run.counts.into_inner().unwrap(), run.failures.into_inner().unwrap());
    eprintln!("{} bundles of {} packages: {counts:?}", folders.len(), histories.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Some(counts)
}

pub fn chosen(histories: &Path) -> Vec<PathBuf> {
    match env::var("FERRY_PACKAGES") {
        Err(_) if env::var_os("FERRY_EVERY_OPERATOR").is_some() => children(histories),
        names => names.as_deref().unwrap_or(SAMPLE).split(',').map(|name| histories.join(name)).collect(),
    }
}

pub fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The files of a bundle that mention `word`, with the first object of each.
fn manifests_with(bundle: &Path, word: &str) -> impl Iterator<Item = (PathBuf, Value)> {
    children(&bundle.join("manifests")).into_iter().filter_map(move |file| {
        let content = fs::read_to_string(&file).ok().filter(|content| content.contains(word))?;
        Some((file, objects_of_file(&content).unwrap().into_iter().next()?))
    })
}

/// Mends the two image names for which scripts/seed-registry can make no stand-in.
pub fn csv_of(bundle: &Path) -> (PathBuf, Value) {
    let mut csvs = manifests_with(bundle, "ClusterServiceVersion");
    let (file, _) = csvs.find(|(_, it)| it["kind"] == "ClusterServiceVersion").unwrap();
    let content = fs::read_to_string(&file).unwrap().replace("oci://quay.io/kuadrant/", "quay.io/kuadrant/");
    let content = content.replace("image: community-4.10-43fec34", "image: example.com/operator:community-4.10");
    fs::write(&file, &content).unwrap();
    (file, objects_of_file(&content).unwrap().remove(0))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Offers the bundles in a Catalog, and returns each package's in the order of its channel.
fn seed(site: &Site, work: &Path, csvs: &[(PathBuf, Value)]) -> BTreeMap<String, Vec<Release>> {
    let flags = format!("bundles --registry {} --name {UPSTREAM} --image-kib 1 --out seeded", site.mirror.host());
    Program::new(repository_path("scripts/seed-registry")).line(flags).dir(work).succeeds();
    site.catalog("community", catalog_spec(&site.mirror, "community"));
    let release = |entry: &Value| {
        let (_, csv) = csvs.iter().find(|(_, csv)| csv["metadata"]["name"] == entry["name"]).unwrap();
        Release { version: text(&csv["spec"]["version"]).to_owned(), csv: csv.clone() }
    };
    let content = fs::read_to_string(work.join("seeded/catalog.json")).unwrap();
    let blobs = serde_json::Deserializer::from_str(&content).into_iter::<Value>().map(Result::unwrap);
    let channels = blobs.filter(|it| it["schema"] == "olm.channel");
    channels.map(|it| (text(&it["package"]).to_owned(), items(&it["entries"]).iter().map(release).collect())).collect()
}

impl Run {
    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    fn fail(&self, step: &str, why: &str) {
        eprintln!("FAILED {step}: {why}");
        self.failures.lock().unwrap().push(format!("{step}: {why}"));
    }

    /// After a step that fails, the next starts from a fresh install.
    fn follow(&self, package: &str, releases: &[Release]) {
        let (started, mut installed) = (Instant::now(), None);
        for release in releases {
            if let Some(from) = installed.take() {
                match self.update(package, from, release) {
                    true => installed = Some(release),
                    false => self.remove(package),
                }
            }
            installed = installed.or_else(|| self.install(package, release).then_some(release));
        }
        self.remove(package);
        eprintln!("{package} took {:.0?}", started.elapsed());
    }

    fn install(&self, package: &str, release: &Release) -> bool {
        let mut spec = release.choice();
        spec["package"] = json!(package);
        spec["namespace"] = json!(package);
        spec["removal"] = json!("DeleteAll");
        // Or each operator would get an AvailableExtension in the namespace of every other.
        spec["visibleIn"] = json!({"matchLabels": {"kubernetes.io/metadata.name": WATCHED}});
        self.api.call("POST", EXTENSIONS, &object("Extension", package, spec)).unwrap();
        let Err(extension) = self.outcome(package, release) else { return true };
        self.fail(&format!("{package} {}", release.version), &problems(&extension));
        self.remove(package);
        false
    }

    fn update(&self, package: &str, from: &Release, to: &Release) -> bool {
        let step = format!("{package} {} to {}", from.version, to.version);
        let examples = self.create_examples(package, from);
        let change = |spec: Value| {
            self.api.call("PATCH", &format!("{EXTENSIONS}/{package}"), &json!({"spec": spec})).unwrap();
            self.outcome(package, to)
        };
        let mut outcome = change(to.choice());
        if let Some(holds) = outcome.as_ref().err().map(holds).filter(|holds| !holds.is_empty()) {
            self.count("updates held");
            for hold in holds {
                let (object, message) = (text(&hold["object"]), text(&hold["message"]));
                eprintln!("HELD {step}: {object}: {message}");
                if !examples.iter().any(|(name, _)| name == object) || !message.contains("`.") {
                    self.fail(&step, &format!("the hold names no resource or no field: {hold}"));
                }
            }
            outcome = change(json!({"updates": {"acceptCRDChanges": [to.version]}}));
        }
        match outcome.as_ref().map_err(problems) {
            Ok(()) => self.count("updates applied"),
            Err(problems) => self.fail(&step, &problems),
        }
        for (name, resource) in &examples {
            if let Err(why) = self.delete(resource) {
                self.fail(&step, &format!("{name} did not come through: {why}"));
            }
        }
        outcome.is_ok()
    }

    /// Waits until `release` is applied. If it is held or fails, the Extension is the error.
    fn outcome(&self, package: &str, release: &Release) -> Result<(), Value> {
        let (started, mut last_fine) = (Instant::now(), Instant::now());
        loop {
            std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(1)));
            let extension = self.api.get(&format!("{EXTENSIONS}/{package}")).unwrap();
            let is_current = extension["status"]["observedGeneration"] == extension["metadata"]["generation"];
            if is_current && extension["status"]["installed"]["version"] == release.version {
                return Ok(());
            }
            // Some packages ship the same object as another, and have to wait for it to go.
            let is_stuck = condition(&extension, "Progressing")["status"] == "False"
                && condition(&extension, "Ready")["reason"] != "Clash";
            if !is_current || !is_stuck {
                last_fine = Instant::now();
            }
            if is_current && !holds(&extension).is_empty()
                || last_fine.elapsed() > RETRIES
                || started.elapsed() > PATIENCE
            {
                return Err(extension);
            }
        }
    }

    fn remove(&self, package: &str) {
        let path = format!("{EXTENSIONS}/{package}");
        _ = self.api.call("DELETE", &path, &Value::Null);
        eventually(&format!("{package} to go"), || self.api.get(&path).map_or(Ok(()), |it| Err(problems(&it))));
    }

    /// Creates those of `alm-examples` that their own CRD accepts, as `kubectl create` would. Returns their names as the
    /// installer writes them, and the resources.
    fn create_examples(&self, package: &str, release: &Release) -> Vec<(String, Value)> {
        let examples = serde_json::from_str(text(&release.csv["metadata"]["annotations"]["alm-examples"]));
        let (examples, mut created): (Vec<Value>, _) = (examples.unwrap_or_default(), Vec::new());
        let owned = items(&release.csv["spec"]["customresourcedefinitions"]["owned"]);
        for (nth, mut example) in examples.into_iter().enumerate() {
            let group = text(&example["apiVersion"]).split('/').next().unwrap();
            let is_its_own = |it: &&Value| it["kind"] == example["kind"] && text(&it["name"]).ends_with(group);
            let Some(crd) = owned.iter().find(is_its_own).and_then(|it| self.crd(text(&it["name"]))) else {
                self.count("examples of other APIs");
                continue;
            };
            let name = example["metadata"]["name"].as_str().unwrap_or("example").to_owned();
            let path = collection(&crd, text(&example["apiVersion"]), package);
            let mut create = |name: String| {
                example["metadata"] = json!({"name": name});
                self.api.call("POST", &path, &example)
            };
            match create(name.clone())
                .or_else(|error| if error.0 == 409 { create(format!("{name}-{nth}")) } else { Err(error) })
            {
                Ok(mut resource) => {
                    self.count("examples created");
                    let name = [&resource["kind"], &resource["metadata"]["namespace"], &resource["metadata"]["name"]];
                    let name = Vec::from_iter(name.into_iter().filter_map(Value::as_str)).join("/");
                    resource["crd"] = crd["metadata"]["name"].clone();
                    created.push((name, resource));
                }
                Err((status, why)) => {
                    self.count("examples that their own CRD refuses");
                    eprintln!("REFUSED {package} {}: {status} {why:.200}", release.version);
                }
            }
        }
        if !created.is_empty() {
            self.count("updates with examples");
        }
        created
    }

    fn crd(&self, name: &str) -> Option<Value> {
        self.api.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).ok()
    }

    /// Deletes an example in the version that its CRD serves now, which shows that it is still there and can be read.
    fn delete(&self, resource: &Value) -> Result<(), String> {
        let crd = self.crd(text(&resource["crd"])).ok_or("its CRD has gone")?;
        let served = items(&crd["spec"]["versions"]).iter().filter(|it| it["served"] == true);
        let version = served.max_by_key(|it| it["storage"] == true).ok_or("no version is served")?;
        let api_version = format!("{}/{}", text(&crd["spec"]["group"]), text(&version["name"]));
        let path = collection(&crd, &api_version, text(&resource["metadata"]["namespace"]));
        let deleted = self.api.call("DELETE", &format!("{path}/{}", text(&resource["metadata"]["name"])), &Value::Null);
        deleted.map(drop).map_err(|(_, why)| why)
    }
}

impl Release {
    /// The part of an Extension's spec that asks for it, in an install mode that it has.
    fn choice(&self) -> Value {
        let modes = items(&self.csv["spec"]["installModes"]).iter().filter(|it| it["supported"] == true);
        let needs_others = !modes.into_iter().any(|it| it["type"] == "AllNamespaces" || it["type"] == "OwnNamespace");
        json!({"version": self.version, "watchNamespaces": needs_others.then_some([WATCHED])})
    }
}

fn collection(crd: &Value, api_version: &str, namespace: &str) -> String {
    let within = if crd["spec"]["scope"] == "Cluster" { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/apis/{api_version}{within}/{}", text(&crd["spec"]["names"]["plural"]))
}

fn holds(extension: &Value) -> Vec<Value> {
    let is_hold = |it: &&Value| it["reason"] == "UnsafeCRDChange" || it["reason"] == "StorageNotMigrated";
    items(&extension["status"]["problems"]).iter().filter(is_hold).cloned().collect()
}
