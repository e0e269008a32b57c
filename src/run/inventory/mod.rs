//! The inventories of a run, and their Leases.

pub mod lease;
pub mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, MutexGuard};

use self::lease::Lease;
use self::store::InventoryStore;
use super::cluster::client::Client;
use super::pool;
use crate::model::inventory::InventoryName;
use crate::tool::cancel::Cancel;

/// By the step's position in the plan.
pub type Stores = HashMap<usize, Mutex<InventoryStore>>;

#[derive(Default)]
pub struct Inventories {
    stores: OnceLock<Result<Stores, String>>,
    leases: Mutex<BTreeMap<InventoryName, Arc<Mutex<Lease>>>>,
}

impl Inventories {
    pub fn open_once(&self, open: impl FnOnce() -> Result<Stores>) -> Result<()> {
        let stores = self.stores.get_or_init(|| open().map_err(|error| format!("{error:#}")));
        stores.as_ref().map(drop).map_err(|error| anyhow!("{error}"))
    }

    /// `None` for a step that has no inventory.
    pub fn store(&self, step: usize) -> Option<MutexGuard<'_, InventoryStore>> {
        self.stores.get()?.as_ref().ok()?.get(&step).map(Mutex::lock)
    }

    /// Waits for the Lease of an inventory. `false` means that its namespace does not exist.
    pub fn acquire(&self, client: &Client, name: &InventoryName, cancel: &Cancel) -> Result<bool> {
        let (client, mut lease) = (client.for_housekeeping(), Lease::new(name));
        let acquired = lease.acquire(&client, cancel);
        match acquired {
            Ok(true) => _ = self.leases.lock().insert(name.clone(), Arc::new(Mutex::new(lease))),
            Ok(false) => {}
            Err(_) => _ = lease.release(&client),
        }
        acquired
    }

    /// For an inventory whose namespace did not exist when the others were locked.
    pub fn acquire_late(&self, client: &Client, step: usize, cancel: &Cancel) -> Result<()> {
        let Some(mut store) = self.store(step) else { return Ok(()) };
        if self.leases.lock().contains_key(&store.name) {
            return Ok(());
        }
        if !self.acquire(client, &store.name, cancel)? {
            return Err(missing_namespace(&store.name));
        }
        *store = InventoryStore::load(client, &store.name)?;
        Ok(())
    }

    /// An error means that another run may be writing now.
    pub fn renew(&self, client: &Client) -> Result<()> {
        self.each_lease(client, Lease::renew).into_iter().collect()
    }

    pub fn release(&self, client: &Client) {
        self.each_lease(client, |lease, client| {
            if let Err(error) = lease.release(client) {
                let name = &lease.name;
                client
                    .events
                    .warn(format!("cannot unlock the inventory {name}, so its Lease has to expire: {error}"));
            }
        });
    }

    fn each_lease<T: Send>(&self, client: &Client, work: impl Fn(&mut Lease, &Client) -> T + Sync) -> Vec<T> {
        let (client, leases) = (client.for_housekeeping(), self.leases.lock().clone());
        pool::map(client.options.jobs, leases.into_values(), |lease| work(&mut lease.lock(), &client))
    }
}

pub fn missing_namespace(name: &InventoryName) -> anyhow::Error {
    anyhow!("the namespace of the inventory {name} does not exist; add it to the step, or name another")
}
