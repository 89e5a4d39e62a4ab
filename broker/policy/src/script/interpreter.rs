//! Has the `cel` crate run a script: binds what that reads of a record or segment, and gathers its answers.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use cel::common::types::{CelBool, CelBytes, CelInt, CelMap, CelMapKey, CelNull, CelString, CelTimestamp};
use cel::common::value::Val;
use cel::objects::OptionalValue;
use cel::{Context, ExecutionError, IdedExpr, Value};
use chrono::DateTime;
use weir_cleaner::{Facts, Failure, Judge, PartitionName, SegmentView, Verdict};
use weir_log::{Record, Timestamp};

use super::compile::Expression;
use super::meter::Meter;
use super::{Compiled, errors, functions, json, results};
use crate::formats::with_remedy;
use crate::{Format, printable};

pub struct Interpreter {
    script: Arc<Compiled>,
    root: Context<'static, 'static>,
    meter: Arc<Meter>,
    /// The last call's, which its verdicts borrow.
    answers: Vec<Result<Answer, String>>,
}

struct Answer {
    /// All but the key and the subject.
    facts: Facts<'static>,
    /// `None` if the script leaves the key alone.
    key: Option<Option<Vec<u8>>>,
    subject: Option<Vec<u8>>,
}

/// Turns an expression's result into its fact.
type Reader<T> = fn(Value, &Meter) -> Result<T, String>;

/// The variables for one record or segment.
struct Scope<'a> {
    context: Context<'a, 'static>,
    meter: &'a Meter,
    /// Variables that could not be bound, and why. Only reading one is an error.
    unreadable: Vec<(&'static str, String)>,
    /// The record that the variables are from, if its value is null.
    null: Option<Record<'a>>,
}

/// What an expression says of its fact.
enum Stated<T> {
    /// Nothing: there is no expression, or it does not apply to a null value.
    Default,
    Null,
    Value(T),
}

impl<T> Stated<T> {
    fn value(self) -> Option<T> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

impl Stated<bool> {
    fn or(self, default: bool) -> bool {
        if let Self::Default = self { default } else { self.value().unwrap_or(false) }
    }
}

/// The functions and the variables that are the same for all of a partition's records.
pub fn root_context(script: &Compiled, partition: PartitionName<'_>, meter: &Arc<Meter>) -> Context<'static, 'static> {
    let mut root = Context::with_env(script.env.clone());
    functions::install(&mut root, meter, &script.patterns);
    root.add_variable_as_val("topic", text(partition.topic));
    root.add_variable_as_val("partition", int(partition.index.into()));
    root.add_variable_as_val("forever", Box::new(CelTimestamp::from(results::forever())));
    root
}

impl Interpreter {
    pub fn new(script: Arc<Compiled>, partition: PartitionName<'_>) -> Self {
        let meter = Arc::default();
        Self { root: root_context(&script, partition, &meter), script, meter, answers: Vec::new() }
    }

    /// Whether any record so far has met a rule that the first release did not have.
    pub fn saw_new_meaning(&self) -> bool {
        self.meter.saw_new_meaning()
    }

    fn scope(&self) -> Scope<'_> {
        self.meter.reset(self.script.limits.memory);
        Scope { context: self.root.new_inner_scope(), meter: &self.meter, unreadable: Vec::new(), null: None }
    }

    fn answer(&self, record: &Record<'_>) -> Result<Answer, String> {
        let mut scope = Scope { null: record.value.is_none().then_some(*record), ..self.scope() };
        for name in ["key", "value", "key_bytes", "value_bytes", "headers", "timestamp", "offset"] {
            if self.script.reads.variables.contains(name) {
                scope.bind(name, self.variable(name, record));
            }
        }
        let [key, version, tombstone, keep_versions, keep_until, expire_at, subject, erases_subject, _] =
            &self.script.expressions;
        let version = scope.read(version, results::version)?.value();
        // A new schema can make a number a time, and then neither is newer for being larger.
        let is_decoded_time = self.script.value_format == Format::Registry && version.is_some_and(|it| it.is_time);
        let facts = Facts {
            key: None,
            version: version.map(|it| it.number),
            timeline: is_decoded_time.then_some(results::TIMELINE_OF_TIMES),
            cross_check: None,
            tombstone: scope.read(tombstone, results::flag)?.or(record.value.is_none()),
            keep_versions: scope.read(keep_versions, results::integer)?.value().unwrap_or(1),
            keep_until: scope.read(keep_until, results::time)?.value(),
            expire_at: scope.read(expire_at, results::time)?.value(),
            subject: None,
            erases_subject: scope.read(erases_subject, results::flag)?.or(false),
        };
        let key = match scope.read(key, results::text)? {
            Stated::Default => None,
            derived => Some(derived.value()),
        };
        Ok(Answer { facts, key, subject: scope.read(subject, results::text)?.value() })
    }

    fn variable(&self, name: &str, record: &Record<'_>) -> Result<Box<dyn Val>, String> {
        let part = if name.starts_with("key") { record.key } else { record.value };
        match (name, part) {
            ("offset", _) => Ok(int(record.offset.0)),
            ("timestamp", _) => time(record.timestamp).ok_or_else(|| "the record has no timestamp".into()),
            ("headers", _) => Ok(map(record.headers.map(|header| {
                let value =
                    header.value.map_or(null(), |value| str::from_utf8(value).map_or_else(|_| bytes(value), text));
                (String::from_utf8_lossy(header.key), value)
            }))),
            (_, None) => Ok(null()),
            ("key", Some(key)) => {
                str::from_utf8(key).map(text).map_err(|_| "the key is not UTF-8; read key_bytes".into())
            }
            ("value", Some(value)) if value.trim_ascii() == b"null" => {
                Err("the value is the text null, which would pass for a null value; read value_bytes".into())
            }
            ("value", Some(value)) => {
                json::parse(value, &self.script.reads.value, self.script.value_format, &self.meter)
                    .map_err(|cause| with_remedy(format!("the value is not JSON: {cause}"), record))
            }
            (_, Some(part)) => Ok(bytes(part)),
        }
    }

    fn decide(&self, expression: &Option<Expression>, view: &SegmentView<'_>) -> Result<bool, String> {
        let (mut scope, segment) = (self.scope(), view.segment);
        let time = |timestamp: Option<Timestamp>| timestamp.and_then(time).unwrap_or_else(null);
        let fields = [
            ("base_offset", int(segment.base_offset.0)),
            ("next_offset", int(segment.next_offset.0)),
            ("bytes", int(segment.size.0 as i64)),
            ("max_timestamp", time(segment.max_timestamp)),
            ("closed_at", time(segment.closed_at)),
            ("past_retention", Box::new(CelBool::from(view.past_retention))),
        ];
        scope.bind("segment", Ok(map(fields)));
        scope.bind("now", Ok(time(Some(view.now))));
        scope.bind("partition_bytes", Ok(int(view.partition_size.0 as i64)));
        scope.bind("groups", Ok(map(view.groups.iter().map(|(group, offset)| (group, int(offset.0))))));
        Ok(scope.read(expression, results::flag)?.or(view.past_retention))
    }
}

impl Judge for Interpreter {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        let (started, timeout) = (Instant::now(), self.script.limits.timeout);
        self.answers.clear();
        for record in records {
            let answer = contained(|| self.answer(record))?;
            self.answers.push(answer);
            if started.elapsed() > timeout {
                return Err(Failure::Timeout(format!(
                    "the script timed out after {timeout:?}; raise the policy's `timeout`"
                )));
            }
        }
        let verdict = |(answer, record): (&'a Result<Answer, String>, &Record<'a>)| {
            let Answer { facts, key, subject } = answer.as_ref().map_err(|cause| printable(cause.as_bytes()))?;
            Ok(Facts { key: key.as_ref().map_or(record.key, Option::as_deref), subject: subject.as_deref(), ..*facts })
        };
        Ok(self.answers.iter().zip(records).map(verdict).collect())
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        let [.., expression] = &self.script.expressions;
        contained(|| self.decide(expression, view).map_err(|cause| printable(cause.as_bytes())))
    }
}

pub fn contained<T>(evaluate: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(evaluate)).map_err(|_| Failure::Trap("the script's interpreter panicked".into()))
}

impl Scope<'_> {
    fn bind(&mut self, name: &'static str, value: Result<Box<dyn Val>, String>) {
        match value {
            Ok(value) => self.context.add_variable_as_val(name, value),
            Err(cause) => self.unreadable.push((name, cause)),
        }
    }

    fn read<T>(&self, expression: &Option<Expression>, read: Reader<T>) -> Result<Stated<T>, String> {
        let Some(expression) = expression else { return Ok(Stated::Default) };
        if let Some((null, contents)) = self.null.zip(expression.contents.as_ref())
            && contents.are_missing_from(&null)
        {
            return Ok(self.default_for_null());
        }
        let tree = self.null.and(expression.on_null.as_ref()).unwrap_or(&expression.guarded);
        let stated = self.evaluate(tree, &expression.source, read);
        let used_null = self.meter.take_use_of_value();
        match stated {
            Err(_) if used_null => Ok(self.default_for_null()),
            _ => stated.map_err(|cause| format!("{}: {cause}", expression.name)),
        }
    }

    fn default_for_null<T>(&self) -> Stated<T> {
        self.meter.note_new_meaning();
        Stated::Default
    }

    fn evaluate<T>(&self, tree: &IdedExpr, source: &str, read: Reader<T>) -> Result<Stated<T>, String> {
        let result = self.context.resolve(tree);
        self.meter.check()?;
        match present(result.map_err(|error| self.explain(&error, source))?) {
            Some(value) => read(value, self.meter).map(Stated::Value),
            None => Ok(Stated::Null),
        }
    }

    fn explain(&self, error: &ExecutionError, source: &str) -> String {
        let is_the_cause =
            |variable: &str| matches!(error, ExecutionError::UndeclaredReference(name) if name.as_str() == variable);
        match self.unreadable.iter().find(|(variable, _)| is_the_cause(variable)) {
            Some((_, cause)) => cause.clone(),
            None => errors::explain(error, source),
        }
    }
}

/// `None` for null, and for an optional that is empty.
fn present(value: Value) -> Option<Value> {
    match &value {
        Value::Null => None,
        Value::Opaque(opaque) => {
            opaque.downcast_ref::<OptionalValue>().map_or(Some(value.clone()), |it| present(it.value()?.clone()))
        }
        _ => Some(value),
    }
}

fn null() -> Box<dyn Val> {
    Box::new(CelNull)
}

fn int(number: i64) -> Box<dyn Val> {
    Box::new(CelInt::from(number))
}

fn text(text: &str) -> Box<dyn Val> {
    Box::new(CelString::from(text.to_owned()))
}

fn bytes(bytes: &[u8]) -> Box<dyn Val> {
    Box::new(CelBytes::from(bytes.to_vec()))
}

fn time(timestamp: Timestamp) -> Option<Box<dyn Val>> {
    let time = DateTime::from_timestamp_millis(timestamp.0).filter(|_| timestamp.0 >= 0)?;
    Some(Box::new(CelTimestamp::from(time.fixed_offset())))
}

/// Of entries with one name, the last wins.
fn map(entries: impl IntoIterator<Item = (impl AsRef<str>, Box<dyn Val>)>) -> Box<dyn Val> {
    let entries = entries.into_iter().map(|(name, value)| (CelMapKey::from(name.as_ref().to_owned()), value));
    Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
}
