//! What an expression comes to on a null value. A script that was written for rows must still let a null delete one.

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};
use weir_log::Record;

use super::names::{self, descendants, is_named, is_null};

/// The facts by which a null deletes its key.
const FACTS_OF_A_DELETE: [&str; 3] = ["key", "version", "tombstone"];
const OTHER_PARTS: [&str; 4] = ["key", "key_bytes", "timestamp", "offset"];

/// What an expression for a fact of a delete reads, if that is only what a null may well lack.
/// Such a fact takes its default. Otherwise `value.?rev.orValue(0)` would rank every delete last.
#[derive(Clone)]
pub enum Contents {
    Value,
    /// The headers of these names, or any if there are none; and perhaps the value.
    Headers(Vec<String>),
}

impl Contents {
    pub fn of(fact: &str, expression: &IdedExpr) -> Option<Self> {
        let nodes = descendants(expression);
        if !FACTS_OF_A_DELETE.contains(&fact) || nodes.iter().any(|node| speaks_of_a_null(node)) {
            return None;
        }
        if nodes.iter().any(|node| is_named(node, "headers")) {
            return Some(Self::Headers(names::headers(expression)));
        }
        nodes.into_iter().any(is_value).then_some(Self::Value)
    }

    pub fn are_missing_from(&self, null: &Record<'_>) -> bool {
        let Self::Headers(names) = self else { return true };
        let is_read = |key: &[u8]| names.is_empty() || names.iter().any(|name| name.as_bytes() == key);
        !null.headers.clone().any(|header| is_read(header.key))
    }
}

pub fn is_value(node: &IdedExpr) -> bool {
    is_named(node, "value") || is_named(node, "value_bytes")
}

/// Whether `node` reads what every record has, or compares the value with null.
fn speaks_of_a_null(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Ident(name) => OTHER_PARTS.contains(&name.as_str()),
        Expr::Call(call) if [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str()) => {
            call.args.iter().any(is_value) && call.args.iter().any(is_null)
        }
        _ => false,
    }
}
