//! Avro's rules of schema resolution.
//!
//! `apache-avro` has them too, but compares a type that is referred to by its name alone, and knows no aliases.

use std::collections::{HashMap, HashSet};

use super::types::{AvroSchema, Binary, Field, Name, Type};
use crate::comparison::{Check, Comparison, Progress};
use crate::error::Incompatible;

impl AvroSchema {
    pub fn check_reads(&self, writer: &Self) -> Check {
        Resolution { reader: &self.types, writer: &writer.types, progress: Progress::default() }
            .resolve(self.root, writer.root)
    }
}

struct Resolution<'a> {
    reader: &'a [Type],
    writer: &'a [Type],
    progress: Progress<(usize, usize)>,
}

impl Comparison for Resolution<'_> {
    type Pair = (usize, usize);

    fn progress(&mut self) -> &mut Progress<Self::Pair> {
        &mut self.progress
    }
}

impl Resolution<'_> {
    fn resolve(&mut self, reader: usize, writer: usize) -> Check {
        self.once((reader, writer), |resolution| resolution.compare(reader, writer))
    }

    fn compare(&mut self, reader_at: usize, writer_at: usize) -> Check {
        let (reader, writer) = (&self.reader[reader_at], &self.writer[writer_at]);
        let mismatch = || Incompatible::new(format!("{} cannot be read as {}", writer.title(), reader.title()));
        if reader.name().zip(writer.name()).is_some_and(|(reader, writer)| !goes_by(reader, writer)) {
            return Err(mismatch());
        }
        match (reader, writer) {
            (_, Type::Union(branches)) => branches.iter().try_for_each(|&branch| self.resolve(reader_at, branch)),
            (Type::Union(branches), _) => self.resolve_any(branches, writer_at),
            (Type::Null, Type::Null)
            | (Type::Boolean, Type::Boolean)
            | (Type::Int(_), Type::Int(_))
            | (Type::Long(_), Type::Int(_) | Type::Long(_))
            | (Type::Float, Type::Int(_) | Type::Long(_) | Type::Float)
            | (Type::Double, Type::Int(_) | Type::Long(_) | Type::Float | Type::Double)
            | (Type::String, Type::String | Type::Bytes(_))
            | (Type::Bytes(_), Type::String) => Ok(()),
            (Type::Bytes(reader), Type::Bytes(writer)) => check_decimals(*reader, *writer),
            (Type::Fixed { size, logical, .. }, Type::Fixed { size: written, logical: written_as, .. }) => {
                if size != written {
                    return Err(Incompatible::new(format!("{written} fixed bytes cannot be read as {size}")));
                }
                check_decimals(*logical, *written_as)
            }
            (Type::Enum { symbols, has_default, .. }, Type::Enum { symbols: written, .. }) => {
                self.charge(symbols.len() + written.len())?;
                let known: HashSet<&String> = symbols.iter().collect();
                match written.iter().find(|symbol| !has_default && !known.contains(symbol)) {
                    Some(symbol) => {
                        Err(Incompatible::new(format!("the reader's enum lacks {symbol}, and has no default")))
                    }
                    None => Ok(()),
                }
            }
            (Type::Array(reader), Type::Array(writer)) | (Type::Map(reader), Type::Map(writer)) => {
                self.resolve(*reader, *writer)
            }
            (Type::Record { fields, .. }, Type::Record { fields: written, .. }) => self.resolve_fields(fields, written),
            _ => Err(mismatch()),
        }
    }

    fn resolve_any(&mut self, branches: &[usize], writer_at: usize) -> Check {
        let writer = &self.writer[writer_at];
        let mut error = Incompatible::new(format!("no branch of the reader's union takes {}", writer.title()));
        for &branch in branches {
            match self.resolve(branch, writer_at) {
                Ok(()) => return Ok(()),
                Err(cause) if self.reader[branch].title() == writer.title() => error = cause,
                Err(_) => self.charge(1)?,
            }
        }
        Err(error)
    }

    fn resolve_fields(&mut self, fields: &[Field], written: &[Field]) -> Check {
        self.charge(fields.len() + written.len())?;
        let written: HashMap<&String, usize> = written.iter().map(|field| (&field.name, field.of_type)).collect();
        for field in fields {
            let outcome = match [&field.name].into_iter().chain(&field.aliases).find_map(|name| written.get(name)) {
                Some(&writer) => self.resolve(field.of_type, writer),
                None if field.default.is_some() => Ok(()),
                None => Err(Incompatible::new("the writer lacks this field, and the reader has no default for it")),
            };
            outcome.map_err(|error| error.within(&field.name))?;
        }
        Ok(())
    }
}

fn goes_by(reader: &Name, writer: &Name) -> bool {
    reader.full.rsplit('.').next() == writer.full.rsplit('.').next() || reader.aliases.contains(&writer.full)
}

/// Under another scale the same bytes are another number.
fn check_decimals(reader: Option<Binary>, writer: Option<Binary>) -> Check {
    match (reader, writer) {
        (Some(Binary::Decimal { precision, scale }), Some(Binary::Decimal { precision: digits, scale: written }))
            if scale != written || precision < digits =>
        {
            Err(Incompatible::new(format!(
                "decimal({digits}, {written}) cannot be read as decimal({precision}, {scale})"
            )))
        }
        _ => Ok(()),
    }
}
