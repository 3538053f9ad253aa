//! What the rules of one resource may cost.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use cel::ExecutionError;
use regex::Regex;

use crate::crd_safety::pattern::Patterns;

/// For all the rules of one resource. A value costs one, and one more for each 16 bytes of text.
const BUDGET: usize = 5_000_000;
const PATTERN_COST: usize = 20_000;

// The library takes plain functions, so their state is the thread's.
thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
    static PATTERNS: RefCell<Arc<Patterns>> = RefCell::default();
}

/// Gives this thread the budget for one resource.
pub(super) fn start(patterns: Arc<Patterns>) {
    LEFT.set(BUDGET);
    PATTERNS.set(patterns);
}

pub(super) fn left() -> usize {
    LEFT.get()
}

pub(super) fn pay(cost: usize) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().saturating_sub(cost));
    if LEFT.get() > 0 { Ok(()) } else { Err(ExecutionError::InternalError("too costly".to_owned())) }
}

/// A pattern that is to search `text`, paid for.
pub(super) fn pattern(pattern: &str, text: &str) -> Result<Arc<Regex>, ExecutionError> {
    PATTERNS.with_borrow(|patterns| {
        pay(pattern.len().saturating_mul(text.len()) / 256 + if patterns.has(pattern) { 0 } else { PATTERN_COST })?;
        patterns.get(pattern).ok_or_else(|| ExecutionError::InternalError("unknown pattern".to_owned()))
    })
}
