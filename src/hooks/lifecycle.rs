//! What surrounds the write of a due hook: the end of its earlier run before, and its delete policy afterwards.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::annotations::DeletePolicy;
use super::{due, hook};
use crate::cluster::client::Client;
use crate::cluster::watch;
use crate::error::{ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::live::Live;
use crate::k8s::params::DeleteParams;
use crate::k8s::status::Readiness;
use crate::kubectl::outcome;
use crate::plan::outcome::Outcome;
use crate::plan::planned::pick;
use crate::prune::candidates::known;
use crate::prune::cascade::Neighbours;
use crate::prune::neighbours;
use crate::runner::replace::Replacer;
use crate::runner::send::Sender;
use crate::steps::step::Step;

/// A Job that an earlier run has left running cannot stand for this run once that has changed other objects. It may end
/// before it is replaced.
pub fn await_outdated_jobs(client: &Client, step: &Step, objects: &[Outcome], wave: usize) -> Result<()> {
    let is_adopted = |state: &&Outcome| {
        state.wave == wave && state.is_hook_job() && state.due_hook().is_some() && !state.change().is_write()
    };
    let adopted: Vec<_> =
        objects.iter().filter(is_adopted).filter(|state| state.address().is_some()).collect();
    if adopted.is_empty() || !objects.iter().any(|state| state.has_changed() && state.hook.is_none()) {
        return Ok(());
    }
    let addresses: Vec<_> = adopted.iter().filter_map(|state| state.address()).collect();
    let states = watch::until_ready(client, &addresses, client.timeout, |at, live| match live {
        Live::Missing => Readiness::Ready(String::new()),
        Live::Present(job) if !hook::is_still_running(&adopted[at].object, &job.value()) => {
            Readiness::Ready(String::new())
        }
        _ => Readiness::Waiting(String::new()),
    })?;
    for (state, (readiness, _)) in adopted.iter().zip(states) {
        let (step, id) = (step.name(), &state.object.id);
        ensure!(
            matches!(readiness, Readiness::Ready(_)),
            "{step}: the hook {id} has to run again, and its earlier run has not ended"
        );
    }
    Ok(())
}

/// The hooks of a wave have passed. Those that no later hook needs are cleaned up.
pub fn end_wave(sender: &Sender, replacer: &Replacer, objects: &mut [Outcome], wave: usize) {
    for state in objects.iter_mut().filter(|state| state.wave == wave) {
        state.has_passed = state.due_hook().is_some();
    }
    let finished = due::finished(objects, wave);
    clean_up(
        sender,
        replacer,
        pick(objects, &finished).into_iter().map(|state| (state, DeletePolicy::Succeeded)).collect(),
    );
}

/// After a failure: finds out how the Jobs that were started have ended. Helm takes a timeout for a failure,
/// and also cleans up after the hooks that have passed.
pub fn end_failed_step(sender: &Sender, replacer: &Replacer, objects: &mut [Outcome]) -> Result<()> {
    let mut started: Vec<_> = objects.iter_mut().filter(|state| state.done().is_some()).collect();
    started.sort_by_key(|state| Reverse(state.wave));
    let (mut ended, mut has_running_job) = (Vec::new(), false);
    for state in started {
        let Some(hook) = state.due_hook().filter(|_| !state.is_cleaned_up) else { continue };
        let job = if state.is_hook_job() && !state.has_passed { read_again(sender, state)? } else { None };
        let (is_helm, policies) = (hook.spec.is_helm, &hook.spec.policies);
        match job.filter(|job| !hook::has_succeeded(job)) {
            Some(job) if hook::has_failed(&job) || is_helm && policies.contains(&DeletePolicy::Failed) => {
                ended.push((state, DeletePolicy::Failed))
            }
            // The next run waits for it, and it may need the hooks before it until then.
            Some(_) => has_running_job = true,
            None if is_helm && !has_running_job => ended.push((state, DeletePolicy::Succeeded)),
            None => {}
        }
    }
    clean_up(sender, replacer, ended);
    Ok(())
}

/// `None` also if something else has the name by now.
fn read_again(sender: &Sender, state: &Outcome) -> ApiResult<Option<Value>> {
    let live = state.address().map_or(Ok(None), |address| sender.writes.client.get(address))?;
    Ok(live.filter(|live| state.hook_job_uid().is_none_or(|uid| uid == live.uid())))
}

/// Deletes each hook that has the policy beside it. One that cannot be deleted has still done its work, so that is only a warning.
fn clean_up(sender: &Sender, replacer: &Replacer, mut hooks: Vec<(&mut Outcome, DeletePolicy)>) {
    hooks.iter_mut().for_each(|(state, _)| state.is_cleaned_up = true);
    hooks.retain(|(state, policy)| state.hook.iter().any(|hook| hook.spec.policies.contains(policy)));
    if hooks.is_empty() {
        return;
    }
    let neighbours =
        replacer.read_neighbours(&Vec::from_iter(hooks.iter().map(|(state, _)| &state.object.id)));
    for (state, _) in &hooks {
        let id = state.object.id.located();
        match known(neighbours.get(&state.object.id.namespace))
            .and_then(|around| delete(sender, state, around))
        {
            Ok(None) => {}
            Ok(Some(reason)) => {
                sender.writes.client.events.note(format!("{id} is kept, despite its delete policy: {reason}"))
            }
            Err(error) => sender.writes.client.events.warn(format!("cannot delete the hook {id}: {error}")),
        }
    }
}

/// Deletes the hook. Returns a reason, and deletes nothing, if it has data or a keep mark.
fn delete(sender: &Sender, state: &Outcome, around: &Neighbours) -> ApiResult<Option<String>> {
    let (id, live) = (&state.object.id, read_again(sender, state)?);
    let (Some(address), Some(live)) = (state.address(), live) else { return Ok(None) };
    let cascade = around.cascade(&live)?;
    if let Some(reason) =
        cascade.loss.as_ref().map(ToString::to_string).or_else(|| hook::reason_to_keep(&live))
    {
        return Ok(Some(reason));
    }
    neighbours::detach(sender.writes, id, &cascade)?;
    let params = DeleteParams { uid: Some(live.uid()), ..DeleteParams::default() };
    match sender.writes.client.backoff().retry(|| sender.writes.delete(address, &params)) {
        Err(error) if error.cause != Cause::NotFound => return Err(error),
        _ => sender.writes.client.events.emit_line(sender.step.index, outcome::deleted_line(id, false)),
    }
    Ok(None)
}
