//! What `ferry plan` puts in a lock, and what it says when it cannot.

use ferry_archive::lock::GapKind;
use ferry_testkit::{Bundle, Catalog, Image, Proxy, Registry, Response};
use serde_json::json;

use crate::bastion::{Bastion, top_layer};
use crate::publisher::{bundle_names, images};

#[test]
fn pins_every_image_that_a_bundle_names_and_fetches_no_layer() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let host = bastion.host();
    let [related, variable, argument] = ["related", "variable", "argument"].map(|name| {
        let image = Image::made_up(name);
        bastion.upstream.push(&format!("team/{name}:1"), &image);
        image
    });
    let bundle = Bundle::new("app", "1.0.0")
        .related_image(&format!("{host}/team/related:1"))
        .env("RELATED_IMAGE_DB", &format!("{host}/team/variable:1"))
        .env("RELATED_IMAGE_UNSET", "")
        .env("FLAGS", &format!("--helper={host}/team/argument:1 --gone={host}/team/gone:1 --far=far.invalid/a/b:1"));
    bastion.select(&Catalog::new().bundle(bundle), "{name: app}");

    let output = bastion.ferry("plan -c imageset.yaml --json").succeeds();
    output.stderr_has("an image name is empty").stderr_has("name images that are not mirrored");
    let lock = bastion.lock("ferry.lock");
    for (name, image) in [("related:1", &related), ("variable:1", &variable), ("argument:1", &argument)] {
        assert_eq!(images(&lock, name)[0].digest, image.digest(), "{name}");
        let layer = top_layer(image).0.to_string();
        assert!(!bastion.upstream.requests().iter().any(|request| request.contains(&layer)), "{name}");
    }
    let gaps: Vec<_> = lock.gaps.iter().map(|gap| (gap.kind, gap.reason.as_str())).collect();
    assert_eq!(
        gaps,
        [(GapKind::Candidate, "the registry does not give it"), (GapKind::Candidate, "far.invalid cannot be reached")]
    );

    // The package's bytes are exactly those of its five images, with their shared layer counted once.
    let pulled =
        lock.images.iter().map(|image| bastion.upstream.pull(&format!("{}@{}", image.path, image.digest)).unwrap());
    let mut parts = std::collections::BTreeMap::new();
    for image in pulled {
        parts.extend(image.blobs.iter().map(|(digest, blob)| (*digest, blob.len() as u64)));
        parts.insert(image.digest(), image.manifest.size());
    }
    let package = &output.json()["catalogs"][0]["packages"][0];
    assert_eq!((&package["images"], &package["bytes"]), (&json!(5), &json!(parts.values().sum::<u64>())));

    let declared = bastion.planned("--declared-only");
    assert_eq!((images(&declared, "variable:1").len(), images(&declared, "argument:1").len()), (1, 0));
}

#[test]
fn lists_every_fault_at_once_and_writes_no_lock() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let host = bastion.host();
    let index = Image::multi_arch("multi", &["linux/amd64", "linux/s390x", "linux/ppc64le"]);
    bastion.upstream.push("team/multi:1", &index);
    index.children[1..].iter().for_each(|child| bastion.upstream.delete(&format!("team/multi@{}", child.digest())));
    let catalog = Catalog::new()
        .versions("postgres", &["1.0.0"])
        .versions("redis", &["1.0.0"])
        .bundle(
            Bundle::new("holes", "1.0.0")
                .related_image(&format!("{host}/team/multi:1"))
                .env("RELATED_IMAGE_X", &format!("{host}/team/gone:1")),
        )
        .bundle(Bundle::new("needy", "1.0.0").requires_package("absent", ">=1.0.0"));
    bastion.select(&catalog, "");
    bastion.configure(
        "operators:
  - catalog: HOST/catalogs/main:v1
    packages:
    - name: postgers
    - name: redis
      channels:
      - name: stabel
    - name: holes
    - name: needy
  additionalImages:
  - name: HOST/team/typo:1",
    );
    bastion
        .ferry("plan -c imageset.yaml")
        .exits(2)
        .stderr_has("imageset.yaml:6: ")
        .stderr_has("`postgres`")
        .stderr_has("imageset.yaml:9: ")
        .stderr_has("`stable`")
        .stderr_has("its image for linux/ppc64le, linux/s390x")
        .stderr_has("related image of holes.v1.0.0")
        .stderr_has("team/gone:1")
        .stderr_has("`absent >=1.0.0`")
        .stderr_has("imageset.yaml:13: cannot mirror");
    assert_eq!(bastion.snapshot("").into_keys().collect::<Vec<_>>(), [std::path::Path::new("imageset.yaml")]);
}

#[test]
fn skip_missing_leaves_out_a_broken_bundle_with_its_dependants() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let catalog = Catalog::new()
        .versions("sound", &["1.0.0"])
        .bundle(Bundle::new("broken", "1.0.0").related_image(&format!("{}/team/gone:1", bastion.host())))
        .bundle(Bundle::new("dependant", "1.0.0").requires_package("broken", ">=1.0.0"));
    bastion.select(&catalog, "{name: sound}, {name: broken}, {name: dependant}");
    let failed = bastion.ferry("plan -c imageset.yaml --json").exits(12);
    assert_eq!(failed.stderr_has("--skip-missing").json()["errors"][0]["code"], "image-missing");

    bastion.mirror("out").arg("--skip-missing").exits(3).stdout_has("left out: broken.v1.0.0, dependant.v1.0.0");
    assert_eq!(bundle_names(&bastion.lock("out/ferry.lock")), ["sound.v1.0.0"]);
    bastion.ferry("verify out --allow-unsigned").succeeds().stderr_has("broken.v1.0.0");
}

#[test]
fn skip_missing_falls_back_to_the_newest_whole_bundle() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let catalog = Catalog::new()
        .versions("app", &["1.0.0", "1.1.0"])
        .bundle(Bundle::new("app", "1.2.0").requires_package("absent", ">=1.0.0"))
        .bundle(Bundle::new("app", "1.3.0").related_image(&format!("{}/team/gone:1", bastion.host())));
    bastion.select(&catalog, "{name: app}");
    let output = bastion.ferry("plan -c imageset.yaml --skip-missing").exits(3);
    output.stdout_has("left out: app.v1.2.0, app.v1.3.0");
    assert_eq!(bundle_names(&bastion.lock("ferry.lock")), ["app.v1.1.0"]);

    std::fs::remove_dir_all(bastion.path("ferry.lock.d")).unwrap();
    bastion.ferry("mirror --lock ferry.lock file://out").exits(3);
    bastion.ferry("verify out --allow-unsigned").succeeds();
}

#[test]
fn a_passing_failure_is_never_taken_for_a_missing_image() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let proxy = Proxy::start(&bastion.upstream, |_| Response::new(503));
    let flaky = Bundle::new("app", "1.0.0").related_image(&format!("{}/team/db:1", proxy.host()));
    bastion.select(&Catalog::new().bundle(flaky).versions("other", &["1.0.0"]), "{name: app}, {name: other}");
    bastion.ferry("plan -c imageset.yaml --skip-missing --retry-times 0").exits(1).stderr_has("503");
}

#[test]
fn dependencies_cross_with_their_reasons_unless_the_config_skips_them() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let catalog = Catalog::new()
        .bundle(Bundle::new("a", "1.0.0").requires_package("b", ">=1.0.0"))
        .bundle(Bundle::new("b", "1.0.0").requires_api("Widget"))
        .bundle(Bundle::new("c", "1.0.0").provides_api("Widget"))
        .versions("unrelated", &["1.0.0"]);
    bastion.select(&catalog, "{name: a}");
    assert_eq!(bundle_names(&bastion.planned("")), ["a.v1.0.0", "b.v1.0.0", "c.v1.0.0"]);
    bastion
        .ferry("why operators/c")
        .succeeds()
        .stdout_has("related image of c.v1.0.0")
        .stdout_has("dependency of b 1.0.0");
    bastion.ferry("why inside.example/mirror/operators/c").succeeds().stdout_has("related image of c.v1.0.0");
    bastion.ferry("why operators/unrelated").exits(1);
    bastion.ferry("list").succeeds().stdout_has("dependency of a 1.0.0");

    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1', skipDependencies: true, packages: [{name: a}]}]");
    let output = bastion.mirror("alone").succeeds();
    output.stdout_has("dependencies skipped: a 1.0.0");
    assert_eq!(output.stderr.matches("cannot be installed").count(), 1);
    assert_eq!(bundle_names(&bastion.lock("alone/ferry.lock")), ["a.v1.0.0"]);
    bastion.ferry("verify alone --allow-unsigned").succeeds().stderr_has("warning: `a 1.0.0`");
}

#[test]
fn only_the_selected_channel_is_fetched_and_it_becomes_the_default() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let catalog = Catalog::new()
        .bundle(Bundle::new("app", "1.8.0").channels(&["v1.8"]))
        .bundle(Bundle::new("app", "1.7.0").channels(&["v1.7"]));
    let upstream = bastion.select(&catalog, "{name: app, channels: [{name: v1.7}]}");
    bastion.mirror("out").succeeds().stderr_has("default channel");
    bastion.ferry("verify out --allow-unsigned").succeeds();
    for image in [&upstream.bundles["app.v1.8.0"], &upstream.operators["app.v1.8.0"]] {
        let digest = image.split_once('@').unwrap().1;
        assert!(!bastion.upstream.requests().iter().any(|request| request.contains(digest)));
    }
}

#[test]
fn blocked_images_are_recorded_gaps_that_verify_only_warns_of() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let extra = format!("{}/team/extra:1", bastion.host());
    bastion.upstream.push("team/extra:1", &Image::made_up("extra"));
    bastion.select(&Catalog::new().bundle(Bundle::new("app", "1.0.0").related_image(&extra)), "{name: app}");
    bastion.mirror("first").succeeds();

    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1'}]\n  blockedImages: [{name: '\\Qextra:\\E1$'}]");
    for (folder, flags) in [("fresh", ""), ("delta", "--since first --full")] {
        bastion.mirror(folder).line(flags).succeeds();
        assert_eq!(images(&bastion.lock(&format!("{folder}/ferry.lock")), "extra:1").len(), 0);
        bastion.ferry(format!("verify {folder} --allow-unsigned")).succeeds().stderr_has("left out on purpose");
    }
}

#[test]
fn two_images_never_share_a_destination_tag_silently() {
    let (Some(bastion), Some(other)) = (Bastion::with(&[("team/db:1", &Image::made_up("ours"))]), Registry::start())
    else {
        return;
    };
    other.push("team/db:1", &Image::made_up("theirs"));
    let theirs = format!("{}/team/db:1", other.host());

    bastion.configure(&format!("additionalImages: [{{name: 'HOST/team/db:1'}}, {{name: '{theirs}'}}]"));
    bastion
        .ferry("plan -c imageset.yaml")
        .exits(2)
        .stderr_has("would both land on `team/db:1`")
        .stderr_has("targetRepo");
    bastion.configure(&format!(
        "additionalImages: [{{name: 'HOST/team/db:1'}}, {{name: '{theirs}', targetRepo: theirs/db}}]"
    ));
    assert_eq!(images(&bastion.planned(""), &theirs)[0].path, "theirs/db");

    Catalog::new()
        .bundle(Bundle::new("app", "1.0.0").related_image(&theirs))
        .publish(&bastion.upstream, "catalogs/main:v1");
    bastion
        .configure("operators: [{catalog: 'HOST/catalogs/main:v1'}]\n  additionalImages: [{name: 'HOST/team/db:1'}]");
    bastion.ferry("plan -c imageset.yaml").succeeds().stderr_has("would both land on `team/db:1`");
    let lock = bastion.lock("ferry.lock");
    let tag = |host: &str| images(&lock, &format!("{host}/team/db:1"))[0].tag.clone();
    assert_eq!((tag(bastion.host()), tag(other.host())), (Some("1".into()), None));
}

#[test]
fn a_bundle_among_the_additional_images_brings_its_images() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let upstream = bastion.select(&Catalog::new().versions("app", &["1.0.0"]), "");
    bastion.configure(&format!("additionalImages: [{{name: '{}'}}]", upstream.bundles["app.v1.0.0"]));
    bastion.mirror("out").succeeds();
    assert_eq!(images(&bastion.lock("out/ferry.lock"), &upstream.operators["app.v1.0.0"]).len(), 1);
    bastion.ferry("verify out --allow-unsigned").succeeds().stdout_has("1 bundle");
}

#[test]
fn skip_missing_leaves_out_an_additional_bundle_that_the_installer_would_refuse() {
    let Some(bastion) = Bastion::with(&[("team/db:1", &Image::made_up("db"))]) else { return };
    let odd =
        Bundle::new("app", "1.0.0").edit_csv(|csv| csv["metadata"]["annotations"]["olm.skipRange"] = "old".into());
    let upstream = bastion.select(&Catalog::new().bundle(odd), "");
    let bundle = &upstream.bundles["app.v1.0.0"];
    bastion.configure(&format!("additionalImages: [{{name: '{bundle}'}}, {{name: 'HOST/team/db:1'}}]"));
    bastion.ferry("plan -c imageset.yaml").exits(12).stderr_has("`olm.skipRange` is not valid");
    bastion.ferry("plan -c imageset.yaml --skip-missing").exits(3).stderr_has("is left out");
    assert_eq!(bastion.lock("ferry.lock").images.len(), 1);
}

#[test]
fn platform_makes_an_index_sparse_and_keeps_its_digest() {
    let index = Image::multi_arch("multi", &["linux/amd64", "linux/arm64/v8"]);
    let Some(bastion) = Bastion::with(&[("team/multi:1", &index)]) else { return };
    bastion.mirror("out").line("--platform linux/arm64").succeeds().stderr_has("sparse");
    let lock = bastion.lock("out/ferry.lock");
    assert_eq!((lock.images[0].digest, &lock.images[0].absent), (index.digest(), &[index.children[0].digest()].into()));
    assert!(!lock.layers.contains_key(&top_layer(&index.children[0]).0));
    bastion.ferry("verify out --allow-unsigned").succeeds();
    bastion
        .ferry("plan -c imageset.yaml --platform linux/s390x")
        .exits(2)
        .stderr_has("only for linux/amd64, linux/arm64/v8");
}

#[test]
fn what_is_no_catalog_is_called_what_it_is() {
    let sqlite = Image::with_files(
        [("database/index.db", "")],
        [("operators.operatorframework.io.index.database.v1", "/database/index.db")],
    );
    let Some(bastion) = Bastion::with(&[("old/index:1", &sqlite), ("team/app:1", &Image::made_up("app"))]) else {
        return;
    };
    bastion.configure("operators:\n  - catalog: HOST/old/index:1\n  - catalog: HOST/team/app:1");
    bastion
        .ferry("plan -c imageset.yaml")
        .exits(2)
        .stderr_has("opm migrate")
        .stderr_has("imageset.yaml:5: ")
        .stderr_has("an ordinary image");
}

#[test]
fn warns_of_deprecations_and_of_the_cluster() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let deprecation = json!({"reference": {"schema": "olm.package"}, "message": "use the other one"});
    let catalog = Catalog::new()
        .bundle(Bundle::new("app", "1.0.0").edit_csv(|csv| csv["spec"]["minKubeVersion"] = "1.31.0".into()))
        .blob(json!({"schema": "olm.deprecations", "package": "app", "entries": [deprecation]}));
    bastion.select(&catalog, "{name: app}");
    bastion.ferry("plan -c imageset.yaml --kube-version 1.31").succeeds().stderr_has("use the other one");
    bastion
        .ferry("plan -c imageset.yaml --kube-version 1.30")
        .exits(12)
        .stderr_has("will not install on Kubernetes 1.30");
}

#[test]
fn plan_and_verify_say_plainly_what_will_not_install() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let catalog = Catalog::new()
        .bundle(Bundle::new("blocked", "1.0.0"))
        .bundle(Bundle::new("retired", "1.0.0").property("olm.deprecated", json!({})))
        .bundle(Bundle::new("dated", "1.0.0").property("olm.maxOpenShiftVersion", json!("4.10")))
        .bundle(Bundle::new("odd", "1.0.0").edit_csv(|csv| csv["metadata"]["name"] = "other.v9.0.0".into()));
    bastion.select(&catalog, "");
    bastion.configure("operators: [{catalog: 'HOST/catalogs/main:v1'}]\n  blockedImages: [{name: operators/blocked}]");
    bastion
        .mirror("out")
        .line("--openshift-version 4.18")
        .exits(12)
        .stderr_has("error: `blocked 1.0.0` will not install")
        .stderr_has("error: `retired 1.0.0` will not install")
        .stderr_has("its olm.maxOpenShiftVersion is 4.10")
        .stderr_has("the image of `odd.v1.0.0` holds `other.v9.0.0`");
    bastion.mirror("out").arg("--skip-missing").exits(3).stdout_has("left out: blocked.v1.0.0, retired.v1.0.0");
    bastion.ferry("verify out --allow-unsigned").succeeds().stderr_has("retired.v1.0.0");
}

#[test]
fn a_package_in_two_catalogs_is_a_warning_and_an_absent_catalog_a_fault_of_the_config() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    Catalog::new().versions("db", &["1.0.0"]).versions("app", &["1.0.0"]).publish(&bastion.upstream, "first:v1");
    Catalog::new().versions("db", &["2.0.0"]).publish(&bastion.upstream, "second:v1");
    bastion.configure("operators: [{catalog: 'HOST/first:v1'}, {catalog: 'HOST/second:v1'}]");
    bastion.ferry("plan -c imageset.yaml").succeeds().stderr_has(&format!("  `db` in {}/first:v1", bastion.host()));
    bastion.configure("operators: [{catalog: 'HOST/first:v2'}]");
    bastion.ferry("plan -c imageset.yaml").exits(2).stderr_has("check its name and its tag");
}

#[test]
fn a_head_above_the_range_never_crosses_silently() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let patch = |version| Bundle::new("app", version).replaces(None);
    let catalog =
        Catalog::new().bundle(patch("1.0.0")).bundle(patch("1.0.1")).bundle(patch("1.0.2").skips(&["1.0.0", "1.0.1"]));
    bastion.select(&catalog, "{name: app, maxVersion: 1.0.1}");
    bastion.ferry("plan -c imageset.yaml").succeeds().stderr_has("`app 1.0.2` is outside `<=1.0.1`");
    bastion.select(&catalog, "{name: app, version: 1.0.1}");
    assert_eq!(bundle_names(&bastion.planned("")), ["app.v1.0.1"]);
}

#[test]
fn packages_whose_dependencies_clash_cross_with_a_warning() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let catalog = Catalog::new()
        .versions("db", &["1.0.0", "2.0.0"])
        .bundle(Bundle::new("new", "1.0.0").requires_package("db", ">=2.0.0"))
        .bundle(Bundle::new("old", "1.0.0").requires_package("db", "<2.0.0"));
    bastion.select(&catalog, "{name: new}, {name: old}");
    let output = bastion.ferry("plan -c imageset.yaml").succeeds();
    output.stderr_has("`old` installs alone, but not in one cluster").stderr_has("`db >=2.0.0`");
    assert_eq!(bundle_names(&bastion.lock("ferry.lock")), ["db.v1.0.0", "db.v2.0.0", "new.v1.0.0", "old.v1.0.0"]);
}

#[test]
fn what_an_operator_may_subscribe_to_crosses_with_it() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let data = json!({
        "DEPS": "channel: alpha\ncsv: deps.v1.0.0\npkg: deps\n",
        "IBM": "pkg: ibm\n",
        "BROKEN": "pkg: broken\n",
        "README": "Works well beside the unrelated operator.",
    });
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "pkgs"}, "data": data});
    let example = json!([{"kind": "Registry", "metadata": {"name": "unrelated"}, "spec": {"operators": [{"packageName": "shown"}]}}]);
    let storage = Bundle::new("storage", "1.0.0").subscribes().object(settings.clone());
    let storage = storage.env("HELPER_PACKAGE", "helper").env("HELPER_VERSION", "1.0.0").env("OWN_VERSION", "2.0.0");
    let deps = |version| Bundle::new("deps", version).channels(&["alpha"]).requires_package("ceph", ">=1.0.0");
    let catalog = Catalog::new()
        .bundle(storage.edit_csv(|csv| csv["metadata"]["annotations"] = json!({"alm-examples": example.to_string()})))
        .bundle(Bundle::new("quiet", "1.0.0").object(settings))
        .bundle(Bundle::new("advanced-cluster-management", "2.13.1"))
        .bundle(Bundle::new("multicluster-engine", "2.9.0").channels(&["stable-2.9"]))
        .bundle(Bundle::new("multicluster-engine", "2.8.3").channels(&["stable-2.8"]))
        .bundle(Bundle::new("broken", "1.0.0").requires_package("nowhere", ">=1.0.0"))
        .bundle(deps("1.0.0"))
        .bundle(deps("2.0.0"))
        .versions("helper", &["1.0.0", "2.0.0"]);
    let catalog = ["ceph", "shown", "unrelated"].iter().fold(catalog, |all, name| all.versions(name, &["1.0.0"]));
    bastion.select(&catalog, "{name: quiet}, {name: advanced-cluster-management}");
    assert_eq!(
        bundle_names(&bastion.planned("")),
        ["advanced-cluster-management.v2.13.1", "multicluster-engine.v2.8.3", "quiet.v1.0.0"]
    );

    bastion.select(&catalog, "{name: storage}");
    let all = ["ceph", "deps", "helper", "shown", "storage"].map(|name| format!("{name}.v1.0.0"));
    bastion.mirror("one").succeeds();
    assert_eq!(bundle_names(&bastion.lock("one/ferry.lock")), all);
    bastion
        .ferry("why operators/deps one")
        .succeeds()
        .stdout_has("dependency of storage 1.0.0, which may subscribe to it");
    bastion
        .ferry("verify one --allow-unsigned")
        .succeeds()
        .stderr_has("may subscribe to what is not mirrored\n  broken\n  ibm\n");
    for flags in ["--since one", "--since one --only storage"] {
        assert_eq!(bundle_names(&bastion.planned(flags)), all);
    }
}
