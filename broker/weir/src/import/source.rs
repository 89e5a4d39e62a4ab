//! Finds the partitions in Kafka's folders, without writing anything there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use weir_broker::parse_folder_name;
use weir_log::Offset;

/// Where Kafka notes the logs that DeleteRecords has cut within a segment.
const STARTS: &str = "log-start-offset-checkpoint";

/// Kafka's own topics, and what is left behind with each.
const INTERNAL: [(&str, &str); 4] = [
    ("__cluster_metadata", "topics' settings are not imported"),
    ("__consumer_offsets", "groups' offsets are not imported; set them with `weir group reset`"),
    ("__share_group_state", "weir has no share groups"),
    ("__transaction_state", "weir has no transactions"),
];

pub struct Partition {
    pub path: PathBuf,
    /// Records before this have been deleted, though their segment may still be there.
    pub start: Offset,
}

#[derive(Default)]
pub struct Found {
    pub topics: BTreeMap<String, BTreeMap<u32, Partition>>,
    /// What was passed over, and why.
    pub skipped: Vec<String>,
}

impl Found {
    /// The partitions of the `wanted` topics, or of all. `targets` are weir's own folders.
    pub fn in_folders(sources: &[PathBuf], wanted: &[String], targets: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for source in sources {
            let source = source.canonicalize().with_context(|| format!("cannot read {}", source.display()))?;
            let (root, folders) = partition_folders(&source)?;
            check_is_stopped(&root)?;
            check_is_apart(&root, &source, targets)?;
            let starts = starts(&root)?.unwrap_or_else(|| {
                found.skip(format!("{} has no {STARTS}, so records that DeleteRecords hid may return", root.display()));
                BTreeMap::new()
            });
            folders.into_iter().try_for_each(|folder| found.add(folder, &starts, wanted))?;
        }
        if let Some(missing) = wanted.iter().find(|topic| !found.topics.contains_key(*topic)) {
            bail!("there is no topic {missing:?} to import; see what there is with --dry-run, and without --topic");
        }
        ensure!(
            !found.topics.is_empty(),
            "there is no partition to import; give the folder that Kafka's log.dirs names"
        );
        Ok(found)
    }

    fn add(&mut self, path: PathBuf, starts: &BTreeMap<String, Offset>, wanted: &[String]) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Some((topic, index)) = parse_folder_name(&name) else {
            self.skip(format!("skipped {name}: the folder of a live partition is named TOPIC-NUMBER"));
            return Ok(());
        };
        if let Some((_, lost)) = INTERNAL.iter().find(|(internal, _)| *internal == topic) {
            self.skip(format!("skipped {topic}: {lost}"));
        } else if wanted.is_empty() || wanted.contains(&topic) {
            let partition = Partition { path: path.clone(), start: starts.get(&name).copied().unwrap_or_default() };
            if let Some(other) =
                self.topics.entry(topic).or_default().insert(index, partition).filter(|it| it.path != path)
            {
                bail!("{} and {} are the same partition; give only its leader's", other.path.display(), path.display());
            }
        }
        Ok(())
    }

    fn skip(&mut self, note: String) {
        if !self.skipped.contains(&note) {
            self.skipped.push(note);
        }
    }
}

/// The log folder that `source` is or is in, and the partitions' folders that it stands for.
fn partition_folders(source: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let entries = source.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| format!("cannot list {}", source.display()))?;
    let is_segment =
        |path: &PathBuf| path.file_name().and_then(|name| weir_log::segment::FileName::parse(name.to_str()?)).is_some();
    if entries.iter().any(is_segment) {
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        ensure!(parse_folder_name(&name).is_some(), "{} is not named TOPIC-NUMBER, as in orders-0", source.display());
        return Ok((source.parent().unwrap_or(source).into(), vec![source.into()]));
    }
    entries.retain(|path| path.is_dir());
    entries.sort();
    Ok((source.into(), entries))
}

/// Asks who has Kafka's lock without taking it, which would need leave to write.
fn check_is_stopped(root: &Path) -> Result<()> {
    let holder =
        File::open(root.join(".lock")).and_then(|lock| Ok(fcntl_getlk(lock, &Flock::from(FlockType::WriteLock))?));
    match holder {
        Ok(Some(_)) => bail!("Kafka is running on {}; stop it first", root.display()),
        Err(error) if error.kind() != ErrorKind::NotFound => {
            bail!("cannot read the .lock in {}: {error}", root.display())
        }
        _ => Ok(()),
    }
}

fn check_is_apart(root: &Path, source: &Path, targets: &[PathBuf]) -> Result<()> {
    for target in targets {
        // The target may not exist yet.
        let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
        let is_apart = target != root && !target.starts_with(source);
        ensure!(
            is_apart,
            "weir's data would go into {}, which is the source; set log.dirs to another folder",
            root.display()
        );
    }
    Ok(())
}

/// Each partition's first offset, by the name of its folder, if the checkpoint is there.
fn starts(root: &Path) -> Result<Option<BTreeMap<String, Offset>>> {
    let path = root.join(STARTS);
    let text = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let entry = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [topic, partition, offset] => Some((format!("{topic}-{partition}"), Offset(offset.parse().ok()?))),
        _ => None,
    };
    // The first two lines are a version and a count.
    let starts: Option<_> = text.lines().filter(|line| !line.trim().is_empty()).skip(2).map(entry).collect();
    starts.map(Some).with_context(|| {
        format!("{} is damaged, and deleted records could return; start Kafka, and stop it cleanly", path.display())
    })
}
