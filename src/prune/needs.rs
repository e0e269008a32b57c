//! Who needs which candidate. What a staying object needs stays too, and a user is deleted first.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::candidates::{Facts, KeepReason, PendingWrite, Prune, Surroundings, Verdict, known};
use crate::error::{ApiResult, Cause};
use crate::inventory::additions;
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, GroupKind};
use crate::k8s::marks;
use crate::k8s::object::ObjectId;
use crate::plan::references;

/// This bounds a circle of owner references. A pod is two owners away from its Deployment.
const MAX_OWNERS: usize = 8;

/// The kinds and namespaces to list for the users of an object.
pub fn user_lists(id: &ObjectId) -> Vec<(GroupKind, String)> {
    references::user_kinds(id).into_iter().map(|kind| (kind, id.namespace.clone())).collect()
}

/// The workloads of a namespace and the PVC of a volume are a must. The other lists may be forbidden.
pub fn require_user_lists(id: &ObjectId, surroundings: &Surroundings) -> ApiResult<()> {
    for list @ (kind, namespace) in &user_lists(id) {
        let is_required =
            kinds::WORKLOADS.contains(kind) && !namespace.is_empty() || id.group_kind() == kinds::PV;
        match known(surroundings.users.get(list)) {
            Err(error) if is_required || error.cause != Cause::Forbidden => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Candidates are known by their positions.
pub struct Needs(Vec<Need>);

struct Need {
    user: ObjectId,
    /// The candidate with which the user goes. A user that stays in any case has none.
    goes_with: Option<usize>,
    needed: usize,
    /// The order of the two deletes matters.
    is_ordered: bool,
}

impl Needs {
    /// Of several users, the first one that is found here is the one that a note names.
    pub fn find(prune: &Prune, facts: &Facts, verdicts: &[Verdict]) -> Self {
        if !verdicts.iter().any(|verdict| matches!(verdict, Verdict::Delete(_))) {
            return Self(Vec::new());
        }
        let mut finder = Finder::new(prune, facts);
        finder.add_live_users();
        for (id, object) in prune.wanted() {
            for needed in &object.needs {
                finder.add(id, None, &kinds::guess_id(needed, &id.namespace));
            }
            finder.add_containers(id, None);
        }
        for (at, (candidate, verdict)) in prune.candidates.iter().zip(verdicts).enumerate() {
            if matches!(verdict, Verdict::Forget) {
                continue;
            }
            finder.add_containers(&candidate.id, Some(at));
            // An inventory has to outlast what it lists.
            if !matches!(verdict, Verdict::Keep(reason) if reason.is_for_good()) {
                for (name, _) in candidate.entries.iter().flat_map(|(step, _)| &prune.steps[*step].inventory)
                {
                    finder.add_containers(&name.id(), Some(at));
                }
            }
        }
        finder.add_custom_objects();
        // A controller may copy a mark to what it owns.
        let is_marked = |object: &&Value| {
            (marks::against_delete(object).is_some() || additions::is_marked(object))
                && object.owner_references().is_empty()
        };
        for id in facts.surroundings.contents.values().flatten().flatten().filter(is_marked).map(ObjectId::of)
        {
            finder.add_containers(&id, prune.position(&id));
        }
        for id in facts.other_inventories.iter().flat_map(|others| others.ids()) {
            finder.add_containers(&id, prune.position(&id));
        }
        Self(finder.needs)
    }

    pub fn keep_what_is_needed(&self, prune: &Prune, verdicts: &mut [Verdict]) {
        let by_user = self.grouped_by(|need| need.goes_with);
        let kept = (0..verdicts.len()).filter(|at| !matches!(verdicts[*at], Verdict::Delete(_)));
        let mut staying: VecDeque<_> = [None].into_iter().chain(kept.map(Some)).collect();
        while let Some(user) = staying.pop_front() {
            for Need { user, needed, .. } in by_user.get(&user).into_iter().flatten() {
                if let Verdict::Delete(_) = verdicts[*needed] {
                    let reason = if kinds::is_namespace_or_crd(&prune.candidates[*needed].id) {
                        KeepReason::Contains
                    } else {
                        KeepReason::UsedBy
                    };
                    verdicts[*needed] = Verdict::Keep(reason(user.clone()));
                    staying.push_back(Some(*needed));
                }
            }
        }
    }

    /// The turn of each candidate: its own, or for one that is deleted, the next after its last user's.
    pub fn put_users_first<T: Copy + Ord>(
        &self,
        verdicts: &[Verdict],
        own: impl Fn(usize) -> T,
        next: impl Fn(T) -> T,
    ) -> Vec<T> {
        let by_needed = self.grouped_by(|need| need.needed);
        let goes = |at: &usize| matches!(verdicts[*at], Verdict::Delete(_));
        let users = |at: usize| {
            let needs = by_needed.get(&at).filter(|_| goes(&at)).into_iter().flatten();
            needs.filter(|need| need.is_ordered).filter_map(|need| need.goes_with).filter(goes)
        };
        let mut turns: Vec<_> = (0..verdicts.len()).map(own).collect();
        // This is a depth-first walk, which comes back to a candidate once its users have their turns.
        let mut is_seen = vec![false; verdicts.len()];
        let mut stack: Vec<_> = (0..verdicts.len()).map(|at| (at, false)).collect();
        while let Some((at, is_back)) = stack.pop() {
            if is_back {
                turns[at] = users(at).map(|user| next(turns[user])).fold(turns[at], T::max);
            } else if !std::mem::replace(&mut is_seen[at], true) {
                stack.push((at, true));
                stack.extend(users(at).map(|user| (user, false)));
            }
        }
        turns
    }

    fn grouped_by<K: Eq + std::hash::Hash>(&self, key: impl Fn(&Need) -> K) -> HashMap<K, Vec<&Need>> {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for need in &self.0 {
            groups.entry(key(need)).or_default().push(need);
        }
        groups
    }
}

enum Fate {
    Stays,
    GoesWith(usize),
    Gone,
}

struct Finder<'a> {
    prune: &'a Prune<'a>,
    facts: &'a Facts,
    candidates_by_uid: HashMap<&'a str, usize>,
    listed_by_uid: HashMap<&'a str, &'a Value>,
    /// The candidates that are CRDs, by the group and kind that each defines.
    crds: HashMap<(&'a str, &'a str), &'a ObjectId>,
    needs: Vec<Need>,
}

impl<'a> Finder<'a> {
    fn new(prune: &'a Prune, facts: &'a Facts) -> Self {
        let (mut candidates_by_uid, mut crds) = (HashMap::new(), HashMap::new());
        for (at, id) in prune.candidates.iter().map(|candidate| &candidate.id).enumerate() {
            let Some(live) = facts.live(id) else { continue };
            candidates_by_uid.insert(live.uid(), at);
            if id.group_kind() == kinds::CRD {
                crds.insert((live.text("/spec/group"), live.text("/spec/names/kind")), id);
            }
        }
        let listed = facts.surroundings.users.values().flatten().flatten();
        let contained = facts.surroundings.contents.values().flatten().flatten();
        let listed_by_uid = contained.chain(listed).map(|object| (object.uid(), object)).collect();
        Self { prune, facts, candidates_by_uid, listed_by_uid, crds, needs: Vec::new() }
    }

    fn add(&mut self, user: &ObjectId, goes_with: Option<usize>, needed: &ObjectId) {
        if let Some(at) = self.prune.position(needed).filter(|at| Some(*at) != goes_with) {
            let is_ordered = !references::is_deleted_with(user, needed);
            self.needs.push(Need { user: user.clone(), goes_with, needed: at, is_ordered });
        }
    }

    fn add_containers(&mut self, id: &ObjectId, goes_with: Option<usize>) {
        // The default ServiceAccount comes and goes with its Namespace, whoever has added to it.
        if (id.group_kind(), id.name.as_str()) != (kinds::SERVICE_ACCOUNT, "default") {
            self.add(id, goes_with, &kinds::namespace_id(&id.namespace));
        }
        if let Some(crd) = self.crds.get(&id.group_kind()).copied() {
            self.add(id, goes_with, crd);
        }
    }

    fn add_live_users(&mut self) {
        let Self { prune, facts, .. } = *self;
        let listed = facts.surroundings.users.values().flatten().flatten();
        let candidates = prune.candidates.iter().filter_map(|candidate| facts.live(&candidate.id));
        for object in listed.chain(candidates).filter(|object| is_active(object)) {
            let user = ObjectId::of(object);
            let goes_with = match self.fate(object) {
                // What a pending write leaves it needing is in its source.
                _ if facts.pending.contains_key(&user) => continue,
                Fate::Gone => continue,
                Fate::GoesWith(at) => Some(at),
                Fate::Stays => None,
            };
            let namespace = prune.position(&kinds::namespace_id(&user.namespace));
            for needed in references::of(object, &user.namespace) {
                // A cluster-scoped object, such as a volume, is free once its user's Namespace has gone.
                self.add(&user, goes_with.or(namespace.filter(|_| needed.namespace.is_empty())), &needed);
            }
        }
    }

    /// Each stored object needs its CRD, unless it goes by itself, with its owner or with its Namespace.
    fn add_custom_objects(&mut self) {
        let Self { prune, facts, .. } = *self;
        let crds = facts.surroundings.contents.iter().filter(|(id, _)| id.group_kind() == kinds::CRD);
        for (crd, objects) in crds {
            for object in objects.iter().flatten().filter(|object| !object.is_being_deleted()) {
                let (user, namespace) = (ObjectId::of(object), kinds::namespace_id(object.namespace()));
                let goes_with = match self.fate(object) {
                    Fate::GoesWith(at) => Some(at),
                    Fate::Stays if !facts.is_deleted(&namespace) => prune.position(&namespace),
                    Fate::Stays | Fate::Gone => continue,
                };
                self.add(&user, goes_with, crd);
            }
        }
    }

    /// Follows the owners of a live object, as the garbage collector would.
    fn fate(&self, mut object: &'a Value) -> Fate {
        let mut uid = object.uid();
        for _ in 0..MAX_OWNERS {
            if let Some(at) = self.candidates_by_uid.get(uid) {
                let is_deleted = self.facts.is_deleted(&self.prune.candidates[*at].id);
                return if is_deleted { Fate::Gone } else { Fate::GoesWith(*at) };
            }
            if self.facts.pending.get(&ObjectId::of(object)) == Some(&PendingWrite::Awaited) {
                return Fate::Gone;
            }
            let [owner] = &object.owner_references()[..] else { break };
            uid = owner.uid;
            match self.listed_by_uid.get(uid) {
                Some(listed) => object = listed,
                None if self.candidates_by_uid.contains_key(uid) => {}
                None if self.was_listed(&ObjectId::of_owner(owner, object.namespace())) => return Fate::Gone,
                None => break,
            }
        }
        Fate::Stays
    }

    fn was_listed(&self, owner: &ObjectId) -> bool {
        let kind = kinds::WORKLOADS.into_iter().find(|kind| *kind == owner.group_kind());
        let is_read =
            |kind, scope: &str| known(self.facts.surroundings.users.get(&(kind, scope.into()))).is_ok();
        kind.is_some_and(|kind| is_read(kind, &owner.namespace) || is_read(kind, ""))
    }
}

/// A pod that has ended or is terminating uses nothing, and neither does an old ReplicaSet.
fn is_active(object: &Value) -> bool {
    match object.kind() {
        "Pod" => !object.is_being_deleted() && !["Succeeded", "Failed"].contains(&object.phase()),
        "ReplicaSet" => object.at("/spec/replicas") != 0 || object.owner_references().is_empty(),
        _ => true,
    }
}
