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
