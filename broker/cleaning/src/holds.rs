//! A hold keeps every record of a subject, from the moment that it is acknowledged.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::Result;
use weir_catalog::Orders;
use weir_log::{Clock, Timestamp};
use weir_topics::{Leaders, Topics};

use crate::CleaningError;
use crate::subjects::{check_can_order, check_still_has_policy, check_subject};

/// A hold on a subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Hold {
    /// Whose records it keeps.
    pub subject: String,
    /// When it was placed.
    pub created_at: Timestamp,
}

/// The topics' holds.
pub struct Holds {
    pub(crate) topics: Arc<Topics>,
    pub(crate) leaders: Arc<Leaders>,
}

impl Holds {
    /// A topic's holds, in order of subject.
    pub async fn list(&self, topic: &str) -> Result<Vec<Hold>> {
        let orders = self.topics.latest_orders(&*self.topics.get(topic)?).await?;
        Ok(orders.holds.into_iter().map(|(subject, created_at)| Hold { subject, created_at }).collect())
    }

    /// Places a hold, unless the subject has one. Once this returns, no pass removes its records.
    pub async fn place(&self, topic: &str, subject: &str) -> Result<Hold> {
        let topic = self.topics.get(topic)?;
        let now = self.topics.parts().replicas.clock.now();
        check_subject(subject)?;
        let checked = check_can_order(&topic).await?;
        let subject = subject.to_owned();
        let held = topic.clone();
        let place = move |orders: &mut Orders| {
            check_still_has_policy(&held, &checked)?;
            Ok(Hold { created_at: *orders.holds.entry(subject.clone()).or_insert(now), subject })
        };
        let hold = self.topics.change_orders(&topic, place).await?;
        self.leaders.fence(&[topic]).await?;
        Ok(hold)
    }

    /// Releases a hold.
    pub async fn release(&self, topic: &str, subject: &str) -> Result<Hold> {
        let held = self.topics.get(topic)?;
        let topic = topic.to_owned();
        let subject = subject.to_owned();
        let release = move |orders: &mut Orders| match orders.holds.remove(&subject) {
            Some(created_at) => Ok(Hold { subject, created_at }),
            None => Err(CleaningError::UnknownHold { topic, subject }.into()),
        };
        self.topics.change_orders(&held, release).await
    }
}
