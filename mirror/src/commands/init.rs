//! `ferry init`: a first config, with names that the catalog really has.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ferry_oci::Reference;
use ferry_olm::catalog::{Catalog, Channel, Keep, Package};
use ferry_olm::yaml;
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use ferry_report::{count, emit, next, print, print_data, print_json, printable, shell_word, some_of};
use serde_json::json;

use super::catalog::source::{self, CatalogArg};
use crate::options::RegistryArgs;

const EXAMPLES: &str = "\
Examples:
  ferry init registry.redhat.io/redhat/redhat-operator-index:v4.18 loki-operator amq-streams
  ferry init --catalog quay.io/operatorhubio/catalog:latest --package etcd:alpha -o etcd.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The catalog's image, and then packages, each as NAME or NAME:CHANNEL
    #[arg(value_name = "CATALOG PACKAGE", required_unless_present = "catalog")]
    words: Vec<String>,
    /// The catalog's image, in place of the first word
    #[arg(long, value_name = "IMAGE")]
    catalog: Option<String>,
    /// One more package; can be repeated. Without a channel, its default channel is taken
    #[arg(long = "package", alias = "packages", value_name = "NAME[:CHANNEL]", value_delimiter = ',')]
    packages: Vec<String>,
    /// The config to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "imageset.yaml")]
    out: PathBuf,
    /// Overwrite that file
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registries: RegistryArgs,
}

/// A package and the channels that were chosen from it.
struct Choice<'a> {
    package: &'a Package,
    channels: BTreeMap<&'a str, &'a Channel>,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let mut words = args.catalog.iter().chain(&args.words).chain(&args.packages).map(String::as_str);
    let image = catalog_image(words.next().unwrap_or_default())?;
    let (location, wishes) = (format!("docker://{image}"), Vec::from_iter(words));
    let to_stdout = args.out == Path::new("-");
    if wishes.is_empty() {
        let hint = format!("`ferry catalog list {}` shows what it has", shell_word(&location));
        return Err(Failure::message(Exit::Usage, "name at least one package after the catalog").hint(hint));
    }
    if to_stdout && args.json {
        return Err(Failure::message(Exit::Usage, "--json and `--out -` both write to standard output"));
    }
    if !to_stdout && !args.force && args.out.symlink_metadata().is_ok() {
        return Err(exists(&args.out));
    }

    let catalog = CatalogArg::new(&location, &args.registries).browse(Keep::Nothing).await?;
    let choices = choose(&catalog, &wishes)?;
    emit(&choices.iter().flat_map(Choice::deprecations).collect::<Vec<_>>());
    let text = config(&image, &choices);
    if to_stdout {
        print_data(text.as_bytes())?;
        next(format_args!("save it as imageset.yaml, and run ferry plan -c imageset.yaml{}", args.registries.flags()));
        return Ok(Exit::Done);
    }
    write(&args.out, &text, args.force)?;
    let out = args.out.display().to_string();
    if args.json {
        let packages =
            choices.iter().map(|it| json!({"name": it.package.name, "channels": Vec::from_iter(it.channels.keys())}));
        print_json(&json!({"config": out, "catalog": image, "packages": Vec::from_iter(packages)}))?;
    } else {
        print(format_args!("wrote {out} with {} of {image}", count(choices.len(), "package")))?;
    }
    next(format_args!("ferry plan -c {}{}", shell_word(out), args.registries.flags()));
    Ok(Exit::Done)
}

fn catalog_image(word: &str) -> Result<Reference, Failure> {
    let name = word.strip_prefix("docker://").unwrap_or(word);
    let hint = "the catalog comes first, as HOST/REPOSITORY:TAG; `ferry catalog build` makes an image of a folder";
    // A package's name alone would be looked up on Docker Hub.
    if !Reference::names_host(name) || name.starts_with(['.', '/']) {
        return Err(Failure::message(Exit::Usage, format!("`{word}` is not an image in a registry")).hint(hint));
    }
    let image = name.parse().or_fail(Exit::Usage, format_args!("`{word}` is not the name of an image"));
    image.map(Reference::or_latest).map_err(|failure| failure.hint(hint))
}

/// Fails with every package and channel that the catalog lacks.
fn choose<'a>(catalog: &'a Catalog, wishes: &[&str]) -> Result<Vec<Choice<'a>>, Failure> {
    let (mut choices, mut faults) = (BTreeMap::new(), BTreeSet::new());
    for wish in wishes {
        let (name, channel) = wish.split_once(':').map_or((*wish, None), |(name, channel)| (name, Some(channel)));
        let found = source::package(catalog, name)
            .and_then(|package| Ok((package, source::channel(package, channel.unwrap_or(&package.default_channel))?)));
        match found {
            Ok((package, channel)) => {
                let choice = choices.entry(&package.name).or_insert(Choice { package, channels: BTreeMap::new() });
                choice.channels.insert(&channel.name, channel);
            }
            Err(failure) => faults.extend(failure.findings),
        }
    }
    Failure::if_errors(Exit::Usage, faults.into_iter().collect())?;
    Ok(choices.into_values().collect())
}

fn config(image: &Reference, choices: &[Choice]) -> String {
    let packages = choices.iter().flat_map(Choice::lines).map(|line| format!("        {line}\n"));
    format!(
        "\
# What crosses the gap. `ferry plan -c FILE` shows what this selects, and how large it is.
# Dependencies, upgrade steps, signatures and the images that bundles name are added for you.
apiVersion: mirror.openshift.io/v2alpha1
kind: ImageSetConfiguration
# archiveSize: 4  # the largest volume, in GiB; the default fits FAT32
mirror:
  operators:
    - catalog: {}
      packages:
{}  # additionalImages:  # any other image, such as one that an operator names only in its code
  #   - name: registry.access.redhat.com/ubi9/ubi:9.5
",
        yaml::inline(&image.to_string()),
        packages.collect::<String>()
    )
}

impl Choice<'_> {
    fn lines(&self) -> Vec<String> {
        let Self { package, channels } = self;
        let heads = || channels.values().filter_map(|channel| package.head(channel));
        let mut lines = Vec::new();
        let titles: BTreeSet<_> = heads().map(|head| head.summary.display_name.trim()).collect();
        lines.extend(titles.first().filter(|title| !title.is_empty()).map(comment));
        let requires: BTreeSet<_> = heads().flat_map(|head| &head.requires).map(ToString::to_string).collect();
        lines.extend(requires.iter().map(|requirement| comment(format!("Requires {requirement}"))));
        lines.extend(self.deprecations().map(|finding| comment(finding.one_line())));
        lines.push(format!("- name: {}", yaml::inline(&package.name)));
        if !channels.contains_key(package.default_channel.as_str()) {
            lines.extend(channels.keys().next().map(|name| format!("  defaultChannel: {}", yaml::inline(name))));
        }
        lines.push("  channels:".to_owned());
        for channel in channels.values() {
            lines.push(format!("    {}", self.channel_line(channel)));
            let versions = package.bundles_in(channel);
            if let [oldest, _, ..] = versions[..] {
                let all = some_of(versions.iter().rev().map(|bundle| &bundle.version), 6);
                lines.push(format!("      # minVersion: {}  # also take older versions; it has {all}", oldest.version));
            }
        }
        let others = package.channels.values().filter(|channel| !channels.contains_key(channel.name.as_str()));
        lines.extend(others.map(|channel| format!("    # {}", self.channel_line(channel))));
        lines
    }

    fn channel_line(&self, channel: &Channel) -> String {
        let head = self.package.head(channel).map(|head| format!("  # takes its head, now {}", head.version));
        format!("- name: {}{}", yaml::inline(&channel.name), head.unwrap_or_default())
    }

    fn deprecations(&self) -> impl Iterator<Item = Finding> {
        let Package { name, deprecations, .. } = self.package;
        let whole = deprecations.package.iter().map(move |why| (format!("`{name}`"), why));
        let chosen = deprecations.channels.iter().filter(|(channel, _)| self.channels.contains_key(channel.as_str()));
        whole
            .chain(chosen.map(move |(channel, why)| (format!("channel `{channel}` of `{name}`"), why)))
            .map(|(what, why)| Finding::warning(Code::Deprecated, format!("{what} is deprecated")).cause(why.trim()))
    }
}

/// Stays one line, whatever the catalog's text holds.
fn comment(text: impl AsRef<str>) -> String {
    format!("# {}", printable(text.as_ref()))
}

fn write(path: &Path, text: &str, overwrite: bool) -> Result<(), Failure> {
    let content = text.as_bytes();
    let written = if overwrite {
        ferry_report::write_output(path, content)
    } else {
        ferry_report::create_file(path, content, 0o666)
    };
    match written {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(exists(path)),
        written => written.or_fail(Exit::Failed, format_args!("cannot write `{}`", path.display())),
    }
}

fn exists(path: &Path) -> Failure {
    Failure::message(Exit::Usage, format!("`{}` exists", path.display()))
        .hint("give --out another name, or overwrite it with --force")
}
