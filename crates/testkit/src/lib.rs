//! Real registries, clusters and corpus files for tests.
