//! The lock and the archive format: layout, writer and reader.
