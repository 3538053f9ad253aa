//! What an import would take from a site: a package leaves a catalog, and a tag goes back in time or to another
//! source's image, only where the admin allowed it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ferry_archive::Transfer;
use ferry_archive::lock::{BundleName, Catalog, Lock, NeededBy, Place, Removal};
use ferry_oci::{Digest, ImageConfig, Manifest, Reference};
use ferry_olm::catalog::{CatalogImage, Keep};
use ferry_olm::range::parse_lenient_version;
use ferry_registry::{Repository, blocking};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, some_of};

use super::{Options, platforms};
use crate::inventory::{TagName, Target};
use crate::lineage::Lineage;
use crate::placement::{self, Placed};
use crate::retention::{Claim, Retention};
use crate::{OrExplain, Site, ask_all};

#[derive(Default)]
pub struct Conflicts {
    /// Errors, and warnings of what was allowed.
    pub findings: Vec<Finding>,
    /// Tags that stay with the image that they have.
    pub tags_left: BTreeSet<Place>,
}

struct Arrival<'a> {
    site: &'a Site,
    options: Options,
    content: &'a Transfer,
    placed: &'a [Placed],
    lineage: Lineage,
    /// The site's streams that are this transfer's.
    own: BTreeSet<String>,
    ancestors: HashSet<Digest>,
    heads: Vec<usize>,
}

/// The bundles that a catalog would lose, and that the transfer does not take out on purpose.
#[derive(Default)]
struct Leaving {
    unasked: Vec<BundleName>,
    /// The transfer could not know of these, and brings a higher version of their package.
    overtaken: Vec<BundleName>,
}

impl Leaving {
    fn finding(&self, catalog: &str) -> Option<Finding> {
        let list = |finding, bundles: &[BundleName]| {
            let lines = bundles.chunk_by(|one, other| one.package == other.package).map(|bundles| {
                format!("{}: {}", bundles[0].package, some_of(bundles.iter().map(|bundle| &bundle.name), usize::MAX))
            });
            (!bundles.is_empty()).then(|| lines.fold(finding, Finding::cause))
        };
        let loss = format!("this would remove {} from the catalog `{catalog}`", count(self.unasked.len(), "bundle"));
        let loss = Finding::error(Code::CatalogRemoval, loss).hint(
            "make the archive with `--since` the lock of the last import and a config that keeps these, or with \
             `--have` and the output of `ferry receipt`; or pass --allow-removal; their images stay either way",
        );
        let dropped = format!("the catalog `{catalog}` loses bundles of an import that this transfer does not follow");
        let dropped = Finding::warning(Code::BundlesDropped, dropped).hint(
            "a cluster that runs one may have no upgrade path, and its Extension then says so; `--have` with the \
             output of `ferry receipt` keeps such bundles",
        );
        list(loss, &self.unasked).or_else(|| list(dropped, &self.overtaken))
    }
}

enum TagConflict {
    /// It has an image of these sources, from this import.
    OtherSource(BTreeSet<Reference>, usize),
    /// It has a newer image, from this import.
    Newer(usize),
    /// It has more platforms, for the stream of this import.
    Wider(usize),
    /// It has these platforms, for the stream of this import, and one of the two would lack a platform or an update.
    OtherPlatforms(platforms::Platforms, usize),
}

impl Conflicts {
    pub async fn find(site: &Site, options: Options, content: &Transfer, placed: &[Placed]) -> Result<Self, Failure> {
        let lock = content.lock.clone();
        let id = blocking(move || lock.content_id()).await;
        let (lineage, own) = site.lineage_of(&content.lock, id, site.ledger.next_number());
        let (ancestors, heads) = (site.ancestors(&lineage), site.heads());
        let arrival = Arrival { site, options, content, placed, lineage, own, ancestors, heads };

        let mut conflicts = arrival.tags().await?;
        conflicts.findings.extend(arrival.older().await);
        for catalog in &content.lock.catalogs {
            conflicts.findings.extend(arrival.catalog(catalog).await?);
            conflicts.findings.extend(arrival.replaced(catalog).await?);
        }
        if options.allow_removal {
            conflicts.findings = conflicts.findings.into_iter().map(allowed).collect();
        }
        conflicts.findings.extend(removals(&content.lock));
        Ok(conflicts)
    }
}

/// A tag whose image is withheld is taken to be where ferry left it.
fn or_recorded(
    current: ferry_registry::Result<Option<Digest>>,
    recorded: Option<Digest>,
) -> ferry_registry::Result<Option<Digest>> {
    current.or_else(|error| recorded.filter(|_| error.is_withheld()).map(Some).ok_or(error))
}

fn allowed(finding: Finding) -> Finding {
    if finding.is_error() { Finding { hint: None, ..finding.into_warning() } } else { finding }
}

/// What was allowed outside, by someone else and weeks ago.
fn removals(lock: &Lock) -> Option<Finding> {
    let bundles = lock.catalogs.iter().filter(|catalog| !catalog.removed.is_empty()).map(|catalog| {
        let names = some_of(catalog.removed.iter().map(|bundle| &bundle.name), 20);
        format!("the catalog `{}` no longer offers {names}", catalog.place())
    });
    let lines: Vec<_> = lock.removals.iter().map(Removal::to_string).chain(bundles).collect();
    let finding = Finding::warning(Code::RemovalAllowed, "this transfer removes things on purpose");
    (!lines.is_empty()).then(|| finding.some_causes(lines, 100).hint("their images stay until `ferry prune`"))
}

/// The newest import of the transfer's stream, if it is known to have been made later.
pub fn newer_import(site: &Site, lineage: &Lineage, own: &BTreeSet<String>) -> Option<usize> {
    let imports = &site.inventory.imports;
    let at = imports.iter().rposition(|other| own.contains(&other.stream)).filter(|at| !site.is_retired(*at))?;
    let (newest, content) = (&imports[at], lineage.content?);
    if newest.content.is_some_and(|theirs| theirs == content || site.ancestors(lineage).contains(&theirs)) {
        return None;
    }
    let first = |content| imports.iter().position(|other| other.content == content);
    let came_earlier = first(lineage.content).is_some_and(|own| Some(own) < first(newest.content));
    (came_earlier || site.ancestors(newest).contains(&content)).then_some(at)
}

/// Whether a transfer was made without `head`, which is at least as far along in their stream: an urgent fix that
/// crosses a monthly transfer, or one of a bastion that went on from an old archive.
pub fn is_beside(site: &Site, lineage: &Lineage, head: usize) -> bool {
    let (own, head) = (&lineage.claimed, &site.inventory.imports[head]);
    !own.follows.is_empty() && own.number <= head.claimed.number && head.content != lineage.content
}

fn is_higher(version: &str, other: &str) -> bool {
    parse_lenient_version(version).is_ok_and(|own| parse_lenient_version(other).is_ok_and(|other| own > other))
}

/// Whether `lock` has, of each catalog tag, release, chart and listed image of `other`, that one or a later one.
fn keeps_up_with(lock: &Lock, other: &Lock) -> bool {
    let names: HashSet<_> = lock.images.iter().map(|image| &image.reference).collect();
    let is_listed = |user: &NeededBy| matches!(user, NeededBy::AdditionalImages | NeededBy::Files);
    let mut listed = other.images.iter().filter(|image| image.needed_by.iter().any(is_listed));

    let is_behind = |catalog: &Catalog| {
        other.catalogs.iter().any(|newer| {
            lock.catalogs.iter().all(|it| !it.continues(&newer.place())) && newer.replaces.contains(&catalog.place())
        })
    };
    !lock.catalogs.iter().any(is_behind)
        && listed.all(|image| names.contains(&image.reference))
        && other.releases.iter().all(|old| lock.releases.iter().any(|new| !is_higher(&old.version, &new.version)))
        && (other.charts.iter())
            .all(|old| lock.charts.iter().any(|new| new.name == old.name && !is_higher(&old.version, &new.version)))
}

impl Arrival<'_> {
    fn is_own(&self, import: usize) -> bool {
        self.own.contains(self.site.stream_of(import))
    }

    fn number(&self, import: usize) -> u32 {
        self.site.ledger.imports[import].number
    }

    /// Whether the transfer stands lower in its stream than `import`. It may have come late, or a new bastion may have
    /// gone on from an old archive. One that follows nothing may be a new start, whenever it comes.
    fn is_lower_than(&self, import: usize) -> bool {
        let own = &self.lineage.claimed;
        self.is_own(import)
            && !own.follows.is_empty()
            && own.number < self.site.inventory.imports[import].claimed.number
    }

    async fn older(&self) -> Option<Finding> {
        let newer = match newer_import(self.site, &self.lineage, &self.own) {
            Some(newer) => newer,
            None => {
                let head = *self
                    .heads
                    .iter()
                    .find(|head| self.is_own(**head) && is_beside(self.site, &self.lineage, **head))?;
                let theirs = self.site.ledger.lock(&self.site.ledger.imports[head]).await.ok()?;
                (!keeps_up_with(&self.content.lock, &theirs)).then_some(head)?
            }
        };
        let (stream, number) = (self.site.stream_of(newer), self.number(newer));
        let finding =
            Finding::error(Code::TransferOlder, format!("the stream `{stream}` has gone on since this transfer"));
        Some(finding.cause(format!("import {number} is newer")).hint(
            "to mend the registry, give the older archives and the newest in one command; make a fix again with `--since` the newest; on a new bastion, go on with \
             `--have` and the output of `ferry receipt`; to go back, pass --allow-removal",
        ))
    }

    async fn tags(&self) -> Result<Conflicts, Failure> {
        let mut sources = BTreeMap::<_, BTreeSet<_>>::new();
        let mut moving = BTreeMap::new();
        for image in self.placed {
            let Some(tag) = &image.tag else { continue };
            let name = (image.repository.clone(), tag.clone());
            if self.site.holders(&name).iter().any(|holder| holder.digest != image.digest) {
                sources.entry(name.clone()).or_default().insert(image.reference.bare());
                let is_needed = placement::is_pulled_by_tag(&image.reference, tag);
                moving.entry(name).or_insert((image, false)).1 |= is_needed || image.is_catalog;
            }
        }
        // The inventory has only the last import of each image, so other streams' locks are read where a source changes.
        let is_other =
            |name: &TagName, target: &Target| target.sources.keys().any(|source| !sources[name].contains(source));
        let mut streams = Retention::new(self.site);
        let is_contested = |(name, (image, _)): (&TagName, &(&Placed, bool))| {
            self.site.holders(name).iter().any(|target| is_other(name, target) || self.has_stand_in(image, target))
        };
        if moving.iter().any(is_contested) {
            streams.claim_streams_tags().await?;
        }
        let claims = |name: &TagName| streams.tags.get(name).map(Vec::as_slice).unwrap_or_default();
        let look = moving.iter().map(|(name, (image, _))| self.tag(image, &name.1, &sources[name], claims(name)));
        let found = ask_all(look).await.or_explain("cannot read the registry's tags")?;

        let earlier = self.site.ledger.imports.iter().rfind(|it| Some(it.record.content) == self.lineage.content);
        let ([mut taken, mut split, mut back, mut left], mut conflicts) = <([Vec<_>; 4], Conflicts)>::default();
        for (((repository, tag), (image, is_needed)), conflict) in moving.iter().zip(found) {
            let place =
                Place { path: self.site.ledger.destination.below(repository).to_owned(), tag: Some(tag.clone()) };
            let by = |import| format!("import {} of the stream `{}`", self.number(import), self.site.stream_of(import));
            match conflict {
                None => {}
                Some(_) if !is_needed => _ = conflicts.tags_left.insert(place),
                Some(TagConflict::OtherSource(theirs, import)) => {
                    let (theirs, own) = (some_of(theirs, 3), image.reference.name());
                    taken.push(format!("`{place}` is {theirs}, by {}, and would be {own}", by(import)));
                }
                Some(TagConflict::Wider(import)) => {
                    left.push(format!("`{place}` has more platforms from {}", by(import)));
                    conflicts.tags_left.insert(place);
                }
                Some(TagConflict::OtherPlatforms(theirs, import)) => {
                    split.push(format!("`{place}` is for {}, by {}", some_of(theirs, 8), by(import)));
                }
                Some(TagConflict::Newer(import)) => {
                    let line = format!("`{place}` has a newer image from {}", by(import));
                    // Streams with no name may be one admin's changing config, and then this is an old archive again.
                    let is_repeated = !self.options.is_one_of_several
                        && earlier.is_some_and(|earlier| !earlier.record.tags_left.contains(&place))
                        && !self.lineage.is_named
                        && !self.site.inventory.imports[import].is_named;
                    if self.is_own(import) || is_repeated {
                        back.push(line);
                    } else {
                        left.push(line);
                        conflicts.tags_left.insert(place);
                    }
                }
            }
        }
        let mut report = |lines: Vec<String>, code, what: &str, hint: &str, is_error| {
            let finding = Finding::error(code, format!("{} {what}", count(lines.len(), "tag"))).hint(hint);
            let finding = if is_error { finding } else { finding.into_warning() };
            conflicts.findings.extend((!lines.is_empty()).then(|| finding.some_causes(lines, 50)));
        };
        let cure = "give one of them another place with `targetRepo` or `targetCatalog`, or pass --allow-removal";
        report(taken, Code::TagTaken, "would go to another source's image", cure, true);
        let cure =
            "give both streams the same --platform, with all that either needs; or import them below two prefixes";
        report(split, Code::TagTaken, "cannot serve the platforms of two streams", cure, true);
        report(back, Code::TagGoingBack, "would go back in time", "make a new archive, or pass --allow-removal", true);
        report(left, Code::TagLeft, "will not move", "this transfer's images can be pulled by their digests", false);
        Ok(conflicts)
    }

    async fn tag(
        &self,
        image: &Placed,
        tag: &str,
        sources: &BTreeSet<Reference>,
        claims: &[Claim],
    ) -> ferry_registry::Result<Option<TagConflict>> {
        let repository = self.site.ledger.repository_of(&image.repository)?;
        let targets = &self.site.inventory.tags[&(image.repository.clone(), tag.to_owned())];
        let recorded = targets.last().map(|target| target.digest);
        let Some(current) = or_recorded(repository.resolve_tag(tag).await, recorded)?.filter(|it| *it != image.digest)
        else {
            return Ok(None);
        };
        // A tag that was moved by hand is judged by where it ought to be.
        let Some(holder) = targets.iter().rfind(|target| target.digest == current).or(targets.last()) else {
            return Ok(None);
        };
        if holder.digest == image.digest {
            return Ok(None);
        }
        let sharer =
            claims.iter().find(|claim| !self.is_own(claim.import)).filter(|_| self.has_stand_in(image, holder));
        let is_given_up = |import: usize| {
            let is_this = |place: &Place| {
                place.tag.as_deref() == Some(tag)
                    && self.site.ledger.destination.name(&place.path).is_ok_and(|it| it == image.repository)
            };
            let is_allowed = |removal: &Removal| matches!(removal, Removal::Tag { place, .. } if is_this(place));
            !self.site.streams().contains_key(self.site.stream_of(import))
                || (self.is_own(import) && self.content.lock.removals.iter().any(is_allowed))
        };
        let claims = claims.iter().filter_map(|claim| Some((claim.source.as_ref()?, &claim.import)));
        let last = holder.sources.iter().filter(|(_, import)| **import == holder.last);
        let in_use = last.chain(claims.filter(|(source, _)| holder.sources.contains_key(source)));
        let others: Vec<_> =
            in_use.filter(|(source, import)| !sources.contains(*source) && !is_given_up(**import)).collect();
        if let Some((_, import)) = others.first() {
            let theirs = others.iter().map(|(source, _)| (*source).clone()).collect();
            return Ok(Some(TagConflict::OtherSource(theirs, **import)));
        }
        let (mut if_older, mut if_newer) = (TagConflict::Newer(holder.last), None);
        if let Some(sharer) = sharer {
            let (store, index) = (self.content.store.clone(), image.published());
            let own = blocking(move || platforms::in_transfer(&*store, &index)).await;
            let both = own.zip(platforms::in_registry(&repository, &holder.digest).await);
            if let Some((own, theirs)) = both.filter(|(own, theirs)| own != theirs) {
                let (is_narrower, is_wider) = (own.is_subset(&theirs), own.is_superset(&theirs));
                let is_same = holder.digest == index || self.stands_for(image, holder).contains(&index);
                let split = TagConflict::OtherPlatforms(theirs, sharer.import);
                match () {
                    () if is_same && is_narrower => return Ok(Some(TagConflict::Wider(sharer.import))),
                    () if is_same && is_wider => return Ok(None),
                    () if is_narrower => (if_older, if_newer) = (TagConflict::Wider(sharer.import), Some(split)),
                    () if is_wider => if_older = split,
                    () => return Ok(Some(split)),
                }
            }
        }
        // A catalog is judged by its bundles.
        if image.is_catalog || !holder.sources.keys().any(|source| sources.contains(source)) || self.follows(holder) {
            return Ok(if_newer);
        }
        let first = |digest| targets.iter().position(|target| target.digest == digest);
        let is_older = match (self.created(image).await, created(&repository, holder.digest).await) {
            (Some(own), Some(theirs)) if own != theirs => own < theirs,
            _ => {
                self.is_lower_than(holder.first)
                    || first(image.digest).is_some_and(|own| Some(own) < first(holder.digest))
            }
        };
        Ok(if is_older { Some(if_older) } else { if_newer })
    }

    /// The indexes for which the tag's image stands in.
    fn stands_for(&self, image: &Placed, holder: &Target) -> &[Digest] {
        self.site.inventory.images.get(&(image.repository.clone(), holder.digest)).map_or(&[], |it| &it.stands_for)
    }

    fn has_stand_in(&self, image: &Placed, holder: &Target) -> bool {
        image.stands_for.is_some() || !self.stands_for(image, holder).is_empty()
    }

    /// Whether this transfer was planned after one that had the tag's image, so that upstream itself has moved it.
    fn follows(&self, holder: &Target) -> bool {
        let content = |import: &usize| self.site.inventory.imports[*import].content;
        [holder.first, holder.last].iter().filter_map(content).any(|content| self.ancestors.contains(&content))
            && self.is_own(holder.first)
    }

    /// When the image says that it was built.
    async fn created(&self, image: &Placed) -> Option<jiff::Timestamp> {
        let (store, digest) = (self.content.store.clone(), image.published());
        let read = blocking(move || {
            let config = store.image(&digest).ok()?.config()?.digest;
            Some((config, store.bytes(&config, ImageConfig::MAX_BYTES).ok()))
        });
        match read.await? {
            (_, Some(config)) => created_in(&config),
            // A delta leaves out what the registry has.
            (config, None) => {
                let repository = self.site.ledger.repository_of(&image.repository).ok()?;
                created_in(&repository.read_blob(&config, ImageConfig::MAX_BYTES).await.ok()?)
            }
        }
    }

    async fn catalog(&self, catalog: &Catalog) -> Result<Option<Finding>, Failure> {
        let (site, ledger) = (self.site, &self.site.ledger);
        let name = ledger.destination.name(&catalog.mirrored.path)?;
        let place = Place { path: ledger.destination.path(&catalog.mirrored.path), tag: catalog.mirrored.tag.clone() };
        let (shown, states) = (format!("{}/{place}", ledger.destination), site.catalogs());
        let state = states.get(&place);
        if state.is_some_and(|state| state.is_retired) {
            return Ok(None);
        }
        let current = match &place.tag {
            Some(tag) => {
                let current =
                    or_recorded(ledger.resolve_tag(&name, tag).await, state.map(|state| state.recorded.digest));
                current.or_explain(format!("cannot read the catalog `{shown}`"))?
            }
            // No tag moves, but its Catalog object replaces that of the last one without a tag.
            None => state.map(|state| state.recorded.digest),
        };
        let is_recorded = |import: &crate::Import, digest| {
            import.record.catalogs.iter().any(|it| it.digest == digest && it.place() == place)
        };
        let setter = current.and_then(|digest| ledger.imports.iter().rposition(|import| is_recorded(import, digest)));
        let rival = setter.or(state.map(|state| state.import)).filter(|import| !self.is_own(*import));
        let rival = rival.filter(|import| site.streams().contains_key(site.stream_of(*import)));

        // An oc-mirror script has always replaced the catalog that its last run left.
        let is_foreign = state.is_none() && self.options.is_for_olm;
        let leaving = match current.filter(|current| *current != catalog.mirrored.digest) {
            None => Leaving::default(),
            Some(current) => match self.leaving(catalog, (&name, current), setter, rival.is_none()).await {
                Ok(leaving) => leaving,
                Err(failure) => {
                    let finding =
                        Finding::error(Code::CatalogRemoval, format!("cannot tell what would leave `{shown}`"));
                    let finding = failure.findings.iter().map(Finding::one_line).fold(finding, Finding::cause);
                    let finding = finding.hint("pass --allow-removal to replace it anyway");
                    return Ok(Some(if is_foreign { allowed(finding) } else { finding }));
                }
            },
        };
        let Some(rival) = rival else {
            let is_foreign = is_foreign && setter.is_none();
            return Ok(leaving.finding(&shown).map(|finding| if is_foreign { allowed(finding) } else { finding }));
        };
        let (theirs, own) = (site.stream_of(rival), &self.lineage.stream);
        let has_moved_on = state.is_some_and(|state| state.import == rival && state.successor.is_some());
        let are_teams = !has_moved_on && (self.lineage.is_named || site.inventory.imports[rival].is_named);
        if leaving.unasked.is_empty() && !are_teams {
            let message = format!("the stream `{own}` takes the catalog `{shown}` over from the stream `{theirs}`");
            return Ok(Some(Finding::warning(Code::CatalogTakenOver, message).cause("no bundle leaves it").hint(format!(
                "if that is an earlier config of yours, `ferry prune --retire {theirs}` ends it; if it is another team's, \
                 one of you needs a `targetCatalog`"
            ))));
        }
        let message = format!("the streams `{theirs}` and `{own}` both want the catalog `{shown}`");
        let lines = leaving.finding(&shown).into_iter().flat_map(|loss| [loss.message].into_iter().chain(loss.causes));
        Ok(Some(lines.fold(Finding::error(Code::CatalogContested, message), Finding::cause).hint(
            "give this config's catalog a `targetCatalog` of its own; or, if both are yours, make the archive with \
             `--since` the lock of the last import, or pass --allow-removal",
        )))
    }

    /// A catalog that changes its tag must keep the bundles of the one that it replaces.
    async fn replaced(&self, catalog: &Catalog) -> Result<Vec<Finding>, Failure> {
        let (destination, mut findings) = (&self.site.ledger.destination, Vec::new());
        for (place, state) in self.site.catalogs() {
            if state.is_current() && self.is_own(state.import) && catalog.replaces.contains(&state.lineage.place) {
                let old = (&destination.at(&place.path)?, state.recorded.digest);
                let leaving = self.leaving(catalog, old, Some(state.import), true).await?;
                findings.extend(leaving.finding(&format!("{destination}/{place}")));
            }
        }
        Ok(findings)
    }

    /// The bundles of the catalog `current` that this one lacks. Only a stream's own word excuses that.
    async fn leaving(
        &self,
        catalog: &Catalog,
        (name, current): (&Reference, Digest),
        setter: Option<usize>,
        is_own: bool,
    ) -> Result<Leaving, Failure> {
        let mut leaving = self.bundles_of(name, current, setter).await?;
        for bundle in &catalog.bundles {
            leaving.remove(&BundleName { package: bundle.package.clone(), name: bundle.name.clone() });
        }
        // A transfer cannot speak of an import that it does not follow: one of a lost bastion, or of another branch.
        let is_unaware = setter.and_then(|import| self.site.inventory.imports[import].content).is_some_and(|content| {
            !self.lineage.claimed.follows.is_empty() && !self.lineage.claimed.follows.contains(&content)
        });
        let mut sorted = Leaving::default();
        for (bundle, (version, image)) in leaving {
            let has_higher =
                || catalog.bundles.iter().any(|new| new.package == bundle.package && is_higher(&new.version, &version));
            if is_own && catalog.lets_go(&self.content.lock.removals, (&bundle.package, &bundle.name), image) {
                continue;
            }
            if is_own && is_unaware && has_higher() { &mut sorted.overtaken } else { &mut sorted.unasked }.push(bundle);
        }
        Ok(sorted)
    }

    /// With their versions, and the digests of their images. From the stored lock, or from the image if another tool put it there.
    async fn bundles_of(
        &self,
        name: &Reference,
        digest: Digest,
        import: Option<usize>,
    ) -> Result<BTreeMap<BundleName, (String, Option<Digest>)>, Failure> {
        let ledger = &self.site.ledger;
        let entry =
            |package: &str, name: &str, known| (BundleName { package: package.into(), name: name.into() }, known);
        if let Some(import) = import
            && let Ok(lock) = ledger.lock(&ledger.imports[import]).await
        {
            let bundles = lock.catalogs.iter().filter(|it| it.mirrored.digest == digest).flat_map(|it| &it.bundles);
            return Ok(bundles
                .map(|bundle| entry(&bundle.package, &bundle.name, (bundle.version.clone(), bundle.image.digest())))
                .collect());
        }
        let store = ledger.client.store(name);
        let image = blocking(move || CatalogImage::read(&store, &digest, Keep::Nothing)).await;
        let image =
            image.or_fail(Exit::Failed, "it holds an image that ferry did not import and cannot read as a catalog")?;
        Ok(image
            .catalog
            .bundles()
            .map(|bundle| entry(&bundle.package, &bundle.name, (bundle.version.to_string(), None)))
            .collect())
    }
}

async fn created(repository: &Repository, digest: Digest) -> Option<jiff::Timestamp> {
    let mut manifest: Manifest = repository.manifest(&digest).await.ok()?;
    // An index may be sparse.
    for child in Vec::from_iter(manifest.children_by_preference().iter().map(|child| child.digest)) {
        match repository.manifest(&child).await {
            Err(error) if error.is_not_found() => continue,
            read => manifest = read.ok()?,
        }
        break;
    }
    created_in(&repository.read_blob(&manifest.config()?.digest, ImageConfig::MAX_BYTES).await.ok()?)
}

/// Reproducible builds give a fixed day of the last century, which says nothing.
fn created_in(config: &[u8]) -> Option<jiff::Timestamp> {
    const YEAR_2000: i64 = 946_684_800;
    let config: serde_json::Value = serde_json::from_slice(config).ok()?;
    config["created"].as_str()?.parse().ok().filter(|time: &jiff::Timestamp| time.as_second() > YEAR_2000)
}
