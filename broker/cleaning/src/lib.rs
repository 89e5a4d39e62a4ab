//! When the cleaner runs, on which threads, whether it may, and what it has to say for itself.
//!
//! Each partition has a queue of passes and a state machine, in `schedule`, that says which pass is next. `passes`
//! runs them. The other modules ask for passes: the scheduler in the background, and the rest on request.

mod approvals;
mod cleaning;
mod erasures;
mod error;
mod explain;
mod explanation;
mod fields;
mod figures;
mod holds;
mod joint;
mod markers;
mod passes;

mod pool;
mod proposal;
mod receipts;
mod report;
mod requests;
mod samples;
mod schedule;
mod scheduler;
mod status;
mod subjects;
mod undo;
mod versions;

pub use cleaning::Cleaning;
pub use erasures::{ErasureState, Erasures, Receipt};
pub use error::CleaningError;
pub use explain::{Explainer, RunReport};
pub use explanation::Explanation;
pub use fields::FieldCheck;
pub use figures::{Figures, Monitor, UndoStatus};
pub use holds::{Hold, Holds};
pub use joint::{HoldRow, HoldState, JointOrders, JointReceipt, ReceiptRow, RowState, SubjectRow};
pub use proposal::{PolicyChoice, Proposal};
pub use report::CleanReport;
pub use requests::Requests;
pub use samples::{Sample, Sampler};
pub use status::{CleanerState, CleanerStatus};
pub use undo::{PartitionUndo, Undo, UndoReport};
pub use versions::{KeyHistory, KeyVersion, KeyVersions};
