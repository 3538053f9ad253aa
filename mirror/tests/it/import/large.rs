//! Uploads that break inside a layer.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use ferry_testkit::{Image, Request, Response, eventually};

use super::Site;
use crate::bastion::top_layer;

const CHUNKS: &str = "--chunk-size 300kB";

/// Where a chunk starts.
fn start(request: &Request) -> Option<u64> {
    request.headers.get("content-range")?.split_once('-')?.0.parse().ok()
}

fn starts(site: &Site) -> Vec<u64> {
    site.proxy.requests("PATCH", "").iter().filter_map(start).collect()
}

#[test]
fn a_killed_import_goes_on_inside_a_layer_if_the_registry_has_kept_it() {
    let image = Image::sized("large", 1_000_000);
    // distribution 2 drops an upload that has more than its client was told, and then only starting again is left.
    for (arrives, sent_later) in [(false, &[600_000, 900_000][..]), (true, &[0, 300_000, 600_000, 900_000])] {
        let hung = Arc::new(AtomicBool::new(false));
        let hangs = hung.clone();
        let fault = move |request: &Request| {
            if start(request) != Some(600_000) || hangs.load(SeqCst) {
                return request.forward();
            }
            arrives.then(|| request.forward());
            hangs.store(true, SeqCst);
            Response::silence()
        };
        let Some(site) = Site::behind(&[("app:1", &image)], fault) else { return };
        site.mirror("a").succeeds();
        let running = site.import("a").line(CHUNKS).spawn();
        eventually("the third chunk", || hung.load(SeqCst).then_some(()).ok_or("not yet"));
        drop(running);
        let left = || Vec::from_iter(fs::read_dir(site.path("ferry-out")).unwrap().map(Result::unwrap));
        assert_eq!(Vec::from_iter(left().iter().map(|file| file.metadata().unwrap().mode() & 0o777)), [0o600]);

        site.proxy.reset();
        site.import("a").line(CHUNKS).succeeds();
        assert_eq!(starts(&site), sent_later);
        assert_eq!(site.inside.pull("mirror/app:1").unwrap().digest(), image.digest());
        assert_eq!(Vec::from_iter(left().iter().map(fs::DirEntry::file_name)), ["cluster-resources"]);
    }
}

#[test]
fn a_layer_crosses_a_link_that_breaks_more_often_than_a_request_is_repeated() {
    let chunks = AtomicUsize::new(0);
    let fault = move |request: &Request| match start(request) {
        Some(_) if chunks.fetch_add(1, SeqCst) % 2 == 1 => Response::new(502),
        _ => request.forward(),
    };
    let Some(site) = Site::behind(&[("app:1", &Image::sized("large", 2_000_000))], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").line(CHUNKS).line("--retry-times 3").succeeds();
    let each_twice = (1..7).flat_map(|chunk| [chunk * 300_000; 2]);
    assert_eq!(starts(&site), Vec::from_iter([0].into_iter().chain(each_twice)));
    assert!(site.inside.pull("mirror/app:1").is_some());
}

#[test]
fn wrong_bytes_in_a_kept_upload_are_sent_again() {
    let (image, chunks) = (Image::sized("large", 700_000), AtomicUsize::new(0));
    let fault = move |request: &Request| match start(request).map(|_| chunks.fetch_add(1, SeqCst)) {
        Some(0) => {
            let mut changed = request.clone();
            changed.body = vec![0; changed.body.len()].into();
            changed.forward()
        }
        Some(1) => Response::new(502),
        _ => request.forward(),
    };
    let Some(site) = Site::behind(&[("app:1", &image)], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").line(CHUNKS).succeeds();
    assert_eq!(starts(&site), [0, 300_000, 300_000, 600_000, 0, 300_000, 600_000]);
    let (layer, bytes) = top_layer(&image);
    assert!(site.inside.blob("mirror/app", &layer).unwrap() == bytes);
}

#[test]
fn a_layer_over_64_mib_goes_in_chunks_unasked_and_whole_where_those_are_refused() {
    let fault = |request: &Request| match start(request) {
        Some(1..) if request.path.starts_with("/v2/refused/") => Response::new(416),
        Some(1..) if request.path.starts_with("/v2/failing/") => Response::new(500),
        _ => request.forward(),
    };
    let Some(site) = Site::behind(&[("app:1", &Image::sized("large", 64 << 20))], fault) else { return };
    site.mirror("a").succeeds();
    for (prefix, second_chunks, is_whole) in [("taken", 1, false), ("refused", 1, true), ("failing", 4, true)] {
        site.proxy.reset();
        let import = format!("import a docker://{}/{prefix} --allow-unsigned --retry-delay 2ms", site.proxy.host());
        site.ferry(import).succeeds();
        let first_chunk = site.proxy.requests("PATCH", "")[0].body.len() as u64;
        assert!((33 << 20..=64 << 20).contains(&first_chunk), "{first_chunk}");
        assert_eq!(starts(&site), [vec![0], vec![first_chunk; second_chunks]].concat());
        assert_eq!(site.proxy.requests("PUT", "").iter().any(|put| put.body.len() > 64 << 20), is_whole);
    }
}

#[test]
fn an_upload_goes_on_where_quay_says_that_it_stopped() {
    let has_failed = AtomicBool::new(false);
    let fault = move |request: &Request| {
        if start(request) == Some(600_000) && !has_failed.swap(true, SeqCst) {
            return Response::new(502);
        }
        let response = request.forward();
        if !request.is("GET", "/uploads/") {
            return response;
        }
        let last: u64 = response.headers["range"].strip_prefix("0-").unwrap().parse().unwrap();
        response.header("range", &format!("bytes=0-{}", last + 1))
    };
    let Some(site) = Site::behind(&[("app:1", &Image::sized("large", 1_000_000))], fault) else { return };
    site.mirror("a").succeeds();
    site.import("a").line(CHUNKS).succeeds();
    assert_eq!(starts(&site), [0, 300_000, 600_000, 600_000, 900_000]);
}
