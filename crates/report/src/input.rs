//! Paths as people type them, and text files as editors save them: UTF-8, or UTF-16 with a byte order mark.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::Size;

/// The largest config, policy, key or credentials file.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {}", Size(MAX_TEXT_BYTES))]
    TooLarge,
    #[error("line {line} is not UTF-8 text; save the file as UTF-8")]
    NotUtf8 { line: usize },
}

/// A path, which may be written `file://PATH`. No shell expands the `~` of `file://~/march`, so that is done here.
pub fn local_path(typed: impl AsRef<Path>) -> PathBuf {
    let typed = typed.as_ref();
    let Some(path) = typed.to_str().and_then(|text| text.strip_prefix("file://")).map(Path::new) else {
        return typed.to_owned();
    };
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => path.to_owned(),
    }
}

/// Reads a file that a person wrote. The error does not name the path.
pub fn read_text(path: &Path) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(TextError::TooLarge);
    }
    decode_text(&bytes)
}

/// UTF-8, or what a byte order mark says.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' }) {
        Some(at) => Err(TextError::NotUtf8 { line: text[..at].split('\n').count() }),
        None => Ok(text),
    }
}

/// As [`decode`], with CRLF and CR turned into LF.
pub fn decode_text(bytes: &[u8]) -> Result<String, TextError> {
    Ok(decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_gives_the_same_text() {
        let windows = "\u{feff}a: é\r\nb: 2\r\n";
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &little, &big] {
            assert_eq!(decode_text(bytes).unwrap(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert!(matches!(decode_text(b"a: 1\nb: \xe9\n"), Err(TextError::NotUtf8 { line: 2 })));
        assert!(matches!(decode_text(b"a\0:\0"), Err(TextError::NotUtf8 { line: 1 })), "UTF-16 with no mark");
    }
}
