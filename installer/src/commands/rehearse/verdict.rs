//! What a rehearsal has shown of one package.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::Reference;
use ferry_report::{Exit, count, some_of};
use serde::Serialize;
use serde_json::json;

use crate::api::{Mirror, Problem, Reason, Revision};
use crate::cluster::Cluster;
use crate::decide::mirrors::{self, ANY_HOST};
use crate::registry::settings::Settings;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The mirror has each image that was asked for.
    Complete,
    Lacking,
    /// It did not get far enough to tell.
    #[default]
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Rehearsed {
    pub package: String,
    pub version: Option<String>,
    pub verdict: Verdict,
    pub operands: Vec<Operand>,
    pub workloads: BTreeSet<String>,
    pub created: Vec<String>,
    /// The resources that could not be created, each with the reason.
    pub refused: Vec<String>,
    pub problems: Vec<String>,
}

/// An image that a workload names, and that the installer did not give to the operator.
#[derive(Serialize)]
pub struct Operand {
    /// Under its original name.
    image: Reference,
    workload: String,
    mirrored: bool,
    /// Whether it crosses with this package already.
    listed: bool,
}

/// Looks for each of `images`, which come with their workloads, in the mirror of `installed`.
pub async fn operands(
    cluster: &Cluster,
    namespace: &str,
    installed: &Revision,
    images: BTreeMap<String, String>,
) -> Result<Vec<Operand>, Problem> {
    let registries = Settings::read(cluster, namespace, &installed.access).await?.registries()?;
    let listed =
        Vec::from_iter(installed.images.keys().filter_map(|name| Some(mirrors::parse(name).ok()?.or_latest())));
    // A host with no rule yet would land where the others do. So nothing outside is ever asked.
    let mut rules = installed.access.mirrors.clone();
    let usual = rules.iter().min_by_key(|rule| rule.mirror.len()).map(|rule| rule.mirror.clone());
    let usual = usual
        .ok_or_else(|| Problem::new(Reason::InvalidSpec, "its Catalog has no spec.mirrors, so it is no mirror."))?;
    rules.push(Mirror { source: ANY_HOST.to_owned(), mirror: usual });
    let mut operands = Vec::new();
    for (name, workload) in images {
        let image = mirrors::parse(&name)?;
        let place = mirrors::require(&rules, &image)?;
        let mirrored = match registries.resolve(&place).await {
            // Some registries answer "denied" for a repository that does not exist.
            Err(problem) if matches!(problem.reason, Reason::ImageNotMirrored | Reason::RegistryDenied) => false,
            found => found.map(|_| true)?,
        };
        // An operator may make a name in the mirror from one that it was given.
        let originals =
            if place == image { mirrors::originals(&installed.access.mirrors, &image) } else { vec![image.clone()] };
        let is_near = |it: &&Reference| listed.iter().any(|known| known.name() == it.name());
        let original = originals.iter().find(is_near).or(originals.first()).unwrap_or(&image).clone();
        if !mirrored || place != image || image.digest().is_none() && !originals.is_empty() {
            operands.push(Operand { listed: listed.contains(&original), image: original, workload, mirrored });
        }
    }
    Ok(operands)
}

impl Rehearsed {
    pub fn judged(mut self) -> Self {
        // It may only be waiting for something, such as a Secret.
        if self.problems.is_empty() && self.workloads.is_empty() {
            let advice = "no workload appeared; give resources with -f, or if it never creates any, set `operands: []`";
            self.problems.push(advice.to_owned());
        }
        self.verdict = match () {
            () if self.operands.iter().any(|it| !it.mirrored) => Verdict::Lacking,
            () if self.problems.is_empty() => Verdict::Complete,
            () => Verdict::Unknown,
        };
        self
    }

    pub fn line(&self) -> String {
        let lacking = Vec::from_iter(self.operands.iter().filter(|it| !it.mirrored).map(|it| &it.image));
        let verdict = match self.verdict {
            Verdict::Lacking => format!(
                "the mirror lacks {} ({}); add to its `operands`, mirror and rehearse again, as more may follow",
                count(lacking.len(), "operand"),
                some_of(&lacking, 3)
            ),

            Verdict::Complete => {
                format!("complete: the mirror has every image of {}", count(self.workloads.len(), "workload"))
            }
            Verdict::Unknown => "unknown".to_owned(),
        };
        let name = self.version.iter().fold(self.package.clone(), |name, version| format!("{name} {version}"));
        let refused = self.refused.iter().map(|why| format!("not created: {why}"));
        self.problems
            .iter()
            .cloned()
            .chain(refused)
            .fold(format!("{name}: {verdict}"), |line, more| format!("{line}; {more}"))
    }
}

/// An entry of the config's `packages` for each package whose `operands` should change, with those that it has asked for.
pub fn config(results: &[Rehearsed]) -> String {
    let entry = |result: &Rehearsed| {
        let (name, operands) = (json!(result.package), &result.operands);
        let items = operands
            .iter()
            .map(|it| format!("\n    - {}{}", json!(it.image), if it.mirrored { " # in the mirror" } else { "" }));
        match () {
            () if operands.iter().any(|it| !it.mirrored || !it.listed) => {
                format!("- name: {name}\n  operands: # beside any that the config has{}\n", String::from_iter(items))
            }
            () if operands.is_empty() && result.verdict == Verdict::Complete => {
                format!("- name: {name}\n  operands: []\n")
            }
            () => String::new(),
        }
    };
    results.iter().map(entry).collect()
}

pub fn exit(results: &[Rehearsed]) -> Exit {
    let has = |verdict| results.iter().any(|it| it.verdict == verdict);
    match () {
        () if has(Verdict::Lacking) => Exit::Invalid,
        () if has(Verdict::Unknown) => Exit::Failed,
        () => Exit::Done,
    }
}
