//! Logins and TLS.

use std::fs;

use ferry_registry::{Client, ErrorKind, Options, Settings};
use ferry_testkit::{Auth, IDENTITY_TOKEN, Image, PASSWORD, Proxy, Registry, RegistryOptions, Response, Tls, USER};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{client, name, options, push};

fn logged_in(host: &str, entry: Value) -> Client {
    let docker_config = Some(json!({"auths": {host: entry}}).to_string().into());
    Client::new(Options { settings: Settings::Explicit { docker_config, ca_pem: None }, ..options() }).unwrap()
}

fn account() -> Value {
    json!({"username": USER, "password": PASSWORD})
}

#[tokio::test]
async fn pushes_and_reads_with_each_kind_of_login() {
    let image = Image::multi_arch("app", &["linux/amd64", "linux/arm64"]);
    let identity = json!({"identitytoken": IDENTITY_TOKEN});
    for (auth, entry) in [(Auth::Basic, account()), (Auth::Token, account()), (Auth::Token, identity)] {
        let Some(registry) = Registry::with(RegistryOptions { auth, tls: Tls::Off }) else { return };
        let (host, app) = (registry.host(), name(registry.host(), "team/app:1"));
        let user = logged_in(host, entry);
        push(&user, &image, &app).await.unwrap();
        assert_eq!(registry.pull("team/app:1").unwrap().digest(), image.digest());
        assert_eq!(user.manifest(&app).await.unwrap().bytes(), image.manifest.bytes());
        assert!(user.manifest(&name(host, "team/app:2")).await.unwrap_err().is_not_found());

        let anonymous = client().manifest(&app).await.unwrap_err();
        assert_eq!(anonymous.kind(), ErrorKind::Denied);
        assert!(anonymous.hint().unwrap().contains("no login"), "{anonymous:?}");
        let wrong = logged_in(host, json!({"username": USER, "password": "hunter2"})).manifest(&app).await.unwrap_err();
        assert_eq!(wrong.kind(), ErrorKind::Denied);
        assert!(wrong.hint().unwrap().contains("the pull secret") && !format!("{wrong:?}").contains("hunter2"));

        user.repository(&app).unwrap().delete_manifest(&image.digest()).await.unwrap();
        assert_eq!(registry.digest("team/app:1"), None);
    }
}

#[tokio::test]
async fn many_requests_share_one_token() {
    let Some(registry) = Registry::with(RegistryOptions { auth: Auth::TokenPublicPull, tls: Tls::Off }) else { return };
    registry.push("team/app:1", &Image::made_up("app"));
    let (client, app) = (client(), name(registry.host(), "team/app:1"));
    try_join_all((0..50).map(|_| client.resolve(&app))).await.unwrap();
    let scopes: Vec<_> = registry.token_requests().into_iter().map(|request| request.scopes).collect();
    assert_eq!(scopes, [["repository:team/app:pull"]]);
}

#[tokio::test]
async fn a_token_that_expires_in_an_upload_is_renewed() {
    let Some(registry) = Registry::with(RegistryOptions { auth: Auth::Token, tls: Tls::Off }) else { return };
    let expired = std::sync::Once::new();
    let proxy = Proxy::start(&registry, move |request| {
        let mut request = request.clone();
        if request.body.len() > 500_000 {
            expired.call_once(|| request = request.without_header("authorization"));
        }
        request.forward()
    });
    let image = Image::sized("large", 600_000);
    push(&logged_in(proxy.host(), account()), &image, &name(proxy.host(), "team/app:1")).await.unwrap();
    assert!(registry.pull("team/app:1").is_some());
    assert_eq!(registry.token_requests().len(), 2);
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_and_its_query_is_not_shown() {
    let Some(registry) = Registry::with(RegistryOptions { auth: Auth::Basic, tls: Tls::Off }) else { return };
    let storage = Proxy::start(&registry, |request| match request.repeat {
        0 => Response::new(200).body("content"),
        _ => Response::new(401).header("www-authenticate", "Basic realm=\"storage\""),
    });
    let target = format!("http://{}/object?signature=classified", storage.host());
    let front = Proxy::start(&registry, move |request| match request.is("GET", "/blobs/") {
        true => Response::new(307).header("location", &target),
        false => request.forward(),
    });
    let (user, app) = (logged_in(front.host(), account()), name(front.host(), "team/app"));
    let digest = ferry_oci::Digest::of(b"content");
    assert_eq!(user.read_blob(&app, &digest, 100).await.unwrap(), "content");
    let denied = user.read_blob(&app, &digest, 100).await.unwrap_err();

    assert!(!format!("{denied:?}").contains("classified"), "{denied:?}");
    assert!(front.requests("GET", "/blobs/").iter().all(|request| request.headers.contains_key("authorization")));
    let reached = storage.requests("GET", "/object");
    assert!(reached.len() == 2 && reached.iter().all(|request| !request.headers.contains_key("authorization")));
}

#[tokio::test]
async fn a_private_ca_must_be_given_where_tls_is_verified() {
    let Some(registry) = Registry::with(RegistryOptions { auth: Auth::Open, tls: Tls::PrivateCa }) else { return };
    registry.push("team/app:1", &Image::made_up("app"));
    let app = name(registry.host(), "team/app:1");
    let with = |tls_verify, ca_pem| {
        Client::new(Options { tls_verify, settings: Settings::Explicit { docker_config: None, ca_pem }, ..options() })
    };
    let ca = fs::read(registry.pki().ca()).unwrap();

    let refused = with(Some(true), None).unwrap().manifest(&app).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Tls);
    assert!(refused.hint().unwrap().contains("certs.d"), "{refused:?}");
    let leaf = fs::read(registry.pki().server().0).unwrap();
    for (tls_verify, ca, insecure) in [
        (Some(true), Some(ca.clone()), false),
        (Some(true), Some(leaf), false),
        (None, Some(ca), false),
        (None, None, true),
    ] {
        let client = with(tls_verify, ca).unwrap();
        client.manifest(&app).await.unwrap();
        assert_eq!(client.repository(&app).unwrap().is_insecure().await.unwrap(), insecure);
    }
    assert_eq!(with(None, Some(b"no PEM".to_vec())).err().unwrap().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn presents_a_client_certificate() {
    let Some(registry) = Registry::with(RegistryOptions { auth: Auth::Open, tls: Tls::Mutual }) else { return };
    registry.push("team/app:1", &Image::made_up("app"));
    let (app, dir) = (name(registry.host(), "team/app:1"), tempfile::tempdir().unwrap());
    let settings = Settings::Machine { authfile: Some(registry.auth_file()), cert_dir: Some(dir.path().to_owned()) };
    let client = || Client::new(Options { tls_verify: Some(true), settings: settings.clone(), ..options() }).unwrap();

    fs::copy(registry.pki().ca(), dir.path().join("ca.crt")).unwrap();
    client().manifest(&app).await.unwrap_err();
    let (certificate, key) = registry.pki().client();
    fs::copy(certificate, dir.path().join("client.cert")).unwrap();
    fs::copy(key, dir.path().join("client.key")).unwrap();
    client().manifest(&app).await.unwrap();
}

#[tokio::test]
async fn plain_http_is_refused_where_tls_is_verified() {
    let Some(registry) = Registry::start() else { return };
    let strict = Client::new(Options { tls_verify: Some(true), ..options() }).unwrap();
    let refused = strict.manifest(&name(registry.host(), "team/app")).await.unwrap_err();
    assert!(refused.hint().unwrap().contains("tls-verify=false"), "{refused:?}");
}

#[tokio::test]
async fn a_host_that_only_redirects_is_read_with_an_anonymous_token_and_keeps_its_login() {
    for auth in [Auth::TokenPublicPull, Auth::Token] {
        let Some(registry) = Registry::with(RegistryOptions { auth, tls: Tls::Off }) else { return };
        let (image, target) = (Image::made_up("app"), registry.host().to_owned());
        registry.push("real/app:1", &image);
        let front = Proxy::start(&registry, move |request| {
            Response::new(307).header("location", &format!("http://{target}{}", request.path.replace("brand", "real")))
        });
        let (user, app) = (logged_in(front.host(), account()), name(front.host(), "brand/app:1"));
        if auth == Auth::Token {
            let denied = user.manifest(&app).await.unwrap_err();
            assert!(denied.hint().unwrap().contains(&format!("on to {}", registry.host())), "{denied:?}");
        } else {
            assert_eq!(user.manifest(&app).await.unwrap().digest(), image.digest());
            user.read_blob(&app, &image.manifest.layers()[0].digest, 1 << 20).await.unwrap();
        }
        let asked = registry.token_requests().into_iter().map(|request| (request.scopes, request.logged_in));
        assert_eq!(Vec::from_iter(asked), [(vec!["repository:real/app:pull".to_owned()], false)]);
    }
}
