//! Refuses an order that could not bind any record.

use std::sync::Arc;

use weir_base::{Result, blocking};
use weir_topics::{Rules, Topic};

use crate::CleaningError;
use crate::error::LONGEST_SUBJECT;

/// Returns the rules that the order was checked against.
pub async fn check_can_order(topic: &Arc<Topic>, subject: &str) -> Result<Rules> {
    if subject.is_empty() || subject.len() > LONGEST_SUBJECT {
        return Err(CleaningError::InvalidSubject { subject: subject.into() }.into());
    }
    let rules = topic.rules();
    // An order must not have to wait for the schema registry.
    if !has_subjects(topic, rules.clone()).await.unwrap_or(true) {
        return Err(CleaningError::NoSubjects { topic: topic.name().into() }.into());
    }
    Ok(rules)
}

pub async fn has_subjects(topic: &Arc<Topic>, rules: Rules) -> Result<bool> {
    let topic = topic.clone();
    blocking(move || weir_topics::has_subjects(topic.name(), &rules, &topic.open_partitions())).await
}

pub fn check_still_has_policy(topic: &Topic, checked: &Rules) -> Result<()> {
    if topic.rules().has_same_policy(checked) { Ok(()) } else { Err(CleaningError::PolicyChanged.into()) }
}
