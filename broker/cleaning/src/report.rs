//! A pass's figures for a whole topic.

use weir_cleaner::{KeySample, Placement, Removal, Report, SplitKeys};

/// The most samples and warnings that a report carries.
const MOST_SHOWN: usize = 100;

/// One key for this many records suggests a key that is a constant.
const MANY_RECORDS: u64 = 10;

/// What a pass over a whole topic removed, or would.
#[derive(Clone, Debug, Default)]
pub struct CleanReport {
    /// The sums over its partitions.
    pub totals: Report,
    /// How many keys are in more than one partition.
    pub split_keys: Option<u64>,
    /// Some removals, each with its partition.
    pub samples: Vec<(u32, Removal)>,
    /// What suggests that the policy does not do what was meant.
    pub topic_warnings: Vec<String>,
    /// Why some records could not be cleaned, by partition.
    pub warnings: Vec<(u32, String)>,
    /// Stands for the policy, settings and holds that it went by. A past run has none.
    pub basis: String,
    /// The revision of the stored policy that it went by.
    pub policy_revision: Option<u64>,
    /// Whether the background cleaner would remove nothing under these rules until they are approved.
    pub needs_approval: bool,
}

impl CleanReport {
    pub(crate) fn add(&mut self, partition: u32, report: Report, warnings: Vec<String>) {
        self.totals.add_figures(&report);
        self.samples.extend(report.samples.into_iter().map(|removal| (partition, removal)));
        self.warnings.extend(warnings.into_iter().map(|warning| (partition, warning)));
        self.samples.truncate(MOST_SHOWN);
        self.warnings.truncate(MOST_SHOWN);
    }

    /// Counts each key once, however many partitions have it.
    pub(crate) fn compare_keys(&mut self, placements: &[Placement]) {
        let Some(keys) = self.totals.keys else { return };
        let split = KeySample::split_keys(placements.iter().map(|placement| &placement.keys));
        self.totals.keys = Some(keys.saturating_sub(split.repeats).max(split.keys));
        self.split_keys = Some(split.keys);
        if split.keys > 0 {
            self.topic_warnings.push(format!(
                "{} in several partitions, whose records neither outrank nor delete each other; \
                 send each key's records to one partition",
                how_many_are(&split, "key")
            ));
        }
    }

    pub(crate) fn compare_subjects(&mut self, placements: &[Placement]) {
        if !placements.iter().any(|placement| placement.has_erasers) {
            return;
        }
        let split = KeySample::split_keys(placements.iter().map(|placement| &placement.subjects));
        if split.keys > 0 {
            self.topic_warnings.push(format!(
                "{} in several partitions, and an eraser reaches only its own; `weir erase` reaches them all",
                how_many_are(&split, "subject")
            ));
        }
    }

    pub(crate) fn warn_of_a_constant_key(&mut self) {
        let records = self.totals.records_before.saturating_sub(self.totals.unjudged);
        if self.totals.keys == Some(1) && records >= MANY_RECORDS {
            self.topic_warnings.push(format!("the policy finds only 1 key among {records} records"));
        }
    }
}

/// As in "1 key is" or "about 300 keys are".
fn how_many_are(split: &SplitKeys, noun: &str) -> String {
    let about = if split.is_estimate { "about " } else { "" };
    let ending = if split.keys == 1 { " is" } else { "s are" };
    format!("{about}{} {noun}{ending}", split.keys)
}
