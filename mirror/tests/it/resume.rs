//! Whatever stops `ferry mirror`, nothing looks complete, and the same command ends with the same bytes.

use std::fs;
use std::path::Path;
use std::time::Instant;

use ferry_testkit::{Image, Program, Running, eventually, noise, unavailable};

use crate::bastion::{Bastion, position, spoil, top_layer};

#[track_caller]
fn assert_unfinished(bastion: &Bastion, name: &str) {
    assert!(bastion.files(name, "tar").is_empty() && bastion.files(name, "lock").is_empty());
    bastion.ferry(format!("verify {name} --allow-unsigned")).exits(10).stderr_has("unfinished");
}

/// Starts a slow run into `out`, and waits until it has written the start of the image's layer.
fn run_into(bastion: &Bastion, image: &Image, flags: &str) -> Running {
    let running = bastion.mirror("out").line(flags).line("--max-bandwidth 1MB").spawn();
    eventually("the start of the layer", || {
        let files = bastion.files("out", "partial");
        files.iter().find_map(|path| position(path, &top_layer(image).1[200_000..])).ok_or("not yet")
    });
    running
}

/// The status of each request for the image's layer since the first `skipped` requests, once there are `least`.
fn fetches(bastion: &Bastion, image: &Image, skipped: usize, least: usize) -> Vec<String> {
    let digest = top_layer(image).0.to_string();
    eventually("the registry's log", || {
        let requests = bastion.upstream.requests().into_iter().skip(skipped);
        let of_layer = requests.filter(|request| request.starts_with("GET") && request.contains(&digest));
        let statuses: Vec<_> = of_layer.map(|request| request[request.len() - 3..].to_owned()).collect();
        if statuses.len() >= least { Ok(statuses) } else { Err(format!("{statuses:?}")) }
    })
}

#[test]
fn after_ctrl_c_it_continues_inside_a_layer_though_the_tag_has_moved() {
    let big = Image::sized("big", 8_000_000);
    let Some(bastion) = Bastion::with(&[("acme/big:1", &big)]) else { return };
    let running = run_into(&bastion, &big, "--volume-size 150kB");
    bastion.mirror("out").exits(1).stderr_has("another run is writing");
    running.signal("INT");
    running.wait().exited(130);
    assert_unfinished(&bastion, "out");

    bastion.upstream.push("acme/big:1", &Image::made_up("moved"));
    bastion.mirror("out").line("--volume-size 150kB").succeeds();
    assert_eq!(fetches(&bastion, &big, 0, 2), ["200", "206"]);
    bastion.upstream.push("acme/big:1", &big);
    bastion.mirror("unbroken").line("--volume-size 150kB").succeeds();
    assert_eq!(bastion.snapshot("out"), bastion.snapshot("unbroken"));
}

#[test]
fn bytes_that_are_damaged_between_two_runs_are_fetched_again() {
    let big = Image::sized("big", 8_000_000);
    let Some(bastion) = Bastion::with(&[("acme/big:1", &big)]) else { return };
    drop(run_into(&bastion, &big, ""));
    spoil(&bastion.files("out", "partial"), &top_layer(&big).1[100_000..]);
    spoil(&bastion.files("out", "partial"), big.manifest.bytes());
    bastion.mirror("out").succeeds();
    bastion.mirror("unbroken").succeeds();
    assert_eq!(bastion.snapshot("out"), bastion.snapshot("unbroken"));
}

#[test]
fn one_dead_layer_fails_the_run_and_a_second_fetches_only_that() {
    let (good, dead) = (Image::sized("good", 500_000), Image::sized("dead", 500_000));
    let Some(bastion) = Bastion::with(&[("acme/good:1", &good), ("acme/dead:1", &dead)]) else { return };
    let (stored, bytes) = (bastion.upstream.blob_path(&top_layer(&dead).0), top_layer(&dead).1);
    fs::write(&stored, noise("wrong", bytes.len())).unwrap();
    bastion.mirror("out").exits(1).stderr_has("acme/dead:1").stderr_has("same command again");
    assert_unfinished(&bastion, "out");

    fs::write(&stored, bytes).unwrap();
    let skipped = bastion.upstream.requests().len();
    bastion.mirror("out").succeeds();
    fetches(&bastion, &dead, skipped, 1);
    assert_eq!(fetches(&bastion, &good, 0, 1), ["200"]);
    bastion.ferry("verify out --allow-unsigned").succeeds();
}

#[test]
fn a_config_that_the_plan_has_read_is_not_fetched_again() {
    let image = Image::sized("app", 500_000);
    let Some(bastion) = Bastion::with(&[("acme/app:1", &image)]) else { return };
    bastion.mirror("out").succeeds();
    assert_eq!(fetches(&bastion, &image, 0, 1), ["200"]);
    let config = image.manifest.config().unwrap().digest.to_string();
    let requests = bastion.upstream.requests();
    assert_eq!(requests.iter().filter(|request| request.starts_with("GET") && request.contains(&config)).count(), 1);
    bastion.ferry("verify out --allow-unsigned").succeeds();
}

#[test]
fn fifty_kills_at_seeded_points_change_no_byte() {
    let images = [3000, 40_000, 300_000, 1_500_000].map(|size| (format!("acme/app:{size}"), Image::sized("app", size)));
    let Some(bastion) = Bastion::with(&images.each_ref().map(|(name, image)| (name.as_str(), image))) else { return };
    let mirror = |name| bastion.mirror(name).line("--volume-size 400kB");
    // The folder appears once planning is over, and the points are spread over the writing that follows.
    let start = |name| {
        let running = mirror(name).spawn();
        eventually("the folder", || fs::metadata(bastion.path(name)));
        running
    };
    let (unbroken, clock) = (start("unbroken"), Instant::now());
    unbroken.wait().exited(0);
    let (mut duration, expected) = (clock.elapsed(), bastion.snapshot("unbroken"));

    let mut kills = 0;
    for point in noise("kills", 1000) {
        let mut running = start("out");
        std::thread::sleep(duration * u32::from(point) / 255);
        if running.has_ended() {
            running.wait().exited(0);
            // The first run may have been slowed by other tests.
            duration = duration.mul_f32(0.8);
        } else {
            drop(running);
            kills += 1;
        }
        let left = bastion.snapshot("out");
        let is_finished = left.contains_key(Path::new("ferry.lock"));
        for (name, digest) in &expected {
            assert!(left.get(name).map_or(!is_finished, |found| found == digest), "{name:?} after {kills} kills");
        }
        if is_finished || kills % 5 == 0 {
            mirror("out").succeeds();
            assert_eq!(bastion.snapshot("out"), expected, "after {kills} kills");
            fs::remove_dir_all(bastion.path("out")).unwrap();
        }
        if kills == 50 {
            return;
        }
    }
    panic!("only {kills} runs lived long enough to be killed");
}

#[test]
fn a_disk_that_is_too_small_is_refused_before_the_download() {
    let big = Image::sized("big", 5 << 20);
    let Some(bastion) = Bastion::with(&[("acme/big:1", &big)]) else { return };
    fs::create_dir(bastion.path("disk")).unwrap();
    // The mount is private to the one run, and ends with it.
    let on_disk = |size: &str| {
        let script = format!(r#"mount -t tmpfs -o size={size} tmpfs "$0" && "$@"; code=$?; ls -A "$0"; exit $code"#);
        Program::new("unshare").args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(bastion.path("disk"))
    };
    if on_disk("1m").arg("true").run().code != Some(0) {
        unavailable::<()>("this user cannot mount a tmpfs");
        return;
    }
    let refused = bastion.mirror("disk").through(on_disk("900k")).exits(1);
    refused.stderr_has("needs 5.0 MiB more, and ").stderr_has(" KiB is free");
    assert_eq!((refused.stdout.as_str(), fetches(&bastion, &big, 0, 0)), ("", Vec::new()));
    bastion.mirror("disk").through(on_disk("5300k")).succeeds().stdout_has("ferry.lock.d");
}

#[test]
fn a_write_that_fails_inside_a_layer_leaves_what_a_second_run_goes_on_from() {
    let big = Image::sized("big", 8_000_000);
    let Some(bastion) = Bastion::with(&[("acme/big:1", &big)]) else { return };
    drop(run_into(&bastion, &big, ""));
    // ferry reserves its room, so a disk cannot be made to fill up later. A limit on files fails a write as that would.
    let limited = Program::new("bash").args(["-c", r#"trap '' XFSZ; ulimit -f 7000; exec "$@""#, "limited"]);
    let failed = bastion.mirror("out").through(limited).exits(1);
    failed.stderr_has("cannot write").stderr_has("same command again");
    assert_unfinished(&bastion, "out");

    bastion.mirror("out").succeeds();
    assert_eq!(fetches(&bastion, &big, 0, 3), ["200", "206", "206"]);
    bastion.mirror("unbroken").succeeds();
    assert_eq!(bastion.snapshot("out"), bastion.snapshot("unbroken"));
}

#[test]
fn of_runs_that_start_together_on_one_folder_each_finishes_it_or_is_turned_away() {
    let Some(bastion) = Bastion::with(&[("acme/big:1", &Image::sized("big", 1_000_000))]) else { return };
    let runs = [(); 4].map(|()| bastion.mirror("out").line("--volume-size 200kB --max-bandwidth 2MB").spawn());
    let (done, refused): (Vec<_>, Vec<_>) = runs.map(Running::wait).into_iter().partition(|run| run.code == Some(0));
    assert!(!done.is_empty());
    refused.into_iter().for_each(|run| _ = run.exited(1).stderr_has("another run is writing"));
    bastion.mirror("unbroken").line("--volume-size 200kB").succeeds();
    assert_eq!(bastion.snapshot("out"), bastion.snapshot("unbroken"));
}
