//! Text from outside, made safe for a log line or a terminal.

/// The most of a message that is shown.
const LONGEST: usize = 1024;

/// The start of `bytes` as one line, with control characters escaped.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for character in String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]).chars() {
        match character {
            '\n' => text.push(' '),
            _ if character.is_control() => text.extend(character.escape_default()),
            _ => text.push(character),
        }
    }
    text
}
