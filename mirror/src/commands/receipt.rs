//! `ferry receipt`: what a registry has, for `ferry mirror --have`.

use std::{collections::BTreeSet, path::Path};

use ferry_oci::Digest;
use ferry_report::{Exit, Failure, OrFail, count, next, note, print_json, read_text};
use serde::{Deserialize, Serialize};

use crate::{
    options::RegistryArgs,
    publish::{Destination, ledger::Ledger, survey},
    volumes::Delta,
};

const RECEIPT_VERSION: u32 = 1;

#[derive(clap::Args)]
#[group(id = "receipt")]
#[command(after_help = "Example:\n  ferry receipt docker://registry.inside/mirror > receipt.json")]
pub struct Args {
    /// The registry and prefix that were imported into
    #[arg(value_name = "docker://HOST/PREFIX")]
    destination: Destination,

    /// Changes nothing: a receipt is always JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

/// It holds only digests, and no name from the inside, since it has to be let out.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    version: u32,
    /// The transfers of which nothing is missing.
    contents: BTreeSet<Digest>,
    /// The layers that the registry was found to have.
    layers: BTreeSet<Digest>,
}

impl Receipt {
    pub fn load(path: &Path) -> Result<Delta, Failure> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let what = format!("cannot use the receipt `{}`", path.display());
        let text = read_text(path).or_fail(Exit::Usage, &what)?;
        if serde_json::from_str::<Versioned>(&text).is_ok_and(|file| file.version > RECEIPT_VERSION) {
            return Err(Failure::message(Exit::Usage, format!("{what}: a newer ferry wrote it")));
        }
        let Self { contents, layers, .. } = serde_json::from_str(&text)
            .or_fail(Exit::Usage, what)
            .map_err(|failure| failure.hint("--have takes the output of `ferry receipt`; for a lock, use --since"))?;
        Ok(Delta::Have { layers, contents })
    }
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let ledger = Ledger::open(&args.registry.destination()?, &args.destination, false).await?;
    let (mut images, mut transfers) = (Vec::new(), Vec::new());
    for import in ledger.distinct() {
        let papers = ledger.papers(import).await?;
        let first = images.len();
        images.extend(ledger.placed(import, &papers)?);
        transfers.push((import.record.content, first..images.len(), papers.lock.layers.clone()));
    }
    let mut missing = survey::missing(&ledger.client, &images).await?;
    missing.extend(survey::unlisted(&ledger.client, &images).await?);

    let mut receipt = Receipt { version: RECEIPT_VERSION, contents: BTreeSet::new(), layers: BTreeSet::new() };
    for (content, range, layers) in transfers {
        let (lacking, present): (Vec<_>, Vec<_>) =
            images[range].iter().flat_map(survey::parts).partition(|part| missing.contains(part));
        receipt
            .layers
            .extend(present.into_iter().map(|(_, digest)| digest).filter(|digest| layers.contains_key(digest)));
        receipt.contents.extend(lacking.is_empty().then_some(content));
    }
    let (layers, imports) = (count(receipt.layers.len(), "layer"), count(ledger.imports.len(), "import"));
    note(format!("{} has {layers} from {imports}", args.destination));
    print_json(&receipt)?;
    next("on the bastion, ferry mirror -c imageset.yaml --have receipt.json file://DIR");
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_a_receipt_of_the_first_version() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/formats/receipt-v1.json");
        let Ok(Delta::Have { layers, contents }) = Receipt::load(&path) else { panic!("it does not open") };
        assert_eq!((layers, contents), ([Digest::of(b"layer")].into(), [Digest::of(b"content")].into()));
    }
}
