//! Finds out which of the entries that left a step's source are still the step's to delete.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::error::{Cause, Fault};
use crate::model::inventory::{self, InventoryName};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::Resource;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::plan::prune::ownership;
use crate::run::Run;
use crate::run::inventory::store::Book;
use crate::tool::kubectl::Cluster;

/// An object of ours that has left the source.
pub struct Leftover {
    pub id: ObjectId,
    pub resource: Resource,
    pub live: Value,
}

impl Leftover {
    pub fn uid(&self) -> &str {
        self.live.text("/metadata/uid")
    }
}

/// Reads the objects. Those that are gone, or are someone else's by now, leave the book. Those
/// that cannot be read come back with their fault.
pub fn find(
    run: &Run,
    cluster: &Cluster,
    book: &mut Book,
    left: &[ObjectId],
) -> (Vec<Leftover>, Vec<(ObjectId, Fault)>) {
    let (mut leftovers, mut unread, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    let mut resources = HashMap::new();
    for id in left {
        // Without --prune, an API that is down is not worth waiting for.
        let resolve = || match run.options.prune {
            true => run.backoff().retry(|| run.catalog.any_version(cluster, id)),
            false => run.catalog.any_version(cluster, id),
        };
        match resources.entry(id.group_kind()).or_insert_with(resolve).clone() {
            Ok(Some(resource)) => wanted.push((id, resource)),
            Ok(None) => _ = book.entries.remove(id),
            Err(fault) => unread.push((id.clone(), fault)),
        }
    }
    let found = run.read(cluster, &wanted.iter().map(|(id, resource)| (*id, resource)).collect::<Vec<_>>());
    let mut ours = Vec::new();
    for ((id, resource), live) in wanted.into_iter().zip(found) {
        match live {
            Live::Present(stored) if ownership::covers(&book.entries[id], &stored) => {
                ours.push(Leftover { id: id.clone(), resource, live: stored.value() });
            }
            Live::Present(_) => book.give_up(run, id, "someone else has created it since it was applied"),
            Live::Missing => _ = book.entries.remove(id),
            Live::Unserved(fault) | Live::Unknown(fault) => unread.push((id.clone(), fault)),
        }
    }
    let elsewhere =
        if ours.is_empty() { Ok(HashMap::new()) } else { listed_elsewhere(run, cluster, &book.name) };
    for leftover in ours {
        match elsewhere.as_ref().map(|uids| uids.get(leftover.uid())) {
            Ok(None) => leftovers.push(leftover),
            Ok(Some(other)) => {
                book.give_up(run, &leftover.id, &format!("it has moved to the inventory {other}"))
            }
            Err(fault) => unread.push((leftover.id, fault.clone())),
        }
    }
    (leftovers, unread)
}

/// The uids in the inventories of other plans, as far as the user may list those. The run that
/// moved an object there may have failed, or never have seen this step.
fn listed_elsewhere(
    run: &Run,
    cluster: &Cluster,
    own: &InventoryName,
) -> Result<HashMap<String, InventoryName>, Fault> {
    let selector = format!("--selector={}", inventory::LABEL);
    let mut listings = ["", &own.namespace]
        .into_iter()
        .map(|scope| run.backoff().retry(|| cluster.get("configmaps", scope, &[&selector])));
    let allowed =
        listings.find(|listing| !listing.as_ref().is_err_and(|fault| fault.cause == Cause::Forbidden));
    let mut uids = HashMap::new();
    for config_map in allowed.transpose()?.unwrap_or_default() {
        let ObjectId { namespace, name, .. } = ObjectId::of(&config_map);
        let name = InventoryName { namespace, name };
        if run.steps.iter().all(|step| step.inventory.as_ref() != Some(&name)) {
            let claims = inventory::from_config_map(&config_map).unwrap_or_default().into_values();
            uids.extend(claims.filter_map(|claim| Some((claim.uid?, name.clone()))));
        }
    }
    Ok(uids)
}
