//! `ferry-installer plan` and `approve`, against what then happens.

use ferry_testkit::{Bundle, condition, eventually};
use serde_json::{Value, json};

use crate::random_history::random::Random;
use crate::site::{Site, assert_has, catalog, catalog_spec, object, ready, text};

/// An operator whose resources may have a `size` of at most `most`.
fn with_limit(package: &str, version: &str, most: usize) -> Bundle {
    let size = json!({"type": "object", "properties": {"size": {"type": "integer", "maximum": most}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": size}}});
    ready(package, version).crd(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("disks.{package}.example.com")},
        "spec": {
            "group": format!("{package}.example.com"), "scope": "Cluster", "names": {"kind": "Disk", "plural": "disks"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }))
}

fn add_disk(site: &Site, package: &str, size: usize) {
    let metadata = json!({"name": format!("of-{size}")});
    site.node.apply(json!({"apiVersion": format!("{package}.example.com/v1"), "kind": "Disk", "metadata": metadata, "spec": {"size": size}}));
}

/// The versions that an Extension has had, oldest first.
fn versions(extension: &Value) -> Vec<Value> {
    let history = extension["status"]["history"].as_array().into_iter().flatten().rev();
    history.chain(extension["status"].get("installed")).map(|it| it["version"].clone()).collect()
}

#[test]
fn a_plan_is_what_then_happens_in_random_clusters() {
    let Some(site) = &Site::start() else { return };
    let seeds = std::env::var("FERRY_SEEDS").map_or(6, |it| it.parse().unwrap());
    let outcomes = std::thread::scope(|scope| {
        let lanes = [0, 1, 2].map(|lane| {
            scope.spawn(move || Vec::from_iter((lane..seeds).step_by(3).map(|seed| one_cluster(site, seed))))
        });
        Vec::from_iter(lanes.into_iter().flat_map(|lane| lane.join().unwrap()))
    });
    let (steps, held) = outcomes.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("{seeds} clusters: {steps} steps were foretold, and {held} holds");
    assert!(steps > 10 && held > 0, "{steps} {held}");
}

/// Returns how many steps and holds were foretold.
fn one_cluster(site: &Site, seed: u64) -> (usize, usize) {
    let (mut random, name) = (Random(seed), format!("r{seed}"));
    let packages = ["a", "b", "c", "d"].map(|it| format!("{name}{it}"));
    let mut bundles = Vec::new();
    for major in 1..=3 {
        for (at, package) in packages.iter().enumerate() {
            let mut bundle =
                with_limit(package, &format!("{major}.0.0"), if major > 1 && random.percent(25) { 3 } else { 9 });
            for provider in packages[at + 1..].iter().filter(|_| random.percent(30)).collect::<Vec<_>>() {
                let ranges = [format!(">={major}.0.0"), format!("{major}.0.0"), ">=1.0.0".to_owned()];
                bundle = bundle.requires_package(provider, &random.pick(&ranges).unwrap());
            }
            bundles.push(if major == 3 && random.percent(30) { bundle.skip_range("<3.0.0") } else { bundle });
        }
    }
    let written =
        Vec::from_iter(packages.iter().enumerate().filter(|(at, _)| *at == 0 || random.percent(40)).map(|(_, it)| it));
    let mut specs = Vec::from_iter(written.iter().map(|package| {
        json!({"package": package, "namespace": name, "updates": {"policy": random.pick(&["Automatic", "Manual"])}})
    }));
    let files = |specs: &[Value]| {
        let extensions = specs.iter().map(|spec| object("Extension", text(&spec["package"]), spec.clone()));
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(extensions.chain([object("Catalog", &name, catalog_spec(&site.mirror, &name))]))})
    };
    catalog(&name, bundles[..packages.len()].to_vec()).push(&site.mirror);
    let first = foretell(site, &name, &files(&specs));
    for package in packages.iter().filter(|it| site.has(&format!("extension/{it}"))) {
        add_disk(site, package, 5);
    }
    for updates in specs.iter_mut().map(|spec| &mut spec["updates"]) {
        updates["approved"] = json!(random.pick(&["1.0.0", "2.0.0", "3.0.0", "3.0.0"]));
        updates["acceptCRDChanges"] = json!(Vec::from_iter(random.percent(30).then_some("2.0.0")));
    }
    catalog(&name, bundles).push(&site.mirror);
    let second = foretell(site, &name, &files(&specs));
    (first.0 + second.0, second.1)
}

fn foretell(site: &Site, name: &str, files: &Value) -> (usize, usize) {
    let is_own = |it: &Value| {
        text(it).strip_prefix(name).is_some_and(|rest| rest.len() == 1 && !rest.starts_with(char::is_numeric))
    };
    let own = || Vec::from_iter(site.node.list("extensions").into_iter().filter(|it| is_own(&it["metadata"]["name"])));
    let (before, planned) = (own(), site.command("plan --json -f -").stdin(files.to_string()).run());
    assert!([Some(0), Some(3)].contains(&planned.code), "{planned}");
    let generations =
        |all: &[Value]| Vec::from_iter(all.iter().map(|it| (it["metadata"]["generation"].clone(), versions(it))));
    assert_eq!(generations(&own()), generations(&before), "a plan changes nothing");
    let plan = planned.json();
    let operators = Vec::from_iter(plan["operators"].as_array().unwrap().iter().filter(|it| is_own(&it["extension"])));
    if operators.iter().any(|it| it["dependsOnTiming"] == true) {
        println!("{name}: the plan says that it depends on timing");
    }
    // Paused, so that the files arrive as one.
    let mut paused = files.clone();
    let items = paused["items"].as_array_mut().unwrap();
    items
        .iter_mut()
        .filter(|it| it["kind"] == "Extension")
        .for_each(|it| it["spec"]["paused"] = json!(!before.is_empty()));
    let catalog = items.pop().unwrap();
    site.node.apply(&paused);
    site.node.apply(&catalog);
    site.node.wait_until(&format!("catalog/{name}"), |it| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });
    site.node.apply(files);
    let (mut steps, mut holds) = (0, 0);
    for operator in operators {
        let (name, path) = (text(&operator["extension"]), operator["path"].as_array().unwrap());
        let had = before.iter().find(|it| it["metadata"]["name"] == name).map(versions).unwrap_or_default();
        let taken = Vec::from_iter(path.iter().filter(|it| it["isTaken"] == true).map(|it| it["version"].clone()));
        let hold = path.iter().find(|it| it["isTaken"] == false).and_then(|it| it["holds"][0]["object"].as_str());
        (steps, holds) = (steps + taken.len(), holds + usize::from(hold.is_some()));
        let expected = [had, taken].concat();
        eventually(&format!("{name} to go as planned in {plan:#}"), || {
            let Some(now) = site.node.get(&format!("extension/{name}")) else {
                return if operator["isRemoved"] == true || operator["to"].is_null() {
                    Ok(())
                } else {
                    Err(json!("it does not exist"))
                };
            };
            let is_current = now["status"]["observedGeneration"] == now["metadata"]["generation"];
            let is_free = operator["problems"] == json!([]) && path.iter().all(|it| it["isTaken"] == true);
            let is_there = versions(&now) == expected && (!is_free || condition(&now, "Ready")["status"] == "True");
            // A plan also shows the hold behind a wait for a dependency, which the status does not yet.
            let first = hold.map(|object| operator["problems"][0]["object"].as_str().unwrap_or(object));
            let is_held = first.is_none_or(|object| now["status"]["problems"].to_string().contains(object));
            if is_current && is_there && is_held { Ok(()) } else { Err(now["status"].clone()) }
        });
    }
    (steps, holds)
}

#[test]
fn one_approval_moves_the_dependencies_that_it_needs_and_all_holds_show_before_it() {
    let Some(site) = &Site::shared() else { return };
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]});
    let mesh =
        |version: &str, most| with_limit("mesh", version, most).requires_package("gate", &format!(">={version}"));
    let mut bundles =
        vec![mesh("1.0.0", 9), ready("gate", "1.0.0").requires_package("dns", "1.0.0"), ready("dns", "1.0.0")];
    site.offer("mesh", bundles.clone());
    site.extension("mesh", json!({"updates": {"policy": "Manual"}}));
    site.wait_at("mesh", "1.0.0", "Installed");
    [4, 7].into_iter().for_each(|size| add_disk(site, "mesh", size));
    let greedy = |bundle: Bundle| {
        bundle.edit_csv(|csv| csv["spec"]["install"]["spec"]["permissions"][0]["rules"][0] = secrets.clone())
    };
    bundles.extend([mesh("2.0.0", 5), greedy(mesh("3.0.0", 3)), ready("dns", "2.0.0"), greedy(ready("dns", "3.0.0"))]);
    bundles.extend(["2.0.0", "3.0.0", "4.0.0"].map(|version| ready("gate", version).requires_package("dns", "2.0.0")));
    site.offer("mesh", bundles);
    site.wait_until("mesh", |it| it["status"]["update"] == json!({"version": "3.0.0", "approval": "Awaited"}));
    assert_has(site.node.kubectl("get extension mesh").succeeds().stdout, &["APPROVAL", "3.0.0", "Awaited"]);

    let shown = site.command("approve mesh --dry-run").exits(3).stdout;
    assert_has(
        &shown,
        &[
            "mesh: 1.0.0 -> 2.0.0 (held) -> 3.0.0 (held)",
            "2.0.0: UnsafeCRDChange: Disk/of-7",
            "3.0.0: UnsafeCRDChange: Disk/of-4",
        ],
    );
    assert_has(&shown, &["[secrets] list on secrets, cluster-wide", "dns (for mesh): 1.0.0 -> 2.0.0\n"]);
    assert!(site.node.get("extension/mesh").unwrap()["spec"]["updates"]["approved"].is_null());
    site.command("approve mesh 5.0.0").exits(2).stderr_has("it can reach 3.0.0, 2.0.0");

    site.node.kubectl("delete disks.mesh.example.com --all").succeeds();
    site.command("approve mesh").succeeds().stdout_has("gate (for mesh): 1.0.0 -> 2.0.0 -> 3.0.0\n");
    assert!(site.wait_at("mesh", "3.0.0", "Installed")["status"]["update"].is_null());
    for again in ["approve mesh", "approve mesh 3.0.0"] {
        site.command(again).succeeds().stderr_has("is at 3.0.0 already");
    }
    for (dependency, version, newest) in [("gate", "3.0.0", "4.0.0"), ("dns", "2.0.0", "3.0.0")] {
        let it = site.wait_at(dependency, version, "Installed");
        assert_eq!((&it["spec"]["createdFor"], &it["status"]["update"]["version"]), (&json!("mesh"), &json!(newest)));
    }
    site.command("approve gate").succeeds();
    assert_eq!(site.wait_at("gate", "4.0.0", "Installed")["spec"]["createdFor"], "mesh");

    // An approval outlasts a file that has none.
    let file =
        object("Extension", "dns", json!({"package": "dns", "namespace": "mesh", "updates": {"policy": "Manual"}}));
    let plan = || site.command("plan -f -").stdin(file.to_string()).run().stdout;
    assert_has(plan(), &["approve dns"]);
    let held = site.command("approve dns").exits(3);
    assert_has(
        &held.stderr_has("cannot reach 3.0.0 now").stdout,
        &["2.0.0 -> 3.0.0 (held)", "held by Extension gate", "gains    [secrets] list on secrets"],
    );
    let after = plan();
    assert!(after.contains("would change") && !after.contains("approve dns"), "{after}");
    site.node.kubectl(r#"patch extension dns --type merge -p {"spec":{"paused":true}}"#).succeeds();
    site.command("approve dns").exits(2).stderr_has("is paused");
}

#[test]
fn files_are_planned_as_kubectl_applies_them() {
    let Some(site) = &Site::shared() else { return };
    site.offer("draft", ["1.0.0", "2.0.0"].map(|version| ready("draft", version)));
    let file = |mut spec: Value| {
        (spec["package"], spec["namespace"]) = (json!("draft"), json!("draft"));
        object("Extension", "draft", spec)
    };
    let plan = |items: Value| {
        site.command("plan --json -f -").stdin(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
    };
    let planned = |items: Value| {
        let plan = plan(items).run().json();
        plan["operators"].as_array().unwrap().iter().find(|it| it["extension"] == "draft").unwrap().clone()
    };

    let watching = file(json!({"watchNamespaces": ["draft-team"]}));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "draft-team"}});
    assert_eq!(planned(json!([watching]))["path"][0]["holds"][0]["reason"], "NamespaceMissing");
    assert_eq!(planned(json!([namespace, watching, watching]))["to"], "2.0.0");
    plan(json!([watching, file(json!({}))])).exits(2).stderr_has("Extension/draft twice");

    let pinned = file(json!({"version": "1.0.0"}));
    for apply in ["apply --server-side -f -", "apply -f -"] {
        site.node.kubectl(apply).stdin(pinned.to_string()).succeeds();
        site.wait_at("draft", "1.0.0", "Installed");
        assert_eq!(planned(json!([file(json!({}))]))["to"], "2.0.0", "a field that the file has lost goes");
        site.node
            .kubectl(r#"patch extension draft --type merge -p {"spec":{"updates":{"policy":"Manual"}}}"#)
            .succeeds();
        assert_eq!(planned(json!([file(json!({}))]))["to"], "1.0.0", "a field that was set by hand stays");
        site.node.kubectl(apply).stdin(file(json!({})).to_string()).succeeds();
        let spec = site.wait_at("draft", "1.0.0", "Installed")["spec"].take();
        assert_eq!(spec, file(json!({"updates": {"policy": "Manual"}}))["spec"]);
        site.remove("draft");
    }
}
