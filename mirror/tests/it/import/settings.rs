//! Credentials, CAs, mirrors and proxies, from where podman and docker keep them.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_testkit::{Auth, Image, PASSWORD, Proxy, Registry, RegistryOptions, Request, Response, Tls, USER, tool};
use serde_json::json;

use super::Site;
use crate::bastion::Bastion;

fn write(bastion: &Bastion, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = bastion.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

fn ask_for(bastion: &Bastion, image: &str) {
    let config = json!({
        "kind": "ImageSetConfiguration", "apiVersion": "mirror.openshift.io/v2alpha1",
        "mirror": {"additionalImages": [{"name": image}]},
    });
    write(bastion, "imageset.yaml", config.to_string());
}

#[test]
fn finds_a_login_through_a_helper_and_a_ca_in_certs_d() {
    let options = RegistryOptions { tls: Tls::PrivateCa, auth: Auth::Token };
    let (Some(bastion), Some(registry)) = (Bastion::with(&[]), Registry::with(options)) else { return };
    let host = registry.host();
    let check = bastion.ferry(format!("check docker://{host}/mirror")).env("HOME", bastion.path("home"));
    let check = check.env("PATH", bastion.path("bin"));
    check.clone().arg("--dest-tls-verify").exits(1).stderr_has(&format!("certs.d/{host}/ca.crt"));
    write(&bastion, &format!("home/.config/containers/certs.d/{host}/ca.crt"), fs::read(registry.pki().ca()).unwrap());
    check.exits(1).stderr_has("no login");

    write(&bastion, "home/.docker/config.json", json!({"credHelpers": {host: "vault"}}).to_string());
    check.exits(2).stderr_has("docker-credential-vault");
    let answer = json!({"Username": USER, "Secret": PASSWORD});
    let script = format!("#!/bin/sh\nread -r host\n[ \"$1 $host\" = 'get {host}' ] && echo '{answer}'\n");
    fs::set_permissions(write(&bastion, "bin/docker-credential-vault", script), fs::Permissions::from_mode(0o755))
        .unwrap();
    assert_eq!(check.clone().arg("--json").succeeds().never_says(PASSWORD).json()["insecure"], false);

    write(&bastion, "home/.docker/config.json", r#"{"credsStore": "vault"}"#);
    check.succeeds();
    write(&bastion, "home/.docker/config.json", r#"{"credsStore": "absent"}"#);
    check.exits(1).stderr_has("401");
    write(
        &bastion,
        "home/.config/containers/registries.conf",
        "credential-helpers = ['containers-auth.json', 'vault']",
    );
    check.succeeds();
}

#[test]
fn a_helper_is_asked_again_when_its_password_has_expired() {
    let fault = |request: &Request| match request.headers.get("authorization").map(String::as_str) {
        None => Response::new(401).header("www-authenticate", "Basic realm=\"cloud\""),
        // `user:old`. ferry takes an answer of the last ten seconds for current.
        Some("Basic dXNlcjpvbGQ=") if request.body.len() > 500_000 => {
            std::thread::sleep(Duration::from_secs(10));
            Response::new(403)
        }
        Some(_) => request.forward(),
    };
    let Some(site) = Site::behind(&[("app:1", &Image::sized("large", 600_000))], fault) else { return };
    site.mirror("a").succeeds();
    write(&site, "home/.docker/config.json", json!({"credHelpers": {site.proxy.host(): "cloud"}}).to_string());
    let script = r#"#!/bin/sh
        [ -e "$HOME/asked" ] && secret=new || secret=old
        : > "$HOME/asked"
        echo "{\"Username\": \"user\", \"Secret\": \"$secret\"}""#;
    fs::set_permissions(write(&site, "bin/docker-credential-cloud", script), fs::Permissions::from_mode(0o755))
        .unwrap();
    site.import("a").env("HOME", site.path("home")).env("PATH", site.path("bin")).succeeds();
    assert!(site.inside.pull("mirror/app:1").is_some());
}

#[test]
fn trusts_a_self_signed_certificate_as_openssl_makes_it() {
    let (Some(bastion), Some(openssl), Some(registry)) = (Bastion::with(&[]), tool("openssl"), tool("docker-registry"))
    else {
        return;
    };
    let request =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry -keyout tls.key -out tls.crt";
    openssl.line(request).line("-addext subjectAltName=IP:127.0.0.1").dir(bastion.path("")).succeeds();
    let config = json!({
        "version": "0.1", "storage": {"inmemory": {}},
        "http": {"addr": "127.0.0.1:0", "tls": {"certificate": "tls.crt", "key": "tls.key"}},
    });
    write(&bastion, "registry.yaml", config.to_string());
    let mut server = registry.line("serve registry.yaml").dir(bastion.path("")).spawn();
    let line = server.wait_for("listening on 127.0.0.1:");
    let port: String =
        line.rsplit("listening on 127.0.0.1:").next().unwrap().chars().take_while(char::is_ascii_digit).collect();

    let receipt = |host: &str| bastion.ferry(format!("receipt docker://{host}:{port} --dest-tls-verify"));
    receipt("127.0.0.1").exits(1).stderr_has("not signed by a trusted CA");
    receipt("127.0.0.1").env("SSL_CERT_FILE", "tls.crt").succeeds();
    receipt("localhost").env("SSL_CERT_FILE", "tls.crt").exits(1).stderr_has("subjectAltName");
}

#[test]
fn reads_through_the_mirrors_of_registries_conf() {
    let image = Image::made_up("app");
    let (Some(bastion), Some(cache)) = (Bastion::with(&[]), Registry::start()) else { return };
    let (upstream, signature) = (bastion.upstream.host(), format!("{}.sig", image.digest().as_tag()));
    cache.push("cached/team/app:1", &image);
    cache.push(&format!("cached/team/app:{signature}"), &Image::made_up("signature"));
    ask_for(&bastion, &format!("{upstream}/team/app:1"));
    let mirror = |location: &str| format!("[[registry.mirror]]\nlocation = '{}/{location}'\n", cache.host());
    let conf = format!("[[registry]]\nlocation = '{upstream}'\n{}{}", mirror("empty"), mirror("cached"));
    write(&bastion, "home/.config/containers/registries.conf", conf + "[[registry]]\nprefix = 'a.example/app:V1'\n");

    bastion
        .mirror("a")
        .env("HOME", bastion.path("home"))
        .succeeds()
        .stderr_has("the rule for `a.example/app:V1` in `")
        .stderr_has("/home/.config/containers/registries.conf` is not applied");
    let locked = bastion.archive("a").lock().images[0].clone();
    assert_eq!((locked.reference.host(), locked.attachments[0].tag.clone()), (upstream, Some(signature)));
    assert_eq!(bastion.upstream.requests(), [""; 0]);
}

#[test]
fn a_mirror_for_tags_serves_all_of_an_image_that_is_named_by_tag() {
    let image = Image::multi_arch("app", &["linux/amd64", "linux/arm64"]);
    let (Some(bastion), Some(cache)) = (Bastion::with(&[]), Registry::start()) else { return };
    let upstream = bastion.upstream.host();
    cache.push("team/app:1", &image);
    let mirror = format!("[[registry.mirror]]\nlocation = '{}'\npull-from-mirror = 'tag-only'", cache.host());
    let conf = format!("[[registry]]\nlocation = '{upstream}'\nblocked = true\n{mirror}");
    write(&bastion, "home/.config/containers/registries.conf", conf);
    // podman reads that file wherever the user's other settings are.
    let run = |line| bastion.ferry(line).env("HOME", bastion.path("home")).env("XDG_CONFIG_HOME", bastion.path("xdg"));

    ask_for(&bastion, &format!("{upstream}/team/app:1"));
    run("mirror -c imageset.yaml file://a").succeeds();
    run("mirror --lock a/ferry.lock file://b").succeeds();
    ask_for(&bastion, &format!("{upstream}/team/app@{}", image.digest()));
    run("mirror -c imageset.yaml file://c").exits(2).stderr_has("blocks");
    assert_eq!(bastion.upstream.requests(), [""; 0]);
}

#[test]
fn uses_a_proxy_but_never_for_loopback_and_plain_http_only_when_told() {
    let Some(site) = Site::with(&[("app:1", &Image::made_up("app"))]) else { return };
    let outside = Proxy::start(&site.upstream, Request::forward);
    let url = format!("http://{}", outside.host());
    let proxied = |line| site.ferry(line).env("HTTP_PROXY", &url).env("HTTPS_PROXY", &url).line("--retry-delay 1ms");
    proxied("plan -c imageset.yaml").succeeds();
    assert!(outside.requests("GET", "").is_empty());

    // Only the proxy knows this name.
    ask_for(&site, "registry.test/app:1");
    assert_ne!(proxied("mirror -c imageset.yaml file://a").run().code, Some(0));
    assert!(outside.requests("GET", "").is_empty() && !outside.requests("CONNECT", "registry.test:443").is_empty());
    proxied("mirror -c imageset.yaml file://a --src-tls-verify=false").succeeds();
    assert!(outside.requests("GET", "/blobs/").iter().any(|request| request.headers["host"] == "registry.test"));
}

#[test]
fn no_proxy_takes_a_host_past_the_proxy() {
    let Some(site) = Site::with(&[("app:1", &Image::made_up("app"))]) else { return };
    let outside = Proxy::start(&site.upstream, Request::forward);
    // Linux takes this to loopback, yet it is no loopback address, which would never be proxied.
    let host = site.upstream.host().replace("127.0.0.1", "0.0.0.0");
    ask_for(&site, &format!("{host}/app:1"));
    let plan = site.ferry("plan -c imageset.yaml --src-tls-verify=false --retry-delay 1ms");
    let plan = plan.env("HTTP_PROXY", "").env("all_proxy", format!("user:p@ss@{}", outside.host()));
    for (name, exempt, is_proxied) in [
        ("NO_PROXY", "other.test,10.0.0.0/8,0.0.0.0:1", true),
        ("NO_PROXY", "other.test, 0.0.0.0", false),
        ("no_proxy", "0.0.0.0/8", false),
        ("NO_PROXY", "*", false),
        ("NO_PROXY", &host, false),
    ] {
        outside.reset();
        plan.clone().env(name, exempt).succeeds();
        let requests = outside.requests("GET", "");
        assert_eq!(!requests.is_empty(), is_proxied, "{name}={exempt}");
        assert!(requests.iter().all(|request| request.headers["proxy-authorization"] == "Basic dXNlcjpwQHNz"));
    }
    let malformed = plan.env("HTTPS_PROXY", "http://user:se/cret@proxy:3128").run();
    assert_ne!(malformed.stderr_has("HTTPS_PROXY").never_says("cret").code, Some(0));
}

/// Only the least time is asserted, which no load can shorten.
#[test]
fn max_bandwidth_holds_for_all_layers_together_in_both_directions() {
    let images = ["a:1", "b:1", "c:1"].map(|name| (name, Image::sized(name, 500_000)));
    let Some(site) = Site::with(&images.each_ref().map(|(name, image)| (*name, image))) else { return };
    for command in [site.mirror("a"), site.import("a")] {
        let start = Instant::now();
        command.line("--max-bandwidth 750kB").succeeds();
        assert!(start.elapsed() > Duration::from_millis(1900), "{:?}", start.elapsed());
    }
}

#[test]
fn takes_a_login_from_the_command_line_or_from_helm() {
    let private = |auth| Registry::with(RegistryOptions { tls: Tls::Off, auth });
    let (Some(bastion), Some(source), Some(inside)) = (Bastion::with(&[]), private(Auth::Basic), private(Auth::Token))
    else {
        return;
    };
    source.push("app:1", &Image::made_up("app"));
    ask_for(&bastion, &format!("{}/app:1", source.host()));
    let run = |logins: String| {
        let line = format!("--v2 -c imageset.yaml --workspace file://w docker://{}/m {logins}", inside.host());
        bastion.ferry(line).env("HOME", bastion.path("home"))
    };
    let to_inside = format!("--dest-username {USER} --dest-password {PASSWORD}");
    run(format!("--src-creds {USER}:hunter2 {to_inside}")).exits(1).stderr_has("command line").never_says("hunter2");
    run(format!("--src-creds={USER}:{PASSWORD} {to_inside}")).succeeds().never_says(PASSWORD);
    assert!(inside.pull("m/app:1").is_some());

    write(&bastion, "home/.config/helm/registry/config.json", fs::read(source.auth_file()).unwrap());
    run(to_inside.clone()).succeeds();
    run(format!("--src-no-creds {to_inside}")).exits(1).stderr_has("401");
}

#[test]
fn a_registry_token_goes_to_the_registry_as_it_is() {
    let guard = |request: &Request| match request.headers.get("authorization").map(String::as_str) {
        Some("Bearer t0ken") => request.forward(),
        _ => ferry_testkit::Response::new(401).header("www-authenticate", r#"Bearer realm="http://127.0.0.1:1/""#),
    };
    let Some(site) = Site::behind(&[("app:1", &Image::made_up("app"))], guard) else { return };
    site.mirror_to_mirror().line("--dest-registry-token t0ken").succeeds().never_says("t0ken");
    assert!(site.has("x/app:1"));
}

#[test]
fn a_huge_login_file_is_refused_at_its_limit() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    fs::File::create(bastion.path("auth.json")).unwrap().set_len(1 << 40).unwrap();
    let check = bastion.ferry(format!("check docker://{}/mirror --authfile auth.json", bastion.upstream.host()));
    check.exits(2).stderr_has("auth.json").stderr_has("the limit of 16");
}

#[test]
fn reads_the_registries_conf_that_skopeo_reads() {
    let Some((bastion, skopeo)) = Bastion::with(&[("app:1", &Image::made_up("app"))]).zip(tool("skopeo")) else {
        return;
    };
    let host = bastion.upstream.host();
    ask_for(&bastion, &format!("{host}/app:1"));
    let (own, other) = (format!("[[registry]]\nlocation = '{host}'\n"), "[[registry]]\nlocation = 'b.invalid'\n");
    for (conf, is_read, said) in [
        (format!("{other}[[registry.mirror]]\nlocation = 'c.invalid'\nblocked = true"), true, "`blocked` in a mirror"),
        (format!("{own}blockd = true"), true, "`blockd` in the rule"),
        (format!("{own}Blocked = true"), false, "blocks"),
        (format!("{other}blocked = true\n{other}"), false, "disagree about `blocked`"),
        (format!("{other}{other}prefix = 'c.invalid'\ninsecure = true"), false, "disagree about `insecure`"),
    ] {
        let path = write(&bastion, "registries.conf", &conf);
        let inspect = format!("inspect --raw --tls-verify=false docker://{host}/app:1");
        assert_eq!(skopeo.clone().arg("--registries-conf").arg(&path).line(inspect).run().code == Some(0), is_read);
        let plan = bastion.ferry("plan -c imageset.yaml").env("CONTAINERS_REGISTRIES_CONF", &path);
        plan.exits(if is_read { 0 } else { 2 }).stderr_has(said);
    }
}

#[test]
fn reads_the_credentials_that_skopeo_reads() {
    let options = RegistryOptions { tls: Tls::Off, auth: Auth::Token };
    let (Some(bastion), Some(registry)) = (Bastion::with(&[]), Registry::with(options)) else { return };
    let Some(skopeo) = tool("skopeo") else { return };
    registry.push("app:1", &Image::made_up("app"));
    let (host, auth) = (registry.host(), BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
    ask_for(&bastion, &format!("{host}/app:1"));
    for content in [
        format!(r#"{{"Auths": {{"{host}": {{"Auth": "{auth}"}}}}}}"#),
        format!(r#"{{"auths": {{"b.invalid": null, "{host}": {{"auth": "{auth}"}}}}, "credHelpers": null}}"#),
        format!(r#"{{"auths": {{}}, "auths": {{"{host}": {{"auth": "", "auth": "{auth}"}}}}}}"#),
        format!(r#"{{"auths": {{"{host}": {{"auth": "{auth}"}}}}, "auths": {{"b.invalid": {{}}}}}}"#),
    ] {
        let path = write(&bastion, "auth.json", content);
        let inspect = format!("inspect --raw --tls-verify=false docker://{host}/app:1 --authfile");
        skopeo.clone().line(inspect).arg(&path).succeeds();
        bastion.ferry("plan -c imageset.yaml --authfile auth.json").succeeds();
    }
}
