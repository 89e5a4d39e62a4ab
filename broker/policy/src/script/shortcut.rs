//! Answers a plain script straight from a record's Avro or Protobuf. Any unusual record takes the way through JSON.

use std::io::Write;
use std::ops::Range;

use weir_cleaner::{Facts, Failure, Judge, SegmentView, Verdict};
use weir_log::Record;
use weir_schema::{Decoders, Scalar, Scalars, Undecoded, Wanted};

use super::EXPRESSIONS;
use super::plain::PlainScript;
use crate::printable;

#[derive(Clone, Copy)]
enum Fact {
    Key,
    Subject,
    Version,
    KeepVersions,
    Tombstone,
    ErasesSubject,
}

/// One expression: a field of the value, or whether that is a certain string.
pub struct Reading {
    fact: Fact,
    slot: usize,
    equals: Option<String>,
}

impl Reading {
    /// `None` unless each of the script's expressions is one.
    pub fn all_of(script: &PlainScript, wanted: &Wanted) -> Option<Vec<Self>> {
        let mut readings = Vec::new();
        for (place, plain) in &script.0 {
            let fact = match EXPRESSIONS[*place] {
                "key" => Fact::Key,
                "subject" => Fact::Subject,
                "version" => Fact::Version,
                "keep_versions" => Fact::KeepVersions,
                "tombstone" => Fact::Tombstone,
                "erases_subject" => Fact::ErasesSubject,
                _ => return None,
            };
            let [name] = plain.path.as_slice() else { return None };
            readings.push(Self { fact, slot: wanted.slot_of(name)?, equals: plain.equals.clone() });
        }
        Some(readings)
    }

    #[inline]
    fn of<'r, 's>(&self, fields: &Scalars<'r, 's>) -> Option<Scalar<'r, 's>> {
        match (fields[self.slot]?, &self.equals) {
            (field, None) => Some(field),
            (Scalar::Text(text), Some(expected)) => Some(Scalar::Bool(text == expected)),
            (Scalar::Symbol(name), Some(expected)) => Some(Scalar::Bool(name == expected)),
            _ => None,
        }
    }
}

pub struct ShortcutJudge {
    readings: Vec<Reading>,
    decoders: Decoders,
    /// The judge that decodes to JSON.
    general: Box<dyn Judge>,
    /// The last call's keys and subjects that are not in their records as text, back to back.
    buffer: Vec<u8>,
    /// For each of those, its record's position, which of the two it is, and where it is in the buffer.
    spelt: Vec<(usize, Fact, Range<usize>)>,
}

impl ShortcutJudge {
    pub fn new(readings: Vec<Reading>, decoders: Decoders, general: Box<dyn Judge>) -> Self {
        Self { readings, decoders, general, buffer: Vec::new(), spelt: Vec::new() }
    }

    /// Sets the record's `facts`, or some of them if it says that it could not.
    #[inline]
    fn read<'a>(&mut self, position: usize, record: &Record<'a>, facts: &mut Facts<'a>) -> Result<bool, Undecoded> {
        let mut fields = Scalars::default();
        if !self.decoders.scalars(record, &mut fields)? {
            return Ok(false);
        }
        for reading in &self.readings {
            let Some(field) = reading.of(&fields) else { return Ok(false) };
            let start = self.buffer.len();
            match (reading.fact, field) {
                (Fact::Key, Scalar::Text(text)) => facts.key = Some(text.as_bytes()),
                (Fact::Key, Scalar::Null) => facts.key = None,
                (Fact::Subject, Scalar::Text(text)) => facts.subject = Some(text.as_bytes()),
                (Fact::Subject | Fact::Version, Scalar::Null) => {}
                (Fact::Key | Fact::Subject, Scalar::Symbol(name)) => self.buffer.extend_from_slice(name.as_bytes()),
                (Fact::Key | Fact::Subject, Scalar::Integer(number)) => {
                    write!(self.buffer, "{number}").expect("writing to memory cannot fail");
                }
                (Fact::Version, Scalar::Integer(number)) => facts.version = Some(number),
                (Fact::KeepVersions, Scalar::Integer(number)) => facts.keep_versions = number,
                (Fact::Tombstone, Scalar::Bool(flag)) => facts.tombstone = flag,
                (Fact::ErasesSubject, Scalar::Bool(flag)) => facts.erases_subject = flag,
                _ => return Ok(false),
            }
            if self.buffer.len() > start {
                self.spelt.push((position, reading.fact, start..self.buffer.len()));
            }
        }
        Ok(true)
    }
}

impl Judge for ShortcutJudge {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        self.buffer.clear();
        self.spelt.clear();
        let mut verdicts: Vec<Verdict<'a>> = Vec::with_capacity(records.len());
        let mut unusual = Vec::new();
        for (position, record) in records.iter().enumerate() {
            let mut facts = Facts::of(record);
            match self.read(position, record, &mut facts) {
                Ok(true) => {}
                // Asking again would wait for the registry again.
                Err(Undecoded::Unavailable(cause)) => return Err(Failure::Unavailable(printable(cause.as_bytes()))),
                Ok(false) | Err(_) => unusual.push(position),
            }
            verdicts.push(Ok(facts));
        }
        for (position, fact, span) in &self.spelt {
            let Ok(facts) = &mut verdicts[*position] else { unreachable!("no verdict is an error yet") };
            let text = if let Fact::Key = fact { &mut facts.key } else { &mut facts.subject };
            *text = Some(&self.buffer[span.clone()]);
        }
        if !unusual.is_empty() {
            let answers = self.general.describe(&Vec::from_iter(unusual.iter().map(|&position| records[position])))?;
            assert_eq!(answers.len(), unusual.len(), "a script answers for each record");
            for (position, answer) in unusual.into_iter().zip(answers) {
                verdicts[position] = answer;
            }
        }
        Ok(verdicts)
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        self.general.delete_segment(view)
    }
}
