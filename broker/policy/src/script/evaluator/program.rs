//! A script's trees, and the facts that their values state.

use weir_cleaner::Facts;
use weir_log::Record;
use weir_schema::Wanted;

use super::fields::{Fields, JsonReader, Slots};
use super::run::{Run, Surroundings};
use super::tree::{Node, TreeBuilder};
use super::value::{Stop, Value, sorted};
use crate::Format;
use crate::script::compile::Expression;
use crate::script::nulls::Contents;
use crate::script::results;

#[derive(Clone, Copy)]
enum Fact {
    Key,
    Version,
    Tombstone,
    KeepVersions,
    KeepUntil,
    ExpireAt,
    Subject,
    ErasesSubject,
}

/// In the order of [`EXPRESSIONS`](crate::script::EXPRESSIONS).
const FACTS: [Fact; 8] = [
    Fact::Key,
    Fact::Version,
    Fact::Tombstone,
    Fact::KeepVersions,
    Fact::KeepUntil,
    Fact::ExpireAt,
    Fact::Subject,
    Fact::ErasesSubject,
];

/// One [`Expression`], ready to run.
struct Statement {
    fact: Fact,
    tree: Node,
    on_null: Option<Node>,
    contents: Option<Contents>,
}

pub struct Program {
    statements: Vec<Statement>,
    pub(super) fields: Fields,
}

impl Program {
    pub fn new(expressions: &[Option<Expression>], wanted: &Wanted) -> Self {
        let mut fields = Fields::of(wanted);
        let mut builder = TreeBuilder { fields: &mut fields, locals: Vec::new() };
        let mut statements = Vec::new();
        for (fact, expression) in FACTS.into_iter().zip(expressions) {
            let Some(Expression { guarded, on_null, contents, .. }) = expression else { continue };
            let on_null = on_null.as_ref().map(|tree| builder.build(tree));
            statements.push(Statement { fact, tree: builder.build(guarded), on_null, contents: contents.clone() });
        }
        Self { statements, fields }
    }

    /// Sets the `facts` of a record whose `slots` are filled, which start as the default ones.
    #[inline]
    pub(super) fn state<'a>(
        &'a self,
        around: &Surroundings<'a>,
        record: &Record<'a>,
        slots: &Slots<'a>,
        facts: &mut Facts<'a>,
    ) -> Result<(), Stop> {
        let mut run = Run::new(around, record, slots);
        let meter = around.json.meter;
        for Statement { fact, tree, on_null, contents } in &self.statements {
            if record.value.is_some() {
                fact.set(run.evaluate(tree)?, facts, around.json)?;
            } else if !contents.as_ref().is_some_and(|contents| contents.are_missing_from(record)) {
                let outcome = run.evaluate(on_null.as_ref().unwrap_or(tree));
                match (outcome, meter.take_use_of_value()) {
                    (Err(Stop::Fails), true) => {}
                    (outcome, _) => fact.set(outcome?, facts, around.json)?,
                }
            }
        }
        meter.check().map_err(|_| Stop::Unsure)
    }
}

impl Fact {
    #[inline(always)]
    fn set<'a>(self, value: &'a Value<'a>, facts: &mut Facts<'a>, json: JsonReader<'a>) -> Result<(), Stop> {
        let deadline = |time| results::deadline(time, json.meter).map(Some).map_err(|_| Stop::Unsure);
        let value = value.unwrapped();
        match (self, *value) {
            (Self::Key, _) => facts.key = text(value, json)?,
            (Self::Subject, _) => facts.subject = text(value, json)?,
            (Self::Version, Value::Int(number)) => facts.version = Some(number),
            (Self::Version, Value::Time(time)) => {
                facts.version = Some(time.timestamp_nanos_opt().ok_or(Stop::Unsure)?);
                facts.timeline = (json.format == Format::Registry).then_some(results::TIMELINE_OF_TIMES);
            }
            (Self::Tombstone, Value::Bool(flag)) => facts.tombstone = flag,
            (Self::Tombstone, Value::Null) => facts.tombstone = false,
            (Self::ErasesSubject, Value::Bool(flag)) => facts.erases_subject = flag,
            (Self::KeepVersions, Value::Int(number)) => facts.keep_versions = number,
            (Self::KeepUntil, Value::Time(time)) => facts.keep_until = deadline(time.fixed_offset())?,
            (Self::ExpireAt, Value::Time(time)) => facts.expire_at = deadline(time.fixed_offset())?,
            (_, Value::Null) => {}
            _ => return Err(Stop::Unsure),
        }
        Ok(())
    }
}

/// A key or a subject, spelt as [`results::text`] does.
#[inline(always)]
fn text<'a>(value: &'a Value<'a>, json: JsonReader<'a>) -> Result<Option<&'a [u8]>, Stop> {
    Ok(Some(match *value {
        Value::Null => return Ok(None),
        Value::Text(text) => text.as_bytes(),
        Value::Bytes(bytes) => bytes,
        Value::Int(number) => json.arena.alloc_slice_copy(itoa::Buffer::new().format(number).as_bytes()),
        _ => {
            let mut spelt = Vec::with_capacity(128);
            write_canonical(value, json, &mut spelt)?;
            json.arena.alloc_slice_copy(&spelt)
        }
    }))
}

fn write_canonical<'a>(value: &'a Value<'a>, json: JsonReader<'a>, out: &mut Vec<u8>) -> Result<(), Stop> {
    match *json.open(value)? {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(flag) => write_scalar(&flag, out),
        Value::Int(number) => write_scalar(&number, out),
        Value::Text(text) => write_scalar(&text, out),
        Value::List(items) => {
            out.push(b'[');
            for (place, item) in items.iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                write_canonical(item, json, out)?;
            }
            out.push(b']');
        }
        Value::Map(entries) => {
            out.push(b'{');
            for (place, (name, item)) in sorted(entries).into_iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                write_scalar(&name, out);
                out.push(b':');
                write_canonical(json.arena.alloc(item), json, out)?;
            }
            out.push(b'}');
        }
        _ => return Err(Stop::Unsure),
    }
    Ok(())
}

fn write_scalar(scalar: &impl serde::Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, scalar).expect("writing to memory cannot fail");
}
