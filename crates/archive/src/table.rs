//! The table: what a set holds, in order. It is what gets signed, and every offset follows from it.

use std::collections::BTreeMap;
use std::fmt::Write;

use ferry_oci::{Digest, Store};

use crate::label::FORMAT_VERSION;
use crate::lock::{ArchiveSettings, Lock};
use crate::{LayoutError, index};

/// Room for three million blobs.
pub const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_ITEM_BYTES: u64 = 1 << 50;
pub const OCI_LAYOUT: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Lock,
    OciLayout,
    Index,
    Small,
    Tool(Box<str>),
    Layer,
    // The rest follow from the table, and are not listed in it.
    Table,
    Signature,
    LockCopy,
    TableCopy,
}

/// One file of the untarred archive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub kind: Kind,
    pub digest: Digest,
    pub size: u64,
}

impl Item {
    pub fn of(kind: Kind, content: &[u8]) -> Self {
        Self { kind, digest: Digest::of(content), size: content.len() as u64 }
    }

    pub fn is_blob(&self) -> bool {
        matches!(self.kind, Kind::Small | Kind::Layer)
    }

    pub fn path(&self) -> String {
        match &self.kind {
            Kind::Small | Kind::Layer => format!("blobs/{}/{}", self.digest.algorithm().name(), self.digest.hex()),
            Kind::Tool(name) => format!("tools/{name}"),
            Kind::OciLayout => "oci-layout".to_owned(),
            Kind::Index => "index.json".to_owned(),
            Kind::Table => "ferry/table".to_owned(),
            Kind::Signature => "ferry/table.sig".to_owned(),
            Kind::Lock => "ferry/lock.json".to_owned(),
            Kind::TableCopy => "ferry/copy/table".to_owned(),
            Kind::LockCopy => "ferry/copy/lock.json".to_owned(),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.splitn(4, ' ');
        let (kind, digest, size) = (words.next()?, words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let kind = match (kind, words.next()) {
            ("small", None) => Kind::Small,
            ("layer", None) => Kind::Layer,
            ("file", Some("ferry/lock.json")) => Kind::Lock,
            ("file", Some("oci-layout")) => Kind::OciLayout,
            ("file", Some("index.json")) => Kind::Index,
            ("file", Some(path)) => Kind::Tool(path.strip_prefix("tools/").filter(|name| is_tool_name(name))?.into()),
            _ => return None,
        };
        (size <= MAX_ITEM_BYTES).then_some(Self { kind, digest, size })
    }
}

/// A plain file name that every file system takes.
fn is_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    /// Of the format. The versions differ only in the lock that they may hold.
    pub version: u32,
    pub volume_size: u64,
    pub signer: Option<Digest>,
    /// The lock comes first.
    pub items: Vec<Item>,
}

impl Table {
    /// The one table that this lock gives, and its `index.json`. `lock_file` is the lock as it is stored.
    pub fn of(lock: &Lock, lock_file: Item, store: &dyn Store) -> Result<(Self, Vec<u8>), LayoutError> {
        let ArchiveSettings { volume_size, signer, omitted, tools, patches, .. } =
            lock.archive.as_ref().ok_or(LayoutError::NoSettings)?;
        if let Some(name) = tools.keys().find(|name| !is_tool_name(name)) {
            return Err(LayoutError::ToolName(name.clone()));
        }
        let index = index::of(lock, store)?;
        let small = lock.metadata_blobs(store)?;
        let carried = lock.layers.iter().filter(|(digest, _)| !omitted.contains(digest));
        let carried =
            carried.map(|(digest, size)| patches.get(digest).map_or((digest, size), |it| (&it.digest, &it.size)));
        let layers = BTreeMap::from_iter(carried.filter(|(digest, _)| !small.contains_key(digest))).into_iter();

        let mut items = vec![lock_file, Item::of(Kind::OciLayout, OCI_LAYOUT), Item::of(Kind::Index, &index)];
        items.extend(small.iter().map(|(&digest, &size)| Item { kind: Kind::Small, digest, size }));
        for (name, tool) in tools {
            items.push(Item { kind: Kind::Tool(name.as_str().into()), digest: tool.digest, size: tool.size });
        }
        items.extend(layers.map(|(&digest, &size)| Item { kind: Kind::Layer, digest, size }));
        if items.iter().any(|item| item.size > MAX_ITEM_BYTES) {
            return Err(LayoutError::TooLarge);
        }
        let version = lock.version.clamp(1, FORMAT_VERSION);
        Ok((Self { version, volume_size: *volume_size, signer: *signer, items }, index))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let signer = self.signer.map_or_else(|| "none".to_owned(), |key| key.to_string());
        let mut text = format!("ferry-archive {}\nvolume-size {}\nsigner {signer}\n", self.version, self.volume_size);
        for item @ Item { kind, digest, size } in &self.items {
            // Writing to a string cannot fail.
            let _ = match kind {
                Kind::Small => writeln!(text, "small {digest} {size}"),
                Kind::Layer => writeln!(text, "layer {digest} {size}"),
                _ => writeln!(text, "file {digest} {size} {}", item.path()),
            };
        }
        text.into_bytes()
    }

    /// Takes only what [`Self::to_bytes`] writes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.lines();
        let version = lines.next()?.strip_prefix("ferry-archive ")?.parse().ok();
        let version = version.filter(|version| (1..=FORMAT_VERSION).contains(version))?;
        let volume_size = lines.next()?.strip_prefix("volume-size ")?.parse().ok()?;
        let signer = lines.next()?.strip_prefix("signer ")?.parse().ok();
        let table = Self { version, volume_size, signer, items: lines.map(Item::parse).collect::<Option<_>>()? };
        (table.items.first()?.kind == Kind::Lock && table.to_bytes() == bytes).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_canonical_text_and_safe_paths_are_read() {
        let digest = Digest::of(b"");
        let head = format!("ferry-archive 1\nvolume-size 65536\nsigner none\nfile {digest} 9 ferry/lock.json\n");
        assert!(Table::parse(format!("{head}file {digest} 1 tools/ferry\n").as_bytes()).is_some());
        for line in [
            format!("file {digest} 1 tools/../ferry\n"),
            format!("file {digest} 1 /etc/passwd\n"),
            format!("layer {digest} 01\n"),
            format!("layer {digest} 1"),
            format!("layer {digest} 1\r\n"),
            format!("layer {digest} {}\n", u64::MAX),
        ] {
            assert_eq!(Table::parse(format!("{head}{line}").as_bytes()), None, "{line}");
        }
    }
}
