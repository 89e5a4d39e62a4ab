//! The fields that a policy names. A misspelt one reads as missing, so previews say which no record has.

use memchr::memchr;
use memchr::memmem::Finder;
use weir_log::Record;
use weir_values::pointers::{Field, Fields, Picked};

/// The names that a JSON pointer steps through.
pub(crate) fn steps_of(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
}

/// A field or header that a policy reads.
pub struct NamedField {
    /// It and the fact that reads it, as in "the field /until, which keep_until reads".
    pub description: String,
    place: Place,
}

enum Place {
    /// Any one of these pointers into the value.
    Value(Vec<Pointer>),
    Header(String),
}

struct Pointer {
    fields: Fields,
    field: Field,
    /// Finds its last step's name, in quotes.
    name: Finder<'static>,
    /// How many steps it has, if the last may be into a list.
    depth_of_index: Option<usize>,
}

impl Pointer {
    fn new(pointer: &str) -> Option<Self> {
        let mut fields = Fields::default();
        let field = fields.add(pointer).ok()?;
        let last = steps_of(pointer).last().unwrap_or_default();
        let depth_of_index = last.parse::<usize>().ok().map(|_| pointer.matches('/').count());
        Some(Self { fields, field, name: Finder::new(&format!("\"{last}\"")).into_owned(), depth_of_index })
    }

    fn is_in(&self, value: &[u8]) -> bool {
        // A field that no record has is sought in all of them, so most must be ruled out without being parsed.
        let may_be_item = self.depth_of_index.is_some_and(|depth| depth > 1 || value.trim_ascii().starts_with(b"["));
        if !may_be_item && self.name.find(value).is_none() && memchr(b'\\', value).is_none() {
            return false;
        }
        let mut picked = Picked::default();
        self.fields.pick(value, &mut picked).is_ok() && picked.get(self.field).is_some()
    }
}

impl NamedField {
    /// A field that is spelt as `shown`, and is at one of `pointers`. `None` if one is too long to follow.
    pub(crate) fn in_value(fact: &str, shown: &str, pointers: &[String]) -> Option<Self> {
        let place = Place::Value(pointers.iter().map(|pointer| Pointer::new(pointer)).collect::<Option<_>>()?);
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
            (Place::Value(pointers), Some(value)) => pointers.iter().any(|pointer| pointer.is_in(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Pointer;

    #[test]
    fn a_field_is_found_however_it_is_spelt_and_only_in_its_place() {
        for (pointer, value, is_in) in [
            ("/a/b", r#"{"a": {"b": null}}"#, true),
            ("/a/b", r#"{"a": {"\u0062": 1}}"#, true),
            ("/a~1b", r#"{"a/b": 1}"#, true),
            ("/0", " [1]", true),
            ("/a/0", r#"{"a": [1]}"#, true),
            ("/a/b", r#"{"a": {}, "b": 1}"#, false),
            ("/0", r#"{"a": [0]}"#, false),
        ] {
            assert_eq!(Pointer::new(pointer).unwrap().is_in(value.as_bytes()), is_in, "{pointer} in {value}");
        }
    }
}
