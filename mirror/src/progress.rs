//! Progress on stderr: a bar on a terminal, and a plain line now and then anywhere else.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_report::{Finding, Observer, Size, Step, emit, note};
use indicatif::{ProgressBar, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(10);

/// One step of a command. It names itself when it starts, and clears its bar when dropped.
struct Progress {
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
    fn start(label: String, unit: Unit, total: u64) -> Self {
        if !std::io::stderr().is_terminal() || std::env::var_os("TERM").is_none_or(|term| term == "dumb") {
            note(&label);
            let bar = ProgressBar::hidden();
            bar.set_length(total);
            return Self { label, unit, bar, last_line: Some(Mutex::new(Instant::now())) };
        }
        let template = match unit {
            Unit::Bytes => "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}",
            Unit::Items => "{msg} [{wide_bar}] {pos}/{len}",
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(label.clone());
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { label, unit, bar, last_line: None }
    }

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

/// Shows what the libraries report.
pub struct Terminal;

impl Observer for Terminal {
    fn items(&self, label: String, total: usize) -> Arc<dyn Step> {
        Arc::new(Progress::start(label, Unit::Items, total as u64))
    }

    fn bytes(&self, label: String, total: u64) -> Arc<dyn Step> {
        Arc::new(Progress::start(label, Unit::Bytes, total))
    }

    fn note(&self, line: &str) {
        note(line);
    }

    fn warn(&self, warnings: &[Finding]) {
        emit(warnings);
    }
}

impl Step for Progress {
    fn advance(&self, amount: u64) {
        self.bar.inc(amount);
        self.line_if_due();
    }

    fn go_back(&self, amount: u64) {
        self.bar.dec(amount);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
