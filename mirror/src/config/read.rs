//! The config's schema: which keys exist, and which values go together.

use std::collections::HashMap;
use std::hash::Hash;

use ferry_oci::Reference;
use ferry_olm::range::{UserRange, parse_lenient_version};
use ferry_report::Finding;
use regex::Regex;

use super::fields::{Fields, Reader};
use super::tree::{self, Node};
use super::{AdditionalImage, At, BlockedImage, Channel, Config, ExactBundle, Operator, Package, Versions};

const KIND: &str = "ImageSetConfiguration";
const API_VERSION: &str = "mirror.openshift.io/v2alpha1";
const USE_PLATFORM_FLAG: &str = "use `--platform OS/ARCH`, which applies to every image";

/// Whatever could be read, and all that is wrong.
pub fn config(file: &str, text: &str) -> (Config, Vec<Finding>) {
    let reader = Reader::new(file);
    let documents = tree::parse(text);
    let mut config = None;
    match documents.as_deref() {
        Ok([document]) => config = root(&reader, document),
        Ok([]) => reader.fault(1, "the file is empty", format!("start it with `kind: {KIND}`")),
        Ok([_, second, ..]) => reader.fault(second.line, "a second document starts", "join the two, or use two files"),
        Err(error) => {
            let finding = Finding::error("config", "this is not valid YAML").cause(&error.message);
            reader.report(error.line, Finding { hint: pasting_hint(text), ..finding });
        }
    }
    (Config { file: file.to_owned(), ..config.unwrap_or_default() }, reader.findings())
}

/// What copying from a web page or a chat leaves behind, and an editor does not show as a fault.
fn pasting_hint(text: &str) -> Option<String> {
    text.lines().zip(1..).find_map(|(line, number)| match () {
        () if line.starts_with("```") => Some(format!("remove the code fence on line {number}")),
        () if line.contains('\u{a0}') => Some(format!("line {number} has a no-break space; type an ordinary one")),
        () => None,
    })
}

fn root(reader: &Reader, node: &Node) -> Option<Config> {
    let keys = ["kind", "apiVersion", "mirror", "archiveSize", "storageConfig", "delete"];
    let fields = reader.fields(node, "the config", &keys)?;
    fields.require("kind");
    fields.parsed("kind", |kind| if kind == KIND { Ok(()) } else { Err(format!("ferry reads `kind: {KIND}`")) });
    if let Some(At { value, line }) = fields.text("apiVersion").filter(|version| version.value != API_VERSION) {
        let warning = Finding::warning("config", format!("`{value}` is read as `{API_VERSION}`"));
        reader.report(line, warning.cause("a package with no `channels` gives every channel, not only its default"));
    }
    if let Some(storage) = fields.entry("storageConfig") {
        let warning = Finding::warning("config", "`storageConfig` has no effect: ferry keeps its state in ferry.lock");
        reader.report(storage.line, warning.hint("remove it, and give the earlier lock with `--since`"));
    }
    fields.refuse("delete", "ferry reads only the `mirror` section");
    let archive_size = fields.parsed("archiveSize", |text| {
        text.parse::<u32>().map(|gib| u64::from(gib) << 30).map_err(|_| "write a whole number of GiB".to_owned())
    });
    if fields.entry("delete").is_none() {
        fields.require("mirror");
    }
    let config = mirror(reader, fields.entry("mirror")?)?;
    Some(Config { archive_size: archive_size.map(|size| size.value).filter(|size| *size > 0), ..config })
}

fn mirror(reader: &Reader, section: At<&Node>) -> Option<Config> {
    let keys = ["operators", "additionalImages", "blockedImages", "platform", "helm", "samples"];
    let fields = reader.fields(section.value, "`mirror`", &keys)?;
    fields.refuse("platform", "remove the section; platform releases need oc-mirror");
    fields.refuse("helm", "remove the section, and list the charts' images under `additionalImages`");
    fields.refuse("samples", "remove the section; oc-mirror ignores it too");
    let config = Config {
        operators: fields.list("operators", operator),
        additional_images: fields.list("additionalImages", additional_image),
        blocked_images: fields.list("blockedImages", blocked_image),
        ..Config::default()
    };
    if config.operators.is_empty() && config.additional_images.is_empty() && !reader.has_errors() {
        reader.fault(section.line, "`mirror` asks for nothing", "add `operators` or `additionalImages`");
    }
    let destinations = config.operators.iter().map(|operator| {
        let place = format!("{}:{}", operator.path(), operator.tag().unwrap_or_default());
        (place, operator.catalog.line)
    });
    unique(reader, "the catalog", destinations, "join the two entries, or give one a `targetCatalog` or `targetTag`");
    Some(config)
}

fn operator(reader: &Reader, node: &Node) -> Option<Operator> {
    let keys = [
        "catalog",
        "packages",
        "full",
        "skipDependencies",
        "targetCatalog",
        "targetTag",
        "targetCatalogSourceTemplate",
        "targetName",
        "originalRef",
        "platforms",
    ];
    let fields = reader.fields(node, "an entry of `operators`", &keys)?;
    fields.require("catalog");
    fields.refuse("targetCatalogSourceTemplate", "remove it, and edit the CatalogSource that `ferry import` writes");
    fields.refuse("targetName", "use `targetCatalog`");
    fields.refuse("originalRef", "use `targetCatalog`");
    fields.refuse("platforms", USE_PLATFORM_FLAG);
    let (full, skip_dependencies) = (fields.flag("full"), fields.flag("skipDependencies"));
    let (target_catalog, target_tag) = (repository(&fields, "targetCatalog"), target_tag(&fields));
    let packages = fields.list("packages", package);
    let names = packages.iter().map(|package| (&package.name.value, package.name.line));
    unique(reader, "the package", names, "join the two entries");
    if full {
        for line in packages.iter().flat_map(narrowing_lines) {
            reader.fault(line, "versions cannot be limited together with `full: true`", "remove one of the two");
        }
    }
    let catalog = fields.parsed("catalog", reference)?;
    Some(Operator { catalog, target_catalog, target_tag, full, skip_dependencies, packages })
}

/// The lines on which a package is limited to some of its versions.
fn narrowing_lines(package: &Package) -> impl Iterator<Item = usize> {
    let on_channels = package.channels.iter().filter_map(|channel| channel.versions.line());
    let exact = package.bundles.first().map(|bundle| bundle.name.line);
    package.versions.line().into_iter().chain(on_channels).chain(exact)
}

fn package(reader: &Reader, node: &Node) -> Option<Package> {
    let keys = ["name", "channels", "defaultChannel", "minVersion", "maxVersion", "version", "bundles", "minBundle"];
    let fields = reader.fields(node, "a package", &keys)?;
    fields.require("name");
    let (versions, default_channel) = (versions(reader, &fields), fields.text("defaultChannel"));
    let (channels, bundles) = (fields.list("channels", channel), fields.list("bundles", exact_bundle));
    let names = channels.iter().map(|channel| (&channel.name.value, channel.name.line));
    unique(reader, "the channel", names, "join the two entries");
    let on_channel = channels.iter().find_map(|channel| channel.versions.line());
    if let (Some(on_package), Some(on_channel)) = (versions.line(), on_channel) {
        let message = format!("versions are limited here, and for the whole package on line {on_package}");
        reader.fault(on_channel, message, "limit them on the package or on its channels, not on both");
    }
    if let (Some(bundle), Some(limit)) = (bundles.first(), versions.line().or(on_channel)) {
        let message = format!("`bundles` names exact versions, and line {limit} gives a range too");
        reader.fault(bundle.name.line, message, "remove one of the two");
    }
    Some(Package { name: fields.text("name")?, default_channel, versions, channels, bundles })
}

fn channel(reader: &Reader, node: &Node) -> Option<Channel> {
    let fields = reader.fields(node, "a channel", &["name", "minVersion", "maxVersion", "version", "minBundle"])?;
    fields.require("name");
    let versions = versions(reader, &fields);
    Some(Channel { name: fields.text("name")?, versions })
}

fn exact_bundle(reader: &Reader, node: &Node) -> Option<ExactBundle> {
    let fields = reader.fields(node, "a bundle", &["name"])?;
    fields.require("name");
    Some(ExactBundle { name: fields.text("name")? })
}

fn versions(reader: &Reader, fields: &Fields) -> Versions {
    fields.refuse("minBundle", "use `minVersion`");
    let bound = |key| {
        fields.parsed(key, |text| match parse_lenient_version(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(_) if text.parse::<UserRange>().is_ok() => Err(format!("for a range, write `version: \"{text}\"`")),
            Err(_) => Err("write a version such as `1.2.3`".to_owned()),
        })
    };
    let versions = Versions {
        min_version: bound("minVersion"),
        max_version: bound("maxVersion"),
        version: fields.parsed("version", |text| text.parse::<UserRange>().map_err(|error| error.to_string())),
    };
    if let Some(range) =
        versions.version.as_ref().filter(|_| versions.min_version.is_some() || versions.max_version.is_some())
    {
        reader.fault(
            range.line,
            "`version` cannot stand beside `minVersion` or `maxVersion`",
            "put the bounds in the range",
        );
    }
    versions
}

fn additional_image(reader: &Reader, node: &Node) -> Option<AdditionalImage> {
    let keys = ["name", "targetRepo", "targetTag", "platforms"];
    let fields = reader.fields(node, "an entry of `additionalImages`", &keys)?;
    fields.require("name");
    fields.refuse("platforms", USE_PLATFORM_FLAG);
    let (target_repo, target_tag) = (repository(&fields, "targetRepo"), target_tag(&fields));
    Some(AdditionalImage { name: fields.parsed("name", reference)?, target_repo, target_tag })
}

fn blocked_image(reader: &Reader, node: &Node) -> Option<BlockedImage> {
    let fields = reader.fields(node, "an entry of `blockedImages`", &["name"])?;
    fields.require("name");
    Some(BlockedImage { name: fields.parsed("name", |text| Regex::new(text).map_err(|error| error.to_string()))? })
}

/// A name with neither tag nor digest means `latest`.
fn reference(text: &str) -> Result<Reference, String> {
    if text.starts_with("oci:") {
        return Err(
            "`oci://` layouts are not supported by this version of ferry; `ferry serve` makes one a registry".into()
        );
    }
    let reference = text.strip_prefix("docker://").unwrap_or(text).parse::<Reference>();
    reference.map(Reference::or_latest).map_err(|error| error.to_string())
}

fn repository(fields: &Fields, key: &str) -> Option<String> {
    checked(fields, key, ferry_oci::is_repository, "write a path such as `team/name`, in lower case and with no tag")
}

fn target_tag(fields: &Fields) -> Option<String> {
    checked(fields, "targetTag", ferry_oci::is_tag, &ferry_oci::ReferenceError::Tag.to_string())
}

fn checked(fields: &Fields, key: &str, valid: fn(&str) -> bool, hint: &str) -> Option<String> {
    fields.parsed(key, |text| if valid(text) { Ok(text.to_owned()) } else { Err(hint.to_owned()) }).map(|at| at.value)
}

fn unique<N: Eq + Hash + std::fmt::Display>(
    reader: &Reader,
    what: &str,
    names: impl Iterator<Item = (N, usize)>,
    hint: &str,
) {
    let mut first_lines = HashMap::new();
    for (name, line) in names {
        match first_lines.get(&name) {
            Some(first) => reader.fault(line, format!("{what} `{name}` is already listed on line {first}"), hint),
            None => drop(first_lines.insert(name, line)),
        }
    }
}
