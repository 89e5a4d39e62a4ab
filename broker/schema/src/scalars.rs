//! A record's plainest fields, read without JSON in between. Most policies read no others.

/// The most fields that are read at once.
pub const MAX_SCALARS: usize = 8;

/// A field's value, from a record that lives for `'r` and a schema that lives for `'s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar<'r, 's> {
    /// Avro's null.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer without a logical type.
    Integer(i64),
    /// A string.
    Text(&'r str),
    /// An enum's name for its value.
    Symbol(&'s str),
}

/// Each field at its [`Wanted::slot_of`](crate::Wanted::slot_of). One that is missing, or is no [`Scalar`], is `None`.
pub type Scalars<'r, 's> = [Option<Scalar<'r, 's>>; MAX_SCALARS];

/// Where the fields of one record type go among the [`Scalars`].
pub struct Slots {
    /// For each field, by its position.
    pub of_fields: Vec<Option<u8>>,
    /// Each wanted field's position and slot.
    pub wanted: Vec<(usize, usize)>,
}

impl FromIterator<Option<usize>> for Slots {
    fn from_iter<I: IntoIterator<Item = Option<usize>>>(slots: I) -> Self {
        let of_fields = Vec::from_iter(slots.into_iter().map(|slot| slot.map(|slot| slot as u8)));
        let wanted = of_fields.iter().enumerate().filter_map(|(position, slot)| Some((position, (*slot)?.into())));
        Self { wanted: wanted.collect(), of_fields }
    }
}
