//! Turns the laid-out packages into catalogs, and says what is wrong with them or worth knowing.

use std::collections::{BTreeMap, BTreeSet};

use ferry_report::{Code, Finding, count, some_of};

use super::share::{Growing, Share};
use super::wishes::{Wish, did_you_mean};
use super::{BundleId, Kept, Place, Reason, Report, Request, Retired, Selected, Selection};
use crate::catalog::{Bundle, Channel, Fault, FaultKind, Package, graph_faults};

/// The errors in the blob of a bundle that is to cross.
pub(super) fn bundle_fault(share: &Share, bundle: &Bundle) -> Option<Finding> {
    let mut finding = Finding::error(Code::BundleInvalid, format!("the catalog's entry for `{bundle}` is not valid"));
    let faults = share.catalog.faults.iter().filter(|fault| is_of_bundle(fault, bundle));
    finding.causes.extend(faults.map(ToString::to_string));
    (!finding.causes.is_empty() && !share.is_earlier(bundle))
        .then(|| finding.hint("choose other versions, and tell the publisher"))
}

fn is_of_bundle(fault: &Fault, bundle: &Bundle) -> bool {
    let names = (fault.package.as_ref(), fault.channel.as_ref(), fault.bundle.as_ref());
    fault.is_error() && names == (Some(&bundle.package), None, Some(&bundle.name))
}

pub(super) fn finish(shares: Vec<Share>, packages: Vec<BTreeMap<String, Growing>>) -> Selection {
    let mut selection = Selection { catalogs: Vec::new(), notes: Vec::new() };
    for (share, packages) in shares.iter().zip(&packages) {
        let mut report = share.report.clone();
        let mut selected = Selected::default();
        let unchanged = share.request.earlier.first().filter(|_| share.request.only.is_some());
        selected.catalog.others.clone_from(unchanged.map_or(&share.catalog.others, |earlier| &earlier.others));
        for (whole, growing) in packages.iter().filter_map(|(name, g)| Some((share.catalog.packages.get(name)?, g))) {
            if growing.layout.channels.is_empty() {
                continue;
            }
            let frozen = share.request.earlier_package(&whole.name).filter(|_| growing.is_frozen);
            let package = frozen.cloned().unwrap_or_else(|| excerpt(whole, growing, &mut report));
            selected.bundles.extend(kept(share, &package, growing));
            selected.retired.extend(retired(share.request, &package, &growing.layout.aged));
            let id = |name: &String| BundleId { package: package.name.clone(), name: name.clone() };
            selected.stranded.extend(growing.layout.stranded.iter().map(id));
            match frozen {
                Some(_) => _ = selected.frozen.insert(package.name.clone()),
                None => warn_of(share, &package, growing, &mut report),
            }
            selected.catalog.packages.insert(package.name.clone(), package);
        }
        judge_faults(share, &selected, packages, &mut report);
        let earlier = share.request.earlier.iter().flat_map(|catalog| catalog.bundles());
        let removed = earlier.filter(|bundle| selected.catalog.bundle(&bundle.package, &bundle.name).is_none());
        selected.removed = removed.map(|bundle| BundleId::of(bundle)).collect::<BTreeSet<_>>().into_iter().collect();
        selected.skipped = report.skipped;
        selected.skipped.sort();
        selection.notes.extend(report.notes);
        selection.catalogs.push(selected);
    }
    selection.notes.sort();
    selection.notes.dedup();
    selection
}

/// All that has crossed of a package and that it no longer has.
fn retired(request: &Request, package: &Package, aged: &BTreeSet<String>) -> impl Iterator<Item = Retired> {
    let before = request.retired.iter().filter(|retired| retired.id.package == package.name).cloned();
    let now =
        request.earlier.iter().rev().filter_map(|catalog| catalog.packages.get(&package.name)).flat_map(|earlier| {
            earlier.bundles.values().map(|bundle| {
                let channels = earlier.channels.values().filter(|channel| channel.entry(&bundle.name).is_some());
                let channels = channels.map(|channel| channel.name.clone()).collect();
                Retired { id: BundleId::of(bundle), version: bundle.version.clone(), channels, is_aged: false }
            })
        });
    let gone = before.chain(now).filter(|retired| !package.bundles.contains_key(&retired.id.name));
    let gone = gone.map(|retired| Retired { is_aged: retired.is_aged || aged.contains(&retired.id.name), ..retired });
    gone.map(|retired| (retired.id.name.clone(), retired)).collect::<BTreeMap<_, _>>().into_values()
}

fn excerpt(whole: &Package, Growing { wish, layout, .. }: &Growing, report: &mut Report) -> Package {
    let mut package = Package { channels: layout.channels.clone(), ..whole.clone() };
    package.bundles.retain(|name, _| layout.reasons.contains_key(name));
    package.deprecations.bundles.retain(|name, _| layout.reasons.contains_key(name));
    package.deprecations.channels.retain(|name, _| layout.channels.contains_key(name));
    package.default_channel = default_channel(&package, wish, report);
    package
}

/// The configuration's, else the publisher's, else the chosen channel with the newest head.
fn default_channel(package: &Package, wish: &Wish, report: &mut Report) -> String {
    let Package { name, channels, default_channel: original, .. } = package;
    let is_chosen = |channel: &str| wish.seeds.contains_key(channel);
    let by_head = |a: &&Channel, b: &&Channel| {
        let heads = package.head(a).zip(package.head(b));
        is_chosen(&a.name)
            .cmp(&is_chosen(&b.name))
            .then_with(|| heads.map_or(std::cmp::Ordering::Equal, |(a, b)| a.cmp_version(b)))
    };
    let newest = channels.values().max_by(by_head).map(|channel| channel.name.clone()).unwrap_or_default();
    match &wish.default_channel {
        Some(asked) if channels.contains_key(asked) => return asked.clone(),
        Some(asked) => {
            let message = format!("the default channel `{asked}` of `{name}` is not among the selected channels");
            let otherwise = format!("select it, or choose among {}", some_of(channels.keys(), 8));
            let finding =
                did_you_mean(Finding::error(Code::DefaultChannel, message), asked, channels.keys(), otherwise);
            let is_skipped = report.skip_missing && is_chosen(asked);
            report.add(wish.place.at("defaultChannel"), if is_skipped { finding.into_warning() } else { finding });
        }
        None if channels.contains_key(original) && (is_chosen(original) || !is_chosen(&newest)) => {
            return original.clone();
        }
        None => {
            let message =
                format!("the default channel of `{name}` becomes `{newest}`, as `{original}` is not selected");
            report.add(
                wish.place,
                Finding::warning(Code::DefaultChannel, message).hint("set `defaultChannel` to choose"),
            );
        }
    }
    newest
}

fn kept(share: &Share, package: &Package, growing: &Growing) -> Vec<Kept> {
    let mut kept = Vec::new();
    for (name, bundle) in &package.bundles {
        let channels = package.channels.values().filter(|channel| channel.entry(name).is_some());
        kept.push(Kept {
            bundle: bundle.clone(),
            channels: channels.map(|channel| channel.name.clone()).collect(),
            reasons: growing.layout.reasons.get(name).into_iter().flatten().cloned().collect(),
            earlier: share.is_earlier(bundle),
        });
    }
    kept.sort_by(|a, b| a.bundle.cmp_version(&b.bundle));
    kept
}

fn warn_of(share: &Share, package: &Package, Growing { wish, layout, .. }: &Growing, report: &mut Report) {
    let name = &package.name;
    layout.warnings.iter().for_each(|finding| report.add(wish.place, finding.clone()));
    let withdrawn =
        package.bundles.values().filter(|bundle| share.request.catalog.bundle(name, &bundle.name).is_none());
    let withdrawn: BTreeSet<_> = withdrawn.map(|bundle| &bundle.version).collect();
    if !withdrawn.is_empty() {
        let message = format!("the publisher has withdrawn `{name} {}`", some_of(withdrawn, 6));
        let finding = Finding::warning(Code::Withdrawn, message).cause("an earlier transfer carried it, so it stays");
        report.add(
            wish.place,
            finding.hint("once no cluster runs it, raise `minVersion` above it or give `--keep-versions`"),
        );
    }
    let mut deprecated = |place, what: String, message: &String| {
        report.add(place, Finding::warning(Code::Deprecated, format!("{what} is deprecated")).cause(message.trim()));
    };
    package.deprecations.package.iter().for_each(|message| deprecated(wish.place, format!("`{name}`"), message));
    for (channel, message) in &package.deprecations.channels {
        deprecated(wish.place_of(channel), format!("the channel `{channel}` of `{name}`"), message);
    }
    for (bundle, message) in package.deprecations.bundles.iter().filter_map(|(b, m)| Some((package.bundles.get(b)?, m)))
    {
        deprecated(wish.place, format!("`{bundle}`"), message);
    }
    for channel in package.channels.values() {
        let Some((head, limit)) = package.head(channel).zip(wish.limit(&channel.name)) else { continue };
        let is_step =
            |reason: &Reason| matches!(reason, Reason::UpgradeStep { channel: own, .. } if *own == channel.name);
        if !limit.range.contains(&head.version)
            && layout.reasons.get(&head.name).is_some_and(|all| all.iter().any(is_step))
        {
            let message =
                format!("`{head}` is outside `{}`, and crosses as the head of `{}`", limit.range, channel.name);
            let finding = Finding::warning(Code::HeadOutsideRange, message)
                .cause("a channel needs one head, and the versions in range upgrade to none among themselves")
                .hint("give the Extension a `version` so that it stays in range, or select a single version");
            report.add(limit.place, finding);
        }
    }
    // Only a graph that is tangled in ways that opm refuses could get here.
    for channel in package.channels.values() {
        for fault in graph_faults(channel) {
            let message = format!("the channel `{}` of `{name}` cannot be made valid", channel.name);
            report.add(wish.place_of(&channel.name), Finding::error(Code::ChannelBroken, message).cause(fault));
        }
    }
}

/// A fault of the publisher's catalog is an error only if it would reach the mirrored one.
fn judge_faults(share: &Share, selected: &Selected, packages: &BTreeMap<String, Growing>, report: &mut Report) {
    let request = Place { request: share.position, ..Place::default() };
    let mut elsewhere = Vec::new();
    for fault in &share.catalog.faults {
        let name = fault.package.as_deref().unwrap_or_default();
        if !share.request.may_change(name) && packages.get(name).is_none_or(|growing| growing.wish.seeds.is_empty()) {
            continue;
        }
        let Some((package, growing)) = selected.catalog.packages.get(name).zip(packages.get(name)) else {
            if share.request.filter.packages.is_empty()
                && fault.is_error()
                && !share.catalog.packages.contains_key(name)
            {
                report.missing(request, fault.package.as_deref().unwrap_or(&fault.location.file), fault.finding());
            } else {
                elsewhere.push(fault);
            }
            continue;
        };
        let channel = fault.channel.as_ref().map(|name| package.channels.get(name));
        let is_kept = match (channel, &fault.bundle) {
            (None, None) => true,
            (None, Some(bundle)) if package.bundles.contains_key(bundle) => continue,
            (None, Some(_)) => false,
            (Some(channel), bundle) => channel.is_some_and(|c| bundle.as_ref().is_none_or(|b| c.entry(b).is_some())),
        };
        let is_error = is_kept && matches!(fault.kind, FaultKind::Syntax | FaultKind::Blob);
        let place = growing.wish.place_of(fault.channel.as_deref().unwrap_or_default());
        report.add(place, if is_error { fault.finding() } else { fault.finding().into_warning() });
    }
    if !elsewhere.is_empty() {
        let message = format!("`{}` has {} outside the selection", share.request.name, count(elsewhere.len(), "fault"));
        let mut finding = Finding::warning(Code::CatalogFaults, message).hint("`ferry catalog validate` lists them");
        finding.causes.extend(elsewhere.iter().take(3).map(ToString::to_string));
        report.add(request, finding);
    }
}
