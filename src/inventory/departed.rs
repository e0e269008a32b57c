//! A step remembers the inventories of its dependencies, so that one that leaves the plan is named.

use std::cell::LazyCell;

use anyhow::Result;

use super::format::{self, InventoryName};
use super::store;
use crate::cluster::client::Client;
use crate::context::RunContext;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::render::summary::{Desired, Summaries};
use crate::text;

/// Names the dependencies of these steps that have left the plan. One that is gone is forgotten, and
/// so is one that another plan still depends on.
pub fn note_dependencies(
    run: &RunContext,
    client: &Client,
    summaries: &Summaries,
    steps: impl Iterator<Item = usize>,
) -> Result<()> {
    // A step that is not rendered may have any of the objects.
    if run.options.skip_deps || summaries.iter().any(Option::is_none) {
        return Ok(());
    }
    let own: Vec<_> = run.steps.iter().flat_map(|step| &step.inventory).collect();
    let others = LazyCell::new(|| store::load_others(client, &own));
    let desired: LazyCell<Desired, _> = LazyCell::new(|| {
        summaries.iter().flatten().flat_map(|summary| run.resolve(client, summary)).collect()
    });
    for index in steps {
        let Some(mut names) = run.inventories.store(index).map(|store| store.dependencies.clone()) else {
            continue;
        };
        names.retain(|name| {
            if own.contains(&name) {
                return true;
            }
            let stored = client.get((&name.id(), &kinds::resource(kinds::CONFIG_MAP)));
            let stored = match (stored, &*others) {
                (Ok(None), _) => return false,
                (_, Ok(others)) if others.depend_on(name) => return false,
                // A delete is advised only on facts that could be read.
                (Err(_), _) | (_, Err(_)) => return true,
                (Ok(Some(stored)), Ok(_)) => stored,
            };
            let listed = format::entries(&stored).ok();
            let at_risk = listed.into_iter().flatten().find(|(id, _)| is_at_risk(run, &desired, id));
            run.events.note(note(run, index, name, at_risk.map(|(id, _)| id)));
            true
        });
        if let (Some(writer), Some(mut store)) = (&run.writer, run.inventories.store(index)) {
            store.dependencies = names;
            store.save(writer, client)?;
        }
    }
    Ok(())
}

/// Whether the plan has the object, and none of its inventories would keep that from a delete.
fn is_at_risk(run: &RunContext, desired: &Desired, id: &ObjectId) -> bool {
    let is_listed = |index| run.inventories.store(index).is_some_and(|store| store.entries.contains_key(id));
    desired.contains_key(id) && !(0..run.steps.len()).any(is_listed)
}

fn note(run: &RunContext, index: usize, name: &InventoryName, at_risk: Option<ObjectId>) -> String {
    let step = run.steps[index].name();
    if let Some(id) = at_risk {
        let command = text::kubectl(run.options, &["-n", &name.namespace, "delete", "configmap", &name.name]);
        let fault = format!(
            "no dependency of {step} has the inventory {name} any more, but the plan still has {}, \
             which it lists",
            id.located()
        );
        // A real run may list the object elsewhere, and can then advise the delete.
        return if run.command.is_preview() {
            fault
        } else {
            format!("{fault}; to drop the list and keep the objects, run: {command}")
        };
    }
    let command = text::kubectl(run.options, &["yconverge", "--delete", &format!("--inventory={name}")]);
    format!(
        "{step} no longer depends on the step with the inventory {name}; to delete that step's objects, \
         run: {command}"
    )
}
