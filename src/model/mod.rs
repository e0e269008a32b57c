//! The vocabulary that every other module shares. Nothing here does I/O.

pub mod check;
pub mod command;
pub mod duration;
pub mod error;
pub mod input;
pub mod inventory;
pub mod marker;
pub mod mode;
pub mod options;
pub mod pattern;
pub mod report;
pub mod secrets;
pub mod step;
pub mod text;

/// Property tests draw the same cases on every run, unless `SEED` picks others.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    let seed = std::env::var("SEED").map_or(20, |seed| seed.parse().expect("SEED is a number"));
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Default::default()
    }
}
