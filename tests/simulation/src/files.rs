//! Looks at the brokers' files behind their backs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_log::{Batch, Folder, Offset, Record};

use crate::broker::DATA_FOLDER;
use crate::ledger::{Number, PartitionId};
use crate::world::{Machine, World};

/// Starts the header that has a record's number. Batches are not compressed, so a search finds it in any file.
const MARK: &str = "<record ";

pub fn mark(number: Number) -> String {
    format!("{MARK}{number}>")
}

/// The number of the mark that `bytes` start with.
fn parse_mark(bytes: &[u8]) -> Option<Number> {
    let rest = bytes.strip_prefix(MARK.as_bytes())?;
    let digits = &rest[..rest.iter().position(|&byte| byte == b'>')?];
    std::str::from_utf8(digits).ok()?.parse().ok()
}

pub fn number_of(record: &Record<'_>) -> Number {
    record.headers.clone().find_map(|header| parse_mark(header.value?)).expect("every record has a mark")
}

pub fn data_folder(machine: &Machine) -> Folder {
    Folder::new(Arc::new(machine.disk.clone()), DATA_FOLDER)
}

/// The machine at index `exempt` is left out.
pub fn check_erased_records_are_in_no_file(world: &World, exempt: Option<usize>) {
    let ledger = world.shared.ledger.lock();
    if !ledger.erased().is_empty() {
        world.shared.trace.count("erasures sought in the files");
        let machines = world.machines.iter().enumerate().filter(|&(index, _)| Some(index) != exempt);
        machines.for_each(|(_, machine)| search(machine, &data_folder(machine), ledger.erased()));
    }
}

fn search(machine: &Machine, folder: &Folder, erased: &BTreeSet<Number>) {
    for name in folder.list().unwrap_or_default() {
        let Ok(Some(bytes)) = folder.map(&name) else {
            search(machine, &folder.child(&name), erased);
            continue;
        };
        let starts = (0..bytes.len()).filter(|&at| bytes[at] == MARK.as_bytes()[0]);
        if let Some(number) = starts.filter_map(|at| parse_mark(&bytes[at..])).find(|it| erased.contains(it)) {
            panic!(
                "record {number} was erased, and is in {}/{name} on broker {}",
                folder.path().display(),
                machine.node
            );
        }
    }
}

/// The records in a replica's segments from `start` on, but for those that are damaged. `None` if the machine has no such replica.
pub fn records_of(machine: &Machine, partition: PartitionId, start: Offset) -> Option<BTreeMap<Offset, Number>> {
    let folder = data_folder(machine).child(&partition.to_string());
    let mut records = BTreeMap::new();
    for name in folder.list().ok()?.iter().filter(|name| name.ends_with(".log")) {
        let bytes = folder.map(name).ok().flatten().expect("a listed file can be read");
        for batch in Batch::frames(&bytes).filter(|batch| Batch::parse(batch.bytes()).is_ok()) {
            for record in batch.plain_records().expect("no batch is compressed") {
                let record = record.expect("no record is damaged");
                records.insert(record.offset, number_of(&record));
            }
        }
    }
    Some(records.split_off(&start))
}
