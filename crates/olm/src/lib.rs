//! OLM catalogs and bundles: ranges, resolver, renderer and image finder.

pub mod author;
pub mod bundle;
pub mod catalog;
pub mod claims;
pub mod crd_safety;
pub mod facts;
pub mod go_regex;
pub mod images;
pub mod json;
pub mod powers;
pub mod range;
pub mod render;
pub mod resolve;
pub mod rights;
pub mod select;
pub mod subscriptions;
pub mod yaml;
