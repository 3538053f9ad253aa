//! Picks whole image references out of a string.

use std::net::Ipv4Addr;
use std::ops::Range;

use ferry_oci::Reference;

use super::Role;

/// Longer than any host, repository, tag and digest together.
const MAX_REFERENCE_BYTES: usize = 1024;
/// Schemes that tools put before an image name. After any other, such as `https`, stands a URL.
const IMAGE_SCHEMES: [&str; 3] = ["oci", "docker", "oras"];

pub(super) struct Hit {
    pub span: Range<usize>,
    pub reference: Reference,
    pub role: Role,
    /// Whether it names a plausible host. Others, such as `redis:7`, count only where the image is known.
    pub is_candidate: bool,
}

/// A declared value is one reference, short names included. In any other, a reference needs a tag or a digest.
pub(super) fn references(text: &str, role: Role) -> Vec<Hit> {
    match role.is_declared().then(|| whole(text, role)).flatten() {
        Some(hit) => vec![hit],
        None => embedded(text),
    }
}

fn whole(text: &str, role: Role) -> Option<Hit> {
    let trimmed = text.trim();
    let name = match trimmed.split_once("://") {
        Some((scheme, name)) if role != Role::Container && is_image_scheme(scheme) => name,
        _ => trimmed,
    };
    // A variable such as RELATED_IMAGE_DB_VERSION=1.2 fits the grammar, but names no image.
    let is_setting = !name.contains(['/', ':'])
        && (name.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
            || matches!(name, "true" | "false" | "latest"));
    if role != Role::Container && (is_setting || name.starts_with("sha256:")) {
        return None;
    }
    let end = text.trim_end().len();
    Some(Hit { span: end - name.len()..end, reference: name.parse().ok()?, role, is_candidate: false })
}

fn is_image_scheme(scheme: &str) -> bool {
    IMAGE_SCHEMES.contains(&scheme)
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-' | b'/' | b':' | b'@')
}

/// Every tag and digest has a colon, so only the words around colons are looked at.
fn embedded(text: &str) -> Vec<Hit> {
    let bytes = text.as_bytes();
    let (mut hits, mut end) = (Vec::new(), 0);
    while let Some(colon) = memchr::memchr(b':', &bytes[end..]).map(|at| end + at) {
        if !bytes.get(colon + 1).copied().is_some_and(in_word) {
            end = colon + 1;
            continue;
        }
        let mut start = colon - bytes[end..colon].iter().rev().take_while(|&&byte| in_word(byte)).count();
        end = colon + bytes[colon..].iter().take_while(|&&byte| in_word(byte)).count();
        // In JSON inside a string, `\n` is a line break, not the start of a host.
        if start > 0 && bytes[start - 1] == b'\\' && matches!(bytes[start], b'n' | b'r' | b't') {
            start += 1;
        }
        // What runs into `${VERSION}`, `{{ .Tag }}` or `%s` is completed at run time.
        let is_partial = matches!(bytes[end..], [b'$' | b'{' | b'%' | b'*', ..]);
        if !is_partial && end - start <= MAX_REFERENCE_BYTES {
            hits.extend(in_one_word(text, start..end));
        }
    }
    hits
}

fn in_one_word(text: &str, span: Range<usize>) -> Option<Hit> {
    let word = text[span.clone()].trim_end_matches(['.', ':']);
    let end = span.start + word.len();
    let name = match word.split_once("://") {
        Some((scheme, name)) => is_image_scheme(scheme.rsplit(':').next()?).then_some(name)?,
        None => word,
    };
    // A key may be stuck to the front, as in `image:quay.io/a/b:1` or `${IMAGE:-quay.io/a/b:1}`.
    let head = &name[..name.find('/').unwrap_or(0)];
    let mut starts = std::iter::once(0).chain(head.match_indices(':').map(|(at, _)| at + 1));
    starts.find_map(|start| {
        let name = if start == 0 { name } else { name[start..].trim_start_matches('-') };
        let reference = name.parse::<Reference>().ok().filter(|r| r.tag().is_some() || r.digest().is_some())?;
        let is_candidate = Reference::names_host(name) && is_plausible_host(reference.host());
        Some(Hit { span: end - name.len()..end, reference, role: Role::Candidate, is_candidate })
    })
}

/// Tells `quay.io`, `10.0.0.1` and `registry:5000` from `v1.2` and `HTTP`.
fn is_plausible_host(host: &str) -> bool {
    let (name, has_port) = host.rsplit_once(':').map_or((host, false), |(name, _)| (name, true));
    let is_word = |label: &str| label.len() > 1 && label.starts_with(|c: char| c.is_ascii_alphabetic());
    match name.rsplit_once('.') {
        Some((_, last)) => is_word(last) || name.parse::<Ipv4Addr>().is_ok(),
        None => name == "localhost" || (has_port && is_word(name)),
    }
}
