//! What can happen at a site. Every step makes sense in any state, so any can be left out of a history.

use ferry_testkit::noise;

pub const PACKAGES: [&str; 3] = ["alpha", "beta", "gamma"];
/// Images that are named by a tag which moves. Only the first says when it was built.
pub const TOOLS: [&str; 2] = ["dated", "plain"];
pub const TEAMS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    // Upstream.
    Publish {
        package: usize,
    },
    Withdraw {
        package: usize,
    },
    Rebuild {
        package: usize,
    },
    MoveTag {
        tool: usize,
    },
    // A team's config. Bits choose packages and tools.
    Configure {
        team: usize,
        packages: u8,
        tools: u8,
    },
    NextCatalogTag {
        team: usize,
    },
    /// It drops its `targetCatalog`, and wants the first team's place.
    ShareCatalog {
        team: usize,
    },
    /// It takes a tool from another source, under the same name inside.
    OtherSource {
        team: usize,
        tool: usize,
    },
    /// Makes an archive since the team's last.
    Mirror {
        team: usize,
        how: Making,
    },
    // Inside. `age` counts back from the team's newest archive.
    Import {
        team: usize,
        age: usize,
        allows: bool,
    },
    ImportAll {
        team: usize,
    },
    ImportAtOnce {
        teams: [usize; 2],
    },
    ImportBesidePrune {
        team: usize,
    },
    KillImport {
        team: usize,
        after_writes: usize,
    },
    Prune {
        retire: Retire,
    },
    KillPrune {
        after_writes: usize,
    },
    Delete {
        team: usize,
        package: Option<usize>,
    },
    CollectGarbage,
    /// The cluster applies the team's catalog, and installs or upgrades a package.
    Install {
        team: usize,
        package: usize,
    },
    SignInside {
        tool: usize,
    },
    /// Someone deletes an image by hand, and puts it back after an audit.
    Sabotage {
        pick: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Making {
    Delta,
    Full,
    AllowingRemoval,
    KeepingOneVersion,
    Only { package: usize },
}

#[derive(Clone, Copy, Debug)]
pub enum Retire {
    Nothing,
    Stream {
        team: usize,
    },
    /// The tag that the team's catalog had before.
    OldCatalog {
        team: usize,
    },
}

struct Dice(std::vec::IntoIter<u8>);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        usize::from(self.0.next().unwrap()) % end
    }
}

pub fn history(seed: u32) -> Vec<Step> {
    const MONTHS: usize = 6;
    let dice = &mut Dice(noise(&format!("years {seed}"), 4096).into_iter());
    let (teams, mut steps) = (2 + dice.below(2), Vec::new());
    for month in 0..MONTHS {
        let team = if month < 2 { month } else { dice.below(teams) };
        steps.extend((0..3).map(|_| outside(dice, team)));
        let how = match dice.below(10) {
            0 => Making::Full,
            1 => Making::AllowingRemoval,
            2..=5 => Making::KeepingOneVersion,
            6 => Making::Only { package: dice.below(PACKAGES.len()) },
            _ => Making::Delta,
        };
        steps.push(Step::Mirror { team, how });
        steps.extend(match dice.below(12) {
            0 => None,
            1..=2 => Some(Step::KillImport { team, after_writes: dice.below(14) }),
            3 => Some(Step::ImportAtOnce { teams: [team, dice.below(teams)] }),
            4 => Some(Step::ImportBesidePrune { team }),
            5 => Some(Step::ImportAll { team }),
            _ => Some(Step::Import { team, age: 0, allows: false }),
        });
        steps.extend((dice.below(3) == 0).then(|| Step::Install { team, package: dice.below(PACKAGES.len()) }));
        steps.extend((month > 1).then(|| inside(dice, teams)));
    }
    steps.push(Step::Prune { retire: Retire::Nothing });
    steps
}

fn outside(dice: &mut Dice, team: usize) -> Step {
    let (package, tool) = (dice.below(PACKAGES.len()), dice.below(TOOLS.len()));
    match dice.below(32) {
        0..=9 => Step::Publish { package },
        10..=11 => Step::Withdraw { package },
        12..=13 => Step::Rebuild { package },
        14..=22 => Step::MoveTag { tool },
        23..=26 => Step::Configure { team, packages: 1 + dice.below(7) as u8, tools: dice.below(4) as u8 },
        27..=28 => Step::NextCatalogTag { team },
        29 => Step::ShareCatalog { team },
        _ => Step::OtherSource { team, tool },
    }
}

fn inside(dice: &mut Dice, teams: usize) -> Step {
    let team = dice.below(teams);
    match dice.below(16) {
        0..=2 => Step::Import { team, age: dice.below(3), allows: false },
        3 => Step::Import { team, age: dice.below(3), allows: true },
        4 => Step::ImportAll { team },
        5..=6 => Step::Prune { retire: Retire::Nothing },
        7 => Step::Prune { retire: Retire::Stream { team } },
        8 => Step::Prune { retire: Retire::OldCatalog { team } },
        9 => Step::KillPrune { after_writes: dice.below(10) },
        10..=11 => {
            Step::Delete { team, package: Some(dice.below(PACKAGES.len() + 1)).filter(|it| *it < PACKAGES.len()) }
        }
        12 => Step::CollectGarbage,
        13 => Step::SignInside { tool: dice.below(TOOLS.len()) },
        _ => Step::Sabotage { pick: dice.below(256) },
    }
}
