//! Whose a partition's folder is, and whether it has ever been used.

use weir_log::segment::{FileKind, FileName};
use weir_log::{Folder, Offset, Size};

use crate::metadata::TopicId;
use crate::{Error, Result};

/// Kafka's file that ties a partition's folder to its topic.
const ID_FILE: &str = "partition.metadata";
const ID_PREFIX: &str = "version: 0\ntopic_id: ";
/// Ends that file while a replica is being removed.
const CONDEMNED: &str = "\nweir: removing";

/// The topic and the number of the partition whose folder has this name.
pub fn parse_folder_name(name: &str) -> Option<(String, u32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: u32 = digits.parse().ok()?;
    (index.to_string() == digits).then(|| (topic.into(), index))
}

pub fn owner(folder: &Folder) -> Result<Option<TopicId>> {
    let text = folder.map(ID_FILE)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(text.and_then(|text| Some(TopicId(text.strip_prefix(ID_PREFIX)?.trim_end_matches(CONDEMNED).trim().into()))))
}

/// Whether a partition's folder says that it belongs to the topic.
pub fn is_of(folder: &Folder, id: &TopicId) -> Result<bool> {
    Ok(owner(folder)?.as_ref() == Some(id))
}

pub fn claim(folder: &Folder, id: &TopicId) -> Result<()> {
    Ok(folder.replace(ID_FILE, format!("{ID_PREFIX}{id}").as_bytes())?)
}

/// Marks a folder whose topic lives on, so that what a removal leaves of it is never taken for a whole log.
pub fn condemn(folder: &Folder, id: &TopicId) -> Result<()> {
    Ok(folder.replace(ID_FILE, format!("{ID_PREFIX}{id}{CONDEMNED}").as_bytes())?)
}

pub fn is_condemned(folder: &Folder) -> Result<bool> {
    Ok(folder.map(ID_FILE)?.is_some_and(|bytes| bytes.ends_with(CONDEMNED.as_bytes())))
}

/// Refuses to import over a partition that has ever had a record in `root`.
pub fn check_partition_is_unused(root: &Folder, topic: &str, index: u32) -> Result<()> {
    let folder = root.child(&format!("{topic}-{index}"));
    if is_unused(&folder) {
        return Ok(());
    }
    Err(Error::TopicExists(format!(
        "{} already holds a log; leave that partition out of the import, or delete its topic first",
        folder.path().display()
    )))
}

/// Whether the folder is known never to have held a record.
pub fn is_unused(folder: &Folder) -> bool {
    let is_empty = |name: &String| match FileName::parse(name) {
        Some(file) if file.kind == FileKind::Log => {
            file.base == Offset(0) && matches!(folder.size_of(name), Ok(Some(Size(0))))
        }
        file => file.is_none_or(|file| file.kind != FileKind::Summary),
    };
    folder.list().map_or_else(|error| error.is_not_found(), |names| names.iter().all(is_empty))
}

/// Whether it holds nothing but what a creation leaves that got no further.
pub fn is_blank(folder: &Folder) -> Result<bool> {
    let is_expected = |name: &String| match FileName::parse(name) {
        Some(file) => file.base == Offset(0),
        None => [ID_FILE, "weir-synced"].contains(&name.trim_end_matches(".tmp")),
    };
    let names = folder.list().or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })?;
    Ok(names.iter().all(is_expected) && is_unused(folder))
}

/// Removes the folder, and last of all what says whose it is. So a log that has no owner is never ours to remove.
pub fn destroy(folder: &Folder) -> Result<()> {
    if owner(folder)?.is_some() {
        for name in folder.list()?.iter().filter(|name| *name != ID_FILE) {
            folder.remove(name).or_else(|error| folder.child(name).destroy().or(Err(error)))?;
        }
        folder.sync()?;
    }
    Ok(folder.destroy()?)
}
