use ferry_oci::{Digest, Platform, Reference, ReferenceError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn names_are_normalised_as_docker_does() {
    let digest = Digest::of(b"x");
    for (written, normal) in [
        ("nginx", "docker.io/library/nginx"),
        ("bitnami/redis:7", "docker.io/bitnami/redis:7"),
        ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
        ("localhost/a__b", "localhost/a__b"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Quay.IO/a--b/c.d:V_1", "quay.io/a--b/c.d:V_1"),
        ("[::1]:5000/a", "[::1]:5000/a"),
        (&format!("127.0.0.1:5000/quay.io/a:1@{digest}"), &format!("127.0.0.1:5000/quay.io/a:1@{digest}")),
    ] {
        assert_eq!(written.parse::<Reference>().unwrap().to_string(), normal);
    }
}

#[test]
fn each_bad_part_is_named() {
    for (written, error) in [
        ("", ReferenceError::Empty),
        ("oci://a/b", ReferenceError::Scheme("oci".into())),
        ("quay.io:99999/a", ReferenceError::Host),
        ("a_b.io/a", ReferenceError::Host),
        ("quay.io/Upper", ReferenceError::Repository),
        ("quay.io/a/../b", ReferenceError::Repository),
        ("quay.io/a___b", ReferenceError::Repository),
        // Too long only once `library/` is added.
        (&"a".repeat(250), ReferenceError::Repository),
        ("quay.io/a:1+2", ReferenceError::Tag),
        ("quay.io/a:", ReferenceError::Tag),
        ("quay.io/a@sha256:12", ferry_oci::DigestError.into()),
    ] {
        assert_eq!(written.parse::<Reference>().unwrap_err(), error, "{written}");
    }
}

#[test]
fn arm64_is_one_platform_with_or_without_its_variant() {
    let platform = |text: &str| text.parse::<Platform>().unwrap();
    assert!(platform("linux/arm64").accepts(&platform("linux/arm64/v8")));
    assert!(platform("linux/aarch64/v8").accepts(&platform("linux/arm64")));
    assert!(!platform("linux/arm/v7").accepts(&platform("linux/arm/v6")));
    assert!(!platform("linux/amd64").accepts(&platform("windows/amd64")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_parses_is_stable_and_safe_in_a_url(text in "[ab1A./:_@é? -]{0,4}[ab1]{1,3}([./:_-][ab1]{0,2}){0,4}") {
        if let Ok(reference) = text.parse::<Reference>() {
            prop_assert_eq!(&reference.to_string().parse::<Reference>().unwrap(), &reference);
            prop_assert!(!reference.to_string().contains(['?', ' ', 'é', '@']) && !reference.to_string().contains(".."));
        }
    }
}
