//! The pauses of a loop that has a deadline.

use std::time::{Duration, Instant};

use crate::error::{ApiError, ApiResult};
use crate::sys::cancel::{Cancel, Cancelled};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub struct Backoff<'a> {
    deadline: Instant,
    pause: Duration,
    max_pause: Duration,
    cancel: &'a Cancel,
}

impl<'a> Backoff<'a> {
    /// The pauses between tries of something that has failed.
    pub fn new(timeout: Duration, cancel: &'a Cancel) -> Self {
        Self { deadline: Instant::now() + timeout, pause: FIRST_PAUSE, max_pause: MAX_PAUSE, cancel }
    }

    /// Shorter pauses for polling, where a long one would hold up the run.
    pub fn polling(timeout: Duration, cancel: &'a Cancel) -> Self {
        Self { max_pause: MAX_PAUSE / 2, ..Self::new(timeout, cancel) }
    }

    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Pauses, and tells whether to try again. The last try comes right at the deadline.
    pub fn sleep_before_retry(&mut self) -> Result<bool, Cancelled> {
        let remaining = self.remaining();
        self.cancel.sleep(self.pause.min(remaining))?;
        self.pause = (self.pause * 2).min(self.max_pause);
        Ok(!remaining.is_zero())
    }

    /// Repeats a call for as long as its error is transient.
    pub fn retry<T>(self, call: impl FnMut() -> ApiResult<T>) -> ApiResult<T> {
        self.retry_if(ApiError::is_transient, call)
    }

    pub fn retry_if<T>(
        mut self,
        may_pass: impl Fn(&ApiError) -> bool,
        mut call: impl FnMut() -> ApiResult<T>,
    ) -> ApiResult<T> {
        loop {
            match call() {
                Err(error) if may_pass(&error) && self.sleep_before_retry().unwrap_or(false) => {}
                result => return result,
            }
        }
    }
}
