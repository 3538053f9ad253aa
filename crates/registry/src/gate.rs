//! Limits on how many requests run at once and how fast bytes move.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_http::lock;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

/// A first-come limit on concurrency that halves when the server pushes back and recovers one step at a time.
pub(crate) struct Gate {
    free: Semaphore,
    ceiling: usize,
    state: Mutex<State>,
}

struct State {
    limit: usize,
    running: usize,
    /// Places that are in use and must not be handed on, because the limit has dropped.
    debt: usize,
    successes: usize,
    /// Counts the drops, so that a burst of refusals halves the limit once.
    round: u64,
}

impl State {
    fn half(&self) -> usize {
        self.limit.min(self.running) / 2
    }
}

/// A place in a [`Gate`], given back when dropped.
pub(crate) struct Permit {
    gate: Arc<Gate>,
    round: u64,
}

impl Gate {
    pub(crate) fn new(ceiling: usize) -> Arc<Self> {
        let ceiling = ceiling.clamp(1, 4096);
        let state = State { limit: ceiling, running: 0, debt: 0, successes: 0, round: 0 };
        Arc::new(Self { free: Semaphore::new(ceiling), ceiling, state: Mutex::new(state) })
    }

    pub(crate) async fn enter(self: &Arc<Self>) -> Permit {
        // The semaphore is never closed.
        if let Ok(permit) = self.free.acquire().await {
            permit.forget();
        }
        let mut state = lock(&self.state);
        state.running += 1;
        Permit { gate: self.clone(), round: state.round }
    }

    fn give_back(&self, state: &mut State) {
        match state.debt.checked_sub(1) {
            Some(debt) => state.debt = debt,
            None => self.free.add_permits(1),
        }
    }
}

impl Permit {
    pub(crate) fn throttled(&self) {
        // A request that is refused on its own shows a limit on rate, which pauses meet and a queue of one does not.
        self.set_limit(|state| if state.limit == 1 { self.gate.ceiling / 8 } else { state.half() });
    }

    /// Fewer than two would leave a server idle that is slow for another reason.
    pub(crate) fn was_slow(&self) {
        self.set_limit(|state| state.half().max(2).min(state.limit));
    }

    fn set_limit(&self, choose: impl FnOnce(&State) -> usize) {
        let mut state = lock(&self.gate.state);
        if state.round == self.round {
            let limit = choose(&state).max(1);
            let excess = state.limit.saturating_sub(limit);
            state.debt += excess - self.gate.free.forget_permits(excess);
            (state.limit..limit).for_each(|_| self.gate.give_back(&mut state));
            state.limit = limit;
            state.successes = 0;
            state.round += 1;
        }
    }

    pub(crate) fn succeeded(&self) {
        let mut state = lock(&self.gate.state);
        state.successes += 1;
        // Each step up risks a refusal and its pause, so it takes several full rounds to earn one.
        if state.limit < self.gate.ceiling && state.successes >= 4 * state.limit {
            state.limit += 1;
            state.successes = 0;
            self.gate.give_back(&mut state);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.gate.state);
        state.running -= 1;
        self.gate.give_back(&mut state);
    }
}

/// Spaces bytes out so that all its users together stay under a rate.
pub(crate) struct Bandwidth {
    bytes_a_second: u64,
    paid_until: Mutex<Instant>,
}

impl Bandwidth {
    /// Time left unused is kept this long, which makes up for timers that fire late.
    const CREDIT: Duration = Duration::from_millis(50);

    pub(crate) fn new(bytes_a_second: u64) -> Self {
        Self { bytes_a_second: bytes_a_second.max(1), paid_until: Mutex::new(Instant::now()) }
    }

    /// The largest piece to send at once, so that no connection falls silent for long.
    pub(crate) fn piece(&self) -> usize {
        (self.bytes_a_second / 16).clamp(1, 1 << 20) as usize
    }

    pub(crate) async fn spend(&self, bytes: usize) {
        let due = {
            let mut paid_until = lock(&self.paid_until);
            let now = Instant::now();
            let start = (*paid_until).max(now.checked_sub(Self::CREDIT).unwrap_or(now));
            *paid_until = start + Duration::from_secs_f64(bytes as f64 / self.bytes_a_second as f64);
            *paid_until
        };
        sleep_until(due).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn fill(gate: &Arc<Gate>) -> Vec<Permit> {
        std::iter::from_fn(|| gate.enter().now_or_never()).collect()
    }

    #[test]
    fn a_burst_of_refusals_halves_the_limit_once() {
        let gate = Gate::new(8);
        let permits = fill(&gate);
        assert_eq!(permits.len(), 8);
        permits.iter().for_each(Permit::throttled);
        drop(permits);
        assert_eq!(fill(&gate).len(), 4);
    }

    #[test]
    fn slow_answers_halve_the_limit_down_to_two() {
        let gate = Gate::new(16);
        let limits = [(); 4].map(|()| {
            let permits = fill(&gate);
            permits.iter().for_each(Permit::was_slow);
            drop(permits);
            fill(&gate).len()
        });
        assert_eq!(limits, [8, 4, 2, 2]);
    }

    #[test]
    fn the_limit_stays_between_one_and_the_ceiling() {
        let gate = Gate::new(8);
        for _ in 0..5 {
            fill(&gate)[0].throttled();
        }
        assert_eq!(fill(&gate).len(), 1);
        for _ in 0..100 {
            fill(&gate).iter().for_each(Permit::succeeded);
        }
        assert_eq!(fill(&gate).len(), 8);
    }
}
