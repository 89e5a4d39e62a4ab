//! The schema registry under `/registry`, in Confluent's dialect and in as much of Apicurio's as its serializers speak.

pub mod apicurio;
mod reply;
mod rights;
pub mod schemas;
pub mod settings;
pub mod subjects;

pub use reply::refusal;
pub use rights::need_to_read;
