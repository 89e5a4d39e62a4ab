//! A whole broker on a disk that loses power, fails and fills up, all as one seed decides.
//!
//! `world` runs the machine, `steps` has what clients and operators do to it, and `ledger` holds it
//! to what it has acknowledged or shown. `docs/development.md` says how to run more seeds, or one.

mod ledger;
mod steps;
mod transactions;
mod undo;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use rayon::prelude::*;
use weir_log::disk::{SimulatedDisk, SyncCall};

use world::{Tally, World};

fn seeds(by_default: u64) -> Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    number("WEIR_SEED").map_or(0..number("WEIR_SEEDS").unwrap_or(by_default), |seed| seed..seed + 1)
}

/// `None` if the broker broke a promise.
fn run(seed: u64, disk: &SimulatedDisk) -> Option<Tally> {
    run_world(World::new(seed, disk.clone()))
}

fn run_world(world: World) -> Option<Tally> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    catch_unwind(AssertUnwindSafe(|| runtime.block_on(world.run()))).ok()
}

/// Runs the seeds, and expects more than ten of each of the things that are `needed`.
fn run_seeds(has_undos: bool, needed: &[&str]) {
    let failure = |seed| {
        eprintln!("that was seed {seed}");
        (Tally::new(), vec![seed])
    };
    let one = |seed| {
        run_world(World { has_undos, ..World::new(seed, SimulatedDisk::new(seed)) })
            .map_or_else(|| failure(seed), |it| (it, Vec::new()))
    };
    let sum = |(mut all, failed): (Tally, Vec<u64>), (more, also): (Tally, Vec<u64>)| {
        more.into_iter().for_each(|(what, count)| *all.entry(what).or_default() += count);
        (all, [failed, also].concat())
    };
    let (tally, failed) = seeds(600).into_par_iter().map(one).reduce(Default::default, sum);
    assert!(failed.is_empty(), "these seeds fail; replay one with WEIR_SEED: {failed:?}");
    println!("{} seeds: {tally:#?}", seeds(600).count());
    if seeds(600).count() > 100 {
        for what in needed {
            assert!(tally.get(*what) > Some(&10), "too little of: {what}");
        }
    }
}

#[test]
fn no_fault_loses_a_live_record_brings_back_a_removed_one_or_reuses_an_offset() {
    run_seeds(
        false,
        &["Crash in clean", "Crash in recovery", "Error in write", "Full in tick", "power cuts", "repairs"],
    );
}

#[test]
fn no_fault_keeps_an_undo_from_restoring_a_record_or_lets_it_restore_an_erased_one() {
    run_seeds(
        true,
        &["Crash in undo", "Error in undo", "undos that restore records", "erasures completed under a wrong rule"],
    );
}

#[test]
fn a_seed_takes_the_same_course_each_time() {
    for seed in 0..12 {
        assert_eq!(run(seed, &SimulatedDisk::new(seed)), run(seed, &SimulatedDisk::new(seed)), "seed {seed}");
    }
}

/// Each line of the broker that syncs a file or a folder, found in its text.
fn syncs_in_the_source(folder: &Path, found: &mut BTreeSet<(String, u32)>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.to_str().unwrap().split_once("/../../").unwrap().1.to_owned();
        // Splits are too rare here, so the log's own tests take out their sync.
        if ["tests", "simulated", "failing", "split.rs"].iter().any(|aside| name.contains(aside)) {
            continue;
        } else if path.is_dir() {
            syncs_in_the_source(&path, found);
        } else if name.ends_with(".rs") {
            let (text, mut passes_it_on) = (std::fs::read_to_string(&path).unwrap(), false);
            for (number, line) in (1..).zip(text.lines()) {
                passes_it_on = line.contains("fn sync(") || passes_it_on && !line.contains("fn ");
                found.extend((line.contains(".sync()") && !passes_it_on).then(|| (name.clone(), number)));
            }
        }
    }
}

/// Tried first, since the search takes minutes to reach them. When one stops telling, the search goes on.
const TELLING_SEEDS: [u64; 10] = [2032, 108, 144, 221, 760, 1114, 1161, 1200, 1338, 3842];

#[test]
fn taking_out_any_one_sync_makes_some_seed_fail() {
    let reached = |seed| {
        let disk = SimulatedDisk::new(seed);
        run(seed, &disk);
        Vec::from_iter(
            disk.sync_calls()
                .into_iter()
                .filter(|call| !call.file().contains("tests") && !call.file().ends_with("split.rs")),
        )
    };
    let calls: BTreeSet<SyncCall> = (0..200).into_par_iter().flat_map(reached).collect();
    let mut written = BTreeSet::new();
    syncs_in_the_source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../broker"), &mut written);
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| (call.file().to_owned(), call.line()))), written);

    let is_caught = |call: &SyncCall| {
        let passes = |seed: u64, is_omitted: bool| {
            let disk = SimulatedDisk::new(seed);
            (seed / 6).is_multiple_of(2).then(|| disk.stalk(call));
            is_omitted.then(|| disk.omit(call));
            run(seed, &disk).is_some()
        };
        let candidates = TELLING_SEEDS.into_iter().chain(seeds(10_000));
        let caught_by = candidates.par_bridge().find_any(|&seed| !passes(seed, true) && passes(seed, false));
        println!("without {call}, a seed that fails is {caught_by:?}");
        caught_by.is_some()
    };
    assert_eq!(Vec::from_iter(calls.into_iter().filter(|call| !is_caught(call))), [] as [SyncCall; 0]);
}
