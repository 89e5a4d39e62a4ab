//! Scripts whose facts are only fields of the value, or comparisons of a field with a string.
//!
//! Those are answered straight from the JSON text. Any record that is in the least unusual, errors
//! included, goes to the interpreter, which alone says what a script means.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators};
use weir_cleaner::Facts;
use weir_log::Record;

use super::names::is_named;

/// What an expression comes to when the value is an object.
#[derive(Clone, Debug)]
pub struct Plain {
    /// From the value to a field. It is not empty.
    pub path: Vec<String>,
    pub equals: Option<String>,
}

impl Plain {
    pub fn of(node: &IdedExpr) -> Option<Self> {
        let Expr::Call(call) = &node.expr else { return Some(Self { path: path(node)?, equals: None }) };
        let is_simple = |node: &IdedExpr| matches!(node.expr, Expr::Literal(_)) || is_named(node, "key");
        let comparison = |node: &IdedExpr| Self::of(node).filter(|plain| plain.equals.is_some());
        match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::EQUALS, [field, IdedExpr { expr: Expr::Literal(LiteralValue::String(text)), .. }]) => {
                Some(Self { path: path(field)?, equals: Some(text.inner().into()) })
            }
            (operators::CONDITIONAL, [test, then, otherwise]) if asks_if_null(test) && is_simple(then) => {
                Self::of(otherwise)
            }
            (operators::LOGICAL_OR, [test, otherwise]) if asks_if_null(test) => comparison(otherwise),
            _ => None,
        }
    }
}

fn asks_if_null(node: &IdedExpr) -> bool {
    let Expr::Call(call) = &node.expr else { return false };
    call.func_name == operators::EQUALS
        && matches!(call.args.as_slice(), [value, IdedExpr { expr: Expr::Literal(LiteralValue::Null), .. }] if is_named(value, "value"))
}

fn path(node: &IdedExpr) -> Option<Vec<String>> {
    let Expr::Select(select) = &node.expr else { return None };
    let before = if is_named(&select.operand, "value") { Vec::new() } else { path(&select.operand)? };
    (!select.test).then(|| [before, vec![select.field.clone()]].concat())
}

/// A script's record expressions, each with its place among [`super::EXPRESSIONS`].
pub struct PlainScript(pub Vec<(usize, Plain)>);

impl PlainScript {
    pub fn facts<'a>(&self, record: &Record<'a>) -> Option<Facts<'a>> {
        let (mut fields, mut is_repeated): ([Option<&str>; 8], bool) = Default::default();
        weir_json_scan::members(str::from_utf8(record.value?).ok()?, |name, json| {
            for (fact, _) in self.0.iter().filter(|(_, plain)| plain.path[0].as_bytes() == name) {
                is_repeated |= fields[*fact].replace(json).is_some();
            }
        })?;

        let mut facts = Facts::of(record);
        for (fact, Plain { path, equals }) in &self.0 {
            let mut json = path[1..].iter().try_fold(fields[*fact]?, |json, name| only_member(json, name))?;
            if let Some(expected) = equals {
                json = if string(json)? == expected { "true" } else { "false" };
            }
            match super::EXPRESSIONS[*fact] {
                "key" => facts.key = nullable(json, text)?,
                "subject" => facts.subject = nullable(json, text)?,
                "version" => facts.version = nullable(json, |json| json.parse().ok())?,
                "keep_versions" => facts.keep_versions = json.parse().ok()?,
                "tombstone" => facts.tombstone = json.parse().ok()?,
                "erases_subject" => facts.erases_subject = json.parse().ok()?,
                _ => return None,
            }
        }
        (!is_repeated).then_some(facts)
    }
}

fn only_member<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    let (mut found, mut count) = (None, 0);
    weir_json_scan::members(object, |name, json| {
        if name == wanted.as_bytes() {
            (found, count) = (Some(json), count + 1);
        }
    })?;
    found.filter(|_| count == 1)
}

fn nullable<'a, T>(json: &'a str, read: impl Fn(&'a str) -> Option<T>) -> Option<Option<T>> {
    if json == "null" { Some(None) } else { read(json).map(Some) }
}

/// A string that has no escapes, without its quotes.
fn string(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"').filter(|text| !text.bytes().any(|byte| byte == b'\\'))
}

/// Such a string, or a whole number that is already in its one spelling.
fn text(json: &str) -> Option<&[u8]> {
    string(json).or_else(|| json.parse::<i64>().ok().filter(|_| json != "-0").map(|_| json)).map(str::as_bytes)
}
