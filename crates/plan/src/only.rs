//! `--only`: some packages move, and all else of the last transfer is carried over as it was.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ferry_archive::lock::{Image, Lock, NeededBy};
use ferry_oci::{Digest, Manifest, Store, StoreError};
use ferry_report::{Code, Exit, Failure, Finding, nearest};
use serde_json::json;

use crate::Request;
use crate::config::{Operator, Package, Versions};
use crate::continuity::lacking;
use crate::draft::Draft;
use crate::lineage::{Earlier, Lineage};
use crate::upstream::{Pinned, Tree};

/// All else is copied from `base`, so whatever only another transfer of the stream has would be undone.
pub fn check_base(base: &Lock, lineage: &Lineage) -> Result<(), Failure> {
    let content = base.content_id();
    let is_in_base = |other: &Earlier| {
        other.print.content == content
            || (other.print.stream.number < base.stream.number && lacking(base, other).is_none())
    };
    if lineage.own.iter().all(is_in_base) {
        return Ok(());
    }
    let finding =
        Finding::error(Code::Only, "`--only` needs the stream's newest transfer, and this is not the only one")
            .cause("the receipt or another `--since` has a transfer that it does not follow");
    Err(Failure::new(Exit::Usage, finding.hint("give that transfer alone with `--since`, or leave out `--only`")))
}

/// A limit of the last transfer that still holds for a package which is to move, and that the admin may have forgotten.
pub fn inherited_bounds(base: &Lock, request: &Request) -> Vec<Finding> {
    let before = Request::of(base).map(|request| request.config.operators).unwrap_or_default();
    let is_bounded = |versions: &Versions| versions.max_version.is_some() || versions.version.is_some();
    let packages = request.config.operators.iter().flat_map(|operator| &operator.packages);
    let held = packages.filter(|package| {
        request.only.contains(&package.name.value)
            && (is_bounded(&package.versions)
                || package.channels.iter().any(|it| is_bounded(&it.versions))
                || !package.bundles.is_empty())
            && before.iter().flat_map(|operator| &operator.packages).any(|old| json!(old) == json!(package))
    });
    let warning = |package: &Package| {
        Finding::warning(
            Code::OnlyBounded,
            format!("`{}` keeps the limits that the last transfer gave it", package.name.value),
        )
        .cause(json!(package).to_string())
        .hint("for a newer version, give `-c` with a config that allows it")
    };
    held.map(warning).collect()
}

/// The request of `base`, with what `given` says of the packages that may move.
pub fn request(base: &Lock, given: &Request) -> Result<Request, Failure> {
    let mut request = Request::of(base)?;
    let mut findings = Vec::new();
    if (!given.platforms.is_empty() && given.platforms != request.platforms)
        || (given.declared_only && !request.declared_only)
    {
        let message = "`--only` keeps the `--platform` and `--declared-only` of the last transfer";
        findings.push(Finding::error(Code::Only, message).hint("leave them out"));
    }
    for name in &given.only {
        let mut is_found = false;
        for (operator, locked) in request.config.operators.iter_mut().zip(&base.catalogs) {
            let entry = given.config.operators.iter().find(|entry| entry.place() == operator.place());
            let listed = entry.and_then(|entry| entry.packages.iter().find(|package| package.name.value == *name));
            let bundles = || locked.bundles.iter().filter(|bundle| bundle.package == *name);
            if listed.is_none() && bundles().next().is_none() {
                continue;
            }
            is_found = true;
            entry.into_iter().for_each(|entry| operator.catalog = entry.catalog.clone());
            let had = locked.bundles.iter().map(|bundle| &bundle.package).collect();
            list(operator, name, listed, had);
        }
        findings.extend(misplaced(base, given, name));
        findings.extend((!is_found && findings.is_empty()).then(|| unknown(base, name)));
    }
    Failure::if_errors(Exit::Usage, findings)?;
    request.config.take_files_of(&given.config);
    Ok(Request {
        only: given.only.clone(),
        keep_versions: given.keep_versions,
        skip_missing: given.skip_missing,
        ..request
    })
}

/// Gives the operator an entry for the package, unless it takes the whole catalog and no entry is asked for.
fn list(operator: &mut Operator, name: &str, listed: Option<&Package>, had: BTreeSet<&String>) {
    let line = operator.catalog.line;
    if operator.packages.is_empty() && listed.is_some() {
        operator.packages = had.into_iter().map(|name| Package::plain(name, line)).collect();
    }
    let is_whole = operator.packages.is_empty();
    match (operator.packages.iter_mut().find(|package| package.name.value == name), listed) {
        (Some(entry), Some(listed)) => *entry = listed.clone(),
        (None, _) if !is_whole => operator.packages.push(listed.cloned().unwrap_or(Package::plain(name, line))),
        _ => {}
    }
}

/// An entry that would bring a catalog which the last transfer does not have.
fn misplaced(base: &Lock, given: &Request, name: &str) -> Option<Finding> {
    let is_new = |entry: &&Operator| base.catalogs.iter().all(|catalog| catalog.place() != entry.place());
    let selects =
        |entry: &&Operator| entry.packages.is_empty() || entry.packages.iter().any(|it| it.name.value == name);
    let entry = given.config.operators.iter().filter(is_new).find(selects)?;
    let line = given.config.place(entry.catalog.line);
    let message = format!("{line}: the last transfer has no catalog `{}`, and `--only` cannot add one", entry.place());
    Some(
        Finding::error(Code::Only, message)
            .hint("leave out `-c` to stay with the catalogs that crossed, or leave out `--only`"),
    )
}

fn unknown(base: &Lock, name: &str) -> Finding {
    let known = base.catalogs.iter().flat_map(|catalog| &catalog.bundles).map(|bundle| bundle.package.as_str());
    let hint =
        nearest(name, known).map_or("to add it, list it in the config".into(), |it| format!("did you mean `{it}`?"));
    Finding::error(Code::PackageMissing, format!("`--only {name}`: the last transfer has no such package")).hint(hint)
}

impl Draft {
    /// Adds all of `base` but its catalogs, and of its bundles those that are frozen.
    pub fn carry(&mut self, base: &Lock, store: &dyn Store) -> Result<(), StoreError> {
        let listed = base.images.iter().filter(|image| image.needed_by.contains(&NeededBy::AdditionalImages));
        let listed: HashSet<Digest> = listed.map(|image| image.digest).collect();
        let frozen = self.frozen.clone();
        self.carry_images(base, store, |image, user| match user {
            NeededBy::Operators => frozen.contains(&image.digest),
            NeededBy::Bundle(bundle) => frozen.contains(bundle) || listed.contains(bundle),
            _ => true,
        })?;
        let is_carried = |image: &&Image| self.catalogs.iter().any(|catalog| catalog.mirrored.digest == image.digest);
        let catalogs = base.catalogs.iter().map(|catalog| &catalog.mirrored).filter(is_carried);
        for image in catalogs.chain(base.graph.iter().map(|graph| &graph.mirrored)) {
            let blobs = tree(image, base, store)?.blobs;
            self.layers.extend(blobs.into_iter().filter(|(blob, _)| base.layers.contains_key(blob)));
        }
        (self.releases, self.graph, self.charts) = (base.releases.clone(), base.graph.clone(), base.charts.clone());
        (self.files, self.manifests) = (base.files.clone(), base.manifests.clone());
        self.gaps.extend(base.gaps.iter().cloned());
        Ok(())
    }

    /// Adds the images of `base` that have a user who `stays`. It adds none if one cannot be read.
    pub fn carry_images(
        &mut self,
        base: &Lock,
        store: &dyn Store,
        stays: impl Fn(&Image, &NeededBy) -> bool,
    ) -> Result<(), StoreError> {
        let mut staying = Vec::new();
        for image in &base.images {
            let needed_by = BTreeSet::from_iter(image.needed_by.iter().copied().filter(|user| stays(image, user)));
            if !needed_by.is_empty() {
                staying.push((image, needed_by, tree(image, base, store)?));
            }
        }
        for (image, needed_by, tree) in staying {
            self.metadata_blobs.extend(tree.blobs.keys().filter(|blob| !base.layers.contains_key(blob)));
            self.placement.carry(image, needed_by, &Pinned { digest: image.digest, tree: Arc::new(tree) });
        }
        Ok(())
    }
}

fn tree(image: &Image, lock: &Lock, store: &dyn Store) -> Result<Tree, StoreError> {
    let (own, all) = (image.own_manifests(store)?, image.manifests(store)?);
    let layers = all.iter().flat_map(Manifest::blobs).filter(|blob| lock.layers.contains_key(&blob.digest));
    Ok(Tree {
        manifests: own.iter().map(|manifest| (manifest.digest(), manifest.size())).collect(),
        blobs: own.iter().flat_map(Manifest::blobs).map(|blob| (blob.digest, blob.size)).collect(),
        absent: image.absent.clone(),
        attachments: image.attachments.iter().cloned().collect(),
        attached_layers: layers.map(|blob| (blob.digest, blob.size)).collect(),
    })
}
