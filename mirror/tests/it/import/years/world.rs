//! Upstream, three teams' bastions and one inside registry, and what each step does to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::Arc,
};

use ferry_archive::lock::Lock;
use ferry_oci::{Descriptor, Digest, Reference, build, media_type};
use ferry_olm::catalog::{CatalogImage, Keep};
use ferry_testkit::{Bundle, Catalog, Emulated, Image, Output, Profile, Program, Registry};
use serde_json::{Value, json};

use super::{
    model::{self, Build, Head, Model, Name},
    steps::{Making, PACKAGES, Retire, Step, TEAMS, TOOLS},
};
use crate::{
    bastion::Bastion,
    import::{collect_garbage, kill_after_writes},
};

#[derive(Default)]
struct Team {
    packages: u8,
    tools: u8,
    catalog_tag: u32,
    shares_catalog: bool,
    other_sources: u8,
    archives: Vec<Arc<Lock>>,
    /// The archives that an import was tried with and not refused.
    begun: Vec<usize>,
}

pub struct World {
    bastion: Bastion,
    inside: Registry,
    /// What ferry takes the inside registry for.
    emulated: Option<Emulated>,
    /// Each package's minor versions, and how often each was rebuilt.
    versions: [BTreeMap<u32, u32>; PACKAGES.len()],
    generations: [u32; TOOLS.len()],
    /// What upstream has under each name.
    pushed: BTreeMap<String, Digest>,
    teams: [Team; TEAMS],
    model: Model,
    pub outcomes: BTreeMap<&'static str, usize>,
}

fn chosen<'a>(names: &'a [&'a str], bits: u8) -> impl Iterator<Item = (usize, &'a str)> {
    names.iter().copied().enumerate().filter(move |(at, _)| bits & (1 << at) != 0)
}

fn tiny_image(config: Value) -> Image {
    let (config, layer) = (config.to_string().into_bytes(), b"a layer".to_vec());
    let manifest = build::manifest(json!({
        "schemaVersion": 2, "mediaType": media_type::OCI_MANIFEST, "config": Descriptor::of(media_type::OCI_CONFIG, &config),
        "layers": [Descriptor::of(media_type::OCI_LAYER_GZIP, &layer)],
    }));
    Image::from_parts(manifest.unwrap(), [config, layer])
}

impl World {
    pub fn new(profile: Option<Profile>) -> Option<Self> {
        let inside = Registry::start()?;
        let team = |packages, tools| Team { packages, tools, catalog_tag: 1, ..Team::default() };
        Some(Self {
            bastion: Bastion::with(&[])?,
            emulated: profile.map(|profile| Emulated::start(&inside, profile)),
            inside,
            versions: PACKAGES.map(|_| BTreeMap::from([(0, 0)])),
            generations: [0; TOOLS.len()],
            pushed: BTreeMap::new(),
            teams: [team(0b011, 0b11), team(0b010, 0b11), team(0, 0b11)],
            model: Model::default(),
            outcomes: BTreeMap::new(),
        })
    }

    pub fn take(&mut self, step: Step) -> Result<(), String> {
        let before: Vec<_> = self.model.live().cloned().collect();
        let Some(is_allowed) = self.act(step)? else { return Ok(()) };
        self.model.check_moves(&self.inside, &before, is_allowed)?;
        self.model.check_content(&self.inside)?;
        if self.teams.iter().any(|team| !team.begun.is_empty()) {
            let audit = self.audit();
            let is_empty = self.model.live().count() == 0 && audit.stderr.contains("imported nothing");
            self.count("audited");
            return if audit.code == Some(0) || is_empty {
                Ok(())
            } else {
                Err(format!("rule 6: no rule is broken\n{audit}"))
            };
        }
        Ok(())
    }

    fn host(&self) -> &str {
        self.emulated.as_ref().map_or(self.inside.host(), Emulated::host)
    }

    fn count(&mut self, outcome: &'static str) {
        *self.outcomes.entry(outcome).or_default() += 1;
    }

    /// `Some` if the registry may have changed, with whether an admin allowed removals.
    fn act(&mut self, step: Step) -> Result<Option<bool>, String> {
        match step {
            Step::Publish { package } => {
                let next = self.versions[package].keys().last().unwrap() + 1;
                self.versions[package].insert(next, 0);
            }
            Step::Withdraw { package } if self.versions[package].len() > 1 => _ = self.versions[package].pop_first(),
            Step::Withdraw { .. } => {}
            Step::Rebuild { package } => *self.versions[package].values_mut().last().unwrap() += 1,
            Step::MoveTag { tool } => self.generations[tool] += 1,
            Step::Configure { team, packages, tools } => {
                self.teams[team].packages = if team < 2 { packages } else { 0 };
                self.teams[team].tools = tools;
            }
            Step::NextCatalogTag { team } => self.teams[team].catalog_tag += 1,
            Step::ShareCatalog { team } => self.teams[team].shares_catalog = true,
            Step::OtherSource { team, tool } => self.teams[team].other_sources ^= 1 << tool,
            Step::Mirror { team, how } => self.mirror(team, how)?,
            Step::Install { team, package } => self.install(team, package),
            Step::Sabotage { pick } => self.sabotage(pick)?,
            Step::SignInside { tool } => self.sign_inside(tool),
            Step::Import { team, age, allows } => {
                let Some(archive) = self.teams[team].archives.len().checked_sub(1 + age) else { return Ok(None) };
                let output = self.import(team, &[archive], self.host()).args(allows.then_some("--allow-removal")).run();
                return self.imported(team, archive, &output).map(|is_allowed| Some(allows || is_allowed));
            }
            Step::ImportAll { team } => return self.import_all(team),
            Step::ImportAtOnce { teams } => return self.import_at_once(teams),
            Step::ImportBesidePrune { team } => {
                let Some(archive) = self.teams[team].archives.len().checked_sub(1) else { return Ok(None) };
                let import = self.import(team, &[archive], self.host()).spawn();
                let (pruned, output) = (self.prune(self.host()).run(), import.wait());
                self.pruned(&pruned)?;
                return self.imported(team, archive, &output).map(Some);
            }
            Step::KillImport { team, after_writes } => return self.kill_import(team, after_writes),
            Step::Prune { retire } => return self.retire(retire).map(|()| Some(false)),
            Step::KillPrune { after_writes } => {
                let output = kill_after_writes(self.host(), after_writes, |host| self.prune(host));
                match output {
                    Some(output) => self.pruned(&output)?,
                    None => self.count("killed"),
                }
                return Ok(Some(false));
            }
            Step::Delete { team, package } => return self.delete(team, package).map(|()| Some(false)),
            Step::CollectGarbage => {
                collect_garbage(&self.inside);
                return Ok(Some(false));
            }
        }
        Ok(None)
    }

    fn push(&mut self, name: &str, image: &Image) {
        if self.pushed.insert(name.to_owned(), image.digest()) != Some(image.digest()) {
            self.bastion.upstream.push(name, image);
        }
    }

    fn catalog_entry(&self, team: usize) -> Value {
        let Team { catalog_tag, shares_catalog, .. } = self.teams[team];
        let mut entry = json!({"catalog": format!("{}/catalogs/main:v{catalog_tag}", self.bastion.upstream.host())});
        if team > 0 && !shares_catalog {
            entry["targetCatalog"] = format!("catalogs/team{team}").into();
        }
        entry
    }

    /// Brings upstream up to date as far as the team's config reaches, and returns that config's `mirror` section.
    fn publish_for(&mut self, team: usize) -> Value {
        let Team { packages, tools, other_sources, catalog_tag, .. } = self.teams[team];
        let host = self.bastion.upstream.host().to_owned();
        // No two teams have the same config.
        self.push(&format!("own/team{team}:1"), &tiny_image(json!({"team": team})));
        let mut images = vec![json!({"name": format!("{host}/own/team{team}:1")})];
        for (tool, name) in chosen(&TOOLS, tools) {
            let (generation, is_dated) = (self.generations[tool], tool == 0);
            let source = format!("{}/{name}", if other_sources & (1 << tool) == 0 { "tools" } else { "others" });
            let created = is_dated.then(|| format!("{}-01-01T00:00:00Z", 2020 + generation));
            let image = tiny_image(json!({"created": created, "source": source, "generation": generation}));
            self.push(&format!("{source}:latest"), &image);
            if is_dated {
                let signature = Image::sized(&image.digest().to_string(), 8);
                self.push(&format!("{source}:{}.sig", image.digest().as_tag()), &signature);
                let sbom = Image::referrer_of(&image, "application/spdx+json", "the parts");
                let entries = [sbom.manifest.referrer_descriptor()];
                let list = Image {
                    children: vec![sbom],
                    ..Image::from_parts(build::index(&entries, &BTreeMap::new()).unwrap(), [])
                };
                self.push(&format!("{source}:{}", image.digest().as_tag()), &list);
                let name = (format!("tools/{name}"), image.digest());
                self.model.signatures.entry(name).or_insert_with(|| signature.manifest.layers().to_vec());
            }
            images.push(json!({"name": format!("{host}/{source}:latest"), "targetRepo": format!("tools/{name}")}));
            self.model.builds.insert(image.digest(), Build { source, generation, is_dated });
        }
        if packages == 0 {
            return json!({"additionalImages": images});
        }
        let mut catalog = Catalog::new();
        for (package, name) in chosen(&PACKAGES, packages) {
            for (minor, builds) in &self.versions[package] {
                catalog = catalog.bundle(Bundle::new(name, &format!("1.{minor}.0")).env("BUILD", &builds.to_string()));
            }
        }
        for (name, image) in catalog.build(&host, &format!("catalogs/main:v{catalog_tag}")).images {
            self.push(name.split_once('/').unwrap().1, &image);
        }
        let mut entry = self.catalog_entry(team);
        entry["packages"] = chosen(&PACKAGES, packages).map(|(_, name)| json!({"name": name})).collect();
        json!({"additionalImages": images, "operators": [entry]})
    }

    fn write_config(&self, file: &str, kind: &str, section: &str, content: Value) {
        let config = json!({"apiVersion": "mirror.openshift.io/v2alpha1", "kind": kind, section: content});
        fs::write(self.bastion.path(file), config.to_string()).unwrap();
    }

    fn mirror(&mut self, team: usize, how: Making) -> Result<(), String> {
        let config = self.publish_for(team);
        self.write_config("imageset.yaml", "ImageSetConfiguration", "mirror", config);
        let (number, earlier) = (self.teams[team].archives.len(), self.teams[team].archives.last().cloned());
        let (folder, base) = (format!("t{team}-{number}"), format!("t{team}-{}", number.max(1) - 1));
        let mut mirror =
            self.bastion.mirror(&folder).line(if team == 0 { String::new() } else { format!("--stream team{team}") });
        if earlier.is_some() {
            mirror = mirror.line(format!("--since {base}")).line(match how {
                Making::Full => "--full".to_owned(),
                Making::AllowingRemoval => "--allow-removal".to_owned(),
                Making::KeepingOneVersion => "--keep-versions 1".to_owned(),
                Making::Only { package } if self.teams[team].packages & (1 << package) != 0 => {
                    format!("--only {}", PACKAGES[package])
                }
                _ => String::new(),
            });
        }
        let mut output = mirror.run();
        if output.code != Some(0) && how != Making::AllowingRemoval && output.stderr.contains("--allow-removal") {
            self.count("removal refused");
            output = mirror.arg("--allow-removal").run();
        }
        if output.code != Some(0) || output.stdout.contains("nothing new") {
            let _ = fs::remove_dir_all(self.bastion.path(&folder));
            let has_cure =
                output.code == Some(0) || output.stderr.contains("--allow-removal") || output.stderr.contains("--only");
            self.count("not mirrored");
            return if has_cure { Ok(()) } else { Err(format!("mirror: it failed with no way out\n{output}")) };
        }
        if let Some(registry) = &self.emulated {
            let check = self.on(self.host(), format!("check {folder} --json")).run().json();
            check["repositoriesToCreate"]
                .as_array()
                .unwrap()
                .iter()
                .for_each(|it| registry.create(it.as_str().unwrap()));
        }
        let archive = self.bastion.archive(&folder);
        let lock = Arc::new(archive.lock().clone());
        for image in lock.all_images() {
            image.tag.iter().for_each(|tag| _ = self.model.seen.entry((image.path.clone(), tag.clone())).or_default());
        }
        self.teams[team].archives.push(lock.clone());
        for catalog in &lock.catalogs {
            self.model
                .packages
                .insert(catalog.mirrored.digest, catalog.bundles.iter().map(|it| it.package.clone()).collect());
            let content = CatalogImage::read(&archive, &catalog.mirrored.digest, Keep::Nothing).unwrap().catalog;
            let mut stranded = earlier.iter().flat_map(|earlier| model::stranded(earlier, &content)).peekable();
            if stranded.peek().is_some() {
                // The text names a version only in the first transfer that strands it.
                let verified =
                    self.bastion.ferry(format!("verify {folder} --allow-unsigned --base {base} --json")).run();
                self.count("stranded");
                let report = verified.json();
                let says = |version: &str| is_stranded_in(&report, version);
                if let Some(version) = stranded.find(|it| !says(it)) {
                    return Err(format!("rule 4: {version} has no upgrade, and nothing says so\n{verified}"));
                }
            }
        }
        Ok(())
    }

    fn on(&self, host: &str, line: impl AsRef<str>) -> Program {
        let (command, rest) = line.as_ref().split_once(' ').unwrap();
        self.bastion.ferry(format!("{command} docker://{host}/mirror {rest}"))
    }

    fn import(&self, team: usize, archives: &[usize], host: &str) -> Program {
        let folders = archives.iter().map(|archive| format!("t{team}-{archive}"));
        self.bastion
            .ferry("import")
            .args(folders)
            .line(format!("docker://{host}/mirror --allow-unsigned --json --out out{team}"))
    }

    fn has_own_place(&self, team: usize) -> bool {
        team == 2 || !self.teams[1].shares_catalog
    }

    /// Returns whether the archive's maker allowed removals.
    fn imported(&mut self, team: usize, archive: usize, output: &Output) -> Result<bool, String> {
        let lock = self.teams[team].archives[archive].clone();
        if output.code == Some(0) {
            self.finished(team, archive, &output.json());
            self.model.check_catalogs(&self.catalog_objects(team), |other| {
                // Another import may have come since these files were written.
                self.has_own_place(other) && (other == team || !self.outcomes.contains_key("at once"))
            })?;
            return Ok(!lock.removals.is_empty());
        }
        // Refusing everything would keep every rule, so each refusal needs a reason.
        let is_next = self.teams[team].begun.iter().all(|begun| *begun <= archive)
            && self.model.heads[team]
                .as_ref()
                .map_or(archive == 0, |head| archive - head.archive <= 1 && head.given_up.is_empty());
        let sources = self.model.builds.values().map(|build| &build.source);
        let is_excused = !is_next
            || (output.stderr.contains("targetCatalog") && !self.has_own_place(team))
            || (output.stderr.contains("another source")
                && sources.into_iter().any(|source| source.starts_with("others")));
        self.count("refused");
        match output.code {
            Some(1 | 10) if is_excused => Ok(false),
            _ => Err(format!("import: it was refused with no reason\n{output}")),
        }
    }

    fn finished(&mut self, team: usize, archive: usize, report: &Value) {
        let (stream, lock) =
            (report["stream"].as_str().unwrap().to_owned(), self.teams[team].archives[archive].clone());
        if self.model.heads[team].as_ref().is_none_or(|head| head.archive > archive) {
            self.model.applied[team] = None;
        }
        self.model.heads[team] = Some(Head { archive, stream, lock, given_up: BTreeSet::new() });
        self.teams[team].begun.push(archive);
        self.count("imported");
    }

    fn catalog_objects(&self, team: usize) -> Vec<Value> {
        let text =
            fs::read(self.bastion.path(&format!("out{team}/cluster-resources/catalogs.yaml"))).unwrap_or_default();
        ferry_olm::yaml::parse_all(&text).unwrap().into_iter().filter(|object| !object.is_null()).collect()
    }

    /// The registry's word on which of the team's archives came last, for runs that could not say.
    fn catch_up(&mut self, team: usize) {
        let history = self.on(self.host(), "history --json").run();
        let rows = if history.code == Some(0) { history.json() } else { json!([]) };
        let archive_of = |row: &Value| {
            self.teams[team].archives.iter().rposition(|it| row["content"] == it.content_id().to_string())
        };
        let rows: Vec<_> = rows.as_array().unwrap().iter().filter_map(|row| Some((archive_of(row)?, row))).collect();
        self.teams[team].begun.extend(rows.iter().map(|(archive, _)| archive));
        if let Some((archive, row)) = rows.iter().find(|(_, row)| row["current"] == true)
            && self.model.heads[team].as_ref().is_none_or(|head| head.archive != *archive)
        {
            self.finished(team, *archive, row);
        }
    }

    fn import_all(&mut self, team: usize) -> Result<Option<bool>, String> {
        let newest_first: Vec<_> = (0..self.teams[team].archives.len()).rev().collect();
        let Some(&newest) = newest_first.first() else { return Ok(None) };
        let output = self.import(team, &newest_first, self.host()).run();
        if output.code != Some(0) {
            self.catch_up(team);
            let is_contested = output.stderr.contains("targetCatalog") || output.stderr.contains("another source");
            if !is_contested && self.teams[team].begun.is_sorted() {
                return Err(format!("import: a whole chain was refused\n{output}"));
            }
        } else {
            self.imported(team, newest, &output)?;
        }
        Ok(Some(self.teams[team].archives.iter().any(|lock| !lock.removals.is_empty())))
    }

    fn import_at_once(&mut self, teams: [usize; 2]) -> Result<Option<bool>, String> {
        let newest = teams.map(|team| Some((team, self.teams[team].archives.len().checked_sub(1)?)));
        let start =
            |(team, archive): (usize, usize)| (team, archive, self.import(team, &[archive], self.host()).spawn());
        let running: Vec<_> = newest.into_iter().flatten().map(start).collect();
        let ended: Vec<_> =
            running.into_iter().map(|(team, archive, running)| (team, archive, running.wait())).collect();
        let numbers: Vec<_> =
            ended.iter().filter(|it| it.2.code == Some(0)).map(|it| it.2.json()["import"].clone()).collect();
        if numbers.len() == 2 && numbers[0] == numbers[1] {
            return Err(format!("import: two runs were both import {}", numbers[0]));
        }
        self.count("at once");
        let mut is_allowed = false;
        for (team, archive, output) in &ended {
            is_allowed |= self.imported(*team, *archive, output)?;
        }
        Ok(Some(is_allowed))
    }

    fn kill_import(&mut self, team: usize, after_writes: usize) -> Result<Option<bool>, String> {
        let Some(archive) = self.teams[team].archives.len().checked_sub(1) else { return Ok(None) };
        if let Some(output) = kill_after_writes(self.host(), after_writes, |host| self.import(team, &[archive], host)) {
            return self.imported(team, archive, &output).map(Some);
        }
        self.count("killed");
        self.catch_up(team);
        Ok(Some(!self.teams[team].archives[archive].removals.is_empty()))
    }

    fn keep_flags(&self) -> &'static str {
        let lines = self
            .model
            .cluster
            .iter()
            .map(|(path, digest)| format!("installed  registry.inside/mirror/{path}@{digest}\n"));
        fs::write(self.bastion.path("running.txt"), String::from_iter(lines)).unwrap();
        if self.model.cluster.is_empty() { "" } else { "--keep running.txt" }
    }

    fn prune(&self, host: &str) -> Program {
        let clusters = Some(self.keep_flags()).filter(|flags| !flags.is_empty()).unwrap_or("--no-clusters");
        self.on(host, format!("prune --yes --json {clusters}"))
    }

    /// The images that a command says it has deleted, which must be gone.
    fn gone(&mut self, output: &Output) -> Result<BTreeSet<Name>, String> {
        let name = |image: &Value| {
            let image: Reference = image.as_str().unwrap().parse().unwrap();
            (image.repository().strip_prefix("mirror/").unwrap().to_owned(), image.digest().unwrap())
        };
        let gone: BTreeSet<_> = output.json()["images"].as_array().unwrap().iter().map(name).collect();
        for name in &gone {
            self.model.signatures.entry(name.clone()).and_modify(|entries| entries.truncate(1));
            self.count("image deleted");
        }
        Ok(gone)
    }

    fn pruned(&mut self, output: &Output) -> Result<(), String> {
        match output.code {
            Some(0) => self.gone(output).map(drop),
            _ if output.stderr.contains("imported nothing") => Ok(()),
            _ => Err(format!("prune: it failed\n{output}")),
        }
    }

    fn retire(&mut self, retire: Retire) -> Result<(), String> {
        let name = match retire {
            Retire::Nothing => None,
            Retire::Stream { team } => self.model.heads[team].take().map(|head| head.stream),
            Retire::OldCatalog { team } => {
                self.model.heads[team].as_ref().filter(|_| self.has_own_place(team)).and_then(|head| {
                    let had =
                        self.teams[team].begun.iter().flat_map(|archive| &self.teams[team].archives[*archive].catalogs);
                    let replaced =
                        |place: &_| head.lock.catalogs.iter().any(|catalog| catalog.replaces.contains(place));
                    had.map(|catalog| catalog.place()).find(replaced).map(|place| place.to_string())
                })
            }
        };
        let output = self.prune(self.host()).args(name.iter().flat_map(|name| ["--retire", name])).run();
        if output.stderr.contains("no stream or catalog") && self.outcomes.contains_key("killed") {
            return Ok(());
        }
        name.iter().for_each(|_| self.count("retired"));
        self.pruned(&output)?;
        let gone = if output.code == Some(0) { output.json()["images"].take() } else { json!([]) };
        let there = |image: &&Value| self.inside.digest(image.as_str().unwrap().split_once('/').unwrap().1).is_some();
        gone.as_array()
            .unwrap()
            .iter()
            .find(there)
            .map_or(Ok(()), |image| Err(format!("prune: {image} is still there")))
    }

    /// A package of the team's catalog, or else a tool.
    fn delete(&mut self, team: usize, package: Option<usize>) -> Result<(), String> {
        let mut entry = self.catalog_entry(team);
        let (section, paths) = match package.map(|package| PACKAGES[package]) {
            Some(name) => {
                entry["packages"] = json!([{"name": name}]);
                (json!({"operators": [entry]}), vec![format!("bundles/{name}"), format!("operators/{name}")])
            }
            None => {
                let name = format!("{}/tools/plain:latest", self.bastion.upstream.host());
                (json!({"additionalImages": [{"name": name}]}), vec!["tools/plain".to_owned()])
            }
        };
        self.write_config("delete.yaml", "DeleteImageSetConfiguration", "delete", section);
        let (host, keep) = (self.host(), self.keep_flags());
        self.on(host, format!("delete -c delete.yaml --generate --workspace file://w {keep}")).succeeds();
        let list = "w/working-dir/delete/delete-images.yaml";
        let gone = self.gone(&self.on(host, format!("delete --delete-yaml-file {list} --json {keep}")).succeeds())?;
        if let Some(name) = gone.iter().find(|(path, _)| !paths.contains(path)) {
            return Err(format!("rule 1: nobody named {name:?} for deletion"));
        }
        // At a site with one stream, the source alone names its catalog.
        let is_everyones = self.teams[1].shares_catalog || team == 0 && self.model.heads.iter().flatten().count() == 1;
        for (other, head) in self.model.heads.iter_mut().enumerate() {
            // A package is named in one catalog, but an image in all configs.
            if let Some(head) = head.as_mut().filter(|_| package.is_none() || other == team || is_everyones) {
                head.given_up.extend(gone.iter().cloned());
            }
        }
        Ok(())
    }

    fn install(&mut self, team: usize, package: usize) {
        let Some(Head { lock, given_up, .. }) = self.model.heads[team].clone() else { return };
        let objects = self.catalog_objects(team);
        for catalog in &lock.catalogs {
            let Some(object) = model::catalog_object(&objects, catalog) else { continue };
            let newest = catalog.bundles.iter().rfind(|bundle| bundle.package == PACKAGES[package]);
            let images = model::bundle_images(&lock, catalog, |_, name| newest.is_some_and(|it| it.name == name));
            self.model.applied[team] = object["metadata"]["name"].as_str().map(str::to_owned);
            self.model.cluster.retain(|(path, _)| *path != catalog.mirrored.path);
            self.model.cluster.insert((catalog.mirrored.path.clone(), catalog.mirrored.digest));
            if images.is_disjoint(&given_up) {
                self.model.cluster.extend(images);
                self.count("installed");
            }
        }
    }

    /// As cosign does: it adds a layer to the manifest under the `.sig` tag.
    fn sign_inside(&mut self, tool: usize) {
        let path = format!("tools/{}", TOOLS[tool]);
        let Some(name) =
            self.model.needed().into_iter().find(|name| name.0 == path && self.model.signatures.contains_key(name))
        else {
            return;
        };
        let tag = format!("mirror/{path}:{}.sig", name.1.as_tag());
        let (old, own) = (self.inside.pull(&tag).unwrap(), Image::sized("inside", 8));
        let mut manifest: Value = serde_json::from_slice(old.manifest.bytes()).unwrap();
        manifest["layers"].as_array_mut().unwrap().push(json!(own.manifest.layers()[0]));
        self.inside.push(&tag, &Image::from_parts(build::manifest(manifest).unwrap(), own.blobs.into_values()));
        self.model.signatures.entry(name).or_default().extend(own.manifest.layers().iter().cloned());
        self.count("signed inside");
    }

    fn audit(&self) -> Output {
        self.on(self.host(), format!("audit --quick {}", self.keep_flags())).run()
    }

    fn sabotage(&mut self, pick: usize) -> Result<(), String> {
        let needed = Vec::from_iter(self.model.needed());
        let Some((path, digest)) = needed.get(pick % needed.len().max(1)) else { return Ok(()) };
        let (repository, name) = (format!("mirror/{path}"), format!("mirror/{path}@{digest}"));
        let (image, mut tags) = (self.inside.pull(&name).unwrap(), self.inside.tags(&repository));
        tags.retain(|tag| self.inside.digest(&format!("{repository}:{tag}")) == Some(*digest));
        self.inside.delete(&name);
        let audit = self.audit();
        tags.iter().for_each(|tag| _ = self.inside.push(&format!("{repository}:{tag}"), &image));
        self.count("sabotaged");
        if audit.code == Some(10) { Ok(()) } else { Err(format!("rule 6: {name} was gone\n{audit}")) }
    }
}

/// Whether a finding anywhere in `report` says so.
fn is_stranded_in(report: &serde_json::Value, version: &str) -> bool {
    let mut inner =
        report.as_array().into_iter().flatten().chain(report.as_object().into_iter().flat_map(|it| it.values()));
    report["code"] == "stranded" && report.to_string().contains(version) || inner.any(|it| is_stranded_in(it, version))
}
