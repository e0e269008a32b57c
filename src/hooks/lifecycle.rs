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
use crate::kubectl::answer;
use crate::plan::outcome::Outcome;
use crate::plan::planned::pick;
use crate::prune::candidates::known;
use crate::prune::cascade::OwnerGraph;
use crate::prune::owners;
use crate::runner::replace::Replacer;
use crate::runner::send::Sender;
use crate::steps::step::Step;

/// A Job that an earlier run has left running cannot stand for this run once that has changed other objects. It may end
/// before it is replaced.
pub fn await_outdated_jobs(client: &Client, step: &Step, objects: &[Outcome], wave: usize) -> Result<()> {
    let is_adopted = |outcome: &&Outcome| {
        outcome.wave == wave
            && outcome.is_hook_job()
            && outcome.due_hook().is_some()
            && !outcome.change().is_write()
    };
    let adopted: Vec<_> =
        objects.iter().filter(is_adopted).filter(|outcome| outcome.address().is_some()).collect();
    if adopted.is_empty() || !objects.iter().any(|outcome| outcome.has_changed() && outcome.hook.is_none()) {
        return Ok(());
    }
    let addresses: Vec<_> = adopted.iter().filter_map(|outcome| outcome.address()).collect();
    let states = watch::until_ready(client, &addresses, client.timeout, |at, live| match live {
        Live::Missing => Readiness::Ready(String::new()),
        Live::Present(job) if !hook::is_still_running(&adopted[at].object, &job.value()) => {
            Readiness::Ready(String::new())
        }
        _ => Readiness::Waiting(String::new()),
    })?;
    for (outcome, (readiness, _)) in adopted.iter().zip(states) {
        let (step, id) = (step.name(), &outcome.object.id);
        ensure!(
            matches!(readiness, Readiness::Ready(_)),
            "{step}: the hook {id} has to run again, and its earlier run has not ended"
        );
    }
    Ok(())
}

/// The hooks of a wave have passed. Those that no later hook needs are cleaned up.
pub fn end_wave(sender: &Sender, replacer: &Replacer, objects: &mut [Outcome], wave: usize) {
    for outcome in objects.iter_mut().filter(|outcome| outcome.wave == wave) {
        outcome.has_passed = outcome.due_hook().is_some();
    }
    let finished = due::finished(objects, wave);
    clean_up(
        sender,
        replacer,
        pick(objects, &finished).into_iter().map(|outcome| (outcome, DeletePolicy::Succeeded)).collect(),
    );
}

/// Finds out, after a failure, how the Jobs that were started have ended. Helm takes a timeout for a failure, and
/// also cleans up after the hooks that have passed.
pub fn end_failed_step(sender: &Sender, replacer: &Replacer, objects: &mut [Outcome]) -> Result<()> {
    let mut started: Vec<_> = objects.iter_mut().filter(|outcome| outcome.done().is_some()).collect();
    started.sort_by_key(|outcome| Reverse(outcome.wave));
    let (mut ended, mut has_running_job) = (Vec::new(), false);
    for outcome in started {
        let Some(hook) = outcome.due_hook().filter(|_| !outcome.is_cleaned_up) else { continue };
        let job =
            if outcome.is_hook_job() && !outcome.has_passed { read_again(sender, outcome)? } else { None };
        let (is_helm, policies) = (hook.spec.is_helm, &hook.spec.policies);
        match job.filter(|job| !hook::has_succeeded(job)) {
            Some(job) if hook::has_failed(&job) || is_helm && policies.contains(&DeletePolicy::Failed) => {
                ended.push((outcome, DeletePolicy::Failed))
            }
            // The next run waits for it, and it may need the hooks before it until then.
            Some(_) => has_running_job = true,
            None if is_helm && !has_running_job => ended.push((outcome, DeletePolicy::Succeeded)),
            None => {}
        }
    }
    clean_up(sender, replacer, ended);
    Ok(())
}

/// Reads a hook, and gives `None` also if something else has the name by now.
fn read_again(sender: &Sender, outcome: &Outcome) -> ApiResult<Option<Value>> {
    let live = outcome.address().map_or(Ok(None), |address| sender.writes.client.get(address))?;
    Ok(live.filter(|live| outcome.hook_job_uid().is_none_or(|uid| uid == live.uid())))
}

/// Deletes each hook that has the policy beside it. One that cannot be deleted has still done its work, so that is only a warning.
fn clean_up(sender: &Sender, replacer: &Replacer, mut hooks: Vec<(&mut Outcome, DeletePolicy)>) {
    hooks.iter_mut().for_each(|(outcome, _)| outcome.is_cleaned_up = true);
    hooks.retain(|(outcome, policy)| outcome.hook.iter().any(|hook| hook.spec.policies.contains(policy)));
    if hooks.is_empty() {
        return;
    }
    let graphs =
        replacer.read_owner_graphs(&Vec::from_iter(hooks.iter().map(|(outcome, _)| &outcome.object.id)));
    for (outcome, _) in &hooks {
        let id = outcome.object.id.located();
        match known(graphs.get(&outcome.object.id.namespace))
            .and_then(|around| delete(sender, outcome, around))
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
fn delete(sender: &Sender, outcome: &Outcome, around: &OwnerGraph) -> ApiResult<Option<String>> {
    let (id, live) = (&outcome.object.id, read_again(sender, outcome)?);
    let (Some(address), Some(live)) = (outcome.address(), live) else { return Ok(None) };
    let cascade = around.cascade(&live)?;
    if let Some(reason) =
        cascade.loss.as_ref().map(ToString::to_string).or_else(|| hook::reason_to_keep(&live))
    {
        return Ok(Some(reason));
    }
    owners::detach(sender.writes, id, &cascade)?;
    let params = DeleteParams { uid: Some(live.uid()), ..DeleteParams::default() };
    match sender.writes.client.backoff().retry(|| sender.writes.delete(address, &params)) {
        Err(error) if error.cause != Cause::NotFound => return Err(error),
        _ => sender.writes.client.events.emit_line(sender.step.index, answer::deleted_line(id, false)),
    }
    Ok(None)
}
