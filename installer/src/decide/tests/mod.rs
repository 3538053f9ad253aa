//! Decisions about several Extensions, with no cluster.

mod joint;
mod model;
mod offer;
mod simulation;
mod solution;
