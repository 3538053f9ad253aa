//! The distribution client and the one copy routine.
//!
//! A [`Client`] reads images by their original names, through the mirrors of `registries.conf`. A [`Repository`] is
//! one repository on one host, to read and write. [`copy`] moves blobs from a [`Source`] to a [`Sink`].
//!
//! Every call retries what may pass, waits its turn at its host and is safe to cancel, so callers start as many
//! futures as they have work for.

mod attachments;
mod auth;
mod body_limit;
mod bookmarks;
mod challenge;
mod client;
mod copy;
mod credentials;
mod discover;
mod download;
mod endpoints;
mod expiry;
mod gate;
mod health;
mod host;
mod options;
mod reading;
mod registries_conf;
mod repository;
mod store;
mod tag_cache;
mod token;
mod upload;
mod write_turns;

pub use attachments::{Attachment, earlier_referrer_lists, keep_alive_tag};
pub use client::Client;
pub use copy::{Blob, Copied, Need, Sink, Source, copy};
pub use download::SMALL_BLOB;
pub use endpoints::{StoreSource, store_error};
pub use ferry_http::{ByteStream, Error, ErrorKind, Result};
pub use options::{GivenLogin, Options, Settings, helm_config_dir, user_containers_path};
pub use reading::{blocking, read_file, read_stream};
pub use repository::Repository;
pub use store::RemoteStore;
