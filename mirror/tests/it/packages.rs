//! How the programs themselves travel: in an archive, and as an image.

use std::fs;

use ferry_oci::Digest;
use ferry_testkit::{Image, Program, binary, ferry, tool};

use crate::bastion::Bastion;
use crate::first_use::PROGRAMS;

#[test]
fn the_tools_cross_under_the_signature_and_a_repair_keeps_them() {
    let Some(bastion) = Bastion::with(&[("app:1", &Image::made_up("app"))]) else { return };
    bastion.ferry("keygen").succeeds();
    bastion.mirror("first").line("--sign-key ferry.key").succeeds();
    // No image is new, but the tools are.
    bastion.mirror("second").line("--sign-key ferry.key --since first --include-tools").succeeds();
    let volume = &bastion.files("second", "tar")[0];
    Program::new("tar").arg("xf").arg(volume).arg("tools").dir(bastion.path("")).succeeds();
    for program in PROGRAMS {
        Program::new("cmp").arg(binary(program).path()).arg(bastion.path("tools").join(program)).succeeds();
    }
    let verify = Program::new(bastion.path("tools/ferry-verify")).line("second --key ferry.pub").dir(bastion.path(""));
    verify.succeeds();

    let mut bytes = fs::read(volume).unwrap();
    let within_a_tool = bytes.len() / 2;
    bytes[within_a_tool] ^= 1;
    fs::write(volume, bytes).unwrap();
    verify.exits(10).stderr_has("tools/ferry");
    bastion.ferry("mirror --lock second/ferry.lock --sign-key ferry.key --volume 1 file://second").succeeds();
    verify.succeeds();
}

#[test]
fn a_missing_tool_or_one_of_another_version_is_named_before_planning() {
    let Some(bastion) = Bastion::with(&[("app:1", &Image::made_up("app"))]) else { return };
    let alone = bastion.path("bin/ferry");
    Program::new("install").arg("-D").arg(ferry().path()).arg(&alone).succeeds();
    let old = Program::new("install").arg("/dev/stdin").arg(bastion.path("bin/ferry-verify"));
    old.stdin("#!/bin/sh\necho ferry-verify 0.0.1\n").succeeds();
    let mirror = Program::new(alone).line("mirror -c imageset.yaml file://out --include-tools").env("PATH", "");
    mirror.dir(bastion.path("")).exits(2).stderr_has("ferry-verify 0.0.1").stderr_has("finds no ferry-installer");
    assert!(!bastion.path("out").exists());
}

#[test]
fn skopeo_reads_the_installers_image() {
    let Some(skopeo) = tool("skopeo") else { return };
    let work = tempfile::tempdir().unwrap();
    let digest = binary("ferry-installer").line("image installer.tar").dir(&work).succeeds().stdout;
    skopeo.line("--insecure-policy copy oci-archive:installer.tar dir:copy").dir(&work).succeeds();
    assert_eq!(Digest::of(&fs::read(work.path().join("copy/manifest.json")).unwrap()).to_string(), digest.trim());
}
