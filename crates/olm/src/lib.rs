//! OLM catalogs and bundles: ranges, resolver, renderer and image finder.

pub mod yaml;
pub mod catalog;
pub mod range;
pub mod resolve;
pub mod select;
pub mod bundle;
pub mod facts;
pub mod images;
mod json;
pub mod render;
pub mod author;
pub mod crd_safety;
