//! Real registries, clusters and corpus files for tests.
//!
//! What needs an installed program comes as an `Option`. `None` means that the skip has been reported (in CI the
//! test has failed instead), so a test starts with:
//!
//! ```ignore
//! let Some(registry) = Registry::start() else { return };
//! let image = registry.push("team/app:1.0", &Image::made_up("app"));
//! ferry().line("plan -c imageset.yaml").dir(&work).exits(1).stderr_has("no such package");
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod api;
mod bundle;
mod catalog;
mod corpus;
mod cosign;
mod gitea;
mod gpg;
mod http;
mod image;
mod node;
pub mod notation;
mod pki;
mod profile;
mod program;
mod proxy;
mod registry;
mod seed;
mod sigstore;
mod stub;
mod token;
mod tool;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use api::Api;
pub use bundle::Bundle;
pub use catalog::{Catalog, Upstream};
pub use corpus::{Corpus, corpus};
pub use cosign::{Cosign, CosignFormat, DeadProxy};
pub use gitea::Gitea;
pub use gpg::Gpg;
pub use image::{Image, noise};
pub use node::{Node, condition, kube_version};
pub use pki::Pki;
pub use profile::{Emulated, Profile};
pub use program::{Output, Program, Running, binary, ferry};
pub use proxy::{Proxy, Request, Response};
pub use registry::{Auth, Registry, RegistryOptions, Tls};
pub use seed::Seeded;
pub use sigstore::{Sigstore, SigstoreSigner};
pub use stub::stub_server;
pub use token::TokenRequest;
pub use tool::{repository_path, tool, unavailable};

/// The one account of registries that ask for a login.
pub const USER: &str = "ferry";
pub const PASSWORD: &str = "open-sesame";
/// The OAuth2 refresh token that the token server takes instead of a password.
pub const IDENTITY_TOKEN: &str = "ferry-identity-token";

/// Repeats `attempt` until it succeeds. After three minutes it fails the test with the last error.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting for {what}: {error}"),
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)));
    }
}

/// For `#![proptest_config(seeded(64))]`: the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
