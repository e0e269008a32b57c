//! Carries out the plan of a prune, round by round. It decides nothing.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::candidates::{Candidate, Facts, KeepReason, Prune, Role, Settled, Verdict};
use super::cascade::Cascade;
use super::decide::{Round, plan_prune};
use super::{facts, owners};
use crate::cluster::client::Client;
use crate::cluster::watch;
use crate::command::Removal;
use crate::command::View;
use crate::context::RunContext;
use crate::context::{Ending, StepResult};
use crate::drift::managed_fields;
use crate::error::{ApiError, ApiResult, Cause, Detail, MultiError};
use crate::hooks::annotations::Phase;
use crate::hooks::delete::DeleteHooks;
use crate::inventory::additions;
use crate::inventory::format::{InventoryEntry, ReleaseState};
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::params::DeleteParams;
use crate::k8s::resource::ApiResource;
use crate::kubectl::answer;
use crate::plan::mode::Mode;
use crate::render::summary::Summaries;
use crate::report::{Event, ObjectAction, ObjectReport, Problem};
use crate::sys::pool;
use crate::text::{self, count, indented};

/// An object can get a new user or dependent while an earlier round waits, so older facts are read again.
const MAX_AGE_OF_FACTS: Duration = Duration::from_secs(1);

pub struct Pruner<'a> {
    run: &'a RunContext<'a>,
    client: &'a Client<'a>,
    prune: &'a Prune<'a>,
    facts: Facts,
    results: &'a mut [StepResult],
    /// For each step that has not had its turn on stdout, what has become of its objects.
    unprinted: Vec<Vec<ObjectReport>>,
    /// The steps from this position on have their headers.
    announced: usize,
    errors: Vec<anyhow::Error>,
}

impl<'a> Pruner<'a> {
    pub fn new(
        run: &'a RunContext<'a>,
        client: &'a Client<'a>,
        prune: &'a Prune<'a>,
        facts: Facts,
        results: &'a mut [StepResult],
    ) -> Self {
        let (unprinted, announced) = (vec![Vec::new(); prune.steps.len()], prune.steps.len());
        Self { run, client, prune, facts, results, unprinted, announced, errors: Vec::new() }
    }

    pub fn run(mut self, summaries: &Summaries) -> Result<()> {
        let Self { run, prune, .. } = self;
        let hooks = prune.steps.iter().enumerate().filter_map(|(index, step)| {
            Some((
                Phase::Before,
                DeleteHooks { run, index, summaries, sources: step.sources_with_delete_hooks()? },
            ))
        });
        let ended = self.run_rounds(hooks.collect());
        self.errors.extend(ended.err());
        if let Some(earliest) = self.unprinted.iter().position(|reports| !reports.is_empty()) {
            self.print_from(earliest);
        }
        MultiError::result(self.errors)
    }

    /// Carries out one round after another. `hooks` has the phase that is next for each step with delete hooks.
    fn run_rounds(&mut self, mut hooks: Vec<(Phase, DeleteHooks)>) -> Result<()> {
        let Self { run, prune, .. } = *self;
        let all = Vec::from_iter(0..prune.candidates.len());
        let (mut rounds, mut read_at) = (self.plan_with_fresh_facts(&all)?, Instant::now());
        let (mut fresh, mut level) = (HashSet::from_iter(all), 0);
        loop {
            run.cancel.check()?;
            // What failed to go may need the steps before it.
            let has_to_stop = prune.removal.is_delete() && !self.errors.is_empty() && run.writer.is_some();
            if has_to_stop && rounds.front().is_none_or(|next| next.level > level) {
                return Ok(());
            }
            while self.errors.is_empty() && self.run_next_hooks(&mut hooks, &rounds)? {
                // A hook may have deleted anything.
                let live = facts::read_live(self.client, prune);
                self.facts
                    .live
                    .extend(live.into_iter().filter(|(id, _)| !self.facts.settled.contains_key(id)));
                rounds = self.plan_with_fresh_facts(&Vec::from_iter(0..prune.candidates.len()))?;
            }
            let open = rounds.iter().flat_map(|round| &round.verdicts);
            self.print_from(open.map(|(at, _)| prune.candidates[*at].step).max().unwrap_or(0));
            let stale = self.stale_positions(&rounds, &fresh);
            if !stale.is_empty() {
                rounds = self.plan_with_fresh_facts(&stale)?;
                fresh.extend(stale);
                continue;
            }
            let Some(round) = rounds.pop_front() else { return Ok(()) };
            level = round.level;
            self.forget_installs(&round)?;
            if !self.carry_out(round) || read_at.elapsed() > MAX_AGE_OF_FACTS {
                fresh.clear();
                read_at = Instant::now();
            }
        }
    }

    /// Runs the next phase of the last step that has one left, if its turn has come. Tells whether it has.
    fn run_next_hooks(
        &mut self,
        hooks: &mut Vec<(Phase, DeleteHooks)>,
        rounds: &VecDeque<Round>,
    ) -> Result<bool> {
        let (Some((phase, step)), prune) = (hooks.last_mut(), self.prune) else { return Ok(false) };
        let open = || {
            rounds
                .iter()
                .flat_map(|round| &round.verdicts)
                .map(|(at, verdict)| (&prune.candidates[*at], verdict))
        };
        let going =
            open().filter(|(it, verdict)| it.step == step.index && matches!(verdict, Verdict::Delete(_)));
        let going: Vec<_> = going.map(|(candidate, _)| candidate).collect();
        let is_turn = match phase {
            Phase::Before => open().next().is_none_or(|(next, _)| next.step <= step.index),
            // The hooks afterwards need their Namespace.
            _ => going.iter().all(|candidate| kinds::is_namespace_or_crd(&candidate.id)),
        };
        if !is_turn {
            return Ok(false);
        }
        self.print_from(step.index);
        if *phase == Phase::After {
            step.run(Phase::After, &mut self.results[step.index])?;
        } else if step.begin(&going, &self.facts, &mut self.results[step.index])? {
            *phase = Phase::After;
            return Ok(true);
        }
        Ok(hooks.pop().is_some())
    }

    /// Takes the installed releases out of the record. Once a delete has begun, only its objects can tell whether a
    /// release is still installed.
    fn forget_installs(&self, round: &Round) -> Result<()> {
        let Some(writer) = self.run.writer.as_ref().filter(|_| self.prune.removal.is_delete()) else {
            return Ok(());
        };
        let deletes = round.verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Delete(_)));
        for mut store in
            deletes.filter_map(|(at, _)| self.run.inventories.store(self.prune.candidates[*at].step))
        {
            if store.hooks.releases.extract_if(.., |_, state| *state == ReleaseState::Installed).count() > 0 {
                store.save(writer, self.client)?;
            }
        }
        Ok(())
    }

    /// The candidates whose facts have to be read again. Only the facts of the next level are read again, so that the
    /// cost stays linear in the steps. The lists of a namespace serve the later levels too.
    fn stale_positions(&self, rounds: &VecDeque<Round>, fresh: &HashSet<usize>) -> Vec<usize> {
        let namespace = |at: usize| self.prune.candidates[at].id.namespace.as_str();
        let open = rounds
            .iter()
            .flat_map(|round| round.verdicts.iter().map(|(at, _)| (*at, round.level == rounds[0].level)));
        let stale: Vec<_> = open.filter(|(at, _)| !fresh.contains(at)).collect();
        let due = stale.iter().filter(|(_, is_due)| *is_due).map(|(at, _)| namespace(*at));
        let listed: HashSet<_> = due.filter(|namespace| !namespace.is_empty()).collect();
        stale
            .into_iter()
            .filter(|(at, is_due)| *is_due || listed.contains(namespace(*at)))
            .map(|(at, _)| at)
            .collect()
    }

    /// Prints step by step, from the last one back to `first`, whichever order the deletes had.
    fn print_from(&mut self, first: usize) {
        for index in (first..self.prune.steps.len()).rev() {
            if index < self.announced && matches!(self.prune.steps[index].role, Role::Deleted(_)) {
                self.run.announce(index);
            }
            for report in self.unprinted[index].drain(..) {
                self.run.events.emit(index, Event::Object(report));
            }
        }
        self.announced = self.announced.min(first);
    }

    fn plan_with_fresh_facts(&mut self, positions: &[usize]) -> Result<VecDeque<Round>> {
        let read = facts::read_surroundings(self.client, self.prune, &self.facts, positions);
        self.facts.surroundings.update(read);
        let rounds = plan_prune(self.prune, &self.facts);
        self.refuse_other_deletes(&rounds).map(|()| rounds.into())
    }

    /// One delete that was not approved stops them all, as the others may count on it.
    fn refuse_other_deletes(&mut self, rounds: &[Round]) -> Result<()> {
        let Some(approved) = self.run.approved else { return Ok(()) };
        let verdicts = rounds.iter().flat_map(|round| &round.verdicts);
        let refusal = |(at, verdict): &(usize, Verdict)| {
            let (Candidate { id, step, .. }, Verdict::Delete(cascade)) =
                (&self.prune.candidates[*at], verdict)
            else {
                return None;
            };
            if let Some(new) = approved.unapproved_data(id, &cascade.data).filter(|_| approved.has(id)) {
                let (step, id, new) = (&self.prune.steps[*step].name, id.located(), new.located());
                return Some(anyhow!(
                    "{step}: stopped, as {id} would take {new} along, which was not approved"
                ));
            }
            let live = self.facts.live(id).filter(|live| !approved.allows_delete(id, live))?;
            Some(self.run.events.unapproved_change(
                &self.prune.steps[*step].name,
                id,
                [live.clone(), Value::Null],
            ))
        };
        let mut errors: Vec<_> = verdicts.filter_map(refusal).collect();
        if !errors.is_empty() {
            errors.append(&mut self.errors);
        }
        MultiError::result(errors)
    }

    /// Tells whether every object that was to be deleted is gone.
    fn carry_out(&mut self, round: Round) -> bool {
        let (mut deletes, mut leftovers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (at, verdict) in round.verdicts {
            let candidate = &self.prune.candidates[at];
            // An object counts as staying until its delete has succeeded.
            let standing = if let Verdict::Delete(_) = verdict { Verdict::Ignore } else { verdict.clone() };
            self.facts.settled.insert(candidate.id.clone(), Settled::As(standing));
            match verdict {
                Verdict::Delete(cascade) => deletes.push((candidate, cascade)),
                // What the user may not read stays so, and is no reason to fail each run.
                Verdict::Keep(ref reason @ KeepReason::Unknown(_, ref error))
                    if error.cause != Cause::Forbidden =>
                {
                    self.fail(candidate, &ApiError::other(reason))
                }
                Verdict::Keep(reason) => self.keep(candidate, &reason),
                Verdict::LeftOver => leftovers.entry(candidate.step).or_default().push(&candidate.id),
                Verdict::Forget => self.forget(candidate),
                Verdict::HandOver(step) => self.hand_over(candidate, step),
                Verdict::Unreadable(error) => self.fail(candidate, &error),
                Verdict::Ignore => {}
            }
        }
        leftovers.iter().rev().for_each(|(step, ids)| self.note_leftovers(*step, ids));
        deletes.first().is_none_or(|(first, _)| self.delete(first.step, &deletes))
    }

    fn keep(&mut self, candidate: &Candidate, reason: &KeepReason) {
        let duration = if reason.is_for_good() { "" } else { " for now" };
        self.run.events.note(format!("{} is kept{duration}: {reason}", candidate.id.located()));
        if reason.is_for_good() {
            self.forget(candidate);
        } else {
            self.results[candidate.step].proposal.kept.insert(candidate.id.clone());
        }
    }

    fn forget(&self, candidate: &Candidate) {
        if let Err(error) = self.mark_addition(candidate) {
            let id = candidate.id.located();
            return self
                .run
                .events
                .warn(format!("{id} stays listed, as it cannot be marked as someone else's: {error}"));
        }
        for mut store in candidate.entries.iter().filter_map(|(step, _)| self.run.inventories.store(*step)) {
            store.entries.remove(&candidate.id);
        }
    }

    /// The entry may be the only evidence that the source only added to the object.
    fn mark_addition(&self, Candidate { id, entries, .. }: &Candidate) -> ApiResult<()> {
        let Some((resource, live)) = self.found(id) else { return Ok(()) };
        let was_found = entries
            .iter()
            .any(|(_, entry)| entry.was_created_by_others() && entry.uid.as_deref() == Some(live.uid()));
        if additions::author(live, was_found).is_none() || additions::author(live, false).is_some() {
            return Ok(());
        }
        let mut patch = serde_json::json!({"metadata": {"uid": live.uid()}});
        json::set(&mut patch, &additions::MARK, "true".into());
        self.client
            .backoff()
            .retry(|| self.run.write_client(self.client).patch((id, resource), &patch))
            .map(drop)
    }

    /// The new inventory is stored before the old one loses the entry, so that a kill loses nothing.
    fn hand_over(&mut self, candidate: &Candidate, step: usize) {
        if let (Some(writer), Some(mut store)) = (&self.run.writer, self.run.inventories.store(step))
            && let Some(live) = self.facts.live(&candidate.id)
        {
            store.entries.entry(candidate.id.clone()).or_insert_with(|| InventoryEntry::with_uid(live.uid()));
            if let Err(error) = store.save(writer, self.client) {
                return self.errors.push(error);
            }
        }
        self.forget(candidate);
    }

    fn note_leftovers(&self, index: usize, ids: &[&ObjectId]) {
        if self.run.view == Some(View::Status) {
            let reason = "it has left the source; --prune deletes it once nothing needs it";
            for id in ids {
                self.run.events.add_finding(index, id, Problem::LeftOver, reason);
            }
        } else {
            let (step, objects) = (&self.prune.steps[index].name, count(ids.len(), "object"));
            let lines = indented(&ids.iter().map(|id| id.located()).collect::<Vec<_>>().join("\n"));
            self.run.events.note(format!("{step}: {objects} left the source; --prune deletes:\n{lines}"));
        }
    }

    /// The live line has the name of `step`.
    fn delete(&mut self, step: usize, deletes: &[(&Candidate, Cascade)]) -> bool {
        let Self { run, client, .. } = *self;
        run.events.progress(&run.steps[step], "deleting");
        if let Some(writer) = &run.writer {
            // A Lease that goes with its Namespace would pass for one that was taken.
            writer.release(client, |name| {
                deletes.iter().any(|(it, _)| it.id == kinds::namespace_id(&name.namespace))
            });
        }
        let writes = run.write_client(client);
        let results = pool::REQUESTS.map(deletes, |(Candidate { id, .. }, cascade)| {
            let (resource, live) = self.found(id).ok_or_else(|| ApiError::other("it was not read"))?;
            owners::detach(writes, id, cascade)?;
            let params = DeleteParams { uid: Some(live.uid()), ..DeleteParams::default() };
            client.backoff().retry(|| writes.delete((id, resource), &params)).map(|()| (id, resource))
        });
        let deleted: Vec<_> = results.iter().flatten().copied().filter(|_| !writes.is_dry_run()).collect();
        let stuck = watch::await_gone(
            &client.with_timeout(
                deletes.iter().map(|(it, _)| run.steps[it.step].timeout).max().unwrap_or_default(),
            ),
            &deleted,
        );
        let results: Vec<_> = results.into_iter().map(|result| result.map(drop)).collect();
        for (candidate, _) in deletes.iter().filter(|(it, _)| stuck.contains_key(&it.id)) {
            self.facts.stuck.entry(candidate.step).or_insert_with(|| candidate.id.clone());
        }
        run.events.end_progress(&run.steps[step]);

        for ((candidate, cascade), result) in deletes.iter().zip(results) {
            match stuck.get(&candidate.id).cloned().map_or(result, Err) {
                Err(error) if error.has(&Detail::UidMismatch) => self.keep(candidate, &KeepReason::Recreated),
                Err(error) if error.cause != Cause::NotFound => self.fail(candidate, &error),
                _ => {
                    self.report(candidate, cascade);
                    self.facts.settled.insert(candidate.id.clone(), Settled::Deleted);
                    self.forget(candidate);
                }
            }
        }
        deletes.iter().all(|(candidate, _)| self.facts.is_deleted(&candidate.id))
    }

    fn found(&self, id: &ObjectId) -> Option<&(ApiResource, Value)> {
        self.facts.live.get(id)?.as_ref().ok()?.as_ref()
    }

    fn report(&mut self, Candidate { id, step, .. }: &Candidate, cascade: &Cascade) {
        let run = self.run;
        let live = self.facts.live(id).unwrap_or(&Value::Null);
        let action =
            if self.prune.removal.is_delete() { ObjectAction::Deleted } else { ObjectAction::Pruned };
        let mut report = ObjectReport::new(id, live.api_version(), managed_fields::live_mode(live), action);
        report.line = answer::line_for_action(id, report.mode, action, run.writer.is_none());
        if action == ObjectAction::Pruned && run.steps.len() > 1 {
            report.step = Some((text::shown(&run.steps[*step].dir), run.steps[*step].is_target));
        }
        self.results[*step].has_changed = true;
        if run.view == Some(View::Diff) {
            run.events.attach_diff(&mut report, live.clone(), Value::Null);
            // The diff has shown it beside its successor already.
            if action == ObjectAction::Pruned
                && self.results.iter().any(|result| result.changes.predecessors.contains(id))
            {
                report.sides = None;
            }
            self.results[*step].proposal.add_delete(*step, id, live, cascade.data.clone());
            for data in cascade.data.iter().filter(|data| self.prune.position(data).is_none()) {
                run.events.note(format!("{} would go with {}", data.located(), id.located()));
            }
        }
        self.unprinted[*step].push(report);
        if !cascade.left_claims.is_empty() {
            let names: Vec<_> = cascade.left_claims.iter().map(|claim| claim.name.as_str()).collect();
            let command =
                text::kubectl(run.options, &[&["-n", &id.namespace, "delete", "pvc"], &names[..]].concat());
            let (set, claims) = (id.located(), count(names.len(), "PVC"));
            run.events.note(format!("{set} leaves {claims} behind; to delete the data, run: {command}"));
        }
    }

    /// The entry stays, so the next run tries again.
    fn fail(&mut self, candidate @ Candidate { id, step, .. }: &Candidate, error: &ApiError) {
        let (name, located) = (&self.prune.steps[*step].name, id.located());
        let verb = match self.prune.removal {
            Removal::None => {
                return self.run.events.note(format!(
                    "{name}: {located} left the source and awaits --prune, but cannot be read: {error}"
                ));
            }
            Removal::Prune => "prune",
            Removal::Delete | Removal::DeleteData => "delete",
        };
        let wave = self.facts.wave(candidate);
        let is_earlier = |other: &Candidate| {
            other.step == *step && self.facts.wave(other).is_some_and(|it| Some(it) < wave)
        };
        if self.run.writer.is_some() && self.prune.candidates.iter().any(is_earlier) {
            self.facts.stuck.entry(*step).or_insert_with(|| id.clone());
        }
        let error = format!("{name}: cannot {verb} {located}: {error}");
        let api_version = self.facts.live(id).map_or("", Json::api_version);
        let report = ObjectReport::new(id, api_version, Mode::Apply, ObjectAction::Failed);
        self.unprinted[*step].push(ObjectReport { error: Some(error.clone()), ..report });
        self.results[*step].ending = Ending::Failed;
        self.errors.push(anyhow!(error));
    }
}
