//! Whole crossings over a bad link: each fault ends in the same archive and the same registry as no fault does.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    sync::{Arc, Mutex},
};

use ferry_oci::Digest;
use ferry_testkit::{Auth, Catalog, Image, Proxy, Registry, RegistryOptions, Request, Response, Tls};
use serde_json::json;

use super::CATALOG;
use crate::bastion::{Bastion, top_layer};

/// One request, as a fault sees it.
struct Try<'a> {
    request: &'a Request,
    /// How often the same was asked before. An upload counts by its blob, since each try has a new address.
    before: usize,
    /// It carries the one large layer, in either direction.
    is_large: bool,
    storage: &'a str,
}

/// `None` lets the request pass.
type Fault = fn(&Try<'_>) -> Option<Response>;

/// Each with whether `mirror` meets it, and whether `import` does.
const FAULTS: [(&str, [bool; 2], Fault); 11] = [
    ("expired-token", [true, true], |it| {
        (it.before == 0).then(|| it.request.without_header("authorization").forward())
    }),
    ("throttled", [true, true], |it| {
        (it.is_large && it.before == 0).then(|| Response::new(429).header("retry-after", "1"))
    }),
    ("failing", [true, true], |it| (it.before < 2).then(|| Response::new([502, 503][it.before]))),
    ("reset", [true, true], |it| match it.before {
        0 => Some(it.request.forward().lost()),
        1 if it.request.method == "GET" => Some(it.request.forward().cut_after(20)),
        _ => None,
    }),
    ("stalled", [true, true], |it| match (it.is_large, it.before, it.request.method.as_str()) {
        (true, 0, "GET") => Some(it.request.forward().stall_after(100_000)),
        (true, 0, _) => Some(Response::silence()),
        _ => None,
    }),
    ("redirected", [true, true], |it| {
        let digest = it.request.path.split_once("/blobs/")?.1;
        let target = format!("http://{}/{digest}", it.storage);
        (digest.starts_with("sha256:") && it.request.forward().status == 200)
            .then(|| Response::new(307).header("location", &target))
    }),
    ("range-ignored", [true, false], |it| {
        let whole = || it.request.without_header("range").forward();
        (it.is_large && it.request.method == "GET").then(|| whole().cut_after(250_000 * (it.before + 1)))
    }),
    ("wrong-bytes", [true, true], |it| match it.request.method.as_str() {
        "GET" if it.before == 0 && it.request.path.contains("sha256:") => Some(it.request.forward().corrupted()),
        "PUT" if it.before == 0 && it.request.path.contains("/uploads/") => {
            let mut changed = it.request.clone();
            changed.body = vec![0; changed.body.len()].into();
            Some(changed.forward())
        }
        _ => None,
    }),
    ("paged", [true, true], |it| {
        let next = |page: &str| Response::new(200).header("link", r#"<?page=2>; rel="next""#).body(page);
        match it.request.path.split_once('?') {
            None if it.request.is("GET", "/tags/list") && it.request.forward().status == 200 => Some(next("{}")),
            None if it.request.is("GET", "/up/large/referrers/") => Some(next(r#"{"manifests": []}"#)),
            _ if it.request.is("GET", "/referrers/") => Some(Response::new(200).body(r#"{"manifests": null}"#)),
            _ => None,
        }
    }),
    ("capped", [false, true], |it| (it.request.body.len() > 300_000).then(|| Response::new(413))),
    ("no-mounts", [false, true], |it| it.request.is("POST", "mount=").then(|| Response::new(403))),
];

#[derive(Default)]
struct Weather {
    fault: Option<Fault>,
    tries: HashMap<String, usize>,
    injected: usize,
}

/// A registry with tokens, which is upstream and the inside at once, behind a proxy whose fault can be changed.
struct Link {
    registry: Arc<Registry>,
    proxy: Proxy,
    weather: Arc<Mutex<Weather>>,
}

impl Link {
    fn start(large: Digest) -> Option<Self> {
        let registry = Arc::new(Registry::with(RegistryOptions { tls: Tls::Off, auth: Auth::Token })?);
        let files = registry.clone();
        let storage = Proxy::start(&registry, move |request| match request.headers.get("authorization") {
            Some(_) => Response::new(400),
            None => Response::new(200).body(fs::read(files.blob_path(&request.path[1..].parse().unwrap())).unwrap()),
        });
        let weather = Arc::new(Mutex::new(Weather::default()));
        let shared = weather.clone();
        let proxy = Proxy::start(&registry, move |request| {
            let subject = request.path.split_once("digest=").map_or(request.path.as_str(), |(_, blob)| blob);
            let (before, fault) = {
                let mut weather = shared.lock().unwrap();
                let tries = weather.tries.entry(format!("{} {subject}", request.method)).or_default();
                (std::mem::replace(tries, *tries + 1), weather.fault)
            };
            let is_large = ["GET", "PUT"].iter().any(|method| request.is(method, &large.hex()));
            let it = Try { request, before, is_large, storage: storage.host() };
            let injected = fault.filter(|_| request.path != "/v2/").and_then(|fault| fault(&it));
            shared.lock().unwrap().injected += usize::from(injected.is_some());
            injected.unwrap_or_else(|| request.forward())
        });
        Some(Self { registry, proxy, weather })
    }

    /// Returns whether the fault was met.
    fn during(&self, fault: Fault, run: impl FnOnce()) -> bool {
        *self.weather.lock().unwrap() = Weather { fault: Some(fault), ..Weather::default() };
        self.proxy.reset();
        run();
        std::mem::take(&mut *self.weather.lock().unwrap()).injected > 0
    }

    /// Every tag below `prefix` but the records', each pulled and checked.
    fn content(&self, prefix: &str) -> BTreeMap<String, Digest> {
        let mut content = BTreeMap::new();
        for repository in self.registry.repositories() {
            let path = repository.strip_prefix(&format!("{prefix}/")).filter(|path| *path != "ferry-imports");
            let Some(path) = path else { continue };
            for tag in self.registry.tags(&repository) {
                let image = self.registry.pull(&format!("{repository}:{tag}")).unwrap();
                content.insert(format!("{path}:{tag}"), image.digest());
            }
        }
        content
    }
}

#[test]
fn every_fault_ends_in_the_same_archive_and_the_same_registry() {
    let large = Image::sized("large", 600_000);
    let (Some(bastion), Some(link)) = (Bastion::with(&[]), Link::start(top_layer(&large).0)) else { return };
    let (host, proxy) = (link.registry.host(), link.proxy.host());
    let upstream = Catalog::new().versions("alpha", &["1.0.0"]).publish(&link.registry, CATALOG);
    let images = ["up/large", "up/twin"].map(|name| format!("  - name: {}\n", link.registry.push(name, &large)));
    let config = format!("{}  additionalImages:\n{}", upstream.imageset(&[]), images.concat());
    let login = json!({"username": ferry_testkit::USER, "password": ferry_testkit::PASSWORD});
    for (name, text) in [
        ("imageset.yaml", config),
        ("auth.json", json!({"auths": {proxy: login}}).to_string()),
        ("registries.conf", format!("[[registry]]\nprefix = '{host}'\nlocation = '{proxy}'\n")),
    ] {
        fs::write(bastion.path(name), text).unwrap();
    }

    let cross = |name: &str, fault: Fault| {
        let patience = if name == "stalled" { "4s" } else { "2m" };
        let ferry = |line: String| {
            let flags = format!("--authfile auth.json --retry-delay 2ms --idle-timeout {patience}");
            bastion.ferry(line).line(flags).env("CONTAINERS_REGISTRIES_CONF", "registries.conf")
        };
        let mirror = ferry(format!("mirror -c imageset.yaml file://{name} --volume-size 400kB"));
        let import = ferry(format!("import {name} docker://{proxy}/{name} --allow-unsigned --json"));
        let met_outside = link.during(fault, || drop(mirror.succeeds()));
        bastion.ferry(format!("verify {name} --allow-unsigned")).succeeds();
        let met_inside = link.during(fault, || {
            import.succeeds();
            let again = import.succeeds().json();
            assert_eq!((&again["blobsUploaded"], &again["import"]), (&json!(0), &json!(2)), "{name}");
        });
        ([met_outside, met_inside], bastion.snapshot(name), link.content(name))
    };
    let (_, archive, registry) = cross("unbroken", |_| None);
    assert!(registry.len() >= 6, "{registry:?}");
    for (name, sides, fault) in FAULTS {
        assert_eq!(cross(name, fault), (sides, archive.clone(), registry.clone()), "{name}");
    }
}
