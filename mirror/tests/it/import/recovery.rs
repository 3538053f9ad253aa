//! Chains of deltas, and `ferry export`.

use std::fs;

use ferry_archive::{OriginalLock, lock::Tool};
use ferry_oci::{MemoryStore, Overlay};
use ferry_testkit::{Catalog, Image, Registry};
use serde_json::json;

use super::{CATALOG, Site};
use crate::bastion::top_layer;

const SIGNED: &str = "--sign-key ferry.key";

/// Two streams, each of a full archive and a delta. Upstream is then of no more use.
fn signed_site() -> Option<(Site, String)> {
    let site = Site::with(&[("tool:1", &Image::multi_arch("old", &["linux/amd64", "linux/arm64"]))])?;
    site.ferry("keygen").succeeds();
    let cross = |archive: &str, flags: &str| {
        site.mirror(archive).line(SIGNED).line(flags).succeeds();
        site.on_registry(&format!("import --key ferry.pub {archive}")).succeeds();
    };
    cross("t1", "--stream tools");
    site.upstream.push("tool:1", &Image::made_up("new"));
    cross("t2", "--since t1");
    site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    cross("o1", "--stream operators");
    let upstream = site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0"]));
    cross("o2", "--since o1");
    Some((site, upstream.operators["alpha.v1.0.0"].split_once('/').unwrap().1.to_owned()))
}

#[test]
fn a_chain_comes_in_any_order_and_again_to_mend_the_registry() {
    let images = ["one", "two", "three"].map(|name| (format!("{name}:1"), Image::sized(name, 1000)));
    let Some(site) = Site::with(&[]) else { return };
    for (length, flags) in [(1, ""), (2, "--since 1"), (3, "--since 2")] {
        site.ask_for(&Vec::from_iter(images[..length].iter().map(|(name, image)| (name.as_str(), image))));
        site.mirror(&length.to_string()).line(flags).succeeds();
    }
    site.import("3").exits(10).stderr_has(&format!("set {}", site.archive("2").set()));
    let report = site.import("3 1 2").arg("--json").succeeds().json();
    assert_eq!(
        json!([report["earlier"][0]["images"], report["earlier"][1]["images"], report["images"]]),
        json!([1, 2, 3])
    );

    fs::remove_file(site.inside.blob_path(&top_layer(&images[0].1).0)).unwrap();
    site.on_registry("audit").exits(10);
    site.import("2 3 1").succeeds().stderr_has("gives layers and 0 lost images").stdout_has("(import 4)");
    site.on_registry("audit").succeeds();
}

#[test]
fn an_exported_archive_is_proven_by_the_original_signatures() {
    let (Some((site, operator)), Some(new)) = (signed_site(), Registry::start()) else { return };
    let before = site.upstream.requests().len();
    site.ferry(format!("export {} file://backup", site.destination())).succeeds().never_says("warning");
    site.ferry("verify backup/import-000004 --key ferry.pub").succeeds();
    site.ferry("keygen --out strangers").succeeds();
    site.ferry("verify backup/import-000004 --key strangers/ferry.pub").exits(11);
    let on_new = |line: &str| site.ferry(format!("{line} docker://{}/restored", new.host()));
    on_new("import --key ferry.pub backup").succeeds();
    on_new("audit --key ferry.pub").succeeds();
    assert_eq!(new.digest(&format!("restored/{CATALOG}")), site.inside.digest(&format!("mirror/{CATALOG}")));
    assert!(new.pull(&format!("restored/{operator}")).is_some() && site.upstream.requests().len() == before);

    // The bastion goes on as if nothing had happened.
    site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0", "1.2.0"]));
    site.mirror("o3").line(SIGNED).line("--since o2").succeeds();
    on_new("import --key ferry.pub o3").succeeds().stdout_has("stream operators");

    // The original signature covers neither other content nor a program that rides along.
    let archive = std::sync::Arc::new(site.archive("backup/import-000002"));
    for (name, adds_tool) in [("renamed", false), ("stowaway", true)] {
        let (mut lock, files) = (archive.lock().clone(), MemoryStore::new());
        if adds_tool {
            lock.archive
                .as_mut()
                .unwrap()
                .tools
                .insert("ferry".to_owned(), Tool { digest: files.add("evil"), size: 4 });
        } else {
            lock.images[0].tag = Some("2".to_owned());
        }
        let store = Overlay(vec![archive.clone(), std::sync::Arc::new(files)]);
        ferry_archive::write_all(&site.path(name), &lock, &store, None).unwrap();
        assert!(OriginalLock::of(&site.archive(name)).is_none());
        site.ferry(format!("verify {name} --key ferry.pub")).exits(11);
    }
}

#[test]
fn a_moved_registry_has_the_same_history_and_all_that_clusters_may_still_run() {
    let (Some((site, _)), Some(new)) = (signed_site(), Registry::start()) else { return };
    let export = |prefix: &str| site.ferry(format!("export {} docker://{}/{prefix}", site.destination(), new.host()));
    for _ in 0..2 {
        export("moved").succeeds();
    }
    for repository in site.inside.repositories() {
        let copy = repository.replacen("mirror", "moved", 1);
        assert_eq!(new.tags(&copy), site.inside.tags(&repository));
        assert!(new.tags(&copy).iter().all(|tag| new.pull(&format!("{copy}:{tag}")).is_some()));
    }
    let on_new = |line: &str, prefix: &str| {
        site.ferry(format!("{line} --json docker://{}/{prefix}", new.host())).succeeds().json()
    };
    assert_eq!(on_new("history", "moved"), site.on_registry("history --json").succeeds().json());
    on_new("audit --key ferry.pub", "moved");
    let catalog = site.resources("catalogs.yaml").remove(0);
    assert!(
        catalog["metadata"]["name"] == "community-v1"
            && catalog["spec"]["image"].as_str().unwrap().starts_with(new.host())
    );

    export("part").line("--stream tools").succeeds();
    assert_eq!(on_new("audit --key ferry.pub", "part")["images"], 1);
    export("part").line("--stream operator").exits(2).stderr_has("operators, tools");
    export("part").succeeds();
    assert!(new.pull(&format!("part/{CATALOG}")).is_some());
}

#[test]
fn an_export_leaves_out_what_an_admin_removed_and_refuses_what_was_lost() {
    let (kept, lost) = (Image::sized("kept", 1000), Image::sized("lost", 1000));
    let Some(site) = Site::with(&[("kept:1", &kept), ("lost:1", &lost)]) else { return };
    site.ferry("keygen").succeeds();
    site.cross_with("a", SIGNED);
    fs::remove_file(site.inside.blob_path(&top_layer(&lost).0)).unwrap();
    let export = |target: &str| site.ferry(format!("export {} {target}", site.destination()));
    export("file://backup").exits(10).stderr_has("/lost:1");
    export(&format!("{}-copy", site.destination())).exits(10).stderr_has("/lost:1");

    site.generate("additionalImages: [{name: 'HOST/lost:1'}]");
    site.delete().succeeds();
    export("file://unsigned").succeeds().stderr_has("--sign-key");
    export("file://backup").line(SIGNED).succeeds();
    site.ferry("verify backup --key ferry.pub").succeeds();
    assert_eq!(site.archive("backup").lock().images.len(), 1);
    export(&format!("{}-copy", site.destination())).succeeds();
}

#[test]
fn audit_misses_what_a_cluster_needs_and_no_import_here_has_brought() {
    let (old, own) = (Image::made_up("old"), Image::made_up("own"));
    let Some(site) = Site::with(&[("app:1", &old)]) else { return };
    site.mirror("old").succeeds();
    site.ask_for(&[("app:2", &Image::made_up("new"))]);
    site.cross_with("backup", "--since old --full");
    site.inside.push("mirror/own:1", &own);
    let list = |lines: [String; 2]| std::fs::write(site.path("running.txt"), lines.join("\n")).unwrap();
    let own = format!("{}/mirror/own@{}", site.proxy.host(), own.digest());
    list([own.clone(), format!("elsewhere.invalid/app@{}", old.digest())]);
    site.on_registry("audit --keep running.txt").succeeds();
    list([own, format!("installed {}/mirror/app@{}", site.proxy.host(), old.digest())]);
    site.on_registry("audit --keep running.txt").exits(10).says(&old.digest().to_string());
    site.import("old").arg("--allow-removal").succeeds();
    site.import("backup").succeeds();
    site.on_registry("audit --keep running.txt").succeeds();
}
