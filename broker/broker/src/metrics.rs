//! Figures for Prometheus. `docs/operations.md` lists them.
//!
//! What belongs to a topic is counted in the topic and read at each scrape, so it goes when that does.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

const SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

/// The figures of the broker as a whole.
pub struct Metrics {
    pub(crate) registry: Registry,
    requests: HistogramVec,
    failures: IntCounterVec,
    refusals: IntCounterVec,
    connections: IntGaugeVec,
    in_flight: IntGauge,
    syncs: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let timed = |name: &str, help: &str| HistogramOpts::new(name, help).buckets(SECONDS.into());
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

    pub(crate) fn count_sync(&self, took: Duration) {
        self.syncs.observe(took.as_secs_f64());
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

pub(crate) fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.and_then(|collector| registry.register(Box::new(collector.clone())).map(|()| collector));
    collector.expect("each metric has a valid name of its own")
}
