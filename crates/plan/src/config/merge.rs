//! Several configs as one.

use std::path::{Path, PathBuf};

use ferry_report::{Code, Exit, Failure, Finding};
use serde::Serialize;
use serde_json::{Value, json};

use super::{ChartRepository, Config, FileEntry, Kind, Location, Operator, Package, Releases, locate, read, read_file};

impl Config {
    /// What any of the files asks for. Where two say different things of one catalog, package or channel, it fails.
    pub fn load_all(paths: &[PathBuf]) -> Result<(Self, Vec<Finding>), Failure> {
        if let [path] = paths {
            return Self::load(path);
        }
        let (mut merger, mut lines) = (Merger { all: Self::default(), findings: Vec::new() }, 0);
        for path in paths {
            let (file, text) = (path.display().to_string(), read_file(path)?);
            merger.findings.extend(read::config(&file, &text, Kind::Mirror).1);
            // Read again with its lines counted on from the last file's, so that a line tells its file too.
            let mut config = read::config(&file, &("\n".repeat(lines) + &text), Kind::Mirror).0;
            merger.all.parts.push((lines, file.clone()));
            lines += text.matches(['\n', '\r']).count() + 1;
            config.anchor_paths(&file);
            merger.add(config);
        }
        let Merger { mut all, findings } = merger;
        all.file = Vec::from_iter(all.parts.iter().map(|(_, file)| file.as_str())).join(" and ");
        Ok((all, Failure::if_errors(Exit::Usage, findings)?))
    }

    /// Two files may mean different things by one relative path.
    fn anchor_paths(&mut self, file: &str) {
        let anchor = |path: &mut PathBuf| *path = locate(file, path);
        let sources = self.operators.iter_mut().map(|it| &mut it.catalog);
        let sources = sources.chain(self.additional_images.iter_mut().map(|it| &mut it.name));
        sources.filter_map(|source| source.layout.as_mut()).for_each(|layout| anchor(&mut layout.dir));
        for entry in self.files.iter_mut().chain(&mut self.manifests) {
            if let Location::Path(path) = &mut entry.location {
                anchor(path);
            }
        }
        self.helm.repositories.iter_mut().filter_map(|repository| repository.ca_file.as_mut()).for_each(anchor);
        for chart in self.helm.repositories.iter_mut().flat_map(|it| &mut it.charts).chain(&mut self.helm.local) {
            chart.path.iter_mut().chain(&mut chart.values_files).for_each(|path| anchor(&mut path.value));
        }
    }

    /// For a config that has taken entries from `other`.
    pub fn take_files_of(&mut self, other: &Self) {
        (self.file, self.parts) = (other.file.clone(), other.parts.clone());
    }

    /// `imageset.yaml:12`.
    pub fn place(&self, line: usize) -> String {
        match self.parts.iter().rfind(|(before, _)| *before < line) {
            Some((before, file)) => format!("{file}:{}", line - before),
            None => format!("{}:{line}", self.file),
        }
    }

    /// Finds a file or folder that the config names.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if self.parts.is_empty() { locate(&self.file, path) } else { path.to_owned() }
    }
}

struct Merger {
    all: Config,
    findings: Vec<Finding>,
}

/// What two files disagree on, with the line of each.
type Conflict = (String, [usize; 2]);

impl Merger {
    fn add(&mut self, new: Config) {
        let all = &mut self.all;
        let mut conflicts = Vec::new();
        match &all.parts[..] {
            [(_, first), .., (_, last)] if all.keep_source_host != new.keep_source_host => {
                let message = format!("{last}: `keepSourceHost` is given differently in {first}");
                self.findings.push(Finding::error(Code::Config, message).hint("make the two the same"));
            }
            _ => all.keep_source_host = new.keep_source_host,
        }
        all.archive_size = all.archive_size.into_iter().chain(new.archive_size).min();
        all.additional_images.extend(new.additional_images);
        all.blocked_images.extend(new.blocked_images);
        all.helm.local.extend(new.helm.local);
        let is_same = |a: &Operator, b: &Operator| a.place() == b.place();
        conflicts.extend(unite(&mut all.operators, new.operators, is_same, operator));
        let is_same = |a: &ChartRepository, b: &ChartRepository| a.name.value == b.name.value;
        conflicts.extend(unite(&mut all.helm.repositories, new.helm.repositories, is_same, repository));
        let is_same = |a: &FileEntry, b: &FileEntry| a.repository() == b.repository();
        for (held, new) in [(&all.files, &new.manifests), (&all.manifests, &new.files)] {
            let pairs = held.iter().flat_map(|a| new.iter().filter(move |b| is_same(a, b)).map(move |b| (a, b)));
            conflicts.extend(pairs.flat_map(|(a, b)| file_conflict(true, a, b)));
        }
        let file = |held: &mut FileEntry, new: FileEntry| file_conflict(differ(held, &new, ""), held, &new);
        conflicts.extend(unite(&mut all.files, new.files, is_same, file));
        conflicts.extend(unite(&mut all.manifests, new.manifests, is_same, file));
        match (&mut all.platform, new.platform) {
            (Some(held), Some(new)) => conflicts.extend(releases(held, new)),
            (held, new) => *held = held.take().or(new),
        }
        for (what, [first, second]) in conflicts {
            let message = format!("{}: {what} is given differently in {}", all.place(second), all.place(first));
            let hint = "make the two the same, or give one of the catalogs a `targetCatalog`";
            let hint = if what.contains("catalog") { hint } else { "make the two the same" };
            self.findings.push(Finding::error(Code::Config, message).hint(hint));
        }
    }
}

fn unite<T>(
    all: &mut Vec<T>,
    new: Vec<T>,
    is_same: impl Fn(&T, &T) -> bool,
    merge: impl Fn(&mut T, T) -> Vec<Conflict>,
) -> Vec<Conflict> {
    let mut conflicts = Vec::new();
    for item in new {
        match all.iter_mut().find(|held| is_same(held, &item)) {
            Some(held) => conflicts.extend(merge(held, item)),
            None => all.push(item),
        }
    }
    conflicts
}

/// Whether two entries differ in any key but `except`.
fn differ<T: Serialize>(a: &T, b: &T, except: &str) -> bool {
    let rest = |mut entry: Value| {
        entry.as_object_mut().map(|keys| keys.remove(except));
        entry
    };
    rest(json!(a)) != rest(json!(b))
}

fn conflict(is_one: bool, what: String, lines: [usize; 2]) -> Vec<Conflict> {
    Vec::from_iter(is_one.then_some((what, lines)))
}

fn file_conflict(is_one: bool, held: &FileEntry, new: &FileEntry) -> Vec<Conflict> {
    conflict(is_one, format!("the file or folder `{}`", new.name.value), [held.name.line, new.name.line])
}

fn operator(held: &mut Operator, new: Operator) -> Vec<Conflict> {
    // A list of packages cannot say "all, and this one with limits".
    let is_whole = held.packages.is_empty() || new.packages.is_empty();
    let has_limits = held.packages.iter().chain(&new.packages).any(|package| !package.is_plain());
    if differ(held, &new, "packages") || (is_whole && has_limits) {
        return vec![(format!("the catalog `{}`", new.place()), [held.catalog.line, new.catalog.line])];
    }
    if is_whole {
        held.packages.clear();
        return Vec::new();
    }
    unite(&mut held.packages, new.packages, |a, b| a.name.value == b.name.value, package)
}

fn package(held: &mut Package, mut new: Package) -> Vec<Conflict> {
    held.operands = held.operands.take().into_iter().chain(new.operands).reduce(|one, other| &one | &other);
    new.operands = held.operands.clone();
    let what = format!("the catalog's package `{}`", new.name.value);
    let takes_all = held.channels.is_empty() || new.channels.is_empty();
    let has_limits = held.channels.iter().chain(&new.channels).any(|channel| channel.versions.line().is_some());
    if differ(held, &new, "channels") || (takes_all && has_limits) {
        return vec![(what, [held.name.line, new.name.line])];
    }
    if takes_all {
        held.channels.clear();
        return Vec::new();
    }
    unite(
        &mut held.channels,
        new.channels,
        |a, b| a.name.value == b.name.value,
        |held, new| conflict(differ(held, &new, ""), what.clone(), [held.name.line, new.name.line]),
    )
}

fn repository(held: &mut ChartRepository, new: ChartRepository) -> Vec<Conflict> {
    let differs = held.url.value != new.url.value
        || held.ca_file != new.ca_file
        || held.charts.is_empty() != new.charts.is_empty();
    held.charts.extend(new.charts);
    conflict(differs, format!("the chart repository `{}`", new.name.value), [held.name.line, new.name.line])
}

fn releases(held: &mut Releases, new: Releases) -> Vec<Conflict> {
    if differ(held, &new, "channels") {
        return vec![("`platform`".to_owned(), [held.line, new.line])];
    }
    unite(
        &mut held.channels,
        new.channels,
        |a, b| a.name.value == b.name.value,
        |held, new| {
            let what = format!("the channel `{}`", new.name.value);
            conflict(differ(held, &new, ""), what, [held.name.line, new.name.line])
        },
    )
}
