//! `ferry prune`.

use std::{collections::BTreeSet, fs};

use ferry_oci::Digest;
use ferry_testkit::{Catalog, Image, Program, Request, Response, Upstream, tool};
use serde_json::json;

use super::Site;

/// Makes one stream of configs that have nothing in common.
const STREAM: &str = "--stream apps";

/// A registry whose catalog had alpha and now has only beta.
fn replaced_catalog() -> Option<(Site, Upstream, Upstream)> {
    let site = Site::with(&[])?;
    let old = site.offer(Catalog::new().versions("alpha", &["1.0.0", "1.1.0"]));
    site.cross("a");
    let new = site.offer(Catalog::new().versions("beta", &["1.0.0"]));
    site.mirror("b").succeeds();
    site.import("b").arg("--allow-removal").succeeds();
    Some((site, old, new))
}

fn present(site: &Site, upstream: &Upstream) -> Vec<bool> {
    upstream.bundles.values().chain(upstream.operators.values()).map(|image| site.has(image)).collect()
}

#[test]
fn shows_first_and_keeps_what_clusters_and_locks_need() {
    let Some((site, old, new)) = replaced_catalog() else { return };
    site.proxy.reset();
    assert_eq!(site.on_registry("prune --no-clusters --json").succeeds().json()["images"].as_array().unwrap().len(), 5);
    site.on_registry("prune --yes --keep a/ferry.lock").succeeds().stdout_has("nothing to prune");
    // The volumes have left the bastion, and only the lock has stayed.
    fs::create_dir(site.path("locks")).unwrap();
    fs::copy(site.path("a/ferry.lock"), site.path("locks/ferry.lock")).unwrap();
    site.on_registry("prune --yes --keep locks").succeeds().stdout_has("nothing to prune");
    for (list, images) in
        [(old.bundles.values().next().unwrap().clone(), 3), (json!({"installed": [], "rollback": []}).to_string(), 5)]
    {
        let pipe = Program::new("sh").args(["-c", r#"cat | "$@""#, "sh"]);
        let piped = site.on_registry("prune --json --keep /dev/stdin").through(pipe).stdin(list).succeeds();
        assert_eq!(piped.json()["images"].as_array().unwrap().len(), images);
    }
    for (list, fault) in [("", "lists no image"), ("alpha\n", "keep.txt:1")] {
        fs::write(site.path("keep.txt"), list).unwrap();
        site.on_registry("prune --yes --keep keep.txt").exits(2).stderr_has(fault);
    }
    assert_eq!(site.writes(), 0);

    // A bundle that is kept keeps the images that it runs.
    let bundle = old.bundles.values().next().unwrap();
    for list in [
        format!("\u{feff}# running\r\n{bundle}\r\n"),
        format!("rollback   {bundle}\n"),
        json!({"installed": [], "rollback": [bundle]}).to_string(),
    ] {
        fs::write(site.path("keep.txt"), list).unwrap();
        site.on_registry("prune --yes --keep keep.txt").succeeds();
        assert_eq!(present(&site, &old), [true, false, true, false]);
    }
    site.on_registry("prune --no-clusters --yes").succeeds();
    assert_eq!((present(&site, &old), present(&site, &new)), (vec![false; 4], vec![true; 2]));
    assert_eq!(site.inside.tags("mirror/catalogs/community").len(), 2);
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("nothing to prune");
    site.on_registry("audit").succeeds().stdout_has("pruned");

    site.import("a").arg("--allow-removal").succeeds();
    assert_eq!(present(&site, &old), [true; 4]);
    site.on_registry("audit").succeeds();
}

#[test]
fn a_registry_that_refuses_to_delete_is_left_as_it_was() {
    let fault =
        |request: &Request| if request.is("DELETE", "/manifests/") { Response::new(405) } else { request.forward() };
    let Some(site) = Site::behind(&[("app:old", &Image::made_up("old"))], fault) else { return };
    site.cross_with("a", STREAM);
    site.ask_for(&[("app:new", &Image::made_up("new"))]);
    site.cross_with("b", STREAM);
    site.on_registry("prune --no-clusters --yes").exits(1).stderr_has("storage.delete.enabled");
    site.on_registry("audit").succeeds().never_says("pruned");
}

#[test]
fn a_second_kind_of_registry_is_loaded_audited_and_pruned() {
    let (Some(crane), Some(site)) = (tool("crane"), Site::with(&[])) else { return };
    let mut server = crane.clone().line("registry serve --address 127.0.0.1:0").spawn();
    let line = server.wait_for("serving on port ");
    let mirror = format!("127.0.0.1:{}/mirror", line.rsplit(' ').next().unwrap().trim());
    for tag in ["old", "new"] {
        site.ask_for(&[(&format!("app:{tag}"), &Image::multi_arch(tag, &["linux/amd64", "linux/arm64"]))]);
        site.mirror(tag).line(STREAM).succeeds();
        site.ferry(format!("import {tag} docker://{mirror} --allow-unsigned")).succeeds();
    }
    site.ferry(format!("prune docker://{mirror} --no-clusters --yes")).succeeds().stdout_has("app:old@");
    site.ferry(format!("audit docker://{mirror}")).succeeds();
    assert_eq!(crane.line(format!("ls {mirror}/app")).succeeds().stdout, "new\n");
}

#[test]
fn every_list_of_referrers_that_an_image_has_had_goes_with_it() {
    let image = Image::made_up("old");
    let Some(site) = Site::with(&[("app:old", &image)]) else { return };
    let referrers = ["a", "b", "c", "d"].map(|text| ("linux/amd64", Image::referrer_of(&image, "text/plain", text)));
    for (transfer, attached) in [("a", 2), ("b", 4)] {
        site.upstream.push(&format!("app:{}", image.digest().as_tag()), &Image::index(referrers[..attached].to_vec()));
        site.cross_with(transfer, STREAM);
    }
    let puts = site.proxy.requests("PUT", "/app/manifests/");
    let pushed = BTreeSet::from_iter(puts.iter().map(|put| Digest::of(&put.body)));
    let left = || pushed.iter().filter_map(|digest| site.inside.digest(&format!("mirror/app@{digest}"))).count();
    site.ask_for(&[("app:new", &Image::made_up("new"))]);
    site.cross_with("c", STREAM);
    site.on_registry("prune --yes --keep b").succeeds().stdout_has("nothing to prune");
    // The image, four referrers, and a list for each that was entered.
    assert_eq!(left(), 9);

    let pruned = site.on_registry("prune --no-clusters --yes --json").succeeds().json();
    assert_eq!((left(), &pruned["manifests"]), (0, &json!(9)));
    assert_eq!(site.inside.tags("mirror/app"), ["new"]);
}

#[test]
fn takes_signatures_along_and_nothing_of_anyone_else() {
    let platforms = ["linux/amd64", "linux/arm64"];
    let [signed, retagged, borrowed] =
        ["signed", "retagged", "borrowed"].map(|seed| Image::multi_arch(seed, &platforms));
    let Some(site) = Site::with(&[("app:signed", &signed), ("app:retagged", &retagged), ("app:borrowed", &borrowed)])
    else {
        return;
    };
    let referrer = Image::referrer_of(&signed, "text/plain", "sbom");
    site.upstream.push(&format!("app:{}.sig", signed.digest().as_tag()), &Image::made_up("signature"));
    site.upstream
        .push(&format!("app:{}", signed.digest().as_tag()), &Image::index([("linux/amd64", referrer.clone())]));
    site.cross_with("a", STREAM);
    assert!(site.inside.pull(&format!("mirror/app@{}", referrer.digest())).is_some());
    site.ask_for(&[("app:new", &Image::made_up("new"))]);
    site.cross_with("b", STREAM);

    site.inside.push("mirror/app:theirs", &retagged);
    site.inside.push("mirror/app:their-index", &Image::index([("linux/amd64", borrowed.children[0].clone())]));
    site.inside.push("mirror/app:their-own", &Image::made_up("their own"));
    site.on_registry("prune --no-clusters --yes").succeeds().stdout_has("leaving");

    let tags = site.inside.tags("mirror/app");
    assert_eq!(tags, ["new", "retagged", "their-index", "their-own", "theirs"]);
    assert!(tags.iter().all(|tag| site.inside.pull(&format!("mirror/app:{tag}")).is_some()));
    for gone in [&referrer, &signed.children[0], &borrowed.children[1]] {
        assert_eq!(site.inside.digest(&format!("mirror/app@{}", gone.digest())), None);
    }
}
