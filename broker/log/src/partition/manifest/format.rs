//! The bytes of `weir-manifest`: a header, and then a line for each segment that has been closed or rewritten.
//!
//! Each takes one sector, so it is written whole or not at all, and can be changed in place on a full disk.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::disk::Document;
use crate::segment::{SegmentId, Summary};
use crate::{Error, Offset, Result, Size, Timestamp, crc};

pub const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The manifest's revision, less what its lines add.
    pub revision: u64,
    /// The active segment, unless a line names a later one.
    pub active: ActiveName,
    /// Set until the truncation that wrote this manifest has been carried out.
    pub truncation: Option<Truncation>,
}

impl Document for Header {
    const VERSION: u32 = 1;
}

/// Which segment takes writes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ActiveName {
    pub id: SegmentId,
    pub base_offset: Offset,
}

/// What a follower's truncation leaves of the active segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Truncation {
    pub next_offset: Offset,
    pub size: Size,
    pub opened_at: Option<Timestamp>,
    /// Whether the segments before it stay.
    pub keeps_earlier: bool,
}

/// Where a closed segment is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Part of the log, though its files may still be `.cleaned`, beside those that it replaces.
    Swapping,
    Live,
    /// No part of the log, though its files may still be there.
    Removing,
    Removed,
}

impl State {
    const ALL: [Self; 4] = [Self::Swapping, Self::Live, Self::Removing, Self::Removed];

    /// All have one length, so a change of state moves no other byte.
    fn word(self) -> &'static str {
        ["swapping ", "live     ", "removing ", "removed  "][self as usize]
    }

    /// What a line adds to the manifest's revision. Each change that is synced adds more.
    pub fn revisions(self) -> u64 {
        match self {
            Self::Swapping => 1,
            Self::Live => 2,
            Self::Removing | Self::Removed => 3,
        }
    }
}

/// A closed segment. It replaces any earlier ones whose base offsets it covers.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub state: State,
    pub summary: Summary,
    /// The active segment that began where this one ends, if a roll wrote the line.
    pub next_id: Option<SegmentId>,
    /// It is the tail of a split, and counts only with the next line, which has the head.
    pub is_tail: bool,
}

#[derive(Serialize, Deserialize)]
struct LineJson {
    #[serde(flatten)]
    summary: Summary,
    next_id: Option<SegmentId>,
    #[serde(default, rename = "tail", skip_serializing_if = "std::ops::Not::not")]
    is_tail: bool,
}

impl Line {
    pub fn new(state: State, summary: Summary) -> Self {
        Self { state, summary, next_id: None, is_tail: false }
    }

    fn encode(&self) -> Vec<u8> {
        let json = LineJson { summary: self.summary, next_id: self.next_id, is_tail: self.is_tail };
        let json = serde_json::to_string(&json).expect("a summary is a struct of numbers");
        let text = format!("{}{json}", self.state.word());
        padded(format!("{:08x} {text}", crc::of(text.as_bytes())).into_bytes())
    }

    fn decode(sector: &[u8]) -> Option<Self> {
        let (checksum, text) = str::from_utf8(sector).ok()?.trim_end().split_once(' ')?;
        if sector.len() != SECTOR || checksum != format!("{:08x}", crc::of(text.as_bytes())) {
            return None;
        }
        let state = State::ALL.into_iter().find(|state| text.starts_with(state.word()))?;
        let LineJson { summary, next_id, is_tail } = serde_json::from_str(&text[state.word().len()..]).ok()?;
        let offsets = summary.segment.offsets();
        (Offset(0) <= offsets.start && offsets.start <= offsets.end).then_some(Self {
            state,
            summary,
            next_id,
            is_tail,
        })
    }
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    assert!(bytes.len() < SECTOR, "a line of the manifest must fit a sector");
    bytes.resize(SECTOR - 1, b' ');
    bytes.push(b'\n');
    bytes
}

pub fn encode_header(header: &Header) -> Vec<u8> {
    padded(header.encode())
}

pub fn encode_lines(lines: &[Line]) -> Vec<u8> {
    lines.iter().map(Line::encode).collect::<Vec<_>>().concat()
}

/// Reads the file at `path`, leaving out an append that a crash cut short.
pub fn decode(bytes: &[u8], path: &Path) -> Result<(Header, Vec<Line>)> {
    let bad = |cause: String| Error::BadFile { path: path.to_owned(), cause };
    let (header, rest) = bytes.split_at(bytes.len().min(SECTOR));
    let header = Header::decode(header, path)?;
    if bytes.len() < SECTOR {
        return Err(bad("its header is cut short".into()));
    }
    let mut lines = Vec::new();
    let mut is_torn = false;
    for (index, sector) in rest.chunks(SECTOR).enumerate() {
        match Line::decode(sector) {
            Some(line) if !is_torn => lines.push(line),
            // Only a swap or a split appends several lines at once, and they may reach the disk in any order.
            Some(line) if line.state == State::Swapping => {}
            None if sector.get(SECTOR - 1).is_none_or(|&last| last == 0) => is_torn = true,
            _ => return Err(bad(format!("its lines cannot be read up to byte {}", (index + 2) * SECTOR))),
        }
    }
    lines.pop_if(|line| line.is_tail);
    Ok((header, lines))
}
