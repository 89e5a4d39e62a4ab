//! Hidden functions that `compile` wraps around parts of an expression. Each takes one value and passes it on.

use cel::common::types::{CelDouble, CelDuration, CelList, CelMap, CelNull, CelOptional, CelTimestamp};
use cel::common::value::{CowVal, Val};
use chrono::TimeDelta;

use super::meter::Meter;
use super::results;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Charges the value's size.
    Meter,
    /// Refuses a number that may have been rounded.
    Exact,
    /// Refuses what an optional field cannot be missing from, since it may be hidden there, as in JSON within a string.
    Object,
    /// The same for an optional index, which may be into a list.
    Container,
    /// Gives a map's keys in order. `cel` would loop over them in an order that differs from run to run.
    Sorted,
    /// Drops a duration's whole seconds, which `getMilliseconds` leaves out in CEL and not in `cel`.
    WithinSecond,
    /// Notes that the record's value was used, rather than tested for null.
    UsedValue,
    /// Refuses to count a deadline from a decoded time that was never set.
    SetTime,
}

impl Guard {
    pub const ALL: [Self; 8] = [
        Self::Meter,
        Self::Exact,
        Self::Object,
        Self::Container,
        Self::Sorted,
        Self::WithinSecond,
        Self::UsedValue,
        Self::SetTime,
    ];

    /// A name that no script can spell.
    pub fn function_name(self) -> String {
        format!("@guard_{self:?}")
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|guard| guard.function_name() == name)
    }

    pub fn apply<'b, 'v>(self, value: CowVal<'b, 'v>, meter: &Meter) -> Result<CowVal<'b, 'v>, String> {
        match self {
            Self::Meter => meter.charge_for(value.as_ref())?,
            Self::Exact => {
                if let Some(number) = value.downcast_ref::<CelDouble>() {
                    results::exact(*number.inner(), meter)?;
                }
            }
            Self::Object | Self::Container => self.check_can_lack_a_field(value.as_ref(), meter)?,
            Self::Sorted => {
                if let Some(map) = value.downcast_ref::<CelMap<'_>>().filter(|map| map.len() > 1) {
                    meter.note_new_meaning();
                    let mut keys = Vec::from_iter(map.keys().map(|key| key.clone().into_static()));
                    keys.sort();
                    let keys: Vec<Box<dyn Val>> = keys.iter().map(|key| key.inner().clone_as_boxed()).collect();
                    return Ok(CowVal::Owned(Box::new(CelList::from(keys))));
                }
            }
            Self::WithinSecond => {
                if let Some(span) = value.downcast_ref::<CelDuration>().filter(|span| span.num_seconds() != 0) {
                    meter.note_new_meaning();
                    let rest = TimeDelta::nanoseconds(span.subsec_nanos().into());
                    return Ok(CowVal::Owned(Box::new(CelDuration::from(rest))));
                }
            }
            Self::UsedValue => meter.note_use_of_value(),
            Self::SetTime => {
                if let Some(time) = value.downcast_ref::<CelTimestamp>() {
                    results::check_is_set(*time.inner(), meter)?;
                }
            }
        }
        Ok(value)
    }

    fn check_can_lack_a_field(self, value: &dyn Val, meter: &Meter) -> Result<(), String> {
        if let Some(optional) = value.downcast_ref::<CelOptional<'_>>() {
            return optional.inner().map_or(Ok(()), |inner| self.check_can_lack_a_field(inner, meter));
        }
        let is_indexed_list = matches!(self, Self::Container) && value.downcast_ref::<CelList<'_>>().is_some();
        if is_indexed_list || value.downcast_ref::<CelMap<'_>>().is_some() || value.downcast_ref::<CelNull>().is_some()
        {
            return Ok(());
        }
        meter.note_new_meaning();
        Err(format!("a field was sought in a {}, which is not an object", value.get_type().name()))
    }
}
