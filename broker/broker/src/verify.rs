//! Checks data folders that no broker is using, and repairs them if asked to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use weir_base::{Cause, ErrorKind, Result};
use weir_catalog::LocalStore;
use weir_cluster::NODE_FILE;
use weir_log::disk::Lock;
use weir_log::segment::FileName;
use weir_log::{Audit, Clock, Folder, LogConfig, Loss, Repair, Size};
use weir_topics::GROUPS_TOPIC;
use weir_topics::folders::{is_of, owner, parse_folder_name};

/// Why folders cannot be verified at all.
#[derive(Debug, thiserror::Error)]
enum VerifyError {
    #[error("{cause}; give a folder of log.dirs, or --config")]
    NothingThere { cause: String },
    #[error("{} and {} are of different brokers; verify each by itself", first.display(), second.display())]
    TwoBrokers { first: PathBuf, second: PathBuf },
    #[error("a broker is using {}; stop it first", path.display())]
    InUse { path: PathBuf },
}

impl Cause for VerifyError {
    fn kind(&self) -> ErrorKind {
        if matches!(self, Self::InUse { .. }) { ErrorKind::InUse } else { ErrorKind::Inconsistent }
    }
}

/// What a look at some data folders found.
#[derive(Debug, Default)]
pub struct Verification {
    /// Each partition, by its folder.
    pub partitions: BTreeMap<PathBuf, Verified>,
    /// What is wrong that no repair can mend.
    pub faults: Vec<String>,
    /// Folders that the metadata has no topic for, and that were not read.
    pub strays: Vec<PathBuf>,
}

/// How one partition was found, and what was done about it.
#[derive(Debug)]
pub struct Verified {
    /// As it was found.
    pub audit: Audit,
    /// What was given up, if it was repaired.
    pub repaired: Option<Vec<Loss>>,
}

impl Verification {
    /// Reads every record in `folders`: those of `log.dirs`, or partitions' own. If they are all of a
    /// broker's, one must have the metadata. With a clock, it also repairs. This blocks on the disk.
    pub fn of(folders: &[Folder], are_all: bool, repair: Option<Arc<dyn Clock>>) -> Result<Self> {
        let mut found = Self::default();
        let mut partitions = Vec::new();
        let mut stores = Vec::new();
        let mut locks = Vec::new();
        let mut is_of_cluster = false;
        for folder in folders {
            let Ok(names) = folder.list().inspect_err(|error| found.faults.push(error.to_string())) else { continue };
            if names.iter().any(|name| FileName::parse(name).is_some()) {
                locks.push(lock(&folder.child(".."), repair.is_some())?);
                partitions.push(folder.clone());
                continue;
            }
            locks.push(lock(folder, repair.is_some())?);
            partitions.extend(names.iter().filter(|name| parse_folder_name(name).is_some()).map(|it| folder.child(it)));
            is_of_cluster |= names.iter().any(|name| name == NODE_FILE);
            stores.extend(names.iter().any(|name| name == LocalStore::FILE).then_some(folder));
        }
        if partitions.is_empty() && stores.is_empty() {
            let cause = found.faults.pop().unwrap_or("no partition is there".into());
            return Err(VerifyError::NothingThere { cause }.into());
        }
        if stores.is_empty()
            && !is_of_cluster
            && (are_all
                || partitions
                    .iter()
                    .any(|it| is_of_groups(it) && !folders.iter().any(|given| given.path() == it.path())))
        {
            found.faults.push(format!(
                "none of these folders has {}, without which the broker does not start",
                LocalStore::FILE
            ));
        }
        if let [first, second, ..] = stores[..] {
            return Err(VerifyError::TwoBrokers { first: first.path().into(), second: second.path().into() }.into());
        }
        for store in stores {
            if let Err(error) = found.compare_with_metadata(store, &mut partitions) {
                found.faults.push(error.to_string());
            }
        }
        for folder in partitions {
            match verify(&folder, repair.clone()) {
                Ok(verified) => drop(found.partitions.insert(folder.path().into(), verified)),
                Err(error) => found.faults.push(error.to_string()),
            }
        }
        Ok(found)
    }

    /// Notes what the metadata in `folder` names that is not there, and sets apart what it does not name.
    fn compare_with_metadata(&mut self, folder: &Folder, partitions: &mut Vec<Folder>) -> Result<()> {
        let catalog = LocalStore::read(folder)?;
        for plugin in catalog.plugins.values() {
            self.faults.extend(LocalStore::read_blob(folder, &plugin.sha256).err().map(|error| error.to_string()));
        }
        let mut unclaimed = std::mem::take(partitions);
        for (topic, record) in &catalog.topics {
            for name in (0..record.partitions).map(|index| format!("{topic}-{index}")) {
                let mut found: Vec<Folder> =
                    unclaimed.extract_if(.., |folder| folder.path().ends_with(&name)).collect();
                let is_its = |folder: &Folder| is_of(folder, &record.id).unwrap_or(false);
                if found.iter().any(is_its) {
                    unclaimed.extend(found.extract_if(.., |folder| !is_its(folder)));
                }
                match found.len() {
                    0 => self
                        .faults
                        .push(format!("{name} is in none of these folders; give all of log.dirs, or restore it")),
                    1 if owner(&found[0])?.is_some_and(|id| id != record.id) => {
                        self.faults.push(format!("{name} is of another topic of that name; restore the right one"));
                    }
                    1 => {}
                    _ => self.faults.push(format!("{name} is in more than one folder; move the stale one away")),
                }
                partitions.extend(found);
            }
        }
        self.strays = unclaimed.iter().map(|folder| folder.path().into()).collect();
        Ok(())
    }

    /// Whether a broker could serve and clean everything, as the folders are now.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty() && self.partitions.values().all(|it| it.repaired.is_some() || !it.audit.needs_repair())
    }
}

/// A mere look leaves no lock file behind, and can do without the lock on a read-only disk.
fn lock(root: &Folder, will_write: bool) -> Result<Option<Lock>> {
    match root.size_of(Folder::LOCK_FILE)?.map(|_| root.lock()).transpose() {
        Err(weir_log::Error::Locked { path }) => Err(VerifyError::InUse { path }.into()),
        Err(_) if !will_write => Ok(None),
        lock => Ok(lock?),
    }
}

fn verify(folder: &Folder, repair: Option<Arc<dyn Clock>>) -> Result<Verified> {
    let audit = Audit::of(folder)?;
    let Some(clock) = repair else { return Ok(Verified { audit, repaired: None }) };
    if !audit.needs_repair() {
        Repair::confirm(folder)?;
        return Ok(Verified { audit, repaired: None });
    }
    let repair = Repair::begin(folder.clone(), clock, LogConfig { min_free: Some(Size(0)), ..LogConfig::default() })?;
    // A lost commit may have been a rewind, and the one before it would have unread records deleted.
    if let Some(last) = repair.losses.last().filter(|_| is_of_groups(folder)) {
        weir_coordinator::note_repair(&repair.log, last.damage.offsets.end.min(repair.log.high_watermark()))?;
    }
    Ok(Verified { audit, repaired: Some(repair.finish()?) })
}

/// Those partitions lie beside the metadata.
fn is_of_groups(folder: &Folder) -> bool {
    let name = folder.path().file_name().and_then(|name| name.to_str());
    name.and_then(parse_folder_name).is_some_and(|(topic, _)| topic == GROUPS_TOPIC)
}
