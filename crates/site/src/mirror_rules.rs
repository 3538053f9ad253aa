//! Which original names lead where in the mirror.

use std::collections::{BTreeMap, BTreeSet};

use ferry_archive::lock::{Image, KeepSourceHost, Lock, is_made_up};
use ferry_oci::{Reference, is_host, is_repository};
use serde::{Deserialize, Serialize};

use crate::Destination;

/// A rule is relative to the destination, so it holds when the registry gets another name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    /// A host, or a repository with its host. The longest one that matches a name applies.
    pub source: String,
    /// What stands for `source` below the prefix. For a host it is empty, unless paths keep their hosts.
    pub path: String,
    /// Some image is named by its tag.
    pub tags: bool,
}

impl Rule {
    /// Rules are read back from the registry, and end up in file names and node configuration.
    pub fn is_valid(&self) -> bool {
        match self.source.split_once('/') {
            Some((host, repository)) => is_host(host) && is_repository(repository) && is_repository(&self.path),
            None => is_host(&self.source) && (self.path.is_empty() || is_repository(&self.path)),
        }
    }

    /// Whether it leads where the rule for its host would.
    fn is_usual(&self) -> bool {
        self.source.parse().map_or(true, |name| !self.source.contains('/') || usual_paths(&name).contains(&self.path))
    }
}

/// Without the host, and with it.
pub fn usual_paths(original: &Reference) -> [String; 2] {
    [false, true].map(|keeps| KeepSourceHost(keeps).path(original))
}

/// The rules for the images that nodes pull. Those are not charts, nor what has only a made-up host.
pub fn rules(lock: &Lock, destination: &Destination) -> BTreeSet<Rule> {
    let charts: BTreeSet<_> = lock.charts.iter().map(|chart| &chart.reference).collect();
    let is_pulled = |image: &&Image| !charts.contains(&image.reference) && !is_made_up(image.reference.host());
    for_images(lock.images.iter().filter(is_pulled), lock.keep_source_host(), destination)
}

/// One rule for each source host, and one for each repository that did not keep its path.
fn for_images<'a>(
    images: impl Iterator<Item = &'a Image>,
    hosts: KeepSourceHost,
    destination: &Destination,
) -> BTreeSet<Rule> {
    let paths: Vec<_> = images.map(|image| (image, destination.path(&image.path))).collect();
    let renamed = paths.iter().filter(|(image, path)| *path != hosts.path(&image.reference));
    let renamed: BTreeSet<_> = renamed.map(|(image, _)| image.reference.name()).collect();

    let mut rules = BTreeMap::<_, bool>::new();
    for (image, path) in paths {
        let (name, tags) = (image.reference.name(), image.reference.tag().is_some());
        // A renamed repository's rule also matches those below it, which then need their own.
        if at_and_above(&name).any(|above| renamed.contains(above)) {
            *rules.entry((name.clone(), path)).or_default() |= tags;
        }
        let host = image.reference.host();
        *rules.entry((host.to_owned(), hosts.folder(host))).or_default() |= tags;
    }
    rules.into_iter().map(|((source, path), tags)| Rule { source, path, tags }).collect()
}

/// The places that serve one source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mirrors {
    /// Full names, the likeliest first.
    pub places: Vec<String>,
    pub tags: bool,
}

/// Joins the rules of several imports, the one that counts most first. `originals` are the names of its images.
///
/// One import's rule for a repository would hide what another put at the usual path, under the rule for its host.
/// So that path is kept as a place too: first where the first import needs it, and last where another may.
pub fn merge<'a>(
    imports: &[&'a BTreeSet<Rule>],
    originals: &[&Reference],
    destination: &Destination,
) -> BTreeMap<&'a str, Mirrors> {
    let sources = imports.iter().copied().flatten().map(|rule| rule.source.as_str());
    let repositories: BTreeSet<_> = sources.filter_map(|source| Some((source, source.split_once('/')?))).collect();
    let hidden = |rules: &&BTreeSet<Rule>| {
        let own: BTreeMap<_, _> = rules.iter().map(|rule| (rule.source.as_str(), &rule.path)).collect();
        let hidden = repositories.iter().filter(|(source, _)| !own.contains_key(source));
        Vec::from_iter(hidden.filter_map(|(source, (host, path))| {
            Some((*source, destination.path(format!("{}/{path}", own.get(host)?).trim_start_matches('/')), false))
        }))
    };
    let names: Vec<_> = originals.iter().map(|original| original.name()).collect();
    let covered: BTreeSet<_> = names.iter().flat_map(|name| at_and_above(name)).collect();
    let needed = imports.iter().take(1).flat_map(hidden).filter(|(source, ..)| covered.contains(source));
    let stated = imports.iter().flat_map(|rules| {
        // Bundles find their images at the usual path, so that comes before a renamed copy.
        let (usual, renamed): (Vec<_>, Vec<_>) = rules.iter().partition(|rule| rule.is_usual());
        usual.into_iter().chain(renamed).map(|rule| (rule.source.as_str(), rule.path.clone(), rule.tags))
    });
    let mut merged = BTreeMap::<_, Mirrors>::new();
    for (source, path, tags) in needed.chain(stated).chain(imports.iter().skip(1).flat_map(hidden)) {
        let place = format!("{destination}/{path}").trim_end_matches('/').to_owned();
        let mirrors = merged.entry(source).or_default();
        mirrors.tags |= tags;
        if !mirrors.places.contains(&place) {
            mirrors.places.push(place);
        }
    }
    merged
}

/// Rules that repeat those of the hosts, for the namespace of each image that has no rule of its own.
///
/// oc-mirror writes a rule for each namespace, and a node follows only the longest that matches. OpenShift joins the
/// rules of equal sources.
pub fn for_namespaces<'a>(
    mirrors: &BTreeMap<&str, Mirrors>,
    originals: impl Iterator<Item = &'a Reference>,
) -> BTreeMap<String, Mirrors> {
    let mut rules = BTreeMap::<_, Mirrors>::new();
    for original in originals {
        let (name, host) = (original.name(), mirrors.get(original.host()));
        let Some((host, (namespace, _))) = host.zip(original.repository().rsplit_once('/')) else { continue };
        if at_and_above(&name).skip(1).all(|source| !mirrors.contains_key(source)) {
            let places = || host.places.iter().map(|place| format!("{place}/{namespace}")).collect();
            let rule = rules.entry(format!("{}/{namespace}", original.host()));
            // It hides the host's rule from an image that is named like the namespace, so it serves tags if that does.
            rule.or_insert_with(|| Mirrors { places: places(), tags: host.tags });
        }
    }
    rules
}

/// The rules for pulls by digest. One that would lead to a stand-in gives way to rules for the repositories beside that.
///
/// `images` has each original name, its repository here, and whether its own digest can be pulled.
pub fn around_stand_ins(
    mut rules: BTreeMap<String, Mirrors>,
    images: &[(&Reference, &Reference, bool)],
) -> BTreeMap<String, Mirrors> {
    let is_covered =
        |rules: &BTreeMap<String, Mirrors>, name: &str| at_and_above(name).any(|it| rules.contains_key(it));
    let (whole, replaced): (Vec<_>, Vec<_>) = images.iter().partition(|(.., is_whole)| *is_whole);
    let whole = Vec::from_iter(
        whole.iter().map(|(it, here, _)| (it.name(), here.name())).filter(|(it, _)| is_covered(&rules, it)),
    );
    for (original, ..) in replaced {
        at_and_above(&original.name()).for_each(|source| _ = rules.remove(source));
    }
    let mut own = BTreeMap::<_, Mirrors>::new();
    for (name, place) in whole.into_iter().filter(|(name, _)| !is_covered(&rules, name)) {
        let places = &mut own.entry(name).or_default().places;
        places.extend((!places.contains(&place)).then_some(place));
    }
    rules.extend(own);
    rules
}

/// The sources whose rules match a name.
fn at_and_above(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(end, _)| &name[..end]).chain([name])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn places(images: &[(&str, &str)]) -> Vec<String> {
        places_after(&[images])
    }

    fn places_after(newest_first: &[&[(&str, &str)]]) -> Vec<String> {
        let image = |(reference, path): &(&str, &str)| {
            let digest = ferry_oci::Digest::of(b"");
            serde_json::from_value(
                json!({"reference": reference, "digest": digest, "size": 0, "reasons": [], "path": path}),
            )
        };
        let destination = "docker://in.example/m".parse().unwrap();
        let imports: Vec<Vec<Image>> =
            newest_first.iter().map(|images| images.iter().map(|entry| image(entry).unwrap()).collect()).collect();
        let rules =
            Vec::from_iter(imports.iter().map(|images| for_images(images.iter(), KeepSourceHost(false), &destination)));
        let merged = merge(
            &Vec::from_iter(&rules),
            &Vec::from_iter(imports[0].iter().map(|image| &image.reference)),
            &destination,
        );
        merged.into_iter().map(|(source, mirrors)| format!("{source} {}", mirrors.places.join(" "))).collect()
    }

    #[test]
    fn a_renamed_repository_does_not_capture_those_below_it() {
        let images = [("quay.io/a:1", "x"), ("quay.io/a/b:1", "a/b"), ("quay.io/ab:1", "ab")];
        assert_eq!(
            places(&images),
            ["quay.io in.example/m", "quay.io/a in.example/m/x", "quay.io/a/b in.example/m/a/b"]
        );
    }

    #[test]
    fn a_rename_in_one_import_does_not_hide_the_images_of_another() {
        let (renamed, usual) = ([("quay.io/z:1", "a")], [("quay.io/z:2", "z")]);
        assert_eq!(places_after(&[&usual, &renamed])[1], "quay.io/z in.example/m/z in.example/m/a");
        assert_eq!(places_after(&[&renamed, &usual])[1], "quay.io/z in.example/m/a in.example/m/z");
        assert_eq!(places_after(&[&[("quay.io/y:2", "y")], &renamed])[1], "quay.io/z in.example/m/a");
    }

    #[test]
    fn the_usual_path_comes_before_a_renamed_copy() {
        assert_eq!(places(&[("quay.io/z:1", "a"), ("quay.io/z:2", "z")])[1], "quay.io/z in.example/m/z in.example/m/a");
    }
}
