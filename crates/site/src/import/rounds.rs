//! The order in which one image's manifests and tags are written. Each round costs round trips, so there are few.

use std::collections::{BTreeMap, HashMap, HashSet};

use ferry_oci::{Digest, Manifest};
use ferry_registry::keep_alive_tag;

use crate::placement::Placed;

/// A manifest, pushed under a tag or else by its digest.
pub type Push<'a> = (&'a Manifest, Option<&'a str>);

/// Lanes run side by side, and the pushes of a lane in turn. A lane holds all that concerns one manifest, since two
/// writers of its file or of its list of referrers would disturb each other.
pub type Round<'a> = BTreeMap<Digest, Vec<Push<'a>>>;

/// Every manifest comes after those that it names or signs, and the image's tag after all else.
pub fn rounds<'a>(image: &'a Placed) -> impl Iterator<Item = Round<'a>> {
    const LAST: usize = usize::MAX;
    let mut rounds = BTreeMap::<usize, Round<'_>>::new();
    let mut add = |round, push: Push<'a>| {
        let lane = push.0.subject().map_or(push.0.digest(), |subject| subject.digest);
        rounds.entry(round).or_default().entry(lane).or_default().push(push);
    };
    let depths = depths(&image.manifests);
    let by_stem: HashMap<_, _> = depths.keys().map(|digest| (digest.as_tag(), *digest)).collect();
    // Harbor has refused a cosign tag, `sha256-<hex>.sig`, for an image that it does not have yet.
    let what_it_signs =
        |(tag, own): &(String, Digest)| by_stem.get(tag.split_once('.')?.0).filter(|signed| *signed != own);
    let awaited = image.manifests.iter().flat_map(named).chain(image.tags.iter().filter_map(what_it_signs));
    let awaited: HashSet<_> = awaited.collect();
    let tagged: HashSet<_> = image.tags.iter().map(|(_, digest)| digest).collect();
    // A manifest comes with its tag, unless it has none or something waits for it. A referrer is pushed every time,
    // since a run may have ended before listing it.
    let goes_ahead = |manifest: &Manifest| {
        manifest.subject().is_some() || awaited.contains(&manifest.digest()) || !tagged.contains(&manifest.digest())
    };

    // No cluster asks for the keep-alive tag, so it need not wait for signatures, and saves the push by digest.
    let keep_name = keep_alive_tag(&image.digest);
    let keep_tag = image.tags.iter().map(|(tag, _)| tag.as_str()).find(|tag| *tag == keep_name);
    let tag_ahead = |manifest: &Manifest| {
        keep_tag.filter(|_| manifest.digest() == image.digest && manifest.subject().is_none() && goes_ahead(manifest))
    };
    for manifest in image.manifests.iter().filter(|manifest| goes_ahead(manifest)) {
        add(depths[&manifest.digest()].0, (manifest, tag_ahead(manifest)));
    }
    for entry @ (tag, digest) in &image.tags {
        let Some(&(depth, manifest)) = depths.get(digest) else { continue };
        let after_signed = what_it_signs(entry).map_or(0, |signed| depths[signed].0 + 1);
        if tag_ahead(manifest) != Some(tag) {
            add(if *digest == image.digest { LAST } else { depth.max(after_signed) }, (manifest, Some(tag)));
        }
    }
    rounds.into_values()
}

/// For each manifest, how many rounds must come before it. Digests cannot form a cycle.
fn depths(manifests: &[Manifest]) -> HashMap<Digest, (usize, &Manifest)> {
    let by_digest: HashMap<_, _> = manifests.iter().map(|manifest| (manifest.digest(), manifest)).collect();
    let mut depths = HashMap::<_, (usize, _)>::new();
    let mut pending: Vec<_> = manifests.iter().rev().collect();
    while let Some(manifest) = pending.pop() {
        if depths.contains_key(&manifest.digest()) {
            continue;
        }
        let unknown = named(manifest).filter(|other| !depths.contains_key(*other));
        let unknown: Vec<_> = unknown.filter_map(|other| by_digest.get(other).copied()).collect();
        if unknown.is_empty() {
            let depth = named(manifest).filter_map(|other| Some(depths.get(other)?.0 + 1)).max();
            depths.insert(manifest.digest(), (depth.unwrap_or(0), manifest));
        } else {
            pending.push(manifest);
            pending.extend(unknown);
        }
    }
    depths
}

fn named(manifest: &Manifest) -> impl Iterator<Item = &Digest> {
    manifest.children().iter().chain(manifest.subject()).map(|other| &other.digest)
}

#[cfg(test)]
mod tests {
    use ferry_oci::{Descriptor, media_type};
    use serde_json::{Value, json};

    use super::*;

    fn manifest(name: &str, children: &[&Manifest], subject: Option<&Manifest>) -> Manifest {
        let mut json = match children {
            [] => json!({"mediaType": media_type::OCI_MANIFEST, "config": Descriptor::of("a/b", b"{}"), "layers": []}),
            _ => {
                let children = Vec::from_iter(children.iter().map(|child| child.descriptor()));
                json!({"mediaType": media_type::OCI_INDEX, "manifests": children})
            }
        };
        (json["schemaVersion"], json["annotations"]) = (Value::from(2), json!({"name": name}));
        subject.into_iter().for_each(|subject| json["subject"] = json!(subject.descriptor()));
        Manifest::parse(json.to_string()).unwrap()
    }

    fn suffixed(signed: &Manifest, suffix: &str, held: &Manifest) -> (String, Digest) {
        (format!("{}.{suffix}", signed.digest().as_tag()), held.digest())
    }

    /// Each round as its lanes, sorted; `+` joins the pushes of a lane, and a tag shows only its suffix.
    fn order(root: &Manifest, manifests: &[&Manifest], tags: &[(String, Digest)]) -> Vec<String> {
        let name: ferry_oci::Reference = "example.com/app".parse().unwrap();
        let image = Placed {
            reference: name.clone(),
            repository: name,
            digest: root.digest(),
            manifests: manifests.iter().copied().cloned().collect(),
            tags: tags.to_vec(),
            tag: None,
            is_catalog: false,
            is_sparse: false,
            stands_for: None,
        };
        let push = |(manifest, tag): &Push<'_>| {
            let suffix = tag.map(|tag| format!(":{}", tag.rsplit('.').next().unwrap()));
            format!("{}{}", manifest.annotations()["name"], suffix.unwrap_or_default())
        };
        let round = |round: Round<'_>| {
            let mut lanes = Vec::from_iter(round.values().map(|lane| Vec::from_iter(lane.iter().map(push)).join("+")));
            lanes.sort();
            lanes.join(" ")
        };
        rounds(&image).map(round).collect()
    }

    #[test]
    fn an_image_with_nothing_attached_is_one_push() {
        let app = manifest("app", &[], None);
        assert_eq!(order(&app, &[&app], &[("v1".to_owned(), app.digest())]), ["app:v1"]);
        assert_eq!(order(&app, &[&app], &[suffixed(&app, "keep", &app)]), ["app:keep"]);
    }

    #[test]
    fn a_signed_catalog_gets_its_keep_alive_tag_first_and_its_own_last() {
        let [app, sig] = ["app", "sig"].map(|name| manifest(name, &[], None));
        let [one, two] = ["one", "two"].map(|name| manifest(name, &[], Some(&app)));
        let tags = [suffixed(&app, "sig", &sig), suffixed(&app, "keep", &app), ("v1".to_owned(), app.digest())];
        assert_eq!(order(&app, &[&app, &sig, &one, &two], &tags), ["app:keep", "one+two sig:sig", "app:v1"]);
    }

    #[test]
    fn platforms_and_their_signatures_go_side_by_side() {
        let [amd, arm, a, b, c, d] = ["amd", "arm", "a", "b", "c", "d"].map(|name| manifest(name, &[], None));
        let index = manifest("index", &[&amd, &arm], None);
        let sbom = manifest("sbom", &[], Some(&index));
        let signed = [(&amd, &a), (&arm, &b), (&index, &c), (&sbom, &d)].map(|(what, by)| suffixed(what, "sig", by));
        let tags = [&signed[..], &[("v1".to_owned(), index.digest())]].concat();
        assert_eq!(
            order(&index, &[&amd, &arm, &index, &a, &b, &c, &sbom, &d], &tags),
            ["amd arm", "a:sig b:sig index", "c:sig sbom", "d:sig", "index:v1"]
        );
    }

    #[test]
    fn a_referrer_follows_its_subject_however_the_lock_lists_them() {
        let app = manifest("app", &[], None);
        let sbom = manifest("sbom", &[], Some(&app));
        let sig = manifest("sig", &[], Some(&sbom));
        let stamp = manifest("stamp", &[], Some(&sig));
        for listed in [[&app, &sbom, &sig, &stamp], [&app, &stamp, &sig, &sbom], [&app, &sig, &stamp, &sbom]] {
            assert_eq!(order(&app, &listed, &[suffixed(&app, "keep", &app)]), ["app:keep", "sbom", "sig", "stamp"]);
        }
    }

    #[test]
    fn a_manifest_under_two_tags_has_one_writer_at_a_time() {
        let [app, both] = ["app", "both"].map(|name| manifest(name, &[], None));
        let tags = [suffixed(&app, "att", &both), suffixed(&app, "sbom", &both), ("v1".to_owned(), app.digest())];
        assert_eq!(order(&app, &[&app, &both], &tags), ["app", "both:att+both:sbom", "app:v1"]);
    }

    #[test]
    fn an_image_that_is_a_referrer_is_pushed_by_digest_too() {
        let note = manifest("note", &[], Some(&manifest("elsewhere", &[], None)));
        assert_eq!(order(&note, &[&note], &[suffixed(&note, "keep", &note)]), ["note", "note:keep"]);
    }
}
