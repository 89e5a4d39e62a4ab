//! A client's regular expression for names.

use regex::{Regex, RegexBuilder};
use weir_base::quoted;

use crate::MemberError;

const LONGEST: usize = 4096;
/// The most memory that it may take once compiled.
const MAX_SIZE: usize = 1 << 20;

/// A regular expression in RE2's syntax, which has to match a whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Fails if `text` is malformed or too large.
    pub fn new(text: &str) -> weir_base::Result<Self> {
        let invalid = |cause: String| MemberError::InvalidPattern(format!("{} {cause}", quoted(text)));
        if text.len() > LONGEST {
            return Err(invalid(format!("is longer than {LONGEST} bytes")).into());
        }
        let compile = |text: &str| RegexBuilder::new(text).size_limit(MAX_SIZE).build();
        // By itself first, since a stray bracket could pair with those that are put around it.
        let whole = compile(text).and_then(|_| compile(&format!("^(?:{text})$")));
        Ok(Self(whole.map_err(|error| invalid(format!("is not valid: {error}")))?))
    }

    /// Whether it matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}
