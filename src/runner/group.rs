//! Writes one group: batch by batch, each with its retries.

use anyhow::Result;

use super::attempt::Attempt;
use super::retry::{self, BeforeWrite, Next};
use super::{observe, replace, send};
use crate::approval::gate;
use crate::inventory::record;
use crate::plan::batches;
use crate::plan::groups::{Group, Stage};
use crate::plan::state::{self, ObjectState};
use crate::preview::dry_run;

/// A real run stops after the batch in which an object fails.
pub fn write(attempt: &Attempt, objects: &mut [ObjectState], group: &Group) -> Result<()> {
    if attempt.mode.is_dry_run() {
        let batch = batches::next(objects, &group.members, attempt.mode);
        write_with_retries(attempt, &mut state::pick(objects, &batch));
        return Ok(());
    }
    let (blocked, mut open) = retry::split_off_deferred(&group.members, objects);
    state::pick(objects, &blocked).into_iter().for_each(ObjectState::defer);
    while !open.is_empty() && !state::has_failure(objects) {
        if group.stage != Stage::InventoryNamespace {
            record::record_intents(attempt.ctx, attempt.client, objects, Some(objects[open[0]].wave))?;
        }
        let batch = batches::next(objects, &open, attempt.mode);
        write_with_retries(attempt, &mut state::pick(objects, &batch));
        replace::restore_after_deletes(attempt, objects, &batch, group);
        open = group.members.iter().copied().filter(|at| objects[*at].is_open()).collect();
    }
    Ok(())
}

/// Ends when each object has an outcome that another try would not change, or at `--timeout`.
pub fn write_with_retries(attempt: &Attempt, batch: &mut [&mut ObjectState]) {
    let Attempt { ctx, client, options, mode, .. } = *attempt;
    let mut backoff = client.backoff();
    loop {
        write_once(attempt, batch);
        let (mut retries, mut has_fallback) = (Vec::new(), false);
        for state in batch.iter_mut().map(|state| &mut **state) {
            if attempt.may_defer && retry::awaits_repair(state, attempt.pending_writes) {
                state.defer();
            }
            match state.error().map(|error| retry::after_error(state, error, mode, options)) {
                Some(Next::Fallback(change)) => {
                    state.retry_with(change);
                    has_fallback = true;
                }
                Some(Next::Retry) => retries.push(state),
                Some(Next::Fail) | None => {}
            }
        }
        if has_fallback {
            continue;
        }
        let Some((id, error)) = retries.first().and_then(|state| Some((&state.object.id, state.error()?)))
        else {
            return;
        };
        ctx.run.events.note_retry(ctx.step.timeout, &format!("{id}: {error}"));
        ctx.progress(format!("retrying {id}"));
        if !backoff.sleep_before_retry().unwrap_or(false) {
            return;
        }
        let before: Vec<_> = retries.iter().map(|state| BeforeWrite::of(state)).collect();
        observe::refetch_live(client, options, &mut retries);
        for (state, before) in retries.into_iter().zip(before) {
            retry::after_reread(state, &before, mode);
            gate::refuse_other_retry(ctx, state);
        }
    }
}

/// Each part takes the objects that are still open, so all have an outcome at the end.
fn write_once(attempt: &Attempt, batch: &mut [&mut ObjectState]) {
    dry_run::settle_without_request(attempt, state::open(batch, |_| true));
    dry_run::try_in_fallback_namespace(
        attempt,
        state::open(batch, |state| dry_run::lacks_namespace(attempt, state)),
    );
    replace::delete_old_objects(attempt, &mut state::open(batch, ObjectState::is_replacement));
    send::put(attempt, state::open(batch, |_| true));
    send::write(attempt, state::open(batch, |_| true));
}
