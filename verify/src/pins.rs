//! Whether each image that a bundle names will be in the mirror, under the name by which it will be asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ferry_archive::lock::{Gap, GapKind, KeepSourceHost, Lock};
use ferry_oci::{Digest, Reference};
use ferry_olm::catalog::Bundle;
use ferry_olm::facts::BundleFacts;
use ferry_olm::images::Role;
use ferry_report::{Code, Finding};

/// A lock's images and gaps, for looking up.
pub(crate) struct Mirrored<'a> {
    images: HashSet<(Reference, Digest)>,
    references: HashSet<&'a Reference>,
    /// What each path and tag of the mirror will hold. Hosts share a path, so it may be another host's image.
    tags: HashMap<(&'a str, &'a str), Digest>,
    hosts: KeepSourceHost,
    /// Declared images that are knowingly absent.
    gaps: HashMap<Reference, &'a Gap>,
}

/// What one bundle lacks.
#[derive(Default)]
pub(crate) struct Lacking {
    /// Why each is needed, by spelling.
    missing: BTreeMap<String, String>,
    excused: BTreeSet<String>,
    /// Whether a container's image is among the excused.
    lacks_container: bool,
    /// Undeclared images that the operator is given, and so may run.
    pub candidates: BTreeSet<String>,
}

impl<'a> Mirrored<'a> {
    pub fn new(lock: &'a Lock) -> Self {
        let gaps = lock.gaps.iter().filter(|gap| matches!(gap.kind, GapKind::Blocked | GapKind::Skipped));
        Self {
            images: lock.images.iter().map(|image| (image.reference.bare(), image.digest)).collect(),
            references: lock.images.iter().map(|image| &image.reference).collect(),
            tags: lock.images.iter().filter_map(|it| Some(((&*it.path, it.tag.as_deref()?), it.digest))).collect(),
            hosts: lock.keep_source_host(),
            gaps: gaps.filter_map(|gap| Some((gap.name.parse().ok()?, gap))).collect(),
        }
    }

    pub fn has(&self, reference: &Reference, digest: Digest) -> bool {
        self.images.contains(&(reference.bare(), digest))
    }

    /// Whether the mirror answers for this name, by its digest or else by its tag.
    pub fn serves(&self, reference: &Reference) -> bool {
        reference.digest().map_or_else(|| self.references.contains(reference), |digest| self.has(reference, digest))
    }

    /// Why a node that pulls this name through the mirror rules does not get its image.
    pub fn misleads(&self, reference: &Reference) -> Option<String> {
        if let Some(digest) = reference.digest() {
            return (!self.has(reference, digest)).then(|| "which is not mirrored".to_owned());
        }
        let (path, tag) = (&*self.hosts.path(reference), reference.tag().unwrap_or("latest"));
        match self.tags.get(&(path, tag)) {
            Some(digest) if self.has(reference, *digest) => None,
            Some(_) => Some(format!("but `{path}:{tag}` in the mirror is an image from elsewhere")),
            None => Some(format!("but the mirror has no `{path}:{tag}`")),
        }
    }

    /// No installer rewrites an operand's name, so it has to lead to its image as it is.
    pub fn add_operands(&self, lacking: &mut Lacking, operands: &[Reference]) {
        for (operand, why) in operands.iter().filter_map(|operand| Some((operand, self.misleads(operand)?))) {
            self.note(lacking, &operand.to_string(), operand, format!("an operand, {why}"), false);
        }
    }

    pub fn blocked(&self, reference: &Reference) -> Option<&Gap> {
        self.gaps.get(reference).copied().filter(|gap| gap.kind == GapKind::Blocked)
    }

    /// The digest of a catalog's bundle image, if the lock has it.
    pub fn bundle_image(&self, bundle: &Bundle) -> Option<Digest> {
        let reference: Reference = bundle.image.parse().ok()?;
        reference.digest().filter(|digest| self.has(&reference, *digest))
    }

    /// The installer rewrites by the catalog's `ferry.images`, so an image counts only if it is pinned there too.
    pub fn lacking_in_catalog(&self, bundle: &Bundle, facts: Option<&BundleFacts>) -> Lacking {
        let pins =
            bundle.images.iter().flatten().filter_map(|(spelling, digest)| Some((spelling.parse().ok()?, *digest)));
        let pins: HashMap<Reference, Digest> = pins.collect();
        let pin = |spelling: &str, reference: &Reference| {
            bundle.images.as_ref()?.get(spelling).or(pins.get(reference)).copied()
        };
        let mut lacking = facts.map(|facts| self.lacking(facts, true, pin)).unwrap_or_default();
        for spelling in bundle.declared_images() {
            let Ok(reference) = spelling.parse::<Reference>() else { continue };
            if !reference.digest().is_some_and(|digest| self.has(&reference, digest)) {
                let why =
                    if spelling == bundle.image { "the bundle's own image" } else { "in the catalog's relatedImages" };
                self.note(&mut lacking, spelling, &reference, why.to_owned(), true);
            }
        }
        lacking
    }

    /// A bundle image outside any catalog has its tags looked up in the mirror.
    pub fn lacking_alone(&self, facts: &BundleFacts) -> Lacking {
        self.lacking(facts, false, |_, reference| {
            let place = (&*self.hosts.path(reference), reference.tag().unwrap_or("latest"));
            reference.digest().or_else(|| self.tags.get(&place).copied())
        })
    }

    fn lacking(
        &self,
        facts: &BundleFacts,
        rewrites_by_pin: bool,
        pin: impl Fn(&str, &Reference) -> Option<Digest>,
    ) -> Lacking {
        let mut lacking = Lacking::default();
        for image in &facts.images {
            let digest = pin(&image.spelling, &image.reference);
            if digest.is_some_and(|digest| self.has(&image.reference, digest)) {
                continue;
            }
            if image.role.is_declared() || (digest.is_some() && rewrites_by_pin) {
                let why = image.places.first().map(|place| format!("in {place}")).unwrap_or_default();
                self.note(&mut lacking, &image.spelling, &image.reference, why, rewrites_by_pin);
                lacking.lacks_container |=
                    image.role == Role::Container && !lacking.missing.contains_key(&image.spelling);
            } else if !image.is_only_shown() {
                lacking.candidates.insert(image.spelling.clone());
            }
        }
        lacking
    }

    /// Only what the config blocked is excused in a catalog: `--skip-missing` has to leave the whole bundle out.
    fn note(&self, lacking: &mut Lacking, spelling: &str, reference: &Reference, why: String, in_catalog: bool) {
        match self.gaps.get(reference).filter(|gap| gap.kind == GapKind::Blocked || !in_catalog) {
            Some(gap) => drop(lacking.excused.insert(format!("{spelling}: {}", gap.reason))),
            None => drop(lacking.missing.entry(spelling.to_owned()).or_insert(why)),
        }
    }
}

impl Lacking {
    pub fn findings(&self, bundle: &str) -> Vec<Finding> {
        let missing = self.missing.iter().map(|(spelling, why)| format!("{spelling}, {why}")).collect();
        let missing = Finding {
            causes: missing,
            ..Finding::error(Code::ImageMissing, format!("{bundle} needs images that are not mirrored"))
        };
        let excused = if self.lacks_container {
            Finding::warning(
                Code::ContainerLeftOut,
                format!("{bundle} will not install: a container was left out on purpose"),
            )
            .hint("narrow `blockedImages`, or take the package out of the config")
        } else {
            Finding::warning(Code::ImageLeftOut, format!("{bundle} names images that were left out on purpose"))
                .hint("it installs, but what needs them will not run")
        };
        let excused = Finding { causes: self.excused.iter().cloned().collect(), ..excused };
        let both = [missing.hint("plan and mirror again; `ferry plan` says why an image cannot cross"), excused];
        both.into_iter().filter(|finding| !finding.causes.is_empty()).collect()
    }
}
