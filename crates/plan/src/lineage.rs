//! Which stream a transfer belongs to, and which earlier transfers it continues. Nothing here does I/O.

use std::collections::BTreeSet;

use ferry_archive::Transfer;
use ferry_archive::lock::{CatalogPrint, Entries, Fingerprint, Stream, StreamId};
use ferry_report::{Code, Exit, Failure, Finding, some_of};
use serde_json::json;

use crate::config::{Config, Operator};

/// A transfer that the bastion knows of.
#[derive(Clone)]
pub struct Earlier {
    pub print: Fingerprint,
    /// None if it is known only from a receipt.
    pub content: Option<Transfer>,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The admin named it.
    Since,
    /// It is the newest of a stream in a folder that is written again and again.
    Folder,
    /// It is the newest of a stream in a registry.
    Site,
}

pub struct Lineage {
    /// That of the new lock.
    pub stream: Stream,
    /// What it continues, newest first.
    pub own: Vec<Earlier>,
    pub others: Vec<Earlier>,
}

impl Earlier {
    pub fn new(content: Transfer, origin: Origin) -> Self {
        Self { print: Fingerprint::of(&content.lock), content: Some(content), origin }
    }

    pub fn stream(&self) -> &Stream {
        self.content.as_ref().map_or(&self.print.stream, |content| &content.lock.stream)
    }

    fn holds(&self, operator: &Operator) -> bool {
        self.print.catalogs.iter().any(|catalog| has_place(catalog, operator))
    }

    fn has_config(&self, id: StreamId) -> bool {
        self.print.config == id || self.print.stream.includes(id)
    }

    fn shares_a_catalog(&self, config: &Config) -> bool {
        self.print.catalogs.iter().any(|catalog| config.operators.iter().any(|operator| is_related(catalog, operator)))
    }

    /// Whether the two have any kind of content in common.
    fn resembles(&self, config: &Config) -> bool {
        let Fingerprint { releases, listed, charts, files, manifests, .. } = &self.print;
        self.shares_a_catalog(config)
            || (!releases.is_empty() && config.platform.is_some())
            || (!listed.is_empty() && !config.additional_images.is_empty())
            || (!charts.is_empty() && !config.helm.is_empty())
            || (!files.is_empty() && !config.files.is_empty())
            || (!manifests.is_empty() && !config.manifests.is_empty())
    }

    /// Whether the config still has a catalog repository of it, or else each of its entries. Where nobody has named the earlier transfer, a likeness is
    /// not enough: other versions of the same things may be another team's, and would then be pruned.
    fn is_covered_by(&self, config: &Config) -> bool {
        let (Fingerprint { releases, listed, charts, files, manifests, catalogs, .. }, now) =
            (&self.print, Entries::of(&json!(config)));
        let has_path = |catalog: &CatalogPrint| {
            config.operators.iter().any(|operator| catalog.path == Fingerprint::hide(operator.path()))
        };
        match catalogs.is_empty() {
            true => {
                self.resembles(config)
                    && releases.is_subset(&now.releases)
                    && listed.is_subset(&now.listed)
                    && charts.is_subset(&now.charts)
                    && files.is_subset(&now.files)
                    && manifests.is_subset(&now.manifests)
            }
            false => catalogs.iter().any(has_path),
        }
    }
}

pub fn has_place(catalog: &CatalogPrint, operator: &Operator) -> bool {
    catalog.path == Fingerprint::hide(operator.path()) && catalog.tag == operator.tag().map(Fingerprint::hide)
}

pub fn is_related(catalog: &CatalogPrint, operator: &Operator) -> bool {
    catalog.path == Fingerprint::hide(operator.path())
        || catalog.source == Fingerprint::hide(&operator.catalog.value.name())
}

impl Lineage {
    /// Of each origin but `Since`, `known` has the newest first.
    pub fn new(config: &Config, name: Option<&str>, known: &[Earlier]) -> Result<Self, Failure> {
        let first_id = StreamId::of_request(&json!({"mirror": config}));
        let is_own = choose(config, first_id, name.map(StreamId::named), known)?;
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for (earlier, is_own) in known.iter().zip(&is_own) {
            if *is_own { &mut own } else { &mut others }.push(earlier.clone());
        }
        own.sort_by_key(|earlier: &Earlier| std::cmp::Reverse(earlier.print.stream.number));
        Failure::if_errors(Exit::Usage, taken_catalogs(config, known, &is_own))?;

        let named: Vec<&Stream> = own.iter().filter(|it| it.print.is_named).map(Earlier::stream).collect();
        if name.is_none() && named.iter().any(|stream| !named[0].includes(stream.id)) {
            let names = some_of(named.iter().map(ToString::to_string).collect::<BTreeSet<_>>(), 8);
            let finding = Finding::error(Code::StreamUnclear, format!("this config fits several streams: {names}"));
            return Err(Failure::new(Exit::Usage, finding.hint("say which one it continues with `--stream NAME`")));
        }
        let streams = || own.iter().map(Earlier::stream);
        let continued = named.first().copied().or(streams().next());
        let id = name.map(StreamId::named).or(continued.map(|stream| stream.id)).unwrap_or(first_id);
        let ids = streams().flat_map(|stream| stream.absorbs.iter().chain([&stream.id]));
        let stream = Stream {
            id,
            name: name.map(str::to_owned).or_else(|| streams().filter(|it| it.id == id).find_map(|it| it.name.clone())),
            number: streams().map(|stream| stream.number).max().unwrap_or(0).saturating_add(1),
            follows: own.iter().map(|earlier| earlier.print.content).collect(),
            absorbs: ids.copied().filter(|other| *other != id).collect(),
        };
        Ok(Self { stream, own, others })
    }

    pub fn contents(&self) -> impl Iterator<Item = &Transfer> {
        self.own.iter().filter_map(|earlier| earlier.content.as_ref())
    }

    /// Tells an admin who named only transfers that this one does not continue.
    pub fn fresh_start(&self) -> Option<Finding> {
        let named = self.others.iter().find(|it| it.origin == Origin::Since).filter(|_| self.own.is_empty())?;
        let message =
            format!("this transfer begins the stream {}, and does not continue {}", self.stream, named.stream());
        Some(
            Finding::warning(Code::StreamNew, message)
                .cause("the lock of `--since` only tells which layers have crossed"),
        )
    }
}

/// For each of `known`, whether the new transfer continues it.
fn choose(
    config: &Config,
    first_id: StreamId,
    named: Option<StreamId>,
    known: &[Earlier],
) -> Result<Vec<bool>, Failure> {
    let is_called = |earlier: &Earlier, id: Option<StreamId>| id.is_some_and(|id| earlier.print.stream.includes(id));
    let is_free = |earlier: &Earlier, id: Option<StreamId>| id.is_none() || !earlier.print.is_named;
    // An admin who names the stream's own transfer and another stream's beside it makes one of the two.
    let merges = known.iter().any(|earlier| earlier.origin == Origin::Since && is_called(earlier, named));
    let is_given = |earlier: &Earlier| {
        earlier.origin == Origin::Since
            && (is_free(earlier, named)
                || (merges
                    && earlier
                        .print
                        .catalogs
                        .iter()
                        .all(|it| config.operators.iter().any(|operator| has_place(it, operator)))
                    && !earlier.print.catalogs.is_empty()))
            && (earlier.has_config(first_id) || earlier.resembles(config))
    };
    let mut is_own: Vec<bool> = known.iter().map(|earlier| is_called(earlier, named) || is_given(earlier)).collect();
    let given = || known.iter().filter(|earlier| is_given(earlier));
    let named = named.or(given().find(|earlier| earlier.print.is_named).map(|earlier| earlier.print.stream.id));

    let found = || known.iter().enumerate().filter(|(_, earlier)| earlier.origin != Origin::Since);
    for (at, earlier) in found() {
        let stream = &earlier.print.stream;
        is_own[at] |= given().any(|it| stream.includes(it.print.stream.id) || it.print.stream.includes(stream.id));
    }
    for operator in &config.operators {
        // A lock from before streams has no name to be told by.
        let holder = found().find(|(_, earlier)| earlier.holds(operator));
        if let Some((at, _)) = holder.filter(|(_, it)| named.is_none() || it.print.stream.number == 0) {
            is_own[at] = true;
        }
    }
    let is_like = |earlier: &Earlier| match earlier.origin {
        Origin::Folder => earlier.resembles(config),
        _ => earlier.is_covered_by(config),
    };
    let same = found().find(|(_, earlier)| is_free(earlier, named) && earlier.print.config == first_id);
    let like = || found().find(|(_, earlier)| named.is_none() && is_like(earlier));
    if let Some((at, earlier)) = same.or_else(like).filter(|_| !is_own.contains(&true)) {
        if same.is_none() && earlier.origin == Origin::Site && earlier.print.is_named {
            let stream = earlier.stream();
            let finding =
                Finding::error(Code::StreamUnclear, format!("this config is like that of the stream {stream}"));
            let hint = "give that stream's name with `--stream` to continue it, or a new name to begin another";
            return Err(Failure::new(Exit::Usage, finding.hint(hint)));
        }
        is_own[at] = true;
    }
    Ok(is_own)
}

/// A tag holds one catalog, so each import of one stream would take away the packages of the other.
fn taken_catalogs(config: &Config, known: &[Earlier], is_own: &[bool]) -> Vec<Finding> {
    let taken = |operator: &Operator| {
        let holders = || known.iter().zip(is_own).filter(|(earlier, _)| earlier.holds(operator));
        let newest = holders().find(|(earlier, _)| earlier.origin != Origin::Since);
        let (holder, _) =
            holders().filter(|(earlier, _)| earlier.origin == Origin::Since).chain(newest).find(|(_, own)| !**own)?;
        let (line, place, stream) = (config.place(operator.catalog.line), operator.place(), holder.stream());
        let message = format!("{line}: the catalog `{place}` belongs to the stream {stream}");
        let hint =
            "give this entry a `targetCatalog` of its own, or mirror both configs as one stream with `-c A -c B`";
        Some(Finding::error(Code::CatalogTaken, message).hint(hint))
    };
    config.operators.iter().filter_map(taken).collect()
}
