//! The `operators` section: selects bundles, gathers their images, and builds the mirrored catalogs.

use std::collections::{BTreeSet, HashMap, HashSet};

use ferry_archive::lock::{self, BundleName, GapKind};
use ferry_oci::Descriptor;
use ferry_olm::catalog::Catalog;
use ferry_olm::select::{BundleId, Kept, Reason, Selected, Selection, select};
use ferry_report::{Exit, Failure, Finding, count};
use futures::future::join_all;
use futures::{StreamExt, stream};

use super::catalogs::Source;
use super::draft::Draft;
use super::gather::{Gathered, Outcome, Subject};
use super::upstream::Unavailable;
use super::{AT_ONCE, Planner, filters, restore};
use crate::config::Operator;
use crate::progress::Progress;

/// One entry of `operators` whose catalog could be read.
struct Entry<'a> {
    operator: &'a Operator,
    source: Source,
    hosts: HashSet<String>,
    earlier: Vec<Catalog>,
    gathered: HashMap<BundleId, Gathered>,
    left_out: BTreeSet<BundleId>,
}

impl<'a> Planner<'a> {
    pub(super) async fn operators(&self, draft: &mut Draft) {
        let mut entries = self.open_catalogs(draft).await;
        let Selection { catalogs, notes } = loop {
            let selection = self.select(&entries);
            self.gather(&mut entries, &selection).await;
            // Leaving a bundle out can bring in another, whose images are then needed.
            let pairs = entries.iter_mut().zip(&selection.catalogs);
            if pairs.map(|(entry, selected)| self.leave_out(entry, selected, draft)).sum::<usize>() == 0 {
                break selection;
            }
        };
        for note in notes {
            let (exit, finding) = filters::locate(self.config, entries[note.place.request].operator, note);
            draft.faults.add(exit, [finding]);
        }
        for (entry, selected) in entries.iter().zip(catalogs) {
            if let Err(failure) = self.finish_catalog(entry, selected, draft).await {
                draft.faults.add(failure.exit, failure.findings);
            }
        }
    }

    async fn open_catalogs(&self, draft: &mut Draft) -> Vec<Entry<'a>> {
        let operators = &self.config.operators;
        let progress = (!operators.is_empty())
            .then(|| Progress::items(format!("reading {}", count(operators.len(), "catalog")), operators.len()));
        let open = async |operator: &'a Operator| {
            let source = Source::open(self.upstream, (self.config, operator), None, self.policy).await?;
            let earlier =
                restore::earlier_catalogs(self.since, operator, &source, &self.upstream.scratch.files).await?;
            progress.iter().for_each(|progress| progress.advance(1));
            let hosts = source.hosts();
            Ok::<_, Failure>(Entry {
                operator,
                source,
                hosts,
                earlier,
                gathered: HashMap::new(),
                left_out: BTreeSet::new(),
            })
        };
        let mut entries = Vec::new();
        for (operator, opened) in operators.iter().zip(join_all(operators.iter().map(open)).await) {
            match opened {
                Ok(entry) => entries.push(entry),
                Err(Failure { exit, findings }) => {
                    let place = self.config.place(operator.catalog.line);
                    let located =
                        |finding: Finding| Finding { message: format!("{place}: {}", finding.message), ..finding };
                    draft.faults.add(exit, findings.into_iter().map(located));
                }
            }
        }
        entries
    }

    fn select(&self, entries: &[Entry]) -> Selection {
        let requests = entries.iter().map(|entry| {
            let mut request = filters::request(entry.operator, entry.source.catalog(), &entry.earlier);
            request.leave_out.clone_from(&entry.left_out);
            request.falls_back = self.skip_missing;
            request
        });
        select(&requests.collect::<Vec<_>>(), self.skip_missing)
    }

    async fn gather(&self, entries: &mut [Entry<'_>], selection: &Selection) {
        let mut wanted = Vec::new();
        for (index, (entry, selected)) in entries.iter().zip(&selection.catalogs).enumerate() {
            let bundles = selected.bundles.iter().map(|kept| (index, BundleId::of(&kept.bundle), &kept.bundle));
            wanted.extend(bundles.filter(|(_, id, _)| !entry.gathered.contains_key(id)));
        }
        if wanted.is_empty() {
            return;
        }
        let progress =
            Progress::items(format!("pinning the images of {}", count(wanted.len(), "bundle")), wanted.len());
        let gather = stream::iter(wanted).map(|(index, id, bundle)| {
            let (Entry { hosts, operator, .. }, progress) = (&entries[index], &progress);
            async move {
                let gathered = self.gatherer.on(&operator.platforms).bundle(&Subject::of(bundle), hosts).await;
                progress.advance(1);
                (index, id, gathered)
            }
        });
        for (index, id, gathered) in gather.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            entries[index].gathered.insert(id, gathered);
        }
    }

    /// Takes out the bundles that the config blocks or that `--skip-missing` excuses, and says how many.
    fn leave_out(&self, entry: &mut Entry, selected: &Selected, draft: &mut Draft) -> usize {
        let before = entry.left_out.len();
        for Kept { bundle, .. } in &selected.bundles {
            let id = BundleId::of(bundle);
            let Some(gathered) = entry.gathered.get(&id) else { continue };
            let reason = match gathered.own.as_ref().map(|own| &own.outcome) {
                Some(Outcome::Gap(gap)) => {
                    draft.gaps.insert(gap.clone());
                    gap.reason.clone()
                }
                _ => match gathered.obstacle().filter(|_| self.skip_missing) {
                    Some(reason) => draft.skip(&bundle.name, reason),
                    None => continue,
                },
            };
            draft.faults.warn([Finding::warning("bundle-left-out", format!("`{bundle}` is left out")).cause(reason)]);
            entry.left_out.insert(id);
        }
        entry.left_out.len() - before
    }

    async fn finish_catalog(&self, entry: &Entry<'_>, selected: Selected, draft: &mut Draft) -> Result<(), Failure> {
        let Entry { operator, source, gathered, .. } = entry;
        let Selected { mut catalog, bundles: kept, skipped, removed, .. } = selected;
        let reference = &operator.catalog.value;
        for skipped in skipped {
            draft.skip(&skipped.name, skipped.reason);
        }
        if operator.skip_dependencies {
            let reason = "`skipDependencies` is set".to_owned();
            draft.gaps.insert(lock::Gap { kind: GapKind::Dependencies, name: reference.to_string(), reason });
        }
        if kept.is_empty() && !draft.faults.has_errors() {
            let message =
                format!("{}: nothing of {reference} is left to mirror", self.config.place(operator.catalog.line));
            return Err(Failure::new(Exit::Invalid, Finding::error("catalog-empty", message)));
        }
        let mut bundles = Vec::new();
        for kept in &kept {
            let Some(gathered) = gathered.get(&BundleId::of(&kept.bundle)) else { continue };
            draft.add_bundle(gathered);
            bundles.extend(locked_bundle(kept, gathered));
        }
        catalog.pin(|bundle| gathered.get(&BundleId::of(bundle)).map(Gathered::pins));
        let mirrored = source.mirror(operator, catalog, self.platforms, &self.upstream.scratch.files).await?;
        if operator.catalog.layout.is_some() {
            let mut kept = mirrored.layers.iter().map(|(digest, size)| Descriptor::new("", *digest, *size));
            let incomplete = |fault: Unavailable| {
                Failure::new(Exit::Usage, fault.finding(format!("cannot mirror {}", operator.catalog)))
            };
            kept.try_for_each(|layer| self.upstream.layouts.check(&layer)).map_err(incomplete)?;
        }
        draft.layers.extend(mirrored.layers);
        draft.catalogs.push(lock::Catalog {
            reference: reference.clone(),
            digest: source.digest,
            attachments: source.attachments.clone(),
            mirrored: mirrored.image,
            bundles,
            removed: removed.into_iter().map(|BundleId { package, name }| BundleName { package, name }).collect(),
            retired: Vec::new(),
            stranded: Vec::new(),
            replaces: BTreeSet::new(),
            superseded: Vec::new(),
            falls_back: kept.iter().flat_map(|kept| &kept.reasons).any(|it| matches!(it, Reason::Fallback { .. })),
        });
        Ok(())
    }
}

fn locked_bundle(Kept { bundle, channels, reasons, .. }: &Kept, gathered: &Gathered) -> Option<lock::Bundle> {
    let own = gathered.own.as_ref()?;
    let mut images = gathered.pins();
    Some(lock::Bundle {
        package: bundle.package.clone(),
        name: bundle.name.clone(),
        version: bundle.version.to_string(),
        channels: channels.clone(),
        image: own.reference.with_digest(images.remove(&own.spelling)?),
        images,
        reasons: reasons.iter().map(Reason::to_string).collect(),
        earlier: reasons.contains(&Reason::Earlier),
    })
}
