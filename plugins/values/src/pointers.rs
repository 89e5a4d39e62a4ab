//! Picks the fields that JSON pointers name out of a value, checking all of it but building nothing.

use std::error::Error;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::Result;

/// The most distinct steps that all pointers together may have.
const MAX_STEPS: usize = 31;

/// Stands for one pointer.
#[derive(Clone, Copy, Debug)]
pub struct Field(usize);

/// Each field's JSON text, where the value has it.
#[derive(Default)]
pub struct Picked<'a>([Option<&'a str>; MAX_STEPS + 1]);

impl<'a> Picked<'a> {
    /// The JSON text of `field`, unless it is missing.
    #[inline]
    pub fn get(&self, field: Field) -> Option<&'a str> {
        self.0[field.0]
    }
}

/// The pointers as a tree. Node 0 is the whole value, and parents come before their children.
#[derive(Default)]
pub struct Fields {
    children: Vec<Vec<Step>>,
    /// The [`initial`] of each step's name, which rules most other names out at once.
    initials: u32,
}

fn initial(name: &[u8]) -> u32 {
    1 << (name.first().map_or(0, |&byte| usize::from(byte) + name.len()) % 32)
}

struct Step {
    name: String,
    index: Option<usize>,
    node: usize,
}

impl Fields {
    /// Whether there is no pointer.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    /// Adds a pointer.
    pub fn add(&mut self, pointer: &str) -> Result<Field> {
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return Err(format!("{pointer:?} is not a JSON pointer; write \"/{pointer}\"").into());
        }
        if self.is_empty() {
            self.children.push(Vec::new());
        }
        let mut node = 0;
        for name in pointer.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")) {
            node = match self.children[node].iter().find(|step| step.name == name) {
                Some(step) => step.node,
                None if self.children.len() > MAX_STEPS => {
                    return Err(format!("the pointers have more than {MAX_STEPS} steps in all").into());
                }
                None => {
                    let child = self.children.len();
                    self.initials |= initial(name.as_bytes());
                    self.children[node].push(Step { index: name.parse().ok(), name, node: child });
                    self.children.push(Vec::new());
                    child
                }
            };
        }
        Ok(Field(node))
    }

    /// Finds the fields in `value`. A field is missing only from an object that lacks it, or from null. Anything
    /// else may hold it in a form that cannot be read, such as JSON within a string, and so is an error.
    pub fn pick<'a>(&self, value: &'a [u8], picked: &mut Picked<'a>) -> Result<()> {
        let whole = str::from_utf8(value).map_err(not_json)?.trim_ascii();
        picked.0[0] = Some(whole);
        if !whole.starts_with(['{', '[']) || self.children[0].is_empty() {
            serde_json::from_str::<IgnoredAny>(whole).map_err(not_json)?;
        }
        for (node, steps) in self.children.iter().enumerate().filter(|(_, steps)| !steps.is_empty()) {
            let Some(json) = picked.0[node] else { continue };
            match json.as_bytes().first() {
                Some(b'{') => self.pick_within(json, steps, picked).map_err(not_json)?,
                Some(b'[') => {
                    self.pick_within(json, steps, picked).map_err(not_json)?;
                    if let Some(step) = steps.iter().find(|step| step.index.is_none()) {
                        return Err(step.sought_in("a list"));
                    }
                }
                Some(b'n') => {}
                Some(b'"') => return Err(steps[0].sought_in("text")),
                Some(b't' | b'f') => return Err(steps[0].sought_in("a bool")),
                _ => return Err(steps[0].sought_in("a number")),
            }
        }
        Ok(())
    }

    #[inline]
    fn pick_within<'a>(&self, container: &'a str, steps: &[Step], picked: &mut Picked<'a>) -> serde_json::Result<()> {
        let note = |name: &[u8], json: &'a str| {
            if self.initials & initial(name) != 0
                && let Some(step) = steps
                    .iter()
                    .find(|step| step.name.len() == name.len() && step.name.bytes().zip(name).all(|(a, &b)| a == b))
            {
                picked.0[step.node] = Some(json);
            }
        };
        if weir_json_scan::members(container, note).is_some() {
            return Ok(());
        }
        // What the scan declines is a list, unusual or wrong. The parser finds all that it did again.
        let mut parser = serde_json::Deserializer::from_str(container);
        parser.deserialize_any(Picker { steps, picked })?;
        parser.end()
    }
}

impl Step {
    fn sought_in(&self, found: &str) -> Box<dyn Error> {
        format!("the field `{}` was sought in {found}, which is not an object", self.name).into()
    }
}

fn not_json(error: impl fmt::Display) -> Box<dyn Error> {
    format!("the value is not JSON: {error}").into()
}

struct Picker<'p, 'a> {
    steps: &'p [Step],
    picked: &'p mut Picked<'a>,
}

impl<'a> Visitor<'a> for Picker<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(node) = map.next_key_seed(NodeNamed(self.steps))? {
            match node {
                Some(node) => self.picked.0[node] = Some(map.next_value::<&RawValue>()?.get()),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        for index in 0.. {
            let Some(item) = items.next_element::<&RawValue>()? else { break };
            for step in self.steps.iter().filter(|step| step.index == Some(index)) {
                self.picked.0[step.node] = Some(item.get());
            }
        }
        Ok(())
    }
}

/// Reads an object's key as the node that it leads to, if any.
struct NodeNamed<'p>(&'p [Step]);

impl<'a> DeserializeSeed<'a> for NodeNamed<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Option<usize>, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for NodeNamed<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Option<usize>, E> {
        Ok(self.0.iter().find(|step| step.name == name).map(|step| step.node))
    }
}
