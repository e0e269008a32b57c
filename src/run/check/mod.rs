//! A step's checks, and `--wait`.

mod context;
mod exec;
mod explain;
mod gateway;
mod object;
mod readiness;

use std::time::Instant;

use anyhow::{Context, Result, bail};

use self::context::CheckContext;
use self::object::ObjectCheck;
use super::cluster::client::Client;
use super::context::StepContext;
use crate::model::check::CheckKind;
use crate::model::error::Cause;
use crate::model::event::Event;
use crate::model::format::duration;
use crate::model::format::text::{indented, shown};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::mode::Existing;
use crate::model::options::Intent;
use crate::model::report::CheckReport;
use crate::model::step::DeclaredCheck;
use crate::plan::apply::state::ObjectState;
use crate::plan::check::target;

/// A Job that deletes itself leaves only events, and those of its forerunners look the same.
pub fn earlier_jobs(ctx: StepContext, client: &Client, objects: &[ObjectState]) -> Result<Vec<String>> {
    let options = &ctx.run.options;
    let is_watched = options.intent == Intent::Apply
        && (options.wait || options.runs_checks() && !ctx.step.checks.is_empty());
    let deletes_itself = |applied: &&ObjectState| {
        applied.object.id.group_kind() == kinds::JOB
            && !applied.object.value.at("/spec/ttlSecondsAfterFinished").is_null()
    };
    let mut uids = Vec::new();
    if !is_watched {
        return Ok(uids);
    }
    for state in objects.iter().filter(deletes_itself) {
        let (object, live) = (&state.object, state.live());
        let is_replaced = object.mode.spec().existing == Existing::Replace || options.recreate_immutable;
        let read = || object::job_events(client, &object.id.namespace, &object.id.name);
        let events = match client.backoff().retry(read) {
            // Then the check cannot read them either.
            Err(error) if error.cause == Cause::Forbidden => Vec::new(),
            events => events.with_context(|| format!("cannot read the events of {}", object.id))?,
        };
        let seen = events.into_iter().map(|event| event.text("/involvedObject/uid").to_owned());
        uids.extend(seen.filter(|uid| is_replaced || Some(uid.as_str()) != live.uid()));
    }
    Ok(uids)
}

pub fn run_all(ctx: StepContext, objects: &[ObjectState], earlier_jobs: &[String]) -> Result<()> {
    let options = ctx.run.options;
    if options.intent.is_preview() {
        return Ok(());
    }
    let shared = CheckContext { ctx, objects, earlier_jobs };
    // If nothing was written, the objects as they were just read can answer without a process.
    let mut is_fresh =
        options.intent == Intent::Apply && objects.iter().all(|applied| !applied.change().is_write());
    if options.wait && !objects.is_empty() {
        readiness::await_all(shared, &mut is_fresh)?;
    }
    let checks = if options.runs_checks() { &ctx.step.checks[..] } else { &[] };
    for (declared, number) in checks.iter().zip(1..) {
        let (check, total) = (&declared.check, checks.len());
        ctx.emit(Event::CheckStarted { number, total, kind: check.kind().into() });
        ctx.progress(format!("check {number}/{total}: {}", check.title()));
        let began = Instant::now();
        let result = run_one(shared, declared, &mut is_fresh);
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
    }
    Ok(())
}

fn run_one(shared: CheckContext, declared: &DeclaredCheck, is_fresh: &mut bool) -> Result<()> {
    let StepContext { run, index, step } = shared.ctx;
    let was_fresh = std::mem::take(is_fresh);
    let (target, wait_for) = match &declared.check.kind {
        CheckKind::Exec { command } => return exec::run(shared.ctx, declared, command),
        CheckKind::Gateway(gateway) => return gateway::run(shared, declared, gateway),
        CheckKind::Wait { target, wait_for } => (target, Some(wait_for)),
        CheckKind::Rollout { target } => (target, None),
    };
    let client = shared.client()?;
    // With -l, the check's object may be one that was left out.
    let unselected = run
        .rendered_ids
        .lock()
        .get(&step.dir)
        .filter(|_| run.options.selector.is_some())
        .cloned()
        .unwrap_or_default();
    let rendered: Vec<_> =
        shared.objects.iter().map(|applied| &applied.object.id).chain(&unselected).collect();
    let (target, namespace) = target::follow(declared, target, &rendered, client.namespace());
    let check = ObjectCheck { shared, client, target, namespace, wait_for };
    let lines = match check.passes_as_read().filter(|_| was_fresh) {
        Some(line) => {
            *is_fresh = true;
            vec![line]
        }
        None => check.run(declared.check.timeout)?,
    };
    lines.into_iter().for_each(|line| run.events.emit_line(index, line));
    Ok(())
}
