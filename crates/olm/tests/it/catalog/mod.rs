//! Catalogs: reading, ranges, resolving, selecting and rebuilding.

mod corpus;
mod image;
mod notation;
mod random;
mod read;
mod resolve;
mod select;
