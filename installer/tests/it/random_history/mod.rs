//! Random histories of an operator whose API changes. No value that a user wrote is lost, no version moves against
//! the graph or the policy, and nothing is held without a cause.
//!
//! A seed gives an operator's releases and the steps that its admin takes. Many seeds share a cluster and its
//! installer, so one seed's kill hits all the others at a point that nobody chose.

mod cluster;
mod history;
mod kubelet;
mod operator;
mod policy;
pub mod random;
mod users;

use std::collections::BTreeMap;
use std::env;
use std::process::{Command, Stdio};
use std::time::Instant;

use ferry_testkit::{tool, unavailable};

use cluster::Cluster;
use history::History;

const SEEDS: &str = "1..5";
const SEEDS_IN_A_CLUSTER: usize = 20;
/// A history has this many steps before ferry is uninstalled, and again after it is back.
const STEPS: usize = 3;
const IS_ISOLATED: &str = "FERRY_TEST_IS_ISOLATED";

/// How often each kind of step, move and hold was seen.
type Counts = BTreeMap<String, usize>;

#[test]
fn nothing_is_lost_and_no_version_moves_unasked() {
    if env::var_os(IS_ISOLATED).is_none() {
        return run_isolated("random_history::nothing_is_lost_and_no_version_moves_unasked");
    }
    let (seeds, started) = (seeds(&env::var("FERRY_SEEDS").unwrap_or(SEEDS.into())), Instant::now());
    let (mut counts, mut failed) = (Counts::new(), Vec::new());
    kubelet::serve_webhooks();
    for seeds in seeds.chunks(SEEDS_IN_A_CLUSTER) {
        let Some(cluster) = Cluster::start() else { return };
        let mut histories = Vec::from_iter(seeds.iter().map(|&seed| History::new(&cluster, seed)));
        side_by_side(&mut histories, |history| history.begin().and_then(|()| history.go_on(STEPS)));
        cluster.reinstall_ferry(seeds[0] / SEEDS_IN_A_CLUSTER as u64 % 3 == 1);
        side_by_side(&mut histories, |history| {
            history.come_back()?;
            history.go_on(STEPS)?;
            history.end()
        });
        for history in histories {
            failed.extend(history.has_failed.then(|| history.seed.to_string()));
            history.counts.into_iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
        }
        eprintln!("seeds {seeds:?} have ended after {:.0?}", started.elapsed());
    }
    counts.iter().for_each(|(what, count)| eprintln!("{count:6} {what}"));
    assert!(failed.is_empty(), "to repeat those that failed: FERRY_SEEDS={}", failed.join(","));
}

/// Reads a list such as `3,10..20`. A range leaves out its end.
fn seeds(list: &str) -> Vec<u64> {
    let number = |text: &str| text.parse::<u64>().unwrap_or_else(|_| panic!("write FERRY_SEEDS as 3,10..20"));
    let seeds = Vec::from_iter(list.split(',').flat_map(|part| match part.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(part)..number(part) + 1,
    }));
    assert!(!seeds.is_empty(), "FERRY_SEEDS names no seed");
    seeds
}

fn side_by_side(histories: &mut [History], part: impl Fn(&mut History) -> Result<(), String> + Sync) {
    std::thread::scope(|scope| {
        for history in histories.iter_mut().filter(|history| !history.has_failed) {
            scope.spawn(|| part(history).unwrap_or_else(|fault| history.fail(&fault)));
        }
    });
}

/// Runs a test again in a network of its own. Kubernetes routes no Service to 127.0.0.1, so pods need other addresses.
fn run_isolated(test: &str) {
    let (Some(unshare), Some(ip)) = (tool("unshare"), tool("ip")) else { return };
    let works = |flags: &&str| unshare.clone().line(flags).arg("true").run().code == Some(0);
    let flags = ["--net", "--net --map-root-user"].into_iter().find(works);
    let Some(flags) = flags.or_else(|| unavailable("a network namespace needs root or user namespaces")) else {
        return;
    };
    let script = format!(r#""$0" link set lo up && "$0" address add {}/16 dev lo && exec "$@""#, kubelet::NETWORK);
    let mut command = Command::new(unshare.path());
    command.args(flags.split(' ')).args(["sh", "-c", &script]).arg(ip.path()).arg(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(IS_ISOLATED, "1").stderr(Stdio::inherit());
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "the histories are printed above\n{output}");
}
