//! Which names are allowed, and which was probably meant.

/// The longest name of a topic, policy or group. A partition's folder adds its number to it.
const LONGEST: usize = 249;

/// Starts the names of weir's own topics.
pub const INTERNAL_PREFIX: &str = "__weir";

/// Kafka's rule for topic names, which also keeps a name from leading out of its folder.
pub fn check(kind: &str, name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.is_empty() || name.len() > LONGEST || !name.bytes().all(is_allowed) || name == "." || name == ".." {
        return Err(format!(
            "{} is not a {kind} name; use 1 to {LONGEST} letters, digits, '.', '_' and '-'",
            quoted(name)
        ));
    }
    if name.starts_with(INTERNAL_PREFIX) {
        return Err(format!(
            "{name} starts with {INTERNAL_PREFIX}, which is kept for weir's own use; choose another name"
        ));
    }
    Ok(())
}

/// Kafka's clients name groups with any text.
pub fn check_group(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > LONGEST || name.contains(char::is_control) {
        return Err(format!("{} is not a group name; use 1 to {LONGEST} bytes of printable text", quoted(name)));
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
