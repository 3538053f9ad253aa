//! A stream over the months: who continues whom, what may leave, urgent fixes, retention and a lost bastion.

use std::fs;

use ferry_archive::lock::{Lock, NeededBy, Place, Removal};
use ferry_testkit::{Bundle, Catalog, Image, Output, Registry};
use serde_json::Value;

use crate::bastion::{Bastion, top_layer};
use crate::publisher::{bundle_names, images};

fn two(app: &[&str], other: &[&str]) -> Catalog {
    Catalog::new().versions("app", app).versions("other", other)
}

fn place(path: &str, tag: &str) -> Place {
    Place { path: path.into(), tag: Some(tag.into()) }
}

/// A bastion, and the registry across the gap.
struct Site {
    bastion: Bastion,
    inside: Registry,
}

impl Site {
    fn new() -> Option<Self> {
        Some(Self { bastion: Bastion::with(&[])?, inside: Registry::start()? })
    }

    fn destination(&self) -> String {
        format!("docker://{}/m", self.inside.host())
    }

    fn import(&self, folder: &str) -> Output {
        self.bastion.ferry(format!("import {folder} {} --allow-unsigned", self.destination())).succeeds()
    }

    /// Mirrors into `folder` with these flags, and imports it.
    fn cross(&self, folder: &str, flags: &str) -> Lock {
        self.bastion.mirror(folder).line(flags).succeeds();
        self.import(folder);
        self.bastion.lock(&format!("{folder}/ferry.lock"))
    }

    fn write_receipt(&self) -> String {
        let receipt = self.bastion.ferry(format!("receipt {}", self.destination())).succeeds().stdout;
        fs::write(self.bastion.path("receipt.json"), &receipt).unwrap();
        receipt
    }
}

#[test]
fn a_transfer_continues_its_since_lock_whatever_the_config_becomes() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}");
    bastion.mirror("one").succeeds();
    let one = bastion.lock("one/ferry.lock");
    assert_eq!((one.stream.number, &one.stream), (1, &bastion.planned("").stream));

    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}, {name: other}");
    assert_ne!(bastion.planned("").stream.id, one.stream.id);
    let two = bastion.planned("--since one").stream;
    assert_eq!((two.id, two.number, two.follows), (one.stream.id, 2, [one.content_id()].into()));

    bastion.mirror("named").line("--since one --stream blue").succeeds();
    let later = bastion.planned("--since named").stream;
    assert!(later.name.as_deref() == Some("blue") && later.includes(one.stream.id) && later.id != one.stream.id);
    bastion.ferry("verify named --allow-unsigned").succeeds().stdout_has("stream blue");
    bastion
        .ferry("plan -c imageset.yaml --since named --stream red")
        .exits(2)
        .says("stream blue")
        .says("targetCatalog");
    bastion.ferry("plan -c imageset.yaml --stream a/b").exits(2);

    bastion.ask_for(&[("acme/tool:1", &Image::made_up("tool"))]);
    let apart = bastion.planned("--since named").stream;
    assert_eq!((apart.number, apart.name), (1, None), "a config with nothing in common is a stream of its own");
}

#[test]
fn a_narrower_config_is_refused_until_the_removal_is_allowed() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}, {name: other}");
    site.cross("one", "");
    bastion.ferry("--v2 -c imageset.yaml file://folder").succeeds();
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}");
    let direct = format!("mirror -c imageset.yaml {}", site.destination());
    for line in ["plan -c imageset.yaml --since one", "--v2 -c imageset.yaml file://folder", &direct] {
        bastion.ferry(line).exits(2).says("`catalogs/main:v1`: other").says("--only").says("--allow-removal");
    }
    bastion.ferry("--v2 -c imageset.yaml file://folder").env("FERRY_ALLOW_REMOVAL", "true").succeeds();

    let lock = site.cross("two", "--since one --allow-removal");
    let removal = Removal::Package { catalog: place("catalogs/main", "v1"), package: "other".into() };
    assert_eq!(lock.removals, [removal].into());
    bastion.ferry("verify two --allow-unsigned").succeeds().stdout_has("allowed: the package `other` leaves");
    assert_eq!(bastion.planned("--since two").removals, [].into());
}

#[test]
fn a_whole_catalog_does_not_leave_unasked() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    Catalog::new().versions("other", &["1.0.0"]).publish(&bastion.upstream, "catalogs/second:v1");
    bastion.select(&Catalog::new().versions("app", &["1.0.0"]), "{name: app}");
    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1'}, {catalog: 'HOST/catalogs/second:v1'}]");
    bastion.mirror("one").succeeds();
    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1'}]");
    bastion.ferry("plan -c imageset.yaml --since one").exits(2).says("`catalogs/second:v1`: other");
}

#[test]
fn a_catalog_replaces_its_earlier_tags_unless_the_config_still_lists_them() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    let all = ["1.0.0", "2.0.0", "3.0.0"];
    for (tag, newest) in [("v4.9", 1), ("v4.10", 2), ("v4.11", 3)] {
        Catalog::new().versions("app", &all[..newest]).publish(&bastion.upstream, &format!("index:{tag}"));
    }
    let mut since = String::new();
    let mut cross = |tags: &[&str]| {
        let entries = Vec::from_iter(tags.iter().map(|tag| format!("{{catalog: 'HOST/index:{tag}'}}")));
        bastion.configure(&format!("operators: [{}]", entries.join(", ")));
        let lock = site.cross(&tags.concat(), &since);
        bastion
            .ferry(format!("verify {} --allow-unsigned", tags.concat()))
            .line(since.replace("since", "base"))
            .succeeds()
            .never_says("lacks");
        since = format!("--since {}", tags.concat());
        let replaced = |it: &ferry_archive::lock::Catalog| Vec::from_iter(it.replaces.iter().map(ToString::to_string));
        Vec::from_iter(lock.catalogs.iter().map(|it| format!("{} {}", it.bundles.len(), replaced(it).join(" "))))
    };
    assert_eq!(cross(&["v4.9"]), ["1 "]);
    assert_eq!(cross(&["v4.9", "v4.10"]), ["1 ", "2 "]);
    assert_eq!(cross(&["v4.10", "v4.11"]), ["2 index:v4.9", "3 "]);
    assert_eq!(cross(&["v4.11"]), ["3 index:v4.10 index:v4.9"]);
}

#[test]
fn two_streams_learn_of_one_catalog_tag_from_a_receipt_or_the_destination() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}");
    site.cross("blue", "--stream blue");
    site.write_receipt();
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: other}");
    let direct = format!("mirror -c imageset.yaml --stream red {}", site.destination());
    for line in ["plan -c imageset.yaml --stream red --have receipt.json", &direct] {
        bastion.ferry(line).exits(2).says("imageset.yaml:4").says("targetCatalog");
    }
    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1', targetCatalog: red, packages: [{name: other}]}]");
    bastion.ferry(&direct).succeeds();
    assert_eq!(bundle_names(&bastion.lock("ferry-out/ferry.lock")), ["other.v1.0.0"]);
    bastion.ferry(direct.replace("--stream red", "")).succeeds().stdout_has("stream red");
}

#[test]
fn only_moves_a_package_with_what_it_needs_and_leaves_the_rest_as_it_was() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    let catalog = |newest: usize| {
        let (versions, mut catalog) = (&["1.0.0", "2.0.0", "3.0.0"][..newest], Catalog::new());
        for version in versions {
            catalog = catalog
                .bundle(Bundle::new("app", version).requires_package("lib", &format!("<={version} >={version}")));
        }
        catalog.versions("lib", versions).versions("other", versions)
    };
    let configure = |packages: &str| {
        bastion.configure(&format!(
            "operators: [{{catalog: 'HOST/catalogs/main:v1', packages: [{packages}]}}, {{catalog: 'HOST/catalogs/second:v1'}}]\n  \
             additionalImages: [{{name: 'HOST/acme/tool:1'}}]"
        ));
    };
    let publish = |newest: usize| {
        bastion.upstream.push("acme/tool:1", &Image::made_up(&format!("tool {newest}")));
        Catalog::new()
            .versions("far", &["1.0.0", "2.0.0", "3.0.0"][..newest])
            .publish(&bastion.upstream, "catalogs/second:v1");
        catalog(newest).publish(&bastion.upstream, "catalogs/main:v1")
    };
    let first = publish(1);
    configure("{name: app}, {name: other}");
    let one = site.cross("one", "");
    publish(3);
    bastion.upstream.delete(first.operators["other.v1.0.0"].split_once('/').unwrap().1);

    configure("{name: app, maxVersion: 2.0.0}");
    let fix = site.cross("fix", "--since one --only app");
    let names = ["app.v1.0.0", "app.v2.0.0", "lib.v1.0.0", "lib.v2.0.0", "other.v1.0.0", "far.v1.0.0"];
    assert_eq!(bundle_names(&fix), names);
    assert_eq!((&fix.catalogs[1], fix.catalogs[0].bundles.last()), (&one.catalogs[1], one.catalogs[0].bundles.last()));
    assert_eq!(images(&fix, "acme/tool:1"), images(&one, "acme/tool:1"));
    assert!(
        one.images
            .iter()
            .all(|old| fix.images.iter().any(|new| (new.digest, new.place()) == (old.digest, old.place())))
    );
    assert!(one.layers.keys().all(|layer| fix.layers.contains_key(layer)) && fix.removals.is_empty());
    bastion.ferry("verify fix --allow-unsigned --base one").succeeds();

    bastion.ferry("mirror --since fix --only far lib file://more").succeeds();
    let more = bastion.lock("more/ferry.lock");
    let added = Vec::from_iter(bundle_names(&more).into_iter().filter(|name| !names.contains(name)));
    assert_eq!(added, ["lib.v3.0.0", "far.v2.0.0", "far.v3.0.0"]);
    site.import("more");
    bastion.ferry("plan --since fix --only ap").exits(2).says("did you mean `app`");
    bastion.ferry("plan --only app").exits(2).says("--since");
}

#[test]
fn the_steps_from_a_retired_version_stay_until_it_is_aged_out() {
    let Some(site) = Site::new() else { return };
    let (bastion, all) = (&site.bastion, ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"]);
    bastion.select(&Catalog::new().versions("app", &all[..1]), "{name: app}");
    site.cross("one", "");
    bastion.select(&Catalog::new().versions("app", &all[..4]), "{name: app, minVersion: 1.3.0}");
    assert_eq!(bundle_names(&site.cross("two", "--since one")), ["app.v1.1.0", "app.v1.2.0", "app.v1.3.0"]);
    bastion.select(&Catalog::new().versions("app", &all), "{name: app, minVersion: 1.4.0}");
    assert_eq!(bundle_names(&site.cross("three", "--since two")).len(), 4);
    bastion.ferry("verify three --allow-unsigned --base two").succeeds().never_says("no upgrade path");

    bastion.select(&Catalog::new().versions("app", &all), "{name: app}");
    assert_eq!(bundle_names(&site.cross("four", "--since three --keep-versions 2")), ["app.v1.3.0", "app.v1.4.0"]);
    let verified = bastion.ferry("verify four --allow-unsigned").succeeds();
    verified.stderr_has("no upgrade path").stderr_has("app 1.1.0, 1.0.0").never_says("1.2.0");
    assert_eq!(bundle_names(&bastion.planned("--since four")), ["app.v1.3.0", "app.v1.4.0"]);
    site.write_receipt();
    assert_eq!(
        bastion.planned("--have receipt.json").catalogs[0].retired,
        bastion.planned("--since four").catalogs[0].retired
    );
}

#[test]
fn verify_names_a_version_whose_edge_the_publisher_has_dropped() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    bastion.select(&Catalog::new().versions("app", &["1.0.0"]), "{name: app}");
    bastion.mirror("one").succeeds();
    bastion.select(&Catalog::new().versions("app", &["2.0.0"]), "{name: app}");
    bastion.mirror("two").line("--since one").succeeds().says("no upgrade path");
    bastion.ferry("verify two --allow-unsigned --base one").succeeds().says("no upgrade path").says("app 1.0.0");
}

#[test]
fn a_rebuilt_bundle_crosses_and_its_old_build_stays() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    let build = |name: &str| {
        let base = bastion.upstream.push(&format!("acme/base:{name}"), &Image::made_up(name));
        bastion.select(&Catalog::new().bundle(Bundle::new("app", "1.0.0").related_image(&base)), "{name: app}");
    };
    build("flawed");
    let one = site.cross("one", "");
    build("mended");
    let two = site.cross("two", "--since one");
    let image = |bundle: &ferry_archive::lock::Bundle| bundle.image.clone();
    assert_ne!(image(&two.catalogs[0].bundles[0]), image(&one.catalogs[0].bundles[0]));
    for lock in [&two, &bastion.planned("--since two"), &bastion.planned("--since two --only app")] {
        assert_eq!(Vec::from_iter(lock.catalogs[0].superseded.iter().map(image)), [image(&one.catalogs[0].bundles[0])]);
        for name in ["flawed", "mended"] {
            assert!(lock.images.iter().any(|image| image.digest == Image::made_up(name).digest()), "{name}");
        }
    }
    bastion.ferry("verify two --allow-unsigned --base one").succeeds().stdout_has("1 bundle of 1 package");
    bastion.mirror("three").line("--since two").succeeds().stdout_has("nothing new");
}

#[test]
fn a_tag_neither_changes_its_source_unasked_nor_goes_back() {
    let (Some(bastion), Some(second)) = (Bastion::with(&[("team/app:1", &Image::made_up("a"))]), Registry::start())
    else {
        return;
    };
    bastion.mirror("one").succeeds();
    second.push("team/app:1", &Image::made_up("b"));
    bastion.configure(&format!("additionalImages: [{{name: '{}/team/app:1'}}]", second.host()));
    bastion.ferry("plan -c imageset.yaml --since one").exits(2).says("`team/app:1`").says("targetRepo");
    let removals = bastion.planned("--since one --allow-removal").removals;
    assert!(matches!(Vec::from_iter(&removals)[..], [Removal::Tag { place, .. }] if place.path == "team/app"));

    // Each version pins the tag as it was in its month. Whichever digest sorts first, the newest keeps the tag.
    let (mut catalog, mut since) = (Catalog::new(), String::new());
    for month in 1..=4 {
        let operand = Image::made_up(&format!("db {month}"));
        bastion.upstream.push("team/db:1", &operand);
        let bundle = Bundle::new("app", &format!("{month}.0.0"));
        catalog = catalog.bundle(bundle.env("RELATED_IMAGE_DB", &format!("{}/team/db:1", bastion.host())));
        bastion.select(&catalog, "{name: app}");
        bastion.mirror(&format!("m{month}")).line(&since).succeeds();
        since = format!("--since m{month}");
        let lock = bastion.planned(&since);
        let tagged = images(&lock, "team/db:1").into_iter().filter(|image| image.tag.is_some());
        assert_eq!(Vec::from_iter(tagged.map(|image| image.digest)), [operand.digest()], "month {month}");
    }
}

#[test]
fn a_lock_that_was_planned_without_its_base_is_refused_or_joins_the_stream() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}");
    let one = site.cross("one", "");
    site.write_receipt();
    bastion.select(&two(&["1.0.0", "2.0.0"], &["1.0.0"]), "{name: app}");
    bastion.planned("");
    bastion.ferry("mirror --lock ferry.lock --since one file://two").exits(2).says("app.v1.0.0").says("plan again");
    bastion.ferry("mirror --lock ferry.lock --have receipt.json file://two").exits(2).says("lacks 1 bundle");

    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}, {name: other}");
    bastion.planned("");
    bastion.ferry("mirror --lock ferry.lock --since one file://two").succeeds();
    assert_eq!(bastion.lock("two/ferry.lock").stream.id, one.stream.id);
    site.import("two");
}

#[test]
fn the_volumes_win_over_the_lock_beside_them() {
    let Some(bastion) = Bastion::with(&[("acme/app:1", &Image::made_up("old"))]) else { return };
    bastion.mirror("march").succeeds();
    bastion.upstream.push("acme/app:1", &Image::made_up("new"));
    bastion.ferry("plan -c ../imageset.yaml").dir(bastion.path("march")).succeeds();
    for (folder, since) in [("april", "march"), ("again", "march/ferry.lock")] {
        bastion.mirror(folder).line("--since").arg(since).succeeds().stdout_has("wrote");
        bastion.ferry(format!("verify {folder} --allow-unsigned --base {since}")).succeeds();
    }
}

#[test]
fn a_new_bastion_goes_on_from_a_receipt_or_from_the_volumes_of_a_delta() {
    let Some(site) = Site::new() else { return };
    let (bastion, all) = (&site.bastion, ["1.0.0", "2.0.0", "3.0.0", "4.0.0"]);
    let publish = |versions: &[&str], tag: &str| {
        bastion.upstream.push("team/db:1", &Image::made_up(&versions.concat()));
        let bundle = |version: &&str| {
            Bundle::new("app", version).env("RELATED_IMAGE_DB", &format!("{}/team/db:1", bastion.host()))
        };
        versions
            .iter()
            .map(bundle)
            .fold(Catalog::new(), Catalog::bundle)
            .publish(&bastion.upstream, &format!("index:{tag}"));
        bastion.configure(&format!("operators: [{{catalog: 'HOST/index:{tag}'}}]"));
    };
    publish(&all[..1], "v1");
    let one = site.cross("one", "--stream blue");
    publish(&all[..2], "v1");
    site.cross("two", "--since one");
    let receipt = site.write_receipt();
    assert!(["app", "blue", "index", "team", "stable", bastion.host()].iter().all(|name| !receipt.contains(name)));
    fs::remove_dir_all(bastion.path("one")).unwrap();
    fs::remove_dir_all(bastion.path("two/ferry.lock.d")).unwrap();
    fs::remove_file(bastion.path("two/ferry.lock")).unwrap();
    bastion.mirror("same").line("--have receipt.json").succeeds().stdout_has("nothing new");

    publish(&all, "v2");
    let from_volumes = bastion.planned("--since two");
    bastion.mirror("three").line("--have receipt.json").exits(2).says("--stream");
    let lock = site.cross("three", "--have receipt.json --stream blue");
    assert_eq!((lock.stream.id, lock.stream.number), (one.stream.id, 3));
    assert_eq!(lock.catalogs[0].replaces, [place("index", "v1")].into());
    assert_eq!(lock.catalogs[0].bundles, from_volumes.catalogs[0].bundles);
    let placed =
        |lock: &Lock| Vec::from_iter(lock.images.iter().map(|it| (it.digest, it.place(), it.needed_by.clone())));
    assert_eq!(placed(&lock), placed(&from_volumes));

    site.write_receipt();
    publish(&all[1..], "v2");
    let lock = site.cross("four", "--have receipt.json");
    assert_eq!(
        lock.removals,
        [Removal::Withdrawn { image: one.catalogs[0].bundles[0].image.digest().unwrap() }].into()
    );
    site.write_receipt();
    Catalog::new().versions("other", &["1.0.0"]).publish(&bastion.upstream, "index:v2");
    bastion.mirror("five").line("--have receipt.json").exits(2).says("--allow-removal");
}

#[test]
fn a_missing_base_is_named_as_on_the_media() {
    let Some(site) = Site::new() else { return };
    let (bastion, kept) = (&site.bastion, Image::made_up("kept"));
    bastion.ask_for(&[("acme/kept:1", &kept)]);
    bastion.mirror("one").succeeds();
    bastion.ask_for(&[("acme/kept:1", &kept), ("acme/new:1", &Image::made_up("new"))]);
    bastion.mirror("two").line("--since one").succeeds();
    let on_media = format!("ferry-{}-", bastion.archive("one").set());
    bastion.ferry("verify two --allow-unsigned").run().stderr_has(&on_media);
    bastion.ferry(format!("import two {} --allow-unsigned", site.destination())).exits(10).stderr_has(&on_media);
}

#[test]
fn an_archive_whose_layer_upstream_has_dropped_is_planned_anew_and_keeps_what_it_fetched() {
    for command in ["mirror -c imageset.yaml file://out", "--v2 -c imageset.yaml file://out"] {
        let (good, gone) = (Image::sized("good", 300_000), Image::sized("gone", 300_000));
        let Some(bastion) = Bastion::with(&[("acme/good:1", &good), ("acme/gone:1", &gone)]) else { return };
        fs::remove_file(bastion.upstream.blob_path(&top_layer(&gone).0)).unwrap();
        bastion.ferry(command).exits(1).says("plans anew");
        fs::remove_file(bastion.upstream.blob_path(&top_layer(&good).0)).unwrap();
        assert_ne!(bastion.ferry(command).run().stderr_has("acme/gone:1").code, Some(0));

        if command.starts_with("mirror") {
            bastion.ferry(command).arg("--skip-missing").exits(3);
        } else {
            bastion.upstream.push("acme/gone:1", &Image::made_up("replaced"));
            bastion.ferry(command).succeeds();
        }
        bastion.ferry("verify out --allow-unsigned").succeeds();
        assert!(bastion.archive("out").size_of(&top_layer(&good).0).is_some());
        assert!(!bastion.path("out/ferry.salvage").exists() && !bastion.path("out/ferry.lost").exists());
    }
}

#[test]
fn several_configs_are_read_as_one_and_faults_name_their_files() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let write = |file: &str, packages: &str| {
        bastion.select(&two(&["1.0.0", "2.0.0"], &["1.0.0"]), packages);
        fs::rename(bastion.path("imageset.yaml"), bastion.path(file)).unwrap();
    };
    write("a.yaml", "{name: app}");
    write("b.yaml", "{name: other}, {name: app}");
    bastion.ferry("plan -c a.yaml -c b.yaml").succeeds();
    assert_eq!(bundle_names(&bastion.lock("ferry.lock")), ["app.v2.0.0", "other.v1.0.0"]);
    write("b.yaml", "{name: app, maxVersion: 1.0.0}");
    bastion.ferry("plan -c a.yaml -c b.yaml").exits(2).says("b.yaml:5: ").says("differently in a.yaml:5");
    write("b.yaml", "{name: othr}");
    bastion.ferry("plan -c a.yaml -c b.yaml").exits(2).says("b.yaml:5: ").says("did you mean `other`");
}

#[test]
fn from_refuses_a_config_that_omits_or_blocks_what_the_archive_has() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    bastion.select(&two(&["1.0.0", "2.0.0"], &["1.0.0"]), "{name: app}");
    bastion.upstream.push("acme/tool:1", &Image::made_up("tool"));
    let whole = "operators: [{catalog: 'HOST/catalogs/main:v1', packages: [{name: app}, {name: other}]}]\n  \
                 additionalImages: [{name: 'HOST/acme/tool:1'}]";
    bastion.configure(whole);
    bastion.ferry("--v2 -c imageset.yaml file://out").succeeds();
    let import =
        bastion.ferry(format!("--v2 -c imageset.yaml --from file://out {} --allow-unsigned", site.destination()));
    for (config, named) in [
        (whole.replace(", {name: other}", ""), "`other`"),
        (whole.replace("{name: app}", "{name: app, maxVersion: 1.0.0}"), "`app`"),
        (whole.replace("acme/tool", "acme/else"), "acme/tool:1"),
        (format!("{whole}\n  blockedImages: [{{name: 'app.*'}}]"), "imageset.yaml:5 blocks"),
    ] {
        bastion.configure(&config);
        import.exits(2).says("holds more than").says(named);
    }
    assert_eq!(site.inside.repositories(), [""; 0]);
    bastion.configure(&whole.replace("{name: other}", "{name: other}, {name: more}"));
    import.succeeds().says("another config");
}

#[test]
fn an_older_lock_yields_the_edges_that_a_plan_records_and_is_continued() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let base = bastion.upstream.push("acme/base:1", &Image::made_up("base"));
    let catalog = two(&["1.0.0"], &["1.0.0"]).bundle(Bundle::new("alone", "1.0.0").related_image(&base));
    let alone = &bastion.select(&catalog, "{name: app}").bundles["alone.v1.0.0"];
    bastion.configure(&format!(
        "operators: [{{catalog: 'HOST/catalogs/main:v1', packages: [{{name: app}}, {{name: other}}]}}]\n  \
         additionalImages: [{{name: '{alone}'}}, {{name: '{base}'}}]"
    ));
    let planned = bastion.planned("");
    let of_base = planned.images.iter().find(|image| image.path == "acme/base").unwrap();
    assert!(matches!(Vec::from_iter(&of_base.needed_by)[..], [NeededBy::AdditionalImages, NeededBy::Bundle(_)]));

    let json = Lock { version: 1, ..planned.clone() }.to_json();
    assert!(serde_json::from_slice::<Value>(&json).unwrap()["images"][0].get("neededBy").is_none());
    let older = Lock::parse(&json).unwrap();
    assert_eq!((&older.images, older.stream.id, older.stream.number), (&planned.images, planned.stream.id, 0));
    fs::write(bastion.path("older.lock"), json).unwrap();
    assert_eq!(bastion.planned("--since older.lock").stream.follows, [older.content_id()].into());
}

#[test]
fn a_direct_mirror_of_other_versions_is_not_taken_for_an_earlier_stream() {
    let Some(site) = Site::new() else { return };
    let (bastion, direct) = (&site.bastion, format!("mirror -c imageset.yaml {} --json", site.destination()));
    let [eight, nine, tool] = ["8", "9", "tool"].map(Image::made_up);
    let stream = |images: &[(&str, &Image)]| {
        bastion.ask_for(images);
        bastion.ferry(&direct).succeeds().json()["import"]["stream"].clone()
    };
    let (first, second) = (stream(&[("ubi:8", &eight)]), stream(&[("ubi:9", &nine)]));
    assert_ne!(first, second);
    assert_eq!(stream(&[("ubi:8", &eight), ("tool:1", &tool)]), first, "a config that only grows goes on");
    bastion
        .ferry(format!("prune {} --no-clusters --yes", site.destination()))
        .succeeds()
        .stdout_has("nothing to prune");
}

#[test]
fn a_target_catalog_alone_makes_a_second_team_its_own_stream() {
    let Some(site) = Site::new() else { return };
    let (bastion, direct) = (&site.bastion, format!("mirror -c imageset.yaml {}", site.destination()));
    bastion.select(&two(&["1.0.0"], &["1.0.0"]), "{name: app}");
    bastion.ferry(&direct).succeeds();
    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1', targetCatalog: red}]");
    bastion.ferry(&direct).succeeds();
    let catalogs = fs::read_to_string(bastion.path("ferry-out/cluster-resources/catalogs.yaml")).unwrap();
    assert!(catalogs.matches("kind: Catalog").count() == 2 && !catalogs.contains("replaces"), "{catalogs}");
}

#[test]
fn a_new_catalog_tag_cannot_drop_a_package_that_its_bastion_never_knew() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    for tag in ["v4.19", "v4.20"] {
        two(&["1.0.0"], &["1.0.0"]).publish(&bastion.upstream, &format!("index:{tag}"));
    }
    bastion.configure("operators: [{catalog: 'HOST/index:v4.19', packages: [{name: app}]}]");
    site.cross("january", "");
    bastion.configure("operators: [{catalog: 'HOST/index:v4.19'}]");
    site.cross("february", "--since january");
    bastion.configure("operators: [{catalog: 'HOST/index:v4.20', packages: [{name: app}]}]");
    bastion.mirror("march").line("--since january").succeeds();
    let import = bastion.ferry(format!("import march {} --allow-unsigned", site.destination()));
    import.clone().exits(1).stderr_has("other: other.v1.0.0");
    import.arg("--allow-removal").succeeds();
}

#[test]
fn keep_means_the_volumes_where_a_plan_has_overwritten_their_lock() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    bastion.ask_for(&[("app:1", &Image::made_up("one"))]);
    site.cross("march", "");
    bastion.ask_for(&[("app:2", &Image::made_up("two"))]);
    site.cross("april", "--since march");
    bastion.ferry("plan -c imageset.yaml --lock march/ferry.lock").succeeds();
    bastion.ferry("diff march/ferry.lock april").succeeds().stdout_has("app:1");
    let prune = format!("prune {} --keep", site.destination());
    bastion.ferry(&prune).arg("march/ferry.lock").succeeds().stdout_has("nothing to prune");
    bastion.ferry(&prune).arg("april/ferry.lock").succeeds().stdout_has("would delete 1 image");
}

#[test]
fn a_config_that_is_only_like_a_named_stream_must_say_whether_it_continues_it() {
    let Some(site) = Site::new() else { return };
    let (bastion, direct) = (&site.bastion, format!("mirror -c imageset.yaml {}", site.destination()));
    for tag in ["v4.19", "v4.20"] {
        two(&["1.0.0"], &["1.0.0"]).publish(&bastion.upstream, &format!("index:{tag}"));
    }
    bastion.configure("operators: [{catalog: 'HOST/index:v4.19'}]");
    bastion.ferry(&direct).line("--stream ops").succeeds();
    bastion.configure("operators: [{catalog: 'HOST/index:v4.20'}]");
    bastion.ferry(&direct).exits(2).stderr_has("the stream ops").stderr_has("--stream");
    bastion.ferry(&direct).line("--stream lab").succeeds().stdout_has("stream lab");
}

#[test]
fn an_urgent_fix_never_undoes_a_transfer_that_it_was_made_without() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    let configure = |tool: &str| {
        bastion.upstream.push(tool, &Image::made_up(tool));
        bastion.configure(&format!(
            "operators: [{{catalog: 'HOST/catalogs/main:v1'}}]\n  additionalImages: [{{name: 'HOST/{tool}'}}]"
        ));
    };
    two(&["1.0.0"], &["1.0.0"]).publish(&bastion.upstream, "catalogs/main:v1");
    configure("tool:1");
    site.cross("may", "");
    configure("tool:2");
    site.cross("june", "--since may");
    site.write_receipt();
    two(&["1.0.0", "1.0.1"], &["1.0.0"]).publish(&bastion.upstream, "catalogs/main:v1");
    bastion
        .ferry("mirror --since may --have receipt.json --only app file://fix")
        .exits(2)
        .stderr_has("newest transfer");
    bastion.ferry("mirror --since may --only app file://fix").succeeds();
    bastion.ferry("mirror --since june --since fix --only app file://both").exits(2).stderr_has("newest transfer");
    let import = |folders: &str| bastion.ferry(format!("import {folders} {} --allow-unsigned", site.destination()));
    import("fix").exits(1).stderr_has("has gone on since");

    bastion.mirror("july").line("--since june --since fix").succeeds();
    import("july fix june may").succeeds();
    bastion.ferry(format!("audit {}", site.destination())).succeeds();
}

#[test]
fn an_urgent_fix_names_the_limit_that_it_inherits() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    bastion.select(&two(&["1.0.0", "2.0.0"], &["1.0.0"]), "{name: app, maxVersion: 1.0.0}");
    bastion.mirror("one").succeeds();
    bastion.ferry("plan --since one --only app").succeeds().stderr_has("keeps the limits").stderr_has("maxVersion");
}

#[test]
fn two_named_streams_become_one_when_both_are_given() {
    let Some(site) = Site::new() else { return };
    let bastion = &site.bastion;
    two(&["1.0.0"], &["1.0.0"]).publish(&bastion.upstream, "index:v1");
    let entry = |team: &str| format!("{{catalog: 'HOST/index:v1', targetCatalog: {team}}}");
    for team in ["ops", "lab"] {
        bastion.configure(&format!("operators: [{}]", entry(team)));
        site.cross(team, &format!("--stream {team}"));
    }
    bastion.configure(&format!("operators: [{}, {}]", entry("ops"), entry("lab")));
    site.cross("both", "--since ops --since lab --stream ops");
    bastion.ferry(format!("history {}", site.destination())).succeeds().never_says("stream   lab");
}
