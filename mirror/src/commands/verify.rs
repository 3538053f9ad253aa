//! `ferry verify`: the same check as `ferry-verify`, with a progress bar.

use ferry_report::{Exit, Failure, Observer};

use crate::progress::Terminal;

pub use ferry_verify::Args;

pub async fn run(args: Args) -> Result<Exit, Failure> {
    ferry_registry::blocking(move || {
        ferry_verify::run(&args, |archive| {
            let progress = Terminal.bytes(format!("checking set {}", archive.set()), archive.size());
            move |bytes| progress.advance(bytes)
        })
    })
    .await
}
