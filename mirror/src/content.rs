//! A planned transfer.

use std::sync::Arc;

use ferry_archive::lock::Lock;
use ferry_oci::Store;

/// A lock with its small things: all that a transfer holds but the layers.
#[derive(Clone)]
pub struct Content {
    pub lock: Lock,
    pub store: Arc<dyn Store>,
}
