//! Bounds the work of judging one record, by counting the bytes that its steps handle.
//!
//! The count depends on the script and the record alone, so running out is a fact to be cached.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;
use weir_log::Size;

/// What a value costs besides its text: its box, and its place in a list or map.
pub const VALUE_COST: usize = 48;

/// One judge's meter, with what its functions notice on the way. `cel` wants its functions to be `Sync`, though one thread uses them.
#[derive(Default)]
pub struct Meter {
    left: AtomicI64,
    /// The record has a number with more digits than a float holds.
    saw_inexact_number: AtomicBool,
    /// The record's schema has given it a time that may stand for none.
    saw_unset_time: AtomicBool,
    /// The expression has used the record's value.
    used_value: AtomicBool,
    /// Some record so far has met a rule that the first release did not have.
    saw_new_meaning: AtomicBool,
}

impl Meter {
    #[inline]
    pub fn reset(&self, allowance: Size) {
        self.left.store(allowance.0 as i64, Relaxed);
        self.saw_inexact_number.store(false, Relaxed);
        self.saw_unset_time.store(false, Relaxed);
        self.used_value.store(false, Relaxed);
    }

    #[inline]
    pub fn charge(&self, bytes: usize) -> Result<(), String> {
        self.left.store(self.left.load(Relaxed).saturating_sub_unsigned(bytes as u64), Relaxed);
        self.check()
    }

    /// Asked after each expression too, since `||` and `exists` can swallow an error.
    #[inline]
    pub fn check(&self) -> Result<(), String> {
        if self.left.load(Relaxed) < 0 {
            return Err("it handles too many bytes for one record; raise the policy's `memory`".into());
        }
        Ok(())
    }

    pub fn charge_for(&self, value: &dyn Val) -> Result<(), String> {
        let text = value.downcast_ref::<CelString<'_>>().map(|text| text.inner().len());
        let bytes = || value.downcast_ref::<CelBytes<'_>>().map(|bytes| bytes.inner().len());
        self.charge(VALUE_COST + text.or_else(bytes).unwrap_or(0))?;
        if let Some(list) = value.downcast_ref::<CelList<'_>>() {
            list.inner().iter().try_for_each(|item| self.charge_for(&**item))
        } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
            map.inner().iter().try_for_each(|(key, item)| self.charge_for(key.inner()).and(self.charge_for(&**item)))
        } else {
            value
                .downcast_ref::<CelOptional<'_>>()
                .and_then(CelOptional::inner)
                .map_or(Ok(()), |inner| self.charge_for(inner))
        }
    }

    pub fn note_inexact_number(&self) {
        self.saw_inexact_number.store(true, Relaxed);
    }

    pub fn saw_inexact_number(&self) -> bool {
        self.saw_inexact_number.load(Relaxed)
    }

    pub fn note_unset_time(&self) {
        self.saw_unset_time.store(true, Relaxed);
    }

    pub fn saw_unset_time(&self) -> bool {
        self.saw_unset_time.load(Relaxed)
    }

    pub fn note_use_of_value(&self) {
        self.used_value.store(true, Relaxed);
    }

    /// Whether the value has been used since this was last asked.
    pub fn take_use_of_value(&self) -> bool {
        self.used_value.swap(false, Relaxed)
    }

    pub fn note_new_meaning(&self) {
        self.saw_new_meaning.store(true, Relaxed);
    }

    pub fn saw_new_meaning(&self) -> bool {
        self.saw_new_meaning.load(Relaxed)
    }
}
