//! Where a change is in its database's order of commits.
//!
//! Neither a log's position nor a commit's time is enough alone: positions start over when a log is reset or a server
//! is replaced, and clocks are set back. So each change has both, and counts as older only if they agree.

use serde_json::Value;

use crate::message::Source;

pub struct Position {
    /// What counted it.
    pub timeline: String,
    pub version: i64,
    pub cross_check: i64,
}

impl Position {
    /// `None` where the order of commits cannot be known.
    pub fn of(source: &Source<'_>) -> Option<Self> {
        // A transform can present a snapshot's rows as inserts.
        let is_streamed = matches!(source.snapshot, Value::Null | Value::Bool(false)) || source.snapshot == "false";
        match &*source.connector {
            "postgresql" if is_streamed => Self::in_postgres(source),
            "mysql" if is_streamed => Self::in_mysql(source),
            _ => None,
        }
    }

    /// `sequence` has where the previous commit ended, and where the change was written. That may be long before
    /// its commit, as when an insert waits for another transaction's key. The larger of the two lies between the
    /// previous commit and the change's own, and so follows the order of commits.
    fn in_postgres(source: &Source<'_>) -> Option<Self> {
        let [last_commit, written]: [&str; 2] = serde_json::from_str(source.sequence.as_str()?).ok()?;
        Some(Self {
            timeline: format!("postgresql {}", source.name),
            version: i64::max(last_commit.parse().ok()?, written.parse().ok()?),
            cross_check: microseconds(source),
        })
    }

    /// Here the time is the version, so that on a tie the later record wins. Without GTIDs a time is in whole
    /// seconds, within which a log can be reset. `row` is of no use: it starts over within a compressed transaction.
    fn in_mysql(source: &Source<'_>) -> Option<Self> {
        let (counter, position) = match source.gtid.as_str() {
            Some(gtid) => {
                let (server, transaction) = gtid.rsplit_once(':')?;
                (server.to_owned(), transaction.parse().ok()?)
            }
            None => {
                let (log, file_number) = source.file.as_str()?.rsplit_once('.')?;
                let file_number: i32 = file_number.parse().ok()?;
                let byte: u32 = source.pos.as_u64()?.try_into().ok()?;
                (format!("{} {log}", source.server_id), i64::from(file_number) << 32 | i64::from(byte))
            }
        };
        Some(Self {
            timeline: format!("mysql {} {counter}", source.name),
            version: microseconds(source),
            cross_check: position,
        })
    }
}

/// Debezium has given `ts_us` only since its version 2.6.
fn microseconds(source: &Source<'_>) -> i64 {
    source.ts_us.as_i64().or_else(|| source.ts_ms.as_i64()?.checked_mul(1000)).unwrap_or(0)
}
