//! The right to change the cluster, which only an apply and a delete have, and the Leases that go with it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::client::Client;
use super::lease::{self, Lease};
use super::write_client::{WriteClient, WriteGuard};
use crate::model::command::Command;
use crate::model::error::{ApiError, ApiResult, Cause};
use crate::model::inventory::InventoryName;
use crate::sys::cancel::Cancel;
use crate::sys::clock::Stopwatch;
use crate::sys::pool::{MAX_REQUESTS, Pool};

pub struct Writer {
    leases: Mutex<BTreeMap<InventoryName, Lease>>,
    /// The oldest renewal among the Leases, which a write looks at without waiting for their lock.
    renewed: Mutex<Option<Stopwatch>>,
}

impl Writer {
    pub fn for_command(command: Command) -> Option<Self> {
        command.writes().then(|| Self { leases: Mutex::default(), renewed: Mutex::default() })
    }

    /// A client whose writes are real, for as long as the Leases are ours.
    pub fn client<'a>(&'a self, client: &'a Client<'a>) -> WriteClient<'a> {
        WriteClient::real(client, Some(self))
    }

    pub fn has_lease(&self, name: &InventoryName) -> bool {
        self.leases.lock().contains_key(name)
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
        // The shared threads may all be busy, and a renewal must not wait for them.
        let results = Pool::new(MAX_REQUESTS).map(leases.values_mut(), |lease| lease.renew(&client));
        *self.renewed.lock() =
            leases.values().map(|lease| lease.renewed).max_by_key(|renewed| renewed.elapsed());
        results.into_iter().collect()
    }

    /// Releases the Leases of the inventories that `is_chosen` picks.
    pub fn release(&self, client: &Client, is_chosen: impl Fn(&InventoryName) -> bool) {
        let client = client.for_housekeeping();
        let chosen: Vec<_> = self.leases.lock().extract_if(.., |name, _| is_chosen(name)).collect();
        Pool::new(MAX_REQUESTS).map(chosen, |(_, mut lease)| {
            if let Err(error) = lease.release(&client) {
                client.events.warn(format!(
                    "cannot unlock the inventory {}, so its Lease has to expire: {error}",
                    lease.name
                ));
            }
        });
    }
}

impl WriteGuard for Writer {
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
