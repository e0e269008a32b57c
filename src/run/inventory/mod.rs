//! The inventories of a run: opened together, locked in one order, and released on every way out.

pub mod lease;
pub mod store;

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use serde_json::Value;

use self::lease::{Lease, RENEWAL};
use self::store::InventoryStore;
use super::step::StepContext;
use super::{RunContext, pool};
use crate::model::inventory::InventoryName;
use crate::model::k8s::object::ObjectId;
use crate::model::options::Intent;
use crate::plan::prune::filters;
use crate::tool::kubectl::PinnedKubectl;

#[derive(Default)]
pub struct Inventories {
    /// By the step's position in the plan.
    stores: OnceLock<Result<HashMap<usize, Mutex<InventoryStore>>, String>>,
    leases: Mutex<Vec<Arc<Mutex<Lease>>>>,
    pub planned: Mutex<Vec<PlannedWorkload>>,
}

/// A workload as the plan has it.
pub struct PlannedWorkload {
    pub workload: Value,
    /// Its step has checks, or `--wait`.
    pub is_awaited: bool,
}

impl Inventories {
    pub fn store(&self, step: usize) -> Option<&Mutex<InventoryStore>> {
        self.stores.get()?.as_ref().ok()?.get(&step)
    }

    /// Call this before the first write. It does its work once.
    pub fn open(&self, run: &RunContext, cluster: &PinnedKubectl) -> Result<()> {
        let stores =
            self.stores.get_or_init(|| self.open_all(run, cluster).map_err(|error| format!("{error:#}")));
        stores.as_ref().map(drop).map_err(|error| anyhow!("{error}"))
    }

    fn open_all(
        &self,
        run: &RunContext,
        cluster: &PinnedKubectl,
    ) -> Result<HashMap<usize, Mutex<InventoryStore>>> {
        let named = run.selected_steps().filter_map(|(index, step)| Some((step.inventory.as_ref()?, index)));
        let mut named: Vec<_> = named.filter(|_| run.options.intent != Intent::ChecksOnly).collect();
        // Two runs that lock in the same order cannot each hold what the other waits for.
        named.sort();
        let load_all = || -> Result<HashMap<_, _>> {
            let load = |&(name, index): &(&InventoryName, usize)| {
                let store = InventoryStore::load(run, cluster, name)?;
                refuse_wrong_directory(run, index, cluster, &store)?;
                Ok((index, Mutex::new(store)))
            };
            pool::map(run.options.jobs, &named, load).into_iter().collect()
        };
        let stores = load_all()?;
        let is_real = run.options.intent == Intent::Apply;
        for (name, index) in &named {
            let has_namespace = match is_real {
                true => self.acquire(run, cluster, name)?,
                false => {
                    !stores[index].lock().entries.is_empty() || !cluster.lacks_namespace(&name.namespace)
                }
            };
            if !has_namespace && !may_create_namespace(run, *index, name) {
                bail!(no_namespace(name));
            }
        }
        // The run that held a Lease before us may have written.
        if is_real { load_all() } else { Ok(stores) }
    }

    /// `false` means that the inventory's namespace does not exist.
    fn acquire(&self, run: &RunContext, cluster: &PinnedKubectl, name: &InventoryName) -> Result<bool> {
        let mut lease = Lease::new(cluster, name);
        let acquired = lease.acquire(run);
        match acquired {
            Ok(true) => self.leases.lock().push(Arc::new(Mutex::new(lease))),
            Ok(false) => {}
            Err(_) => _ = lease.release(),
        }
        acquired
    }

    /// Renews the Leases for as long as `work` runs, and then releases them.
    pub fn while_renewing<T>(&self, run: &RunContext, work: impl FnOnce() -> T) -> T {
        let each = |act: &(dyn Fn(&mut Lease) + Sync)| {
            let leases = self.leases.lock().clone();
            pool::map(run.options.jobs, leases, |lease| act(&mut lease.lock()));
        };
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                    each(&|lease| {
                        if let Err(error) = lease.renew() {
                            run.events.fail(None, &error);
                            run.cancel.raise();
                        }
                    });
                }
                each(&|lease| {
                    if let Err(error) = lease.release() {
                        run.events.warn(format!(
                            "cannot unlock the inventory {}, so its Lease has to expire: {error}",
                            lease.name
                        ));
                    }
                });
            });
            let _working = working;
            work()
        })
    }
}

fn no_namespace(name: &InventoryName) -> String {
    format!("the namespace of the inventory {name} does not exist; add it to the step, or name another")
}

fn may_create_namespace(run: &RunContext, index: usize, name: &InventoryName) -> bool {
    let (rendered_ids, namespace) =
        (run.rendered_ids.lock(), ObjectId::new("", "Namespace", "", &name.namespace));
    run.steps[..=index].iter().any(|step| {
        !step.actions.is_empty() || rendered_ids.get(&step.dir).is_none_or(|ids| ids.contains(&namespace))
    })
}

fn refuse_wrong_directory(
    run: &RunContext,
    index: usize,
    cluster: &PinnedKubectl,
    store: &InventoryStore,
) -> Result<()> {
    let step = &run.steps[index];
    let rendered_ids = run.rendered_ids.lock();
    let mismatch = rendered_ids
        .get(&step.dir)
        .and_then(|ids| filters::mismatch(ids, &cluster.context.namespace, &store.entries));
    match mismatch {
        Some(mismatch) if !run.options.force_inventory => bail!(
            "{} {mismatch}, so it is probably the wrong directory or namespace for the inventory {}; if \
             it is right, pass --force-inventory",
            step.name(),
            store.name
        ),
        _ => Ok(()),
    }
}

/// For a step that was not rendered yet when the inventories were opened.
pub fn guard(StepContext { run, index, .. }: StepContext, cluster: &PinnedKubectl) -> Result<()> {
    run.inventories
        .store(index)
        .map_or(Ok(()), |store| refuse_wrong_directory(run, index, cluster, &store.lock()))
}

/// For an inventory whose namespace did not exist when the others were locked.
pub fn lock(StepContext { run, index, .. }: StepContext, cluster: &PinnedKubectl) -> Result<()> {
    let Some(mut store) = run.inventories.store(index).map(Mutex::lock) else { return Ok(()) };
    let leases = run.inventories.leases.lock().clone();
    if !leases.iter().any(|lease| lease.lock().name == store.name) {
        if !run.inventories.acquire(run, cluster, &store.name)? {
            bail!(no_namespace(&store.name));
        }
        *store = InventoryStore::load(run, cluster, &store.name)?;
    }
    Ok(())
}
