//! Spreads the objects of a batch over kubectl processes, as each makes its requests one by one.

use std::collections::BTreeSet;

use super::state::ObjectState;

/// Starting one more kubectl costs about as much as this many writes.
const SHARD_SIZE: usize = 24;
/// Keeps a call that prints only at its end from passing for one that hangs.
const MAX_SHARD_SIZE: usize = 200;

/// Splits `items` evenly over up to `jobs` processes.
pub fn split<T>(items: &[T], jobs: usize) -> std::slice::Chunks<'_, T> {
    let count = items.len().div_ceil(SHARD_SIZE).clamp(1, jobs.max(1));
    items.chunks(items.len().div_ceil(count).clamp(1, MAX_SHARD_SIZE))
}

pub fn fit_in_one_call<'a>(writes: impl ExactSizeIterator<Item = &'a ObjectState> + Clone) -> bool {
    let commands: BTreeSet<_> = writes.clone().map(ObjectState::command).collect();
    let namespaces = writes.clone().map(|state| &state.object.id.namespace);
    let namespaces: BTreeSet<_> = namespaces.filter(|name| !name.is_empty()).collect();
    writes.len() <= SHARD_SIZE && commands.len() <= 1 && namespaces.len() <= 1
}
