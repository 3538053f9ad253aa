//! `ferry catalog show`.

use std::fmt;

use ferry_olm::catalog::{Bundle, Gvk, Keep, Package, Summary};
use ferry_olm::range::{UserRange, Version};
use ferry_olm::render::label_from;
use ferry_olm::yaml;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, next, note, print, print_json, printable};
use serde::Serialize;
use serde_json::{Value, json};

use super::list::{self, Listing};
use super::source::{self, CatalogArg, PackageName};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry catalog show docker://quay.io/operatorhubio/catalog:latest etcd")]
pub struct Args {
    #[command(flatten)]
    source: CatalogArg,

    #[command(flatten, next_help_heading = None)]
    package: PackageName,

    /// Describe this channel's head [default: the default channel's]
    #[arg(long, value_name = "NAME", help_heading = None)]
    channel: Option<String>,

    /// Describe the newest bundle in this range
    #[arg(long, value_name = "RANGE", help_heading = None)]
    version: Option<UserRange>,

    /// Print only the Extension that installs it
    #[arg(long, conflicts_with = "json", help_heading = None)]
    extension: bool,

    /// Print the result as JSON
    #[arg(long, help_heading = None)]
    json: bool,
}

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    package: Listing<'a>,
    bundle: Details<'a>,
    extension: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details<'a> {
    name: &'a str,
    version: &'a Version,
    image: &'a str,
    #[serde(flatten)]
    summary: &'a Summary,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deprecated: Option<&'a String>,
    #[serde(rename = "maxOpenShiftVersion", skip_serializing_if = "Option::is_none")]
    max_openshift_version: Option<&'a str>,
    apis: Vec<&'a Gvk>,
    dependencies: Vec<String>,
    related_images: Vec<&'a str>,
    examples: Vec<Value>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let catalog = args.source.browse(Keep::Package(args.package.get().into())).await?;
    let package = source::package(&catalog, args.package.get())?;
    let bundle = choose(package, &args)?;
    let metadata = bundle.metadata().or_fail(Exit::Invalid, format!("cannot read the description of `{bundle}`"))?;
    let extension = extension(package, bundle, &metadata, &args);
    if args.extension {
        print(yaml::to_string(&extension).or_fail(Exit::Failed, "cannot write YAML")?)?;
        if bundle.summary.install_modes.is_empty() {
            note("the catalog does not say which namespaces it can watch, so it may need spec.watchNamespaces");
        }
        next("kubectl apply -f on this output");
        return Ok(Exit::Done);
    }
    let description = Description {
        package: Listing::new(package, None),
        bundle: Details::new(package, bundle, &metadata),
        extension,
    };
    if args.json { print_json(&description) } else { print(description) }?;
    next(args.source.how_to_mirror(&package.name));
    Ok(Exit::Done)
}

/// An Extension that installs `bundle`, and follows its channel unless a version was asked for.
fn extension(package: &Package, bundle: &Bundle, metadata: &Value, args: &Args) -> Value {
    let name = label_from(&package.name);
    let suggested = metadata["annotations"]["operatorframework.io/suggested-namespace"].as_str().map(label_from);
    let namespace = suggested.filter(|it| !it.is_empty()).unwrap_or_else(|| name.clone());
    let mut spec = json!({"package": package.name, "namespace": namespace});
    let holding = package.channels_by_preference().find(|channel| channel.entry(&bundle.name).is_some());
    if let Some(channel) =
        args.channel.as_ref().or(holding.map(|it| &it.name).filter(|it| **it != package.default_channel))
    {
        spec["channels"] = json!([channel]);
    }
    if args.version.is_some() {
        spec["version"] = json!(bundle.version);
    }
    let supports = |mode: &str| bundle.summary.install_modes.iter().any(|it| it == mode);
    // It has to watch namespaces other than its own, and these two are in every cluster.
    match ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"].into_iter().find(|mode| supports(mode))
    {
        Some("SingleNamespace") => spec["watchNamespaces"] = json!(["default"]),
        Some("MultiNamespace") => spec["watchNamespaces"] = json!(["default", "kube-public"]),
        _ => {}
    }
    json!({"apiVersion": "ferry.airgap/v1", "kind": "Extension", "metadata": {"name": name}, "spec": spec})
}

fn choose<'a>(package: &'a Package, args: &Args) -> Result<&'a Bundle, Failure> {
    let asked = args.channel.as_ref().map(|name| source::channel(package, name)).transpose()?;
    let channels: Vec<_> = asked.map_or_else(|| package.channels_by_preference().collect(), |channel| vec![channel]);
    let bundles = || channels.iter().flat_map(|channel| package.bundles_in(channel));
    let fitting = bundles().filter(|bundle| args.version.as_ref().is_none_or(|range| range.contains(&bundle.version)));
    let head = channels.first().and_then(|channel| package.head(channel)).filter(|_| args.version.is_none());
    head.or_else(|| fitting.max_by(|a, b| a.cmp_version(b))).map(AsRef::as_ref).ok_or_else(|| {
        let suffix = args.version.as_ref().and_then(|range| range.suffix_hint(bundles().map(|bundle| &bundle.version)));
        let finding = Finding::error(Code::VersionMissing, format!("`{}` has no such version", package.name));
        Failure::new(
            Exit::Usage,
            finding.hint(suffix.unwrap_or_else(|| "`ferry catalog list` shows its versions".into())),
        )
    })
}

impl<'a> Details<'a> {
    fn new(package: &'a Package, bundle: &'a Bundle, metadata: &Value) -> Self {
        let annotations = &metadata["annotations"];
        let short = annotations["description"].as_str().filter(|text| !text.trim().is_empty());
        let examples = annotations["alm-examples"].as_str().and_then(|text| serde_json::from_str(text).ok());
        let mut related_images: Vec<_> = bundle.declared_images().filter(|image| *image != bundle.image).collect();
        related_images.sort_unstable();
        related_images.dedup();
        Self {
            name: &bundle.name,
            version: &bundle.version,
            image: &bundle.image,
            summary: &bundle.summary,
            description: short.or(metadata["description"].as_str()).unwrap_or_default().trim().to_owned(),
            deprecated: package.deprecations.bundles.get(&bundle.name),
            max_openshift_version: bundle.max_openshift_versions().next(),
            apis: bundle.provides.iter().map(AsRef::as_ref).collect(),
            dependencies: bundle.requires.iter().map(ToString::to_string).collect(),
            related_images,
            examples: examples.unwrap_or_default(),
        }
    }
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { package, bundle, extension } = self;
        let summary = bundle.summary;
        let channels = package.channels.iter().filter_map(|c| Some(format!("channel {}: {}", c.name, c.deprecated?)));
        let deprecations = package.deprecated.into_iter().chain(bundle.deprecated).cloned().chain(channels);
        let example = |example: &Value| {
            let [kind, name] =
                [&example["kind"], &example["metadata"]["name"]].map(|text| text.as_str().unwrap_or("?"));
            format!("{kind} {name}")
        };
        writeln!(f, "{} {}", printable(package.name), bundle.version)?;
        field(f, "Name", [&summary.display_name])?;
        field(f, "Provider", [&summary.provider])?;
        field(f, "Description", bundle.description.lines().take(5))?;
        field(f, "Keywords", [summary.keywords.join(", ")])?;
        field(f, "Deprecated", deprecations)?;
        field(f, "Bundle", [bundle.name, bundle.image])?;
        field(f, "Install modes", [summary.install_modes.join(", ")])?;
        field(f, "Min Kubernetes", [&summary.min_kube_version])?;
        field(f, "Max OpenShift", bundle.max_openshift_version)?;
        field(f, "APIs", &bundle.apis)?;
        field(f, "Requires", &bundle.dependencies)?;
        field(f, "Images", &bundle.related_images)?;
        field(f, "Examples", bundle.examples.iter().map(example))?;
        write!(f, "\n{}", list::table(std::slice::from_ref(package), usize::MAX))?;
        write!(f, "\n{}", yaml::to_string(extension).map_err(|_| fmt::Error)?)
    }
}

/// One value a line, with the label on the first. Empty values are left out.
fn field(f: &mut fmt::Formatter<'_>, mut label: &str, values: impl IntoIterator<Item: fmt::Display>) -> fmt::Result {
    for value in values.into_iter().map(|value| value.to_string()).filter(|value| !value.trim().is_empty()) {
        writeln!(f, "  {:16}{}", std::mem::take(&mut label), printable(value.trim()))?;
    }
    Ok(())
}
