//! The order inside a group, and how a batch is spread over kubectl processes.

use std::collections::BTreeSet;

use super::mode::{self, KubectlCommand};
use crate::drift::nulls;
use crate::k8s::kinds::{self, ADMISSION, RBAC};
use crate::k8s::object::ObjectId;
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;

/// Objects of one batch do not depend on each other, so they can be sent side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Batch {
    /// What admission looks up when other objects arrive.
    Rules,
    /// What workloads refer to.
    Support,
    /// Workloads, and custom resources, which may be anything.
    Workloads,
}

pub fn batch_of(id: &ObjectId) -> Batch {
    match id.group_kind() {
        ("", "ResourceQuota" | "LimitRange" | "ServiceAccount") | (RBAC, "Role" | "ClusterRole") => {
            Batch::Rules
        }
        (group, kind) if kinds::is_built_in_group(group) && kind.ends_with("Class") => Batch::Rules,
        kinds::POD | kinds::REPLICATION_CONTROLLER | (ADMISSION, "ValidatingAdmissionPolicyBinding") => {
            Batch::Workloads
        }
        ("" | RBAC | ADMISSION, _) => Batch::Support,
        _ => Batch::Workloads,
    }
}

/// The `members` in the order of their batches.
pub fn sorted(objects: &[Outcome], members: &[usize]) -> Vec<usize> {
    let mut sorted = members.to_vec();
    sorted.sort_by_key(|at| batch_of(&objects[*at].object.id));
    sorted
}

/// The part of a group's pending `members` to write now. What needs no write goes with the first part.
pub fn next(objects: &[Outcome], members: &[usize]) -> Vec<usize> {
    let (batch_at, mut sorted) = (|at: &usize| batch_of(&objects[*at].object.id), sorted(objects, members));
    let writes: Vec<_> = sorted.iter().copied().filter(|at| objects[*at].change().is_write()).collect();
    // One kubectl call keeps the order by itself.
    if fit_in_one_call(writes.iter().map(|at| &objects[*at])) {
        return sorted;
    }
    let first = writes.first().map(batch_at);
    // Accounts and roles matter only to bindings and token Secrets, so the other support need not wait for them.
    let mut rules = writes.iter().filter(|at| batch_at(at) == Batch::Rules).map(|at| &objects[*at].object.id);
    let has_only_accounts = rules.all(|id| id.group == RBAC || id.group_kind() == kinds::SERVICE_ACCOUNT);
    let may_join = |at: &usize| {
        let id = &objects[*at].object.id;
        has_only_accounts
            && batch_at(at) == Batch::Support
            && id.group != RBAC
            && id.group_kind() != kinds::SECRET
    };
    sorted.retain(|at| !objects[*at].change().is_write() || Some(batch_at(at)) == first || may_join(at));
    sorted
}

/// The command for each object. Enough new plain objects go by `kubectl create`, which is quicker.
pub fn commands(objects: &[&Planned]) -> Vec<&'static KubectlCommand> {
    let is_new_apply = |planned: &Planned| {
        planned.command() == Some(&mode::APPLY)
            && !planned.may_exist()
            && !nulls::create_would_store_one(planned.source())
    };
    let new = objects.iter().filter(|planned| is_new_apply(planned)).count();
    // Two commands run side by side, so objects of several batches have to share one.
    let is_one_batch =
        objects.windows(2).all(|pair| batch_of(&pair[0].object.id) == batch_of(&pair[1].object.id));
    let creates = new >= MIN_OBJECTS_FOR_CREATE && (new == objects.len() || is_one_batch);
    let command = |planned: &&Planned| {
        if creates && is_new_apply(planned) {
            &mode::APPLY_NEW
        } else {
            planned.command().unwrap_or(&mode::APPLY)
        }
    };
    objects.iter().map(command).collect()
}

/// Fewer are not worth a kubectl process of their own.
const MIN_OBJECTS_FOR_CREATE: usize = 5;

/// Starting one more kubectl costs about as much as this many writes.
const SHARD_SIZE: usize = 24;
/// Keeps a call that prints only at its end from passing for one that hangs.
const MAX_SHARD_SIZE: usize = 200;

/// Splits `items` evenly over up to `jobs` processes.
pub fn split_into_shards<T>(items: &[T], jobs: usize) -> std::slice::Chunks<'_, T> {
    let count = items.len().div_ceil(SHARD_SIZE).clamp(1, jobs.max(1));
    items.chunks(items.len().div_ceil(count).clamp(1, MAX_SHARD_SIZE))
}

pub fn fit_in_one_call<'a>(writes: impl ExactSizeIterator<Item = &'a Outcome> + Clone) -> bool {
    let commands: BTreeSet<_> = writes.clone().map(|outcome| outcome.command()).collect();
    let namespaces = writes.clone().map(|outcome| &outcome.object.id.namespace);
    let namespaces: BTreeSet<_> = namespaces.filter(|name| !name.is_empty()).collect();
    writes.len() <= SHARD_SIZE && commands.len() <= 1 && namespaces.len() <= 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// New objects of these kinds, each in the namespace that follows its `@`.
    fn new_objects(kinds: &str) -> Vec<Outcome> {
        let outcome = |word: &str| {
            let (kind, namespace) = word.split_once('@').unwrap_or((word, "shop"));
            Outcome::from_yaml(
                &format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a, namespace: {namespace}}}}}"),
                None,
            )
        };
        kinds.split(' ').map(outcome).collect()
    }

    #[test]
    fn a_group_is_split_only_if_one_call_cannot_keep_its_order() {
        for (kinds, expected) in [
            ("Pod Secret ServiceAccount", vec![2, 1, 0]),
            ("Pod Secret@other ServiceAccount", vec![2]),
            ("Pod Service@other ServiceAccount", vec![2, 1]),
            ("Pod Service@other LimitRange", vec![2]),
        ] {
            assert_eq!(next(&new_objects(kinds), &[0, 1, 2]), expected, "{kinds}");
        }
    }

    #[test]
    fn five_new_objects_are_created_and_four_are_applied() {
        let objects = new_objects("Secret Secret Secret Secret Pod");
        let objects: Vec<_> = objects.iter().map(|outcome| &**outcome).collect();
        assert_eq!(commands(&objects), [&mode::APPLY_NEW; 5]);
        assert_eq!(commands(&objects[1..]), [&mode::APPLY; 4]);
    }
}
