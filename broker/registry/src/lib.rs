//! The schema registry: subjects and their versions, and the writers' schemas that records are decoded with.
//!
//! | Type         | Its job                                                                   |
//! |--------------|---------------------------------------------------------------------------|
//! | [`Registry`] | Reads and changes the subjects, which are kept in the catalog             |
//! | [`Subjects`] | Answers questions about them, as of one commit                            |
//! | [`Writers`]  | Finds a schema by its id: in the catalog, or else in another registry     |

mod compatibility;
mod edit;
mod error;
mod ids;
mod registry;
mod remote;
mod store;
mod subjects;
mod texts;
mod writers;

pub use compatibility::check;
pub use edit::{Edit, Import};
pub use error::RegistryError;
pub use ids::{global_id_of, id_of_global};
pub use registry::Registry;
pub use subjects::{Deleted, Subjects, Submitted, Version, VersionChoice};
pub use weir_catalog::{Compatibility, IdRecord, Mode, Reference, SchemaRecord, SubjectSettings};
pub use writers::Writers;
