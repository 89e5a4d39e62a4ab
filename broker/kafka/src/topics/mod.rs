//! Managing topics and their settings.

pub mod admin;
pub mod alter_configs;
pub mod describe_configs;
mod mirror;
