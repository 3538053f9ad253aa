//! The update graph of a channel, and which of its releases a config selects.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ferry_oci::Reference;
use ferry_report::{Code, Finding, some_of};
use semver::Version;
use serde::Deserialize;

use crate::config::ReleaseChannel;

/// Releases, and the updates between them.
#[derive(Clone, Debug, Default)]
pub struct Updates {
    pub payloads: BTreeMap<Version, Reference>,
    /// The risks of each update; none if the publisher recommends it to every cluster.
    edges: BTreeMap<Version, BTreeMap<Version, BTreeSet<String>>>,
}

/// The releases that a cluster runs in turn.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub versions: Vec<Version>,
    pub risks: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Selected {
    pub versions: Vec<Version>,
    pub reason: String,
    pub warning: Option<Finding>,
}

/// An answer of the Cincinnati protocol.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    #[serde(deserialize_with = "Option::deserialize")]
    nodes: Option<Vec<Node>>,
    edges: Option<Vec<(usize, usize)>>,
    conditional_edges: Option<Vec<Conditional>>,
}

#[derive(Deserialize)]
struct Node {
    version: String,
    payload: String,
}

#[derive(Deserialize)]
struct Conditional {
    edges: Vec<Edge>,
    risks: Option<Vec<Risk>>,
}

#[derive(Deserialize)]
struct Edge {
    from: Version,
    to: Version,
}

#[derive(Deserialize)]
struct Risk {
    name: String,
}

impl Updates {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let Answer { nodes, edges, conditional_edges } =
            serde_json::from_slice(json).map_err(|error| format!("its answer is not an update graph: {error}"))?;
        let (mut updates, mut versions) = (Self::default(), Vec::new());
        for Node { version, payload } in nodes.unwrap_or_default() {
            let parsed = Version::parse(&version).map_err(|error| format!("its version `{version}`: {error}"))?;
            let payload = payload.parse().map_err(|error| format!("the payload of its release {version}: {error}"))?;
            updates.payloads.insert(parsed.clone(), Reference::or_latest(payload));
            versions.push(parsed);
        }
        for (from, to) in edges.unwrap_or_default() {
            let (from, to) = versions.get(from).zip(versions.get(to)).ok_or("one of its edges leads to no release")?;
            updates.edges.entry(from.clone()).or_default().entry(to.clone()).or_default();
        }
        for Conditional { edges, risks } in conditional_edges.unwrap_or_default() {
            let mut risks: BTreeSet<_> = risks.into_iter().flatten().map(|risk| risk.name).collect();
            risks.extend(risks.is_empty().then(|| "unnamed".to_owned()));
            for Edge { from, to } in edges {
                updates.edges.entry(from).or_default().entry(to).or_default().extend(risks.iter().cloned());
            }
        }
        Ok(updates)
    }

    pub fn merge(&mut self, other: Self) {
        self.payloads.extend(other.payloads);
        for (from, targets) in other.edges {
            self.edges.entry(from).or_default().extend(targets);
        }
    }

    /// The route with the fewest updates, through releases that `may_use` admits. One with risks is the last resort.
    pub fn route(&self, from: &Version, to: &Version, may_use: impl Fn(&Version) -> bool) -> Option<Route> {
        [false, true].into_iter().find_map(|takes_risks| {
            let (mut came_from, mut pending) = (BTreeMap::from([(from, None)]), VecDeque::from([from]));
            while let Some(at) = pending.pop_front() {
                // Of routes that are equally short, the one through the newest releases wins.
                for (next, risks) in self.edges.get(at).into_iter().flatten().rev() {
                    let is_open =
                        (takes_risks || risks.is_empty()) && self.payloads.contains_key(next) && may_use(next);
                    if is_open && !came_from.contains_key(next) {
                        came_from.insert(next, Some((at, risks)));
                        pending.push_back(next);
                    }
                }
            }
            let (mut route, mut step) =
                (Route { versions: vec![to.clone()], risks: BTreeSet::new() }, *came_from.get(to)?);
            while let Some((before, risks)) = step {
                route.versions.insert(0, before.clone());
                route.risks.extend(risks.iter().cloned());
                step = *came_from.get(before)?;
            }
            Some(route)
        })
    }

    pub fn select(&self, channel: &ReleaseChannel) -> Result<Selected, Box<Finding>> {
        let name = &channel.name.value;
        let [min, max] = [&channel.min_version, &channel.max_version].map(|bound| bound.as_ref().map(|at| &at.value));
        let in_bounds =
            |version: &&Version| min.is_none_or(|min| *version >= min) && max.is_none_or(|max| *version <= max);
        let range: Vec<Version> = self.payloads.keys().filter(in_bounds).cloned().collect();
        let (Some(lowest), Some(highest)) = (range.first(), range.last()) else {
            return Err(self.nothing_in(name).into());
        };
        let unlisted = [min, max].into_iter().flatten().find(|bound| !self.payloads.contains_key(bound));
        let unlisted = unlisted.map(|bound| self.lacks(name, bound));
        if min.is_none() && max.is_none() && !channel.full {
            return Ok(Selected {
                versions: vec![highest.clone()],
                reason: format!("newest in {name}"),
                warning: None,
            });
        }
        if !channel.shortest_path {
            let reason = format!("in {name}, from {lowest} to {highest}");
            return Ok(Selected { versions: range, reason, warning: unlisted.map(Finding::into_warning) });
        }
        if let Some(unlisted) = unlisted {
            return Err(unlisted.cause("`shortestPath` needs both of its ends").into());
        }
        let route = self.route(lowest, highest, |_| true).ok_or_else(|| self.no_route(name, lowest, highest))?;
        let reason = format!("on the shortest path from {lowest} to {highest} in {name}");
        Ok(Selected { warning: route.warning(), versions: route.versions, reason })
    }

    fn nothing_in(&self, channel: &str) -> Finding {
        match self.payloads.keys().next().zip(self.payloads.keys().next_back()) {
            Some((lowest, highest)) => Finding::error(Code::ReleaseMissing, format!("`{channel}` has no release within the bounds"))
                .cause(format!("it has {lowest} to {highest}"))
                .hint("change `minVersion` or `maxVersion`, or name the channel of that version"),
            None => Finding::error(Code::ChannelMissing, format!("the update service knows no channel `{channel}`"))
                .hint("channels are named like `stable-4.18`, `fast-4.18`, `candidate-4.18` and `eus-4.18`; OKD's need `type: okd`"),
        }
    }

    fn lacks(&self, channel: &str, version: &Version) -> Finding {
        let (below, above) = (self.payloads.range(..version).next_back(), self.payloads.range(version..).next());
        let nearest = below.into_iter().chain(above).map(|(version, _)| version);
        Finding::error(Code::ReleaseMissing, format!("`{channel}` has no release {version}"))
            .hint(format!("the nearest that it has: {}", some_of(nearest, 2)))
    }

    fn no_route(&self, channel: &str, from: &Version, to: &Version) -> Finding {
        let reached = self.payloads.range(from..to).rev().map(|(version, _)| version);
        let furthest =
            reached.take(64).find(|version| *version != from && self.route(from, version, |_| true).is_some());
        let finding = Finding::error(Code::NoUpdatePath, format!("no update leads from {from} to {to} in `{channel}`"));
        let causes = Vec::from_iter(furthest.map(|it| format!("from {from}, a cluster gets as far as {it}")));
        Finding { causes, ..finding }
            .hint("change `minVersion` or `maxVersion`, or leave out `shortestPath` to take every release between them")
    }
}

impl Route {
    pub fn warning(&self) -> Option<Finding> {
        (!self.risks.is_empty()).then(|| {
            Finding::warning(Code::UpdateRisks, format!("the only update path, {self}, has known risks"))
                .cause(some_of(&self.risks, 8))
                .hint("`oc adm upgrade --include-not-recommended` says whether they concern a cluster")
        })
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.versions.iter().map(Version::to_string)).join(" -> "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Config;

    /// What a channel with these settings selects, and its warning or error.
    fn select(settings: &str) -> String {
        let versions = ["4.9.0-rc.1", "4.9.1", "4.9.2", "4.9.3", "4.9.10", "4.10.0", "4.10.1"];
        let answer = json!({
            "nodes": versions.map(|version| json!({"version": version, "payload": format!("a.test/release:{version}")})),
            "edges": [[1, 2], [1, 3], [2, 4], [3, 4], [4, 5]],
            "conditionalEdges": [{
                "edges": [{"from": "4.9.1", "to": "4.10.0"}, {"from": "4.10.0", "to": "4.10.1"}],
                "risks": [{"name": "SlowDisks"}],
            }],
        });
        let config =
            format!("kind: ImageSetConfiguration\nmirror: {{platform: {{channels: [{{name: c, {settings}}}]}}}}");
        let channels = Config::parse("test", &config).unwrap().0.platform.unwrap().channels;
        match Updates::parse(answer.to_string().as_bytes()).unwrap().select(&channels[0]) {
            Ok(Selected { versions, warning, .. }) => {
                let words = versions.iter().map(Version::to_string).chain(warning.map(|it| format!("({})", it.code)));
                Vec::from_iter(words).join(" ")
            }
            Err(error) => error.code.to_string(),
        }
    }

    #[test]
    fn a_channel_selects_by_its_bounds() {
        for (settings, selected) in [
            ("full: false", "4.10.1"),
            ("shortestPath: true", "4.10.1"),
            ("full: true", "4.9.0-rc.1 4.9.1 4.9.2 4.9.3 4.9.10 4.10.0 4.10.1"),
            ("minVersion: 4.9.10", "4.9.10 4.10.0 4.10.1"),
            ("maxVersion: 4.9.1, full: true", "4.9.0-rc.1 4.9.1"),
            ("minVersion: 4.9.4, maxVersion: 4.10.0", "4.9.10 4.10.0 (release-missing)"),
            ("minVersion: 4.11.0", "release-missing"),
            ("minVersion: 4.9.2, maxVersion: 4.9.2, shortestPath: true", "4.9.2"),
            ("minVersion: 4.9.1, maxVersion: 4.10.0, shortestPath: true", "4.9.1 4.9.3 4.9.10 4.10.0"),
            ("minVersion: 4.9.10, shortestPath: true", "4.9.10 4.10.0 4.10.1 (update-risks)"),
            ("minVersion: 4.9.4, shortestPath: true", "release-missing"),
            ("minVersion: 4.9.2, maxVersion: 4.9.3, shortestPath: true", "no-update-path"),
        ] {
            assert_eq!(select(settings), selected, "{settings}");
        }
    }

    #[test]
    fn what_is_no_graph_is_refused() {
        let node = r#"{"version": "4.9.1", "payload": "a.test/release:1"}"#;
        for answer in ["<html>", "{}", &format!(r#"{{"nodes": [{node}], "edges": [[0, 1]]}}"#)] {
            assert!(Updates::parse(answer.as_bytes()).is_err(), "{answer}");
        }
    }
}
