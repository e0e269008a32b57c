//! What the unit tests of all modules share.

/// Property tests draw the same cases on every run, unless `SEED` picks others.
pub fn seeded() -> proptest::test_runner::Config {
    let seed = std::env::var("SEED").map_or(20, |seed| seed.parse().expect("SEED is a number"));
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Default::default()
    }
}

pub fn yaml(text: &str) -> serde_json::Value {
    crate::yaml::parse_one(text).unwrap()
}
