//! Times loading a catalog and resolving 100 of its packages, as new installs and as updates.
//!
//!     cargo run --release -p ferry-olm --example resolve -- CATALOG

use std::error::Error;
use std::time::Instant;

use ferry_olm::catalog::{Catalog, Keep, Package};
use ferry_olm::resolve::{Installed, Member, Resolver, Source};

const PACKAGES: usize = 100;
const RUNS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: resolve CATALOG")?;
    let start = Instant::now();
    let catalog = Catalog::from_path(path.as_ref(), Keep::Minimum)?;
    println!("load: {} bundles in {:.0?}", catalog.bundles().count(), start.elapsed());

    let packages = || catalog.packages.values().step_by((catalog.packages.len() / PACKAGES).max(1)).take(PACKAGES);
    time("install", &catalog, &packages().map(|package| Member::new(&package.name)).collect::<Vec<_>>());
    time("update", &catalog, &packages().map(at_oldest).collect::<Vec<_>>());
    Ok(())
}

fn at_oldest(package: &Package) -> Member {
    let oldest = package.channels_by_preference().find_map(|channel| package.bundles_in(channel).first().copied());
    Member {
        installed: oldest.map(|bundle| Installed { bundle: bundle.clone(), catalog: None }),
        ..Member::new(&package.name)
    }
}

/// Prints the median of runs that each start with a new resolver.
fn time(what: &str, catalog: &Catalog, members: &[Member]) {
    let run = |_| {
        let start = Instant::now();
        let resolution = Resolver::new([Source { name: "catalog", catalog, priority: 0 }]).resolve(members);
        (start.elapsed(), resolution.choices.len(), resolution.conflicts.len())
    };
    let mut runs: Vec<_> = (0..RUNS).map(run).collect();
    runs.sort();
    let (time, chosen, refused) = runs[RUNS / 2];
    println!("{what}: {} packages in {time:.1?} ({chosen} chosen, {refused} refused and explained)", members.len());
}
