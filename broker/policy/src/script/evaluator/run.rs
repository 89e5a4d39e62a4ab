//! Evaluates a tree for one record.

use cel::Context;
use chrono::DateTime;
use regex::Regex;
use weir_log::Record;

use super::bridge::{self, MAX_ARGUMENTS};
use super::fields::{JsonReader, ROOT, Slots};
use super::tree::{Access, Call, Collect, Fold, Gives, Node, Variable};
use super::value::{Entry, Outcome, Stop, Value, find, sorted};
use crate::script::guards::Guard;
use crate::script::results;

/// What stays the same from record to record.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub json: JsonReader<'a>,
    pub patterns: &'a [Regex],
    pub interpreter: &'a Context<'static, 'static>,
    pub topic: &'a str,
    pub partition: u32,
}

pub struct Run<'r, 'a> {
    around: &'r Surroundings<'a>,
    record: &'r Record<'a>,
    slots: &'r Slots<'a>,
    /// These two take time to work out, and a loop may ask again and again.
    key: Option<Outcome<'a>>,
    headers: Option<&'a Value<'a>>,
    locals: Vec<&'a Value<'a>>,
}

impl<'r, 'a> Run<'r, 'a> {
    #[inline]
    pub fn new(around: &'r Surroundings<'a>, record: &'r Record<'a>, slots: &'r Slots<'a>) -> Self {
        Self { around, record, slots, key: None, headers: None, locals: Vec::new() }
    }

    /// Most operands are leaves, which are not worth a call.
    #[inline(always)]
    pub fn evaluate(&mut self, node: &'a Node) -> Outcome<'a> {
        match node {
            Node::Constant(value) => Ok(value),
            Node::Text(text) => Ok(self.keep(Value::Text(text))),
            Node::Field { slot, gives: Gives::Value, .. } if let Some(value) = self.slots[*slot] => Ok(value),
            _ => self.evaluate_branch(node),
        }
    }

    fn evaluate_branch(&mut self, node: &'a Node) -> Outcome<'a> {
        let arena = self.around.json.arena;
        match node {
            Node::Constant(_) | Node::Text(_) => unreachable!("those are leaves"),
            Node::Bytes(bytes) => Ok(self.keep(Value::Bytes(bytes))),
            Node::Variable(variable) => self.variable(*variable),
            Node::Local(place) => Ok(self.locals[*place]),
            Node::Field { slot, parent, gives, otherwise } => {
                let found = self.slots[*slot];
                if found.is_none() && !self.slots[*parent].is_some_and(Value::is_object) {
                    return self.evaluate_branch(otherwise);
                }
                match gives {
                    Gives::Value => found.ok_or(Stop::Fails),
                    Gives::Optional => Ok(Value::optional(found, arena)),
                    Gives::Presence => Ok(Value::flag(found.is_some())),
                }
            }
            Node::Member { of, key, access } => self.member(of, key, *access),
            Node::Guard(guard, operand) => {
                let value = self.evaluate(operand)?;
                self.guard(*guard, value)
            }
            Node::Conditional(parts) => {
                let [test, then, otherwise] = &**parts;
                let chosen = if self.test(test)? { then } else { otherwise };
                self.evaluate(chosen)
            }
            Node::Logical(decisive, operands) => match self.test(&operands[0]) {
                Ok(left) if left == *decisive => Ok(Value::flag(left)),
                Err(Stop::Unsure) => Err(Stop::Unsure),
                left => match self.test(&operands[1])? {
                    right if right == *decisive => Ok(Value::flag(right)),
                    right => left.map(|_| Value::flag(right)),
                },
            },
            Node::NotStrictlyFalse(operand) => match self.test(operand) {
                Err(Stop::Fails) => Ok(Value::flag(true)),
                tested => tested.map(Value::flag),
            },
            Node::Call(call) => self.call(call),
            Node::List(items) => {
                let items = arena.alloc_slice_try_fill_iter(items.iter().map(|item| self.evaluate(item).copied()))?;
                Ok(self.keep(Value::List(items)))
            }
            Node::Map(entries) => self.map(entries),
            Node::Fold(fold) => self.fold(fold),
            Node::Collect(collect) => self.collect(collect),
            Node::Unsure => Err(Stop::Unsure),
        }
    }

    #[inline(always)]
    fn test(&mut self, node: &'a Node) -> Result<bool, Stop> {
        if let Value::Bool(flag) = self.evaluate(node)? { Ok(*flag) } else { Err(Stop::Fails) }
    }

    #[inline(always)]
    fn keep(&self, value: Value<'a>) -> &'a Value<'a> {
        self.around.json.arena.alloc(value)
    }

    #[inline(always)]
    fn charge(&self, cost: usize) -> Result<(), Stop> {
        self.around.json.meter.charge(cost).map_err(|_| Stop::Unsure)
    }

    #[inline(always)]
    fn variable(&mut self, variable: Variable) -> Outcome<'a> {
        let record = self.record;
        let bytes = |bytes: Option<&'a [u8]>| bytes.map_or(&Value::Null, |bytes| self.keep(Value::Bytes(bytes)));
        Ok(match variable {
            Variable::Value => self.slots[ROOT].unwrap_or(&Value::Null),
            Variable::Key => self.key()?,
            Variable::KeyBytes => bytes(record.key),
            Variable::ValueBytes => bytes(record.value),
            Variable::Headers => self.headers()?,
            Variable::Timestamp => {
                let time = DateTime::from_timestamp_millis(record.timestamp.0).filter(|_| record.timestamp.0 >= 0);
                self.keep(Value::Time(time.ok_or(Stop::Fails)?))
            }
            Variable::Offset => self.keep(Value::Int(record.offset.0)),
            Variable::Partition => self.keep(Value::Int(self.around.partition.into())),
            Variable::Topic => self.keep(Value::Text(self.around.topic)),
        })
    }

    fn key(&mut self) -> Outcome<'a> {
        let Some(key) = self.record.key else { return Ok(&Value::Null) };
        let arena = self.around.json.arena;
        *self.key.get_or_insert_with(|| Ok(arena.alloc(Value::Text(str::from_utf8(key).map_err(|_| Stop::Fails)?))))
    }

    fn headers(&mut self) -> Outcome<'a> {
        if let Some(headers) = self.headers {
            return Ok(headers);
        }
        let headers = self.record.headers;
        let entries = self.around.json.arena.alloc_slice_fill_copy(headers.count(), ("", Value::Null));
        for (entry, header) in entries.iter_mut().zip(headers) {
            let text_or_bytes = |value: &'a [u8]| str::from_utf8(value).map_or(Value::Bytes(value), Value::Text);
            *entry = (
                str::from_utf8(header.key).map_err(|_| Stop::Unsure)?,
                header.value.map_or(Value::Null, text_or_bytes),
            );
        }
        let headers = self.keep(Value::Map(entries));
        self.headers = Some(headers);
        Ok(headers)
    }

    #[inline(never)]
    fn member(&mut self, of: &'a Node, key: &'a Node, access: Access) -> Outcome<'a> {
        let (container, is_optional) = match self.evaluate(of)? {
            Value::Optional(None) if access == Access::Has => return Ok(Value::flag(false)),
            none @ Value::Optional(None) => return Ok(none),
            Value::Optional(Some(inner)) => (*inner, true),
            container => (container, access == Access::Optional),
        };
        let is_by_dot = matches!(access, Access::Select | Access::Has);
        let found = match (self.around.json.open(container)?, self.evaluate(key)?) {
            (Value::Map(entries), Value::Text(name)) => {
                // A loop may come here again and again.
                self.charge(entries.len())?;
                find(entries, name)
            }
            (Value::List(items), Value::Int(index)) => usize::try_from(*index).ok().and_then(|it| items.get(it)),
            (Value::Null, _) if is_by_dot => return Err(Stop::Fails),
            (Value::Null, _) => None,
            _ => return Err(Stop::Unsure),
        };
        match access {
            Access::Has => Ok(Value::flag(found.is_some())),
            _ if is_optional => Ok(Value::optional(found, self.around.json.arena)),
            _ => found.ok_or(Stop::Fails),
        }
    }

    #[inline(always)]
    fn guard(&self, guard: Guard, value: &'a Value<'a>) -> Outcome<'a> {
        let meter = self.around.json.meter;
        let passes = match (guard, value) {
            (Guard::Meter, _) => self.charge(value.cost()).is_ok(),
            // Whether it is exact depends on all the numbers that the interpreter builds.
            (Guard::Exact, Value::Double(_)) => false,
            (Guard::Object | Guard::Container, _) => match value.unwrapped() {
                Value::List(_) | Value::Json(..) if guard == Guard::Container => true,
                inner => inner.is_object() || matches!(inner, Value::Null),
            },
            (Guard::Sorted, _) => return self.range(value),
            (Guard::WithinSecond, Value::Span(_)) => false,
            (Guard::SetTime, Value::Time(time)) => results::check_is_set(time.fixed_offset(), meter).is_ok(),
            (Guard::UsedValue, _) => {
                meter.note_use_of_value();
                true
            }
            (Guard::Exact | Guard::WithinSecond | Guard::SetTime, _) => true,
        };
        if passes { Ok(value) } else { Err(Stop::Unsure) }
    }

    #[inline(always)]
    fn call(&mut self, call: &'a Call) -> Outcome<'a> {
        let mut values = [&Value::Null; MAX_ARGUMENTS];
        let first = usize::from(call.target.is_some());
        let values = &mut values[..first + call.arguments.len()];
        // The interpreter takes the target last, and that decides whether a null value was used before an error.
        for (value, argument) in values[first..].iter_mut().zip(&call.arguments) {
            *value = self.evaluate(argument)?;
        }
        if let Some(target) = &call.target {
            values[0] = self.evaluate(target)?;
        }
        let Surroundings { json, patterns, interpreter, .. } = *self.around;
        if let Some(operation) = call.operation
            && let Some(result) = operation.apply(values, json, patterns)
        {
            return Ok(result);
        }
        bridge::call(&call.template, values, interpreter, json)
    }

    #[inline(never)]
    fn map(&mut self, entries: &'a [(Node, Node)]) -> Outcome<'a> {
        let map: &mut [Entry<'a>] = self.around.json.arena.alloc_slice_fill_copy(entries.len(), ("", Value::Null));
        for (place, (key, item)) in entries.iter().enumerate() {
            match *self.evaluate(key)? {
                Value::Text(name) if map[..place].iter().all(|(earlier, _)| *earlier != name) => {
                    map[place] = (name, *self.evaluate(item)?)
                }
                _ => return Err(Stop::Unsure),
            }
        }
        Ok(self.keep(Value::Map(map)))
    }

    /// What a macro goes through: a list's items, or a map's keys in order.
    #[inline(never)]
    fn range(&self, value: &'a Value<'a>) -> Outcome<'a> {
        let opened = self.around.json.open(value)?;
        let Value::Map(entries) = opened else { return Ok(opened) };
        let keys = sorted(entries).into_iter().map(|(name, _)| Value::Text(name));
        Ok(self.keep(Value::List(self.around.json.arena.alloc_slice_fill_iter(keys))))
    }

    fn items(&mut self, range: &'a Node) -> Result<&'a [Value<'a>], Stop> {
        if let Value::List(items) = self.evaluate(range)? { Ok(items) } else { Err(Stop::Unsure) }
    }

    /// An error in a macro may be put off, and then dropped. That is left to the interpreter.
    #[inline(never)]
    fn fold(&mut self, fold: &'a Fold) -> Outcome<'a> {
        let start = self.evaluate(&fold.start)?;
        let items = self.items(&fold.range)?;
        let outer = self.locals.len();
        self.locals.extend([start, &Value::Null]);
        for item in items {
            if !self.test(&fold.goes_on).map_err(|_| Stop::Unsure)? {
                break;
            }
            self.locals[outer + 1] = item;
            self.locals[outer] = self.evaluate(&fold.step).map_err(|_| Stop::Unsure)?;
        }
        self.locals.pop();
        let result = self.evaluate(&fold.result);
        self.locals.truncate(outer);
        result
    }

    #[inline(never)]
    fn collect(&mut self, collect: &'a Collect) -> Outcome<'a> {
        let items = self.items(&collect.range)?;
        let list = self.around.json.arena.alloc_slice_fill_copy(items.len(), Value::Null);
        let mut length = 0;
        let outer = self.locals.len();
        self.locals.extend([&Value::Null; 2]);
        for item in items {
            self.locals[outer + 1] = item;
            if collect.test.as_ref().map_or(Ok(true), |test| self.test(test)).map_err(|_| Stop::Unsure)? {
                list[length] = *self.evaluate(&collect.item).map_err(|_| Stop::Unsure)?;
                length += 1;
            }
        }
        self.locals.truncate(outer);
        Ok(self.keep(Value::List(&list[..length])))
    }
}
