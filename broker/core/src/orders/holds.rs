//! A hold keeps every record of a subject, from the moment that it is acknowledged.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_log::Timestamp;

use crate::metadata::TopicRecord;
use crate::{Broker, Error, Result, name};

/// A hold on a subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Hold {
    /// Whose records it keeps.
    pub subject: String,
    /// When it was placed.
    pub created_at: Timestamp,
}

impl Broker {
    /// A topic's holds, in order of subject.
    pub async fn holds(&self, topic: &str) -> Result<Vec<Hold>> {
        let holds = self.record(topic).await?.holds;
        Ok(holds.into_iter().map(|(subject, created_at)| Hold { subject, created_at }).collect())
    }

    /// Places a hold, unless the subject has one. Once this returns, no pass removes its records.
    pub async fn hold(self: &Arc<Self>, topic: &str, subject: &str) -> Result<Hold> {
        let (topic, subject, now) = (self.topic(topic)?, subject.to_owned(), self.clock.now());
        let checked = self.check_can_order(&topic, &subject).await?;
        let held = topic.clone();
        let place = move |record: &mut TopicRecord| {
            super::check_has_policy_of(&held, &checked)?;
            Ok(Hold { created_at: *record.holds.entry(subject.clone()).or_insert(now), subject })
        };
        let hold = self.change_topic(topic.clone(), place).await?;
        self.bind(&[topic], false).await.map(|()| hold)
    }

    /// Releases a hold.
    pub async fn release(self: &Arc<Self>, topic: &str, subject: &str) -> Result<Hold> {
        let (topic, subject) = (self.topic(topic)?, subject.to_owned());
        self.change_topic(topic.clone(), move |record| match record.holds.remove(&subject) {
            Some(created_at) => Ok(Hold { subject, created_at }),
            None => {
                Err(Error::UnknownHold(format!("topic {} has no hold on {}", topic.name(), name::quoted(&subject))))
            }
        })
        .await
    }
}
