//! Judges images by a policy. `plan`, `verify`, `import` and the installer all come through here.

mod signed_by;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;

use ferry_oci::{Descriptor, Digest, Manifest, MemoryStore, Reference, Store};
use ferry_openpgp::MAX_MESSAGE_BYTES;
use ferry_report::{count, error_line, some_of};
use rayon::prelude::*;

use crate::evidence::{self, Evidence};
use crate::format::SIGNATURE_PREDICATE;
use crate::openpgp::openpgp_layers;
use crate::policy::{Demand, Policy, Requirement};
use crate::verdict::{Fault, Outcome, Signature, Verdict};

/// How many unacceptable signatures a refusal lists.
const MOST_LISTED: usize = 8;

/// An image to be judged.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its original name, whichever registry it is read from.
    pub reference: Reference,
    pub digest: Digest,
    /// The manifests attached to it by tag or as referrers. Listing others, such as its children's, does no harm:
    /// only the digest inside a signature says what it covers.
    pub attachments: Vec<Digest>,
}

impl Policy {
    /// Judges one image. The store holds its attachments and their [`Self::blobs_needed`]; what it lacks counts
    /// against the image. An index is judged as a whole, so its children need no signatures of their own.
    pub fn check(&self, image: &Image, store: &dyn Store) -> Verdict {
        self.check_covered(image, image, store)
    }

    /// Judges an image that is not at hand, as one with no signatures.
    pub fn check_unseen(&self, reference: &Reference) -> Verdict {
        let digest = reference.digest().unwrap_or_else(|| Digest::of(b""));
        self.check(&Image { reference: reference.clone(), digest, attachments: Vec::new() }, &MemoryStore::new())
    }

    /// Judges many images on all cores, and keeps their order. Beyond [`Self::check`], an image is accepted if it is a
    /// child of an index among them, in the same repository, whose signatures meet the child's rule.
    pub fn check_all(&self, images: &[Image], store: &dyn Store) -> Vec<Verdict> {
        let mut verdicts: Vec<_> = images.par_iter().map(|image| self.check(image, store)).collect();
        if !verdicts.iter().any(Verdict::is_refused) {
            return verdicts;
        }
        let mut parents: HashMap<_, Vec<&Image>> = HashMap::new();
        for index in images.iter().filter(|image| !image.attachments.is_empty()) {
            for child in descendants(index.digest, store) {
                parents.entry((index.reference.name(), child)).or_default().push(index);
            }
        }
        for (image, verdict) in images.iter().zip(&mut verdicts).filter(|(_, verdict)| verdict.is_refused()) {
            let indexes = parents.get(&(image.reference.name(), image.digest)).into_iter().flatten();
            if let Some(covered) =
                indexes.map(|index| self.check_covered(image, index, store)).find(|v| !v.is_refused())
            {
                *verdict = covered;
            }
        }
        verdicts
    }

    /// Whether the verdict on this image depends on its attachments. If not, they need not be fetched.
    pub fn needs_attachments(&self, reference: &Reference, digest: Digest) -> bool {
        self.rule_for(reference, digest).1.iter().any(|it| it.demand().is_some() || it.is_openpgp())
    }

    /// Whether its rule asks for OpenPGP signatures. On an index, those of all its images will do, as with podman.
    pub fn needs_openpgp(&self, reference: &Reference, digest: Digest) -> bool {
        self.rule_for(reference, digest).1.iter().any(Requirement::is_openpgp)
    }

    /// The blobs of an attachment that a check may read. SBOMs and attestations that no rule asks for are not among them.
    pub fn blobs_needed(&self, attachment: &Manifest) -> Vec<Descriptor> {
        let types: BTreeSet<_> =
            self.requirements().filter_map(Requirement::demand).map(|demand| demand.predicate_type.as_str()).collect();
        let reads_openpgp = self.requirements().any(Requirement::is_openpgp);
        let openpgp = openpgp_layers(attachment).filter(|layer| reads_openpgp && layer.size <= MAX_MESSAGE_BYTES);
        let wanted =
            |kind| evidence::layers(attachment, kind).filter(move |layer| layer.size <= evidence::size_limit(kind));
        let mut seen = BTreeSet::new();
        types.into_iter().flat_map(wanted).chain(openpgp).filter(|layer| seen.insert(layer.digest)).cloned().collect()
    }

    /// Holds `image` to its own rule, with the signatures of `signed`: itself or its index.
    fn check_covered(&self, image: &Image, signed: &Image, store: &dyn Store) -> Verdict {
        let (rule, requirements) = self.rule_for(&image.reference, image.digest);
        let search = Search { reference: &image.reference, signed, store };
        let (mut signatures, mut notes, mut faults) = (Vec::new(), BTreeSet::new(), Vec::new());
        for requirement in requirements {
            match requirement {
                Requirement::Accept => {}
                Requirement::Reject => faults.push(Fault {
                    required: "rejects every image".to_owned(),
                    found: Vec::new(),
                    fix: format!("add a rule for `{}` to the policy, or leave the image out", image.reference.name()),
                }),
                Requirement::Unsupported(name) => faults.push(Fault {
                    required: format!("asks for `{name}`, which ferry cannot evaluate"),
                    found: Vec::new(),
                    fix: "give this scope a `signedBy` rule, or `sigstoreSigned` with keys or `fulcio`".to_owned(),
                }),
                Requirement::KeysMissing { kind, cause } => faults.push(Fault {
                    required: format!("asks for `{kind}`, which ferry cannot evaluate without its keys"),
                    found: vec![cause.clone()],
                    fix: "put the publisher's public key where the rule names it".to_owned(),
                }),
                Requirement::SignedBy { keys, name } => match search.meet_openpgp(keys, name.as_ref()) {
                    Ok(signature) => signatures.push(signature),
                    Err(fault) => faults.push(fault),
                },
                Requirement::Signed(demand) => match search.meet(demand) {
                    Ok((signature, note)) => {
                        signatures.push(signature);
                        notes.extend(note);
                    }
                    Err(fault) => faults.push(fault),
                },
            }
        }
        let index = Some(signed.digest).filter(|index| *index != image.digest);
        notes.extend(index.map(|index| format!("an image counts as signed because its index {index} is")));
        let outcome = match (faults.is_empty(), signatures.is_empty()) {
            (false, _) => Outcome::Refused { faults },
            (true, true) => Outcome::Unchecked,
            (true, false) => Outcome::Accepted { signatures, notes: notes.into_iter().collect() },
        };
        Verdict { image: image.reference.clone(), digest: image.digest, rule, index, outcome }
    }
}

/// A look through one image's attachments.
struct Search<'a> {
    reference: &'a Reference,
    signed: &'a Image,
    store: &'a dyn Store,
}

/// Why one signature does not meet a demand.
enum Miss {
    /// It is another type of statement, and so not worth a mention.
    OtherType,
    OtherImage(Vec<Digest>),
    OtherName(String),
    Invalid(String),
}

impl Search<'_> {
    /// The first signature that meets the demand, with a note on what it leaves open.
    fn meet(&self, demand: &Demand) -> Result<(Signature, Option<String>), Fault> {
        let mut misses = Vec::new();
        for digest in self.signed.attachments.iter().collect::<BTreeSet<_>>() {
            let attachment = match self.store.manifest(digest) {
                Ok(attachment) => attachment,
                Err(error) => {
                    misses.push((*digest, Miss::Invalid(error_line(&error))));
                    continue;
                }
            };
            for layer in evidence::layers(&attachment, &demand.predicate_type) {
                let read = Evidence::read(&attachment, layer, evidence::size_limit(&demand.predicate_type), self.store);
                match read.map_err(Miss::Invalid).and_then(|evidence| self.weigh(&evidence, demand)) {
                    Ok(met) => return Ok(met),
                    Err(miss) => misses.push((layer.digest, miss)),
                }
            }
        }
        Err(self.fault(&demand.predicate_type, &demand.signers, misses))
    }

    fn weigh(&self, evidence: &Evidence, demand: &Demand) -> Result<(Signature, Option<String>), Miss> {
        let claim = &evidence.claim;
        if claim.predicate_type != demand.predicate_type {
            return Err(Miss::OtherType);
        }
        if !claim.digests.contains(&self.signed.digest) {
            return Err(Miss::OtherImage(claim.digests.clone()));
        }
        let mut signature = demand.signers.verify(evidence, self.signed.digest).map_err(Miss::Invalid)?;
        signature.predicate_type = Some(claim.predicate_type.clone()).filter(|kind| kind != SIGNATURE_PREDICATE);
        let note = match (&demand.name, &claim.name) {
            (Some(rule), Some(name)) if !rule.accepts(self.reference, name) => {
                return Err(Miss::OtherName(name.clone()));
            }
            (Some(_), None) => Some("a sigstore bundle names no repository, so `signedIdentity` binds only the digest"),
            _ => None,
        };
        Ok((signature, note.map(str::to_owned)))
    }

    fn fault(&self, predicate_type: &str, signers: &dyn Display, misses: Vec<(Digest, Miss)>) -> Fault {
        let is_signature = predicate_type == SIGNATURE_PREDICATE;
        let noun = if is_signature { "signature" } else { "attestation" };
        let children = descendants(self.signed.digest, self.store);
        let mut fix = "ask the publisher for what the rule requires, or change the rule".to_owned();
        let (mut found, mut child_is_signed) = (Vec::new(), false);
        for (layer, miss) in misses {
            let reason = match miss {
                Miss::OtherType => continue,
                Miss::OtherImage(digests) if digests.iter().any(|digest| children.contains(digest)) => {
                    child_is_signed = true;
                    continue;
                }
                Miss::OtherImage(digests) => format!("it was made for another image ({})", some_of(digests, 2)),
                Miss::OtherName(name) => {
                    fix = crate::policy::fix_for_name(self.reference, &name);
                    format!("it is valid, but names the image `{name}`, which `signedIdentity` does not allow")
                }
                Miss::Invalid(reason) => reason,
            };
            found.push(format!("found {noun} {}: {reason}", layer.short()));
        }
        if found.len() > MOST_LISTED {
            let more = found.split_off(MOST_LISTED).len();
            found.push(format!("and {}", count(more, &format!("more {noun}"))));
        }
        if child_is_signed {
            found.push(format!("found {noun}s for images in the index, which do not cover the index itself"));
        } else if found.is_empty() {
            found
                .push(if is_signature { "found no signature" } else { "found no attestation of that type" }.to_owned());
        }
        let what = if is_signature { "a signature".to_owned() } else { format!("a `{predicate_type}` attestation") };
        Fault { required: format!("requires {what} by {signers}"), found, fix }
    }
}

/// What an index holds, at any depth and as far as the store has it.
fn descendants(index: Digest, store: &dyn Store) -> BTreeSet<Digest> {
    let (mut found, mut unread) = (BTreeSet::new(), vec![index]);
    while let Some(digest) = unread.pop() {
        let Ok(manifest) = store.manifest(&digest) else { continue };
        unread.extend(manifest.children().iter().map(|child| child.digest).filter(|child| found.insert(*child)));
    }
    found
}
