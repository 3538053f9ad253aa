//! Recognises a command line of oc-mirror's, which names no command, and puts ferry's command in front of it.

use std::ffi::OsString;

use clap::Command;

const OWN_NAME: &str = "oc-mirror";
const LIST: &str = "oc-mirror-list";
/// These tell `list operators` from ferry's own command on a folder of that name.
const LISTING_FLAGS: [&str; 6] = ["--v2", "--catalog", "--catalogs", "--channel", "--channels", "--version"];
/// `oc mirror` with its first word changed is `ferry mirror`. These flags tell it from ferry's own command.
const TELLING_FLAGS: [&str; 5] = ["--v2", "--v1", "--from", "--workspace", "--dry-run"];

/// `line` starts with the program's name. Any other line than oc-mirror's stays as it is.
pub fn translate(ferry: &Command, line: Vec<OsString>) -> Vec<OsString> {
    let words: Vec<String> = line.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let has_flag = |flag: &&str| words.iter().any(|word| word.split('=').next() == Some(flag));
    let skipped = match words.first().map(String::as_str) {
        None | Some("-h" | "--help" | "-V" | "--version") => return line,
        Some("mirror") if TELLING_FLAGS.iter().any(has_flag) => 1,
        Some("mirror") if words.get(1).is_some_and(|word| ["delete", "list", "version"].contains(&&**word)) => 1,
        Some("list") if LISTING_FLAGS.iter().any(has_flag) => 0,
        Some(first) if first.starts_with('-') || first.contains("://") => 0,
        Some(OWN_NAME) => 1,
        Some("delete" | "version") => 0,
        Some(_) => return line,
    };
    let commands = || [OWN_NAME, "delete", LIST].into_iter().filter_map(|name| ferry.find_subcommand(name));
    let takes_value = |flag: &str| {
        let is_named = |arg: &&clap::Arg| match flag.strip_prefix("--") {
            Some(long) => arg.get_long() == Some(long),
            None => arg.get_short().is_some_and(|short| flag == format!("-{short}")),
        };
        let arg = commands().flat_map(Command::get_arguments).find(is_named)?;
        Some((arg.get_action().takes_values(), arg.is_require_equals_set()))
    };

    let (mut command, mut rest, mut is_value) = (OWN_NAME, Vec::new(), false);
    for (word, original) in words.iter().zip(&line[1..]).skip(skipped) {
        let follows_flag = std::mem::replace(&mut is_value, false);
        match (word.as_str(), word.split_once('=')) {
            _ if follows_flag => rest.push(original.clone()),
            ("delete", _) => command = "delete",
            // Scripts write it after a switch, which Go has by then set.
            ("true", _) => {}
            ("list", _) => command = LIST,
            ("version", _) => return vec![line[0].clone(), "--version".into()],
            // Go lets every switch have a value.
            (_, Some((flag, value))) if takes_value(flag).is_some_and(|(takes, _)| !takes) => {
                match value.to_ascii_lowercase().as_str() {
                    "true" | "t" | "1" => rest.push(flag.into()),
                    "false" | "f" | "0" => {}
                    _ => rest.push(original.clone()),
                }
            }
            _ => {
                is_value = takes_value(word) == Some((true, false));
                rest.push(original.clone());
            }
        }
    }
    [line[0].clone(), command.into()].into_iter().chain(rest).collect()
}
