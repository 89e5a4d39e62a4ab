//! Stock plugin: ranks Debezium's JSON change events by their place in the database's own log, so
//! that a connector which replays old events can neither undo a change nor a delete.

use std::borrow::Cow;

use serde::Deserialize;
use weir_sdk::{Config, Facts, Parts, Policy, Record, Result, Timestamp};

/// A binlog position packs into a version as file, byte and row.
const FILE_BITS: u32 = 20;
const POSITION_BITS: u32 = 32;
const ROW_BITS: u32 = 11;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {}

/// An envelope, or with `schemas.enable` the wrapper around one.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, default, deserialize_with = "present")]
    payload: Option<Option<Box<Envelope<'a>>>>,
    #[serde(borrow)]
    op: Option<Cow<'a, str>>,
    #[serde(borrow)]
    source: Option<Source<'a>>,
}

#[derive(Default, Deserialize)]
struct Source<'a> {
    lsn: Option<i64>,
    #[serde(borrow)]
    file: Option<Cow<'a, str>>,
    pos: Option<u32>,
    row: Option<u32>,
}

/// Keeps a null apart from a missing field.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

struct Debezium;

impl Policy for Debezium {
    fn new(config: &Config) -> Result<Self> {
        config.parse().map(|Settings {}| Self)
    }

    fn describe<'a>(&'a self, record: &Record<'a>) -> Result<Facts<'a>> {
        let Some(Envelope { op, source, .. }) = record.value().map(envelope).transpose()?.flatten() else {
            // The null after a delete has no position, so a replay of it cannot be told from the
            // first. It competes with nothing and just goes; the delete event does the deleting.
            return Ok(Facts::new().no_key().tombstone(false).expire_at(Timestamp(0)));
        };
        let op = op.ok_or("it has no `op`, so it is not a change event")?;
        match (&*op, source.unwrap_or_default().version()?) {
            // In a table without a primary key a delete hides nothing, and so must never be spent.
            ("c" | "u" | "r" | "d", Some(version)) => {
                Ok(Facts::new().version(version).tombstone(op == "d" && record.key().is_some()))
            }
            // An incremental snapshot reads the row as it is now, outside the database's log.
            ("r", None) => Ok(Facts::new()),
            // A truncation or a message is about no one row.
            ("t" | "m", _) => Ok(Facts::new().no_key()),
            ("c" | "u" | "d", None) => Err("its source has neither `lsn`, nor `file` and `pos`".into()),
            _ => Err("its `op` is none of c, u, r, d, t and m".into()),
        }
    }

    fn reads(&self) -> Parts {
        Parts::KEY | Parts::VALUE
    }
}

weir_sdk::export!(Debezium);

/// `None` for a null, whether or not a schema is wrapped around it.
fn envelope(value: &[u8]) -> Result<Option<Envelope<'_>>> {
    let parsed =
        serde_json::from_slice(value).map_err(|error| format!("it is not a Debezium envelope in JSON: {error}"))?;
    Ok(match parsed {
        Some(Envelope { payload: Some(payload), .. }) => payload.map(|envelope| *envelope),
        bare => bare,
    })
}

impl Source<'_> {
    fn version(&self) -> Result<Option<i64>> {
        let (None, Some(file), Some(position)) =
            (self.lsn, self.file.as_deref().filter(|file| !file.is_empty()), self.pos)
        else {
            return Ok(self.lsn);
        };
        let number = file
            .rsplit('.')
            .next()
            .and_then(|digits| digits.parse::<u32>().ok())
            .filter(|number| number >> FILE_BITS == 0);
        let number = number.ok_or("its binlog file's name does not end in a number below 1048576")?;
        // Rows past the last that fits are tied, and the later record wins.
        let row = self.row.unwrap_or(0).min((1 << ROW_BITS) - 1);
        Ok(Some((i64::from(number) << POSITION_BITS | i64::from(position)) << ROW_BITS | i64::from(row)))
    }
}

#[cfg(test)]
mod tests {
    use weir_sdk::testing::Harness;

    use super::*;

    fn facts(value: &str) -> Result<(Option<i64>, bool), String> {
        let plugin = Harness::<Debezium>::new("{}").unwrap();
        let facts = plugin
            .describe(Record::new().with_key(b"k").with_value(value.as_bytes()))
            .map_err(|error| error.to_string())?;
        Ok((facts.version, facts.tombstone == Some(true)))
    }

    #[test]
    fn an_envelope_reads_the_same_with_or_without_its_schema() {
        let event = r#"{"before": {"op": 1}, "after": null, "source": {"lsn": 24023128, "xmin": null}, "op": "d"}"#;
        assert_eq!(facts(event), Ok((Some(24_023_128), true)));
        assert_eq!(facts(&format!(r#"{{"schema": {{"fields": []}}, "payload": {event}}}"#)), facts(event));
        assert_eq!(facts(r#"{"schema": null, "payload": null}"#), Ok((None, false)));
    }

    #[test]
    fn binlog_positions_rank_by_file_then_byte_then_row() {
        let places = [(9, 4, 0), (9, 4, 1), (9, 4, 99_999), (9, 5, 0), (9, u32::MAX, 0), (10, 4, 0), (1_048_575, 4, 0)];
        let versions = places.map(|(file, pos, row)| {
            facts(&format!(r#"{{"op": "u", "source": {{"file": "db.1-bin.{file:06}", "pos": {pos}, "row": {row}}}}}"#))
                .unwrap()
                .0
        });
        assert!(versions.is_sorted_by(|a, b| a < b) && versions[0] > Some(0));
    }

    #[test]
    fn an_event_that_cannot_be_ranked_is_an_error_unless_it_is_a_snapshot() {
        assert_eq!(facts(r#"{"op": "r", "source": {"lsn": null}}"#), Ok((None, false)));
        for (value, cause) in [
            (r#"{"op": "d", "source": {}}"#, "neither `lsn`"),
            (r#"{"op": "u", "source": {"file": "bin", "pos": 4}}"#, "binlog file"),
            (r#"{"op": "x", "source": {"lsn": 1}}"#, "none of"),
            (r#"{"id": 1}"#, "no `op`"),
            ("avro", "not a Debezium envelope"),
        ] {
            assert!(facts(value).unwrap_err().contains(cause), "{value}");
        }
    }
}
