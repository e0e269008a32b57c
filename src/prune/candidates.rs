//! The objects that are up for deletion, what is known about them, and what can become of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde_json::Value;

use super::cascade::{Cascade, Loss, OwnerGraphs};
use crate::command::Removal;
use crate::error::{ApiError, ApiResult};
use crate::hooks::annotations::Phase;
use crate::hooks::{due, waves};
use crate::inventory::format::{Inventory, InventoryEntry, InventoryName, OtherInventories};
use crate::k8s::kinds::GroupKind;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::resource::ApiResource;
use crate::k8s::selector::Selector;
use crate::render::summary::{Desired, ObjectSummary};

/// What the steps of a plan want and list. `candidates` follows from that alone.
pub struct Prune<'a> {
    pub removal: Removal,
    pub selector: Option<&'a Selector>,
    pub steps: Vec<PruneStep<'a>>,
    /// In the order of their ids.
    pub candidates: Vec<Candidate<'a>>,
}

pub struct PruneStep<'a> {
    pub name: String,
    pub role: Role<'a>,
    /// The positions of the earlier steps that have to outlast it.
    pub depends_on: Vec<usize>,
    pub desired: Desired<'a>,
    pub inventory: Option<(InventoryName, Inventory)>,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// The run has applied the step, so what its inventory lists beyond its render is left over.
    Applied,
    /// The step is a target of `--delete`, which takes these objects and those of its inventory.
    Deleted(&'a [Object]),
    /// The step has failed or was left out. It loses nothing, and what it renders stays.
    Untouched,
}

pub struct Candidate<'a> {
    pub id: ObjectId,
    /// The earliest step that lists or renders it.
    pub step: usize,
    /// Each entry comes with the step whose inventory has it.
    pub entries: Vec<(usize, InventoryEntry)>,
    /// Under `--delete`, what a target renders.
    pub source: Option<&'a Object>,
    /// A step that still wants the object.
    pub wanted_by: Option<usize>,
}

impl<'a> Prune<'a> {
    pub fn new(removal: Removal, selector: Option<&'a Selector>, steps: Vec<PruneStep<'a>>) -> Self {
        let mut found = BTreeMap::new();
        for (index, step) in steps.iter().enumerate() {
            let entries = step.inventory.iter().flat_map(|(_, entries)| entries);
            let (sources, entries): (&[Object], Vec<_>) = match step.role {
                Role::Applied => (&[], entries.filter(|(id, _)| !step.desired.contains_key(id)).collect()),
                Role::Deleted(sources) => (sources, entries.collect()),
                Role::Untouched => continue,
            };
            let new = |id: &ObjectId| Candidate {
                id: id.clone(),
                step: index,
                entries: Vec::new(),
                source: None,
                wanted_by: None,
            };
            for (id, entry) in entries {
                found.entry(id.clone()).or_insert_with(|| new(id)).entries.push((index, entry.clone()));
            }
            for source in sources {
                found
                    .entry(source.id.clone())
                    .or_insert_with(|| new(&source.id))
                    .source
                    .get_or_insert(source);
            }
        }
        let mut prune =
            Self { removal, selector, steps: Vec::new(), candidates: found.into_values().collect() };
        steps.into_iter().for_each(|step| prune.add_step(step));
        prune
    }

    /// A step that is added later, such as a skipped dependency, brings no candidates of its own.
    pub fn add_step(&mut self, step: PruneStep<'a>) {
        for (id, _) in step.wanted() {
            let Some(at) = self.position(id) else { continue };
            // An applied step can take the entry over, and the more so if it has an inventory.
            let rank = |step: &PruneStep| (matches!(step.role, Role::Applied), step.inventory.is_some());
            if self.candidates[at].wanted_by.is_none_or(|earlier| rank(&self.steps[earlier]) < rank(&step)) {
                self.candidates[at].wanted_by = Some(self.steps.len());
            }
        }
        self.steps.push(step);
    }

    pub fn position(&self, id: &ObjectId) -> Option<usize> {
        self.candidates.binary_search_by(|candidate| candidate.id.cmp(id)).ok()
    }

    /// Whether the candidate has moved to a step that the run has applied.
    pub fn has_moved(&self, candidate: &Candidate) -> bool {
        candidate.wanted_by.is_some_and(|step| matches!(self.steps[step].role, Role::Applied))
    }

    /// The objects that the steps want to stay.
    pub fn wanted(&self) -> impl Iterator<Item = (&ObjectId, &ObjectSummary)> {
        self.steps.iter().flat_map(PruneStep::wanted)
    }
}

impl<'a> PruneStep<'a> {
    /// The sources of a target of `--delete`, if it has a hook for that.
    pub fn sources_with_delete_hooks(&self) -> Option<&'a [Object]> {
        let Role::Deleted(sources) = self.role else { return None };
        sources.iter().any(|source| due::is_delete_hook(&source.value)).then_some(sources)
    }

    /// A target of `--delete` wants only what `-l` leaves out.
    fn wanted(&self) -> impl Iterator<Item = (&ObjectId, &ObjectSummary)> {
        let is_deleted = matches!(self.role, Role::Deleted(_));
        self.desired
            .iter()
            .map(|(id, object)| (id, *object))
            .filter(move |(_, object)| !(is_deleted && object.is_selected))
    }
}

/// What the cluster has said. A fact that is missing, or could not be read, keeps its object.
pub struct Facts {
    /// `None` for a candidate that is gone for certain.
    pub live: HashMap<ObjectId, ApiResult<Option<(ApiResource, Value)>>>,
    pub other_inventories: ApiResult<OtherInventories>,
    pub surroundings: Surroundings,
    /// In a preview, the objects that a real run would have written by now.
    pub pending: HashMap<ObjectId, PendingWrite>,
    /// The candidates that the run is done with.
    pub settled: HashMap<ObjectId, Settled>,
    /// For each step that has one, an object that is still being deleted, or that has failed to go before an earlier wave.
    pub stuck: BTreeMap<usize, ObjectId>,
    /// What the approved diff has kept for now.
    pub kept_in_diff: BTreeSet<ObjectId>,
}

/// The facts that are read only for a candidate which could be deleted.
#[derive(Default)]
pub struct Surroundings {
    /// The objects that may use a candidate, by kind and namespace.
    pub users: BTreeMap<(GroupKind, String), ApiResult<Vec<Value>>>,
    pub owner_graphs: OwnerGraphs,
    /// The metadata of all that a Namespace or a CRD has.
    pub contents: HashMap<ObjectId, ApiResult<Vec<Value>>>,
}

pub enum Settled {
    Deleted,
    /// The verdict stands in every later plan.
    As(Verdict),
}

#[derive(Clone, Copy, PartialEq)]
pub enum PendingWrite {
    Sent,
    /// The step has checks or `--wait`, so the old pods would have made way too.
    Awaited,
}

impl Surroundings {
    pub fn update(&mut self, newer: Self) {
        self.users.extend(newer.users);
        self.owner_graphs.extend(newer.owner_graphs);
        self.contents.extend(newer.contents);
    }
}

impl Facts {
    /// A stuck object may need whatever is left of its own step and of the earlier ones.
    pub fn stuck_ahead_of(&self, step: usize) -> Option<&ObjectId> {
        self.stuck.range(step..).map(|(_, id)| id).next()
    }

    /// The wave in which the object came.
    pub fn wave(&self, candidate: &Candidate) -> Option<(Phase, i64)> {
        waves::of_source(candidate.source.map(|source| &source.value).or(self.live(&candidate.id))?)
    }

    pub fn is_deleted(&self, id: &ObjectId) -> bool {
        matches!(self.settled.get(id), Some(Settled::Deleted))
    }

    pub fn live(&self, id: &ObjectId) -> Option<&Value> {
        self.live.get(id)?.as_ref().ok()?.as_ref().map(|(_, live)| live)
    }
}

/// A fact that nobody has read counts as one that could not be read.
pub fn known<T>(fact: Option<&ApiResult<T>>) -> ApiResult<&T> {
    fact.ok_or_else(|| ApiError::other("it was not read"))?.as_ref().map_err(Clone::clone)
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Delete(Cascade),
    Keep(KeepReason),
    /// `--prune` would delete it, and the run has no such flag.
    LeftOver,
    /// It leaves the inventory without a note, mostly because it is gone.
    Forget,
    /// It has moved to the step with this index, whose inventory takes the entry.
    HandOver(usize),
    Unreadable(ApiError),
    /// It is none of this run's business, and its entry stays.
    Ignore,
}

#[derive(Clone, Debug)]
pub enum KeepReason {
    /// The source has its name, but nothing shows that the step has applied it.
    NeverApplied,
    /// Someone else has created it since it was listed.
    Recreated,
    Marked(String),
    ListedBy(InventoryName),
    /// A step that is not being deleted has it too.
    SharedWith(String),
    /// It is data itself, or the source only added to it.
    Protected(Loss, Removal),

    // The reasons below may pass, so the object stays in the inventory.
    /// It has moved to a step that this run has not applied.
    MovedTo(String),
    UsedBy(ObjectId),
    /// It is the Namespace or the CRD of an object that stays.
    Contains(ObjectId),
    WouldTake(Loss, Removal),
    /// A fact could not be read. The text says which.
    Unknown(&'static str, ApiError),
    /// An object that may need it is stuck in its own deletion.
    Behind(ObjectId),
    /// The approved diff kept it.
    NotApproved,
}

impl KeepReason {
    /// Whether the object leaves the inventory, so that no later run deletes it.
    pub fn is_for_good(&self) -> bool {
        use KeepReason::*;
        matches!(self, NeverApplied | Recreated | Marked(_) | ListedBy(_) | SharedWith(_) | Protected(..))
    }
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverApplied => f.write_str("nothing shows that this step has applied it"),
            Self::Recreated => f.write_str("someone else has created it since it was applied"),
            Self::Marked(mark) => write!(f, "it has the keep mark {mark}"),
            Self::ListedBy(inventory) => write!(f, "the inventory {inventory} lists it too"),
            Self::SharedWith(step) => write!(f, "the source of {step} has it too"),
            Self::Protected(loss @ Loss::FieldsOf(_), _) => write!(f, "{loss}"),
            Self::Protected(loss, Removal::Delete) | Self::WouldTake(loss, Removal::Delete) => {
                write!(f, "{loss}; --delete-data deletes it too")
            }
            Self::Protected(loss, _) => write!(f, "{loss}; delete it by hand"),
            Self::WouldTake(loss, _) => write!(f, "{loss}"),
            Self::MovedTo(step) => write!(f, "it has moved to {step}, which this run has not applied"),
            Self::UsedBy(user) => write!(f, "it is still in use by {}", user.kubectl_name()),
            Self::Contains(id) => write!(f, "{} has to stay", id.located()),
            Self::Unknown(question, error) => write!(f, "cannot tell {question}: {error}"),
            Self::NotApproved => f.write_str("the approved diff did not delete it"),
            Self::Behind(id) => write!(f, "{} has yet to go, and may need it", id.kubectl_name()),
        }
    }
}
