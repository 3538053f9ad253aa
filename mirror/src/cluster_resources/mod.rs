//! `cluster-resources/`: what makes a cluster and its nodes use the mirror.

mod names;
mod rules;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use ferry_report::{Exit, Failure, OrFail};
use serde_json::{Value, json};

pub use self::rules::{Rule, rules};
use self::{names::Namer, rules::Mirrors};
use crate::publish::{Destination, record::Record};

const FOLDER: &str = "cluster-resources";

/// The text of each file, by its path in the folder.
pub type Files = BTreeMap<String, String>;

/// The catalogs are those of `record`. The mirror rules are those of every import, so applying them never drops one.
pub fn render(
    destination: &Destination,
    earlier: &[&Record],
    record: &Record,
    insecure: bool,
) -> Result<Files, Failure> {
    let newest_first = [record].into_iter().chain(earlier.iter().copied().rev());
    let mirrors = rules::merge(newest_first.map(|record| &record.mirrors), destination);
    let mut namer = Namer::default();
    for catalog in earlier.iter().flat_map(|record| &record.catalogs) {
        namer.name(catalog);
    }

    let mut objects = BTreeMap::from([("catalogs.yaml".to_owned(), Vec::new())]);
    let mut add = |file: &str, object| objects.entry(file.to_owned()).or_default().push(object);
    for catalog in &record.catalogs {
        let names = namer.name(catalog);
        let image = format!("{destination}/{}@{}", catalog.path, catalog.digest);
        add("catalogs.yaml", ferry_catalog(&names.own, &image, &mirrors, insecure));
        add(&format!("cs-{}.yaml", names.olm), catalog_source(&names.olm, &image));
        add(&format!("cc-{}.yaml", names.olm), cluster_catalog(&names.olm, &image));
    }
    // The files have oc-mirror's names, which scripts know. The objects do not, so that its rules stay.
    let name = names::for_destination(&destination.to_string());
    for (file, kind, field, only_tags) in [
        ("idms-oc-mirror.yaml", "ImageDigestMirrorSet", "imageDigestMirrors", false),
        ("itms-oc-mirror.yaml", "ImageTagMirrorSet", "imageTagMirrors", true),
    ] {
        let wanted = mirrors.iter().filter(|(_, mirrors)| mirrors.tags || !only_tags);
        let entries: Vec<_> =
            wanted.map(|(source, mirrors)| json!({"source": source, "mirrors": mirrors.places})).collect();
        if !entries.is_empty() {
            add(
                file,
                json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": name}, "spec": {field: entries}}),
            );
        }
    }

    let mut files = Files::new();
    for (file, objects) in objects {
        files.insert(file, ferry_olm::yaml::to_stream(&objects).or_fail(Exit::Failed, "cannot write YAML")?);
    }
    files.insert("registries.conf".to_owned(), registries_conf(destination, &mirrors, insecure));
    for host in mirrors.keys().filter(|source| !source.contains('/')) {
        files.insert(format!("containerd/{host}/hosts.toml"), hosts_toml(host, destination, &mirrors, insecure));
    }
    Ok(files)
}

fn ferry_catalog(name: &str, image: &str, mirrors: &BTreeMap<&str, Mirrors>, insecure: bool) -> Value {
    let rules = mirrors.iter().map(|(source, mirrors)| json!({"source": source, "mirror": mirrors.places.first()}));
    let mut spec = json!({"image": image, "mirrors": rules.collect::<Vec<_>>()});
    if insecure {
        spec["insecure"] = true.into();
    }
    json!({"apiVersion": "ferry.airgap/v1", "kind": "Catalog", "metadata": {"name": name}, "spec": spec})
}

fn catalog_source(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "CatalogSource",
        "metadata": {"name": format!("cs-{name}"), "namespace": "openshift-marketplace"},
        "spec": {"sourceType": "grpc", "image": image},
    })
}

fn cluster_catalog(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "olm.operatorframework.io/v1",
        "kind": "ClusterCatalog",
        "metadata": {"name": format!("cc-{name}")},
        "spec": {"priority": 0, "source": {"type": "Image", "image": {"ref": image}}},
    })
}

/// Names have no character that TOML would need escaped.
fn registries_conf(destination: &Destination, mirrors: &BTreeMap<&str, Mirrors>, insecure: bool) -> String {
    let mut text = "# For CRI-O and podman: install as /etc/containers/registries.conf.d/50-ferry.conf\n".to_owned();
    let insecure_line = if insecure { "insecure = true\n" } else { "" };
    for (source, mirrors) in mirrors {
        text += &format!("\n[[registry]]\nlocation = \"{source}\"\n");
        for place in &mirrors.places {
            text += &format!("\n[[registry.mirror]]\nlocation = \"{place}\"\n{insecure_line}");
        }
    }
    // The mirror's own names must not be redirected by a rule for its host.
    let own = destination.to_string();
    if (insecure || mirrors.contains_key(destination.host())) && !mirrors.contains_key(own.as_str()) {
        text += &format!("\n[[registry]]\nlocation = \"{own}\"\n{insecure_line}");
    }
    text
}

/// containerd maps whole hosts. It tries each `host` table in order, and then the source itself.
fn hosts_toml(host: &str, destination: &Destination, mirrors: &BTreeMap<&str, Mirrors>, insecure: bool) -> String {
    let mut text = format!("# For containerd: install as /etc/containerd/certs.d/{host}/hosts.toml\n");
    for source in mirrors.keys().filter(|source| source.starts_with(&format!("{host}/"))) {
        text += &format!("# containerd cannot rename a repository, so check where {source} is: see registries.conf\n");
    }
    let root = format!("{}/v2/{}", destination.host(), destination.prefix());
    let schemes: &[_] = if insecure { &[("https", "skip_verify = true\n"), ("http", "")] } else { &[("https", "")] };
    for (scheme, extra) in schemes {
        let url = format!("{scheme}://{}", root.trim_end_matches('/'));
        text += &format!("\n[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n{extra}");
    }
    text
}

/// Finds out before a long upload, and leaves nothing behind.
pub fn check_writable(out: &Path) -> Result<(), Failure> {
    let folder = out.join(FOLDER);
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest).map(drop).map_err(|error| unwritable(&folder, &error))
}

/// Writes each file whole or not at all, leaves other files alone, and returns the folder.
pub fn write(out: &Path, files: &Files) -> Result<PathBuf, Failure> {
    let folder = out.join(FOLDER);
    let write = |path: &Path, text: &str| {
        let parent = path.parent().unwrap_or(&folder);
        fs::create_dir_all(parent)?;
        let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(parent)?;
        file.write_all(text.as_bytes())?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    for (name, text) in files {
        let path = folder.join(name);
        write(&path, text).map_err(|error| unwritable(&path, &error))?;
    }
    Ok(folder)
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::message(Exit::Failed, format!("cannot write `{}`: {}", path.display(), error.kind()))
        .hint("name a writable folder with --out")
}
