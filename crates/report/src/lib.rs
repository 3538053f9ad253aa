//! What people read and type: findings, exit codes and safe text. All three programs speak through this crate.

mod command_line;
mod failure;
mod finding;
mod input;
mod output;
mod text;

pub use command_line::start;
pub use failure::{Exit, Failure, OrFail};
pub use finding::{Finding, Severity, error_line};
pub use input::{MAX_TEXT_BYTES, TextError, decode_text, local_path, read_text};
pub use output::{emit, finish, next, note, print, print_data, print_json, print_lines};
pub use text::{Size, count, escape_unprintable, nearest, printable, shell_word, some_of, write_line};
