//! An expression as the evaluator runs it, made from the guarded tree that the interpreter runs.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::bridge::{MAX_ARGUMENTS, template_of};
use super::fields::Fields;
use super::operations::Operation;
use super::value::Value;
use crate::script::guards::Guard;
use crate::script::meter::Meter;
use crate::script::names::{is_named, literal_text};
use crate::script::{results, times};

pub enum Node {
    Constant(Value<'static>),
    Text(String),
    Bytes(Vec<u8>),
    Variable(Variable),
    /// A macro's variable, by its place among them.
    Local(usize),
    /// A field of the value that has a slot. `otherwise` says what it is if its parent is no object.
    Field {
        slot: usize,
        parent: usize,
        gives: Gives,
        otherwise: Box<Node>,
    },
    Member {
        of: Box<Node>,
        key: Box<Node>,
        access: Access,
    },
    Guard(Guard, Box<Node>),
    Conditional(Box<[Node; 3]>),
    /// `||` or `&&`, with the operand that settles it.
    Logical(bool, Box<[Node; 2]>),
    NotStrictlyFalse(Box<Node>),
    Call(Box<Call>),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
    Fold(Box<Fold>),
    Collect(Box<Collect>),
    /// Something that only the interpreter has.
    Unsure,
}

#[derive(Clone, Copy)]
pub enum Variable {
    Key,
    Value,
    KeyBytes,
    ValueBytes,
    Headers,
    Timestamp,
    Offset,
    Partition,
    Topic,
}

#[derive(Clone, Copy)]
pub enum Gives {
    Value,
    Optional,
    Presence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// `a.b`
    Select,
    /// `has(a.b)`
    Has,
    /// `a[b]`
    Index,
    /// `a.?b` or `a[?b]`
    Optional,
}

/// A function or an operator that needs all its arguments.
pub struct Call {
    pub operation: Option<Operation>,
    pub target: Option<Node>,
    pub arguments: Vec<Node>,
    /// The same call for the interpreter, should there be no operation for the arguments.
    pub template: IdedExpr,
}

/// `all`, `exists` and the like. Its locals are the accumulator and then the item.
pub struct Fold {
    pub start: Node,
    pub range: Node,
    pub goes_on: Node,
    pub step: Node,
    pub result: Node,
}

/// `map` or `filter`, with the same locals.
pub struct Collect {
    pub range: Node,
    pub test: Option<Node>,
    pub item: Node,
}

pub struct TreeBuilder<'a> {
    pub fields: &'a mut Fields,
    pub locals: Vec<&'a str>,
}

/// The names that lead from `value` to a field, and whether any step is optional.
type Path<'a> = (Vec<&'a str>, bool);

impl<'a> TreeBuilder<'a> {
    pub fn build(&mut self, node: &'a IdedExpr) -> Node {
        let general = self.build_general(node);
        let Some((path, gives)) = self.field_of(node) else { return general };
        let parent = self.fields.add(&path[..path.len() - 1]).slot;
        Node::Field { slot: self.fields.add(&path).slot, parent, gives, otherwise: Box::new(general) }
    }

    fn boxed(&mut self, node: &'a IdedExpr) -> Box<Node> {
        Box::new(self.build(node))
    }

    fn build_general(&mut self, node: &'a IdedExpr) -> Node {
        match &node.expr {
            Expr::Literal(literal) => constant(literal),
            Expr::Ident(name) => {
                self.locals.iter().rposition(|local| local == name).map_or_else(|| global(name), Node::Local)
            }
            Expr::Select(select) => Node::Member {
                of: self.boxed(&select.operand),
                key: Box::new(Node::Text(select.field.clone())),
                access: if select.test { Access::Has } else { Access::Select },
            },
            Expr::Call(call) => self.call(call),
            Expr::List(list) if list.optional_indices.is_empty() => {
                Node::List(list.elements.iter().map(|item| self.build(item)).collect())
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) if !entry.optional => (self.build(&entry.key), self.build(&entry.value)),
                    _ => (Node::Unsure, Node::Unsure),
                });
                Node::Map(entries.collect())
            }
            Expr::Comprehension(each) if each.iter_var2.is_none() => self.comprehension(each),
            _ => Node::Unsure,
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> Node {
        match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::CONDITIONAL, [test, then, otherwise]) => {
                Node::Conditional(Box::new([test, then, otherwise].map(|part| self.build(part))))
            }
            (name @ (operators::LOGICAL_OR | operators::LOGICAL_AND), [left, right]) => {
                Node::Logical(name == operators::LOGICAL_OR, Box::new([left, right].map(|part| self.build(part))))
            }
            (operators::NOT_STRICTLY_FALSE, [operand]) => Node::NotStrictlyFalse(self.boxed(operand)),
            (name @ (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT), [of, key]) => {
                let access = if name == operators::INDEX { Access::Index } else { Access::Optional };
                Node::Member { of: self.boxed(of), key: self.boxed(key), access }
            }
            (name, [operand]) if let Some(guard) = Guard::named(name) => Node::Guard(guard, self.boxed(operand)),
            (_, arguments) if arguments.len() >= MAX_ARGUMENTS => Node::Unsure,
            (name, arguments) => {
                let operation = Operation::named(name, call.target.is_some());
                written_time(operation, arguments).map(Node::Constant).unwrap_or_else(|| {
                    let target = call.target.as_deref().map(|target| self.build(target));
                    let arguments = arguments.iter().map(|argument| self.build(argument)).collect();
                    Node::Call(Box::new(Call { operation, target, arguments, template: template_of(call) }))
                })
            }
        }
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Node {
        let start = self.build(&each.accu_init);
        let range = self.build(&each.iter_range);
        let outer = self.locals.len();
        self.locals.extend([each.accu_var.as_str(), each.iter_var.as_str()]);
        let node = match appended(each) {
            Some((test, item)) => {
                Node::Collect(Box::new(Collect { range, test: test.map(|it| self.build(it)), item: self.build(item) }))
            }
            None => {
                let [goes_on, step] = [&each.loop_cond, &each.loop_step].map(|part| self.build(part));
                self.locals.pop();
                Node::Fold(Box::new(Fold { start, range, goes_on, step, result: self.build(&each.result) }))
            }
        };
        self.locals.truncate(outer);
        node
    }

    /// The field of the value that `node` gives or looks for, if it is written out.
    fn field_of(&self, node: &'a IdedExpr) -> Option<(Vec<&'a str>, Gives)> {
        let (parent, name) = match &node.expr {
            Expr::Select(select) if select.test => (self.path(&select.operand)?.0, select.field.as_str()),
            Expr::Call(call) if Operation::named(&call.func_name, false) == Some(Operation::In) => {
                let (parent, _) = self.path(call.args.get(1)?).filter(|&(_, is_optional)| !is_optional)?;
                (parent, literal_text(&call.args[0])?)
            }
            Expr::Call(call) if Guard::named(&call.func_name).is_some() => return None,
            _ => {
                let (path, is_optional) = self.path(node).filter(|(path, _)| !path.is_empty())?;
                return Some((path, if is_optional { Gives::Optional } else { Gives::Value }));
            }
        };
        Some(([parent, vec![name]].concat(), Gives::Presence))
    }

    /// It goes through no guard but the one that any object passes.
    fn path(&self, node: &'a IdedExpr) -> Option<Path<'a>> {
        let (operand, name, is_optional) = match &node.expr {
            Expr::Ident(name) => return (name == "value" && !self.locals.contains(&"value")).then(Path::default),
            Expr::Select(select) if !select.test => (&*select.operand, select.field.as_str(), false),
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                (operators::INDEX, [operand, key]) => (operand, literal_text(key)?, false),
                (operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => (operand, literal_text(key)?, true),
                (name, [operand]) if Guard::named(name) == Some(Guard::Object) => return self.path(operand),
                _ => return None,
            },
            _ => return None,
        };
        let (mut path, was_optional) = self.path(operand)?;
        path.push(name);
        Some((path, was_optional || is_optional))
    }
}

fn constant(literal: &LiteralValue) -> Node {
    match literal {
        LiteralValue::Null => Node::Constant(Value::Null),
        LiteralValue::Boolean(flag) => Node::Constant(Value::Bool(*flag.inner())),
        LiteralValue::Int(number) => Node::Constant(Value::Int(*number.inner())),
        LiteralValue::Double(number) => Node::Constant(Value::Double(*number.inner())),
        LiteralValue::String(text) => Node::Text(text.inner().into()),
        LiteralValue::Bytes(bytes) => Node::Bytes(bytes.inner().into()),
        LiteralValue::UInt(_) => Node::Unsure,
    }
}

fn global(name: &str) -> Node {
    Node::Variable(match name {
        "key" => Variable::Key,
        "value" => Variable::Value,
        "key_bytes" => Variable::KeyBytes,
        "value_bytes" => Variable::ValueBytes,
        "headers" => Variable::Headers,
        "timestamp" => Variable::Timestamp,
        "offset" => Variable::Offset,
        "partition" => Variable::Partition,
        "topic" => Variable::Topic,
        "forever" => return Node::Constant(Value::Time(results::forever().to_utc())),
        _ => return Node::Unsure,
    })
}

/// A duration or a time that is written in the script, which need not be parsed for each record.
fn written_time(operation: Option<Operation>, arguments: &[IdedExpr]) -> Option<Value<'static>> {
    let [only] = arguments else { return None };
    let (text, meter) = (literal_text(only)?, Meter::default());
    match operation? {
        Operation::Duration => times::duration(text, &meter).ok().map(Value::Span),
        Operation::Timestamp => {
            let time = times::from_text(text, times::Purpose::Other, &meter).and_then(times::within_range);
            Some(Value::Time(time.ok()?.to_utc()))
        }
        _ => None,
    }
}

/// The test and the item of a macro that only appends to its list.
fn appended(each: &ComprehensionExpr) -> Option<(Option<&IdedExpr>, &IdedExpr)> {
    let starts_empty = matches!(&each.accu_init.expr, Expr::List(list) if list.elements.is_empty());
    let never_stops = matches!(&each.loop_cond.expr, Expr::Literal(LiteralValue::Boolean(flag)) if *flag.inner());
    let is_accumulator = |node: &IdedExpr| is_named(node, &each.accu_var);
    let (test, step) = match arguments_of(&each.loop_step, operators::CONDITIONAL) {
        Some([test, step, otherwise]) if is_accumulator(otherwise) => (Some(test), step),
        _ => (None, &each.loop_step),
    };
    let [list, IdedExpr { expr: Expr::List(more), .. }] = arguments_of(step, operators::ADD)? else { return None };
    let [item] = more.elements.as_slice() else { return None };
    (starts_empty && never_stops && is_accumulator(list) && is_accumulator(&each.result)).then_some((test, item))
}

fn arguments_of<'a>(node: &'a IdedExpr, operator: &str) -> Option<&'a [IdedExpr]> {
    match &node.expr {
        Expr::Call(call) if call.func_name == operator => Some(&call.args),
        _ => None,
    }
}
