//! `ferry verify`: the same check as `ferry-verify`, with a progress bar.

use ferry_report::{Exit, Failure};
pub use ferry_verify::Args;

use crate::progress::Progress;

pub async fn run(args: Args) -> Result<Exit, Failure> {
    crate::blocking(move || {
        ferry_verify::run(&args, |archive| {
            let progress = Progress::bytes(format!("checking set {}", archive.set()), archive.size());
            move |bytes| progress.advance(bytes)
        })
    })
    .await
}
