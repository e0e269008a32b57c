//! Opens and locks the inventories of a run before its first write, and keeps their Leases alive.

use std::collections::HashSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use super::format::{Inventory, InventoryName};
use super::lease;
use super::store::{self, InventoryStore, Stores};
use crate::cluster::client::Client;
use crate::command::View;
use crate::context::{RunContext, StepContext};
use crate::helm::charts::Charts;
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceId};
use crate::render::summary::{ObjectSummary, Summaries};
use crate::steps::step::Step;
use crate::sys::pool;
use crate::text::count;

/// A timer stands still while the machine is suspended, so the age of the Leases is polled.
const RENEWAL_POLL: Duration = Duration::from_millis(250);

/// How a step stood just before a render that may look at the cluster.
pub struct Basis {
    contentions: usize,
    is_locked: bool,
}

impl Basis {
    /// The basis of a render that begins now, or `None` if no other run could outdate it.
    pub fn of(run: &RunContext, step: &Step) -> Option<Self> {
        let writer = run.writer.as_ref().filter(|_| step.may_have_charts() || !step.commands.is_empty())?;
        let is_locked = step.inventory.as_ref().is_some_and(|name| writer.has_lease(name));
        Some(Self { contentions: writer.contentions(), is_locked })
    }

    /// Whether another run has written the step since. Call this once the inventories are open. Another run may have
    /// been and gone with no wait for its Lease.
    pub fn is_outdated(&self, run: &RunContext, index: usize, charts: &Charts) -> bool {
        let then = charts.inventory().filter(|_| !self.is_locked).map(InventoryStore::version);
        let now = run.inventories.store(index).map(|store| store.version());
        run.writer.as_ref().is_some_and(|writer| writer.contentions() != self.contentions)
            || then.is_some() && now.is_some() && now != then
    }
}

/// Does its work once for the run.
pub fn open_inventories(run: &RunContext, client: &Client, summaries: &Summaries) -> Result<()> {
    run.inventories.open_once(|| open(run, client, summaries))
}

fn open(run: &RunContext, client: &Client, summaries: &Summaries) -> Result<Stores> {
    let named = run
        .selected_steps()
        .filter(|(_, step)| step.is_target || !run.removal.is_delete())
        .filter_map(|(index, step)| Some((step.inventory.as_ref()?, index)));
    let mut named: Vec<_> = named.collect();
    named.sort();
    let load = |&(name, index): &(&InventoryName, usize)| -> Result<_> {
        let store = InventoryStore::load(client, name)?;
        check_render(run, client, index, summaries, &store)?;
        Ok((index, Mutex::new(store)))
    };
    let load_all = || pool::REQUESTS.map(&named, load).into_iter().collect::<Result<Stores>>();
    let stores = load_all()?;
    if let Some(writer) = &run.writer {
        writer.acquire_all(client, &Vec::from_iter(named.iter().map(|(name, _)| *name)), &run.wind_down)?;
    }
    let has_namespace = |(name, index): &(&InventoryName, usize)| match &run.writer {
        Some(writer) => writer.has_lease(name),
        None => !stores[index].lock().entries.is_empty() || !client.lacks_namespace(&name.namespace),
    };
    for ((name, index), has_namespace) in named.iter().zip(pool::REQUESTS.map(&named, has_namespace)) {
        if !has_namespace
            && !run.removal.is_delete()
            && run.view != Some(View::Status)
            && !may_create_namespace(&run.steps[..=*index], summaries, name)
        {
            return Err(store::missing_namespace(name));
        }
    }
    // The run that held a Lease before us may have written.
    if run.writer.is_some() { load_all() } else { Ok(stores) }
}

fn may_create_namespace(steps: &[Step], summaries: &Summaries, name: &InventoryName) -> bool {
    let is_namespace = |object: &ObjectSummary| {
        object.id.group_kind() == kinds::NAMESPACE && object.id.name == name.namespace
    };
    steps.iter().zip(summaries).any(|(step, summary)| {
        !step.actions.is_empty()
            || summary.as_ref().is_none_or(|summary| summary.objects.iter().any(is_namespace))
    })
}

/// Compares the render with the inventory, for a step that was not rendered yet when that was opened.
pub fn refuse_wrong_directory(ctx: StepContext, client: &Client) -> Result<()> {
    ctx.run
        .inventories
        .store(ctx.step.index)
        .map_or(Ok(()), |store| check_render(ctx.run, client, ctx.step.index, ctx.summaries, &store))
}

fn check_render(
    run: &RunContext,
    client: &Client,
    index: usize,
    summaries: &Summaries,
    store: &InventoryStore,
) -> Result<()> {
    let step = &run.steps[index];
    if run.options.has_only_an_inventory() {
        ensure!(store.exists(), "the inventory {} does not exist", store.name);
        return Ok(());
    }
    // A step that has no objects of its own may use its inventory to remember its dependencies.
    let is_only_for_dependencies =
        store.entries.is_empty() && !(step.depends_on.is_empty() && store.dependencies.is_empty());
    if !run.options.force_inventory
        && !is_only_for_dependencies
        && let Some(summary) = &summaries[index]
        && let Some(mismatch) = mismatch(
            &summary.objects.iter().map(|object| &object.id).collect::<Vec<_>>(),
            client.namespace(),
            &store.entries,
        )
    {
        bail!(
            "{} {mismatch}, so it is probably the wrong directory or namespace for the inventory {}; if \
             it is right, pass --force-inventory",
            step.name(),
            store.name
        );
    }
    Ok(())
}

/// Renews the Leases for as long as `work` runs, and then releases them.
pub fn while_renewing<T>(run: &RunContext, work: impl FnOnce() -> T) -> T {
    let Some(writer) = &run.writer else { return work() };
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(RENEWAL_POLL) == Err(RecvTimeoutError::Timeout) {
                if writer.age() >= lease::RENEWAL
                    && !run.cancel.is_raised()
                    && let Some(client) = run.cluster.connected_client()
                    && let Err(error) = writer.renew(&client)
                {
                    run.events.fail(None, &error);
                    run.cancel.raise();
                }
            }
            if let Some(client) = run.cluster.connected_client() {
                writer.release(&client, |_| true);
            }
        });
        let _working = working;
        work()
    })
}

/// Why the render does not fit the inventory, if it does not.
pub fn mismatch(rendered: &[&SourceId], default_namespace: &str, inventory: &Inventory) -> Option<String> {
    if rendered.is_empty() {
        return Some("renders no objects".into());
    }
    // The inventory knows which of its custom objects are cluster-scoped.
    let resolve = |id: &SourceId| {
        let listed =
            Some(id.resolve(false, "")).filter(|cluster_scoped| inventory.contains_key(cluster_scoped));
        listed.unwrap_or_else(|| kinds::guess_id(id, default_namespace))
    };
    let resolved: HashSet<_> = rendered.iter().map(|id| resolve(id)).collect();
    let (example, _) = inventory.first_key_value()?;
    let moved = moving_to_another_namespace(&resolved, inventory);
    // One small object may move among cluster-scoped ones, if the source itself says where to.
    let is_harmless = matches!(moved[..], [only] if !kinds::WORKLOADS.contains(&only.group_kind()))
        && inventory.len() > 2
        && rendered.iter().all(|id| id.namespace.is_some() || resolve(id).namespace.is_empty());
    if resolved.iter().any(|id| inventory.contains_key(id)) {
        let in_namespaces = inventory.keys().filter(|id| !id.namespace.is_empty()).count();
        let is_most = 2 * moved.len() > in_namespaces && !is_harmless;
        is_most
            .then(|| format!("would move most of what is listed, such as {}, to another namespace", moved[0]))
    } else {
        Some(format!("renders none of the {} listed, such as {example}", count(inventory.len(), "object")))
    }
}

/// The listed objects that would end up in another namespace.
fn moving_to_another_namespace<'a>(
    resolved: &HashSet<ObjectId>,
    inventory: &'a Inventory,
) -> Vec<&'a ObjectId> {
    let new: Vec<_> =
        resolved.iter().filter(|id| !id.namespace.is_empty() && !inventory.contains_key(id)).collect();
    let new_names: HashSet<_> = new.iter().map(|id| (&id.kind, &id.name)).collect();
    let namespaces: HashSet<_> = resolved.iter().map(|id| &id.namespace).collect();
    // An overlay may rename its objects too, so a namespace that is left altogether counts.
    let has_moved = |id: &&ObjectId| {
        !resolved.contains(id)
            && (new_names.contains(&(&id.kind, &id.name))
                || !new.is_empty() && !namespaces.contains(&id.namespace))
    };
    inventory.keys().filter(|id| !id.namespace.is_empty()).filter(has_moved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `ROLE` is a ClusterRole, and any other word a ConfigMap as `[NAMESPACE/]NAME`.
    fn ids(words: &str) -> Vec<ObjectId> {
        let id = |word: &str| match word.split_once('/') {
            _ if word == "ROLE" => ObjectId::new(kinds::RBAC, "ClusterRole", "", "r"),
            Some((namespace, name)) => ObjectId::new("", "ConfigMap", namespace, name),
            None => ObjectId::new("", "ConfigMap", "", word),
        };
        words.split(' ').map(id).collect()
    }

    #[test]
    fn one_shared_object_does_not_vouch_for_a_move() {
        let table = [
            ("ROLE a/c", "ROLE c", "a", true),
            ("ROLE a/c", "ROLE renamed", "a", true),
            ("ROLE a/c", "ROLE", "b", true),
            ("ROLE a/c", "ROLE c", "b", false),
            ("ROLE a/c a/d", "ROLE b/x-c b/x-d", "a", false),
            ("a/c a/d own/e", "c d own/e", "b", false),
            ("a/c a/d a/e", "c d a/e", "b", false),
            ("a/c a/d a/e", "a/c a/d b/e", "a", true),
            ("a/c a/d b/c b/d", "b/c b/d", "a", true),
            ("a/c", "a/d", "a", false),
        ];
        for (listed, rendered, default, fits) in table {
            let inventory = ids(listed).into_iter().map(|id| (id, Default::default())).collect();
            let as_written = |ObjectId { group, kind, namespace, name }| SourceId {
                group,
                kind,
                namespace: Some(namespace).filter(|it| !it.is_empty()),
                name,
            };
            let sources: Vec<_> = ids(rendered).into_iter().map(as_written).collect();
            let found = mismatch(&Vec::from_iter(&sources), default, &inventory);
            assert_eq!(found.is_none(), fits, "{rendered} in {default} for {listed}: {found:?}");
        }
    }
}
