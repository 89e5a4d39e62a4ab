//! Finds the members of a JSON object, checking all of it and building nothing.
//!
//! It never takes invalid JSON. It may decline valid JSON that is unusual, and has no words for what
//! is wrong: the caller then asks a full parser.
//!
//! Cleaning by a policy spends most of its time here. So strings and digits are read sixteen bytes at
//! a time, and all of it is one loop without calls, around which Cranelift would spill its registers.

mod known;

use wide::u8x16;

pub use known::KnownNames;

/// The containers that are open within a member, a bit for each: 1 for an object, and the innermost lowest.
#[derive(Clone, Copy, PartialEq)]
struct Nesting(u32);

impl Nesting {
    /// A leading 1 marks where they end.
    const NONE: Self = Self(0b10);

    /// `None` if that is too deep.
    fn enter(self, opener: u8) -> Option<Self> {
        Some(Self(self.0.checked_mul(2)? | u32::from(opener == b'{')))
    }

    fn leave(self) -> Self {
        Self(self.0 >> 1)
    }

    fn is_object(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Shows `visit` the name and the JSON text of each member of an object, in order.
///
/// `None` if `json` is not one valid object, is nested very deeply, or has an escape in a name.
/// Whatever `visit` was shown by then must be forgotten.
#[inline(never)]
pub fn members<'a>(json: &'a str, mut visit: impl FnMut(&'a [u8], &'a str)) -> Option<()> {
    let bytes = json.as_bytes();
    let mut at = 0;
    while let Some(Member { name, value_start }) = next_member(bytes, at)? {
        at = value_end(bytes, value_start)?;
        visit(name, json.get(value_start..at)?);
    }
    Some(())
}

struct Member<'a> {
    name: &'a [u8],
    value_start: usize,
}

/// The member after the value that ends `at`, which is 0 for the first. There is none if the object and `bytes` end there.
#[inline(always)]
fn next_member(bytes: &[u8], at: usize) -> Option<Option<Member<'_>>> {
    let after_separator = past(bytes, at, if at == 0 { b'{' } else { b',' });
    if let Some((name, end)) = after_separator.and_then(|start| name_at(bytes, start)) {
        return Some(Some(Member { name, value_start: token(bytes, end)?.0 }));
    }
    let end = past(bytes, if at == 0 { after_separator? } else { at }, b'}')?;
    token(bytes, end).is_none().then_some(None)
}

/// A member's name, and the place after its colon.
#[inline(always)]
fn name_at(bytes: &[u8], at: usize) -> Option<(&[u8], usize)> {
    let start = past(bytes, at, b'"')?;
    let end = plain_text_end(bytes, start);
    (*bytes.get(end)? == b'"').then_some(())?;
    Some((bytes.get(start..end)?, past(bytes, end + 1, b':')?))
}

#[inline(always)]
fn value_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut nesting = Nesting::NONE;
    loop {
        if nesting.is_object() {
            at = name_at(bytes, at)?.1;
        }
        at = match token(bytes, at)? {
            (start, b'"') => string_end(bytes, start + 1)?,
            (start, b'0'..=b'9') => number_end(bytes, start)?,
            // Each closer comes two after its opener.
            (start, opener @ (b'{' | b'[')) => match past(bytes, start + 1, opener + 2) {
                Some(end) => end,
                None => {
                    (at, nesting) = (start + 1, nesting.enter(opener)?);
                    continue;
                }
            },
            (start, b'-') => number_end(bytes, start + 1)?,
            (start, _) => literal_end(bytes, start)?,
        };
        loop {
            if nesting == Nesting::NONE {
                return Some(at);
            }
            if let Some(next) = past(bytes, at, b',') {
                at = next;
                break;
            }
            at = past(bytes, at, if nesting.is_object() { b'}' } else { b']' })?;
            nesting = nesting.leave();
        }
    }
}

/// The next byte that is not a space, and where it is.
#[inline(always)]
fn token(bytes: &[u8], mut at: usize) -> Option<(usize, u8)> {
    if let byte @ b'!'.. = *bytes.get(at)? {
        return Some((at, byte));
    }
    while matches!(bytes.get(at)?, b' ' | b'\n' | b'\r' | b'\t') {
        at += 1;
    }
    Some((at, *bytes.get(at)?))
}

#[inline(always)]
fn past(bytes: &[u8], at: usize, expected: u8) -> Option<usize> {
    if *bytes.get(at)? == expected {
        return Some(at + 1);
    }
    token(bytes, at).filter(|&(_, byte)| byte == expected).map(|(at, _)| at + 1)
}

#[inline(always)]
fn literal_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        _ => None,
    }
}

/// `at` is after the opening quote.
#[inline(always)]
fn string_end(bytes: &[u8], at: usize) -> Option<usize> {
    let mut at = plain_text_end(bytes, at);
    while *bytes.get(at)? != b'"' {
        let escape_len = match bytes.get(at..)? {
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
        at = plain_text_end(bytes, at + escape_len);
    }
    Some(at + 1)
}

/// `at` is after any minus sign.
#[inline(always)]
fn number_end(bytes: &[u8], at: usize) -> Option<usize> {
    let mut end = if *bytes.get(at)? == b'0' { at + 1 } else { digits_end(bytes, at)? };
    if *bytes.get(end)? == b'.' {
        end = digits_end(bytes, end + 1)?;
    }
    if let b'e' | b'E' = bytes.get(end)? {
        end = digits_end(bytes, end + 1 + usize::from(matches!(bytes.get(end + 1)?, b'+' | b'-')))?;
    }
    Some(end)
}

/// `None` unless there is at least one.
#[inline(always)]
fn digits_end(bytes: &[u8], at: usize) -> Option<usize> {
    Some(first_flagged(bytes, at, |bytes| !is_at_most(bytes - u8x16::splat(b'0'), 9))).filter(|&end| end > at)
}

/// The first quote, backslash or control character.
#[inline(always)]
fn plain_text_end(bytes: &[u8], at: usize) -> usize {
    let is = |bytes: u8x16, byte: u8| bytes.simd_eq(u8x16::splat(byte));
    first_flagged(bytes, at, |bytes| is(bytes, b'"') | is(bytes, b'\\') | is_at_most(bytes, 0x1f))
}

#[inline(always)]
fn is_at_most(bytes: u8x16, most: u8) -> u8x16 {
    bytes.min(u8x16::splat(most)).simd_eq(bytes)
}

/// The first byte from `at` that `flag` picks, or else the end.
#[inline(always)]
fn first_flagged(bytes: &[u8], mut at: usize, flag: impl Fn(u8x16) -> u8x16) -> usize {
    // In a plugin each turn of a loop looks at the clock, and most tokens need no loop.
    if let Some(&chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk)
        && let flagged @ 1.. = flag(u8x16::from_array(chunk)).to_bitmask()
    {
        return at + flagged.trailing_zeros() as usize;
    }
    while let Some(&chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        match flag(u8x16::from_array(chunk)).to_bitmask() {
            0 => at += 16,
            flagged => return at + flagged.trailing_zeros() as usize,
        }
    }
    while bytes.get(at).is_some_and(|&byte| flag(u8x16::splat(byte)).to_bitmask() == 0) {
        at += 1;
    }
    at
}

#[cfg(test)]
mod tests;
