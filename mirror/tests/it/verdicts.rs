//! `plan` and `verify` pass only what installs, and say what they have not proved.

use std::fs;

use ferry_testkit::{Bundle, Catalog, Image, Output, Registry};
use serde_json::{Value, json};

use crate::bastion::Bastion;
use crate::publisher::{bundle_names, images};

fn app(version: &str) -> Bundle {
    Bundle::new("app", version)
}

fn catalog(bundles: impl IntoIterator<Item = Bundle>) -> Catalog {
    bundles.into_iter().fold(Catalog::new(), Catalog::bundle)
}

fn role(verb: &str) -> Value {
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": [verb]}]);
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "metrics-reader"}, "rules": rules})
}

fn plan(bastion: &Bastion, flags: &str) -> ferry_testkit::Program {
    bastion.ferry(format!("plan -c imageset.yaml {flags}"))
}

/// Mirrors into `folder`, and verifies that.
pub fn cross(bastion: &Bastion, folder: &str, flags: &str) -> Output {
    let mirrored = bastion.mirror(folder).line(flags).run();
    assert!(matches!(mirrored.code, Some(0 | 3)), "{mirrored}");
    bastion.ferry(format!("verify {folder} --allow-unsigned")).succeeds()
}

pub fn last_line(output: &Output) -> &str {
    output.stdout.lines().last().unwrap()
}

#[test]
fn what_an_admin_would_get_and_fails_is_an_error_and_the_same_in_history_is_a_warning() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let db = || Bundle::new("db", "1.0.0").provides_api("Jar").object(role("get"));
    let ancient = json!({"apiVersion": "extensions/v1beta1", "kind": "Ingress", "metadata": {"name": "old"}});
    let faults = [
        (app("1.0.0").property("olm.deprecated", json!({})), "olm.deprecated"),
        (app("1.0.0").object(ancient), "extensions/v1beta1"),
        (app("1.0.0").requires_package("db", ">=1.0.0").object(role("post")), "ClusterRole/metrics-reader"),
        (app("1.0.0").requires_package("db", ">=1.0.0").crd(jars_without_api()), "jars.example.com"),
    ];
    for (number, (faulty, cause)) in faults.into_iter().enumerate() {
        bastion.select(&catalog([faulty.clone(), db()]), "{name: app}, {name: db}");
        plan(&bastion, "").exits(12).stderr_has(cause).stderr_has("--skip-missing");
        let partly = cross(&bastion, &format!("partly-{number}"), "--skip-missing");
        assert!(partly.stdout.contains("Installs  partly") && last_line(&partly).contains("app.v1.0.0"), "{partly}");

        bastion.select(&catalog([faulty, app("2.0.0"), db()]), "{name: app, minVersion: 1.0.0}");
        let whole = cross(&bastion, &format!("history-{number}"), "");
        assert!(
            whole.stderr.contains(cause) && last_line(&whole).contains("would not install or update: app 1.0.0"),
            "{whole}"
        );
    }
}

/// The CRD of `provides_api("Jar")` in another version, so that the resolver sees no API twice.
fn jars_without_api() -> Value {
    let versions =
        json!([{"name": "v2", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]);
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Jar", "plural": "jars"}, "versions": versions});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "jars.example.com"}, "spec": spec})
}

#[test]
fn the_same_object_is_shared_and_a_different_one_makes_packages_alternatives() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let needy = app("1.0.0").requires_package("db", ">=1.0.0").object(role("get"));
    let all =
        [needy, Bundle::new("db", "1.0.0").object(role("get")), Bundle::new("fork", "1.0.0").object(role("post"))];
    bastion.select(&catalog(all.clone()), "{name: app}");
    cross(&bastion, "alike", "").never_says("warning");
    bastion.select(&catalog(all), "{name: app}, {name: fork}");
    cross(&bastion, "unlike", "").stderr_has("app, db, fork ship ClusterRole/metrics-reader");
    let report = bastion.ferry("verify unlike --allow-unsigned --json").succeeds().json();
    assert_eq!(report["bundles"][0]["alternatives"], json!(["fork.v1.0.0"]));
}

#[test]
fn a_blocked_container_fails_and_any_other_blocked_image_is_a_named_gap() {
    let Some(bastion) = Bastion::with(&[("team/extra:1", &Image::made_up("extra"))]) else { return };
    let upstream = catalog([app("1.0.0").related_image(&format!("{}/team/extra:1", bastion.host()))]);
    let name = upstream.publish(&bastion.upstream, "catalogs/main:v1").catalog;
    let block = |pattern: &str| {
        bastion.configure(&format!("operators: [{{catalog: '{name}'}}]\n  blockedImages: [{{name: {pattern}}}]"))
    };
    block("operators/app");
    plan(&bastion, "").exits(12).stderr_has("a container was left out");
    block("extra");
    let verified = cross(&bastion, "out", "");
    assert!(verified.stdout.contains("Installs  partly") && last_line(&verified).contains("team/extra"), "{verified}");
}

#[test]
fn each_step_from_what_has_crossed_is_judged_with_what_runs_before_it() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let first = || app("1.0.0").requires_package("db", ">=1.0.0");
    let db = || Bundle::new("db", "1.0.0").provides_api("Jar");
    bastion.select(&catalog([first(), db()]), "{name: app}");
    cross(&bastion, "one", "");

    let demanding = app("2.0.0").edit_csv(|csv| csv["spec"]["minKubeVersion"] = json!("1.40.0"));
    bastion.select(&catalog([first(), demanding, app("3.0.0"), db()]), "{name: app}, {name: db}");
    plan(&bastion, "--since one").succeeds();
    plan(&bastion, "--since one --kube-version 1.34").exits(12).stderr_has("`app.v2.0.0` will not install");

    // Its dependency goes only after the update, and until then has the CRD.
    bastion.select(&catalog([first(), app("2.0.0").provides_api("Jar"), db()]), "{name: app}, {name: db}");
    plan(&bastion, "--since one").exits(12).stderr_has("from `app 1.0.0` to `app 2.0.0` would be held for good");

    bastion.select(&catalog([first(), app("2.0.0").install_modes(&["OwnNamespace"]), db()]), "{name: app}, {name: db}");
    let delta = cross(&bastion, "two", "--since one");
    assert!(last_line(&delta).starts_with("Passed only if the registry already has"), "{delta}");
    assert!(last_line(&delta).contains("loses an install mode: app 2.0.0"), "{delta}");
    let based = bastion.ferry("verify two --base one --allow-unsigned").succeeds();
    assert!(last_line(&based).starts_with("Passed, with"), "{based}");
}

#[test]
fn an_api_that_nothing_brings_is_named() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "web"}});
    bastion.select(&catalog([app("1.0.0").object(route)]), "{name: app}");
    assert!(last_line(&cross(&bastion, "out", "")).contains("needs APIs from elsewhere: app 1.0.0"));
    bastion.ferry("verify out --allow-unsigned --openshift-version 4.18").succeeds().never_says("APIs");
}

#[test]
fn a_listed_bundle_gets_its_dependencies_from_the_configs_catalog() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let required = json!([{"name": "jars.example.com", "version": "v1", "kind": "Jar"}]);
    let needy = app("1.0.0").edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["required"] = required);
    let own = &catalog([needy]).publish(&bastion.upstream, "catalogs/own:v1").bundles["app.v1.0.0"];
    let main = catalog([Bundle::new("db", "1.0.0").provides_api("Jar"), Bundle::new("other", "1.0.0")]);
    let main = main.publish(&bastion.upstream, "catalogs/main:v1").catalog;
    bastion.configure(&format!(
        "operators: [{{catalog: '{main}', packages: [{{name: other}}]}}]\n  additionalImages: [{{name: '{own}'}}]"
    ));
    assert_eq!(bundle_names(&bastion.planned("")), ["db.v1.0.0", "other.v1.0.0"]);
    fs::remove_dir_all(bastion.path("ferry.lock.d")).unwrap();
    bastion.ferry("mirror --lock ferry.lock file://first").succeeds();
    assert_eq!(bundle_names(&bastion.planned("--since first --only other")), ["db.v1.0.0", "other.v1.0.0"]);

    bastion.configure(&format!("additionalImages: [{{name: '{own}'}}]"));
    plan(&bastion, "").exits(12).stderr_has("skipDependencies");
    bastion.configure(&format!("additionalImages: [{{name: '{own}', skipDependencies: true}}]"));
    assert!(last_line(&cross(&bastion, "alone", "")).contains("dependencies skipped: app 1.0.0"));
}

#[test]
fn the_images_of_plain_manifests_cross() {
    let Some(bastion) = Bastion::with(&[("team/web:1", &Image::made_up("web"))]) else { return };
    let (labels, image) = (json!({"app": "web"}), format!("{}/team/web:1", bastion.host()));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    fs::create_dir_all(bastion.path("plain/manifests")).unwrap();
    fs::write(bastion.path("plain/manifests/web.yaml"), deployment.to_string()).unwrap();
    bastion.ferry(format!("bundle build plain docker://{}/team/plain:1", bastion.host())).succeeds();
    bastion.configure("additionalImages: [{name: HOST/team/plain:1}]");
    assert_eq!(images(&bastion.planned(""), "team/web:1").len(), 1);
}

#[test]
fn what_an_operator_reads_is_looked_up_on_any_host_and_an_example_is_not() {
    let (Some(bastion), Some(other)) = (Bastion::with(&[]), Registry::start()) else { return };
    let [read, shown] = ["read", "shown"].map(|name| other.push(&format!("team/{name}:1"), &Image::made_up(name)));
    let gone = format!("{}/team/gone:1", other.host());
    let bundle = app("1.0.0").edit_csv(|csv| {
        csv["metadata"]["annotations"] = json!({"alm-examples": json!([{"spec": {"image": shown}}]).to_string()});
        let template = &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"];
        template["metadata"]["annotations"] = json!({"images.v1.proxy": read, "images.v0.proxy": gone});
    });
    bastion.select(&catalog([bundle]), "{name: app}");
    let lock = bastion.planned("");
    assert_eq!([read, shown].map(|name| images(&lock, &name).len()), [1, 0]);
    let verified = cross(&bastion, "out", "");
    assert!(verified.stderr.contains(&gone) && last_line(&verified).contains("not mirrored: app 1.0.0"), "{verified}");
}

#[test]
fn a_later_transfer_shows_what_is_new_in_full_and_the_rest_in_one_line_a_kind() {
    let (Some(bastion), Some(inside)) = (Bastion::with(&[]), Registry::start()) else { return };
    let rule = json!({"apiGroups": ["operators.coreos.com"], "resources": ["subscriptions"], "verbs": ["get"]});
    let select = |names: &[&str]| {
        let reader = |name: &&str| {
            Bundle::new(name, "1.0.0")
                .edit_csv(|csv| csv["spec"]["install"]["spec"]["permissions"][0]["rules"] = json!([rule]))
        };
        bastion.select(
            &catalog(names.iter().map(reader)),
            &Vec::from_iter(names.iter().map(|it| format!("{{name: {it}}}"))).join(", "),
        );
    };
    let import = |folder: &str| bastion.ferry(format!("import {folder} docker://{}/m --allow-unsigned", inside.host()));
    select(&["a", "b", "c"]);
    assert_eq!(cross(&bastion, "one", "").stderr.matches("may need OLM itself\n").count(), 3);
    import("one").succeeds();
    select(&["a", "b", "c", "d"]);
    let verify = |flags: &str| bastion.ferry(format!("verify two --allow-unsigned {flags}"));
    for command in [
        plan(&bastion, "--since one"),
        bastion.mirror("two").line("--since one"),
        verify("--base one"),
        verify(""),
        import("two"),
    ] {
        let said = command.succeeds();
        said.stderr_has("as before (may-need-olm): `a.v1.0.0` may need OLM itself, and 2 more");
        said.stderr_has("`d.v1.0.0` may need OLM itself\n  it asks").never_says("`b.v1.0.0`");
    }
    verify("--json --report two.html").succeeds().stdout_has("`b.v1.0.0` may need");
    assert!(fs::read_to_string(bastion.path("two.html")).unwrap().contains("b.v1.0.0"));
    plan(&bastion, "--since one --json").succeeds().stdout_has("`b.v1.0.0` may need");
}

#[test]
fn skip_missing_keeps_what_has_crossed() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let apps = || [app("1.0.0"), app("2.0.0").requires_package("db", ">=1.0.0").object(role("get"))];
    let db = |version, verb| Bundle::new("db", version).object(role(verb));
    bastion
        .select(&catalog(apps().into_iter().chain([db("1.0.0", "get")])), "{name: app, minVersion: 1.0.0}, {name: db}");
    cross(&bastion, "one", "");
    let all = apps().into_iter().chain([db("1.0.0", "get"), db("2.0.0", "post")]);
    bastion.select(&catalog(all), "{name: app, minVersion: 1.0.0}, {name: db}");
    plan(&bastion, "--since one").exits(12).stderr_has("only for the clusters that have it");
    let partly = cross(&bastion, "two", "--since one --skip-missing");
    assert!(last_line(&partly).contains("left out: new installs of app.v2.0.0"), "{partly}");
    assert!(bundle_names(&bastion.lock("two/ferry.lock")).contains(&"app.v2.0.0"));
}

#[test]
fn a_bundle_that_the_config_names_is_chosen_in_any_spelling() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    for name in ["app.v1.0.0", "1.0.0", "v1.0.0"] {
        let upstream = catalog([app("1.0.0").property("olm.deprecated", json!({})), app("2.0.0")]);
        bastion.select(&upstream, &format!("{{name: app, bundles: [{{name: {name}}}, {{name: 2.0.0}}]}}"));
        plan(&bastion, "").exits(12).stderr_has("olm.deprecated");
    }
}

#[test]
fn optional_objects_clash_where_their_api_is_known_to_be() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let monitor = |path| json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "metrics"}, "spec": {"endpoints": [{"path": path}]}});
    let needy = app("1.0.0").requires_package("db", ">=1.0.0").object(monitor("/a"));
    bastion.select(&catalog([needy, Bundle::new("db", "1.0.0").object(monitor("/b"))]), "{name: app}");
    plan(&bastion, "").succeeds().stderr_has("ServiceMonitor/metrics");
    plan(&bastion, "--openshift-version 4.18").exits(12).stderr_has("ServiceMonitor/metrics");
}

#[test]
fn a_jump_from_an_older_version_is_judged_too() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let old = || {
        [app("1.0.0").requires_package("db", ">=1.0.0"), app("2.0.0"), Bundle::new("db", "1.0.0").provides_api("Jar")]
    };
    bastion.select(&catalog(old()), "{name: app, minVersion: 1.0.0}");
    cross(&bastion, "one", "");
    let new = app("3.0.0").skips(&["1.0.0"]).provides_api("Jar");
    bastion.select(&catalog(old().into_iter().chain([new])), "{name: app, minVersion: 1.0.0}");
    plan(&bastion, "--since one").exits(12).stderr_has("from `app 1.0.0` to `app 3.0.0` would be held for good");
}

#[test]
fn a_plan_with_warnings_and_no_news_keeps_its_content_id() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "web"}});
    bastion.select(&catalog([app("1.0.0").object(route)]), "{name: app}");
    cross(&bastion, "one", "");
    bastion.mirror("two").line("--since one --full").succeeds();
    assert_eq!(bastion.planned("--since two").content_id(), bastion.lock("two/ferry.lock").content_id());
}

#[test]
fn a_guessed_name_on_a_blocked_host_is_a_gap() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    bastion.select(&catalog([app("1.0.0").env("REDIS_IMAGE", "redis:7")]), "{name: app}");
    fs::write(bastion.path("registries.conf"), "[[registry]]\nlocation = 'docker.io'\nblocked = true\n").unwrap();
    let planned = plan(&bastion, "").env("CONTAINERS_REGISTRIES_CONF", "registries.conf").succeeds();
    planned.stdout_has("some named images not mirrored: app 1.0.0");
}
