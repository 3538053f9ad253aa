//! Object names that are valid and stay the same from one import to the next.

use std::collections::HashMap;

use ferry_archive::lock::Place;
use ferry_oci::Digest;

/// A DNS label has 63, and OLM names a Service after a CatalogSource, whose name has a prefix of three.
const LONGEST: usize = 60;
/// oc-mirror cuts a tag to this length in its names, and existing Subscriptions refer to those.
const OC_MIRROR_TAG: usize = 12;

pub struct CatalogNames {
    pub own: String,
    /// Follows `cs-` and `cc-`.
    pub olm: String,
}

/// Hands out names in the order of importing, so a later catalog never takes an earlier one's.
#[derive(Default)]
pub struct Namer {
    own: HashMap<String, String>,
    olm: HashMap<String, String>,
}

impl Namer {
    pub fn name(&mut self, catalog: &Place) -> CatalogNames {
        let repository = catalog.path.rsplit('/').next().unwrap_or_default();
        let tag = catalog.tag.as_deref().unwrap_or_default();
        let identity = format!("{}:{tag}", catalog.path);
        let short_tag: String = tag.chars().take(OC_MIRROR_TAG).collect();
        let claim = |owners: &mut HashMap<String, String>, tag: &str| {
            let wanted = label(&format!("{repository}-{tag}"));
            let is_ours = *owners.entry(wanted.clone()).or_insert_with(|| identity.clone()) == identity;
            if is_ours && wanted.len() <= LONGEST { wanted } else { with_hash(&wanted, &identity) }
        };
        CatalogNames { own: claim(&mut self.own, tag), olm: claim(&mut self.olm, &short_tag) }
    }
}

/// The name of the mirror sets. Each destination has its own, so that applying one never replaces another's.
pub fn for_destination(destination: &str) -> String {
    with_hash(&label(&format!("ferry-{destination}")), destination)
}

fn label(text: &str) -> String {
    let replaced = text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    replaced.trim_matches('-').to_owned()
}

fn with_hash(label: &str, identity: &str) -> String {
    let hash = &Digest::of(identity.as_bytes()).hex()[..6];
    format!("{}-{hash}", label[..label.len().min(LONGEST - 7)].trim_end_matches('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(path: &str, tag: &str) -> Place {
        Place { path: path.into(), tag: Some(tag.into()) }
    }

    #[test]
    fn the_first_catalog_keeps_a_contested_name() {
        let mut namer = Namer::default();
        assert_eq!(namer.name(&catalog("redhat/operator_index", "v4.18")).own, "operator-index-v4-18");
        let second = namer.name(&catalog("other/operator_index", "v4.18")).own;
        assert!(second.starts_with("operator-index-v4-18-"), "{second}");
        assert_eq!(namer.name(&catalog("redhat/operator_index", "v4.18")).own, "operator-index-v4-18");
    }

    #[test]
    fn long_names_are_cut_and_stay_apart() {
        let mut namer = Namer::default();
        let [one, other] = ["A", "B"].map(|end| namer.name(&catalog("index", &format!("{}{end}", "x".repeat(100)))));
        assert!(one.own.len() <= LONGEST && one.own != other.own && one.olm != other.olm);
    }
}
