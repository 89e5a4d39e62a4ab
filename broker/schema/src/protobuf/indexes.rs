//! Which of its schema's messages a record is.
//!
//! Confluent's serializers write a path of indexes through the nested declarations, and Apicurio's the message's name.

use std::collections::HashMap;

use prost_reflect::{FileDescriptor, MessageDescriptor};
use weir_log::batch::varint;

use super::layout::Layout;
use crate::error::Malformed;
use crate::framing::{Frame, Indexes};

/// The tag of the one field in Apicurio's reference to a type.
const NAME_TAG: u8 = 0x0a;

/// The messages that a file declares, by their positions in a [`Layout`].
pub struct Declarations {
    top: Level,
    /// By full name, and by short name where only one has it.
    by_name: HashMap<String, Option<usize>>,
    count: usize,
}

/// The messages that are declared side by side.
#[derive(Default)]
struct Level {
    /// Each one's position, and the messages within it. Python counts the hidden messages of maps.
    all: Vec<(usize, Level)>,
    /// The indexes in `all` of those that were written out, which are the ones that Java counts.
    written: Vec<usize>,
}

impl Declarations {
    pub fn of(file: &FileDescriptor, layout: &Layout) -> Self {
        let mut declarations = Self { top: Level::default(), by_name: HashMap::new(), count: 0 };
        declarations.top = declarations.level(file.messages().collect(), layout);
        declarations
    }

    fn level(&mut self, messages: Vec<MessageDescriptor>, layout: &Layout) -> Level {
        let mut level = Level::default();
        for message in messages {
            let position = layout.position_of(&message);
            if !message.is_map_entry() {
                level.written.push(level.all.len());
                self.count += 1;
                self.by_name.entry(message.name().into()).and_modify(|it| *it = None).or_insert(Some(position));
                self.by_name.insert(message.full_name().into(), Some(position));
            }
            level.all.push((position, self.level(message.child_messages().collect(), layout)));
        }
        level
    }

    pub fn first(&self) -> Option<usize> {
        self.top.all.first().map(|&(position, _)| position)
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        *self.by_name.get(name)?
    }

    /// The message, and its bytes.
    #[inline]
    pub fn message_of<'a>(&self, frame: Frame<'a>) -> Result<(usize, &'a [u8]), Malformed> {
        let mut payload = frame.payload;
        let message = match frame.indexes {
            Indexes::InHeader(mut indexes) => self.follow(&mut indexes)?,
            _ if let Some(named) = self.by_reference(payload) => return Ok(named),
            Indexes::BeforePayload => self.follow(&mut payload)?,
            Indexes::Optional => self.first().filter(|_| self.count == 1).ok_or(Malformed::UnknownMessage)?,
        };
        Ok((message, payload))
    }

    #[inline]
    fn by_reference<'a>(&self, payload: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let &[len, NAME_TAG, name_len, ref rest @ ..] = payload else { return None };
        let (name, message) =
            rest.split_at_checked(name_len.into()).filter(|_| name_len.checked_add(2) == Some(len))?;
        Some((self.named(str::from_utf8(name).ok()?)?, message))
    }

    #[inline]
    fn follow(&self, bytes: &mut &[u8]) -> Result<usize, Malformed> {
        let count = varint::read(bytes)?;
        if count == 0 {
            return self.first().ok_or(Malformed::UnknownMessage);
        }
        let mut as_python = Some((None, &self.top));
        let mut as_java = as_python;
        for _ in 0..count {
            let index = usize::try_from(varint::read(bytes)?).map_err(|_| Malformed::UnknownMessage)?;
            let is_written = |level: &Level| level.written.binary_search(&index).is_ok();
            as_python = as_python.filter(|(_, level)| is_written(level)).map(|(_, level)| level.enter(index));
            as_java = as_java.and_then(|(_, level)| Some(level.enter(*level.written.get(index)?)));
        }
        match [as_python, as_java].map(|found| found?.0) {
            [Some(one), Some(other)] if one != other => Err(Malformed::AmbiguousMessage),
            [one, other] => one.or(other).ok_or(Malformed::UnknownMessage),
        }
    }
}

impl Level {
    fn enter(&self, index: usize) -> (Option<usize>, &Self) {
        let (position, within) = &self.all[index];
        (Some(*position), within)
    }
}

/// Writes the indexes of `message`, as Java counts them.
pub fn write(message: &MessageDescriptor, out: &mut Vec<u8>) {
    let index_of = |message: MessageDescriptor| {
        let siblings: Vec<MessageDescriptor> = match message.parent_message() {
            Some(parent) => parent.child_messages().collect(),
            None => message.parent_file().messages().collect(),
        };
        siblings.iter().filter(|it| !it.is_map_entry()).take_while(|it| **it != message).count()
    };
    let outwards = std::iter::successors(Some(message.clone()), MessageDescriptor::parent_message);
    let mut path = Vec::from_iter(outwards.map(index_of));
    if path == [0] {
        path.clear();
    }
    varint::write(out, path.len() as i64);
    path.iter().rev().for_each(|&index| varint::write(out, index as i64));
}
