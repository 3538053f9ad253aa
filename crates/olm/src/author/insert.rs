//! Adds bundles and whole packages to a catalog.

use std::collections::BTreeMap;
use std::io;

use ferry_report::{Code, Finding};
use serde_json::{Value, json};

use super::Entry;
use crate::catalog::{self, Catalog, Channel, Fault, Keep, Package};
use crate::json::text;

/// Puts `blobs` in place of the packages that they describe, and then adds `entries` to their packages.
///
/// A bundle whose CSV gives it no edge follows the head of its channel, if it is newer. One that the catalog has
/// already keeps its edges. The catalog must have kept its blobs. The error lists all that makes the result invalid.
pub fn extend(mut catalog: Catalog, blobs: &[Value], mut entries: Vec<Entry>) -> Result<Catalog, Vec<Finding>> {
    entries.sort_by(|a, b| a.bundle.cmp_version(&b.bundle));
    let mut by_package = BTreeMap::<_, Vec<_>>::new();
    for entry in &entries {
        by_package.entry(&entry.bundle.package).or_default().push(entry);
    }
    replace(&mut catalog, "template", blobs)?;
    let mut changed = Vec::new();
    for (name, entries) in by_package {
        let grown = grow(catalog.packages.get(name), name, &entries);
        changed.extend(
            grown.map_err(|error| {
                vec![Finding::error(Code::Failed, "cannot read the catalog back").caused_by(&error)]
            })?,
        );
    }
    replace(&mut catalog, "bundles", &changed)?;
    if catalog.is_valid() { Ok(catalog) } else { Err(catalog.faults.iter().map(Fault::finding).collect()) }
}

fn replace(catalog: &mut Catalog, origin: &str, blobs: &[Value]) -> Result<(), Vec<Finding>> {
    let stream: String = blobs.iter().map(|blob| format!("{blob}\n")).collect();
    let new = Catalog::from_reader(origin, stream.as_bytes(), Keep::InMemory)
        .map_err(|error| vec![Finding::error(Code::CatalogBlob, "cannot use the new blobs").caused_by(&error)])?;
    catalog.faults.retain(|fault| !fault.package.as_ref().is_some_and(|name| new.packages.contains_key(name)));
    catalog.faults.extend(new.faults);
    catalog.packages.extend(new.packages);
    catalog.others.extend(new.others);
    Ok(())
}

/// The blobs of a package with `entries` added, which are sorted by version.
fn grow(existing: Option<&Package>, name: &str, entries: &[&Entry]) -> io::Result<Vec<Value>> {
    let mut package = existing.cloned().unwrap_or_else(|| Package { name: name.to_owned(), ..Package::default() });
    for entry in entries {
        for channel in &entry.channels {
            join(&mut package, channel, entry);
        }
    }
    let newest_first = || entries.iter().rev();
    let mut wished = newest_first().filter_map(|entry| entry.default_channel.as_ref());
    let current = existing.map(|package| &package.default_channel);
    let default = (wished.find(|channel| package.channels.contains_key(*channel)).or(current))
        .or_else(|| newest_first().find_map(|entry| entry.channels.first()));

    let old = existing.into_iter().flat_map(Package::blobs).map(|blob| Ok(serde_json::from_str(&blob?)?));
    let mut blobs = old.collect::<io::Result<Vec<Value>>>()?;
    let icon = newest_first().map(|entry| &entry.icon).find(|icon| !text(&icon["base64data"]).is_empty());
    let mut package_blob = json!({"schema": "olm.package", "name": name, "defaultChannel": default});
    if let Some(icon) = icon.filter(|_| existing.is_none()) {
        package_blob["icon"] = json!({"base64data": text(&icon["base64data"]).split_whitespace().collect::<String>(), "mediatype": icon["mediatype"]});
    }
    let channels = package
        .channels
        .values()
        .map(|c| json!({"schema": "olm.channel", "package": name, "name": c.name, "entries": c.entries}));
    blobs.retain(|blob| {
        blob["schema"] != catalog::IMAGES_SCHEMA || !entries.iter().any(|e| blob["name"] == e.blob["name"])
    });
    for new in [package_blob].into_iter().chain(channels).chain(entries.iter().map(|entry| entry.blob.clone())) {
        match (blobs.iter_mut().find(|old| old["schema"] == new["schema"] && old["name"] == new["name"]), new) {
            (Some(Value::Object(old)), Value::Object(new)) => old.extend(new),
            (_, new) => blobs.push(new),
        }
    }
    Ok(blobs)
}

fn join(package: &mut Package, channel: &str, entry: &Entry) {
    package.bundles.insert(entry.edges.name.clone(), entry.bundle.clone().into());
    let channel = package
        .channels
        .entry(channel.to_owned())
        .or_insert_with(|| Channel { name: channel.to_owned(), ..Channel::default() });
    let Err(at) = channel.entries.binary_search_by(|other| other.name.cmp(&entry.edges.name)) else { return };
    let mut edges = entry.edges.clone();
    let head = channel.head().and_then(|head| package.bundles.get(&head.name));
    if let Some(head) = head.filter(|head| head.cmp_version(&entry.bundle).is_lt() && !edges.names(&head.name)) {
        if edges.replaces.is_none() {
            edges.replaces = Some(head.name.clone());
        } else if edges.spans(&head.version) {
            // `skipRange` allows the step, but only a named edge keeps the channel at one head.
            edges.skips.push(head.name.clone());
        }
    }
    channel.entries.insert(at, edges);
}
