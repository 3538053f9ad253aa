//! A reference that parses reads back as itself, and has nothing that means something in a URL or a path.

#![no_main]

use ferry_oci::Reference;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(reference) = text.parse::<Reference>() else { return };
    let shown = reference.to_string();
    assert_eq!(shown.parse::<Reference>().as_ref(), Ok(&reference));
    assert!(shown.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte)));
    assert!(!reference.name().contains(".."), "{shown}");
});
