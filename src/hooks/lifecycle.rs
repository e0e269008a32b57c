//! What surrounds the write of a due hook: its marker before, and its delete policy afterwards.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::annotations::DeletePolicy;
use super::hook::{self, Hook};
use super::marker::Marker;
use super::{due, markers};
use crate::cluster::watch;
use crate::error::{ApiResult, Cause, Detail};
use crate::k8s::json::Json;
use crate::k8s::live::Live;
use crate::k8s::params::DeleteParams;
use crate::k8s::status::Readiness;
use crate::kubectl::outcome;
use crate::plan::state::{self, ObjectState};
use crate::prune::candidates::known;
use crate::prune::neighbours;
use crate::runner::attempt::Attempt;
use crate::runner::replace;
use crate::sys::pool;

/// Before any write: stores the marker of each due hook whose namespace is there.
pub fn mark(attempt: &Attempt, objects: &mut [ObjectState], postponed: &mut Vec<Marker>) -> Result<()> {
    for marker in std::mem::take(postponed) {
        if store(attempt, &marker)? == Stored::NotYet {
            postponed.push(marker);
        }
    }
    let unmarked = objects
        .iter_mut()
        .flat_map(|state| &mut state.hook)
        .filter(|hook| !hook.is_marked && hook.marker.is_some());
    let mark = |hook: &mut Box<Hook>| {
        match hook.marker.as_ref().map(|marker| store(attempt, marker)).transpose()? {
            Some(Stored::Yes) => hook.is_marked = true,
            Some(Stored::Forbidden) => hook.marker = None,
            _ => {}
        }
        Ok(())
    };
    pool::REQUESTS.map(unmarked, mark).into_iter().collect()
}

#[derive(PartialEq)]
enum Stored {
    Yes,
    /// Its namespace has yet to be created.
    NotYet,
    Forbidden,
}

fn store(attempt: &Attempt, marker: &Marker) -> Result<Stored> {
    let hook = &marker.hook;
    match markers::create(attempt.writes(), marker) {
        Ok(()) => Ok(Stored::Yes),
        Err(error) if error.has(&Detail::MissingNamespace) => Ok(Stored::NotYet),
        Err(error) if error.cause == Cause::Forbidden => {
            attempt
                .ctx
                .warn(format!("cannot record that the hook {hook} is pending, so a later run may not repeat it if it fails now: {error}"));
            Ok(Stored::Forbidden)
        }
        Err(error) => Err(error).with_context(|| format!("cannot mark the hook {hook} as pending")),
    }
}

/// A Job that an earlier run has left running cannot stand for this run once that has changed other objects. It may end
/// before it is replaced.
pub fn await_outdated_jobs(attempt: &Attempt, objects: &[ObjectState], wave: usize) -> Result<()> {
    let is_adopted = |state: &&ObjectState| {
        state.wave == wave && state.is_hook_job() && state.due_hook().is_some() && !state.change().is_write()
    };
    let adopted: Vec<_> =
        objects.iter().filter(is_adopted).filter(|state| state.address().is_some()).collect();
    if adopted.is_empty() || !objects.iter().any(|state| state.has_changed() && state.hook.is_none()) {
        return Ok(());
    }
    let addresses: Vec<_> = adopted.iter().filter_map(|state| state.address()).collect();
    let client = &attempt.client.stopped_by(&attempt.ctx.run.wind_down);
    let states = watch::until_ready(client, &addresses, client.options.timeout, |at, live| match live {
        Live::Missing => Readiness::Ready(String::new()),
        Live::Present(job) if !hook::is_still_running(&adopted[at].object, &job.value()) => {
            Readiness::Ready(String::new())
        }
        _ => Readiness::Waiting(String::new()),
    })?;
    for (state, (readiness, _)) in adopted.iter().zip(states) {
        let (step, id) = (attempt.ctx.step.name(), &state.object.id);
        ensure!(
            matches!(readiness, Readiness::Ready(_)),
            "{step}: the hook {id} has to run again, and its earlier run has not ended"
        );
    }
    Ok(())
}

/// The hooks of a wave have passed. Those that no later hook needs are cleaned up.
pub fn end_wave(attempt: &Attempt, objects: &mut [ObjectState], wave: usize) -> Result<()> {
    for hook in objects.iter_mut().filter(|state| state.wave == wave).flat_map(|state| &mut state.hook) {
        hook.has_passed = hook.due.is_some();
    }
    unmark(attempt, objects, |state, hook| hook.has_passed && state.is_hook_job())?;
    for at in due::finished(objects, wave) {
        clean_up(attempt, &mut objects[at], DeletePolicy::Succeeded);
    }
    unmark(attempt, objects, |_, hook| hook.is_cleaned_up)
}

/// After a failure: finds out how the Jobs that were started have ended. Helm takes a timeout for a failure,
/// and also cleans up after the hooks that have passed.
pub fn end_failed_step(attempt: &Attempt, objects: &mut [ObjectState]) -> Result<()> {
    let is_started =
        |state: &ObjectState| state.done().is_some() && state.due_hook().is_some_and(|it| !it.is_cleaned_up);
    let started = state::positions(objects, is_started);
    for state in state::pick(objects, &started).into_iter().rev() {
        let live = if state.is_hook_job() { read_again(attempt, state)? } else { None };
        let Some(hook) = &mut state.hook else { continue };
        hook.has_passed |= live.as_ref().is_some_and(hook::has_succeeded);
        // Without a marker, the failed Job is all that keeps the hook due.
        if !hook.has_passed
            && hook.is_marked
            && live.is_some_and(|job| hook.spec.is_helm || hook::has_failed(&job))
        {
            clean_up(attempt, state, DeletePolicy::Failed);
        } else if hook.has_passed && hook.spec.is_helm {
            clean_up(attempt, state, DeletePolicy::Succeeded);
        }
    }
    unmark(attempt, objects, |state, hook| hook.has_passed && state.is_hook_job())
}

fn unmark(
    attempt: &Attempt,
    objects: &mut [ObjectState],
    is_chosen: impl Fn(&ObjectState, &Hook) -> bool,
) -> Result<()> {
    let chosen =
        objects.iter_mut().filter(|state| state.due_hook().is_some_and(|hook| is_chosen(state, hook)));
    let taken: Vec<_> = chosen.filter_map(|state| state.hook.as_mut()?.marker.take()).collect();
    markers::delete(attempt.writes(), &taken)
}

fn read_again(attempt: &Attempt, state: &ObjectState) -> ApiResult<Option<Value>> {
    state.address().map_or(Ok(None), |address| attempt.client.get(address))
}

/// A hook that cannot be deleted has still done its work, so that is only a warning.
fn clean_up(attempt: &Attempt, state: &mut ObjectState, policy: DeletePolicy) {
    let Some(hook) = &mut state.hook else { return };
    hook.is_cleaned_up = true;
    if hook.spec.policies.contains(&policy) {
        let id = state.object.id.located();
        match delete(attempt, state) {
            Ok(None) => {}
            Ok(Some(reason)) => {
                attempt.ctx.note(format!("{id} is kept, despite its delete policy: {reason}"))
            }
            Err(error) => attempt.ctx.warn(format!("cannot delete the hook {id}: {error}")),
        }
    }
}

/// Gives the reason if the rule for deletes keeps the object.
fn delete(attempt: &Attempt, state: &ObjectState) -> ApiResult<Option<String>> {
    let (id, live) = (&state.object.id, read_again(attempt, state)?);
    let (Some(address), Some(live)) = (state.address(), live) else { return Ok(None) };
    let cascade = known(replace::read_neighbours(attempt, &[id]).get(&id.namespace))?.cascade(&live)?;
    if let Some(reason) =
        cascade.loss.as_ref().map(ToString::to_string).or_else(|| hook::reason_to_keep(&live))
    {
        return Ok(Some(reason));
    }
    neighbours::detach(attempt.ctx.run, attempt.writes(), id, &cascade)?;
    let params = DeleteParams { uid: Some(live.uid()), ..DeleteParams::default() };
    match attempt.client.backoff().retry(|| attempt.writes().delete(address, &params)) {
        Err(error) if error.cause != Cause::NotFound => return Err(error),
        _ => attempt.ctx.run.events.emit_line(attempt.ctx.index, outcome::deleted_line(id, false)),
    }
    Ok(None)
}
