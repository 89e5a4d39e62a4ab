//! Erasures, holds and searches that cover several topics at one stroke.
//!
//! Every topic that matches gets a row in the answer. One that cannot be covered says why.

mod erasures;
mod holds;
mod search;

use std::sync::Arc;

use weir_base::{ErrorKind, Result, name};
use weir_topics::{Leaders, Rules, Topic, Topics};

pub use erasures::{JointReceipt, ReceiptRow, RowState};
pub use holds::{HoldRow, HoldState};
pub use search::SubjectRow;

use crate::passes::Passes;
use crate::subjects::check_can_order;
use crate::{CleaningError, Erasures};

/// Orders across topics.
pub struct JointOrders {
    pub(crate) topics: Arc<Topics>,
    pub(crate) leaders: Arc<Leaders>,
    pub(crate) erasures: Erasures,
    pub(crate) passes: Arc<Passes>,
}

impl JointOrders {
    /// The topics that match any of `patterns`, in order of name. One that matches none is taken for a slip.
    pub async fn matching(&self, patterns: &[String]) -> Result<Vec<Arc<Topic>>> {
        // A connector may have made one through another broker just now.
        self.topics.follow(self.topics.parts().store.latest().await?).await?;
        let mut topics = self.topics.list();
        for pattern in patterns {
            name::check_pattern(pattern)?;
            if !topics.iter().any(|topic| name::matches(pattern, topic.name())) {
                return Err(CleaningError::NoMatch { pattern: pattern.clone() }.into());
            }
        }
        topics.retain(|topic| patterns.iter().any(|pattern| name::matches(pattern, topic.name())));
        if topics.is_empty() { Err(CleaningError::NoTopics.into()) } else { Ok(topics) }
    }
}

/// The rules under which a topic has subjects, or why it has none.
async fn coverage(topic: &Arc<Topic>) -> Result<Result<Rules, String>> {
    match check_can_order(topic).await {
        Err(error) if error.kind() == ErrorKind::InvalidPolicy => Ok(Err(match topic.rules().policy {
            None => "it has no policy, so its records have no subjects".into(),
            Some(slot) => format!("its policy, {}, gives none of its records a subject", slot.name()),
        })),
        checked => checked.map(Ok),
    }
}
