//! Random bytes for ids and secrets.

use crate::simulation;

/// Bytes from the operating system, or in a simulation from its seed.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if simulation::with_rng(|rng| rng.fill(&mut bytes)).is_none() {
        getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    }
    bytes
}
