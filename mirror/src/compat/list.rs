//! oc-mirror's `list operators` and `list releases`.

use ferry_olm::catalog::Keep;
use ferry_plan::config::Product;
use ferry_plan::updates;
use ferry_report::{Exit, Failure, next, print};

use super::foreign::ForeignFlags;
use crate::commands::catalog::list::{Listing, table};
use crate::commands::catalog::source::{self, CatalogArg};
use crate::options::RegistryArgs;

/// Their paths on registry.redhat.io, and so in a mirror.
pub const RED_HAT_CATALOGS: [&str; 4] = [
    "redhat/redhat-operator-index",
    "redhat/certified-operator-index",
    "redhat/community-operator-index",
    "redhat/redhat-marketplace-index",
];
const STREAMS: [&str; 4] = ["stable", "fast", "candidate", "eus"];
const EXAMPLES: &str = "\
Examples:
  ferry list operators --catalog registry.redhat.io/redhat/redhat-operator-index:v4.18
  ferry list releases --channel stable-4.18";

#[derive(clap::Args)]
#[group(id = "oc-mirror-list")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to list
    what: What,
    /// Operators: the packages of this catalog image
    #[arg(long, value_name = "IMAGE")]
    catalog: Option<String>,
    /// Operators: only this package, with all its versions
    #[arg(long, value_name = "NAME", requires = "catalog")]
    package: Option<String>,
    /// Operators: Red Hat's catalogs for --version
    #[arg(long, requires = "version", conflicts_with = "catalog")]
    catalogs: bool,
    /// Only this channel
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// Releases: the channels of --version
    #[arg(long, requires = "version", conflicts_with = "channel")]
    channels: bool,
    /// OpenShift's minor version
    #[arg(long, value_name = "X.Y")]
    version: Option<String>,
    /// Releases: the architectures
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "amd64")]
    filter_by_archs: Vec<String>,
    #[command(flatten)]
    foreign: ForeignFlags,
    #[command(flatten)]
    registries: RegistryArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    Operators,
    Releases,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    args.foreign.report()?;
    let version = args.version.as_deref().map(|version| version.trim_start_matches('v'));
    let usage = |hint| Err(Failure::message(Exit::Usage, "say what to list").hint(hint));
    match (args.what, &args.catalog, &args.channel, version) {
        (What::Operators, Some(catalog), ..) => operators(&args, catalog).await,
        (What::Operators, None, _, Some(version)) => {
            print(RED_HAT_CATALOGS.map(|path| format!("registry.redhat.io/{path}:v{version}")).join("\n"))
                .map(|()| next("ferry list operators --catalog IMAGE"))
        }
        (What::Operators, ..) => usage("give `--catalog IMAGE`, or `--catalogs --version 4.18`"),
        (What::Releases, _, Some(channel), _) => releases(&args, channel).await,
        (What::Releases, _, None, Some(version)) if args.channels => channels(&args, version).await,
        (What::Releases, _, None, Some(version)) => releases(&args, &format!("stable-{version}")).await,
        (What::Releases, ..) => usage("give `--channel stable-4.18`, or `--channels --version 4.18`"),
    }?;
    Ok(Exit::Done)
}

async fn operators(args: &Args, image: &str) -> Result<(), Failure> {
    let image = image.trim_start_matches("docker://");
    let source = CatalogArg::new(&format!("docker://{image}"), &args.registries);
    let catalog = source.browse(Keep::Nothing).await?;
    let named = args.package.as_ref().map(|name| source::package(&catalog, name)).transpose()?;
    let packages = named.map_or_else(|| catalog.packages.values().collect(), |package| vec![package]);
    let mut listings: Vec<_> = packages.into_iter().map(|package| Listing::new(package, None)).collect();
    if let Some(channel) = &args.channel {
        named.map(|package| source::channel(package, channel)).transpose()?;
        listings.iter_mut().for_each(|listing| listing.channels.retain(|it| it.name == channel));
    }
    print(table(&listings, if named.is_some() { usize::MAX } else { 4 }))?;
    next(source.how_to_mirror(named.map_or("PACKAGE", |it| &it.name)));
    Ok(())
}

async fn releases(args: &Args, channel: &str) -> Result<(), Failure> {
    let web = args.registries.source()?.options().web();
    for architecture in &args.filter_by_archs {
        let payloads = updates(&web, Product::Ocp, channel, architecture).await?.payloads;
        if payloads.is_empty() {
            let message = format!("the update service knows no channel `{channel}` for {architecture}");
            return Err(Failure::message(Exit::Usage, message).hint("`--channels --version 4.18` lists some"));
        }
        let versions = Vec::from_iter(payloads.keys().map(ToString::to_string));
        print(format_args!("Channel: {channel}\nArchitecture: {architecture}\n{}", versions.join("\n")))?;
    }
    next("name the channel under `platform.channels` in imageset.yaml, and run ferry plan -c imageset.yaml");
    Ok(())
}

async fn channels(args: &Args, version: &str) -> Result<(), Failure> {
    let web = args.registries.source()?.options().web();
    let mut known = Vec::new();
    for channel in STREAMS.map(|stream| format!("{stream}-{version}")) {
        for architecture in &args.filter_by_archs {
            if !updates(&web, Product::Ocp, &channel, architecture).await?.payloads.is_empty() {
                known.push(channel);
                break;
            }
        }
    }
    match known.is_empty() {
        true => Err(Failure::message(Exit::Usage, format!("the update service knows no channel of `{version}`"))
            .hint("write a minor version, such as 4.18")),
        false => print(known.join("\n")).map(|()| next("ferry list releases --channel CHANNEL")),
    }
}
