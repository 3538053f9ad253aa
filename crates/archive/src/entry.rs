//! The bytes of a tar entry's header. They are written by hand because the format fixes every one of them.

pub const BLOCK: u64 = 512;
/// `.part00002.1a2b3c4d`
const PART_SUFFIX_LENGTH: usize = 19;
const NAME_FIELD: usize = 100;
/// Where the path starts in a pax record, after `NNN path=`.
const PAX_PATH_OFFSET: usize = BLOCK as usize + 9;

pub fn padded(size: u64) -> u64 {
    size.next_multiple_of(BLOCK)
}

/// A path that is too long for ustar, as those of SHA-512 blobs are, takes a pax header too.
pub fn header_length(path: &str) -> u64 {
    if needs_pax(path) { 3 * BLOCK } else { BLOCK }
}

fn needs_pax(path: &str) -> bool {
    path.len() + PART_SUFFIX_LENGTH > NAME_FIELD
}

/// One of the files that a split entry becomes. The checksum tells which volume spoiled the whole.
#[derive(Clone, Copy)]
pub struct Part {
    pub number: u32,
    pub crc: u32,
}

pub fn header(path: &str, part: Option<Part>, size: u64) -> Vec<u8> {
    let name = part.map_or_else(|| path.to_owned(), |part| format!("{path}.part{:05}.{:08x}", part.number, part.crc));
    let mode = if path.starts_with("tools/") { 0o755 } else { 0o644 };
    if !needs_pax(path) {
        return ustar(name.as_bytes(), b'0', mode, size);
    }
    // The record states its own length, which always has three digits.
    let record = format!("{} path={name}\n", name.len() + 10);
    let mut bytes = ustar(b"ferry/pax", b'x', 0o644, record.len() as u64);
    bytes.extend(record.as_bytes());
    bytes.resize(2 * BLOCK as usize, 0);
    bytes.extend(ustar(name.as_bytes(), b'0', mode, size));
    bytes
}

/// The checksum in the name of a part.
pub fn stated_crc(path: &str, header: &[u8]) -> Option<u32> {
    let end = if needs_pax(path) { PAX_PATH_OFFSET } else { 0 } + path.len() + PART_SUFFIX_LENGTH;
    u32::from_str_radix(str::from_utf8(header.get(end - 8..end)?).ok()?, 16).ok()
}

fn ustar(name: &[u8], kind: u8, mode: u32, size: u64) -> Vec<u8> {
    let mut block = vec![0; BLOCK as usize];
    let mut put = |offset: usize, field: &[u8]| block[offset..offset + field.len()].copy_from_slice(field);
    put(0, &name[..name.len().min(NAME_FIELD)]);
    put(100, format!("{mode:07o}").as_bytes());
    put(108, b"0000000");
    put(116, b"0000000");
    if size < 1 << 33 {
        put(124, format!("{size:011o}").as_bytes());
    } else {
        // Eleven octal digits end at 8 GiB. Beyond, the field is a binary number.
        put(124, &[0x80]);
        put(128, &size.to_be_bytes());
    }
    put(136, b"00000000000");
    put(148, b"        ");
    put(156, &[kind]);
    put(257, b"ustar\x0000");
    let sum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
    block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_tar_reader_agrees_on_long_names_and_sizes_over_8_gib() {
        let part = Part { number: 2, crc: 0x1a2b_3c4d };
        for path in [format!("blobs/sha256/{}", "a".repeat(64)), format!("blobs/sha512/{}", "b".repeat(128))] {
            for size in [0, (1 << 33) - 1, 1 << 33, 1 << 50] {
                let bytes = header(&path, Some(part), size);
                assert_eq!(bytes.len() as u64, header_length(&path));
                assert_eq!(stated_crc(&path, &bytes), Some(part.crc));
                let mut archive = tar::Archive::new(bytes.as_slice());
                let entry = archive.entries().unwrap().next().unwrap().unwrap();
                assert_eq!(entry.path().unwrap().to_str().unwrap(), format!("{path}.part00002.1a2b3c4d"));
                assert_eq!(entry.size(), size);
            }
        }
    }
}
