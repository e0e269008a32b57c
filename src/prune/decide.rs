//! The one place that decides what `--prune` and `--delete` delete, and in which order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::candidates::{Candidate, Facts, KeepReason, Prune, Settled, Verdict, known};
use super::cascade::{self, DATA_KINDS, Loss};
use super::needs::{self, Needs};
use crate::command::Removal;
use crate::hooks::annotations::{Order, Phase};
use crate::inventory::format::InventoryName;
use crate::inventory::{additions, ownership};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::k8s::{kinds, marks};
use crate::plan::batches::{self, Batch};
use crate::plan::groups::{self, Stage};

/// Verdicts that are carried out side by side, each with the position of its candidate.
pub struct Round {
    /// The steps of one level go side by side, from level 0 on.
    pub level: usize,
    pub verdicts: Vec<(usize, Verdict)>,
}

/// Gives each candidate that is not settled yet its verdict. The rounds are in order.
pub fn plan_prune(prune: &Prune, facts: &Facts) -> Vec<Round> {
    let judge = |candidate| {
        judge_alone(prune, candidate, facts).unwrap_or_else(|| judge_surroundings(prune, candidate, facts))
    };
    let mut verdicts: Vec<_> = prune.candidates.iter().map(judge).collect();
    let needs = Needs::find(prune, facts, &verdicts);
    needs.keep_what_is_needed(prune, &mut verdicts);
    leave_to_other_deletes(prune, &mut verdicts);

    let levels = levels(prune, facts);
    let own_turn = |at: usize| Turn::of(&prune.candidates[at], &verdicts[at], &levels, facts);
    let turns = needs.put_users_first(&verdicts, own_turn, Turn::next);
    let mut rounds: BTreeMap<Turn, Vec<_>> = BTreeMap::new();
    for (at, (turn, verdict)) in turns.into_iter().zip(verdicts).enumerate() {
        if !facts.settled.contains_key(&prune.candidates[at].id) {
            rounds.entry(turn).or_default().push((at, verdict));
        }
    }
    rounds.into_iter().map(|(turn, verdicts)| Round { level: turn.level, verdicts }).collect()
}

/// The verdict, unless it depends on the object's surroundings.
pub fn judge_alone(prune: &Prune, candidate: &Candidate, facts: &Facts) -> Option<Verdict> {
    match facts.settled.get(&candidate.id) {
        Some(Settled::Deleted) => return Some(Verdict::Forget),
        Some(Settled::As(verdict)) => return Some(verdict.clone()),
        None => {}
    }
    if let Some(step) = candidate.wanted_by {
        return Some(judge_wanted(prune, candidate, step, facts));
    }
    let live = match known(facts.live.get(&candidate.id)) {
        Ok(Some((_, live))) => live,
        Ok(None) => return Some(Verdict::Forget),
        Err(error) => return Some(Verdict::Unreadable(error)),
    };
    if candidate.source.is_none()
        && prune.selector.is_some_and(|selector| !selector.matches(&live["metadata"]["labels"]))
    {
        return Some(Verdict::Ignore);
    }
    // A chart may render a hook only until it has run, so Helm never takes one for a leftover.
    if !prune.removal.is_delete() && Order::of(live).hook.is_some_and(|hook| hook.is_helm) {
        return Some(Verdict::Ignore);
    }
    if !is_listed(candidate, live) && !is_ours_though_unlisted(prune, candidate, live) {
        let reason =
            if candidate.source.is_some() { KeepReason::NeverApplied } else { KeepReason::Recreated };
        return Some(Verdict::Keep(reason));
    }
    match facts
        .other_inventories
        .as_ref()
        .map_err(Clone::clone)
        .and_then(|others| others.listing(&candidate.id, live.uid()))
    {
        Ok(Some(other)) => return Some(Verdict::Keep(KeepReason::ListedBy(other.clone()))),
        Err(error) => return Some(Verdict::Unreadable(error)),
        Ok(None) => {}
    }
    match (reason_to_keep(prune, candidate, live), prune.removal) {
        (Some(_), Removal::None) => Some(Verdict::Ignore),
        (None, Removal::None) => Some(Verdict::LeftOver),
        (reason, _) => reason.map(Verdict::Keep),
    }
}

fn is_listed(candidate: &Candidate, live: &Value) -> bool {
    candidate.entries.iter().any(|(_, entry)| ownership::entry_matches(entry, live))
}

/// Whether `--delete` may take a rendered object that no inventory lists. With an inventory it has to be the very
/// source, and there has to be a reason why it is not listed: the list is empty, or it is data that was let go.
fn is_ours_though_unlisted(prune: &Prune, candidate: &Candidate, live: &Value) -> bool {
    candidate.source.is_some_and(|source| match &prune.steps[candidate.step].inventory {
        None => ownership::was_applied(source, live),
        Some((_, entries)) => {
            (entries.is_empty() || DATA_KINDS.contains(&candidate.id.group_kind()))
                && ownership::was_written_from(source, live)
        }
    })
}

/// Decides about an object that the source of `step` still has.
fn judge_wanted(prune: &Prune, candidate: &Candidate, step: usize, facts: &Facts) -> Verdict {
    let name = prune.steps[step].name.clone();
    if prune.has_moved(candidate) {
        // The keep mark of a `create` object never reaches the cluster, so no inventory may list one.
        let has_keep_mark =
            prune.steps[step].desired.get(&candidate.id).is_some_and(|it| it.keep_mark.is_some());
        return match known(facts.live.get(&candidate.id)) {
            Ok(Some((_, live))) if is_listed(candidate, live) && !has_keep_mark => Verdict::HandOver(step),
            Ok(_) => Verdict::Forget,
            Err(_) => Verdict::Ignore,
        };
    }
    match (prune.removal, other_listing(candidate, facts)) {
        _ if step == candidate.step => Verdict::Ignore,
        (Removal::Delete | Removal::DeleteData, _) => Verdict::Keep(KeepReason::SharedWith(name)),
        (_, Some(_)) => Verdict::Forget,
        (Removal::Prune, None) => Verdict::Keep(KeepReason::MovedTo(name)),
        (Removal::None, None) => Verdict::Ignore,
    }
}

fn other_listing<'a>(candidate: &Candidate, facts: &'a Facts) -> Option<&'a InventoryName> {
    let uid = candidate.entries.iter().find_map(|(_, entry)| entry.uid.as_deref())?;
    facts.other_inventories.as_ref().ok()?.listing(&candidate.id, uid).ok()?
}

/// Why an object of ours stays for good.
fn reason_to_keep(prune: &Prune, candidate: &Candidate, live: &Value) -> Option<KeepReason> {
    let removal = prune.removal;
    let was_found = candidate.entries.iter().any(|(_, entry)| entry.was_created_by_others());
    if let Some(author) = additions::author(live, was_found) {
        return Some(KeepReason::Protected(Loss::FieldsOf(author.into()), removal));
    }
    let is_kept_data = DATA_KINDS.contains(&candidate.id.group_kind()) && removal != Removal::DeleteData;
    let data = is_kept_data.then_some(KeepReason::Protected(Loss::OwnData, removal));
    if removal.is_delete() {
        // If discovery has failed, a source stands under both of the ids that it could have.
        let in_source =
            prune.steps.iter().find_map(|step| step.desired.get(&candidate.id)?.keep_mark.clone());
        in_source.or_else(|| marks::against_delete(live)).map(KeepReason::Marked).or(data)
    } else {
        data.or(marks::against_prune(live).map(KeepReason::Marked))
    }
}

/// Whether something still needs the object is decided later, for all candidates at once.
fn judge_surroundings(prune: &Prune, Candidate { id, step, .. }: &Candidate, facts: &Facts) -> Verdict {
    let judge = || {
        if let Some(stuck) = facts.stuck_ahead_of(*step) {
            return Err(KeepReason::Behind(stuck.clone()));
        }
        if facts.kept_in_diff.contains(id) {
            return Err(KeepReason::NotApproved);
        }
        let around = &facts.surroundings;
        if kinds::is_namespace_or_crd(id) {
            known(around.contents.get(id)).map_err(|error| KeepReason::Unknown("what is in it", error))?;
        }
        needs::require_user_lists(id, around)
            .map_err(|error| KeepReason::Unknown("whether it is in use", error))?;
        let live = facts.live(id).unwrap_or(&Value::Null);
        let cascade = known(around.owner_graphs.get(&id.namespace)).and_then(|graph| graph.cascade(live));
        let mut cascade =
            cascade.map_err(|error| KeepReason::Unknown("what would be garbage-collected with it", error))?;
        // A user may be allowed to list the PVCs of a namespace, and not those of the cluster.
        let lasting =
            around.contents.get(id).into_iter().flatten().flatten().filter(|it| !cascade::is_ephemeral(it));
        cascade.data.extend(lasting.map(ObjectId::of).filter(|id| id.group_kind() == kinds::PVC));
        match cascade.loss.clone() {
            Some(loss) if prune.removal != Removal::DeleteData => {
                Err(KeepReason::WouldTake(loss, prune.removal))
            }
            _ => Ok(cascade),
        }
    };
    judge().map_or_else(Verdict::Keep, Verdict::Delete)
}

/// An object that is deleted anyway, by itself or with its Namespace, is neither detached nor said to stay.
fn leave_to_other_deletes(prune: &Prune, verdicts: &mut [Verdict]) {
    let is_deleted: Vec<_> = verdicts.iter().map(|verdict| matches!(verdict, Verdict::Delete(_))).collect();
    let goes = |id: &ObjectId| {
        [id, &kinds::namespace_id(&id.namespace)]
            .iter()
            .any(|id| prune.position(id).is_some_and(|at| is_deleted[at]))
    };
    for (verdict, candidate) in verdicts.iter_mut().zip(&prune.candidates) {
        match verdict {
            Verdict::Delete(cascade) => {
                cascade.detached.retain(|dependent| !goes(&ObjectId::of(dependent)));
                cascade.left_claims.retain(|claim| !goes(claim));
            }
            Verdict::Keep(_) if goes(&candidate.id) => *verdict = Verdict::Forget,
            _ => {}
        }
    }
}

/// A step goes after those that depend on it. An object may need a controller of any earlier step, whether or
/// not that is declared, if it has a finalizer, is of a custom kind, or can contain such objects. A step with
/// delete hooks has a level to itself, as those may need or remove anything.
fn levels(prune: &Prune, facts: &Facts) -> Vec<usize> {
    let needs_controller = |Candidate { id, .. }: &&Candidate| {
        let has_finalizer = |live: &Value| !live.list("/metadata/finalizers").is_empty();
        facts.live(id).is_some_and(|live| {
            has_finalizer(live) || !kinds::is_built_in_group(&id.group) || kinds::is_namespace_or_crd(id)
        })
    };
    let needy: HashSet<_> = prune.candidates.iter().filter(needs_controller).map(|it| it.step).collect();
    let (mut levels, mut lowest, mut highest) = (vec![0; prune.steps.len()], 0, 0);
    for (index, step) in prune.steps.iter().enumerate().rev() {
        let has_hooks = step.sources_with_delete_hooks().is_some();
        levels[index] = levels[index].max(if has_hooks { highest + 1 } else { 0 }).max(lowest);
        for earlier in &step.depends_on {
            levels[*earlier] = levels[*earlier].max(levels[index] + 1);
        }
        // The object may have to wait for its users, which can be in any later step.
        highest = levels[index].max(highest);
        if has_hooks || needy.contains(&index) {
            lowest = highest + 1;
        }
    }
    levels
}

/// The last field puts a custom resource before the built-in kinds, as it may need its operator to run a finalizer.
type Rank = (Option<(Phase, i64)>, Stage, Batch, bool);

/// Objects go in the reverse of the order in which they came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    level: usize,
    /// What stays is reported after the level's deletes, since one that fails can add to it.
    stays: bool,
    rank: Option<Reverse<Rank>>,
    delay: usize,
}

impl Turn {
    fn of(
        candidate @ Candidate { id, step, .. }: &Candidate,
        verdict: &Verdict,
        levels: &[usize],
        facts: &Facts,
    ) -> Self {
        let stays = !matches!(verdict, Verdict::Delete(_));
        let rank = Reverse((
            facts.wave(candidate),
            groups::stage_by_kind(id),
            batches::batch_of(id),
            !kinds::is_built_in_group(&id.group),
        ));
        Self { level: levels[*step], stays, rank: (!stays).then_some(rank), delay: 0 }
    }

    fn next(self) -> Self {
        Self { delay: self.delay + 1, ..self }
    }
}
