//! `registries.conf`: which registries are insecure, blocked, moved or mirrored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use ferry_report::{Code, Finding};
use serde::{Deserialize, de::IgnoredAny};
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

use crate::{
    Error, Result,
    options::{env_path, user_containers_path},
};

#[derive(Default)]
pub(crate) struct RegistriesConf {
    /// By prefix, in lower case as the names are.
    rules: BTreeMap<String, Rule>,
    pub credential_helpers: Option<Vec<String>>,
    /// What podman passes over in silence.
    unused: Vec<Finding>,
}

/// A place to look for an image.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Location {
    /// `HOST/PATH`, without tag or digest.
    pub name: String,
    pub insecure: bool,
}

/// The other keys at the top are about short names, which always mean Docker Hub here.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    credential_helpers: Option<Vec<String>>,
    #[serde(default)]
    registry: Vec<Rule>,
    /// The first version of the format: lists named `insecure`, `block` and `search`.
    #[serde(default)]
    registries: BTreeMap<String, OldList>,
}

#[derive(Deserialize)]
struct OldList {
    #[serde(default)]
    registries: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Rule {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pull_from_mirror: Pull,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

/// The reads that a mirror serves.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pull {
    #[default]
    #[serde(alias = "")]
    All,
    DigestOnly,
    TagOnly,
}

impl RegistriesConf {
    pub(crate) fn load() -> Result<Self> {
        let mut conf = Self::default();
        for path in paths() {
            let added = ferry_report::read_text(&path)
                .map_err(|error| error.to_string())
                .and_then(|text| conf.add(&path, &text));
            added.map_err(|fault| {
                Error::config(format!("cannot use `{}`: {fault}", path.display()))
                    .with_hint("correct it, or name another file in CONTAINERS_REGISTRIES_CONF")
            })?;
        }
        Ok(conf)
    }

    fn add(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let read = |mut table: Spanned<DeTable>| {
            lower_case(table.get_mut());
            File::deserialize(Deserializer::from(table))
        };
        let file = DeTable::parse(text).and_then(read).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        self.credential_helpers = file.credential_helpers.or(self.credential_helpers.take());
        for (list, names) in file.registries.into_iter().filter(|(list, _)| list != "search") {
            for name in names.registries {
                let rule = self.rules.entry(name.trim_end_matches('/').to_ascii_lowercase()).or_default();
                rule.insecure |= list == "insecure";
                rule.blocked |= list == "block";
                path.clone_into(&mut rule.file);
            }
        }
        check_conflicts(&file.registry)?;
        let mut prefixes = BTreeSet::new();
        for rule in file.registry {
            let mirrors = rule.mirror.iter().map(|mirror| &mirror.location);
            if let Some(url) = mirrors.chain([&rule.prefix, &rule.location]).find(|name| name.contains("://")) {
                return Err(format!("`{url}` must be written without a scheme"));
            }
            let prefix = if rule.prefix.is_empty() { &rule.location } else { &rule.prefix }.trim_end_matches('/');
            if prefix.is_empty() {
                return Err("a [[registry]] has neither `prefix` nor `location`".to_owned());
            }
            let mut unused = |what: String, hint: &str| {
                let message = format!("{what} for `{prefix}` in `{}` is not applied", path.display());
                self.unused.push(Finding::warning(Code::RuleUnused, message).hint(hint));
            };
            for key in rule.unknown.keys() {
                unused(format!("`{key}` in the rule"), "podman knows no such key either; check its spelling");
            }
            for key in rule.mirror.iter().flat_map(|mirror| mirror.unknown.keys()) {
                unused(format!("`{key}` in a mirror"), "a rule's own keys must come before its [[registry.mirror]]");
            }
            if prefixes.insert(prefix.to_ascii_lowercase()) {
                self.rules.insert(prefix.to_ascii_lowercase(), Rule { file: path.to_owned(), ..rule });
            } else {
                unused("a second rule".to_owned(), "as in podman, the first rule of a file counts; join the two");
            }
        }
        Ok(())
    }

    /// The rule with the longest prefix of `name`, and the rest of `name` after that prefix.
    fn rule<'a>(&self, name: &'a str) -> Option<(&Rule, &'a str)> {
        let host = name.split('/').next().unwrap_or_default();
        let rest = |prefix: &str| match prefix.strip_prefix('*') {
            Some(domain) => host.split(':').next()?.ends_with(domain).then(|| &name[host.len()..]),
            None => name.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/')),
        };
        let matches = self.rules.iter().filter_map(|(prefix, rule)| Some((prefix.len(), rule, rest(prefix)?)));
        matches.max_by_key(|(length, ..)| *length).map(|(_, rule, rest)| (rule, rest))
    }

    pub(crate) fn warnings(&self) -> Vec<Finding> {
        // Rules are looked up by repository, so those for one tag or digest never apply.
        let names_image = |prefix: &String| prefix.split_once('/').is_some_and(|(_, path)| path.contains([':', '@']));
        let warning = |(key, rule): (&String, &Rule)| {
            let prefix = [&rule.prefix, &rule.location].into_iter().find(|written| !written.is_empty()).unwrap_or(key);
            let message = format!("the rule for `{prefix}` in `{}` is not applied", rule.file.display());
            Finding::warning(Code::RuleUnused, message).hint(
                "give a prefix with no tag or digest; `blockedImages` in the config keeps one image out of a mirror",
            )
        };
        self.rules.iter().filter(|(key, _)| names_image(key)).map(warning).chain(self.unused.clone()).collect()
    }

    pub(crate) fn is_insecure(&self, name: &str) -> bool {
        self.rule(name).is_some_and(|(rule, _)| rule.insecure)
    }

    pub(crate) fn is_blocked(&self, name: &str) -> bool {
        self.rule(name).is_some_and(|(rule, _)| rule.blocked)
    }

    /// Where to read `name` from: those of its mirrors that serve any of the `wanted` reads, then the registry itself.
    pub(crate) fn locations(&self, name: &str, wanted: Pull) -> Vec<Location> {
        let Some((rule, rest)) = self.rule(name) else {
            return vec![Location { name: name.to_owned(), insecure: false }];
        };
        let at = |location: &str, insecure| match location.trim_end_matches('/') {
            "" => Location { name: name.to_owned(), insecure },
            location => Location { name: format!("{location}{rest}"), insecure },
        };
        let serves = |mirror: &&Mirror| {
            let served = if rule.mirror_by_digest_only { Pull::DigestOnly } else { mirror.pull_from_mirror };
            served == wanted || served == Pull::All || wanted == Pull::All
        };
        let mirrors = rule.mirror.iter().filter(serves).map(|mirror| at(&mirror.location, mirror.insecure));
        mirrors.chain([at(&rule.location, rule.insecure)]).collect()
    }
}

/// podman reads `Blocked` as `blocked`.
fn lower_case(table: &mut DeTable) {
    fn within(value: &mut DeValue) {
        match value {
            DeValue::Table(table) => lower_case(table),
            DeValue::Array(items) => items.iter_mut().for_each(|item| within(item.get_mut())),
            _ => {}
        }
    }
    for (mut key, mut value) in std::mem::take(table) {
        key.get_mut().to_mut().make_ascii_lowercase();
        within(value.get_mut());
        table.insert(key, value);
    }
}

/// Refuses what podman does: one file's rules for one location that disagree about it.
fn check_conflicts(rules: &[Rule]) -> Result<(), String> {
    let mut firsts = BTreeMap::new();
    for rule in rules {
        let name = if rule.location.is_empty() { &rule.prefix } else { &rule.location }.trim_end_matches('/');
        let first: &Rule = firsts.entry(name).or_insert(rule);
        for (key, differs) in
            [("blocked", first.blocked != rule.blocked), ("insecure", first.insecure != rule.insecure)]
        {
            if differs {
                return Err(format!("two rules for `{name}` disagree about `{key}`"));
            }
        }
    }
    Ok(())
}

/// The main file, then the drop-ins. The user's main file hides the system's files.
fn paths() -> Vec<PathBuf> {
    const DROP_INS: &str = "registries.conf.d";
    let system = Path::new("/etc/containers");
    let own = env_path("CONTAINERS_REGISTRIES_CONF").or_else(|| user_containers_path("registries.conf"));
    let folders = own.is_none().then(|| system.join(DROP_INS)).into_iter().chain(user_containers_path(DROP_INS));
    let drop_ins = folders.flat_map(|folder| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "conf"));
        files.sort();
        files
    });
    let main = own.clone().or_else(|| Some(system.join("registries.conf")).filter(|path| path.exists()));
    main.into_iter().chain(drop_ins).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONF: &str = r#"
        unqualified-search-registries = ["docker.io"]
        [[registry]]
        prefix = "quay.io/acme"
        location = "moved.example/a"
        [[registry.mirror]]
        location = "cache.example/q"
        pull-from-mirror = "digest-only"
        [[registry]]
        location = "Quay.io"
        blocked = true
        [[registry]]
        prefix = "*.lab"
        insecure = true
    "#;

    fn conf(text: &str) -> Result<RegistriesConf, String> {
        let mut conf = RegistriesConf::default();
        conf.add(Path::new("conf.d/lab.conf"), text).map(|()| conf)
    }

    #[test]
    fn only_the_longest_prefix_applies() {
        let conf = conf(CONF).unwrap();
        let names = |name, wanted| Vec::from_iter(conf.locations(name, wanted).into_iter().map(|at| at.name));
        assert_eq!(names("quay.io/acme/app", Pull::DigestOnly), ["cache.example/q/app", "moved.example/a/app"]);
        assert_eq!(names("quay.io/acme/app", Pull::TagOnly), ["moved.example/a/app"]);
        assert!(!conf.is_blocked("quay.io/acme/app") && conf.is_blocked("quay.io/acme2/app"));
        assert!(conf.is_insecure("a.b.lab:5000/app") && !conf.is_insecure("a.label/app"));
        assert_eq!(names("a.lab/app", Pull::DigestOnly), ["a.lab/app"]);
    }

    #[test]
    fn a_rule_for_one_image_is_named_as_unused() {
        for (prefix, warnings) in [("a.lab:50/app:1", 1), ("a.lab/app@sha256", 1), ("a.lab:50/app", 0), ("a.lab:50", 0)]
        {
            let conf = conf(&format!("[[registry]]\nprefix = '{prefix}'\nblocked = true")).unwrap();
            assert_eq!(conf.warnings().len(), warnings, "{prefix}");
            assert!(conf.warnings().iter().all(|warning| warning.message.contains("`conf.d/lab.conf`")));
        }
    }

    #[test]
    fn reads_the_first_format() {
        assert!(conf("[registries.insecure]\nregistries = ['old:5000']").unwrap().is_insecure("old:5000/app"));
    }

    #[test]
    fn a_wrong_value_gets_its_line() {
        let fault = conf("[[registry]]\nlocation = 'a.example'\ninsecure = 'yes'").err().unwrap();
        assert!(fault.starts_with("line 3: invalid type"), "{fault}");
    }

    #[test]
    fn the_first_rule_of_the_last_file_counts() {
        let rule = |location: &str| format!("[[registry]]\nprefix = 'a.lab'\nlocation = '{location}'\n");
        let mut conf = conf(&rule("early.lab")).unwrap();
        conf.add(Path::new("late.conf"), &(rule("first.lab") + &rule("second.lab"))).unwrap();
        assert_eq!(conf.locations("a.lab/app", Pull::All)[0].name, "first.lab/app");
        assert_eq!(conf.warnings()[0].message, "a second rule for `a.lab` in `late.conf` is not applied");
    }
}
