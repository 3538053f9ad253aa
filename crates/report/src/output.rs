//! Results go to stdout, everything else to stderr. Colour follows the terminal and `NO_COLOR`.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use serde::Serialize;

use crate::{Exit, Failure, Finding, OrFail, escape_unprintable, printable};

/// Prints a result, ending it with a newline. Control characters other than newlines and tabs are escaped.
///
/// So text that others wrote must come through [`write_line`](crate::write_line) or [`printable`], or go to
/// [`print_lines`].
pub fn print(result: impl Display) -> Result<(), Failure> {
    let text = result.to_string();
    let lines = text.lines().map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n");
    print_data(lines.collect::<String>().as_bytes())
}

/// Prints exactly one line for each item, whatever it holds.
pub fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> Result<(), Failure> {
    let lines = lines.into_iter().map(|line| format!("{}\n", printable(&line.to_string())));
    print_data(lines.collect::<String>().as_bytes())
}

pub fn print_json(result: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(result).or_fail(Exit::Failed, "cannot write the result as JSON")? + "\n";
    // serde_json escapes only what is below a space. So those that are left are layout, and all others are in strings.
    let escape = |c: char| match c {
        ..' ' => c.to_string(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    print_data(escape_unprintable(&json, escape).as_bytes())
}

/// Prints a document for other programs exactly as it is. Its format must escape control characters itself.
pub fn print_data(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        // The reader has what it wanted, as with `| head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.or_fail(Exit::Failed, "cannot write to standard output"),
    }
}

/// Prints one line of progress or advice.
pub fn note(line: impl Display) {
    write_stderr(&printable(&line.to_string()));
}

/// Ends a successful command by naming the one that usually follows. Put [`shell_word`](crate::shell_word) around
/// what the user gave.
pub fn next(command: impl Display) {
    note(format_args!("next: {command}"));
}

pub fn emit<'a>(findings: impl IntoIterator<Item = &'a Finding>) {
    for finding in findings {
        write_stderr(&format!("{finding:#}"));
    }
}

fn write_stderr(line: &str) {
    // With stderr gone there is nowhere left to report that to.
    let _ = writeln!(anstream::stderr().lock(), "{line}");
}

/// Ends a program: prints what went wrong, errors last, and gives the exit code.
pub fn finish(result: Result<Exit, Failure>) -> ExitCode {
    match result {
        Ok(exit) => exit.into(),
        Err(Failure { exit, mut findings }) => {
            findings.sort_by_key(|finding| finding.severity);
            emit(&findings);
            exit.into()
        }
    }
}
