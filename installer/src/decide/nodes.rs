//! Whether the nodes can run the platforms of an image that have crossed.

use std::collections::{BTreeMap, BTreeSet};

use ferry_oci::{Digest, Platform};
use ferry_olm::json::{list, text};
use ferry_report::some_of;
use serde_json::Value;

pub struct Node {
    platform: Platform,
    /// It has a lasting taint that keeps pods off.
    is_reserved: bool,
}

/// An image as the mirror has it.
pub struct Offered {
    /// The publisher's, which signatures name.
    pub digest: Digest,
    /// What leads each node to its platform: the publisher's digest, or that of a stand-in.
    pub for_all: Option<Digest>,
    /// Each platform of the publisher's index, with its image if that has crossed.
    pub platforms: Vec<(Platform, Option<Digest>)>,
}

impl Node {
    /// `None` for one that `selector` excludes, or that does not tell its platform.
    pub fn of(node: &Value, selector: &BTreeMap<String, String>) -> Option<Self> {
        let labels = &node["metadata"]["labels"];
        let platform = Platform::new(labels["kubernetes.io/os"].as_str()?, labels["kubernetes.io/arch"].as_str()?);
        let keeps_off = |taint: &Value| {
            taint["effect"] != "PreferNoSchedule" && !text(&taint["key"]).starts_with("node.kubernetes.io/")
        };
        let is_reserved = platform.os != "linux" || list(&node["spec"]["taints"]).iter().any(keeps_off);
        selector.iter().all(|(key, value)| labels[key] == *value).then_some(Self { platform, is_reserved })
    }
}

impl Offered {
    pub fn whole(digest: Digest) -> Self {
        Self { digest, for_all: Some(digest), platforms: Vec::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.for_all == Some(self.digest) && self.platforms.iter().all(|(_, image)| image.is_some())
    }

    /// The digest for pods to pull, or why some of `nodes` could not run that.
    pub fn choose(&self, nodes: &[Node]) -> Result<Digest, String> {
        let has_open = nodes.iter().any(|node| !node.is_reserved);
        let wanted = BTreeSet::from_iter(nodes.iter().filter(|it| !has_open || !it.is_reserved).map(|it| &it.platform));
        let for_node = |node: &Platform| Vec::from_iter(self.platforms.iter().filter(|(it, _)| node.accepts(it)));
        let image_for = |node: &Platform| for_node(node).into_iter().find_map(|(_, image)| *image);
        let present = || self.platforms.iter().filter_map(|(platform, image)| Some((platform, (*image)?)));
        let own = BTreeSet::from_iter(wanted.iter().filter_map(|node| image_for(node)));
        // The publisher's own affinity keeps its pods from a platform that it does not build for.
        let is_left_out =
            |node: &&Platform| image_for(node).is_none() && (own.is_empty() || !for_node(node).is_empty());
        let lacking = Vec::from_iter(wanted.iter().copied().filter(is_left_out));
        let has = some_of(present().map(|(platform, _)| platform), 8);
        let fault = match (self.for_all, own.len()) {
            _ if !lacking.is_empty() && !self.platforms.is_empty() => {
                format!("there are {} nodes", some_of(lacking, 8))
            }
            (Some(digest), _) => return Ok(digest),
            (None, ..=1) => match own.first().copied().or(present().next().map(|(_, image)| image)) {
                Some(image) => return Ok(image),
                None => return Err("of which the mirror has no platform".to_owned()),
            },
            (None, _) => "no one transfer has brought all that the nodes need".to_owned(),
        };
        Err(format!("which the mirror has for {}, and {fault}", if has.is_empty() { "no platform" } else { &has }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `crossed` of an index for amd64 and arm64, on nodes such as `arm64` or, with a taint, `arm64!`.
    fn chosen(crossed: &[&str], for_all: Option<&str>, nodes: &[&str], selector: Option<&str>) -> Option<Digest> {
        let entry = |name: &str| (Platform::new("linux", name), crossed.contains(&name).then(|| of(name)));
        let offered =
            Offered { digest: of("index"), for_all: for_all.map(of), platforms: ["amd64", "arm64"].map(entry).into() };
        let selector = BTreeMap::from_iter(selector.map(|it| ("kubernetes.io/arch".to_owned(), it.to_owned())));
        let node = |name: &&str| {
            let labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": name.trim_end_matches('!')});
            let key = if name.ends_with('!') { "dedicated" } else { "node.kubernetes.io/not-ready" };
            let spec = json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
            Node::of(&json!({"metadata": {"labels": labels}, "spec": spec}), &selector)
        };
        offered.choose(&Vec::from_iter(nodes.iter().filter_map(node))).ok()
    }

    fn of(name: &str) -> Digest {
        Digest::of(name.as_bytes())
    }

    #[test]
    fn every_node_that_may_get_the_pod_can_run_it() {
        let amd64 = |nodes, selector| chosen(&["amd64"], Some("amd64"), nodes, selector).is_some();
        assert!(amd64(&["amd64"], None) && amd64(&[], None));
        assert!(!amd64(&["arm64"], None) && !amd64(&["s390x"], None) && !amd64(&["arm64!"], None));
        assert!(!amd64(&["amd64", "arm64"], None) && amd64(&["amd64", "arm64"], Some("amd64")));
        assert!(amd64(&["amd64", "arm64!"], None) && amd64(&["amd64", "s390x"], None));
    }

    #[test]
    fn of_platforms_that_crossed_apart_the_nodes_get_their_own() {
        let both = ["amd64", "arm64"];
        assert_eq!(chosen(&both, None, &["arm64"], None), Some(of("arm64")));
        assert_eq!(chosen(&both, None, &both, None), None);
        assert_eq!(chosen(&both, Some("both"), &both, None), Some(of("both")));
    }
}
