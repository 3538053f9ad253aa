//! A login that can push is not put where tenants can read it.

use std::fs;

use ferry_testkit::{Auth, PASSWORD, Program, Proxy, Registry, RegistryOptions, Response, Tls, USER};
use serde_json::{Value, json};

use crate::site::installer;

fn login_in(file: &std::path::Path, registry: &Registry) -> Value {
    serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["auths"][registry.host()].take()
}

fn bootstrap(host: &str, auths: Value) -> Program {
    let line =
        format!("bootstrap docker://{host}/mirror --print --image {host}/own/installer:1 --pull-secret /dev/stdin");
    installer().line(line).stdin(json!({"auths": auths}).to_string())
}

#[test]
fn bootstrap_tries_each_login_for_the_registry() {
    let Some(registry) = Registry::with(RegistryOptions { tls: Tls::Off, auth: Auth::Token }) else { return };
    let (host, pulls) = (registry.host(), login_in(&registry.pull_auth_file(), &registry));
    let pushes = login_in(&registry.auth_file(), &registry);
    bootstrap(host, json!({host: pulls})).succeeds().stdout_has("ferry-pull-secret");

    let beside = |mut entry: Value| {
        entry["auth"] = pulls["auth"].clone();
        json!({host: entry})
    };
    for auths in [
        json!({host: pushes}),
        json!({host: pulls, format!("https://{host}/v2/"): pushes}),
        json!({host: pulls, format!("{host}/elsewhere"): pushes}),
        beside(json!({"Username": USER, "Password": PASSWORD})),
        beside(json!({"identitytoken": ferry_testkit::IDENTITY_TOKEN})),
    ] {
        let refused = bootstrap(host, auths.clone()).exits(2);
        refused.stderr_has("can push to").stderr_has("--allow-push-login").never_says(PASSWORD);
        assert_eq!(refused.stdout, "");
        bootstrap(host, auths).arg("--allow-push-login").succeeds().stdout_has("ferry.airgap/allow-push-login");
    }
    assert!(registry.repositories().is_empty());
}

#[test]
fn bootstrap_needs_a_clear_answer_and_cancels_its_uploads() {
    let Some(registry) = Registry::start() else { return };
    let auths = |host: &str| json!({host: {"username": USER, "password": PASSWORD}});
    let open = Proxy::start(&registry, |request| request.forward());
    bootstrap(open.host(), auths(open.host())).succeeds();
    let [opened, cancelled] = ["POST", "DELETE"].map(|method| open.requests(method, "/blobs/uploads/").len());
    assert!(opened > 0 && opened == cancelled, "{opened} opened, {cancelled} cancelled");

    let refusing = |status| {
        Proxy::start(&registry, move |it| if it.method == "POST" { Response::new(status) } else { it.forward() })
    };
    let read_only = refusing(405);
    bootstrap(read_only.host(), auths(read_only.host())).succeeds();
    for status in [404, 407, 500] {
        let unclear = refusing(status);
        bootstrap(unclear.host(), auths(unclear.host())).exits(1).stderr_has("cannot tell whether");
    }
}
