//! oc-mirror's flags that have no meaning in ferry. Each says so, and none appears in the help.

use clap::{Arg, ArgAction, ArgMatches, Command};
use ferry_report::{Code, Exit, Failure, Finding, emit};

use crate::options::without_effect;

/// A flag that takes a value ends in `=`.
const WITHOUT_EFFECT: [(&[&str], &str); 8] = [
    (&["cache-dir=", "force-cache-delete"], "ferry keeps no cache"),
    (&["log-level=", "loglevel=", "quiet"], "ferry has one level of output; results go to stdout, the rest to stderr"),
    (&["image-timeout="], "a transfer may take as long as it moves; `--idle-timeout` ends one that stalls"),
    (&["strict-archive"], "no volume is ever larger than `archiveSize`"),
    (&["remove-signatures"], "signatures always cross, since the inside checks them"),
    (&["rootless-storage-path="], "ferry builds catalogs without container storage"),
    (&["max-parallel-downloads=", "parallel-batch-images="], "`--parallel-layers` has taken its place"),
    (&["force"], "a run always does all that is left to do"),
];

/// Going on without these would do something else than was asked.
const REFUSED: [(&[&str], &str); 4] = [
    (&["v1"], "use the commands of `--v2`; a v1alpha2 config is read as it is"),
    (&["source-skip-tls", "source-use-http"], "write `--src-tls-verify=false`"),
    (&["dest-skip-tls", "dest-use-http"], "write `--dest-tls-verify=false`"),
    (&["delete-v1-images"], "images are deleted by digest, whatever their tags; leave the flag out"),
];

/// What there is to say of those that were given.
pub struct ForeignFlags(Vec<Finding>);

impl ForeignFlags {
    pub fn report(&self) -> Result<(), Failure> {
        emit(&Failure::if_errors(Exit::Usage, self.0.clone())?);
        Ok(())
    }
}

fn arg(flag: &'static str) -> Arg {
    let name = flag.trim_end_matches('=');
    let action = if name == flag { ArgAction::SetTrue } else { ArgAction::Set };
    let short = match name {
        "quiet" => Some('q'),
        "force" => Some('f'),
        _ => None,
    };
    Arg::new(name).long(name).short(short).action(action).hide(true)
}

impl clap::Args for ForeignFlags {
    fn augment_args(command: Command) -> Command {
        let flags = WITHOUT_EFFECT.iter().chain(&REFUSED).flat_map(|(flags, _)| flags.iter().copied());
        // As in Go, the last of a repeated flag counts.
        command.args(flags.chain(["v2"]).map(arg)).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ForeignFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |name: &&str| matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine);
        let given = |flags: &'static [&str]| flags.iter().map(|flag| flag.trim_end_matches('=')).filter(is_given);
        let mut findings = Vec::new();
        for (flags, why) in WITHOUT_EFFECT {
            findings.extend(given(flags).map(|flag| without_effect(flag, why)));
        }
        for (flags, hint) in REFUSED {
            let refusal = |flag| Finding::error(Code::FlagUnsupported, format!("ferry has no `--{flag}`")).hint(hint);
            findings.extend(given(flags).map(refusal));
        }
        Ok(Self(findings))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
