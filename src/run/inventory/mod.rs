//! The inventories of a run.

pub mod others;
pub mod store;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, MutexGuard};

use self::store::InventoryStore;
use super::cluster::client::Client;
use super::cluster::writer::Writer;
use crate::model::error::OnceResult;
use crate::model::inventory::InventoryName;
use crate::tool::cancel::Cancel;

/// By the step's position in the plan.
pub type Stores = HashMap<usize, Mutex<InventoryStore>>;

#[derive(Default)]
pub struct Inventories {
    stores: OnceResult<Stores>,
    own_uids: OnceLock<Arc<HashSet<String>>>,
}

impl Inventories {
    pub fn open_once(&self, open: impl FnOnce() -> Result<Stores>) -> Result<()> {
        self.stores.get_or_try(open).map(drop)
    }

    /// `None` for a step that has no inventory.
    pub fn store(&self, step: usize) -> Option<MutexGuard<'_, InventoryStore>> {
        self.stores.get()?.get(&step).map(Mutex::lock)
    }

    /// The uids of the objects that the plan had created or taken over when the run began.
    pub fn own_uids(&self) -> Arc<HashSet<String>> {
        let stores = self.stores.get().into_iter().flat_map(HashMap::values);
        self.own_uids
            .get_or_init(|| Arc::new(stores.flat_map(|store| store.lock().own_uids()).collect()))
            .clone()
    }

    /// For an inventory whose namespace did not exist when the others were locked.
    pub fn acquire_late(&self, writer: &Writer, client: &Client, step: usize, cancel: &Cancel) -> Result<()> {
        let Some(mut store) = self.store(step) else { return Ok(()) };
        if writer.has_lease(&store.name) {
            return Ok(());
        }
        if !writer.acquire(client, &store.name, cancel)? {
            return Err(missing_namespace(&store.name));
        }
        *store = InventoryStore::load(client, &store.name)?;
        Ok(())
    }
}

pub fn missing_namespace(name: &InventoryName) -> anyhow::Error {
    anyhow!("the namespace of the inventory {name} does not exist; add it to the step, or name another")
}
