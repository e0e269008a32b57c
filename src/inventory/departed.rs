//! A step remembers the inventories of its dependencies, so that one that leaves the plan is named.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::format::{self, InventoryName};
use super::store;
use crate::cluster::client::Client;
use crate::command::Removal;
use crate::command::View;
use crate::context::RunContext;
use crate::error::Cause;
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
    let desired = LazyCell::new(|| client.desired(summaries.iter().flatten()));
    let is_difference =
        run.view == Some(View::Status) || run.view == Some(View::Diff) && run.removal == Removal::Prune;
    for index in steps {
        let mut names = BTreeSet::new();
        for name in run.inventories.store(index).map(|store| store.dependencies.clone()).unwrap_or_default() {
            if !own.contains(&&name) {
                let stored = match (client.get((&name.id(), &kinds::resource(kinds::CONFIG_MAP))), &*others) {
                    (Ok(None), _) => continue,
                    (_, Ok(others)) if others.depend_on(&name) => continue,
                    (Err(error), _) if error.cause == Cause::Forbidden => None,
                    // A delete is advised only on facts that could be read.
                    (Err(_), _) | (_, Err(_)) if !is_difference => None,
                    (stored, others) => others
                        .as_ref()
                        .map_err(Clone::clone)
                        .and(stored)
                        .with_context(|| format!("cannot tell whether {name} has left the plan"))?,
                };
                if let Some(stored) = stored {
                    let listed = format::entries(&stored).ok();
                    let at_risk = listed.into_iter().flatten().find(|(id, _)| is_at_risk(run, &desired, id));
                    let advice = note(run, index, &name, at_risk.map(|(id, _)| id));
                    if is_difference {
                        run.events.add_departed(index, &name, &advice);
                    }
                    run.events.note(advice);
                }
            }
            names.insert(name);
        }
        if let (Some(writer), Some(mut store)) = (&run.writer, run.inventories.store(index)) {
            store.dependencies = names;
            store.save(writer, client)?;
        }
    }
    Ok(())
}

/// A `--delete` of a step that only gathers others would seem to have removed them.
pub fn note_staying_dependencies(run: &RunContext, summaries: &Summaries) {
    let is_empty =
        |index: &usize| summaries[*index].as_ref().is_some_and(|summary| summary.objects.is_empty());
    let has_dependency =
        |index: usize| run.steps[index].depends_on.iter().any(|earlier| !run.steps[*earlier].is_target);
    if let Some(index) = (0..run.steps.len())
        .filter(is_empty)
        .find(|index| run.steps[*index].is_target && has_dependency(*index))
    {
        let mut words =
            Vec::from_iter(run.options.namespace.iter().map(|name| format!("--namespace={name}")));
        words.extend(run.options.selector().map(|selector| format!("--selector={selector}")));
        words.extend(run.steps.iter().map(|step| text::shown(&step.dir)));
        let command = text::kubectl(
            run.options,
            &Vec::from_iter(["yconverge", "--delete"].into_iter().chain(words.iter().map(String::as_str))),
        );
        run.events.note(format!(
            "{} has no objects of its own, and its dependencies stay; to delete them all, run: {command}",
            run.steps[index].name()
        ));
    }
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
        return if run.writer.is_none() {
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
