//! Stock plugin: compacts Debezium's topics as Kafka does, and keeps a replay from undoing newer changes.
//!
//! Once a connector has caught up, the last record of each key is right. So an earlier record wins only where the
//! later one is known to be an older change. Every other record has Kafka's facts.

mod message;
mod position;

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_sdk::{Config, Facts, Parts, Policy, Record, Result};
use weir_values::canonical::bare;
use weir_values::pointers::{Field, Fields, Picked};

use message::{Change, Images, Message, Operation};
use position::Position;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    subject: Option<String>,
}

struct Debezium {
    subject: Option<Column>,
}

impl Policy for Debezium {
    fn new(config: &Config) -> Result<Self> {
        let Settings { subject } = config.parse()?;
        let subject = subject.as_deref().map(Column::new).transpose();
        Ok(Self { subject: subject.map_err(|error| format!("subject: {error}"))? })
    }

    fn describe<'a>(&'a self, record: &Record<'a>) -> Result<Facts<'a>> {
        let message = Message::read(record.value());
        let mut facts = match &message {
            Message::Null => Facts::new().tombstone(true),
            Message::Other(_) => Facts::new(),
            Message::Change(change) => facts_of(change, record.key().is_some()),
        };
        if let Some(column) = &self.subject {
            facts.subject = column.subject(&message, record.key()).map_err(|error| format!("subject: {error}"))?;
        }
        Ok(facts)
    }

    fn reads(&self) -> Parts {
        Parts::KEY | Parts::VALUE
    }
}

weir_sdk::export!(Debezium);

fn facts_of(change: &Change<'_>, has_key: bool) -> Facts<'static> {
    let facts = match change.op {
        Operation::Truncate | Operation::LogicalMessage => return Facts::new().no_key(),
        // A snapshot reads a row as it is now, whatever its position says.
        Operation::Read => return Facts::new(),
        Operation::Create | Operation::Update => Facts::new(),
        // In a table without a primary key a delete hides nothing, and so must never be spent.
        Operation::Delete => Facts::new().tombstone(has_key),
    };
    match Position::of(&change.source) {
        Some(Position { timeline, version, cross_check }) => {
            facts.version(version).timeline(timeline.into_bytes()).cross_check(cross_check)
        }
        None => facts,
    }
}

/// A pointer into a row.
struct Column {
    fields: Fields,
    field: Field,
}

impl Column {
    fn new(pointer: &str) -> Result<Self> {
        if let Some(column) = pointer.strip_prefix("/after/").or(pointer.strip_prefix("/before/")) {
            return Err(format!("the pointer goes into the row, so write /{column}").into());
        }
        let mut fields = Fields::default();
        let field = fields.add(pointer)?;
        Ok(Self { fields, field })
    }

    fn subject<'a>(&self, message: &Message<'a>, key: Option<&'a [u8]>) -> Result<Option<Cow<'a, [u8]>>> {
        // The row as it was counts too: an update that takes a person's id out still carries their data.
        let rows = match message {
            Message::Null => [None; 3],
            Message::Change(change) => [None, change.after.map(bytes), change.before.map(bytes)],
            Message::Other(value) => {
                let Images { before, after } = Images::of(value);
                [Some(*value), after.map(bytes), before.map(bytes)]
            }
        };
        for row in rows.into_iter().flatten() {
            if let Some(json) = self.find(row)? {
                return bare(json).map(Some);
            }
        }
        // A null has no row, and a flattened row may have lost the columns of its key. A key need not be JSON.
        let in_key = key.and_then(|key| self.find(message::without_schema(key)).ok()?);
        in_key.map(bare).transpose()
    }

    fn find<'a>(&self, row: &'a [u8]) -> Result<Option<&'a str>> {
        let mut picked = Picked::default();
        self.fields.pick(row, &mut picked)?;
        Ok(picked.get(self.field).filter(|&json| json != "null"))
    }
}

fn bytes(row: &RawValue) -> &[u8] {
    row.get().as_bytes()
}

#[cfg(test)]
mod tests;
