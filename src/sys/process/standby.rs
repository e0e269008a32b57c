//! A child that is started before its input is known, so that its start costs no time.

use std::io::{PipeWriter, Write};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::pipe;
use super::{Finished, Process};
use crate::sys::cancel::Cancel;

/// The wait counts against the child's time limit, so an older child is not used.
pub const MAX_WAIT: Duration = Duration::from_secs(5);

/// The child has to end by itself when its stdin closes. That also happens if this process is killed.
pub struct Standby {
    stdin: Option<PipeWriter>,
    child: Option<JoinHandle<Result<Finished>>>,
    began: Instant,
}

impl Standby {
    pub fn start(process: Process, cancel: &Cancel) -> Result<Self> {
        let ((reader, writer), cancel) = (pipe()?, cancel.clone());
        let child = thread::spawn(move || {
            process.collect(process.expression().stdin_file(reader), &cancel, |_| None)
        });
        Ok(Self { stdin: Some(writer), child: Some(child), began: Instant::now() })
    }

    pub fn is_waiting(&self) -> bool {
        self.began.elapsed() < MAX_WAIT && self.child.as_ref().is_some_and(|child| !child.is_finished())
    }

    /// As `Process::capture`.
    pub fn capture(mut self, input: &str) -> Result<Finished> {
        // A child that ends early has its own error to tell.
        let _ = self.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        self.child
            .take()
            .and_then(|child| child.join().ok())
            .unwrap_or_else(|| Err(anyhow!("its thread has failed")))
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        self.stdin = None;
        let _ = self.child.take().map(JoinHandle::join);
    }
}
