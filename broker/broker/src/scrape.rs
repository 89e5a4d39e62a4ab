//! Reads how the topics, partitions, groups and disks stand, and writes it all as Prometheus text.

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use weir_cleaning::{CleanerState, Monitor};
use weir_cluster::{BrokerState, Cluster, Trouble};
use weir_coordinator::{GroupInfo, Lags};
use weir_log::{Segment, Size};
use weir_partition::Partition;
use weir_topics::{Offline, Topic, TopicCounts};

use crate::metrics::{Metrics, registered};

/// Figures that last for one scrape. Each is registered when it is first given.
#[derive(Default)]
struct Sheet {
    registry: Registry,
    gauges: BTreeMap<&'static str, GaugeVec>,
    counters: BTreeMap<&'static str, CounterVec>,
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Sheet {
    fn gauge(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: f64) {
        let (names, values): (Vec<&str>, Vec<&str>) = labels.iter().copied().unzip();
        let new = || registered(&self.registry, GaugeVec::new(Opts::new(name, help), &names));
        self.gauges.entry(name).or_insert_with(new).with_label_values(&values).set(value);
    }

    fn flag(&mut self, name: &'static str, help: &str, labels: Labels<'_>, is_so: bool) {
        self.gauge(name, help, labels, is_so.into());
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: f64) {
        let (names, values): (Vec<&str>, Vec<&str>) = labels.iter().copied().unzip();
        let new = || registered(&self.registry, CounterVec::new(Opts::new(name, help), &names));
        self.counters.entry(name).or_insert_with(new).with_label_values(&values).inc_by(value);
    }
}

/// What one scrape reads.
pub struct Scrape<'a> {
    pub cluster: &'a Cluster,
    pub monitor: &'a Monitor,
    pub groups: &'a BTreeMap<String, GroupInfo>,
    pub lags: &'a Lags,
}

impl Scrape<'_> {
    /// This blocks on the disk.
    pub fn to_text(&self, metrics: &Metrics) -> String {
        let mut sheet = Sheet::default();
        self.cluster.topics().all().iter().for_each(|topic| self.note_topic(&mut sheet, topic));
        self.note_groups(&mut sheet);
        self.note_cluster(&mut sheet);
        self.note_disks(&mut sheet);
        let doubted_by = self.cluster.topics().parts().replicas.clock.doubted_by() / 1000;
        let help = "How far the clock is ahead of the time that is believed, or behind it.";
        sheet.gauge("weir_clock_doubt_seconds", help, &[], doubted_by as f64);
        let help = "Memory that key indexes hold. The rest of them is paged from the data folders.";
        let used = self.cluster.topics().parts().replicas.indexing.memory.used();
        sheet.gauge("weir_key_index_memory_bytes", help, &[], used.0 as f64);
        let families = [metrics.registry.gather(), sheet.registry.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect("gathered families are named and not empty")
    }

    fn note_topic(&self, sheet: &mut Sheet, topic: &Topic) {
        let counts = topic.counts();
        let name = ("topic", topic.name());
        let rules = topic.rules();
        for (metric, help, value) in [
            ("weir_records_in_total", "Records appended.", counts.records_in.get()),
            ("weir_bytes_in_total", "Bytes of batches appended.", counts.bytes_in.get()),
            ("weir_bytes_out_total", "Bytes of batches or records read for clients.", counts.bytes_out.get()),
            ("weir_cleaner_passes_total", "Passes over a partition that ran to their end.", counts.passes.get()),
            ("weir_cleaner_seconds_total", "Time in those passes.", counts.pass_millis.get() / 1e3),
        ] {
            sheet.counter(metric, help, &[name], value);
        }
        for (reason, count) in TopicCounts::REASONS.into_iter().zip(&counts.removed) {
            sheet.counter("weir_removed_records_total", "Records removed.", &[name, ("reason", reason)], count.get());
        }
        if let Some(policy) = &rules.policy {
            for (metric, help, value) in [
                ("weir_policy_records_total", "Records shown to the plugin or script.", counts.policy_records.get()),
                ("weir_policy_errors_total", "Its errors, traps and time-outs.", counts.policy_errors.get()),
                ("weir_policy_seconds_total", "Time in its calls.", counts.policy_nanos.get() / 1e9),
            ] {
                sheet.counter(metric, help, &[name, ("policy", policy.name())], value);
            }
            sheet.counter("weir_markers_total", "Markers appended.", &[name], counts.markers.get());
            sheet.gauge(
                "weir_pending_erasures",
                "Erasures not yet complete.",
                &[name],
                rules.orders.erasure_count() as f64,
            );
        }

        for (index, partition) in topic.slots().into_iter().enumerate() {
            if partition.as_ref().is_err_and(Offline::is_elsewhere) {
                continue;
            }
            let labels = [name, ("partition", &index.to_string())];
            let is_offline = !partition.as_ref().is_ok_and(|partition| partition.log().folder().check_reads().is_ok());
            sheet.flag("weir_partition_offline", "1 if it could not be opened or read.", &labels, is_offline);
            partition.iter().for_each(|partition| self.note_partition(sheet, &labels, topic, partition));
        }
    }

    fn note_partition(&self, sheet: &mut Sheet, labels: Labels<'_>, topic: &Topic, partition: &Arc<Partition>) {
        let segments = partition.log().segments();
        let set_aside = partition.log().set_aside().map(|list| list.size()).unwrap_or_default();
        let sum = |part: fn(&Segment) -> u64| segments.iter().map(part).sum::<u64>() as f64;
        for (metric, help, value) in [
            ("weir_partition_bytes", "The size of its segments.", sum(|segment| segment.size.0)),
            ("weir_partition_undo_bytes", "What it keeps for an undo.", set_aside.0 as f64),
            ("weir_partition_records", "The records in them.", sum(|segment| segment.records)),
            ("weir_partition_segments", "How many there are.", segments.len() as f64),
            ("weir_partition_start_offset", "The first offset that can be read.", partition.start_offset().0 as f64),
            ("weir_partition_stable_offset", "The first of any open transaction.", partition.stable_offset().0 as f64),
            ("weir_partition_high_watermark", "The offset after the last.", partition.high_watermark().0 as f64),
        ] {
            sheet.gauge(metric, help, labels, value);
        }
        // A follower's cleaner is its leader's.
        let is_led = partition.serves();
        let state = is_led.then(|| self.monitor.status(topic, partition).state);
        let behind_since = self.monitor.backlog(topic, partition).since(&segments).filter(|_| is_led);
        let is_overdue = behind_since
            .zip(topic.settings().max_lag)
            .is_some_and(|(at, lag)| at + lag < partition.log().clock().now());
        for (metric, help, is_so) in [
            ("weir_partition_leader", "1 if this broker leads it.", is_led),
            (
                "weir_partition_stopped",
                "1 if a disk fault has stopped its writes.",
                partition.log().stopped().is_some(),
            ),
            (
                "weir_partition_damaged",
                "1 if it has bad bytes, or has lost records that another replica may have.",
                partition.log().sound_below().is_some(),
            ),
            (
                "weir_partition_blocked",
                "1 if a broken policy or log stops cleaning.",
                state == Some(CleanerState::Blocked),
            ),
            ("weir_partition_waiting", "1 if its policy waits for approval.", state == Some(CleanerState::Waiting)),
            ("weir_partition_paused", "1 if its cleaning is paused.", state == Some(CleanerState::Paused)),
            ("weir_partition_overdue", "1 if a dead record may have outstayed max.compaction.lag.ms.", is_overdue),
        ] {
            sheet.flag(metric, help, labels, is_so);
        }
    }

    fn note_groups(&self, sheet: &mut Sheet) {
        for (group, info) in self.groups {
            sheet.gauge("weir_group_members", "A group's members.", &[("group", group)], info.members.len() as f64);
            for it in &info.offsets {
                let lag = self.lags.of(it).map_or(f64::NAN, |lag| lag as f64);
                let labels =
                    [("group", group.as_str()), ("topic", &it.topic), ("partition", &it.partition.to_string())];
                sheet.gauge("weir_group_lag", "Records that a group has yet to read.", &labels, lag);
            }
        }
    }

    fn note_cluster(&self, sheet: &mut Sheet) {
        let status = self.cluster.status();
        if !status.clustered {
            return;
        }
        sheet.flag(
            "weir_cluster_controller",
            "1 on the broker that is the controller.",
            &[],
            status.controller == Some(status.broker),
        );
        sheet.flag(
            "weir_cluster_etcd_up",
            "1 if this broker can read and change etcd.",
            &[],
            status.etcd_error.is_none(),
        );
        for broker in &status.brokers {
            let labels = [("broker", &*broker.id.to_string())];
            sheet.flag(
                "weir_cluster_broker_up",
                "1 if a broker's lease is running.",
                &labels,
                broker.state != BrokerState::Down,
            );
            sheet.flag(
                "weir_cluster_file_differs",
                "1 if its file is not the one in effect.",
                &labels,
                broker.file_differs,
            );
            sheet.gauge("weir_cluster_leaders", "The partitions that it leads.", &labels, broker.leaders as f64);
        }
        for (name, trouble) in [
            ("unplaced", Trouble::Unplaced),
            ("leaderless", Trouble::Leaderless),
            ("offline", Trouble::Offline),
            ("unconfirmed", Trouble::Unconfirmed),
            ("below_minimum", Trouble::BelowMinimum),
            ("under_replicated", Trouble::UnderReplicated),
            ("moving", Trouble::Moving),
        ] {
            let count = status.troubled.iter().filter(|partition| partition.trouble == trouble).count() as f64;
            sheet.gauge(
                "weir_cluster_troubled_partitions",
                "Partitions by the worst that is so of each.",
                &[("trouble", name)],
                count,
            );
        }
    }

    fn note_disks(&self, sheet: &mut Sheet) {
        let topics = self.cluster.topics();
        for (path, space) in topics.parts().replicas.folders.spaces() {
            let labels = [("dir", &*path.to_string_lossy())];
            sheet.flag("weir_log_dir_offline", "1 if a folder of log.dirs cannot be used.", &labels, space.is_none());
            let Some(space) = space else { continue };
            for (metric, help, Size(bytes)) in [
                ("weir_disk_free_bytes", "Free space.", space.free),
                ("weir_disk_total_bytes", "The file system's size.", space.total),
                (
                    "weir_disk_reserve_bytes",
                    "What writes leave free.",
                    space.reserve(topics.settings().limits.min_free),
                ),
            ] {
                sheet.gauge(metric, help, &labels, bytes as f64);
            }
        }
    }
}
