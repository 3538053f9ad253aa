//! Between the config and the selection: its filters one way, and its lines on the faults that come back.

use ferry_archive::lock;
use ferry_olm::catalog::Catalog;
use ferry_olm::range::parse_version;
use ferry_olm::select::{Bounds, BundleId, ChannelFilter, Filter, Note, PackageFilter, Place, Request, Retired};
use ferry_report::{Code, Exit, Finding};

use crate::config::{At, Config, Operator, Package, Versions};

pub fn request<'a, 'r>(
    asked: &super::Request,
    operator: &Operator,
    catalog: &'a Catalog,
    earlier: &'a [Catalog],
    retired: impl Iterator<Item = &'r lock::Retired>,
) -> Request<'a> {
    let filter = Filter {
        full: operator.full,
        packages: operator.packages.iter().map(package_filter).collect(),
        skip_dependencies: operator.skip_dependencies,
    };
    let as_selected = |lock::Retired { package, name, version, channels, aged }: &lock::Retired| {
        let id = BundleId { package: package.clone(), name: name.clone() };
        Some(Retired { id, version: parse_version(version).ok()?, channels: channels.clone(), is_aged: *aged })
    };
    Request {
        earlier: earlier.iter().collect(),
        retired: retired.filter_map(as_selected).collect(),
        keep_versions: asked.keep_versions,
        only: Some(asked.only.clone()).filter(|only| !only.is_empty()),
        ..Request::new(operator.catalog.value.to_string(), catalog, filter)
    }
}

fn package_filter(package: &Package) -> PackageFilter {
    let channels = package.channels.iter();
    PackageFilter {
        name: package.name.value.clone(),
        default_channel: written(&package.default_channel),
        channels: channels
            .map(|each| ChannelFilter { name: each.name.value.clone(), bounds: bounds(&each.versions) })
            .collect(),
        bounds: bounds(&package.versions),
        bundles: package.bundles.iter().map(|bundle| bundle.name.value.clone()).collect(),
    }
}

fn bounds(Versions { min_version, max_version, version }: &Versions) -> Bounds {
    Bounds { min_version: written(min_version), max_version: written(max_version), version: written(version) }
}

fn written(value: &Option<At<impl ToString>>) -> Option<String> {
    value.as_ref().map(|at| at.value.to_string())
}

/// The note with its line, and the exit code if it is an error: a fault at a key is the config's own.
pub fn locate(config: &Config, operator: &Operator, Note { place, mut finding }: Note) -> (Exit, Finding) {
    finding.message = format!("{}: {}", config.place(line(operator, place)), finding.message);
    if finding.is_error() && finding.code == Code::Unresolvable {
        let ways = "`--skip-missing` leaves the bundle out, and `skipDependencies` takes it as it is";
        finding.hint = Some(finding.hint.map_or_else(|| ways.to_owned(), |hint| format!("{hint}; {ways}")));
    }
    (if place.key.is_some() { Exit::Usage } else { Exit::Invalid }, finding)
}

fn line(operator: &Operator, place: Place) -> usize {
    let Some(package) = place.package.and_then(|index| operator.packages.get(index)) else {
        return operator.catalog.line;
    };
    let channel = place.channel.and_then(|index| package.channels.get(index));
    let versions = channel.map(|channel| &channel.versions).filter(|versions| versions.line().is_some());
    let versions = versions.unwrap_or(&package.versions);
    let of_key = match place.key {
        Some("minVersion") => versions.min_version.as_ref().map(|at| at.line),
        Some("maxVersion") => versions.max_version.as_ref().map(|at| at.line),
        Some("version") => versions.version.as_ref().map(|at| at.line),
        Some("defaultChannel") => package.default_channel.as_ref().map(|at| at.line),
        Some("bundles") => package.bundles.first().map(|bundle| bundle.name.line),
        _ => None,
    };
    of_key.unwrap_or(channel.map_or(package.name.line, |channel| channel.name.line))
}
