//! No file makes the reader of volumes panic, hang or run out of memory.

#![no_main]

use std::ops::Range;

use ferry_archive::Archive;
use ferry_oci::Digest;

const LABEL: Range<usize> = 512..1536;
const TABLE_START: usize = 2048;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for volume in [Some(bytes.to_vec()), resealed(bytes)].into_iter().flatten() {
        let file = tempfile::Builder::new().suffix(".tar").tempfile().expect("a scratch file");
        std::fs::write(&file, volume).expect("a scratch file");
        if let Ok(archive) = Archive::open(&[file.path().to_owned()]) {
            let _ = archive.check(&|_| ());
        }
    }
});

/// Makes the set id and the label's checksum right again, as a forger would, so that changes reach past them.
fn resealed(bytes: &[u8]) -> Option<Vec<u8>> {
    let label = std::str::from_utf8(bytes.get(LABEL)?).ok()?.lines().next()?;
    let field = |name: &str| label.split_once(name)?.1.split([',', '"']).next();
    let table = bytes.get(TABLE_START..)?.get(..field("\"tableSize\":")?.parse().ok()?)?;
    let label = label.replacen(field("\"set\":\"")?, &Digest::of(table).to_string(), 1);
    let mut sealed = format!("{label}\n{}", Digest::of(label.as_bytes()).hex()).into_bytes();
    sealed.resize(LABEL.len(), b'\n');
    Some([&bytes[..LABEL.start], &sealed, &bytes[LABEL.end..]].concat())
}
