//! Time that goes on while the machine is suspended.

use std::time::{Duration, Instant, SystemTime};

/// `Instant` stands still during a suspend, and the wall clock can be set back. One of them is right.
#[derive(Clone, Copy)]
pub struct Stopwatch(Instant, SystemTime);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}
