//! In a diff, a generated ConfigMap or Secret is compared with the one that had its name before.

use serde_json::Value;

use crate::model::k8s::object::ObjectId;
use crate::plan::apply::state::ObjectState;
use crate::plan::references;
use crate::run::context::StepContext;

/// The live object with another hash that the step's workloads use, or that its inventory lists.
pub fn find(ctx: StepContext, state: &ObjectState, objects: &[ObjectState]) -> Option<Value> {
    let (new, resource) = state.address()?;
    let unhashed = new.without_hash()?;
    let is_earlier = |id: &ObjectId| id != new && id.without_hash().as_ref() == Some(&unhashed);
    let changed = objects.iter().filter(|other| other.change().is_write());
    let mut used = changed.flat_map(|other| {
        references::of(&other.live().value().unwrap_or_default(), &other.object.id.namespace)
    });
    let listed = || ctx.run.inventories.store(ctx.index)?.entries.keys().find(|id| is_earlier(id)).cloned();
    let earlier = used.find(is_earlier).or_else(listed)?;
    let live = ctx.run.connected_client()?.get((&earlier, resource)).ok()??;
    ctx.run.events.secrets.learn(&live);
    Some(live)
}
