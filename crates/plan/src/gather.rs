//! Opens bundles, and pins every image that each one needs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock::{Gap, GapKind};
use ferry_oci::{Digest, Platform, Reference};
use ferry_olm::catalog::{Bundle, without_scheme};
use ferry_olm::facts::BundleFacts;
use ferry_olm::images::{Found, Role};
use ferry_registry::ErrorKind;
use ferry_report::{Code, Finding};
use futures::future::{join, join_all};
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::memo::Memo;
use crate::upstream::{Fetched, Pinned, Unavailable, Upstream};

/// Parsing a bundle takes tens of MiB, so memory must not grow with the number of cores.
const MOST_PARSED_AT_ONCE: usize = 4;

/// A bundle to open.
#[derive(Default)]
pub struct Subject {
    /// The bundle's name, for reasons and messages.
    pub name: String,
    /// Its own image, as the catalog or the config spells it.
    pub image: String,
    /// What the catalog lists as its related images.
    pub related: Vec<String>,
    /// The digests that an earlier transfer gave to spellings, which stay.
    pub pins: BTreeMap<String, Digest>,
    /// From the config.
    pub operands: BTreeSet<Reference>,
}

impl Subject {
    pub fn of(bundle: &Bundle) -> Self {
        let pins = bundle.images.clone().unwrap_or_default();
        // Undoes the pinning of a mirrored catalog, so that a bundle that stays gives the same pins again.
        let pinned = pins
            .iter()
            .filter_map(|(spelling, digest)| Some((parse(spelling).ok()?.bare().with_digest(*digest), spelling)));
        let pinned: HashMap<Reference, &String> = pinned.collect();
        let first_spelling = |image: &str| pinned.get(&parse(image).ok()?).copied();
        let related = bundle.related_images.iter().map(|related| &related.image);
        Self {
            name: bundle.name.clone(),
            image: first_spelling(&bundle.image).unwrap_or(&bundle.image).clone(),
            related: related.filter(|image| first_spelling(image).is_none()).cloned().collect(),
            pins: pins.clone(),
            operands: BTreeSet::new(),
        }
    }
}

/// One image, and why it is wanted.
#[derive(Clone)]
pub struct Need {
    pub spelling: String,
    pub reference: Reference,
    pub reason: String,
    /// The digest that an earlier transfer gave it.
    pub earlier: Option<Digest>,
    /// Whether nodes pull it under this name, as nothing rewrites that.
    pub keeps_name: bool,
    pub outcome: Outcome,
}

#[derive(Clone)]
pub enum Outcome {
    Pinned(Pinned),
    /// Knowingly left out.
    Gap(Gap),
    Unavailable(Unavailable),
}

impl Need {
    pub fn pinned(&self) -> Option<&Pinned> {
        if let Outcome::Pinned(pinned) = &self.outcome { Some(pinned) } else { None }
    }

    /// Why it cannot cross, however often that is tried.
    pub fn obstacle(&self) -> Option<String> {
        match &self.outcome {
            Outcome::Unavailable(fault) if fault.is_lasting() => Some(format!("{}: {}", self.reference, fault.cause())),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Gathered {
    /// The bundle's own image; none if it names none.
    pub own: Option<Need>,
    pub facts: Option<Arc<BundleFacts>>,
    /// Its other images, by spelling.
    pub needs: Vec<Need>,
    /// Names that are no image. An error means that the bundle cannot be opened.
    pub findings: Vec<Finding>,
}

impl Gathered {
    /// The digest of the bundle's own image.
    pub fn digest(&self) -> Option<Digest> {
        Some(self.own.as_ref()?.pinned()?.digest)
    }

    pub fn all_needs(&self) -> impl Iterator<Item = &Need> {
        self.own.iter().chain(&self.needs)
    }

    /// Why it cannot be installed from this transfer, however often that is tried.
    pub fn obstacle(&self) -> Option<String> {
        let missing = self.all_needs().find_map(Need::obstacle);
        let faults = self.facts.iter().flat_map(|facts| &facts.faults);
        missing.or_else(|| self.findings.iter().chain(faults).find(|finding| finding.is_error()).map(Finding::one_line))
    }

    /// The bundle installs without them.
    pub fn skip_missing_operands(&mut self) {
        for need in self.needs.iter_mut().filter(|need| need.keeps_name) {
            if let Some(reason) = need.obstacle() {
                need.outcome = Outcome::Gap(Gap { kind: GapKind::Skipped, name: need.spelling.clone(), reason });
            }
        }
    }

    /// The digest for each spelling that has one, its own included.
    pub fn pins(&self) -> BTreeMap<String, Digest> {
        self.all_needs().filter_map(|need| Some((need.spelling.clone(), need.pinned()?.digest))).collect()
    }
}

#[derive(Clone)]
pub struct Gatherer<'a> {
    upstream: &'a Upstream,
    config: &'a Config,
    declared_only: bool,
    /// Empty for all.
    pub platforms: &'a [Platform],
    facts: Arc<Memo<Digest, Arc<BundleFacts>>>,
    parsing: Arc<Semaphore>,
}

impl<'a> Gatherer<'a> {
    pub fn new(upstream: &'a Upstream, config: &'a Config, platforms: &'a [Platform], declared_only: bool) -> Self {
        let parsing = Semaphore::new(rayon::current_num_threads().min(MOST_PARSED_AT_ONCE));
        Self { upstream, config, declared_only, platforms, facts: Arc::default(), parsing: Arc::new(parsing) }
    }

    /// For an entry of the config, whose own `platforms` take the place of `--platform` if it has any.
    pub fn on(&self, platforms: &'a [Platform]) -> Self {
        Self { platforms: if platforms.is_empty() { self.platforms } else { platforms }, ..self.clone() }
    }

    /// `hosts` are those that the catalog's declared images use. A mere example is looked up on no others.
    pub async fn bundle(&self, subject: &Subject, hosts: &HashSet<String>) -> Gathered {
        let Subject { name, image, related, pins, operands } = subject;
        let mut findings = Vec::new();
        let reference = match parse(image) {
            Ok(reference) => reference,
            Err(cause) => {
                let finding = Finding::error(Code::ImageInvalid, format!("`{name}` has no usable bundle image"));
                return Gathered { findings: vec![finding.cause(cause)], ..Gathered::default() };
            }
        };
        let mut listed = BTreeMap::new();
        for spelling in related.iter().filter(|spelling| *spelling != image) {
            match parse(spelling) {
                Ok(reference) => drop(listed.insert(spelling.as_str(), reference)),
                Err(cause) => {
                    let message = format!("a related image of `{name}` is left out");
                    findings.push(Finding::warning(Code::ImageInvalid, message).cause(cause));
                }
            }
        }

        // What the catalog lists need not wait for the bundle to be opened.
        let from_catalog = listed
            .iter()
            .map(|(spelling, reference)| self.need(spelling, reference, pins, format!("related image of {name}")));
        let ((own, facts), mut needs) = join(self.open(subject, &reference), join_all(from_catalog)).await;

        let found = facts.iter().flat_map(|facts| &facts.images);
        let own_hosts: HashSet<&str> =
            found.clone().filter(|image| image.role.is_declared()).map(|image| image.reference.host()).collect();
        let unlisted = found.filter(|found| !listed.contains_key(&*found.spelling) && found.spelling != *image);
        let from_bundle = unlisted.map(|found| {
            let host = found.reference.host();
            self.found(subject, found, hosts.contains(host) || own_hosts.contains(host))
        });
        needs.extend(join_all(from_bundle).await);

        let of_config = operands.iter().map(async |operand| {
            // Nodes pull it by its tag, so it follows that for as long as upstream has it.
            let (spelling, reason) = (operand.to_string(), format!("operand of {name}"));
            let mut need = self.need(&spelling, operand, &BTreeMap::new(), reason.clone()).await;
            if need.obstacle().is_some() && pins.contains_key(&spelling) {
                need = self.need(&spelling, operand, pins, reason).await;
            }
            Need { keeps_name: true, ..need }
        });
        for operand in join_all(of_config).await {
            needs.retain(|need| need.spelling != operand.spelling);
            needs.push(operand);
        }

        // A mirrored catalog lists its related images by digest, and has their first spellings among the pins.
        let known: HashSet<&String> = needs.iter().map(|need| &need.spelling).chain([image]).collect();
        let only_pinned = pins.keys().filter(|spelling| !known.contains(spelling));
        let only_pinned = only_pinned.filter_map(|spelling| Some((spelling, parse(spelling).ok()?)));
        let from_pins = join_all(only_pinned.map(|(spelling, reference)| async move {
            self.need(spelling, &reference, pins, format!("related image of {name}")).await
        }));
        let from_pins = from_pins.await;
        needs.extend(from_pins);
        needs.sort_by(|a, b| a.spelling.cmp(&b.spelling));
        Gathered { own: Some(own), facts, needs, findings }
    }

    async fn open(&self, subject: &Subject, reference: &Reference) -> (Need, Option<Arc<BundleFacts>>) {
        let mut own = self.need(&subject.image, reference, &subject.pins, format!("bundle {}", subject.name)).await;
        let Some(pinned) = own.pinned() else { return (own, None) };
        match self.facts(reference, pinned).await {
            Ok(facts) => (own, Some(facts)),
            Err(fault) => {
                own.outcome = Outcome::Unavailable(fault);
                (own, None)
            }
        }
    }

    async fn facts(&self, repository: &Reference, image: &Pinned) -> Fetched<Arc<BundleFacts>> {
        self.upstream.small_image(repository, image).await?;
        let (store, digest) = (self.upstream.store(), image.digest);
        let parse = || async {
            let _turn = self.parsing.acquire().await;
            // On rayon's few threads, since each thread that parses keeps a heap of its own.
            let on_pool = move || ferry_archive::on_a_core(|| BundleFacts::read_image(&*store, &digest));
            Arc::new(ferry_registry::blocking(on_pool).await)
        };
        Ok(self.facts.get(digest, parse).await)
    }

    /// An image that the bundle names and the catalog does not list.
    pub async fn found(&self, subject: &Subject, found: &Found, host_is_known: bool) -> Need {
        let Found { spelling, reference, role, places, .. } = found;
        let place = places.first().map(ToString::to_string).unwrap_or_default();
        let reason = format!("{} by {} in {place}", if role.is_declared() { "needed" } else { "named" }, subject.name);
        let gap = |why: String| Outcome::Gap(Gap { kind: GapKind::Candidate, name: spelling.clone(), reason: why });
        let is_optional = *role == Role::Candidate && !subject.pins.contains_key(spelling);
        let not_looked_up = match () {
            () if !is_optional => None,
            () if self.declared_only => Some("`--declared-only` is set".to_owned()),
            () if !host_is_known && found.is_only_shown() => {
                Some(format!("no declared image is on {}", reference.host()))
            }
            () => None,
        };
        if let Some(why) = not_looked_up {
            let (spelling, reference) = (spelling.clone(), reference.clone());
            return Need { spelling, reference, reason, earlier: None, keeps_name: false, outcome: gap(why) };
        }
        let mut need = self.need(spelling, reference, &subject.pins, reason).await;
        match &need.outcome {
            Outcome::Unavailable(fault) if is_optional && fault.is_lasting() => {
                need.outcome = gap("the registry does not give it".to_owned());
            }
            // A passing failure must not decide what a transfer holds, but a host that nothing declares may not exist,
            // or be blocked.
            Outcome::Unavailable(fault)
                if is_optional
                    && !host_is_known
                    && matches!(fault.error.kind(), ErrorKind::Unavailable | ErrorKind::Tls | ErrorKind::Config) =>
            {
                need.outcome = gap(format!("{} cannot be reached", reference.host()));
            }
            _ => {}
        }
        need
    }

    pub async fn need(
        &self,
        spelling: &str,
        reference: &Reference,
        pins: &BTreeMap<String, Digest>,
        reason: String,
    ) -> Need {
        let reference = reference.clone().or_latest();
        let earlier = pins.get(spelling);
        let outcome = match self.config.blocker(&reference) {
            Some(pattern) => {
                let reason = format!("`blockedImages` has `{}`", pattern.value);
                Outcome::Gap(Gap { kind: GapKind::Blocked, name: spelling.to_owned(), reason })
            }
            None => {
                let name = earlier.map_or_else(|| reference.clone(), |digest| reference.with_digest(*digest));
                self.upstream.pin(&name, self.platforms).await.map_or_else(Outcome::Unavailable, Outcome::Pinned)
            }
        };
        Need { spelling: spelling.to_owned(), reference, reason, earlier: earlier.copied(), keeps_name: false, outcome }
    }
}

impl Unavailable {
    /// Whether asking again later would give the same answer.
    pub fn is_lasting(&self) -> bool {
        matches!(self.error.kind(), ErrorKind::NotFound | ErrorKind::Denied | ErrorKind::Refused)
    }
}

/// An image as a catalog spells it, which may be behind a scheme such as `oci://`.
pub fn parse(spelling: &str) -> Result<Reference, String> {
    let name = without_scheme(spelling);
    name.parse()
        .map_err(|error| if name.is_empty() { "its name is empty".into() } else { format!("`{spelling}`: {error}") })
}
