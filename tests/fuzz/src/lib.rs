//! Each target takes any bytes, and panics if weir does or if it gives a wrong answer.
//!
//! The test here mutates each target's samples from a fixed seed. `tests/fuzz/run` has libFuzzer do it.

#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

mod batches;
mod files;
mod frames;
mod replies;
mod schemas;

/// One parser under test.
pub struct Target {
    /// What `tests/fuzz/run` calls it.
    pub name: &'static str,
    /// Says whether the input got past the parser.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 9] = [
    Target { name: "batches", run: batches::run, samples: batches::samples },
    Target { name: "indexes", run: files::indexes, samples: files::samples },
    Target { name: "facts", run: files::facts, samples: files::samples },
    Target { name: "folders", run: files::folders, samples: files::samples },
    Target { name: "replies", run: replies::run, samples: replies::samples },
    Target { name: "frames", run: frames::run, samples: frames::samples },
    Target { name: "avro", run: schemas::avro, samples: schemas::avro_samples },
    Target { name: "protobuf", run: schemas::protobuf, samples: schemas::protobuf_samples },
    Target { name: "schemas", run: schemas::schemas, samples: schemas::schema_samples },
];

#[test]
fn mutated_samples_are_read_or_refused_and_never_misread() {
    const TRIES: usize = 4000;
    for Target { name, run, samples } in TARGETS {
        let (samples, mut rng, mut accepted) = (samples(), fastrand::Rng::with_seed(6), 0);
        for _ in 0..TRIES {
            let mut input = rng.choice(&samples).unwrap().clone();
            for _ in 0..rng.u8(..4) {
                let (at, any) = (rng.usize(..=input.len()), rng.u8(..));
                let end = input.len().min(at + rng.choice([0, 1, 1, 1, 1, 4]).unwrap());
                let new: [&[u8]; 7] = [&[], &[0], &[1], &[any], &[any], &[0xff; 4], &[0x7f, 0xff, 0xff, 0xff]];
                input.splice(at..end, rng.choice(new).unwrap().iter().copied());
            }
            let outcome = std::panic::catch_unwind(|| run(&input));
            accepted += usize::from(outcome.unwrap_or_else(|_| panic!("{name} fails on {input:?}")));
        }
        assert!((TRIES / 50..TRIES - TRIES / 50).contains(&accepted), "{name} accepted {accepted} of {TRIES}");
    }
}
