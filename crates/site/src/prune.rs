//! Deleting what ferry imported and nothing needs any more.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ferry_archive::lock::Place;
use ferry_oci::{Digest, Reference};
use ferry_report::{Code, Exit, Failure, Finding, nearest, some_of};
use serde::Serialize;

use crate::lease::Lease;
use crate::removal::Removal;
use crate::retention::{Reason, Retention};
use crate::sweep::{self, Sweeps};
use crate::{Keep, Key, OrExplain, Site, resources, survey};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pruned {
    pub deleted: bool,
    pub images: BTreeSet<Reference>,
    /// With the children of indexes, and signatures.
    pub manifests: usize,
    /// Of the blobs that no image which stays has.
    pub bytes: u64,
    /// The streams and catalogs that end.
    pub retired: Vec<String>,
    pub kept_imports: Vec<u32>,
    /// What stays, but for `spared`.
    pub kept: Vec<Kept>,
    /// Unneeded images that stay because something else in the registry names them.
    pub spared: BTreeSet<Reference>,
    pub warnings: Vec<Finding>,
}

/// A whole import, or one image outside those.
#[derive(Serialize)]
pub struct Kept {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<u32>,
    pub why: String,
    /// For an import, those that no other entry has.
    pub images: BTreeSet<Reference>,
    pub bytes: u64,
}

/// Only reads, unless it `deletes`: then it plans again once no other writer is at work.
pub async fn prune(site: &mut Site, keep: &Keep, retire: &[String], deletes: bool) -> Result<Pruned, Failure> {
    let planned = match run(site, keep, retire, false).await {
        // An import may have moved a tag since the records were read.
        Err(_) if site.refresh().await? => run(site, keep, retire, false).await?,
        planned => planned?,
    };
    if !deletes || (planned.manifests == 0 && planned.retired.is_empty()) {
        return Ok(Pruned { deleted: deletes, ..planned });
    }
    sweep::check_delete(&site.ledger, planned.images.first()).await?;
    drop(planned);
    let lease = Lease::take(&site.ledger, "prune").await?;
    let work = async {
        site.refresh().await?;
        run(site, keep, retire, true).await
    };
    lease.hold(work).await
}

async fn run(site: &mut Site, keep: &Keep, retire: &[String], deletes: bool) -> Result<Pruned, Failure> {
    let (removal, retired) = retirement(site, retire)?;
    // The model takes the retirement as done, for as long as this runs.
    site.ledger.removals.push((removal.clone(), None));
    let pruned = run_retired(site, keep, removal, deletes).await;
    site.ledger.removals.pop();
    Ok(Pruned { retired, ..pruned? })
}

async fn run_retired(site: &Site, keep: &Keep, mut removal: Removal, deletes: bool) -> Result<Pruned, Failure> {
    let mut retention = Retention::of(site, keep).await?;
    keep_offered(site, &mut retention).await?;
    let images = site.inventory.images.iter();
    let sweeps = sweep::survey(&site.ledger, images, &retention, |key| !retention.images.contains_key(key)).await?;
    let mut pruned =
        Pruned { deleted: deletes, warnings: keep.strangers(site), ..summarize(site, &retention, &sweeps) };
    if !deletes || (pruned.manifests == 0 && !removal.retires()) {
        return Ok(pruned);
    }
    let whole: HashSet<_> = retention.imports.keys().map(|at| site.ledger.imports[*at].record.content).collect();
    let touched = site.ledger.imports.iter().filter(|import| !import.pruned && !whole.contains(&import.record.content));
    removal.pruned = touched.filter(|_| pruned.manifests > 0).map(|import| import.number).collect();
    // What clusters needed now is what a later audit holds the registry to.
    let mut listed = Retention::new(site);
    listed.keep_listed(keep, true).await?;
    let listed = listed.images.iter().filter(|(_, need)| need.is_required).map(|(key, _)| key);
    let listed = survey::present(&site.ledger, listed).await.or_explain(sweep::UNREADABLE)?;
    removal.store(&site.ledger, listed.into_iter()).await?;
    pruned.warnings.extend(sweeps.carry_out(&site.ledger).await?);
    Ok(pruned)
}

/// A catalog's tag may have been moved by hand, and whatever it offers must go on working.
async fn keep_offered(site: &Site, retention: &mut Retention<'_>) -> Result<(), Failure> {
    for (place, state) in site.catalogs().into_iter().filter(|(_, state)| !state.is_retired) {
        let (name, Some(tag)) = (site.ledger.destination.at(&place.path)?, &place.tag) else { continue };
        let offered = site.ledger.resolve_tag(&name, tag).await.or_explain("cannot read a catalog's tag")?;
        let Some(key) = offered.filter(|it| *it != state.recorded.digest).map(|it| (name.clone(), it)) else {
            continue;
        };
        if !site.inventory.images.contains_key(&key) {
            let message = format!("`{name}:{tag}` is a catalog that ferry did not import, so what it needs is unknown");
            return Err(Failure::message(Exit::Failed, message).hint("import the current archive again, then prune"));
        }
        retention.keep_working(&key, Reason::Catalog(place.into()), false, true).await?;
    }
    Ok(())
}

/// What `--retire` names, and how to say so. What is retired already is no error, so that a script can run twice.
fn retirement(site: &Site, names: &[String]) -> Result<(Removal, Vec<String>), Failure> {
    let (mut removal, mut retired) = (Removal::new(&site.ledger, false), Vec::new());
    let (streams, catalogs, objects) = (site.streams(), site.catalogs(), resources::catalog_names(site));
    let spellings = |place: &Place| {
        let source = &catalogs[place].recorded.source;
        let upstream = source.tag().map_or_else(|| source.name(), |tag| format!("{}:{tag}", source.name()));
        let object = objects.get(place).cloned().unwrap_or_default();
        [object, place.to_string(), format!("{}/{place}", site.ledger.destination), upstream]
    };
    for name in names {
        let text = name.strip_prefix("docker://").unwrap_or(name);
        // The publisher's name counts only where none of the site's own fits.
        let called = |forms: usize| {
            Vec::from_iter(catalogs.keys().filter(|it| spellings(it)[..forms].contains(&text.to_owned())))
        };
        let places = Some(called(3)).filter(|places| !places.is_empty()).unwrap_or_else(|| called(4));
        let places = match (site.stream_called(text), &places[..]) {
            (Some(stream), []) => {
                let imports = streams.get(stream).into_iter().flatten().map(|at| site.ledger.imports[*at].tag.clone());
                removal.retired_imports.extend(imports);
                retired.extend(streams.contains_key(stream).then(|| format!("the stream `{stream}`")));
                // A catalog that it took over from another stream is still that one's too.
                let others = streams.iter().filter(|(other, _)| **other != stream).flat_map(|(_, imports)| imports);
                let shared = others.flat_map(|at| &site.ledger.imports[*at].record.catalogs).map(|it| it.place());
                let shared: BTreeSet<_> = shared.collect();
                let own = catalogs.iter().filter(|(_, state)| site.stream_of(state.import) == stream);
                own.map(|(place, _)| place).filter(|place| !shared.contains(place)).collect()
            }
            (None, [_]) => places,
            (None, []) => {
                let live =
                    || catalogs.iter().filter(|(_, state)| !state.is_retired).map(|(place, _)| place.to_string());
                let known: Vec<_> = streams.keys().map(|stream| (*stream).to_owned()).chain(live()).collect();
                let finding = Finding::error(Code::RetireUnknown, format!("there is no stream or catalog `{name}`"))
                    .cause(format!("streams: {}", some_of(streams.keys(), 20)))
                    .cause(format!("catalogs: {}", some_of(live(), 20)));
                let meant = nearest(text, known.iter().map(String::as_str)).map(|it| format!("did you mean `{it}`?"));
                return Err(Failure::new(Exit::Usage, Finding { hint: meant, ..finding }));
            }
            (stream, _) => {
                let stream = stream.map(|stream| format!("the stream `{stream}`"));
                let meanings = stream.into_iter().chain(places.iter().map(|place| format!("the catalog `{place}`")));
                let finding = Finding::error(Code::RetireAmbiguous, format!("`{name}` can mean several things"));
                let hint = "name a catalog as PATH:TAG, and a stream by the id in its lock";
                return Err(Failure::new(Exit::Usage, meanings.fold(finding, Finding::cause).hint(hint)));
            }
        };
        for place in places.into_iter().filter(|place| !catalogs[*place].is_retired) {
            retired.extend(removal.retired_catalogs.insert(place.clone()).then(|| format!("the catalog `{place}`")));
        }
    }
    Ok((removal, retired))
}

fn summarize(site: &Site, retention: &Retention<'_>, sweeps: &Sweeps<'_>) -> Pruned {
    let blobs = |key: &Key| site.inventory.images.get(key).into_iter().flat_map(|image| &image.blobs);
    let size = |keys: &[&Key]| {
        let blobs: HashMap<&Digest, u64> =
            keys.iter().flat_map(|key| blobs(key)).map(|(blob, size)| (blob, *size)).collect();
        blobs.values().sum()
    };
    let name = |key: &Key| key.0.with_digest(key.1);
    let mut freed: HashMap<_, _> =
        sweeps.deleted().flat_map(|(key, _)| blobs(key)).map(|(it, size)| (it, size)).collect();
    for (digest, _) in retention.images.keys().chain(sweeps.spared()).flat_map(blobs) {
        freed.remove(digest);
    }

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, need) in &retention.images {
        groups.entry(need.import.ok_or(key)).or_default().push(key);
    }
    let kept = |import: Option<usize>, why: &Reason, keys: &[&Key]| Kept {
        import: import.map(|at| site.ledger.imports[at].number),
        why: why.to_string(),
        images: keys.iter().map(|key| name(key)).collect(),
        bytes: size(keys),
    };
    let imports = retention
        .imports
        .iter()
        .map(|(at, need)| kept(Some(*at), &need.reason, groups.get(&Ok(*at)).map(Vec::as_slice).unwrap_or_default()));
    let single =
        groups.keys().filter_map(|group| group.err()).map(|key| kept(None, &retention.images[key].reason, &[key]));
    Pruned {
        images: sweeps.deleted().map(|(_, name)| name).collect(),
        manifests: sweeps.manifests(),
        bytes: freed.into_values().sum(),
        kept_imports: retention.imports.keys().map(|at| site.ledger.imports[*at].number).collect(),
        kept: imports.chain(single).collect(),
        spared: sweeps.spared().map(name).collect(),
        ..Pruned::default()
    }
}
