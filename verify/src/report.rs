//! The answers to the three questions. These types are the `--json` output.

use std::collections::BTreeSet;
use std::fmt;

use ferry_archive::lock::{FileSet, Lock, Removal, Stream, Warnings};
use ferry_archive::{Archive, Damage, SetId};
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, Size, count, printable, some_of, write_line};
use ferry_trust::Verdict;
use serde::Serialize;

use crate::delta::{self, Delta};
use crate::{
    BundleVerdict, Checks, Hindrance, Installs, Patches, ReleaseVerdict, Signer, hindrances, release_signatures, unseen,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Yes,
    /// Yes, but for gaps that the config asked for.
    Partly,
    No,
    /// It was not asked, or damage keeps it from being answered.
    Unchecked,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Question {
    pub answer: Answer,
    /// What was checked, in a line or two.
    pub summary: Vec<String>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Contents {
    pub set: SetId,
    /// What a later delta calls this transfer.
    pub content_id: Digest,
    pub stream: Stream,
    /// What the admin allowed it to take from its stream.
    pub removals: BTreeSet<Removal>,
    pub volumes: u32,
    pub size: u64,
    pub delta: Option<Delta>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patches: Option<Patches>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImageRow {
    pub reference: Reference,
    pub digest: Digest,
    pub size: u64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    pub ok: bool,
    pub exit_code: u8,
    /// The last line of the summary.
    pub verdict: String,
    /// `None` if not even the archive's table and lock could be read.
    pub archive: Option<Contents>,
    pub intact: Question,
    pub trusted: Question,
    pub installs: Question,
    /// The key that was proven to have signed the archive.
    pub signer: Option<Signer>,
    /// The digest of the policy with its keys, and its verdicts. `None` if no publisher was checked.
    pub policy: Option<Digest>,
    pub publishers: Option<Vec<Verdict>>,
    pub damage: Vec<Damage>,
    pub bundles: Vec<BundleVerdict>,
    pub hindrances: Vec<Hindrance>,
    pub releases: Vec<ReleaseVerdict>,
    /// The mirrored catalogs come last.
    pub images: Vec<ImageRow>,
    /// What it changes. Only `--report` asks for it, and only of an archive that is intact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<crate::Review>,
    /// The warnings that an earlier transfer had too.
    #[serde(skip)]
    pub known: Warnings,
}

pub(crate) struct Evidence {
    pub bytes: ferry_archive::Report,
    pub layers_read: bool,
    pub patches: Option<(Patches, Vec<Finding>)>,
    pub verdicts: Option<Vec<Verdict>>,
    pub installs: Option<Installs>,
}

impl Question {
    /// No if any finding is an error, else `otherwise`.
    fn new(otherwise: Answer, summary: Vec<String>, findings: Vec<Finding>) -> Self {
        Self { answer: if findings.iter().any(Finding::is_error) { Answer::No } else { otherwise }, summary, findings }
    }

    fn unchecked(why: &str) -> Self {
        Self::new(Answer::Unchecked, vec![why.to_owned()], Vec::new())
    }
}

impl Report {
    pub(crate) fn new(archive: &Archive, checks: &Checks, evidence: Evidence) -> Self {
        let Evidence { bytes, layers_read, patches, verdicts, installs } = evidence;
        let (patches, of_patches) = patches.unzip();
        let bases = Vec::from_iter(checks.bases.iter().map(|base| &*base.lock));
        let lock = archive.lock();
        let (delta, base_finding) = delta::check(lock, archive, &bases).unzip();
        let is_damaged = !bytes.is_intact();
        let findings =
            bytes.findings.into_iter().chain(base_finding.flatten()).chain(of_patches.into_iter().flatten()).collect();
        let mut intact = intact(findings, &bytes.damage, layers_read, delta.as_ref());
        intact.summary.extend(patches.as_ref().map(Patches::line));
        let signer = checks.trust.signer(archive);
        let trusted = trusted(&signer, verdicts.as_deref(), checks, archive);
        let hindrances = installs.as_ref().map(|it| hindrances(lock, &it.bundles)).unwrap_or_default();
        let (installs, bundles, releases) = match installs {
            Some(Installs { mut findings, bundles, releases }) => {
                findings.extend(delta::unrecorded_removals(lock, &bases));
                let mut question =
                    installable(findings, &bundles, &hindrances, lock.published_images().count(), is_damaged);
                question.summary.extend(beside_operators(&releases, lock));
                question.summary.extend(lock.removals.iter().map(removal_line));
                (question, bundles, releases)
            }
            None => (Question::unchecked("not asked"), Vec::new(), Vec::new()),
        };
        let images =
            lock.all_images().map(|i| ImageRow { reference: i.reference.clone(), digest: i.digest, size: i.size });
        let (stream, removals) = (lock.stream.clone(), lock.removals.clone());
        let (set, volumes, size) = (archive.set(), archive.volume_count(), archive.size());
        // A full archive may be the first that a site sees.
        let known =
            if checks.bases.is_empty() && delta.is_some() { lock.warnings.clone() } else { Warnings::after(bases) };
        let mut report = Self {
            archive: Some(Contents {
                set,
                content_id: lock.content_id(),
                stream,
                removals,
                volumes,
                size,
                delta,
                patches,
            }),
            signer: signer.ok().flatten(),
            policy: checks.trust.policy().map(ferry_trust::Policy::digest),
            publishers: verdicts,
            damage: bytes.damage,
            bundles,
            releases,
            images: images.collect(),
            hindrances,
            known,
            ..Self::of([intact, trusted, installs])
        };
        if report.ok {
            report.verdict = report.passed(lock);
        }
        report
    }

    /// It says no more than was proved.
    fn passed(&self, lock: &Lock) -> String {
        let mut line = if self.installs.answer == Answer::Partly { "Passed in part" } else { "Passed" }.to_owned();
        let delta = self.archive.as_ref().and_then(|it| it.delta.as_ref()).filter(|delta| !delta.base_checked);
        if let Some((delta, settings)) = delta.zip(lock.archive.as_ref()) {
            let bases = some_of(delta.bases.iter().map(|base| settings.describe_base(base)), 3);
            let bases = if bases.is_empty() { "what its receipt listed" } else { &bases };
            line += &format!(" only if the registry already has this delta's base, {bases}");
        }
        let warnings = self.findings().count();
        line += &if warnings > 0 { format!(", with {}.", count(warnings, "warning")) } else { ".".to_owned() };
        let is_release = |it: &Finding| matches!(it.code, Code::ReleaseUnsigned | Code::ReleaseUnchecked);
        let unchecked = [
            (self.intact.findings.iter().any(|it| it.code == Code::PatchesUnchecked), "its patches were not rebuilt"),
            (self.signer.is_none(), "who made the archive was not checked"),
            (self.trusted.findings.iter().any(is_release), "a release has no proven signature"),
        ];
        let unchecked = unchecked.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what.to_owned());
        let limits = Vec::from_iter(self.hindrances.iter().map(|it| it.line(3)).chain(unchecked));
        if limits.is_empty() { line } else { format!("{line} But {}.", limits.join("; ")) }
    }

    pub(crate) fn unopened(findings: Vec<Finding>) -> Self {
        let intact =
            Question { answer: Answer::No, summary: vec!["the archive cannot be opened".to_owned()], findings };
        let unanswered = || Question::unchecked("that takes an archive that opens");
        Self::of([intact, unanswered(), unanswered()])
    }

    fn of([intact, trusted, installs]: [Question; 3]) -> Self {
        let exit = exit([&intact, &trusted, &installs]);
        Self {
            ok: exit == Exit::Done,
            exit_code: exit.code(),
            verdict: match exit {
                Exit::Damaged => "Failed: the archive is damaged or incomplete.",
                Exit::Untrusted => "Failed: the archive is not trusted.",
                Exit::Invalid => "Failed: not everything in the archive would install.",
                _ => "Passed.",
            }
            .to_owned(),
            archive: None,
            intact,
            trusted,
            installs,
            signer: None,
            policy: None,
            publishers: None,
            damage: Vec::new(),
            bundles: Vec::new(),
            hindrances: Vec::new(),
            review: None,
            known: Warnings::default(),
            releases: Vec::new(),
            images: Vec::new(),
        }
    }

    /// The code of the first question whose answer is no.
    pub fn exit(&self) -> Exit {
        exit([&self.intact, &self.trusted, &self.installs])
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.questions().into_iter().flat_map(|(_, question)| &question.findings)
    }

    /// Every finding as a failure, unless the archive passed.
    pub fn failure(&self) -> Option<Failure> {
        (!self.ok).then(|| Failure { exit: self.exit(), findings: self.findings().cloned().collect() })
    }

    pub(crate) fn questions(&self) -> [(&'static str, &Question); 3] {
        [("Intact", &self.intact), ("Trusted", &self.trusted), ("Installs", &self.installs)]
    }
}

fn exit(questions: [&Question; 3]) -> Exit {
    let mut answers = questions.into_iter().zip([Exit::Damaged, Exit::Untrusted, Exit::Invalid]);
    answers.find(|(question, _)| question.answer == Answer::No).map_or(Exit::Done, |(_, exit)| exit)
}

fn intact(findings: Vec<Finding>, damage: &[Damage], layers_read: bool, delta: Option<&Delta>) -> Question {
    let mut question = Question::new(Answer::Yes, Vec::new(), findings);
    let volumes: BTreeSet<_> = damage.iter().map(|place| place.volume).collect();
    let images: BTreeSet<_> = damage.iter().flat_map(|place| &place.images).collect();
    question.summary.push(match question.answer {
        Answer::No if volumes.is_empty() => count(question.findings.iter().filter(|f| f.is_error()).count(), "fault"),
        Answer::No if images.is_empty() => format!("{} damaged or missing", count(volumes.len(), "volume")),
        Answer::No => format!(
            "{} damaged or missing, which touches {}",
            count(volumes.len(), "volume"),
            count(images.len(), "image")
        ),
        _ if layers_read => "every byte was checked".to_owned(),
        _ => "all but the content of layers was checked".to_owned(),
    });
    question.summary.extend(delta.map(|delta| {
        let checked = if delta.base_checked { "checked against --base" } else { "its base was not checked" };
        format!(
            "a delta that leaves out {} ({}); {checked}",
            count(delta.omitted_layers, "layer"),
            Size(delta.omitted_bytes)
        )
    }));
    question
}

fn trusted(
    signer: &Result<Option<Signer>, Finding>,
    verdicts: Option<&[Verdict]>,
    checks: &Checks,
    archive: &Archive,
) -> Question {
    let (lock, policy) = (archive.lock(), checks.trust.policy());
    let unseen = policy.map(|policy| unseen(lock, archive, policy)).unwrap_or_default();
    let (otherwise, archive) = match signer {
        Ok(Some(signer)) => (Answer::Yes, format!("the archive is signed by key {}", signer.fingerprint)),
        Ok(None) => (Answer::Unchecked, "who made the archive was not checked, because of --allow-unsigned".to_owned()),
        Err(_) => (Answer::No, "no key that you gave signed the archive".to_owned()),
    };
    let mut summary = vec![archive, ferry_trust::summarize(verdicts)];
    let verdicts = verdicts.unwrap_or_default();
    summary.extend(verdicts.iter().flat_map(Verdict::notes).cloned().collect::<BTreeSet<_>>());
    let warnings = policy.into_iter().flat_map(|policy| policy.warnings().iter().cloned());
    let refusals = verdicts.iter().filter_map(Verdict::refusal).chain(unseen);
    let (of_releases, proven) = release_signatures(lock, checks.trust.waives_releases);
    summary.extend(proven);
    let otherwise = if otherwise == Answer::Yes && !of_releases.is_empty() { Answer::Unchecked } else { otherwise };
    Question::new(otherwise, summary, warnings.chain(signer.clone().err()).chain(refusals).chain(of_releases).collect())
}

fn removal_line(removal: &Removal) -> String {
    match removal {
        Removal::Withdrawn { .. } => format!("withdrawn, and known only from a receipt: {removal}"),
        _ => format!("allowed: {removal}"),
    }
}

fn beside_operators(releases: &[ReleaseVerdict], lock: &Lock) -> Vec<String> {
    let group = |whole: bool, title: &str| {
        let group = releases.iter().filter(|release| release.whole == whole);
        let names: Vec<_> = group.map(|release| format!("{} ({})", release.version, release.architecture)).collect();
        (!names.is_empty()).then(|| format!("{} {title}: {}", count(names.len(), "release"), some_of(names, 8)))
    };
    let charts = lock.charts.iter().map(|chart| format!("{} {}", chart.name, chart.version));
    let charts = (charts.len() > 0).then(|| format!("{}: {}", count(charts.len(), "chart"), some_of(charts, 8)));
    let named = |title: &str, sets: &[FileSet]| {
        (!sets.is_empty()).then(|| format!("{title}: {}", some_of(sets.iter().map(|it| &it.name), 8)))
    };
    let (files, manifests) = (named("files", &lock.files), named("manifests", &lock.manifests));
    [group(true, "with every component"), group(false, "not whole"), charts, files, manifests]
        .into_iter()
        .flatten()
        .collect()
}

fn installable(
    mut findings: Vec<Finding>,
    bundles: &[BundleVerdict],
    hindrances: &[Hindrance],
    images: usize,
    is_damaged: bool,
) -> Question {
    // Content that damage has made unreadable is no fault of its bundle, and is reported as damage already.
    let unread = findings.extract_if(.., |finding| is_damaged && finding.code == Code::ContentUnreadable).count();
    let packages: BTreeSet<_> = bundles.iter().map(|bundle| &bundle.package).collect();
    let failed = bundles.iter().filter(|bundle| !bundle.installs).count();
    let all = format!("{} of {}", count(bundles.len(), "bundle"), count(packages.len(), "package"));
    let whole = if hindrances.iter().any(|it| it.asked_for) { Answer::Partly } else { Answer::Yes };
    let mut question = Question::new(if unread > 0 { Answer::Unchecked } else { whole }, Vec::new(), findings);
    question.summary.push(match question.answer {
        _ if unread > 0 => "damage keeps some catalogs or bundles from being read".to_owned(),
        Answer::No if failed > 0 => format!("{failed} out of {all} would not install"),
        Answer::No if bundles.is_empty() => count(question.findings.iter().filter(|f| f.is_error()).count(), "fault"),
        Answer::No => format!("{all} would install, but something else would not"),
        _ if bundles.is_empty() => format!("no operators; {}", count(images, "image")),
        _ => format!("{all}, with {}", count(images, "image")),
    });
    question.summary.extend(hindrances.iter().map(|it| format!("but {}", it.line(8))));
    question
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Yes => "yes",
            Self::Partly => "partly",
            Self::No => "NO",
            Self::Unchecked => "unchecked",
        })
    }
}

/// The summary, without the findings.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Contents { set, content_id, stream, volumes, size, .. }) = &self.archive {
            writeln!(
                f,
                "Set {set}: {}, {}, content id {}, stream {stream}",
                count(*volumes as usize, "volume"),
                Size(*size),
                content_id.short()
            )?;
        }
        let width = self.questions().iter().map(|(_, question)| question.answer.to_string().len()).max().unwrap_or(0);
        for (name, question) in self.questions() {
            for (index, line) in question.summary.iter().enumerate() {
                match index {
                    0 => write_line(f, format_args!("  {name:8}  {:width$}  {line}", question.answer))?,
                    _ => write_line(f, format_args!("  {:8}  {:width$}  {line}", "", ""))?,
                }
            }
        }
        f.write_str(&printable(&self.verdict))
    }
}
