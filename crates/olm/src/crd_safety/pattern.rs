//! The compiled patterns of a schema and its rules.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use regex::Regex;

/// Rules can make patterns out of a resource's values, so there may be any number of them.
const MAX_KEPT: usize = 256;

/// Compiles each pattern when it is first needed.
#[derive(Default)]
pub(super) struct Patterns(Mutex<HashMap<String, Option<Arc<Regex>>>>);

impl Patterns {
    /// `None` if ferry cannot compile it.
    pub fn get(&self, pattern: &str) -> Option<Arc<Regex>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(regex) = known.get(pattern) {
            return regex.clone();
        }
        if known.len() == MAX_KEPT {
            known.clear();
        }
        let regex = crate::go_regex::compile(pattern).ok().map(Arc::new);
        known.insert(pattern.to_owned(), regex.clone());
        regex
    }

    pub fn has(&self, pattern: &str) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains_key(pattern)
    }
}
