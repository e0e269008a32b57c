//! Names the Service that holds a node port which an object was refused for.

use crate::model::error::{ApiError, Detail};
use crate::model::format::command;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::plan::apply::state::ObjectState;
use crate::run::context::StepContext;

pub fn advice(
    ctx: StepContext,
    state: &ObjectState,
    error: &ApiError,
    objects: &[ObjectState],
) -> Option<String> {
    let Some(Detail::NodePortTaken(port)) = error.detail else { return None };
    let client = ctx.run.connected_client()?;
    let services =
        client.list_visible(&kinds::resource(kinds::SERVICE), &state.object.id.namespace, &[]).ok()?;
    let holder = services
        .iter()
        .find(|service| service.list("/spec/ports").iter().any(|held| held["nodePort"] == port))?;
    let id = ObjectId::of(holder);
    let is_listed = ctx.run.inventories.store(ctx.index).is_some_and(|store| store.entries.contains_key(&id));
    let way_out = if is_listed && objects.iter().all(|other| other.object.id != id) {
        let command =
            command::kubectl(ctx.run.options, &id.namespace, &format!("delete service {}", id.name));
        format!("It has left the source, but a prune comes last. Run: {command}")
    } else {
        "Choose another, or delete that Service.".into()
    };
    Some(format!("{} holds the port. {way_out}", id.located()))
}
