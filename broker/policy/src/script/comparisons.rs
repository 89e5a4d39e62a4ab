//! `==`, `!=` and `in` for decoded values.
//!
//! In CEL, values of different types are unequal. But a new schema can make a number a time or a name, and then
//! `value.deleted_at != 0` would hold for every record. So here, to compare them is an error.

use cel::common::ast::operators;
use cel::common::types::{CelDouble, CelInt, CelList, CelNull, CelOptional, CelUInt};
use cel::common::value::Val;

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equals,
    NotEquals,
    In,
}

impl Comparison {
    pub const ALL: [Self; 3] = [Self::Equals, Self::NotEquals, Self::In];

    pub fn of_operator(name: &str) -> Option<Self> {
        match name {
            operators::EQUALS => Some(Self::Equals),
            operators::NOT_EQUALS => Some(Self::NotEquals),
            operators::IN => Some(Self::In),
            _ => None,
        }
    }

    /// A name that no script can spell.
    pub fn function_name(self) -> String {
        format!("@compare_{self:?}")
    }

    pub fn apply(self, left: &dyn Val, right: &dyn Val) -> Result<bool, String> {
        match self {
            Self::Equals => check_same_kind(left, right).map(|()| left.equals(right)),
            Self::NotEquals => check_same_kind(left, right).map(|()| !left.equals(right)),
            Self::In => {
                // A list of several types is meant to match any of them.
                let items = right.downcast_ref::<CelList<'_>>().map_or(&[][..], |list| list.inner());
                let checks =
                    items.iter().filter(|item| kind_of(&***item).is_some()).map(|item| check_same_kind(left, &**item));
                checks.reduce(Result::or).transpose()?;
                let not_a_container = || format!("`in` wants a list or a map, and got {}", right.get_type().name());
                right.as_container().ok_or_else(not_a_container)?.contains(left).map_err(|error| error.to_string())
            }
        }
    }
}

fn check_same_kind(left: &dyn Val, right: &dyn Val) -> Result<(), String> {
    match kind_of(left).zip(kind_of(right)) {
        Some((left, right)) if left != right => {
            Err(format!("it compares a {left} with a {right}; if a field has both types, test it with type() first"))
        }
        _ => Ok(()),
    }
}

/// `None` for null, which anything can be compared with.
fn kind_of(value: &dyn Val) -> Option<&str> {
    if let Some(optional) = value.downcast_ref::<CelOptional<'_>>() {
        return kind_of(optional.inner()?);
    }
    let is_number = value.downcast_ref::<CelInt>().is_some()
        || value.downcast_ref::<CelUInt>().is_some()
        || value.downcast_ref::<CelDouble>().is_some();
    let name = if is_number { "number" } else { value.get_type().name() };
    value.downcast_ref::<CelNull>().is_none().then(|| name.trim_start_matches("google.protobuf."))
}
