//! The right to change the cluster, which only an apply and a delete have, and the Leases that go with it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::client::Client;
use super::write_client::{WriteClient, WriteGuard};
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::inventory::format::InventoryName;
use crate::inventory::lease;
use crate::inventory::lease::{Lease, MAX_AGE_FOR_WRITE, RENEWAL};
use crate::sys::cancel::{Cancel, Stopwatch};
use crate::sys::pool::{self, MAX_REQUESTS, Pool};

/// How many Leases a run renews every few seconds. Any others follow the one that sorts first, so that the renewals do
/// not grow with both the number of steps and the length of the run.
const MAX_RENEWED: usize = 8;

pub struct Writer {
    holder: String,
    leases: Mutex<BTreeMap<InventoryName, Lease>>,
    /// The oldest renewal among the Leases, which a write looks at without waiting for their lock.
    renewed: Mutex<Option<Stopwatch>>,
    contentions: AtomicUsize,
}

impl Writer {
    pub fn new() -> Self {
        let (leases, renewed, contentions) = Default::default();
        Self { holder: lease::new_holder(), leases, renewed, contentions }
    }

    /// A client whose writes are real, for as long as the Leases are ours.
    pub fn client<'a>(&'a self, client: &'a Client<'a>) -> WriteClient<'a> {
        WriteClient::real(client, Some(self))
    }

    /// How often another run has turned out to be ahead of this one. What was read before the last time is outdated.
    pub fn contentions(&self) -> usize {
        self.contentions.load(Ordering::SeqCst)
    }

    pub fn note_contention(&self) {
        self.contentions.fetch_add(1, Ordering::SeqCst);
    }

    pub fn has_lease(&self, name: &InventoryName) -> bool {
        self.leases.lock().contains_key(name)
    }

    /// Takes these Leases side by side, but for those whose namespace does not exist. `names` are sorted. A run
    /// waits for a Lease only while it has none that sorts after it, so two runs cannot wait for each other.
    pub fn acquire_all(&self, client: &Client, mut names: &[&InventoryName], cancel: &Cancel) -> Result<()> {
        loop {
            cancel.check()?;
            let settled = pool::REQUESTS.map(names, |name| self.try_acquire(client, name));
            let Some(blocked) = settled.iter().position(|is_settled| !is_settled) else { return Ok(()) };
            let (awaited, later) = (names[blocked], &names[blocked + 1..]);
            self.release(client, |name| later.binary_search(&name).is_ok());
            self.acquire(client, awaited, cancel)?;
            self.note_contention();
            names = later;
        }
    }

    /// Tells whether there is nothing to wait for.
    fn try_acquire(&self, client: &Client, name: &InventoryName) -> bool {
        let (client, mut lease) = (client.for_housekeeping(), Lease::new(name, &self.holder));
        match lease.take(unguarded(&client)) {
            Ok(None) => self.keep(lease),
            Ok(Some(_holder)) => return false,
            Err(error) if error.has(&Detail::MissingNamespace) => {}
            Err(_) => {
                _ = lease.release(unguarded(&client));
                return false;
            }
        }
        true
    }

    fn keep(&self, lease: Lease) {
        let mut leases = self.leases.lock();
        self.renewed.lock().get_or_insert(lease.renewed);
        leases.insert(lease.name.clone(), lease);
    }

    /// Waits for the Lease of an inventory. `false` means that its namespace does not exist.
    pub fn acquire(&self, client: &Client, name: &InventoryName, cancel: &Cancel) -> Result<bool> {
        let (client, mut lease) = (client.for_housekeeping(), Lease::new(name, &self.holder));
        let acquired = lease.acquire(unguarded(&client), cancel);
        match acquired {
            Ok(true) => self.keep(lease),
            Ok(false) => {}
            Err(_) => _ = lease.release(unguarded(&client)),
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
        if self.age() < RENEWAL {
            return Ok(());
        }
        self.renew_now(client, &mut leases)
    }

    fn renew_now(&self, client: &Client, leases: &mut BTreeMap<InventoryName, Lease>) -> Result<()> {
        let client = client.for_housekeeping();
        // The shared threads may all be busy, and a renewal must not wait for them.
        let (pool, mut all) = (Pool::new(MAX_REQUESTS), leases.values_mut());
        let mut first = Vec::from_iter(all.by_ref().take(MAX_RENEWED));
        let mut results = pool.map(&mut first, |lease| lease.renew(unguarded(&client), None));
        if let Some(leader) = first.first() {
            let due = all.filter_map(|lease| (!lease.follow(&leader.name, leader.renewed)).then_some(lease));
            results.extend(pool.map(due, |lease| lease.renew(unguarded(&client), Some(&leader.name))));
        }
        *self.renewed.lock() =
            leases.values().map(|lease| lease.renewed).max_by_key(|renewed| renewed.elapsed());
        results.into_iter().collect()
    }

    /// Fails if one of the Leases that `is_chosen` picks is no longer ours. No renewal would notice that of a follower.
    pub fn confirm(&self, client: &Client, is_chosen: impl Fn(&InventoryName) -> bool) -> Result<()> {
        let is_follower = |lease: &&Lease| lease.leader().is_some() && is_chosen(&lease.name);
        let followers = Vec::from_iter(self.leases.lock().values().filter(is_follower).cloned());
        pool::REQUESTS.map(followers, |lease| lease.confirm(client)).into_iter().collect()
    }

    /// Releases the Leases of the inventories that `is_chosen` picks.
    pub fn release(&self, client: &Client, is_chosen: impl Fn(&InventoryName) -> bool) {
        let client = client.for_housekeeping();
        let mut leases = self.leases.lock();
        let chosen: BTreeMap<_, _> = leases.extract_if(.., |name, _| is_chosen(name)).collect();
        if leases.values().filter_map(Lease::leader).any(|leader| chosen.contains_key(&leader)) {
            // Its followers would expire with it.
            let _noticed_at_the_next_renewal = self.renew_now(&client, &mut leases);
        }
        drop(leases);
        Pool::new(MAX_REQUESTS).map(chosen, |(_, mut lease)| {
            if let Err(error) = lease.release(unguarded(&client)) {
                client.events.warn(format!(
                    "cannot unlock the inventory {}, so its Lease has to expire: {error}",
                    lease.name
                ));
            }
        });
    }
}

/// The writes to a Lease cannot depend on having it.
fn unguarded<'a>(client: &'a Client<'a>) -> WriteClient<'a> {
    WriteClient::real(client, None)
}

impl WriteGuard for Writer {
    /// A run that was stopped or suspended may have lost its Leases without knowing.
    fn allow_write(&self, client: &Client) -> ApiResult<()> {
        if self.age() > MAX_AGE_FOR_WRITE {
            self.renew(client).map_err(ApiError::other)?;
        }
        if self.age() > MAX_AGE_FOR_WRITE {
            return Err(ApiError::new(Cause::Unavailable, "the lock on the inventory could not be renewed"));
        }
        Ok(())
    }
}
