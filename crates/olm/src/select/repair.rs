//! Makes part of a channel a valid channel, with no upgrade that the whole did not allow.

use std::collections::BTreeSet;

use crate::catalog::{Channel, Graph};

/// The channel `name` with the entries `kept` of `whole`, each of which must reach `head` through the others.
///
/// opm knows only `replaces` and `skips`. Where an entry has lost the one that named it, an upgrade that remains
/// (usually by `skipRange`) is spelt out. It goes on the `replaces` chain if it can, since OLM v0 uses nothing else.
pub(super) fn excerpt(name: &str, whole: &Channel, graph: &Graph, kept: &BTreeSet<usize>, head: usize) -> Channel {
    let name_of = |at: usize| &graph.bundles()[at].name;
    let mut channel = Channel { name: name.to_owned(), entries: whole.entries.clone(), raw: whole.raw.clone() };
    channel.entries.retain(|entry| graph.position(&entry.name).is_some_and(|at| kept.contains(&at)));

    // An edge that leaves the head, or that the graph refuses as part of a cycle, goes.
    for entry in &mut channel.entries {
        let to = graph.position(&entry.name).unwrap_or(head);
        let is_sound = |name: &String| match graph.position(name).filter(|from| kept.contains(from)) {
            Some(from) => from != head && graph.has_edge(from, to),
            None => true,
        };
        entry.replaces = entry.replaces.take().filter(is_sound);
        entry.skips.retain(is_sound);
    }

    let routes = graph.routes(head, |at| kept.contains(&at).then_some(1));
    while let Some(head_entry) = channel.entry(name_of(head)) {
        let chain = channel.chain(head_entry);
        let stranded: Vec<usize> = kept.iter().rev().copied().filter(|at| !chain.covers(name_of(*at))).collect();
        let Some(&newest) = stranded.first() else { break };
        let tail = graph.position(&chain.tail.name).unwrap_or(head);
        let link = stranded.into_iter().find(|from| graph.has_edge(*from, tail));
        let (from, to) = link.map_or((newest, routes[newest].unwrap_or(head)), |from| (from, tail));
        let Some(entry) = channel.entries.iter_mut().find(|entry| entry.name == *name_of(to)) else { break };
        if link.is_some() {
            let displaced = entry.replaces.replace(name_of(from).clone());
            let displaced = displaced.filter(|name| !entry.skips.contains(name));
            entry.skips.extend(displaced);
        } else {
            entry.skips.push(name_of(from).clone());
        }
    }
    channel
}
