//! Turns the outcomes of a dry run into a diff, and into the changes that it puts up for approval.

use serde_json::Value;

use super::hand_edits;
use super::pending::PendingWrites;
use crate::approval::changes::ChangeSet;
use crate::cluster::client::Client;
use crate::drift::{diff, managed_fields};
use crate::k8s::json::Json;
use crate::k8s::live::StoredObject;
use crate::k8s::object::ObjectId;
use crate::plan::groups::Group;
use crate::plan::outcome::{Done, Outcome};
use crate::plan::references;
use crate::report::{Event, ObjectAction, Problem};
use crate::runner::report;
use crate::steps::step::Step;

pub struct Diff<'a> {
    pub client: &'a Client<'a>,
    pub step: &'a Step,
    /// What the step's inventory lists.
    pub listed: Vec<ObjectId>,
    pub is_status: bool,
}

impl Diff<'_> {
    /// Gives the generated objects that it has shown beside their successors.
    pub fn show(&self, group: &Group, all: &[Outcome]) -> Vec<ObjectId> {
        let (events, mut predecessors) = (self.client.events, Vec::new());
        for (outcome, done, mut report) in report::begin_group(events, self.step, group, all) {
            self.name_hand_edits(outcome, done);
            if self.is_status && outcome.hook.is_some() {
                // The status names a due hook as one that is not ready.
                report.action = ObjectAction::Skipped;
            } else if outcome.has_changed() || outcome.due_hook().is_some_and(|hook| hook.is_shown) {
                let [before, after] = sides(outcome, done);
                let earlier = if before.is_null() { self.find_predecessor(outcome, all) } else { None };
                predecessors.extend(earlier.iter().map(ObjectId::of));
                let shown = earlier.and_then(|earlier| events.masked_sides(earlier, after.clone()));
                // A hook that only runs again is no difference, whether its last run is there or gone.
                let anew = outcome.hook.as_ref().filter(|hook| hook.is_shown).map(|_| after.clone());
                let differs = (outcome.hook.is_none() || !before.is_null())
                    && events.attach_diff(&mut report, before, after);
                // The first apply of an object leaves kubectl's annotation, so the run calls it configured.
                let is_taken_over = || {
                    outcome.hook.is_none()
                        && !outcome.is_replacement()
                        && outcome.live().value().is_some_and(|live| managed_fields::is_unapplied(&live))
                };
                if !differs
                    && !anew.is_some_and(|after| events.attach_diff(&mut report, Value::Null, after))
                    && !is_taken_over()
                {
                    report.action = ObjectAction::Unchanged;
                }
                report.sides = shown.or(report.sides);
            }
            events.emit(self.step.index, Event::Object(report));
        }
        predecessors
    }

    /// What an `earlier` step writes may have to be written again, though it matches the live object now.
    pub fn propose(&self, objects: &[Outcome], earlier: &PendingWrites, proposal: &mut ChangeSet) {
        let is_written = |outcome: &&Outcome| {
            outcome.is_write()
                || outcome.has_changed()
                || outcome.due_hook().is_some()
                || earlier.has(&outcome.object.id)
        };
        for outcome in objects.iter().filter(is_written) {
            let differs = outcome.done().filter(|_| outcome.has_changed()).is_some_and(|done| {
                let [before, after] = sides(outcome, done);
                before.is_null() || diff::sides(before, after).is_some()
            });
            if outcome.is_replacement() && !differs && outcome.hook.is_none() && outcome.done().is_some() {
                let id = outcome.object.id.located();
                self.client.events.note(format!("a real run would replace {id}, though it does not differ"));
            }
            let is_shown = differs || outcome.is_replacement() || outcome.due_hook().is_some();
            let predecessor =
                if outcome.may_exist() { None } else { self.find_predecessor(outcome, objects) };
            proposal.add_write(self.step.index, outcome, predecessor, is_shown);
        }
    }

    /// An existing `create` object is left out, as the source has no say in it.
    fn name_hand_edits(&self, outcome: &Outcome, done: &Done) {
        let is_edited =
            |stored: &StoredObject| hand_edits::MANAGERS.iter().any(|manager| stored.mentions(manager));
        if !outcome.live().stored().is_some_and(is_edited) || done.action == ObjectAction::Skipped {
            return;
        }
        let ([live, after], id, events) = (sides(outcome, done), &outcome.object.id, self.client.events);
        events.secrets.learn(&live);
        for edit in hand_edits::describe(&outcome.object.value, &live, &after) {
            if self.is_status {
                events.add_finding(self.step.index, id, Problem::EditedByHand, &edit);
            } else {
                events.note(format!("{}: {edit}", id.located()));
            }
        }
    }

    /// A generated ConfigMap or Secret is compared with the live one that has another hash: the one
    /// that the step's workloads use or its inventory lists, or else the newest.
    fn find_predecessor(&self, outcome: &Outcome, objects: &[Outcome]) -> Option<Value> {
        let (new, resource) = outcome.address()?;
        let unhashed = new.without_hash()?;
        let is_earlier = |id: &ObjectId| id != new && id.without_hash().as_ref() == Some(&unhashed);
        let changed = objects.iter().filter(|other| other.change().is_write());
        let used = changed.flat_map(|other| {
            references::of(&other.live().value().unwrap_or_default(), &other.object.id.namespace)
        });
        let client = self.client.without_retries();
        let newest = || {
            let all = client.list_metadata(resource, &new.namespace).ok()?;
            let ids = all
                .iter()
                .map(|it| (it.text("/metadata/creationTimestamp"), resource.id(&new.namespace, it.name())));
            ids.filter(|(_, id)| is_earlier(id)).max().map(|(_, id)| id)
        };
        let earlier = used.chain(self.listed.iter().cloned()).find(is_earlier).or_else(newest)?;
        let live = client.get((&earlier, resource)).ok()??;
        client.events.secrets.learn(&live);
        Some(live)
    }
}

/// The live object, and what a real run would make of it.
fn sides(outcome: &Outcome, done: &Done) -> [Value; 2] {
    let live = if outcome.live().is_being_deleted() { None } else { outcome.live().value() };
    let mut after = done.stored.clone().unwrap_or_else(|| diff::predict(&outcome.object, live.as_ref()));
    if let (Some(write), Some(live)) = (outcome.change().write(), &live) {
        if write.command.is_server_side() && !write.is_handover {
            after = diff::finish_migration(&after, &outcome.object, live);
        }
        if let Some(preparation) = &write.preparation {
            preparation.apply_to(&mut after);
        }
    }
    [live.unwrap_or_default(), after]
}
