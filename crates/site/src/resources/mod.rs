//! `cluster-resources/`: what makes a cluster and its nodes use the mirror.

mod catalogs;
pub mod lookaside;
mod names;

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::Place;
use ferry_report::{Exit, Failure, OrFail};
use serde_json::{Map, Value, json};

use self::names::Namer;
use crate::mirror_rules::{self, Mirrors};
use crate::streams::CatalogState;
use crate::{Destination, Site, releases};

pub const OWN_CATALOGS: &str = "catalogs.yaml";

const OWN_CATALOGS_APART: &str = "../ferry-installer/catalogs.yaml";

/// The text of each file, by its path in the folder.
pub type Files = BTreeMap<String, String>;

/// Whom the folder is for.
#[derive(Clone, Debug, Default)]
pub enum Audience {
    #[default]
    Any,
    /// Scripts that apply the whole folder to a cluster with only OLM. ferry's own kinds stand apart, and OLM's objects
    /// are those of the newest import and follow the tag. These CatalogSource templates come before those of the locks.
    Olm(BTreeMap<Place, Map<String, Value>>),
}

/// Has handed out the names of every catalog so far, in the order of importing.
fn namer(site: &Site) -> Namer {
    let mut namer = Namer::default();
    site.ledger.imports.iter().flat_map(|import| &import.record.catalogs).for_each(|it| _ = namer.name(&it.place()));
    namer
}

/// The name of the `Catalog` object for each place.
pub(crate) fn catalog_names(site: &Site) -> BTreeMap<Place, String> {
    let mut namer = namer(site);
    site.catalogs().into_keys().map(|place| (place.clone(), namer.name(&place).own)).collect()
}

/// Of two catalogs that want one name, the first to be imported gets it. So where the newest imports alone would give
/// other names, this puts them in the order in which their catalogs first came.
pub(crate) fn keep_catalog_names(site: &Site, imports: &mut [usize]) {
    let places = |at: usize| site.ledger.imports[at].record.catalogs.iter().map(|catalog| catalog.place());
    let (names, mut again) = (catalog_names(site), Namer::default());
    if imports.iter().flat_map(|at| places(*at)).any(|place| names.get(&place) != Some(&again.name(&place).own)) {
        imports.sort_by_key(|at| {
            (0..*at).find(|earlier| places(*earlier).any(|old| places(*at).any(|own| own == old))).unwrap_or(*at)
        });
    }
}

/// The current catalog that takes the place of one that is not.
fn heir<'a>(site: &Site, states: &'a BTreeMap<Place, CatalogState<'_>>, mut place: &'a Place) -> Option<&'a Place> {
    for _ in 0..states.len() {
        match states.get(place)? {
            state if state.is_current() => return Some(place),
            CatalogState { successor: Some(next), .. } => place = next,
            _ => return site.next_higher(states, place),
        }
    }
    None
}

/// The files cover every current catalog, and the mirror rules and release signatures of every import. So applying
/// them drops nothing, whichever stream came last.
pub fn render(site: &Site, insecure: bool, audience: &Audience) -> Result<Files, Failure> {
    let for_olm = if let Audience::Olm(templates) = audience { Some(templates) } else { None };
    let (destination, imports) = (&site.ledger.laid_out()?, &site.ledger.imports);
    let newest_first = imports.iter().rev().map(|import| &import.record);
    let mirrors_for = |first: usize| {
        let order = [first].into_iter().chain((0..imports.len()).rev().filter(|at| *at != first));
        let rules = Vec::from_iter(order.filter_map(|at| Some(&imports.get(at)?.record.mirrors)));
        let since = site.inventory.images.iter().filter(|(_, image)| image.last >= first);
        let usual = since.flat_map(|((name, _), image)| {
            let is_here = move |path: &String| destination.path(path) == destination.below(name);
            image.sources.iter().filter(move |it| mirror_rules::usual_paths(it).iter().any(is_here))
        });
        mirror_rules::merge(&rules, &Vec::from_iter(usual), destination)
    };
    let newest = imports.len().saturating_sub(1);
    let (mirrors, states, mut namer) = (mirrors_for(newest), site.catalogs(), namer(site));

    let own_catalogs = if for_olm.is_some() { OWN_CATALOGS_APART } else { OWN_CATALOGS };
    let mut objects = BTreeMap::from([(own_catalogs.to_owned(), Vec::new())]);
    let mut add = |file: &str, object| objects.entry(file.to_owned()).or_default().push(object);
    for (place, state) in states.iter().filter(|(_, state)| state.is_current()) {
        let names = namer.name(place);
        // A cluster may have a catalog that this registry never had, if the registry is new.
        let unseen =
            state.lineage.replaces.iter().map(|old| Place { path: destination.path(&old.path), ..old.clone() });
        let earlier = states.keys().filter(|old| heir(site, &states, old) == Some(place)).cloned();
        let earlier = earlier.chain(unseen.filter(|old| !states.contains_key(old)));
        let replaces: BTreeSet<_> = earlier.map(|old| namer.name(&old).own).filter(|old| *old != names.own).collect();
        let image = format!("{destination}/{}@{}", place.path, state.recorded.digest);
        add(own_catalogs, catalogs::ferry_catalog(&names.own, &image, &mirrors_for(state.import), &replaces, insecure));

        if (for_olm.is_some() && state.import != newest) || state.recorded.has_stand_ins {
            continue;
        }
        let template = for_olm.and_then(|given| given.get(&state.lineage.place)).unwrap_or(&state.lineage.template);
        // Polling needs a tag too.
        let is_polled = template.get("spec").is_some_and(|spec| spec["updateStrategy"]["registryPoll"].is_object());
        let tag = place.tag.as_ref().filter(|_| for_olm.is_some() || is_polled);
        let image = tag.map_or(image, |tag| format!("{destination}/{}:{tag}", place.path));
        add(
            &format!("cs-{}.yaml", names.olm),
            catalogs::catalog_source(&names.olm, &image, template, state.recorded.has_only_files),
        );
        add(&format!("cc-{}.yaml", names.olm), catalogs::cluster_catalog(&names.olm, &image));
    }
    // The files have oc-mirror's names, which scripts know. The objects do not, so that its rules stay.
    let name = names::for_destination(&destination.to_string());
    let pulled = site.inventory.images.values().filter(|image| !image.is_catalog).flat_map(|image| &image.sources);
    let namespaces = mirror_rules::for_namespaces(&mirrors, pulled);
    let owned = |rules: &BTreeMap<&str, Mirrors>| {
        BTreeMap::from_iter(rules.iter().map(|(source, it)| ((*source).to_owned(), it.clone())))
    };
    let all: BTreeMap<_, _> = owned(&mirrors).into_iter().chain(namespaces).collect();
    let for_tags = BTreeMap::from_iter(all.clone().into_iter().filter(|(_, it)| it.tags));
    for (file, kind, field, wanted) in [
        ("idms-oc-mirror.yaml", "ImageDigestMirrorSet", "imageDigestMirrors", for_digests(all, site)),
        ("itms-oc-mirror.yaml", "ImageTagMirrorSet", "imageTagMirrors", for_tags),
    ] {
        let entries: Vec<_> =
            wanted.iter().map(|(source, mirrors)| json!({"source": source, "mirrors": mirrors.places})).collect();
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
    let mut for_nodes = for_digests(owned(&mirrors), site);
    for_nodes.extend(owned(&mirrors).into_iter().filter(|(_, it)| it.tags));
    files.insert("registries.conf".to_owned(), registries_conf(destination, &for_nodes, insecure));
    let is_served = |host: &str| for_nodes.keys().any(|source| source.split('/').next() == Some(host));
    for host in mirrors.keys().filter(|source| !source.contains('/') && is_served(source)) {
        files.insert(format!("containerd/{}", hosts_path(host)), hosts_toml(host, &mirrors, insecure));
    }
    Ok(files)
}

fn for_digests(rules: BTreeMap<String, Mirrors>, site: &Site) -> BTreeMap<String, Mirrors> {
    let images = site.inventory.images.iter().filter(|(_, image)| !image.is_catalog);
    let pulled = images.flat_map(|((here, digest), image)| {
        image.sources.iter().map(move |it| (it, here, image.stands_for.is_empty() || it.digest() == Some(*digest)))
    });
    mirror_rules::around_stand_ins(rules, &Vec::from_iter(pulled))
}

/// The files that earlier runs may have written and that no longer work: those of a retired catalog, whose images may be
/// gone, and those that lead to stand-ins.
pub fn obsolete(site: &Site) -> Vec<String> {
    let mut namer = namer(site);
    let retired = site
        .catalogs()
        .into_iter()
        .filter(|(_, state)| state.is_retired || state.recorded.has_stand_ins)
        .map(|(place, _)| namer.name(&place).olm);
    retired.flat_map(|name| ["cs", "cc"].map(|kind| format!("{kind}-{name}.yaml"))).collect()
}

/// Names have no character that TOML would need escaped.
fn registries_conf(destination: &Destination, mirrors: &BTreeMap<String, Mirrors>, insecure: bool) -> String {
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

/// containerd looks for `HOST_PORT_` before `HOST:PORT`, and exFAT has no `:`.
fn hosts_path(host: &str) -> String {
    match host.rsplit_once(':') {
        Some((name, port)) => format!("{name}_{port}_/hosts.toml"),
        None => format!("{host}/hosts.toml"),
    }
}

/// containerd maps whole hosts. It tries each `host` table in order, and then the source itself.
fn hosts_toml(host: &str, mirrors: &BTreeMap<&str, Mirrors>, insecure: bool) -> String {
    let mut text = format!("# For containerd: install as /etc/containerd/certs.d/{}\n", hosts_path(host));
    for source in mirrors.keys().filter(|source| source.starts_with(&format!("{host}/"))) {
        text += &format!("# containerd cannot rename a repository, so check where {source} is: see registries.conf\n");
    }

    let schemes: &[_] = if insecure { &[("https", "skip_verify = true\n"), ("http", "")] } else { &[("https", "")] };
    let places = mirrors.get(host).into_iter().flat_map(|mirrors| &mirrors.places);
    for (place, (scheme, extra)) in places.flat_map(|place| schemes.iter().map(move |scheme| (place, scheme))) {
        let url = format!("{scheme}://{}", format!("{place}/").replacen('/', "/v2/", 1).trim_end_matches('/'));
        text += &format!("\n[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n{extra}");
    }
    text
}
