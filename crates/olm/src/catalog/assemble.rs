//! Puts blobs together into packages, and finds the faults that lie between blobs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ferry_report::some_of;

use super::blob::{Blob, Body, Deprecation, suggestion};
use super::{Catalog, Channel, Fault, FaultKind, Location, Package, Raw, graph_faults};

pub(super) fn assemble(blobs: Vec<Blob>, faults: Vec<Fault>) -> Catalog {
    let mut by_package: BTreeMap<String, Vec<Blob>> = BTreeMap::new();
    for blob in blobs {
        by_package.entry(blob.package.clone()).or_default().push(blob);
    }
    let mut catalog = Catalog { faults, ..Catalog::default() };
    let mut orphans = Vec::new();
    for (name, mut blobs) in by_package {
        blobs.sort_by(|a, b| order(a).cmp(&order(b)));
        if matches!(blobs[0].body, Body::Package { .. }) {
            let package = Package { name: name.clone(), ..Package::default() };
            let mut assembly = Assembly { package, places: Places::default(), faults: &mut catalog.faults };
            blobs.into_iter().for_each(|blob| assembly.add(blob));
            catalog.packages.insert(name, assembly.finish());
        } else {
            let (others, known): (Vec<_>, _) = blobs.into_iter().partition(|b| matches!(b.body, Body::Other { .. }));
            catalog.others.extend(others.into_iter().map(|blob| blob.raw));
            orphans.extend(known.into_iter().next());
        }
    }
    for Blob { location, package, .. } in orphans {
        let message = format!("it has no usable `olm.package` blob{}", suggestion(&package, catalog.packages.keys()));
        catalog.faults.push(Fault::new(FaultKind::Blob, &location, &package, message));
    }
    catalog.faults.sort();
    catalog.faults.dedup();
    catalog
}

/// Each kind of blob comes after the kinds that it refers to.
fn order(blob: &Blob) -> (u8, &str, &str, &Location) {
    let (rank, schema) = match &blob.body {
        Body::Package { .. } => (0, ""),
        Body::Images(..) => (1, ""),
        Body::Bundle(_) => (2, ""),
        Body::Channel(_) => (3, ""),
        Body::Deprecations(_) => (4, ""),
        Body::Other { schema } => (5, schema.as_str()),
    };
    (rank, schema, &blob.name, &blob.location)
}

/// Where each part of a package was defined.
#[derive(Default)]
struct Places {
    package: Option<Location>,
    deprecations: Option<Location>,
    channels: BTreeMap<String, Location>,
    /// Those that cannot be used are here too.
    bundles: BTreeMap<String, Location>,
    /// Until their bundles take them.
    images: BTreeMap<String, (Location, super::Images, bool)>,
}

struct Assembly<'a> {
    package: Package,
    places: Places,
    faults: &'a mut Vec<Fault>,
}

impl Assembly<'_> {
    fn fault(&self, kind: FaultKind, location: &Location, message: impl Into<String>) -> Fault {
        Fault::new(kind, location, &self.package.name, message)
    }

    fn add(&mut self, blob: Blob) {
        let Blob { location, name, body, raw, .. } = blob;
        if let Some(fault) = self.duplicate(&body, &name, &location) {
            return self.faults.push(fault);
        }
        match body {
            Body::Package { default_channel } => {
                (self.package.default_channel, self.package.raw) = (default_channel, raw);
                self.places.package = Some(location);
            }
            Body::Images(images, has_operands) => {
                drop(self.places.images.insert(name, (location, images, has_operands)))
            }
            Body::Bundle(bundle) => {
                let (images, has_operands) = self.places.images.remove(&name).map(|it| (it.1, it.2)).unzip();
                self.places.bundles.insert(name.clone(), location);
                if let Some(mut bundle) = bundle {
                    (bundle.raw, bundle.images, bundle.has_operands) = (raw, images, has_operands == Some(true));
                    self.package.bundles.insert(name, Arc::from(bundle));
                }
            }
            Body::Channel(entries) => self.add_channel(Channel { name, entries, raw }, location),
            Body::Deprecations(entries) => {
                entries.into_iter().for_each(|entry| self.deprecate(entry, &location));
                self.places.deprecations = Some(location);
            }
            Body::Other { .. } => self.package.others.extend(Some(raw).filter(Raw::is_kept)),
        }
    }

    fn duplicate(&self, body: &Body, name: &str, location: &Location) -> Option<Fault> {
        let twice = |what: &str, first: &Location| {
            self.fault(FaultKind::Blob, location, format!("{what} defined twice; the first is at {first}"))
        };
        let Places { package, deprecations, channels, bundles, images } = &self.places;
        Some(match body {
            Body::Package { .. } => twice("it is", package.as_ref()?),
            Body::Channel(_) => twice("it is", channels.get(name)?).in_channel(name),
            Body::Bundle(_) => twice("it is", bundles.get(name)?).in_bundle(name),
            Body::Images(..) => twice("its images are", &images.get(name)?.0).in_bundle(name),
            Body::Deprecations(_) => {
                Fault { kind: FaultKind::Deprecation, ..twice("its deprecations are", deprecations.as_ref()?) }
            }
            Body::Other { .. } => return None,
        })
    }

    fn add_channel(&mut self, channel: Channel, location: Location) {
        for entry in channel.entries.iter().filter(|entry| !self.places.bundles.contains_key(&entry.name)) {
            let message = format!("the entry `{}` has no `olm.bundle` blob", entry.name);
            let fault = self.fault(FaultKind::Blob, &location, message);
            self.faults.push(fault.in_channel(&channel.name).in_bundle(&entry.name));
        }
        for message in graph_faults(&channel) {
            self.faults.push(self.fault(FaultKind::Graph, &location, message).in_channel(&channel.name));
        }
        self.places.channels.insert(channel.name.clone(), location);
        self.package.channels.insert(channel.name.clone(), channel);
    }

    fn deprecate(&mut self, Deprecation { schema, name, message }: Deprecation, location: &Location) {
        let known = &mut self.package.deprecations;
        let repeated = |earlier: Option<String>| earlier.map(|_| "is given twice");
        let problem = match schema.as_str() {
            _ if message.is_empty() => Some("has no message"),
            "olm.package" if name.is_empty() => repeated(known.package.replace(message)),
            "olm.package" => Some("must not have a name"),
            "olm.channel" if self.places.channels.contains_key(&name) => {
                repeated(known.channels.insert(name.clone(), message))
            }
            "olm.bundle" if self.places.bundles.contains_key(&name) => {
                repeated(known.bundles.insert(name.clone(), message))
            }
            "olm.channel" | "olm.bundle" => Some("names something that does not exist"),
            _ => Some("must refer to an olm.package, olm.channel or olm.bundle"),
        };
        if let Some(problem) = problem {
            let message = format!("the deprecation of `{}` {problem}", format!("{schema} {name}").trim());
            self.faults.push(self.fault(FaultKind::Deprecation, location, message));
        }
    }

    fn finish(self) -> Package {
        let Self { package, places, faults } = self;
        let fault = |kind, location: &Location, message: String| Fault::new(kind, location, &package.name, message);
        if !package.channels.contains_key(&package.default_channel) {
            let problem = match package.default_channel.as_str() {
                "" => "it has no `defaultChannel`".to_owned(),
                name => format!("its default channel `{name}` does not exist"),
            };
            let choices = match package.channels.len() {
                0 => "it has no channel".to_owned(),
                _ => format!("its channels are {}", some_of(package.channels.keys(), 8)),
            };
            let location = places.package.unwrap_or_default();
            faults.push(fault(FaultKind::DefaultChannel, &location, format!("{problem}; {choices}")));
        }
        let entries = package.channels.values().flat_map(|channel| &channel.entries);
        let listed: HashSet<&String> = entries.map(|entry| &entry.name).collect();
        let mut versions = BTreeMap::new();
        for (name, location) in &places.bundles {
            if !listed.contains(name) {
                faults.push(fault(FaultKind::Blob, location, "no channel lists it".into()).in_bundle(name));
            }
            let Some(bundle) = package.bundles.get(name) else { continue };
            if let Some(twin) = versions.insert((&bundle.version, &bundle.release), name) {
                let message = format!("`{twin}` has the same version, {}", bundle.version);
                faults.push(fault(FaultKind::Blob, location, message).in_bundle(name));
            }
        }
        package
    }
}
