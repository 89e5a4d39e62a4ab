//! The fields that a policy names. A misspelt one reads as missing, so previews say which no record has.

use weir_log::Record;
use weir_values::pointers::{Field, Fields, Picked};

/// A field or header that a policy reads.
pub struct NamedField {
    /// It and the fact that reads it, as in "the field /until, which keep_until reads".
    pub description: String,
    place: Place,
}

enum Place {
    /// Any one of these pointers into the value.
    Value(Vec<(Fields, Field)>),
    Header(String),
}

impl NamedField {
    /// A field that is spelt as `shown`, and is at one of `pointers`. `None` if one is too long to follow.
    pub(crate) fn in_value(fact: &str, shown: &str, pointers: &[String]) -> Option<Self> {
        let compile = |pointer: &String| {
            let mut fields = Fields::default();
            let field = fields.add(pointer).ok()?;
            Some((fields, field))
        };
        let place = Place::Value(pointers.iter().map(compile).collect::<Option<_>>()?);
        Some(Self { description: format!("the field {shown}, which {fact} reads"), place })
    }

    pub(crate) fn header(fact: &str, name: &str) -> Self {
        Self { description: format!("the header {name}, which {fact} reads"), place: Place::Header(name.into()) }
    }

    /// Whether `record` has it, be it only as null.
    pub fn is_in(&self, record: &Record<'_>) -> bool {
        match (&self.place, record.value) {
            (Place::Header(name), _) => record.headers.clone().any(|header| header.key == name.as_bytes()),
            (Place::Value(_), None) => false,
            (Place::Value(pointers), Some(value)) => pointers.iter().any(|(fields, field)| {
                let mut picked = Picked::default();
                fields.pick(value, &mut picked).is_ok() && picked.get(*field).is_some()
            }),
        }
    }
}
