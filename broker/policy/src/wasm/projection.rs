//! Shows a plugin only the fields that it reads. JSON is checked several times as fast outside the sandbox as within it.

use weir_cleaner::{Failure, Judge, SegmentView, Verdict};
use weir_json_scan::KnownNames;
use weir_log::Record;
use weir_schema::Wanted;

/// A shorter value would not get much shorter.
const WORTHWHILE: usize = 96;

pub struct Projection {
    inner: Box<dyn Judge>,
    /// Each wanted field's name, and that as JSON with a colon.
    fields: Vec<(String, String)>,
    known: KnownNames<usize>,
    /// The last call's values, back to back.
    buffer: Vec<u8>,
}

impl Projection {
    /// `inner` itself, unless it wants just some fields of the value.
    pub fn around(inner: Box<dyn Judge>, wanted: &Wanted) -> Box<dyn Judge> {
        let field = |(name, _): (&str, _)| (name.into(), format!("{}:", serde_json::Value::from(name)));
        let fields = Vec::from_iter(wanted.named_fields().map(field));
        if wanted.is_all() || fields.is_empty() {
            return inner;
        }
        Box::new(Self { inner, fields, known: KnownNames::default(), buffer: Vec::new() })
    }

    /// Appends an object with the wanted members of `value`. What is no plain object is for the plugin to judge as it is.
    #[inline]
    fn project(&mut self, value: &[u8]) -> Option<()> {
        let Self { fields, known, buffer, .. } = self;
        let json = simdutf8::basic::from_utf8(value).ok()?;
        let place_of = |name: &[u8]| fields.iter().position(|(wanted, _)| wanted.as_bytes() == name);
        buffer.push(b'{');
        known.members(json, place_of, |place, member| {
            buffer.extend_from_slice(fields[place].1.as_bytes());
            buffer.extend_from_slice(member.as_bytes());
            buffer.push(b',');
        })?;
        buffer.pop_if(|last| *last == b',');
        buffer.push(b'}');
        Some(())
    }
}

impl Judge for Projection {
    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        self.buffer.clear();
        let mut spans = Vec::with_capacity(records.len());
        for record in records {
            let start = self.buffer.len();
            let projected =
                record.value.filter(|value| value.len() >= WORTHWHILE).and_then(|value| self.project(value));
            spans.push(projected.map(|()| start..self.buffer.len()));
        }
        let mut shown = records.to_vec();
        for (record, span) in shown.iter_mut().zip(spans) {
            record.value = span.map(|span| &self.buffer[span]).or(record.value);
        }
        self.inner.describe(&shown)
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        self.inner.delete_segment(view)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use weir_cleaner::{OnError, PartitionName, Policy};
    use weir_log::{Batch, BatchBuilder, Codec, NewRecord, Size};

    use crate::wasm::instance::Instance;
    use crate::{CompileLimits, Limits, Plugin, Sandbox, stock};

    #[test]
    fn json_fields_says_the_same_of_a_projected_value_as_of_the_whole() {
        let config = json!({"key": "/id", "version": "/meta/rev", "subject": "/a~1b", "tombstone": "/gone"});
        let (sandbox, code) = (Sandbox::new(CompileLimits::NONE), stock::find(stock::JSON_FIELDS).unwrap());
        let plugin = Plugin::load(&sandbox, "p", code, &config, Limits::default(), OnError::Hold).unwrap();
        let members = [
            r#""id": "a\n""#,
            r#""id":7"#,
            r#""\u0069d":8"#,
            r#""meta": {"rev": 3, "x": []}"#,
            r#""meta":{"rev":4}"#,
            r#""meta":"{}""#,
            r#""a/b":null"#,
            r#""a/b":"é""#,
            r#""gone":true"#,
            r#""other":{"id":9}"#,
            r#""other":01"#,
        ];
        let padding = format!(r#""padding":"{}""#, "-".repeat(100));
        let (mut rng, mut builder) = (fastrand::Rng::with_seed(3), BatchBuilder::new(Codec::None, Size::mib(8)));
        for _ in 0..2000 {
            let mut chosen =
                Vec::from_iter((0..rng.u8(..7)).map(|_| rng.choice(members).unwrap()).chain([padding.as_str()]));
            rng.shuffle(&mut chosen);
            let value = format!("{{{}}}", chosen.join(","));
            builder.push(NewRecord { value: Some(value.as_bytes()), ..NewRecord::default() });
        }
        let batch = builder.finish();
        let records = Vec::from_iter(Batch::parse(&batch).unwrap().plain_records().unwrap().map(Result::unwrap));

        let partition = PartitionName { topic: "t", index: 0 };
        let (mut projected, mut whole) = (plugin.judge(partition).unwrap(), Instance::new(&plugin, partition).unwrap());
        let expected = weir_cleaner::Judge::describe(&mut whole, &records).unwrap();
        assert_eq!(projected.describe(&records).unwrap(), expected);
        assert!((100..1900).contains(&expected.iter().flatten().count()));
    }
}
