//! What an expression comes to on a null value. A script that was written for rows must still let a null delete one.

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};

use super::names::{descendants, is_named, is_null};

/// The facts by which a null deletes its key.
const FACTS_OF_A_DELETE: [&str; 3] = ["key", "version", "tombstone"];
const OTHER_PARTS: [&str; 5] = ["key", "key_bytes", "headers", "timestamp", "offset"];

pub enum OnNull {
    /// The expression does not read the value.
    Unaffected,
    /// The fact takes its default. Otherwise `value.?rev.orValue(0)` would rank every delete last.
    Default,
    /// This is evaluated instead. If it fails after it has used the value, the fact takes its default.
    Try(IdedExpr),
}

pub fn is_value(node: &IdedExpr) -> bool {
    is_named(node, "value") || is_named(node, "value_bytes")
}

/// Whether the expression for `fact` speaks only of a value's contents, and so says nothing of a record without one.
pub fn is_only_about_contents(fact: &str, expression: &IdedExpr) -> bool {
    let speaks_of_more = |node: &IdedExpr| match &node.expr {
        Expr::Ident(name) => OTHER_PARTS.contains(&name.as_str()),
        Expr::Call(call) if [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str()) => {
            call.args.iter().any(is_value) && call.args.iter().any(is_null)
        }
        _ => false,
    };
    FACTS_OF_A_DELETE.contains(&fact) && !descendants(expression).into_iter().any(speaks_of_more)
}
