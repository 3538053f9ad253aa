//! `ferry catalog list`.

use ferry_olm::catalog::{Keep, Package};
use ferry_olm::range::{UserRange, Version};
use ferry_report::{Code, Exit, Failure, Finding, Table, emit, next, note, print, print_json, some_of};
use serde::Serialize;

use super::source::{self, CatalogArg};

const EXAMPLES: &str = "\
Examples:
  ferry catalog list docker://quay.io/operatorhubio/catalog:latest --keyword postgres
  ferry catalog list ./catalog --package etcd --version '>=0.9 <1' --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only this package; may be repeated
    #[arg(long, value_name = "NAME")]
    package: Vec<String>,

    /// Only packages with this text in their name, display name, provider, keywords or APIs
    #[arg(long, visible_alias = "search", value_name = "TEXT")]
    keyword: Vec<String>,

    /// Only the versions in this range, such as '>=1.2 <2'
    #[arg(long, value_name = "RANGE")]
    version: Option<UserRange>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    source: CatalogArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing<'a> {
    pub name: &'a str,
    pub default_channel: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<&'a String>,
    pub channels: Vec<ChannelListing<'a>>,
}

#[derive(Serialize)]
pub struct ChannelListing<'a> {
    pub name: &'a str,
    /// `None` if the channel's graph is broken.
    pub head: Option<&'a str>,
    /// Oldest first.
    pub versions: Vec<&'a Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<&'a String>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let catalog = args.source.browse(Keep::Nothing).await?;
    args.package.iter().try_for_each(|name| source::package(&catalog, name).map(drop))?;
    let is_wanted = |package: &&Package| {
        (args.package.is_empty() || args.package.contains(&package.name))
            && args.keyword.iter().all(|keyword| mentions(package, &keyword.to_lowercase()))
    };
    let packages: Vec<_> = catalog.packages.values().filter(is_wanted).collect();
    let mut listings: Vec<_> = packages.iter().map(|package| Listing::new(package, args.version.as_ref())).collect();
    if let Some(range) = &args.version {
        listings.retain(|listing| !listing.channels.is_empty());
        let versions = packages.iter().flat_map(|package| package.bundles.values()).map(|bundle| &bundle.version);
        if let Some(hint) = range.suffix_hint(versions) {
            emit([
                &Finding::warning(Code::VersionSuffix, "the range leaves out versions that have a suffix").hint(hint)
            ]);
        }
    }
    match args.json {
        true => print_json(&listings)?,
        false if listings.is_empty() => note("no package matches"),
        false => print(table(&listings, if args.package.is_empty() { 4 } else { usize::MAX }))?,
    }
    let package = if let [only] = &listings[..] { only.name } else { "PACKAGE" };
    next(if listings.is_empty() { args.source.how_to_list() } else { args.source.how_to_show(package) });
    Ok(Exit::Done)
}

fn mentions(package: &Package, keyword: &str) -> bool {
    let heads = package.channels.values().filter_map(|channel| package.head(channel));
    let texts = heads.flat_map(|head| {
        let apis = head.provides.iter().flat_map(|gvk| [&gvk.kind, &gvk.group]);
        [&head.summary.display_name, &head.summary.provider].into_iter().chain(&head.summary.keywords).chain(apis)
    });
    texts.chain([&package.name]).any(|text| text.to_lowercase().contains(keyword))
}

impl<'a> Listing<'a> {
    /// With a range, channels that have nothing in it are left out.
    pub fn new(package: &'a Package, range: Option<&UserRange>) -> Self {
        let channels = package.channels.values().map(|channel| {
            let versions = package.bundles_in(channel).into_iter().map(|bundle| &bundle.version);
            ChannelListing {
                name: &channel.name,
                head: package.head(channel).map(|head| head.name.as_str()),
                versions: versions.filter(|version| range.is_none_or(|range| range.contains(version))).collect(),
                deprecated: package.deprecations.channels.get(&channel.name),
            }
        });
        Self {
            name: &package.name,
            default_channel: &package.default_channel,
            deprecated: package.deprecations.package.as_ref(),
            channels: channels.filter(|channel| range.is_none() || !channel.versions.is_empty()).collect(),
        }
    }
}

/// A row for each channel, with its `most` newest versions.
pub fn table(listings: &[Listing], most: usize) -> Table<4> {
    let mark = |is_so: bool, text| if is_so { text } else { "" };
    let mut table = Table::new(["PACKAGE", "CHANNEL", "HEAD", "VERSIONS"]);
    for listing in listings {
        let package = listing.name.to_owned() + mark(listing.deprecated.is_some(), " (deprecated)");
        for channel in &listing.channels {
            let default = mark(channel.name == listing.default_channel, " (default)");
            let name = format!("{}{default}{}", channel.name, mark(channel.deprecated.is_some(), " (deprecated)"));
            table.row([
                &package,
                &name,
                &channel.head.unwrap_or("none"),
                &some_of(channel.versions.iter().rev(), most),
            ]);
        }
    }
    table
}
