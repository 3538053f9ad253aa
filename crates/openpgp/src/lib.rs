//! Checks OpenPGP signed messages.
