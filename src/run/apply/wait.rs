//! What a step waits for before it can write: objects that are being deleted, and new kinds.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::attempt::Attempt;
use super::{dry_run, observe, replace, report};
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::state::ObjectState;
use crate::plan::check::readiness::{self, Facts};
use crate::plan::check::status::Readiness;
use crate::run::backoff::Backoff;
use crate::run::cluster::discovery::gvk_of;
use crate::run::cluster::watch;

/// An apply to an object that is being deleted reports success, and then the object goes.
pub fn for_deletions(attempt: &Attempt, objects: &mut StepObjects) {
    let is_preview = attempt.ctx.run.command.is_preview();
    let going = objects.select(|state| state.live().is_being_deleted());
    let tense = if is_preview { "a real run would wait" } else { "waiting" };
    for state in objects.states(&going) {
        attempt.ctx.note(format!("{} is being deleted; {tense} until it is gone", state.object.id));
    }
    if going.is_empty() || is_preview {
        return;
    }
    attempt.ctx.progress(format!("waiting until {} is gone", objects[going[0]].object.id));
    objects.advance(&going, |states| replace::await_gone(attempt, states));
    // A Namespace or a CRD takes other objects with it.
    observe::again(attempt, objects, &objects.select(|_| true));
}

/// Waits until the server offers the kinds of the objects that `is_awaited` picks.
pub fn for_kinds(
    attempt: &Attempt,
    objects: &mut StepObjects,
    is_awaited: impl Fn(&ObjectState) -> bool,
) -> Result<()> {
    let run = attempt.ctx.run;
    let mut backoff = Backoff::polling(run.options.timeout, &run.cancel);
    let mut waiting = objects.select(&is_awaited);
    for_crds(attempt, &objects.states(&waiting), backoff.remaining())?;
    while !waiting.is_empty() {
        observe::again(attempt, objects, &waiting);
        waiting.retain(|at| is_awaited(&objects[*at]));
        let Some(first) = waiting.first().map(|at| &objects[*at]) else { break };
        attempt.ctx.progress(format!("waiting until {} is served", first.object.id.kind));
        if let Live::Unserved(error) = first.live()
            && !observe::awaits_planned_crd(run, first)
        {
            run.events.note_retry(run.options.timeout, &format!("{}: {error}", first.object.id));
        }
        if !backoff.again()? {
            objects.advance_each(&waiting, dry_run::fail_if_unserved);
            break;
        }
    }
    report::stop_on_failure(objects)
}

/// Waits until the plan's CRDs for these objects are established, or have failed to be.
fn for_crds(attempt: &Attempt, objects: &[&ObjectState], timeout: Duration) -> Result<()> {
    let planned =
        objects.iter().filter_map(|state| attempt.ctx.run.discovery.expected(&gvk_of(&state.object.value)));
    let ids: BTreeSet<_> = planned.map(|resource| resource.crd_id()).collect();
    let crds = kinds::resource(kinds::CRD);
    let addresses: Vec<_> = ids.iter().map(|id| (id, &crds)).collect();
    watch::until_ready(attempt.client, &addresses, timeout, |_, live| match live.value() {
        Some(crd) => readiness::status(&crd, Facts::default()),
        // Discovery has the last word.
        None => Readiness::Ready(String::new()),
    })?;
    Ok(())
}
