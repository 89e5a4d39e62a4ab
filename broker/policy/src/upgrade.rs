//! Carries approvals over from the first release, which read some records differently.
//!
//! That release approved a policy by its identity. Such an approval holds if no stored record is of a kind whose
//! facts have changed. CHANGELOG.md lists those kinds.

use regex::bytes::Regex;
use weir_cleaner::{Fingerprint, Judge};
use weir_log::Record;

use crate::fingerprint::hash;

/// Looks through a partition's records for one that the first release read differently.
pub struct UpgradeCheck(Box<Finder>);

type Finder = dyn FnMut(&[Record<'_>]) -> bool;

impl UpgradeCheck {
    pub(crate) fn new(finds: impl FnMut(&[Record<'_>]) -> bool + 'static) -> Self {
        Self(Box::new(finds))
    }

    /// Whether such a record is, or may be, among `records` and those that were shown before.
    pub fn finds_a_difference(&mut self, records: &[Record<'_>]) -> bool {
        self.0(records)
    }

    /// `json-fields` now refuses some records, reads more forms of times, and keeps times and numbers apart.
    pub(crate) fn of_json_fields(mut judge: Box<dyn Judge>, reads_times: bool) -> Self {
        let short_zone_or_fraction = r#":[0-9]{2}(\.[0-9]+)?([+-]|\\u002[bBdD])([0-9]{2}){1,2}("|$)|[0-9]{12}\.[0-9]"#;
        let new_form = Regex::new(short_zone_or_fraction).expect("the pattern is valid");
        let has_new_form = move |record: &Record<'_>| {
            let parts = record.headers.map(|header| header.value).chain([record.key, record.value]);
            parts.flatten().any(|part| new_form.is_match(part))
        };
        let mut has_times = false;
        let mut has_numbers = false;
        Self::new(move |records| {
            let Ok(verdicts) = judge.describe(records) else { return true };
            for facts in verdicts.iter().flatten().filter(|facts| facts.version.is_some()) {
                has_times |= facts.timeline.is_some();
                has_numbers |= facts.timeline.is_none();
            }
            verdicts.iter().any(Result::is_err)
                || has_times && has_numbers
                || reads_times && records.iter().any(&has_new_form)
        })
    }
}

/// The meaning of a policy whose kind has changed since the first release.
pub fn revised(identity: Fingerprint) -> Fingerprint {
    hash(&[&identity.0, b"second meaning"])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use weir_cleaner::{OnError, PartitionName};
    use weir_log::{Batch, BatchBuilder, Codec, NewRecord, Size};

    use crate::{CompileLimits, Format, Limits, LoadedPolicy, Plugin, Sandbox, Script, stock};

    fn differs(policy: &dyn LoadedPolicy, values: &[Option<&str>]) -> bool {
        let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
        for value in values {
            builder.push(NewRecord { key: Some(b"k"), value: value.map(str::as_bytes), ..NewRecord::default() });
        }
        let batch = builder.finish();
        let records = Vec::from_iter(Batch::parse(&batch).unwrap().plain_records().unwrap().map(Result::unwrap));
        policy.upgrade_check(PartitionName { topic: "t", index: 0 }).unwrap().finds_a_difference(&records)
    }

    #[test]
    fn a_script_differs_only_on_records_that_meet_a_new_rule() {
        for (name, source, value, expected) in [
            ("version", "value.rev", None, true),
            ("version", "value == null ? null : value.rev", None, false),
            ("version", "value.rev", Some("not json"), false),
            ("subject", "value.?who", Some("{}"), false),
            ("subject", "value.?who", Some(r#""text""#), true),
            ("version", "timestamp(value)", Some(r#""2024-01-01T00:00:00Z""#), false),
            ("version", "timestamp(value)", Some(r#""2024-01-01T00:00:00+00""#), true),
            ("key", "timestamp(value).getHours()", Some(r#""2024-01-01T00:00:00+01:00""#), true),
            ("expire_at", "timestamp + duration(value)", Some(r#""90m""#), false),
            ("expire_at", "timestamp + duration(value)", Some(r#"".5h""#), true),
            ("expire_at", "timestamp(value)", Some("0"), true),
            ("key", "duration(value).getMilliseconds()", Some(r#""1.5s""#), true),
            ("key", "value.map(k, k)", Some(r#"{"a": 1, "b": 2}"#), true),
        ] {
            let sources = [(name.into(), source.into())].into();
            let script = Script::compile(&sources, Limits::default(), OnError::Hold, Format::Raw).unwrap();
            assert_eq!(differs(&script, &[value]), expected, "{source} on {value:?}");
        }
    }

    #[test]
    fn json_fields_differs_only_on_records_that_meet_a_new_rule() {
        let config: Value = json!({"version": "/v", "expire_at": "/t"});
        let (sandbox, code) = (Sandbox::new(CompileLimits::NONE), stock::find(stock::JSON_FIELDS).unwrap());
        let plugin = Plugin::load(&sandbox, "test", code, &config, Limits::default(), OnError::Hold).unwrap();
        let usual = Some(r#"{"v": 1, "t": 1800000000000}"#);
        assert!(!differs(&plugin, &[usual, None]));
        for unusual in [
            r#"{"v": 1, "t": 1800000000}"#,
            r#"{"v": 1, "t": 1800000000000.5}"#,
            r#"{"v": 1, "t": "2027-01-15T08:00:00+0000"}"#,
            r#"{"v": 1, "t": "2027-01-15T08:00:00\u002B0000"}"#,
            r#"{"v": "2027-01-15T08:00:00Z"}"#,
        ] {
            assert!(differs(&plugin, &[usual, Some(unusual)]), "{unusual}");
        }
    }
}
