//! The limits that keep one client from harming the others. `docs/limits.md` is their manual.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_log::Size;
use weir_log::batch::MAX_DECOMPRESSED;
use weir_policy::CompileLimits;

use crate::value::{Kind, UNLIMITED, Value};

/// The most partitions that a topic may have.
pub(super) const MAX_PARTITIONS: u32 = 4096;

/// The most replicas that a partition may have.
pub(super) const MAX_REPLICAS: u32 = 16;

/// Above this maximum, the start of an HTTP request would pass for the length of a Kafka frame.
const REQUEST_SIZE: Kind = Kind::Bytes { min: 1024, max: 1 << 30 };
const COUNT: Kind = Kind::Count { min: 1, max: i64::MAX };

pub(super) const SETTINGS: [(&str, Kind, Option<&str>); 13] = [
    ("connections.max.idle.ms", Kind::millis(1), Some("10m")),
    ("connections.max.transfer.ms", Kind::millis(1), Some("1m")),
    ("http.request.max.bytes", REQUEST_SIZE, Some("64MiB")),
    ("json.max.depth", Kind::Count { min: 8, max: i64::MAX }, Some("100")),
    ("log.min.free.bytes", Kind::Bytes { min: 0, max: i64::MAX }, None),
    ("max.connections", COUNT, Some("10000")),
    ("max.connections.per.ip", COUNT, Some("2147483647")),
    ("max.partitions", COUNT, Some("10000")),
    ("message.max.decompressed.bytes", Kind::Bytes { min: 1024, max: MAX_DECOMPRESSED.0 as i64 }, Some("64MiB")),
    ("plugin.compile.timeout.ms", Kind::millis(1), Some("30s")),
    ("plugin.max.bytes", REQUEST_SIZE, Some("16MiB")),
    ("queued.max.request.bytes", Kind::Bytes { min: UNLIMITED, max: i64::MAX }, Some("512MiB")),
    ("socket.request.max.bytes", REQUEST_SIZE, Some("100MiB")),
];

/// The limits. Each field names the setting that it comes from.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `connections.max.idle.ms`
    pub idle: Duration,
    /// `connections.max.transfer.ms`
    pub transfer: Duration,
    /// `http.request.max.bytes`
    pub http_request: Size,
    /// `socket.request.max.bytes`
    pub kafka_request: Size,
    /// `queued.max.request.bytes`
    pub in_flight: Size,
    /// `json.max.depth`
    pub json_depth: u64,
    /// `max.connections`
    pub connections: u64,
    /// `max.connections.per.ip`
    pub connections_per_address: u64,
    /// `max.partitions`
    pub partitions: u64,
    /// `message.max.decompressed.bytes`
    pub(super) decompressed: Size,
    /// `log.min.free.bytes`
    pub min_free: Option<Size>,
    /// `plugin.max.bytes` and `plugin.compile.timeout.ms`
    pub plugins: CompileLimits,
}

impl Limits {
    pub(super) fn of(all: &BTreeMap<&str, Value>) -> Self {
        // The cap is longer than any process runs, and short enough to add to an instant without overflow.
        let timeout = |name: &str| all[name].time().min(Duration::from_hours(1_000_000));
        Self {
            idle: timeout("connections.max.idle.ms"),
            transfer: timeout("connections.max.transfer.ms"),
            http_request: all["http.request.max.bytes"].size(),
            kafka_request: all["socket.request.max.bytes"].size(),
            in_flight: all["queued.max.request.bytes"].size(),
            json_depth: all["json.max.depth"].number(),
            connections: all["max.connections"].number(),
            connections_per_address: all["max.connections.per.ip"].number(),
            partitions: all["max.partitions"].number(),
            decompressed: all["message.max.decompressed.bytes"].size(),
            min_free: all.get("log.min.free.bytes").map(Value::size),
            plugins: CompileLimits { size: all["plugin.max.bytes"].size(), time: timeout("plugin.compile.timeout.ms") },
        }
    }
}

/// Checks a topic's `partitions`.
pub fn partition_count(count: i64) -> Result<u32, String> {
    let allowed = u32::try_from(count).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    allowed.ok_or_else(|| format!("partitions is {count}, and must be from 1 to {MAX_PARTITIONS}"))
}
