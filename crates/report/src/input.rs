//! Paths as people type them, and text files as editors save them: UTF-8 or UTF-16, with or without a byte order mark.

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
    #[error("it looks like UTF-16 but is not valid; save the file as UTF-8")]
    NotUtf16,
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

/// Drops a byte order mark and turns CRLF and CR into LF.
pub fn decode_text(bytes: &[u8]) -> Result<String, TextError> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            TextError::NotUtf8 { line: valid.split(|&byte| byte == b'\n').count() }
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return Err(TextError::NotUtf16) };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().map_err(|_| TextError::NotUtf16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_gives_the_same_text() {
        let windows = "\u{feff}a: é\r\nb: 2\r\n";
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &little, &big, &little[2..]] {
            assert_eq!(decode_text(bytes).unwrap(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert!(matches!(decode_text(b"a: 1\nb: \xe9\n"), Err(TextError::NotUtf8 { line: 2 })));
    }
}
