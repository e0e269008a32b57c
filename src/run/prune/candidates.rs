//! Finds out which of the entries that left a step's source are still the step's to delete.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::error::ApiError;
use crate::model::inventory::InventoryEntry;
use crate::model::k8s::json::Json;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::resource::ApiResource;
use crate::plan::prune::ownership;
use crate::plan::prune::removal::Removal;
use crate::run::cluster::client::Client;
use crate::run::cluster::read;
use crate::run::context::RunContext;
use crate::run::inventory::others::OtherInventories;
use crate::run::inventory::store::InventoryStore;

/// An object of ours that has left the source.
pub struct PruneCandidate {
    pub id: ObjectId,
    pub resource: ApiResource,
    pub live: Value,
    /// It was there before our first write.
    pub is_adopted: bool,
}

/// The objects that could not be read.
pub type Unread = Vec<(ObjectId, ApiError)>;

/// Reads the objects. Those that are gone, or are someone else's by now, leave the inventory. Those of
/// `rendered` are ours with no entry.
pub fn find(
    run: &RunContext,
    client: &Client,
    store: &mut InventoryStore,
    left: &[ObjectId],
    rendered: &HashSet<&ObjectId>,
) -> (Vec<PruneCandidate>, Unread) {
    let mut unread = Unread::new();
    let located = locate(run, client, store, left, &mut unread);
    let addresses: Vec<_> = located.iter().map(|(id, resource)| (*id, resource)).collect();
    let found = read::objects(client, &addresses);
    let mut ours = Vec::new();
    for ((id, resource), live) in located.into_iter().zip(found) {
        let entry = store.entries.get(id);
        let is_ours = |stored| rendered.contains(id) || entry.is_some_and(|it| ownership::covers(it, stored));
        match &live {
            Live::Present(stored) if is_ours(stored) => {
                let (live, is_adopted) = (stored.value(), entry.is_some_and(InventoryEntry::is_adopted));
                if rendered.contains(id) || run.options.selects(&live) {
                    ours.push(PruneCandidate { id: id.clone(), resource, live, is_adopted });
                }
            }
            Live::Present(_) => {
                store.keep_and_forget(run.events, id, "someone else has created it since it was applied")
            }
            Live::Missing => _ = store.entries.remove(id),
            Live::Unserved(error) | Live::Unknown(error) => unread.push((id.clone(), error.clone())),
        }
    }
    if !ours.is_empty() {
        drop_shared(run, client, store, &mut ours, &mut unread);
    }
    (ours, unread)
}

/// Finds the resource of each object. One whose kind is gone leaves the inventory.
fn locate<'a>(
    run: &RunContext,
    client: &Client,
    store: &mut InventoryStore,
    left: &'a [ObjectId],
    unread: &mut Unread,
) -> Vec<(&'a ObjectId, ApiResource)> {
    let (mut located, mut resources) = (Vec::new(), HashMap::new());
    for id in left {
        let once = || run.discovery.preferred(client, id);
        // Only to name an object, an API that is down is not worth waiting for.
        let resolve =
            || if Removal::of(run.command) == Removal::None { once() } else { client.backoff().retry(once) };
        match resources.entry(id.group_kind()).or_insert_with(resolve).clone() {
            Ok(Some(resource)) => located.push((id, resource)),
            Ok(None) => _ = store.entries.remove(id),
            Err(error) => unread.push((id.clone(), error)),
        }
    }
    located
}

/// The run that moved an object to another plan may have failed, or never have seen this step.
fn drop_shared(
    run: &RunContext,
    client: &Client,
    store: &mut InventoryStore,
    candidates: &mut Vec<PruneCandidate>,
    unread: &mut Unread,
) {
    let others = match OtherInventories::load(client, run.command, &store.name, run.steps) {
        Ok(others) => others,
        Err(error) => {
            unread.extend(candidates.drain(..).map(|candidate| (candidate.id, error.clone())));
            return;
        }
    };
    candidates.retain(|PruneCandidate { id, live, .. }| {
        let Some(other) = others.listing(id, live.uid()) else { return true };
        store.keep_and_forget(run.events, id, &format!("the inventory {other} lists it too"));
        false
    });
}
