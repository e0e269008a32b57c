//! The vocabulary that every other module shares. Nothing here does I/O.

pub mod check;
pub mod error;
pub mod event;
pub mod format;
pub mod input;
pub mod inventory;
pub mod k8s;
pub mod mode;
pub mod options;
pub mod report;
pub mod secrets;
pub mod step;

/// Property tests draw the same cases on every run, so that a failure can be repeated.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(20),
        failure_persistence: None,
        ..Default::default()
    }
}
