//! Evaluates scripts without the interpreter's boxes, maps and lookups by name.
//!
//! The interpreter alone says what a script means. This gives the same facts or none: a record that would be an error, or
//! is in any way unusual, goes to the interpreter. `tests.rs` compares the two on random scripts and records.

mod bridge;
mod fields;
mod judge;
mod operations;
mod program;
mod run;
mod tree;
mod value;

pub use judge::{Evaluator, ScalarSource};
pub use program::Program;

#[cfg(test)]
mod tests;
