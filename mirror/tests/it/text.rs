//! Text from catalogs, bundles and locks stays text in every output.

use std::fs;

use ferry_testkit::{Bundle, Catalog, Output, Registry, ferry};
use serde_json::json;

const ODD: &str = "a\nFORGED\u{9b}2J\u{202e}\u{85}\u{7f}\u{ffff}\u{e0041}";

fn assert_is_text(text: &str) {
    for line in text.split('\n') {
        assert!(!line.trim_start().starts_with("FORGED"), "{text}");
        assert!(line.chars().all(|c| matches!(c, ' '..='~' | '\t')), "{line:?}");
    }
}

#[test]
fn odd_names_and_descriptions_stay_text() {
    let Some(registry) = Registry::start() else { return };
    let dir = tempfile::tempdir().unwrap();
    let run = |line: &str| -> Output {
        let output = ferry().line(line).dir(&dir).run();
        [&output.stdout, &output.stderr].into_iter().for_each(|text| assert_is_text(text));
        output
    };
    let odd = |version| {
        Bundle::new("app", version).channels(&[ODD]).env("MARK", ODD).edit_csv(|csv| {
            csv["spec"]["displayName"] = json!(ODD);
            csv["spec"]["description"] = json!(ODD.replace('\n', " "));
        })
    };
    Catalog::new().bundle(odd("1.0.0")).publish(&registry, "catalog:v1");
    let image = format!("docker://{}/catalog:v1", registry.host());

    let shown = run(&format!("catalog show {image} app --json")).exited(0).json();
    assert_eq!(shown["defaultChannel"], ODD);
    run(&format!("init {image} app")).exited(0);
    let config = fs::read_to_string(dir.path().join("imageset.yaml")).unwrap();
    assert_is_text(&config);
    let config = ferry_olm::yaml::parse_all(config.as_bytes()).unwrap();
    assert_eq!(config[0]["mirror"]["operators"][0]["packages"][0]["channels"][0]["name"], ODD);
    run("mirror -c imageset.yaml file://old").exited(0);

    // Whoever writes a lock chooses every string in it.
    let mut lock: serde_json::Value =
        serde_json::from_slice(&fs::read(dir.path().join("old/ferry.lock")).unwrap()).unwrap();
    for field in ["name", "package", "version"] {
        lock["catalogs"][0]["bundles"][0][field] = json!(ODD);
    }
    lock["gaps"] = json!([{"kind": "skipped", "name": format!("app{ODD}"), "reason": ODD}]);
    fs::write(dir.path().join("odd.lock"), lock.to_string()).unwrap();
    for (path, text) in odd("1.0.0").runs("quay.io/acme/app:1").files() {
        let path = dir.path().join("bundle").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // YAML allows these characters only as escapes.
        fs::write(path, ferry_olm::yaml::to_string(&serde_json::from_str(&text).unwrap()).unwrap()).unwrap();
    }

    let catalog = ["list IMAGE", "show IMAGE app", "graph IMAGE app"].map(|it| format!("catalog {it}"));
    let others = ["list odd.lock", "why app odd.lock", "diff old odd.lock", "bundle render bundle -n ops"];
    for line in catalog.iter().map(String::as_str).chain(others) {
        for flag in ["", " --json"] {
            run(&(line.replace("IMAGE", &image) + flag)).exited(0).stdout_has("\\nFORGED");
        }
    }
    for format in ["dot", "mermaid"] {
        run(&format!("catalog graph {image} app --format {format}")).exited(0).stdout_has("FORGED");
    }
    run(&format!("catalog show {image} app --channel absent")).exited(2).stderr_has("\\nFORGED");
    run("verify old --allow-unsigned --report report.html").exited(0);
    let page = fs::read_to_string(dir.path().join("report.html")).unwrap();
    assert!(page.contains("a\\nFORGED\\u{9b}2J\\u{202e}"), "{page}");
}
