//! `ferry catalog graph`.

use std::collections::BTreeMap;

use ferry_olm::catalog::{Channel, Edge, Keep, Package};
use ferry_report::{Exit, Failure, next, print_json, print_lines, printable};
use serde::Serialize;

use super::source::{self, CatalogArg, PackageName};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry catalog graph ./catalog etcd --format mermaid")]
pub struct Args {
    #[command(flatten)]
    source: CatalogArg,

    #[command(flatten, next_help_heading = None)]
    package: PackageName,

    /// Only this channel
    #[arg(long, value_name = "NAME", help_heading = None)]
    channel: Option<String>,

    /// How to draw it
    #[arg(long, value_enum, default_value_t = Format::Text, help_heading = None)]
    format: Format,

    /// Print the result as JSON
    #[arg(long, conflicts_with = "format", help_heading = None)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Mermaid,
    Dot,
}

#[derive(Serialize)]
struct Drawing<'a> {
    channel: &'a str,
    head: Option<&'a str>,
    /// Oldest first.
    bundles: Vec<Node<'a>>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    version: String,
    deprecated: bool,
    upgrades: Vec<Arrow<'a>>,
}

#[derive(Serialize)]
struct Arrow<'a> {
    to: &'a str,
    by: Edge,
    #[serde(skip)]
    position: usize,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let catalog = args.source.browse(Keep::Nothing).await?;
    let package = source::package(&catalog, args.package.get())?;
    let drawings: Vec<_> = match &args.channel {
        Some(name) => vec![Drawing::new(package, source::channel(package, name)?)],
        None => package.channels_by_preference().map(|channel| Drawing::new(package, channel)).collect(),
    };
    match args.format {
        _ if args.json => print_json(&drawings),
        Format::Text => print_lines(text(&drawings)),
        Format::Mermaid => print_lines(mermaid(&drawings)),
        Format::Dot => print_lines(dot(&drawings)),
    }?;
    next(args.source.how_to_mirror(&package.name));
    Ok(Exit::Done)
}

impl<'a> Drawing<'a> {
    fn new(package: &'a Package, channel: &'a Channel) -> Self {
        let graph = package.graph(channel);
        let nodes = graph.bundles().iter().map(|bundle| Node {
            name: &bundle.name,
            version: bundle.version.to_string(),
            deprecated: package.deprecations.bundles.contains_key(&bundle.name),
            upgrades: Vec::new(),
        });
        let mut bundles: Vec<Node> = nodes.collect();
        for (from, position, by) in graph.edges() {
            bundles[from].upgrades.push(Arrow { to: &graph.bundles()[position].name, by, position });
        }
        Self { channel: &channel.name, head: package.head(channel).map(|head| head.name.as_str()), bundles }
    }

    fn label(&self, node: &Node) -> String {
        let head = if self.head == Some(node.name) { " (head)" } else { "" };
        format!("{}{head}{}", node.version, if node.deprecated { " (deprecated)" } else { "" })
    }

    fn arrows(&self) -> impl Iterator<Item = (usize, &Arrow<'a>)> {
        self.bundles.iter().enumerate().flat_map(|(from, node)| node.upgrades.iter().map(move |arrow| (from, arrow)))
    }
}

fn word(edge: Edge) -> &'static str {
    match edge {
        Edge::Replaces => "replaces",
        Edge::Skips => "skips",
        Edge::SkipRange => "skipRange",
    }
}

fn text(drawings: &[Drawing]) -> Vec<String> {
    let mut lines = Vec::new();
    for drawing in drawings {
        lines.push(format!("channel {}", drawing.channel));
        for node in drawing.bundles.iter().rev() {
            let mut targets: BTreeMap<Edge, Vec<&str>> = BTreeMap::new();
            for arrow in &node.upgrades {
                targets.entry(arrow.by).or_default().push(&drawing.bundles[arrow.position].version);
            }
            let targets: Vec<_> = targets.iter().map(|(by, to)| format!("{} ({})", to.join(", "), word(*by))).collect();
            let arrow = if targets.is_empty() { "" } else { " -> " };
            lines.push(format!("  {}{arrow}{}", drawing.label(node), targets.join("; ")));
        }
    }
    lines
}

fn mermaid(drawings: &[Drawing]) -> Vec<String> {
    // A channel's name may hold anything, and Mermaid reads markup even between quotes.
    let escape =
        |c: char| if c.is_alphanumeric() || ".-_ ".contains(c) { c.to_string() } else { format!("#{};", c as u32) };
    let mut lines = vec!["graph LR".to_owned()];
    for (id, drawing) in drawings.iter().enumerate() {
        lines.push(format!("  subgraph c{id}[\"{}\"]", drawing.channel.chars().map(escape).collect::<String>()));
        lines.extend(
            drawing.bundles.iter().enumerate().map(|(at, n)| format!("    c{id}b{at}[\"{}\"]", drawing.label(n))),
        );
        lines.extend(drawing.arrows().map(|(from, Arrow { by, position, .. })| {
            let line = if *by == Edge::Replaces { "-->" } else { "-.->" };
            format!("    c{id}b{from} {line}|{}| c{id}b{position}", word(*by))
        }));
        lines.push("  end".into());
    }
    lines
}

fn dot(drawings: &[Drawing]) -> Vec<String> {
    let mut lines = vec!["digraph upgrades {".to_owned(), "  rankdir=LR;".to_owned()];
    for (id, drawing) in drawings.iter().enumerate() {
        let name = printable(drawing.channel).replace('\\', "\\\\").replace('"', "\\\"");
        lines.extend([format!("  subgraph cluster_{id} {{"), format!("    label=\"{name}\";")]);
        let node = |(at, node)| format!("    c{id}b{at} [label=\"{}\"];", drawing.label(node));
        lines.extend(drawing.bundles.iter().enumerate().map(node));
        lines.extend(drawing.arrows().map(|(from, Arrow { by, position, .. })| {
            let style = if *by == Edge::Replaces { "solid" } else { "dashed" };
            format!("    c{id}b{from} -> c{id}b{position} [label=\"{}\", style={style}];", word(*by))
        }));
        lines.push("  }".into());
    }
    lines.push("}".into());
    lines
}
