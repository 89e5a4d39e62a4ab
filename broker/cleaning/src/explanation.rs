//! What became of a record, or will, in words.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_cleaner::{Facts, Fate, Finding, Reason};
use weir_log::{Offset, Outcome, Timestamp};

/// What became of one offset, or will.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// The offset.
    pub offset: Offset,
    /// What the policy says of its record, if that is there and can be judged.
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub facts: Option<Value>,
    /// What becomes of it.
    pub fate: Fate,
    /// Why it is or was dead.
    pub reason: Option<Reason>,
    /// When the clock alone will change its fate, or let it go.
    pub until: Option<Timestamp>,
    /// The run that removed it, if that is remembered.
    pub run: Option<u64>,
    /// When that run ended.
    pub removed_at: Option<Timestamp>,
    /// All of that in a sentence.
    pub message: String,
}

pub fn why(reason: Reason) -> &'static str {
    match reason {
        Reason::Superseded => "other records of its key outrank it",
        Reason::Spent => {
            "it has had nothing to hide for delete.retention.ms, or it ends a transaction that has no record left"
        }
        Reason::Expired => "its expire_at has come",
        Reason::Erased => "its subject was erased",
        Reason::Retention => "retention has passed it",
        Reason::Aborted => "its transaction was aborted",
    }
}

pub fn explanation(found: Finding<'_>) -> Explanation {
    let dead = match (found.reason, found.ends_transaction) {
        (Some(Reason::Spent), Some(_)) => "it ends a transaction that has no record left",
        (Some(Reason::Spent), None) => "it is a tombstone that has had nothing to hide for delete.retention.ms",
        (reason, _) => reason.map(why).unwrap_or_default(),
    };
    let message = match (found.fate, &found.verdict) {
        (Fate::Undecided, _) => "it is in or after a transaction that is still open, and waits for that to end".into(),
        (Fate::Live, None) if found.ends_transaction == Some(Outcome::Abort) => {
            "it aborts a transaction, and stays until that has no record left on any replica".into()
        }
        (Fate::Live, None) => "it commits a transaction, and stays until that has no record left on any replica".into(),
        (Fate::Unjudged, Some(Err(cause))) => format!("it stays because the policy failed on it: {cause}"),
        (Fate::Held, _) if found.is_under_hold => format!("{dead}, but its subject is under a hold"),
        (Fate::Held, _) => format!("{dead}, but it stays until its keep_until"),
        (Fate::Pinned, _) => format!("{dead}, but it stays while another record would come back without it"),
        (Fate::Dead, _) if found.until.is_some() => {
            format!("{dead}; it can go once it is older than min.compaction.lag.ms")
        }
        (Fate::Dead, _) => format!("{dead}; a pass will remove it"),
        (_, Some(Ok(Facts { tombstone: true, .. }))) if found.until.is_none() => {
            "it is a tombstone that stays while it hides a record".into()
        }
        _ if found.until.is_some() => "it stays until it expires or is spent".into(),
        _ => "nothing supersedes, expires or erases it".into(),
    };
    let Finding { record, verdict, fate, reason, until, .. } = found;
    Explanation {
        offset: record.offset,
        facts: verdict.and_then(Result::ok).map(shown),
        fate,
        reason,
        until,
        run: None,
        removed_at: None,
        message,
    }
}

pub fn shown(stated: Facts<'_>) -> Value {
    let Facts { key, version, tombstone, keep_versions, keep_until, expire_at, subject, erases_subject, .. } = stated;
    let mut facts = json!({
        "version": version,
        "tombstone": tombstone,
        "keep_versions": keep_versions,
        "keep_until": keep_until,
        "expire_at": expire_at,
        "erases_subject": erases_subject,
    });
    if let Some(cross_check) = stated.cross_check {
        facts["cross_check"] = cross_check.into();
    }
    let timeline = stated.timeline.map(|timeline| ("timeline", Some(timeline)));
    for (name, bytes) in [("key", key), ("subject", subject)].into_iter().chain(timeline) {
        match bytes.map(str::from_utf8).transpose() {
            Ok(text) => facts[name] = text.into(),
            Err(_) => facts[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes.unwrap_or_default()).into(),
        }
    }
    facts
}
