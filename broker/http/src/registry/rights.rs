//! Who may do what to a subject. `TOPIC-key` and `TOPIC-value` go with their topic, and other subjects are shared.

use weir_broker::Result;
use weir_broker::access::{Caller, Need, Right};
use weir_broker::registry::{Deleted, IdRecord, Reference, Subjects};
use weir_broker::schema::SchemaId;

fn topic_of(subject: &str) -> Option<&str> {
    subject.strip_suffix("-value").or(subject.strip_suffix("-key"))
}

pub fn need_to_read(subject: &str) -> Need<'_> {
    topic_of(subject).map_or(Need::Any, Need::Describe)
}

/// For deleting and for settings. `None` is the registry as a whole.
pub fn need_to_manage(subject: Option<&str>) -> Need<'_> {
    subject.and_then(topic_of).map_or(Need::Broker, |topic| Need::Topic(Right::Admin, topic))
}

/// A serializer registers its schema's references too, under names of their own.
pub fn check_may_register(caller: &Caller, subject: &str) -> Result<()> {
    caller.check(topic_of(subject).map_or(Need::Somewhere(Right::Write), |topic| Need::Topic(Right::Write, topic)))
}

pub fn check_may_refer(caller: &Caller, references: &[Reference]) -> Result<()> {
    references.iter().try_for_each(|reference| caller.check(need_to_read(&reference.subject)))
}

/// The schema of this `id`, if the caller may read a subject that has it, or a topic whose subject had it. A schema
/// with neither is shared.
pub fn identify<'a>(subjects: &'a Subjects, id: SchemaId, caller: &Caller) -> Result<&'a IdRecord> {
    let identity = subjects.identify(id)?;
    let current = subjects.uses_of(identity.id, Deleted::Shown).map(|version| version.subject);
    // Deleting a shared subject is how an admin stops sharing a schema.
    let former = subjects.former_subjects_of(identity.id).filter(|subject| topic_of(subject).is_some());
    let mut owners = current.chain(former.map(String::from)).peekable();
    let is_readable = |subject: String| caller.may(need_to_read(&subject));
    if !caller.may(Need::Broker) && owners.peek().is_some() && !owners.any(is_readable) {
        caller.check(Need::Schema)?;
    }
    Ok(identity)
}
