//! `ferry catalog validate`, `list`, `show` and `graph`.

use std::fs;

use ferry_oci::build::{ImageBuilder, Layer};
use ferry_oci::{Descriptor, Platform, media_type};
use ferry_olm::catalog::CONFIGS_LABEL;
use ferry_testkit::{Bundle, Catalog, Image, Program, Registry, ferry};
use serde_json::json;
use tempfile::TempDir;

const ODD_CHANNEL: &str = "x\"] --> y\n\u{1b}[2J";

fn catalog() -> Catalog {
    let deprecation = json!({"reference": {"schema": "olm.bundle", "name": "db.v1.0.0"}, "message": "loses data"});
    let metadata = json!({
        "displayName": "Database",
        "keywords": ["SQL"],
        "installModes": [{"type": "OwnNamespace", "supported": true}],
        "annotations": {"alm-examples": r#"[{"kind": "Table", "metadata": {"name": "sample"}}]"#},
    });
    let head = Bundle::new("db", "2.0.0").skip_range("<2.0.0").provides_api("Table").requires_package("odf", ">=4.0.0");
    Catalog::new()
        .versions("db", &["1.0.0", "1.1.0"])
        .bundle(head.property("olm.csv.metadata", metadata))
        .bundle(Bundle::new("odf", "4.18.3-rhodf").channels(&[ODD_CHANNEL]))
        .blob(json!({"schema": "olm.deprecations", "package": "db", "entries": [deprecation]}))
}

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let blobs = catalog().build("example.com", "catalog:v1").blobs;
    fs::write(folder.path().join("catalog.json"), blobs.iter().map(|blob| format!("{blob}\n")).collect::<String>())
        .unwrap();
    folder
}

fn run(folder: &TempDir, line: &str) -> Program {
    ferry().arg("catalog").line(line).dir(folder)
}

#[test]
fn validate_names_every_fault_with_its_file() {
    let folder = folder();
    run(&folder, "validate .").succeeds().stdout_has("is valid: 2 packages, 2 channels, 4 bundles");
    fs::write(folder.path().join("README.md"), "Our catalog\n").unwrap();
    fs::write(folder.path().join("more.yaml"), "# more\n---\nschema: olm.channel\npackage: db\nname: empty\n").unwrap();
    run(&folder, "validate .")
        .exits(12)
        .stderr_has("README.md:1:")
        .stderr_has(".indexignore")
        .stderr_has("more.yaml:3:");
    let report = run(&folder, "validate . --json").exits(12).json();
    assert_eq!((&report["valid"], &report["findings"][1]["file"]), (&json!(false), &json!("more.yaml")));
    run(&folder, "validate catalog.json").succeeds();
    run(&folder, "validate example.com/catalog:v1").exits(2).stderr_has("docker://");
}

#[test]
fn list_filters_by_name_keyword_and_version() {
    let folder = folder();
    let channels = json!([{"name": "stable", "head": "db.v2.0.0", "versions": ["1.0.0", "1.1.0"]}]);
    let expected = json!([{"name": "db", "defaultChannel": "stable", "channels": channels}]);
    assert_eq!(run(&folder, "list . --version 1.x --json").succeeds().json(), expected);
    run(&folder, "list . --keyword sql").succeeds().stdout_has("2.0.0, 1.1.0, 1.0.0").never_says("odf");
    run(&folder, "list . --package odf --version >=4.18").succeeds().stderr_has("write `>=4.18.0-0`");
    run(&folder, "list . --package odff").exits(2).stderr_has("did you mean `odf`?");
    run(&folder, "list .").succeeds().never_says("\u{1b}");
}

#[test]
fn show_describes_the_head_or_a_version() {
    let folder = folder();
    let shown = run(&folder, "show . db").succeeds();
    for text in ["db 2.0.0", "Database", "OwnNamespace", "Table (example.com/v1)", "`odf >=4.0.0`", "Table sample"] {
        shown.stdout_has(text);
    }
    assert_eq!(run(&folder, "show . db --version 1.0 --json").succeeds().json()["bundle"]["deprecated"], "loses data");
}

#[test]
fn graph_draws_in_three_forms_and_names_stay_text() {
    let folder = folder();
    let expected = "channel stable
  2.0.0 (head)
  1.1.0 -> 2.0.0 (replaces)
  1.0.0 (deprecated) -> 1.1.0 (replaces); 2.0.0 (skipRange)
";
    assert_eq!(run(&folder, "graph . db").succeeds().stdout, expected);
    run(&folder, "graph . db --format mermaid").succeeds().stdout_has("c0b0 -.->|skipRange| c0b2");
    run(&folder, "graph . db --format dot").succeeds().stdout_has("c0b0 -> c0b1 [label=\"replaces\"");
    run(&folder, "graph . odf --format mermaid").succeeds().never_says("-->");
    run(&folder, "graph . odf --format dot").succeeds().stdout_has(r#"label="x\"] --> y\\n"#);
}

#[test]
fn an_image_streams_with_no_room_on_disk() {
    let Some(registry) = Registry::start() else { return };
    let upstream = catalog().publish(&registry, "catalog:v1");
    let list = |image: &str| ferry().line(format!("catalog list docker://{image}")).env("TMPDIR", "/nonexistent");
    list(&upstream.catalog).succeeds().stdout_has("db.v2.0.0");
    list(&upstream.bundles["db.v1.0.0"]).exits(12).stderr_has("it is a bundle image");
    list(&registry.push("plain:1", &Image::made_up("plain"))).exits(12).stderr_has("it is an ordinary image");
}

#[test]
fn bombs_are_refused_under_a_memory_cap() {
    let Some(registry) = Registry::start() else { return };
    let work = TempDir::new().unwrap();
    // Each thread's stack counts towards the cap.
    let capped = |line: &str| {
        let ferry = ferry().line(line).dir(&work).env("TOKIO_WORKER_THREADS", "2").env("RAYON_NUM_THREADS", "2");
        ferry.through(Program::new("prlimit").arg(format!("--data={}", 80 << 20)))
    };
    for (kind, path) in [("catalog", "configs/catalog.json"), ("bundle", "manifests/csv.yaml")] {
        let file = work.path().join(path);
        fs::create_dir(file.parent().unwrap()).unwrap();
        fs::File::create(file).unwrap().set_len(96 << 20).unwrap();
        Program::new("tar").line("-czf layer").arg(path).dir(&work).succeeds();
        let packed = fs::read(work.path().join("layer")).unwrap();
        let descriptor = Descriptor::of(media_type::OCI_LAYER_GZIP, &packed);
        let layer = Layer { diff_id: descriptor.digest, descriptor };
        let built = ImageBuilder::new(Platform::host()).layer(layer).label(CONFIGS_LABEL, "/configs").build().unwrap();
        let image = Image::from_parts(built.manifest, [built.config.to_vec(), packed]);
        let name = registry.push(&format!("{kind}:1"), &image);
        capped(&format!("{kind} validate docker://{name}")).exits(12).stderr_has("expands to over 200 times");
    }

    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let aliases = (1..12).map(level).collect::<String>();
    fs::write(work.path().join("aliases.yaml"), format!("schema: other\na0: &a0 text\n{aliases}")).unwrap();
    capped("catalog validate aliases.yaml").exits(12).stderr_has("aliases.yaml:");
}
