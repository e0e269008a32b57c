//! The runner: brings a step's objects into the cluster, or previews that, one group at a time.

mod attempt;
mod dropped;
mod dry_run;
mod node_port;
mod observe;
mod predecessor;
mod replace;
mod report;
mod restore;
mod send;
mod validate;

use std::collections::HashMap;

use anyhow::{Result, bail};

use self::attempt::{Attempt, Tally};
use super::backoff::Backoff;
use super::cluster::client::Client;
use super::context::StepContext;
use super::record;
use crate::model::error::MultiError;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::{Object, ObjectId};
use crate::plan::apply::change::ChangeOptions;
use crate::plan::apply::corrections::Autoscaled;
use crate::plan::apply::groups::{self, Group, Stage};
use crate::plan::apply::pending::PendingWrites;
use crate::plan::apply::retry::{self, BeforeWrite, Next};
use crate::plan::apply::state::{ObjectState, Transition, WriteMode};
use crate::plan::apply::{deferral, preflight, waves};
use crate::plan::render::helm;

pub use self::observe::unread;
pub use self::report::list;

pub struct Applier<'a> {
    ctx: StepContext<'a>,
    client: &'a Client<'a>,
    options: ChangeOptions,
    objects: Vec<ObjectState>,
    /// Their members are positions in `objects`.
    groups: Vec<Group>,
    /// What a real run would have written before the objects that a dry run is trying.
    pending_writes: PendingWrites,
    tally: Tally,
    /// Objects that a dead webhook blocks are set aside, and not retried.
    may_defer: bool,
}

impl<'a> Applier<'a> {
    /// Reads the live objects, and refuses the step for what is wrong already.
    pub fn new(
        ctx: StepContext<'a>,
        client: &'a Client<'a>,
        objects: Vec<Object>,
        autoscaled: &Autoscaled,
    ) -> Result<Self> {
        let options = ChangeOptions {
            autoscaled: autoscaled.with_default_namespace(client.namespace()),
            force_apply: ctx.run.options.force_apply,
            recreate_immutable: ctx.run.options.recreate_immutable,
        };
        ctx.progress(format!("reading {} objects", objects.len()));
        let objects = observe::first(ctx, client, objects, &options);
        let (tally, pending_writes) = (Tally::new(objects.len()), PendingWrites::default());
        let mut applier = Self {
            ctx,
            client,
            options,
            objects,
            groups: Vec::new(),
            pending_writes,
            tally,
            may_defer: false,
        };
        applier.await_deletions();
        let refusals = observe::refusals(ctx.run, &applier.objects);
        applier.advance(&applier.select(|_| true), refusals);
        ctx.run.cancel.check()?;
        if !ctx.run.options.intent.is_preview() {
            report::attach_sources(ctx, &applier.objects, applier.stop_on_failure())?;
        }
        Ok(applier)
    }

    pub fn objects(&self) -> &[ObjectState] {
        &self.objects
    }

    /// A chart's `lookup` finds nothing, so what it generates is new in each render. `again` is a second one.
    pub fn keep_random_values(&mut self, again: &[Object]) {
        let again: HashMap<_, _> = again.iter().map(|object| (&object.id, &object.value)).collect();
        for state in self.objects.iter_mut().filter(|state| state.is_open_write()) {
            let mut source = state.object.value.clone();
            let (Some(again), Some(live)) = (again.get(&ObjectId::of(&source)), state.live().value()) else {
                continue;
            };
            let kept = helm::keep_random_values(&mut source, again, &live);
            if !kept.is_empty() {
                self.ctx.run.events.note(format!(
                    "{} keeps its live {}, which the chart makes at random",
                    state.object.id.located(),
                    kept.join(", ")
                ));
                state.replace_source(source, &self.options);
            }
        }
    }

    pub fn run(&mut self) -> Result<()> {
        for warning in self.objects.iter().filter_map(|state| self.options.autoscaled.warning(&state.object))
        {
            self.ctx.run.events.warn(warning);
        }
        let (result, mode) = if self.ctx.run.options.intent.is_preview() {
            (self.preview(), WriteMode::DryRun)
        } else {
            (self.apply(), WriteMode::Apply)
        };
        dropped::warn_of_remaining(&self.attempt(mode), &self.objects);
        report::attach_sources(self.ctx, &self.objects, result)
    }

    fn apply(&mut self) -> Result<()> {
        let StepContext { run, index, .. } = self.ctx;
        self.plan_groups();
        // The rest is tried once its Namespaces and CRDs are in, but a warning has to come before the first write.
        let defines =
            self.members_up_to(Stage::Definitions).iter().any(|at| self.objects[*at].change().is_write());
        if defines {
            self.preflight(if run.options.warnings_as_errors {
                Stage::Webhooks
            } else {
                Stage::Definitions
            })?;
        }
        self.apply_stages(Stage::InventoryNamespace..=Stage::InventoryNamespace, WriteMode::Apply)?;
        run.inventories.acquire_late(self.client, index, &run.wind_down)?;
        self.apply_stages(Stage::Definitions..=Stage::Definitions, WriteMode::Apply)?;
        self.await_kinds(|state| observe::awaits_planned_crd(run, state))?;
        self.plan_groups();
        self.preflight(Stage::Webhooks)?;
        self.apply_main_stages()?;

        self.await_kinds(ObjectState::is_unserved)?;
        self.preflight(Stage::UnservedKinds)?;
        self.apply_stages(Stage::UnservedKinds..=Stage::UnservedKinds, WriteMode::Apply)?;
        // For a step that holds nothing but the Namespace of its inventory.
        record::intent(self.ctx, self.client, &self.objects)?;
        self.refuse_warnings()
    }

    /// What a webhook blocks goes last, if the step may be about to repair that webhook.
    fn apply_main_stages(&mut self) -> Result<()> {
        self.may_defer = true;
        self.apply_stages(Stage::Prerequisites..=Stage::Webhooks, WriteMode::Apply)?;
        self.may_defer = false;
        for group in self.groups.iter_mut().filter(|group| group.stage != Stage::UnservedKinds) {
            group.members.retain(|at| self.objects[*at].is_deferred());
        }
        self.groups.retain(|group| !group.members.is_empty());
        let deferred = self.select(ObjectState::is_deferred);
        self.advance(&deferred, self.states(&deferred).into_iter().map(ObjectState::reopened).collect());
        self.apply_stages(Stage::Prerequisites..=Stage::Webhooks, WriteMode::Apply)
    }

    fn preview(&mut self) -> Result<()> {
        let mut pending_writes = self.ctx.run.pending_writes.lock();
        for state in self.objects.iter_mut().filter(|state| state.is_open_write()) {
            if let Some(change) = pending_writes.change_after_earlier_step(&state.object) {
                state.advance(Transition::Reopened(change));
            }
        }
        pending_writes.add_open_writes(&self.objects);
        self.pending_writes = pending_writes.clone();
        drop(pending_writes);
        self.plan_groups();
        self.validate_fields();
        let unvalidated = dry_run::unvalidated_kinds(&self.attempt(WriteMode::DryRun), &self.objects);
        self.apply_stages(Stage::InventoryNamespace..=Stage::UnservedKinds, WriteMode::DryRun)?;
        if !unvalidated.is_empty() {
            self.ctx.run.events.note(format!(
                "the server could not validate the objects of kind {}, as the plan would create or \
                 change their CRD",
                unvalidated.join(", ")
            ));
        }
        self.stop_on_failure()?;
        self.refuse_warnings()
    }

    fn plan_groups(&mut self) {
        let objects: Vec<_> = self.objects.iter().map(|state| &state.object).collect();
        let is_unserved = |at: usize| {
            self.objects[at].is_unserved() && !observe::awaits_planned_crd(self.ctx.run, &self.objects[at])
        };
        self.groups = groups::plan(&objects, self.ctx.step.inventory_namespace(), is_unserved);
    }

    fn expect_open_writes(&mut self) {
        self.pending_writes = PendingWrites::default();
        self.pending_writes.add_open_writes(&self.objects);
    }

    /// Leaves out the objects whose CRD has yet to be written.
    fn validate_fields(&mut self) {
        let members = self.select(|state| {
            state.is_open_write()
                && state.awaits_field_validation()
                && !state.is_unserved()
                && !self.pending_writes.has_kind(&state.object.id)
        });
        self.advance(&members, validate::fields(&self.attempt(WriteMode::Preflight), &self.states(&members)));
    }

    /// Tries the changes still to come, up to the stage `last`, with dry runs.
    fn preflight(&mut self, last: Stage) -> Result<()> {
        self.expect_open_writes();
        self.validate_fields();
        let members = preflight::members(&self.objects, self.members_up_to(last), self.ctx.run.options);
        if members.is_empty() {
            return self.stop_on_failure();
        }
        self.ctx.progress("trying the changes with a dry run");
        self.apply_with_retry(&members, WriteMode::Preflight);
        for at in members {
            let state = &mut self.objects[at];
            if state.error().is_none() {
                state.advance(state.reopened());
            }
        }
        self.stop_on_failure()?;
        self.refuse_warnings()
    }

    /// A real run stops after the wave in which an object fails. A preview goes on.
    fn apply_stages(&mut self, stages: std::ops::RangeInclusive<Stage>, mode: WriteMode) -> Result<()> {
        for group in self.groups.clone().iter().filter(|group| stages.contains(&group.stage)) {
            let result = self.apply_group(group, mode);
            report::group(self.ctx, group.mode, &self.states(&group.members), &self.objects);
            self.ctx.run.cancel.check()?;
            result?;
        }
        Ok(())
    }

    fn apply_group(&mut self, group: &Group, mode: WriteMode) -> Result<()> {
        if mode.is_dry_run() {
            self.apply_with_retry(&waves::next(&self.objects, &group.members, mode), mode);
            return Ok(());
        }
        let mut open = group.members.clone();
        if self.objects.iter().any(ObjectState::is_deferred) {
            for at in open
                .extract_if(.., |at| deferral::awaits_deferred(&self.objects[*at], &self.objects))
                .collect::<Vec<_>>()
            {
                self.objects[at].advance(Transition::Deferred);
            }
        }
        while !open.is_empty() {
            if group.stage != Stage::InventoryNamespace {
                record::intent(self.ctx, self.client, &self.objects)?;
            }
            let wave = waves::next(&self.objects, &open, mode);
            self.apply_with_retry(&wave, mode);
            self.after_deletes(&wave, &group.members);
            self.stop_on_failure()?;
            open = group.members.iter().copied().filter(|at| self.objects[*at].is_open()).collect();
        }
        Ok(())
    }

    /// Brings back what the deletes of a wave have left missing. No earlier read counts after them.
    fn after_deletes(&mut self, wave: &[usize], group: &[usize]) {
        let deleted: Vec<_> =
            wave.iter().copied().filter(|at| self.objects[*at].deletion().is_some()).collect();
        if deleted.is_empty() || self.ctx.run.cancel.is_raised() {
            return;
        }
        self.advance(&deleted, restore::old_objects(&self.attempt(WriteMode::Apply), &self.states(&deleted)));
        for at in deleted {
            for copy in self.objects[at].cascade().map(|cascade| cascade.tied.clone()).unwrap_or_default() {
                let own = self.objects.iter().position(|state| state.object.id == ObjectId::of(&copy));
                let is_to_come = |at: &usize| {
                    self.objects[*at].is_open()
                        || group.contains(at) && !self.objects[*at].change().is_write()
                };
                // The step creates its own objects from their source, unless it is past them or has failed.
                let (at, transition) = match own.filter(is_to_come) {
                    Some(own) if self.stop_on_failure().is_ok() => (own, self.objects[own].reopened()),
                    _ => (own.unwrap_or(at), restore::tied_object(&self.attempt(WriteMode::Apply), &copy)),
                };
                self.objects[at].advance(transition);
            }
        }
        self.fetch_live(&self.select(ObjectState::is_open));
    }

    /// Ends when each member has an outcome that another try would not change, or at `--timeout`.
    fn apply_with_retry(&mut self, members: &[usize], mode: WriteMode) {
        let mut backoff = self.client.backoff();
        loop {
            self.apply_once(members, mode);
            let mut retries = Vec::new();
            for &at in members {
                let state = &mut self.objects[at];
                if self.may_defer && deferral::awaits_repair(state, &self.pending_writes) {
                    state.advance(Transition::Deferred);
                }
                match state.error().map(|error| retry::after_error(state, error, mode, &self.options)) {
                    Some(Next::Fallback(change)) => state.advance(Transition::Reopened(change)),
                    Some(Next::Retry) => retries.push(at),
                    Some(Next::Fail) | None => {}
                }
            }
            if members.iter().any(|at| self.objects[*at].is_open()) {
                continue;
            }
            let first = retries.first().map(|at| &self.objects[*at]);
            let Some((id, error)) = first.and_then(|state| Some((&state.object.id, state.error()?))) else {
                return;
            };
            self.ctx.run.events.note_retry(self.ctx.run.options.timeout, &format!("{id}: {error}"));
            self.ctx.progress(format!("retrying {id}"));
            if !backoff.again().unwrap_or(false) {
                return;
            }
            let before: Vec<_> = self.states(&retries).into_iter().map(BeforeWrite::of).collect();
            self.fetch_live(&retries);
            let states = self.states(&retries).into_iter().zip(&before);
            self.advance(
                &retries,
                states.map(|(state, before)| retry::after_reread(state, before, mode)).collect(),
            );
        }
    }

    /// Each operation gets the open members that it is for, so all have an outcome at the end.
    fn apply_once(&mut self, members: &[usize], mode: WriteMode) {
        let deletes: Filter = |attempt, state| state.is_replacement() && attempt.mode != WriteMode::Preflight;
        let operations: [(Filter, Operation); 9] = [
            (|_, _| true, dry_run::without_request),
            (dry_run::lacks_namespace, dry_run::in_fallback_namespace),
            (|_, state| state.is_replacement() && state.cascade().is_none(), replace::validate),
            (deletes, replace::detach),
            (deletes, replace::delete),
            (|_, state| state.is_replacement(), replace::await_gone),
            (|_, state| state.is_replacement(), replace::delete_tied),
            (|_, _| true, send::put),
            (|_, _| true, send::write),
        ];
        for (is_for, operation) in operations {
            let attempt = self.attempt(mode);
            let mut chosen = members.to_vec();
            chosen.retain(|at| self.objects[*at].is_open() && is_for(&attempt, &self.objects[*at]));
            if !chosen.is_empty() {
                self.advance(&chosen, operation(&attempt, &self.states(&chosen)));
            }
        }
    }

    /// An apply to an object that is being deleted reports success, and then the object goes.
    fn await_deletions(&mut self) {
        let is_preview = self.ctx.run.options.intent.is_preview();
        let going = self.select(|state| state.live().is_being_deleted());
        let tense = if is_preview { "a real run would wait" } else { "waiting" };
        for state in self.states(&going) {
            self.ctx
                .run
                .events
                .note(format!("{} is being deleted; {tense} until it is gone", state.object.id));
        }
        if going.is_empty() || is_preview {
            return;
        }
        self.ctx.progress(format!("waiting until {} is gone", self.objects[going[0]].object.id));
        self.advance(&going, replace::await_gone(&self.attempt(WriteMode::Apply), &self.states(&going)));
        // A Namespace or a CRD takes other objects with it.
        self.fetch_live(&self.select(|_| true));
    }

    /// Waits until the server offers the kinds of the objects that `is_awaited` picks.
    fn await_kinds(&mut self, is_awaited: impl Fn(&ObjectState) -> bool) -> Result<()> {
        let run = self.ctx.run;
        let mut backoff = Backoff::polling(run.options.timeout, &run.cancel);
        let mut waiting = self.select(&is_awaited);
        observe::await_crds(run, self.client, &self.states(&waiting), backoff.remaining())?;
        while !waiting.is_empty() {
            self.fetch_live(&waiting);
            waiting.retain(|at| is_awaited(&self.objects[*at]));
            let Some(first) = waiting.first().map(|at| &self.objects[*at]) else { break };
            self.ctx.progress(format!("waiting until {} is served", first.object.id.kind));
            if let Live::Unserved(error) = first.live()
                && !observe::awaits_planned_crd(run, first)
            {
                run.events.note_retry(run.options.timeout, &format!("{}: {error}", first.object.id));
            }
            if !backoff.again()? {
                self.advance(
                    &waiting,
                    self.states(&waiting).into_iter().map(dry_run::fail_if_unserved).collect(),
                );
                break;
            }
        }
        self.stop_on_failure()
    }

    /// Reads the members again, and decides their changes anew.
    fn fetch_live(&mut self, members: &[usize]) {
        let mut objects: Vec<_> = self.objects.iter_mut().map(Some).collect();
        let mut chosen: Vec<_> = members.iter().filter_map(|at| objects[*at].take()).collect();
        observe::again(self.ctx.run, self.client, &mut chosen, &self.options);
    }

    /// The error is empty, as `attach_sources` fills in those of the objects.
    fn stop_on_failure(&self) -> Result<()> {
        if self.objects.iter().any(|state| state.error().is_some()) {
            bail!(MultiError(Vec::new()));
        }
        Ok(())
    }

    fn refuse_warnings(&self) -> Result<()> {
        if self.ctx.run.options.warnings_as_errors && self.tally.has_server_warning() {
            bail!("{}: the server gave warnings, and --warnings-as-errors is set", self.ctx.step.name());
        }
        Ok(())
    }

    fn attempt(&self, mode: WriteMode) -> Attempt<'_> {
        Attempt {
            ctx: self.ctx,
            client: self.client,
            mode,
            pending_writes: &self.pending_writes,
            tally: &self.tally,
        }
    }

    fn select(&self, is_chosen: impl Fn(&ObjectState) -> bool) -> Vec<usize> {
        (0..self.objects.len()).filter(|at| is_chosen(&self.objects[*at])).collect()
    }

    fn members_up_to(&self, last: Stage) -> Vec<usize> {
        let groups = self.groups.iter().filter(|group| group.stage <= last);
        groups.flat_map(|group| group.members.iter().copied()).collect()
    }

    fn states(&self, members: &[usize]) -> Vec<&ObjectState> {
        members.iter().map(|at| &self.objects[*at]).collect()
    }

    fn advance(&mut self, members: &[usize], transitions: Vec<Transition>) {
        for (at, transition) in members.iter().zip(transitions) {
            self.objects[*at].advance(transition);
        }
    }
}

type Filter = fn(&Attempt, &ObjectState) -> bool;
/// Gives one transition for each object.
type Operation = fn(&Attempt, &[&ObjectState]) -> Vec<Transition>;
