//! The generated pages in docs/reference. scripts/reference writes them again.

use std::fmt::Write;
use std::fs;

use ferry_testkit::{binary, repository_path};
use serde_json::Value;

use crate::first_use::PROGRAMS;

#[test]
fn the_generated_pages_are_current() {
    let commands = PROGRAMS.map(|program| (program, binary(program).arg("manual").succeeds().stdout));
    for (name, text) in commands.into_iter().chain([("api", api_page())]) {
        let path = repository_path(&format!("docs/reference/{name}.md"));
        if std::env::var_os("FERRY_WRITE_REFERENCE").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == text, "{} is out of date; run scripts/reference", path.display());
    }
}

fn api_page() -> String {
    let crds = ferry_olm::yaml::parse_all(binary("ferry-installer").arg("crds").succeeds().stdout.as_bytes()).unwrap();
    let mut page =
        "# The cluster API\n\nEvery field, from `ferry-installer crds`. `kubectl explain` gives the same texts.\n"
            .to_owned();
    for crd in &crds {
        let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
        let schema = &version["schema"]["openAPIV3Schema"];
        let [kind, group, name, scope] =
            [&spec["names"]["kind"], &spec["group"], &version["name"], &spec["scope"]].map(text);
        writeln!(page, "\n## {kind}\n\n`{group}/{name}`, scope: {scope}. {}\n", text(&schema["description"])).unwrap();
        page += "| field | type | meaning |\n|---|---|---|\n";
        add_fields(&mut page, "", schema);
    }
    page
}

fn add_fields(page: &mut String, prefix: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let default = field.get("default").map(|default| format!(", default `{default}`"));
        let note = if is_required { ", required".to_owned() } else { default.unwrap_or_default() };
        writeln!(page, "| `{prefix}{name}` | {}{note} | {} |", type_of(field), text(&field["description"])).unwrap();
        // Kubernetes documents its own types.
        if !prefix.ends_with(".config.") && name != "conditions" {
            add_fields(page, &format!("{prefix}{name}."), field);
            add_fields(page, &format!("{prefix}{name}[]."), &field["items"]);
        }
    }
}

fn type_of(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(values), _) => {
            Vec::from_iter(values.iter().filter_map(Value::as_str).map(|it| format!("`{it}`"))).join(" or ")
        }
        (_, Some("array")) => format!("list of {}", type_of(&schema["items"])),
        (_, kind) => kind.unwrap_or("any").to_owned(),
    }
}

/// Fit for a cell of a table.
fn text(value: &Value) -> String {
    Vec::from_iter(value.as_str().unwrap_or_default().split_whitespace()).join(" ").replace('|', "\\|")
}
