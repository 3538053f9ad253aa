//! PEM text, as key and certificate files hold it.

use pem::{EncodeConfig, LineEnding, Pem};

pub(crate) const PUBLIC_KEY: &str = "PUBLIC KEY";
pub(crate) const CERTIFICATE: &str = "CERTIFICATE";

/// Every block of a file; at least one. Text between blocks is a comment. The error never quotes the file.
pub(crate) fn blocks(text: &str) -> Result<Vec<Pem>, String> {
    // Keys are pasted from mail and web pages, which indent them and add blank lines.
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let begun = text.matches("-----BEGIN ").count();
    match pem::parse_many(lines.join("\n")) {
        _ if begun == 0 => Err("it is not PEM text: no line starts with `-----BEGIN`".to_owned()),
        Ok(blocks) if blocks.len() == begun => Ok(blocks),
        _ => Err("its PEM text is damaged or cut short".to_owned()),
    }
}

/// The content of every block of a file that must hold only this kind.
pub(crate) fn only(label: &str, text: &str) -> Result<Vec<Vec<u8>>, String> {
    let content = |block: Pem| match block.tag() {
        tag if tag == label => Ok(block.into_contents()),
        tag if tag.contains("PRIVATE KEY") => Err(format!("it holds a private key, not a {}", label.to_lowercase())),
        tag => Err(format!("it holds a `{tag}` block, not a `{label}` block")),
    };
    blocks(text)?.into_iter().map(content).collect()
}

pub(crate) fn encode(label: &str, content: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, content), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
