//! A lock that parses is written as one that parses to the same content.

#![no_main]

use ferry_archive::lock::Lock;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(lock) = Lock::parse(json) else { return };
    let again = Lock::parse(&lock.to_json()).expect("ferry reads what it writes");
    assert_eq!((&again.catalogs, &again.images, &again.layers), (&lock.catalogs, &lock.images, &lock.layers));
    assert_eq!((&again.gaps, &again.archive), (&lock.gaps, &lock.archive));
});
