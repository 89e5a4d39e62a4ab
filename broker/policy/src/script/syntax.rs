//! Says what is wrong with an expression, where the parser lists its tokens.

/// The parser's `message`, in words. One that is of no known form stays as it is.
pub fn in_words(message: &str) -> String {
    if message.contains("`_?_:_`") {
        return "a ? needs its : and a second value, as in a ? b : c".into();
    }
    if message.starts_with("Incomplete") {
        return "the expression is not complete".into();
    }
    let Some(message) = message.strip_prefix("Syntax error: ") else { return message.into() };
    if let Some((missing, _)) = message.strip_prefix("missing '").and_then(|rest| rest.split_once("' at ")) {
        return format!("a {missing} is missing");
    }
    let Some((kind, found)) = message.split_once('\'') else { return message.into() };
    let found = found.rsplit_once("' expecting ").map_or(found.strip_suffix('\'').unwrap_or(found), |(found, _)| found);
    match found {
        "<EOF>" => "the expression ends too early".into(),
        "and" => "write && for `and`".into(),
        "or" => "write || for `or`".into(),
        _ if kind.starts_with("token") && found.starts_with(['"', '\'']) => {
            "this text has no closing quote, or has an unknown escape".into()
        }
        _ if kind.starts_with("token") && found.starts_with('=') => "write == to compare".into(),
        _ if kind.starts_with("no viable") && found.starts_with('.') => {
            "a field's name has to follow the dot; write an unusual name as in value['first-name']".into()
        }
        _ => format!("`{found}` is not expected here"),
    }
}
