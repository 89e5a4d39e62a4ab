//! What an expression names, read from its tree before that is rewritten.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue, operators};

use crate::{Groups, NamedField};

/// `node` and all that is below it, parents first.
pub fn descendants(node: &IdedExpr) -> Vec<&IdedExpr> {
    let children: Vec<&IdedExpr> = match &node.expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::Literal(_) | Expr::Ident(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    };
    [node].into_iter().chain(children.into_iter().flat_map(descendants)).collect()
}

pub fn is_named(node: &IdedExpr, name: &str) -> bool {
    matches!(&node.expr, Expr::Ident(ident) if ident == name)
}

pub fn is_null(node: &IdedExpr) -> bool {
    node.expr == Expr::Literal(LiteralValue::Null)
}

pub fn literal_text(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

/// What `node` takes a field of, and that field's name, if it is written out.
fn selection(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) => Some((&select.operand, &select.field)),
        Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, field]) => {
                Some((operand, literal_text(field)?))
            }
            _ => None,
        },
        _ => None,
    }
}

/// The variable and the fields' names that lead to `node`, if it is just such a chain.
pub fn path(mut node: &IdedExpr) -> Option<(&str, Vec<&str>)> {
    let mut fields = Vec::new();
    loop {
        if let Expr::Ident(variable) = &node.expr {
            return Some((variable, fields));
        }
        let (operand, field) = selection(node)?;
        fields.insert(0, field);
        node = operand;
    }
}

/// The two sides of `item in container`.
fn membership(node: &IdedExpr) -> Option<(&IdedExpr, &IdedExpr)> {
    match &node.expr {
        Expr::Call(call) if call.func_name == operators::IN => Some((call.args.first()?, call.args.get(1)?)),
        _ => None,
    }
}

/// A variable and the names below it.
type Path<'a> = (&'a str, Vec<&'a str>);

/// The path to what `node` looks for with `in`, if that is written out.
fn tested_path(node: &IdedExpr) -> Option<Path<'_>> {
    let (item, container) = membership(node)?;
    let (variable, mut fields) = path(container)?;
    fields.push(literal_text(item)?);
    Some((variable, fields))
}

/// Whether `item in container` asks for a field of the value that `expression` also selects, and not for a list's item.
pub fn tests_for_a_field(expression: &IdedExpr, item: &IdedExpr, container: &IdedExpr) -> bool {
    let Some((("value", mut fields), name)) = path(container).zip(literal_text(item)) else { return false };
    fields.push(name);
    let field = ("value", fields);
    descendants(expression).into_iter().filter_map(path).any(|selected| selected == field)
}

fn paths(expression: &IdedExpr) -> BTreeSet<Path<'_>> {
    descendants(expression).into_iter().filter_map(|node| path(node).or(tested_path(node))).collect()
}

/// The headers that `expression` names.
pub fn headers(expression: &IdedExpr) -> Vec<String> {
    let of_headers = paths(expression).into_iter().filter(|(variable, _)| *variable == "headers");
    of_headers.filter_map(|(_, fields)| fields.first().map(|&name| name.into())).collect()
}

fn pointer(fields: &[&str]) -> String {
    fields.iter().map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))).collect()
}

/// The fields of the value, and the headers, that the expression for `fact` names.
pub fn fields(fact: &str, expression: &IdedExpr) -> Vec<NamedField> {
    let paths = paths(expression);
    let tested = BTreeSet::from_iter(descendants(expression).into_iter().filter_map(tested_path));
    let leads_to_another = |(variable, fields): &Path<'_>| {
        paths
            .iter()
            .any(|(other, longer)| other == variable && longer.len() > fields.len() && longer.starts_with(fields))
    };
    let named = |path: &Path<'_>| match (path.0, path.1.as_slice()) {
        ("headers", [name, ..]) => Some(NamedField::header(fact, name)),
        ("value", fields @ [container @ .., _]) => {
            let mut pointers = vec![pointer(fields)];
            // `in` also looks into a list, whose items are no fields.
            if tested.contains(path) {
                pointers.push(pointer(container) + "/0");
            }
            NamedField::in_value(fact, &format!("value.{}", fields.join(".")), &pointers)
        }
        _ => None,
    };
    paths.iter().filter(|path| !leads_to_another(path)).filter_map(named).collect()
}

/// The groups that a `delete_segment` looks up: any, unless it takes their names only from its own text.
pub fn groups(expression: &IdedExpr) -> Groups {
    let nodes = descendants(expression);
    let mut names = BTreeSet::new();
    let mut lookups = 0;
    for &node in &nodes {
        let looked_up = match &node.expr {
            Expr::Select(select) if is_named(&select.operand, "groups") => Some(vec![select.field.as_str()]),
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [map, name])
                | (operators::IN, [name, map])
                    if is_named(map, "groups") =>
                {
                    possible_texts(name, &nodes)
                }
                _ => None,
            },
            _ => None,
        };
        lookups += usize::from(looked_up.is_some());
        names.extend(looked_up.into_iter().flatten().map(String::from));
    }
    let uses = nodes.iter().filter(|node| is_named(node, "groups")).count();
    if lookups == uses { Groups::Named(names) } else { Groups::Any }
}

/// The texts that `node` can be, if it is one, or is a variable that loops over lists of them.
fn possible_texts<'a>(node: &'a IdedExpr, all: &[&'a IdedExpr]) -> Option<Vec<&'a str>> {
    let Expr::Ident(variable) = &node.expr else { return Some(vec![literal_text(node)?]) };
    let mut texts = Vec::new();
    for other in all {
        if let Expr::Comprehension(each) = &other.expr
            && each.iter_var == *variable
        {
            let Expr::List(list) = &each.iter_range.expr else { return None };
            texts.extend(list.elements.iter().map(literal_text).collect::<Option<Vec<_>>>()?);
        }
    }
    Some(texts).filter(|texts| !texts.is_empty() && variable != "topic")
}
