//! Waiting for something that happens in another process.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, because it only runs out in a test that is failing anyway.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// Waits until `holds` is true, and fails with `what` after a minute.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    let held = poll(TIMEOUT, Duration::from_millis(100), holds);
    assert!(held, "waited {TIMEOUT:?} in vain until {what}");
}

/// Whether `holds` became true within `limit`.
pub(crate) fn poll(limit: Duration, pause: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(pause);
    }
    true
}
