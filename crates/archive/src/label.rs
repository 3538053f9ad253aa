//! The label that opens and closes each volume, and by which a volume is known.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferry_oci::Digest;
use serde::{Deserialize, Serialize};

use crate::entry::{self, BLOCK};

/// The newest that this ferry reads. A set has the version of its lock.
pub const FORMAT_VERSION: u32 = 3;
pub const MAX_VOLUMES: u32 = 99_999;
const FORMAT: &str = "ferry-archive";

pub const LABEL_BYTES: u64 = 1024;
/// The label with its tar header.
pub const OPENING_BYTES: u64 = BLOCK + LABEL_BYTES;
/// The same again, and the two empty blocks that end a tar file.
pub const CLOSING_BYTES: u64 = OPENING_BYTES + 2 * BLOCK;

/// Names a set of volumes: the digest of its table. It is shown as six digits, to be read over a phone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SetId(pub Digest);

impl fmt::Display for SetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.hex()[..6])
    }
}

/// What the label of every version of the format starts with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    format: String,
    pub version: u32,
    pub needs: String,
}

impl Edition {
    pub fn of(version: u32) -> Self {
        let first_reader = match version {
            1 => "0.1.0",
            2 => "0.2.0",
            _ => "0.3.0",
        };
        Self { format: FORMAT.to_owned(), version, needs: first_reader.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    #[serde(flatten)]
    pub edition: Edition,
    pub set: SetId,
    /// From 1.
    pub volume: u32,
    pub volumes: u32,
    pub volume_size: u64,
    pub table_size: u64,
    /// Where the copy of the table starts, for when the table itself cannot be read.
    pub copy_volume: u32,
    pub copy_offset: u64,
    /// In base64; empty if the set is not signed.
    pub signature: String,
}

pub enum Unusable {
    NoLabel,
    TooNew(Edition),
}

impl Label {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unusable> {
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let (json, sum) = lines.next().zip(lines.next()).ok_or(Unusable::NoLabel)?;
        if Digest::of(json).hex().as_bytes() != sum {
            return Err(Unusable::NoLabel);
        }
        match serde_json::from_slice::<Edition>(json) {
            Ok(edition) if edition.format != FORMAT => Err(Unusable::NoLabel),
            Ok(edition) if edition.version > FORMAT_VERSION => Err(Unusable::TooNew(edition)),
            _ => serde_json::from_slice(json)
                .ok()
                .filter(|label: &Self| (1..=label.volumes).contains(&label.volume))
                .filter(|label| label.volumes <= MAX_VOLUMES)
                .ok_or(Unusable::NoLabel),
        }
    }

    /// The first bytes of the volume.
    pub fn opening(&self) -> Vec<u8> {
        self.entry("ferry", OPENING_BYTES)
    }

    /// The last bytes of the volume.
    pub fn closing(&self) -> Vec<u8> {
        self.entry("ferry/copy", CLOSING_BYTES)
    }

    fn entry(&self, folder: &str, length: u64) -> Vec<u8> {
        // Numbers and text always serialise.
        let json = serde_json::to_vec(self).unwrap_or_default();
        let mut bytes = entry::header(&format!("{folder}/volume-{:05}", self.volume), None, LABEL_BYTES);
        bytes.extend(&json);
        bytes.push(b'\n');
        bytes.extend(Digest::of(&json).hex().as_bytes());
        bytes.resize(OPENING_BYTES as usize, b'\n');
        bytes.resize(length as usize, 0);
        bytes
    }
}

/// An ECDSA P-256 signature in the one encoding that the format allows: strict DER, with the low S.
/// Any other would let the bytes of a volume change while its signature stays good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature(Vec<u8>);

impl Signature {
    const FILE_BYTES: usize = 128;

    pub fn from_der(der: Vec<u8>) -> Option<Self> {
        let parsed = p256::ecdsa::Signature::from_der(&der).ok()?;
        (parsed.normalize_s().is_none() && parsed.to_der().as_bytes() == der).then_some(Self(der))
    }

    pub fn from_base64(text: &str) -> Option<Self> {
        Self::from_der(BASE64_STANDARD.decode(text).ok()?)
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }

    /// As `cosign verify-blob --signature` reads it.
    pub fn to_file(&self) -> Vec<u8> {
        let mut bytes = self.to_base64().into_bytes();
        bytes.resize(Self::FILE_BYTES, b'\n');
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_has_one_encoding() {
        let low = [0x30, 6, 2, 1, 1, 2, 1, 1];
        let parsed = p256::ecdsa::Signature::from_der(&low).unwrap();
        let high = p256::ecdsa::Signature::from_scalars(parsed.r(), -parsed.s()).unwrap();
        assert!(Signature::from_der(low.to_vec()).is_some());
        for other in [high.to_der().as_bytes(), &[&low[..], &[0]].concat(), &[0x30, 7, 2, 2, 0, 1, 2, 1, 1]] {
            assert_eq!(Signature::from_der(other.to_vec()), None);
        }
    }
}
