//! Small catalogs, written one bundle a line.
//!
//! A line is `PACKAGE VERSION` and then any of `in=CHANNEL,..` (default `stable`), `replaces=VERSION`,
//! `skips=VERSION,..`, `range=RANGE`, `needs=PACKAGE:RANGE`, `api=KIND`, `wants=KIND` and `image=NAME`. In a range, `_` is
//! a space. A version may leave out parts that are 0. A package's first channel is its default.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub fn blobs(text: &str) -> Vec<Value> {
    let (mut packages, mut blobs) = (BTreeMap::new(), Vec::new());
    let mut channels: BTreeMap<(&str, &str), Vec<Value>> = BTreeMap::new();
    for line in text.split(['\n', ';']).filter(|line| !line.trim().is_empty()) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (package, version) = (words[0], in_full(words[1]));
        let name = |version: &str| format!("{package}.v{}", in_full(version));
        let (mut entry, mut listed_in) = (json!({"name": name(words[1])}), "stable");
        let mut properties = vec![property("olm.package", json!({"packageName": package, "version": version}))];
        let mut image = format!("example.com/bundles/{package}:v{}", version.replace('+', "-"));
        for (key, value) in words[2..].iter().map(|word| word.split_once('=').unwrap()) {
            let gvk = json!({"group": "example.com", "version": "v1", "kind": value});
            match key {
                "in" => listed_in = value,
                "image" => image = value.to_owned(),
                "replaces" => entry["replaces"] = name(value).into(),
                "skips" => entry["skips"] = value.split(',').map(name).collect(),
                "range" => entry["skipRange"] = value.replace('_', " ").into(),
                "api" => properties.push(property("olm.gvk", gvk)),
                "wants" => properties.push(property("olm.gvk.required", gvk)),
                "needs" => {
                    let (package, range) = value.split_once(':').unwrap_or((value, ">=0.0.0"));
                    let value = json!({"packageName": package, "versionRange": range.replace('_', " ")});
                    properties.push(property("olm.package.required", value));
                }
                _ => panic!("unknown key in `{line}`"),
            }
        }
        for channel in listed_in.split(',') {
            packages.entry(package).or_insert(channel);
            channels.entry((package, channel)).or_default().push(entry.clone());
        }
        blobs.push(json!({"schema": "olm.bundle", "package": package, "name": name(words[1]), "image": image, "properties": properties}));
    }
    blobs.extend(
        packages
            .iter()
            .map(|(name, channel)| json!({"schema": "olm.package", "name": name, "defaultChannel": channel})),
    );
    for ((package, name), entries) in channels {
        blobs.push(json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries}));
    }
    blobs
}

fn in_full(version: &str) -> String {
    format!("{version}{}", ".0".repeat(2_usize.saturating_sub(version.matches('.').count())))
}

pub fn property(kind: &str, value: Value) -> Value {
    json!({"type": kind, "value": value})
}

/// Adds a property to the bundle `name`.
pub fn add_property(blobs: &mut [Value], name: &str, kind: &str, value: Value) {
    let bundle = blobs.iter_mut().find(|blob| blob["name"] == name).unwrap();
    bundle["properties"].as_array_mut().unwrap().push(property(kind, value));
}

pub fn stream(blobs: &[Value]) -> String {
    blobs.iter().map(|blob| format!("{blob}\n")).collect()
}
