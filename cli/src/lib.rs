//! The way into each program, which also gives it shell completions, man pages and a Markdown reference.

use std::ffi::OsString;
use std::fmt::Write;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Command, Parser, value_parser};
use clap_complete::Shell;
use ferry_report::{Exit, Failure, OrFail, finish, next, print_data, shell_word};

/// Parses `args`, the first of which is the program's name, runs `main` and reports how it ended.
///
/// The commands `completions` and `manual` are added to those of `P`, and answered here.
pub fn start<P: Parser>(
    args: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    main: impl FnOnce(P) -> Result<Exit, Failure>,
) -> ExitCode {
    let tree = || with_own_commands(P::command());
    let mut matches = tree().get_matches_from(args);
    finish(match matches.subcommand() {
        Some(("completions", args)) => completions(tree(), args).map(|()| Exit::Done),
        Some(("manual", args)) => manual(tree(), args).map(|()| Exit::Done),
        _ => main(P::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.format(&mut tree()).exit())),
    })
}

fn with_own_commands(program: Command) -> Command {
    let name = program.get_name().to_owned();
    let completions = Command::new("completions")
        .about("Print the completion script for a shell")
        .arg(Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell)))
        .after_help(format!("Example:\n  {name} completions bash > ~/.local/share/bash-completion/completions/{name}"));
    let man = Arg::new("man").long("man").value_name("DIR").value_parser(value_parser!(PathBuf));
    let manual = Command::new("manual")
        .about("Print the help of every command as Markdown, or write it as man pages")
        .arg(man.help("Write one man page for each command into this folder"))
        .after_help(format!("Example:\n  {name} manual --man ~/.local/share/man/man1"));
    program.subcommands([completions, manual])
}

fn completions(mut program: Command, args: &ArgMatches) -> Result<(), Failure> {
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    if let Some(shell) = args.get_one::<Shell>("shell") {
        // Into memory, because the generator panics on a closed pipe.
        clap_complete::generate(*shell, &mut program, &name, &mut script);
    }
    print_data(&script)?;
    // Only then, since a shell's start-up file may run this each time.
    if std::io::stdout().is_terminal() {
        next(format_args!("save this where your shell looks for completions; see {name} completions --help"));
    }
    Ok(())
}

fn manual(program: Command, args: &ArgMatches) -> Result<(), Failure> {
    let Some(folder) = args.get_one::<PathBuf>("man") else { return print_data(markdown(program).as_bytes()) };
    let front_page = folder.join(format!("{}.1", program.get_name()));
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(program, folder))
        .or_fail(Exit::Failed, format_args!("cannot write man pages into `{}`", folder.display()))?;
    next(format_args!("man -l {}", shell_word(front_page.display())));
    Ok(())
}

/// The same text whatever the terminal and the environment.
fn markdown(program: Command) -> String {
    let mut page = format!("# {0}\n\nThe help of every command, as `{0} manual` prints it.\n", program.get_name());
    let mut program = program.disable_help_subcommand(true).term_width(120);
    program.build();
    add_section(&mut page, &program);
    page
}

fn add_section(page: &mut String, command: &Command) {
    let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
    let help = command.clone().about(about).mut_args(|arg| arg.hide_env_values(true)).render_help().to_string();
    let help = help.lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
    // Writing to a string cannot fail.
    let _ = write!(page, "\n## {}\n\n```text\n{help}\n```\n", command.get_bin_name().unwrap_or(command.get_name()));
    for command in command.get_subcommands().filter(|command| !command.is_hide_set()) {
        add_section(page, command);
    }
}
