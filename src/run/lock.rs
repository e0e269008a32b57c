//! Opens and locks the inventories of a run before its first write, and keeps their Leases alive.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::cluster::client::Client;
use super::cluster::lease;
use super::context::RunContext;
use super::inventory::store::InventoryStore;
use super::inventory::{self, Stores};
use super::pool;
use crate::model::inventory::InventoryName;
use crate::model::k8s::object::ObjectId;
use crate::plan::prune::guard;

/// A timer stands still while the machine is suspended, so the age of the Leases is polled.
const RENEWAL_POLL: Duration = Duration::from_millis(250);

/// Does its work once for the run.
pub fn open_inventories(run: &RunContext, client: &Client) -> Result<()> {
    run.inventories.open_once(|| open(run, client))
}

fn open(run: &RunContext, client: &Client) -> Result<Stores> {
    let named = run
        .selected_steps()
        .filter(|(_, step)| step.is_target || !run.command.is_delete())
        .filter_map(|(index, step)| Some((step.inventory.as_ref()?, index)));
    let mut named: Vec<_> = named.collect();
    // Two runs that lock in the same order cannot each hold what the other waits for.
    named.sort();
    let load = |&(name, index): &(&InventoryName, usize)| -> Result<_> {
        let store = InventoryStore::load(client, name)?;
        check_render(run, client, index, &store)?;
        Ok((index, Mutex::new(store)))
    };
    let load_all = || pool::map(run.options.jobs, &named, load).into_iter().collect::<Result<Stores>>();
    let stores = load_all()?;
    for (name, index) in &named {
        let has_namespace = match &run.writer {
            Some(writer) => writer.acquire(client, name, &run.wind_down)?,
            None => !stores[index].lock().entries.is_empty() || !client.lacks_namespace(&name.namespace),
        };
        if !has_namespace
            && !run.command.is_delete()
            && !run.command.is_status()
            && !may_create_namespace(run, *index, name)
        {
            return Err(inventory::missing_namespace(name));
        }
    }
    // The run that held a Lease before us may have written.
    if run.writer.is_some() { load_all() } else { Ok(stores) }
}

fn may_create_namespace(run: &RunContext, index: usize, name: &InventoryName) -> bool {
    let (planned, namespace) = (run.planned.lock(), ObjectId::new("", "Namespace", "", &name.namespace));
    run.steps[..=index].iter().any(|step| {
        !step.actions.is_empty()
            || planned
                .get(&step.dir)
                .is_none_or(|objects| objects.iter().any(|object| object.id == namespace))
    })
}

/// For a step that was not rendered yet when the inventories were opened.
pub fn refuse_wrong_directory(run: &RunContext, client: &Client, index: usize) -> Result<()> {
    run.inventories.store(index).map_or(Ok(()), |store| check_render(run, client, index, &store))
}

fn check_render(run: &RunContext, client: &Client, index: usize, store: &InventoryStore) -> Result<()> {
    let step = &run.steps[index];
    if !run.options.force_inventory
        && let Some(objects) = run.planned.lock().get(&step.dir)
        && let Some(mismatch) = guard::mismatch(
            &objects.iter().map(|object| &object.id).collect::<Vec<_>>(),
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
                    && let Some(client) = run.connected_client()
                    && let Err(error) = writer.renew(&client)
                {
                    run.events.fail(None, &error);
                    run.cancel.raise();
                }
            }
            if let Some(client) = run.connected_client() {
                writer.release(&client, |_| true);
            }
        });
        let _working = working;
        work()
    })
}
