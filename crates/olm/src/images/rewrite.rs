//! Points references at a mirror, by digest.

use std::collections::{BTreeMap, HashMap};

use ferry_oci::{Digest, Reference};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::walk::{self, Origin};
use super::{Collector, Found, Role, scan};
use crate::yaml::Edit;

/// Repositories at or below `source` are found at or below `mirror`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    /// `HOST` or `HOST/PATH`.
    pub source: String,
    pub mirror: String,
}

/// Where the mirror keeps an image, with its tag and digest. The longest source that matches whole path parts wins.
pub fn mirrored(mirrors: &[Mirror], reference: &Reference) -> Option<Reference> {
    let name = reference.name();
    let matches = mirrors.iter().filter_map(|rule| {
        let rest = name.strip_prefix(rule.source.trim_end_matches('/'))?;
        (rest.is_empty() || rest.starts_with('/')).then_some((rule, rest))
    });
    let (rule, rest) = matches.min_by_key(|(_, rest)| rest.len())?;
    let target = format!("{}{rest}", rule.mirror.trim_end_matches('/'));
    let (host, repository) = target.split_once('/')?;
    let mut target = Reference::new(host, repository).ok()?;
    if let Some(tag) = reference.tag() {
        target = target.with_tag(tag).ok()?;
    }
    Some(reference.digest().map_or_else(|| target.clone(), |digest| target.with_digest(digest)))
}

/// What a rewrite did and could not do.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rewritten {
    /// The new reference for each spelling that was replaced.
    pub replaced: BTreeMap<String, Reference>,
    /// Declared images that were left alone, for want of a digest or of a mirror rule. No pod can start with an
    /// unmapped [`Role::Container`].
    pub unmapped: Vec<Found>,
}

/// Replaces each known reference with `MIRROR/PATH[:TAG]@DIGEST`, inside longer strings too.
#[derive(Clone, Debug)]
pub struct Rewriter {
    mirrors: Vec<Mirror>,
    by_spelling: HashMap<String, Digest>,
    by_reference: HashMap<Reference, Digest>,
}

impl Rewriter {
    /// `pins` gives the digest of each mirrored image by its spelling. Other spellings of the same name match too.
    pub fn new<'a>(mirrors: &[Mirror], pins: impl IntoIterator<Item = (&'a String, &'a Digest)>) -> Self {
        let pins: Vec<_> = pins.into_iter().map(|(spelling, digest)| (spelling.clone(), *digest)).collect();
        let by_reference =
            pins.iter().filter_map(|(spelling, digest)| Some((spelling.parse().ok()?, *digest))).collect();
        Self { mirrors: mirrors.to_vec(), by_spelling: pins.into_iter().collect(), by_reference }
    }

    fn target(&self, spelling: &str, reference: &Reference) -> Option<Reference> {
        let digest = self.by_spelling.get(spelling).or_else(|| self.by_reference.get(reference))?;
        Some(mirrored(&self.mirrors, reference)?.with_digest(*digest))
    }

    pub fn rewrite(&self, objects: &mut [Value]) -> Rewritten {
        let mut replaced = BTreeMap::new();
        let mut unmapped = Collector::default();
        for object in objects {
            let target = |hit: &scan::Hit, site: &walk::Site<'_>| {
                let spelling = &site.text[hit.span.clone()];
                let target = self.target(spelling, &hit.reference);
                match &target {
                    Some(target) => _ = replaced.insert(spelling.to_owned(), target.clone()),
                    None if hit.role.is_declared() => {
                        unmapped.add(spelling, hit.reference.clone(), site.place(hit.role))
                    }
                    None => {}
                }
                target
            };
            for (role, edit) in edits(object, Origin::Bundle, target) {
                if let Some(Value::String(text)) = object.pointer_mut(&edit.pointer) {
                    let new = edit.apply(text);
                    *text = if role == Role::Container { new.trim().to_owned() } else { new };
                }
            }
        }
        Rewritten { replaced, unmapped: unmapped.sorted() }
    }
}

/// The changes to each string of `object` in which `target` has a new name for a reference.
pub(super) fn edits(
    object: &Value,
    origin: Origin,
    mut target: impl FnMut(&scan::Hit, &walk::Site<'_>) -> Option<Reference>,
) -> Vec<(Role, Edit)> {
    let mut edits = Vec::new();
    walk::strings(object, origin, &mut |site| {
        let hits = scan::references(site.text, site.role).into_iter().filter(|_| site.rewritable);
        let parts = Vec::from_iter(hits.filter_map(|hit| Some((hit.span.clone(), target(&hit, &site)?.to_string()))));
        edits.extend((!parts.is_empty()).then(|| (site.role, Edit { pointer: site.pointer(), parts })));
    });
    edits
}
