//! opm's rules for the graph of a channel, in which `skipRange` plays no part.

use std::collections::HashSet;

use ferry_report::some_of;

use super::{Channel, Entry};

/// What is wrong with the graph of `channel`.
pub(crate) fn graph_faults(channel: &Channel) -> Vec<String> {
    let names = |entries: &[&Entry]| some_of(entries.iter().map(|entry| format!("`{}`", entry.name)), 8);
    let head = match channel.heads()[..] {
        [head] => head,
        [] if channel.entries.is_empty() => return vec!["it has no entries".into()],
        [] => return vec!["it has no head: its entries replace or skip each other in a cycle".into()],
        ref heads => {
            let advice =
                "all but one must be named in another entry's `replaces` or `skips` (`skipRange` does not count)";
            return vec![format!("it has {} heads, {}; {advice}", heads.len(), names(heads))];
        }
    };
    let mut faults = Vec::new();
    let chain = channel.chain(head);
    if let Some(again) = chain.repeats {
        faults.push(format!("its `replaces` chain comes back to `{}` in a cycle", again.name));
    }
    let stranded: Vec<&Entry> = channel.entries.iter().filter(|entry| !chain.covers(&entry.name)).collect();
    if !stranded.is_empty() {
        let rule =
            "an entry must be skipped by name, or be on the head's `replaces` chain, which ends at a skipped entry";
        faults.push(format!("{} cannot be upgraded to the head; {rule}", names(&stranded)));
    }
    faults
}

/// The `replaces` chain from a channel's head, which is all that OLM v0 installs from.
pub(crate) struct Chain<'a> {
    pub tail: &'a Entry,
    repeats: Option<&'a Entry>,
    links: HashSet<&'a str>,
    skipped: HashSet<&'a str>,
}

impl Chain<'_> {
    /// Whether the entry is not stranded.
    pub fn covers(&self, name: &str) -> bool {
        self.links.contains(name) || self.skipped.contains(name)
    }
}

impl Channel {
    pub(crate) fn chain<'a>(&'a self, head: &'a Entry) -> Chain<'a> {
        let skipped = self.entries.iter().flat_map(|entry| &entry.skips).map(String::as_str).collect();
        let mut chain = Chain { tail: head, repeats: None, links: HashSet::from([head.name.as_str()]), skipped };
        while let Some(next) = chain.tail.replaces.as_deref().and_then(|name| self.entry(name)) {
            if chain.skipped.contains(next.name.as_str()) {
                break;
            }
            if !chain.links.insert(&next.name) {
                chain.repeats = Some(next);
                break;
            }
            chain.tail = next;
        }
        chain
    }
}
