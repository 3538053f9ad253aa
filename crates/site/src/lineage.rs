//! Which stream an import belongs to. No I/O.

use std::collections::{BTreeSet, HashSet};

use ferry_archive::lock::{Lock, Place, Stream, StreamId};
use ferry_oci::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What an import's lock says of its place among the others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// The import's tag in the ledger.
    pub tag: String,
    /// The name or id under which the site knows its stream.
    pub stream: String,
    pub is_named: bool,
    pub content: Option<Digest>,
    /// As the lock has it. `absorbs` stays only in the newest import of a stream.
    pub claimed: Stream,
    pub config: StreamId,
    /// In the order of the record's.
    pub catalogs: Vec<CatalogLineage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CatalogLineage {
    /// As the lock has it, before any joining of deep paths.
    pub place: Place,
    pub replaces: BTreeSet<Place>,
    /// Its `targetCatalogSourceTemplate`.
    pub template: Map<String, Value>,
}

impl Lineage {
    pub fn of(lock: &Lock) -> Self {
        let entries = lock.request["mirror"]["operators"].as_array().map(Vec::as_slice).unwrap_or_default();
        let catalogs = lock.catalogs.iter().enumerate().map(|(at, catalog)| {
            let is_its = |entry: &&Value| {
                let is = |key: &str, value: Option<&str>| entry.get(key).is_none_or(|given| given.as_str() == value);
                entry["catalog"] == catalog.reference.to_string()
                    && is("targetCatalog", Some(&catalog.mirrored.path))
                    && is("targetTag", catalog.mirrored.tag.as_deref())
            };
            // A lock has one catalog for each entry, unless some were left out.
            let entry =
                if entries.len() == lock.catalogs.len() { entries.get(at) } else { entries.iter().find(is_its) };
            let template = entry.and_then(|entry| entry["targetCatalogSourceTemplate"].as_object()).cloned();
            let (place, replaces) = (catalog.place(), catalog.replaces.clone());
            CatalogLineage { place, replaces, template: template.unwrap_or_default() }
        });
        let (claimed, config) = (lock.stream.clone(), StreamId::of_request(&lock.request));
        Self { claimed, config, catalogs: catalogs.collect(), ..Self::default() }
    }

    /// The stream of `earlier` that this import continues. When in doubt it is none, since an import that joins a
    /// stream ends the protection of the one before.
    fn continues<'a>(&self, earlier: &'a [Self]) -> Option<&'a Self> {
        let newest = |is: &dyn Fn(&Self) -> bool| earlier.iter().rev().find(|other| is(other));
        let is_parent = |other: &Self| other.content.is_some_and(|content| self.claimed.follows.contains(&content));
        let has_its_id = |other: &Self| other.claimed.id == self.claimed.id;
        let by_config = || {
            let mut seen = HashSet::new();
            let mut heads = earlier.iter().rev().filter(|other| seen.insert(&other.stream));
            heads.find(|head| !head.is_named && head.config == self.config)
        };
        newest(&|other| other.content == self.content).or_else(|| match self.claimed {
            Stream { name: Some(_), .. } => newest(&has_its_id),
            // The bases of an old delta may be all that a receipt listed, so only a shared catalog proves a parent.
            Stream { number: 0, .. } => {
                let is_its = |theirs: &CatalogLineage| self.catalogs.iter().any(|own| own.place == theirs.place);
                newest(&|other| is_parent(other) && other.catalogs.iter().any(is_its)).or_else(by_config)
            }
            // An id comes from a stream's first config, with which another team may begin a year later.
            Stream { number: 1, .. } if self.claimed.follows.is_empty() => by_config(),
            _ => self.stream_with(self.claimed.id, earlier),
        })
    }

    /// An import of the stream that this one means by `id`. Teams that began with one config share an id.
    fn stream_with<'a>(&self, id: StreamId, earlier: &'a [Self]) -> Option<&'a Self> {
        let with_id = earlier.iter().filter(|other| other.claimed.id == id);
        let is_parent = |other: &&Self| other.content.is_some_and(|content| self.claimed.follows.contains(&content));
        let only = |is: &dyn Fn(&Self) -> bool| {
            let mut found = with_id.clone().filter(|other| is(other));
            found.next_back().filter(|last| found.all(|other| other.stream == last.stream))
        };
        with_id
            .clone()
            .rfind(is_parent)
            .or_else(|| only(&|_| true))
            .or_else(|| only(&|other| other.config == self.config))
    }

    /// Gives it its stream, and returns the streams of `earlier` that are that one from now on.
    pub fn join(&mut self, earlier: &[Self], number: u32) -> BTreeSet<String> {
        let continued = self.continues(earlier);
        let mut joined: BTreeSet<_> = continued.iter().map(|other| other.stream.clone()).collect();
        let had = earlier.iter().filter(|other| joined.contains(&other.stream));
        let had: HashSet<_> = had.flat_map(|other| other.claimed.absorbs.iter().chain([&other.claimed.id])).collect();
        for id in self.claimed.absorbs.iter().filter(|id| !had.contains(id)) {
            joined.extend(self.stream_with(*id, earlier).map(|other| other.stream.clone()));
        }
        let id = self.claimed.id.to_string();
        (self.stream, self.is_named) = match (&self.claimed.name, continued) {
            (_, Some(other)) if other.is_named => (other.stream.clone(), true),
            (Some(name), _) => (name.clone(), true),
            (None, Some(other)) => (other.stream.clone(), false),
            _ if earlier.iter().any(|other| other.stream == id) => (format!("{id}-{number}"), false),
            _ => (id, false),
        };
        joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `CONTENT CONFIG ID NUMBER [<PARENT] [=NAME] [+ABSORBED] [@CATALOG]`, to the stream that each ends up in.
    fn streams(imports: &[&str]) -> Vec<String> {
        let mut earlier: Vec<Lineage> = Vec::new();
        for (text, position) in imports.iter().zip(1..) {
            let words: Vec<_> = text.split(' ').collect();
            let with = |sign| words.iter().filter_map(move |word| word.strip_prefix(sign));
            let claimed = Stream {
                id: StreamId::named(words[2]),
                name: with('=').next().map(str::to_owned),
                number: words[3].parse().unwrap(),
                follows: with('<').map(|parent| Digest::of(parent.as_bytes())).collect(),
                absorbs: with('+').map(StreamId::named).collect(),
            };
            let catalog = |path: &str| CatalogLineage {
                place: Place { path: path.to_owned(), tag: None },
                replaces: BTreeSet::new(),
                template: Map::new(),
            };
            let (content, config) = (Some(Digest::of(words[0].as_bytes())), StreamId::named(words[1]));
            let catalogs = with('@').map(catalog).collect();
            let mut lineage = Lineage { content, config, claimed, catalogs, ..Lineage::default() };
            let joined = lineage.join(&earlier, position);
            for other in earlier.iter_mut().filter(|other| joined.contains(&other.stream)) {
                (other.stream, other.is_named) = (lineage.stream.clone(), lineage.is_named);
            }
            earlier.push(lineage);
        }
        let first = |stream: &String| earlier.iter().position(|other| other.stream == *stream).unwrap() + 1;
        earlier.iter().map(|it| if it.is_named { it.stream.clone() } else { first(&it.stream).to_string() }).collect()
    }

    #[test]
    fn a_stream_goes_on_through_new_configs_skipped_months_and_full_archives() {
        assert_eq!(streams(&["jan x x 1", "mar y x 3 <feb", "apr y y 1", "may z y 2 <apr", "jan x x 1"]), ["1"; 5]);
    }

    #[test]
    fn a_team_that_begins_with_anothers_first_config_has_its_own_stream() {
        let imports = ["jan x x 1", "feb y x 2 <jan", "new x x 1", "mar y x 3 <feb", "next x x 2 <new"];
        assert_eq!(streams(&imports), ["1", "1", "3", "1", "3"]);
    }

    #[test]
    fn after_a_skipped_month_a_shared_id_alone_joins_no_stream() {
        let both = ["jan x x 1", "feb y x 2 <jan", "new x x 1", "mar y x 3 <feb"];
        assert_eq!(streams(&[&both[..], &["may z x 3 <lost"]].concat()), ["1", "1", "3", "1", "5"]);
        assert_eq!(streams(&[&both[..], &["may y x 5 <lost"]].concat()), ["1", "1", "3", "1", "1"]);
    }

    #[test]
    fn a_stream_that_gets_a_name_takes_only_its_own_past_along() {
        let imports = ["jan x x 1", "feb x ops 2 <jan =ops +x", "new x x 1", "mar x ops 3 <feb +x"];
        assert_eq!(streams(&imports), ["ops", "ops", "3", "ops"]);
    }

    #[test]
    fn an_old_record_joins_only_a_stream_that_is_sure_to_be_its_own() {
        let imports = ["a x x 0 @c", "b y y 0 <a", "c z z 0 <a <b @c", "d y y 0", "e w w 0 @c"];
        assert_eq!(streams(&imports), ["1", "2", "1", "2", "5"]);
    }
}
