//! Asking work to stop, and measuring how long it has taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// How often blocked work looks for a cancellation.
pub const TICK: Duration = Duration::from_millis(20);

/// A flag that is also raised when the one that it was made from is.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    own: Arc<AtomicBool>,
    parent: Option<Box<Cancel>>,
}

#[derive(Debug)]
pub struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Cancelled {}

impl Cancel {
    pub fn child(&self) -> Self {
        Self { own: Arc::default(), parent: Some(Box::new(self.clone())) }
    }

    /// The flag, for a signal handler to raise.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.own.clone()
    }

    pub fn raise(&self) {
        self.own.store(true, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.own.load(Ordering::SeqCst) || self.parent.as_ref().is_some_and(|p| p.is_raised())
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_raised() { Err(Cancelled) } else { Ok(()) }
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check()?;
            std::thread::sleep(left.min(TICK));
        }
        self.check()
    }
}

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
