//! Writers exclude each other, and exit 0 means whole.

use std::fs;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use ferry_oci::{Platform, build::ImageBuilder};
use ferry_testkit::{Catalog, Image, Request, Response, eventually};
use serde_json::json;

use super::{Site, kill_after_writes};
use crate::bastion::top_layer;

#[test]
fn an_import_and_a_prune_wait_for_an_import_that_is_committing() {
    let (held, reached) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
    let (holds, reaches) = (held.clone(), reached.clone());
    let fault = move |request: &Request| {
        if request.is("PUT", "/slow/manifests/") {
            reaches.store(true, SeqCst);
            eventually("the test", || if holds.load(SeqCst) { Err("it holds") } else { Ok(()) });
        }
        request.forward()
    };
    let shared = Image::made_up("shared");
    let Some(site) = Site::behind(&[("shared:1", &shared)], fault) else { return };
    site.cross_with("old", "--stream old");
    site.ask_for(&[("shared:1", &shared), ("slow:1", &Image::made_up("slow"))]);
    site.mirror("a").succeeds();
    site.ask_for(&[("quick:1", &Image::made_up("quick"))]);
    site.mirror("b").succeeds();

    let first = site.import("a").arg("--json").spawn();
    eventually("the commit", || reached.load(SeqCst).then_some(()).ok_or("not yet"));
    let mut others =
        [site.import("b").arg("--json").spawn(), site.on_registry("prune --no-clusters --retire old --yes").spawn()];
    others.iter_mut().for_each(|other| _ = other.wait_for("waiting for another"));
    assert!(!site.has("x/quick:1"));
    held.store(false, SeqCst);
    let [second, _] = others.map(|other| other.wait().exited(0));
    assert_eq!([first.wait().exited(0), second].map(|run| run.json()["import"].clone()), [2, 3]);
    assert!(site.has("x/shared:1"));
    site.on_registry("audit").succeeds();
}

#[test]
fn a_silent_writer_on_another_machine_is_waited_for_once_whatever_the_registry_refuses() {
    for is_strict in [false, true] {
        let fault = move |request: &Request| {
            let mut exists = request.clone();
            "HEAD".clone_into(&mut exists.method);
            exists.body = Arc::default();
            exists.headers.insert("accept".to_owned(), ferry_oci::media_type::MANIFESTS.join(", "));
            match request.method.as_str() {
                "DELETE" if is_strict => Response::new(405),
                "PUT"
                    if is_strict
                        && request.path.contains("/ferry-imports/manifests/")
                        && exists.forward().status == 200 =>
                {
                    Response::new(412)
                }
                _ => request.forward(),
            }
        };
        let Some(site) = Site::behind(&[("app:1", &Image::made_up("app"))], fault) else { return };
        let note = json!({"command": "prune", "deadAfterSeconds": 3}).to_string();
        let mark = ImageBuilder::new(Platform::new("linux", "amd64")).annotation("airgap.ferry.note", &note);
        site.inside.push("mirror/ferry-imports:writer.0123", &Image::build(mark, [[("empty", "")]]));
        site.mirror("a").succeeds();
        site.import("a").succeeds();
        let tags = site.inside.tags("mirror/ferry-imports");
        assert_eq!(
            (tags.contains(&"writer.0123.ended".to_owned()), tags.len() == 1),
            (is_strict, !is_strict),
            "{tags:?}"
        );
        site.import("a").succeeds().never_says("waiting");
        site.on_registry("history").succeeds().stdout_has("import 2").never_says("unfinished");
    }
}

#[test]
fn a_writer_whose_mark_was_ended_does_not_exit_0() {
    let fault = |request: &Request| {
        let response = request.forward();
        if request.is("PUT", "/manifests/writer.") {
            request.with_path(&format!("{}.ended", request.path)).forward();
        }
        response
    };
    let Some(site) = Site::behind(&[("app:1", &Image::made_up("app"))], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").exits(1).stderr_has("another took over");
}

#[test]
fn what_the_collector_takes_after_the_commit_is_sent_again_or_reported() {
    for is_relentless in [false, true] {
        let image = Image::made_up("app");
        let (layer, has_struck) = (top_layer(&image).0, AtomicBool::new(false));
        let fault = move |request: &Request| {
            if request.is("HEAD", "/app/manifests/1") && request.repeat > 0 || request.is("PUT", "/app/manifests/1") {
                let response = request.forward();
                if is_relentless || !has_struck.swap(true, SeqCst) {
                    let mut collect = request.with_path(&format!("/v2/mirror/app/blobs/{layer}"));
                    "DELETE".clone_into(&mut collect.method);
                    collect.forward();
                }
                return response;
            }
            request.forward()
        };
        let Some(site) = Site::behind(&[("app:1", &image)], fault) else { return };
        site.mirror("a").succeeds();
        site.import("a").exits(is_relentless.into());
        assert_eq!(site.has("x/app:1"), !is_relentless);
    }
}

#[test]
fn a_killed_import_breaks_no_rule_and_goes_on_under_its_number() {
    let Some(site) = Site::with(&[]) else { return };
    let old = site.offer(Catalog::new().versions("alpha", &["1.0.0"]).versions("beta", &["1.0.0"]));
    fs::write(site.path("imageset.yaml"), old.imageset(&["alpha"])).unwrap();
    site.cross("a");
    fs::write(site.path("imageset.yaml"), old.imageset(&["beta"])).unwrap();
    site.mirror("b").line("--since a --allow-removal").succeeds();
    // The writer's mark, the mark of the record, the record, and one image.
    let import = |host: &str| site.ferry(format!("import b docker://{host}/mirror --allow-unsigned"));
    assert!(kill_after_writes(site.inside.host(), 3, import).is_none());

    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("import 2 is unfinished");
    site.on_registry("audit").succeeds().stderr_has("import 2 is at work");
    assert!(site.has(&old.operators["alpha.v1.0.0"]));
    site.import("b").succeeds().stdout_has("(import 2)").stderr_has("`alpha` leaves the catalog").never_says("waiting");
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("deleted 3 images");
}

#[test]
fn a_long_commit_renews_its_mark_and_leaves_none_behind() {
    let renewed = Arc::new(AtomicBool::new(false));
    let fault = move |request: &Request| {
        let is_renewal = request.is("PUT", "/manifests/writer.") && request.path.ends_with(".1");
        renewed.fetch_or(is_renewal, SeqCst);
        if request.is("PUT", "/slow/manifests/") {
            eventually("a renewal", || renewed.load(SeqCst).then_some(()).ok_or("none yet"));
        }
        request.forward()
    };
    let Some(site) = Site::behind(&[("slow:1", &Image::made_up("slow"))], fault) else { return };
    site.cross("a");
    let tags = site.inside.tags("mirror/ferry-imports");
    assert!(!tags.iter().any(|tag| tag.starts_with("writer.")), "{tags:?}");
}

#[test]
fn prune_takes_in_an_import_that_ends_while_it_plans() {
    let Some(site) = Site::with(&[]) else { return };
    site.offer(Catalog::new().versions("alpha", &["1.0.0"]));
    site.cross("a");
    site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0"]));
    site.mirror("b").line("--since a").succeeds();

    let (gate, once) = (std::sync::Arc::new(std::sync::Barrier::new(2)), std::sync::Once::new());
    let held = gate.clone();
    let proxy = ferry_testkit::Proxy::start(&site.inside, move |request| {
        if request.is("HEAD", "/community/manifests/v1") {
            once.call_once(|| _ = (held.wait(), held.wait()));
        }
        request.forward()
    });
    let prune = site.ferry(format!("prune --no-clusters --yes docker://{}/mirror", proxy.host())).spawn();
    gate.wait();
    site.import("b").succeeds();
    gate.wait();
    assert_eq!(prune.wait().code, Some(0));
    site.on_registry("audit").succeeds();
}
