//! Finding and keeping signatures.

use ferry_oci::{Descriptor, Digest};
use ferry_registry::{ErrorKind, keep_alive_tag};
use ferry_testkit::{Image, Proxy, Registry, Request, Response};
use futures::future::try_join_all;
use serde_json::json;

use crate::{client, name, push};

fn referrer(subject: &Image, content: &str) -> Image {
    Image::referrer_of(subject, "application/example", content)
}

async fn found(host: &str, image: &Image) -> Vec<(Digest, Digest)> {
    let found = client().attachments(&name(host, "team/app"), &image.digest()).await.unwrap();
    found.into_iter().map(|attachment| (attachment.subject, attachment.manifest.digest())).collect()
}

#[tokio::test]
async fn finds_cosign_tags_and_referrers_of_referrers() {
    let Some(registry) = Registry::start() else { return };
    let (image, signature) = (Image::made_up("app"), Image::made_up("signature"));
    registry.push("team/app", &image);
    assert_eq!(found(registry.host(), &image).await, []);

    let sbom = referrer(&image, "sbom");
    let nested = referrer(&sbom, "signature of the sbom");
    registry.push(&format!("team/app:{}.sig", image.digest().as_tag()), &signature);
    for attachment in [&sbom, &nested, &sbom] {
        push(&client(), attachment, &name(registry.host(), "team/app")).await.unwrap();
    }
    let [image_at, signature, sbom, nested] = [&image, &signature, &sbom, &nested].map(Image::digest);
    assert_eq!(found(registry.host(), &image).await, [(image_at, signature), (image_at, sbom), (sbom, nested)]);
    let index = registry.manifest(&format!("team/app:{}", image_at.as_tag())).unwrap();
    assert_eq!(
        Vec::from_iter(index.children().iter().map(|entry| entry.artifact_type.as_deref())),
        [Some("application/example")]
    );
}

#[tokio::test]
async fn referrers_pushed_together_are_all_listed_even_after_one_is_deleted() {
    let Some(registry) = Registry::start() else { return };
    let (image, client, app) = (Image::made_up("app"), client(), name(registry.host(), "team/app"));
    let referrers: Vec<_> = (0..6).map(|number| referrer(&image, &number.to_string())).collect();
    push(&client, &referrers[0], &app).await.unwrap();
    registry.delete(&format!("team/app@{}", referrers[0].digest()));
    assert_eq!(found(registry.host(), &image).await, []);
    try_join_all(referrers[1..].iter().map(|referrer| push(&client, referrer, &app))).await.unwrap();
    assert_eq!(found(registry.host(), &image).await.len(), 5);
}

#[tokio::test]
async fn uses_the_referrers_api_with_its_pages() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::made_up("app");
    let referrers = ["one", "two"].map(|content| referrer(&image, content));
    let (path, pages) =
        (format!("/referrers/{}", image.digest()), referrers.each_ref().map(|r| r.manifest.descriptor()));
    let proxy = Proxy::start(&registry, move |request| {
        let page = |entries: &[Descriptor]| Response::new(200).body(json!({"manifests": entries}).to_string());
        match request.path.split_once(&path) {
            Some((_, "")) => page(&pages[..1]).header("link", r#"<?page=2>; rel="next""#),
            Some(_) => page(&pages[1..]),
            None if request.is("GET", "/referrers/") => page(&[]),
            None => request.forward(),
        }
    });
    for referrer in &referrers {
        push(&client(), referrer, &name(proxy.host(), "team/app")).await.unwrap();
    }
    assert_eq!(found(proxy.host(), &image).await.len(), 2);
    assert_eq!(registry.tags("team/app"), [""; 0]);
}

#[tokio::test]
async fn only_not_found_means_unsigned() {
    let Some(registry) = Registry::start() else { return };
    let image = Image::made_up("app");
    let fallback = format!("/manifests/{}", image.digest().as_tag());
    for ending in [".sig".to_owned(), fallback, format!("/referrers/{}", image.digest())] {
        for (status, kind) in [
            (404, None),
            (401, Some(ErrorKind::Denied)),
            (403, Some(ErrorKind::Denied)),
            (429, Some(ErrorKind::Unavailable)),
            (500, Some(ErrorKind::Unavailable)),
        ] {
            let ending = ending.clone();
            let proxy = Proxy::start(&registry, move |request| {
                match request.path.ends_with(&ending) || request.path.contains("/tags/list") {
                    true => Response::new(status).body(r#"{"errors": [{"code": "NAME_UNKNOWN"}]}"#),
                    false => request.forward(),
                }
            });
            let answer = client().attachments(&name(proxy.host(), "team/app"), &image.digest()).await;
            assert_eq!(
                answer.map(|found| found.len()).map_err(|error| error.kind()),
                kind.map_or(Ok(0), Err),
                "{status}"
            );
        }
    }
}

#[tokio::test]
async fn a_destination_that_denies_the_api_gets_the_fallback_tag() {
    let Some(registry) = Registry::start() else { return };
    let deny =
        |request: &Request| if request.is("GET", "/referrers/") { Response::new(401) } else { request.forward() };
    let (proxy, image) = (Proxy::start(&registry, deny), Image::made_up("app"));
    let signature = referrer(&image, "signature");
    registry.push("team/app", &image);
    push(&client(), &signature, &name(proxy.host(), "team/app")).await.unwrap();
    assert_eq!(found(registry.host(), &image).await, [(image.digest(), signature.digest())]);
}

#[tokio::test]
async fn a_registry_without_the_api_is_asked_for_it_once() {
    let Some(registry) = Registry::start() else { return };
    let (proxy, client) = (Proxy::start(&registry, Request::forward), client());
    let (app, digests) = (name(proxy.host(), "team/app"), [b"a", b"b", b"c"].map(|content| Digest::of(content)));
    try_join_all(digests.iter().map(|digest| client.attachments(&app, digest))).await.unwrap();
    assert_eq!(proxy.requests("GET", "/referrers/").len(), 1);
}

#[tokio::test]
async fn a_list_of_tags_saves_requests_but_is_not_believed_from_a_cache() {
    let Some(registry) = Registry::start() else { return };
    let digests: Vec<_> = (0..40_u8).map(|number| Digest::of(&[number])).collect();
    registry.push(&format!("team/app:{}.sig", digests[39].as_tag()), &Image::made_up("signature"));
    for (is_cache, lookups) in [(false, 16 * 4 + 1), (true, 40 * 4)] {
        let proxy = Proxy::start(&registry, move |request| match is_cache {
            true if request.is("GET", "/referrers/") => Response::new(404).body(r#"{"errors": []}"#),
            true if request.is("GET", "/tags/list") => Response::new(200).body(r#"{"tags": []}"#),
            _ => request.forward(),
        });
        let (client, app) = (client(), name(proxy.host(), "team/app"));
        for digest in &digests {
            assert_eq!(client.attachments(&app, digest).await.unwrap().len(), usize::from(*digest == digests[39]));
        }
        let asked = proxy.requests("GET", "/manifests/");
        let signature_itself =
            asked.iter().filter(|get| !digests.iter().any(|digest| get.path.contains(&digest.hex())));
        assert_eq!(asked.len() - signature_itself.count(), lookups);
    }
}

#[tokio::test]
async fn an_image_under_the_bare_digest_tag_is_no_list_of_referrers_and_is_not_lost() {
    let Some(registry) = Registry::start() else { return };
    let (image, app) = (Image::multi_arch("app", &["linux/amd64", "linux/arm64"]), name(registry.host(), "team/app"));
    registry.push(&format!("team/app:{}", image.digest().as_tag()), &image);
    assert_eq!(found(registry.host(), &image).await, []);

    let signature = referrer(&image, "signature");
    push(&client(), &signature, &app).await.unwrap();
    assert_eq!(found(registry.host(), &image).await, [(image.digest(), signature.digest())]);
    assert_eq!(registry.digest(&format!("team/app:{}", keep_alive_tag(&image.digest()))), Some(image.digest()));

    let (other, stranger) = (Image::made_up("other"), Image::made_up("stranger"));
    let taken = format!("team/app:{}", other.digest().as_tag());
    registry.push(&taken, &stranger);
    assert_eq!(push(&client(), &referrer(&other, "signature"), &app).await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(registry.digest(&taken), Some(stranger.digest()));
}
