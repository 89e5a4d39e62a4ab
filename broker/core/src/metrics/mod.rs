//! Figures for Prometheus. `docs/operations.md` lists them.
//!
//! What belongs to a topic is counted in the topic and read at each scrape, so it goes when that does.

mod policy;
mod scrape;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

pub(crate) use policy::Metered;

const SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

/// The figures of the broker as a whole.
pub struct Metrics {
    registry: Registry,
    requests: HistogramVec,
    failures: IntCounterVec,
    refusals: IntCounterVec,
    connections: IntGaugeVec,
    in_flight: IntGauge,
    pub(crate) syncs: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (registry, timed) = (Registry::new(), |name, help| HistogramOpts::new(name, help).buckets(SECONDS.into()));
        let requests =
            timed("weir_request_duration_seconds", "Time to answer a request, with any wait that it asked for.");
        let failures = Opts::new("weir_http_errors_total", "HTTP requests that were answered with an error.");
        let refusals = Opts::new(
            "weir_refusals_total",
            "Clients turned away by a limit, by access control, or for an invalid record.",
        );
        let connections = Opts::new("weir_connections", "Open connections.");
        let syncs = timed("weir_sync_duration_seconds", "Time to make appended records durable.");
        Self {
            requests: registered(&registry, HistogramVec::new(requests, &["protocol", "request"])),
            failures: registered(&registry, IntCounterVec::new(failures, &["status"])),
            refusals: registered(&registry, IntCounterVec::new(refusals, &["reason"])),
            connections: registered(&registry, IntGaugeVec::new(connections, &["protocol"])),
            in_flight: registered(
                &registry,
                IntGauge::new("weir_in_flight_bytes", "Large requests and replies in memory."),
            ),
            syncs: registered(&registry, Histogram::with_opts(syncs)),
            registry,
        }
    }

    /// Notes an answered request. `request` is its kind, and never a client's own text.
    pub fn count_request(&self, protocol: &str, request: &str, took: Duration) {
        self.requests.with_label_values(&[protocol, request]).observe(took.as_secs_f64());
    }

    /// Notes that an HTTP request failed.
    pub fn count_failure(&self, status: &str) {
        self.failures.with_label_values(&[status]).inc();
    }

    /// Notes that a client was turned away.
    pub fn count_refusal(&self, reason: &'static str) {
        self.refusals.with_label_values(&[reason]).inc();
    }

    /// Notes that connections have opened or closed.
    pub fn add_connections(&self, protocol: &str, change: i64) {
        self.connections.with_label_values(&[protocol]).add(change);
    }

    /// Notes how much of `queued.max.request.bytes` is taken.
    pub fn set_in_flight(&self, size: weir_log::Size) {
        self.in_flight.set(size.0 as i64);
    }
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.and_then(|collector| registry.register(Box::new(collector.clone())).map(|()| collector));
    collector.expect("each metric has a valid name of its own")
}

/// A number that only grows.
#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Relaxed);
    }

    fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }
}

/// A topic's figures since the broker started.
#[derive(Debug, Default)]
pub(crate) struct TopicCounts {
    pub records_in: Count,
    pub bytes_in: Count,
    pub bytes_out: Count,
    pub passes: Count,
    pub pass_millis: Count,
    /// Superseded, spent, expired, erased, and by retention.
    removed: [Count; 5],
    policy_records: Count,
    policy_errors: Count,
    policy_nanos: Count,
}

impl TopicCounts {
    pub fn add_removed(&self, removed: weir_cleaner::Removed) {
        let weir_cleaner::Removed { superseded, spent, expired, erased, retention } = removed;
        self.removed
            .iter()
            .zip([superseded, spent, expired, erased, retention])
            .for_each(|(count, more)| count.add(more));
    }
}
