//! libFuzzer's way in. `WEIR_FUZZ` names the target, and its samples are put in `WEIR_CORPUS`.

#![no_main]

use std::sync::LazyLock;

use weir_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("WEIR_FUZZ").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == name).expect("WEIR_FUZZ names a target")
});

fn write_samples() {
    let corpus = std::env::var("WEIR_CORPUS").expect("WEIR_CORPUS names a folder");
    for (number, sample) in (TARGET.samples)().iter().enumerate() {
        std::fs::write(format!("{corpus}/sample-{number}"), sample).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    (TARGET.run)(input);
});
