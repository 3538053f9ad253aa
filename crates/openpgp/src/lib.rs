//! Checks OpenPGP signed messages against public keys. It makes no signatures and reads no secret keys.

mod keyring;
mod message;

pub use keyring::{KeyError, Keyring};
pub use message::{MAX_MESSAGE_BYTES, Opened, SignatureError};
