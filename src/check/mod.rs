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
use self::stale_env::ChangedKeys;
use crate::context::StepContext;
use crate::plan::state::ObjectState;
use crate::report::{CheckReport, Event};
use crate::steps::step::Declared;
use crate::text::{duration, indented, shown};

pub use self::await_ready::{await_readiness, unready_objects};
pub use self::context::CheckContext;
pub use self::job::earlier_jobs;

/// For the workloads that read what this step or an earlier one has changed. Gives the step's own changes.
pub fn note_stale_environments(ctx: StepContext, objects: &[ObjectState]) -> ChangedKeys {
    let mut changed = ctx.earlier.changed_keys.clone();
    let own: ChangedKeys = objects.iter().filter_map(stale_env::changed_keys).collect();
    changed.extend(own.clone());
    for note in objects.iter().filter_map(|state| stale_env::note(state, &changed, ctx.run.options)) {
        ctx.note(note);
    }
    own
}

/// Runs the check with this position in the step.
pub fn run(shared: &CheckContext, position: usize) -> Result<()> {
    let (ctx, number) = (shared.ctx, position + 1);
    let (declared, total) = (&ctx.step.checks[position], ctx.step.checks.len());
    let check = &declared.item;
    ctx.emit(Event::CheckStarted { number, total, kind: check.kind().into() });
    ctx.progress(format!("check {number}/{total}: {}", check.title()));
    let began = Instant::now();
    let result = run_one(shared, declared);
    ctx.run.wind_down.check()?;
    let error = result.err().map(|error| format!("{error:#}"));
    ctx.emit(Event::Check(CheckReport {
        kind: check.kind().into(),
        description: check.title(),
        ok: error.is_none(),
        seconds: duration::seconds(began.elapsed()),
        error: error.clone(),
    }));
    if let Some(error) = error {
        let (step, file, title) = (ctx.step.name(), shown(&declared.file), check.title());
        bail!("{step}: check {number}/{total} \"{title}\" of {file} failed:\n{}", indented(&error));
    }
    Ok(())
}

fn run_one(shared: &CheckContext, declared: &Declared<Check>) -> Result<()> {
    let result = match &declared.item.kind {
        CheckKind::Wait { target, wait_for } => return object::run(shared, declared, target, Some(wait_for)),
        CheckKind::Rollout { target } => return object::run(shared, declared, target, None),
        CheckKind::Exec { command } => exec::run(shared.ctx, declared, command),
        CheckKind::Gateway(gateway) => gateway::run(shared, declared, gateway),
    };
    shared.is_fresh.set(false);
    result
}
