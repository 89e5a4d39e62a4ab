//! The interpreter's errors in plain words. They name a value's type, and not the value, which is a record's.

use cel::ExecutionError;

/// `source` is the expression's text, from which a field's name may be quoted.
pub fn explain(error: &ExecutionError, source: &str) -> String {
    match error {
        ExecutionError::NoSuchKey(name) if source.contains(name.as_str()) => {
            format!("there is no field `{name}`; test for it with has() or `in`")
        }
        ExecutionError::NoSuchKey(_) => "a map has no such key; test for it with `in`".into(),
        ExecutionError::NoSuchOverload(overload) if overload.function() == "_._" => {
            format!("a field was selected from {}", overload.argument_types().first().map_or("a value", String::as_str))
        }
        ExecutionError::FunctionError { function, .. } if function == "timezone" => "it is not a time zone".into(),
        ExecutionError::FunctionError { function, message } if function.is_empty() => message.clone(),
        ExecutionError::FunctionError { function, message } => format!("{function}(): {message}"),
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            format!("`{operator}` does not work on {} and {}", left.type_of(), right.type_of())
        }
        ExecutionError::ValuesNotComparable(left, right) => {
            format!("{} cannot be compared with {}", left.type_of(), right.type_of())
        }
        ExecutionError::UnsupportedIndex(index, target) => {
            format!("{} cannot be indexed by {}", target.type_of(), index.type_of())
        }
        ExecutionError::UnsupportedKeyType(key) => format!("{} cannot be a map's key", key.type_of()),
        ExecutionError::UnsupportedTargetType { target } | ExecutionError::NotSupportedAsMethod { target, .. } => {
            format!("a function does not work on {}", target.type_of())
        }
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "it divides by zero".into(),
        ExecutionError::Overflow(operator, ..) => format!("the result of `{operator}` is out of range"),
        ExecutionError::IndexOutOfBounds(_) => "an index is outside its list".into(),
        ExecutionError::DuplicateKey(_) => "a map has the same key twice".into(),
        _ => error.to_string(),
    }
}
