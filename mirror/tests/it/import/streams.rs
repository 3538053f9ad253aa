//! Streams that share a site never undo each other's work.

use std::fs;

use ferry_oci::{Descriptor, build, media_type};
use ferry_registry::keep_alive_tag;
use ferry_testkit::{Catalog, Cosign, CosignFormat, Image};
use serde_json::{Value, json};

use super::{CATALOG, Site};

impl Site {
    /// Publishes a catalog under this tag, and asks for it under each of `tags`.
    pub(super) fn offer_tags(&self, catalog: Catalog, tags: &[&str]) {
        let entry =
            |tag| json!({"catalog": catalog.publish(&self.upstream, &format!("catalogs/community:{tag}")).catalog});
        self.configure(&format!("operators: {}", Value::from_iter(tags.iter().map(entry))));
    }

    pub(super) fn cross_with(&self, archive: &str, flags: &str) {
        self.mirror(archive).line(flags).succeeds();
        self.import(archive).succeeds();
    }

    /// Each Catalog's name, with those that it replaces.
    pub(super) fn catalogs(&self) -> Value {
        let entry = |it: &Value| (it["metadata"]["name"].as_str().unwrap().to_owned(), it["spec"]["replaces"].clone());
        Value::Object(self.resources("catalogs.yaml").iter().map(entry).collect())
    }
}

fn built(year: u32) -> Image {
    let config = json!({"created": format!("{year}-01-01T00:00:00Z")}).to_string().into_bytes();
    let described = Descriptor::of(media_type::OCI_CONFIG, &config);
    let manifest =
        json!({"schemaVersion": 2, "mediaType": media_type::OCI_MANIFEST, "config": described, "layers": []});
    Image::from_parts(build::manifest(manifest).unwrap(), [config])
}

#[test]
fn one_teams_prune_keeps_anothers_only_copy_until_its_stream_is_retired() {
    let Some(site) = Site::with(&[("team/app:1", &Image::sized("app", 5000))]) else { return };
    site.cross_with("a", "--stream platform");
    let operators = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.cross("b");
    site.ask_for(&[("tool:1", &Image::made_up("tool"))]);
    site.cross("c");
    assert_eq!(site.catalogs(), json!({"community-v1": null}));

    site.on_registry("prune --yes").exits(2).stderr_has("--no-clusters");
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("the stream `platform` has nothing newer");
    site.on_registry("prune --no-clusters --retire platfrom").exits(2).stderr_has("did you mean `platform`");
    let shown = site.on_registry("prune --no-clusters --retire platform --json").succeeds().json();
    assert!((5000..8000).contains(&shown["bytes"].as_u64().unwrap()) && site.has("x/team/app:1"), "{shown}");
    for _ in 0..2 {
        site.on_registry("prune --no-clusters --retire platform --yes").succeeds();
    }
    assert!(!site.has("x/team/app:1") && site.has("x/tool:1") && site.has(&operators.bundles["alpha.v1.0.0"]));
    site.on_registry("audit").succeeds();
    site.on_registry("history").succeeds().stdout_has("(retired)");
    site.import("a").succeeds();
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("nothing to prune");
}

#[test]
fn what_a_cluster_pins_or_runs_stays_and_is_audited_from_then_on() {
    let Some(site) = Site::with(&[]) else { return };
    let listed = Catalog::new().versions("listed", &["1.0.0"]).publish(&site.upstream, "other:v1");
    let (bundle, operator) = (&listed.bundles["listed.v1.0.0"], &listed.operators["listed.v1.0.0"]);
    site.configure(&format!("additionalImages: [{{name: '{bundle}'}}]"));
    site.cross_with("a", "--stream listed");
    let old = site.offer(Catalog::new().versions("alpha", &["1.0.0"]).versions("beta", &["1.0.0"]));
    fs::write(site.path("imageset.yaml"), old.imageset(&["alpha"])).unwrap();
    site.cross("b");
    let pinned = site.resources("catalogs.yaml")[0]["spec"]["image"].as_str().unwrap().to_owned();
    fs::write(site.path("imageset.yaml"), old.imageset(&["beta"])).unwrap();
    site.cross_with("c", "--since b --allow-removal");

    fs::write(site.path("east.txt"), format!("catalog    {pinned}\n")).unwrap();
    fs::write(site.path("west.txt"), format!("installed  {bundle}\n")).unwrap();
    let pruned = site.on_registry("prune --yes --retire listed --keep east.txt west.txt").succeeds();
    pruned.stdout_has("keeping import 2 (3 images").stdout_has("`east.txt` needs it").stdout_has("nothing to prune");
    assert!(site.has(operator) && site.has(&old.operators["alpha.v1.0.0"]));

    site.inside.delete(&format!("mirror/{}", operator.split_once('/').unwrap().1));
    site.on_registry("audit").exits(10).stderr_has("operators/listed");
    // With other lists, no rule is broken.
    site.on_registry("audit --keep east.txt").succeeds().stderr_has("no stream needs it");
}

#[test]
fn a_tag_goes_neither_back_in_time_nor_to_another_source() {
    let (first, second) = (Image::made_up("first"), Image::made_up("second"));
    let Some(site) = Site::with(&[("team/app:1", &first)]) else { return };
    site.cross("a");
    site.upstream.push("team/app:1", &second);
    site.cross_with("b", "--since a");
    site.upstream.push("fork/app:1", &Image::made_up("fork"));
    site.configure("additionalImages: [{name: 'HOST/fork/app:1', targetRepo: team/app}]");
    site.mirror("fork").succeeds();

    site.proxy.reset();
    site.import("a").exits(1).stderr_has("import 2 is newer").stderr_has("back in time");
    site.import("fork").exits(1).stderr_has("another source").stderr_has("targetRepo");
    assert_eq!((site.writes(), site.inside.digest("mirror/team/app:1")), (0, Some(second.digest())));
    site.import("a").arg("--allow-removal").succeeds();
    assert_eq!(site.inside.digest("mirror/team/app:1"), Some(first.digest()));
    site.import("b").succeeds();
    site.import("fork").arg("--allow-removal").succeeds().stderr_has("another source");
    site.on_registry("audit").succeeds();
}

#[test]
fn a_stream_cannot_give_away_a_tag_that_another_pulls_too() {
    let Some(site) = Site::with(&[("team/app:1", &Image::made_up("first"))]) else { return };
    site.cross_with("theirs", "--stream theirs");
    site.upstream.push("team/app:1", &Image::made_up("second"));
    site.cross_with("a", "--stream ours");
    site.upstream.push("fork/app:1", &Image::made_up("fork"));
    site.configure("additionalImages: [{name: 'HOST/fork/app:1', targetRepo: team/app}]");
    site.mirror("b").line("--since a --allow-removal").succeeds();
    site.import("b").exits(1).stderr_has("of the stream `theirs`");
    site.on_registry("prune --no-clusters --retire theirs --yes").succeeds();
    site.import("b").succeeds();
}

#[test]
fn a_tag_that_two_streams_share_keeps_the_newer_image_even_when_its_stream_ends() {
    let Some(site) = Site::with(&[("base:latest", &built(2025))]) else { return };
    site.mirror("slow").line("--stream slow").succeeds();
    site.upstream.push("base:latest", &built(2026));
    site.cross_with("quick", "--stream quick");
    site.import("slow").succeeds().stderr_has("1 tag will not move");
    site.on_registry("prune --no-clusters --retire quick --yes").succeeds().stdout_has("pulls it by the tag `latest`");
    let kept = site.inside.digest(&format!("mirror/base:{}", keep_alive_tag(&built(2025).digest())));
    assert_eq!(
        (site.inside.digest("mirror/base:latest"), kept),
        (Some(built(2026).digest()), Some(built(2025).digest()))
    );
    site.on_registry("audit").succeeds();
    site.inside.push("mirror/base:latest", &built(2025));
    site.on_registry("audit").exits(10).stderr_has("now points to");
}

#[test]
fn two_teams_cannot_share_a_catalog_tag_but_a_growing_config_takes_it_over() {
    let Some(site) = Site::with(&[]) else { return };
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0"]).versions("beta", &["1.0.0"]));
    for (archive, packages, flags) in
        [("a", &["alpha"][..], ""), ("b", &["beta"], ""), ("named", &[], "--stream b"), ("all", &[], "")]
    {
        fs::write(site.path("imageset.yaml"), upstream.imageset(packages)).unwrap();
        site.mirror(archive).line(flags).succeeds();
    }
    site.import("a").succeeds();
    site.import("b").exits(1).stderr_has("alpha.v1.0.0").stderr_has("targetCatalog");
    site.import("named").exits(1).stderr_has("targetCatalog");
    site.import("all").succeeds().stderr_has("takes the catalog");
    site.on_registry("audit").succeeds();
}

#[test]
fn a_catalog_that_changes_its_tag_replaces_all_earlier_ones() {
    let Some(site) = Site::with(&[]) else { return };
    let catalog = || Catalog::new().versions("alpha", &["1.0.0"]);
    site.offer_tags(catalog(), &["v1"]);
    site.cross("a");
    site.offer_tags(catalog().versions("alpha", &["1.1.0"]), &["v2"]);
    site.cross_with("b", "--since a");
    assert_eq!(site.catalogs(), json!({"community-v2": ["community-v1"]}));
    site.offer_tags(catalog().versions("alpha", &["1.1.0", "1.2.0"]), &["v3", "v4"]);
    site.cross_with("c", "--since b");
    let now = site.catalogs();
    let replaced = now.as_object().unwrap().values().filter_map(Value::as_array).flatten();
    assert_eq!(json!(Vec::from_iter(replaced)), json!(["community-v1", "community-v2"]), "{now}");
    assert!(now.get("community-v3").is_some() && now.get("community-v4").is_some());

    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("`catalogs/community:v1` is not retired");
    site.on_registry(&format!("prune --no-clusters --yes --retire {CATALOG} --retire community-v3")).succeeds();
    assert!(!site.has(&format!("x/{CATALOG}")) && site.has("x/catalogs/community:v4"));
    site.on_registry("resources").succeeds();
    assert_eq!(site.catalogs(), json!({"community-v4": ["community-v1", "community-v2", "community-v3"]}));
    assert!(!site.path("ferry-out/cluster-resources/cs-community-v3.yaml").exists());
    site.on_registry("audit").succeeds();
}

#[test]
fn signatures_from_both_sides_are_merged_and_go_with_their_image() {
    let image = Image::made_up("app");
    let (Some(cosign), Some(site)) = (Cosign::find(), Site::with(&[("app:1", &image)])) else { return };
    let keys = ["publisher", "site", "later"].map(|name| cosign.generate_key(name));
    let [outside, inside] = [format!("{}/app", site.host()), format!("{}/mirror/app", site.inside.host())];
    let sign =
        |key, repository: &str| cosign.sign(key, CosignFormat::Legacy, &format!("{repository}@{}", image.digest()));
    sign("publisher", &outside);
    site.cross_with("a", "--stream app");
    sign("site", &inside);
    site.import("a").succeeds().never_says("warning");
    sign("later", &outside);
    site.cross_with("b", "--since a");
    for key in &keys {
        cosign.verifying("verify", key, CosignFormat::Legacy).arg(format!("{inside}:1")).succeeds();
    }
    site.on_registry("audit").succeeds().never_says("warning");
    site.on_registry("prune --no-clusters --retire app --yes").succeeds();
    assert_eq!(site.inside.tags("mirror/app"), [""; 0]);
}

#[test]
fn a_lost_inventory_is_made_again_from_the_locks() {
    let Some(site) = Site::with(&[("app:1", &Image::made_up("old"))]) else { return };
    site.cross("a");
    site.upstream.push("app:1", &Image::made_up("new"));
    site.cross_with("b", "--since a");
    let records = site.inside.tags("mirror/ferry-imports").into_iter();
    let records =
        Vec::from_iter(records.map(|tag| site.inside.manifest(&format!("mirror/ferry-imports:{tag}")).unwrap()));
    let reads_first_lock = || !site.proxy.requests("GET", &records[0].layers()[0].digest.to_string()).is_empty();
    site.proxy.reset();
    let listed = site.on_registry("prune --no-clusters --json").succeeds().json();
    assert!(listed["manifests"] == 1 && !reads_first_lock());
    fs::remove_file(site.inside.blob_path(&records[1].layers()[1].digest)).unwrap();
    assert_eq!(site.on_registry("prune --no-clusters --json").succeeds().json(), listed);
    assert!(reads_first_lock());

    // Without its lock, nobody knows what a stream needs.
    fs::remove_file(site.inside.blob_path(&records[1].layers()[0].digest)).unwrap();
    site.on_registry("prune --no-clusters --yes").exits(10).stderr_has("--retire");
    site.import("b").succeeds();
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("deleted 1 image");
}

#[test]
fn a_retired_catalog_is_not_replaced_by_another_teams() {
    let Some(site) = Site::with(&[]) else { return };
    for (team, tag) in [("blue", "v1"), ("red", "v2")] {
        site.offer_tags(Catalog::new().versions(team, &["1.0.0"]), &[tag]);
        site.cross_with(team, &format!("--stream {team}"));
    }
    site.on_registry("prune --no-clusters --retire blue --yes").succeeds();
    site.on_registry("resources").succeeds();
    assert_eq!(site.catalogs(), json!({"community-v2": null}));
}

#[test]
fn an_earlier_catalog_tag_is_mended_from_its_archive_and_is_current_again_once_its_successor_is_retired() {
    let Some(site) = Site::with(&[]) else { return };
    site.offer_tags(Catalog::new().versions("alpha", &["1.0.0"]), &["v1"]);
    site.cross("a");
    site.offer_tags(Catalog::new().versions("alpha", &["1.0.0", "2.0.0"]), &["v2"]);
    site.cross_with("b", "--since a");
    let old = site.inside.digest("mirror/catalogs/community:v1").unwrap();
    site.inside.delete(&format!("mirror/catalogs/community@{old}"));
    site.on_registry("audit").exits(10);
    site.import("a b").succeeds().stderr_has("1 lost image");
    site.on_registry("audit").succeeds();
    assert_eq!(site.catalogs(), json!({"community-v2": ["community-v1"]}));

    site.on_registry("prune --no-clusters --retire community-v2 --yes").succeeds();
    site.on_registry("resources").succeeds();
    assert_eq!(site.catalogs(), json!({"community-v1": null}));
}

#[test]
fn catalogs_keep_their_names_through_a_backup() {
    let Some(site) = Site::with(&[]) else { return };
    let catalog = Catalog::new().versions("alpha", &["1.0.0"]).publish(&site.upstream, "index:v1").catalog;
    for team in ["ops", "lab"] {
        site.configure(&format!("operators: [{{catalog: '{catalog}', targetCatalog: {team}/index}}]"));
        site.cross_with(team, &format!("--stream {team}"));
    }
    site.import("ops").succeeds();
    let paths = || {
        let path = |it: &Value| it["spec"]["image"].as_str().unwrap().rsplit('/').nth(1).unwrap().to_owned();
        Vec::from_iter(site.resources("catalogs.yaml").iter().map(|it| (it["metadata"]["name"].clone(), path(it))))
    };
    let before = paths();
    site.on_registry("export").arg("file://backup").succeeds();
    for _ in 0..2 {
        site.ferry(format!("import backup docker://{}/restored --allow-unsigned", site.inside.host())).succeeds();
        assert_eq!(paths(), before);
    }
}

/// Two teams' copies of one catalog, the second under `team/catalog`.
fn two_copies() -> Option<(Site, ferry_testkit::Upstream)> {
    let site = Site::with(&[])?;
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.cross_with("a", "--stream platform");
    site.configure(&format!("operators: [{{catalog: 'HOST/{CATALOG}', targetCatalog: team/catalog}}]"));
    site.cross_with("b", "--stream team");
    Some((site, upstream))
}

#[test]
fn a_cluster_does_not_need_a_retired_copy_of_its_catalog() {
    let Some((site, _)) = two_copies() else { return };
    let digest = site.inside.digest(&format!("mirror/{CATALOG}")).unwrap();
    assert_eq!(site.inside.digest("mirror/team/catalog:v1"), Some(digest));
    site.on_registry("prune --no-clusters --retire team --yes").succeeds();
    for (path, exit) in [("catalogs/community", 0), ("team/catalog", 10)] {
        fs::write(site.path("running.txt"), format!("catalog registry.inside/mirror/{path}@{digest}")).unwrap();
        site.on_registry("audit --keep running.txt").exits(exit);
    }
}

#[test]
fn delete_leaves_another_teams_copy_of_the_catalog() {
    let Some((site, upstream)) = two_copies() else { return };
    site.generate(&format!("operators: [{{catalog: 'HOST/{CATALOG}', packages: [{{name: alpha}}]}}]"))
        .stdout_has("nothing to delete");
    assert!(site.has(&upstream.bundles["alpha.v1.0.0"]));
}
