//! Parses an expression, refuses what it may not use, and rewrites it to be metered.

use std::collections::BTreeSet;
use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo, operators};
use cel::{Env, IdedExpr};
use regex::{Regex, RegexBuilder};
use weir_schema::Wanted;

use super::comparisons::Comparison;
use super::guards::Guard;
use super::names::{self, is_null};
use super::nulls::{self, Contents};

use super::{DELETE_SEGMENT, functions, syntax};
use crate::{Format, printable};

const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: usize = 64;
const MAX_PATTERN_SIZE: usize = 1 << 20;
/// The parser recurses once for each link of a chain, before [`MAX_DEPTH`] can be checked.
const PARSER_STACK: usize = 256 << 20;

const RECORD_VARIABLES: &[&str] =
    &["key", "value", "key_bytes", "value_bytes", "headers", "timestamp", "offset", "partition", "topic", "forever"];
const SEGMENT_VARIABLES: &[&str] = &["now", "segment", "partition_bytes", "groups", "partition", "topic", "forever"];
const SEGMENT_FIELDS: &[&str] =
    &["base_offset", "next_offset", "bytes", "max_timestamp", "closed_at", "past_retention"];
const TYPES: &[&str] = &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

/// Those of the `cel` crate whose work is in proportion to their arguments.
#[rustfmt::skip]
const LIBRARY: &[&str] = &[
    "bool", "bytes", "double", "dyn", "int", "string", "type", "uint", "size",
    "contains", "startsWith", "endsWith", "charAt", "lowerAscii", "upperAscii", "split", "substring", "trim",
    "getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear",
    "getHours", "getMinutes", "getSeconds", "getMilliseconds", "hasValue", "value", "or", "orValue",
    "optional.of", "optional.none", "optional.ofNonZeroValue", "base64.encode", "base64.decode",
];

/// What the record expressions read, so that nothing else is converted.
#[derive(Default)]
pub struct Reads {
    pub variables: BTreeSet<String>,
    pub value: Wanted,
}

/// One fact's expression, or `delete_segment`'s.
pub struct Expression {
    pub name: &'static str,
    pub source: String,
    /// As it was written.
    pub parsed: IdedExpr,
    /// As it is evaluated.
    pub guarded: IdedExpr,
    /// As it is evaluated on a null value, if it reads the value. If it fails by using that, the fact takes its default.
    pub on_null: Option<IdedExpr>,
    pub contents: Option<Contents>,
}

pub struct Compiler {
    pub env: Arc<Env>,
    pub patterns: Vec<Regex>,
    pub reads: Reads,
    value_format: Format,
}

impl Compiler {
    pub fn new(value_format: Format) -> Self {
        let mut env = Env::stdlib();
        for extension in [cel::extensions::strings, cel::extensions::encoders] {
            env.add_extension(extension).expect("the extensions do not overlap");
        }
        Self { env: Arc::new(env), patterns: Vec::new(), reads: Reads::default(), value_format }
    }

    pub fn compile(&mut self, name: &'static str, source: &str) -> Result<Expression, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes; write a plugin"));
        }
        if source.trim().is_empty() {
            return Err("column 1: it is empty; leave it out for the default".into());
        }
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || self.parse(name, source));
            thread.map_err(|error| error.to_string())?.join().unwrap_or_else(|_| Err("it cannot be parsed".into()))
        })
    }

    fn parse(&mut self, name: &'static str, source: &str) -> Result<Expression, String> {
        let (parsed, info) = self.env.parser().parse_with_source_info(source).map_err(|errors| {
            let first =
                errors.errors.first().map(|error| (error.pos, printable(syntax::in_words(&error.msg).as_bytes())));
            let ((line, column), cause) = first.unwrap_or_default();
            format!("{}: {cause}", place(source, line.unsigned_abs(), column.unsigned_abs()))
        })?;
        let mut guard = |notes_use_of_value: bool| {
            let mut walk = Walk {
                compiler: self,
                info: &info,
                source,
                parsed: &parsed,
                variables: if name == DELETE_SEGMENT { SEGMENT_VARIABLES } else { RECORD_VARIABLES },
                is_deadline: ["keep_until", "expire_at"].contains(&name),
                notes_use_of_value,
                locals: Vec::new(),
                depth: 0,
            };
            let mut guarded = parsed.clone();
            walk.visit(&mut guarded).map(|()| guarded)
        };
        let guarded = guard(false)?;
        let reads_value = names::descendants(&parsed).into_iter().any(nulls::is_value);
        let on_null = reads_value.then(|| guard(true)).transpose()?;
        let contents = Contents::of(name, &parsed);
        Ok(Expression { name, source: source.into(), parsed, guarded, on_null, contents })
    }
}

fn place(source: &str, line: usize, column: usize) -> String {
    if source.trim_end().contains('\n') { format!("line {line}, column {column}") } else { format!("column {column}") }
}

struct Walk<'a> {
    compiler: &'a mut Compiler,
    info: &'a SourceInfo,
    source: &'a str,
    /// The whole expression, as it was written.
    parsed: &'a IdedExpr,
    variables: &'static [&'static str],
    /// The expression gives `keep_until` or `expire_at`.
    is_deadline: bool,
    /// The tree is for records whose value is null.
    notes_use_of_value: bool,
    /// The variables of the enclosing macros.
    locals: Vec<String>,
    depth: usize,
}

impl Walk<'_> {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.visit_for(node, true)
    }

    /// `wants_all` is false where only a value's presence matters, or whether it is null.
    fn visit_for(&mut self, node: &mut IdedExpr, wants_all: bool) -> Result<(), String> {
        self.visit_allowing_null(node, wants_all)?;
        if self.notes_use_of_value && nulls::is_value(node) {
            wrap(node, Guard::UsedValue);
        }
        Ok(())
    }

    /// Visits `node` in a place where null is as good as any other value.
    fn visit_allowing_null(&mut self, node: &mut IdedExpr, wants_all: bool) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.fault(node.id, format!("it is nested more than {MAX_DEPTH} deep")));
        }
        if let Some(path) = self.path_in_value(node) {
            let is_has = matches!(&node.expr, Expr::Select(select) if select.test);
            self.compiler.reads.value.add(&path, wants_all && !is_has);
        }
        let id = node.id;
        match &mut node.expr {
            Expr::Literal(_) => {}
            Expr::Ident(name) => self.variable(id, name)?,
            Expr::Select(select) => {
                let is_of_segment = self.is_global(&select.operand, "segment");
                if is_of_segment && !SEGMENT_FIELDS.contains(&select.field.as_str()) {
                    return Err(self.unknown(id, "field", &select.field, SEGMENT_FIELDS));
                }
                let is_optional = is_optional_chain(&select.operand);
                self.visit_for(&mut select.operand, false)?;
                if is_optional {
                    wrap(&mut select.operand, Guard::Object);
                }
            }
            Expr::Call(call) => {
                self.call(id, call)?;
                if self.compiler.value_format == Format::Registry
                    && let Some(comparison) = Comparison::of_operator(&call.func_name)
                {
                    call.func_name = comparison.function_name();
                }
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.metered(element))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err(self.fault(id, "it is not a map".into()));
                    };
                    self.metered(&mut entry.key)?;
                    self.metered(&mut entry.value)?;
                }
            }
            Expr::Comprehension(each) => {
                self.metered(&mut each.iter_range)?;
                wrap(&mut each.iter_range, Guard::Sorted);
                self.visit(&mut each.accu_init)?;
                let outer = self.locals.len();
                self.locals
                    .extend([each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()));
                [&mut each.loop_cond, &mut each.loop_step, &mut each.result]
                    .into_iter()
                    .try_for_each(|part| self.visit(part))?;
                self.locals.truncate(outer);
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(self.fault(id, "there are no message types; use a map".into()));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn variable(&mut self, id: u64, name: &str) -> Result<(), String> {
        if name == "value_bytes" && self.compiler.value_format == Format::Registry {
            return Err(self.fault(id, "under value_format the value is decoded; read `value`".into()));
        } else if self.variables.contains(&name) {
            self.compiler.reads.variables.insert(name.into());
        } else if name == "now" && !self.locals.iter().any(|local| local == name) {
            return Err(
                self.fault(id, "a fact cannot depend on `now`; give expire_at or keep_until a time instead".into())
            );
        } else if !TYPES.contains(&name) && !self.locals.iter().any(|local| local == name) {
            return Err(self.unknown(id, "name", name, self.variables));
        }
        Ok(())
    }

    fn call(&mut self, id: u64, call: &mut CallExpr) -> Result<(), String> {
        let is_in_loop = !self.locals.is_empty();
        match (call.func_name.as_str(), call.args.as_mut_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, index]) => {
                let is_by_name = matches!(index.expr, Expr::Literal(LiteralValue::String(_)));
                let is_optional = call.func_name != operators::INDEX;
                let may_be_missing = is_optional || is_optional_chain(operand);
                match (is_optional, is_in_loop) {
                    // An optional holds a copy of what it found.
                    (true, true) => self.metered(operand)?,
                    (true, false) => self.visit_allowing_null(operand, !is_by_name)?,
                    (false, _) => self.visit_for(operand, !is_by_name)?,
                }
                if may_be_missing {
                    wrap(operand, if is_by_name { Guard::Object } else { Guard::Container });
                }
                self.metered(index)
            }
            (operators::EQUALS | operators::NOT_EQUALS, [one, other]) if [&*one, &*other].into_iter().any(is_null) => {
                self.visit_allowing_null(one, false)?;
                self.visit_allowing_null(other, false)
            }
            (
                operators::CONDITIONAL | operators::LOGICAL_AND | operators::LOGICAL_OR | operators::NOT_STRICTLY_FALSE,
                args,
            ) => args.iter_mut().try_for_each(|arg| self.visit(arg)),
            (operators::IN, [item, container]) if names::tests_for_a_field(self.parsed, item, container) => {
                if is_in_loop { self.metered(container) } else { self.visit(container) }?;
                wrap(container, Guard::Object);
                Ok(())
            }
            // Metering these would hide from `cel` that it can append in place.
            (operators::ADD, [IdedExpr { expr: Expr::Ident(name), .. }, more]) if name.starts_with('@') => {
                self.visit(more)
            }
            (name, args) if !name.starts_with(char::is_alphabetic) => {
                let can_be_costly = is_in_loop || name == operators::ADD;
                let is_sum = [operators::ADD, operators::SUBSTRACT].contains(&name);
                for arg in args {
                    if can_be_costly { self.metered(arg) } else { self.visit(arg) }?;
                    if is_sum && self.is_deadline && self.compiler.value_format == Format::Registry {
                        wrap(arg, Guard::SetTime);
                    }
                }
                Ok(())
            }
            _ => self.function(id, call),
        }
    }

    fn function(&mut self, id: u64, call: &mut CallExpr) -> Result<(), String> {
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
            && ["optional", "base64"].contains(&namespace.as_str())
        {
            (call.func_name, call.target) = (format!("{namespace}.{}", call.func_name), None);
        }
        let name = call.func_name.clone();
        if let Some(function) = functions::ALL.iter().find(|function| function.name == name) {
            call.args.splice(0..0, call.target.take().map(|target| *target));
            if !function.arity.contains(&call.args.len()) {
                return Err(self.fault(id, format!("call it as {}", function.usage)));
            }
            call.func_name = functions::internal_name(&name);
            if function.takes_pattern {
                self.compile_pattern(&mut call.args[1])?;
            }
        } else if !LIBRARY.contains(&name.as_str()) {
            let known: Vec<&str> =
                functions::ALL.iter().map(|function| function.name).chain(LIBRARY.iter().copied()).collect();
            return Err(self.unknown(id, "function", &name, &known));
        }
        let reads_a_deadline = self.is_deadline
            && ["timestamp", "timestamp_ms"].contains(&name.as_str())
            && !matches!(call.args[0].expr, Expr::Literal(_));
        for arg in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            self.metered(arg)?;
            // Once converted, a rounded number could not be told from the one that was written.
            if ["string", "int", "uint"].contains(&name.as_str()) {
                wrap(arg, Guard::Exact);
            }
        }
        if reads_a_deadline {
            call.args.push(IdedExpr { id, expr: Expr::Literal(LiteralValue::Null) });
        }
        if let Some(target) = call.target.as_deref_mut().filter(|_| name == "getMilliseconds") {
            wrap(target, Guard::WithinSecond);
        }
        Ok(())
    }

    /// Replaces a regular expression with its index among the compiled ones.
    fn compile_pattern(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        let Expr::Literal(LiteralValue::String(pattern)) = &node.expr else {
            return Err(self.fault(node.id, "a regular expression must be written out, as in r'^a+$'".into()));
        };
        let compiled = RegexBuilder::new(pattern.inner()).size_limit(MAX_PATTERN_SIZE).build();
        let compiled = compiled.map_err(|error| self.fault(node.id, printable(error.to_string().as_bytes())))?;
        node.expr = Expr::Literal(LiteralValue::Int((self.compiler.patterns.len() as i64).into()));
        self.compiler.patterns.push(compiled);
        Ok(())
    }

    /// Visits `node`, and has its value's size charged whenever it is evaluated.
    fn metered(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.visit(node)?;
        if !matches!(node.expr, Expr::Literal(_)) || !self.locals.is_empty() {
            wrap(node, Guard::Meter);
        }
        Ok(())
    }

    /// The field names that lead from `value` to `node`, if it is just such a chain.
    fn path_in_value(&self, node: &IdedExpr) -> Option<Vec<String>> {
        let (variable, fields) = names::path(node)?;
        let is_the_records = variable == "value" && !self.locals.iter().any(|local| local == variable);
        is_the_records.then(|| fields.into_iter().map(String::from).collect())
    }

    fn is_global(&self, node: &IdedExpr, name: &str) -> bool {
        matches!(&node.expr, Expr::Ident(ident) if ident == name) && !self.locals.iter().any(|local| local == name)
    }

    fn unknown(&self, id: u64, kind: &str, name: &str, known: &[&str]) -> String {
        let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(name, known)).unwrap_or(&"");
        self.fault(id, format!("unknown {kind} `{}`; the nearest is `{nearest}`", printable(name.as_bytes())))
    }

    fn fault(&self, id: u64, cause: String) -> String {
        let start = self.info.offset_for(id).map_or(0, |(start, _)| start as usize);
        let before = &self.source[..self.source.floor_char_boundary(start)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        format!("{}: {cause}", place(self.source, before.matches('\n').count() + 1, column))
    }
}

/// Whether `node` ends a chain of selections with an optional one among them, which makes the rest optional too.
fn is_optional_chain(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Select(select) => !select.test && is_optional_chain(&select.operand),
        Expr::Call(call) if call.func_name == operators::INDEX => call.args.first().is_some_and(is_optional_chain),
        Expr::Call(call) => [operators::OPT_INDEX, operators::OPT_SELECT].contains(&call.func_name.as_str()),
        _ => false,
    }
}

/// Passes the value of `node` through `guard`.
fn wrap(node: &mut IdedExpr, guard: Guard) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: guard.function_name(), target: None, args });
}
