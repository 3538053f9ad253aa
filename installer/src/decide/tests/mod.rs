//! Decisions about several Extensions, with no cluster.

mod joint;
mod model;
mod offer;
mod plan;
mod run;
mod simulation;
mod solution;
