//! Judges the records that the evaluator is sure of, and hands the others on.

use std::sync::Arc;

use bumpalo::Bump;
use cel::Context;
use weir_cleaner::{Facts, Failure, Judge, PartitionName, SegmentView, Verdict};
use weir_json_scan::KnownNames;
use weir_log::{Record, Size};
use weir_schema::{Decoders, Scalar, Scalars, Undecoded};

use super::fields::{JsonReader, KnownFields, ROOT, Slots};
use super::run::Surroundings;
use super::value::{COST_OF_A_JSON_BYTE, Stop, Value};
use crate::printable;
use crate::script::Compiled;
use crate::script::interpreter::{contained, root_context};
use crate::script::meter::{Meter, VALUE_COST};

/// A record that costs more than this and a multiple of its size goes to the interpreter, which watches the time.
const ALLOWANCE: Size = Size::mib(1);
const ALLOWANCE_PER_BYTE: u64 = 256;

/// The most that an arena holds on to between calls.
const KEPT_ARENA: Size = Size::mib(4);

pub struct Evaluator {
    script: Arc<Compiled>,
    topic: String,
    partition: u32,
    context: Context<'static, 'static>,
    meter: Arc<Meter>,
    /// What the last call made, which its verdicts borrow.
    arena: Bump,
    /// Set if values are Avro or Protobuf, and not JSON.
    scalars: Option<ScalarSource>,
    fallback: Box<dyn Judge>,
}

/// Reads fields straight from Avro or Protobuf.
pub struct ScalarSource {
    decoders: Decoders,
    /// Each field's place among the [`Scalars`], and its slot.
    places: Vec<(usize, usize)>,
}

impl ScalarSource {
    /// `None` unless all that the script reads of the value is some fields at its top.
    pub fn new(script: &Compiled, decoders: Decoders) -> Option<Self> {
        let root = &script.program.fields.root;
        let mut places = Vec::new();
        for (name, field) in &root.fields {
            places.push((script.reads.value.slot_of(name).filter(|_| field.fields.is_empty())?, field.slot));
        }
        // Without a field to show for it, a value may not have been decoded at all.
        (!root.is_whole && !places.is_empty()).then_some(Self { decoders, places })
    }

    /// Says whether the record has them all.
    #[inline]
    fn fill<'a>(&mut self, record: &Record<'a>, arena: &'a Bump, slots: &mut Slots<'a>) -> Result<bool, Failure> {
        let mut scalars = Scalars::default();
        match self.decoders.scalars(record, &mut scalars) {
            Ok(true) => {}
            // Asking again would wait for the registry again.
            Err(Undecoded::Unavailable(cause)) => return Err(Failure::Unavailable(printable(cause.as_bytes()))),
            Ok(false) | Err(_) => return Ok(false),
        }
        slots[ROOT] = Some(&Value::Map(&[]));
        for &(place, slot) in &self.places {
            slots[slot] = Some(match scalars[place] {
                Some(Scalar::Null) => &Value::Null,
                Some(Scalar::Bool(flag)) => Value::flag(flag),
                Some(Scalar::Integer(number)) => arena.alloc(Value::Int(number)),
                Some(Scalar::Text(text)) => arena.alloc(Value::Text(text)),
                Some(Scalar::Symbol(name)) => arena.alloc(Value::Text(arena.alloc_str(name))),
                None => return Ok(false),
            });
        }
        Ok(true)
    }
}

impl Evaluator {
    pub fn new(
        script: Arc<Compiled>,
        partition: PartitionName<'_>,
        scalars: Option<ScalarSource>,
        fallback: Box<dyn Judge>,
    ) -> Self {
        let meter = Arc::default();
        let context = root_context(&script, partition, &meter);
        let topic = partition.topic.into();
        Self { script, topic, partition: partition.index, context, meter, arena: Bump::new(), scalars, fallback }
    }
}

impl Judge for Evaluator {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        let Self { script, topic, partition, context, meter, arena, scalars, fallback } = self;
        // A reset keeps the largest chunk.
        if arena.allocated_bytes() > KEPT_ARENA.as_usize() {
            *arena = Bump::new();
        } else {
            arena.reset();
        }
        let json = JsonReader { arena, meter, format: script.value_format };
        let around =
            Surroundings { json, patterns: &script.patterns, interpreter: context, topic, partition: *partition };
        let mut verdicts = Vec::with_capacity(records.len());
        let declined = contained(|| evaluate_all(script, &around, scalars.as_mut(), records, &mut verdicts))??;
        if !declined.is_empty() {
            let answers = fallback.describe(&Vec::from_iter(declined.iter().map(|&place| records[place])))?;
            assert_eq!(answers.len(), declined.len(), "a script answers for each record");
            for (place, answer) in declined.into_iter().zip(answers) {
                verdicts[place] = answer;
            }
        }
        Ok(verdicts)
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        self.fallback.delete_segment(view)
    }
}

/// Adds a verdict for each record, and returns the places of those that are yet to be filled in.
fn evaluate_all<'a>(
    script: &'a Compiled,
    around: &Surroundings<'a>,
    mut scalars: Option<&mut ScalarSource>,
    records: &[Record<'a>],
    verdicts: &mut Vec<Verdict<'a>>,
) -> Result<Vec<usize>, Failure> {
    let JsonReader { arena, meter, .. } = around.json;
    let memory = script.limits.memory;
    let reads_value = script.reads.variables.contains("value");
    let mut slots = vec![None; script.program.fields.slots];
    let mut known = Vec::from_iter(slots.iter().map(|_| KnownNames::default()));
    let mut declined = Vec::new();
    for (place, record) in records.iter().enumerate() {
        let size = record.size().0;
        meter.reset(memory.min(ALLOWANCE + Size(size * ALLOWANCE_PER_BYTE)));
        slots.fill(None);

        let has_room = meter.charge(VALUE_COST + size as usize * COST_OF_A_JSON_BYTE).is_ok()
            && Size(arena.allocated_bytes() as u64) <= memory;
        let is_read = has_room
            && match (record.value, &mut scalars) {
                (None, _) => true,
                (Some(_), Some(scalars)) => scalars.fill(record, arena, &mut slots)?,
                (Some(value), None) => {
                    !reads_value || read_json(script, around.json, value, &mut known, &mut slots).is_ok()
                }
            };
        verdicts.push(Ok(Facts::of(record)));
        let Some(Ok(facts)) = verdicts.last_mut() else { unreachable!("it has just been added") };
        if !is_read || script.program.state(around, record, &slots, facts).is_err() {
            declined.push(place);
        }
    }
    Ok(declined)
}

#[inline]
fn read_json<'a>(
    script: &Compiled,
    json: JsonReader<'a>,
    bytes: &'a [u8],
    known: &mut KnownFields,
    slots: &mut Slots<'a>,
) -> Result<(), Stop> {
    match json.parse(bytes, &script.program.fields.root, known, slots)? {
        // Only a null value may pass for one.
        Value::Null => return Err(Stop::Unsure),
        value => slots[ROOT] = Some(value),
    }
    Ok(())
}
