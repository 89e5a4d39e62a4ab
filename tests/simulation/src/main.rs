//! A cluster of real brokers in one process, whose network, etcd, clocks and disks fail as one seed decides.
//!
//! | Module             | Its job                                                        |
//! |--------------------|----------------------------------------------------------------|
//! | `seed`             | The course of one seed: start, faults, and recovery            |
//! | `world`, `process` | Move time on, and give each broker its turns                   |
//! | `network`, `calls` | Delay and lose messages, and fail the calls that wait for them |
//! | `etcd`             | Stands in for etcd                                             |
//! | `faults`, `mishaps`| What goes wrong, and for how long                              |
//! | `broker`, `clients`| All use of the broker's API                                    |
//! | `ledger`, `files`  | Hold the cluster to what it has acknowledged or shown          |
//!
//! `docs/development.md` says how to run more seeds, or one.

mod broker;
mod calls;
mod clients;
mod etcd;
mod faults;
mod files;
mod ledger;
mod mishaps;
mod network;
mod panics;
mod process;
mod seed;
mod trace;
mod world;

use std::ops::Range;

use rayon::prelude::*;

use trace::Tally;

const SEEDS_BY_DEFAULT: u64 = 300;

/// What a run must reach, and how often at least in 1,000 seeds.
const RARE_STATES: [(&str, u64); 25] = [
    ("elections with a decision pending", 50),
    ("truncations", 50),
    ("replicas copied again", 50),
    ("leaders that give way", 50),
    ("earlier copies found at start", 10),
    ("takeovers from the last replica in sync", 10),
    ("catch-ups on missed decisions", 50),
    ("reads from a deposed leader", 50),
    ("batches acknowledged on a retry", 50),
    ("reads of a dead record under a hold", 50),
    ("fetches that leave records out", 50),
    ("fetches held back", 2),
    ("lookups checked", 50),
    ("transactions that their producer ends", 1000),
    ("transactions that time out", 50),
    ("transactions that end at a later try", 50),
    ("late requests of a transaction", 50),
    ("atomic requests", 1000),
    ("erasures sought in the files", 50),
    ("undos that restore records", 50),
    ("undos that the background work goes on with", 10),
    ("files copied for an undo", 10),
    ("erasures completed under a wrong rule", 50),
    (etcd::LANDED_LATE, 50),
    ("transactions applied, with the answer lost or late", 20),
];

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

fn seeds(by_default: u64) -> Range<u64> {
    if let Some(seed) = variable("WEIR_SEED") {
        return seed..seed + 1;
    }
    let first = variable("WEIR_FIRST_SEED").unwrap_or(0);
    first..first + variable("WEIR_SEEDS").unwrap_or(by_default)
}

#[test]
fn a_cluster_keeps_its_promises_through_faults_and_recovers() {
    if variable("WEIR_SEED").is_some() {
        trace::print_everything();
    }
    let seeds = seeds(SEEDS_BY_DEFAULT);
    let run = |seed| {
        let outcome = seed::run(seed).inspect_err(|failure| eprintln!("seed {seed} fails: {failure}"));
        outcome.map(|course| course.tally).map_err(|_| seed)
    };
    let outcomes: Vec<_> = seeds.clone().into_par_iter().map(run).collect();

    let mut tally = Tally::new();
    for (&what, count) in outcomes.iter().flatten().flatten() {
        *tally.entry(what).or_default() += count;
    }
    println!("seeds {seeds:?}: {tally:#?}");
    let failed = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()));
    assert!(failed.is_empty(), "these seeds fail; replay one with WEIR_SEED: {failed:?}");

    let hundreds = (seeds.end - seeds.start) / 100;
    let count = |what: &str| tally.get(what).copied().unwrap_or(0);
    for (state, least) in RARE_STATES {
        assert!(count(state) >= (least * hundreds).div_ceil(10), "too few {state}");
    }
    assert!(count(seed::LAST_REPLICA_HARMED) <= 1 + 3 * hundreds, "too many {}", seed::LAST_REPLICA_HARMED);
}

#[test]
fn a_seed_takes_the_same_course_each_time() {
    seeds(12).into_par_iter().for_each(|seed| assert_eq!(seed::run(seed), seed::run(seed), "seed {seed}"));
}
