//! What people read and type: findings, exit codes and safe text. All three programs speak through this crate.

mod code;
mod failure;
mod file;
mod finding;
mod input;
mod observer;
mod output;
mod table;
mod text;

pub use code::Code;
pub use failure::{Exit, Failure, OrFail};
pub use file::{create_file, folder_of, replace_file, write_output};
pub use finding::{Finding, Severity, error_line};
pub use input::{MAX_TEXT_BYTES, TextError, decode, decode_text, local_path, read_text};
pub use observer::{Observer, Silent, Step};
pub use output::{emit, finish, next, note, print, print_data, print_json, print_lines};
pub use table::Table;
pub use text::{Size, count, escape_unprintable, nearest, printable, shell_word, some_of, write_line};
