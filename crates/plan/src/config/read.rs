//! The config's schema: which keys exist, and which values go together.

use std::collections::BTreeSet;

use ferry_archive::lock::KeepSourceHost;
use ferry_oci::Reference;
use ferry_olm::range::{UserRange, parse_lenient_version};
use ferry_report::{Code, Finding};

use super::fields::{Fields, Reader, checked, platforms, unique};
use super::tree::{self, Node};
use super::{
    AdditionalImage, At, BlockedImage, Channel, Config, ExactBundle, ImageSource, Kind, Operator, Package,
    PackageOperands, Versions, files, helm, releases, template, v1,
};

const API_VERSION: &str = "mirror.openshift.io/v2alpha1";

/// Whatever could be read, and all that is wrong.
pub fn config(file: &str, text: &str, kind: Kind) -> (Config, Vec<Finding>) {
    let reader = Reader::new(file);
    let documents = tree::parse(text);
    let mut config = None;
    match documents.as_deref() {
        Ok([document]) => config = root(&reader, document, kind),
        Ok([]) => reader.fault(1, "the file is empty", format!("start it with `kind: {}`", kind.name())),
        Ok([_, second, ..]) => reader.fault(second.line, "a second document starts", "join the two, or use two files"),
        Err(error) => {
            let finding = Finding::error(Code::Config, "this is not valid YAML").cause(&error.message);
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

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Mirror => "ImageSetConfiguration",
            Self::Delete => "DeleteImageSetConfiguration",
        }
    }

    fn section(self) -> &'static str {
        match self {
            Self::Mirror => "mirror",
            Self::Delete => "delete",
        }
    }
}

fn root(reader: &Reader, node: &Node, kind: Kind) -> Option<Config> {
    let keys = ["kind", "apiVersion", "mirror", "archiveSize", "storageConfig", "delete"];
    let fields = reader.fields(node, "the config", &keys)?;
    let other = if kind == Kind::Mirror { Kind::Delete } else { Kind::Mirror };
    fields.require("kind");
    fields.parsed("kind", |written| match written {
        _ if written == kind.name() => Ok(()),
        _ if written == Kind::Delete.name() => Err("give this file to `ferry delete`".to_owned()),
        _ => Err(format!("this command reads `kind: {}`", kind.name())),
    });
    match fields.text("apiVersion") {
        Some(At { value, line }) if value == v1::API_VERSION => reader.report(line, v1::differences()),
        Some(At { value, line }) if value != API_VERSION => {
            reader.report(line, Finding::warning(Code::Config, format!("`{value}` is read as `{API_VERSION}`")));
        }
        _ => {}
    }
    let hint = "remove it; an earlier transfer is given with `--since`";
    fields.without_effect("storageConfig", "ferry keeps its state in ferry.lock", hint);
    let archive_size = fields.parsed("archiveSize", |text| match text.parse::<u32>() {
        _ if kind == Kind::Delete => Err("remove it; deleting writes no archive".to_owned()),
        Ok(gib) => Ok(u64::from(gib) << 30),
        Err(_) => Err("write a whole number of GiB".to_owned()),
    });
    match fields.entry(other.section()).filter(|entry| !entry.value.is_blank()) {
        Some(entry) => {
            let message = format!("`{}` belongs in a file with `kind: {}`", other.section(), other.name());
            reader.fault(entry.line, message, format!("this command reads `{}`", kind.section()));
        }
        None => fields.require(kind.section()),
    }
    let config = content(reader, fields.entry(kind.section())?, kind)?;
    Some(Config { archive_size: archive_size.map(|size| size.value).filter(|size| *size > 0), ..config })
}

fn content(reader: &Reader, section: At<&Node>, kind: Kind) -> Option<Config> {
    let keys = [
        "operators",
        "additionalImages",
        "platform",
        "helm",
        "files",
        "manifests",
        "samples",
        "keepSourceHost",
        "blockedImages",
    ];
    let fields = match kind {
        Kind::Mirror => reader.fields(section.value, "`mirror`", &keys),
        Kind::Delete => reader.fields(section.value, "`delete`", &keys[..keys.len() - 1]),
    }?;
    fields.without_effect("samples", "oc-mirror ignores it too", "list the images under `additionalImages`");
    let filled = |key| fields.entry(key).filter(|entry| entry.value.text() != Some(""));
    let mut config = Config {
        keep_source_host: KeepSourceHost(fields.flag("keepSourceHost")),
        platform: filled("platform").and_then(|entry| releases::section(reader, entry)),
        helm: filled("helm").and_then(|entry| helm::section(reader, entry.value)).unwrap_or_default(),
        operators: fields.list("operators", operator),
        additional_images: fields.list("additionalImages", additional_image),
        files: fields.list("files", files::file),
        manifests: fields.list("manifests", files::manifests),
        blocked_images: fields.list("blockedImages", blocked_image),
        ..Config::default()
    };
    let hosts = config.keep_source_host;
    let with_host = |source: &ImageSource| (hosts.0 && source.layout.is_none()).then(|| hosts.path(&source.value));
    config.operators.iter_mut().for_each(|it| it.target_catalog = it.target_catalog.take().or(with_host(&it.catalog)));
    config.additional_images.iter_mut().for_each(|it| it.target_repo = it.target_repo.take().or(with_host(&it.name)));
    let names_images = !config.operators.is_empty() || !config.additional_images.is_empty();
    if !names_images
        && config.file_entries().next().is_none()
        && config.platform.is_none()
        && config.helm.is_empty()
        && !reader.has_errors()
    {
        let hint = "add `operators`, `additionalImages`, `platform`, `helm`, `files` or `manifests`";
        reader.fault(section.line, format!("`{}` asks for nothing", kind.section()), hint);
    }
    let names = config.file_entries().map(|entry| (entry.repository(), entry.name.line));
    unique(reader, "the name", names, "give one of the two another `name`");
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
        "packageOperands",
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
    let (full, skip_dependencies) = (fields.flag("full"), fields.flag("skipDependencies"));
    let (target_catalog, target_tag) = (repository(&fields, "targetCatalog"), target_tag(&fields));
    let packages = fields.list("packages", package);
    if let Some(line) = fields.line_if_blank("packages") {
        let finding = Finding::warning(Code::Config, "`packages` is empty, so every package of the catalog is taken");
        reader.report(line, finding.hint("list the packages, or remove the key if you want them all"));
    }
    let names = packages.iter().map(|package| (&package.name.value, package.name.line));
    unique(reader, "the package", names, "join the two entries");
    if full {
        for line in packages.iter().flat_map(narrowing_lines) {
            reader.fault(line, "versions cannot be limited together with `full: true`", "remove one of the two");
        }
    }
    let (template, platforms) = (template::read(reader, &fields), platforms(&fields));
    let mut operator = Operator {
        catalog: ImageSource::read(&fields, "catalog")?,
        target_catalog,
        target_tag,
        full,
        skip_dependencies,
        packages,
        package_operands: fields.list("packageOperands", package_operands),
        target_catalog_source_template: template,
        platforms,
    };
    if !operator.package_operands.is_empty() {
        let names = operator.operand_lists().map(|(name, _)| (&name.value, name.line));
        unique(reader, "the package with operands", names, "join the two lists");
    }
    v1::rename_catalog(reader, &fields, &mut operator);
    Some(operator)
}

/// The lines on which a package is limited to some of its versions.
fn narrowing_lines(package: &Package) -> impl Iterator<Item = usize> {
    let on_channels = package.channels.iter().filter_map(|channel| channel.versions.line());
    let exact = package.bundles.first().map(|bundle| bundle.name.line);
    package.versions.line().into_iter().chain(on_channels).chain(exact)
}

fn package(reader: &Reader, node: &Node) -> Option<Package> {
    let keys = [
        "name",
        "channels",
        "defaultChannel",
        "minVersion",
        "maxVersion",
        "version",
        "bundles",
        "operands",
        "minBundle",
    ];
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
    let operands = operands(reader, &fields);
    Some(Package { name: fields.text("name")?, default_channel, versions, channels, bundles, operands })
}

fn package_operands(reader: &Reader, node: &Node) -> Option<PackageOperands> {
    let fields = reader.fields(node, "an entry of `packageOperands`", &["name", "operands"])?;
    fields.require("name");
    fields.require("operands");
    Some(PackageOperands { operands: operands(reader, &fields)?, name: fields.text("name")? })
}

fn operands(reader: &Reader, fields: &Fields) -> Option<BTreeSet<Reference>> {
    if let (None, Some(line)) = (fields.entry("operands"), fields.line_if_blank("operands")) {
        reader.fault(line, "`operands` has no value", "list the images, or write `operands: []` if there are none");
    }
    let parse = |At { value, line }: At<String>| {
        let fault = |error: ferry_oci::ReferenceError| {
            reader.fault(line, format!("`{value}` is not an image name"), error.to_string())
        };
        value.parse().map(Reference::or_latest).map_err(fault).ok()
    };
    fields.entry("operands").map(|_| fields.texts("operands").into_iter().filter_map(parse).collect())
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
    let bound = |key| {
        fields.parsed(key, |text| match parse_lenient_version(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(_) if text.parse::<UserRange>().is_ok() => Err(format!("for a range, write `version: \"{text}\"`")),
            Err(_) => Err("write a version such as `1.2.3`".to_owned()),
        })
    };
    let versions = Versions {
        min_version: v1::min_bundle(reader, fields, bound("minVersion")),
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
    let keys = ["name", "targetRepo", "targetTag", "platforms", "operands", "skipDependencies"];
    let fields = reader.fields(node, "an entry of `additionalImages`", &keys)?;
    fields.require("name");
    let platforms = platforms(&fields);
    let (target_repo, target_tag) = (repository(&fields, "targetRepo"), target_tag(&fields));
    let (operands, skip_dependencies) = (operands(reader, &fields), fields.flag("skipDependencies"));
    let name = ImageSource::read(&fields, "name")?;
    Some(AdditionalImage { name, platforms, target_repo, target_tag, operands, skip_dependencies })
}

fn blocked_image(reader: &Reader, node: &Node) -> Option<BlockedImage> {
    let fields = reader.fields(node, "an entry of `blockedImages`", &["name"])?;
    fields.require("name");
    Some(BlockedImage { name: fields.parsed("name", str::parse)? })
}

pub(super) fn repository(fields: &Fields, key: &str) -> Option<String> {
    checked(fields, key, ferry_oci::is_repository, "write a path such as `team/name`, in lower case and with no tag")
}

fn target_tag(fields: &Fields) -> Option<String> {
    checked(fields, "targetTag", ferry_oci::is_tag, &ferry_oci::ReferenceError::Tag.to_string())
}
