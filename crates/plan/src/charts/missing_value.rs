//! Works out from Helm's refusal which values a chart lacks. Helm often gives only the author's message.

use std::collections::BTreeMap;

use regex::Regex;

use super::package::{Package, files};

const MAX_NESTING: usize = 4;

/// Paths such as `db.password`, as the values of the top chart would hold them. Empty if that cannot be told.
pub fn names(package: &Package, said: &str) -> Vec<String> {
    let found = from_schema(&package.metadata.name, said).or_else(|| {
        // Helm's paths name a sub-chart by its alias, which is also its key in the values.
        let [path] = matches(r"([^\s(\x22]+/templates/[^\s:]+):\d+", said).into_iter().next()?;
        let sub_charts: Vec<_> = path.split("/templates/").next()?.split("/charts/").skip(1).collect();
        let own = match matches(r"at <[$\w]*\.Values\.([\w.]+)>:\s+nil pointer", said).pop() {
            Some([name]) => name.to_owned(),
            None => from_required(package, said)?,
        };
        Some(vec![if own.starts_with("global.") { own } else { [&sub_charts[..], &[&own]].concat().join(".") }])
    });
    found.unwrap_or_default()
}

/// `values.schema.json`, in the words of Helm 3.18.5 and later, and of earlier ones.
fn from_schema(top: &str, said: &str) -> Option<Vec<String>> {
    let (_, faults) = said.split_once("in the following chart(s):")?;
    let pattern = r"(\S+): -|at '([^']*)': missing propert\w+ ((?:'[^']+'(?:, )?)+)|([\w.()]+): (\S+) is required";
    let (mut chart, mut names) = ("", Vec::new());
    for fault in Regex::new(pattern).ok()?.captures_iter(faults) {
        let part = |a, b| fault.get(a).or(fault.get(b)).map(|part| part.as_str());
        chart = fault.get(1).map_or(chart, |name| name.as_str());
        let (Some(parent), Some(keys)) = (part(2, 4), part(3, 5)) else { continue };
        let parent = parent.split('/').filter(|part| !part.is_empty() && *part != "(root)");
        let parent: Vec<_> = (chart != top).then_some(chart).into_iter().chain(parent).collect();
        names.extend(keys.split(", ").map(|key| [&parent[..], &[key.trim_matches('\'')]].concat().join(".")));
    }
    Some(names)
}

/// The value that a `required` guards: the one on the line that Helm names, or else the one with that message.
fn from_required(package: &Package, said: &str) -> Option<String> {
    let [file, line, message] = matches(r"execution error at \(\S*(/templates/\S+):(\d+):\d+\): (.*)", said).pop()?;
    let mut templates = BTreeMap::new();
    collect_templates(&package.bytes, 0, &mut templates);
    let action = Regex::new(r"(?s)\{\{.*?\}\}").ok()?;
    let guards = templates.iter().flat_map(|(path, text)| {
        action.find_iter(text).filter(|action| action.as_str().contains("required")).filter_map(move |action| {
            let is_there = path.ends_with(file) && text[..action.start()].split('\n').count().to_string() == line;
            let [name] = matches(r"\.Values\.([\w.]+)", action.as_str()).pop()?;
            Some(((action.as_str().contains(message), is_there), name))
        })
    });
    let (signs, name) = guards.max_by_key(|(signs, _)| *signs)?;
    (signs != (false, false)).then(|| name.to_owned())
}

fn collect_templates(packed: &[u8], depth: usize, templates: &mut BTreeMap<String, String>) {
    for (path, content) in files(packed).unwrap_or_default() {
        if path.contains("/templates/") {
            templates.insert(path, String::from_utf8_lossy(&content).into_owned());
        } else if path.ends_with(".tgz") && path.contains("/charts/") && depth < MAX_NESTING {
            collect_templates(&content, depth + 1, templates);
        }
    }
}

fn matches<'a, const N: usize>(pattern: &str, text: &'a str) -> Vec<[&'a str; N]> {
    Regex::new(pattern).map(|it| it.captures_iter(text).map(|found| found.extract().1).collect()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_names_its_values_in_either_wording() {
        let start = "values don't meet the specifications of the schema(s) in the following chart(s):";
        let new = format!("{start} top: - at '': missing properties 'a', 'b' db: - at '/auth': missing property 'c'");
        let old = format!("{start} top: - (root): a is required - (root): b is required db: - auth: c is required");
        for said in [new, old] {
            assert_eq!(from_schema("top", &said).unwrap(), ["a", "b", "db.auth.c"]);
        }
    }
}
