//! The config beside `--from`. oc-mirror publishes the part of an archive that it selects, but a signed archive is
//! judged and imported only as a whole.

use ferry_archive::lock::{Lock, NeededBy};
use ferry_plan::Request;
use ferry_plan::config::{Config, Operator, Package};
use ferry_report::{Code, Exit, Failure, Finding};
use serde::Serialize;
use serde_json::{Value, json};

/// Refuses a config that leaves out or blocks something of the archive, and warns of one that asks for more.
pub fn check(config: &Config, lock: &Lock) -> Result<Option<Finding>, Failure> {
    let without_templates = |mut mirror: Value| {
        let operators = mirror.get_mut("operators").and_then(Value::as_array_mut).into_iter().flatten();
        operators.filter_map(Value::as_object_mut).for_each(|entry| _ = entry.remove("targetCatalogSourceTemplate"));
        mirror
    };
    if without_templates(json!(config)) == without_templates(lock.request["mirror"].clone()) {
        return Ok(None);
    }
    let mut unwanted = omitted(config, &Request::of(lock)?.config);
    for image in &lock.images {
        // The images of a release are blocked by their place too.
        let place = format!("/{}", image.place());
        let by_place = config.blocked_images.iter().map(|it| &it.name).find(|it| it.value.is_match(&place));
        let is_of_release =
            image.needed_by.iter().any(|user| matches!(user, NeededBy::Platform | NeededBy::Release(_)));
        let blocker = config.blocker(&image.reference).or(by_place.filter(|_| is_of_release));
        unwanted
            .extend(blocker.map(|pattern| format!("{}, which {} blocks", image.reference, config.place(pattern.line))));
    }
    if !unwanted.is_empty() {
        let message = format!("the archive holds more than {} asks for, and is imported only as a whole", config.file);
        let hint = "make the archive again with this config; or, to import all of it, give its own config or run `ferry import`";
        return Err(Failure::new(
            Exit::Usage,
            Finding::error(Code::ConfigNarrower, message).some_causes(&unwanted, 20).hint(hint),
        ));
    }
    let finding =
        Finding::warning(Code::ConfigDiffers, format!("the archive was made from another config than {}", config.file));
    Ok(Some(
        finding
            .cause("all that the archive holds is imported, and no more")
            .hint("`ferry list DIR` shows what that is"),
    ))
}

fn is_same(a: &impl Serialize, b: &impl Serialize) -> bool {
    json!(a) == json!(b)
}

/// What `outside` asked for and `inside` does not, or does with other limits or at another place.
fn omitted(inside: &Config, outside: &Config) -> Vec<String> {
    let mut omitted = Vec::new();
    let images = outside.additional_images.iter();
    let images = images.filter(|image| !inside.additional_images.iter().any(|own| is_same(own, image)));
    omitted.extend(images.map(|image| format!("the image {}", image.name)));
    for operator in &outside.operators {
        let is_it = |own: &&Operator| {
            own.place() == operator.place() && own.catalog.value.name() == operator.catalog.value.name()
        };
        match inside.operators.iter().find(is_it).filter(|own| covers_catalog(own, operator)) {
            None => omitted.push(format!("the catalog {}", operator.catalog)),
            Some(own) => {
                let packages = operator.packages.iter().filter(|package| !covers_package(own, package));
                omitted.extend(packages.map(|it| format!("the package `{}` of {}", it.name.value, operator.catalog)));
            }
        }
    }
    if let Some(platform) = &outside.platform {
        let settings = |section: &ferry_plan::config::Releases| {
            let mut section = section.clone();
            section.channels.clear();
            section
        };
        let has_channel =
            |own: &ferry_plan::config::Releases, channel| own.channels.iter().any(|it| is_same(it, channel));
        let is_covered = inside.platform.as_ref().is_some_and(|own| {
            is_same(&settings(own), &settings(platform)) && platform.channels.iter().all(|it| has_channel(own, it))
        });
        omitted.extend((!is_covered).then(|| "the releases of `platform`".to_owned()));
    }
    for repository in &outside.helm.repositories {
        let own = || inside.helm.repositories.iter().filter(|own| json!(own)["url"] == json!(repository)["url"]);
        if own().any(|own| own.charts.is_empty() && repository.charts.is_empty()) {
            continue;
        }
        let charts =
            repository.charts.iter().filter(|chart| !own().flat_map(|it| &it.charts).any(|it| is_same(it, chart)));
        omitted.extend(charts.map(|chart| format!("the chart {}", chart.name.value)));
        omitted.extend(repository.charts.is_empty().then(|| format!("the charts of {}", repository.name.value)));
    }
    let files =
        outside.file_entries().filter(|entry| inside.file_entries().all(|own| own.name.value != entry.name.value));
    omitted.extend(files.map(|entry| format!("`{}`", entry.name.value)));
    let local = outside.helm.local.iter().filter(|chart| !inside.helm.local.iter().any(|own| is_same(own, chart)));
    omitted.extend(local.map(|chart| format!("the chart {}", chart.name.value)));
    omitted
}

fn covers_catalog(inside: &Operator, outside: &Operator) -> bool {
    (inside.full || !outside.full)
        && (inside.packages.is_empty() || !outside.packages.is_empty())
        && (inside.platforms.is_empty() || inside.platforms == outside.platforms)
}

/// An entry with no limits forbids no version.
fn covers_package(inside: &Operator, package: &Package) -> bool {
    let is_wide_enough = |own: &Package| {
        let has_channels = !package.channels.is_empty()
            && package.channels.iter().all(|channel| own.channels.iter().any(|it| is_same(it, channel)));
        let has_versions = is_same(&(&own.versions, &own.bundles), &(&package.versions, &package.bundles));
        own.is_plain() || (has_versions && (own.channels.is_empty() || has_channels))
    };
    inside.packages.is_empty()
        || inside.packages.iter().any(|own| own.name.value == package.name.value && is_wide_enough(own))
}
