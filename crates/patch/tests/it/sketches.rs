use ferry_patch::Sketch;

use crate::{Dice, gzip, program, tar};

#[test]
fn the_release_before_ranks_first_whatever_compressed_it() {
    // All but the last have the same file name, as images of operators do.
    let layer = |seed: u64, release: u32| {
        let name = if seed < 3 { "manager".to_owned() } else { format!("lib/libother.so.1.{release}") };
        tar(&[(&name, &program(seed, 900_000, release))])
    };
    let olds = [0, 1, 2, 3].map(|seed| Sketch::of(&gzip(&layer(seed, 1), 1)));
    for seed in 0..4 {
        let new = Sketch::of(&gzip(&layer(seed, 2), 6));
        for (other, old) in (0..).zip(&olds) {
            let expected = if other == seed {
                750..=1000
            } else if other.max(seed) < 3 {
                500..=500
            } else {
                0..=0
            };
            assert!(expected.contains(&new.resemblance(old)), "{seed} and {other}: {}", new.resemblance(old));
        }
    }
}

#[test]
fn a_blob_that_is_no_tar_is_known_by_its_content() {
    let [old, new, other] =
        [(1, 1), (1, 2), (2, 1)].map(|(seed, release)| Sketch::of(&program(seed, 400_000, release)));
    assert!(new.resemblance(&old) > 700);
    assert_eq!((new.resemblance(&new), new.resemblance(&other)), (1000, 0));
}

#[test]
fn any_head_has_a_sketch() {
    let blob = gzip(&tar(&[("a", &Dice(1).bytes(600))]), 6);
    for end in 0..blob.len() {
        assert_eq!(Sketch::of(&blob[..end]).resemblance(&Sketch::of(b"")), 0);
    }
}
