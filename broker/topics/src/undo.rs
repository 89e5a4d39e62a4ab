//! The catalog's part in an undo: it notices a change of rules, however that is made, and puts the earlier ones back.
//!
//! | From        | On                                  | To                                             |
//! |-------------|-------------------------------------|------------------------------------------------|
//! | Closed      | A change, or an approval            | Open. Passes set aside what they remove        |
//! | Open        | Another change                      | Open, with the same earlier rules, for longer  |
//! | Open        | Its deadline, or a discard          | Closed. Replicas unlink what they set aside    |
//! | Open        | An undo                             | Under way. The rules are back, and no pass runs |
//! | Under way   | Every partition is restored         | Closed                                         |

use weir_base::Result;
use weir_catalog::{Catalog, CleaningRules, PolicyRecord, TopicRecord, UndoRecord};
use weir_log::{Timestamp, UndoId};
use weir_settings::CLEANING_SETTINGS;

use crate::{GROUPS_TOPIC, Rules, Topic, TopicError, UndoState};

/// What an undo may put back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UndoRights {
    /// Only records.
    Records,
    /// The topic's settings too.
    Topic,
    /// Also a policy's text and its plugin, which other topics may share.
    Broker,
}

/// Notes what `catalog`, which is an edit of the `stored` one, does to a topic's `rules`.
pub(crate) fn track(topic: &str, stored: &Catalog, catalog: &mut Catalog, rules: &mut Rules, now: Timestamp) {
    let mut record = catalog.topics[topic].clone();
    let Some(old) = stored.topics.get(topic).filter(|old| old.id == record.id && topic != GROUPS_TOPIC) else { return };
    let before = stored.cleaning_rules(topic);
    let after = catalog.cleaning_rules(topic);
    let is_edited = before.effective != after.effective || before.policy_revision != after.policy_revision;
    let is_back_to =
        |earlier: &CleaningRules| earlier.effective == after.effective && rules.meaning() == Ok(earlier.approved());
    match record.undo.as_ref().filter(|undo| undo.is_under_way()) {
        // Nothing could undo what was changed meanwhile.
        Some(undo) if (is_edited || !old.is_being_undone()) && !is_back_to(&undo.before) => {
            record.awaited_rules = Some(undo.before.clone())
        }
        Some(_) => {}
        None if record.awaited_rules.as_ref().is_some_and(|awaited| !is_back_to(awaited)) => {}
        None => {
            record.awaited_rules = None;
            let earlier = match &old.awaited_rules {
                Some(awaited) => Some(awaited.clone()),
                None => Some(before).filter(|before| may_remove_other_records(before, &after, rules)),
            };
            if rules.settings.undo_window.is_zero() {
                record.undo = None;
            } else if let Some(earlier) = earlier {
                open(&mut record, earlier, now);
            }
        }
    }
    if let Some(undo) = &mut record.undo {
        undo.changes_subjects |= !catalog.have_same_subjects(&undo.before, &after);
    }

    rules.undo = UndoState::of(&record);
    if rules.obstacle().is_none() {
        record.undo.take_if(|undo| !undo.has_taken_effect && removes_the_same(&undo.before, &after));
        record.undo.iter_mut().for_each(|undo| undo.take_effect(now));
        rules.undo = UndoState::of(&record);
    }
    if record != catalog.topics[topic] {
        catalog.topics.insert(topic.into(), record);
    }
}

fn may_remove_other_records(before: &CleaningRules, after: &CleaningRules, rules: &Rules) -> bool {
    let has_other_policy = before.policy_revision != after.policy_revision && rules.meaning() != Ok(before.approved());
    // An approval that is only renewed for a new release is of the very same policy.
    let is_approved = after.approved() != before.approved()
        && rules.meaning() == Ok(after.approved())
        && rules.identity() != Ok(before.approved());
    before.effective != after.effective || has_other_policy || is_approved
}

fn removes_the_same(one: &CleaningRules, other: &CleaningRules) -> bool {
    one.effective == other.effective && one.approved() == other.approved()
}

fn open(record: &mut TopicRecord, before: CleaningRules, now: Timestamp) {
    if let Some(undo) = &mut record.undo {
        undo.later_changes += 1;
        undo.effective_at = None;
        return;
    }
    let id = UndoId(record.last_undo.0 + 1);
    record.last_undo = id;
    record.undo = Some(UndoRecord {
        id,
        changed_at: now,
        later_changes: 0,
        effective_at: None,
        has_taken_effect: false,
        changes_subjects: false,
        before,
        undone: None,
    });
}

/// Stops a topic's passes, and puts its earlier rules back or has it wait. Its records are then restored by its leaders.
pub fn begin_undo(topic: &Topic, catalog: &mut Catalog, rights: UndoRights) -> Result<UndoId> {
    let name = topic.name();
    let undo =
        topic.record_in(catalog)?.undo.clone().ok_or_else(|| TopicError::NothingToUndo { topic: name.into() })?;
    if undo.is_under_way() {
        return Ok(undo.id);
    }
    let undone = catalog.cleaning_rules(name);
    let with_earlier_rules = put_back(name, catalog, &undo, rights);
    let awaited_rules = with_earlier_rules.is_none().then(|| undo.before.clone());
    if let Some(with_earlier_rules) = with_earlier_rules {
        *catalog = with_earlier_rules;
    }
    // The earlier policy may find records of their subjects that the later one did not.
    if undo.changes_subjects && catalog.policy_under(&undo.before).is_some_and(|it| it.policy.spec.may_state("subject"))
    {
        catalog.edit_orders(topic.id(), |orders| orders.reopen_erasures(undo.changed_at));
    }
    let record = &mut catalog.topics[name];
    record.approve(undo.before.approved());
    record.awaited_rules = awaited_rules;
    record.undo = Some(UndoRecord { undone: Some(undone), ..undo });
    Ok(undo.id)
}

/// The catalog in which a topic has its earlier rules, unless the file, a hold or the lack of `rights` is in the way.
pub fn put_back(topic: &str, catalog: &Catalog, undo: &UndoRecord, rights: UndoRights) -> Option<Catalog> {
    let before = &undo.before;
    // Whether the earlier policy serves such a hold can be checked only once the records are back.
    let has_new_hold = catalog.orders_of(&catalog.topics[topic].id).holds.values().any(|&at| at >= undo.changed_at);
    if rights == UndoRights::Records
        || has_new_hold && !catalog.have_same_subjects(before, &catalog.cleaning_rules(topic))
    {
        return None;
    }
    let mut edited = catalog.clone();
    let record = &mut edited.topics[topic];
    let set_by_file = record.set_by_file.clone().unwrap_or_default();
    for name in CLEANING_SETTINGS.into_iter().filter(|name| !set_by_file.contains(*name)) {
        record.config.remove(name);
        record.config.extend(before.own.get(name).map(|value| (name.into(), value.clone())));
    }
    record.kept_from_patterns.retain(|name| record.config.contains_key(name));

    if let Some((name, earlier)) = before.policy().zip(catalog.policy_under(before)) {
        let current = catalog.policies.get(name);
        if current.is_none_or(|current| current.spec != earlier.policy.spec) {
            if current.is_some_and(|current| current.set_by_file) {
                return None;
            }
            edited.policies.insert(name.into(), PolicyRecord::new(earlier.policy.spec.clone(), false));
        }
        edited.plugins.extend(earlier.policy.spec.plugin().map(String::from).zip(earlier.plugin));
    }
    let changes_a_policy = edited.policies != catalog.policies || edited.plugins != catalog.plugins;
    let is_allowed = rights == UndoRights::Broker || !changes_a_policy;
    (is_allowed && edited.cleaning_rules(topic).effective == before.effective).then_some(edited)
}
