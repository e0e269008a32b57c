//! Decides, before a step writes, which of its hooks are due.

use std::collections::BTreeSet;

use anyhow::Result;

use super::annotations::{self, Occasion, Order, Phase};
use super::due::{self, Reasons, ReleaseState};
use super::marker::Marker;
use super::{markers, waves};
use crate::cluster::client::Client;
use crate::context::{RunContext, StepContext};
use crate::drift;
use crate::helm::releases::Release;
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceId, SourceObject};
use crate::plan::change::{Change, ChangeOptions};
use crate::plan::state::{ObjectState, WriteMode};
use crate::preview::pending::PendingWrites;
use crate::render::Rendered;
use crate::runner::attempt::{Attempt, Counters};
use crate::runner::{observe, send};
use crate::steps::step::Step;

/// What has to be known about a step, beyond its live objects, to tell which hooks are due.
#[derive(Default)]
pub struct HookFacts {
    /// One for each chart, and a last one for the other objects. It is empty if the step has no hooks.
    releases: Vec<Release>,
    /// The start of the names of all releases that the step's inventory has had.
    prefix: Option<String>,
    /// The ids of the step's hooks, also of those that `-l` leaves out.
    hooks: Vec<ObjectId>,
    namespaces: BTreeSet<String>,
    markers: Vec<Marker>,
    /// The step changes objects that exist.
    is_update: bool,
}

/// What a step has to do about the markers of hooks that it does not run.
#[derive(Default)]
pub struct OtherMarkers {
    /// Those of due hooks that `-l` leaves out, to be stored before the first write.
    pub postponed: Vec<Marker>,
    /// Those of hooks that the step no longer has, to be deleted once all its writes have passed.
    pub unused: Vec<Marker>,
}

impl HookFacts {
    /// Asks the cluster only for Helm hooks that come from no chart.
    pub fn of(run: &RunContext, client: &Client, step: &Step, rendered: &Rendered) -> Result<Self> {
        let all = || rendered.objects.iter().chain(&rendered.unselected);
        let id = |object: &SourceObject| kinds::guess_id(&object.id, client.namespace());
        let mut releases = rendered.charts.releases.clone();
        let hooks: Vec<_> = all().filter(|object| annotations::is_hook(&object.value)).collect();
        // The hook of a marker may have left the source since.
        let looks_everywhere = run.command.is_delete()
            || releases.iter().any(|release| release.state == ReleaseState::Installing);
        if hooks.is_empty() && !looks_everywhere {
            return Ok(Self::default());
        }
        let needs_state = |object: &&SourceObject| {
            let mut events = Order::of(&object.value).hook.into_iter().flat_map(|hook| hook.events);
            events.any(|(_, occasion)| occasion != Occasion::Always)
                && !releases.iter().any(|release| release.members.contains(&object.id))
        };
        let (ids, hook_ids) =
            (Vec::from_iter(all().map(id)), Vec::from_iter(hooks.iter().map(|hook| id(hook))));
        let name =
            if step.inventory.is_some() { String::new() } else { due::name_of_objects(&ids, &hook_ids) };
        let mut rest = Release { state: ReleaseState::Installed, ..Release::new(step, &name) };
        if hooks.iter().any(needs_state) && !run.command.is_delete() {
            rest.read_state(run, client, &Vec::from_iter(all().map(|object| &object.value)))?;
        }
        releases.push(rest);
        let is_enough = !looks_everywhere && hook_ids.iter().any(|id| !id.namespace.is_empty());
        let mut namespaces =
            due::marker_namespaces(if is_enough { &hook_ids } else { &ids }.iter(), client.namespace());
        namespaces.extend(step.inventory_namespace().filter(|_| run.command.is_delete()));
        Ok(Self {
            namespaces: namespaces.into_iter().map(Into::into).collect(),
            prefix: step.inventory.as_ref().map(|_| Release::prefix(step)),
            releases,
            hooks: hook_ids,
            ..Self::default()
        })
    }

    pub fn read_markers(mut self, client: &Client) -> Result<Self> {
        self.markers = markers::list(client, self.namespaces.iter().map(String::as_str).collect())?;
        Ok(self)
    }

    pub fn own_markers(&self) -> impl Iterator<Item = &Marker> {
        self.markers.iter().filter(|marker| {
            self.has_hook_of(marker)
                || self.releases.iter().any(|release| release.name == marker.release)
                || self.prefix.as_ref().is_some_and(|prefix| marker.release.starts_with(prefix))
        })
    }

    fn has_hook_of(&self, marker: &Marker) -> bool {
        self.hooks.iter().any(|id| due::is_marker_of(marker, id))
    }

    /// A chart of nothing but hooks has no object to show that it is new. The inventory can tell.
    fn find_new_releases(&mut self, ctx: StepContext, objects: &[ObjectState]) {
        let Some(store) = ctx.run.inventories.store(ctx.index).filter(|store| !store.entries.is_empty())
        else {
            return;
        };
        for release in self.releases.iter_mut().filter(|release| release.state == ReleaseState::Installed) {
            let members =
                objects.iter().filter(|state| release.members.contains(&SourceId::of(&state.object.value)));
            let new = members.filter(|it| {
                it.hook.is_some() && !it.may_exist() && !store.entries.contains_key(&it.object.id)
            });
            if !release.members.is_empty() && new.count() == release.members.len() {
                release.state = ReleaseState::New;
            }
        }
    }

    fn release_of(&self, state: &ObjectState) -> Option<&Release> {
        let id = SourceId::of(&state.object.value);
        self.releases.iter().find(|release| release.members.contains(&id)).or(self.releases.last())
    }

    /// The marker that an earlier run has left for a hook.
    fn find_marker(&self, state: &ObjectState, phase: Phase) -> Option<&Marker> {
        self.markers.iter().find(|marker| marker.hook == due::title(&state.object.id, phase))
    }

    fn new_marker(&self, state: &ObjectState, phase: Phase) -> Option<Marker> {
        let (id, release) = (&state.object.id, self.release_of(state)?);
        let namespace = self.namespaces.get(&id.namespace).or(self.namespaces.first())?;
        let is_install = state.hook.as_ref()?.spec.events.contains(&(phase, Occasion::Install))
            && release.state != ReleaseState::Installed;
        Some(Marker::new(namespace, due::title(id, phase), &release.name, is_install))
    }

    fn due_phases(&self, state: &ObjectState, is_triggered: bool) -> Vec<Phase> {
        let (Some(hook), Some(release)) = (&state.hook, self.release_of(state)) else { return Vec::new() };
        let phases = hook.spec.events.iter().map(|(phase, _)| *phase);
        let pending: Vec<_> = phases.filter(|phase| self.find_marker(state, *phase).is_some()).collect();
        due::due_phases(
            &hook.spec,
            &Reasons { release: release.state, is_update: self.is_update, pending: &pending, is_triggered },
        )
    }

    /// Whether a hook may be due although the step has nothing else to write.
    pub fn may_run_a_hook(&self, ctx: StepContext, objects: &[ObjectState]) -> bool {
        self.own_markers().next().is_some() || self.outdated(ctx, objects).contains(&true)
    }

    /// Tells for each object whether it is a hook that could run now, and whose source asks for that.
    fn outdated(&self, ctx: StepContext, objects: &[ObjectState]) -> Vec<bool> {
        let store = ctx.run.inventories.store(ctx.index);
        let is_alone =
            objects.iter().all(|state| state.hook.is_some() || kinds::is_namespace_or_crd(&state.object.id))
                && ctx.run.options.selector().is_none();
        let is_outdated = |state: &ObjectState| {
            !self.due_phases(state, true).is_empty()
                && ctx.summaries[ctx.index].as_ref().is_some_and(|own| {
                    due::is_outdated(
                        state,
                        store.as_ref().map(|store| &store.entries),
                        is_alone,
                        &own.secrets,
                    )
                })
        };
        objects.iter().map(is_outdated).collect()
    }
}

/// Decides which hooks run, and puts every object in a wave. `unselected` has the hooks that `-l` leaves out.
pub fn schedule(
    ctx: StepContext,
    client: &Client,
    options: &ChangeOptions,
    mut facts: HookFacts,
    objects: &mut Vec<ObjectState>,
    unselected: Vec<SourceObject>,
) -> OtherMarkers {
    let mut others = OtherMarkers::default();
    if !facts.releases.is_empty() {
        // `--status` reports a hook only if the hook itself is outdated or pending.
        let has_writes = !ctx.run.command.is_status() && has_other_writes(ctx, client, options, objects);
        let is_update = |it: &ObjectState| it.hook.is_none() && it.is_open_write() && it.may_exist();
        facts.is_update = has_writes && objects.iter().any(is_update);
        facts.find_new_releases(ctx, objects);
        make_due(ctx, options, &facts, objects, has_writes);
        if ctx.run.options.selector().is_none() {
            let used: Vec<_> =
                objects.iter().filter_map(|state| Some(&state.due_hook()?.marker.as_ref()?.id)).collect();
            others.unused.extend(facts.own_markers().filter(|marker| !used.contains(&&marker.id)).cloned());
        } else if has_writes {
            for state in observe::resolve_without_reading(ctx.run, client, unselected) {
                let phases = facts.due_phases(&state, true).into_iter();
                others.postponed.extend(phases.filter_map(|phase| facts.new_marker(&state, phase)));
            }
        }
    }
    for Marker { hook, .. } in &others.postponed {
        ctx.warn(format!("-l leaves out the hook {hook}, which stays due for a later run"));
    }
    waves::assign(objects, ctx.step.inventory_namespace());
    others
}

/// A hook that is due in two phases is added once more.
fn make_due(
    ctx: StepContext,
    options: &ChangeOptions,
    facts: &HookFacts,
    objects: &mut Vec<ObjectState>,
    has_writes: bool,
) {
    let outdated = facts.outdated(ctx, objects);
    let outdated_hooks = || objects.iter().zip(&outdated).filter(|(_, is)| **is).map(|(state, _)| state);
    let outdated_jobs = outdated_hooks().filter(|state| state.is_hook_job());
    let busy_phases: BTreeSet<_> = outdated_jobs.flat_map(|job| facts.due_phases(job, true)).collect();
    // A pending hook that has been renamed must still run under its new name.
    let has_renamed = facts.own_markers().any(|marker| !facts.has_hook_of(marker));
    let has_edit = has_renamed || outdated_hooks().any(|state| !state.is_hook_job());
    let has_other_work = has_writes || has_edit && !ctx.run.command.is_status();
    let mut repeats = Vec::new();
    for (state, is_outdated) in objects.iter_mut().zip(outdated) {
        let Some(hook) = &state.hook else { continue };
        let mut phases = BTreeSet::from_iter(facts.due_phases(state, has_other_work || is_outdated));
        // A hook Job may need other hooks, such as its ServiceAccount. Helm creates those only for one phase.
        if !state.is_hook_job() && !busy_phases.is_empty() {
            let possible = facts.due_phases(state, true).into_iter();
            phases.extend(possible.filter(|phase| !hook.spec.is_helm || busy_phases.contains(phase)));
        }
        let mut runs = phases.into_iter().map(|phase| {
            let (mut run, found) = (state.clone(), facts.find_marker(state, phase).cloned());
            run.make_due(phase, found.is_some(), found.or_else(|| facts.new_marker(state, phase)), options);
            run
        });
        if let Some(first) = runs.next() {
            repeats.extend(runs);
            *state = first;
        }
    }
    objects.extend(repeats);
}

/// A write whose source is as before may change nothing, and must not start the hooks on every run.
/// A dry run tells.
fn has_other_writes(
    ctx: StepContext,
    client: &Client,
    options: &ChangeOptions,
    objects: &mut [ObjectState],
) -> bool {
    let is_write = |state: &&mut ObjectState| {
        state.hook.is_none() && state.is_open_write() && !(state.is_replacement() && state.has_same_source())
    };
    let mut writes: Vec<_> = objects.iter_mut().filter(is_write).collect();
    let (pending_writes, counters) = (&PendingWrites::default(), &Counters::default());
    let attempt = Attempt {
        ctx,
        client,
        options,
        pending_writes,
        counters,
        mode: WriteMode::Preflight,
        may_defer: false,
    };
    let in_doubt = |state: &&mut ObjectState| {
        let (Change::Send(write), Some(live)) = (state.change(), state.live().value()) else { return None };
        let is_unsure = write.is_in_doubt || drift::is_last_applied(state.source(), &live);
        let can_ask =
            write.preparation.is_none() && write.refusal.is_none() && attempt.allow_dry_run(state).is_ok();
        (is_unsure && can_ask && !options.force_apply).then(|| write.clone())
    };
    let Some(doubted) = writes.iter().map(in_doubt).collect::<Option<Vec<_>>>() else { return true };
    for (state, mut write) in writes.iter_mut().zip(doubted.clone()) {
        write.is_in_doubt = true;
        state.retry_with(Change::Send(write));
    }
    send::write(&attempt, writes.iter_mut().map(|state| &mut **state).collect());
    for (state, write) in writes.iter_mut().zip(doubted) {
        let is_needless = state.done().is_some() && !state.has_changed();
        state.retry_with(if is_needless { Change::Unchanged } else { Change::Send(write) });
    }
    writes.iter().any(|state| state.is_open_write())
}
