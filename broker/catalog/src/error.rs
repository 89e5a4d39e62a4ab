//! Why the catalog cannot be read.

use weir_base::{Cause, ErrorKind};

/// Why the catalog cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum CatalogError {
    #[error("cannot read {key} in the metadata ({cause}); run a newer weir")]
    UnreadableEntry { key: String, cause: serde_json::Error },
}

impl Cause for CatalogError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Inconsistent
    }
}
