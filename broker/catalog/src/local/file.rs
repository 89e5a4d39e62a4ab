//! `weir-metadata`: a header, and then commits, of which the first has every entry.
//!
//! A commit is appended and synced, and only then does the header's length take it in. So bad bytes within that
//! length are damage, and any after it are from a commit that was never acknowledged.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_base::{Result, Revision};
use weir_log::disk::{Access, Document, File};
use weir_log::{Folder, Size};

use crate::{Catalog, Change, FORMAT};

pub const NAME: &str = "weir-metadata";

/// Every header has one length, within one sector, so that each overwrites the last atomically.
const HEADER: Size = Size(128);

/// A file that is smaller than this is rewritten whenever an entry goes, so that it keeps no trace of the entry.
const SMALL: Size = Size::kib(256);

#[derive(Serialize, Deserialize)]
struct Header {
    /// Where the last commit ends. Format 1 has none.
    length: Option<Size>,
}

#[derive(Serialize, Deserialize)]
struct Commit {
    revision: Revision,
    changes: Vec<Change>,
}

/// The whole file, in format 1.
#[derive(Serialize, Deserialize)]
struct Snapshot {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    value: Value,
}

impl Document for Header {
    const VERSION: u32 = FORMAT;
}

impl Document for Commit {
    const VERSION: u32 = FORMAT;
}

impl Document for Snapshot {
    const VERSION: u32 = 1;
}

pub struct CatalogFile {
    folder: Folder,
    pub catalog: Catalog,
    /// `None` if there is no file yet, or it has format 1.
    extent: Option<Extent>,
    /// A commit failed, and the file may or may not have it.
    pub is_in_doubt: bool,
}

#[derive(Clone, Copy)]
struct Extent {
    first_commit_end: Size,
    end: Size,
}

impl CatalogFile {
    pub fn read(folder: Folder) -> Result<Self> {
        let path = folder.path().join(NAME);
        let bytes = folder.map(NAME)?;
        let mut file = Self { folder, catalog: Catalog::default(), extent: None, is_in_doubt: false };
        let Some(bytes) = bytes else { return Ok(file) };
        match Header::decode(&bytes, &path)?.length {
            Some(length) => file.replay(&bytes, length, &path)?,
            None => {
                let Snapshot { revision, entries } = Snapshot::decode(&bytes, &path)?;
                let changes = entries.into_iter().map(|(key, entry)| Change::Put(key, entry.value)).collect();
                file.apply(Commit { revision, changes })?;
            }
        }
        Ok(file)
    }

    fn replay(&mut self, bytes: &[u8], length: Size, path: &Path) -> Result<()> {
        let cut_short = || weir_log::Error::BadFile { path: path.into(), cause: "it is cut short".into() };
        let commits = bytes.get(HEADER.as_usize()..length.as_usize());
        let mut rest = commits.filter(|commits| !commits.is_empty()).ok_or_else(cut_short)?;
        let mut first_commit_end = None;
        while !rest.is_empty() {
            self.apply(Commit::decode(rest, path)?)?;
            // A document is two lines.
            rest = rest.splitn(3, |&byte| byte == b'\n').nth(2).ok_or_else(cut_short)?;
            first_commit_end.get_or_insert(length - Size::of(rest));
        }
        self.extent = first_commit_end.map(|first_commit_end| Extent { first_commit_end, end: length });
        Ok(())
    }

    fn apply(&mut self, commit: Commit) -> Result<()> {
        self.catalog.revision = commit.revision;
        Ok(commit.changes.into_iter().try_for_each(|change| self.catalog.apply(change))?)
    }

    /// A killed process may have left its last header visible, but not yet durable.
    pub fn make_durable(&self) -> Result<()> {
        let Some(extent) = self.extent else { return Ok(()) };
        write_header(&self.folder.open(NAME, Access::Write)?, extent.end)
    }

    /// Stores `new`, which is the catalog after `changes`.
    pub fn commit(&mut self, new: Catalog, changes: Vec<Change>) -> Result<()> {
        let deletes = changes.iter().any(|change| !matches!(change, Change::Put(..)));
        // Rewriting only once the file has doubled keeps the average cost of a commit constant.
        let can_grow = |extent: &Extent| match extent.end < SMALL {
            true => !deletes,
            false => extent.end < extent.first_commit_end + extent.first_commit_end,
        };
        match self.extent.filter(|extent| !self.is_in_doubt && can_grow(extent)) {
            Some(extent) => self.append(new, changes, extent),
            None => self.rewrite(new),
        }
    }

    fn append(&mut self, new: Catalog, changes: Vec<Change>, extent: Extent) -> Result<()> {
        let bytes = Commit { revision: new.revision, changes }.encode();
        let end = extent.end + Size::of(&bytes);
        let file = self.folder.open(NAME, Access::Write)?;
        if file.size()? < extent.end {
            // Something else has cut it short or removed it.
            return self.rewrite(new);
        }
        file.write_at(&bytes, extent.end)?;
        self.is_in_doubt = true;
        file.sync()?;
        write_header(&file, end)?;
        self.settle(new, Extent { end, ..extent });
        Ok(())
    }

    /// Replaces the file by one with only `new` in it.
    pub fn rewrite(&mut self, new: Catalog) -> Result<()> {
        let commit = Commit { revision: new.revision, changes: new.entries() }.encode();
        let end = HEADER + Size::of(&commit);
        self.is_in_doubt = true;
        self.folder.replace(NAME, &[header(end), commit].concat())?;
        self.settle(new, Extent { first_commit_end: end, end });
        Ok(())
    }

    fn settle(&mut self, catalog: Catalog, extent: Extent) {
        self.catalog = catalog;
        self.extent = Some(extent);
        self.is_in_doubt = false;
    }
}

fn header(length: Size) -> Vec<u8> {
    let mut bytes = Header { length: Some(length) }.encode();
    assert!(bytes.len() < HEADER.as_usize(), "a header fits its place");
    bytes.resize(HEADER.as_usize() - 1, b' ');
    bytes.push(b'\n');
    bytes
}

fn write_header(file: &File, length: Size) -> Result<()> {
    file.write_at(&header(length), Size(0))?;
    Ok(file.sync()?)
}
