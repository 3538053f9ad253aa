//! The images that only an operator's code names.

use std::fs;

use ferry_testkit::{Bundle, Catalog, Image, Registry};
use serde_json::json;

use crate::bastion::Bastion;
use crate::publisher::images;
use crate::verdicts::{cross, last_line};

fn creator(version: &str) -> Bundle {
    let rules = json!([{"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["*"]}]);
    Bundle::new("app", version).edit_csv(|csv| csv["spec"]["install"]["spec"]["permissions"][0]["rules"] = rules)
}

#[test]
fn they_are_unknown_until_the_config_or_the_bundle_names_them() {
    let Some(bastion) = Bastion::with(&[("team/db:1", &Image::made_up("db"))]) else { return };
    let catalog = Catalog::new().bundle(creator("1.0.0"));
    bastion.select(&catalog, "{name: app}");
    bastion.ferry("plan -c imageset.yaml").succeeds().stdout_has("operands unknown: app 1.0.0");
    assert!(last_line(&cross(&bastion, "one", "")).contains("operands unknown: app 1.0.0"));

    bastion.select(&catalog, "{name: app, operands: []}");
    cross(&bastion, "two", "--since one").never_says("operands");
    bastion.ferry("plan -c imageset.yaml --lock own.lock").succeeds();
    fs::remove_dir_all(bastion.path("own.lock.d")).unwrap();
    bastion.ferry("mirror --lock own.lock file://again").succeeds().never_says("operands");

    bastion.select(
        &Catalog::new().bundle(creator("1.0.0").related_image(&format!("{}/team/db:1", bastion.host()))),
        "{name: app}",
    );
    cross(&bastion, "named", "").never_says("operands");

    for (operands, fault) in
        [("", "has no value"), ("['not an image']", "not an image name"), ("a/b:1", "must be a list")]
    {
        bastion.select(&catalog, &format!("{{name: app, operands: {operands}}}"));
        bastion.ferry("plan -c imageset.yaml").exits(2).stderr_has(fault);
    }
    bastion.select(&catalog, "{name: app, operands: [HOST/team/absent:1]}");
    bastion.ferry("plan -c imageset.yaml").exits(12).stderr_has("operand of app.v1.0.0");
}

#[test]
fn they_cross_with_their_package_get_node_rules_and_age_out_with_it() {
    let (Some(bastion), Some(other), Some(inside)) = (Bastion::with(&[]), Registry::start(), Registry::start()) else {
        return;
    };
    let [old, new] = ["1", "2"].map(|tag| {
        other.push(&format!("team/db:{tag}"), &Image::made_up(tag));
        format!("{}/team/db:{tag}", other.host())
    });
    let select = |versions: &[&str], operand: &str| {
        let catalog = versions.iter().map(|version| creator(version)).fold(Catalog::new(), Catalog::bundle);
        bastion.select(&catalog, &format!("{{name: app, operands: ['{operand}']}}"));
    };
    select(&["1.0.0"], &old);
    cross(&bastion, "one", "");
    bastion.ferry(format!("import one docker://{}/m --allow-unsigned --out inside", inside.host())).succeeds();
    assert_eq!(inside.digest("m/team/db:1"), other.digest("team/db:1"));
    assert!(
        fs::read_to_string(bastion.path("inside/cluster-resources/itms-oc-mirror.yaml"))
            .unwrap()
            .contains(other.host())
    );

    select(&["1.0.0", "2.0.0"], &new);
    let kept = |flags| {
        let lock = bastion.planned(flags);
        [&old, &new].map(|name| images(&lock, name).len())
    };
    assert_eq!(kept("--since one"), [1, 1]);
    assert_eq!(kept("--since one --keep-versions 1"), [0, 1]);
}

#[test]
fn two_that_want_one_tag_fail_the_plan() {
    let (Some(bastion), Some(other)) = (Bastion::with(&[("team/db:1", &Image::made_up("one"))]), Registry::start())
    else {
        return;
    };
    other.push("team/db:1", &Image::made_up("other"));
    let second = format!("{}/team/db:1", other.host());
    bastion.select(
        &Catalog::new().bundle(creator("1.0.0")),
        &format!("{{name: app, operands: [HOST/team/db:1, '{second}']}}"),
    );
    bastion.ferry("plan -c imageset.yaml").exits(2).stderr_has("would both land on `team/db:1`");
}

#[test]
fn one_that_has_crossed_keeps_its_tag() {
    let (Some(bastion), Some(other)) = (Bastion::with(&[("team/db:1", &Image::made_up("one"))]), Registry::start())
    else {
        return;
    };
    bastion.select(&Catalog::new().bundle(creator("1.0.0")), "{name: app, operands: [HOST/team/db:1]}");
    cross(&bastion, "one", "");
    other.push("team/db:1", &Image::made_up("other"));
    let rival = Bundle::new("rival", "1.0.0").related_image(&format!("{}/team/db:1", other.host()));
    bastion.select(
        &Catalog::new().bundle(creator("1.0.0")).bundle(rival),
        "{name: app, operands: [HOST/team/db:1]}, {name: rival}",
    );
    let lock = bastion.planned("--since one");
    let tags = [bastion.host(), other.host()].map(|host| images(&lock, &format!("{host}/team/db:1"))[0].tag.clone());
    assert_eq!(tags, [Some("1".to_owned()), None]);
}

#[test]
fn an_example_settles_them_only_if_its_image_crosses() {
    let Some(bastion) = Bastion::with(&[("team/db:1", &Image::made_up("db"))]) else { return };
    for (name, is_unknown) in [("db", false), ("absent", true)] {
        let examples = json!([{"spec": {"image": format!("{}/team/{name}:1", bastion.host())}}]).to_string();
        let bundle = creator("1.0.0").edit_csv(|csv| csv["metadata"]["annotations"]["alm-examples"] = json!(examples));
        bastion.select(&Catalog::new().bundle(bundle), "{name: app}");
        assert_eq!(last_line(&cross(&bastion, name, "")).contains("operands unknown"), is_unknown);
    }
}

#[test]
fn a_whole_catalog_takes_them_and_they_follow_their_tag() {
    let Some(bastion) = Bastion::with(&[("team/db:1", &Image::made_up("db"))]) else { return };
    bastion.select(&Catalog::new().bundle(creator("1.0.0")).bundle(Bundle::new("other", "1.0.0")), "");
    let give = |entry: &str| {
        bastion.configure(&format!("operators: [{{catalog: 'HOST/catalogs/main:v1', packageOperands: [{entry}]}}]"))
    };
    give("{name: ap, operands: []}");
    bastion.ferry("plan -c imageset.yaml").exits(2).stderr_has("did you mean `app`?");
    give("{name: app, operands: [HOST/team/db:1]}");
    cross(&bastion, "one", "").stdout_has("2 bundles").never_says("operands");

    let rebuilt = Image::made_up("rebuilt");
    bastion.upstream.push("team/db:1", &rebuilt);
    let lock = bastion.planned("--since one");
    let tagged =
        Vec::from_iter(images(&lock, "team/db:1").into_iter().filter(|it| it.tag.is_some()).map(|it| it.digest));
    assert_eq!(tagged, [rebuilt.digest()]);
    bastion.upstream.delete(&format!("team/db@{}", rebuilt.digest()));
    assert_eq!(images(&bastion.planned("--since one"), "team/db:1").len(), 1);

    bastion.upstream.push("team/db:3", &Image::made_up("newer"));
    give("{name: app, operands: [HOST/team/db:2, HOST/team/db:3]}");
    let partly = cross(&bastion, "two", "--since one --skip-missing");
    assert!(partly.stdout.contains("2 bundles") && last_line(&partly).contains("team/db:2"), "{partly}");
}
