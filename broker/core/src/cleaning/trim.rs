//! Kafka's DeleteRecords: a request to remove the records below an offset.

use std::sync::Arc;

use weir_log::Offset;

use super::pass::{Occasion, Pass};
use crate::{Broker, Error, Partition, Result, Topic, joined};

impl Broker {
    /// Deletes the records below `offset`, and returns the log's new start. That stops short at a
    /// record which the topic's policy holds or pins.
    pub async fn trim(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        partition: &Arc<Partition>,
        offset: Offset,
    ) -> Result<Offset> {
        let (rules, name) = (topic.rules(), topic.name());
        if rules.settings.cleaner.retention.is_none() {
            return Err(Error::Blocked(format!("topic {name} is only compacted; add delete to its cleanup.policy")));
        }
        if !rules.orders.holds.is_empty() {
            return Err(Error::Held(format!("topic {name} has a hold; see `weir hold list`, and release it first")));
        }
        if let Some(cause) = rules.obstacle().and_then(|status| status.cause) {
            return Err(Error::Blocked(format!("topic {name} removes nothing for now: {cause}")));
        }
        let log = partition.start_offset()..partition.high_watermark();
        if !(Offset(0)..=log.end).contains(&offset) {
            return Err(weir_log::Error::OutOfRange { offset, log }.into());
        }
        if offset > log.start {
            let occasion = Occasion::Trim { id: rules.policy.as_ref().map_or(0, |_| topic.next_run_id()), offset };
            let (broker, pass) = (self.clone(), Pass::new(topic, partition, rules, occasion));
            let result = joined(tokio::spawn(async move { broker.run_pass(pass).await })).await;
            result.map_err(|error| super::request::failure(topic, partition.index(), error))?;
        }
        Ok(partition.start_offset())
    }
}
