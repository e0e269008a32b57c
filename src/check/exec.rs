//! An `exec` check: a command that is run until it passes.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail};

use super::context::CheckContext;
use super::definition::Check;
use crate::cluster::backoff::Backoff;
use crate::shell::Environment;
use crate::steps::step::Declared;
use crate::sys::process::ExitStatus;
use crate::text::{count, duration, indented};

const LINES_SHOWN: usize = 15;
const MAX_LINE_LENGTH: usize = 400;
/// The try that starts at the deadline gets this long.
const MIN_ATTEMPT_TIME: Duration = Duration::from_millis(250);

pub fn run(
    &CheckContext { cluster, step, cancel, .. }: &CheckContext,
    declared: &Declared<Check>,
    command: &str,
) -> Result<()> {
    let timeout = declared.item.timeout;
    let environment = Environment::new(cluster, declared.item.namespace.as_deref(), &declared.placement)?;
    let mut backoff = Backoff::new(timeout, cancel);
    // A timeout of zero means one try, as it does for `kubectl wait`.
    let mut limit = if timeout.is_zero() { step.timeout } else { timeout };
    let mut last: Option<(ExitStatus, VecDeque<String>)> = None;
    let mut attempts = 0;
    loop {
        let mut tail = VecDeque::new();
        let status = environment.test(command, limit).stream(cancel, |line| {
            let line = cluster.events.secrets.mask(line);
            tracing::debug!("{line}");
            tail.push_back(line.chars().take(MAX_LINE_LENGTH).collect());
            tail.drain(..tail.len().saturating_sub(LINES_SHOWN));
        })?;
        attempts += 1;
        if status.is_success() {
            return Ok(());
        }
        // A try that the deadline cut short may say less than the one before it.
        let is_cut_short =
            matches!(status, ExitStatus::TimedOut(_)) && (tail.is_empty() || limit == MIN_ATTEMPT_TIME);
        let (status, tail) = match last.take() {
            Some(earlier) if is_cut_short => earlier,
            _ => (status, tail),
        };
        if !backoff.sleep_before_retry()? {
            let output = if tail.is_empty() {
                ", no output".into()
            } else {
                format!(":\n{}", indented(&Vec::from(tail).join("\n")))
            };
            match status {
                ExitStatus::TimedOut(_) => bail!(
                    "the command {}{output}",
                    ExitStatus::TimedOut(if attempts == 1 { limit } else { timeout })
                ),
                _ => bail!(
                    "timed out after {} and {}; {status}{output}",
                    duration::show(timeout),
                    count(attempts, "attempt")
                ),
            }
        }
        last = Some((status, tail));
        limit = backoff.remaining().max(MIN_ATTEMPT_TIME);
    }
}
