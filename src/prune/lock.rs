//! Opens and locks the inventories of a run before its first write, and keeps their Leases alive.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use super::guard;
use super::inventories::{self, InventoryStore, Stores};
use crate::cluster::client::Client;
use crate::cluster::lease;
use crate::context::{RunContext, StepContext};
use crate::k8s::kinds;
use crate::model::inventory::InventoryName;
use crate::model::step::Step;
use crate::plan::summary::{ObjectSummary, Summaries};
use crate::sys::pool;

/// A timer stands still while the machine is suspended, so the age of the Leases is polled.
const RENEWAL_POLL: Duration = Duration::from_millis(250);

/// Does its work once for the run.
pub fn open_inventories(run: &RunContext, client: &Client, summaries: &Summaries) -> Result<()> {
    run.inventories.open_once(|| open(run, client, summaries))
}

fn open(run: &RunContext, client: &Client, summaries: &Summaries) -> Result<Stores> {
    let named = run
        .selected_steps()
        .filter(|(_, step)| step.is_target || !run.command.is_delete())
        .filter_map(|(index, step)| Some((step.inventory.as_ref()?, index)));
    let mut named: Vec<_> = named.collect();
    // Two runs that lock in the same order cannot each hold what the other waits for.
    named.sort();
    let load = |&(name, index): &(&InventoryName, usize)| -> Result<_> {
        let store = InventoryStore::load(client, name)?;
        check_render(run, client, index, summaries, &store)?;
        Ok((index, Mutex::new(store)))
    };
    let load_all = || pool::REQUESTS.map(&named, load).into_iter().collect::<Result<Stores>>();
    let stores = load_all()?;
    for (name, index) in &named {
        let has_namespace = match &run.writer {
            Some(writer) => writer.acquire(client, name, &run.wind_down)?,
            None => !stores[index].lock().entries.is_empty() || !client.lacks_namespace(&name.namespace),
        };
        if !has_namespace
            && !run.command.is_delete()
            && !run.command.is_status()
            && !may_create_namespace(&run.steps[..=*index], summaries, name)
        {
            return Err(inventories::missing_namespace(name));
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

/// For a step that was not rendered yet when the inventories were opened.
pub fn refuse_wrong_directory(ctx: StepContext, client: &Client) -> Result<()> {
    ctx.run
        .inventories
        .store(ctx.index)
        .map_or(Ok(()), |store| check_render(ctx.run, client, ctx.index, ctx.summaries, &store))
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
        && let Some(mismatch) = guard::mismatch(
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
