//! The right to change the cluster, which only an apply and a delete have, and the Leases that go with it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::backoff::Backoff;
use super::client::Client;
use super::write_client::{WriteClient, WriteGuard};
use crate::command::Command;
use crate::drift::managed_fields;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::inventory::format::InventoryName;
use crate::k8s::fields::{self, LeaseSpec, ManagedFieldsEntry};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::params::{DeleteParams, WriteParams};
use crate::k8s::resource::ApiResource;
use crate::sys::cancel::{Cancel, Stopwatch};
use crate::sys::pool::{self, MAX_REQUESTS, Pool};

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
            names = later;
        }
    }

    /// Tells whether there is nothing to wait for.
    fn try_acquire(&self, client: &Client, name: &InventoryName) -> bool {
        let (client, mut lease) = (client.for_housekeeping(), Lease::new(name));
        match lease.take(&client) {
            Ok(None) => self.keep(lease),
            Ok(Some(_holder)) => return false,
            Err(error) if error.has(&Detail::MissingNamespace) => {}
            Err(_) => {
                _ = lease.release(&client);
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
        let (client, mut lease) = (client.for_housekeeping(), Lease::new(name));
        let acquired = lease.acquire(&client, cancel);
        match acquired {
            Ok(true) => self.keep(lease),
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
        if self.age() < RENEWAL {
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
        if self.age() > MAX_AGE_FOR_WRITE {
            self.renew(client).map_err(ApiError::other)?;
        }
        if self.age() > MAX_AGE_FOR_WRITE {
            return Err(ApiError::new(Cause::Unavailable, "the lock on the inventory could not be renewed"));
        }
        Ok(())
    }
}

/// How long the Lease of a crashed run blocks others.
const DURATION: Duration = Duration::from_secs(20);
pub const RENEWAL: Duration = Duration::from_secs(4);

/// A write that starts within this long of a renewal has time to land before the Lease expires.
pub const MAX_AGE_FOR_WRITE: Duration = Duration::from_secs(10);

pub(super) struct Lease {
    pub name: InventoryName,
    holder: String,
    /// As last written by us.
    held: Option<Value>,
    /// When the last write that succeeded was sent.
    pub renewed: Stopwatch,
}

fn leases() -> ApiResource {
    kinds::resource(kinds::LEASE)
}

fn now(client: &Client) -> String {
    format!("{:.6}", client.server_time())
}

/// `USER@HOST`
pub fn local_user() -> String {
    let user = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| match rustix::process::getuid() {
        uid if uid.is_root() => "root".into(),
        uid => format!("uid {}", uid.as_raw()),
    });
    format!("{user}@{}", sysinfo::System::host_name().unwrap_or_default())
}

impl Lease {
    pub fn new(name: &InventoryName) -> Self {
        let holder = format!("{} (pid {}) since {:.3}", local_user(), std::process::id(), Timestamp::now());
        Self { name: name.clone(), holder, held: None, renewed: Stopwatch::start() }
    }

    fn id(&self) -> ObjectId {
        leases().id(&self.name.namespace, &format!("yconverge-{}", self.name.name))
    }

    /// Waits up to `--timeout` for its turn. `false` means that the namespace does not exist.
    pub fn acquire(&mut self, client: &Client, cancel: &Cancel) -> Result<bool> {
        let mut backoff = Backoff::polling(client.options.timeout, cancel);
        loop {
            cancel.check()?;
            let obstacle = match self.take(client) {
                Ok(None) => return Ok(true),
                Ok(Some(holder)) => {
                    client
                        .events
                        .note(format!("waiting for the inventory {}, which is held by {holder}", self.name));
                    format!("it is held by {holder}")
                }
                Err(error) if error.has(&Detail::MissingNamespace) => {
                    return Ok(false);
                }
                Err(error)
                    if error.is_transient() || matches!(error.cause, Cause::Conflict | Cause::NotFound) =>
                {
                    error.text
                }
                Err(error) if error.has(&Detail::NamespaceTerminating) => error.text,
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot lock the inventory {}", self.name));
                }
            };
            if !backoff.sleep_before_retry()? {
                bail!("cannot lock the inventory {}: {obstacle}", self.name);
            }
        }
    }

    /// Takes the Lease, or tells who has it.
    fn take(&mut self, client: &Client) -> ApiResult<Option<String>> {
        let (id, sent) = (self.id(), Stopwatch::start());
        let now = &now(client);
        let spec = LeaseSpec {
            holder_identity: &self.holder,
            lease_duration_seconds: DURATION.as_secs() as i64,
            acquire_time: now,
            renew_time: now,
        };
        let mut lease = json!({
            "apiVersion": leases().api_version,
            "kind": id.kind,
            "metadata": {"namespace": id.namespace, "name": id.name},
            "spec": spec,
        });
        match WriteClient::real(client, None)
            .create((&id, &leases()), &lease, &WriteParams::OWN)
            .and_then(|reply| reply.json())
        {
            Err(error) if error.cause == Cause::AlreadyExists => {}
            created => return created.map(|created| self.remember(created, sent)).map(|()| None),
        }
        let current = client
            .without_retries()
            .get((&id, &leases()))?
            .ok_or(ApiError::new(Cause::Conflict, "it has just been released"))?;
        if let Some(holder) =
            live_holder(&current, client.server_time()).filter(|holder| *holder != self.holder)
        {
            return Ok(Some(holder.into()));
        }
        lease["metadata"] = current["metadata"].clone();
        self.update(client, lease).map(|()| None)
    }

    fn remember(&mut self, lease: Value, sent: Stopwatch) {
        (self.held, self.renewed) = (Some(lease), sent);
    }

    fn update(&mut self, client: &Client, mut lease: Value) -> ApiResult<()> {
        let sent = Stopwatch::start();
        lease["spec"]["renewTime"] = now(client).into();
        let stored = WriteClient::real(client, None)
            .update((&self.id(), &leases()), &lease, &WriteParams::OWN)?
            .json()?;
        self.remember(stored, sent);
        Ok(())
    }

    /// The Lease as the cluster has it, if we are its holder.
    fn if_ours(&self, client: &Client) -> ApiResult<Option<Value>> {
        Ok(client
            .without_retries()
            .get((&self.id(), &leases()))?
            .filter(|lease| fields::read::<LeaseSpec>(&lease["spec"]).holder_identity == self.holder))
    }

    /// An error means that another run may be writing now.
    pub fn renew(&mut self, client: &Client) -> Result<()> {
        let Some(held) = self.held.clone() else { return Ok(()) };
        let Err(error) = self.update(client, held) else { return Ok(()) };
        match self.if_ours(client) {
            Ok(None) => bail!("lost the lock on the inventory {}: its Lease was taken or deleted", self.name),
            _ if self.renewed.elapsed() > DURATION => {
                bail!("lost the lock on the inventory {}: {error}", self.name)
            }
            Ok(current) => self.held = current,
            Err(_) => {}
        }
        Ok(())
    }

    /// Also after an `acquire` that failed, since a request without an answer may have landed.
    pub fn release(&mut self, client: &Client) -> ApiResult<()> {
        let mut known = self.held.take();
        client.backoff().retry(|| {
            let Some(lease) = known.take().map_or_else(|| self.if_ours(client), |lease| Ok(Some(lease)))?
            else {
                return Ok(());
            };
            let params =
                DeleteParams { resource_version: Some(lease.resource_version()), ..DeleteParams::default() };
            match WriteClient::real(client, None).delete((&self.id(), &leases()), &params) {
                Err(error) if error.cause == Cause::NotFound => Ok(()),
                Err(error) if error.cause == Cause::Conflict => {
                    Err(ApiError::new(Cause::Unavailable, error.text))
                }
                deleted => deleted,
            }
        })
    }
}

fn live_holder(lease: &Value, now: Timestamp) -> Option<&str> {
    let spec: LeaseSpec = fields::read(&lease["spec"]);
    let stamped: Timestamp = spec.renew_time.parse().ok()?;
    // A holder whose clock is ahead cannot have renewed later than the server saw it write.
    let written = managed_fields::entries(lease)
        .iter()
        .filter_map(|entry| ManagedFieldsEntry::of(entry).time.parse().ok())
        .max();
    let is_live =
        now.as_second() <= stamped.min(written.unwrap_or(stamped)).as_second() + spec.lease_duration_seconds;
    Some(spec.holder_identity).filter(|holder| is_live && !holder.is_empty())
}
