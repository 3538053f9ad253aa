//! Progress on stderr: a bar on a terminal, and a plain line now and then anywhere else.

use std::{
    io::IsTerminal,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use ferry_registry::{Client, CopyOptions};
use ferry_report::{Finding, Size, emit, note};
use ferry_site::Observer;
use indicatif::{ProgressBar, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(10);

/// One step of a command. It names itself when it starts, and clears its bar when dropped. Clones share it.
#[derive(Clone)]
pub struct Progress(Arc<Step>);

struct Step {
    label: String,
    unit: Unit,
    /// Hidden when stderr is no terminal. It keeps the count either way.
    bar: ProgressBar,
    last_line: Option<Mutex<Instant>>,
}

#[derive(Clone, Copy)]
enum Unit {
    Bytes,
    Items,
}

impl Progress {
    /// A step that moves `total` bytes, such as "uploading 12 layers".
    pub fn bytes(label: impl Into<String>, total: u64) -> Self {
        Self::start(label.into(), Unit::Bytes, total)
    }

    /// A step that handles `total` things, such as "resolving images".
    pub fn items(label: impl Into<String>, total: usize) -> Self {
        Self::start(label.into(), Unit::Items, total as u64)
    }

    fn start(label: String, unit: Unit, total: u64) -> Self {
        if !std::io::stderr().is_terminal() || std::env::var_os("TERM").is_none_or(|term| term == "dumb") {
            note(&label);
            let bar = ProgressBar::hidden();
            bar.set_length(total);
            return Self(Arc::new(Step { label, unit, bar, last_line: Some(Mutex::new(Instant::now())) }));
        }
        let template = match unit {
            Unit::Bytes => "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}",
            Unit::Items => "{msg} [{wide_bar}] {pos}/{len}",
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(label.clone());
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(Arc::new(Step { label, unit, bar, last_line: None }))
    }

    pub fn advance(&self, amount: u64) {
        self.0.bar.inc(amount);
        self.0.line_if_due();
    }

    /// Options for one [`ferry_registry::copy`] that reports here, with the limits of `client`. Several copies can
    /// share a step, each with options of its own.
    pub fn copy_options(&self, client: &Client) -> CopyOptions {
        // A task that an interrupt has not yet stopped must not keep the bar on the screen.
        let (step, shown) = (Arc::downgrade(&self.0), Mutex::new(0));
        let report = move |progress: ferry_registry::Progress| {
            let Some(step) = step.upgrade() else { return };
            let before =
                std::mem::replace(&mut *shown.lock().unwrap_or_else(PoisonError::into_inner), progress.bytes_done);
            match progress.bytes_done.checked_sub(before) {
                Some(more) => Self(step).advance(more),
                None => step.bar.dec(before - progress.bytes_done),
            }
        };
        CopyOptions { progress: Arc::new(report), ..CopyOptions::from(client.options()) }
    }
}

/// Shows what the site's commands report.
pub struct Terminal;

impl Observer for Terminal {
    fn items(&self, label: String, total: usize) -> Box<dyn ferry_site::Step> {
        Box::new(Progress::items(label, total))
    }

    fn bytes(&self, label: String, total: u64) -> Box<dyn ferry_site::Step> {
        Box::new(Progress::bytes(label, total))
    }

    fn note(&self, line: &str) {
        note(line);
    }

    fn warn(&self, warnings: &[Finding]) {
        emit(warnings);
    }
}

impl ferry_site::Step for Progress {
    fn advance(&self, amount: u64) {
        Self::advance(self, amount);
    }

    fn copy_options(&self, client: &Client) -> CopyOptions {
        Self::copy_options(self, client)
    }
}

impl Step {
    fn line_if_due(&self) {
        let Some(mut last_line) = self.last_line.as_ref().and_then(|last_line| last_line.try_lock().ok()) else {
            return;
        };
        if last_line.elapsed() >= LINE_EVERY {
            *last_line = Instant::now();
            let (label, done, total) = (&self.label, self.bar.position(), self.bar.length().unwrap_or_default());
            note(match self.unit {
                Unit::Bytes => {
                    format!("{label}: {} of {}, {}/s", Size(done), Size(total), Size(self.bar.per_sec() as u64))
                }
                Unit::Items => format!("{label}: {done} of {total}"),
            });
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
