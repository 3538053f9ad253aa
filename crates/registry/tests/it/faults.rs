//! Registries and links that misbehave.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use ferry_oci::Store;
use ferry_registry::{Client, ErrorKind, Options, copy};
use ferry_testkit::{Image, Proxy, Registry, Request, Response};
use futures::future::{join_all, try_join_all};

use crate::{client, layer, name, options, push};

type Fault = fn(&Request) -> Response;

/// Applies `fault` to the first two tries.
fn twice(request: &Request, fault: impl FnOnce() -> Response) -> Response {
    if request.repeat < 2 { fault() } else { request.forward() }
}

#[tokio::test]
async fn a_download_survives_each_fault() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::sized("large", 1_000_000);
    registry.push("up/app:1", &image);
    let faults: [(&str, Fault); 10] = [
        ("502", |request| twice(request, || Response::new(502).body("<html>"))),
        ("429", |request| twice(request, || Response::new(429).header("retry-after", "0"))),
        ("date", |request| {
            twice(request, || Response::new(503).header("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"))
        }),
        ("resets", |request| request.forward().cut_after(100_000)),
        ("stall", |request| twice(request, || request.forward().stall_after(100_000))),
        ("range-ignored", |request| {
            request.without_header("range").forward().cut_after(400_000 * (request.repeat + 1))
        }),
        ("range-refused", |request| match request.repeat {
            0 => request.forward().cut_after(100_000),
            _ if request.headers.contains_key("range") => Response::new(416),
            _ => request.forward(),
        }),
        ("range-needs-an-end", |request| match request.headers.get("range") {
            Some(range) if range.ends_with('-') => Response::new(416),
            _ => request.forward().cut_after(400_000),
        }),
        ("wrong-bytes", |request| twice(request, || request.forward().corrupted())),
        ("short", |request| twice(request, || Response::new(200).body("oops"))),
    ];
    let client = Client::new(Options { idle_timeout: Duration::from_secs(2), ..options() }).unwrap();
    let run = async |(label, fault): (&str, Fault)| {
        let proxy =
            Proxy::start(
                &registry,
                move |request| if request.is("GET", "/blobs/") { fault(request) } else { request.forward() },
            );
        // A registry of its own, or the blob would be found there and not downloaded.
        let inside = Registry::start().unwrap();
        let blob = layer(&image, &[name(proxy.host(), "up/app")], &[name(inside.host(), "in/app")]);
        let both = Arc::new(client.clone());
        let copied = copy(vec![blob.clone()], both.clone(), both, client.options(), None).await;
        assert!(copied.failures.is_empty(), "{label}: {:?}", copied.failures);
        assert!(blob.digest.matches(&inside.blob("in/app", &blob.digest).unwrap()), "{label}");
        assert!(proxy.requests("GET", "/blobs/").len() >= 3, "{label}");
    };
    join_all(faults.map(run)).await;
}

#[tokio::test]
async fn an_upload_survives_each_fault() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::sized("large", 1_500_000);
    static FAILED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
    fn first_uploads(request: &Request, counter: usize) -> bool {
        request.is("PUT", "/uploads/") && FAILED[counter].fetch_add(1, SeqCst) < 3
    }
    let faults: [(&str, Fault); 5] = [
        ("failing", |request| if first_uploads(request, 0) { Response::new(503) } else { request.forward() }),
        ("session-lost", |request| if first_uploads(request, 1) { Response::new(404) } else { request.forward() }),
        ("changed", |request| {
            let mut request = request.clone();
            if first_uploads(&request, 2) {
                request.body = vec![0; request.body.len()].into();
            }
            request.forward()
        }),
        ("capped", |request| if request.body.len() > 300_000 { Response::new(413) } else { request.forward() }),
        ("relative", |request| {
            let response = request.forward();
            let location = response.headers.get("location").and_then(|url| Some(url[url.find("/v2/")?..].to_owned()));
            location.into_iter().fold(response, |response, path| response.header("location", &path))
        }),
    ];
    for (label, fault) in faults {
        let proxy = Proxy::start(&registry, fault);
        push(&client(), &image, &name(proxy.host(), &format!("{label}:1"))).await.expect(label);
        assert!(registry.pull(&format!("{label}:1")).is_some(), "{label}");
        assert_eq!(proxy.requests("PATCH", "").len(), if label == "capped" { 8 } else { 0 }, "{label}");
    }
}

#[tokio::test]
async fn finds_the_limit_of_a_proxy_that_hangs_up_on_large_bodies() {
    let Some(registry) = Registry::start() else { return };
    let proxy = Proxy::start(&registry, Request::forward);
    proxy.limit_bodies(1 << 20);
    push(&client(), &Image::sized("large", 6_000_000), &name(proxy.host(), "team/app:1")).await.unwrap();
    assert!(registry.pull("team/app:1").is_some());
    assert_eq!(proxy.requests("PATCH", "").len(), 7);
}

#[tokio::test]
async fn backs_off_to_what_a_registry_allows() {
    let Some(registry) = Registry::start() else { return };
    registry.push("team/app:1", &Image::made_up("app"));
    // Nothing pauses the host after a 503, so the first wait must outlast an answer.
    for (status, retry_delay, most) in [(429, 2, 250), (502, 250, 1000), (503, 250, 1000)] {
        let (running, refused) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
        let refusals = refused.clone();
        let proxy = Proxy::start(&registry, move |request| {
            let response = if running.fetch_add(1, SeqCst) < 3 { request.forward() } else { Response::new(status) };
            refusals.fetch_add(usize::from(response.status == status), SeqCst);
            running.fetch_sub(1, SeqCst);
            response
        });
        let client = Client::new(Options { retry_delay: Duration::from_millis(retry_delay), ..options() }).unwrap();
        let app = name(proxy.host(), "team/app:1");
        try_join_all((0..400).map(|_| client.resolve(&app))).await.unwrap();
        assert!(refused.load(SeqCst) < most, "{refused:?} requests got {status}");
    }
}

#[tokio::test]
async fn a_host_that_refuses_every_first_try_is_not_given_up() {
    let Some(registry) = Registry::start() else { return };
    let proxy =
        Proxy::start(&registry, |request| if request.repeat == 0 { Response::new(429) } else { request.forward() });
    let client = Client::new(Options { parallel_requests: 8, ..options() }).unwrap();
    let names: Vec<_> = (0..100).map(|tag| name(proxy.host(), &format!("team/app:{tag}"))).collect();
    for error in join_all(names.iter().map(|name| client.resolve(name))).await.into_iter().map(Result::unwrap_err) {
        assert!(error.is_not_found(), "{error:?}");
    }
}

#[tokio::test]
async fn a_spent_quota_stops_all_requests() {
    let Some(registry) = Registry::start() else { return };
    let proxy = Proxy::start(&registry, |request| match request.path.as_str() {
        "/v2/" => request.forward(),
        _ => Response::new(429).header("retry-after", "7200"),
    });
    let (client, app) =
        (Client::new(Options { parallel_requests: 4, ..options() }).unwrap(), name(proxy.host(), "team/app"));
    for error in join_all((0..100).map(|_| client.manifest(&app))).await.into_iter().map(Result::unwrap_err) {
        assert!(error.kind() == ErrorKind::Unavailable && error.hint().unwrap().contains("120 minutes"), "{error:?}");
    }
    assert!(proxy.requests("GET", "/manifests/").len() <= 8);
}

#[tokio::test]
async fn a_failing_host_is_tried_once_for_all_who_wait() {
    let Some(registry) = Registry::start() else { return };
    let proxy = Proxy::start(&registry, |_| Response::new(503));
    let (client, app) = (client(), name(proxy.host(), "team/app"));
    for error in join_all((0..100).map(|_| client.manifest(&app))).await.into_iter().map(Result::unwrap_err) {
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("503"), "{error:?}");
    }
    assert_eq!(proxy.requests("GET", "").len(), 6);
}

#[tokio::test]
async fn a_first_connection_that_hangs_does_not_decide_about_the_host() {
    let Some(registry) = Registry::start() else { return };
    let proxy = Proxy::start(&registry, |request| match (request.path.as_str(), request.repeat) {
        ("/v2/", 0) => Response::silence(),
        _ => request.forward(),
    });
    assert!(client().manifest(&name(proxy.host(), "team/app")).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_registry_that_has_stopped_is_unavailable() {
    let Some(registry) = Registry::start() else { return };
    let (earlier, app) = (client(), name(registry.host(), "team/app"));
    assert!(earlier.manifest(&app).await.unwrap_err().is_not_found());
    drop(registry);
    for client in [earlier, client()] {
        let error = client.manifest(&app).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.cause().starts_with("cannot connect"), "{error:?}");
    }
}

#[tokio::test]
async fn a_manifest_with_other_bytes_is_refused() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::made_up("app");
    registry.push("team/app:1", &image);
    let proxy = Proxy::start(&registry, |request| request.forward().corrupted());
    let app = name(proxy.host(), "team/app:1");
    for reference in [app.with_digest(image.digest()), app] {
        assert_eq!(client().manifest(&reference).await.unwrap_err().kind(), ErrorKind::Corrupt);
    }
}

#[tokio::test]
async fn follows_pages_of_tags_and_notices_a_loop() {
    let Some(registry) = Registry::start() else { return };
    let proxy = Proxy::start(&registry, |request| {
        let page = |tags: &str| Response::new(200).body(format!(r#"{{"tags": {tags}}}"#));
        match request.path.as_str() {
            "/v2/app/tags/list" => page(r#"["a", null, "sha256:1"]"#).header("link", r#"<?last=a>; rel="next""#),
            "/v2/app/tags/list?last=a" => {
                page("null").header("link", "<x>; rel=prev, </v2/app/tags/list?last=b>; rel=next")
            }
            "/v2/app/tags/list?last=b" => page(r#"["c"]"#),
            "/v2/loop/tags/list" => page("[]").header("link", r#"<list>; rel="next""#),
            _ => request.forward(),
        }
    });
    assert_eq!(client().tags(&name(proxy.host(), "app")).await.unwrap(), ["a", "c"]);
    assert_eq!(client().tags(&name(proxy.host(), "loop")).await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_streams_across_broken_connections() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::sized("large", 700_000);
    registry.push("team/app:1", &image);
    let proxy = Proxy::start(&registry, |request| request.forward().cut_after(200_000));
    let store = client().store(&name(proxy.host(), "team/app"));
    let read = tokio::task::spawn_blocking(move || {
        let layer = store.manifest(&image.digest()).unwrap().layers()[0].digest;
        assert_eq!(store.bytes(&layer, 1 << 20).unwrap(), image.blobs[&layer]);
        assert!(matches!(store.open(&ferry_oci::Digest::of(b"other")), Err(ferry_oci::StoreError::Missing(_))));
    });
    read.await.unwrap();
}

#[tokio::test]
async fn an_endless_tag_list_is_refused_at_its_limit() {
    let Some(registry) = Registry::start() else { return };
    let page = format!(r#"{{"tags": ["a"]{}}}"#, " ".repeat(4 << 20));
    let proxy = Proxy::start(&registry, move |request| match request.is("GET", "/tags/list") {
        true => Response::new(200).body(&*page).header("link", &format!(r#"<?last={}>; rel="next""#, request.repeat)),
        false => request.forward(),
    });
    let error = client().tags(&name(proxy.host(), "app")).await.unwrap_err();
    assert!(error.to_string().contains("the limit of 32"), "{error}");
    assert_eq!(proxy.requests("GET", "/tags/list").len(), 8);
}
