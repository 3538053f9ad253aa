//! The CEL rules of `x-kubernetes-validations` that a resource would newly break.

mod budget;
mod library;
mod program;
mod values;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;

use self::program::{Outcome, Program};
use super::path::Path;
use super::pattern::Patterns;
use super::pruning::{field_schema, is_same};
use crate::json::{entries, list, text};

/// The parser and the interpreter recurse with frames too large for an ordinary thread.
const STACK: usize = 128 << 20;
const LONGEST_SHOWN: usize = 160;

/// A value with its schema.
#[derive(Clone, Copy)]
pub(super) struct Typed<'a> {
    pub value: &'a Value,
    pub schema: &'a Value,
}

impl<'a> Typed<'a> {
    fn field(self, name: &str) -> Self {
        Self { value: &self.value[name], schema: field_schema(self.schema, name) }
    }

    fn item(self, at: usize) -> Self {
        Self { value: &self.value[at], schema: &self.schema["items"] }
    }

    /// The API server runs no rule on null.
    fn rules(self) -> &'a [Value] {
        if self.value.is_null() { &[] } else { list(&self.schema["x-kubernetes-validations"]) }
    }

    fn has_rule(self, rule: &Value) -> bool {
        let words = |rule: &'a Value| text(&rule["rule"]).trim();
        self.rules().iter().any(|it| words(it) == text(&rule["rule"]).trim() && is_optional(it) == is_optional(rule))
    }
}

fn is_optional(rule: &Value) -> bool {
    rule["optionalOldSelf"] == true
}

/// A rule that is new at its place, or that meets another value there.
struct Question<'a> {
    path: String,
    rule: &'a Value,
    old: Typed<'a>,
    new: Typed<'a>,
}

/// Compiles each rule when it is first needed.
#[derive(Default)]
pub(super) struct Rules {
    programs: Mutex<HashMap<String, Option<Arc<Program>>>>,
    patterns: Arc<Patterns>,
}

impl Rules {
    /// Takes one resource, as each of the schemas stores it. `is_refused` tells the places that have a fault already.
    pub fn faults(&self, old: Typed, new: Typed, is_refused: impl Fn(&str) -> bool) -> Vec<String> {
        let mut questions = Vec::new();
        collect(Path::ROOT, old, new, &mut questions);
        questions.retain(|question| !is_refused(&question.path));
        if questions.is_empty() {
            return Vec::new();
        }
        let answer_all = || {
            budget::start(self.patterns.clone());
            Vec::from_iter(questions.iter().map(|question| self.answer(question)))
        };
        // The thread also contains the library's panics.
        let outcomes = std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, answer_all).ok()?.join().ok()
        });
        let outcomes = outcomes.unwrap_or_else(|| vec![Outcome::Unknown; questions.len()]);
        questions.iter().zip(outcomes).filter_map(|(question, outcome)| question.fault(outcome)).collect()
    }

    /// A rule counts as holding if the resource broke it before, or broke one whose place it takes.
    fn answer(&self, &Question { rule, old, new, .. }: &Question) -> Outcome {
        let outcome = self.run(rule, new);
        let is_same_or_gone =
            |it: &&Value| if old.has_rule(rule) { it["rule"] == rule["rule"] } else { !new.has_rule(it) };
        let was_broken = || old.rules().iter().filter(is_same_or_gone).any(|it| self.run(it, old) == Outcome::Broken);
        if outcome == Outcome::Holds || was_broken() { Outcome::Holds } else { outcome }
    }

    fn run(&self, rule: &Value, on: Typed) -> Outcome {
        let source = text(&rule["rule"]);
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let program =
            programs.entry(source.to_owned()).or_insert_with(|| Program::compile(source).map(Arc::new)).clone();
        drop(programs);
        program.map_or(Outcome::Unknown, |program| program.run(on, is_optional(rule)))
    }
}

fn collect<'a>(path: Path, old: Typed<'a>, new: Typed<'a>, questions: &mut Vec<Question<'a>>) {
    if !new.schema.is_object() {
        return;
    }
    let is_unchanged = new.rules().is_empty() || is_same(old.value, new.value);
    let open = new.rules().iter().filter(|rule| !is_unchanged || !old.has_rule(rule));
    questions.extend(open.map(|rule| Question { path: path.to_string(), rule, old, new }));
    for at in 0..list(new.value).len() {
        collect(path.item(at), old.item(at), new.item(at), questions);
    }
    for (name, _) in entries(new.value) {
        collect(path.field(name), old.field(name), new.field(name), questions);
    }
}

impl Question<'_> {
    fn fault(&self, outcome: Outcome) -> Option<String> {
        let mut rule = Vec::from_iter(text(&self.rule["rule"]).split_whitespace()).join(" ");
        if let Some((end, _)) = rule.char_indices().nth(LONGEST_SHOWN) {
            rule.replace_range(end.., "…");
        }
        let path = match (self.path.as_str(), text(&self.rule["fieldPath"])) {
            (".", field) if !field.is_empty() => field.to_owned(),
            (path, field) => format!("{path}{field}"),
        };
        match outcome {
            Outcome::Holds => None,
            Outcome::Broken => Some(format!("`{path}` breaks the rule `{rule}`")),
            Outcome::Unknown => Some(format!("`{path}` must meet the rule `{rule}`, which ferry cannot evaluate")),
        }
    }
}
