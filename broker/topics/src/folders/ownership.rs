//! Whose a partition's folder is, and whether it has ever been used.

use serde::{Deserialize, Serialize};
use weir_base::{Result, TopicId};
use weir_log::disk::Document;
use weir_log::segment::{FileKind, FileName};
use weir_log::{Folder, Offset, Size};

use super::FolderError;

/// Kafka's file that ties a partition's folder to its topic.
const ID_FILE: &str = "partition.metadata";
const ID_PREFIX: &str = "version: 0\ntopic_id: ";
/// Ends that file while a replica is being removed.
const REMOVING: &str = "\nweir: removing";

/// Has the id too, under a checksum. A folder gets it when it is first opened.
const OWNER_FILE: &str = "weir-owner";

#[derive(Serialize, Deserialize)]
struct Owner {
    topic_id: TopicId,
}

impl Document for Owner {
    const VERSION: u32 = 1;
}

/// The topic and the number of the partition whose folder has this name.
pub fn parse_folder_name(name: &str) -> Option<(String, u32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: u32 = digits.parse().ok()?;
    (index.to_string() == digits).then(|| (topic.into(), index))
}

/// The topic that a partition's folder says it belongs to.
pub fn owner(folder: &Folder) -> Result<Option<TopicId>> {
    checked_owner(folder)?.map_or_else(|| stated_owner(folder), |id| Ok(Some(id)))
}

fn checked_owner(folder: &Folder) -> Result<Option<TopicId>> {
    match Owner::load(folder, OWNER_FILE) {
        Err(weir_log::Error::BadFile { .. }) => Ok(None),
        loaded => Ok(loaded?.map(|owner| owner.topic_id)),
    }
}

fn stated_owner(folder: &Folder) -> Result<Option<TopicId>> {
    let text = folder.map(ID_FILE)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(text.and_then(|text| Some(TopicId::from_text(text.strip_prefix(ID_PREFIX)?.trim_end_matches(REMOVING).trim()))))
}

/// Whether weir has had a log in the folder, and damage has taken what said whose that is.
pub fn has_lost_its_owner(folder: &Folder) -> Result<bool> {
    let was_checked = folder.size_of(OWNER_FILE)?.is_some();
    let is_nameless = stated_owner(folder)?.is_none() && folder.list()?.iter().any(|name| name.starts_with("weir-"));
    Ok(checked_owner(folder)?.is_none() && (was_checked || is_nameless))
}

/// Whether a partition's folder says that it belongs to the topic.
pub fn is_of(folder: &Folder, id: &TopicId) -> Result<bool> {
    Ok(owner(folder)?.as_ref() == Some(id))
}

pub fn claim(folder: &Folder, id: &TopicId) -> Result<()> {
    Ok(folder.replace(ID_FILE, format!("{ID_PREFIX}{id}").as_bytes())?)
}

/// Has both files say `id`, which is the owner's, so that either may be lost. One is enough for a full disk.
pub fn keep_claim(folder: &Folder, id: &TopicId) -> Result<()> {
    let written = if stated_owner(folder)?.as_ref() != Some(id) {
        claim(folder, id)
    } else if checked_owner(folder)?.is_none() {
        Owner { topic_id: id.clone() }.store(folder, OWNER_FILE).map_err(Into::into)
    } else {
        Ok(())
    };
    written.or_else(|error| if error.log().is_some_and(weir_log::Error::is_full) { Ok(()) } else { Err(error) })
}

/// Marks a folder whose topic lives on, so that what a removal leaves of it is never taken for a whole log.
pub fn mark_for_removal(folder: &Folder, id: &TopicId) -> Result<()> {
    Ok(folder.replace(ID_FILE, format!("{ID_PREFIX}{id}{REMOVING}").as_bytes())?)
}

pub fn is_being_removed(folder: &Folder) -> Result<bool> {
    Ok(folder.map(ID_FILE)?.is_some_and(|bytes| bytes.ends_with(REMOVING.as_bytes())))
}

/// Refuses to import over a partition that has ever had a record in `root`.
pub fn check_partition_is_unused(root: &Folder, topic: &str, index: u32) -> Result<()> {
    let folder = root.child(&format!("{topic}-{index}"));
    if is_unused(&folder) {
        return Ok(());
    }
    Err(FolderError::AlreadyUsed { path: folder.path().into() }.into())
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
        None => [ID_FILE, OWNER_FILE, "weir-synced", "weir-manifest"].contains(&name.trim_end_matches(".tmp")),
    };
    let names = folder.list().or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })?;
    Ok(names.iter().all(is_expected) && is_unused(folder))
}

/// Removes the folder, and last of all what says whose it is. So a log that has no owner is never ours to remove.
pub fn destroy(folder: &Folder) -> Result<()> {
    if let Some(id) = owner(folder)? {
        if stated_owner(folder)?.as_ref() != Some(&id) {
            claim(folder, &id)?;
        }
        for name in folder.list()?.iter().filter(|name| *name != ID_FILE) {
            folder.remove(name).or_else(|error| folder.child(name).destroy().or(Err(error)))?;
        }
        folder.sync()?;
    }
    Ok(folder.destroy()?)
}
