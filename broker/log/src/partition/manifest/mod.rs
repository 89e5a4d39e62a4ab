//! Says which segments make up the log. A roll, a swap, a split, a removal, an undo and a truncation each commit here.
//!
//! | Change     | Committed by                              | Once the files have followed  |
//! |------------|-------------------------------------------|-------------------------------|
//! | Roll       | Appending a `live` line                   |                               |
//! | Swap       | Appending `swapping` lines                | They become `live`            |
//! | Split      | Appending two `swapping` lines            | They become `live`            |
//! | Removal    | Making lines `removing`, in place         | They become `removed`         |
//! | Undo       | A new file that ends in `swapping` lines  | They become `live`            |
//! | Truncation | A new file, whose header has `truncation` | The header loses `truncation` |
//!
//! Every change raises the manifest's revision, and a new segment's id is a revision, so no id is given twice.

mod format;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use format::{ActiveName, State, Truncation};

use crate::disk::{Access, File};
use crate::segment::{SegmentId, Summary};
use crate::{Error, Folder, Offset, Result, Segment, Size};
use format::{Header, Line, SECTOR};

pub const FILE: &str = "weir-manifest";

/// The file is written afresh once its lines about segments that have gone outnumber the others by this many.
const SPARE_LINES: usize = 16;

/// How far a manifest has come. A copy in `weir-synced` shows up a manifest that is lost or out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestVersion {
    pub revision: u64,
    /// False while the disk has had no room for the file. Until it has, the folder's listing is the truth.
    pub is_stored: bool,
}

/// After any method that writes has failed, the file may differ from this, unless the method says otherwise.
pub struct Manifest {
    folder: Folder,
    header: Header,
    lines: Vec<Line>,
    /// The line of each closed segment of the log, by base offset.
    closed: BTreeMap<Offset, usize>,
    active: ActiveName,
    version: ManifestVersion,
    /// The file's length. What follows the lines is zeros, or an append that a crash cut short.
    len: usize,
}

impl Manifest {
    /// Names `closed` and an active segment at `active_base`, in memory. New ids start above `revision`.
    pub fn new(folder: &Folder, mut revision: u64, closed: &[Summary], active_base: Offset) -> Self {
        let mut closed = closed.to_vec();
        revision = closed.iter().map(|summary| summary.id.0).fold(revision, u64::max);
        let mut next_id = || {
            revision = revision.saturating_add(1);
            SegmentId(revision)
        };
        for summary in closed.iter_mut().filter(|summary| summary.id == SegmentId::NONE) {
            summary.id = next_id();
        }
        let active = ActiveName { id: next_id(), base_offset: active_base };
        let lines = closed.into_iter().map(|summary| Line::new(State::Live, summary));
        Self::replay(folder, Header { revision, active, truncation: None }, lines)
    }

    /// Like [`Manifest::new`], to replace this one. An active segment that stays active keeps its id.
    pub fn successor(&self, closed: &[Summary], active_base: Offset) -> Self {
        let mut successor = Self::new(&self.folder, self.version.revision, closed, active_base);
        if active_base == self.active.base_offset {
            successor.active = self.active;
        }
        successor
    }

    /// Reads the file, if there is one.
    pub fn load(folder: &Folder) -> Result<Option<Self>> {
        let Some(bytes) = folder.map(FILE)? else { return Ok(None) };
        let path = folder.path().join(FILE);
        let (header, lines) = format::decode(&bytes, &path)?;
        let mut manifest = Self::replay(folder, header, lines);
        manifest.version.is_stored = true;
        manifest.len = bytes.len();
        let last_closed = manifest.closed.last_key_value().map_or(Offset(-1), |(&base, _)| base);
        if manifest.active.base_offset <= last_closed {
            return Err(Error::BadFile { path, cause: "its active segment is not its last".into() });
        }
        Ok(Some(manifest))
    }

    fn replay(folder: &Folder, header: Header, lines: impl IntoIterator<Item = Line>) -> Self {
        let mut manifest = Self {
            folder: folder.clone(),
            header,
            lines: Vec::new(),
            closed: BTreeMap::new(),
            active: header.active,
            version: ManifestVersion { revision: header.revision, is_stored: false },
            len: 0,
        };
        lines.into_iter().for_each(|line| manifest.push(line));
        manifest
    }

    fn push(&mut self, line: Line) {
        let segment = line.summary.segment;
        self.closed.extract_if(segment.offsets(), |_, _| true).for_each(drop);
        if matches!(line.state, State::Swapping | State::Live) {
            self.closed.insert(segment.base_offset, self.lines.len());
        }
        if let Some(id) = line.next_id {
            self.active = ActiveName { id, base_offset: segment.next_offset };
        }
        self.version.revision = self.version.revision.saturating_add(line.state.revisions());
        self.lines.push(line);
    }

    pub fn version(&self) -> ManifestVersion {
        self.version
    }

    pub fn active(&self) -> ActiveName {
        self.active
    }

    /// The closed segments, oldest first.
    pub fn closed(&self) -> impl Iterator<Item = Summary> {
        self.closed.values().map(|&index| self.lines[index].summary)
    }

    /// The segments whose lines are in `state`.
    pub fn in_state(&self, state: State) -> impl Iterator<Item = Summary> {
        self.lines.iter().filter(move |line| line.state == state).map(|line| line.summary)
    }

    /// The heads of the splits that are committed, and not yet known to be carried out.
    pub fn heads_being_cut(&self) -> impl Iterator<Item = Segment> {
        let splits = self.lines.windows(2).filter(|pair| pair[0].is_tail && pair[1].state == State::Swapping);
        splits.map(|pair| pair[1].summary.segment)
    }

    /// The truncation that is committed, and not yet known to be carried out.
    pub fn truncation(&self) -> Option<Truncation> {
        self.header.truncation
    }

    /// Whether the file has bytes after its last line.
    pub fn has_tail(&self) -> bool {
        self.len > position_of(self.lines.len())
    }

    /// Whether most of the file is about segments that have gone.
    pub fn is_bloated(&self) -> bool {
        self.lines.len() > 2 * self.closed.len() + SPARE_LINES
    }

    /// Durably replaces the file with one that has only the log's segments, and says whether there was room.
    /// If there was none, nothing has changed.
    pub fn store_if_room(&mut self) -> Result<bool> {
        self.swap_at_once(std::iter::empty())
    }

    /// The same, and commits all of these segments or none. Their `.cleaned` files are durable, and each gets its id.
    pub fn swap_at_once<'a>(&mut self, summaries: impl Iterator<Item = &'a mut Summary>) -> Result<bool> {
        let header = Header { revision: self.version.revision.saturating_add(1), active: self.active, ..self.header };
        let lines = self.closed().map(|summary| Line::new(State::Live, summary));
        let mut fresh = Self::replay(&self.folder, header, lines);
        fresh.push_swaps(summaries);
        let bytes = fresh.encode();
        if let Err(error) = self.folder.replace(FILE, &bytes) {
            let is_unchanged = error.is_full() && self.folder.map(FILE)?.is_none_or(|found| found[..] != bytes);
            if !is_unchanged {
                return Err(error);
            }
            self.folder.remove(&format!("{FILE}.tmp"))?;
            return Ok(false);
        }
        fresh.version.is_stored = true;
        fresh.len = bytes.len();
        *self = fresh;
        Ok(true)
    }

    /// The error for a change that cannot do without [`Manifest::store_if_room`].
    pub fn no_room(&self) -> Error {
        Error::Io {
            action: "write",
            path: self.folder.path().join(FILE),
            cause: std::io::ErrorKind::StorageFull.into(),
        }
    }

    fn encode(&self) -> Vec<u8> {
        [format::encode_header(&self.header), format::encode_lines(&self.lines)].concat()
    }

    /// Takes the room for `count` more lines, so that a full disk fails a change before its commit.
    /// A failure changes nothing.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let wanted = position_of(self.lines.len() + count);
        if wanted > self.len {
            self.open()?.write_at(&vec![0; wanted - self.len], Size(self.len as u64))?;
            self.len = wanted;
        }
        Ok(())
    }

    /// Commits the closing of the active segment, whose successor's file is durable. Returns the summary with its id.
    pub fn roll(&mut self, summary: Summary) -> Result<Summary> {
        assert_eq!(summary.segment.base_offset, self.active.base_offset, "only the active segment can be rolled");
        let summary = Summary { id: self.active.id, ..summary };
        let first = self.lines.len();
        self.push(Line { next_id: Some(self.next_id()), ..Line::new(State::Live, summary) });
        commit(&self.write_lines(first..first + 1)?)?;
        Ok(summary)
    }

    /// Commits segments whose `.cleaned` files are durable, and gives each its id.
    pub fn swap<'a>(&mut self, summaries: impl Iterator<Item = &'a mut Summary>) -> Result<()> {
        let first = self.lines.len();
        self.push_swaps(summaries);
        commit(&self.write_lines(first..self.lines.len())?)
    }

    fn push_swaps<'a>(&mut self, summaries: impl Iterator<Item = &'a mut Summary>) {
        for summary in summaries {
            assert!(summary.segment.next_offset <= self.active.base_offset, "only closed segments can be replaced");
            summary.id = self.next_id();
            self.push(Line::new(State::Swapping, *summary));
        }
    }

    /// Commits that a segment is now its `head` and a `tail` whose `.cleaned` files are durable, and gives each its id.
    pub fn split(&mut self, head: &mut Summary, tail: &mut Summary) -> Result<()> {
        let first = self.lines.len();
        tail.id = self.next_id();
        self.push(Line { is_tail: true, ..Line::new(State::Swapping, *tail) });
        head.id = self.next_id();
        self.push(Line::new(State::Swapping, *head));
        commit(&self.write_lines(first..self.lines.len())?)
    }

    /// Commits the removal of the segments at `bases`. That takes no room.
    pub fn remove(&mut self, bases: impl Iterator<Item = Offset>) -> Result<()> {
        let removed = Vec::from_iter(bases.filter_map(|base| self.closed.remove(&base)));
        if !self.version.is_stored {
            return Ok(());
        }
        let file = self.open()?;
        for index in removed {
            self.set_state(&file, index, State::Removing)?;
        }
        commit(&file)
    }

    /// Commits a truncation, after which the log ends in a segment at `base`.
    pub fn truncate(&mut self, base: Offset, truncation: Truncation) -> Result<()> {
        self.closed.retain(|&earlier, _| truncation.keeps_earlier && earlier < base);
        self.active = ActiveName { id: self.next_id(), base_offset: base };
        self.header.truncation = Some(truncation);
        if self.store_if_room()? { Ok(()) } else { Err(self.no_room()) }
    }

    /// Notes that the files have durably followed every change.
    pub fn settle(&mut self) -> Result<()> {
        let is_unsettled = |&index: &usize| matches!(self.lines[index].state, State::Swapping | State::Removing);
        let unsettled = Vec::from_iter((0..self.lines.len()).filter(is_unsettled));
        if unsettled.is_empty() && self.header.truncation.is_none() {
            return Ok(());
        }
        let file = self.open()?;
        let before = self.version;
        for index in unsettled {
            let is_swap = self.lines[index].state == State::Swapping;
            self.set_state(&file, index, if is_swap { State::Live } else { State::Removed })?;
        }
        if self.header.truncation.take().is_some() {
            self.header.revision = self.header.revision.saturating_add(1);
            self.version.revision = self.version.revision.saturating_add(1);
            file.write_at(&format::encode_header(&self.header), Size(0))?;
        }
        // A removal may safely be done twice. A swap done again would promote the next rewrite's
        // drafts, and a truncation would cut off later writes.
        if self.version == before { Ok(()) } else { commit(&file) }
    }

    /// Makes what was read durable, and blanks whatever follows it. After a failed sync the kernel
    /// still shows the bytes, but will not write them unless told again.
    pub fn write_again(&self) -> Result<()> {
        let mut bytes = self.encode();
        bytes.resize(self.len, 0);
        let file = self.open()?;
        file.write_at(&bytes, Size(0))?;
        commit(&file)
    }

    fn next_id(&self) -> SegmentId {
        SegmentId(self.version.revision.saturating_add(1))
    }

    fn set_state(&mut self, file: &File, index: usize, state: State) -> Result<()> {
        let before = std::mem::replace(&mut self.lines[index].state, state);
        self.version.revision = self.version.revision.saturating_add(state.revisions() - before.revisions());
        file.write_at(&format::encode_lines(&self.lines[index..=index]), Size(position_of(index) as u64))
    }

    fn write_lines(&self, lines: Range<usize>) -> Result<File> {
        assert!(position_of(lines.end) <= self.len, "room for a line must be reserved first");
        let position = Size(position_of(lines.start) as u64);
        let file = self.open()?;
        file.write_at(&format::encode_lines(&self.lines[lines]), position)?;
        Ok(file)
    }

    fn open(&self) -> Result<File> {
        assert!(self.version.is_stored, "the manifest must be stored before it is changed in place");
        self.folder.open(FILE, Access::Write)
    }
}

fn position_of(line: usize) -> usize {
    (1 + line) * SECTOR
}

fn commit(file: &File) -> Result<()> {
    file.sync()
}
