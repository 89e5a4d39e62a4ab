//! One hold on a subject in many topics.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use weir_base::Result;
use weir_catalog::Catalog;
use weir_log::{Clock, Timestamp};
use weir_topics::Topic;

use super::{JointOrders, coverage};
use crate::CleaningError;
use crate::subjects::{check_still_has_policy, check_subject};

/// What was done about a hold in one topic.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HoldRow {
    /// The topic.
    pub topic: String,
    /// What was done.
    pub state: HoldState,
    /// When the hold was placed.
    pub created_at: Option<Timestamp>,
    /// Why the topic is not covered.
    pub cause: Option<String>,
}

/// What was done about a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    /// It stands.
    Held,
    /// The topic's records have no subjects.
    NotCovered,
    /// It is gone.
    Released,
    /// There was none to release.
    NotHeld,
}

impl JointOrders {
    /// Places a hold in each of `topics` that has subjects. Once this returns, no pass removes those records.
    pub async fn hold(&self, subject: String, topics: &[Arc<Topic>]) -> Result<Vec<HoldRow>> {
        check_subject(&subject)?;
        let now = self.topics.parts().replicas.clock.now();
        let mut checked = Vec::new();
        for topic in topics {
            checked.push((topic.clone(), coverage(topic).await?));
        }
        let covered = Vec::from_iter(checked.iter().filter(|(_, rules)| rules.is_ok()).map(|(topic, _)| topic.clone()));
        if covered.is_empty() {
            return Err(CleaningError::NoneHasSubjects.into());
        }
        let place = move |catalog: &mut Catalog| {
            let mut rows = Vec::new();
            for (topic, rules) in checked {
                let mut row =
                    HoldRow { topic: topic.name().into(), state: HoldState::NotCovered, created_at: None, cause: None };
                match rules {
                    Err(cause) => row.cause = Some(cause),
                    Ok(rules) => {
                        check_still_has_policy(&topic, &rules)?;
                        row.state = HoldState::Held;
                        row.created_at = Some(
                            catalog
                                .edit_orders(topic.id(), |orders| *orders.holds.entry(subject.clone()).or_insert(now)),
                        );
                    }
                }
                rows.push(row);
            }
            Ok(rows)
        };
        let rows = self.topics.change(place).await?;
        self.leaders.fence(&covered).await?;
        Ok(rows)
    }

    /// Releases the subject's hold in each of `topics` that has one.
    pub async fn release(&self, subject: String, topics: &[Arc<Topic>]) -> Result<Vec<HoldRow>> {
        check_subject(&subject)?;
        let topics = topics.to_vec();
        let release = move |catalog: &mut Catalog| {
            let release_one = |topic: &Arc<Topic>| {
                let created_at = catalog.edit_orders(topic.id(), |orders| orders.holds.remove(&subject));
                let state = if created_at.is_some() { HoldState::Released } else { HoldState::NotHeld };
                HoldRow { topic: topic.name().into(), state, created_at, cause: None }
            };
            Ok(topics.iter().map(release_one).collect())
        };
        self.topics.change(release).await
    }
}
