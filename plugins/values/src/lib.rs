//! How the stock plugins and scripts read fields, keys and times, so that all read them alike.

pub mod canonical;
pub mod pointers;
pub mod times;

/// An error is words for the operator, as in the SDK.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
