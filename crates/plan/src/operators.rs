//! The `operators` section: selects bundles, gathers their images, and builds the mirrored catalogs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ferry_archive::lock::{self, BundleName, Fingerprint};
use ferry_oci::Descriptor;
use ferry_olm::catalog::{Bundle, Catalog};
use ferry_olm::select::{BundleId, Kept, Reason, Retired, Selected, Selection, select};
use ferry_olm::subscriptions::Mention;
use ferry_report::{Code, Exit, Failure, Finding, count, nearest};
use futures::future::join_all;
use futures::{StreamExt, stream};

use crate::catalogs::UpstreamCatalog;
use crate::config::{At, Operator};
use crate::continuity::{EarlierCatalog, Route, predecessors};
use crate::draft::Draft;
use crate::gather::{Gathered, Outcome, Subject};
use crate::recall::RecalledPins;
use crate::upstream::Unavailable;
use crate::{AT_ONCE, Planner, filters, rebuilt, restore};

/// One entry of `operators` whose catalog could be read.
struct OperatorEntry<'a> {
    operator: &'a Operator,
    source: UpstreamCatalog,
    hosts: HashSet<String>,
    /// The catalogs that it continues, and the content of each.
    past: Vec<EarlierCatalog>,
    earlier: Vec<Catalog>,
    /// The old build of each bundle whose new one has taken its place in `earlier`.
    replaced: HashMap<BundleId, Arc<Bundle>>,
    gathered: HashMap<BundleId, Gathered>,
    left_out: BTreeSet<BundleId>,
}

impl OperatorEntry<'_> {
    fn mentions(&self) -> impl Iterator<Item = (&BundleId, &[Mention])> {
        let opened =
            self.gathered.iter().filter_map(|(id, gathered)| Some((id, &gathered.facts.as_ref()?.mentions[..])));
        opened.filter(|(_, mentions)| !mentions.is_empty())
    }
}

/// How many of the opened bundles may subscribe to packages.
fn subscribers(entries: &[OperatorEntry]) -> usize {
    entries.iter().flat_map(OperatorEntry::mentions).count()
}

impl<'a> Planner<'a> {
    /// `listed` are the bundles among the additional images.
    pub(super) async fn operators(&self, listed: &[Arc<Bundle>], draft: &mut Draft) {
        let mut entries = self.open_catalogs(draft).await;
        let today: Vec<_> = entries.iter().map(|entry| (entry.operator, entry.source.catalog())).collect();
        let recalled = self.recall(&today, draft).await;
        for entry in &mut entries {
            if let Err(failure) = self.look_back(entry, draft).await {
                draft.faults.add(failure.exit, failure.findings);
            }
        }
        let Selection { catalogs, notes } = loop {
            let selection = self.select(&entries, listed);
            let known = subscribers(&entries);
            self.gather(&mut entries, &selection, &recalled).await;
            let has_mentions = subscribers(&entries) != known;
            // Leaving a bundle out can bring in another, whose images are then needed. So can what a bundle names.
            let pairs = entries.iter_mut().zip(&selection.catalogs);
            if pairs.map(|(entry, selected)| self.leave_out(entry, selected, draft)).sum::<usize>() == 0
                && !has_mentions
            {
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

    async fn open_catalogs(&self, draft: &mut Draft) -> Vec<OperatorEntry<'a>> {
        let operators = &self.config.operators;
        let progress = (!operators.is_empty()).then(|| {
            self.upstream.observer.items(format!("reading {}", count(operators.len(), "catalog")), operators.len())
        });
        let open = async |operator: &'a Operator| {
            let source = UpstreamCatalog::open(self.upstream, (self.config, operator), None, self.policy).await?;
            progress.iter().for_each(|progress| progress.advance(1));
            let hosts = source.hosts();
            let (past, earlier, replaced, gathered, left_out) = Default::default();
            Ok::<_, Failure>(OperatorEntry { operator, source, hosts, past, earlier, replaced, gathered, left_out })
        };
        let mut entries = Vec::new();
        for (operator, opened) in operators.iter().zip(join_all(operators.iter().map(open)).await) {
            match opened {
                Ok(entry) => {
                    draft.faults.add(Exit::Usage, self.strange_packages(operator, entry.source.catalog()));
                    entries.push(entry);
                }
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

    fn strange_packages(&self, operator: &Operator, catalog: &Catalog) -> Vec<Finding> {
        let names = operator.package_operands.iter().map(|entry| &entry.name);
        let finding = |name: &At<String>| {
            let message = format!("{}: the catalog has no package `{}`", self.config.place(name.line), name.value);
            let meant = nearest(&name.value, catalog.packages.keys().map(String::as_str));
            Finding {
                hint: meant.map(|it| format!("did you mean `{it}`?")),
                ..Finding::error(Code::PackageMissing, message)
            }
        };
        names.filter(|name| !catalog.packages.contains_key(&name.value)).map(finding).collect()
    }

    async fn look_back(&self, entry: &mut OperatorEntry<'_>, draft: &mut Draft) -> Result<(), Failure> {
        let routes: Vec<_> = self.config.operators.iter().map(Route::of_entry).collect();
        let at = routes.iter().position(|route| route.place == entry.operator.place()).unwrap_or_default();
        entry.past = predecessors(&draft.earlier, &routes, at).into_iter().cloned().collect();
        for past in &entry.past {
            entry.earlier.push(restore::earlier_catalog(self.upstream, past, &entry.source).await?);
        }
        entry.replaced = self.take_rebuilds(entry.source.catalog(), &mut entry.earlier, draft).await;
        Ok(())
    }

    fn select(&self, entries: &[OperatorEntry], listed: &[Arc<Bundle>]) -> Selection {
        let requests = entries.iter().map(|entry| {
            let retired = entry.past.iter().flat_map(|past| &past.retired);
            let mut request =
                filters::request(self.request, entry.operator, entry.source.catalog(), &entry.earlier, retired);
            request.leave_out.clone_from(&entry.left_out);
            request.falls_back = self.skip_missing;
            request.mentions = entry.mentions().map(|(id, mentions)| (id.clone(), mentions)).collect();
            request
        });
        select(&requests.collect::<Vec<_>>(), listed, self.skip_missing)
    }

    async fn gather(&self, entries: &mut [OperatorEntry<'_>], selection: &Selection, recalled: &RecalledPins) {
        let mut wanted = Vec::new();
        for (index, (entry, selected)) in entries.iter().zip(&selection.catalogs).enumerate() {
            let bundles = selected.bundles.iter().filter(|kept| !selected.frozen.contains(&kept.bundle.package));
            let bundles = bundles.map(|kept| (index, BundleId::of(&kept.bundle), &kept.bundle));
            wanted.extend(bundles.filter(|(_, id, _)| !entry.gathered.contains_key(id)));
        }
        if wanted.is_empty() {
            return;
        }
        let progress = self
            .upstream
            .observer
            .items(format!("pinning the images of {}", count(wanted.len(), "bundle")), wanted.len());
        let gather = stream::iter(wanted).map(|(index, id, bundle)| {
            let (OperatorEntry { hosts, operator, .. }, progress) = (&entries[index], &progress);
            async move {
                let operands = operator.operands(&bundle.package).cloned().unwrap_or_default();
                let (gatherer, subject) =
                    (self.gatherer.on(&operator.platforms), Subject { operands, ..Subject::of(bundle) });
                let mut gathered = gatherer.bundle(&subject, hosts).await;
                // Only the opened bundle tells which names the digests of a receipt stand for.
                if let Some(hidden) = gathered.digest().and_then(|own| recalled.get(&own)) {
                    let as_before = |(name, now): (String, _)| {
                        let digest = hidden.get(&Fingerprint::hide(&name)).copied();
                        (name, digest.unwrap_or(now))
                    };
                    let pins = gathered.pins().into_iter().map(as_before).collect();
                    let pinned = gatherer.bundle(&Subject { pins, ..subject }, hosts).await;
                    // Upstream may have dropped what a tag led to, and then only today's image can cross.
                    if pinned.obstacle().is_none() {
                        gathered = pinned;
                    }
                }
                if self.skip_missing {
                    gathered.skip_missing_operands();
                }
                progress.advance(1);
                (index, id, gathered)
            }
        });
        for (index, id, gathered) in gather.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            entries[index].gathered.insert(id, gathered);
        }
    }

    /// Takes out the bundles that the config blocks or that `--skip-missing` excuses, and says how many.
    fn leave_out(&self, entry: &mut OperatorEntry, selected: &Selected, draft: &mut Draft) -> usize {
        let mut changes = 0;
        for Kept { bundle, reasons, .. } in &selected.bundles {
            let id = BundleId::of(bundle);
            let Some(gathered) = entry.gathered.get(&id) else { continue };
            let obstacle = gathered.obstacle().or_else(|| self.unfit.get(&id).cloned()).filter(|_| self.skip_missing);
            if let Some((reason, old)) = obstacle.clone().and_then(|it| Some((it, entry.replaced.remove(&id)?))) {
                let message = format!("the new build of `{bundle}` is left out, and the old one stays");
                let reason = draft.skip(&format!("the new build of {}", bundle.name), reason);
                draft.faults.warn([Finding::warning(Code::BundleLeftOut, message).cause(reason)]);
                rebuilt::replace(&mut entry.earlier, &old);
                entry.gathered.remove(&id);
                changes += 1;
                continue;
            }
            if let Some(reason) = self.unfit.get(&id).filter(|_| reasons.contains(&Reason::Earlier)) {
                draft.skip(&lock::Gap::new_installs_of(&bundle.name), reason.clone());
                continue;
            }
            let reason = match gathered.own.as_ref().map(|own| &own.outcome) {
                Some(Outcome::Gap(gap)) => {
                    draft.gaps.insert(gap.clone());
                    gap.reason.clone()
                }
                _ => match obstacle {
                    Some(reason) => draft.skip(&bundle.name, reason),
                    None => continue,
                },
            };
            draft.faults.warn([Finding::warning(Code::BundleLeftOut, format!("`{bundle}` is left out")).cause(reason)]);
            changes += usize::from(entry.left_out.insert(id));
        }
        changes
    }

    async fn finish_catalog(
        &self,
        entry: &OperatorEntry<'_>,
        selected: Selected,
        draft: &mut Draft,
    ) -> Result<(), Failure> {
        let OperatorEntry { operator, source, gathered, past, .. } = entry;
        let Selected { mut catalog, bundles: kept, skipped, removed, retired, stranded, frozen } = selected;
        let base = self.base().and_then(|base| base.catalogs.iter().find(|it| it.place() == operator.place()));
        if let Some(base) = base.filter(|_| frozen.len() == catalog.packages.len() && removed.is_empty()) {
            draft.frozen.extend(base.bundles.iter().chain(&base.superseded).filter_map(|bundle| bundle.image.digest()));
            let mirrored = lock::Image { attachments: Vec::new(), ..base.mirrored.clone() };
            draft.catalogs.push(lock::Catalog { mirrored, removed: Vec::new(), ..base.clone() });
            return Ok(());
        }
        let reference = &operator.catalog.value;
        for skipped in skipped {
            draft.skip(&skipped.name, skipped.reason);
        }
        if operator.skip_dependencies {
            draft.skip_dependencies(reference);
        }
        if kept.is_empty() && !draft.faults.has_errors() {
            let message =
                format!("{}: nothing of {reference} is left to mirror", self.config.place(operator.catalog.line));
            return Err(Failure::new(Exit::Invalid, Finding::error(Code::CatalogEmpty, message)));
        }
        let mut bundles = Vec::new();
        for kept in &kept {
            if frozen.contains(&kept.bundle.package) {
                let mut before = past.iter().flat_map(|past| &past.bundles);
                let before = before.find(|it| (&it.package, &it.name) == (&kept.bundle.package, &kept.bundle.name));
                draft.frozen.extend(before.and_then(|bundle| bundle.image.digest()));
                bundles.extend(before.cloned());
                continue;
            }
            let Some(gathered) = gathered.get(&BundleId::of(&kept.bundle)) else { continue };
            draft.add_bundle(gathered);
            bundles.extend(locked_bundle(kept, gathered));
        }
        catalog.pin(|bundle| gathered.get(&BundleId::of(bundle)).map(Gathered::pins));
        let mirrored = source
            .mirror(operator, catalog, self.platforms, &self.upstream.scratch.files, ferry_archive::lock::LOCK_VERSION)
            .await?;
        if operator.catalog.layout.is_some() {
            let mut kept = mirrored.layers.iter().map(|(digest, size)| Descriptor::new("", *digest, *size));
            let incomplete = |fault: Unavailable| {
                Failure::new(Exit::Usage, fault.finding(format!("cannot mirror {}", operator.catalog)))
            };
            kept.try_for_each(|layer| self.upstream.layouts.check(&layer)).map_err(incomplete)?;
        }
        draft.layers.extend(mirrored.layers);
        let superseded = self.keep_superseded(operator, &bundles, past, draft).await;
        let name = |BundleId { package, name }| BundleName { package, name };
        let still_stranded = base.iter().flat_map(|base| &base.stranded).filter(|it| frozen.contains(&it.package));
        let stranded: BTreeSet<_> = stranded.into_iter().map(name).chain(still_stranded.cloned()).collect();
        draft.catalogs.push(lock::Catalog {
            reference: reference.clone(),
            digest: source.digest,
            attachments: source.attachments.clone(),
            mirrored: mirrored.image,
            bundles,
            removed: removed.into_iter().map(name).collect(),
            retired: retired.into_iter().map(locked_retired).collect(),
            stranded: stranded.into_iter().collect(),
            replaces: BTreeSet::new(),
            superseded,
            falls_back: kept.iter().flat_map(|kept| &kept.reasons).any(|it| matches!(it, Reason::Fallback { .. })),
        });
        Ok(())
    }
}

fn locked_retired(Retired { id, version, channels, is_aged }: Retired) -> lock::Retired {
    lock::Retired { package: id.package, name: id.name, version: version.to_string(), channels, aged: is_aged }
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
