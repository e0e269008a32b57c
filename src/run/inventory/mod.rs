//! The inventories of a run, and their Leases.

pub mod lease;
pub mod others;
pub mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, MutexGuard};

use self::lease::Lease;
use self::store::InventoryStore;
use super::cluster::client::{Client, WriteGuard};
use super::cluster::connection::MAX_REQUESTS;
use super::pool;
use crate::model::error::{ApiError, ApiResult, Cause};
use crate::model::inventory::InventoryName;
use crate::tool::cancel::Cancel;
use crate::tool::clock::Stopwatch;

/// By the step's position in the plan.
pub type Stores = HashMap<usize, Mutex<InventoryStore>>;

#[derive(Default)]
pub struct Inventories {
    stores: OnceLock<Result<Stores, String>>,
    leases: Mutex<BTreeMap<InventoryName, Lease>>,
    /// The oldest renewal among the Leases, which a write looks at without waiting for their lock.
    renewed: Mutex<Option<Stopwatch>>,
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
            Ok(true) => {
                let mut leases = self.leases.lock();
                self.renewed.lock().get_or_insert(lease.renewed);
                leases.insert(name.clone(), lease);
            }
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

    /// The time since the oldest renewal.
    pub fn age(&self) -> Duration {
        self.renewed.lock().map_or(Duration::ZERO, Stopwatch::elapsed)
    }

    /// Renews the Leases, unless that has just been done. An error means that another run may be writing now.
    pub fn renew(&self, client: &Client) -> Result<()> {
        let mut leases = self.leases.lock();
        if self.age() < lease::RENEWAL {
            return Ok(());
        }
        let client = client.for_housekeeping();
        let results = pool::map(MAX_REQUESTS, leases.values_mut(), |lease| lease.renew(&client));
        *self.renewed.lock() =
            leases.values().map(|lease| lease.renewed).max_by_key(|renewed| renewed.elapsed());
        results.into_iter().collect()
    }

    /// Releases the Leases of the inventories that `is_chosen` picks.
    pub fn release(&self, client: &Client, is_chosen: impl Fn(&InventoryName) -> bool) {
        let client = client.for_housekeeping();
        let chosen: Vec<_> = self.leases.lock().extract_if(.., |name, _| is_chosen(name)).collect();
        pool::map(MAX_REQUESTS, chosen, |(_, mut lease)| {
            if let Err(error) = lease.release(&client) {
                client.events.warn(format!(
                    "cannot unlock the inventory {}, so its Lease has to expire: {error}",
                    lease.name
                ));
            }
        });
    }
}

impl WriteGuard for Inventories {
    /// A run that was stopped or suspended may have lost its Leases without knowing.
    fn allow_write(&self, client: &Client) -> ApiResult<()> {
        if self.age() > lease::MAX_AGE_FOR_WRITE {
            self.renew(client).map_err(ApiError::other)?;
        }
        if self.age() > lease::MAX_AGE_FOR_WRITE {
            return Err(ApiError::new(Cause::Unavailable, "the lock on the inventory could not be renewed"));
        }
        Ok(())
    }
}

pub fn missing_namespace(name: &InventoryName) -> anyhow::Error {
    anyhow!("the namespace of the inventory {name} does not exist; add it to the step, or name another")
}
