//! Finds out which of the entries that left a step's source are still the step's to delete.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::error::ApiError;
use crate::model::inventory::InventoryEntry;
use crate::model::k8s::json::Json;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::resource::ApiResource;
use crate::model::options::Options;
use crate::plan::delete::{self, Loss, Neighbours};
use crate::plan::prune::{filters, ownership};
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

impl PruneCandidate {
    /// Why it is never pruned.
    pub fn reason_to_keep(&self, options: &Options) -> Option<String> {
        match delete::cascade(&self.live, self.is_adopted, &Neighbours::default()).loss {
            Some(loss @ Loss::OwnData) if !options.delete => Some(format!("{loss}; delete it by hand")),
            Some(loss @ Loss::OwnData)
                if !options.delete_data && filters::keep_mark(&self.live).is_none() =>
            {
                Some(format!("{loss}; --delete-data deletes it too"))
            }
            Some(loss @ Loss::FieldsOf(_)) => Some(loss.to_string()),
            _ => filters::keep_mark(&self.live).map(|mark| format!("it has the mark {mark}")),
        }
    }
}

/// Reads the objects. Those that are gone, or are someone else's by now, leave the inventory. Those
/// that cannot be read come back with their error. Those of `rendered` are ours with no entry.
pub fn find(
    run: &RunContext,
    client: &Client,
    store: &mut InventoryStore,
    left: &[ObjectId],
    rendered: &HashSet<&ObjectId>,
) -> (Vec<PruneCandidate>, Vec<(ObjectId, ApiError)>) {
    let (mut candidates, mut unread, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    let mut resources = HashMap::new();
    for id in left {
        // Without --prune, an API that is down is not worth waiting for.
        let resolve = || {
            let once = || run.discovery.preferred(client, id);
            if run.options.prune || run.options.delete { client.backoff().retry(once) } else { once() }
        };
        match resources.entry(id.group_kind()).or_insert_with(resolve).clone() {
            Ok(Some(resource)) => wanted.push((id, resource)),
            Ok(None) => _ = store.entries.remove(id),
            Err(error) => unread.push((id.clone(), error)),
        }
    }
    let found =
        read::objects(client, &wanted.iter().map(|(id, resource)| (*id, resource)).collect::<Vec<_>>());
    let mut ours = Vec::new();
    for ((id, resource), live) in wanted.into_iter().zip(found) {
        match live {
            Live::Present(stored)
                if rendered.contains(id) || ownership::covers(&store.entries[id], &stored) =>
            {
                let (live, is_adopted) =
                    (stored.value(), store.entries.get(id).is_some_and(InventoryEntry::is_adopted));
                if rendered.contains(id) || run.options.selects(&live) {
                    ours.push(PruneCandidate { id: id.clone(), resource, live, is_adopted });
                }
            }
            Live::Present(_) => {
                store.keep_and_forget(run.events, id, "someone else has created it since it was applied")
            }
            Live::Missing => _ = store.entries.remove(id),
            Live::Unserved(error) | Live::Unknown(error) => unread.push((id.clone(), error)),
        }
    }
    // The run that moved an object to another plan may have failed, or never have seen this step.
    let others = if ours.is_empty() {
        Ok(OtherInventories::default())
    } else {
        OtherInventories::load(client, &store.name, run.steps)
    };
    for candidate in ours {
        match others.as_ref().map(|others| others.listing(&candidate.id, candidate.live.uid())) {
            Ok(None) => candidates.push(candidate),
            Ok(Some(other)) => store.keep_and_forget(
                run.events,
                &candidate.id,
                &format!("the inventory {other} lists it too"),
            ),
            Err(error) => unread.push((candidate.id, error.clone())),
        }
    }
    (candidates, unread)
}
