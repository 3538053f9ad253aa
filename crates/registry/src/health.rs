//! Whether a host is worth asking now: its pauses after 429, and the time for which it counts as down.

use std::sync::Mutex;
use std::time::Duration;

use ferry_http::{LONGEST_WAIT, Retry, lock};
use tokio::time::{Instant, sleep_until};

use crate::{Error, Options, Result};

/// How long a host that is down is not asked again, so that all who wait for it fail at once.
const DOWN_FOR: Duration = Duration::from_secs(3);
/// Of the last 32 replies, this many server errors are a sign of too many requests and no accident.
const CROWDED: u32 = 8;

/// An answer that takes longer than this, and this many times as long as the host's quickest, has stood in a queue.
const SLOW: (Duration, u32) = (Duration::from_secs(1), 8);

pub(crate) struct Health {
    retries: u32,
    retry_delay: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    down: Option<(Error, Instant)>,
    paused_until: Option<Instant>,
    /// The pauses since the last answer.
    pauses: u32,
    /// When connecting first failed, since the last answer.
    unreachable_since: Option<Instant>,
    answers: u64,
    /// A bit for each of the last replies, set for a server's error.
    failures: u32,
    quickest: Option<Duration>,
}

impl Health {
    pub(crate) fn new(options: &Options) -> Self {
        Self { retries: options.retries, retry_delay: options.retry_delay, state: Mutex::default() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match &lock(&self.state).down {
            Some((error, until)) if *until > Instant::now() => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Waits until no pause is in force.
    pub(crate) async fn ready(&self) -> Result<()> {
        loop {
            self.check()?;
            let Some(until) = lock(&self.state).paused_until.filter(|until| *until > Instant::now()) else {
                return Ok(());
            };
            sleep_until(until).await;
        }
    }

    pub(crate) fn mark_down(&self, error: &Error) {
        lock(&self.state).down = Some((error.clone().with_retry(Retry::Never), Instant::now() + DOWN_FOR));
    }

    pub(crate) fn answered(&self) {
        let mut state = lock(&self.state);
        (state.pauses, state.unreachable_since) = (0, None);
        state.answers += 1;
        state.failures <<= 1;
    }

    pub(crate) fn failed(&self) {
        let mut state = lock(&self.state);
        state.failures = state.failures << 1 | 1;
    }

    /// nginx and S3 say 503 where a registry would say 429. Quay says 502 when its workers are busy, and 500 when its
    /// database is.
    pub(crate) fn is_crowded(&self) -> bool {
        lock(&self.state).failures.count_ones() >= CROWDED
    }

    /// Takes note of how long a short request took.
    pub(crate) fn is_slow(&self, took: Duration) -> bool {
        let mut state = lock(&self.state);
        let quickest = state.quickest.map_or(took, |quickest| quickest.min(took));
        state.quickest = Some(quickest);
        took > SLOW.0.max(quickest * SLOW.1)
    }

    /// How many requests have got an answer other than 429 or a server's error.
    pub(crate) fn answers(&self) -> u64 {
        lock(&self.state).answers
    }

    /// Nothing has got through since before the last two pauses.
    pub(crate) fn is_stuck(&self) -> bool {
        lock(&self.state).pauses >= 2
    }

    /// Pauses the whole host, and gives up on it when pausing has not helped.
    pub(crate) fn throttled(&self, host: &str, error: Error) -> Error {
        let asked = if let Retry::After(wait) = error.retry() { wait } else { Duration::ZERO };
        if asked <= LONGEST_WAIT {
            let (mut state, now) = (lock(&self.state), Instant::now());
            state.pauses += u32::from(state.paused_until.is_none_or(|until| until <= now));
            let wait = if asked.is_zero() { self.retry_delay.saturating_mul(state.pauses) } else { asked };
            state.paused_until = state.paused_until.max(Some(now + wait.min(LONGEST_WAIT)));
            if state.pauses <= self.retries.saturating_add(1).saturating_mul(2) {
                return error;
            }
        }
        let when = match asked.as_secs() {
            seconds @ 121..=604_800 => format!("in {} minutes", seconds.div_ceil(60)),
            _ => "later".to_owned(),
        };
        let hint = format!("the quota at {host} is spent: log in for a larger one, or run this again {when}");
        let error = error.with_hint(hint).with_retry(Retry::Never);
        self.mark_down(&error);
        error
    }

    /// A host that refuses connections for as long as one request would keep trying has gone.
    pub(crate) fn unreachable(&self, error: &Error) {
        let since = *lock(&self.state).unreachable_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= self.retry_delay.saturating_mul(1 << self.retries.min(8)) {
            self.mark_down(error);
            lock(&self.state).unreachable_since = None;
        }
    }
}
