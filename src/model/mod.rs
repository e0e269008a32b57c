//! The vocabulary that every other module shares. Nothing here does I/O.

pub mod check;
pub mod duration;
pub mod event;
pub mod fault;
pub mod input;
pub mod inventory;
pub mod json;
pub mod kinds;
pub mod live;
pub mod mode;
pub mod object;
pub mod options;
pub mod quantity;
pub mod report;
pub mod secrets;
pub mod selector;
pub mod step;
pub mod text;
pub mod yaml;

/// Property tests draw the same cases on every run, so that a failure can be repeated.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(20),
        failure_persistence: None,
        ..Default::default()
    }
}
