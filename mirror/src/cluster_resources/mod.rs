//! `cluster-resources/`: what makes a cluster and its nodes use the mirror.

mod catalogs;
mod names;
mod releases;
mod rules;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use ferry_archive::lock::Lock;
use ferry_report::{Exit, Failure, OrFail, shell_word};
use serde_json::json;

use self::{names::Namer, rules::Mirrors};
pub use self::{
    releases::Releases,
    rules::{Rule, rules},
};
use crate::{
    config::Config,
    publish::{self, Destination, record::Record},
};

const FOLDER: &str = "cluster-resources";
const OWN_CATALOGS: &str = "catalogs.yaml";
/// oc-mirror scripts apply the whole folder, on clusters that may not know ferry's kinds.
const OWN_CATALOGS_APART: &str = "../ferry-installer/catalogs.yaml";

/// The text of each file, by its path in the folder.
pub type Files = BTreeMap<String, String>;

/// The catalogs are those of `record`. Mirror rules and release signatures are those of every import, so applying
/// them never drops one. `oc_mirror` is the config of a command in oc-mirror's form.
pub fn render(
    destination: &Destination,
    earlier: &[&Record],
    (record, lock): (&Record, &Lock),
    insecure: bool,
    oc_mirror: Option<&Config>,
) -> Result<Files, Failure> {
    let newest_first = [record].into_iter().chain(earlier.iter().copied().rev());
    let imports = Vec::from_iter(newest_first.clone().map(|record| &record.mirrors));
    let mirrors = rules::merge(&imports, &lock.images, destination);
    let mut namer = Namer::default();
    for catalog in earlier.iter().flat_map(|record| &record.catalogs) {
        namer.name(catalog);
    }

    let own_catalogs = if oc_mirror.is_some() { OWN_CATALOGS_APART } else { OWN_CATALOGS };
    let mut objects = BTreeMap::from([(own_catalogs.to_owned(), Vec::new())]);
    let mut add = |file: &str, object| objects.entry(file.to_owned()).or_default().push(object);
    for (catalog, template) in record.catalogs.iter().zip(catalogs::templates(lock, oc_mirror)) {
        let names = namer.name(catalog);
        let image = format!("{destination}/{}@{}", catalog.path, catalog.digest);
        add(own_catalogs, catalogs::ferry_catalog(&names.own, &image, &mirrors, insecure));
        // oc-mirror's objects follow the tag, so its users do not apply them again; and polling needs a tag.
        let is_polled = template.get("spec").is_some_and(|spec| spec["updateStrategy"]["registryPoll"].is_object());
        let tag = catalog.tag.as_ref().filter(|_| oc_mirror.is_some() || is_polled);
        let image = tag.map_or(image, |tag| format!("{destination}/{}:{tag}", catalog.path));
        add(&format!("cs-{}.yaml", names.olm), catalogs::catalog_source(&names.olm, &image, &template));
        add(&format!("cc-{}.yaml", names.olm), catalogs::cluster_catalog(&names.olm, &image));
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
    let releases = newest_first.map(|record| &record.releases);
    if let Some(config_map) = releases::signature_config_map(releases.clone()) {
        files.insert("signature-configmap.json".to_owned(), format!("{config_map:#}\n"));
        add("signature-configmap.yaml", config_map);
    }
    if let Some(service) = releases::update_service(releases, destination) {
        add("updateService.yaml", service);
    }
    for (file, objects) in objects {
        files.insert(file, ferry_olm::yaml::to_stream(&objects).or_fail(Exit::Failed, "cannot write YAML")?);
    }
    files.insert("registries.conf".to_owned(), registries_conf(destination, &mirrors, insecure));
    for host in mirrors.keys().filter(|source| !source.contains('/')) {
        files.insert(format!("containerd/{host}/hosts.toml"), hosts_toml(host, destination, &mirrors, insecure));
    }
    Ok(files)
}

/// The commands that put an import to use.
pub fn next_steps(args: &publish::Args, lock: &Lock, destination: &Destination) -> Vec<String> {
    let folder = args.out.join(FOLDER);
    let apply = match args.oc_mirror {
        Some(_) => Some(folder),
        None if !lock.catalogs.is_empty() => Some(folder.join(OWN_CATALOGS)),
        None => None,
    };
    let install = lock.charts.iter().filter_map(|chart| {
        let image = lock.images.iter().find(|image| image.reference == chart.reference)?;
        let (name, version) = (shell_word(&chart.name), shell_word(&chart.version));
        Some(format!("helm install {name} oci://{} --version {version}", destination.name(&image.path).ok()?))
    });
    let apply = apply.map(|path| format!("kubectl apply -f {}", shell_word(path.display())));
    apply.into_iter().chain(install.take(3)).collect()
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
    for (name, text) in files {
        let path = folder.join(name);
        crate::files::replace(&path, text.as_bytes()).map_err(|error| unwritable(&path, &error))?;
    }
    Ok(folder)
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::message(Exit::Failed, format!("cannot write `{}`: {}", path.display(), error.kind()))
        .hint("name a writable folder with --out")
}
