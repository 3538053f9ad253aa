//! Nothing is missing from the manual, and its links lead somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ferry_testkit::{ferry, repository_path};
use regex::Regex;

use super::page;

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// The variants of the installer's `Reason`.
fn reasons() -> BTreeSet<String> {
    let code = fs::read_to_string(repository_path("installer/src/api/problem.rs")).unwrap();
    let variants = code.split_once("pub enum Reason {").unwrap().1.split_once('}').unwrap().0;
    Regex::new(r"(?m)^ +(\w+),").unwrap().captures_iter(variants).map(|found| found[1].to_owned()).collect()
}

#[test]
fn troubleshooting_has_each_reason_and_exit_code() {
    let (text, reasons) = (page("troubleshooting.md"), reasons());
    assert!(reasons.len() > 50, "the search has stopped finding reasons: {reasons:?}");
    let first_cells = String::from_iter(text.lines().filter_map(|row| row.split('|').nth(1)));
    let missing = Vec::from_iter(reasons.iter().filter(|reason| !first_cells.contains(&format!("`{reason}`"))));
    assert!(missing.is_empty(), "docs/troubleshooting.md lacks {missing:?}");

    let help = ferry().arg("--help").succeeds().stdout;
    let codes = help.split_once("Exit codes:\n").unwrap().1.lines().filter_map(|line| line.split_whitespace().next());
    for code in codes.filter(|code| code.parse::<u8>().is_ok()) {
        assert!(text.contains(&format!("\n| {code} |")), "docs/troubleshooting.md lacks exit code {code}");
    }
}

#[test]
fn each_page_is_in_the_index_and_each_link_leads_to_a_heading() {
    let (docs, index) = (repository_path("docs"), page("README.md"));
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let mut faults = Vec::new();
    for file in files_below(&docs).into_iter().chain([repository_path("README.md")]) {
        let name = file.strip_prefix(&docs).unwrap_or(&file).display().to_string();
        if !file.ends_with("README.md") && !index.contains(&format!("]({name})")) {
            faults.push(format!("docs/README.md lacks {name}"));
        }
        for found in link.captures_iter(&fs::read_to_string(&file).unwrap()) {
            let target = if found[1].is_empty() { file.clone() } else { file.with_file_name(&found[1]) };
            let has_heading = |anchor: regex::Match| anchors(&target).contains(anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                faults.push(format!("{name}: {} leads nowhere", &found[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// As GitHub makes them from headings.
fn anchors(file: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(file).unwrap().to_lowercase();
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    headings.map(|it| it.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")).collect()
}
