//! Runs a policy in a plain `cargo test`, as strictly as the broker would.

use crate::{Config, Facts, Policy, Record, Result, Segment};

/// A policy under test.
///
/// Unlike calling the policy directly, this hides the parts of a record that [`Policy::reads`]
/// leaves out, and refuses facts that the broker would refuse.
///
/// ```
/// # use weir_sdk::{Config, Facts, Policy, Record, Result};
/// use weir_sdk::testing::Harness;
///
/// struct LastFew(i64);
///
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     count: i64,
/// }
///
/// impl Policy for LastFew {
///     fn new(config: &Config) -> Result<Self> {
///         Ok(Self(config.parse::<Settings>()?.count))
///     }
///
///     fn describe<'a>(&'a self, _: &Record<'a>) -> Result<Facts<'a>> {
///         Ok(Facts::new().keep_versions(self.0))
///     }
/// }
///
/// # fn main() -> Result<()> {
/// let three = Harness::<LastFew>::new(r#"{"count": 3}"#)?;
/// assert_eq!(three.describe(Record::new().with_key(b"a"))?.keep_versions, 3);
/// assert!(Harness::<LastFew>::new(r#"{"count": 0}"#)?.describe(Record::new()).is_err());
/// # Ok(())
/// # }
/// ```
pub struct Harness<P>(P);

impl<P: Policy> Harness<P> {
    /// Makes the policy from its config, as JSON.
    pub fn new(config: &str) -> Result<Self> {
        P::new(&Config::from_json(config)).map(Self)
    }

    /// The record's facts. An error means that it would be unjudged.
    pub fn describe<'a>(&'a self, record: Record<'a>) -> Result<Facts<'a>> {
        match self.0.describe(&record.with_only(self.0.reads()))? {
            Facts { keep_versions: ..=0, .. } => Err("keep_versions must be 1 or more".into()),
            Facts { cross_check: Some(_), keep_versions: 2.., .. } => {
                Err("cross_check needs keep_versions of 1".into())
            }
            Facts { erases_subject: true, subject: None, .. } => Err("erases_subject needs a subject".into()),
            facts => Ok(facts),
        }
    }

    /// Whether retention would pass over the segment.
    pub fn delete_segment(&self, segment: &Segment<'_>) -> Result<bool> {
        self.0.delete_segment(segment)
    }
}
