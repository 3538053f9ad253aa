//! The copy routine.

use std::sync::{Arc, Mutex};

use ferry_oci::Hasher;
use ferry_registry::{Blob, ByteStream, Error, ErrorKind, Need, Options, Result, Sink, StoreSource, copy};
use ferry_report::Step;
use ferry_testkit::{Image, Proxy, Registry, Request, Response};
use futures::{FutureExt, TryStreamExt, future::BoxFuture};

use crate::{client, layer, name, options, store};

/// Keeps one blob, and offers to resume after what it holds.
#[derive(Default)]
struct Partial(Mutex<Vec<u8>>);

impl Sink for Partial {
    fn need<'a>(&'a self, _: &'a Blob) -> BoxFuture<'a, Result<Need>> {
        let mut hasher = Hasher::default();
        hasher.update(&self.0.lock().unwrap());
        async move { Ok(Need::Rest { offset: hasher.size(), hasher: Box::new(hasher) }) }.boxed()
    }

    fn write<'a>(&'a self, _: &'a Blob, offset: u64, body: ByteStream) -> BoxFuture<'a, Result<()>> {
        self.0.lock().unwrap().truncate(offset as usize);
        body.map_ok(|chunk| self.0.lock().unwrap().extend(chunk)).try_collect().boxed()
    }
}

#[derive(Default)]
struct Counter(Mutex<u64>);

impl Step for Counter {
    fn advance(&self, amount: u64) {
        *self.0.lock().unwrap() += amount;
    }

    fn go_back(&self, amount: u64) {
        *self.0.lock().unwrap() -= amount;
    }
}

#[tokio::test]
async fn resumes_after_what_the_sink_holds_unless_that_is_damaged() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::sized("large", 900_000);
    registry.push("up/app", &image);
    let proxy = Proxy::start(&registry, Request::forward);
    let blob = layer(&image, &[name(proxy.host(), "up/gone"), name(proxy.host(), "up/app")], &[]);
    let content = &image.blobs[&blob.digest];

    for (held, ranges) in [
        (content[..300_000].to_vec(), &[Some("bytes=300000-")][..]),
        (vec![0; 300_000], &[Some("bytes=300000-"), None]),
        (content.clone(), &[]),
    ] {
        proxy.reset();
        let (sink, counter) = (Arc::new(Partial(Mutex::new(held))), Arc::new(Counter::default()));
        let step: Arc<dyn Step> = counter.clone();
        assert!(
            copy(vec![blob.clone()], Arc::new(client()), sink.clone(), &options(), Some(&step))
                .await
                .failures
                .is_empty()
        );
        assert!(*sink.0.lock().unwrap() == *content);
        let requests = proxy.requests("GET", "up/app/blobs/");
        assert_eq!(
            Vec::from_iter(requests.iter().map(|request| request.headers.get("range").map(String::as_str))),
            ranges
        );
        assert_eq!(*counter.0.lock().unwrap(), blob.size);
    }
}

#[tokio::test]
async fn a_sink_never_gets_the_end_of_wrong_content() {
    let image = Image::sized("large", 900_000);
    let blob = layer(&image, &[], &[]);
    let right = &image.blobs[&blob.digest];
    for wrong in [vec![0; right.len()], right[1..].to_vec(), [right, &b"x"[..]].concat()] {
        let (store, sink) = (store(&image), Arc::new(Partial::default()));
        store.insert(blob.digest, wrong.into());
        let copied = copy(vec![blob.clone()], Arc::new(StoreSource(store)), sink.clone(), &options(), None).await;
        assert_eq!(copied.failures[0].1.kind(), ErrorKind::Corrupt);
        assert!(sink.0.lock().unwrap().len() < right.len());
    }
}

#[tokio::test]
async fn a_blob_is_fetched_once_and_uploaded_once() {
    let (Some(upstream), Some(inside)) = (Registry::start(), Registry::start()) else { return };
    let image = Image::sized("large", 400_000);
    upstream.push("up/app", &image);
    let outside = Proxy::start(&upstream, Request::forward);
    for (prefix, mounts, uploads) in [("mounting", true, 1), ("declining", false, 3)] {
        let proxy = Proxy::start(&inside, move |request| match request.path.split_once("?mount") {
            Some((plain, _)) if !mounts => request.with_path(plain).forward(),
            _ => request.forward(),
        });
        outside.reset();
        let repositories = ["a", "b", "c"].map(|last| format!("{prefix}/{last}"));
        let destinations = repositories.each_ref().map(|repository| name(proxy.host(), repository));
        let blob = layer(&image, &[name(outside.host(), "up/app")], &destinations);
        for written in [1, 0] {
            let copied = copy(vec![blob.clone()], Arc::new(client()), Arc::new(client()), &options(), None).await;
            assert_eq!((copied.blobs, copied.present), (written, 1 - written), "{:?}", copied.failures);
        }
        assert!(repositories.iter().all(|repository| inside.blob(repository, &blob.digest).is_some()));
        assert_eq!((outside.requests("GET", "/blobs/").len(), proxy.requests("PUT", "").len()), (1, uploads));
    }
}

#[tokio::test]
async fn dead_blobs_are_all_listed_and_waste_no_other() {
    let (Some(upstream), Some(inside)) = (Registry::start(), Registry::start()) else { return };
    let proxy =
        Proxy::start(
            &upstream,
            |request| if request.is("GET", "/dead/") { Response::new(502) } else { request.forward() },
        );
    let blobs = ["dead", "one", "gone", "two"].map(|repository| {
        let image = Image::made_up(repository);
        if repository != "gone" {
            upstream.push(repository, &image);
        }
        layer(&image, &[name(proxy.host(), repository)], &[name(inside.host(), "in/app")])
    });
    let copied =
        copy(blobs.to_vec(), Arc::new(client()), Arc::new(client()), &Options { parallel_blobs: 1, ..options() }, None)
            .await;
    let mut kinds: Vec<_> = copied.failures.iter().map(|(_, error)| error.kind()).collect();
    kinds.sort();
    assert_eq!((copied.blobs, &kinds[..]), (2, &[ErrorKind::NotFound, ErrorKind::Unavailable][..]));
    assert_eq!(proxy.requests("GET", "/dead/").len(), 6);
}

#[tokio::test]
async fn a_full_disk_ends_the_copy() {
    struct Full;
    impl Sink for Full {
        fn need<'a>(&'a self, _: &'a Blob) -> BoxFuture<'a, Result<Need>> {
            async { Ok(Need::All) }.boxed()
        }
        fn write<'a>(&'a self, _: &'a Blob, _: u64, _: ByteStream) -> BoxFuture<'a, Result<()>> {
            async { Err(Error::from(std::io::Error::from(std::io::ErrorKind::StorageFull))) }.boxed()
        }
    }
    let image = Image::made_up("app");
    let copied =
        copy(vec![layer(&image, &[], &[]); 50], Arc::new(StoreSource(store(&image))), Arc::new(Full), &options(), None)
            .await;
    assert_eq!(Vec::from_iter(copied.failures.iter().map(|(_, error)| error.kind())), [ErrorKind::Storage]);
}
