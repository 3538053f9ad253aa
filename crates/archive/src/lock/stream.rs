//! A stream: one config's line of transfers.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ferry_oci::Digest;
use serde::{Deserialize, Serialize};

/// Which stream a transfer belongs to, and where it stands in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    pub id: StreamId,
    /// From `--stream`. A transfer that went on from a receipt may lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// One more than the highest that it follows. A lock of version 1 or 2 counts as 0.
    pub number: u32,
    /// The content ids of the transfers that it continues.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub follows: BTreeSet<Digest>,
    /// The streams that have ended in this one, such as itself before it had a name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub absorbs: BTreeSet<StreamId>,
}

impl Stream {
    /// Whether `text` is its name or its id.
    pub fn is_called(&self, text: &str) -> bool {
        self.includes(StreamId::named(text)) || text.parse().is_ok_and(|id| self.includes(id))
    }

    pub fn includes(&self, id: StreamId) -> bool {
        self.id == id || self.absorbs.contains(&id)
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => self.id.fmt(f),
        }
    }
}

/// Twelve hexadecimal digits. It is never random, so that the same input gives the same archive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StreamId(u64);

impl StreamId {
    const DIGITS: usize = 12;

    pub fn named(name: &str) -> Self {
        Self::of(name)
    }

    /// For a stream with no name, from the `request` of its first lock.
    pub fn of_request(request: &serde_json::Value) -> Self {
        let mut config = request["mirror"].clone();
        config.sort_all_objects();
        Self::of(&config.to_string())
    }

    fn of(text: &str) -> Self {
        let digest = Digest::of(text.as_bytes());
        Self(digest.as_bytes().iter().take(Self::DIGITS / 2).fold(0, |id, byte| id << 8 | u64::from(*byte)))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0width$x}", self.0, width = Self::DIGITS)
    }
}

impl FromStr for StreamId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = u64::from_str_radix(text, 16).ok().map(Self);
        id.filter(|id| text.len() == Self::DIGITS && id.to_string() == text)
            .ok_or("the id of a stream is twelve hexadecimal digits")
    }
}

impl TryFrom<String> for StreamId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<StreamId> for String {
    fn from(id: StreamId) -> Self {
        id.to_string()
    }
}
