//! The corpus's real operators cross whole.

use std::fs;

use ferry_oci::{Digest, Reference};
use ferry_testkit::{DeadProxy, Program, Registry, corpus, ferry, tool};

#[test]
fn every_image_of_every_real_operator_arrives_with_its_digest() {
    let Some(corpus) = corpus() else { return };
    let (Some(upstream), Some(inside), Some(skopeo)) = (Registry::start(), Registry::start(), tool("skopeo")) else {
        return;
    };
    let work = tempfile::tempdir().unwrap();
    let seeded = corpus.seed(&upstream, "");
    assert!(seeded.declared.len() > 300 && !seeded.undeclared.is_empty(), "the corpus is whole");
    let path = |image: &Reference| image.to_string().split_once('/').unwrap().1.to_owned();
    let images = seeded.declared.iter().chain(&seeded.undeclared).map(|image| {
        let image: Reference = image.parse().unwrap();
        (upstream.digest(&path(&image)).unwrap(), image)
    });
    let images: Vec<(Digest, Reference)> = images.collect();

    // Their settings name real registries too.
    DeadProxy::start().confine(ferry()).line("mirror file://archive -c").arg(seeded.imageset()).dir(&work).succeeds();
    drop(upstream);
    ferry().line("verify archive --allow-unsigned").dir(&work).succeeds();
    ferry().line(format!("import archive docker://{}/mirror --allow-unsigned", inside.host())).dir(&work).succeeds();

    for (digest, image) in &images {
        let arrived = inside.pull(&format!("mirror/{}", path(image)));
        assert_eq!(arrived.map(|arrived| arrived.digest()), Some(*digest), "{image}");
    }

    fs::create_dir(work.path().join("layout")).unwrap();
    for entry in fs::read_dir(work.path().join("archive")).unwrap() {
        let volume = entry.unwrap().path();
        if volume.extension().is_some_and(|end| end == "tar") {
            Program::new("tar").line("-C layout -xf").arg(volume).dir(&work).succeeds();
        }
    }
    // skopeo checks each blob that it copies. It takes a process an image, so it reads a spread of them.
    let tagged = images.iter().filter(|(_, image)| image.tag().is_some() && image.digest().is_none());
    let pinned = images.iter().filter(|(_, image)| image.tag().is_none() && image.digest().is_some());
    for (digest, image) in tagged.step_by(25).chain(pinned.step_by(25)) {
        let copy = format!("--insecure-policy copy --preserve-digests oci:layout:{image} dir:copy");
        skopeo.clone().line(copy).dir(&work).succeeds();
        assert!(digest.matches(&fs::read(work.path().join("copy/manifest.json")).unwrap()), "{image}");
    }
}
