//! Reads an Avro datum. All of it is walked, so that a record of another schema is likely to be caught.

use std::collections::BTreeSet;

use chrono::NaiveTime;
use uuid::Uuid;
use weir_log::batch::varint;

use super::types::{AvroSchema, Binary, DURATION_PARTS, Field, NANOS_PER_SECOND, SECONDS_PER_DAY, Time, Type};
use crate::error::Malformed;
use crate::json::{JsonWriter, label};
use crate::scalars::{Scalar, Scalars, Slots};
use crate::wanted::{Declared, Pick, Plan, Wanted};

type Result<T> = std::result::Result<T, Malformed>;

impl AvroSchema {
    /// What to pick from a value of the type at `position`.
    pub fn plan(&self, position: usize, wanted: &Wanted, plan: &mut Plan) -> Pick {
        match &self.types[position] {
            Type::Record { fields, .. } => plan.add(position, wanted, |plan| {
                let parts = fields.iter().map(|field| Some((field.of_type, wanted.field(&field.name)?)));
                parts
                    .map(|part| part.map_or(Pick::Skip, |(of_type, wanted)| self.plan(of_type, wanted, plan)))
                    .collect()
            }),
            Type::Union(branches) => {
                plan.add(position, wanted, |plan| branches.iter().map(|&it| self.plan(it, wanted, plan)).collect())
            }
            _ => Pick::All,
        }
    }

    /// Whether a value of the type at `position` can have a field at `path`.
    pub fn declares(&self, position: usize, path: &[String]) -> Declared {
        let branches = |position: &usize| match &self.types[*position] {
            Type::Union(branches) => branches.clone(),
            _ => vec![*position],
        };
        let mut reached = BTreeSet::from([position]);
        for name in path {
            let owners = BTreeSet::from_iter(reached.iter().flat_map(branches));
            reached.clear();
            for owner in owners {
                match &self.types[owner] {
                    Type::Record { fields, .. } => {
                        reached.extend(fields.iter().filter(|field| field.name == *name).map(|field| field.of_type));
                    }
                    Type::Array(inner) | Type::Map(inner) => reached.extend([*inner]),
                    _ => {}
                }
            }
        }
        let has_bytes = reached.iter().flat_map(branches).any(|it| matches!(self.types[it], Type::Bytes(None)));
        match (reached.is_empty(), has_bytes) {
            (true, _) => Declared::No,
            (_, true) => Declared::AsBytes,
            _ => Declared::Otherwise,
        }
    }

    pub fn decode(&self, payload: &[u8], pick: Pick, plan: &Plan, json: &mut JsonWriter<'_>) -> Result<()> {
        // Confluent's serializers leave out the length of bytes that are the whole record.
        if let Type::Bytes(None) = self.types[self.root] {
            return json.bytes(payload);
        }
        let mut reader = Reader { types: &self.types, rest: payload, json };
        reader.value(self.root, pick, plan)?;
        if reader.rest.is_empty() { Ok(()) } else { Err(Malformed::BytesLeftOver) }
    }

    fn root_fields(&self) -> Option<&[Field]> {
        if let Type::Record { fields, .. } = &self.types[self.root] { Some(fields) } else { None }
    }

    pub fn slots(&self, wanted: &Wanted) -> Slots {
        self.root_fields().unwrap_or_default().iter().map(|field| wanted.slot_of(&field.name)).collect()
    }

    /// `budget` only counts the steps.
    #[inline]
    pub fn scalars<'r, 's>(
        &'s self,
        payload: &'r [u8],
        slots: &Slots,
        budget: &mut JsonWriter<'_>,
        found: &mut Scalars<'r, 's>,
    ) -> Result<()> {
        let Some(fields) = self.root_fields() else { return Ok(()) };
        let mut reader = Reader { types: &self.types, rest: payload, json: budget };
        reader.json.descend()?;
        for (field, slot) in fields.iter().zip(&slots.of_fields) {
            match slot {
                Some(slot) => found[usize::from(*slot)] = reader.scalar(field.of_type)?,
                None => reader.skip(field.of_type)?,
            }
        }
        if reader.rest.is_empty() { Ok(()) } else { Err(Malformed::BytesLeftOver) }
    }
}

/// Reads a record that lives for `'r`, with a schema that lives for `'s`.
struct Reader<'r, 's, 'a, 'out> {
    types: &'s [Type],
    rest: &'r [u8],
    json: &'a mut JsonWriter<'out>,
}

impl<'r, 's> Reader<'r, 's, '_, '_> {
    fn value(&mut self, position: usize, pick: Pick, plan: &Plan) -> Result<()> {
        self.json.charge(1)?;
        match &self.types[position] {
            Type::Null => self.json.raw(b"null"),
            Type::Boolean => self.boolean().map(|flag| self.json.boolean(flag))?,
            Type::Int(logical) => self.int().map(|number| write_number(number, *logical, self.json))?,
            Type::Long(logical) => self.long().map(|number| write_number(number, *logical, self.json))?,
            Type::Float => self.array().map(|bytes| self.json.float(f32::from_le_bytes(bytes)))?,
            Type::Double => self.array().map(|bytes| self.json.float(f64::from_le_bytes(bytes)))?,
            Type::Bytes(logical) => write_binary(self.bytes()?, *logical, self.json)?,
            Type::Fixed { size, logical, .. } => write_binary(self.take(*size)?, *logical, self.json)?,
            Type::String => self.string()?,
            Type::Enum { symbols, .. } => {
                self.symbol(symbols).and_then(|symbol| self.json.string(symbol.as_bytes()))?
            }
            Type::Union(branches) => {
                let branch = self.branch(branches)?;
                let tag = self.json.style.keeps_keys_apart.then(|| self.tag_of(branches, branch)).flatten();
                tag.inspect(|tag| self.json.open_tag(tag));
                self.value(branches[branch], plan.part(pick, branch), plan)?;
                tag.inspect(|_| self.json.close(b'}'));
            }
            Type::Array(items) => {
                self.json.raw(b"[");
                self.blocks(|reader| {
                    reader.value(*items, Pick::All, plan)?;
                    reader.json.comma()
                })?;
                self.json.close(b']');
            }
            Type::Map(values) => {
                self.json.raw(b"{");
                self.blocks(|reader| {
                    reader.string()?;
                    reader.json.raw(b":");
                    reader.value(*values, Pick::All, plan)?;
                    reader.json.comma()
                })?;
                self.json.close(b'}');
            }
            Type::Record { fields, .. } => {
                self.json.descend()?;
                self.json.raw(b"{");
                for (position, field) in fields.iter().enumerate() {
                    match plan.part(pick, position) {
                        Pick::Skip => self.skip(field.of_type)?,
                        pick => {
                            self.json.raw(&field.label);
                            self.value(field.of_type, pick, plan)?;
                            self.json.comma()?;
                        }
                    }
                }
                self.json.close(b'}');
                self.json.ascend();
            }
        }
        Ok(())
    }

    /// The name of a union's branch, if it has one and another has too. Only their names tell those apart.
    fn tag_of(&self, branches: &[usize], branch: usize) -> Option<&'s str> {
        let types = self.types;
        let name = types[branches[branch]].name()?;
        branches.iter().filter_map(|&position| types[position].name()).nth(1).map(|_| name.full.as_str())
    }

    /// Passes over a value that is no scalar.
    #[inline(always)]
    fn scalar(&mut self, mut position: usize) -> Result<Option<Scalar<'r, 's>>> {
        let types = self.types;
        if let Type::Union(branches) = &types[position] {
            position = branches[self.branch(branches)?];
        }
        Ok(Some(match &types[position] {
            Type::Null => Scalar::Null,
            Type::Boolean => Scalar::Bool(self.boolean()?),
            Type::Int(None) => Scalar::Integer(self.int()?),
            Type::Long(None) => Scalar::Integer(self.long()?),
            Type::String => Scalar::Text(str::from_utf8(self.bytes()?).map_err(|_| Malformed::NotUtf8)?),
            Type::Enum { symbols, .. } => Scalar::Symbol(self.symbol(symbols)?),
            _ => return self.skip(position).map(|()| None),
        }))
    }

    #[inline(always)]
    fn skip(&mut self, position: usize) -> Result<()> {
        self.json.charge(1)?;
        match &self.types[position] {
            Type::Null => Ok(()),
            Type::Boolean => self.boolean().map(drop),
            Type::Int(_) => self.int().map(drop),
            Type::Long(_) => self.long().map(drop),
            Type::Float => self.take(size_of::<f32>()).map(drop),
            Type::Double => self.take(size_of::<f64>()).map(drop),
            Type::Bytes(_) | Type::String => self.bytes().map(drop),
            Type::Fixed { size, .. } => self.take(*size).map(drop),
            Type::Enum { symbols, .. } => self.symbol(symbols).map(drop),
            compound => self.skip_compound(compound),
        }
    }

    #[inline(never)]
    fn skip_compound(&mut self, compound: &Type) -> Result<()> {
        match compound {
            Type::Union(branches) => self.branch(branches).and_then(|branch| self.skip(branches[branch])),
            Type::Array(items) => self.blocks(|reader| reader.skip(*items)),
            Type::Map(values) => self.blocks(|reader| reader.bytes().and_then(|_| reader.skip(*values))),
            Type::Record { fields, .. } => {
                self.json.descend()?;
                for field in fields {
                    self.skip(field.of_type)?;
                }
                self.json.ascend();
                Ok(())
            }
            _ => unreachable!("the other types have no parts"),
        }
    }

    /// Reads each item of an array or a map.
    fn blocks(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.json.descend()?;
        loop {
            let count = self.long()?;
            if count == 0 {
                break;
            }
            if count < 0 {
                // The block's size in bytes follows.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                read(self)?;
            }
        }
        self.json.ascend();
        Ok(())
    }

    #[inline]
    fn long(&mut self) -> Result<i64> {
        Ok(varint::read(&mut self.rest)?)
    }

    #[inline]
    fn int(&mut self) -> Result<i64> {
        let number = self.long()?;
        i32::try_from(number).map(i64::from).map_err(|_| Malformed::Disallowed("an int of more than 32 bits"))
    }

    #[inline]
    fn boolean(&mut self) -> Result<bool> {
        match self.array()? {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err(Malformed::Disallowed("a boolean other than 0 or 1")),
        }
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'r [u8]> {
        self.rest.split_off(..len).ok_or(Malformed::CutShort)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Malformed::CutShort)
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'r [u8]> {
        varint::read_bytes(&mut self.rest)?.ok_or(Malformed::CutShort)
    }

    #[inline]
    fn string(&mut self) -> Result<()> {
        let bytes = self.bytes()?;
        self.json.string(bytes)
    }

    #[inline]
    fn symbol(&mut self, symbols: &'s [String]) -> Result<&'s String> {
        let index = usize::try_from(self.long()?).ok();
        index.and_then(|index| symbols.get(index)).ok_or(Malformed::Disallowed("a symbol of an enum"))
    }

    #[inline]
    fn branch(&mut self, branches: &[usize]) -> Result<usize> {
        let index = usize::try_from(self.long()?).ok();
        index.filter(|&index| index < branches.len()).ok_or(Malformed::Disallowed("a branch of a union"))
    }
}

/// A time that has no spelling stays the number that it is.
#[inline]
fn write_number(number: i64, logical: Option<Time>, json: &mut JsonWriter<'_>) {
    if !logical.is_some_and(|logical| write_time(number, logical, json)) {
        json.integer(number);
    }
}

fn write_time(number: i64, logical: Time, json: &mut JsonWriter<'_>) -> bool {
    let split = |per_second: i64| {
        (number.div_euclid(per_second), (number.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second)) as u32)
    };
    match logical {
        Time::Date => json.time(number * SECONDS_PER_DAY, 0),
        Time::Stamp { per_second } => {
            let (seconds, nanos) = split(per_second);
            json.time(seconds, nanos)
        }
        Time::OfDay { per_second } => {
            let (seconds, nanos) = split(per_second);
            let time = seconds.try_into().ok().and_then(|it| NaiveTime::from_num_seconds_from_midnight_opt(it, nanos));
            time.map(|time| json.serialize(&time.to_string())).is_some()
        }
    }
}

fn write_binary(mut bytes: &[u8], logical: Option<Binary>, json: &mut JsonWriter<'_>) -> Result<()> {
    match logical {
        None => json.bytes(bytes)?,
        Some(Binary::Decimal { scale, .. }) => json.decimal(bytes, scale.try_into().unwrap_or(i64::MAX))?,
        Some(Binary::BigDecimal) => {
            let unscaled = varint::read_bytes(&mut bytes)?.ok_or(Malformed::CutShort)?;
            json.decimal(unscaled, varint::read(&mut bytes)?)?;
        }
        Some(Binary::Uuid) => json.serialize(&Uuid::from_slice(bytes).map_err(|_| Malformed::CutShort)?.to_string()),
        Some(Binary::Duration) => {
            json.raw(b"{");
            for (name, number) in DURATION_PARTS.iter().zip(bytes.as_chunks().0) {
                json.raw(&label(name));
                json.integer(u32::from_le_bytes(*number));
                json.comma()?;
            }
            json.close(b'}');
        }
    }
    Ok(())
}
