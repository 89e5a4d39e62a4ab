//! The names of the broker's settings outside `[cluster]`, and what each takes.

use std::time::Duration;

use crate::limits::{self, MAX_PARTITIONS};
use crate::topic_config::table::SETTINGS;
use crate::value::{Kind, UNLIMITED};

pub(super) const LISTEN_HTTP: &str = "listen.http";
pub(super) const LISTEN_KAFKA: &str = "listen.kafka";
pub(super) const ADVERTISE_KAFKA: &str = "advertise.kafka";
pub(super) const LOG_DIRS: &str = "log.dirs";
pub(super) const ALLOW_ANONYMOUS: &str = "allow.anonymous";
pub(super) const ALLOWED_HOSTS: &str = "http.allowed.hosts";
pub(super) const CLEANER_RATE: &str = "log.cleaner.io.max.bytes.per.second";
pub(super) const COPY_RATE: &str = "follower.replication.throttled.rate";
pub(super) const SCRUB_RATE: &str = "log.scrub.io.max.bytes.per.second";
pub(super) const TLS_CERTIFICATE: &str = "tls.certificate";
pub(super) const TLS_KEY: &str = "tls.key";

const HOUR: Duration = Duration::from_hours(1);

/// The broker's own settings, with the defaults that are constant. Those that give topics their
/// defaults are in [`SETTINGS`].
const OWN: [(&str, Kind, Option<&str>); 25] = [
    (ALLOW_ANONYMOUS, Kind::Switch, Some("false")),
    ("auto.create.topics.enable", Kind::Switch, Some("true")),
    (COPY_RATE, Kind::Bytes { min: UNLIMITED, max: i64::MAX }, Some("-1")),
    ("group.consumer.heartbeat.interval.ms", Kind::millis(1), Some("5s")),
    ("group.consumer.session.timeout.ms", Kind::millis(1), Some("45s")),
    ("group.initial.rebalance.delay.ms", Kind::millis(0), Some("0")),
    ("group.max.session.timeout.ms", Kind::millis(1), Some("30m")),
    ("group.min.session.timeout.ms", Kind::millis(0), Some("6s")),
    ("idempotency.key.expiration.ms", Kind::millis(1), Some("1h")),
    ("log.cleaner.backoff.ms", Kind::millis(0), Some("15s")),
    ("log.cleaner.dedupe.buffer.size", Kind::Bytes { min: 64 << 10, max: i64::MAX }, Some("128MiB")),
    ("log.cleaner.enable", Kind::Switch, Some("true")),
    (CLEANER_RATE, Kind::Bytes { min: UNLIMITED, max: i64::MAX }, Some("-1")),
    ("log.cleaner.threads", Kind::Count { min: 1, max: 256 }, None),
    ("log.retention.check.interval.ms", Kind::millis(1), Some("5m")),
    ("log.retention.hours", Kind::Time { min: UNLIMITED, unit: HOUR }, None),
    ("log.retention.minutes", Kind::Time { min: UNLIMITED, unit: Duration::from_mins(1) }, None),
    ("log.roll.hours", Kind::Time { min: 1, unit: HOUR }, None),
    ("log.roll.jitter.hours", Kind::Time { min: 0, unit: HOUR }, None),
    ("log.scrub.interval.ms", Kind::millis(UNLIMITED), Some("1d")),
    (SCRUB_RATE, Kind::Bytes { min: UNLIMITED, max: i64::MAX }, Some("8MiB")),
    ("num.partitions", Kind::Count { min: 1, max: MAX_PARTITIONS as i64 }, Some("1")),
    ("producer.id.expiration.ms", Kind::millis(1), Some("1d")),
    ("transaction.max.timeout.ms", Kind::millis(1), Some("15m")),
    ("transactional.id.expiration.ms", Kind::millis(1), Some("7d")),
];

/// The name, kind and default of each setting that is not a path, an address or a topic default.
pub(super) fn own() -> impl Iterator<Item = (&'static str, Kind, Option<&'static str>)> {
    OWN.into_iter().chain(limits::SETTINGS)
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let defaults = SETTINGS.iter().filter_map(|setting| setting.broker_name);
    let special = [LISTEN_HTTP, LISTEN_KAFKA, ADVERTISE_KAFKA, LOG_DIRS, ALLOWED_HOSTS, TLS_CERTIFICATE, TLS_KEY];
    special.into_iter().chain(own().map(|(name, ..)| name)).chain(defaults)
}

pub(super) fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
}

/// The remedy, if `name` is one of these settings that was written below a table's heading.
pub(super) fn misplaced(name: &str) -> Option<String> {
    let (table, name) = name.split_once('.')?;
    is_known(name).then(|| format!("{name} is not of the [{table}] table; move it above that"))
}
