//! The samples freeze the format and its predictors. Never remake them.

use std::fs;

use ferry_oci::Digest;
use ferry_patch::inspect;
use ferry_testkit::repository_path;

use crate::{base, round_trip, try_rebuild};

fn read(name: &str) -> Vec<u8> {
    fs::read(repository_path("testdata/formats/patch-1").join(name)).unwrap()
}

#[test]
fn each_sample_rebuilds_its_blob_and_can_be_made_again() {
    let old = base(&read("base.gz"));
    for line in String::from_utf8(read("blobs.txt")).unwrap().lines() {
        let [name, predictor, size, digest] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (patch, size) = (read(name), size.parse().unwrap());
        assert_eq!(inspect(&patch[..], size).unwrap().predictors[0].to_string(), predictor, "{name}");
        let blob = try_rebuild(&patch, &[&old], size as usize).unwrap();
        assert_eq!(Digest::of(&blob).to_string(), digest, "{name}");
        // A writer may get better, but not worse.
        assert!(round_trip(&blob, &[&old]).len() <= patch.len() * 11 / 10, "{name}");
    }
}
