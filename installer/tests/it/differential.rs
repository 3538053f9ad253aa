//! Wherever `verify` says that a bundle installs, the installer applies it, and nowhere else.
//!
//! `FERRY_EVERY_OPERATOR=1` takes the whole corpus.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs};

use ferry_olm::json::list;
use ferry_olm::range::parse_version;
use ferry_testkit::{
    Api, Bundle, Catalog, DeadProxy, Program, Registry, condition, corpus, eventually, ferry, noise, repository_path,
};
use serde_json::{Value, json};

use crate::histories::{children, chosen, csv_of};
use crate::site::{Site, object, problems, text};

const EXTENSIONS: &str = "/apis/ferry.airgap/v1/extensions";
const WATCHED: [&str; 2] = ["watched", "watched-too"];
/// For a failure that passes by itself, as when a CRD is not served yet. The installer tries again within 20 s.
const RETRIES: Duration = Duration::from_secs(45);
const PATIENCE: Duration = Duration::from_secs(420);
const SET: usize = 8;

fn is_thorough() -> bool {
    env::var_os("FERRY_EVERY_OPERATOR").is_some()
}

#[test]
fn real_histories() {
    let Some(corpus) = corpus() else { return };
    let Some(run) = Run::of_real(&chosen(&corpus.folder("histories")), "") else { return };
    run.alone(3, |_| true);
    run.in_sets(if is_thorough() { 4 } else { 0 });
    assert!(run.finish()["updates applied"] >= 15);
}

#[test]
fn real_bundles() {
    let Some(corpus) = corpus() else { return };
    let mut packages = children(&corpus.folder("bundles"));
    packages.sort();
    let size = |package: &PathBuf| {
        children(package)
            .iter()
            .flat_map(|it| children(&it.join("manifests")))
            .map(|it| it.metadata().unwrap().len())
            .sum::<u64>()
    };
    if !is_thorough() {
        packages = packages.into_iter().filter(|it| it.is_dir() && size(it) < 100 << 10).step_by(8).collect();
    }
    let Some(run) = Run::of_real(&packages, "") else { return };
    run.alone(3, |_| true);
    run.in_sets(if is_thorough() { 8 } else { 1 });
    assert!(run.finish()["installs applied"] >= 4);
}

/// The only bundle of the corpus whose providers are in the corpus too.
#[test]
fn real_dependency() {
    let Some(corpus) = corpus() else { return };
    let packages = ["ndmspc-operator", "keycloak-operator"].map(|it| corpus.folder("histories").join(it));
    let Some(run) = Run::of_real(&packages, "--dependencies") else { return };
    run.alone(1, |package| package == "ndmspc-operator");
    let counts = run.finish();
    assert_eq!([counts["installs applied"], counts["updates applied"]], [1, 5]);
}

/// Only history can cross with a verdict of no.
#[test]
fn made_up_faults() {
    let Some(upstream) = Registry::start() else { return };
    let role = |verb: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": [{"nonResourceURLs": ["/"], "verbs": [verb]}]});
    let needy = |package: &str, version: &str| Bundle::new(package, version).requires_package("base", ">=1.0.0");
    let ancient = json!({"apiVersion": "extensions/v1beta1", "kind": "Ingress", "metadata": {"name": "old"}});
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "web"}});
    let bundles = [
        Bundle::new("base", "1.0.0").provides_api("Jar").object(role("get")),
        Bundle::new("aged", "1.0.0").property("olm.deprecated", json!({})),
        Bundle::new("aged", "2.0.0").object(ancient),
        Bundle::new("aged", "3.0.0").edit_csv(|csv| csv["spec"]["minKubeVersion"] = json!("1.99.0")),
        Bundle::new("aged", "4.0.0").object(route),
        Bundle::new("aged", "5.0.0").object(role("put")),
        needy("user", "1.0.0").object(role("post")),
        needy("user", "2.0.0").object(role("get")),
        Bundle::new("user", "3.0.0").provides_api("Jar"),
    ];
    let catalog =
        bundles.into_iter().fold(Catalog::new(), Catalog::bundle).publish(&upstream, "catalogs/faults:v1").catalog;
    let Some(run) = Run::new(json!({"catalog": catalog, "full": true})) else { return };
    run.alone(1, |_| true);
    let counts = run.finish();
    assert_eq!(
        [counts["installs refused"], counts["updates refused"], counts["wait for an API, as verify said"]],
        [4, 1, 1]
    );
}

struct Run {
    _site: Site,
    api: Api,
    /// What `verify --json` says of each bundle, by package and oldest first.
    verdicts: BTreeMap<String, Vec<Value>>,
    counts: Mutex<BTreeMap<&'static str, usize>>,
    failures: Mutex<Vec<String>>,
}

impl Run {
    /// With a range, every step counts as one that a cluster takes.
    fn of_real(packages: &[PathBuf], flags: &str) -> Option<Self> {
        let (upstream, work) = (Registry::start()?, tempfile::tempdir().unwrap());
        let bundles = work.path().join("bundles");
        fs::create_dir(&bundles).unwrap();
        Program::new("cp").arg("-r").args(packages.iter().filter(|it| it.is_dir())).arg(&bundles).succeeds();
        children(&bundles)
            .iter()
            .flat_map(|package| children(package))
            .filter(|it| it.is_dir())
            .for_each(|it| drop(csv_of(&it)));
        let line = format!("bundles --registry {} --image-kib 1 --out seeded {flags}", upstream.host());
        Program::new(repository_path("scripts/seed-registry")).line(line).dir(&work).succeeds();
        let content = fs::read_to_string(work.path().join("seeded/catalog.json")).unwrap();
        let blobs = serde_json::Deserializer::from_str(&content).into_iter::<Value>().map(Result::unwrap);
        let entry =
            |it: Value| (it["schema"] == "olm.package").then(|| json!({"name": it["name"], "minVersion": "0.0.0-0"}));
        Self::new(
            json!({"catalog": format!("{}/catalogs/community:v1", upstream.host()), "packages": Vec::from_iter(blobs.filter_map(entry))}),
        )
    }

    fn new(operators: Value) -> Option<Self> {
        let (site, work) = (Site::start()?, tempfile::tempdir().unwrap());
        let config = json!({"kind": "ImageSetConfiguration", "mirror": {"operators": [operators]}});
        fs::write(work.path().join("imageset.yaml"), config.to_string()).unwrap();
        // Real operators' settings name real registries. Half of a catalog lacks some dependencies.
        let mirrored = DeadProxy::start()
            .confine(ferry())
            .line("mirror -c imageset.yaml file://out --skip-missing")
            .dir(&work)
            .run();
        assert!(matches!(mirrored.code, Some(0 | 3)), "{mirrored}");
        mirrored.stdout.lines().filter(|line| line.starts_with("left out")).for_each(|line| eprintln!("{line}"));
        let report = ferry()
            .line("verify out --allow-unsigned --json --kube-version")
            .arg(ferry_testkit::kube_version())
            .dir(&work)
            .succeeds()
            .json();
        ferry().line(format!("import out docker://{}/m --allow-unsigned", site.mirror.host())).dir(&work).succeeds();
        site.node
            .apply(fs::read_to_string(Path::join(work.path(), "ferry-out/cluster-resources/catalogs.yaml")).unwrap());
        let mut verdicts = BTreeMap::<_, Vec<_>>::new();
        list(&report["bundles"])
            .iter()
            .for_each(|it| verdicts.entry(text(&it["package"]).to_owned()).or_default().push(it.clone()));
        verdicts.values_mut().for_each(|all| all.sort_by_key(|it| parse_version(text(&it["version"])).unwrap()));
        let api = Api::of(&site.node)?;
        WATCHED.iter().for_each(|name| {
            drop(api.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}})).unwrap())
        });
        site.node.wait_until("packages.ferry.airgap", |all| list(&all["items"]).len() == verdicts.len());
        Some(Self { _site: site, api, verdicts, counts: Mutex::default(), failures: Mutex::default() })
    }

    fn finish(self) -> BTreeMap<&'static str, usize> {
        let (counts, failures) = (self.counts.into_inner().unwrap(), self.failures.into_inner().unwrap());
        let bundles: usize = self.verdicts.values().map(Vec::len).sum();
        eprintln!("{bundles} bundles of {} packages: {counts:?}", self.verdicts.len());
        assert!(failures.is_empty(), "{}", failures.join("\n"));
        counts
    }

    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    fn fail(&self, verdict: &Value, why: &str) {
        eprintln!("FAILED {}: {why}", verdict["name"]);
        self.failures.lock().unwrap().push(format!("{verdict}: {why}"));
    }

    /// Installs each package's oldest bundle and updates it to each next one. After a refusal it installs afresh.
    fn alone(&self, at_once: usize, counts: impl Fn(&str) -> bool + Sync) {
        let waiting = Mutex::new(self.verdicts.iter().filter(|(package, _)| counts(package)));
        let follow = |(package, verdicts): (&String, &Vec<Value>)| {
            let mut is_installed = false;
            for verdict in verdicts {
                let is_held = has(verdict, "update-clash");
                if is_installed && !self.judge(verdict, true, is_held) {
                    is_installed = false;
                    self.remove(package, at_once == 1);
                }
                if !is_installed {
                    is_installed = self.judge(verdict, false, false);
                    (!is_installed).then(|| self.remove(package, at_once == 1));
                }
            }
            self.remove(package, at_once == 1);
        };
        let work = || std::iter::from_fn(|| waiting.lock().unwrap().next()).for_each(follow);
        std::thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    }

    /// Whether it was applied.
    fn judge(&self, verdict: &Value, is_update: bool, is_held: bool) -> bool {
        let is_expected = verdict["installs"] == true && !is_held;
        self.ask_for(verdict, is_update);
        // One that is only another's alternative waits for that to go.
        let is_final = |it: &Value| !is_expected || has(verdict, "needs-api") && reason(it) == "APINotServed";
        let may_pass = |it: &Value| self.rival(verdict, it).is_some();
        match (self.outcome(verdict, is_update, is_final, may_pass), is_expected) {
            (Ok(()), true) => {
                self.count(if is_update { "updates applied" } else { "installs applied" });
                return true;
            }
            (Ok(()), false) => self.fail(verdict, "it was applied"),
            (Err(_), false) => self.count(if is_update { "updates refused" } else { "installs refused" }),
            (Err(extension), true) if is_final(&extension) => {
                eprintln!("WAITS {}: {}", verdict["name"], problems(&extension));
                self.count("wait for an API, as verify said");
            }
            (Err(extension), true) => self.fail(verdict, &problems(&extension)),
        }
        false
    }

    /// Installs random bundles of several packages at once, among them alternatives to each other.
    fn in_sets(&self, sets: usize) {
        let all = Vec::from_iter(
            self.verdicts.values().flatten().filter(|it| it["installs"] == true && !has(it, "needs-api")),
        );
        let contested = Vec::from_iter(all.iter().copied().filter(|it| it["alternatives"][0].is_string()));
        for seed in 0..sets {
            let dice = noise(&format!("set {seed}"), 2 * SET);
            let (mut set, pools) = (BTreeMap::new(), [&all, if contested.is_empty() { &all } else { &contested }]);
            for (at, roll) in dice.chunks(2).map(|roll| usize::from(roll[0]) << 8 | usize::from(roll[1])).enumerate() {
                let verdict = pools[at % 2][roll % pools[at % 2].len()];
                let rival = all.iter().find(|it| at == 1 && it["name"] == verdict["alternatives"][0]);
                set.extend([&verdict].into_iter().chain(rival).map(|it| (text(&it["package"]), *it)));
            }
            set.values().for_each(|verdict| self.ask_for(verdict, false));
            let mut applied = Vec::new();
            for verdict in set.values() {
                let is_explained = |it: &Value| {
                    self.rival(verdict, it)
                        .is_some_and(|rival| list(&verdict["alternatives"]).contains(&set[rival]["name"]))
                };
                match self.outcome(verdict, false, is_explained, |_| false) {
                    Ok(()) => applied.push(*verdict),
                    Err(extension) if is_explained(&extension) => self.count("refused in a set, beside an alternative"),
                    Err(extension) => self.fail(verdict, &format!("in set {seed}: {}", problems(&extension))),
                }
            }
            for verdict in &applied {
                match applied.iter().find(|other| list(&verdict["alternatives"]).contains(&other["name"])) {
                    Some(other) => self.fail(verdict, &format!("it was applied beside {}", other["name"])),
                    None => self.count("applied in a set"),
                }
            }
            self.remove("", true);
        }
    }

    /// The package of the Extension that has an object of this one, if `verify` has named it.
    fn rival(&self, verdict: &Value, extension: &Value) -> Option<&str> {
        let is_alternative = |all: &[Value]| all.iter().any(|it| list(&verdict["alternatives"]).contains(&it["name"]));
        let said = problems(extension);
        let mut rivals = self
            .verdicts
            .iter()
            .filter(|(package, all)| said.contains(&format!("Extension {package}.")) && is_alternative(all));
        rivals
            .next()
            .map(|(package, _)| package.as_str())
            .filter(|_| !has(verdict, "name-clash") && !has(verdict, "update-clash"))
    }

    fn ask_for(&self, verdict: &Value, is_update: bool) {
        let (package, version) = (text(&verdict["package"]), &verdict["version"]);
        // Or each operator would get an AvailableExtension in the namespace of every other.
        let visible = json!({"matchLabels": {"kubernetes.io/metadata.name": WATCHED[0]}});
        let spec = json!({"package": package, "version": version, "namespace": package, "removal": "DeleteAll", "visibleIn": visible});
        match is_update {
            true => self.api.call("PATCH", &format!("{EXTENSIONS}/{package}"), &json!({"spec": spec})),
            false => self.api.call("POST", EXTENSIONS, &object("Extension", package, spec)),
        }
        .unwrap();
    }

    /// Waits until the bundle is applied, in an install mode that it has. If it is refused, the Extension is the error.
    fn outcome(
        &self,
        verdict: &Value,
        is_update: bool,
        is_final: impl Fn(&Value) -> bool,
        may_pass: impl Fn(&Value) -> bool,
    ) -> Result<(), Value> {
        let (path, started, mut last_fine) =
            (format!("{EXTENSIONS}/{}", text(&verdict["package"])), Instant::now(), Instant::now());
        let mut modes =
            [0, 1, 2].into_iter().skip(usize::from(!is_update)).filter(|_| !is_update || has(verdict, "install-mode"));
        loop {
            std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(1)));
            let extension = self.api.get(&path).unwrap();
            let is_current = extension["status"]["observedGeneration"] == extension["metadata"]["generation"];
            if is_current && extension["status"]["installed"]["version"] == verdict["version"] {
                return Ok(());
            }
            if is_current
                && reason(&extension) == "DoesNotRender"
                && let Some(watched) = modes.next()
            {
                self.api.call("PATCH", &path, &json!({"spec": {"watchNamespaces": WATCHED[..watched]}})).unwrap();
                continue;
            }
            let is_stuck =
                is_current && condition(&extension, "Progressing")["status"] == "False" && !may_pass(&extension);
            if !is_stuck {
                last_fine = Instant::now();
            }
            if is_stuck && is_final(&extension) || last_fine.elapsed() > RETRIES || started.elapsed() > PATIENCE {
                return Err(extension);
            }
        }
    }

    /// With `all`, every Extension goes, and so do the dependencies' CRDs.
    fn remove(&self, package: &str, all: bool) {
        eventually(&format!("{package} to go"), || {
            let extensions = match all {
                true => list(&self.api.get(EXTENSIONS).unwrap()["items"]).to_vec(),
                false => Vec::from_iter(self.api.get(&format!("{EXTENSIONS}/{package}"))),
            };
            for extension in extensions.iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null()) {
                let path = format!("{EXTENSIONS}/{}", text(&extension["metadata"]["name"]));
                _ = self.api.call("PATCH", &path, &json!({"spec": {"removal": "DeleteAll"}}));
                _ = self.api.call("DELETE", &path, &Value::Null);
            }
            extensions.first().map_or(Ok(()), |it| Err(problems(it)))
        });
    }
}

fn has(verdict: &Value, code: &str) -> bool {
    list(&verdict["findings"]).contains(&json!(code))
}

fn reason(extension: &Value) -> &str {
    text(&condition(extension, "Ready")["reason"])
}
