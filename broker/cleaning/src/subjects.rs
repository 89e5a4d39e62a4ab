//! Refuses an order that could not bind any record.

use std::sync::Arc;

use weir_base::{Result, blocking};
use weir_topics::{Rules, Topic, TopicError};

use crate::CleaningError;
use crate::error::LONGEST_SUBJECT;

pub fn check_subject(subject: &str) -> Result<()> {
    if subject.is_empty() || subject.len() > LONGEST_SUBJECT {
        return Err(CleaningError::InvalidSubject { subject: subject.into() }.into());
    }
    Ok(())
}

/// Returns the rules that the order was checked against.
pub async fn check_can_order(topic: &Arc<Topic>) -> Result<Rules> {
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
    if topic.is_deleted() {
        return Err(TopicError::Unknown { topic: topic.name().into() }.into());
    }
    if topic.rules().has_same_policy(checked) { Ok(()) } else { Err(CleaningError::PolicyChanged.into()) }
}
