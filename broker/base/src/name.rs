//! Which names are allowed, and which was probably meant.

use wildmatch::WildMatch;

use crate::{Cause, ErrorKind};

/// The longest name of a topic, policy or group. A partition's folder adds its number to it.
const LONGEST: usize = 249;

/// Starts the names of weir's own topics.
pub const INTERNAL_PREFIX: &str = "__weir";

/// A name that is not allowed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum InvalidName {
    #[error("{name} is not a {kind} name; use 1 to {LONGEST} letters, digits, '.', '_' and '-'")]
    Malformed { kind: &'static str, name: String },
    #[error("{0} starts with {INTERNAL_PREFIX}, which is kept for weir's own use; choose another name")]
    Reserved(String),
    #[error("{0} is not a group name; use 1 to {LONGEST} bytes of printable text")]
    Group(String),
    #[error("{0} is not a pattern for topics; use a name with * for any text, as in \"shop.*\"")]
    Pattern(String),
}

impl Cause for InvalidName {
    fn kind(&self) -> ErrorKind {
        ErrorKind::InvalidName
    }
}

/// Kafka's rule for topic names, which also keeps a name from leading out of its folder.
pub fn check(kind: &'static str, name: &str) -> Result<(), InvalidName> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.is_empty() || name.len() > LONGEST || !name.bytes().all(is_allowed) || name == "." || name == ".." {
        return Err(InvalidName::Malformed { kind, name: quoted(name) });
    }
    if name.starts_with(INTERNAL_PREFIX) {
        return Err(InvalidName::Reserved(name.into()));
    }
    Ok(())
}

/// A pattern is a topic's name in which each `*` stands for any text.
pub fn check_pattern(pattern: &str) -> Result<(), InvalidName> {
    check("topic", &pattern.replace('*', "x")).map_err(|_| InvalidName::Pattern(quoted(pattern)))
}

/// Whether `topic` is one of the users', and fits a pattern.
pub fn matches(pattern: &str, topic: &str) -> bool {
    !topic.starts_with(INTERNAL_PREFIX) && WildMatch::new(pattern).matches(topic)
}

/// Kafka's clients name groups with any text.
pub fn check_group(name: &str) -> Result<(), InvalidName> {
    if name.is_empty() || name.len() > LONGEST || name.contains(char::is_control) {
        return Err(InvalidName::Group(quoted(name)));
    }
    Ok(())
}

/// Says that `name` is unknown, and suggests the nearest of `known`.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let shown = shortened(name);
    match known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(shown, known)) {
        Some(nearest) => format!("unknown {kind} {}; the nearest is {nearest}", quoted(name)),
        None => format!("unknown {kind} {}; there are none", quoted(name)),
    }
}

/// Outside text, escaped and of a length that suits a message.
pub fn quoted(text: &str) -> String {
    let shown = shortened(text);
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(100)]
}
