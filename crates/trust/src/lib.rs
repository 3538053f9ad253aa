//! Signature policies, finding and checking signatures, and signing.
