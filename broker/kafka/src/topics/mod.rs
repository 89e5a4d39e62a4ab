//! Managing topics and their settings.

pub mod admin;
pub mod configs;
