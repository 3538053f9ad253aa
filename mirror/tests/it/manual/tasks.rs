//! Runs the pages of docs/tasks in the order of docs/README.md, on one node with real pods.
//!
//! A `sh` block must succeed. Each command of a `console` block is repeated until it prints the lines below it, where
//! `…` stands for anything. A comment that starts with `test:` does what the page leaves to the world, with the
//! functions of testdata/manual/stage.sh.

use std::collections::BTreeSet;
use std::fs;

use ferry_testkit::{Node, Program, eventually, ferry, repository_path};
use regex::Regex;

use super::page;

/// Where the pages' commands run.
struct Reader {
    node: Node,
    home: tempfile::TempDir,
}

impl Reader {
    fn shell(&self, script: &str) -> Program {
        let stage = repository_path("testdata/manual/stage.sh");
        let bash = Program::new("bash").arg("-c").arg(format!("source \"$0\"\n{script}")).arg(stage);
        let release = std::env::var_os("FERRY_RELEASE").unwrap_or_default();
        let bash = bash.env("BUILT", ferry().path().parent().unwrap()).env("FERRY_RELEASE", release);
        self.node.inside(bash.env("HOME", self.home.path()).dir(&self.home))
    }

    fn follow(&self, text: &str) {
        let steps = Regex::new(r"(?s)<!-- test:(.*?)-->|```sh\n(.*?)```|```console(\n.*?)```").unwrap();
        for step in steps.captures_iter(text) {
            match step.get(1).or(step.get(2)) {
                Some(script) => drop(self.shell(script.as_str()).succeeds()),
                None => step[3].split("\n$ ").skip(1).for_each(|session| self.compare(session)),
            }
        }
    }

    fn compare(&self, session: &str) {
        let (command, shown) = session.split_once('\n').unwrap();
        let pattern = |line| format!("^{}$", regex::escape(&squeezed(line)).replace('…', ".*"));
        let patterns = Vec::from_iter(shown.lines().map(|line| Regex::new(&pattern(line)).unwrap()));
        eventually(session, || {
            let output = self.shell(&format!("{command} 2>&1")).run();
            let mut lines = output.stdout.lines().map(squeezed);
            let has_lines = patterns.iter().all(|pattern| lines.any(|line| pattern.is_match(&line)));
            if has_lines && (output.code == Some(0)) != shown.contains("error:") { Ok(()) } else { Err(output) }
        });
    }
}

fn squeezed(line: &str) -> String {
    Vec::from_iter(line.split_whitespace()).join(" ")
}

#[test]
fn each_page_works_as_written() {
    let index = page("README.md");
    let links = Regex::new(r"\]\(tasks/([a-z-]+\.md)\)").unwrap();
    let names = Vec::from_iter(links.captures_iter(&index).map(|link| link[1].to_owned()));
    let files = fs::read_dir(repository_path("docs/tasks")).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(
        BTreeSet::from_iter(names.iter().map(Into::into)),
        BTreeSet::from_iter(files),
        "the index lists each task"
    );

    let home = tempfile::tempdir().unwrap();
    let Some(node) = Node::full() else { return };
    let reader = Reader { node, home };
    reader.shell("set_stage").succeeds();
    for name in names {
        eprintln!("docs/tasks/{name}");
        let text = page(&format!("tasks/{name}"));
        assert!(text.contains("```sh\n"), "{name} has no commands");
        reader.follow(&text);
    }
}
