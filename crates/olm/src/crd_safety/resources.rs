//! Whether a custom resource that exists survives the new schema of its CRD.

use std::collections::HashSet;

use serde_json::Value;

use super::defaults;
use super::keywords::refusals;
use super::path::Path;
use super::pattern::Patterns;
use super::pruning::{as_stored, is_zero, prune};
use super::rules::{Rules, Typed};

/// Judges the resources of one version of a CRD.
pub struct ResourceCheck<'a> {
    /// The version in which they are read.
    pub version: &'a str,
    old: &'a Value,
    new: &'a Value,
    across_versions: bool,
    patterns: Patterns,
    rules: Rules,
}

impl<'a> ResourceCheck<'a> {
    /// For two `openAPIV3Schema` values. `None` if they are equal.
    pub fn between(version: &'a str, old: &'a Value, new: &'a Value) -> Option<Self> {
        let (patterns, rules) = Default::default();
        (old != new).then_some(Self { version, old, new, across_versions: false, patterns, rules })
    }

    /// The schemas are of two API versions with no webhook between them. A default of the old one may then be dropped,
    /// since it comes back whenever the resource is read in that version.
    pub fn across_versions(self) -> Self {
        Self { across_versions: true, ..self }
    }

    /// Where `resource` would lose a value, stop validating or get another default. What ferry cannot evaluate is a
    /// fault too. Each names a field, and none quotes a value.
    pub fn faults(&self, resource: &Value) -> Vec<String> {
        let before = as_stored(self.old, resource);
        let (dropped, defaults) = (self.dropped(&before), defaults::changes(&before, self.old, self.new));
        [dropped, self.refused(&before), defaults].concat()
    }

    fn dropped(&self, before: &Value) -> Vec<String> {
        let (mut resource, mut faults) = (before.clone(), Vec::new());
        // A default such as `false` says no more than the field's absence does, and no edit could take it out.
        defaults::remove(&mut resource, self.old, &|default| self.across_versions || is_zero(default));
        prune(Path::ROOT, &mut resource, self.new, false, &mut |path, value| {
            faults.extend(holds_a_value(value).then(|| format!("`{path}` would be dropped")));
        });
        faults
    }

    /// A place that the old schema refuses too does not count.
    fn refused(&self, before: &Value) -> Vec<String> {
        let after = as_stored(self.new, before);
        let found = refusals(&after, self.new, &self.patterns);
        let (old, new) = (Typed { value: before, schema: self.old }, Typed { value: &after, schema: self.new });
        let places: HashSet<_> = found.iter().filter(|it| it.is_certain).map(|it| it.path.as_str()).collect();
        let broken = self.rules.faults(old, new, |path| places.contains(path));

        let known = if found.is_empty() { Vec::new() } else { refusals(before, self.old, &self.patterns) };
        let known: HashSet<_> = known.iter().map(|it| (&it.path, (!it.is_certain).then_some(&it.why))).collect();
        let fresh =
            found.iter().filter(|it| ![None, Some(&it.why)].iter().any(|why| known.contains(&(&it.path, *why))));
        fresh.map(|it| format!("`{}` {}", it.path, it.why)).chain(broken).collect()
    }
}

fn holds_a_value(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(holds_a_value),
        _ => true,
    }
}
