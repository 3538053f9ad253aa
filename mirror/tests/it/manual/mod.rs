//! The manual says what the programs do.

mod coverage;
mod reference;
mod tasks;

/// A file below docs/.
fn page(name: &str) -> String {
    std::fs::read_to_string(ferry_testkit::repository_path("docs").join(name)).unwrap()
}
