//! The operating system and processor that an image is for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a platform is OS/ARCH or OS/ARCH/VARIANT, such as linux/amd64")]
pub struct PlatformError;

impl Platform {
    pub fn unknown() -> Self {
        Self::new("unknown", "unknown")
    }

    pub fn new(os: &str, architecture: &str) -> Self {
        Self { architecture: go_architecture(architecture).to_owned(), os: os.to_owned(), variant: None }
    }

    /// Linux on this machine's processor.
    pub fn host() -> Self {
        Self::new("linux", std::env::consts::ARCH)
    }

    /// Whether an image for `offered` serves a request for this platform. No variant means any.
    pub fn accepts(&self, offered: &Self) -> bool {
        self.os == offered.os
            && go_architecture(&self.architecture) == go_architecture(&offered.architecture)
            && (self.variant.is_none() || self.variant_or_default() == offered.variant_or_default())
    }

    /// Build tools keep attestations in an index under `unknown/unknown`.
    pub fn is_unknown(&self) -> bool {
        self.os == "unknown"
    }

    fn variant_or_default(&self) -> Option<&str> {
        self.variant.as_deref().or(match go_architecture(&self.architecture) {
            "amd64" => Some("v1"),
            "arm64" => Some("v8"),
            "arm" => Some("v7"),
            _ => None,
        })
    }
}

fn go_architecture(name: &str) -> &str {
    match name {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

impl FromStr for Platform {
    type Err = PlatformError;

    fn from_str(text: &str) -> Result<Self, PlatformError> {
        let text = text.to_ascii_lowercase();
        let parts: Vec<&str> = text.split('/').collect();
        match parts[..] {
            _ if parts.contains(&"") => Err(PlatformError),
            [os, architecture] => Ok(Self::new(os, architecture)),
            [os, architecture, variant] => {
                Ok(Self { variant: Some(variant.to_owned()), ..Self::new(os, architecture) })
            }
            _ => Err(PlatformError),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.as_ref().map_or(Ok(()), |variant| write!(f, "/{variant}"))
    }
}
