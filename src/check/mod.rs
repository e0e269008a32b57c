//! A step's checks, and `--wait`.

mod await_ready;
mod columns;
mod context;
pub mod definition;
mod diagnosis;
mod exec;
mod explain;
mod gateway;
pub mod job;
mod logs;
mod monitor;
mod object;
mod pods;
pub mod readiness;
#[cfg(test)]
mod replay;
mod restarts;
mod rollout;
pub mod stale_env;
pub mod target;
mod wait;

use std::time::Instant;

use anyhow::{Result, bail};

use self::definition::{Check, CheckKind};
use crate::command::Checks;
use crate::plan::planned::positions;
use crate::report::{CheckReport, Event};
use crate::steps::step::Declared;
use crate::text::{duration, indented, shown};

pub use self::await_ready::{await_readiness, unready_objects};
pub use self::context::CheckContext;
pub use self::job::earlier_jobs;

/// Waits until the step's objects are ready, and runs the checks of its settings, as far as `checks` asks for each.
pub fn run_all(shared: &CheckContext, checks: Checks) -> Result<()> {
    let members = positions(shared.objects, |outcome| outcome.hook.is_none());
    if checks.awaits_readiness(shared.step) && !members.is_empty() {
        await_readiness(shared, &members)?;
    }
    (0..shared.step.checks.len()).filter(|_| checks.declared).try_for_each(|position| run(shared, position))
}

/// Runs the check with this position in the step.
fn run(shared: &CheckContext, position: usize) -> Result<()> {
    let (step, events, number) = (shared.step, shared.cluster.events, position + 1);
    let (declared, total) = (&step.checks[position], step.checks.len());
    let check = &declared.item;
    events.emit(step.index, Event::CheckStarted { number, total, kind: check.kind().into() });
    shared.progress(format!("check {number}/{total}: {}", check.title()));
    let began = Instant::now();
    let result = run_one(shared, declared);
    shared.cancel.check()?;
    let error = result.err().map(|error| format!("{error:#}"));
    events.emit(
        step.index,
        Event::Check(CheckReport {
            kind: check.kind().into(),
            description: check.title(),
            ok: error.is_none(),
            seconds: duration::seconds(began.elapsed()),
            error: error.clone(),
        }),
    );
    if let Some(error) = error {
        let (step, file, title) = (step.name(), shown(&declared.file), check.title());
        bail!("{step}: check {number}/{total} \"{title}\" of {file} failed:\n{}", indented(&error));
    }
    Ok(())
}

fn run_one(shared: &CheckContext, declared: &Declared<Check>) -> Result<()> {
    let result = match &declared.item.kind {
        CheckKind::Wait { target, wait_for } => return object::run(shared, declared, target, Some(wait_for)),
        CheckKind::Rollout { target } => return object::run(shared, declared, target, None),
        CheckKind::Exec { command } => exec::run(shared, declared, command),
        CheckKind::Gateway(gateway) => gateway::run(shared, declared, gateway),
    };
    shared.is_fresh.set(false);
    result
}
