//! Stock plugin: deletes a segment once every named consumer group has read past it.

use std::time::Duration;

use serde::Deserialize;
use weir_sdk::{Config, Facts, Parts, Policy, Record, Result, Segment};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    groups: Vec<String>,
    max_age: Option<String>,
}

struct Consumed {
    groups: Vec<String>,
    /// A segment this old goes even if a group has not read it.
    max_age: Option<Duration>,
}

impl Policy for Consumed {
    fn new(config: &Config) -> Result<Self> {
        let example = r#"as in { groups = ["billing"], max_age = "7d" }"#;
        let Settings { groups, max_age } = config.parse().map_err(|error| format!("{error}; write it {example}"))?;
        if groups.is_empty() {
            return Err("groups is empty, so every segment would count as consumed; name at least one group".into());
        }
        let max_age = max_age.map(|text| humantime::parse_duration(&text)).transpose();
        Ok(Self { groups, max_age: max_age.map_err(|error| format!("max_age: {error}"))? })
    }

    fn describe<'a>(&'a self, _: &Record<'a>) -> Result<Facts<'a>> {
        Ok(Facts::new())
    }

    fn delete_segment(&self, segment: &Segment<'_>) -> Result<bool> {
        let is_consumed = self.groups.iter().all(|group| segment.committed(group) >= Some(segment.next_offset));
        // Capped, so that a record stamped in the future cannot lift the ceiling.
        let written_at = segment.max_timestamp.map_or(segment.closed_at, |newest| newest.min(segment.closed_at));
        Ok(is_consumed || self.max_age.is_some_and(|most| written_at + most < segment.now))
    }

    fn reads(&self) -> Parts {
        Parts::NONE
    }
}

weir_sdk::export!(Consumed);

#[cfg(test)]
mod tests {
    use weir_sdk::{Offset, Timestamp};

    use super::*;

    fn deletes(config: &str, now: i64, groups: &[(&str, i64)]) -> bool {
        let mut segment = Segment::default();
        (segment.next_offset, segment.past_retention) = (Offset(10), true);
        (segment.now, segment.closed_at, segment.max_timestamp) =
            (Timestamp(now), Timestamp(5000), Some(Timestamp(1000)));
        segment.groups = groups.iter().map(|&(group, offset)| (group, Offset(offset))).collect();
        Consumed::new(&Config::from_json(config)).unwrap().delete_segment(&segment).unwrap()
    }

    #[test]
    fn a_segment_goes_only_when_every_named_group_has_passed_it() {
        let config = r#"{"groups": ["a", "b"]}"#;
        assert!(deletes(config, 9000, &[("a", 10), ("b", 11), ("other", 0)]));
        assert!(!deletes(config, 9000, &[("a", 10), ("b", 9)]));
        assert!(!deletes(config, 9000, &[("a", 10)]));
    }

    #[test]
    fn an_unread_segment_goes_past_the_age_ceiling() {
        let config = r#"{"groups": ["a"], "max_age": "10s"}"#;
        assert!(!deletes(config, 11_000, &[]));
        assert!(deletes(config, 11_001, &[]));
    }

    #[test]
    fn a_config_that_could_delete_everything_is_refused() {
        for (config, cause) in [
            ("{}", "missing field `groups`"),
            (r#"{"groups": []}"#, "groups is empty"),
            (r#"{"groups": ["a"], "max_age": "7"}"#, "max_age"),
            (r#"{"groups": ["a"], "maxage": "7d"}"#, "unknown field `maxage`"),
        ] {
            let error = Consumed::new(&Config::from_json(config)).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
