//! Finds out which of the entries that left a step's source are still the step's to delete.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::error::{ApiError, Cause};
use crate::model::inventory::{self, InventoryName};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::resource::ApiResource;
use crate::plan::prune::ownership;
use crate::run::cluster::client::Client;
use crate::run::cluster::read;
use crate::run::context::RunContext;
use crate::run::inventory::store::InventoryStore;

/// An object of ours that has left the source.
pub struct PruneCandidate {
    pub id: ObjectId,
    pub resource: ApiResource,
    pub live: Value,
}

impl PruneCandidate {
    pub fn uid(&self) -> &str {
        self.live.uid()
    }
}

/// Reads the objects. Those that are gone, or are someone else's by now, leave the inventory. Those
/// that cannot be read come back with their error.
pub fn find(
    run: &RunContext,
    client: &Client,
    store: &mut InventoryStore,
    left: &[ObjectId],
) -> (Vec<PruneCandidate>, Vec<(ObjectId, ApiError)>) {
    let (mut candidates, mut unread, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    let mut resources = HashMap::new();
    for id in left {
        // Without --prune, an API that is down is not worth waiting for.
        let resolve = || match run.options.prune {
            true => client.backoff().retry(|| run.discovery.preferred(client, id)),
            false => run.discovery.preferred(client, id),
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
            Live::Present(stored) if ownership::covers(&store.entries[id], &stored) => {
                ours.push(PruneCandidate { id: id.clone(), resource, live: stored.value() });
            }
            Live::Present(_) => {
                store.keep_and_forget(run.events, id, "someone else has created it since it was applied")
            }
            Live::Missing => _ = store.entries.remove(id),
            Live::Unserved(error) | Live::Unknown(error) => unread.push((id.clone(), error)),
        }
    }
    let elsewhere =
        if ours.is_empty() { Ok(HashMap::new()) } else { listed_elsewhere(run, client, &store.name) };
    for candidate in ours {
        match elsewhere.as_ref().map(|uids| uids.get(candidate.uid())) {
            Ok(None) => candidates.push(candidate),
            Ok(Some(other)) => store.keep_and_forget(
                run.events,
                &candidate.id,
                &format!("it has moved to the inventory {other}"),
            ),
            Err(error) => unread.push((candidate.id, error.clone())),
        }
    }
    (candidates, unread)
}

/// The uids in the inventories of other plans, as far as the user may list those. The run that
/// moved an object there may have failed, or never have seen this step.
fn listed_elsewhere(
    run: &RunContext,
    client: &Client,
    own: &InventoryName,
) -> Result<HashMap<String, InventoryName>, ApiError> {
    let config_maps = kinds::resource(kinds::CONFIG_MAP);
    let mut listings = ["", &own.namespace].into_iter().map(|scope| {
        client.backoff().retry(|| client.list(&config_maps, scope, &[("labelSelector", inventory::LABEL)]))
    });
    let allowed =
        listings.find(|listing| !listing.as_ref().is_err_and(|error| error.cause == Cause::Forbidden));
    let mut uids = HashMap::new();
    for config_map in allowed.transpose()?.unwrap_or_default() {
        let ObjectId { namespace, name, .. } = ObjectId::of(&config_map);
        let name = InventoryName { namespace, name };
        if run.steps.iter().all(|step| step.inventory.as_ref() != Some(&name)) {
            let entries = inventory::from_config_map(&config_map).unwrap_or_default().into_values();
            uids.extend(entries.filter_map(|entry| Some((entry.uid?, name.clone()))));
        }
    }
    Ok(uids)
}
