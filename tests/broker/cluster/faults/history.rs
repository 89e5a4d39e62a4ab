//! What clients were told. Each observation is held against all the earlier ones as it is made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Place = (&'static str, i32, i64);

/// A record's value. No two writes have the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub key: String,
    pub rev: i64,
    pub op: String,
    /// Counts its producer's writes.
    pub owner: String,
}

#[derive(Default)]
pub struct History {
    /// What each offset was acknowledged or read as.
    rows: BTreeMap<Place, Row>,
    places: BTreeMap<Row, Place>,
    /// Each key's acknowledged record with the highest revision, in the topic that is cleaned.
    newest: BTreeMap<String, (Row, Place)>,
    /// Each key's highest revision that has been sent, acknowledged or not.
    sent: BTreeMap<String, i64>,
    /// The end of what has been acknowledged in each partition.
    ends: BTreeMap<(&'static str, i32), i64>,
    acknowledged: usize,
    pub retries: usize,
    scans: usize,
    /// The group's last acknowledged commit.
    pub committed: i64,
}

/// What had been acknowledged in a partition before a read began.
pub struct Snapshot {
    pub end: i64,
    newest: Vec<(Row, i64)>,
}

impl History {
    pub fn saw(&mut self, place: Place, row: &Row) {
        assert_eq!(self.rows.entry(place).or_insert(row.clone()), row, "{place:?} has had two values");
        assert_eq!(*self.places.entry(row.clone()).or_insert(place), place, "{row:?} is there twice");
    }

    pub fn send(&mut self, row: &Row) {
        self.sent.entry(row.key.clone()).and_modify(|rev| *rev = row.rev.max(*rev)).or_insert(row.rev);
    }

    pub fn acknowledge(&mut self, place @ (topic, partition, offset): Place, row: &Row) {
        self.saw(place, row);
        self.acknowledged += 1;
        self.ends.entry((topic, partition)).and_modify(|end| *end = (*end).max(offset + 1)).or_insert(offset + 1);
        if topic == "rows" && self.newest.get(&row.key).is_none_or(|(newest, _)| newest.rev < row.rev) {
            self.newest.insert(row.key.clone(), (row.clone(), place));
        }
    }

    pub fn snapshot(&self, topic: &'static str, partition: i32) -> Snapshot {
        let here = self.newest.values().filter(|(_, place)| (place.0, place.1) == (topic, partition));
        let end = self.ends.get(&(topic, partition)).copied().unwrap_or(0);
        Snapshot { end, newest: here.map(|(row, place)| (row.clone(), place.2)).collect() }
    }

    /// Holds a read of a whole partition, up to `end`, to what was acknowledged `before` it.
    pub fn check_scan(&mut self, before: &Snapshot, read: &BTreeMap<i64, Row>, end: i64) {
        let mut best: BTreeMap<&str, &Row> = BTreeMap::new();
        for row in read.values() {
            best.entry(&row.key)
                .and_modify(|best| *best = std::cmp::max_by_key(*best, row, |it| it.rev))
                .or_insert(row);
        }
        // A leader that has been deposed and does not know it may not have the latest.
        for (newest, _) in before.newest.iter().filter(|&&(_, offset)| offset < end) {
            match best.get(newest.key.as_str()) {
                Some(found) if newest.op == "d" => assert_eq!(found.op, "d", "{found:?} is back"),
                Some(found) if found.rev >= newest.rev => {}
                None if newest.op == "d" => {}
                _ => assert!(self.sent[&newest.key] > newest.rev, "{newest:?} is lost, and nothing outranks it"),
            }
        }
        self.scans += 1;
    }

    pub fn live_rows(&self) -> usize {
        self.newest.values().filter(|(row, _)| row.op != "d").count()
    }

    /// After the last pass, exactly the live records are left: in the ledger, all that were written.
    pub fn check_final(&self, topic: &'static str, partition: i32, served: &BTreeMap<i64, Row>) {
        let is_live = |row: &Row| topic == "ledger" || row.op != "d" && self.newest[&row.key].0 == *row;
        let written = self.rows.range((topic, partition, 0)..(topic, partition + 1, 0));
        let live =
            BTreeMap::from_iter(written.filter(|(_, row)| is_live(row)).map(|(place, row)| (place.2, row.clone())));
        assert_eq!(*served, live, "{topic}-{partition}");
    }

    pub fn summary(&self) -> String {
        let Self { acknowledged, retries, scans, committed, .. } = self;
        assert_eq!(self.rows.len(), *acknowledged, "a record was read that nobody was told is written");
        let deleted = self.newest.len() - self.live_rows();
        assert!(deleted > 20 && *retries > 0 && *scans > 20 && *committed > 20, "the run shows too little");
        format!(
            "{acknowledged} records acknowledged, {deleted} keys deleted, {retries} retries, {scans} scans, {committed} commits"
        )
    }
}

#[test]
fn each_kind_of_wrong_history_is_caught() {
    fn row(key: &str, rev: i64, op: &str) -> Row {
        Row { key: key.into(), rev, op: op.into(), owner: String::new() }
    }
    fn scan(history: &mut History, read: &[(i64, Row)]) {
        history.check_scan(&history.snapshot("rows", 0), &read.iter().cloned().collect(), 3);
    }
    // `kept` is live, and `gone` has been deleted.
    let complaint = |observe: fn(&mut History)| {
        let mut history = History::default();
        for (offset, row) in (0..).zip([row("kept", 1, "u"), row("gone", 1, "u"), row("gone", 2, "d")]) {
            history.send(&row);
            history.acknowledge(("rows", 0, offset), &row);
        }
        let caught = std::panic::catch_unwind(move || observe(&mut history));
        caught.err().map_or(String::new(), |it| *it.downcast().unwrap())
    };
    assert_eq!(complaint(|it| scan(it, &[(0, row("kept", 1, "u"))])), "");
    assert!(complaint(|it| scan(it, &[])).contains("is lost"));
    assert!(complaint(|it| scan(it, &[(0, row("kept", 1, "u")), (1, row("gone", 1, "u"))])).contains("is back"));
    assert!(complaint(|it| it.saw(("rows", 0, 0), &row("other", 1, "u"))).contains("two values"));
    assert!(complaint(|it| it.saw(("rows", 0, 3), &row("kept", 1, "u"))).contains("twice"));
    assert!(complaint(|it| it.check_final("rows", 0, &BTreeMap::new())).contains("rows-0"));
}
